"""A supervisor that runs user code in the calling process."""

import faulthandler
import math
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from censorsim.plugins import importing
from censorsim.plugins.code import Code
from censorsim.plugins.fingerprints import get_library_directories
from censorsim.plugins.python_host import Host
from censorsim.plugins.r_host import RHost
from censorsim.plugins.supervisor import Supervisor, TimeLimit


@contextmanager
def restore_global_generators() -> Iterator[None]:
    """Restore the state of Python's and NumPy's global generators, which a host seeds, on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


STDERR_DESCRIPTOR = 2  # `sys.stderr` may be a replacement that has no descriptor.


@contextmanager
def enable_timeout(limit: TimeLimit | None) -> Iterator[None]:
    """Print a traceback and exit the process if the block takes longer than `limit.seconds`."""
    if limit and limit.seconds < math.inf:
        faulthandler.dump_traceback_later(limit.seconds, file=STDERR_DESCRIPTOR, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


class InProcessSupervisor(Supervisor):
    """Runs user code in this process, where a debugger and the caller's objects are available.

    Args:
        function: A function or regressor class that was passed from Python. It serves every
            request, with no timeout, and the caller's warning, joblib and NumPy settings stay as
            they are. If it is None, as in `replay`, `inspect` imports each target, and a crash or
            a timeout prints a traceback and exits the process.

    Attributes:
        last_result: The last return value of `function`, such as a regressor instance.
    """

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.function = function
        self.last_result: Any = None
        self.hosts: dict[Code, Host] = {}
        self.import_directories: set[Path] = set()
        if function is None:
            self.initial_modules = set(sys.modules)
            self.library_directories = get_library_directories() | {importing.PACKAGE}
            faulthandler.enable(STDERR_DESCRIPTOR, all_threads=False)

    def call_function(self, *arguments: Any, **options: Any) -> Any:
        """Call `function`, and record its return value in `last_result`."""
        assert self.function is not None
        self.last_result = self.function(*arguments, **options)
        return self.last_result

    def remove_user_modules(self) -> None:
        """Unload the modules of earlier plug-ins, since the next one may reuse their names."""
        for name, module in sys.modules.copy().items():
            file = Path(str(getattr(module, "__dict__", {}).get("__file__")))
            is_library = any(map(file.is_relative_to, self.library_directories))
            is_shared = is_library or name in self.initial_modules
            if not is_shared and any(map(file.is_relative_to, self.import_directories)):
                del sys.modules[name]

    def inspect(self, code: Code) -> Code:
        """Create the host of `code`, and return `code` with the fingerprint of its source."""
        if self.function is not None:
            host = Host(self.call_function)
        else:
            self.remove_user_modules()
            self.import_directories.add(code.import_directory)
            host = RHost() if code.is_r else Host()
            code = replace(code, source_fingerprint=host.load(code))
        self.hosts[code] = host
        return code

    def dispatch_request(
        self, code: Code, request: str, limit: TimeLimit | None, arguments: dict[str, Any]
    ) -> Any:
        """Call the host's method `request` directly. `code` must come from `inspect`."""
        method = getattr(self.hosts[code], request)
        with restore_global_generators():
            if self.function is not None:
                return method(**arguments)
            # The floating-point error settings are those of a new process.
            with enable_timeout(limit), np.errstate(all="warn", under="ignore"):
                return method(**arguments)
