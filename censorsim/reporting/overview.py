"""The output of `status`: counts of fits, and of the verdicts on printed values by paper."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from censorsim._utils.console import format_listing
from censorsim.config.scenario import format_scenario_label
from censorsim.metrics.published import INSIDE, UNDECIDED
from censorsim.metrics.results import Results
from censorsim.reporting.notes import count_printed_cells


@dataclass
class PaperVerdicts:
    """The verdict counts, by estimator, of the studies that use one file of printed values."""

    titles: list[list[str]] = field(default_factory=list)  # Each is split at its commas.
    cells: Counter[str] = field(default_factory=Counter)
    inside: Counter[str] = field(default_factory=Counter)
    undecided: Counter[str] = field(default_factory=Counter)

    def get_common_title(self) -> str:
        """Return the leading comma-separated parts that all the titles have in common."""
        common = takewhile(lambda parts: len(set(parts)) == 1, zip(*self.titles, strict=False))
        return ", ".join(parts[0] for parts in common)


def count_verdicts_by_paper(studies: Iterable[tuple[Path, Results]]) -> dict[Path, PaperVerdicts]:
    """Group (output directory, results) pairs by the path of their file of printed values."""
    papers: dict[Path, PaperVerdicts] = {}
    for directory, results in studies:
        manifest = results.manifest
        source = (directory.resolve() / manifest.source).resolve()
        if count_printed_cells(manifest) and manifest.published:
            paper = papers.setdefault(
                (source.parent / manifest.published).resolve(), PaperVerdicts()
            )
            paper.titles.append(manifest.title.split(", "))
            for comparison in results.comparisons:
                name = manifest.get_label(comparison.printed.estimator)
                paper.cells[name] += 1
                paper.inside[name] += comparison.verdict == INSIDE
                paper.undecided[name] += comparison.verdict == UNDECIDED
            if unmatched_count := count_printed_cells(manifest) - len(results.comparisons):
                paper.cells["(not compared)"] += unmatched_count
    return papers


def format_verdict_counts(studies: Iterable[tuple[Path, Results]]) -> Iterator[str]:
    """Yield a listing of the verdict counts, unless no study has printed values.

    A paper is named by the common prefix of its studies' titles, or else by its file name.
    """
    papers, rows = count_verdicts_by_paper(studies), list[list[Any]]()
    has_undecided = any(paper.undecided.total() for paper in papers.values())

    def get_counts(paper: PaperVerdicts) -> list[Counter[str]]:
        return [paper.inside, *([paper.undecided] if has_undecided else []), paper.cells]

    for path, paper in papers.items():
        title = paper.get_common_title() or path.name
        rows += [
            [title, name, *(count[name] for count in get_counts(paper))] for name in paper.cells
        ]
    if rows:
        rows.append(["All", "", *map(sum, zip(*(row[2:] for row in rows), strict=True))])
        headings = [INSIDE, *([UNDECIDED] if has_undecided else []), "printed cells"]
        yield format_listing(["paper", "estimator", *headings], rows, right=len(headings))


def format_fit_counts(results: Results) -> str:
    """List the numbers of successful, failed and missing fits by scenario and estimator."""
    manifest, rows = results.manifest, []
    for cell in manifest.list_cells():
        failed, missing = results.summary.failures[cell].total(), results.missing.get(cell, 0)
        scenario = format_scenario_label(manifest.scenarios[cell.scenario].factors)
        counts = results.get_target_count(cell) - failed - missing, failed, missing
        rows.append([scenario, manifest.estimators[cell.estimator].name, *map(str, counts)])
    return format_listing(["scenario", "estimator", "done", "failed", "missing"], rows, right=3)


def describe_completion(results: Results, change_notes: list[str]) -> list[str]:
    """Return sentences on missing fits and transient failures, followed by `change_notes`."""
    status = results.format_partial_notice() or (
        "No fit is missing." if change_notes else "Complete."
    )
    return [status, *results.describe_transient_failures(), *change_notes]


def format_status(studies: Mapping[Path, Results], change_notes: Mapping[Path, list[str]]) -> str:
    """Return the output of `status`: fit counts for one study, or a line for each of several.

    Args:
        studies: The results, by output directory.
        change_notes: Notes on how each study has changed since it ran, by output directory.
    """
    statuses = {
        directory: describe_completion(results, change_notes[directory])
        for directory, results in studies.items()
    }
    if len(studies) == 1:
        [(directory, results)] = studies.items()
        parts = [format_fit_counts(results), "\n".join(statuses[directory])]
    else:
        parts = [
            "\n".join(f"{directory}: {' '.join(notes)}" for directory, notes in statuses.items())
        ]
    return "\n\n".join([*parts, *format_verdict_counts(studies.items())])
