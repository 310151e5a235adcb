"""The schema of `archive.json`, which lists the files of an archive with their checksums."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from censorsim.errors import InputError

INDEX_NAME, README_NAME, REQUIREMENTS_NAME = "archive.json", "README.md", "requirements.txt"


def is_safe_name(name: str) -> bool:
    """Return whether `name` is a normalised, printable relative path below its base directory."""
    has_valid_parts = not {"", ".", ".."} & set(name.split("/"))
    return has_valid_parts and name.isprintable() and "\\" not in name and name[1:2] != ":"


def require_safe_name(name: str) -> str:
    """Return `name`, or raise ValueError if `is_safe_name` rejects it."""
    if not is_safe_name(name):
        raise ValueError(f"{name!r} is not a relative path inside the archive")
    return name


EntryName = Annotated[str, AfterValidator(require_safe_name)]


class ArchiveIndex(BaseModel):
    """The content of `archive.json`. Checksums are SHA-256 digests, by relative path."""

    format: Literal[1] = 1
    study: EntryName
    files: dict[EntryName, str]
    omitted_data: dict[EntryName, str]  # Data files that the study reads, but that are not packed.


def get_results_path(study_name: str) -> Path:
    """Return the results directory within an archive, which is the default of `run`."""
    return Path("results", PurePosixPath(study_name).stem)


def parse_index(content: bytes, source: Path) -> ArchiveIndex:
    """Validate the `content` of the index of the archive `source`, or raise InputError."""
    try:
        return ArchiveIndex.model_validate_json(content)
    except ValidationError as error:
        issue = error.errors()[0]
        field = f"{issue['loc'][0]}: " if issue["loc"] else ""
        raise InputError(f"{source}: invalid {INDEX_NAME}: {field}{issue['msg']}.") from None
