"""The worker pool, which runs functions in this process, on local workers, or on a Dask cluster."""

import os
import signal
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import islice
from typing import Any, Self

from censorsim._utils import console, forking, process
from censorsim.errors import CensorsimError, format_count
from censorsim.execution import memory
from censorsim.execution.backends.dask import DaskCluster
from censorsim.kernels.cache_directory import ensure_cache_directory
from censorsim.plugins.supervisor import Supervisor

POLL_SECONDS, WORKER_START_SECONDS = 0.2, 0.5
SUPERVISORS: dict[str, Supervisor] = {}  # In a worker process, by run ID.
CORE_COUNT_VARIABLES = (
    "SLURM_CPUS_PER_TASK",  # Set only by `-c`.
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",  # Grid Engine
    "NCPUS",  # PBS Pro
    "PBS_NUM_PPN",  # Torque
    "LSB_DJOB_NUMPROC",  # LSF
)

# Must be defined at module level, since it is pickled by name.
WorkerFunction = Callable[[Any, Supervisor], Any]


class WorkerLostError(CensorsimError):
    """A worker was killed externally. Its fits are still missing, and do not count as failed."""


def count_usable_cores() -> int:
    """Return the cores allocated by a batch system, or else those within affinity and cgroups."""
    for name in CORE_COUNT_VARIABLES:
        value = os.environ.get(name, "")
        if value.isdecimal() and int(value):
            return int(value)
    import joblib

    return joblib.cpu_count()


def call_in_worker(function: WorkerFunction, item: Any, run_id: str) -> Any:
    """Call `function` on `item` in a worker process, with the supervisor of run `run_id`."""
    process.keep_freed_memory()
    return function(item, SUPERVISORS.setdefault(run_id, Supervisor()))


def start_worker(parent_pid: int) -> None:
    """Initialise a local worker process, which exits when `parent_pid` does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and stops its workers.
    process.exit_with_parent(parent_pid)
    process.configure_memory()
    import censorsim.execution.task_runner  # noqa: F401


def close_run(run_id: str) -> None:
    """Close the supervisor of `run_id` in a Dask worker.

    A closed supervisor stays registered, so that a task that is still queued cannot start a plug-in
    process.
    """
    (closed := Supervisor()).close()
    previous, SUPERVISORS[run_id] = SUPERVISORS.get(run_id, closed), closed
    previous.close()


class WorkerPool:
    """The workers of one run, which start when there is enough work and stop with the run.

    Args:
        jobs: The maximum number of local workers. Defaults to the usable cores.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        allow_fork: Whether planning may fork this process, which a library's caller may not expect.
    """

    def __init__(
        self, jobs: int | None = None, scheduler: str | None = None, allow_fork: bool = False
    ) -> None:
        ensure_cache_directory()  # Chosen now, so that every child process inherits it.
        self.jobs, self.count, self.allow_fork = jobs, 1, allow_fork
        self.run_id, self.stack = uuid.uuid4().hex, ExitStack()
        self.supervisor = Supervisor()
        self.stack.callback(self.supervisor.close)
        # In-process work runs in a thread, so that the main thread can save and stop at any time.
        self.thread = ThreadPoolExecutor(1)
        self.stack.callback(self.thread.shutdown, wait=False, cancel_futures=True)
        self.executor: Any = None
        self.bytes_per_worker = memory.WORKER_BYTES
        self.cluster = DaskCluster(scheduler) if scheduler else None
        if self.cluster:
            self.stack.callback(self.cluster.close, close_run, self.run_id)
            self.executor = self.cluster
        self.is_local = not scheduler

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_executor()
        self.stack.close()

    def stop_executor(self) -> None:
        """Kill the local worker processes, so that further work runs in this process."""
        if self.is_local and self.executor:
            self.executor.shutdown(kill_workers=True)
            self.executor, self.count = None, 1

    def limit_to_memory(self, count: int) -> int:
        """Return `count` limited to the workers that fit in memory, and lower `jobs` to match."""
        # The memory that running workers already use must not be counted twice.
        started_count = self.count if self.executor else 0
        free_bytes = max(memory.get_free_bytes() + started_count * memory.WORKER_BYTES, 0)
        max_count = max(1, int(free_bytes / self.bytes_per_worker))
        if max_count < count:
            self.jobs = max_count
            console.print_notice(
                f"Using {format_count(max_count, 'worker')}, not {count}: each needs about "
                f"{self.bytes_per_worker / 1e9:.2g} GB of memory, "
                f"and {free_bytes / 1e9:.2g} GB is free."
            )
        return min(count, max_count)

    def scale_to_workload(self, seconds: float, max_task_count: int) -> None:
        """Start local workers for `seconds` of work that splits into `max_task_count` tasks.

        Each worker must have at least WORKER_START_SECONDS of work.
        """
        count = int(min(max_task_count, seconds / WORKER_START_SECONDS))
        if not self.is_local or count < 2:
            return
        from joblib.externals.loky import ProcessPoolExecutor  # A short run need not load it.

        self.jobs = self.jobs or count_usable_cores()
        if (count := min(count, self.jobs)) > 1:
            count = self.limit_to_memory(count)
        if self.count > self.jobs:
            self.stop_executor()
        if count > self.count:
            self.stop_executor()
            self.supervisor.close_idle_processes()  # Each worker starts separate ones.
            options = {"initializer": start_worker, "initargs": (os.getpid(),)}
            self.executor = ProcessPoolExecutor(count, env=process.ONE_THREAD, **options)
            self.count = count

    def count_forks(self) -> int:
        """Return the number of processes that `forking.run_tasks` may use now."""
        if not (self.allow_fork and forking.can_fork()):
            return 1
        return min(self.jobs or count_usable_cores(), forking.MAX_PROCESSES)

    def submit(self, function: WorkerFunction, item: Any) -> Future[Any]:
        """Submit `function(item, supervisor)`, and return its future."""
        if self.executor:
            return self.executor.submit(call_in_worker, function, item, self.run_id)
        return self.thread.submit(function, item, self.supervisor)

    def call(self, function: WorkerFunction, item: Any) -> Any:
        """Run `function(item, supervisor)` on one worker, and return its result."""
        return [*self.map_unordered(function, [item])][-1]

    def broadcast(self, function: WorkerFunction, item: Any) -> Any:
        """Submit one call of `function` per local worker, and return one of the results.

        Without local workers, the call is made in this process.
        """
        if not (self.is_local and self.executor):
            return function(item, self.supervisor)
        return [*filter(None, self.map_unordered(function, [item] * self.count))].pop()

    def map_unordered(self, function: WorkerFunction, items: Iterable[Any]) -> Iterator[Any]:
        """Yield `function(item, supervisor)` for each of `items`, in order of completion.

        None is yielded every POLL_SECONDS while no call finishes. Items are consumed only as
        results are, so a slow disk applies backpressure to the workers.

        Raises:
            WorkerLostError: If a worker was killed.
        """
        items, pending = iter(items), set[Future[Any]]()
        try:
            while True:
                submit_count = max(0, 2 * self.count + 1 - len(pending))
                pending |= {self.submit(function, item) for item in islice(items, submit_count)}
                if not pending:
                    return
                if self.cluster:
                    self.count = max(1, self.cluster.poll_thread_count())
                finished, pending = wait(pending, POLL_SECONDS, FIRST_COMPLETED)
                yield from [future.result() for future in finished] or [None]
        except Exception as error:
            if self.cluster:
                self.cluster.raise_if_cluster_error(error)
            loss_errors = self.cluster.worker_loss_errors if self.cluster else BrokenExecutor
            if not isinstance(error, loss_errors):
                raise
            for future in pending if self.cluster else ():
                future.cancel()
            self.stop_executor()
            raise WorkerLostError(
                "A worker process was killed, perhaps for lack of memory."
            ) from None
