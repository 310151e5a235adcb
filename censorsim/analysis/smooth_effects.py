"""The fitted curve of each smooth covariate of a real data set."""

from dataclasses import dataclass

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array, add_term_axis, drop_term_axis
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample

GRID_POINTS = 101


@dataclass(frozen=True)
class SmoothEffect:
    """The fitted response, or the centred log hazard, along one smooth covariate."""

    grid: Array
    value: Array
    se: Array | None


def average_rows(values: Array, data: Sample) -> Array:
    """Return the mean over the last axis of `values`, under the frequency weights of `data`."""
    weights = data.response.weights
    return np.average(values, -1, None if weights is None else weights[0], keepdims=True)


def build_grids(t: Array) -> Array:
    """Return evenly spaced values over each variable of `t`, as (smooth term, point)."""
    return np.array([np.linspace(row.min(), row.max(), GRID_POINTS) for row in add_term_axis(t)[0]])


def build_effect_points(data: Sample) -> Points:
    """Return the points that vary each smooth covariate in turn, with all others at their means."""
    assert data.t is not None
    grids = build_grids(data.t)
    x, t = (
        np.repeat(average_rows(values, data), grids.size, axis=2)
        for values in (data.x, add_term_axis(data.t))
    )
    for index, grid in enumerate(grids):
        t[0, index, index * GRID_POINTS : (index + 1) * GRID_POINTS] = grid
    return Points(x, drop_term_axis(t))


def centre_curves(curves: Array, data: Sample, fit: Fit) -> Array:
    """Shift each of the additive `curves` so that its mean over the rows is the mean fitted value.

    That is the curve that the band is for. A log hazard has no level, so its mean is 0.
    """
    assert data.t is not None and fit.f is not None
    t, f = add_term_axis(data.t)[0], add_term_axis(fit.f)[0]
    f_at_minimum = np.take_along_axis(f, t.argmin(axis=1, keepdims=True), axis=1)
    level = 0.0 if fit.prediction.mean is None else average_rows(fit.fitted, data)
    return curves - curves[:, :1] + f_at_minimum - average_rows(f, data) + level


def compute_smooth_effects(
    estimator: Estimator, data: Sample, fit: Fit, prediction: Prediction
) -> tuple[SmoothEffect, ...]:
    """Return each smooth covariate's effect, from the `prediction` at `build_effect_points`.

    The result is empty for a model that is linear in t, and for a fit that cannot predict.
    """
    values = prediction.risk if prediction.mean is None else prediction.mean
    if data.t is None or values is None or "t" in estimator.model.terms:
        return ()
    if not np.isfinite(values).all():
        return ()
    grids = build_grids(data.t)
    curves, se = values.reshape(grids.shape), np.full(grids.shape, np.nan)
    if estimator.model.smooths and (len(grids) > 1 or prediction.mean is None):
        curves = centre_curves(curves, data, fit)
    if fit.band:
        unit_grids = np.tile(np.linspace(0, 1, GRID_POINTS), (1, len(grids), 1))
        se = add_term_axis(fit.band(drop_term_axis(unit_grids)))[0]
    return tuple(
        SmoothEffect(grid, curve, None if np.isnan(curve_se).all() else curve_se)
        for grid, curve, curve_se in zip(grids, curves, se, strict=True)
    )
