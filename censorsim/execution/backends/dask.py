"""Submitting work to a Dask cluster, and detecting when the cluster can no longer run it."""

import hashlib
import logging
import operator
import pickle
import pkgutil
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from censorsim._utils.console import format_duration, print_notice
from censorsim.errors import CensorsimError, InputError

CONNECT_SECONDS, POLL_SECONDS, CLOSE_SECONDS = 10, 1, 3
NO_WORKER_TIMEOUT = "30 minutes"  # Unless Dask's `no-workers-timeout` is set.
RESUME_HINT = "Finished fits are stored: run the same command to resume."
VERSION_HINT = "Install the same versions everywhere, and restart the workers."


@cache
def get_versions() -> dict[str, str]:
    """Return the versions that results depend on, preferring loaded modules to installed ones."""
    source_hash = hashlib.sha256()
    for file in sorted(Path(__file__).parents[2].rglob("*.py")):
        source_hash.update(file.read_bytes())
    versions = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in ("numpy", "scipy", "numba"):
        versions[name] = getattr(sys.modules.get(name), "__version__", None) or version(name)
    return versions | {"censorsim source": source_hash.hexdigest()[:12]}


def call_if_versions_match(expected_versions: dict[str, str], pickled_call: bytes) -> Any:
    """Unpickle and make `pickled_call`, if this worker has the `expected_versions`.

    Every task checks its worker, so a worker that joins late is checked too.
    """
    for name, worker_version in get_versions().items():
        if worker_version != expected_versions.get(name):
            raise CensorsimError(
                f"A Dask worker on {socket.gethostname()} has {name} {worker_version}, and this "
                f"command has {expected_versions.get(name)}, so their numbers could differ. "
                f"{VERSION_HINT}"
            )
    function, arguments = pickle.loads(pickled_call)
    return function(*arguments)


class DaskCluster:
    """A connection to the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        try:
            import dask
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask: install censorsim with its [dask] extra."
            ) from None

        def read_timeout(setting: str, default: Any) -> float:
            return dask.utils.parse_timedelta(
                dask.config.get(f"distributed.{setting}", 0) or default
            )

        self.no_worker_timeout = read_timeout("scheduler.no-workers-timeout", NO_WORKER_TIMEOUT)
        self.response_timeout = read_timeout("comm.timeouts.connect", CONNECT_SECONDS)
        with ExitStack() as stack:
            # Dask logs a traceback for each lost connection, which is reported once instead.
            stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL + 1))
            try:
                self.client = distributed.Client(
                    address, timeout=CONNECT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise InputError(f"--scheduler {address}: cannot connect: {error}") from None
            self.stack = stack.pop_all()
        self.address, self.executor = address, self.client.get_executor(pure=False)
        # CancelledError is raised after a cluster restart.
        self.worker_loss_errors = (distributed.KilledWorker, CancelledError)
        self.thread_count, self.last_poll_time, self.is_lost = 0, 0.0, False
        self.empty_since: float | None = None

    def close(self, cleanup: Callable[..., None], *arguments: Any) -> None:
        """Call `cleanup(*arguments)` on every worker and disconnect, even if none responds."""
        with self.stack:
            if not self.is_lost:
                with suppress(Exception):
                    self.client.run(
                        cleanup, *arguments, on_error="ignore", callback_timeout=CLOSE_SECONDS
                    )
            with suppress(Exception):
                self.client.close(timeout=CLOSE_SECONDS)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Submit `function(*arguments)`, and return its future.

        Dask receives only names and bytes, since a task that cannot be unpickled kills its worker.
        """
        from dask.task_spec import Task

        entry = Task(None, pkgutil.resolve_name, f"{__name__}:{call_if_versions_match.__name__}")
        pickled_call = pickle.dumps((function, arguments))
        return self.executor.submit(operator.call, entry, get_versions(), pickled_call)

    def count_running_threads(self) -> int:
        """Return the number of active worker threads, or raise if the scheduler is unreachable."""
        with suppress(OSError, RuntimeError, CancelledError):
            if self.client.status == "running" and (scheduler := self.client.scheduler):
                # This excludes workers that are paused for lack of memory.
                request = scheduler.ncores_running
                return sum(
                    self.client.sync(request, callback_timeout=self.response_timeout).values()
                )
        self.is_lost = True
        raise CensorsimError(f"Lost the Dask scheduler at {self.address}. {RESUME_HINT}") from None

    def poll_thread_count(self) -> int:
        """Return the number of worker threads, querying at most once in POLL_SECONDS.

        Call this regularly while waiting, since Dask itself would wait indefinitely for a worker.

        Raises:
            CensorsimError: If there has been no worker for `no_worker_timeout` seconds.
        """
        if (now := time.monotonic()) - self.last_poll_time < POLL_SECONDS:
            return self.thread_count
        self.thread_count, self.last_poll_time = self.count_running_threads(), now
        if self.thread_count:
            self.empty_since = None
        elif self.empty_since is None:
            self.empty_since = now
            print_notice(
                f"Waiting up to {format_duration(self.no_worker_timeout)} for a Dask worker "
                f"at {self.address}."
            )
        elif now - self.empty_since > self.no_worker_timeout:
            raise self.build_no_worker_error()
        return self.thread_count

    def build_no_worker_error(self) -> CensorsimError:
        """Return the error for an expired `no_worker_timeout`."""
        return CensorsimError(
            f"The Dask cluster at {self.address} has had no worker for too long. {RESUME_HINT}"
        )

    def raise_if_cluster_error(self, error: Exception) -> None:
        """Raise a CensorsimError in place of `error` if the cluster caused it."""
        from distributed.scheduler import NoWorkerError

        if isinstance(error, CensorsimError):
            return
        self.count_running_threads()
        if isinstance(error, NoWorkerError):
            raise self.build_no_worker_error() from None
        if isinstance(error, ImportError):
            raise CensorsimError(
                f"A Dask worker cannot load this censorsim: {error}. {VERSION_HINT}"
            ) from None
