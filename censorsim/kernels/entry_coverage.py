"""How completely rows with delayed entry cover the time axis up to a horizon.

A Kaplan–Meier curve learns nothing about the hazard while no row is at risk, and little while few
are. Greenwood's formula shows the second only if an event happens to fall in that period.
"""

import math

import numpy as np

from censorsim.kernels.jit import Array, Flags, Ints, Unsigned, helper, kernel, routine
from censorsim.kernels.risk_tables import compute_tie_tolerance

EARLY_EVENT_COUNT = 10.0  # The early period ends with this many events.


@helper
def convert_time(z: float, is_log: bool, origin: float) -> float:
    """Return the time T at `z`, but at least `origin`."""
    return max(math.exp(z) if is_log else z, origin)


@routine
def select_arm(
    ascending: Array, order: Unsigned, arms: Ints, arm: int, values: Array, rows: Unsigned
) -> int:
    """Copy the members of `arm` to the start of `values` and `rows`, and return their number."""
    count = np.uintp(0)
    for rank in range(len(order)):
        values[count], rows[count] = ascending[rank], order[rank]
        count += np.uintp(arms[order[rank]] == arm)
    return int(np.intp(count))


@routine
def find_first_gap(
    exits: tuple, entry_values: Array, event: Flags, entry: Array, tolerance: float
) -> float:
    """Return the first z after which no member is at risk until another enters, or infinity.

    Members that enter just as the last others are censored leave no gap.
    """
    (ascending, order), later_entries, candidate_count = exits, entry_values[1:], 0
    for rank in range(len(later_entries)):  # A gap needs k exits before entry number k + 1.
        candidate_count += later_entries[rank] >= ascending[rank] - tolerance
    if not candidate_count:
        return math.inf
    later_entry = tie_entry = tie_time = math.inf  # The first entries above and from this tie.
    gap = gap_above = math.inf
    for rank in range(len(order) - 1, -1, -1):
        row, z = order[rank], ascending[rank]
        if tie_time - z > tolerance:
            later_entry, gap_above = tie_entry, gap
            gap = z if z - tolerance <= later_entry < math.inf else gap
        if later_entry <= z + tolerance and not event[row]:
            gap = gap_above
        tie_entry, tie_time = min(tie_entry, entry[row]), z
    return gap


@routine
def measure_early_period(
    exits: tuple,
    entries: tuple,
    event: Flags,
    weights: Array,
    tolerance: float,
    origin: float,
    is_log: bool,
    horizon: float,
) -> tuple[float, float, float]:
    """Assess the period from the members' first entry to their tenth event, or to `horizon`.

    `exits` and `entries` are the members' sorted values and row indices. With Y at risk, the hazard
    λ in that period is taken as constant.

    Returns:
        λ × the time before the first entry; the amount by which the expected variance of the
        cumulative hazard, λ∫dt/Y, exceeds its estimate Σ d/Y²; and the harmonic mean of Y. If
        `origin` is minus infinity, the time to the first exit replaces that time.
    """
    (exit_values, exit_rows), (entry_values, entry_rows) = exits, entries
    row_count = len(exit_rows)
    at_risk = tie_at_risk = exposure = inverse_integral = event_count = variance = 0.0
    first_entry = first_exit = previous = math.nan
    exit_rank = entry_rank = member_count = 0
    tie_value = -math.inf
    start_time = convert_time(entry_values[0], is_log, origin) if row_count else math.inf
    if start_time <= horizon:
        # The rows that share the first entry time enter together.
        while (
            entry_rank < row_count
            and entry_values[entry_rank] == entry_values[0] < exit_values[0] - tolerance
        ):
            at_risk += weights[entry_rows[entry_rank]] if len(weights) else 1.0
            first_entry = previous = start_time
            entry_rank = member_count = entry_rank + 1
    while exit_rank < row_count:
        z = exit_values[exit_rank]
        is_entry = entry_rank < row_count and (
            entry_values[entry_rank] < z - tolerance or entry_rank == exit_rank
        )
        row = entry_rows[entry_rank] if is_entry else exit_rows[exit_rank]
        z = entry_values[entry_rank] if is_entry else z
        entry_rank, exit_rank = entry_rank + is_entry, exit_rank + (not is_entry)
        if event_count >= EARLY_EVENT_COUNT and (is_entry or z - tie_value > tolerance):
            break
        time, weight = convert_time(z, is_log, origin), weights[row] if len(weights) else 1.0
        if member_count > 0:
            exposure += (min(time, horizon) - previous) * at_risk
            inverse_integral += (min(time, horizon) - previous) / at_risk
        previous = min(time, horizon)
        if time > horizon:
            break
        if is_entry:
            first_entry = time if math.isnan(first_entry) else first_entry
            at_risk, member_count = at_risk + weight, member_count + 1
        else:
            first_exit = time if math.isnan(first_exit) else first_exit
            tie_at_risk = at_risk if z - tie_value > tolerance else tie_at_risk
            event_count += weight * event[row]
            variance += weight * event[row] / (tie_at_risk * tie_at_risk)
            at_risk, member_count, tie_value = at_risk - weight, member_count - 1, z
    if not exposure > 0.0:
        return 0.0, 0.0, math.inf
    unobserved = first_entry - origin if origin > -math.inf else first_exit - first_entry
    # Without events, a half event keeps a long unobserved period from passing as harmless.
    unobserved_hazard = max(event_count, 0.5) / exposure * (unobserved if unobserved > 0 else 0.0)
    excess_variance = max(event_count / exposure * inverse_integral - variance, 0.0)
    return unobserved_hazard, excess_variance, (previous - first_entry) / inverse_integral


@kernel
def assess_entry_times(
    ascending: Array,
    order: Unsigned,
    entry_ascending: Array,
    entry_order: Unsigned,
    event: Flags,
    entry: Array,
    weights: Array,
    arms: Ints,
    is_log: bool,
    horizons: Array,
    results: Array,
) -> None:
    """Set `results`, (4, horizon, arm, replicate), for the rows with each code in `arms`.

    It receives whether a gap opens before the horizon, and the results of `measure_early_period`.
    A single arm holds all rows.
    """
    values, rows = np.empty((2, order.shape[1])), np.empty((2, order.shape[1]), np.uintp)
    for r in range(len(order)):
        exits, entries = (ascending[r], order[r]), (entry_ascending[r], entry_order[r])
        tolerance, min_z = compute_tie_tolerance(ascending[r]), ascending[r, 0]
        has_origin = is_log or min_z >= 0.0
        origin = 0.0 if has_origin else min_z if entry_ascending[r, 0] == -math.inf else -math.inf
        for arm in range(results.shape[2]):
            if results.shape[2] > 1:
                count = select_arm(ascending[r], order[r], arms[r], arm, values[0], rows[0])
                select_arm(entry_ascending[r], entry_order[r], arms[r], arm, values[1], rows[1])
                exits = values[0][:count], rows[0][:count]
                entries = values[1][:count], rows[1][:count]
            gap = find_first_gap(exits, entries[0], event[r], entry[r], tolerance)
            for index in range(len(horizons)):
                horizon = horizons[index]
                measures = measure_early_period(
                    exits, entries, event[r], weights[r], tolerance, origin, is_log, horizon
                )
                results[0, index, arm, r] = convert_time(gap, is_log, -math.inf) < horizon
                for field in range(3):
                    results[field + 1, index, arm, r] = measures[field]
