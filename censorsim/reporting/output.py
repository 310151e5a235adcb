"""The files and the terminal text that the `run` and `report` commands produce."""

import math
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from censorsim._utils.files import encode_csv, format_csv
from censorsim.metrics.results import Results
from censorsim.reporting.notes import build_closing_notes
from censorsim.reporting.table_reuse import write_unless_current
from censorsim.reporting.tables.grid import (
    TERMINAL_WIDTH,
    Table,
    split_into_pages,
    split_into_panels,
)
from censorsim.reporting.tables.layouts import build_study_tables
from censorsim.reporting.writers.latex import format_latex
from censorsim.reporting.writers.text import format_markdown, format_terminal
from censorsim.storage.directory import open_outputs
from censorsim.storage.manifest import Manifest

PRINTED_COLUMNS = ("estimator", "term", "measure", "printed", "scale", "runs")
COMPARISON_COLUMNS = ("value", "low", "high", "verdict", "percentile", "single_runs")
MAX_TERMINAL_LINES = 56
TRUNCATION_NOTE = "This is the main result. The rest is in tables.md and tables.tex."


def format_summary_csv(results: Results) -> bytes:
    """Return summary.csv. Labels are formatted once, since many rows repeat them."""

    def format_fields(*fields: Any) -> str:
        return format_csv([fields]).removesuffix("\n")

    labels = {cell: format_fields(*fields) for cell, fields in results.build_cell_labels().items()}
    format_names = cache(format_fields)
    rows = zip(results.summary.rows, results.list_scale_fields(), strict=True)
    lines = [
        f"{labels[cell]},{format_names(term, measure)},{'' if math.isnan(value) else value},"
        f"{'' if math.isnan(mcse) else mcse},{replicates},{failed}"
        f"{',' + scale[0] if scale else ''}\n"
        for (cell, term, measure, value, mcse, replicates, failed), scale in rows
    ]
    return (format_csv([results.get_summary_header()]) + "".join(lines)).encode()


def format_published_csv(results: Results) -> bytes:
    """Return published.csv, which has a row for each comparison with a printed value."""
    rows, factors = [], results.manifest.factors
    for comparison in results.comparisons:
        printed, row, low, high, *single_run_rank = comparison
        key = *printed.factors.values(), printed.estimator, printed.term, printed.measure
        printed_fields = Decimal(printed.printed), f"{printed.scale:.15g}", printed.runs
        comparison_fields = row.value, low, high, comparison.verdict, *single_run_rank
        rows.append([printed.table, *key, *printed_fields, *comparison_fields])
    names = (*PRINTED_COLUMNS, *COMPARISON_COLUMNS)
    unique_names = [f"printed_{name}" if name in factors else name for name in names]
    return encode_csv(["table", *factors, *unique_names], rows)


def trim_columns(table: Table) -> Table:
    """Reduce a table that needs several panels to its outer column groups, or else to the last."""
    first, last = table.columns[0][0], table.columns[-1][0]
    for groups in ({first, last}, {last}):
        if len(table.columns[0]) > 1 and len(split_into_panels(table, TERMINAL_WIDTH)) > 1:
            indices = [index for index, labels in enumerate(table.columns) if labels[0] in groups]
            table = table.select_columns(indices)
    return table


def format_terminal_summary(
    manifest: Manifest, tables: list[Table], closing_notes: list[str]
) -> str:
    """Format requested tables in full, or as much of the first two defaults as fits a screen."""
    if manifest.tables or not tables:
        return format_terminal(tables, closing_notes)
    notes = [*closing_notes, TRUNCATION_NOTE]
    if tables[0].has_printed_values:
        return format_terminal(tables[:1], notes)

    def count_spare_lines(excerpts: list[Table]) -> int:
        return MAX_TERMINAL_LINES - format_terminal(excerpts, notes).count("\n")

    excerpts = [trim_columns(next(split_into_pages(t, MAX_TERMINAL_LINES))) for t in tables[:2]]
    if count_spare_lines(excerpts) < 0:
        first = excerpts[0]
        panel_count = len(split_into_panels(first, TERMINAL_WIDTH))
        row_count = len(first.rows) + count_spare_lines([first]) // panel_count
        excerpts = [next(split_into_pages(first, max(row_count, len(manifest.estimators), 10)))]
    return format_terminal(excerpts, notes)


def write_tables(output_directory: Path, results: Results) -> str:
    """Write the summary and the tables to `output_directory`, and return the terminal text."""

    def write() -> str:
        return write_outputs(output_directory, results, build_study_tables(results), {})

    return write_unless_current(output_directory, results, write)


def write_outputs(
    output_directory: Path, results: Results, tables: list[Table], extra_files: Mapping[str, bytes]
) -> str:
    """Write the summary, `tables` and `extra_files`, and return the terminal text.

    `extra_files` maps paths relative to `output_directory` to their contents.
    """
    closing_notes = list(build_closing_notes(results))
    if not tables:
        closing_notes.insert(
            0, results.format_partial_notice() or "No table has any value to show."
        )
    files = {"summary.csv": format_summary_csv(results)}
    if results.manifest.published:
        files["published.csv"] = format_published_csv(results)
    files["tables.md"] = format_markdown(results.manifest.title, tables, closing_notes).encode()
    files["tables.tex"] = format_latex(tables).encode()
    open_outputs(output_directory, results.manifest).write_files({**files, **extra_files})
    return format_terminal_summary(results.manifest, tables, closing_notes)
