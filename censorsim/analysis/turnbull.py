"""Turnbull's (1976) nonparametric maximum likelihood estimate from interval-censored values."""

import numpy as np
from scipy.optimize import isotonic_regression

from censorsim.data.arrays import Array

MAX_ITERATIONS = 1000
TOLERANCE = 1e-7  # Bounds the log-likelihood's distance from its maximum, per unit of weight.


def find_innermost_intervals(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Return the bounds of the intervals (lower, upper] that contain no other bound, ascending."""
    values = np.concatenate([upper, lower])
    order = values.argsort(kind="stable")  # At a tie, an upper bound precedes a lower one.
    is_lower = order >= len(upper)
    indices = np.flatnonzero(is_lower[:-1] & ~is_lower[1:])
    return values[order[indices]], values[order[indices + 1]]


def maximize_likelihood(starts: Array, ends: Array, weights: Array, size: int) -> Array:
    """Return the distribution function F, from 0 to 1, that maximizes Σ w log(F[end] − F[start]).

    EM steps alternate with iterative convex minorant steps (Wellner and Zhan, 1997). F has
    `size` + 1 values, and `weights` sum to 1.
    """

    def sum_by_bound(values: Array, start_sign: int) -> Array:
        at_starts = np.bincount(starts, values, size + 1)
        return np.bincount(ends, values, size + 1) + start_sign * at_starts

    def compute_log_likelihood(cdf: Array) -> float:
        with np.errstate(divide="ignore"):
            return float(weights @ np.log(cdf[ends] - cdf[starts]))

    cdf = np.linspace(0, 1, size + 1)
    for _ in range(MAX_ITERATIONS):
        mass_gradient = -sum_by_bound(weights / (cdf[ends] - cdf[starts]), -1).cumsum()[:-1]
        if mass_gradient.max() < 1 + TOLERANCE:
            break
        cdf = np.append(0, (np.diff(cdf) * mass_gradient.clip(min=0)).cumsum())
        cdf /= cdf[-1]
        probabilities = cdf[ends] - cdf[starts]
        gradient = sum_by_bound(weights / probabilities, -1)[1:-1]
        curvature = sum_by_bound(weights / probabilities**2, 1)[1:-1]
        target = isotonic_regression(cdf[1:-1] + gradient / curvature, weights=curvature).x
        candidates = (cdf + step * (np.r_[0, target.clip(0, 1), 1] - cdf) for step in (1, 0.5, 0.1))
        log_likelihood = compute_log_likelihood(cdf)
        cdf = next((c for c in candidates if compute_log_likelihood(c) > log_likelihood), cdf)
    return cdf


def estimate_turnbull_curve(lower: Array, upper: Array, weights: Array) -> tuple[Array, Array]:
    """Estimate the survival function from rows with lower < y ≤ upper, or y = lower = upper.

    Returns:
        The finite bounds of the innermost intervals, ascending, and the survival at each. The
        estimate is constant between those intervals, and undetermined within one.
    """
    lower = np.where(lower == upper, np.nextafter(lower, -np.inf), lower)
    left, right = find_innermost_intervals(lower, upper)
    starts, ends = left.searchsorted(lower), right.searchsorted(upper, side="right")
    survival = 1 - maximize_likelihood(starts, ends, weights / weights.sum(), len(left))
    x, y = np.c_[left, right].ravel(), np.c_[survival[:-1], survival[1:]].ravel()
    return x[np.isfinite(x)], y[np.isfinite(x)]
