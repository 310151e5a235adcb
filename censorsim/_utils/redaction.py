"""Removal of absolute paths, the user name and the host name from text."""

import getpass
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# The directory part of an absolute path.
DIRECTORY_PATTERN = re.compile(r"""(?<![\w.)\]/])/+(?:[^\s/'"]+/)+""")
GENERIC_NAMES = {"", "root", "user", "localhost"}  # Common words, which identify nobody.


def list_local_names() -> list[str]:
    """Return the host name and the user name, longest first."""
    names = {platform.node(), platform.node().partition(".")[0]}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.add(getpass.getuser())
    return sorted(names - GENERIC_NAMES, key=len, reverse=True)


def list_local_directories(study_directory: Path) -> list[str]:
    """Return the study, working and home directories, longest first, without the root."""
    paths = {study_directory.absolute(), Path.cwd(), Path.home()}
    paths |= {path.resolve() for path in paths}
    return sorted((str(path) for path in paths if path.name), key=len, reverse=True)


def build_literal_pattern(literals: Iterable[str]) -> str:
    """Return a regular expression that matches any of `literals`, unless it is part of a word."""
    return rf"(?<![\w.])(?:{'|'.join(map(re.escape, literals)) or '(?!)'})(?!\w)"


def redact_text(text: str, study_directory: Path) -> str:
    """Return `text` with absolute paths cut to ".../NAME", and without the user and host names."""
    # These directories may contain spaces, at which DIRECTORY_PATTERN stops.
    text = re.sub(build_literal_pattern(list_local_directories(study_directory)), "/_/_", text)
    text = DIRECTORY_PATTERN.sub(".../", text)
    return re.sub(build_literal_pattern(list_local_names()), "<redacted>", text)
