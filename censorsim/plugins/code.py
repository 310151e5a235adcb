"""References to user code."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from censorsim._utils.files import compute_digest

R_SUFFIXES = (".R", ".r")
SOURCE_SUFFIXES = (".py", *R_SUFFIXES)
IN_MEMORY_MODULE = "from_python"  # The module name in the target of a function from Python.


@dataclass(frozen=True)
class Code:
    """A user's function or class, and what a worker needs to load it.

    Attributes:
        target: "file.py:name", "file.R:name" or "package.module:name".
        study_directory: The directory that `target` and `depends` are relative to.
        depends: Additional files, directories or patterns to fingerprint.
        working_directory: The directory in which the code runs, on any worker.
        source_fingerprint: The fingerprint of its file, once inspected, or of `pickled`.
        pickled: The serialized function, if it was passed from Python.
    """

    target: str
    study_directory: Path
    depends: tuple[str, ...] = ()
    working_directory: Path = field(default_factory=Path.cwd)
    source_fingerprint: str = ""
    pickled: bytes = field(default=b"", compare=False, repr=False)

    def attach_pickled_function(self, functions: Mapping[str, Any]) -> "Code":
        """Return a copy with the `PickledFunction` at `functions[target]`, if there is one."""
        if function := functions.get(self.target):
            return replace(self, pickled=function.content, source_fingerprint=function.fingerprint)
        return self

    @property
    def location(self) -> str:
        """The file or module part of `target`."""
        return self.target.rpartition(":")[0]

    @property
    def name(self) -> str:
        return self.target.rpartition(":")[2]

    @property
    def file(self) -> Path | None:
        """The absolute path of the source file, or None for a module."""
        if not self.location.endswith(SOURCE_SUFFIXES):
            return None
        return (self.study_directory / self.location).resolve()

    @property
    def is_r(self) -> bool:
        return self.location.endswith(R_SUFFIXES)

    @property
    def import_directory(self) -> Path:
        """The directory that is added to `sys.path` for this code."""
        return self.file.parent if self.file else self.study_directory.resolve()

    @property
    def fingerprint(self) -> str:
        """The code's part of a cache key, which does not change when the study is moved.

        The code's other dependencies are stored with its fits.
        """
        return compute_digest(
            os.path.normpath(self.location),
            self.name,
            self.source_fingerprint,
            sorted(self.depends),
        )
