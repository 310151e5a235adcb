"""The summarised contents of a results directory."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.errors import format_count, format_most_common
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.published import PublishedComparison, compare_with_published
from censorsim.metrics.stopping import ReplicateTargets
from censorsim.metrics.summary import Summary, apply_measure_overrides, summarise_failures
from censorsim.storage import ranges
from censorsim.storage.directory import read_manifest
from censorsim.storage.manifest import Cell, Manifest
from censorsim.storage.provenance import add_r_versions
from censorsim.storage.reader import CorruptFileError, Store
from censorsim.storage.writer import compact

SUMMARY_COLUMNS = ("estimator", "term", "measure", "value", "mcse", "replicates", "failed")
SCALE_COLUMN = "coefficient_scale"  # Only a study with log hazard ratios has it.


@dataclass(frozen=True)
class Results:
    """A study, its stored fits and their summary: the input of every table and figure."""

    manifest: Manifest
    store: Store
    counts: dict[int, list[int]]  # Target replicate counts, by scenario and estimator index.
    missing: dict[Cell, int]  # The number of missing fits, for each cell that has any.
    summary: Summary
    comparisons: list[PublishedComparison]

    def get_target_count(self, cell: Cell) -> int:
        """Return the number of replicates that `cell` should have."""
        return self.counts[cell.scenario][cell.estimator]

    @cached_property
    def row_indices(self) -> dict[str, list[int]]:
        """The indices into `summary.rows`, by measure in order of first occurrence."""
        indices = defaultdict(list)
        for index, row in enumerate(self.summary.rows):
            indices[row.measure].append(index)
        return dict(indices)

    def select_rows(self, measures: Iterable[str]) -> list[SummaryRow]:
        """Return the summary rows of `measures`, in their order in the summary."""
        indices = (index for name in set(measures) for index in self.row_indices.get(name, ()))
        return [self.summary.rows[index] for index in sorted(indices)]

    def format_partial_notice(self) -> str:
        """Return a notice with the number of missing fits, or "" if none is missing."""
        if not (missing_count := sum(self.missing.values())):
            return ""
        target_count = sum(map(sum, self.counts.values()))
        return f"PARTIAL: {missing_count:,} of {format_count(target_count, 'fit')} are missing."

    def describe_transient_failures(self) -> list[str]:
        """Return a message for each estimator whose fits are missing after transient errors."""
        reasons_by_name: dict[str, Counter[str]] = defaultdict(Counter)
        for cell in self.missing:
            key = self.manifest.get_key(cell)
            requested = ranges.make_replicate_range(self.get_target_count(cell))
            gaps = self.store.find_missing_ranges(key, requested)
            name = self.manifest.estimators[cell.estimator].name
            reasons_by_name[name].update(self.store.iter_transient_reasons(key, gaps))
        return [
            f"{name}: {format_count(reasons.total(), 'fit')} failed with transient errors (I/O, "
            "import or memory), which the next run retries. "
            f"Commonest: {format_most_common(reasons)}."
            for name, reasons in reasons_by_name.items()
            if reasons
        ]

    def count_failures(self) -> dict[str, Counter[str]]:
        """Return the count of each failure reason, by the name of each estimator with failures."""
        reasons_by_name: dict[str, Counter[str]] = {}
        for cell, reasons in self.summary.failures.items():
            if reasons:
                name = self.manifest.estimators[cell.estimator].name
                reasons_by_name.setdefault(name, Counter()).update(reasons)
        return reasons_by_name

    def get_summary_header(self) -> list[str]:
        """Return the column names of `summary.csv`."""
        scale_column = [SCALE_COLUMN] if self.manifest.has_hazard_ratios else []
        return [*self.manifest.factors, *SUMMARY_COLUMNS, *scale_column]

    def list_scale_fields(self) -> list[tuple[str, ...]]:
        """Return each summary row's field in `SCALE_COLUMN`, or () if the study has none."""
        if not self.manifest.has_hazard_ratios:
            return [()] * len(self.summary.rows)
        get_label = cache(self.manifest.get_scale_label)
        return [(get_label(row.cell.estimator, row.term),) for row in self.summary.rows]

    def build_cell_labels(self) -> dict[Cell, tuple[Any, ...]]:
        """Return each cell's leading fields in `summary.csv`: its factor values and estimator."""
        scenarios, estimators = self.manifest.scenarios, self.manifest.estimators
        return {
            cell: (*scenarios[cell.scenario].factors.values(), estimators[cell.estimator].name)
            for cell in self.manifest.list_cells()
        }

    def build_summary_table(self) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Return the header and the rows of `summary.csv`."""
        labels = self.build_cell_labels()
        rows = zip(self.summary.rows, self.list_scale_fields(), strict=True)
        return self.get_summary_header(), [
            labels[row.cell] + row[1:] + scale for row, scale in rows
        ]


@ONE_BLAS_THREAD
def compute_results(targets: ReplicateTargets, measures: bool = True) -> Results:
    """Summarise the stored fits up to their target counts.

    Args:
        targets: The study, its store and its replicate counts.
        measures: If false, measures are computed only for the scenarios with printed values.
    """
    store, counts = targets.store, targets.compute_target_counts()
    manifest = apply_measure_overrides(add_r_versions(targets.manifest, store), store)
    missing = {
        cell: ranges.count_replicates(gaps) for cell, gaps in targets.find_missing_ranges().items()
    }
    summary, printed_factors = Summary(), {tuple(row.factors.values()) for row in manifest.printed}
    measured_counts = {
        scenario: estimator_counts
        for scenario, estimator_counts in counts.items()
        if measures or tuple(manifest.scenarios[scenario].factors.values()) in printed_factors
    }
    summaries = targets.get_summaries(measured_counts)
    for scenario, estimator_counts in counts.items():
        summary.merge(
            summaries.get(scenario)
            or summarise_failures(manifest, store, scenario, estimator_counts)
        )
    comparisons = list(compare_with_published(manifest, summary))
    return Results(manifest, store, counts, missing, summary, comparisons)


def open_results(directory: Path, compact_files: bool = False, measures: bool = True) -> Results:
    """Read and summarise a results directory.

    Args:
        directory: The directory that contains `study.json`.
        compact_files: Whether to merge small and overlapping files of fits first.
        measures: As in `compute_results`.
    """
    store = Store(directory, manifest := read_manifest(directory))
    while True:
        with suppress(CorruptFileError):  # The store has excluded the file, so retry without it.
            if compact_files:
                compact(store)
            return compute_results(ReplicateTargets(manifest, store), measures)
