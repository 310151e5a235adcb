"""Stabilisation of the sandwich variance of a coefficient that depends on few events.

A sandwich estimates the variance from the squared residuals of the rows that determine the term.
With two such rows it is often near zero, and with a leverage near 1 it is often very large. It is
therefore bounded on both sides by multiples of the model-based variance, which pools all residuals.
"""

import math

import numpy as np

from censorsim.kernels import simd
from censorsim.kernels.jit import Array, helper, kernel
from censorsim.kernels.simd import LANES, broadcast, load_masked

SUFFICIENT_EVENT_COUNT = 30.0  # From this effective number of events on, the sandwich is unchanged.


@helper
def compute_bounded_se(se: float, model_variance: float, event_count: float) -> float:
    """Bound the variance S = se² by w·V + (1 − w)·S below and (1 + 1/w)·V above.

    With m = `event_count`, w = (1 − m/30)². V is `model_variance` × (1 + 1/(4m)), since skewed
    errors give an estimate from one or two events a long tail. A missing `se` stays missing.
    """
    if not event_count < SUFFICIENT_EVENT_COUNT:
        return se
    model_variance *= 1.0 + 0.25 / event_count
    weight, variance = (1.0 - event_count / SUFFICIENT_EVENT_COUNT) ** 2, se * se
    if variance < model_variance:
        return math.sqrt(variance + weight * (model_variance - variance))
    max_variance = (1.0 + 1.0 / weight) * model_variance
    return math.sqrt(max_variance) if variance > max_variance else se


@helper
def add_term_moments(sums: tuple, arrays: tuple, start: int, count: int) -> tuple:
    """Add `count` rows from `start` to the three running sums of `sum_term_moments`."""
    entry = load_masked(arrays[0], (start,), count)
    square = entry * entry
    contribution = square * load_masked(arrays[2], (start,), count)
    variance = sums[0] + square * load_masked(arrays[1], (start,), count)
    return variance, sums[1] + contribution, sums[2] + contribution * contribution


@helper
def sum_term_moments(
    operator_row: Array, variances: Array, event_weights: Array
) -> tuple[float, float]:
    """Return Σ aᵢ²·variancesᵢ and the effective number of events, for the estimate Σ aᵢyᵢ.

    The effective number is (Σ cᵢ)²/Σ cᵢ², with cᵢ = aᵢ²·event_weightsᵢ.
    """
    arrays, whole = (operator_row, variances, event_weights), simd.round_down(len(operator_row))
    sums = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for start in range(0, whole, LANES):
        sums = add_term_moments(sums, arrays, start, LANES)
    variance, total, squares = add_term_moments(sums, arrays, whole, len(operator_row) - whole)
    return simd.sum_lanes(variance), simd.sum_lanes(total) ** 2 / simd.sum_lanes(squares)


@helper
def fill_term_moments(
    operator: Array,
    weights: Array,
    event: Array,
    scratch: Array,
    model_variance: Array,
    counts: Array,
) -> None:
    """Fill the last two arrays with the results of `sum_term_moments` for each term.

    `operator` is one replicate's (X′WX)⁻¹X′W, and `weights` is the diagonal of W. `event` is 0 or
    1, and `scratch` has two rows as long as `weights`.
    """
    variances, event_weights = scratch[0], scratch[1]
    for row in range(len(weights)):
        variances[row] = variance = 1.0 / weights[row]
        event_weights[row] = event[row] * variance * variance
    for term in range(len(operator)):
        model_variance[term], counts[term] = sum_term_moments(
            operator[term], variances, event_weights
        )


@kernel
def compute_term_moments(operator: Array, weights: Array, event: Array, out: Array) -> None:
    """Set `out`, as (2, replicate, term), to the results of `fill_term_moments`."""
    scratch = np.empty((2, weights.shape[1]))
    for replicate in range(len(operator)):
        fill_term_moments(
            operator[replicate],
            weights[replicate],
            event[replicate],
            scratch,
            out[0, replicate],
            out[1, replicate],
        )


@kernel
def bound_standard_errors(se: Array, model_variance: Array, event_counts: Array) -> None:
    """Apply `compute_bounded_se` to `se` in place. All arrays are (replicate, term)."""
    for replicate in range(len(se)):
        for term in range(se.shape[1]):
            index = replicate, term
            se[index] = compute_bounded_se(se[index], model_variance[index], event_counts[index])
