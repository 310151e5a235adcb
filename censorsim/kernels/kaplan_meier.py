"""Kaplan–Meier weights, synthetic responses and influence functions.

`order` holds each replicate's row indices in ascending order of value, with events first within a
tie, and `sorted_event` is the event indicator in that order. Processing tied rows one at a time
then gives exactly the grouped product-limit formula, so later loops need not detect ties.
"""

import numpy as np

from censorsim.kernels.jit import Array, Flags, Unsigned, helper, kernel, routine
from censorsim.kernels.simd import load_flag
from censorsim.kernels.sorting import has_ties, join_ties

TIE_TOLERANCE = 2.0**-26  # The square root of the machine epsilon, as in R's `aeqSurv`.


@kernel
def join_near_ties(z: Array, order: Unsigned) -> None:
    """Make values of z equal that differ only by rounding error. `order` sorts z.

    The tolerance is relative to the quartile of larger magnitude, or to the range if that is
    smaller.
    """
    row_count = z.shape[1]
    sorted_values, quarter = np.empty(row_count), row_count // 4
    for replicate in range(len(z)):
        for index in range(row_count):
            sorted_values[index] = z[replicate, order[replicate, index]]
        magnitude = max(-sorted_values[quarter], sorted_values[-1 - quarter])
        tolerance = TIE_TOLERANCE * min(magnitude, sorted_values[-1] - sorted_values[0])
        if has_ties(sorted_values, tolerance):
            join_ties(z[replicate], sorted_values, order[replicate], tolerance)


@routine
def order_events_first(
    key: Array, event: Flags, promote_largest: bool, order: Unsigned, sorted_event: Flags
) -> None:
    """Move events to the front of each tie in one replicate's `order`, and set `sorted_event`.

    With `promote_largest`, censored rows at the largest key count as events.
    """
    row_count, front, previous_key = len(key), np.uintp(0), np.nan
    for rank in range(row_count):
        row = order[rank]
        sorted_event[rank] = event[row]
        if key[row] != previous_key:
            front, previous_key = np.uintp(rank), key[row]
        else:
            front += np.uintp(sorted_event[front])
            if sorted_event[rank] and not sorted_event[front]:
                order[rank] = order[front]
                order[front] = row
                sorted_event[rank] = False
                sorted_event[front] = True
    for rank in range(row_count - 1, -1, -1):
        if not promote_largest or key[order[rank]] != previous_key:
            break
        sorted_event[rank] = True


@kernel
def order_tied_rows(
    key: Array, event: Flags, promote_largest: bool, order: Unsigned, sorted_event: Flags
) -> None:
    """Call `order_events_first` for each replicate."""
    for replicate in range(len(key)):
        order_events_first(
            key[replicate],
            event[replicate],
            promote_largest,
            order[replicate],
            sorted_event[replicate],
        )


@helper
def compute_inverse_survival_factor(count_above: int) -> float:
    """Return the factor by which 1/Ĝ grows at a censored row with `count_above` rows above it."""
    return 1.0 + 1.0 / max(count_above, 1)


@kernel
def compute_event_weights(order: Unsigned, sorted_event: Flags, out: Array) -> None:
    """Set `out` to δ/Ĝ(z−), which is n times the Kaplan–Meier weight."""
    row_count = order.shape[1]
    increments = np.empty(row_count)
    for rank in range(row_count):
        increments[rank] = compute_inverse_survival_factor(row_count - rank - 1) - 1.0
    for replicate in range(order.shape[0]):
        inverse_survival = 1.0
        for rank in range(row_count):
            event = load_flag(sorted_event, (replicate, rank))
            out[replicate, order[replicate, rank]] = inverse_survival * event
            inverse_survival *= 1.0 + (1.0 - event) * increments[rank]


@kernel
def compute_leurgans_response(order: Unsigned, sorted_event: Flags, z: Array, out: Array) -> None:
    """Set `out` to Leurgans's synthetic response, z + ∫ from −∞ to z of (1/Ĝ(s−) − 1) ds."""
    row_count = order.shape[1]
    for replicate in range(order.shape[0]):
        inverse_survival, integral, previous_z = 1.0, 0.0, z[replicate, order[replicate, 0]]
        for rank, row in enumerate(order[replicate]):
            integral += (inverse_survival - 1.0) * (z[replicate, row] - previous_z)
            previous_z = z[replicate, row]
            out[replicate, row] = previous_z + integral
            inverse_survival *= (
                1.0
                if sorted_event[replicate, rank]
                else compute_inverse_survival_factor(row_count - rank - 1)
            )


@helper
def impute_tail_means(order: Unsigned, event: Flags, sorted_values: Array, out: Array) -> float:
    """Set `out` to one replicate's residuals, replacing censored ones by Kaplan–Meier tail means.

    The largest residual counts as an event. Returns the sum of the censored rows' conditional
    variances, which the compiler eliminates if the caller discards it.
    """
    row_count = len(order)
    sum_above = out[order[row_count - 1]] = sorted_values[row_count - 1]
    variance = variance_sum = count_above = 0.0
    for reverse_rank in range(1, row_count):
        rank, count_above = np.uintp(row_count - 1 - reverse_rank), count_above + 1.0
        value, is_event = sorted_values[rank], load_flag(event, (order[rank],))
        # The Kaplan–Meier mean above a row is the arithmetic mean of the imputed values there.
        inverse, hazard = 1.0 / count_above, is_event / (count_above + 1.0)
        observed_value = is_event * value
        mean_weight = inverse - is_event * inverse
        deviation = value - sum_above * inverse
        out[order[rank]] = observed_value + mean_weight * sum_above
        variance_sum += (1.0 - is_event) * variance
        variance = (1.0 - hazard) * (variance + hazard * deviation * deviation)
        sum_above = (1.0 + mean_weight) * sum_above + observed_value
    return variance_sum


@kernel
def compute_tail_influence(
    order: Unsigned, sorted_event: Flags, imputed: Array, directions: Array, out: Array
) -> None:
    """Set `out` to each row's influence on Σ Dₖ·imputedₖ, for each direction D.

    The influence is the row's direct term plus its effect through the Kaplan–Meier curve. Raising
    the hazard 1/Yₛ at an event s moves every tail mean below s toward that residual, by the
    probability of surviving to s times (residualₛ − the mean above s).
    """
    row_count = order.shape[1]
    inverse_at_risk, mean_shifts = np.empty(row_count), np.zeros(row_count)
    for rank in range(row_count):
        inverse_at_risk[rank] = 1.0 / (row_count - rank)
    for replicate in range(order.shape[0]):
        sum_above = imputed[replicate, order[replicate, row_count - 1]]
        for rank in range(row_count - 2, -1, -1):
            value = imputed[replicate, order[replicate, rank]]
            mean_shifts[rank] = (value - sum_above * inverse_at_risk[rank + 1]) * (
                load_flag(sorted_event, (replicate, rank)) * inverse_at_risk[rank]
            )
            sum_above += value
        for j in range(directions.shape[1]):
            redistributed_mass = compensator = 0.0
            for rank in range(row_count):
                row = order[replicate, rank]
                event = load_flag(sorted_event, (replicate, rank))
                effect = redistributed_mass * mean_shifts[rank]
                direction = directions[replicate, j, row]
                survival_factor = 1.0 - event * inverse_at_risk[rank]
                compensator += effect * inverse_at_risk[rank]
                out[replicate, j, row] = direction * imputed[replicate, row] + effect - compensator
                redistributed_mass = redistributed_mass * survival_factor + (
                    direction - event * direction
                )
