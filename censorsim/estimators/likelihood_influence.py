"""Standard errors of a maximum likelihood fit to any kind of response, from the rows' influence."""

from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit, Fitter, Operator
from censorsim.data.sample import Sample
from censorsim.estimators.bounded_newton import BoundedSolver
from censorsim.estimators.clusters import (
    build_working_basis,
    compute_cluster_sandwich_se,
    scale_band,
)
from censorsim.estimators.inference import (
    MAX_LEVERAGE,
    bound_by_model_variance,
    exclude_exact_rows,
    invert_slopes,
)
from censorsim.estimators.linear import Basis, expand_operator
from censorsim.estimators.newton import get_event_weights
from censorsim.estimators.smoothers.adjustments import WidenedBand
from censorsim.kernels import likelihood_sandwich
from censorsim.kernels.sandwich import EXACT_FIT_TOLERANCE


class Influence(NamedTuple):
    """Each row's influence on the estimates, and sums over the rows, as (replicate, term)."""

    values: Array  # (replicate, term, row), including the frequency weights
    sandwich_variance: Array  # For independent rows.
    model_variance: Array  # The diagonal of the inverse observed information.
    event_counts: Array  # The effective numbers that `kernels/stabilization.py` defines.


class Linearization(NamedTuple):
    """The estimates' error, as `operator` @ working residuals + `scale_effect` × the score for c.

    c is the relative change in 1/scale. Its score is net of the location, so the two parts are
    uncorrelated.
    """

    operator: Array  # (replicate, term, row)
    leverage: Array  # (replicate, row), if the model has no smoother
    scale_effect: Array  # (replicate, term)
    scale_fitted: Array  # (replicate, row): the derivative of the location with respect to c
    scale_information: Array  # (replicate,): the model variance of the score for c

    def compute_influence(
        self, data: Sample, solver: BoundedSolver, divisors: Array | None = None
    ) -> Influence:
        """Return the rows' influence, inflated for 1 − leverage if `divisors` are given."""
        divisors = np.empty((len(self.operator), 0)) if divisors is None else divisors
        rows = self.scale_fitted, divisors, get_event_weights(data), solver.frequencies
        values, sums = np.empty(self.operator.shape), np.empty((3, *self.scale_effect.shape))
        likelihood_sandwich.compute_influence(
            self.operator, self.scale_effect, solver.kernel_state, rows, values, sums
        )
        sums[1] += self.scale_effect**2 * self.scale_information[:, None]
        return Influence(values, *sums)


def fit_scale_effect(solver: BoundedSolver, fitter: Fitter, fit: Fit) -> tuple[Fit, Array]:
    """Return the derivative of `fit` with respect to c, and the net information on c.

    `fitter` has the solver's weights, and gave `fit`.
    """
    state, derivatives = solver.state, solver.derivatives
    effect = fitter(derivatives.pseudo_z - state.working, fit.tuning)
    if not solver.estimates_scale:  # Any positive information serves, since c has no effect.
        return effect, np.ones(len(state.scale))
    explained = np.vecdot(derivatives.pseudo_z - state.location, effect.fitted * state.weights)
    return effect, derivatives.scale_curvature - explained / state.scale**2


def linearize(solver: BoundedSolver, effect: Fit, information: Array) -> Linearization:
    """Linearise the location's coefficients, given the results of `fit_scale_effect`."""
    weights, curvatures = solver.state.weights, solver.derivatives.curvatures
    assert effect.operator and effect.coef is not None
    (operator, leverage), scale_coef = expand_operator(effect.operator), effect.coef
    if not solver.allows_negative_weights and (curvatures < 0).any():
        # The smoother's weights omit the negative curvatures, so restore them for the slopes.
        bounded, exact = (
            (operator * (values / weights**2)[:, None]) @ operator.mT
            for values in (weights, curvatures)
        )
        correction = bounded @ invert_slopes(exact, np.abs(exact).max(axis=(1, 2)))
        operator, scale_coef = correction @ operator, np.vecdot(correction, scale_coef[:, None])
    scale_effect = scale_coef / information[:, None] * solver.estimates_scale
    return Linearization(operator, leverage, scale_effect, effect.fitted, information)


def compute_sandwich_se(
    data: Sample, influence: Influence, fit: Fit, cluster_basis: Basis | None
) -> Array:
    """Return the sandwich SEs. Clustered ones are corrected, and set `t_df`, given a basis."""
    if (cluster := data.response.cluster) is None:
        return np.sqrt(influence.sandwich_variance)
    return compute_cluster_sandwich_se(influence.values, cluster, fit, cluster_basis)


def build_cluster_basis(data: Sample, solver: BoundedSolver, operator: Operator) -> Basis | None:
    """Return the working model of the correction for few clusters, or None without clusters."""
    if data.response.cluster is None:
        return None
    smooths, weights = operator.one_minus_leverage is not None, solver.state.weights
    if smooths or data.response.entry is not None:  # Entry can make a weight negative.
        return build_working_basis(data, np.abs(weights), smooths)
    return Basis(operator.basis_vectors, operator.weights, operator.r_inverse)


def compute_divisors(
    operator: Operator, leverage: Array, data: Sample
) -> tuple[Array, Array | float]:
    """Return 1 − the leverage of one copy of each row, and `exclude_exact_rows`'s SE factor."""
    if (divisors := operator.one_minus_leverage) is None:
        weights = data.response.weights
        divisors = 1 - (leverage if weights is None else leverage / np.maximum(weights, 1.0))
    if not (divisors < EXACT_FIT_TOLERANCE).any():
        return divisors, 1.0
    return exclude_exact_rows(operator._replace(one_minus_leverage=divisors))[1:]


def compute_influence_se(
    estimator: Estimator, data: Sample, solver: BoundedSolver, fitter: Fitter, fit: Fit
) -> Array:
    """Do the work of `inference.compute_likelihood_se` for any response, and `se: sandwich`."""
    assert fit.operator
    terms = linearize(solver, *fit_scale_effect(solver, fitter, fit))
    smooths = estimator.model.smooths
    is_clustered = data.response.cluster is not None  # The information is then no valid variance.
    if fit.band:
        level_error = terms.scale_fitted.mean(axis=1) / np.sqrt(terms.scale_information)
        fit.band = WidenedBand(fit.band, level_error[:, None])
        if is_clustered:
            fit.band = scale_band(fit.band, solver.state.compute_scores(), data)
    if estimator.se == "sandwich":
        return compute_sandwich_se(data, terms.compute_influence(data, solver), fit, None)
    if estimator.se == "information" and not is_clustered:
        return np.sqrt(terms.compute_influence(data, solver).model_variance)
    divisors, se_factor = compute_divisors(fit.operator, terms.leverage, data)
    if is_clustered:  # The working basis allows for all leverage but that of a smooth term.
        root = np.sqrt(np.maximum(divisors, 1 - MAX_LEVERAGE)) if smooths else None
        influence = terms.compute_influence(data, solver, root)
    else:
        influence = terms.compute_influence(data, solver, divisors)
    basis = build_cluster_basis(data, solver, fit.operator)
    se = se_factor * compute_sandwich_se(data, influence, fit, basis)
    df = 0 if smooths else se.shape[1]
    bound_by_model_variance(se, data, influence.model_variance, influence.event_counts, df)
    return se
