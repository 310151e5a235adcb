"""One fit's survival probabilities and median times, for built-in estimators and plug-ins alike.

Times are on the scale of z unless stated otherwise.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.survival_functions import (
    CoxSurvival,
    ResidualSurvival,
    SurvivalFunction,
    build_survival_function,
    compute_median,
    raise_by_tolerance,
)

MAX_GRID_VALUES = 10_000_000  # Of a plug-in's survival probabilities, over rows and times.
MIN_GRID_TIMES = 100


class SurvivalPrediction(NamedTuple):
    """The predictions at new rows. A value that the fit does not determine is NaN.

    Attributes:
        survival: P(T > time), as (row, time).
        median: The median on the scale of z, as (row,).
        is_extrapolated: Whether a value lies past follow-up, as (row, time + 1). The last column
            is for the median.
    """

    survival: Array
    median: Array
    is_extrapolated: Array


def is_plugin(estimator: Estimator) -> bool:
    """Whether `estimator` is user code that supplies any survival probabilities itself."""
    return bool(estimator.target) and not estimator.correction


def request_survival(estimator: Estimator, context: Context, times: Array) -> Context:
    """Return `context` with the ascending `times` at which a plug-in must predict, if any."""
    if not (is_plugin(estimator) and len(times)):
        return context
    return replace(context, prediction_times=np.exp(times) if estimator.is_log else times)


def build_time_grid(data: Sample, times: Array, row_count: int) -> Array:
    """Return `times` and the observed times, at which a plug-in's median is searched for.

    The observed times are thinned evenly if `row_count` rows would exceed `MAX_GRID_VALUES`.
    """
    observed = np.unique(data.z)
    count = min(len(observed), max(MAX_GRID_VALUES // row_count, MIN_GRID_TIMES))
    return np.union1d(times, observed[np.linspace(0, len(observed) - 1, count).round().astype(int)])


def predict_test_survival(
    estimator: Estimator, training: Sample, fit: Fit, test: Sample, times: Array
) -> Array | None:
    """Return P(T > time) at the fit's points "test", as (row, time), or None if it has none."""
    prediction = fit.predictions["test"]
    if is_plugin(estimator):
        return None if prediction.survival is None else prediction.survival[0]
    if (function := build_survival_function(estimator, training, fit)) is None:
        return None
    variables = {name: test.get_variable(name) for name in estimator.strata}
    return function(prediction.get_score(), times, variables)[0]


def compute_curve_limits(
    function: SurvivalFunction, score: Array, variables: Mapping[str, Array]
) -> Array:
    """Return the times below and above which a step curve is completed, as (2, row, 1)."""
    lower, upper = limits = np.repeat([[-np.inf], [np.inf]], len(score), axis=1)
    if isinstance(function, CoxSurvival):
        for (_, stratum), baseline in function.baselines.items():
            upper[function.select_rows(variables, 0, stratum)] = baseline.times[-1]
    elif isinstance(function, ResidualSurvival) and function.hazards[0].values[-1] < np.inf:
        last_residual = function.hazards[0].times[-1]
        if function.is_reflected:
            lower[:] = score - last_residual
        else:
            upper[:] = score + last_residual
    return limits[:, :, None]


def predict_new_survival(
    estimator: Estimator, data: Sample, fit: Fit, times: Array, variables: Mapping[str, Array]
) -> SurvivalPrediction | None:
    """Return the predictions at the fit's points "new", or None if it has no survival function.

    `variables` has the strata of those rows. A plug-in must have predicted at `build_time_grid`.
    """
    prediction = fit.predictions["new"]
    if is_plugin(estimator):
        if prediction.survival is None or np.isnan(curves := prediction.survival[0]).all():
            return None
        grid = build_time_grid(data, times, len(curves))
        survival = curves[:, grid.searchsorted(times)]
        is_reached = (curves <= 0.5) & (grid <= data.z.max())
        median = np.where(is_reached.any(axis=1), grid[is_reached.argmax(axis=1)], np.nan)
        limits = np.array([-np.inf, np.inf])
    elif function := build_survival_function(estimator, data, fit):
        score = prediction.get_score()
        survival = function(score, times, variables)[0]
        median = compute_median(function, score, variables, data)[0]
        limits = compute_curve_limits(function, score[0], variables)
    else:
        return None
    values = np.column_stack([np.broadcast_to(times, survival.shape), median])
    upper = raise_by_tolerance(np.minimum(limits[1], data.z.max()))
    is_past_limit = (values > upper) | (values < -raise_by_tolerance(-limits[0]))
    is_present = np.isfinite(np.column_stack([survival, median]))
    return SurvivalPrediction(survival, median, is_past_limit & is_present)
