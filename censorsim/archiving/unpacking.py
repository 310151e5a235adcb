"""Copying the files of an untrusted archive, zipped or unpacked, into an empty directory."""

import shutil
import stat
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from censorsim import limits
from censorsim._utils.files import read_bytes
from censorsim.archiving.index import (
    INDEX_NAME,
    ArchiveIndex,
    get_results_path,
    is_safe_name,
    parse_index,
)
from censorsim.errors import InputError


def check_unpacked_size(source: Path, sizes: Collection[int]) -> None:
    """Raise InputError if files of these `sizes` in bytes exceed the limits of an archive."""
    if sum(sizes) > limits.MAX_ARCHIVE_BYTES or len(sizes) > limits.MAX_ARCHIVE_FILES:
        raise InputError(
            f"{source} unpacks to {sum(sizes):,} bytes in {len(sizes):,} files. The limits are "
            f"{limits.MAX_ARCHIVE_BYTES:,} bytes and {limits.MAX_ARCHIVE_FILES:,} files."
        )


def read_index(directory: Path, source: Path) -> ArchiveIndex:
    """Read the index in `directory`. Messages name the archive as `source`."""
    if not (directory / INDEX_NAME).is_file():
        raise InputError(f"{source} is not a censorsim archive: it has no {INDEX_NAME}.")
    return parse_index(read_bytes(directory / INDEX_NAME, limits.MAX_ARCHIVE_INDEX_BYTES), source)


def extract_zip(source: Path, destination: Path) -> None:
    """Extract `source` after validating every entry. zipfile stops at an entry's declared size."""
    with zipfile.ZipFile(source) as archive:
        entries = archive.infolist()
        check_unpacked_size(source, [entry.file_size for entry in entries])
        names: set[str] = set()
        for entry in entries:
            name = entry.filename.removesuffix("/")
            if not is_safe_name(name):
                raise InputError(f"{source}: {name!r} is not a relative path inside the archive.")
            if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise InputError(f"{source}: {name} is a link or a special file.")
            if name in names:
                raise InputError(f"{source}: {name} occurs twice.")
            names.add(name)
        archive.extractall(destination)


def copy_directory(source: Path, destination: Path) -> None:
    """Copy the index of `source`, the files that it lists, and any other file of fits."""
    index = read_index(source, source)
    fit_paths = (source / get_results_path(index.study)).glob("fits/*")
    names = {INDEX_NAME, *index.files, *(str(path.relative_to(source)) for path in fit_paths)}
    for name in sorted(names):  # Omitted data may be a link, which the recipient has made.
        if (source / name).resolve() != source.resolve() / name:
            raise InputError(f"{source}: {name} is reached through a symbolic link.")
    names = {name for name in {*names, *index.omitted_data} if (source / name).is_file()}
    check_unpacked_size(source, [(source / name).stat().st_size for name in names])
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, destination / name)


def unpack_archive(source: Path, destination: Path) -> ArchiveIndex:
    """Fill `destination` from the zip file or directory `source`, and return the index.

    Raises:
        InputError: If `source` is unreadable, too large, or has an unsafe entry.
    """
    try:
        (copy_directory if source.is_dir() else extract_zip)(source, destination)
    except OSError as error:
        raise InputError(f"{source} cannot be unpacked: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{source} cannot be unpacked: {error}.") from None
    return read_index(destination, source)
