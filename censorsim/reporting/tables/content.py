"""The summary rows that one table shows, with the labels and settings that apply to them."""

import math
from collections import defaultdict
from functools import cached_property, partial
from typing import Any

from censorsim.components.kinds import CoefficientScale
from censorsim.components.measures import IN_UNITS_OF_ESTIMATE, PER_CURVE, get_heading
from censorsim.config.factor_grid import is_unique_key
from censorsim.config.table_schema import TableConfig
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.results import Results
from censorsim.metrics.summary import RANKED_FORMULAS
from censorsim.reporting.tables.digits import choose_shared_decimals
from censorsim.reporting.tables.grid import LatexText, join_text
from censorsim.storage.manifest import Cell, Manifest

# With `mcse: note`, achieved censoring this close to its level is reported only in the footnote.
CENSORING_TOLERANCE = 0.01


def get_unit(row: SummaryRow) -> tuple[str, str]:
    """Return a key that is equal for rows in the same unit, such as a term's bias and SE."""
    return row.term, "estimate" if row.measure in IN_UNITS_OF_ESTIMATE else row.measure


def sort_levels(manifest: Manifest) -> dict[str, list[Any]]:
    """Sort the numeric levels of chosen scenarios, which are stored in order of first use."""
    if "scenario" not in manifest.levels:
        return manifest.levels
    return {
        name: sorted(levels) if all(isinstance(v, int | float) for v in levels) else levels
        for name, levels in manifest.levels.items()
    }


class TableContent:
    """The part of a study's summary that `layout` selects.

    A dimension is a factor, or one of "estimator", "term" and "measure". A summary row is
    identified by `row[:3]`, which is its cell, term and measure.

    Attributes:
        dimension_values: The values of each dimension, in display order.
        dimension_indices: For each dimension, the index of each value in `dimension_values`.
        achieved_censoring: The mean proportion of censored rows, by scenario index.
        stored_counts: The number of stored fits, by cell.
        rows: The summary rows that the table shows.
        blank_rows: Placeholders for the values that are shown as a dash.
        comparisons: The comparisons with printed values that the table shows, by `row[:3]`.
        scales: The unit of the printed values, by measure. Values are divided by it.
        comparable_rows: The rows that are candidates for bold, by scenario, term and measure.
    """

    def __init__(self, results: Results, layout: TableConfig) -> None:
        manifest = results.manifest
        self.results, self.layout, self.manifest = results, layout, manifest
        self.dimension_values: dict[str, list[Any]] = sort_levels(manifest) | {
            "estimator": layout.estimators or [estimator.name for estimator in manifest.estimators],
            "term": ["", *(layout.terms or manifest.list_all_terms())],
            "measure": layout.measures,
        }
        self.dimension_indices = {
            dimension: {value: index for index, value in enumerate(values)}
            for dimension, values in self.dimension_values.items()
        }
        # Each scenario's proportion comes from its estimator with the most replicates.
        censoring_rows = results.select_rows(["censored"])
        censoring_rows.sort(key=lambda row: row.replicates)
        self.achieved_censoring = {row.cell.scenario: row.value for row in censoring_rows}
        self.stored_counts = {row.cell: row.replicates for row in censoring_rows}
        self.has_censoring_levels = self.dimension_values["censoring"] != [None]
        self.rows = self.select_rows()
        row_keys = {row[:3] for row in self.rows} if layout.printed else set()
        self.comparisons = {c.row[:3]: c for c in results.comparisons if c.row[:3] in row_keys}
        self.scales = {c.row.measure: c.printed.scale for c in self.comparisons.values()}
        self.paired_measures = {m for m in layout.measures if manifest.get_measure(m).paired}
        self.blank_rows = [] if self.comparisons else self.build_blank_rows()
        self.comparable_rows: dict[tuple[int, str, str], list[SummaryRow]] = defaultdict(list)
        for row in (row for row in self.rows if row.measure in RANKED_FORMULAS):
            if not manifest.estimators[row.cell.estimator].sees_answer and row.replicates:
                self.comparable_rows[row.cell.scenario, row.term, row.measure].append(row)

    def select_rows(self) -> list[SummaryRow]:
        """Return the summary rows for the layout's measures, terms and estimators."""
        estimators = self.manifest.estimators
        rows = [
            row
            for row in self.results.select_rows(self.layout.measures)
            if row.term in self.dimension_indices["term"]
            and estimators[row.cell.estimator].name in self.dimension_indices["estimator"]
            and not self.is_inapplicable(row)
        ]
        if self.layout.printed != "only":
            return rows
        printed_keys = {comparison.row[:3] for comparison in self.results.comparisons}
        return [row for row in rows if row[:3] in printed_keys]

    def is_inapplicable(self, row: SummaryRow) -> bool:
        """Whether fits succeeded but none gave this value, as for an estimator that only tests."""
        return not row.replicates and self.stored_counts.get(row.cell, 0) > row.failed

    def has_missing_values(self, row: SummaryRow) -> bool:
        """Whether some fits succeeded without giving this value, as when a term has no SE."""
        if row.measure in self.paired_measures:
            return False
        return row.replicates + row.failed < self.stored_counts.get(row.cell, 0)

    def build_blank_rows(self) -> list[SummaryRow]:
        """Return a NaN row for each value that one estimator lacks and a comparable one has."""
        if len(self.manifest.estimators) == 1:
            return []
        present = {row[:3] for row in self.rows}
        expected = dict.fromkeys(
            (row.cell.scenario, row.term, row.measure)
            for row in self.rows
            if self.manifest.estimators[row.cell.estimator].is_regression
        )
        return [
            SummaryRow(cell, term, measure, math.nan, math.nan, 0, 0)
            for scenario, term, measure in expected
            for index, estimator in enumerate(self.manifest.estimators)
            if estimator.is_regression
            and estimator.name in self.dimension_indices["estimator"]
            and (cell := Cell(scenario, index), term, measure) not in present
        ]

    def is_best(self, row: SummaryRow) -> bool:
        """Whether paired tests find `row` better than every other comparable row."""
        key = (row.cell.scenario, row.term, row.measure)
        if (is_better := self.results.summary.is_better.get(key)) is None:
            return False
        candidates = self.comparable_rows[key]
        if self.manifest.has_hazard_ratios:
            get_scale = partial(self.manifest.get_scale, term=row.term, formula=row.measure)
            scale = get_scale(row.cell.estimator)
            candidates = [other for other in candidates if get_scale(other.cell.estimator) == scale]
        others = [candidate for candidate in candidates if candidate is not row]
        if not others or len(others) == len(candidates):
            return False
        sign = -1 if self.manifest.get_measure(row.measure).higher_is_better else 1
        return all(
            is_better[row.cell.estimator, other.cell.estimator]
            and sign * row.value < sign * other.value
            for other in others
        )

    def get_label(self, name: str, default: str | None = None) -> str:
        """Return the study's label for `name`, with its LaTeX, or else `default` or `name`."""
        label = self.manifest.labels.get(name)
        return LatexText.from_label(label.text, label.latex) if label else default or name

    @cached_property
    def scale_labels(self) -> dict[str, str]:
        """The scale of the coefficients that are shown, by estimator name, if it needs a label."""
        manifest = self.manifest
        if not manifest.has_hazard_ratios:
            return {}
        measures = {m for m in self.layout.measures if manifest.get_measure(m).depends_on_scale}
        formulas = {m: manifest.get_measure(m).formula for m in measures if m not in PER_CURVE}
        shown = {
            (row.cell.estimator, row.term, formulas[row.measure])
            for row in self.rows
            if row.measure in formulas
        }
        # `true_mse` needs a label only if it is that of a risk score in some row.
        scales = {manifest.get_scale(index, "", formula) for index, _, formula in shown}
        if CoefficientScale.LOG_HAZARD_RATIO not in scales:
            shown = {(index, term, "") for index, term, _ in shown}
        return {
            manifest.estimators[index].name: label
            for index, term, formula in sorted(shown)
            if (label := manifest.get_scale_label(index, term, formula))
        }

    def get_estimator_heading(self, name: str) -> str:
        """Return an estimator's label, with its scale if the table shows more than one."""
        if name not in self.scale_labels or len(set(self.scale_labels.values())) == 1:
            return self.get_label(name)
        return join_text(self.get_label(name), f" ({self.scale_labels[name]})")

    def get_measure_label(self, measure: str) -> str:
        """Return a measure's heading. Beside printed values, it is the name in their file."""
        is_verbatim = self.comparisons or not self.manifest.is_built_in(measure)
        text = self.get_label(measure, measure if is_verbatim else get_heading(measure))
        scale = self.scales.get(measure, 1)
        return text if scale == 1 else join_text(text, f" ÷ {scale:g}")

    @cached_property
    def shows_achieved(self) -> bool:
        """Whether the headers show the achieved censoring. Otherwise a footnote bounds it."""
        levels = [self.manifest.scenarios[i].factors["censoring"] for i in self.achieved_censoring]
        is_within_tolerance = all(
            level is not None and abs(level - achieved) <= CENSORING_TOLERANCE
            for level, achieved in zip(levels, self.achieved_censoring.values(), strict=True)
        )
        return self.layout.mcse == "beside" or not is_within_tolerance

    @cached_property
    def decimals(self) -> dict[tuple[str, str], int | None]:
        """The decimals that rows share, by `get_unit`, or None to round each value separately.

        Values are rounded separately beside printed values, and in every table of a study that
        has a table with `printed: only`.
        """
        has_printed_only = any(table.printed == "only" for table in self.manifest.tables)
        values_by_unit = defaultdict(list)
        for row in self.rows:
            values_by_unit[get_unit(row)].append((row.value, row.mcse))
        if self.comparisons or has_printed_only:
            return dict.fromkeys(values_by_unit)
        return {unit: choose_shared_decimals(values) for unit, values in values_by_unit.items()}

    def find_fixed_factors(self) -> list[str]:
        """Return the factors with one level, which a footnote gives instead of a header."""
        fixed = [name for name in self.manifest.factors if len(self.dimension_values[name]) == 1]
        return [name for name in fixed if name != "censoring" or not self.shows_achieved]

    def find_implied_factors(self, requested: list[str]) -> list[str]:
        """Return the factors outside `requested` that others determine, as in chosen scenarios."""
        scenarios = [scenario.factors for scenario in self.manifest.scenarios]
        varying = [name for name in self.manifest.factors if len(self.dimension_values[name]) > 1]
        required = varying
        for factor in reversed(varying):
            others = [name for name in required if name != factor]
            if factor not in requested and is_unique_key(scenarios, others):
                required = others
        return [name for name in varying if name not in required]
