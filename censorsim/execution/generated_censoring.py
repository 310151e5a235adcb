"""Data functions that return `z`, bounds, `entry` or `cluster`, which only a call can detect."""

from dataclasses import replace

import numpy as np

from censorsim.components.kinds import ResponseKind
from censorsim.config.loader import Study
from censorsim.config.scenario import DesignError, Scenario
from censorsim.config.schema import Config, GeneratedCensoring
from censorsim.config.validation.observation import validate_observation
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.population import GENERATE, SimulatedRows, call_data_function
from censorsim.simulation.sampling import create_generator

NO_LEVEL = {"censoring": None}
TRIAL_KEYS = ("accrual", "end", "events", "round_to")
KIND_BY_KEY = {
    "lower": ResponseKind.INTERVAL_CENSORED,
    "entry": ResponseKind.DELAYED_ENTRY,
    "cluster": ResponseKind.CLUSTERED,
}


def list_generated_keys(scenario: Scenario, supervisor: Supervisor) -> list[str]:
    """Return the columns of the scenario's data function, if any. "z" means that it censors."""
    if not scenario.design.generate:
        return []
    return list(call_data_function(scenario.design, create_generator(0), 1, supervisor))


def attach_generated_kinds(study: Study, keys: list[str]) -> Study:
    """Return `study` with the kinds of response that the data function's `keys` imply.

    Raises:
        DesignError: If another key or an estimator does not support one of these kinds.
    """
    if not keys:
        return study
    kinds = frozenset(kind for key, kind in KIND_BY_KEY.items() if key in keys)
    config = study.config.attach_generated_kinds(kinds)
    for key in TRIAL_KEYS if "lower" in keys else ():
        if getattr(config.censoring, key):
            message = 'cannot be combined with the "lower" and "upper" that `generate` returns.'
            raise DesignError(("censoring", key), message)
    for issue in validate_observation(config):
        raise DesignError(*issue)
    for index, estimator in enumerate(config.estimators):
        if message := estimator.describe_unsupported_response(config.response_kinds):
            raise DesignError(("estimators", index), message)
    return replace(study, config=config)


def remove_censoring_levels(
    study: Study, scenarios: list[Scenario]
) -> tuple[Study, list[Scenario]]:
    """Return `study` and `scenarios` with the censoring level set to None.

    Without a `censoring` key the level defaults to 0, which would mislabel data that the data
    function censors.

    Raises:
        DesignError: If the study also specifies censoring, other than the calendar of a trial.
    """
    censoring = study.config.censoring
    has_limit = censoring.time or censoring.visits or censoring.is_left
    if censoring.level or has_limit or (censoring.end and not censoring.accrual):
        message = '`generate` returns its own "z" and "event" or bounds. Remove this key, or those.'
        raise DesignError(("censoring",), message)
    keys = censoring.model_dump(include={*TRIAL_KEYS}, exclude_none=True)
    config = study.config.model_copy(update={"censoring": GeneratedCensoring(**keys)})
    printed = [row.model_copy(update={"factors": row.factors | NO_LEVEL}) for row in study.printed]
    relabelled = [replace(s, factors=s.factors | NO_LEVEL) for s in scenarios]
    return replace(study, config=config, printed=tuple(printed)), relabelled


def validate_generated_rows(config: Config, rows: SimulatedRows) -> None:
    """Raise DesignError if `rows` lack a response array that `config` requires."""
    if (rows.z is not None) != config.censoring.by_function:
        raise DesignError(GENERATE, 'must return "z" and "event" in every scenario, or in none.')
    for key, kind in KIND_BY_KEY.items():
        is_expected = kind in (config.generated_kinds if key == "lower" else config.response_kinds)
        if (getattr(rows, key) is not None) != is_expected:
            raise DesignError(GENERATE, f'must return "{key}" in every scenario, or in none.')
    if rows.z is None or not np.isnan(rows.y).all():
        return
    if config.test_rows:
        raise DesignError(("test_rows",), 'needs `generate` to return the uncensored "y".')
    for index, estimator in enumerate(config.estimators):
        if estimator.correction and estimator.correction.uses_true_response:
            raise DesignError(
                ("estimators", index), 'needs `generate` to return the uncensored "y".'
            )
