"""Runs short tasks in forked processes, which start with the modules and data already loaded.

A `WorkerPool` process must import everything again, which takes longer than drawing a report.
"""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")
TaskRunner = Callable[[Callable[[], Any]], Any]

PR_SET_PDEATHSIG = 1
MAX_PROCESSES = 8  # Bounds the memory in use.
INHERITED_TASKS: list[Callable[[], Any]] = []  # Filled only in a forked process.


def can_fork() -> bool:
    """Whether forking is safe. macOS's system libraries, and other threads' locks, prevent it."""
    return sys.platform == "linux" and threading.active_count() == 1


def start_forked_process(tasks: Sequence[Callable[[], Any]], parent_pid: int) -> None:
    """Store `tasks`, and exit without a traceback on a signal or when `parent_pid` exits."""
    for signal_number in signal.valid_signals():
        if callable(signal.getsignal(signal_number)):
            signal.signal(signal_number, signal.SIG_DFL)
    # A thread that watched the parent would prevent this process from forking in turn.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:
        os._exit(1)
    INHERITED_TASKS[:] = tasks


def run_inherited_task(index: int) -> Any:
    """Return the result of task `index` in a forked process."""
    return INHERITED_TASKS[index]()


@contextmanager
def open_executor(process_count: int, tasks: Sequence[Callable[[], Any]]) -> Iterator[Executor]:
    """Yield an executor whose processes inherit `tasks`. An exception kills them at once."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    context, other_children = multiprocessing.get_context("fork"), multiprocessing.active_children()
    arguments = tasks, os.getpid()
    with ProcessPoolExecutor(process_count, context, start_forked_process, arguments) as executor:
        try:
            yield executor
        except BaseException:
            for child in set(multiprocessing.active_children()).difference(other_children):
                child.kill()
            raise


def run_tasks(tasks: Sequence[Callable[[], T]], jobs: int) -> list[T]:
    """Return the result of each task in order, using up to `jobs` processes where forking is safe.

    The tasks must have no side effects, and results that can be pickled. If a task raises an
    exception, or a process cannot start or is killed, all tasks run again in this process. An
    exception therefore reaches the caller with its original type and traceback.
    """
    process_count = min(jobs, len(tasks), MAX_PROCESSES)
    if process_count > 1 and can_fork():
        with suppress(Exception), open_executor(process_count, tasks) as executor:
            futures = [executor.submit(run_inherited_task, index) for index in range(len(tasks))]
            return [future.result() for future in futures]
    return [task() for task in tasks]


@contextmanager
def preload_modules(names: Iterable[str], jobs: int) -> Iterator[TaskRunner]:
    """Import the modules `names` in a forked process, while this process continues.

    Yields a function that runs one task in that process, and returns its result. The task must be
    picklable. As in `run_tasks`, it runs in this process after any failure, or if `jobs` is 1.
    """
    executor = None

    def run_task(task: Callable[[], T]) -> T:
        if executor:
            with suppress(Exception):
                return executor.submit(task).result()
        return task()

    def import_modules() -> None:
        for name in names:
            import_module(name)

    with ExitStack() as stack:
        if jobs > 1 and can_fork():
            with suppress(OSError, NotImplementedError):  # No processes or semaphores are left.
                executor = stack.enter_context(open_executor(1, [import_modules]))
                executor.submit(run_inherited_task, 0)
        yield run_task
