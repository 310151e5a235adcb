"""A fit's curve for each smooth term: where it is predicted, its scores and its stored values.

Curves are (replicate, smooth term, row) here, even for one term.
"""

import numpy as np

from censorsim.data.arrays import Array, add_term_axis, drop_term_axis
from censorsim.data.fit import Fit
from censorsim.data.sample import Points, Sample
from censorsim.estimators.linear import compute_linear_terms
from censorsim.metrics.intervals import compute_coverage, compute_critical_value
from censorsim.storage.columns import Columns


def build_curve_points(data: Sample, t: Array) -> Points:
    """Return points along each smooth variable in turn, with every other variable at its mean.

    `t` has the values of each variable, in the layout of `Sample.t`.
    """
    if t.ndim == 3:
        assert data.t is not None
        is_varied = np.eye(t.shape[1], dtype=bool)[:, :, None]
        means = data.t.mean(axis=2)[:, :, None, None]
        t = np.where(is_varied, t[:, :, None], means).reshape(*t.shape[:2], -1)
    return Points(np.repeat(data.x.mean(axis=2, keepdims=True), t.shape[-1], axis=2), t)


def get_predicted_curves(data: Sample, fit: Fit, name: str) -> Array | None:
    """Return the mean or the risk score at the curve points `name`, if the fit predicted there."""
    if (prediction := fit.predictions.get(name)) is None:
        return None
    values = prediction.get_mean() if prediction.risk is None else prediction.risk
    return values.reshape(len(values), len(data.smooth_names), -1)


def fill_missing_curves(curves: Array | None, defaults: Array | None) -> Array | None:
    """Return `curves`, with `defaults` where they are NaN or absent."""
    if curves is None or defaults is None:
        return defaults if curves is None else curves
    return np.where(np.isnan(curves), defaults, curves)


def get_fitted_curves(data: Sample, fit: Fit) -> Array | None:
    """Return each term's curve at the rows: the fit's own, or else its prediction along t."""
    f = fit.f
    if f is None and fit.prediction.risk is not None and data.t is not None:
        assert fit.coef is not None
        f = compute_linear_terms(fit.coef, data.t)
    predicted = get_predicted_curves(data, fit, "f")
    return fill_missing_curves(None if f is None else add_term_axis(f), predicted)


def compute_curve_scores(
    data: Sample, fit: Fit, true_f: Array, true_mean: Array, confidence: float
) -> Columns:
    """Return `f_mse` and `f_coverage`, as (replicate,) or (replicate, smooth term).

    `true_f` has the shape of t, and `true_mean` is E[y | x, t] as (replicate, row).
    """
    if (f := get_fitted_curves(data, fit)) is None:
        return {}
    error = f - add_term_axis(true_f)
    error -= error.mean(axis=2, keepdims=True)
    scores = {"f_mse": np.vecdot(error, error) / error.shape[2]}
    if fit.f_limits is not None:
        lower, upper = map(add_term_axis, fit.f_limits)
        scores["f_coverage"] = compute_coverage(lower, upper, f - error)
    elif fit.band:
        if fit.prediction.mean is not None:  # The band is for the curve plus the mean fitted value.
            error += (fit.fitted - true_mean).mean(axis=1)[:, None, None]
        half_width = compute_critical_value(None, confidence) * add_term_axis(fit.band(None))
        scores["f_coverage"] = compute_coverage(-half_width, half_width, error)
    if "f_coverage" in scores:
        scores["f_coverage"] = scores["f_coverage"].mean(axis=2)
    return {name: drop_term_axis(values) for name, values in scores.items()}


def interpolate_curves(t: Array, f: Array, grid: Array) -> Array:
    """Interpolate curves linearly from the rows to `grid`, which is (smooth term, point)."""
    curves = np.empty((len(t), *grid.shape))
    for index in np.ndindex(t.shape[:2]):
        order = t[index].argsort()
        curves[index] = np.interp(grid[index[1]], t[index][order], f[index][order])
    return curves


def compute_grid_curves(
    data: Sample, fit: Fit, true_f: Array, grid: Array, is_plugin: bool
) -> Array | None:
    """Return the curves on `grid`, each shifted so that its mean over the rows is the true one's.

    A plug-in's own curves take precedence over its predictions.
    """
    true_f, curves = add_term_axis(true_f), get_predicted_curves(data, fit, "curve")
    if curves is not None:
        at_rows = get_predicted_curves(data, fit, "f")
        if at_rows is None:  # With one term in an additive model, the fitted values have its mean.
            risk = fit.prediction.risk
            at_rows = add_term_axis(fit.fitted if risk is None else risk)
        curves = curves + (true_f - at_rows).mean(axis=2, keepdims=True)
    if not is_plugin or fit.f is None or data.t is None:
        return curves
    f = add_term_axis(fit.f)
    f = f + (true_f - f).mean(axis=2, keepdims=True)
    return fill_missing_curves(interpolate_curves(add_term_axis(data.t), f, grid), curves)
