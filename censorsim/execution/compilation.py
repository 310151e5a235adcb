"""Compiling the kernels that are missing from the cache, on all workers at once."""

import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from censorsim._utils import console
from censorsim._utils.forking import open_executor
from censorsim.errors import CensorsimError, format_count
from censorsim.execution.backends.pool import POLL_SECONDS, WorkerPool
from censorsim.kernels import catalog
from censorsim.kernels.cache_directory import COMPLETE_MARKER, get_permanent_directory
from censorsim.plugins.supervisor import Supervisor


class KernelGroup(NamedTuple):
    """Kernels of one module. They call the same functions, so one process compiles them all."""

    line_count: int
    names: list[str]
    cache_directory: Path

    def count_cached(self) -> int:
        """Count the kernels that have been written, if this process can see the directory."""
        patterns = (f"{name.replace(':', '.')}-*.nbi" for name in self.names)
        return sum(any(self.cache_directory.glob(pattern)) for pattern in patterns)


def find_missing_groups(names: list[str], _: Supervisor | None = None) -> list[KernelGroup]:
    """Return the kernels among the sorted `names` that need compiling, the largest group first."""
    from censorsim.kernels.cache import get_cache_directory

    missing = itertools.filterfalse(catalog.is_compiled, names)
    groups = [[*group] for _, group in itertools.groupby(missing, lambda name: name.split(":")[0])]
    return sorted(
        (KernelGroup(catalog.count_source_lines(g), g, get_cache_directory()) for g in groups),
        reverse=True,
    )


def load_kernels(names: list[str], _: Supervisor | None = None) -> None:
    """Load the kernels `names` into this process, and compile those that are not in the cache."""
    for name in names:
        catalog.load_kernel(name)


def compile_group(group: KernelGroup, _: Supervisor | None = None) -> KernelGroup:
    """Compile the kernels of `group` without printing a notice, and return `group`."""
    with console.suppress_output():
        load_kernels(group.names)
    return group


def show_compilation(
    groups: list[KernelGroup], results: Iterable[KernelGroup | None], core_count: int
) -> None:
    """Show the progress while `results` yields each group that finishes, and None meanwhile."""
    kernel_count, finished = sum(len(group.names) for group in groups), []
    console.print_notice(
        f"Compiling {format_count(kernel_count, 'kernel')} for this machine, on "
        f"{format_count(min(core_count, len(groups)), 'core')}. Later runs reuse the code."
    )
    with console.show_progress(log_interval=4.0) as update_progress:
        for result in results:
            if result:
                finished.append(result)
            count = sum(len(g.names) if g in finished else g.count_cached() for g in groups)
            update_progress(count / kernel_count, f"{count} of {kernel_count} kernels")


def poll_futures(futures: list[Future[KernelGroup]]) -> Iterator[None]:
    """Yield every POLL_SECONDS until all `futures` are done, whether or not they succeed."""
    while wait(futures, POLL_SECONDS).not_done:
        yield None


def compile_missing_kernels(names: list[str], workers: WorkerPool) -> None:
    """Compile those of the sorted `names` that the workers' cache lacks, and show the progress."""
    fork_count = 1 if workers.executor else workers.count_forks()
    if fork_count > 1:
        # Forked processes save the imports, a tenth of the wait. What they fail to compile is
        # compiled in this process when it is called.
        if groups := find_missing_groups(names):
            with suppress(OSError), open_executor(min(fork_count, len(groups)), []) as executor:
                futures = [executor.submit(compile_group, group) for group in groups]
                show_compilation(groups, poll_futures(futures), fork_count)
    elif groups := workers.call(find_missing_groups, names):
        workers.scale_to_workload(math.inf, len(groups))
        show_compilation(groups, workers.map_unordered(compile_group, groups), workers.count)


def prepare_kernels(names: list[str], workers: WorkerPool) -> None:
    """Compile the missing kernels, and load `names` on one worker before any fit is timed."""
    compile_missing_kernels(names, workers)
    workers.call(load_kernels, names)


def compile_all_kernels(workers: WorkerPool) -> str:
    """Compile every kernel, mark the cache as complete, and return a message that says where it is.

    Raises:
        CensorsimError: If the cache is not writable.
    """
    from censorsim.kernels.cache import get_cache_directory

    directory, names = get_cache_directory(), sorted(catalog.read_catalog()["signatures"])
    advice = "Set NUMBA_CACHE_DIR to a writable directory with free space."
    if directory.parent != get_permanent_directory():
        raise CensorsimError(f"{get_permanent_directory()} is not writable. {advice}")
    compile_missing_kernels(names, workers)
    load_kernels(names)  # This replaces a corrupt file.
    if not all(catalog.import_kernel(name)._cache.list_files() for name in names):
        raise CensorsimError(f"The kernels could not be written to {directory}. {advice}")
    if not (marker := directory / COMPLETE_MARKER).exists():
        marker.touch()
    return f"The kernels of every estimator are compiled, in {directory}."
