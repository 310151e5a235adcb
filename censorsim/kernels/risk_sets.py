"""Sums over the risk sets of one data set, in time that is linear in its rows.

The rows are arranged by stratum and then by descending time, with the events last in each tie. A
risk set is then a prefix of its stratum, less the rows that enter at or after its time.

The likelihood is a sum of terms, each with a risk set. Without frequency weights there is one term
for each event. Under Efron's rule, term r = 0, …, d − 1 of a tie counts each of the d tied events
with weight 1 − r/d, and under Breslow's with weight 1. For weights see `list_efron_terms`.

`sum_over_risk_sets` and its transpose `sum_over_events` alone define who is at risk.
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.kernels.jit import Array, Flags, Unsigned, allocating, helper, routine
from censorsim.kernels.matrix_products import get_group_indices
from censorsim.kernels.risk_spans import count_times_above
from censorsim.kernels.risk_tables import compute_tie_tolerance
from censorsim.kernels.simd import load_flag, load_scalar, multiply_add, store_scalar
from censorsim.kernels.sorting import has_ties

# A block of Efron's terms spans at most this fraction of the terms that remain in its tie.
MAX_BLOCK_FRACTION = 1 / 48
# A risk set's sum below this fraction of what was subtracted from it has lost too many digits.
MIN_REMAINING_FRACTION = 1e-10


class RiskSets(NamedTuple):
    """The risk set of each term. A position is an index into the arranged rows."""

    rows: Unsigned  # (position,): the row's index in the data
    event: Array  # (position,): 1 for an event, but with weights only for the last of each tie
    term_indices: Unsigned  # (position,): an event's own term, and otherwise the next term
    continues: Array  # (position + 1,): 0 at the first position of a stratum, and otherwise 1
    term_positions: Unsigned  # (term,): the position of an event at the term's time
    fractions: Array  # (term,): r/d, or 0 under Breslow's rule. It is set only within `ties`.
    multiplicities: Array  # (term,): the number of events that it stands for. Empty if all are 1.
    ties: Unsigned  # (tie, 4): see `get_tie`. Without weights, only those of several events.
    entries: Unsigned  # (late row, 2): its position, and the first term before its entry
    stratum_stops: Unsigned  # (stratum,): the end of its terms. Empty without entry times.
    buffer: Array  # Longer than the positions and than the terms.


@helper
def get_tie(ties: Unsigned, tie: int) -> tuple[int, int, int, int]:
    """Return the start and the stop of a tie's terms, and then of its events' positions."""
    return (
        int(np.intp(ties[tie, 0])),
        int(np.intp(ties[tie, 1])),
        int(np.intp(ties[tie, 2])),
        int(np.intp(ties[tie, 3])),
    )


@routine
def list_efron_terms(total: float, fractions: Array, multiplicities: Array) -> int:
    """Return the number of terms of a tie with the weight d = `total`, and store them if they fit.

    Term r = 0, …, ⌈d⌉ − 1 has the fraction r/d and the multiplicity min(1, d − r), so whole weights
    give the likelihood of the expanded rows. While many terms remain, a block of them is replaced
    by its two-point Gauss rule. That has a relative error below 1e-8, and leaves O(log d) terms.
    """
    start, count = 0.0, 0
    while start < total:
        size = np.floor(MAX_BLOCK_FRACTION * (total - start))
        size, node_count = (size, 2) if size > 2.0 else (1.0, 1)
        centre, radius = start + (size - 1.0) / 2, math.sqrt((size * size - 1.0) / 12)
        for node in range(node_count):
            if count < len(fractions):
                fractions[count] = (centre + (2 * node - 1) * radius) / total
                multiplicities[count] = min(size, total - start) / node_count
            count += 1
        if start + size == start:  # Beyond 2⁵³, the remaining terms are negligible.
            break
        start += size
    return count


@allocating
def apply_weights(risk_sets: RiskSets, weights: Array, is_efron: bool) -> RiskSets:
    """Return the risk sets under frequency `weights`, by row. `risk_sets` becomes invalid."""
    rows, event, term_indices, continues, positions, _, _, old_ties, entries, stops, _ = risk_sets
    ties, totals = np.empty((len(positions), 4), np.uintp), np.zeros(len(positions))
    first_event = old_tie = tie_count = term_count = 0
    while first_event < len(positions):
        first, size = int(np.intp(positions[first_event])), 1
        if old_tie < len(old_ties) and int(np.intp(old_ties[old_tie, 0])) == first_event:
            size, old_tie = int(np.intp(old_ties[old_tie, 3])) - first, old_tie + 1
        for i in range(first, first + size):
            totals[tie_count] += weights[rows[i]]
            event[i] = i == first + size - 1
        ties[tie_count, 0], ties[tie_count, 2], ties[tie_count, 3] = term_count, first, first + size
        term_count += list_efron_terms(totals[tie_count], event[:0], event[:0]) if is_efron else 1
        ties[tie_count, 1] = term_count
        first_event, tie_count = first_event + size, tie_count + 1
    values = np.zeros((3, max(term_count, len(rows)) + 1))
    fractions, multiplicities = values[0][:term_count], values[1][:term_count]
    term_positions, position = np.empty(term_count, np.uintp), 0
    for tie in range(tie_count):
        start, stop, first, end = get_tie(ties, tie)
        multiplicities[start] = totals[tie]
        if is_efron:
            list_efron_terms(totals[tie], fractions[start:stop], multiplicities[start:stop])
        for k in range(start, stop):
            term_positions[k] = first
        for i in range(position, end):
            term_indices[i] = start if i < first else stop - 1
        position = end
    for i in range(position, len(rows)):
        term_indices[i] = term_count
    return RiskSets(
        rows,
        event,
        term_indices,
        continues,
        term_positions,
        fractions,
        multiplicities,
        ties[:tie_count],
        entries,
        stops,
        values[2],
    )


@allocating
def apply_entry_times(risk_sets: RiskSets, z: Array, entry: Array, tolerance: float) -> RiskSets:
    """Return the risk sets in which a row is at risk only at times above `entry` + `tolerance`.

    An event is always in its own risk set.
    """
    rows, event, term_indices, continues, positions, _, _, ties, _, _, times = risk_sets
    keys, indices = np.empty(len(rows)), np.empty((3, len(rows)), np.uintp)
    counts, min_terms, stratum_stops = indices[0], indices[1], indices[2]
    entries = np.empty((len(rows), 2), np.uintp)
    for k in range(len(positions)):
        times[k] = z[rows[positions[k]]]
    for i in range(len(rows)):
        keys[i], min_terms[i] = entry[rows[i]] + tolerance, term_indices[i] + np.uintp(event[i])
    for tie in range(len(ties)):
        start, stop, first, end = get_tie(ties, tie)
        for k in range(start, stop):
            times[k] = times[start]
        for i in range(first, end):
            min_terms[i] = stop
    first = start = entry_count = stratum_count = 0
    for end in range(1, len(rows) + 1):
        if not continues[end]:
            stop = int(np.intp(min_terms[end - 1]))
            count_times_above(times[start:stop], keys[first:end], counts[first:end])
            for i in range(first, end):
                term = max(start + int(np.intp(counts[i])), int(np.intp(min_terms[i])))
                entries[entry_count, 0], entries[entry_count, 1] = i, term
                entry_count += term < stop
            stratum_stops[stratum_count] = stop
            first, start, stratum_count = end, stop, stratum_count + 1
    return RiskSets(
        rows,
        event,
        term_indices,
        continues,
        positions,
        risk_sets.fractions,
        risk_sets.multiplicities,
        ties,
        entries[:entry_count],
        stratum_stops[:stratum_count],
        risk_sets.buffer,
    )


@allocating
def build_risk_sets(
    z: Array,
    ascending: Array,
    event: Flags,
    order: Unsigned,
    ends_stratum: Flags,
    is_efron: bool,
    entry: Array,
    weights: Array,
) -> RiskSets:
    """Return the risk sets of one data set. Times within rounding error of each other are tied.

    Args:
        z: Each row's time, or any increasing function of it.
        ascending: The sorted values of `z`.
        event: Whether each row is an event.
        order: The row indices by stratum and then by ascending `z`.
        ends_stratum: Whether each entry of `order` is the last of its stratum.
        is_efron: Whether ties follow Efron's rule, and not Breslow's.
        entry: Each row's entry time on the scale of `z`, or an empty array.
        weights: Each row's frequency weight, or an empty array.
    """
    row_count, tolerance = len(order), compute_tie_tolerance(ascending)
    indices, values = np.empty((3, row_count), np.uintp), np.empty((4, row_count + 1))
    rows, event_indices, event_positions = indices[0], indices[1], indices[2]
    flags, continues, fractions = values[0], values[1], values[2]
    ties = np.empty((row_count // 2, 4), np.uintp)
    event_count, tie_count, stop = 0, 0, row_count
    # Distinct times need no loop over each tie. `has_ties` does not detect equal infinite values.
    if ascending[-1] - ascending[0] < math.inf and not has_ties(ascending, 2.0 * tolerance):
        for position in range(row_count):
            rank = np.uintp(row_count - 1 - position)
            rows[position] = row = order[rank]
            flags[position] = load_flag(event, (row,))
            continues[position] = 1.0 - load_flag(ends_stratum, (rank,))
            event_indices[position], event_positions[np.uintp(event_count)] = event_count, position
            event_count += event[row]
        stop = 0
    while stop:
        start, first = stop - 1, row_count - stop
        while (
            start
            and z[order[start - 1]] >= z[order[start]] - tolerance
            and not ends_stratum[start - 1]
        ):
            start -= 1
        rows[first], first_event = order[start], event_count
        if stop - start > 1:
            low, high = first, row_count - 1 - start
            for tied_rank in range(start, stop):
                if event[order[tied_rank]]:
                    rows[high], high = order[tied_rank], high - 1
                else:
                    rows[low], low = order[tied_rank], low + 1
        for position in range(first, row_count - start):
            flags[position] = flag = load_flag(event, (rows[position],))
            event_indices[position], event_positions[event_count] = event_count, position
            continues[position], event_count = 1.0, event_count + int(flag)
        continues[first] = 1.0 - load_flag(ends_stratum, (stop - 1,))
        size = event_count - first_event
        if size > 1:
            ties[tie_count, 0], ties[tie_count, 1] = first_event, event_count
            ties[tie_count, 2], ties[tie_count, 3] = row_count - start - size, row_count - start
            for r in range(size):
                fractions[first_event + r] = r * (is_efron / size)
            tie_count += 1
        stop = start
    continues[row_count] = 0.0
    risk_sets = RiskSets(
        rows,
        flags,
        event_indices,
        continues,
        event_positions[:event_count],
        fractions,
        fractions[:0],
        ties[:tie_count],
        ties[:0],
        rows[:0],
        values[3],
    )
    if len(weights):
        risk_sets = apply_weights(risk_sets, weights, is_efron)
    return apply_entry_times(risk_sets, z, entry, tolerance) if len(entry) else risk_sets


@routine
def subtract_late_rows(risk_sets: RiskSets, weights: Array, columns: Array, out: Array) -> None:
    """Remove from each sum of `sum_over_risk_sets` the rows that have not yet entered.

    A sum of the first column becomes zero if too little of it remains.
    """
    entries, increments = risk_sets.entries, risk_sets.buffer
    for j in range(len(columns)):
        column, sums, start = columns[j], out[j], np.uintp(0)
        for k in range(len(sums)):
            increments[k] = 0.0
        for index in range(len(entries)):
            i = entries[index, 0]
            increments[entries[index, 1]] += weights[i] * column[i]
        for stop in risk_sets.stratum_stops:
            total = 0.0
            for k in range(start, stop):
                total += increments[k]
                remainder = sums[k] - total
                sums[k] = remainder if j or remainder > MIN_REMAINING_FRACTION * total else 0.0
            start = stop


@routine
def sum_over_risk_sets(risk_sets: RiskSets, weights: Array, columns: Array, out: Array) -> None:
    """Set out[j, k] = Σᵢ aₖᵢ·weightsᵢ·columns[j, i], where aₖᵢ is row i's weight in risk set k.

    The first of `columns` is ones, and `out` has one column of padding. Four sums run together, to
    hide the latency of addition.
    """
    for group in range(0, len(columns), 4):
        a, b, c, d = get_group_indices(group, len(columns))
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(risk_sets.rows)):
            factor, weight, k = risk_sets.continues[i], weights[i], risk_sets.term_indices[i]
            sum_a = multiply_add(sum_a, factor, weight * load_scalar(columns, (a, i)))
            sum_b = multiply_add(sum_b, factor, weight * load_scalar(columns, (b, i)))
            sum_c = multiply_add(sum_c, factor, weight * load_scalar(columns, (c, i)))
            sum_d = multiply_add(sum_d, factor, weight * load_scalar(columns, (d, i)))
            # The next event overwrites what a censored row stores, so no branch is needed.
            store_scalar(out, (a, k), sum_a)
            store_scalar(out, (b, k), sum_b)
            store_scalar(out, (c, k), sum_c)
            store_scalar(out, (d, k), sum_d)
    if len(risk_sets.entries):
        subtract_late_rows(risk_sets, weights, columns, out)
    for tie in range(len(risk_sets.ties)):
        start, stop, first, end = get_tie(risk_sets.ties, tie)
        for j in range(len(columns)):
            whole, tied = out[j, stop - 1], 0.0
            for i in range(first, end):
                tied += weights[i] * columns[j, i]
            for k in range(start, stop):
                out[j, k] = whole - risk_sets.fractions[k] * tied


@routine
def sum_over_events(risk_sets: RiskSets, weights: Array, values: Array, out: Array) -> None:
    """Set out[i] = Σₖ aₖᵢ·weightsₖ·valuesₖ, which is the transpose of `sum_over_risk_sets`."""
    increments, term_count, ties = risk_sets.buffer, len(risk_sets.term_positions), risk_sets.ties
    for k in range(term_count):
        increments[k] = weights[k] * values[k]
    increments[term_count] = 0.0
    for tie in range(len(ties)):
        start, stop, _, _ = get_tie(ties, tie)
        for k in range(start, stop - 1):
            increments[k], increments[k + 1] = 0.0, increments[k] + increments[k + 1]
    total = 0.0
    for i in range(len(risk_sets.rows) - 1, -1, -1):
        increment = increments[risk_sets.term_indices[np.uintp(i)]]
        increment *= load_scalar(risk_sets.event, (i,))
        total = multiply_add(total, load_scalar(risk_sets.continues, (i + 1,)), increment)
        store_scalar(out, (i,), total)
    for tie in range(len(ties)):
        start, stop, first, end = get_tie(ties, tie)
        excess = 0.0
        for k in range(start, stop):
            excess += risk_sets.fractions[k] * weights[k] * values[k]
        for i in range(first, end):
            out[i] -= excess
    start = 0
    for stratum_stop in risk_sets.stratum_stops:
        total, stop = 0.0, int(np.intp(stratum_stop))
        for k in range(stop - 1, start - 1, -1):
            increments[np.uintp(k)] = total = total + increments[np.uintp(k)]
        start = stop
    for index in range(len(risk_sets.entries)):
        out[risk_sets.entries[index, 0]] -= increments[risk_sets.entries[index, 1]]


@routine
def average_over_ties(risk_sets: RiskSets, values: Array) -> None:
    """Replace each term's entry of `values` by the mean over its tie, weighted by multiplicity."""
    multiplicities = risk_sets.multiplicities
    for tie in range(len(risk_sets.ties)):
        start, stop, _, _ = get_tie(risk_sets.ties, tie)
        total = size = 0.0
        for k in range(start, stop):
            multiplicity = multiplicities[k] if len(multiplicities) else 1.0
            total, size = total + multiplicity * values[k], size + multiplicity
        for k in range(start, stop):
            values[k] = total / size
