"""The location of the compiled-code cache. It is chosen without numba, before workers start."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

TEMPORARY_CACHE_VARIABLE = "CENSORSIM_SCRATCH_CACHE"
COMPLETE_MARKER = "complete"


def get_permanent_directory(name: str = "") -> Path:
    """Return the cache subdirectory `name`, which need not exist or be writable."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("NUMBA_CACHE_DIR") or cache_home, "censorsim", name)


def ensure_cache_directory(name: str = "") -> Path:
    """Create and return the cache subdirectory `name`, or a temporary one if it is not writable.

    A directory that `censorsim compile` has filled need not be writable.
    """
    directory = get_permanent_directory(name)
    if os.path.exists(directory / COMPLETE_MARKER):  # noqa: PTH110 (Path.exists can raise)
        return directory
    if temporary_root := os.environ.get(TEMPORARY_CACHE_VARIABLE):
        directory = Path(temporary_root, "censorsim", name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        # Compile for this run only. Workers inherit the directory through the environment.
        with suppress(OSError):  # With no writable directory, each process compiles for itself.
            os.environ[TEMPORARY_CACHE_VARIABLE] = temporary_root = tempfile.mkdtemp(
                prefix="censorsim-"
            )
            atexit.register(shutil.rmtree, temporary_root, ignore_errors=True)
            return Path(temporary_root, "censorsim", name)
    return directory
