"""The Kaplan–Meier curve of one data set, with entry times and frequency weights."""

from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators.kaplan_meier import compute_sort_order
from censorsim.kernels.kaplan_meier import join_near_ties


class SurvivalCurve(NamedTuple):
    """A step function, with one entry for each distinct value of z, in ascending order.

    Attributes:
        times: The distinct values of z, censored ones included.
        survival: The estimate of P(y > time | y > `start`).
        at_risk: The total weight of the rows with entry < time ≤ z.
        event_counts: The total weight of the events at that time.
        start: The first entry time among the curve's rows, or minus infinity.
        is_used: Whether each row of the data is one of the curve's rows, as (row,).
    """

    times: Array
    survival: Array
    at_risk: Array
    event_counts: Array
    start: float
    is_used: Array


def select_longest_period(z: Array, event: Array, entry: Array, weights: Array) -> Array:
    """Return the mask of the rows in the period of unbroken follow-up that has the most events."""
    order = entry.argsort()
    next_entry, last_exit = entry[order[1:]], np.maximum.accumulate(z[order])[:-1]
    # Rows that enter just as the last others are censored continue the period.
    follows_gap = (next_entry >= last_exit) & ~(
        (next_entry == last_exit) & np.isin(last_exit, z[~event])
    )
    periods = np.zeros(len(z), int)
    periods[order[1:]] = follows_gap.cumsum()
    return periods == np.bincount(periods, weights * event).argmax()


def join_times(z: Array, entry: Array | None) -> tuple[Array, Array]:
    """Return z and the entry times, with values that differ only by rounding made equal."""
    entry = np.full(len(z), -np.inf) if entry is None else entry.astype(float)
    is_late = np.isfinite(entry)
    values = np.concatenate([z, entry[is_late]], dtype=float)[None]
    join_near_ties(values, compute_sort_order(values))
    z, entry[is_late] = values[0, : len(z)], values[0, len(z) :]
    return z, np.minimum(entry, np.nextafter(z, -np.inf))  # A row is at risk at its own time.


def sum_risk_sets(
    z: Array, event: Array, entry: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return the distinct z, and at each the total `weights` at risk and of the events."""
    times, exit_indices = np.unique(z, return_inverse=True)
    event_counts = np.bincount(exit_indices, weights * event)
    entry_indices = np.searchsorted(times, entry, side="right")
    changes = np.bincount(exit_indices, weights)
    changes[:-1] -= np.bincount(entry_indices, weights, len(times))[1:]
    return times, np.maximum(changes[::-1].cumsum()[::-1], event_counts), event_counts


def compute_survival_curve(
    z: Array, event: Array, entry: Array | None = None, weights: Array | None = None
) -> SurvivalCurve:
    """Return the Kaplan–Meier curve of rows given as (row,) arrays, as R's `survfit` does.

    Under delayed entry the risk set can become empty before later rows enter, and the product
    cannot be continued across that gap. The curve then covers only the period of unbroken
    follow-up with the most events, and is conditional on survival to its `start`.
    """
    event, weights = event.astype(bool), np.ones(len(z)) if weights is None else weights
    z, entry = join_times(z, entry)
    is_used = select_longest_period(z, event, entry, weights)
    z, event, entry, weights = (array[is_used] for array in (z, event, entry, weights))
    times, at_risk, event_counts = sum_risk_sets(z, event, entry, weights)
    survival = np.cumprod(1 - event_counts / at_risk)
    return SurvivalCurve(times, survival, at_risk, event_counts, float(entry.min()), is_used)
