"""Entry point of a child process, which loads one `Code` and serves requests for it."""

import ctypes
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from censorsim._utils.process import exit_with_parent
from censorsim.errors import CensorsimError
from censorsim.plugins.code import Code
from censorsim.plugins.dependencies import DependencyTracker
from censorsim.plugins.fingerprints import Dependencies
from censorsim.plugins.path_hints import add_path_hints, append_path_hint
from censorsim.plugins.python_host import Host
from censorsim.plugins.r_host import RHost

PR_SET_PDEATHSIG = 1


def handle_request(
    request: str, arguments: dict[str, Any], host: Host, tracker: DependencyTracker
) -> tuple[int, Any, Dependencies]:
    """Return (0, result, all dependencies so far), or (exit status, message, {}) on an error."""
    try:
        result = getattr(host, request)(**arguments)
        add_path_hints(result, tracker.code)
        return 0, result, tracker.finish_request()
    except CensorsimError as error:
        return error.status, append_path_hint(str(error), tracker.code), {}
    except Exception:
        return 1, traceback.format_exc(), {}
    finally:
        host.exit_if_forked()


def serve(connection: Connection, parent_pid: int) -> None:
    """Serve requests until `connection` closes. The first request must be `load`."""
    if sys.platform == "linux":  # This works even if user code never releases the GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    exit_with_parent(parent_pid)
    os.set_inheritable(connection.fileno(), False)
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):
        request, arguments = connection.recv()
        code: Code = arguments["code"]
        with suppress(OSError):  # A Dask worker may lack the directory, and not need it.
            os.chdir(code.working_directory)
        tracker = DependencyTracker(code)
        host = RHost(tracker) if code.is_r else Host()
        if not code.is_r:
            tracker.install_audit_hook()
        while True:
            connection.send(handle_request(request, arguments, host, tracker))
            request, arguments = connection.recv()
            tracker.begin_request()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
