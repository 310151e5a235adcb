"""Newton's method for the censored likelihood of z = location + scale × error.

With u = (z − location)/scale, the log-likelihood is concave in location/scale and 1/scale (Olsen
1978), and each step is linear in those parameters. Weights and scores are defined in
`log_densities.py`. `state` is (location, scale, weights, working response, log-likelihood), each by
replicate.
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.kernels.jit import Array, Ints, Unsigned, allocating, helper, kernel, routine
from censorsim.kernels.least_squares import factorize_replicate, project_replicate
from censorsim.kernels.log_densities import NORMAL, NORMAL_PEAK, compute_row_terms
from censorsim.kernels.simd import (
    LANES,
    Vector,
    broadcast,
    clip,
    load,
    load_masked,
    select_positive,
    store,
    store_masked,
    sum_lanes,
)

# Lower bounds on a weight. They keep working responses finite and do not move the maximum.
MIN_WEIGHT, MIN_WEIGHT_PER_SCORE = 1e-12, 1e-7
MIN_CURVATURE = 1e-10  # Below this curvature along a step, the likelihood has no maximum.
SHORT_STEP = 1e-3  # A shorter step cannot overshoot, and rounding may hide its gain.
STRIP = 32 * LANES  # The number of rows whose likelihoods can be multiplied without underflow.
MIN_PRODUCT = 1e-290  # A smaller product of likelihoods may have lost digits to underflow.
MAX_HALVINGS = 60


class NewtonScratch(NamedTuple):
    """Scratch arrays for one replicate."""

    lanes: Array  # (lane,)
    step: Array  # (row,), as are the next two
    previous_location: Array
    censored_rows: Unsigned
    censored_count: Unsigned  # (1,)
    packed: Array  # (4, row): z, the location, the weights and the working response of those rows


@allocating
def allocate_scratch(row_count: int) -> NewtonScratch:
    """Allocate uninitialised scratch arrays for `row_count` rows."""
    return NewtonScratch(
        np.empty(LANES),
        np.empty(row_count),
        np.empty(row_count),
        np.empty(row_count, np.uintp),
        np.empty(1, np.uintp),
        np.empty((4, row_count)),
    )


@helper
def find_censored_rows(event: Array, scratch: NewtonScratch) -> None:
    """Set `scratch.censored_rows` and their count for one replicate, without a branch."""
    count = np.uintp(0)
    for i in range(len(event)):
        scratch.censored_rows[count] = i
        count += np.uintp(event[i] == 0.0)
    scratch.censored_count[0] = count


@helper
def store_segment(array: Array, i: int, values: Vector, count: int) -> None:
    """Store at most `count` lanes at index `i`. A masked store is slow, so only the last is one."""
    if count >= LANES:
        store(array, (i,), values)
    else:
        store_masked(array, (i,), values, count)


@helper
def find_largest_lane(values: Vector, lanes: Array) -> float:
    """Return the largest of `values`, with `lanes` as scratch."""
    store(lanes, (0,), values)
    for lane in range(1, LANES):
        lanes[0] = max(lanes[0], lanes[lane])
    return lanes[0]


@helper
def sum_logs(values: Vector, lanes: Array) -> float:
    """Return Σ log(values) for values of at most 1, with one logarithm unless that underflows."""
    store(lanes, (0,), values)
    product, total = 1.0, 0.0
    for lane in range(LANES):
        product *= lanes[lane]
    if product > MIN_PRODUCT:
        return math.log(product)
    for lane in range(LANES):
        total += math.log(lanes[lane])
    return total


@routine
def evaluate_rows(
    distribution: int, z: Array, event: Array, scale: float, row_arrays: tuple, lanes: Array
) -> float:
    """Do the work of `evaluate_likelihood` for rows that `compute_row_terms` accepts."""
    location, weights, working = row_arrays
    for lane in range(LANES):
        lanes[lane] = lane
    lane_indices, sums, log_sum = load(lanes, (0,)), broadcast(0.0), 0.0
    precision = 1.0 / scale
    for start in range(0, len(z), STRIP):
        product = broadcast(1.0)
        for i in range(start, min(start + STRIP, len(z)), LANES):
            count = len(z) - i
            centre = load_masked(location, (i,), count)
            u = (load_masked(z, (i,), count) - centre) * precision
            a, b, score, weight = compute_row_terms(
                distribution, u, load_masked(event, (i,), count)
            )
            if count < LANES:
                a = select_positive(count - lane_indices, a, 0.0)
                b = select_positive(count - lane_indices, b, 1.0)
            sums, product = sums + a, product * b
            min_weight = MIN_WEIGHT_PER_SCORE * select_positive(score, score, 0.0 - score)
            min_weight += MIN_WEIGHT / (1.0 + u * u)
            weight = clip(weight, min_weight, math.inf)
            store_segment(weights, i, weight, count)
            store_segment(working, i, centre + scale * score / weight, count)
        log_sum += sum_logs(product, lanes)
    return sum_lanes(sums) + log_sum


@routine
def evaluate_likelihood(
    distribution: int,
    z: Array,
    event: Array,
    scale: float,
    row_arrays: tuple,
    scratch: NewtonScratch,
) -> float:
    """Return the log-likelihood of u, and set the weights and the working response.

    `row_arrays` is one replicate's (location, weights, working response). Under normal errors only
    the censored rows are costly, so they are packed into full vectors. `find_censored_rows` must
    have been called for the replicate.
    """
    if distribution != NORMAL:
        return evaluate_rows(distribution, z, event, scale, row_arrays, scratch.lanes)
    (location, weights, working), packed = row_arrays, scratch.packed
    rows = scratch.censored_rows[: scratch.censored_count[0]]
    squares, precision = broadcast(0.0), 1.0 / scale
    for k in range(len(rows)):
        packed[0, k], packed[1, k] = z[rows[k]], location[rows[k]]
    for i in range(0, len(z), LANES):
        count = len(z) - i
        observed = load_masked(z, (i,), count)
        u = (observed - load_masked(location, (i,), count)) * precision
        squares += select_positive(load_masked(event, (i,), count), u * u, 0.0)
        store_segment(weights, i, broadcast(1.0), count)
        store_segment(working, i, observed, count)
    censored_z, censored_arrays = packed[0, : len(rows)], (packed[1], packed[2], packed[3])
    # `compute_row_terms` does not read `event` under `NORMAL`.
    total = evaluate_rows(distribution, censored_z, event, scale, censored_arrays, scratch.lanes)
    for k in range(len(rows)):
        weights[rows[k]], working[rows[k]] = packed[2, k], packed[3, k]
    event_count = len(z) - len(rows)
    return total - 0.5 * sum_lanes(squares) + event_count * math.log(NORMAL_PEAK)


@kernel
def initialize_state(distribution: int, z: Array, event: Array, state: tuple) -> None:
    """Compute the remaining arrays of `state` from its locations and scales."""
    location, scale, weights, working, log_likelihood = state
    scratch = allocate_scratch(z.shape[1])
    for replicate in range(len(z)):
        find_censored_rows(event[replicate], scratch)
        log_likelihood[replicate] = evaluate_likelihood(
            distribution,
            z[replicate],
            event[replicate],
            scale[replicate],
            (location[replicate], weights[replicate], working[replicate]),
            scratch,
        )


@helper
def solve_scale_change(
    z: Array, weights: Array, working: Array, fits: tuple, target: float
) -> float:
    """Return the relative change c in 1/scale after which Σ scale²·u·score equals `target`.

    To first order, both u and the score are linear in c. The resulting quadratic has one root above
    −1.
    """
    constant = linear = quadratic = broadcast(0.0)
    for i in range(0, len(z), LANES):
        count = len(z) - i
        observed, fitted = load_masked(z, (i,), count), load_masked(fits[0], (i,), count)
        residual, working_residual = observed - fitted, load_masked(working, (i,), count) - fitted
        weight = load_masked(weights, (i,), count)
        z_residual = observed - load_masked(fits[1], (i,), count)
        constant += weight * residual * working_residual
        linear += weight * z_residual * (residual + working_residual)
        quadratic += weight * z_residual * z_residual
    gap, half_linear = target - sum_lanes(constant), 0.5 * sum_lanes(linear)
    root = math.sqrt(half_linear * half_linear + sum_lanes(quadratic) * gap)
    return (
        gap / (root + half_linear)
        if half_linear > 0.0
        else (root - half_linear) / sum_lanes(quadratic)
    )


@helper
def compute_direction(
    z: Array, row_arrays: tuple, fits: tuple, change: float, scale: float, out: Array, lanes: Array
) -> tuple[float, float, float]:
    """Set `out` to the step in the location, multiplied by 1 + `change`.

    Returns:
        With d the step in u: Σ d × the predicted score after the step, Σ weight × d², and max
            |out|/scale.
    """
    location, weights, working = row_arrays
    slope = curvature = max_square = broadcast(0.0)
    for i in range(0, len(z), LANES):
        count = len(z) - i
        observed, centre = load_masked(z, (i,), count), load_masked(location, (i,), count)
        shift = change * (observed - load_masked(fits[1], (i,), count)) - load_masked(
            fits[0], (i,), count
        )
        step = centre + shift
        weighted = load_masked(weights, (i,), count) * step
        location_step = change * (observed - centre) - step
        slope += weighted * (load_masked(working, (i,), count) + shift)
        curvature += weighted * step
        max_square = clip(location_step * location_step, max_square, math.inf)
        store_segment(out, i, location_step, count)
    length = math.sqrt(find_largest_lane(max_square, lanes)) / scale
    return sum_lanes(slope) / scale**2, sum_lanes(curvature) / scale**2, length


@routine
def advance_replicate(
    distribution: int,
    z: Array,
    event: Array,
    residual_df: float,
    fits: tuple,
    state: tuple,
    replicate: int,
    scratch: NewtonScratch,
) -> float:
    """Take one Newton step with step halving, for one replicate.

    `fits` holds the weighted fits to the working response and to z, and `residual_df` is the number
    of events minus the model's degrees of freedom.

    The terms in log(scale) and any penalty are concave, and their slope at the full step balances
    the predicted scores. This bounds their gain from below, so step halving need not evaluate them.

    Returns:
        The length of the full step, which is the largest change in a location or the scale, divided
            by the scale. It is NaN if the likelihood has no maximum in this direction.
    """
    location, scale, weights, working, log_likelihood = state
    step, previous_location, lanes = scratch.step, scratch.previous_location, scratch.lanes
    previous_scale, centre, step_fraction = scale[replicate], location[replicate], 1.0
    row_arrays = centre, weights[replicate], working[replicate]
    change = solve_scale_change(
        z,
        weights[replicate],
        working[replicate],
        fits,
        residual_df * previous_scale * previous_scale,
    )
    slope, curvature, length = compute_direction(
        z, row_arrays, fits, change, previous_scale, step, lanes
    )
    if not math.isfinite(curvature) or (
        length > SHORT_STEP and curvature < MIN_CURVATURE * length * length
    ):
        return math.nan
    length = max(length, abs(change))
    for i in range(len(z)):
        previous_location[i] = centre[i]
    for _ in range(MAX_HALVINGS):
        shrink = 1.0 / (1.0 + step_fraction * change)
        for i in range(len(z)):
            centre[i] = previous_location[i] + step_fraction * shrink * step[i]
        trial_log_likelihood = evaluate_likelihood(
            distribution, z, event, previous_scale * shrink, row_arrays, scratch
        )
        if (
            trial_log_likelihood + step_fraction * slope >= log_likelihood[replicate]
            or length < SHORT_STEP
        ):
            scale[replicate] = previous_scale * shrink
            log_likelihood[replicate] = trial_log_likelihood
            return length
        step_fraction *= 0.5
    return math.nan


@kernel
def advance_replicates(
    distribution: int,
    z: Array,
    event: Array,
    residual_df: Array,
    replicates: Ints,
    working_fits: Array,
    z_fits: Array,
    state: tuple,
    step_lengths: Array,
) -> None:
    """Take one step for each of `replicates`, and store its length in `step_lengths`."""
    scratch = allocate_scratch(z.shape[1])
    for index, replicate in enumerate(replicates):
        find_censored_rows(event[replicate], scratch)
        fits = working_fits[index], z_fits[index]
        step_lengths[index] = advance_replicate(
            distribution,
            z[replicate],
            event[replicate],
            residual_df[replicate],
            fits,
            state,
            replicate,
            scratch,
        )


@allocating
def allocate_linear_scratch(column_count: int, row_count: int) -> tuple:
    """Allocate the scratch arrays of `fit_linear_model`."""
    return (
        np.empty((column_count, row_count)),
        np.empty((column_count, column_count)),
        np.zeros((3, column_count + 3, column_count + 3)),
        np.empty(column_count + 3),
        np.zeros(column_count),
    )


@helper
def fit_linear_model(
    x: Array, weights: Array, responses: tuple, scratch: tuple, fits: tuple
) -> None:
    """Set the two `fits` to the weighted least squares fits of the two `responses`."""
    q, r_inverse, qr_scratch, qty, coef = scratch
    r_inverse[:] = 0.0
    factorize_replicate(x, weights, qr_scratch, q, r_inverse)
    for index in range(2):
        project_replicate(q, weights, r_inverse, responses[index], True, qty, coef, fits[index])


@kernel
def maximize_linear_likelihood(
    distribution: int,
    z: Array,
    event: Array,
    residual_df: Array,
    replicates: Ints,
    x: Array,
    limits: tuple,
    state: tuple,
    steps: Array,
    step_lengths: Array,
) -> None:
    """Run the whole iteration of a linear model, one replicate at a time for cache locality.

    `limits` is (maximum iterations, tolerance, minimum scale by replicate). `step_lengths` receives
    the length of the last step.
    """
    (_, column_count, row_count), (max_iterations, tolerance, min_scale) = x.shape, limits
    linear_scratch = allocate_linear_scratch(column_count, row_count)
    fits = np.empty(row_count), np.empty(row_count)
    (_, scale, weights, working, _), scratch = state, allocate_scratch(row_count)
    for index, replicate in enumerate(replicates):
        find_censored_rows(event[replicate], scratch)
        while steps[replicate] < max_iterations:
            responses = working[replicate], z[replicate]
            fit_linear_model(x[replicate], weights[replicate], responses, linear_scratch, fits)
            step_lengths[index] = advance_replicate(
                distribution,
                z[replicate],
                event[replicate],
                residual_df[replicate],
                fits,
                state,
                replicate,
                scratch,
            )
            steps[replicate] += 1
            if not (step_lengths[index] >= tolerance and scale[replicate] > min_scale[replicate]):
                break
