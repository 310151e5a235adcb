"""Splitting missing fits into tasks. Timings affect task size and order, but never a result.

All estimators and scenarios advance together, so that the proportion of finished fits is close to
the proportion of elapsed time, and the first tasks predict the remaining time.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from censorsim.execution.plan import Plan
from censorsim.execution.task import Task, TaskResult, find_block_end, runs_user_code
from censorsim.storage import ranges, writer
from censorsim.storage.manifest import Cell

# Target duration of a task, its lower bound near the end of a run, and its maximum result size.
TASK_SECONDS, LAST_TASK_SECONDS, TASK_BYTES = 0.5, 0.05, 4 << 20
# The same durations, for a task whose worker stores the fits in a file.
FILE_SECONDS, LAST_FILE_SECONDS = 2.0, 0.3
MIN_PROGRESS_STEPS = 50  # In a long run, for each estimator.

RangesByCell = dict[Cell, list[range]]


@dataclass
class CellGroup:
    """Cells of one scenario that share each draw of the data."""

    cells: list[Cell]
    replicates: list[range]  # Those not yet issued as tasks.
    cost: float  # Estimated seconds per replicate, without timing.
    replicate_count: int
    issued_count: int = 0
    finished_count: int = 0
    seconds: float = 0.0  # Total time of the finished replicates.
    # Measured in the latest task:
    seconds_per_replicate: float | None = None
    bytes_per_replicate: float | None = None

    @property
    def estimators(self) -> tuple[int, ...]:
        return tuple(cell.estimator for cell in self.cells)

    def estimate_remaining_seconds(self) -> float:
        """Extrapolate from this group's finished tasks. Returns 0 before the first one."""
        return (
            (self.replicate_count - self.finished_count)
            * self.seconds
            / max(self.finished_count, 1)
        )


@dataclass
class GroupQueue:
    """A heap of cell groups, ordered by (estimator indices, issued proportion, group index)."""

    heap: list[tuple[tuple[int, ...], float, int]] = field(default_factory=list)
    replicate_count: int = 0
    issued_count: int = 0


def group_cells(plan: Plan, requested: RangesByCell) -> list[CellGroup]:
    """Group the cells that have the same scenario and `requested` replicates.

    Each slow estimator gets a separate group. Of several cells with the same key and replicates,
    only the first is kept.
    """
    groups: dict[object, list[Cell]] = defaultdict(list)
    seen = set()
    for cell, replicates in requested.items():
        if (identity := (plan.manifest.get_key(cell), *replicates)) not in seen:
            seen.add(identity)
            slow_estimator = cell.estimator if plan.estimators[cell.estimator].is_slow else None
            groups[cell.scenario, slow_estimator, *replicates].append(cell)
    return [
        CellGroup(
            cells,
            [*requested[cells[0]]],
            sum(map(plan.estimate_cost, cells)),
            ranges.count_replicates(requested[cells[0]]),
        )
        for cells in groups.values()
    ]


class Scheduler:
    """Issues tasks for the `missing` fits, and sizes them from the timings of finished tasks.

    Args:
        plan: The plan that the cells refer to.
        missing: The replicates to compute, by cell.
        fit_seconds: The measured time per fit by estimator index, where it is known.
        can_store: Whether workers can write to the output directory.
    """

    def __init__(
        self, plan: Plan, missing: RangesByCell, fit_seconds: dict[int, float], can_store: bool
    ) -> None:
        self.plan, self.groups, self.can_store = plan, group_cells(plan, missing), can_store
        # Slow fits go first, so that the run does not end with one worker on one of them.
        self.groups.sort(
            key=lambda group: -group.cost if plan.estimators[group.estimators[0]].is_slow else 0
        )
        self.groups_by_keys = {
            tuple(map(plan.manifest.get_key, group.cells)): group for group in self.groups
        }
        # Both by estimator indices. Until a group is timed, it is assumed to have the same ratio of
        # time to cost as other groups with the same estimators.
        self.time_ratios: dict[tuple[int, ...], float] = {}
        self.untimed_costs: dict[tuple[int, ...], float] = defaultdict(float)
        for group in self.groups:
            seconds = fit_seconds.get(group.estimators[0], group.cost) + self.get_draw_seconds(
                group
            )
            self.time_ratios.setdefault(group.estimators, seconds / group.cost)
            self.untimed_costs[group.estimators] += group.cost * group.replicate_count
        self.spent_seconds = self.timed_remaining_seconds = 0.0
        self.fit_count = sum(len(group.cells) * group.replicate_count for group in self.groups)
        self.finished_fit_count = 0

    def get_draw_seconds(self, group: CellGroup) -> float:
        """Return the data function's time per replicate in the scenario of `group`."""
        return self.plan.draw_seconds[group.cells[0].scenario]

    def estimate_remaining_seconds(self) -> float:
        """Estimate the total worker time that the unfinished fits need."""
        return self.timed_remaining_seconds + sum(
            cost * self.time_ratios[estimators] for estimators, cost in self.untimed_costs.items()
        )

    def build_queues(self) -> list[GroupQueue]:
        """Return one queue for each set of built-in estimators, and one for all user estimators.

        User estimators run one after another, since each needs a separate process.
        """
        queues: dict[object, GroupQueue] = defaultdict(GroupQueue)
        for index, group in enumerate(self.groups):
            is_user_code = self.plan.estimators[group.estimators[0]].target
            queue = queues[None if is_user_code else group.estimators]
            heapq.heappush(queue.heap, (group.estimators, 0.0, index))
            queue.replicate_count += group.replicate_count
        return list(queues.values())

    def iter_tasks(self, worker_count: int) -> Iterator[Task]:
        """Yield tasks, each from the queue that has issued the smallest proportion of its work."""
        queues = self.build_queues()
        while queues := [queue for queue in queues if queue.heap]:
            queue = min(queues, key=lambda queue: queue.issued_count / queue.replicate_count)
            estimators, _, index = heapq.heappop(queue.heap)
            group = self.groups[index]
            span = group.replicates.pop(0)
            size = self.choose_task_size(group, span.start, queue, worker_count)
            task_range, remainder = span[:size], span[size:]
            group.replicates[:0] = [remainder] if remainder else []
            group.issued_count += len(task_range)
            queue.issued_count += len(task_range)
            if group.replicates:
                heapq.heappush(
                    queue.heap, (estimators, group.issued_count / group.replicate_count, index)
                )
            yield self.plan.build_task(group.cells, task_range)

    def choose_task_size(
        self, group: CellGroup, start: int, queue: GroupQueue, worker_count: int
    ) -> int:
        """Return the number of replicates for the task of `group` that begins at `start`."""
        scenario = self.plan.scenarios[group.cells[0].scenario]
        remaining_seconds = self.estimate_remaining_seconds()
        seconds_per_replicate = (
            group.seconds_per_replicate or group.cost * self.time_ratios[group.estimators]
        )
        bytes_per_replicate = group.bytes_per_replicate or 8 * len(group.cells) * (
            8 + 3 * len(scenario.columns)
        )

        def compute_size_limit(max_seconds: float, min_seconds: float, max_bytes: int) -> float:
            # Tasks get shorter near the end of the run.
            seconds = min(max_seconds, max(min_seconds, remaining_seconds / (4 * worker_count)))
            step = max(
                1 / MIN_PROGRESS_STEPS,
                TASK_SECONDS * worker_count / (self.spent_seconds + remaining_seconds),
            )
            return min(
                seconds / seconds_per_replicate,
                max_bytes / bytes_per_replicate,
                step * queue.replicate_count,
            )

        size = int(compute_size_limit(TASK_SECONDS, LAST_TASK_SECONDS, TASK_BYTES))
        if runs_user_code(scenario, self.plan.estimators[group.estimators[0]]):
            # Grow gradually, since user code can be slow in just one scenario.
            size = min(size, 8 * group.finished_count + 1)
            # Each task draws whole blocks, so use all of a block that is expensive to draw.
            if 2 * self.get_draw_seconds(group) > seconds_per_replicate:
                size = max(size, find_block_end(scenario, start) - start)
        elif self.can_store:
            file_task_size = compute_size_limit(FILE_SECONDS, LAST_FILE_SECONDS, writer.FILE_BYTES)
            size = (
                int(file_task_size)
                if file_task_size * bytes_per_replicate >= writer.FILE_BYTES / 2.5
                else size
            )
        if start + size > find_block_end(scenario, start):  # Extend to a block boundary.
            size = find_block_end(scenario, start + size - 1) - start
        return max(size, 1)

    def record_result(self, result: TaskResult) -> None:
        """Update the time and size estimates from a finished task."""
        group = self.groups_by_keys[tuple(batch.key for batch in result.batches)]
        replicate_count, seconds = len(result.batches[0].replicates), max(result.seconds, 1e-4)
        if not group.finished_count:
            self.untimed_costs[group.estimators] -= group.cost * group.replicate_count
        self.timed_remaining_seconds -= group.estimate_remaining_seconds()
        group.finished_count += replicate_count
        group.seconds += seconds
        self.timed_remaining_seconds += group.estimate_remaining_seconds()
        group.seconds_per_replicate = seconds / replicate_count
        group.bytes_per_replicate = result.byte_count / replicate_count
        self.time_ratios[group.estimators] = group.seconds / (group.finished_count * group.cost)
        self.spent_seconds += seconds
        self.finished_fit_count += replicate_count * len(group.cells)

    def get_progress(self) -> tuple[float, str]:
        """Return the estimated proportion of the total time that is spent, and a label."""
        proportion = self.spent_seconds / (
            self.spent_seconds + max(self.estimate_remaining_seconds(), 1e-9)
        )
        return proportion, f"{self.finished_fit_count:,} of {self.fit_count:,} fits"
