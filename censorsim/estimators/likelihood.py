"""Tobit, Weibull and log-logistic fits: maximum likelihood for z = location + scale × error.

The model gives the location, and the coefficients are those of the location, as in R's `survreg`.
Fitted values and predictions are means.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array, take_replicates
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.errors import Failure
from censorsim.estimators.bounded_newton import BoundedSolver, create_solver
from censorsim.estimators.context import Context
from censorsim.estimators.error_distributions import (
    EXTREME_VALUE,
    LOGISTIC,
    NORMAL,
    ErrorDistribution,
)
from censorsim.estimators.inference import compute_likelihood_se
from censorsim.estimators.likelihood_influence import compute_influence_se
from censorsim.estimators.linear import get_design_matrix, prepare_linear
from censorsim.estimators.newton import NewtonSolver
from censorsim.estimators.smoothers.base import create_smoother, expand_tuning, rescale_tuning

NO_MAXIMUM = Failure(
    "the likelihood has no finite maximum, as when a group has no event or the events fit exactly"
)
NO_INTERVAL_MAXIMUM = Failure(
    "the likelihood has no finite maximum, as when a group has only open intervals, a line passes "
    "through every interval, or one common visit cannot identify the scale"
)
MAX_PENALTY_SELECTIONS = 8
LOG_PENALTY_TOLERANCE = 0.2  # λ is fixed once its logarithm changes by less than this.
COARSE_TOLERANCE = 0.3  # For Newton's method, while λ may still change.
REGRESSOR_TOLERANCE = 1e-6  # On the change in a regressor's fitted values, relative to the scale.
MAX_SCALE_STEPS = 100


def get_divergence_failure(data: Sample) -> Failure:
    """Return the failure of a likelihood without a maximum, for the sample's kind of censoring."""
    is_interval = data.response.kind == ResponseKind.INTERVAL_CENSORED
    return NO_INTERVAL_MAXIMUM if is_interval else NO_MAXIMUM


def shift_to_mean(fit: Fit, distribution: ErrorDistribution, scale: Array) -> Fit:
    """Convert a fit's predictions from the location to the mean."""
    return fit.shift_level(distribution.mean * scale[:, None]) if distribution.mean else fit


def impute_response(solver: NewtonSolver, indices: Array) -> tuple[Array, Array]:
    """Return a response that has the solver's scores under equal weights.

    Under normal errors, it is z with each censored row replaced by its conditional mean.

    Returns:
        That response for the replicates at `indices`, and the sum of squares that it omits.
    """
    state, distribution = solver.state, solver.distribution
    scores, unit = state.compute_scores(indices), state.scale[indices] / distribution.information
    missing_variance = unit**2 * solver.compute_missing_variance(indices)
    return state.location[indices] + unit[:, None] * scores, missing_variance


def maximize_unpenalised(
    distribution: ErrorDistribution, estimator: Estimator, data: Sample, context: Context
) -> NewtonSolver:
    """Maximise the likelihood for a model without a smoother, starting from its fit to z."""
    initial_fit = estimator.model.load()(estimator, data, None, context)(data.z)
    solver = create_solver(distribution, data, initial_fit.fitted)
    run_unpenalised(solver, estimator, data, context)
    return solver


def run_unpenalised(
    solver: NewtonSolver, estimator: Estimator, data: Sample, context: Context
) -> None:
    """Run `solver` to the maximum of the likelihood, for a model without a smoother."""
    prepare_model = estimator.model.load()

    def fit_weighted(indices: Array, weights: Array, *responses: Array) -> list[Array]:
        batch = data if len(indices) == len(data.z) else data.take(indices)
        # A failure in this temporary context reaches the solver as NaN.
        fitter = prepare_model(estimator, batch, weights, Context(indices))
        return [fitter(response).fitted for response in responses]

    indices = np.flatnonzero(~context.get_failure_mask())
    max_iterations = estimator.correction_settings.iterations
    if prepare_model is prepare_linear:
        solver.maximize_linear_likelihood(get_design_matrix(data), indices, max_iterations)
    else:
        solver.allows_negative_weights = False
        solver.maximize_likelihood(fit_weighted, indices, max_iterations)


def maximize_penalised(
    distribution: ErrorDistribution, estimator: Estimator, data: Sample, context: Context
) -> tuple[NewtonSolver, Array]:
    """Maximise the penalised likelihood for a model with a smoother.

    Returns:
        The solver, whose scale allows for the smoother's degrees of freedom, and each replicate's
        λ, which is selected for the imputed response.
    """
    (count, row_count), smoother = data.z.shape, create_smoother(estimator, data)
    estimator.model.load()(estimator, data, None, context)  # It records the unusable replicates.
    max_iterations = estimator.correction_settings.iterations
    assert data.t is not None
    all_indices, penalty = np.arange(count), np.full(data.t.shape[:-1], smoother.initial_penalty)
    [fitted] = smoother.smooth(all_indices, np.ones((count, row_count)), penalty, data.z)
    solver = create_solver(distribution, data, fitted)
    solver.allows_negative_weights = False

    def fit_weighted(indices: Array, weights: Array, *responses: Array) -> list[Array]:
        scaled_penalty = rescale_tuning(estimator, penalty[indices], distribution.information, 1.0)
        return smoother.smooth(indices, weights, scaled_penalty, *responses)

    if smoother.selects_penalty:
        model_df, selected = np.zeros(count), np.full(penalty.shape, np.nan)
        indices = all_indices[~context.get_failure_mask()]
        for _ in range(MAX_PENALTY_SELECTIONS):
            solver.maximize_likelihood(
                fit_weighted, indices, max_iterations, model_df, COARSE_TOLERANCE
            )
            if not len(indices := indices[~solver.diverged[indices]]):
                break
            previous = selected[indices]
            selected[indices] = penalty[indices] = smoother.select_penalty(
                indices, *impute_response(solver, indices), previous
            )
            model_df[indices] = smoother.compute_df(indices, penalty[indices])
            changes = np.abs(np.log(expand_tuning(selected[indices] / previous)))
            converged = (changes < LOG_PENALTY_TOLERANCE).all(axis=1)
            response_is_z = solver.is_uncensored[indices] & (distribution is NORMAL)
            indices = indices[~(converged | response_is_z)]
    else:
        model_df = smoother.compute_df(all_indices, penalty)
    indices = all_indices[~context.get_failure_mask()]
    solver.maximize_likelihood(fit_weighted, indices, max_iterations, model_df)
    return solver, penalty


def fit_by_newton(
    distribution: ErrorDistribution, estimator: Estimator, data: Sample, context: Context
) -> Fit:
    """Fit a model that is linear in its response, by Newton's method."""
    if estimator.model.smooths:
        solver, penalty = maximize_penalised(distribution, estimator, data, context)
        extras = solver.build_extras() | {"smoothing": penalty}
        # The model's `Fitter` normalises the weights to mean 1.
        mean_weights = solver.state.weights.mean(axis=1)
        tuning = rescale_tuning(estimator, penalty, distribution.information, mean_weights)
    else:
        solver = maximize_unpenalised(distribution, estimator, data, context)
        extras, tuning = solver.build_extras(), None
    context.record_failure(solver.diverged, get_divergence_failure(data))
    state = solver.state
    state.working[context.get_failure_mask()] = np.nan
    fitter = estimator.model.load()(estimator, data, state.weights, context)
    fit = fitter(state.working, tuning)
    if estimator.se in ("robust", "information", "sandwich"):
        if estimator.se == "sandwich" or data.response.kinds != {ResponseKind.RIGHT_CENSORED}:
            general_solver = BoundedSolver.from_solver(solver, data)
            fit.se = compute_influence_se(estimator, data, general_solver, fitter, fit)
        else:
            fit.se = compute_likelihood_se(estimator, data, solver, fitter, fit)
    return shift_to_mean(replace(fit, extras=fit.extras | extras), distribution, state.scale)


def estimate_scale(
    distribution: ErrorDistribution, data: Sample, location: Array, initial_scale: Array
) -> NewtonSolver:
    """Return a solver at the maximum likelihood scale for a fixed `location`."""
    min_scale = (data.z - location).max(axis=1) / 10  # No row may start far out in the tail.
    solver = NewtonSolver(distribution, data, location.copy(), np.maximum(initial_scale, min_scale))

    def get_location(indices: Array, *_: Array) -> tuple[Array, ...]:
        return (take_replicates(location, indices),) * 2

    solver.maximize_likelihood(get_location, np.arange(len(location)), MAX_SCALE_STEPS)
    return solver


def compute_damped_response(solver: NewtonSolver) -> tuple[Array, Array | None]:
    """Return a working response that stays near z, and weights, with Newton's scores.

    Under normal errors the weights are None. Otherwise an event's response is z itself.
    """
    if solver.distribution is NORMAL:
        return impute_response(solver, np.arange(len(solver.z)))[0], None
    state, scores = solver.state, solver.state.compute_scores()
    u = (solver.z - state.location) / state.scale[:, None]
    event_weights = np.where(np.abs(u) > 1e-6, scores / u, state.weights)
    censored_weights = np.maximum(state.weights, scores / (2 + np.abs(u)))
    weights = np.where(solver.event, event_weights, censored_weights)
    response = state.location + state.scale[:, None] * scores / weights
    return np.where(solver.event, solver.z, response), weights / solver.distribution.information


def fit_by_alternation(
    distribution: ErrorDistribution, estimator: Estimator, data: Sample, context: Context
) -> Fit:
    """Fit a regressor by updating the scale and the model in turn, from its fit to the events.

    If the model interpolates the events, the scale has no maximum and the fit stops unconverged.
    """
    prepare_model, count = estimator.model.load(), len(data.z)
    response, weights = data.z.copy(), data.event.astype(float)
    initial_fit = prepare_model(estimator, data, weights, context.take(slice(None)))(response)
    location, tuning = initial_fit.fitted.copy(), initial_fit.tuning
    scale = NewtonSolver.from_mean(distribution, data, initial_fit.fitted).state.scale
    iteration_counts, converged = np.zeros(count), np.zeros(count)
    indices = np.arange(count)
    for iteration in range(1, estimator.correction_settings.iterations + 1):
        solver = estimate_scale(distribution, data.take(indices), location[indices], scale[indices])
        is_active = ~solver.diverged & ~context.get_failure_mask()[indices]
        if not len(indices := indices[is_active]):
            break
        working, working_weights = compute_damped_response(solver)
        response[indices], scale[indices] = working[is_active], solver.state.scale[is_active]
        weights[indices] = 1.0 if working_weights is None else working_weights[is_active]
        batch = data.take(indices)
        fitter = prepare_model(estimator, batch, weights[indices], context.take(indices))
        fitted = fitter(response[indices], None if tuning is None else tuning[indices]).fitted
        change = np.abs(fitted - location[indices]).max(axis=1)
        converged[indices] = is_converged = change <= REGRESSOR_TOLERANCE * scale[indices]
        location[indices], iteration_counts[indices] = fitted, iteration
        indices = indices[~is_converged]
    fit = prepare_model(estimator, data, weights, context)(response, tuning)
    extras = initial_fit.extras | fit.extras
    extras |= NewtonSolver(distribution, data, fit.fitted, scale).build_extras()
    extras |= {"iterations": iteration_counts, "converged": converged}
    return shift_to_mean(replace(fit, extras=extras), distribution, scale)


def fit_likelihood(
    distribution: ErrorDistribution, estimator: Estimator, data: Sample, context: Context
) -> Fit:
    """Fit the estimator's model by maximum likelihood, with errors from `distribution`."""
    if estimator.model.censored_function:
        return estimator.model.load_censored_function()(estimator, data, context, distribution)
    fit_model = fit_by_alternation if estimator.model.slow else fit_by_newton
    return fit_model(distribution, estimator, data, context)


tobit = partial(fit_likelihood, NORMAL)
weibull = partial(fit_likelihood, EXTREME_VALUE)
loglogistic = partial(fit_likelihood, LOGISTIC)
