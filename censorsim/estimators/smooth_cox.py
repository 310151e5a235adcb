"""Cox's model with penalised cubic splines: the log hazard is Xβ + Σ fⱼ(tⱼ) plus a baseline.

It maximises the log partial likelihood less ½ Σ λⱼ∫fⱼ″². Each λⱼ is selected for the likelihood's
quadratic approximation at the current fit, and the two steps alternate until λ no longer changes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array, drop_term_axis
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.clusters import scale_band
from censorsim.estimators.context import Context
from censorsim.estimators.cox import (
    PartialLikelihoodSolution,
    add_cox_se,
    maximize_partial_likelihood,
    needs_sandwich,
    order_risk_sets,
)
from censorsim.estimators.likelihood import LOG_PENALTY_TOLERANCE
from censorsim.estimators.smoothers.additive import (
    AdditiveBand,
    AdditiveDesign,
    build_predictor,
)
from censorsim.estimators.smoothers.base import get_fixed_tuning
from censorsim.estimators.smoothers.penalties import (
    LeastSquaresProblem,
    Penalties,
    Posterior,
    SplineTerms,
)

KNOWN_VARIANCE_ROWS, MAX_SELECTIONS = 1e6, 20


def build_regressors(terms: SplineTerms, linear: Array) -> Array:
    """Return the `basis` of `maximize_partial_likelihood`, given the orthonormal `linear`."""
    count, _, row_count = linear.shape
    splines = [rows.combine(np.tile(np.eye(rows.size), (count, 1, 1))) for rows in terms.rows]
    centred = [(b - b.mean(axis=2, keepdims=True)) / np.sqrt(row_count) for b in splines]
    return np.hstack([linear[:, :1], *centred, linear[:, 1:]])


class SampleSizes(NamedTuple):
    """Counts with the frequency weights, each as (replicate,)."""

    rows: Array
    events: Array
    copy_effect: Array  # The factor on a variance if a row's copies are not independent.

    @classmethod
    def from_response(cls, response: Response) -> "SampleSizes":
        weights = np.ones(response.z.shape) if response.weights is None else response.weights
        rows = weights.sum(axis=1)
        squares = rows if response.cluster is None else np.vecdot(weights, weights)
        return cls(rows, response.event_totals * 1.0, squares / rows)


class PenalisedSolution(NamedTuple):
    """The maximum of the penalised likelihood at the selected λ."""

    solution: PartialLikelihoodSolution
    information: Array  # Without the penalty.
    penalty: Array  # (replicate, term)
    converged: Array  # (replicate,): 1 if λ stopped changing, and otherwise 0


def select_penalty(
    rule: str,
    penalties: Penalties,
    solution: PartialLikelihoodSolution,
    information: Array,
    penalty: Array,
    sizes: SampleSizes,
) -> Array:
    """Return λ for the least squares problem that has the likelihood's score and information.

    The errors' variance is known, so that problem's total sum of squares is chosen to make the
    current fit's RSS/(n − df) equal to it. Counting many more rows then keeps the criteria's
    estimate of it fixed, except for BIC, whose penalty depends on the count.
    """
    row_counts = sizes.events if rule == "bic" else sizes.rows + KNOWN_VARIANCE_ROWS
    coef = solution.coef
    score = np.vecdot(penalties.build_matrix(penalty, coef.shape[1]), coef[:, None])
    cross_products = np.vecdot(information, coef[:, None]) + score
    df = np.vecdot(solution.covariance, information).sum(axis=1)
    total = np.vecdot(coef, cross_products + score) + sizes.copy_effect * (row_counts - df)
    problem = LeastSquaresProblem(information, cross_products[:, None], total)
    return penalties.select(rule, problem, sizes.events, row_counts, np.zeros(len(coef)), penalty)


def compute_marginal_loglik(
    penalties: Penalties, solution: PartialLikelihoodSolution, penalty: Array, copy_effect: Array
) -> Array:
    """Return Laplace's approximation to the log marginal likelihood of λ, up to a constant."""
    log_prior_determinant = penalties.roughness.shape[2] * np.log(penalty).sum(axis=1)
    log_determinants = log_prior_determinant + np.linalg.slogdet(solution.covariance)[1]
    return solution.logliks[:, 1] / copy_effect + log_determinants / 2


def maximize_penalised_likelihood(
    estimator: Estimator, data: Sample, context: Context, basis: Array, penalties: Penalties
) -> PenalisedSolution:
    """Maximise the likelihood in the regressors `basis`, and select λ, in turn.

    The quadratic approximation can be poor at a distant λ, which makes the selections cycle. Such
    a replicate ends at the λ with the highest marginal likelihood among those that were fitted.
    """
    settings, (count, size, _) = estimator.model_settings, basis[:, 1:].shape
    risk_order = order_risk_sets(data, estimator.strata, settings.ties)
    sizes, needs_residuals = (
        SampleSizes.from_response(data.response),
        needs_sandwich(estimator, data),
    )
    if (penalty := get_fixed_tuning(settings, data)) is None:
        penalty = penalties.get_initial_penalty(sizes.events)
    information, indices = np.zeros((count, size, size)), np.arange(count)
    best_penalty, best_logliks = penalty.copy(), np.full(count, -np.inf)
    solution: PartialLikelihoodSolution | None = None
    for selection_count in range(MAX_SELECTIONS + 1):
        active = penalties.take(indices)
        matrices = active.build_matrix(penalty[indices], size)
        initial_coef = solution and solution.coef[indices]
        arguments = basis[indices], risk_order.take(indices), context.take(indices)
        update = maximize_partial_likelihood(*arguments, needs_residuals, matrices, initial_coef)
        solution, information[indices] = solution or update, matrices
        for values, new_values in zip(solution, update, strict=True):
            values[indices] = new_values
        selected = penalty[indices]
        if isinstance(rule := settings.smoothing, str):
            active_sizes = SampleSizes(*(values[indices] for values in sizes))
            logliks = compute_marginal_loglik(active, update, selected, active_sizes.copy_effect)
            is_best = logliks > best_logliks[indices]
            best_penalty[indices[is_best]] = selected[is_best]
            best_logliks[indices[is_best]] = logliks[is_best]
            selected = select_penalty(rule, active, update, matrices, selected, active_sizes)
        has_moved = np.abs(np.log(selected / penalty[indices])).max(axis=1) > LOG_PENALTY_TOLERANCE
        has_moved &= ~context.get_failure_mask()[indices]
        if not len(indices := indices[has_moved]) or selection_count == MAX_SELECTIONS:
            break
        is_last = selection_count == MAX_SELECTIONS - 1
        penalty[indices] = best_penalty[indices] if is_last else selected[has_moved]
    assert solution
    return PenalisedSolution(solution, information, penalty, 1.0 - np.isin(range(count), indices))


def fit_smooth_cox(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit `cox_ss`. Its risk score is centred over the rows, apart from the covariates' part."""
    settings, response, (count, row_count) = estimator.model_settings, data.response, data.z.shape
    design, terms = AdditiveDesign.from_sample(data), SplineTerms.from_sample(data, settings)
    linear, penalties = design.factorize_columns(data, None, context), terms.penalties
    basis = build_regressors(terms, linear.q)
    size, term_count = basis.shape[1] - 1, len(terms.rows)
    solution, information, penalty, converged = maximize_penalised_likelihood(
        estimator, data, context, basis, penalties
    )
    _, event_counts, copy_effect = SampleSizes.from_response(response)
    linear_map = np.sqrt(row_count) * linear.r_inverse[:, 1:, 1:]
    transform = np.pad(linear_map[:, term_count:], [(0, 0), (0, 0), (size - len(linear_map[0]), 0)])
    beta = np.vecdot(transform, solution.coef[:, None])
    curves = terms.build_curves(linear_map[:, :term_count], np.zeros((count, size)))
    predict, f = build_predictor(design, curves, solution.coef, beta, np.zeros(count))
    predict = replace(predict, constant=np.zeros((count, 1)))
    term_dfs = penalties.compute_term_dfs(solution.covariance, penalty)
    df = term_dfs.sum(axis=1) + beta.shape[1]
    roughness = np.vecdot(penalties.build_matrix(penalty, size), solution.coef[:, None])
    extras = {"loglik": solution.logliks[:, 1] + np.vecdot(roughness, solution.coef) / 2}
    extras |= {"smoothing": drop_term_axis(penalty), "df": df, "converged": converged}
    fit = Fit(Prediction(risk=predict(data.points)), predict, beta, f=f, extras=extras, df=df)
    posterior = Posterior(curves, penalties, information, penalty, event_counts)
    inflation = event_counts / np.maximum(event_counts - copy_effect * df, 1.0)
    fit.band = AdditiveBand(posterior, copy_effect * inflation)
    add_cox_se(estimator, data, fit, solution, transform)
    if response.cluster is not None and needs_sandwich(estimator, data):
        weights = 1.0 if response.weights is None else response.weights
        scores = data.event * weights - solution.expected_events
        fit.band = scale_band(fit.band, scores, data)
        if fit.se is not None and estimator.se != "sandwich":  # It omits the curves' leverage.
            fit.se *= np.sqrt(inflation)[:, None]
    return fit
