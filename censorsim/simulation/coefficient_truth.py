"""An estimator's default true coefficients: `beta`, on its scale and for its regressors."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale
from censorsim.config.scenario import Design
from censorsim.errors import format_list
from censorsim.simulation.misspecification import find_misspecification, is_independent_noise
from censorsim.simulation.omitted_variables import (
    OmittedPart,
    compute_omitted_mean,
    find_dependent_terms,
    find_omitted_part,
    get_location_slope,
)
from censorsim.simulation.scales import find_extreme_value_form

MAX_LISTED_NAMES = 5


class DefaultTruth(NamedTuple):
    """The true coefficients of one estimator in one scenario."""

    values: dict[str, float]
    reason: str = ""  # A clause that explains why some terms have none.


def get_design_scale(design: Design) -> CoefficientScale:
    """Return the scale of the design's `beta`."""
    is_hazard = design.hazard is not None
    return CoefficientScale.LOG_HAZARD_RATIO if is_hazard else CoefficientScale.LOCATION


def convert_truth(
    design: Design, stated: dict[str, float], level: float, estimator: Estimator
) -> DefaultTruth:
    """Convert the `stated` slopes from the design's scale to the other one.

    `level` is the constant of the design's predictor, or NaN if it has none. A log hazard ratio has
    no intercept, because the baseline absorbs it.
    """
    slopes = {term: value for term, value in stated.items() if term != "intercept"}
    form = find_extreme_value_form(design)
    if design.hazard is None:
        if form:
            return DefaultTruth({term: 0.0 - value / form.spread for term, value in slopes.items()})
        cause = "a data function's" if design.generate else "without an extreme-value error, the"
        return DefaultTruth({}, f"{cause} `beta` does not convert to log hazard ratios")
    if not form:
        cause = "the design's log hazard ratios convert to log time ratios only if they are"
        return DefaultTruth({}, f"{cause} constant and all rows share a Weibull baseline")
    values = {term: 0.0 - value * form.spread for term, value in slopes.items()}
    if math.isfinite(level):
        error_mean = -np.euler_gamma if estimator.estimates_mean else 0.0
        values["intercept"] = form.location + form.spread * (error_mean - level)
    return DefaultTruth(values)


def format_variable_names(names: list[str]) -> str:
    """Return `names` as a list in prose, or their count if it exceeds `MAX_LISTED_NAMES`."""
    return format_list(names) if len(names) <= MAX_LISTED_NAMES else f"{len(names)} variables"


def describe_omission(omitted: OmittedPart, outcome: str) -> str:
    """Return a clause that names the omitted variables, which affect `outcome`."""
    names = omitted.names
    listed = format_variable_names(names)
    verb = "affects the {} and is" if len(names) == 1 else "affect the {} and are"
    return f"{listed} {verb.format(outcome)} not fitted"


def remove_confounded_shifts(
    design: Design,
    values: dict[str, float],
    estimator: Estimator,
    fitted: Collection[str],
    omitted: OmittedPart,
) -> dict[str, float]:
    """Return those location coefficients in `values` that are exact without the omitted part.

    That part joins the error. It leaves the slopes of covariates that are independent of it, if an
    intercept absorbs its mean. The intercept is then known only as that of the mean.
    """
    variables = [name for name in fitted if name != "intercept"]
    dependent = find_dependent_terms(design, variables, omitted)
    shift = compute_omitted_mean(design, omitted)
    if shift != 0 and "intercept" not in fitted and not estimator.model.smooths:
        return {}
    retained = {term: value for term, value in values.items() if term not in dependent}
    intercept = retained.pop("intercept", math.nan) + get_location_slope(design) * shift
    if math.isfinite(intercept) and not dependent and estimator.estimates_mean:
        retained["intercept"] = intercept
    return retained


def remove_misspecified_ratios(
    design: Design, truth: DefaultTruth, estimator: Estimator, fitted: Collection[str]
) -> DefaultTruth:
    """Remove the log hazard ratios of `truth` that a misspecified term of the model changes."""
    variables, absorbing_terms = find_misspecification(design, estimator, fitted)
    if variables:
        values = {t: v for t, v in truth.values.items() if is_independent_noise(design, t)}
        return DefaultTruth(
            values,
            f"the effect of {format_variable_names(sorted(variables))} on the log hazard is not "
            "linear with a constant coefficient, which changes the other hazard ratios too",
        )
    if not absorbing_terms:
        return truth
    values = {term: value for term, value in truth.values.items() if term not in absorbing_terms}
    names = format_variable_names(sorted(absorbing_terms))
    return DefaultTruth(values, f"`beta` does not state the whole effect of {names}")


def allow_for_omitted_variables(
    design: Design,
    truth: DefaultTruth,
    estimator: Estimator,
    fitted: Collection[str],
) -> DefaultTruth:
    """Remove the values of `truth` that do not hold for a model with only the `fitted` variables.

    A hazard ratio changes when any variable that matters is omitted, even an independent one, or is
    fitted in the wrong form.
    """
    is_location = estimator.scale == CoefficientScale.LOCATION
    # A mean that varies with the row number is part of the stated model, as f is.
    omitted = find_omitted_part(design, [*fitted, "i"] if is_location else fitted, estimator.strata)
    if not truth.values:
        return truth
    if not omitted.terms:
        if is_location:
            return truth
        return remove_misspecified_ratios(design, truth, estimator, fitted)
    if not is_location:
        cause = describe_omission(omitted, "hazard")
        return DefaultTruth({}, f"{cause}, which changes every hazard ratio")
    values = remove_confounded_shifts(design, truth.values, estimator, fitted, omitted)
    return DefaultTruth(values, describe_omission(omitted, "response"))
