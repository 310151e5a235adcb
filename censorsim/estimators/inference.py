"""Standard errors for the coefficients of linear and partially linear models.

The default is a sandwich built from each row's influence on the estimate, including its influence
through whatever the correction estimated. Residuals are divided by 1 − leverage, as in HC3. For a
term that depends on few events, the model-based variance bounds it (`kernels/stabilization.py`).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit, Fitter, Operator
from censorsim.data.sample import Sample
from censorsim.estimators.clusters import build_working_basis, compute_clustered_se, scale_band
from censorsim.estimators.context import Context
from censorsim.estimators.error_distributions import NORMAL
from censorsim.estimators.kaplan_meier import KaplanMeierCurve, rank_in_row_order
from censorsim.estimators.linear import Basis, expand_operator, get_unweighted_basis
from censorsim.estimators.newton import NewtonSolver, get_event_weights
from censorsim.estimators.residual_curve import compute_row_influence, impute_residuals
from censorsim.estimators.smoothers.adjustments import WidenedBand, compute_interpolation_factor
from censorsim.estimators.smoothers.base import rescale_tuning
from censorsim.kernels import (
    buckley_james,
    clusters,
    least_squares,
    likelihood_sandwich,
    sandwich,
    stabilization,
)

DIFFERENCE_STEP = 2.0  # For the slope of the Buckley–James equation, in residual SDs.
MIN_RELATIVE_SLOPE = 1e-9  # A smaller slope, relative to its typical size, counts as zero.
MAX_LEVERAGE = 0.9
NEGLIGIBLE_WEIGHT = 1e-3  # Of a row in a coefficient, relative to the largest row's.
RARE_EVENT_PROPORTION = 0.1
DOMINANT_TIE = (
    "no SEs, because over 90% of the rows are censored and one group of identical censored rows "
    "outnumbers the events (a likelihood such as `weibull` suits such data)"
)


class CorrectedResponse(NamedTuple):
    """What a correction passes to the model.

    Attributes:
        response: As (replicate, row).
        weights: As (replicate, row), or None for equal weights.
        curve: The curve that the correction estimated, if any. Standard errors allow for it.
        inherits_tail: Whether the row with the largest z receives the mass of the curve's tail.
    """

    response: Array
    weights: Array | None = None
    curve: KaplanMeierCurve | None = None
    inherits_tail: bool = False


def exclude_exact_rows(operator: Operator) -> tuple[Array, Array, Array | float]:
    """Exclude rows with leverage 1 from a sandwich, since their residuals are always zero.

    Returns:
        The operator's matrix; 1 − leverage, with infinity in those rows; and a factor for the SEs,
        which is NaN for the terms that depend on those rows and otherwise 1.
    """
    matrix, leverage = expand_operator(operator)
    one_minus_leverage = operator.one_minus_leverage
    if one_minus_leverage is None:
        one_minus_leverage = 1.0 - leverage
    if not (is_exact := one_minus_leverage < sandwich.EXACT_FIT_TOLERANCE).any():
        return matrix, one_minus_leverage, 1.0
    magnitude = np.abs(matrix)
    is_undefined = (magnitude * is_exact[:, None]).max(axis=2) > NEGLIGIBLE_WEIGHT * magnitude.max(
        axis=2
    )
    se_factor = np.where(is_undefined, np.nan, 1.0)
    return matrix, np.where(is_exact, np.inf, one_minus_leverage), se_factor


def run_sandwich(operator: Operator, fill_results: Callable[[Array], int]) -> Array | float:
    """Call a sandwich kernel, and call it again without the rows of leverage 1 if it counts any.

    `fill_results` takes 1 − leverage, or an empty array if the kernel is to compute that.

    Returns:
        The factor for the SEs from `exclude_exact_rows`.
    """
    one_minus_leverage = operator.one_minus_leverage
    if not fill_results(np.empty((0, 0)) if one_minus_leverage is None else one_minus_leverage):
        return 1.0
    _, one_minus_leverage, se_factor = exclude_exact_rows(operator)
    fill_results(one_minus_leverage)
    return se_factor


def compute_formula_se(corrected: CorrectedResponse, fit: Fit) -> Array:
    """Return SEs from Σwr²/(n − df) × (X′WX)⁻¹ (2017, eq. 12 and 17), or by 2022, eq. 2.12."""
    assert fit.operator and fit.df is not None
    matrix, residual = expand_operator(fit.operator)[0], corrected.response - fit.fitted
    weights = np.ones(residual.shape) if corrected.weights is None else corrected.weights
    row_count = residual.shape[1] if corrected.curve else (weights > 0).sum(axis=1)
    variance = np.vecdot(weights * residual, residual) / (row_count - fit.df)
    diagonal = np.vecdot(matrix, matrix / np.where(weights > 0, weights, 1.0)[:, None])
    return np.sqrt(variance[:, None] * diagonal)


def compute_robust_se(corrected: CorrectedResponse, fit: Fit) -> Array:
    """Return the sandwich SEs of a fit to `corrected`, as (replicate, term)."""
    operator, curve = fit.operator, corrected.curve
    assert operator
    count, term_count, n = operator.basis_vectors.shape
    # Without a curve, every row counts as an event.
    ranking = curve.ranking if curve else rank_in_row_order(np.ones((count, n), bool))
    # Ĝ scales each weighted residual under `stute`, and otherwise each increment of the response.
    is_synthetic = corrected.weights is None
    row_weights = np.ones((1, n)) if corrected.weights is None else corrected.weights
    se = np.empty((count, term_count + 3))

    def fill_se(one_minus_leverage: Array) -> int:
        """Fill `se`, and return the number of rows with leverage 1."""
        row_arrays = one_minus_leverage, corrected.response, fit.fitted, row_weights
        scratch = np.zeros((term_count + 7, n))
        return sandwich.compute_standard_errors(
            *ranking, *operator[:3], *row_arrays, is_synthetic, scratch, se
        )

    se_factor = run_sandwich(operator, fill_se)
    se[:, :term_count] *= se_factor
    if fit.band and operator.one_minus_leverage is not None:
        se[:, :term_count] *= np.sqrt(compute_interpolation_factor(operator.one_minus_leverage))[
            :, None
        ]
    add_tail_variance(corrected, fit, se)
    return se[:, :term_count]


def add_tail_variance(corrected: CorrectedResponse, fit: Fit, se: Array) -> None:
    """Increase `se` in place by the variance due to the row that receives the tail's mass."""
    operator, curve = fit.operator, corrected.curve
    if operator and curve and curve.times is not None and corrected.inherits_tail:
        is_synthetic = corrected.weights is None
        values = corrected.response if is_synthetic else corrected.response - fit.fitted
        sandwich.add_tail_variance(
            curve.ranking.order, curve.times, curve.weights, *operator[:3], values, se
        )


def compute_clustered_robust_se(corrected: CorrectedResponse, fit: Fit, data: Sample) -> Array:
    """Return the clustered SEs of a fit to `corrected`, and store their degrees of freedom."""
    operator, curve, is_synthetic = fit.operator, corrected.curve, corrected.weights is None
    assert operator and data.response.cluster is not None
    influence, residual = expand_operator(operator)[0], corrected.response - fit.fitted
    if operator.one_minus_leverage is None:
        basis = Basis(operator.basis_vectors, operator.weights, operator.r_inverse)
    else:  # The working basis omits the leverage of the smooth term.
        basis = build_working_basis(data, corrected.weights, smooths=True)
        residual /= np.sqrt(np.maximum(operator.one_minus_leverage, 1 - MAX_LEVERAGE))
    if curve:
        values = corrected.response if is_synthetic else residual
        clusters.convert_to_influence(*curve.ranking, residual, values, is_synthetic, influence)
    else:
        influence *= residual[:, None]
    se, fit.extras["t_df"] = compute_clustered_se(influence, data.response.cluster, basis)
    add_tail_variance(corrected, fit, se)
    return se


class LocationModel(NamedTuple):
    """A fit under a location-scale model. Its coefficients have the variance scale²·(X′WX)⁻¹."""

    matrix: Array  # (replicate, term, row): the operator (X′WX)⁻¹X′W
    weights: Array  # (replicate, row): the diagonal of W
    scale: Array  # (replicate,)
    df: int  # The degrees of freedom that `scale` does not yet allow for.


def bound_by_model_variance(
    se: Array, data: Sample, model_variance: Array, term_event_counts: Array, df: Array | int
) -> None:
    """Bound the sandwich `se` in place by `model_variance`, inflated for the model's `df`.

    With clusters there is no upper bound, since the model's variance may be far too small.
    """
    floor = None if data.response.cluster is None else se.copy()
    inflation = data.response.event_totals / np.maximum(data.response.event_totals - df, 1)
    stabilization.bound_standard_errors(se, inflation[:, None] * model_variance, term_event_counts)
    if floor is not None:
        np.maximum(se, floor, out=se)


def clip_by_model_variance(
    se: Array, data: Sample, model: LocationModel, extra_variance: Array | float = 0
) -> Array:
    """Bound the sandwich `se` in place by the model-based variance plus `extra_variance`.

    Returns:
        That sum, with no allowance for `model.df`.
    """
    unit_variance, term_event_counts = moments = np.empty((2, *se.shape))
    event = get_event_weights(data)
    stabilization.compute_term_moments(model.matrix, model.weights, event, moments)
    model_variance = model.scale[:, None] ** 2 * unit_variance + extra_variance
    bound_by_model_variance(se, data, model_variance, term_event_counts, model.df)
    return model_variance


def fit_normal_model(data: Sample, fitted: Array, error_sd: Array) -> tuple[Array, Array]:
    """Return each row's Fisher information on its mean under normal errors, and the errors' SD.

    `fitted` and `error_sd` come from the residuals' Kaplan–Meier curve. If most rows are censored,
    that curve is truncated and both are too low, so they are refitted by maximum likelihood.
    """
    information = NewtonSolver(NORMAL, data, fitted, error_sd).state.weights
    error_sd = error_sd.copy()
    if len(indices := np.flatnonzero(data.response.event_counts < data.z.shape[1] / 2)):
        residual = data.z[indices] - fitted[indices]
        solver = NewtonSolver.fit_residuals(NORMAL, residual, data.event[indices])
        succeeded = ~solver.diverged
        information[indices[succeeded]] = solver.state.weights[succeeded]
        error_sd[indices[succeeded]] = solver.state.scale[succeeded]
    return np.maximum(information, 1e-3), error_sd


def invert_slopes(slopes: Array, typical_size: Array | float = 1.0) -> Array:
    """Return the inverse of each estimating equation's slope matrix, or NaN if it is singular.

    In a small sample a step function can be flat in some direction. Its differences are then zero
    or rounding error, which is recognised by comparison with `typical_size`.
    """
    try:
        inverse = np.linalg.inv(slopes)
    except np.linalg.LinAlgError:
        is_singular = np.linalg.slogdet(slopes).sign == 0
        inverse = np.linalg.inv(np.where(is_singular[:, None, None], np.nan, slopes))
    is_flat = np.abs(inverse).max(axis=(1, 2), initial=0) * typical_size > 1 / MIN_RELATIVE_SLOPE
    inverse[is_flat] = np.nan
    return inverse


def has_dominant_tie(data: Sample, residual: Array) -> Array:
    """Return whether events are rare, and are outnumbered by one tie of censored residuals.

    The Buckley–James equation then jumps as that tie passes an event, and has no usable slope.
    """
    result = data.response.event_counts < RARE_EVENT_PROPORTION * residual.shape[1]
    for index in np.flatnonzero(result):
        tie_sizes = np.unique(residual[index, ~data.event[index]], return_counts=True)[1]
        result[index] = tie_sizes.max() > data.response.event_counts[index]
    return result


def add_standard_errors(
    estimator: Estimator, data: Sample, context: Context, fit: Fit, model_df: Array, order: Array
) -> Fit:
    """Set the SEs and the band of a Buckley–James fit, and return it.

    The fit solves U = Σ Dᵢ·êᵢ = 0 in the imputed residuals ê. D spans the covariates, less their
    smooth in t if the model has one. The variance is A⁻¹(Σψψ′)A⁻ᵀ, where ψ is each row's influence
    on U. U is a step function, so its slope A is taken by differences over about two standard
    errors, with the error distribution estimated again at each point.

    `model_df` and `order` are as for `impute_residuals`.
    """
    residual, smooths = data.z - fit.fitted, estimator.model.smooths
    imputed = fit.residual_curve = impute_residuals(residual, data.event, model_df, order)
    # The information determines D, the leverages and the model-based variance.
    information, error_sd = fit_normal_model(data, fit.fitted, imputed.scale)
    penalty = fit.tuning
    if penalty is not None:
        penalty = rescale_tuning(estimator, penalty, 1.0, information.mean(axis=1))
    working = fit.fitted + imputed.residual / information  # Its weighted fit equals `fit`.
    weighted_fit = estimator.model.load()(estimator, data, information, context)(working, penalty)
    fit.band, cluster = weighted_fit.band, data.response.cluster
    if fit.band and cluster is not None:
        fit.band = scale_band(fit.band, imputed.residual, data)
    if estimator.se != "robust" or not estimator.list_terms(data.columns, data.smooth_names):
        return fit
    assert weighted_fit.operator
    matrix, one_minus_leverage, se_factor = exclude_exact_rows(weighted_fit.operator)
    if smooths:
        columns = [np.ones_like(information)[:, None], matrix / information[:, None]]
        directions = Basis.from_columns(np.concatenate(columns, axis=1)).q
        direction_coef = matrix @ directions.mT
    else:  # The directions are XR⁻¹, and matrix @ X is the identity.
        basis = get_unweighted_basis(data)
        directions, direction_coef = basis.q, basis.r_inverse
    count, term_count, _ = directions.shape
    slope, step = np.zeros((count, term_count, term_count)), DIFFERENCE_STEP * imputed.scale
    # Along a constant direction, all imputed residuals shift equally.
    slope[:, 0, 0] = constant_count = int(smooths or data.has_intercept)
    buckley_james.accumulate_equation_slopes(
        residual, data.event, order, directions, constant_count, step, slope
    )
    influence = compute_row_influence(imputed, directions)
    bread = direction_coef @ invert_slopes(slope)
    # Without a limit, a row with leverage near 1 would inflate the SEs of other terms too.
    divisors = np.maximum(one_minus_leverage, 1 - MAX_LEVERAGE)
    if cluster is None:
        meat = np.empty((count, term_count + 1, term_count + 1))
        least_squares.compute_cross_products(influence, 1 / divisors**2, meat)
        se = np.sqrt(np.vecdot(bread @ meat[:, :-1, :-1], bread))
    else:
        if smooths:  # The working basis omits the leverage of the smooth term.
            influence /= np.sqrt(divisors)[:, None]
        basis = build_working_basis(data, information, smooths)
        se, fit.extras["t_df"] = compute_clustered_se(bread @ influence, cluster, basis)
    fit.se = se_factor * se
    model = LocationModel(matrix, information, error_sd, 0 if smooths else term_count)
    clip_by_model_variance(fit.se, data, model)
    is_withheld = has_dominant_tie(data, residual) & ~context.get_failure_mask()
    fit.se[is_withheld] = np.nan
    fit.add_warning(is_withheld, DOMINANT_TIE)
    return fit


def compute_likelihood_se(
    estimator: Estimator, data: Sample, solver: NewtonSolver, fitter: Fitter, fit: Fit
) -> Array:
    """Return the SEs of a maximum likelihood fit, allowing for its estimated scale.

    They come from the scores' sandwich under `se: robust`, and otherwise from the observed
    information. `fitter` has the solver's weights, and gives the scale effect that
    `kernels/likelihood_sandwich.py` defines. A smoother's band in `fit` is widened for the error in
    the scale.
    """
    operator, state = fit.operator, solver.state
    scale_effect = fitter(solver.z - state.working, fit.tuning)
    assert operator and scale_effect.coef is not None
    scale_coef, scale_fitted = map(np.ascontiguousarray, (scale_effect.coef, scale_effect.fitted))
    r_inverse, basis_vectors, weights, _ = operator
    se, unit_variance, term_event_counts = results = np.empty((3, *scale_coef.shape))
    information = np.empty(len(se))

    def fill_results(one_minus_leverage: Array) -> int:
        """Fill `results` and `information`, and return the number of rows with leverage 1."""
        row_arrays = one_minus_leverage, solver.z, solver.event, tuple(state), scale_fitted
        return likelihood_sandwich.compute_sandwich(
            r_inverse, basis_vectors, weights, *row_arrays, scale_coef, information, results
        )

    se_factor = run_sandwich(operator, fill_results)
    se *= se_factor
    if fit.band:  # Under heavy censoring, an error in the scale moves the whole curve.
        level_error = scale_fitted.mean(axis=1) / np.sqrt(information)
        fit.band = WidenedBand(fit.band, level_error[:, None])
    model_variance = state.scale[:, None] ** 2 * unit_variance
    model_variance += scale_coef**2 / information[:, None]
    if estimator.se != "robust":
        return np.sqrt(model_variance)
    df = 0 if estimator.model.smooths else se.shape[1]
    bound_by_model_variance(se, data, model_variance, term_event_counts, df)
    return se
