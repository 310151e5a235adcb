"""The `verify` command: check an archive's files, and recompute a sample of its fits."""

import contextlib
import csv
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from censorsim._utils.console import print_notice
from censorsim.archiving.index import INDEX_NAME, ArchiveIndex, get_results_path
from censorsim.archiving.inputs import FILE_KINDS, collect_dependencies, split_dependency_name
from censorsim.archiving.unpacking import unpack_archive
from censorsim.config.loader import read_study
from censorsim.config.scenario import DesignError
from censorsim.errors import format_count, format_list
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.plan import collect_provenance, make_plan
from censorsim.execution.recomputation import (
    ABSOLUTE_TOLERANCE,
    RELATIVE_TOLERANCE,
    CodeUnit,
    Verifier,
)
from censorsim.metrics.results import Results, open_results
from censorsim.plugins.fingerprints import Fingerprints, describe_dependency
from censorsim.reporting.output import format_summary_csv
from censorsim.storage.outputs import compute_file_checksum

Echo = Callable[[str], Any]


class Verdict(IntEnum):
    """The outcome of `verify`, whose value is the exit status."""

    PASSED = 0
    FAILED = 1
    INCOMPLETE = 3  # A data file is missing, so no fit was recomputed.


def find_checksum_mismatches(index: ArchiveIndex) -> Iterator[str]:
    """Describe each file in the working directory that is changed, missing or not in `index`."""
    names = {str(path) for path in Path().rglob("*") if path.is_file()} - {INDEX_NAME}
    checksums = index.omitted_data | index.files
    for name in sorted(names | index.files.keys()):
        if name not in names:
            yield f"{name} is missing."
        elif name not in checksums:
            yield f"{name} is not listed in {INDEX_NAME}."
        elif compute_file_checksum(Path(name)) != checksums[name]:
            yield f"{name} does not match its checksum."


def find_changed_inputs(results: Results, echo: Echo) -> Iterator[str]:
    """Describe each file that differs from the one that the fits used. Echo other versions."""
    dependencies = collect_dependencies(results.manifest, results.store)
    recorded = results.manifest.provenance["versions"]
    for name, version in collect_provenance()["versions"].items():
        if recorded.get(name, version) != version:
            echo(f"Note: the fits used {name} {recorded[name]}, and this is {version}.")
    for name in Fingerprints(Path()).find_changed(dependencies):
        kind = split_dependency_name(name)[0]
        if kind in FILE_KINDS:
            yield f"{describe_dependency(name)} differs from the version that the fits used."
        elif kind in ("package", "R"):
            echo(f"Note: the fits used another version of {describe_dependency(name)}.")


def is_same_field(stored: str, computed: str) -> bool:
    """Return whether two CSV fields are equal, or are numbers that differ only by rounding."""
    with contextlib.suppress(ValueError):
        return stored == computed or math.isclose(
            float(stored), float(computed), rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
        )
    return False


def find_summary_mismatches(results: Results) -> Iterator[str]:
    """Describe missing fits, or else the first row of summary.csv that the fits do not give."""
    path = results.store.directory.with_name("summary.csv")
    if results.missing:
        names = sorted({results.manifest.estimators[c.estimator].name for c in results.missing})
        yield f"{format_list(names)}: {results.format_partial_notice()}"
        return
    contents = path.read_bytes() if path.is_file() else b"", format_summary_csv(results)
    tables = (csv.reader(content.decode(errors="replace").splitlines()) for content in contents)
    for stored, computed in itertools.zip_longest(*tables, fillvalue=[]):
        if len(stored) != len(computed) or not all(map(is_same_field, stored, computed)):
            yield f"{path} has '{','.join(stored)}', but the fits give '{','.join(computed)}'."
            return


def find_changed_fits(
    study_path: Path, results: Results, budget_seconds: float, echo: Echo
) -> Iterator[str]:
    """Recompute a sample of each estimator's fits, and describe the first that differs."""
    manifest, store = results.manifest, results.store
    study = read_study(study_path, *map(manifest.overrides.get, ("replicates", "seed")))
    if study.digest != manifest.source_digest:
        yield f"{study_path} differs from the study that the fits used."
        return
    with WorkerPool(1) as workers:
        plan = make_plan(study, store.directory.parent, workers, manifest, simulates_truths=False)
        if plan.manifest.list_cells() != manifest.list_cells():
            yield f"study.json does not list the scenarios and estimators of {study_path}."
            return
        # The stored keys are used, so that the numbers decide even if a version changes a key.
        plan = replace(plan, manifest=manifest)
        for index, estimator in enumerate(manifest.estimators):
            cells = [cell for cell in manifest.list_cells() if cell.estimator == index]
            unit = CodeUnit(estimator.key, estimator.name, cells, cells)
            verifier = Verifier(plan, store, workers, unit, budget_seconds, is_portable=True)
            try:
                change = verifier.find_change()
            except DesignError as error:
                raise study.document.build_input_error([error.args]) from None
            if change or verifier.has_stale_failures:
                yield f"{estimator.name}: {change or 'a stored failure now succeeds'}."
            elif verifier.compared_replicates:
                fit_count = format_count(len(verifier.compared_replicates), "recomputed fit")
                total = sum(map(results.get_target_count, cells))
                echo(f"{estimator.name}: {fit_count} of {total:,} agreed.")
            else:
                yield f"{estimator.name}: no fit could be compared (timeouts, crashes or I/O)."


def verify_working_directory(index: ArchiveIndex, budget_seconds: float, echo: Echo) -> Verdict:
    """Verify the unpacked archive in the working directory. Changed files are never executed."""

    def report_problems(problems: Iterator[str]) -> bool:
        has_problems = False
        for problem in problems:
            echo(f"FAILED: {problem}")
            has_problems = True
        return has_problems

    if report_problems(find_checksum_mismatches(index)):
        return Verdict.FAILED
    echo(f"The checksums of {format_count(len(index.files), 'file')} match.")
    results = open_results(get_results_path(index.study))
    if not (has_problems := report_problems(find_summary_mismatches(results))):
        echo("summary.csv agrees with the stored fits.")
    if missing_names := [name for name in index.omitted_data if not Path(name).is_file()]:
        echo(
            f"INCOMPLETE: no fit was recomputed, because the archive omits "
            f"{format_list(missing_names)}. Unpack it, put each file at that path relative to "
            f"{index.study}, and verify the directory."
        )
        return Verdict.FAILED if has_problems else Verdict.INCOMPLETE
    if report_problems(find_changed_inputs(results, echo)) or results.missing:
        return Verdict.FAILED
    if report_problems(find_changed_fits(Path(index.study), results, budget_seconds, echo)):
        return Verdict.FAILED
    return Verdict.FAILED if has_problems else Verdict.PASSED


def verify_archive(source: Path, budget_seconds: float, echo: Echo) -> Verdict:
    """Verify a temporary copy of an archive, so that `source` is never written to.

    Args:
        source: The zip file, or a directory that was unpacked from one.
        budget_seconds: The approximate time to spend on recomputing each estimator's fits.
        echo: Called with each line of the findings.

    Raises:
        InputError: If `source` is not a valid archive.
    """
    print_notice(
        f"verify runs the code in {source} with your permissions. Use it only on an archive that "
        "you trust, or in a container."
    )
    with TemporaryDirectory(prefix="censorsim-verify-") as directory:
        index = unpack_archive(source, Path(directory))
        with contextlib.chdir(directory):
            verdict = verify_working_directory(index, budget_seconds, echo)
    if verdict == Verdict.PASSED:
        echo(f"PASSED: {source}")
    return verdict
