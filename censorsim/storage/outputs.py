"""Output files, and the checksum records that distinguish them from a user's files.

`outputs.json` holds the origin of a directory's outputs and the checksum of each. A file is
replaced or deleted only if it still has its recorded checksum.
"""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from censorsim._utils.console import print_notice
from censorsim._utils.files import open_atomic, write_text
from censorsim.errors import CensorsimError, InputError

OUTPUT_RECORD_NAME = "outputs.json"
EDITED_REASON = "has been edited since censorsim wrote it"
# This is also true of a file that another censorsim command wrote, such as summary.csv.
UNRECORDED_REASON = "already exists and is not a recorded output of this command"


class ForeignFileError(InputError):
    """An output path holds a file that censorsim must not replace."""


def build_foreign_file_error(
    path: Path, reason: str = "was not written by censorsim"
) -> InputError:
    """Return the error for a `path` that must not be replaced."""
    return ForeignFileError(
        f"{path} {reason}, so it is left as it is. Move it, or write somewhere else."
    )


def compute_checksum(content: bytes) -> str:
    """Return the truncated SHA-256 digest that `outputs.json` records."""
    return hashlib.sha256(content).hexdigest()[:16]


def compute_file_checksum(path: Path) -> str:
    """Return the full SHA-256 digest that a sidecar file records, reading `path` in chunks."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def open_output_file(path: Path) -> Iterator[BinaryIO]:
    """Atomically write a file that no `outputs.json` covers, such as an export.

    A hidden sidecar file, `.NAME.censorsim`, records its checksum. An existing file is replaced
    only if it has a recorded checksum, is empty, or already equals the new content.
    """
    sidecar_path = path.with_name(f".{path.name}.censorsim")
    partial_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    with open_atomic(path, partial_path) as stream:
        if path.exists() and not path.is_file():
            raise build_foreign_file_error(path, "is not a regular file")
        yield stream
        stream.flush()
        checksums = {compute_file_checksum(partial_path)}
        if path.exists() and path.stat().st_size:
            recorded = sidecar_path.read_bytes().split() if sidecar_path.exists() else []
            existing_checksum = compute_file_checksum(path)
            if existing_checksum not in checksums and existing_checksum.encode() not in recorded:
                raise build_foreign_file_error(
                    path, EDITED_REASON if recorded else UNRECORDED_REASON
                )
            checksums.add(existing_checksum)  # It must stay valid if the rename never happens.
        write_text(sidecar_path, "\n".join(sorted(checksums)) + "\n")


class Outputs:
    """The output files of one directory, tracked by its `outputs.json`.

    Args:
        directory: The directory that holds the outputs. File names are relative to it.
        origin: JSON data that identifies what produces the outputs. Messages show its "command".
        input_paths: Inputs of that command, which are never replaced.
    """

    def __init__(
        self, directory: Path, origin: dict[str, Any], input_paths: Iterable[Path] = ()
    ) -> None:
        self.directory, self.origin, self.input_paths = directory, origin, list(input_paths)

    def read_record(self) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """Return the recorded origin, and the accepted checksums by file name.

        Names that point outside the directory are ignored.
        """
        path = self.directory / OUTPUT_RECORD_NAME
        try:
            content = json.loads(path.read_bytes())
            origin, files = dict(content["made_by"]), dict(content["files"])
        except (FileNotFoundError, NotADirectoryError):
            return {}, {}
        except (OSError, ValueError, KeyError, TypeError):
            raise build_foreign_file_error(path) from None
        return origin, {
            name: checksums
            for name, checksums in files.items()
            if not Path(name).is_absolute() and ".." not in Path(name).parts
        }

    def write_record(self, checksums: Mapping[str, list[str]]) -> None:
        """Write `outputs.json` with this origin and the accepted `checksums` by file name."""
        content = {"made_by": self.origin, "files": dict(sorted(checksums.items()))}
        text = json.dumps(content, indent=1, ensure_ascii=False)
        write_text(self.directory / OUTPUT_RECORD_NAME, text + "\n")

    def compute_checksums(self, names: Iterable[str]) -> dict[str, str]:
        """Return the checksum of each named file that exists."""
        paths = {name: self.directory / name for name in names}
        try:
            return {
                name: compute_checksum(path.read_bytes())
                for name, path in paths.items()
                if path.exists()
            }
        except OSError as error:
            raise CensorsimError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raise `ForeignFileError` unless each named file may be written or deleted."""
        existing = self.compute_checksums(names)
        # The record is read second, because a concurrent run records a file before writing it.
        recorded = self.read_record()[1]
        for name, checksum in existing.items():
            path = self.directory / name
            if any(source.exists() and path.samefile(source) for source in self.input_paths):
                raise build_foreign_file_error(path, "is an input of this command")
            if name not in recorded:
                raise build_foreign_file_error(path)
            if checksum not in recorded[name]:
                raise build_foreign_file_error(path, EDITED_REASON)

    def register_existing(self, names: Iterable[str]) -> None:
        """Create the record from existing files that censorsim is known to have written."""
        checksums = self.compute_checksums(names)
        self.write_record({name: [checksum] for name, checksum in checksums.items()})

    def record_origin(self) -> None:
        """Record this origin, and delete the outputs of any other origin."""
        if self.read_record()[0] != self.origin:
            self.write_files({})

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write `files`. If the origin or an existing file changes, delete the other outputs."""
        previous_origin, recorded = self.read_record()
        checksums = {name: compute_checksum(content) for name, content in files.items()}
        existing = self.compute_checksums({*files, *recorded})
        changed = [name for name in files if existing.get(name) != checksums[name]]
        is_outdated = previous_origin != self.origin or any(name in existing for name in changed)
        stale = [name for name in existing if name not in files] if is_outdated else []
        self.check_replaceable([*changed, *stale])
        if previous_origin and previous_origin.get("command") != self.origin["command"]:
            command = previous_origin["command"]
            print_notice(f"Replacing the outputs in {self.directory}, which came from: {command}")
        # Record both the old and the new checksums first, so that every file still has a recorded
        # checksum if the process is killed.
        pending = {name: [*recorded.get(name, ()), value] for name, value in checksums.items()}
        self.write_record(recorded | pending)
        for name in stale:
            (self.directory / name).unlink(missing_ok=True)
        for name in changed:
            with open_atomic(self.directory / name) as stream:
                stream.write(files[name])
        retained = {name: recorded[name] for name in existing.keys() - {*stale, *files}}
        self.write_record(retained | {name: [value] for name, value in checksums.items()})
