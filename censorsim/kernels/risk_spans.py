"""Risk tables under delayed entry and frequency weights, and each row's residual in them.

The tables are those of `risk_tables.py`. A row's span is the range of columns in which it is at
risk, which are the event times t with entry < t ≤ z. An empty `entry` or `weights` is absent.
"""

import numpy as np

from censorsim.kernels.jit import Array, Flags, Unsigned, routine
from censorsim.kernels.sorting import ONE

ALL_GROUPS = 0  # The row of a risk table that pools the groups. Row g > 0 is for group g.
WEIGHT_TOLERANCE = 1e-13  # Sums of weights that differ by this fraction of the total are equal.


@routine
def count_times_above(descending: Array, keys: Array, counts: Unsigned) -> None:
    """Set `counts` to the number of values of `descending` that exceed each of `keys`.

    The binary searches advance together and without branches, so that their loads overlap.
    """
    for index in range(len(keys)):
        counts[index] = 0
    length = np.uintp(len(descending))
    while length:
        step = max(length >> ONE, ONE)
        for index in range(len(keys)):
            counts[index] += step * np.uintp(descending[counts[index] + step - ONE] > keys[index])
        length -= step


@routine
def find_stops(
    order: Unsigned,
    event: Flags,
    entry: Array,
    tolerance: float,
    times: Array,
    scratch: Array,
    spans: Unsigned,
) -> int:
    """Set the stop of each row's span, and return the number of late rows.

    A late row enters at or after the first of `times`, which are the event times in descending
    order. An event is always at risk at its own time. `spans` is (4, rank): the given starts, the
    stops, the ranks of the late rows, and scratch space.
    """
    starts, stops, late_ranks, counts = spans[0], spans[1], spans[2], spans[3]
    for rank in range(len(order)):
        stops[rank] = len(times) + 1
    if not len(entry) or not len(times):
        return 0
    late_count, first_time = np.uintp(0), times[-1]
    for rank in range(len(order)):
        key = entry[order[rank]] + tolerance
        scratch[late_count], late_ranks[late_count] = key, rank
        late_count += np.uintp(key >= first_time)
    count_times_above(times, scratch[:late_count], counts)
    for index in range(np.intp(late_count)):
        late_rank = late_ranks[index]
        min_stop = starts[late_rank] + np.uintp(event[order[late_rank]])
        stops[late_rank] = max(counts[index] + ONE, min_stop)
    return int(np.intp(late_count))


@routine
def subtract_late_rows(
    order: Unsigned,
    groups: Array,
    stops: Unsigned,
    late_ranks: Unsigned,
    entering: Array,
    at_risk: Array,
) -> None:
    """Remove the late rows from an unweighted `at_risk`, in the columns from their `stops` on.

    `entering` is scratch space for column 0, each event time and one more column.
    """
    for group in range(len(at_risk)):
        risk, absent_count = at_risk[group], 0.0
        for column in range(len(entering)):
            entering[column] = 0.0
        for rank in late_ranks:
            entering[stops[rank]] += group == ALL_GROUPS or groups[order[rank]] == group
        for column in range(len(entering)):
            absent_count += entering[column]
            risk[column] -= absent_count


@routine
def tabulate_spans(
    order: Unsigned,
    event: Flags,
    groups: Array,
    weights: Array,
    spans: Unsigned,
    time_count: int,
    at_risk: Array,
    events_from: Array,
) -> None:
    """Fill a risk table, as `tabulate_risk` does, with the weights of the rows in `spans`."""
    tolerance = 0.0
    for group in range(len(at_risk)):
        risk, events, total = at_risk[group], events_from[group], 0.0
        for column in range(time_count + 2):
            risk[column] = events[column] = 0.0
        for rank in range(len(order)):
            row = order[rank]
            weight = weights[row]
            if group != ALL_GROUPS:
                weight *= groups[row] == group
            risk[spans[0, rank]] += weight
            risk[spans[1, rank]] -= weight
            events[spans[0, rank]] += weight * event[row]
            total += weight
        risk_sum = event_sum = 0.0
        for column in range(time_count + 1):
            risk[column] = risk_sum = risk_sum + risk[column]
            events[column] = event_sum = event_sum + events[column]
        tolerance = max(tolerance, WEIGHT_TOLERANCE * total)
        for column in range(1, time_count + 1):  # Undoes rounding errors.
            limit = at_risk[ALL_GROUPS, column] if group else events[column] - events[column - 1]
            if abs(risk[column] - limit) < tolerance:
                risk[column] = limit
            elif risk[column] < tolerance:
                risk[column] = 0.0


@routine
def set_residuals(
    rows: tuple,
    groups: Array,
    group: int,
    table: Array,
    time_count: int,
    scratch: Array,
    out: Array,
) -> None:
    """Set each row's entry of `out` to weightᵢ × Σₜ cᵢₜ (dNᵢₜ − Yᵢₜ dₜ/nₜ).

    dN and Y say whether the row has an event and is at risk.

    Args:
        rows: The stratum's `order`, `event`, `weights` and `spans`.
        groups: The group code, by row. It is not read if `group` is `ALL_GROUPS`.
        group: The group whose members have their own c.
        table: The risk table's `at_risk` and `events_from`.
        time_count: Its number of event times.
        scratch: As (4, column). Row 0 holds c, and row 1 the c of the members of `group`.
        out: The residuals, by row.
    """
    order, event, weights, spans = rows
    at_risk, events_from = table[0, ALL_GROUPS], table[1, ALL_GROUPS]
    coefficients, cumulative, stop_column = scratch[:2], scratch[2:], np.uintp(time_count + 1)
    for membership in range(1 if group == ALL_GROUPS else 2):
        total = cumulative[membership, 0] = coefficients[membership, stop_column] = 0.0
        for column in range(ONE, stop_column):
            hazard = (events_from[column] - events_from[column - ONE]) / at_risk[column]
            cumulative[membership, column] = total = (
                total + coefficients[membership, column] * hazard
            )
    for rank in range(len(order)):
        row, start, stop = order[rank], spans[0, rank], spans[1, rank]
        index = np.uintp(group != ALL_GROUPS and groups[row] == group)
        expected = cumulative[index, stop - ONE] - cumulative[index, start - ONE]
        residual = event[row] * coefficients[index, start] - expected
        out[row] = residual * weights[row] if len(weights) else residual
