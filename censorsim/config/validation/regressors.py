"""Validation of the variables that an estimator names, and of the keys that select its truth."""

from collections.abc import Iterator, Sequence

from censorsim.components.estimands import SURVIVAL_ESTIMANDS
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale
from censorsim.components.logrank_settings import GROUP
from censorsim.config import factor_grid
from censorsim.config.schema import Config
from censorsim.config.yaml_document import ValidationIssue
from censorsim.errors import format_suggestion


def describe_unusable_name(config: Config, key: str, name: str, choices: Sequence[str]) -> str:
    """Return the error message for a `name` under `key` that is not among `choices`."""
    if key == "covariates" and name in config.auxiliary:
        return f"'{name}' is auxiliary, so it is never a regressor. Move it to `covariates`."
    if key == "covariates" and name in ("t", "intercept", *config.smooth_names):
        return f"'{name}' is not a covariate: it is fitted whenever the design has it. Remove it."
    if name in config.latent_variables:
        return f"'{name}' is latent, so no estimator sees it. Copy it to a covariate to use it."
    kinds = "a covariate" if key == "covariates" else "a covariate or an auxiliary variable"
    return f"'{name[:60]}' is not {kinds}. {format_suggestion(name, choices)}"


def validate_variable_names(
    config: Config, covariates: Sequence[str], auxiliary: Sequence[str]
) -> Iterator[ValidationIssue]:
    """Check each estimator's `covariates`, `strata` and `group` against the design's variables."""
    groups = config.resampled_groups
    for index, estimator in enumerate(config.estimators):
        group = estimator.settings.get("group")
        for key, names, choices in (
            ("group", [group] if group else [], [*covariates, *auxiliary]),
            (
                "covariates",
                estimator.covariates or (),
                [*covariates, *config.get_blocks(), *groups],
            ),
            ("strata", estimator.strata, [*covariates, *auxiliary, *groups]),
        ):
            for position, name in enumerate(names):
                if name not in choices:
                    message = describe_unusable_name(config, key, name, choices)
                    yield ("estimators", index, key), message
                elif name in names[:position]:
                    yield ("estimators", index, key), f"'{name}' is listed twice."


def describe_missing_regressors(
    estimator: Estimator, columns: tuple[str, ...], smooth_names: tuple[str, ...]
) -> str:
    """Return an error message if `covariates` and `strata` leave nothing to fit, or else ""."""
    model, selected = estimator.model, estimator.select_columns(columns)
    if GROUP in model.terms and not estimator.list_terms(columns, smooth_names):
        return f"{estimator.name} needs a `group`, or a covariate that is not a stratum."
    if selected == columns or smooth_names or {"estimands", SURVIVAL_ESTIMANDS} & set(model.terms):
        return ""
    if set(selected) - {"intercept"} or estimator.list_terms(columns, smooth_names):
        return ""
    return f"{estimator.name} has no term left to fit. It needs a covariate that is not a stratum."


def validate_truth_keys(estimator: Estimator) -> Iterator[tuple[str, str]]:
    """Yield (key, message) for each key about the estimator's truth that cannot apply."""
    keys = estimator.explicit_keys
    if "coefficient_scale" in keys and "estimands" not in estimator.model.terms:
        yield "coefficient_scale", "only a plug-in states its scale."
    elif estimator.truth == "mean" and estimator.scale != CoefficientScale.LOCATION:
        yield "truth", "`mean` gives the coefficients of the mean of y, not log hazard ratios."
    if estimator.truth == "limit" and not (estimator.model.terms or estimator.target):
        yield "truth", f"a {estimator.model_name} has no coefficients, so it has no limit."
    if "limit_rows" in keys and estimator.truth != "limit":
        yield "limit_rows", "needs `truth: limit`."


def validate_regressors(config: Config) -> Iterator[ValidationIssue]:
    """Check every estimator. The variables of a data function are checked once it has run."""
    if not config.generate:
        covariates = factor_grid.list_covariate_names(config)
        yield from validate_variable_names(config, covariates, list(config.auxiliary))
    for index, estimator in enumerate(config.estimators):
        if SURVIVAL_ESTIMANDS in estimator.model.terms and not config.get_estimand_definitions():
            message = f"{estimator.name} needs an `rmst` or `survival` entry under `estimands`."
            yield ("estimators", index), message
        for key, message in validate_truth_keys(estimator):
            yield ("estimators", index, key), message
