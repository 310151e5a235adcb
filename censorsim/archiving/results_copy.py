"""A copy of a results directory with only the current fits, and nothing about the machine."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from censorsim._utils.redaction import redact_text
from censorsim.archiving.inputs import is_external
from censorsim.metrics.results import Results, open_results
from censorsim.plugins.fingerprints import Dependencies
from censorsim.reporting.output import write_tables
from censorsim.reporting.page import write_report
from censorsim.storage import ranges
from censorsim.storage.columns import Batch
from censorsim.storage.directory import record_study
from censorsim.storage.manifest import Manifest
from censorsim.storage.reader import iter_disjoint_segments
from censorsim.storage.writer import Writer

# The rows of replicate 1's data set, and values computed from single rows.
ROW_COLUMNS = ("x", "t", "z", "event", "y", "mean", "f", "fitted")


def drop_external(dependencies: Dependencies) -> Dependencies:
    """Return `dependencies` without the external files, which the code tried but did not find."""
    return {name: value for name, value in dependencies.items() if not is_external(name)}


def relocate_manifest(manifest: Manifest, study_name: str) -> Manifest:
    """Return `manifest` for a directory two levels below the study file `study_name`."""
    scenarios = [
        replace(
            scenario,
            simulated_truths={
                name: replace(truth, dependencies=drop_external(truth.dependencies))
                for name, truth in scenario.simulated_truths.items()
            },
        )
        for scenario in manifest.scenarios
    ]
    return replace(
        manifest,
        source=f"../../{study_name}",
        scenarios=scenarios,
        calibrated_with=drop_external(manifest.calibrated_with),
        outdated=[],
    )


def copy_fits(results: Results, directory: Path, study_directory: Path, omits_rows: bool) -> None:
    """Write the fits that `results` summarises to `directory`, with their text redacted."""
    store, writer = results.store, Writer(directory)
    redact = cache(partial(redact_text, study_directory=study_directory))
    counts: dict[str, int] = {}  # Cells with equal settings share a key.
    for cell in results.manifest.list_cells():
        key = results.manifest.get_key(cell)
        counts[key] = max(counts.get(key, 0), results.get_target_count(cell))
    for key, count in counts.items():
        requested = ranges.make_replicate_range(count)
        for segment, span in iter_disjoint_segments(store.segments_by_key[key], requested):
            columns = store.read_segment(segment, span, None)
            if omits_rows:
                columns = {name: v for name, v in columns.items() if name not in ROW_COLUMNS}
            if "failure" in columns:
                reasons = [reason and redact(reason) for reason in columns["failure"]]
                columns["failure"] = np.array(reasons, object)
            dependencies = drop_external(store.dependencies[segment.version.dependency_digest])
            labels = segment.key, segment.scenario, segment.estimator
            writer.add(Batch(*labels, span, columns, dependencies))
    writer.save()


def copy_results(results: Results, directory: Path, study_path: Path, omits_rows: bool) -> None:
    """Copy `results` to the new `directory`, and write the outputs again from the copied fits.

    Args:
        results: Complete and current results.
        directory: The results directory within the archive.
        study_path: The original study file.
        omits_rows: Whether to leave out ROW_COLUMNS, which may hold rows of a private file.
    """
    record_study(directory, relocate_manifest(results.manifest, study_path.name), None)
    copy_fits(results, directory / "fits", study_path.parent, omits_rows)
    has_report = results.store.directory.with_name("report.html").exists()
    (write_report if has_report else write_tables)(directory, open_results(directory))
