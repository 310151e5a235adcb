"""Delayed entry: a row is seen only if y exceeds its entry, and its follow-up starts there."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from censorsim.config.observation import ENTRY
from censorsim.config.scenario import Design, DesignError
from censorsim.data.response import Response
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.clusters import renumber_sorted_clusters
from censorsim.simulation.fixed_covariates import draw_training_rows
from censorsim.simulation.population import (
    SimulatedRows,
    broadcast_to_shape,
    draw_rows,
    evaluate_design_expression,
)

# Validation refuses a design below the first proportion. The second bounds every later loop, and
# is far enough below it that a validated design does not fail by chance.
MIN_SEEN_PROPORTION, MIN_SEEN_PROPORTION_IN_RUN = 0.01, 0.0005
MIN_EXPECTED_SEEN_ROWS = 20  # A proportion is tested once it implies this many rows seen.
SURPLUS_FACTOR = 1.1  # Draws beyond the expected need, so that one more round usually suffices.


def attach_entry(design: Design, rows: SimulatedRows, rng: Any, strict: bool) -> SimulatedRows:
    """Return `rows` with a draw of the key `entry`, on the scale of y."""
    assert design.entry is not None
    shape = rows.y.shape
    entry = evaluate_design_expression(ENTRY, design.entry, rows.variables, rng, shape, strict)
    if design.log:
        if strict and np.any(entry < 0):
            message = "under `log: true` it is on the scale of T and must be at least zero"
            raise DesignError(ENTRY, f"{message}, but it can be {np.min(entry):.4g}.")
        entry = np.log(entry)
    return replace(rows, entry=broadcast_to_shape(entry, shape))


def validate_seen_proportion(seen_count: int, drawn_count: int, strict: bool) -> None:
    """Raise `DesignError` if so few of the rows drawn are seen that drawing would barely end."""
    min_count = drawn_count * (MIN_SEEN_PROPORTION if strict else MIN_SEEN_PROPORTION_IN_RUN)
    if min_count >= MIN_EXPECTED_SEEN_ROWS and seen_count < min_count:
        raise DesignError(
            ENTRY,
            f"only {seen_count:,} of {drawn_count:,} simulated rows outlive their entry time, and "
            f"at least {MIN_SEEN_PROPORTION:.0%} must. Use earlier entry times.",
        )


def shuffle_rows(rows: SimulatedRows, rng: Any) -> SimulatedRows:
    """Put the clusters, or else the rows, of each replicate in a random order."""
    keys = rng.random(rows.y.shape)
    if rows.cluster is not None:
        keys = np.take_along_axis(keys, rows.cluster, axis=1)
    # Within a cluster too, since the last one may be cut short.
    order = np.lexsort([rng.random(rows.y.shape), keys], axis=1)
    return rows.take((np.arange(len(order))[:, None], order))


def count_candidate_rows(design: Design, missing_count: int, seen_proportion: float) -> int:
    """Return how many rows to draw for each replicate that lacks up to `missing_count` rows."""
    if design.depends_on_n:
        return design.n
    expected_count = SURPLUS_FACTOR * missing_count / max(seen_proportion, MIN_SEEN_PROPORTION)
    cluster_size = design.cluster_size or 1
    return cluster_size * math.ceil(min(expected_count, design.n) / cluster_size)


@np.errstate(all="ignore")
def draw_seen_rows(
    design: Design, rng: Any, replicate_count: int, supervisor: Supervisor, strict: bool = False
) -> SimulatedRows:
    """Draw `replicate_count` uncensored data sets of n rows that are seen.

    Under `entry`, each replicate keeps the first n seen rows of a sequence from the population.
    Clusters are drawn whole, and lose their unseen rows. Where a row's distribution can depend on
    its index, the sequence consists of shuffled data sets of n rows.

    Raises:
        DesignError: If almost no row is seen.
    """
    if design.entry is None:
        return draw_training_rows(design, rng, replicate_count, supervisor, strict)
    n, result = design.n, None
    kept_counts, used_counts = np.zeros((2, replicate_count), np.int64)
    seen_count = drawn_count = 0
    while (pending := np.flatnonzero(kept_counts < n)).size:
        missing_counts = n - kept_counts[pending, None]
        width = count_candidate_rows(design, missing_counts.max(), seen_count / (drawn_count or 1))
        rows = draw_rows(design, rng, (len(pending), width), supervisor, strict)
        rows = attach_entry(design, rows, rng, strict)
        rows = shuffle_rows(rows, rng) if design.depends_on_n else rows
        if rows.cluster is not None:  # Distinct from the codes of earlier rounds.
            rows = replace(rows, cluster=rows.cluster + drawn_count)
        is_seen = ~(rows.y <= rows.entry)  # NaN is kept, so that its replicate fails.
        ranks = is_seen.cumsum(axis=1, dtype=np.int32)
        seen_count, drawn_count = seen_count + ranks[:, -1].sum(), drawn_count + is_seen.size
        validate_seen_proportion(seen_count, drawn_count, strict)
        new_counts = np.minimum(ranks[:, -1], missing_counts[:, 0])
        sources = np.flatnonzero(is_seen & (ranks <= missing_counts))
        targets = ranks.take(sources) + (pending * n + kept_counts[pending] - 1).repeat(new_counts)
        result = result or rows.map_arrays(lambda a: np.empty((replicate_count, n), a.dtype))
        for target, source in zip(result.list_arrays(), rows.list_arrays(), strict=True):
            target.ravel()[targets] = source.take(sources)
        used_counts[pending] += np.minimum((ranks < missing_counts).sum(axis=1) + 1, width)
        kept_counts[pending] += new_counts
    assert result
    cluster = None if result.cluster is None else renumber_sorted_clusters(result.cluster)
    return replace(result, cluster=cluster, truncated=1 - n / used_counts)


def measure_from_entry(design: Design, rows: SimulatedRows) -> SimulatedRows:
    """Return `rows` with y replaced by the log of the time from entry to the event.

    It is not finite for an unseen row. Expressions still get the original y, as a variable.
    """
    assert rows.entry is not None
    if design.log:
        log_duration = rows.y + np.log(1 - np.exp(rows.entry - rows.y))
    else:
        log_duration = np.log(rows.y - rows.entry)
    return replace(rows, y=log_duration, variables=rows.variables | {"y": rows.y})


def measure_from_origin(design: Design, rows: SimulatedRows, follow_up: Response) -> Response:
    """Return the response of `rows`, given that of `measure_from_entry(design, rows)`."""
    assert rows.entry is not None
    z, censored = rows.y.copy(), np.flatnonzero(~follow_up.event)
    entry, duration = rows.entry.take(censored), np.exp(follow_up.z.take(censored))
    exit_times = np.log(np.exp(entry) + duration) if design.log else entry + duration
    if (is_absorbed := exit_times <= entry).any():  # The duration is below the rounding error.
        exit_times[is_absorbed] = np.nextafter(entry[is_absorbed], np.inf)
    z.ravel()[censored] = np.minimum(exit_times, z.take(censored))
    return Response(z, follow_up.event)
