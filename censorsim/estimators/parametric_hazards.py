"""The Weibull and exponential proportional hazards models, for z = log time.

The hazard is rate × shape × time^(shape − 1) × exp(x′β), and the exponential model has shape 1. The
coefficients are β. The baseline's log(rate) and shape are not hazard ratios, so they are extras.
Both are fitted as `weibull` is, and converted: shape = 1/scale, and β = −the location's β/scale.
"""

from functools import cache

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators import likelihood
from censorsim.estimators.bounded_newton import BoundedSolver
from censorsim.estimators.context import Context
from censorsim.estimators.cox import add_intercept, bound_hazard_se, build_risk_fit
from censorsim.estimators.error_distributions import EXTREME_VALUE
from censorsim.estimators.likelihood_influence import (
    build_cluster_basis,
    compute_sandwich_se,
    fit_scale_effect,
    linearize,
)
from censorsim.estimators.linear import prepare_linear
from censorsim.estimators.newton import NewtonSolver


@cache
def get_location_estimator() -> Estimator:
    """Return the estimator that fits the Weibull model as z = location + scale × error."""
    return Estimator.from_keys("weibull")


def compute_hazard_se(
    se_method: str, data: Sample, solver: BoundedSolver, scale_effect: tuple[Fit, Array], fit: Fit
) -> Array:
    """Return the SEs of the log hazard ratios in `fit`, given the results of `fit_scale_effect`.

    Except under "information" and "sandwich", the SEs of terms with few events are bounded by the
    inflated model-based variance.
    """
    (effect, information), shape = scale_effect, 1 / solver.state.scale[:, None]
    assert fit.coef is not None and effect.coef is not None and effect.operator
    derivative = (fit.coef - shape * effect.coef[:, 1:]) * solver.estimates_scale
    bread, is_clustered = effect.operator.r_inverse[:, 1:], data.response.cluster is not None
    variance = np.vecdot(bread, bread) + derivative**2 / information[:, None]
    se = np.sqrt(variance)
    if is_clustered or se_method in ("robust", "sandwich"):
        terms = linearize(solver, effect, information)
        terms = terms._replace(
            operator=-shape[:, None] * terms.operator[:, 1:],
            scale_effect=derivative / information[:, None],
        )
        is_corrected = se_method != "sandwich"
        basis = build_cluster_basis(data, solver, effect.operator) if is_corrected else None
        se = compute_sandwich_se(data, terms.compute_influence(data, solver), fit, basis)
    if se_method != "sandwich" and (is_clustered or se_method != "information"):
        bound_hazard_se(se, data, variance, effect.coef.shape[1] + solver.estimates_scale)
    return se


def build_hazard_fit(
    estimator: Estimator, data: Sample, sample: Sample, context: Context, solver: NewtonSolver
) -> Fit:
    """Return the fit to `data` at the maximum for `sample`, which is `data` with an intercept."""
    failure = likelihood.get_divergence_failure(data)
    context.record_failure(solver.diverged | (solver.converged == 0), failure)
    extras = {"loglik": solver.build_extras()["loglik"], "iterations": solver.step_counts}
    solver, has_failed = BoundedSolver.from_solver(solver, sample), context.get_failure_mask()
    fitter = prepare_linear(estimator, sample, solver.state.weights, context)
    location_fit = fitter(solver.state.location)
    assert location_fit.coef is not None
    shape = np.where(has_failed, np.nan, 1 / solver.state.scale)
    coef = -shape[:, None] * location_fit.coef
    baseline = {"log_rate": coef[:, 0]} | ({"shape": shape} if solver.estimates_scale else {})
    fit = build_risk_fit(data, coef[:, 1:], baseline | extras)
    if estimator.se in estimator.model.standard_errors:
        scale_effect = fit_scale_effect(solver, fitter, location_fit)
        fit.se = compute_hazard_se(estimator.se, sample, solver, scale_effect, fit)
    return fit


def fit_weibull_ph(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the Weibull model."""
    sample = add_intercept(data)
    solver = likelihood.maximize_unpenalised(
        EXTREME_VALUE, get_location_estimator(), sample, context
    )
    return build_hazard_fit(estimator, data, sample, context, solver)


def fit_exponential_ph(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the exponential model, from the least-squares slopes and a rate that suits them."""
    sample = add_intercept(data)
    fitted = prepare_linear(estimator, sample, None, context)(data.z).fitted
    residual = data.z - fitted
    largest = residual.max(axis=1)
    exposure = np.exp(residual - largest[:, None]).sum(axis=1)
    level = largest + np.log(exposure / data.response.event_counts)
    solver = BoundedSolver(EXTREME_VALUE, sample, fitted + level[:, None], np.ones(len(fitted)))
    solver.estimates_scale = False
    likelihood.run_unpenalised(solver, get_location_estimator(), sample, context)
    return build_hazard_fit(estimator, data, sample, context, solver)
