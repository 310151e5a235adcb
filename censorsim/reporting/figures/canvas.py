"""The data, labels and panel grids for one page of a figure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from censorsim.components.measures import PER_CURVE, PROPORTION
from censorsim.config.scenario import format_factor_value
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.mean_scores import read_fits
from censorsim.metrics.results import Results
from censorsim.metrics.statistics import Z
from censorsim.reporting import notes
from censorsim.reporting.figures import style
from censorsim.storage import ranges
from censorsim.storage.columns import Array, Columns
from censorsim.storage.manifest import Cell, Manifest

MAX_PANELS, MAX_COLUMNS, MAX_GRID_ROWS, MAX_PLOTTED_REPLICATES = 12, 4, 10, 20_000
LABEL_LINE = re.compile(r".{1,15}(?:[ _-]|$)|.{1,15}")  # Breaks between words where possible.
AXIS_LABELS = {
    "mean": "Mean estimate",
    "bias": "Bias",
    "relative_bias": "Relative bias",
    "median": "Median estimate",
    "median_abs_error": "Median absolute error",
    "emp_se": "Empirical SE",
    "model_se": "Model SE",
    "mean_se": "Mean SE",
    "se_error": "Relative error in model SE",
    "mse": "MSE",
    "rmse": "Root MSE",
    "mse_ratio": "MSE relative to {reference}",
    "variance_ratio": "Variance relative to {reference}",
    "coverage": "Coverage",
    "debiased_coverage": "Bias-eliminated coverage",
    "power": "Power",
    "interval_length": "Mean interval length",
    "true_mse": "True MSE",
    "true_mse_ratio": "True MSE relative to {reference}",
    "f_mse": "MSE of f",
    "f_coverage": "Coverage of f",
    "test_mse": "Test MSE",
    "test_r2": "Test R²",
}


@dataclass(frozen=True)
class Canvas:
    """The input of a plot function: the selection of results for one page of one figure.

    Attributes:
        results: The study's results.
        rows: The summary rows with a finite value, by cell, term and measure.
        measure: The measure to plot.
        term: The term to plot, or "" if the measure has none.
        estimators: The indices of the estimators to plot.
        x: The factor on the x axis of a line plot, or "".
        factors: The factors that distinguish the panels.
        scenarios: A scenario index for each panel. In a line plot, it represents all the
            scenarios that differ from it only in `x`.
        row_length: The number of panels that belong in one row, or 0 for no preference.
    """

    results: Results
    rows: dict[tuple[Cell, str, str], SummaryRow]
    measure: str
    term: str
    estimators: list[int]
    x: str
    factors: list[str]
    scenarios: list[int]
    row_length: int

    @property
    def manifest(self) -> Manifest:
        return self.results.manifest

    def get_estimator_label(self, estimator: int) -> str:
        """Return the label of the estimator with this index, truncated to fit a figure."""
        return style.truncate_label(notes.get_estimator_label(self.manifest, estimator))

    def get_level_label(self, factor: str, value: Any) -> str:
        """Return the label of the level `value` of `factor`."""
        return self.manifest.get_label(format_factor_value(factor, value))

    @property
    def term_label(self) -> str:
        """The term's label, as a noun phrase."""
        label = self.manifest.get_label(self.term)
        return "the intercept" if label == "intercept" else label

    @property
    def axis_label(self) -> str:
        """The label of the measure, with its term."""
        name = self.manifest.get_label(self.measure)
        has_default = self.measure in AXIS_LABELS and self.manifest.is_built_in(self.measure)
        if has_default and self.measure not in self.manifest.labels:
            name = AXIS_LABELS[self.measure].format(
                reference=self.get_estimator_label(self.manifest.reference)
            )
        has_scale = self.manifest.get_measure(self.measure).depends_on_scale
        if has_scale and self.term and self.measure not in PER_CURVE:
            return f"{name} for {self.term_label}{self.scale_suffix}"
        return f"{name} for {self.term_label}" if self.term else name

    @property
    def scale_suffix(self) -> str:
        """The scale of the estimators' term in brackets, or "" if it needs no label."""
        label = self.manifest.get_scale_label(self.estimators[0], self.term)
        return f" ({label})" if label else ""

    @property
    def is_ratio(self) -> bool:
        """Whether the measure is a ratio to the reference estimator."""
        return self.manifest.get_measure(self.measure).paired

    @property
    def is_proportion(self) -> bool:
        """Whether the measure lies between 0 and 1."""
        is_debiased_coverage = self.measure == "debiased_coverage"
        return (
            is_debiased_coverage or self.manifest.get_measure(self.measure).function == PROPORTION
        )

    def get_benchmark(self) -> tuple[float, str] | None:
        """Return the measure's reference value and its description, or None if it has none."""
        if self.is_ratio:
            return 1, f"equality with {self.get_estimator_label(self.manifest.reference)}"
        if self.measure in ("coverage", "debiased_coverage", "f_coverage"):
            return self.manifest.confidence, f"the nominal {self.manifest.confidence_label}"
        if self.measure == "power":
            size = 1 - self.manifest.confidence
            return size, f"the tests' nominal size, {100 * size:.6g}%"
        return (0, "zero") if self.measure in ("bias", "relative_bias", "se_error") else None

    def compute_interval(self, cell: Cell) -> Array:
        """Return the measure and the limits of its 95% Monte Carlo interval, or three NaNs.

        The interval of a ratio is symmetric on the log scale.
        """
        row = self.rows.get((cell, self.term, self.measure))
        if row is None or (self.is_ratio and row.value <= 0):
            return np.full(3, np.nan)
        offsets = np.array([0, -Z * row.mcse, Z * row.mcse])
        values = row.value * np.exp(offsets / row.value) if self.is_ratio else row.value + offsets
        return np.clip(values, 0, 1) if self.is_proportion else values

    def read_columns(
        self, cell: Cell, names: Sequence[str], max_replicates: int = MAX_PLOTTED_REPLICATES
    ) -> Columns:
        """Read the columns `names` for the first `max_replicates` replicates of `cell`."""
        replicates = ranges.make_replicate_range(
            min(self.results.get_target_count(cell), max_replicates)
        )
        return read_fits(self.manifest, self.results.store, cell, replicates, names)

    def format_panel_title(self, scenario: int) -> str:
        """Return the scenario's levels of the factors that distinguish the panels."""
        return self.format_factors(scenario, self.factors)

    def describe_fixed_factors(self) -> str:
        """Return a caption sentence on n and the censoring level if they are fixed, or ""."""
        fixed = [name for name in ("n", "censoring") if len(self.manifest.levels[name]) == 1]
        text = self.format_factors(self.scenarios[0], fixed).replace("\u00a0", " ")
        return f"Throughout: {text}." if text else ""

    def format_factors(self, scenario: int, names: list[str]) -> str:
        """List the scenario's levels of the factors `names`, with no-break spaces within each."""
        factors = self.manifest.scenarios[scenario].factors
        parts = [
            f"{self.get_level_label(name, factors[name])} censored"
            if name == "censoring" and name not in self.manifest.labels
            else f"{self.manifest.get_label(name)} = {self.get_level_label(name, factors[name])}"
            for name in names
            if factors[name] is not None
        ]
        return ", ".join(part.replace(" ", "\u00a0") for part in parts)

    def create_panels(self, height: float) -> tuple[Figure, list[Axes]]:
        """Create a panel for each scenario, with shared axes, in rows of `height` inches."""
        panel_count, column_count = len(self.scenarios), self.row_length
        if not 1 < column_count <= MAX_COLUMNS or panel_count > 4 * column_count:
            column_count = (
                4 if column_count == 2 or (column_count != 3 and panel_count % 4 == 0) else 3
            )
        titles = [self.format_panel_title(scenario) for scenario in self.scenarios]
        return style.create_panel_grid(titles, column_count, height, shared_axes="all")

    def create_scenario_grid(self) -> tuple[Figure, Iterator[tuple[Axes, Cell, int]]]:
        """Create a panel for each scenario, with the estimators along its y axis.

        Returns:
            The figure, and (panel, cell, y coordinate) for each scenario and estimator.
        """
        figure, panels = self.create_panels(0.55 + 0.15 * len(self.estimators))
        panels[0].set_yticks(
            range(len(self.estimators)), list(map(self.get_estimator_label, self.estimators))
        )
        panels[0].set_ylim(len(self.estimators) - 0.4, -0.6)
        positions = (
            (axes, Cell(scenario, estimator), y)
            for axes, scenario in zip(panels, self.scenarios, strict=True)
            for y, estimator in enumerate(self.estimators)
        )
        return figure, positions

    def create_cell_grid(
        self, shared_axes: str = "all"
    ) -> tuple[Figure, list[tuple[Axes, Cell]], str]:
        """Create a panel for each cell, with a row per estimator and a column per scenario.

        Returns:
            The figure, its (panel, cell) pairs, and text to append to the caption.
        """
        scenarios, estimators = self.scenarios, self.estimators[:MAX_GRID_ROWS]
        cells = [Cell(scenario, estimator) for estimator in estimators for scenario in scenarios]
        is_truncated = estimators != self.estimators
        note = f" The first {len(estimators)} estimators are shown." if is_truncated else ""
        if len(scenarios) == 1:
            titles = list(map(self.get_estimator_label, estimators))
            figure, panels = style.create_panel_grid(
                titles, MAX_COLUMNS, 1.8, shared_axes=shared_axes
            )
            if self.factors:
                note += f" The scenario is {self.format_panel_title(scenarios[0])}."
            return figure, list(zip(panels, cells, strict=True)), note
        titles = [
            self.format_panel_title(cell.scenario) if cell.estimator == estimators[0] else ""
            for cell in cells
        ]
        height = min(1.7, 8.4 / len(estimators))
        figure, panels = style.create_panel_grid(
            titles, len(scenarios), height, shared_axes=shared_axes
        )
        for axes, index in zip(panels[:: len(scenarios)], estimators, strict=True):
            name = "\n".join(LABEL_LINE.findall(self.get_estimator_label(index)))
            axes.set_ylabel(name, fontsize=7, rotation=0, ha="right", va="center")
        return figure, list(zip(panels, cells, strict=True)), note
