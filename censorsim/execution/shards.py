"""Assigning fits to shards. The assignment depends on the study alone, never on a timing."""

import heapq
import math

from censorsim.execution.plan import Plan
from censorsim.execution.scheduler import RangesByCell, group_cells
from censorsim.storage import ranges

MIN_CHUNK_SECONDS = 0.2


def assign_shards(plan: Plan, shard_count: int) -> list[RangesByCell]:
    """Return the replicates of each of `shard_count` shards, by cell.

    Each cell group is split into equal chunks, which are assigned by descending cost to the
    least-loaded shards. A group's chunks go to different shards, so an inaccurate cost estimate
    affects only the remainders.
    """
    manifest = plan.manifest
    replicate_counts = [
        estimator.replicates or manifest.replicates for estimator in plan.estimators
    ]
    groups = group_cells(
        plan,
        {
            cell: [ranges.make_replicate_range(replicate_counts[cell.estimator])]
            for cell in manifest.list_cells()
        },
    )
    sizes = [ranges.count_replicates(group.replicates) for group in groups]
    chunk_counts = [
        min(shard_count, size, math.ceil(size * group.cost / MIN_CHUNK_SECONDS))
        for group, size in zip(groups, sizes, strict=True)
    ]
    if sum(chunk_counts) < 4 * shard_count:  # Give every shard work, even in a small study.
        chunk_counts = [min(shard_count, size) for size in sizes]

    def get_chunk_cost(index: int) -> tuple[float, str]:
        """Return the cost of one chunk of group `index`, and a key that breaks ties."""
        return sizes[index] * groups[index].cost / chunk_counts[index], min(
            map(manifest.get_key, groups[index].cells)
        )

    loads = [(0.0, shard) for shard in range(shard_count)]
    assignments: list[RangesByCell] = [{} for _ in range(shard_count)]
    for index in sorted(range(len(groups)), key=get_chunk_cost, reverse=True):
        selected_shards = [heapq.heappop(loads) for _ in range(chunk_counts[index])]
        boundaries = [
            1 + math.ceil(sizes[index] * chunk / chunk_counts[index])
            for chunk in range(chunk_counts[index] + 1)
        ]
        for (load, shard), start, stop in zip(
            selected_shards, boundaries, boundaries[1:], strict=False
        ):
            assignments[shard] |= {cell: [range(start, stop)] for cell in groups[index].cells}
            heapq.heappush(loads, (load + (stop - start) * groups[index].cost, shard))
    return [dict(sorted(assignment.items())) for assignment in assignments]
