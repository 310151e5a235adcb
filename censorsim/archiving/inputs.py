"""The code and data files that an archive needs, from the dependencies that a run recorded."""

import fnmatch
import glob
import mmap
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from censorsim._utils.console import print_notice
from censorsim._utils.redaction import (
    build_literal_pattern,
    list_local_directories,
    list_local_names,
)
from censorsim.archiving.index import is_safe_name
from censorsim.config.loader import Study
from censorsim.errors import InputError, format_list
from censorsim.plugins.code import SOURCE_SUFFIXES, Code
from censorsim.plugins.fingerprints import Dependencies, Fingerprints
from censorsim.storage.manifest import Manifest
from censorsim.storage.reader import Store

FILE_KINDS = ("file", "here", "pattern")  # The kinds of dependency whose location is a path.
# A file with any other suffix counts as data, so that it is never packed by mistake.
CODE_SUFFIXES = (*SOURCE_SUFFIXES, ".c", ".cpp", ".f", ".f90", ".h", ".jl", ".sh", ".stan")


class InputFile(NamedTuple):
    """A file that the study reads."""

    path: Path
    kind: str  # "study", "code", "printed" or "data".


def split_dependency_name(name: str) -> tuple[str, str]:
    """Return the kind of the dependency `name`, and its location without any absolute path."""
    kind, _, location = name.partition("\n")[0].partition(" ")
    return kind, location


def is_external(name: str) -> bool:
    """Return whether the dependency `name` is a path outside the study's directory."""
    kind, location = split_dependency_name(name)
    return kind in FILE_KINDS and not is_safe_name(os.path.normpath(location))


def collect_dependencies(manifest: Manifest, store: Store) -> Dependencies:
    """Return the dependencies of the current fits, the calibrations and the simulated truths."""
    truths = (truth for s in manifest.scenarios for truth in s.simulated_truths.values())
    groups = [
        manifest.calibrated_with,
        *(truth.dependencies for truth in truths),
        *store.get_dependencies(manifest).values(),
    ]
    return {name: fingerprint for group in groups for name, fingerprint in group.items()}


def list_declared_files(study: Study) -> Iterable[tuple[str, str]]:
    """Yield the location and the kind of each file that `study` names, and of the study file."""
    config = study.config
    yield study.document.path.name, "study"
    if config.resample:
        yield config.resample.file, "data"
    if config.published:
        yield config.published, "printed"
    for target in filter(None, [config.generate, *(e.target for e in config.estimators)]):
        if (code := Code(target, study.directory)).file:
            yield code.location, "code"


def find_input_files(study: Study, dependencies: Dependencies) -> dict[str, InputFile]:
    """Return the files that `study` reads, by their path in the archive.

    Raises:
        InputError: If a file could not be found at the same relative path after unpacking.
    """
    files: dict[str, InputFile] = {}

    def add_file(location: str, path: Path, kind: str) -> None:
        if not is_safe_name(name := os.path.normpath(location)):
            raise InputError(
                f"The study uses {location}, which is not a relative path inside {study.directory}"
                ". Move it there, refer to it by a relative path, and run the study again."
            )
        base_directory = path.parents[name.count("/")] if path.match(glob.escape(name)) else None
        if kind != "data" and base_directory and path.resolve() != base_directory.resolve() / name:
            raise InputError(
                f"{location} is reached through a symbolic link. Replace the link by a copy, "
                "and run the study again."
            )
        if not files.setdefault(name, InputFile(path, kind)).path.samefile(path):
            raise InputError(
                f"{files[name].path} and {path} would both be packed as {name}. Run the study "
                "and `archive` in the study's directory."
            )

    for location, kind in list_declared_files(study):
        add_file(location, Path(os.path.normpath(study.directory / location)), kind)
    fingerprints = Fingerprints(study.directory)
    for name, fingerprint in sorted(dependencies.items()):
        kind, location = split_dependency_name(name)
        if kind == "pattern":
            validate_pattern(location, study.directory)
        elif kind in FILE_KINDS and fingerprint:  # An empty fingerprint is a missing file.
            path = fingerprints.resolve_paths(name, fingerprint)[0].absolute()
            add_file(location, path, "code" if location.endswith(CODE_SUFFIXES) else "data")
    return files


def validate_pattern(pattern: str, study_directory: Path) -> None:
    """Raise InputError if an entry of `depends` would match other names after unpacking."""
    if is_external(f"pattern {pattern}"):
        raise InputError(f"depends: {pattern} is not a relative path inside {study_directory}.")
    for match in glob.glob(pattern, root_dir=study_directory, recursive=True):  # noqa: PTH207
        if (path := study_directory / match).is_dir() and not any(path.iterdir()):
            raise InputError(
                f"depends: {pattern} matches the empty directory {match}, which an archive cannot "
                "hold. Remove it, and run the study again."
            )


def select_omitted_data(files: dict[str, InputFile], patterns: Sequence[str]) -> list[str]:
    """Return the data files that none of `patterns` selects, by name in the archive or by path.

    Raises:
        InputError: If a pattern selects no data file.
    """
    names = [name for name, file in files.items() if file.kind == "data"]
    selected: set[str] = set()
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern)
        matches += [name for name in names if files[name].path.resolve() == Path(pattern).resolve()]
        if not matches:
            raise InputError(
                f"--include-data: '{pattern}' matches no data file of the study, which reads "
                f"{format_list(names) or 'none'}."
            )
        selected.update(matches)
    return [name for name in names if name not in selected]


def check_local_references(name: str, path: Path, study_directory: Path) -> None:
    """Reject a file that contains a local directory, and warn of a user or host name in it.

    The user's files cannot be redacted, because the stored fits depend on their checksums.
    """
    if not path.stat().st_size:
        return
    directories = build_literal_pattern(list_local_directories(study_directory)).encode()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if match := re.search(directories, content):
            raise InputError(
                f"{name} contains the absolute path {match[0].decode()}. Remove it or make it "
                "relative, and run the study again."
            )
        if match := re.search(build_literal_pattern(list_local_names()).encode(), content):
            print_notice(
                f"Warning: {name} contains '{match[0].decode()}', which is this machine's user or "
                "host name. The file is packed unchanged."
            )
