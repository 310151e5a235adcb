"""Parametric models of the residuals, averaged to extrapolate their Kaplan–Meier curve."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators.error_distributions import (
    EXTREME_VALUE,
    LOGISTIC,
    NORMAL,
    ErrorDistribution,
)
from censorsim.estimators.newton import NewtonSolver
from censorsim.estimators.residual_curve import (
    ImputedResiduals,
    compute_mean_influence,
    impute_residuals,
)

# The distances from a skewed model's origin to the smallest event, divided by the distance from
# that event to the largest residual, less 1/events. A smaller offset gives more skewness.
ORIGIN_OFFSETS = 0.0, 0.01, 0.05, 0.15, 0.5, 1.5
# With few events a skewed model's mean excess can be enormous, so it is capped at this multiple of
# the same distance. An exponential tail reaches the cap at a mass of 0.82.
MAX_RELATIVE_EXCESS = 5.0
# The widths of the asinh transform, in mean deviations below the median. A smaller width allows
# heavier tails.
ASINH_WIDTHS = 0.5, 1.0, 2.0
# The widths of a bounded model, divided by the distance from its origin to the largest residual.
RELATIVE_ENDS = 1.1, 1.3, 1.7, 2.5
EXCESS_NODES = 64  # Of the midpoint rule for its mean excess.
DIFFERENCE_STEP = 1e-4
LIKELIHOOD_POWER = 0.25  # Flattens the weights of the variance between models.
# The SD of the shortfall's relative error from the shape of the tail past the largest residual.
# No sample size reduces it, because no row is observed there.
EXTRAPOLATION_ERROR = 0.15


# Takes the standardised largest value u and the scale, each as (replicate, 1).
ExcessFunction = Callable[[Array, Array], Array]


class TailModel(NamedTuple):
    """A location-scale model of an increasing transform of the residuals.

    Attributes:
        distribution: The distribution of the standardised values.
        values: The transformed residuals, as (replicate, row).
        log_derivatives: The logarithm of the transform's derivative at each row.
        compute_excess: Computes the mean excess beyond the largest residual, in its units.
    """

    distribution: ErrorDistribution
    values: Array
    log_derivatives: Array
    compute_excess: ExcessFunction


class TailEstimate(NamedTuple):
    """One model's estimate of the shortfall. Each field is (replicate,)."""

    shortfall: Array
    variance: Array  # Of the completed curve's mean.
    log_likelihood: Array


def compute_lognormal_excess(u: Array, scale: Array) -> Array:
    """Return a log-normal variable's mean excess, divided by the threshold at standardised `u`."""
    from scipy.special import erfcx

    return erfcx((u - scale) / np.sqrt(2)) / erfcx(u / np.sqrt(2)) - 1


def compute_weibull_excess(u: Array, scale: Array) -> Array:
    """Return a Weibull variable's mean excess, divided by the threshold at standardised `u`."""
    from scipy.special import gamma, gammaincc

    u = np.minimum(u, 6.0)  # For larger u, the exponential of the cumulative hazard overflows.
    return gamma(1 + scale) * gammaincc(scale, np.exp(u)) * np.exp(np.exp(u) - scale * u)


def compute_loglogistic_excess(u: Array, scale: Array) -> Array:
    """Return a log-logistic variable's mean excess, divided by the threshold at standardised `u`.

    It is NaN if `scale` is above 1, where the mean is infinite.
    """
    from scipy.special import betainc, expit

    survival = expit(-u)
    return betainc(1 - scale, scale, survival) / (np.sinc(scale) * survival * np.exp(scale * u))


def build_untransformed_model(
    distribution: ErrorDistribution, curve: ImputedResiduals
) -> TailModel:
    """Return the model in which the residuals themselves have `distribution`."""

    def compute_excess(u: Array, scale: Array) -> Array:
        return scale * distribution.compute_mean_excess(u)

    return TailModel(distribution, curve.observed, np.zeros(curve.event.shape), compute_excess)


def measure_from_origin(curve: ImputedResiduals, origin_offset: float) -> tuple[Array, Array]:
    """Return the residuals' distances from an origin below the events, and the events' range."""
    smallest_event = np.where(curve.event, curve.observed, np.inf).min(axis=1, keepdims=True)
    event_range = curve.observed.max(axis=1, keepdims=True) - smallest_event
    # An origin within the events' mean spacing would inflate the smallest event's density.
    distance = (origin_offset + 1 / curve.event.sum(axis=1, keepdims=True)) * event_range
    # A censored row below the origin has a survival probability of 1, as it has just above it.
    return np.maximum(curve.observed - smallest_event + distance, 1e-6 * distance), event_range


def build_bounded_model(
    relative_end: float, origin_offset: float, curve: ImputedResiduals
) -> TailModel:
    """Return the model in which the logit of the position between two bounds is logistic.

    It includes the uniform distribution.
    """
    from scipy.special import expit, logit

    distances = measure_from_origin(curve, origin_offset)[0]
    width = relative_end * distances.max(axis=1, keepdims=True)
    positions = distances / width

    def compute_excess(u: Array, scale: Array) -> Array:
        quantiles = -logit(expit(-u) * (np.arange(EXCESS_NODES) + 0.5) / EXCESS_NODES)
        beyond = expit(logit(1 / relative_end) + scale * (quantiles - u))
        return width * (beyond.mean(axis=1, keepdims=True) - 1 / relative_end)

    log_derivatives = -np.log(distances * (1 - positions))
    return TailModel(LOGISTIC, logit(positions), log_derivatives, compute_excess)


def build_skewed_model(
    distribution: ErrorDistribution,
    compute_relative_excess: ExcessFunction,
    origin_offset: float,
    curve: ImputedResiduals,
) -> TailModel:
    """Return the model in which log(residual − origin) has `distribution`."""
    distances, event_range = measure_from_origin(curve, origin_offset)
    values = np.log(distances)

    def compute_excess(u: Array, scale: Array) -> Array:
        excess = distances.max(axis=1, keepdims=True) * compute_relative_excess(u, scale)
        return np.minimum(excess, MAX_RELATIVE_EXCESS * event_range)

    return TailModel(distribution, values, -values, compute_excess)


def build_johnson_model(relative_width: float, curve: ImputedResiduals) -> TailModel:
    """Return Johnson's SU model, in which asinh((residual − median)/width) is normal."""
    median = np.median(curve.residual, axis=1, keepdims=True)
    deviation = 2 * np.maximum(median - curve.residual, 0.0).mean(axis=1, keepdims=True)
    width = relative_width * deviation
    values = np.arcsinh((curve.observed - median) / width)
    factor = np.exp(values.max(axis=1, keepdims=True))

    def compute_excess(u: Array, scale: Array) -> Array:
        upper, lower = compute_lognormal_excess(u, scale), compute_lognormal_excess(u, -scale)
        return width * (factor * upper - lower / factor) / 2

    return TailModel(NORMAL, values, -np.log(width * np.cosh(values)), compute_excess)


# The families have equal prior weights apart from these, and so have the models within a family.
PRIORS = {"bounded": 0.1}  # Real errors seldom have an upper bound.
TAIL_FAMILIES: dict[str, list[Callable[[ImputedResiduals], TailModel]]] = {
    "normal": [partial(build_untransformed_model, NORMAL)],
    "extreme value": [partial(build_untransformed_model, EXTREME_VALUE)],
    "logistic": [partial(build_untransformed_model, LOGISTIC)],
    "log-normal": [
        partial(build_skewed_model, NORMAL, compute_lognormal_excess, offset)
        for offset in ORIGIN_OFFSETS
    ],
    "Weibull": [
        partial(build_skewed_model, EXTREME_VALUE, compute_weibull_excess, offset)
        for offset in ORIGIN_OFFSETS
    ],
    # With a smaller offset, the fitted mean is often infinite or nearly so.
    "log-logistic": [
        partial(build_skewed_model, LOGISTIC, compute_loglogistic_excess, offset)
        for offset in ORIGIN_OFFSETS[-3:]
    ],
    "Johnson": [partial(build_johnson_model, width) for width in ASINH_WIDTHS],
    "bounded": [
        partial(build_bounded_model, end, offset)
        for end in RELATIVE_ENDS
        for offset in ORIGIN_OFFSETS[:3:2]
    ],
}


def compute_excess_influence(
    solver: NewtonSolver, compute_excess: ExcessFunction
) -> tuple[Array, Array]:
    """Return the mean excess beyond the largest residual, and each row's influence on it."""
    state, step = solver.state, DIFFERENCE_STEP
    scale = state.scale[:, None]
    u = (solver.z - state.location) / scale
    max_u = u.max(axis=1, keepdims=True)
    excess = compute_excess(max_u, scale)
    u_slope = (compute_excess(max_u + step, scale) - excess) / step
    scale_slope = (compute_excess(max_u, scale * (1 + step)) - excess) / step
    # The scores and the information are for (location/scale, log scale), as is the gradient.
    scores, jacobian = state.compute_scores(), np.stack([np.ones_like(u), u], axis=1)
    row_scores = np.stack([scores, scores * u - solver.event], axis=1)
    information = (jacobian * state.weights[:, None]) @ jacobian.mT
    information[:, 1, 1] += solver.event_counts
    gradient = np.concatenate([-u_slope, scale_slope - max_u * u_slope], axis=1)
    influence = gradient[:, None] @ np.linalg.pinv(np.nan_to_num(information)) @ row_scores
    return excess, influence[:, 0]


def estimate_tail(model: TailModel, curve: ImputedResiduals) -> TailEstimate:
    """Fit the model to the residuals, and move the curve's last mass to its mean excess."""
    z = curve.observed
    solver = NewtonSolver.fit_residuals(model.distribution, model.values, curve.event)
    excess, excess_influence = compute_excess_influence(solver, model.compute_excess)
    is_last, order = z == z.max(axis=1, keepdims=True), curve.ranking.order.copy()
    completed = impute_residuals(
        z + is_last * np.nan_to_num(excess, posinf=0.0), curve.event & ~is_last, order=order
    )
    shortfall = (completed.residual - curve.residual).mean(axis=1)
    mass = shortfall[:, None] / excess
    influence = compute_mean_influence(completed)[:, 0] + mass * excess_influence
    log_likelihood = solver.build_extras()["loglik"] + np.vecdot(model.log_derivatives, curve.event)
    return TailEstimate(
        shortfall,
        np.vecdot(influence, influence),
        np.where(solver.diverged, np.nan, log_likelihood),
    )


def average_tails(residual: Array, event: Array) -> tuple[Array, Array, Array]:
    """Average the log shortfalls of `TAIL_FAMILIES` by prior weight × likelihood.

    Returns the shortfall, the sampling variance that it adds, and the variance from the choice of
    model. That is the variance between the models, with flatter weights since none of them need be
    right, plus that of `EXTRAPOLATION_ERROR`.
    """
    curve = impute_residuals(residual, event)
    families = TAIL_FAMILIES.values()
    estimates = [estimate_tail(build(curve), curve) for family in families for build in family]
    shortfalls, variances, log_likelihoods = np.array(estimates).swapaxes(0, 1)
    is_usable = np.isfinite(shortfalls + variances + log_likelihoods) & (shortfalls > 0)
    log_likelihoods = np.where(is_usable, log_likelihoods, -np.inf)
    log_likelihoods -= log_likelihoods.max(axis=0)
    priors = np.array(
        [
            [PRIORS.get(name, 1.0) / len(family)]
            for name, family in TAIL_FAMILIES.items()
            for _ in family
        ]
    )

    def compute_average(values: Array, power: float = 1.0) -> Array:
        weights = priors * np.exp(power * log_likelihoods)
        # The built-in sum adds in one order, whatever the number of replicates.
        return np.asarray(sum(weights * np.where(is_usable, values, 0.0)) / sum(weights))

    # An arithmetic mean would be dominated by the heaviest tails in small samples.
    shortfall = np.exp(compute_average(np.log(shortfalls)))
    influence = compute_mean_influence(curve)[:, 0]
    added_variance = np.maximum(compute_average(variances) - np.vecdot(influence, influence), 0.0)
    between_variance = compute_average((shortfalls - shortfall) ** 2, LIKELIHOOD_POWER)
    return shortfall, added_variance, between_variance + (EXTRAPOLATION_ERROR * shortfall) ** 2
