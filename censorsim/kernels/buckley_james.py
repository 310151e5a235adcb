"""Buckley–James kernels: imputation, the stopping rule and the slope of the estimating equation.

`order` holds each replicate's row indices sorted by the previous residuals. These change little
between steps, so updating the order is cheaper than a full sort.
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.kernels.dot_products import sum_squares
from censorsim.kernels.jit import Array, Flags, Ints, Unsigned, allocating, helper, kernel, routine
from censorsim.kernels.kaplan_meier import impute_tail_means, order_events_first
from censorsim.kernels.matrix_products import compute_products, subtract_combination
from censorsim.kernels.sorting import has_ties, join_ties, update_sort_order

# Convergence tolerance for the change in a fitted value, in residual SDs. The Buckley–James
# update is a step function of the fit, whose steps are far larger than this.
TOLERANCE = 1e-6
# Residuals within this many interquartile ranges are tied, since rounding can separate those of
# identical rows.
TIE_TOLERANCE = 1e-9


class IterationState(NamedTuple):
    """Each replicate's iteration state, including that of cycle detection (Brent 1980)."""

    response: Array  # (replicate, row), as are the next three
    fitted: Array
    checkpoint: Array  # The fitted values at the last checkpoint.
    response_sum: Array  # The sum of the responses since the checkpoint.
    cycle_steps: Array  # (replicate,), as are the rest: the steps since the checkpoint
    steps: Array
    converged: Array
    model_df: Array
    imputed_variance: Array
    scale: Array  # The root mean square of the imputed residuals.


class ImputationScratch(NamedTuple):
    """Scratch arrays for one replicate, each with one entry per row."""

    residual: Array
    sorted_residual: Array
    sorted_event: Flags
    imputed: Array


@allocating
def allocate_scratch(row_count: int) -> ImputationScratch:
    """Allocate uninitialised scratch arrays for `row_count` rows."""
    return ImputationScratch(
        np.empty(row_count), np.empty(row_count), np.empty(row_count, np.bool_), np.empty(row_count)
    )


@helper
def impute_sorted_residuals(event: Flags, order: Unsigned, scratch: ImputationScratch) -> float:
    """Set `scratch.imputed` to `scratch.residual`, with Kaplan–Meier means in the censored rows.

    Updates `order`, and returns the sum of the censored rows' conditional variances.
    """
    update_sort_order(scratch.residual, scratch.sorted_residual, order)
    quarter = len(order) // 4
    tolerance = TIE_TOLERANCE * (
        scratch.sorted_residual[-1 - quarter] - scratch.sorted_residual[quarter]
    )
    if has_ties(scratch.sorted_residual, tolerance):
        join_ties(scratch.residual, scratch.sorted_residual, order, tolerance)
        order_events_first(scratch.residual, event, True, order, scratch.sorted_event)
    return impute_tail_means(order, event, scratch.sorted_residual, scratch.imputed)


@helper
def rescale_to_errors(variance: float, event: Flags, model_df: float) -> float:
    """Scale a residual variance to that of the errors, by events/(events − `model_df`)."""
    event_count = 0
    for i in range(len(event)):
        event_count += event[i]
    return variance * event_count / max(event_count - model_df, 1.0)


@kernel
def impute_residuals(
    residual: Array,
    event: Flags,
    model_df: Array,
    order: Unsigned,
    sorted_event: Flags,
    imputed: Array,
    scale: Array,
) -> None:
    """Update `order`, and set `sorted_event`, `imputed` and `scale`, which is the errors' SD."""
    row_count = residual.shape[1]
    sorted_residual = np.empty(row_count)
    for replicate in range(len(residual)):
        scratch = ImputationScratch(
            residual[replicate], sorted_residual, sorted_event[replicate], imputed[replicate]
        )
        variance = impute_sorted_residuals(event[replicate], order[replicate], scratch)
        order_events_first(
            residual[replicate], event[replicate], True, order[replicate], sorted_event[replicate]
        )
        total_squares = sum_squares(imputed[replicate]) + rescale_to_errors(
            variance, event[replicate], model_df[replicate]
        )
        scale[replicate] = math.sqrt(total_squares / row_count)


@helper
def impute_response(
    z: Array,
    event: Flags,
    order: Unsigned,
    state: IterationState,
    replicate: int,
    scratch: ImputationScratch,
) -> float:
    """Set one replicate's response and scale, and return the sum of the conditional variances."""
    residual = scratch.residual
    imputed = scratch.imputed
    fitted = state.fitted
    response = state.response
    for i in range(len(z)):
        residual[i] = z[i] - fitted[replicate, i]
    variance = impute_sorted_residuals(event, order, scratch)
    state.scale[replicate] = math.sqrt(sum_squares(imputed) / len(z))
    for i in range(len(z)):
        response[replicate, i] = z[i] + (imputed[i] - residual[i])
    return variance


@helper
def has_difference(a: Array, b: Array, tolerance: float) -> bool:
    """Return whether any |aᵢ − bᵢ| exceeds `tolerance`. NaN does not, so a failed fit stops."""
    for i in range(len(a)):  # noqa: SIM110 (numba has no any)
        if abs(a[i] - b[i]) > tolerance:
            return True
    return False


@helper
def apply_step(
    new_fitted: Array, max_iterations: int, state: IterationState, replicate: int
) -> bool:
    """Store `new_fitted` as one replicate's fitted values, and return whether it has finished.

    If it has cycled or reached `max_iterations`, the final response is the mean of the responses
    since the last checkpoint.
    """
    response, fitted, checkpoint, response_sum = state[:4]
    tolerance = TOLERANCE * state.scale[replicate] + 1e-14 * abs(fitted[replicate, 0])
    has_moved = has_difference(new_fitted, fitted[replicate], tolerance)
    has_cycled = not has_difference(new_fitted, checkpoint[replicate], tolerance)
    for i in range(len(new_fitted)):
        fitted[replicate, i] = new_fitted[i]
    for i in range(len(new_fitted)):
        response_sum[replicate, i] += response[replicate, i]
    step, cycle_steps = state.steps[replicate] + 1, state.cycle_steps[replicate] + 1
    state.steps[replicate], state.cycle_steps[replicate] = step, cycle_steps
    if not has_moved:
        return True
    if has_cycled or step == max_iterations:
        state.converged[replicate] = has_cycled
        for i in range(len(new_fitted)):
            response[replicate, i] = response_sum[replicate, i] / cycle_steps
        return True
    if cycle_steps >= max(8, step // 3) and step < max_iterations - 2:
        state.cycle_steps[replicate] = 0
        for i in range(len(new_fitted)):
            checkpoint[replicate, i], response_sum[replicate, i] = new_fitted[i], 0.0
    return False


@kernel
def impute_responses(
    z: Array, event: Flags, order: Unsigned, is_finished: Flags, state: tuple
) -> None:
    """Set the next response of each unfinished replicate. `state` is an `IterationState`."""
    iteration, scratch = IterationState(*state), allocate_scratch(z.shape[1])
    for replicate in range(len(z)):
        if not is_finished[replicate]:
            variance = impute_response(
                z[replicate], event[replicate], order[replicate], iteration, replicate, scratch
            )
            iteration.imputed_variance[replicate] = rescale_to_errors(
                variance, event[replicate], iteration.model_df[replicate]
            )


@kernel
def apply_steps(
    replicates: Ints, new_fitted: Array, max_iterations: int, is_finished: Flags, state: tuple
) -> None:
    """Call `apply_step` for each of `replicates`, with the corresponding row of `new_fitted`."""
    for index, replicate in enumerate(replicates):
        is_finished[replicate] = is_finished[replicate] or apply_step(
            new_fitted[index], max_iterations, IterationState(*state), replicate
        )


@routine
def iterate_replicate(
    q: Array,
    z: Array,
    event: Flags,
    order: Unsigned,
    max_iterations: int,
    state: IterationState,
    replicate: int,
    scratch: ImputationScratch,
    buffers: Array,
) -> None:
    """Iterate one replicate to the end. Each step adds QQ′ × the imputed residuals to the fit."""
    new_fitted = buffers[0, : len(z)]
    minus_ones = buffers[1, : len(z)]
    negated_projection = buffers[2]
    is_finished = False
    while not is_finished:
        impute_response(z, event, order, state, replicate, scratch)
        compute_products(q, minus_ones, scratch.imputed, negated_projection)
        subtract_combination(state.fitted[replicate], negated_projection, q, new_fitted)
        is_finished = apply_step(new_fitted, max_iterations, state, replicate)


@kernel
def iterate_linear(
    q: Array,
    z: Array,
    event: Flags,
    order: Unsigned,
    is_finished: Flags,
    max_iterations: int,
    state: tuple,
) -> None:
    """Run the whole iteration of a linear model, one replicate at a time for cache locality."""
    (replicate_count, column_count, row_count), iteration = q.shape, IterationState(*state)
    scratch = allocate_scratch(row_count)
    buffers = np.full((3, max(row_count, column_count + 3)), -1.0)
    for replicate in range(replicate_count):
        if not is_finished[replicate]:
            iterate_replicate(
                q[replicate],
                z[replicate],
                event[replicate],
                order[replicate],
                max_iterations,
                iteration,
                replicate,
                scratch,
                buffers,
            )


@kernel
def accumulate_equation_slopes(
    residual: Array,
    event: Flags,
    order: Unsigned,
    directions: Array,
    first_direction: int,
    step: Array,
    out: Array,
) -> None:
    """Add the slopes of the estimating equation Σ directionⱼ × imputed residual to `out`.

    out[replicate, j, k] receives the central difference along direction k, for each k from
    `first_direction` on.
    """
    replicate_count, direction_count, row_count = directions.shape
    scratch = allocate_scratch(row_count)
    perturbed_order = np.empty(row_count, np.uintp)
    sums = np.empty(direction_count + 3)
    perturbed_residual, ones = scratch.residual, np.ones(row_count)
    for replicate in range(replicate_count):
        for k in range(first_direction, direction_count):
            for signed_step in (step[replicate], -step[replicate]):
                for i in range(row_count):
                    perturbed_residual[i] = (
                        residual[replicate, i] + signed_step * directions[replicate, k, i]
                    )
                for i in range(row_count):
                    perturbed_order[i] = order[replicate, i]
                impute_sorted_residuals(event[replicate], perturbed_order, scratch)
                compute_products(directions[replicate], ones, scratch.imputed, sums)
                for j in range(direction_count):
                    out[replicate, j, k] += sums[j] / (2 * signed_step)
