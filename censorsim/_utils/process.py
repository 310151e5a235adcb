"""Settings for the command, its workers and their children. None is for a caller's own process."""

import atexit
import ctypes
import gc
import os
import signal
import subprocess
import threading
import time
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KILLED = (-signal.SIGKILL, -signal.SIGTERM)  # The statuses of a process ended from outside.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse a block's arrays for the next block, and not fault them in afresh.

    The values are the highest that it would reach by itself. Dask starts its workers with that
    adjustment switched off, which would triple the time of a linear fit.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 64 << 20)


def configure_memory() -> None:
    """Stop the garbage collector from scanning numba's many objects at import and at exit."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    keep_freed_memory()


def start_watchdog(process_group: int) -> "subprocess.Popen[bytes]":
    """Start a shell that kills `process_group` once this process has exited, even by SIGKILL.

    The shell blocks on a pipe that only this process holds open, so it needs no cooperation from
    the group, which may be inside compiled code. The caller must keep the returned object.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read line; kill -s KILL -- -{process_group}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def exit_with_parent(parent: int) -> None:
    """Set up a child process to exit when its parent terminates for any reason."""

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
