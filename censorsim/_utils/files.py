"""Bounded reading of text files, and atomic writing."""

import codecs
import csv
import errno
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

import webencodings

from censorsim.errors import CensorsimError, InputError

UNIQUE_NAME = "[0-9a-f]" * 32  # Matches the random file names that censorsim generates.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_stream(stream: IO[bytes], limit: int, source: Path | str) -> bytes:
    """Read up to `limit` bytes, counting them, since a pipe or archive has no reliable size."""
    content = io.BytesIO()
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        check_size(content.tell(), limit, source)
    return content.getvalue()


def check_size(size: int, limit: int, source: Path | str) -> None:
    if size > limit:
        raise InputError(f"{source}: larger than the limit of {limit:,} bytes.")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        check_size(path.stat().st_size, limit, path)
        with path.open("rb") as stream:
            return read_stream(stream, limit, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def count_lines(text: str) -> int:
    return len(re.findall(r"\r\n?|\n", text)) + 1


def decode_text(raw: bytes, source: Path | str, advice: str, encoding: str = "utf-8") -> str:
    """Decode strictly: as a byte-order mark says, or else as `encoding`.

    `advice` ends the error message for an invalid byte. Encodings are never inferred, since the
    single-byte ones cannot be told from each other or from damaged UTF-8.
    """
    try:
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        text: str = webencodings.decode(raw, codec, errors="strict")[0]
    except UnicodeDecodeError as error:
        text = error.object[: error.start].decode(error.encoding, "replace")
        if "\0" not in text:
            name = encoding if error.encoding == "charmap" else error.encoding
            problem = f"not {name} text (byte 0x{error.object[error.start]:02X})"
            raise InputError(f"{source}, line {count_lines(text)}: {problem}. {advice}") from None
    if "\0" in text:
        line_number = count_lines(text[: text.index("\0")])
        problem = f"not a text file, since line {line_number} has a NUL byte"
        raise InputError(f"{source}: {problem}. Save it as UTF-8.")
    return text


def read_text(path: Path, limit: int) -> str:
    return decode_text(read_bytes(path, limit), path, "Save the file as UTF-8.")


@contextmanager
def open_atomic(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """Write to a temporary file, then rename it. This needs no lock, so it is safe on NFS."""
    partial = partial or path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        problem = f"Cannot write {path}: {error.strerror or error}."
        raise CensorsimError(f"{problem} What was stored before is intact.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def sync_directory(directory: Path) -> None:
    """Make renames in `directory` durable, so that a power cut cannot undo them."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some NFS mounts cannot sync.
            raise
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with open_atomic(path) as stream:
        stream.write(text.encode())


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return "'" + text if text.startswith(FORMULA_STARTS) else text


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Return CSV lines with numbers at full precision, and None and NaN as empty cells."""

    def format_cell(value: Any) -> Any:
        if isinstance(value, str):
            return escape_spreadsheet_formula(value)
        return "" if value is None or value != value else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(format_cell, row) for row in rows)
    return text.getvalue()


def encode_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """Return the `format_csv` of `header` and `rows` in UTF-8."""
    return format_csv([header, *rows]).encode()


def compute_digest(*content: Any) -> str:
    """Return a short hash of JSON data that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
