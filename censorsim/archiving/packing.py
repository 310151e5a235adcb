"""The `archive` command: pack a study, its inputs and its results into a zip file."""

import os
import shutil
import stat
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from censorsim import limits
from censorsim._utils.files import write_text
from censorsim.archiving import inputs
from censorsim.archiving.index import (
    INDEX_NAME,
    README_NAME,
    REQUIREMENTS_NAME,
    ArchiveIndex,
    get_results_path,
)
from censorsim.archiving.instructions import format_readme, format_requirements
from censorsim.archiving.results_copy import copy_results
from censorsim.config.loader import Study, read_study
from censorsim.errors import InputError, format_most_common
from censorsim.execution.invalidation import describe_study_differences
from censorsim.metrics.results import Results, open_results
from censorsim.storage.outputs import compute_file_checksum, open_output_file


def read_current_study(output_directory: Path, results: Results) -> Study:
    """Return the study of `results`, or raise InputError if they are outdated or incomplete."""
    manifest = results.manifest
    path = Path(os.path.normpath(output_directory.resolve() / manifest.source))
    if not (manifest.source_digest and path.is_file()):
        raise InputError(
            f"{output_directory} has no study file at {path}. Run the study from a YAML file first."
        )
    without_overrides = replace(manifest, overrides={})
    if differences := describe_study_differences(
        output_directory, without_overrides, results.store
    ):
        raise InputError(f"{output_directory} is outdated. {' '.join(differences)}")
    if results.missing:
        raise InputError(
            f"{output_directory} is incomplete. {results.format_partial_notice()} "
            "`run` computes them."
        )
    return read_study(path)


def require_no_user_messages(study: Study, results: Results, data_name: str) -> None:
    """Raise `InputError` if user code left messages, which may quote the private `data_name`."""
    summary, estimators = results.summary, study.config.estimators
    messages: Counter[str] = Counter()
    for cell, counts in (*summary.failures.items(), *summary.warnings.items()):
        if estimators[cell.estimator].target:
            messages.update(counts)
    if messages:
        raise InputError(
            f"{data_name} is not packed, but your code's error and warning messages would be, and "
            f"they may quote its rows: {format_most_common(messages)}. `censorsim export` lists "
            "them all. If none is private, give --include-messages."
        )


def write_zip(target: Path, files: dict[str, inputs.InputFile], echo: Callable[[str], Any]) -> None:
    """Write `files` to `target` as regular files with no owner or timestamp, and list each."""
    byte_count = sum(file.path.stat().st_size for file in files.values())
    if byte_count > limits.MAX_ARCHIVE_BYTES:
        raise InputError(
            f"The files have {byte_count:,} bytes, and `verify` unpacks at most "
            f"{limits.MAX_ARCHIVE_BYTES:,}. Include fewer data files or replicates."
        )
    with open_output_file(target) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, (path, kind) in files.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, path.stat().st_size
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            echo(f"{kind:<8}{entry.file_size:>14,}  {name}")
            with path.open("rb") as source, archive.open(entry, "w") as destination:
                shutil.copyfileobj(source, destination)


def write_archive(
    output_directory: Path,
    target: Path,
    data_patterns: Sequence[str],
    includes_messages: bool,
    echo: Callable[[str], Any],
) -> None:
    """Pack the study of a results directory. No user code is run.

    Args:
        output_directory: The results directory, which must be complete and current.
        target: The path of the zip file.
        data_patterns: Names or glob patterns of the data files to pack.
        includes_messages: Whether to pack user code's messages even if a data file is left out.
        echo: Called with a line for each file.

    Raises:
        InputError: If the study cannot be archived, or `target` must not be replaced.
    """
    if target.suffix.lower() != ".zip":
        raise InputError(f"--to: {target} must end in .zip.")
    results = open_results(output_directory)
    study = read_current_study(output_directory, results)
    study_name = study.document.path.name
    dependencies = inputs.collect_dependencies(results.manifest, results.store)
    files = inputs.find_input_files(study, dependencies)
    omitted_data = {
        name: compute_file_checksum(files.pop(name).path)
        for name in inputs.select_omitted_data(files, data_patterns)
    }
    if omitted_data and not includes_messages:
        require_no_user_messages(study, results, min(omitted_data))
    for name, file in files.items():
        inputs.check_local_references(name, file.path, study.directory)
    omits_rows = bool(omitted_data and (study.config.generate or study.config.resample))
    with TemporaryDirectory(prefix="censorsim-archive-") as temporary_name:
        staging = Path(temporary_name)
        write_text(staging / README_NAME, format_readme(results.manifest, study_name, omitted_data))
        write_text(staging / REQUIREMENTS_NAME, format_requirements(results.manifest, dependencies))
        copy_results(
            results, staging / get_results_path(study_name), study.document.path, omits_rows
        )
        generated = {
            str(path.relative_to(staging)): inputs.InputFile(
                path, "archive" if path.parent == staging else "results"
            )
            for path in sorted(staging.rglob("*"))
            if path.is_file() and not path.name.startswith(".")
        }
        if conflicts := {*generated, INDEX_NAME} & {*files, *omitted_data}:
            raise InputError(
                f"The study reads {min(conflicts)}, and the archive needs that name for its own "
                "file. Rename it, and run the study again."
            )
        files |= generated
        checksums = {name: compute_file_checksum(file.path) for name, file in files.items()}
        index = ArchiveIndex(study=study_name, files=checksums, omitted_data=omitted_data)
        write_text(staging / INDEX_NAME, index.model_dump_json(indent=1) + "\n")
        files[INDEX_NAME] = inputs.InputFile(staging / INDEX_NAME, "archive")
        write_zip(target, files, echo)
    for name in omitted_data:
        echo(f"Not packed: {name}. Its checksum is recorded, and --include-data packs it.")
    if omits_rows:
        echo("Not packed: the data sets of replicate 1, which may hold rows of those files.")
