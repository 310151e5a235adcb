"""Reading and writing `study.json`. A results directory holds the outputs of one study only."""

import json
import re
import reprlib
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from censorsim._utils.files import UNIQUE_NAME, compute_digest, write_text
from censorsim.errors import InputError
from censorsim.storage.manifest import FORMAT, MANIFEST_NAME, Manifest
from censorsim.storage.manifest_validation import (
    describe_validation_error,
    require_field,
    validate_manifest,
)
from censorsim.storage.outputs import OUTPUT_RECORD_NAME, Outputs, build_foreign_file_error

get_type_adapter = cache(TypeAdapter)

# A change to these fields of the manifest does not make existing outputs stale.
FIELDS_OUTSIDE_DIGEST = (
    "provenance",
    "source",
    "source_digest",
    "overrides",
    "calibrated_with",
    "generations",
    "resolved_with",
)


class NewerFormatError(InputError):
    """The results were written in a format that this version cannot read."""


def check_format(path: Path, version: int) -> None:
    """Raise `NewerFormatError` if the format `version` of `path` is above `FORMAT`."""
    if version > FORMAT:
        raise NewerFormatError(
            f"{path} is in results format {version}, and this censorsim reads up to format "
            f"{FORMAT}. Upgrade censorsim to open it."
        )


def serialize_record(record: Any) -> dict[str, Any]:
    """Return the fields of a dataclass or a pydantic model, with the required fields first."""
    if not isinstance(record, BaseModel):
        return vars(record)
    fields = type(record).model_fields
    return dict(sorted(record, key=lambda item: not fields[item[0]].is_required()))


def serialize_manifest(manifest: Manifest) -> dict[str, Any]:
    """Return the content of `study.json`."""
    return {"format": FORMAT} | json.loads(json.dumps(manifest, default=serialize_record))


def parse_manifest(path: Path, content: Any) -> Manifest:
    """Validate the JSON `content` of `path`, after migrating it if it is in format 1."""
    if not isinstance(content, dict):
        raise ValueError(f"found {reprlib.repr(content)}, expected a JSON object")
    version = content.pop("format", None)
    require_field(isinstance(version, int) and version >= 1, "format", version, "an integer >= 1")
    check_format(path, version)
    if version == 1:
        from censorsim.storage.migrations.format_1 import from_format_1

        content = from_format_1(content)
    manifest = get_type_adapter(Manifest).validate_python(content)
    validate_manifest(manifest)
    return manifest


def read_manifest(directory: Path) -> Manifest:
    """Read the `study.json` of a results directory."""
    return read_manifest_file(directory / MANIFEST_NAME)


def read_manifest_file(path: Path) -> Manifest:
    """Read a manifest, and raise `InputError` if it is unreadable, invalid or too new."""
    try:
        return parse_manifest(path, json.loads(path.read_bytes()))
    except NewerFormatError:
        raise
    except OSError as error:
        reason = f"{path.name}: {error.strerror}"
        raise InputError(f"{path.parent} is not a results directory: {reason}.") from None
    except ValidationError as error:
        reason = describe_validation_error(error)
    except (ValueError, RecursionError) as error:
        reason = str(error)
    raise InputError(
        f"Invalid {path}: {reason.rstrip('.')}. `censorsim run` rewrites it and keeps the fits."
    )


def write_manifest(output_directory: Path, manifest: Manifest) -> None:
    """Write `study.json` atomically."""
    text = json.dumps(serialize_manifest(manifest), indent=1, ensure_ascii=False)
    write_text(output_directory / MANIFEST_NAME, text + "\n")


def list_table_files(manifest: Manifest) -> list[str]:
    """Return the names of the tables that a run of this study writes."""
    names = ["summary.csv", "tables.md", "tables.tex"]
    return [*names, "published.csv"] if manifest.published else names


def list_unrecorded_outputs(directory: Path, manifest: Manifest) -> list[str]:
    """Return the output names of a format 1 directory, which has no `outputs.json`.

    Its tables have fixed names, and its `report.html` lists its figures.
    """
    report_path = directory / "report.html"
    html = report_path.read_text("utf-8", "replace") if report_path.is_file() else ""
    if "<dt>estimator keys</dt>" not in html:
        return list_table_files(manifest)
    figures = re.findall(r"\((figures/\w+)\.pdf\)</figcaption>", html)
    images = [f"{name}.{extension}" for name in figures for extension in ("pdf", "png")]
    return [*list_table_files(manifest), report_path.name, *images]


def open_outputs(directory: Path, manifest: Manifest) -> Outputs:
    """Return the outputs of this study, and create `outputs.json` for a format 1 directory."""
    content = serialize_manifest(manifest)
    content = {key: value for key, value in content.items() if key not in FIELDS_OUTSIDE_DIGEST}
    study_path = (directory.resolve() / manifest.source).resolve()
    command = f"censorsim run {manifest.source} --out ."
    origin = {"command": command, "study": compute_digest(content)}
    input_paths = [study_path, study_path.parent / (manifest.published or "")]
    outputs = Outputs(directory, origin, input_paths)
    if (directory / MANIFEST_NAME).exists() and not (directory / OUTPUT_RECORD_NAME).exists():
        outputs.register_existing(list_unrecorded_outputs(directory, manifest))
    return outputs


def read_previous_manifest(directory: Path) -> Manifest | None:
    """Return the existing manifest, or None if it is absent or invalid.

    Raises:
        InputError: The format is newer, or the file is invalid and no other file in `directory`
            shows that censorsim wrote it.
    """
    try:
        return read_manifest(directory)
    except NewerFormatError:
        raise
    except InputError:
        has_record = (directory / OUTPUT_RECORD_NAME).exists()
        has_results = has_record or any(directory.glob(f"fits/{UNIQUE_NAME}.parquet"))
        if (directory / MANIFEST_NAME).exists() and not has_results:
            raise build_foreign_file_error(directory / MANIFEST_NAME) from None
        return None


def record_study(directory: Path, manifest: Manifest, previous: Manifest | None) -> None:
    """Write `study.json`, and delete the outputs of any other design.

    A table that cannot be replaced raises `ForeignFileError` now, before any fit is computed.
    """
    if previous and not (directory / OUTPUT_RECORD_NAME).exists():
        open_outputs(directory, previous)  # Registers the outputs of a format 1 directory.
    outputs = open_outputs(directory, manifest)
    outputs.check_replaceable(list_table_files(manifest))
    outputs.record_origin()
    write_manifest(directory, manifest)
