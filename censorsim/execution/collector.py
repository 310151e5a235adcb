"""Collecting task results into the store, with transient failures recorded separately."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from censorsim.errors import CensorsimError
from censorsim.execution import entry_points
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.invalidation import DependencyVersionChecker
from censorsim.execution.task import Task, TaskOutputFile, TaskResult, runs_user_code
from censorsim.plugins.fingerprints import Fingerprints
from censorsim.storage import ranges, writer
from censorsim.storage.columns import Batch
from censorsim.storage.fit_versions import TRANSIENT_ATTEMPT, format_stored_key
from censorsim.storage.reader import Store
from censorsim.storage.writer import Writer

FAILURE_STREAK_LIMIT = 10


class ResultCollector:
    """Checks the results of tasks and writes their fits to `store`.

    Consecutive failures of user code are buffered. After FAILURE_STREAK_LIMIT of them, the code
    must repeat a fit that once succeeded. If it cannot, its environment has broken, and the
    failures are recorded as transient instead of counting against the estimator.
    """

    def __init__(self, store: Store, fingerprints: Fingerprints, workers: WorkerPool) -> None:
        self.store, self.workers, self.writer = store, workers, Writer(store.directory)
        self.version_checker, self.result_count = DependencyVersionChecker(fingerprints), 0
        self.assigned_paths: list[Path] = []
        workers.stack.callback(self.remove_partial_files)
        # Both by estimator name.
        self.successful_tasks: dict[str, Task] = {}
        self.failure_streaks: dict[str, list[Batch]] = defaultdict(list)
        # By fit key, the replicates that are left for the next run.
        self.transient_failures: dict[str, list[range]] = defaultdict(list)

    def assign_output_file(self, task: Task) -> Task:
        """Return `task` with an output file, if a local worker may store its fits directly.

        That is so for fits without user code, which need no checks.
        """
        if runs_user_code(task.scenario, task.estimators[0]) or not self.workers.is_local:
            return task
        self.assigned_paths.append(path := writer.make_file_path(self.store.directory))
        return replace(
            task, output_file=TaskOutputFile(path, self.store.attempt, writer.FILE_BYTES // 3)
        )

    def remove_partial_files(self) -> None:
        """Delete the files that workers were writing when they were stopped."""
        with suppress(OSError):
            existing_paths = set(self.store.directory.iterdir())
            for path in existing_paths.intersection(
                map(writer.get_partial_path, self.assigned_paths)
            ):
                path.unlink()

    def collect_result(self, result: TaskResult) -> None:
        """Consume the batches of `result`, and add those that the worker has not stored."""
        self.result_count += 1
        while result.batches:  # On Dask, a reference cycle keeps `result` itself alive.
            batch = result.batches.pop(0)
            if not result.is_stored:
                self.add_batch(batch)

    def add_batch(self, batch: Batch) -> None:
        """Write `batch`, but buffer the trailing failures of user code as part of a streak."""
        self.version_checker.check(batch.dependencies)
        if batch.estimator not in self.successful_tasks:
            self.write_batch(batch)
            return
        failures = batch.columns.get("failure")
        success_indices = np.flatnonzero(np.equal(failures, None)) if failures is not None else [-1]  # type: ignore[call-overload]
        streak_start = (
            batch.replicates[success_indices[-1]] + 1
            if len(success_indices)
            else batch.replicates.start
        )
        if len(success_indices):
            self.flush_streak(batch.estimator)
            self.write_batch(batch.select_replicates(range(batch.replicates.start, streak_start)))
        if failed := range(streak_start, batch.replicates.stop):
            streak = self.failure_streaks[batch.estimator]
            streak.append(batch.select_replicates(failed))
            if ranges.count_replicates(part.replicates for part in streak) >= FAILURE_STREAK_LIMIT:
                self.check_streak(batch.estimator)

    def write_batch(self, batch: Batch) -> None:
        """Pass `batch` to the writer, with its transient failures under a separate key."""
        transient_ranges = ranges.merge_ranges(
            range(replicate, replicate + 1)
            for replicate in batch.transient_failures
            if replicate in batch.replicates
        )
        self.transient_failures[batch.key] += transient_ranges
        final_ranges = ranges.find_missing_ranges(batch.replicates, transient_ranges)
        for attempt, spans in (
            (self.store.attempt, final_ranges),
            (TRANSIENT_ATTEMPT, transient_ranges),
        ):
            key = format_stored_key(batch.key, batch.dependencies, attempt)
            for span in spans:
                self.writer.add(replace(batch.select_replicates(span), key=key))

    def flush_streak(self, estimator_name: str) -> None:
        """Write the estimator's buffered failures unchanged."""
        for batch in self.failure_streaks.pop(estimator_name, ()):
            self.write_batch(batch)

    def check_streak(self, estimator_name: str) -> None:
        """Repeat a successful fit to decide whether the buffered failures are transient.

        Raises:
            CensorsimError: If that fit now fails.
        """
        result = self.workers.call(entry_points.execute_task, self.successful_tasks[estimator_name])
        self.version_checker.check(result.batches[0].dependencies)
        if not result.first_failure:
            self.flush_streak(estimator_name)
            return
        for batch in self.failure_streaks.pop(estimator_name):
            self.write_batch(replace(batch, transient_failures=frozenset(batch.replicates)))
        failure = result.first_failure[1]
        raise CensorsimError(
            f"{estimator_name} has begun to fail, even on a data set that it fitted before. These "
            "failures are recorded as transient, and the next run retries them.\n"
            f"{failure.traceback.rstrip() or failure.reason}"
        )

    def finish(self) -> None:
        """Check every remaining streak, since even a short one may be the start of a long one."""
        for estimator_name in list(self.failure_streaks):
            self.check_streak(estimator_name)
