"""Names and content fingerprints of the dependencies of user code.

A name is a kind and a location. Names are stored with the fits, and stay valid if the study moves:

    file prior.csv          relative to the study directory
    file ../lib/a.py        the same, with the absolute path on a second line
    here prior.csv          relative to the working directory
    pattern lib/*.R         the list of files that match an entry of `depends`
    package scipy           an installed Python package, by the name that imports it
    R survival              an installed R package
    processor znver3 1a2b   the CPU model that computed the fits; its fingerprint is always empty

The fingerprint of a dependency that does not exist is empty.
"""

import glob
import hashlib
import os
import re
import site
import subprocess
import sys
import sysconfig
from contextlib import suppress
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from censorsim._utils.files import compute_digest
from censorsim.errors import CensorsimError

Dependencies = dict[str, str]  # Fingerprints by dependency name.


def describe_dependency(name: str) -> str:
    """Return the dependency `name` as a phrase for messages."""
    kind, _, location = name.partition("\n")[0].partition(" ")
    prefixes = {"package": "the package ", "R": "the R package ", "pattern": "the set of files "}
    return prefixes.get(kind, "") + location


def build_changed_dependency_error(name: str) -> CensorsimError:
    """Return the error for the dependency `name` having two fingerprints in one run."""
    return CensorsimError(
        f"{describe_dependency(name)} changed during the run, or differs between machines. "
        "No fit mixes the two versions. Run again to use the current one."
    )


def hash_file(path: Path) -> str:
    """Return the first 16 hex digits of the file's SHA-256, or "" if it cannot be read."""
    with suppress(OSError), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    return ""


def get_library_directories() -> set[Path]:
    """Return the standard library and site-packages directories, as listed and as resolved."""
    directories = [
        sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")
    ]
    directories += [*site.getsitepackages(), site.getusersitepackages()]
    return {Path(directory) for directory in directories} | {
        Path(directory).resolve() for directory in directories
    }


class Fingerprints:
    """Computes the current fingerprints of dependencies, for the study in `study_directory`."""

    def __init__(self, study_directory: Path) -> None:
        self.study_directory = study_directory.resolve()
        self.import_path = list(filter(None, sys.path))
        self.is_current: dict[tuple[str, str], bool] = {}  # A cache, by (name, fingerprint).

    def build_file_dependency_name(self, path: Path) -> str:
        """Return the dependency name of the absolute `path`."""
        name = f"file {os.path.relpath(path, self.study_directory)}"
        return name if path.is_relative_to(self.study_directory) else f"{name}\n{path}"

    def hash_pattern(self, pattern: str) -> str:
        """Return a digest of the names that match the glob `pattern`, without their content."""
        return compute_digest(
            sorted(glob.glob(pattern, root_dir=self.study_directory, recursive=True))  # noqa: PTH207
        )

    @cached_property
    def distributions(self) -> list[tuple[Any, str]]:
        """Each installed distribution, with the text of its RECORD file."""
        from importlib import metadata

        return [
            (distribution, f"\n{distribution.read_text('RECORD')}")
            for distribution in metadata.distributions(path=self.import_path)
        ]

    def compute_package_fingerprint(self, package: str) -> str:
        """Return the version of `package`, plus a digest of its sources if they may be edited."""
        if not (spec := PathFinder.find_spec(package, self.import_path)):
            return ""
        location = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
        owners = [
            distribution
            for distribution, files in self.distributions
            if f"\n{location.name}" + ("/" if location.is_dir() else ",") in files
            and distribution.locate_file("") == location.parent
        ]
        fingerprint = " ".join(sorted(distribution.version for distribution in owners))
        is_published = owners and not any(
            distribution.read_text("direct_url.json") for distribution in owners
        )
        if is_published and location.parent in get_library_directories():
            return fingerprint
        files = sorted(location.rglob("*.py")) if location.is_dir() else [location]
        return f"{fingerprint} {compute_digest([*map(hash_file, files)])}".strip()

    @cached_property
    def r_libraries(self) -> list[str]:
        """R's `.libPaths()`, which is empty if R is not installed."""
        command = ["Rscript", "--default-packages=NULL", "-e", "writeLines(.libPaths())"]
        with suppress(OSError):
            return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        return []

    def compute_r_package_fingerprint(self, package: str) -> str:
        """Return the version of `package`, plus its build date if it is not from a repository."""
        for library in self.r_libraries:
            with suppress(OSError):
                text = Path(library, package, "DESCRIPTION").read_text(errors="replace")
                fields = dict(re.findall(r"^(\w+): *(.*)", text, re.MULTILINE))
                is_published = "Repository" in fields or "Priority" in fields
                return fields.get("Version", "?") + (
                    "" if is_published else fields.get("Built", "")
                )
        return ""

    def resolve_paths(self, name: str, fingerprint: str) -> list[Path]:
        """Return the candidate paths of `name`, since the study may have been moved."""
        kind, _, location = name.partition(" ")
        if kind == "here" and (Path(location).exists() or not fingerprint):
            return [Path(location)]
        paths = location.split("\n") if kind in ("here", "file") else []
        return [self.study_directory / path for path in paths]

    def compute_fingerprints(self, name: str, fingerprint: str) -> set[str]:
        """Return the current fingerprints of all candidates for the dependency `name`."""
        kind, _, location = name.partition(" ")
        methods = {
            "package": self.compute_package_fingerprint,
            "R": self.compute_r_package_fingerprint,
            "pattern": self.hash_pattern,
        }
        if kind in methods:
            return {methods[kind](location)}
        return {hash_file(path) for path in self.resolve_paths(name, fingerprint)} - {""} or {""}

    def find_changed(self, dependencies: Dependencies) -> list[str]:
        """Return the names in `dependencies` whose fingerprint has changed. Results are cached."""
        for name, fingerprint in dependencies.items() - self.is_current.keys():
            self.is_current[name, fingerprint] = self.compute_fingerprints(name, fingerprint) == {
                fingerprint
            }
        return [
            name
            for name, fingerprint in dependencies.items()
            if not self.is_current[name, fingerprint]
        ]
