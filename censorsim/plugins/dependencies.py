"""Tracking of the files and packages that user code uses, through Python's audit events.

Files that the code writes, such as a log or the input of another program, are not dependencies.
Changes to dependencies that raise no audit event are detected by `execution/recomputation.py`.
"""

import fnmatch
import glob
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from censorsim import limits
from censorsim.errors import CensorsimError
from censorsim.plugins.code import Code
from censorsim.plugins.fingerprints import (
    Dependencies,
    Fingerprints,
    build_changed_dependency_error,
    get_library_directories,
    hash_file,
)

PACKAGE_DIRECTORY = Path(__file__).parent.parent
SYSTEM_DIRECTORIES = (
    *("/proc", "/sys", "/etc", "/run"),
    *("/bin", "/lib", "/usr/bin", "/usr/lib", "/usr/share"),
)
WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT
CLOCK_TICK_NS = 20_000_000  # The maximum lag of a file's timestamp behind the clock.


class TrackedFile(NamedTuple):
    """A file as it was when the code first read it."""

    name: str  # The dependency name. See `fingerprints`.
    fingerprint: str
    metadata: tuple[int, ...]  # While this is unchanged, the file is not hashed again.


def read_file_metadata(path: Path) -> tuple[int, ...]:
    """Return the ctime, mtime, size and inode of `path`, or () if they are unavailable."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
    return ()


def as_prefixes(directories: Iterable[Path | str]) -> tuple[str, ...]:
    """Return `directories` with trailing separators, for `str.startswith`."""
    return tuple(os.path.join(directory, "") for directory in directories)  # noqa: PTH118


class DependencyTracker:
    """Records the dependencies of one `Code`. Each request ends with `finish_request`."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.fingerprints = Fingerprints(code.study_directory)
        self.study_directory = self.fingerprints.study_directory
        self.initial_directory = Path.cwd()
        import_directory = code.import_directory
        site_directories = {
            entry
            for entry in map(Path, self.fingerprints.import_path)
            if entry not in (self.study_directory, import_directory)
            and any(entry.glob("*.dist-info"))
        }
        self.library_prefixes = as_prefixes(get_library_directories() | site_directories)
        system_directories = [
            *map(Path, SYSTEM_DIRECTORIES),
            Path("~/.cache").expanduser(),
            Path(sys.prefix, "bin"),
        ]
        system_directories = [
            path for path in system_directories if not import_directory.is_relative_to(path)
        ]
        self.ignored_prefixes = self.library_prefixes + as_prefixes(
            [*system_directories, PACKAGE_DIRECTORY]
        )
        self.files: dict[Path, TrackedFile] = {}
        self.outputs: set[Path] = set()
        self.patterns: Dependencies = {}
        self.packages: Dependencies = {}
        self.modules = {name for name in sys.modules if name != "numpy"}
        self.thread_state = threading.local()  # While `is_paused`, audit events are ignored.
        self.begin_request()
        self.add_declared_dependencies(code.depends)
        self.declared_files = set(self.files)

    def begin_request(self) -> None:
        """Reset the records of the files that the current request opens and writes."""
        self.request_start_ns = time.time_ns() - CLOCK_TICK_NS
        self.opened: set[Path] = set()
        self.first_opened: set[Path] = set()
        self.written: set[Path] = set()

    def install_audit_hook(self) -> None:
        """Start tracking this process. An audit hook cannot be removed."""
        handlers: dict[str, Callable[..., None]] = {
            "open": self.handle_open,
            "import": lambda _, compiled_file, *__: self.record_read_if_present(compiled_file),
            "ctypes.dlopen": self.record_read_if_present,
            "os.rename": lambda old, new, *_: self.record_write(old, new),
            "os.remove": lambda path, _: self.record_write(path),
            "tempfile.mkdtemp": self.record_write,
        }

        def handle_audit_event(event: str, arguments: tuple) -> None:
            if event in handlers and not getattr(self.thread_state, "is_paused", False):
                self.thread_state.is_paused = True
                try:
                    handlers[event](*arguments)
                finally:
                    self.thread_state.is_paused = False

        sys.addaudithook(handle_audit_event)

    def resolve_tracked_path(self, raw_path: Any) -> Path | None:
        """Return `raw_path` as an absolute path, or None if it is a descriptor or is ignored."""
        if raw_path is None or isinstance(raw_path, int):
            return None
        path = os.path.abspath(os.fsdecode(raw_path))  # noqa: PTH100
        return None if f"{path}/".startswith(self.ignored_prefixes) or "\0" in path else Path(path)

    def is_output(self, path: Path) -> bool:
        """Return whether the code has written `path` or one of its parent directories."""
        return not self.outputs.isdisjoint((path, *path.parents))

    def record_write(self, *raw_paths: Any) -> None:
        """Record `raw_paths` as outputs, which are not dependencies."""
        for path in filter(None, map(self.resolve_tracked_path, raw_paths)):
            self.outputs.add(path)
            self.written.add(path)
            self.files.pop(path, None)

    def record_read(self, raw_path: Any) -> None:
        """Record `raw_path` as a dependency. A missing file counts, since it may appear later."""
        if (
            not (path := self.resolve_tracked_path(raw_path))
            or path in self.opened
            or self.is_output(path)
        ):
            return
        if (metadata := read_file_metadata(path)) and not os.path.isfile(path):  # noqa: PTH113
            return
        self.opened.add(path)
        if path not in self.files:
            is_relative = not os.path.isabs(raw_path) and Path.cwd() == self.initial_directory  # noqa: PTH117
            name = (
                f"here {os.path.relpath(path)}"
                if is_relative
                else self.fingerprints.build_file_dependency_name(path)
            )
            self.files[path] = TrackedFile(name, hash_file(path), metadata)
            self.first_opened.add(path)

    def record_read_if_present(self, raw_path: Any) -> None:
        """Record `raw_path` as a dependency only if it is an existing file."""
        if self.resolve_tracked_path(raw_path) and os.path.isfile(raw_path):  # noqa: PTH113
            self.record_read(raw_path)

    def handle_open(self, raw_path: Any, mode: str | None, flags: int) -> None:
        """Handle the audit event `open`, whose `mode` is None for `os.open`."""
        if not (path := self.resolve_tracked_path(raw_path)):
            return
        if flags & WRITE_FLAGS:
            self.record_write(raw_path)
        elif path.parent.name == "__pycache__":
            if path.suffix == ".pyc":  # Python then reads the source, and never stale bytecode.
                raise FileNotFoundError(path)
        else:
            (self.record_read if mode else self.record_read_if_present)(raw_path)

    def handle_r_event(self, event: str, names: list[str]) -> None:
        """Record the packages or files in `names`, as reported by host.R.

        `event` is "packages", "read", "write", or "touch" for a file opened in an unknown mode.
        """
        if event == "packages":
            for package in names:
                if (name := f"R {package}") not in self.packages:
                    self.packages[name] = self.fingerprints.compute_r_package_fingerprint(package)
        else:
            handlers = {
                "read": self.record_read,
                "touch": self.record_read_if_present,
                "write": self.record_write,
            }
            for path in names:
                handlers[event](path)

    def add_declared_dependencies(self, patterns: Iterable[str]) -> None:
        """Record the entries of `depends`. A directory includes all the files below it."""
        for pattern in patterns:
            full_pattern = f"{pattern}/**" if (self.study_directory / pattern).is_dir() else pattern
            self.patterns[f"pattern {full_pattern}"] = self.fingerprints.hash_pattern(full_pattern)
            matches = glob.glob(full_pattern, root_dir=self.study_directory, recursive=True)  # noqa: PTH207
            for match in [pattern, *matches]:
                if (path := Path(os.path.normpath(self.study_directory / match))).is_file():
                    self.files[path] = TrackedFile(
                        self.fingerprints.build_file_dependency_name(path), hash_file(path), ()
                    )

    def check_files(self) -> None:
        """Reclassify new outputs, and raise an error if a dependency's content has changed."""
        for path in (self.opened | self.declared_files) & self.files.keys():
            tracked, metadata = self.files[path], read_file_metadata(path)
            # Another program, or compiled code, wrote it during the request that first read it.
            is_new = path in self.first_opened and path not in self.declared_files
            if is_new and (metadata != tracked.metadata or metadata[:1] > (self.request_start_ns,)):
                self.record_write(path)
            elif metadata != tracked.metadata:
                if hash_file(path) != tracked.fingerprint:
                    raise build_changed_dependency_error(tracked.name)
                self.files[path] = tracked._replace(metadata=metadata)
        for path in self.written:
            relative_name = f"pattern {os.path.relpath(path, self.study_directory)}"
            for name in [name for name in self.patterns if fnmatch.fnmatch(relative_name, name)]:
                self.patterns[name] = ""  # It matches the code's own output.
            if not os.path.lexists(path):
                self.outputs.discard(path)

    def record_packages(self) -> None:
        """Record the installed packages of the modules imported since the last call."""
        packages = set()
        for name in sys.modules.keys() - self.modules:
            self.modules.add(name)
            file = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
            if prefixes := [
                directory for directory in self.library_prefixes if file.startswith(directory)
            ]:
                packages.add(re.split(r"[./]", file[max(map(len, prefixes)) :])[0])
        for package in packages - sys.stdlib_module_names - {"censorsim"}:
            is_standard_library = not package.isidentifier() or package.startswith("_sysconfigdata")
            if not is_standard_library and (name := f"package {package}") not in self.packages:
                self.packages[name] = self.fingerprints.compute_package_fingerprint(package)

    def finish_request(self) -> Dependencies:
        """Check the files and modules of the current request. Return all dependencies so far."""
        self.thread_state.is_paused = True
        try:
            self.check_files()
            self.record_packages()
        finally:
            self.thread_state.is_paused = False
        if len(self.files) > limits.MAX_TRACKED_FILES:
            raise CensorsimError(f"The code reads more than {limits.MAX_TRACKED_FILES:,} files.")
        files = {tracked.name: tracked.fingerprint for tracked in self.files.values()}
        patterns = {name: fingerprint for name, fingerprint in self.patterns.items() if fingerprint}
        return files | patterns | self.packages
