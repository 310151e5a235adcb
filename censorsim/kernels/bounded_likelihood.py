"""Newton's method for z = location + scale × error, with y known between bounds or past an entry.

Each row's likelihood depends on up to three standardised values u: its bounds and its entry. A step
(d, c) maps every u to (1 + c)u − d, as in `newton.py`, and c is the relative change in 1/scale.

`problem` is (lower, upper, exact, entry, frequencies), each as (replicate, row). `upper` has no
rows under right censoring, and `entry` has none without delayed entry. `exact` is 1 or 0.

`state` is `newton.py`'s five arrays, followed by those of `BoundedState`.
"""

import math

import numpy as np

from censorsim.kernels.jit import Array, Ints, helper, kernel, routine
from censorsim.kernels.log_densities import EXTREME_VALUE, NORMAL, NORMAL_PEAK, compute_row_terms
from censorsim.kernels.newton import (
    MAX_HALVINGS,
    MIN_CURVATURE,
    MIN_WEIGHT,
    MIN_WEIGHT_PER_SCORE,
    SHORT_STEP,
    allocate_linear_scratch,
    find_largest_lane,
    fit_linear_model,
    store_segment,
)
from censorsim.kernels.simd import (
    LANES,
    Vector,
    broadcast,
    clip,
    compute_log,
    load,
    load_masked,
    select_positive,
    split_exp,
    store,
    sum_lanes,
)

OPEN_DISTANCE = 300.0  # An open bound is this many scales away, where its probability is nil.
MIN_COMPLEMENT = 1e-140  # It keeps the terms finite where rounding makes two bounds equal.
MIN_CHANGE, MAX_CHANGE = -0.5, 1.0  # The limits of c in one step.
# Delayed entry can make a row's curvature negative. After a step shorter than this, the total is
# positive definite, and the weights keep their signs so that convergence is quadratic.
SIGNED_STEP = 0.1
# b and a of the log-likelihood a + log b; its slopes in d and c; its curvatures in dd, −dc and cc.
RowTerms = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector]
TERM_COUNT = 7


@helper
def compute_magnitude(values: Vector) -> Vector:
    """Return the absolute values."""
    return select_positive(values, values, 0.0 - values)


@helper
def compute_point_terms(distribution: int, u: Vector, exact: Vector) -> RowTerms:
    """Return the terms of rows that are exact at u or above it, without those in log(scale)."""
    a, b, score, weight = compute_row_terms(distribution, u, exact)
    if distribution == NORMAL:
        a, b = select_positive(exact, -0.5 * u * u, a), select_positive(exact, NORMAL_PEAK, b)
        score, weight = select_positive(exact, u, score), select_positive(exact, 1.0, weight)
    return b, a, score, 0.0 - score * u, weight, weight * u, weight * u * u


@helper
def compute_interval_terms(
    distribution: int, lower: Vector, upper: Vector, exact: Vector
) -> RowTerms:
    """Return the terms of rows between two standardised bounds, which may be infinite or equal.

    The likelihood is S(lower) × (1 − ratio), where ratio = S(upper)/S(lower). A symmetric
    distribution is reflected where the interval lies below zero, since S is near 1 there.
    """
    sign = broadcast(1.0)
    if distribution != EXTREME_VALUE:
        reflects = 0.0 - lower - upper
        sign = select_positive(reflects, -1.0, sign)
        lower, upper = (
            select_positive(reflects, 0.0 - upper, lower),
            select_positive(reflects, 0.0 - lower, upper),
        )
    far_below = clip(upper, -math.inf, 0.0) - OPEN_DISTANCE
    lower = clip(lower, far_below, math.inf)
    far_above = clip(lower, 0.0, math.inf) + OPEN_DISTANCE
    upper = select_positive(exact, far_above, clip(upper, -math.inf, far_above))
    b, a, shift, change, weight, cross, curvature = compute_point_terms(distribution, lower, exact)
    top = compute_point_terms(distribution, upper, broadcast(0.0))
    power, remainder = split_exp(clip(top[1] - a, -OPEN_DISTANCE, OPEN_DISTANCE))
    factor = top[0] / b
    complement = 1.0 - factor - factor * (power * remainder + (power - 1.0))
    is_closed = select_positive(exact, 0.0, top[1] - a + (OPEN_DISTANCE - 1.0))
    complement = select_positive(is_closed, clip(complement, MIN_COMPLEMENT, 1.0), 1.0)
    odds = select_positive(is_closed, factor * (power * remainder + power) / complement, 0.0)
    shift_gap, change_gap = odds * (shift - top[2]), odds * (change - top[3])
    shift_term = select_positive(is_closed, (1.0 + odds) * (shift - top[2]), 0.0)
    change_term = select_positive(is_closed, (1.0 + odds) * (change - top[3]), 0.0)
    return (
        b * complement,
        a,
        sign * (shift + shift_gap),
        change + change_gap,
        weight + odds * (weight - top[4]) + shift_gap * shift_term,
        sign * (cross + odds * (cross - top[5]) - shift_gap * change_term),
        curvature + odds * (curvature - top[6]) + change_gap * change_term,
    )


@routine
def fill_row_terms(
    distribution: int, problem: tuple, replicate: int, location: Array, scale: float, terms: Array
) -> None:
    """Set `terms`, as (term, padded row), to one replicate's `RowTerms` before any entry."""
    lowers, uppers, exacts, precision = problem[0], problem[1], problem[2], 1.0 / scale
    for i in range(0, len(location), LANES):
        index, count = (replicate, i), len(location) - i
        centre, exact = load_masked(location, (i,), count), load_masked(exacts, index, count)
        lower = (load_masked(lowers, index, count) - centre) * precision
        if uppers.shape[1]:
            upper = (load_masked(uppers, index, count) - centre) * precision
            values = compute_interval_terms(distribution, lower, upper, exact)
        else:
            values = compute_point_terms(distribution, lower, exact)
        for term in range(TERM_COUNT):
            store(terms, (term, i), values[term])


@routine
def divide_by_entry_survival(
    distribution: int, entry: Array, location: Array, scale: float, terms: Array
) -> None:
    """Condition each row's `terms` on survival to its entry."""
    precision = 1.0 / scale
    for i in range(0, len(location), LANES):
        count = len(location) - i
        u = (load_masked(entry, (i,), count) - load_masked(location, (i,), count)) * precision
        seen = compute_point_terms(distribution, clip(u, -OPEN_DISTANCE, math.inf), broadcast(0.0))
        store(terms, (0, i), load(terms, (0, i)) / seen[0])
        for term in range(1, TERM_COUNT):
            store(terms, (term, i), load(terms, (term, i)) - seen[term])


@routine
def evaluate_replicate(
    distribution: int, problem: tuple, state: tuple, replicate: int, is_signed: bool, terms: Array
) -> None:
    """Compute one replicate's remaining arrays of `state` from its locations and its scale.

    Each stage has its own loop, since the CPU cannot overlap the iterations of one long loop.
    """
    exacts, entries, frequencies = problem[2:]
    location, scale, weights = state[0][replicate], state[1][replicate], state[2][replicate]
    working, pseudo_z = state[3][replicate], state[5][replicate]
    curvatures, scale_scores = state[6][replicate], state[7][replicate]
    fill_row_terms(distribution, problem, replicate, location, scale, terms)
    if entries.shape[1]:
        divide_by_entry_survival(distribution, entries[replicate], location, scale, terms)
    total = total_curvature = broadcast(0.0)
    for i in range(0, len(location), LANES):
        loglik = load(terms, (1, i)) + compute_log(clip(load(terms, (0, i)), 1e-300, 1e300))
        total += load_masked(frequencies, (replicate, i), len(location) - i) * loglik
    for i in range(0, len(location), LANES):
        index, count = (replicate, i), len(location) - i
        frequency, exact = load_masked(frequencies, index, count), load_masked(exacts, index, count)
        score, weight, cross = load(terms, (2, i)), load(terms, (4, i)), load(terms, (5, i))
        total_curvature += frequency * (load(terms, (6, i)) + exact)
        floor = MIN_WEIGHT_PER_SCORE * (compute_magnitude(score) + compute_magnitude(cross))
        floor += 1e-3 * MIN_WEIGHT
        bounded = clip(weight, floor, math.inf)
        if is_signed:
            bounded = select_positive(0.0 - weight - floor, weight, bounded)
        centre, unit = load_masked(location, (i,), count), scale / bounded
        store_segment(weights, i, frequency * bounded, count)
        store_segment(working, i, centre + unit * score, count)
        store_segment(pseudo_z, i, centre + unit * cross, count)
        store_segment(curvatures, i, frequency * weight, count)
        store_segment(scale_scores, i, frequency * (load(terms, (3, i)) + exact), count)
    state[4][replicate], state[8][replicate] = sum_lanes(total), sum_lanes(total_curvature)


@kernel
def initialize_state(distribution: int, problem: tuple, state: tuple, terms: Array) -> None:
    """Call `evaluate_replicate` for each replicate."""
    for replicate in range(len(state[0])):
        evaluate_replicate(distribution, problem, state, replicate, False, terms)


@helper
def load_deviations(state: tuple, replicate: int, fits: tuple, i: int) -> tuple:
    """Return the weights from row `i`, and the pseudo z and both `fits` less the location."""
    index, count = (replicate, i), len(fits[0]) - i
    centre = load_masked(state[0], index, count)
    return (
        load_masked(state[2], index, count),
        load_masked(state[5], index, count) - centre,
        load_masked(fits[0], (i,), count) - centre,
        load_masked(fits[1], (i,), count) - centre,
    )


@helper
def solve_change(state: tuple, replicate: int, fits: tuple, model_df: float) -> float:
    """Return the c after which the scale's score equals `model_df`, to first order."""
    score = coupling = explained = broadcast(0.0)
    for i in range(0, len(fits[0]), LANES):
        weight, pseudo_z, working_fit, z_fit = load_deviations(state, replicate, fits, i)
        score += load_masked(state[7], (replicate, i), len(fits[0]) - i)
        coupling += weight * pseudo_z * working_fit
        explained += weight * pseudo_z * z_fit
    squared_scale = state[1][replicate] ** 2
    # The information can be negative away from a maximum.
    information = abs(state[8][replicate] - sum_lanes(explained) / squared_scale)
    change = (sum_lanes(score) - model_df + sum_lanes(coupling) / squared_scale) / information
    return min(max(change, MIN_CHANGE), MAX_CHANGE)


@helper
def fill_shifts(
    state: tuple, replicate: int, fits: tuple, change: float, shifts: Array, lanes: Array
) -> tuple[float, float, float]:
    """Set `shifts`, which is padded, to each row's d × scale.

    Returns:
        Σ d × the predicted score after the step, the curvature along the step, and max |d|.
    """
    slope = curvature = largest = broadcast(0.0)
    for i in range(0, len(fits[0]), LANES):
        weight, pseudo_z, working_fit, z_fit = load_deviations(state, replicate, fits, i)
        index, count = (replicate, i), len(fits[0]) - i
        residual = load_masked(state[3], index, count) - load_masked(state[0], index, count)
        shift, stretch = working_fit + change * z_fit, change * pseudo_z
        store(shifts, (i,), shift)
        slope += weight * shift * (residual - shift + stretch)
        curvature += weight * shift * (shift - 2.0 * stretch)
        largest = clip(compute_magnitude(shift), largest, math.inf)
    scale = state[1][replicate]
    total_curvature = sum_lanes(curvature) / scale**2 + state[8][replicate] * change * change
    return sum_lanes(slope) / scale**2, total_curvature, find_largest_lane(largest, lanes) / scale


@routine
def advance_replicate(
    distribution: int,
    problem: tuple,
    settings: tuple,
    fits: tuple,
    state: tuple,
    replicate: int,
    scratch: Array,
) -> float:
    """Take one step with step halving, and return its length, as `newton.advance_replicate` does.

    `settings` is each replicate's weighted number of exact rows and its model's degrees of
    freedom, whether the scale is estimated, and whether weights may be negative. `scratch` is
    (`TERM_COUNT` + 2, padded row).
    """
    exact_count, model_df = settings[0][replicate], settings[1][replicate]
    centre, scale, value = state[0][replicate], state[1], state[4]
    shifts, previous_location = scratch[TERM_COUNT], scratch[TERM_COUNT + 1]
    change = solve_change(state, replicate, fits, model_df) if settings[2] else 0.0
    slope, curvature, length = fill_shifts(state, replicate, fits, change, shifts, scratch[0])
    length = max(length, abs(change))
    is_flat = length > SHORT_STEP and abs(curvature) < MIN_CURVATURE * length * length
    if is_flat or not math.isfinite(curvature):
        return math.nan
    slope += model_df * change  # Minus the slope of the penalty and of the term in `model_df`.
    previous_scale, previous_value, fraction = scale[replicate], value[replicate], 1.0
    is_signed = settings[3] and length < SIGNED_STEP
    for i in range(len(centre)):
        previous_location[i] = centre[i]
    for _ in range(MAX_HALVINGS):
        shrink = 1.0 / (1.0 + fraction * change)
        scale[replicate] = previous_scale * shrink
        for i in range(len(centre)):
            centre[i] = previous_location[i] + fraction * shrink * shifts[i]
        evaluate_replicate(distribution, problem, state, replicate, is_signed, scratch)
        gain = value[replicate] - previous_value - exact_count * math.log(shrink)
        if gain >= fraction * slope or length < SHORT_STEP:
            return length
        fraction *= 0.5
    return math.nan


@kernel
def advance_replicates(
    distribution: int,
    problem: tuple,
    settings: tuple,
    replicates: Ints,
    working_fits: Array,
    z_fits: Array,
    state: tuple,
    scratch: Array,
    step_lengths: Array,
) -> None:
    """Take one step for each of `replicates`, and store its length in `step_lengths`."""
    for index, replicate in enumerate(replicates):
        fits = working_fits[index], z_fits[index]
        step_lengths[index] = advance_replicate(
            distribution, problem, settings, fits, state, replicate, scratch
        )


@kernel
def maximize_linear_likelihood(
    distribution: int,
    problem: tuple,
    settings: tuple,
    replicates: Ints,
    x: Array,
    limits: tuple,
    state: tuple,
    scratch: Array,
    steps: Array,
    step_lengths: Array,
) -> None:
    """Run the whole iteration of a linear model, as `newton.maximize_linear_likelihood` does."""
    (_, column_count, row_count), (max_iterations, tolerance, min_scale) = x.shape, limits
    linear_scratch = allocate_linear_scratch(column_count, row_count)
    fits = np.empty(row_count), np.empty(row_count)
    for index, replicate in enumerate(replicates):
        responses = state[3][replicate], state[5][replicate]
        while steps[replicate] < max_iterations:
            fit_linear_model(x[replicate], state[2][replicate], responses, linear_scratch, fits)
            step_lengths[index] = length = advance_replicate(
                distribution, problem, settings, fits, state, replicate, scratch
            )
            steps[replicate] += 1
            if not (length >= tolerance and state[1][replicate] > min_scale[replicate]):
                break
