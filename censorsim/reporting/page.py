"""The `report` command's output: tables, figures and a self-contained HTML page."""

from pathlib import Path

import numpy as np

from censorsim.config.scenario import format_scenario_label
from censorsim.metrics.published import INSIDE, OUTSIDE, UNDECIDED
from censorsim.metrics.results import Results
from censorsim.reporting.figures.rendering import render_figures
from censorsim.reporting.figures.selection import FigureBuilder
from censorsim.reporting.methods_text.results import build_ademp_table, build_methods_paragraph
from censorsim.reporting.notes import build_closing_notes
from censorsim.reporting.output import write_outputs
from censorsim.reporting.tables.layouts import build_study_tables
from censorsim.reporting.writers.html import render_report_files


@np.errstate(all="ignore")
def write_report(output_directory: Path, results: Results, jobs: int = 1) -> str:
    """Write the tables, the figures and report.html, and return the terminal text.

    The figures are drawn in up to `jobs` processes.
    """
    figures, tables = FigureBuilder(results), build_study_tables(results)
    figure_notes = list(figures.describe_empty_figures())
    files = render_report_files(
        "study.html",
        render_figures(figures.plan_figures(), jobs),
        title=results.manifest.title,
        partial=results.format_partial_notice(),
        methods=build_methods_paragraph(results),
        ademp=build_ademp_table(results),
        tables=tables,
        notes=[*build_closing_notes(results), *figure_notes],
        comparisons=sorted(
            results.comparisons, key=lambda c: (OUTSIDE, UNDECIDED, INSIDE).index(c.verdict)
        ),
        failures=results.count_failures(),
        manifest=results.manifest,
        label=format_scenario_label,
    )
    return "\n".join([write_outputs(output_directory, results, tables, files), *figure_notes])
