"""Gehan and log-rank estimates of the slopes b, from the ranks of the residuals e = z − x′b.

Both minimise the convex loss Σᵢ Σⱼ wᵢ max(eⱼ − eᵢ, 0), with wᵢ = 0 for a censored row. Gehan's
weights are 1. The log-rank weights are 1 over the number at risk, and are recomputed from the
previous estimate until it converges (Jin, Lin, Wei and Ying 2003). The columns of x must be
approximately uncorrelated, with variance 1.
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.kernels.bundle import (
    Bundle,
    add_plane,
    allocate_bundle,
    compute_step,
    move_centre,
    restart,
)
from censorsim.kernels.dot_products import compute_dot_product, sum_in_order
from censorsim.kernels.jit import Array, Flags, Unsigned, allocating, helper, kernel, routine
from censorsim.kernels.sorting import join_ties, update_sort_order

TOLERANCE = 1e-10  # Convergence tolerance for the predicted decrease, relative to the loss.
# Residuals within this many SDs are tied. At a minimum, some residuals are exactly equal.
TIE_TOLERANCE = 1e-7
# Convergence tolerance for the log-rank estimate, in residual SDs divided by √events.
REWEIGHTING_TOLERANCE = 0.01
MAX_REWEIGHTINGS = 100


class SortedResiduals(NamedTuple):
    """One replicate's residuals, in row order and in ascending order."""

    by_row: Array
    ascending: Array
    order: Unsigned  # The row index of each sorted residual.


@routine
def sort_residuals(x: Array, z: Array, slopes: Array, residuals: SortedResiduals) -> None:
    """Set `residuals` to z − x′slopes, and update their order."""
    by_row, row_count = residuals.by_row, len(z)
    for i in range(row_count):
        by_row[i] = z[i]
    for j in range(len(slopes)):
        slope = slopes[j]
        for i in range(row_count):
            by_row[i] -= slope * x[j, i]
    update_sort_order(by_row, residuals.ascending, residuals.order)


@allocating
def estimate_scale(residuals: SortedResiduals, event: Flags) -> float:
    """Estimate the events' residual SD from the quartiles, or from the range if they are equal."""
    event_residuals, count = np.empty(len(event)), 0
    for rank, row in enumerate(residuals.order):
        event_residuals[count] = residuals.ascending[rank]
        count += event[row]
    interquartile_range = event_residuals[count - 1 - count // 4] - event_residuals[count // 4]
    full_range = residuals.ascending[-1] - residuals.ascending[0]
    return interquartile_range / 1.35 if interquartile_range > 1e-9 * full_range else full_range / 4


@routine
def compute_loss_and_gradient(
    x: Array, weights: Array, residuals: SortedResiduals, residual_gradient: Array, out: Array
) -> float:
    """Return the loss, and set `out` to its subgradient. `residual_gradient` is scratch.

    A gap between adjacent residuals counts once for each pair of an event below it and a row above
    it.
    """
    _, ascending, order = residuals
    row_count, loss, weight_below, previous_residual = len(order), 0.0, 0.0, ascending[0]
    for rank in range(row_count):
        weight = weights[order[rank]]
        loss += (ascending[rank] - previous_residual) * (weight_below * (row_count - rank))
        residual_gradient[order[rank]] = weight * (row_count - 1 - rank) - weight_below
        weight_below, previous_residual = weight_below + weight, ascending[rank]
    for j in range(len(out)):
        out[j] = compute_dot_product(x[j], residual_gradient, row_count)
    return loss


@allocating
def minimize_loss(
    x: Array,
    z: Array,
    event: Flags,
    weights: Array,
    slopes: Array,
    residuals: SortedResiduals,
    bundle: Bundle,
) -> int:
    """Minimise the loss in place in `slopes`. Returns the number of steps, or −1 at the limit."""
    column_count, row_count = x.shape
    gradient = np.empty(column_count)
    step = np.empty(column_count)
    trial = np.empty(column_count)
    residual_gradient = np.empty(row_count)
    sort_residuals(x, z, slopes, residuals)
    best_loss = compute_loss_and_gradient(x, weights, residuals, residual_gradient, gradient)
    if compute_dot_product(gradient, gradient, column_count) == 0:
        return 0
    restart(bundle, gradient)
    pair_weight = row_count * sum_in_order(weights)
    rounding_error = (
        1e-14 * pair_weight * math.sqrt(compute_dot_product(z, z, row_count) / row_count)
    )
    # Multiplied by the loss, this is 1/curvature under normal errors.
    newton_factor = math.pi / pair_weight**2
    # The loss without the contribution of outliers.
    robust_loss = min(best_loss, pair_weight * estimate_scale(residuals, event))
    t, is_confirming, previous_decrease = newton_factor * robust_loss, False, np.inf
    for step_count in range(1000 + 200 * column_count):
        tolerance = TOLERANCE * robust_loss + rounding_error
        if best_loss <= tolerance:
            return step_count
        predicted_decrease = compute_step(bundle, t, step)
        # A small t predicts a small decrease at any point, so confirm with a larger one.
        if predicted_decrease <= tolerance and t < newton_factor * robust_loss:
            t, is_confirming = newton_factor * robust_loss, True
            predicted_decrease = compute_step(bundle, t, step)
        if predicted_decrease <= tolerance:
            return step_count
        for j in range(column_count):
            trial[j] = slopes[j] + step[j]
        sort_residuals(x, z, trial, residuals)
        loss_change = (
            compute_loss_and_gradient(x, weights, residuals, residual_gradient, gradient)
            - best_loss
        )
        is_stationary = compute_dot_product(gradient, gradient, column_count) == 0
        gap = compute_dot_product(gradient, step, column_count) - loss_change
        # The fraction of this step that minimises the interpolating parabola.
        optimal_fraction = 0.5 / max(1 + loss_change / predicted_decrease, 0.05)
        if is_stationary or loss_change < -0.1 * predicted_decrease:
            for j in range(column_count):
                slopes[j] = trial[j]
            if is_stationary:
                return step_count + 1
            move_centre(bundle, step, loss_change)
            t, best_loss, gap = t * max(optimal_fraction, 1.0), best_loss + loss_change, 0.0
            robust_loss = min(best_loss, pair_weight * estimate_scale(residuals, event))
            previous_decrease = np.inf
        else:
            if predicted_decrease >= previous_decrease:
                # The last plane had no effect, because a large t amplifies rounding error.
                t = max(0.1 * t, min(t, newton_factor * robust_loss))
            elif gap > 3 * predicted_decrease and not is_confirming:
                t *= max(optimal_fraction, 0.3)
            previous_decrease = predicted_decrease
        add_plane(bundle, gradient, gap)
    return -1


@helper
def compute_logrank_weights(residuals: SortedResiduals, event: Flags, weights: Array) -> None:
    """Set `weights` to the event indicator divided by the number at risk."""
    row_count, tie_start = len(event), 0
    for rank, row in enumerate(residuals.order):
        if residuals.ascending[rank] != residuals.ascending[tie_start]:
            tie_start = rank
        weights[row] = event[row] / (row_count - tie_start)


@helper
def average_cycle(history: Array, last_index: int, tolerance: float, slopes: Array) -> bool:
    """Return whether the last estimate in `history` is within `tolerance` of an earlier one.

    If so, `slopes` is set to the mean of the estimates after that one.
    """
    for earlier_index in range(last_index - 1, -1, -1):
        distance = 0.0
        for j in range(len(slopes)):
            distance += (history[last_index, j] - history[earlier_index, j]) ** 2
        if distance <= len(slopes) * tolerance**2:
            slopes[:] = 0.0
            for k in range(earlier_index + 1, last_index + 1):
                for j in range(len(slopes)):
                    slopes[j] += history[k, j] / (last_index - earlier_index)
            return True
    return False


@allocating
def solve_replicate(
    x: Array,
    z: Array,
    event: Flags,
    logrank: bool,
    slopes: Array,
    residuals: SortedResiduals,
    bundle: Bundle,
) -> int:
    """Estimate one replicate's `slopes` in place. Returns the number of steps, or −1 on failure."""
    weights, history, total_steps = np.empty(len(z)), np.empty((MAX_REWEIGHTINGS, len(slopes))), 0
    for i in range(len(z)):
        weights[i] = event[i]
    sqrt_event_count = math.sqrt(sum_in_order(weights))
    for k in range(MAX_REWEIGHTINGS):
        step_count = minimize_loss(x, z, event, weights, slopes, residuals, bundle)
        if step_count < 0:
            break
        total_steps += step_count
        if not logrank:
            return total_steps
        sort_residuals(x, z, slopes, residuals)
        scale = estimate_scale(residuals, event)
        for j in range(len(slopes)):
            history[k, j] = slopes[j]
        if average_cycle(history, k, REWEIGHTING_TOLERANCE * scale / sqrt_event_count, slopes):
            return total_steps
        join_ties(residuals.by_row, residuals.ascending, residuals.order, TIE_TOLERANCE * scale)
        compute_logrank_weights(residuals, event, weights)
    return -1


@kernel
def solve_slopes(
    x: Array,
    z: Array,
    event: Flags,
    logrank: bool,
    usable: Flags,
    slopes: Array,
    order: Unsigned,
    residual: Array,
    scale: Array,
    steps: Array,
) -> None:
    """Update `slopes` and `order` of each usable replicate, and set the last three arrays."""
    bundle, ascending = allocate_bundle(x.shape[1]), np.empty(z.shape[1])
    for replicate in range(len(z)):
        if usable[replicate]:
            residuals = SortedResiduals(residual[replicate], ascending, order[replicate])
            steps[replicate] = solve_replicate(
                x[replicate],
                z[replicate],
                event[replicate],
                logrank,
                slopes[replicate],
                residuals,
                bundle,
            )
            sort_residuals(x[replicate], z[replicate], slopes[replicate], residuals)
            scale[replicate] = estimate_scale(residuals, event[replicate])
            join_ties(
                residuals.by_row,
                residuals.ascending,
                residuals.order,
                TIE_TOLERANCE * scale[replicate],
            )
