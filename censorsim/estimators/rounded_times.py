"""Spreads event times that rounding has tied, for the rank and Buckley–James estimators.

With many tied times, a rank estimator's loss has its kinks on the grid of rounded values, and the
estimate lies on that grid. Buckley–James would impute, for a censored row, the events that other
rows had earlier within the same rounding interval.
"""

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.estimators.kaplan_meier import sort_times
from censorsim.kernels.kaplan_meier import TIE_TOLERANCE

GOLDEN_RATIO = (5**0.5 - 1) / 2
# The proportion of tied pairs among the events, times √events, is about half the grid's step in
# standard errors. Up to this value the grid is too fine to matter, and the times are unchanged.
MAX_TIE_INDEX = 0.2


def has_many_ties(pair_counts: Array, event_counts: Array) -> Array:
    """Return whether this many ordered pairs of tied events exceed `MAX_TIE_INDEX`."""
    return pair_counts > MAX_TIE_INDEX * np.sqrt(event_counts) * np.maximum(event_counts - 1, 0)


def compute_half_widths(values: Array) -> tuple[Array, Array]:
    """Return how far the rounding interval of each distinct, sorted value reaches down and up.

    It reaches half way to the next value, but at most twice as far on one side as on the other.
    """
    half_gaps = np.diff(values) / 2
    below, above = np.r_[half_gaps[0], half_gaps], np.r_[half_gaps, half_gaps[-1]]
    return np.minimum(below, 2 * above), np.minimum(above, 2 * below)


def compute_spread_times(z: Array, event: Array, inputs: Array) -> Array | None:
    """Return one replicate's z with its ties spread, or None if it has few ties.

    Tied events are sorted by `inputs` (column, row) and get golden-ratio offsets, which cover the
    rounding interval evenly for every covariate pattern and do not depend on the order of the rows.
    A row censored inside such an interval moves to its upper limit.
    """
    values, value_indices, counts = np.unique(z[event], return_inverse=True, return_counts=True)
    event_count = counts.sum()
    if len(values) < 2 or not has_many_ties(counts @ (counts - 1), event_count):
        return None
    below, above = (width * (counts > 1) for width in compute_half_widths(values))
    offsets = np.empty(event_count)
    order = np.lexsort([*inputs[:, event], value_indices])
    offsets[order] = (0.5 + GOLDEN_RATIO * np.arange(event_count)) % 1
    upper_limits = np.r_[-np.inf, values + above]
    spread = np.maximum(z, upper_limits[np.searchsorted(values, z, side="right")])
    spread[event] = (values - below)[value_indices] + offsets * (below + above)[value_indices]
    return spread


def build_spread_sample(data: Sample) -> Sample | None:
    """Return the sample with `compute_spread_times` applied, or None if nothing changes."""
    values = np.sort(data.z, axis=1)  # Far quicker than `sort_times`, which few replicates need.
    is_close = np.diff(values) <= TIE_TOLERANCE * (values[:, -1:] - values[:, :1])
    close_counts = is_close.sum(axis=1, dtype=np.int32).astype(float)
    max_pair_counts = close_counts * (close_counts + 1)  # If they were all one tie of events.
    if not len(
        indices := np.flatnonzero(has_many_ties(max_pair_counts, data.response.event_counts))
    ):
        return None
    candidates, z = data.take(indices), None
    inputs = candidates.build_inputs(candidates.points)
    replicates = zip(sort_times(candidates).z, candidates.event, inputs, strict=True)
    for index, arrays in zip(indices, replicates, strict=True):
        if (spread := compute_spread_times(*arrays)) is not None:
            z = data.z.copy() if z is None else z
            z[index] = spread
    return None if z is None else data.replace_arrays(z=z)


def get_spread_sample(estimator: Estimator, data: Sample) -> Sample | None:
    """Return the cached result of `build_spread_sample`, or None under `rounding: ignore`."""
    if estimator.settings["rounding"] == "ignore":
        return None
    return data.get_or_compute("spread", lambda: build_spread_sample(data))
