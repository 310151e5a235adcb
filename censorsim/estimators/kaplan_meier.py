"""The Kaplan–Meier estimator, with the conventions that the whole package uses.

Rows are ordered by value. At a tie, events come first and share the jump equally. Censored rows at
the largest value count as events unless `largest` is "censored".
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.kernels import kaplan_meier

MAX_TAIL_MASS = 1.0  # In units of 1/√n.


class Ranking(NamedTuple):
    """The order of the rows in the Kaplan–Meier product. Each field is (replicate, rank)."""

    order: Array  # The index of the row at each rank.
    sorted_event: Array  # Whether that row counts as an event.


@dataclass(frozen=True)
class KaplanMeierCurve:
    """The Kaplan–Meier curve of a sample.

    Attributes:
        ranking: The order of the rows.
        weights: δ/Ĝ(z−), where Ĝ is the survival function of the censoring time. This is n times
            the row's part of the curve's jump.
        times: The values of z that were sorted, or None if the product runs in row order.
    """

    ranking: Ranking
    weights: Array
    times: Array | None


def compute_sort_order(key: Array) -> Array:
    """Return the row indices that sort `key`, unsigned so that kernels skip the sign check."""
    return key.argsort(axis=1).view(np.uintp)


class SortedTimes(NamedTuple):
    """The observed values of a sample and their order."""

    z: Array  # With values that differ only by rounding error made equal.
    order: Array  # (replicate, rank): the row indices by ascending z


def sort_times(data: Sample) -> SortedTimes:
    """Return the sample's sorted times, which are cached on it."""

    def compute() -> SortedTimes:
        times = SortedTimes(data.z.copy(), compute_sort_order(data.z))
        kaplan_meier.join_near_ties(*times)
        return times

    return data.get_or_compute("sorted times", compute)


def rank_times(data: Sample, promote: bool = True) -> Ranking:
    """Rank the rows by z. If `promote`, censored rows at the largest z count as events."""
    times = sort_times(data)
    ranking = Ranking(times.order.copy(), np.empty(data.z.shape, bool))
    kaplan_meier.order_tied_rows(times.z, data.event, promote, *ranking)
    return ranking


def compute_weights(ranking: Ranking) -> Array:
    """Return δ/Ĝ(z−) for each row."""
    weights = np.empty(ranking.order.shape)
    kaplan_meier.compute_event_weights(*ranking, weights)
    return weights


@lru_cache(maxsize=1)
def get_identity_order(replicate_count: int, row_count: int) -> Array:
    """Return 0, 1, … for each replicate. The array is cached, so copy it before modifying it."""
    return np.tile(np.arange(row_count, dtype=np.uintp), (replicate_count, 1))


def rank_in_row_order(event: Array, promote: bool = True) -> Ranking:
    """Rank the rows by index. If `promote`, the last row counts as an event."""
    sorted_event = event.copy()
    sorted_event[:, -1] |= promote
    return Ranking(get_identity_order(*event.shape), sorted_event)


def estimate_curve(data: Sample, order: str = "time", largest: str = "event") -> KaplanMeierCurve:
    """Return the sample's Kaplan–Meier curve, which is cached on it.

    Args:
        data: The sample.
        order: "time", or "rows" to run the product in row order, as the papers' tables do.
        largest: What censored rows at the largest value count as: "event" or "censored".
    """

    def compute() -> KaplanMeierCurve:
        promote, by_time = largest == "event", order == "time"
        ranking = rank_times(data, promote) if by_time else rank_in_row_order(data.event, promote)
        times = sort_times(data).z if by_time else None
        return KaplanMeierCurve(ranking, compute_weights(ranking), times)

    return data.get_or_compute(("curve", order, largest), compute)


def compute_tail_mass(
    event: Array, ranking: Ranking, weights: Array, last_count: int = 1
) -> tuple[Array, Array]:
    """Return the curve's height after the last event, and the last `last_count` rows' extra mass.

    The extra mass measures the tail when the largest value happens to be an event.
    """
    n, last_rows = event.shape[1], ranking.order[:, -last_count:].view(np.intp)
    height = np.maximum(1 - np.einsum("ij,ij->i", weights, event) / n, 0).round(12)
    return height, (np.take_along_axis(weights, last_rows, axis=1) - 1).sum(axis=1) / n


def check_follow_up(data: Sample, curve: KaplanMeierCurve) -> tuple[Array, Array]:
    """Return the curve's height after the last event, and whether follow-up is too short.

    It is too short if the tail's mass exceeds the sampling error, which is about 1/√n.
    """
    height, extra_mass = compute_tail_mass(data.event, curve.ranking, curve.weights)
    return height, np.maximum(height, extra_mass) > MAX_TAIL_MASS / np.sqrt(data.z.shape[1])
