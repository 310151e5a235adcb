"""Management of the child processes that run user code.

A crash or a hang in a child fails one fit. The caller's modules, import path and random generators
are not affected.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from typing import Any

from censorsim._utils.process import KILLED, ONE_THREAD, start_watchdog
from censorsim.errors import CensorsimError, InputError
from censorsim.plugins.code import Code
from censorsim.plugins.fingerprints import Dependencies, build_changed_dependency_error

MAX_IDLE_PROCESSES = 8


class PluginProcessError(CensorsimError):
    """The child process exited or was killed before it replied."""


class PluginTimeoutError(PluginProcessError):
    """The child process exceeded its `TimeLimit`."""


class PluginKilledError(PluginProcessError):
    """The child process was killed externally, for example by the out-of-memory killer."""


@dataclass
class TimeLimit:
    """The wall-clock time that user code may take on one data set, summed over its calls."""

    seconds: float = math.inf
    elapsed_seconds: float = 0.0
    cpu_seconds: float = 0.0  # Reported only: the limit applies to `elapsed_seconds`.


def kill_process_group(
    process: "subprocess.Popen[bytes]", watchdog: "subprocess.Popen[bytes]"
) -> None:
    """Kill `process`, the processes that it started, and its `watchdog`."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with watchdog:
        watchdog.kill()
    process.wait()


class PluginProcess:
    """A child process that serves requests for one `Code`."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.dependencies: Dependencies = {}  # As of the child's last reply.
        self.connection, child_connection = Pipe()
        command = [sys.executable, "-P", "-m", "censorsim.plugins.child"]
        path = os.pathsep.join(filter(None, sys.path))
        with child_connection:
            # In a new session, Ctrl-C does not reach the child and look like a crash. Its standard
            # output goes to standard error, because the command's is reserved for tables.
            self.process = subprocess.Popen(
                [*command, str(child_connection.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[child_connection.fileno()],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        watchdog = start_watchdog(self.process.pid)
        self.close = weakref.finalize(self, kill_process_group, self.process, watchdog)

    def send_request(self, request: str, arguments: dict[str, Any], limit: TimeLimit) -> Any:
        """Return the child's result, and add the time taken to `limit.elapsed_seconds`.

        Raises:
            PluginProcessError: The child exited or timed out. It is closed.
            CensorsimError: The child replied with an error.
        """
        start_time = time.monotonic()
        deadline = start_time + limit.seconds - limit.elapsed_seconds
        try:
            self.connection.send((request, arguments))
            # The pipe stays open after a crash if a subprocess of the child is still running.
            while not self.connection.poll(min(0.5, max(deadline - time.monotonic(), 0))):
                if time.monotonic() >= deadline:
                    self.close()
                    raise PluginTimeoutError(f"timeout: took longer than {limit.seconds:g} s")
                if self.process.poll() is not None:
                    raise EOFError
            status, result, self.dependencies = self.connection.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            self.close()
            status = self.process.returncode
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            error_type = PluginKilledError if status in KILLED else PluginProcessError
            raise error_type(f"crashed its worker process: {cause}") from None
        limit.elapsed_seconds += time.monotonic() - start_time
        if status:
            raise InputError(result) if status == InputError.status else CensorsimError(result)
        return result


class Supervisor:
    """A pool of child processes. Each loads one `Code`, so module names cannot collide.

    Attributes:
        dependencies: For each `Code`, the union of what its child processes have reported.
        has_predictions: Whether user code has returned predictions for any request.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()  # A Dask worker runs tasks in threads.
        self.is_closed = False
        self.children: weakref.WeakSet[PluginProcess] = weakref.WeakSet()
        # A child that is evicted from the deque is killed by its finalizer.
        self.idle_children: deque[PluginProcess] = deque(maxlen=MAX_IDLE_PROCESSES)
        self.dependencies: dict[Code, Dependencies] = {}
        self.has_predictions = False

    def close(self) -> None:
        """Kill all child processes, and reject further requests."""
        with self.lock:
            self.is_closed = True
            for child in self.children:
                child.close()

    def acquire_process(self, code: Code) -> PluginProcess:
        """Return an idle child process for `code`, or start one and load `code` in it."""
        with self.lock:
            if self.is_closed:
                raise CensorsimError("The run has ended.")
            for child in self.idle_children:
                if child.code == code and child.process.poll() is None:
                    self.idle_children.remove(child)
                    return child
            self.children.add(child := PluginProcess(code))
        fingerprint = child.send_request("load", {"code": code}, TimeLimit())
        child.code = replace(code, source_fingerprint=fingerprint)
        self.merge_dependencies(child, {})
        return child

    def release_process(self, child: PluginProcess) -> None:
        """Make `child` available for later requests."""
        with self.lock:
            self.idle_children.append(child)

    def merge_dependencies(self, child: PluginProcess, previous: Dependencies) -> None:
        """Record the dependencies of `child`, and raise an error if a fingerprint has changed.

        A name in `previous` that `child` no longer reports is an output, and is removed.
        """
        if child.dependencies == previous:
            return
        with self.lock:
            outputs = previous.keys() - child.dependencies.keys()
            recorded = self.dependencies.get(child.code, {})
            for name, fingerprint in child.dependencies.items():
                if recorded.get(name, fingerprint) != fingerprint:
                    raise build_changed_dependency_error(name)
            inputs = {name: value for name, value in recorded.items() if name not in outputs}
            self.dependencies[child.code] = inputs | child.dependencies

    def get_dependencies(self, *codes: Code | None) -> Dependencies:
        """Return the files and packages that `codes` have used so far. None is skipped."""
        return {k: v for code in codes if code for k, v in self.dependencies.get(code, {}).items()}

    def close_idle_processes(self) -> None:
        """Kill the child processes that are not serving a request."""
        with self.lock:
            while self.idle_children:
                self.idle_children.pop().close()

    def inspect(self, code: Code) -> Code:
        """Import `code`, and return it with the fingerprint of its source."""
        self.release_process(child := self.acquire_process(code))
        return child.code

    def send_request(
        self, code: Code, request: str, limit: TimeLimit | None = None, **arguments: Any
    ) -> Any:
        """Call the method of `python_host.Host` named `request` for `code`. Return its result."""
        result = self.dispatch_request(code, request, limit, arguments)
        self.has_predictions |= bool(getattr(result, "predictions", None))
        return result

    def dispatch_request(
        self, code: Code, request: str, limit: TimeLimit | None, arguments: dict[str, Any]
    ) -> Any:
        """Run a request in a child process. A subclass may run it elsewhere."""
        child = self.acquire_process(code)
        previous = child.dependencies
        result = child.send_request(request, arguments, limit or TimeLimit())
        self.merge_dependencies(child, previous)
        self.release_process(child)
        return result
