"""Gehan's and the log-rank estimators of the accelerated failure time model.

Ranks do not identify the intercept, which is the mean of the residuals' Kaplan–Meier curve.
"""

from typing import Any, NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit, Operator
from censorsim.data.prediction import Prediction
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import Failure
from censorsim.estimators.clusters import compute_clustered_se
from censorsim.estimators.context import Context
from censorsim.estimators.inference import (
    LocationModel,
    clip_by_model_variance,
    exclude_exact_rows,
    fit_normal_model,
    invert_slopes,
)
from censorsim.estimators.kaplan_meier import compute_sort_order
from censorsim.estimators.linear import (
    COLLINEAR,
    COLLINEAR_EVENTS,
    Basis,
    LinearPredictor,
    combine_columns,
    compute_linear_terms,
    expand_operator,
)
from censorsim.estimators.residual_curve import (
    ImputedResiduals,
    compute_mean_influence,
    impute_residuals,
)
from censorsim.estimators.rounded_times import get_spread_sample
from censorsim.kernels import rank, rank_score

NOT_CONVERGED = Failure("the rank estimate did not converge")
SPREAD_TIES = (
    "many event times are tied, so they were spread evenly over their rounding intervals "
    "(`rounding: ignore` gives the textbook estimate)"
)


class RankSolution(NamedTuple):
    """The root of a rank estimating equation."""

    slopes: Array  # (replicate, column), of the standardised columns
    order: Array  # (replicate, rank): the row indices by ascending residual
    residual: Array  # (replicate, row), with no intercept subtracted
    scale: Array  # (replicate,)
    step_counts: Array  # (replicate,), negative if the solver did not converge


def standardize_columns(x: Array, event: Array) -> tuple[Basis, Array]:
    """Return a basis of `x`, whose first column is constant, and its other basis vectors.

    The loss compares the events with all rows, so the two sets get equal total weights.
    """
    weights = event + event.mean(axis=1, keepdims=True)
    basis = Basis.from_columns(x, weights / weights.sum(axis=1, keepdims=True))
    return basis, np.ascontiguousarray(basis.q[:, 1:])


def solve_slopes(
    basis: Basis, q: Array, data: Sample, is_logrank: bool, is_usable: Array
) -> RankSolution:
    """Solve for the slopes on `q` in the usable replicates, starting from least squares."""
    z = data.z - data.z.mean(axis=1, keepdims=True)
    slopes = np.vecdot(q, (basis.weights * z)[:, None])
    residual = z - combine_columns(slopes, q)
    solution = RankSolution(slopes, compute_sort_order(residual), residual, *np.zeros((2, len(z))))
    rank.solve_slopes(q, z, data.event, is_logrank, is_usable, *solution)
    return solution


def compute_influence(
    q: Array,
    solution: RankSolution,
    imputed: ImputedResiduals,
    data: Sample,
    is_logrank: bool,
    is_usable: Array,
) -> Array:
    """Return each row's influence on the residuals' mean and the slopes: (replicate, term, row).

    The influence on the slopes is −A⁻¹ψ, where A is the slope of the score and ψ is the row's
    influence on the score. The influence on the mean is direct and through the slopes.
    """
    count, p, n = q.shape
    direct_influence = compute_mean_influence(imputed)
    jacobian, score_influence = np.zeros((count, p + 1, p)), np.zeros(q.shape)
    inputs = q, solution.residual, data.event, is_logrank, is_usable, solution.order, solution.scale
    rank_score.compute_slope_and_influence(*inputs, jacobian, score_influence)
    pair_counts = data.response.event_counts * (1.0 if is_logrank else n)
    inverse = invert_slopes(jacobian[:, :p], pair_counts / solution.scale)
    slope_influence = -inverse @ score_influence
    mean_influence = direct_influence + jacobian[:, p:] @ slope_influence
    return np.concatenate([mean_influence, slope_influence], axis=1)


def compute_rank_se(
    data: Sample, coef: Array, influence: Array, event_basis: Basis, imputed: ImputedResiduals
) -> tuple[Array, Array | None]:
    """Return the sandwich SEs of `coef` from the rows' `influence`, bounded by a normal model.

    With clusters the second result is their degrees of freedom, and otherwise it is None.
    The leverages are those of least squares on the events, which `event_basis` factorises.
    """
    operator = Operator(event_basis.r_inverse, event_basis.q, event_basis.weights)
    _, one_minus_leverage, se_factor = exclude_exact_rows(operator)
    if data.response.cluster is None:
        influence /= one_minus_leverage[:, None]
        se, t_df = np.sqrt(np.vecdot(influence, influence)), None
    else:
        se, t_df = compute_clustered_se(influence, data.response.cluster, event_basis)
    se *= se_factor
    error_sd = np.sqrt(imputed.scale**2 - imputed.residual.mean(axis=1) ** 2)
    information, error_sd = fit_normal_model(data, combine_columns(coef, data.x), error_sd)
    basis = Basis.from_columns(data.x, information)
    matrix = expand_operator(Operator(basis.r_inverse, basis.q, information))[0]
    clip_by_model_variance(se, data, LocationModel(matrix, information, error_sd, coef.shape[1]))
    return se, t_df


def sort_rows_canonically(data: Sample) -> Sample:
    """Return a constant column and the inputs, with the rows in an order fixed by their values.

    The loss can be flat at its minimum. Rounding error, and so the row order, then selects a point.
    """
    inputs, (count, n) = data.build_inputs(data.points), data.z.shape
    key_weights = np.tile(np.sin(np.arange(1.0, inputs.shape[1] + 1)), (count, 1))
    rows = (data.z + np.pi * data.event + combine_columns(key_weights, inputs)).argsort(axis=1)
    x = np.ones((count, inputs.shape[1] + 1, n))
    rows += n * np.arange(count)[:, None]
    for column in range(inputs.shape[1]):
        x[:, column + 1] = inputs[:, column].take(rows)
    arrays: dict[str, Any] = {
        k: array.take(rows) for k, array in data.response.get_arrays().items()
    }
    return Sample((), x, None, Response(**arrays))


def fit_rank(estimator: Estimator, sample: Sample, context: Context, is_logrank: bool) -> Fit:
    """Fit the log-rank estimator if `is_logrank`, and otherwise Gehan's."""
    spread = get_spread_sample(estimator, sample)
    data = sample.get_or_compute(
        ("canonical order", spread is None), lambda: sort_rows_canonically(spread or sample)
    )
    # The minima are bounded unless some combination of the columns is the same for all events.
    event_basis = Basis.from_columns(data.x, data.event.astype(float))
    basis, q = standardize_columns(data.x, data.event)
    context.record_failure(basis.is_collinear(), COLLINEAR)
    context.record_failure(event_basis.is_collinear(), COLLINEAR_EVENTS)
    is_usable = ~context.get_failure_mask() & np.isfinite(np.vecdot(data.z, data.z))
    solution = solve_slopes(basis, q, data, is_logrank, is_usable)
    context.record_failure(solution.step_counts < 0, NOT_CONVERGED)

    imputed = impute_residuals(solution.residual, data.event, order=solution.order)
    level = data.z.mean(axis=1) + imputed.residual.mean(axis=1)
    coef = np.vecdot(basis.r_inverse, np.column_stack([level, solution.slopes])[:, None])
    coef[~is_usable | (solution.step_counts < 0)] = np.nan
    terms, se = slice(0 if sample.has_intercept else 1, None), None
    extras = {"iterations": solution.step_counts}
    if estimator.se == "robust":
        influence = compute_influence(q, solution, imputed, data, is_logrank, is_usable)
        influence = basis.r_inverse @ influence
        se, t_df = compute_rank_se(data, coef, influence, event_basis, imputed)
        se = se[:, terms]
        if t_df is not None:
            extras["t_df"] = t_df[:, terms]
    predict = LinearPredictor(coef := np.ascontiguousarray(coef[:, terms]))
    fit = Fit(
        prediction=Prediction(predict(sample.points)),
        predict=predict,
        coef=coef,
        se=se,
        f=None if sample.t is None else compute_linear_terms(coef, sample.t),
        extras=extras,
        residual_curve=imputed,
    )
    if spread:
        fit.add_warning((spread.z != sample.z).any(axis=1), SPREAD_TIES)
    return fit


def fit_gehan(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit Gehan's estimator, which weights each event by the size of its risk set."""
    return fit_rank(estimator, data, context, is_logrank=False)


def fit_logrank(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the log-rank estimator, which weights all events equally."""
    return fit_rank(estimator, data, context, is_logrank=True)
