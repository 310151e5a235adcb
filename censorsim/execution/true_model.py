"""Validation of the estimator `true_model`, which predicts from the design and fits nothing."""

from censorsim.config.scenario import DesignError, Scenario
from censorsim.config.schema import Config
from censorsim.simulation.true_prediction import describe_unknown_survival


def validate_true_model(config: Config, scenario: Scenario) -> None:
    """Raise `DesignError` if the study has a `true_model` that cannot predict in `scenario`."""
    for index, estimator in enumerate(config.estimators):
        if not estimator.model.needs_design:
            continue
        if not scenario.test_rows:
            message = "true_model only predicts fresh rows, so it needs `test_rows`."
            raise DesignError(("estimators", index), message)
        if reason := describe_unknown_survival(scenario.design):
            message = f"true_model needs the distribution of T given the covariates, but {reason}."
            raise DesignError(("estimators", index), message)
