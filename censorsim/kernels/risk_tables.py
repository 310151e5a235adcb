"""Risk tables, and the log-rank test and Kaplan–Meier estimates that are computed from them.

A risk table has one column for each distinct event time of a stratum, in descending order. Only
`tabulate_risk` and `risk_spans.py` read the rows, so the statistics do not depend on how a risk set
is defined. A row censored at an event time is at risk then. Times within rounding error of each
other are tied. An `entry` or `weights` array with no rows is absent.
"""

import numpy as np

from censorsim.kernels.jit import Array, Flags, Ints, Unsigned, helper, kernel, routine
from censorsim.kernels.kaplan_meier import TIE_TOLERANCE
from censorsim.kernels.risk_spans import (
    ALL_GROUPS,
    find_stops,
    set_residuals,
    subtract_late_rows,
    tabulate_spans,
)
from censorsim.kernels.sorting import ONE, merge_sort, try_insertion_sort

MAX_KEY = 1e308  # An infinite key would become NaN when its low bits are set.
PIVOT_TOLERANCE = 1e-10  # Relative to the variance before elimination.


@helper
def compute_row_mask(row_count: int) -> np.uint64:
    """Return the smallest mask of low bits that holds any row index."""
    mask = ONE
    while mask < np.uintp(row_count):
        mask = mask + mask + ONE
    return mask


@kernel
def pack_sort_keys(z: Array, keys: Array, key_bits: Unsigned) -> None:
    """Set `keys` to z with the row index in the low bits. `key_bits` is a view of `keys`.

    NumPy sorts such keys several times faster than `argsort` sorts z.
    """
    row_count = z.shape[1]
    high_bits = ~compute_row_mask(row_count)
    for replicate in range(len(z)):
        for row in range(row_count):
            value = z[replicate, row]
            value = value if value < MAX_KEY else MAX_KEY
            keys[replicate, row] = value if value > -MAX_KEY else -MAX_KEY
        for row in range(row_count):
            key_bits[replicate, row] = key_bits[replicate, row] & high_bits | np.uintp(row)


@kernel
def unpack_sort_keys(z: Array, ascending: Array, order: Unsigned) -> None:
    """Reduce the sorted keys in `order` to the row indices that sort z, and set `ascending`."""
    row_count = z.shape[1]
    mask = compute_row_mask(row_count)
    for replicate in range(len(z)):
        values, rows, by_row = ascending[replicate], order[replicate], z[replicate]
        for rank in range(row_count):
            rows[rank] = row = rows[rank] & mask
            values[rank] = by_row[row]
        if not try_insertion_sort(values, rows):  # Orders values that differ only in the low bits.
            merge_sort(values, rows)


@helper
def compute_tie_tolerance(ascending: Array) -> float:
    """Return the tolerance of `kaplan_meier.join_near_ties` for these sorted values."""
    quarter = len(ascending) // 4
    magnitude = max(-ascending[quarter], ascending[-1 - quarter])
    return TIE_TOLERANCE * min(magnitude, ascending[-1] - ascending[0])


@routine
def group_by_stratum(
    ascending: Array, order: Unsigned, strata: Ints, stops: Ints, values: Array, rows: Unsigned
) -> None:
    """Stably sort `ascending` and `order` by stratum into `values` and `rows`.

    Stratum s then ends before index `stops[s]`.
    """
    for stratum in range(len(stops)):
        stops[stratum] = 0
    for row in range(len(strata)):
        stops[strata[row]] += 1
    start = 0
    for stratum in range(len(stops)):
        stops[stratum], start = start, start + stops[stratum]
    for rank in range(len(order)):
        stratum = strata[order[rank]]
        index = stops[stratum]
        values[index], rows[index], stops[stratum] = ascending[rank], order[rank], index + 1


@routine
def tabulate_risk(
    ascending: Array,
    order: Unsigned,
    event: Flags,
    groups: Array,
    tolerance: float,
    times: Array,
    at_risk: Array,
    events_from: Array,
    starts: Unsigned,
) -> int:
    """Fill one stratum's risk table without entry times or weights, and return its number of times.

    Args:
        ascending: The stratum's sorted values of z.
        order: The row index of each value.
        event: The event indicator, by row.
        groups: The group code, by row. It is not read if the table has only `ALL_GROUPS`.
        tolerance: Adjacent values that differ by at most this are tied.
        times: Receives the event times in descending order, from index 1.
        at_risk: Receives the number at risk at each time, as (group, time).
        events_from: Receives the number of events at or after each time. Column 0 must be zero.
        starts: Receives the start of each row's span, by rank, unless it is empty.
    """
    row_count, column = np.uintp(len(order)), ONE
    for group in range(min(1, len(at_risk) - 1), len(at_risk)):
        column, risk_count, event_count, tabulated_count = ONE, 0, 0, 0
        group_risk_count = group_event_count = 0
        rank = row_count
        while rank:  # Each row overwrites the open column, which avoids unpredictable branches.
            rank -= ONE
            row, value = order[rank], ascending[rank]
            is_event, is_member = event[row], group > 0 and groups[row] == group
            risk_count, event_count = risk_count + 1, event_count + is_event
            group_risk_count += is_member
            group_event_count += is_member & is_event
            at_risk[group, column], events_from[group, column] = group_risk_count, group_event_count
            at_risk[ALL_GROUPS, column], events_from[ALL_GROUPS, column] = risk_count, event_count
            times[column] = value
            if len(starts):
                starts[rank] = column
            if not rank or value - ascending[rank - ONE] > tolerance:
                column += np.uintp(event_count > tabulated_count)
                tabulated_count = event_count
    return int(np.intp(column)) - 1


@routine
def build_risk_table(
    ascending: Array,
    rows: tuple,
    entry: Array,
    groups: Array,
    tolerance: float,
    times: Array,
    table: Array,
    scratch: Array,
) -> int:
    """Fill `times` and `table` as `tabulate_risk` does, but allow for entry times and weights.

    `rows` is as in `set_residuals`. Its spans are set, and may be empty only if `entry` and the
    weights are absent. `scratch` has one entry for each column.
    """
    order, event, weights, spans = rows
    at_risk, events_from = table[0], table[1]
    time_count = tabulate_risk(
        ascending, order, event, groups, tolerance, times, at_risk, events_from, spans[0]
    )
    if spans.shape[1]:
        event_times = times[1 : time_count + 1]
        late_count = find_stops(order, event, entry, tolerance, event_times, scratch, spans)
        if len(weights):
            tabulate_spans(order, event, groups, weights, spans, time_count, at_risk, events_from)
        elif late_count:
            late_ranks, entering = spans[2][:late_count], scratch[: time_count + 2]
            subtract_late_rows(order, groups, spans[1], late_ranks, entering, at_risk)
    return time_count


@routine
def compute_weights(
    at_risk: Array, events_from: Array, rho: float, gamma: float, weights: Array
) -> None:
    """Set the Fleming–Harrington weights S(t−)^rho × (1 − S(t−))^gamma from a pooled risk table."""
    survival = 1.0
    for column in range(len(weights) - 1, 0, -1):
        early = survival if rho == 1.0 else survival**rho if rho else 1.0
        late = 1.0 - survival if gamma == 1.0 else (1.0 - survival) ** gamma if gamma else 1.0
        weights[column] = early * late
        survival *= 1.0 - (events_from[column] - events_from[column - 1]) / at_risk[column]


@routine
def add_logrank_terms(
    at_risk: Array, events_from: Array, weights: Array, score: Array, covariance: Array
) -> None:
    """Add a stratum's weighted observed less expected events, and their hypergeometric covariance.

    Index g − 1 of the results is for group g. Only the lower triangle of `covariance` is updated.
    """
    pooled_risk, pooled_events = at_risk[ALL_GROUPS], events_from[ALL_GROUPS]
    for group in range(1, len(at_risk)):
        group_risk, group_events = at_risk[group], events_from[group]
        for other in range(1, group + 1):
            other_risk, difference, product = at_risk[other], 0.0, 0.0
            diagonal = 1.0 if other == group else 0.0
            for index in range(len(weights) - 1):
                column = index + 1
                n, d = pooled_risk[column], pooled_events[column] - pooled_events[index]
                observed = group_events[column] - group_events[index]
                # Under fractional weights, this keeps the tie factor (n − d)/(n − 1) at most 1.
                n_less_one = n - min(d, 1.0) if n > d else 1.0
                scale = weights[column] / (n * n * n_less_one)
                excess = observed * n - d * group_risk[column]
                difference += scale * n * n_less_one * excess
                pair_count = group_risk[column] * (diagonal * n - other_risk[column])
                product += scale * weights[column] * d * (n - d) * pair_count
            score[group - 1] += diagonal * difference
            covariance[group - 1, other - 1] += product


@routine
def set_logrank_residuals(
    rows: tuple, groups: Array, table: Array, time_weights: Array, scratch: Array, out: Array
) -> None:
    """Set each row's part of a stratum's score, Σₜ wₜ (member − the proportion at risk) dM.

    `out` is (group − 1, row), and the other arguments are as in `set_residuals`.
    """
    at_risk, others, members = table[0, ALL_GROUPS], scratch[0], scratch[1]
    for group in range(1, table.shape[1]):
        group_risk = table[0, group]
        for column in range(ONE, np.uintp(len(time_weights))):
            proportion = group_risk[column] / at_risk[column]
            others[column] = -proportion * time_weights[column]
            members[column] = (1.0 - proportion) * time_weights[column]
        set_residuals(rows, groups, group, table, len(time_weights) - 1, scratch, out[group - 1])


@routine
def compute_quadratic_form(score: Array, covariance: Array, variances: Array) -> tuple[float, int]:
    """Return score' × covariance⁻ × score and the rank. All three arguments are overwritten."""
    chi_square, rank = 0.0, 0
    for index in range(len(score)):
        variances[index] = covariance[index, index]
    for index in range(len(score)):
        pivot = covariance[index, index]
        if pivot > PIVOT_TOLERANCE * variances[index]:
            chi_square, rank = chi_square + score[index] ** 2 / pivot, rank + 1
            for row in range(index + 1, len(score)):
                factor = covariance[row, index] / pivot
                score[row] -= factor * score[index]
                for column in range(index + 1, row + 1):
                    covariance[row, column] -= factor * covariance[column, index]
    return chi_square, rank


@kernel
def compute_logrank(
    ascending: Array,
    order: Unsigned,
    event: Flags,
    entry: Array,
    frequencies: Array,
    groups: Array,
    group_count: int,
    strata: Ints,
    stratum_count: int,
    rho: float,
    gamma: float,
    results: Array,
    residuals: Array,
) -> None:
    """Set `results`, (3, replicate), to χ², its degrees of freedom and the score of group 1.

    `groups` and `strata` hold codes from zero, as (replicate, row). `strata` is not read if
    `stratum_count` is 1. Each row's part of the scores is written to `residuals`, as (replicate,
    group − 1, row), unless that has no rows.
    """
    row_count, size = order.shape[1], group_count - 1
    values, rows = np.empty(row_count), np.empty(row_count, np.uintp)
    stops = np.empty(stratum_count, np.int64)
    table = np.zeros((2, group_count, row_count + 2))
    at_risk, events_from = table[0], table[1]
    times, weights = np.empty(row_count + 2), np.empty(row_count + 2)
    needs_spans = entry.shape[1] + frequencies.shape[1] + residuals.shape[2] > 0
    spans = np.empty((4, row_count if needs_spans else 0), np.uintp)
    scratch = np.empty((4, row_count + 2))
    for column in range(len(weights)):
        weights[column] = 1.0
    score, covariance, variances = np.empty(size), np.empty((size, size)), np.empty(size)
    for replicate in range(len(order)):
        for index in range(size):
            score[index] = 0.0
            for other in range(size):
                covariance[index, other] = 0.0
        sorted_values, sorted_rows, stops[0] = ascending[replicate], order[replicate], row_count
        tolerance, start = compute_tie_tolerance(sorted_values), 0
        if stratum_count > 1:
            group_by_stratum(sorted_values, sorted_rows, strata[replicate], stops, values, rows)
            sorted_values, sorted_rows = values, rows
        for stratum in range(stratum_count):
            stop = int(stops[stratum])
            stratum_values, stratum_rows = sorted_values[start:stop], sorted_rows[start:stop]
            arrays = stratum_rows, event[replicate], frequencies[replicate], spans
            codes = groups[replicate]
            time_count = build_risk_table(
                stratum_values, arrays, entry[replicate], codes, tolerance, times, table, scratch[0]
            )
            used_weights, start = weights[: time_count + 1], stop
            if rho or gamma:
                compute_weights(
                    at_risk[ALL_GROUPS], events_from[ALL_GROUPS], rho, gamma, used_weights
                )
            add_logrank_terms(at_risk, events_from, used_weights, score, covariance)
            if residuals.shape[2]:
                set_logrank_residuals(
                    arrays, codes, table, used_weights, scratch, residuals[replicate]
                )
        results[2, replicate] = score[0]
        chi_square, rank = compute_quadratic_form(score, covariance, variances)
        results[0, replicate], results[1, replicate] = chi_square, rank


@routine
def integrate_curve(
    times: Array, at_risk: Array, events_from: Array, horizon: float, is_rmst: bool
) -> tuple[float, float, float, float]:
    """Summarise the Kaplan–Meier curve S of a pooled risk table, up to and including `horizon`.

    Returns:
        S(horizon) or, if `is_rmst`, E min(T, horizon); its Greenwood variance; S(horizon); and the
        number of events up to `horizon`.
    """
    survival, area, previous_time, event_count = 1.0, 0.0, 0.0, 0.0
    # Each is Σ d / (n (n − d)) × (the area from that time to the current one)^k, for k = 0, 1, 2.
    greenwood_sum = first_moment = second_moment = 0.0
    last_time = horizon + TIE_TOLERANCE * abs(horizon)
    for column in range(len(times) - 1, -1, -1):
        is_past_horizon = column == 0 or times[column] > last_time
        time = horizon if is_past_horizon else min(times[column], horizon)
        step = survival * (time - previous_time)
        second_moment += step * (2.0 * first_moment + step * greenwood_sum)
        first_moment += step * greenwood_sum
        area, previous_time = area + step, time
        if is_past_horizon:
            break
        n, d = at_risk[column], events_from[column] - events_from[column - 1]
        survival, event_count = survival * ((n - d) / n), event_count + d
        greenwood_sum += d / (n * (n - d)) if n > d else 0.0
    if is_rmst:
        return area, second_moment, survival, event_count
    return survival, survival * survival * greenwood_sum, survival, event_count


@helper
def count_followed_rows(
    ascending: Array, order: Unsigned, entry: Array, weights: Array, threshold: float
) -> float:
    """Return the total weight of the rows with entry < `threshold` ≤ z."""
    count, total = 0, 0.0
    for rank in range(len(ascending)):
        count += ascending[rank] >= threshold
    if not len(entry) + len(weights):
        return float(count)
    for row in order[len(order) - count :]:
        has_entered = entry[row] < threshold if len(entry) else True
        total += has_entered * (weights[row] if len(weights) else 1.0)
    return total


@routine
def compute_hazard_effects(
    times: Array, at_risk: Array, events_from: Array, horizon: float, is_rmst: bool, out: Array
) -> None:
    """Set `out` to the derivative of `integrate_curve`'s estimate by each time's events."""
    survival, last_time = 1.0, horizon + TIE_TOLERANCE * abs(horizon)
    for column in range(len(times) - 1, 0, -1):
        n, d = at_risk[column], events_from[column] - events_from[column - 1]
        survival *= (n - d) / n if times[column] <= last_time else 1.0
        out[column] = survival
    area, next_time, out[0] = 0.0, horizon, 0.0
    for column in range(1, len(times)):
        survivor_count = at_risk[column] - (events_from[column] - events_from[column - 1])
        time = min(times[column], horizon)
        area, next_time = area + out[column] * (next_time - time), time
        has_effect = times[column] <= last_time and survivor_count > 0.0
        out[column] = -(area if is_rmst else survival) / survivor_count if has_effect else 0.0


@kernel
def summarize_curves(
    ascending: Array,
    order: Unsigned,
    event: Flags,
    entry: Array,
    frequencies: Array,
    strata: Ints,
    stratum_count: int,
    is_log: bool,
    horizons: Array,
    is_rmst: Flags,
    results: Array,
    influence: Array,
) -> None:
    """Summarise the Kaplan–Meier curve of each of the first strata at each of `horizons`.

    T is exp(z) if `is_log`, and otherwise z. `strata` is not read if `stratum_count` is 1.
    `results` is (4, horizon, stratum, replicate), and receives the estimate, its variance, and the
    numbers of events up to the horizon and of rows followed to it. The estimate is NaN if no row is
    followed to the horizon and the curve has not reached zero. Each row's influence on its own
    stratum's estimates is written to `influence`, (horizon, replicate, row), if that has rows.
    """
    row_count = order.shape[1]
    values, rows = np.empty(row_count), np.empty(row_count, np.uintp)
    stops, times = np.empty(stratum_count, np.int64), np.empty(row_count + 2)
    table = np.zeros((2, 1, row_count + 2))
    needs_spans = entry.shape[1] + frequencies.shape[1] + influence.shape[2] > 0
    spans = np.empty((4, row_count if needs_spans else 0), np.uintp)
    scratch = np.empty((4, row_count + 2))
    at_risk, events_from = table[0], table[1]
    for replicate in range(len(order)):
        sorted_values, sorted_rows, stops[0] = ascending[replicate], order[replicate], row_count
        tolerance, start = compute_tie_tolerance(sorted_values), 0
        if stratum_count > 1:
            group_by_stratum(sorted_values, sorted_rows, strata[replicate], stops, values, rows)
            sorted_values, sorted_rows = values, rows
        for stratum in range(results.shape[2]):
            stop = stops[stratum]
            stratum_values, stratum_rows = sorted_values[start:stop], sorted_rows[start:stop]
            entries, counts = entry[replicate], frequencies[replicate]
            arrays = stratum_rows, event[replicate], counts, spans
            time_count = build_risk_table(
                stratum_values, arrays, entries, values, tolerance, times, table, scratch[0]
            )
            used_times, start = times[: time_count + 1], stop
            for column in range(1, len(used_times) if is_log else 0):
                times[column] = np.exp(times[column])
            for index in range(len(horizons)):
                horizon = horizons[index]
                estimate, variance, survival, event_count = integrate_curve(
                    used_times, at_risk[0], events_from[0], horizon, is_rmst[index]
                )
                threshold = horizon - TIE_TOLERANCE * abs(horizon)
                threshold = np.log(threshold) if is_log else threshold
                followed_count = count_followed_rows(
                    stratum_values, stratum_rows, entries, counts, threshold
                )
                if influence.shape[2]:
                    compute_hazard_effects(
                        used_times, at_risk[0], events_from[0], horizon, is_rmst[index], scratch[0]
                    )
                    out = influence[index, replicate]
                    set_residuals(arrays, values, ALL_GROUPS, table, time_count, scratch, out)
                is_identified = followed_count > 0 or survival == 0.0
                results[0, index, stratum, replicate] = estimate if is_identified else np.nan
                results[1, index, stratum, replicate] = variance if is_identified else np.nan
                results[2, index, stratum, replicate] = event_count
                results[3, index, stratum, replicate] = followed_count
