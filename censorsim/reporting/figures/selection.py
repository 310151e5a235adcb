"""Selection and drawing of a study's figures: those that it requests, or else the defaults."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from censorsim.config.factor_grid import is_unique_key
from censorsim.config.figure_schema import FIGURE_KINDS, FigureConfig, is_numeric
from censorsim.errors import format_list, format_suggestion
from censorsim.metrics.results import Results
from censorsim.reporting.figures import calibration_plot, fit_plots, hazard_plots, measure_plots
from censorsim.reporting.figures.canvas import MAX_COLUMNS, MAX_PANELS, Canvas
from censorsim.reporting.figures.panels import (
    MAX_PAGES,
    get_row_length,
    select_panels,
    sort_panels,
    split_panels_into_pages,
)
from censorsim.reporting.figures.style import CaptionedFigure, FigureTask
from censorsim.storage.manifest import Cell

MAX_BOX_PLOT_TERMS = 4
MIN_LINE_POINTS = 3
# By figure kind: the plot function, and the maximum scenarios on a page (0 for no limit).
PLOT_FUNCTIONS: dict[str, tuple[Callable[[Canvas], tuple[Figure, str]], int]] = {
    "line": (measure_plots.draw_line_plot, MAX_PANELS),
    "lollipop": (measure_plots.draw_lollipop_plot, MAX_PANELS),
    "nested_loop": (measure_plots.draw_nested_loop_plot, 0),
    "box": (fit_plots.draw_box_plot, MAX_PANELS),
    "zip": (fit_plots.draw_zip_plot, MAX_COLUMNS),
    "residual_variances": (fit_plots.draw_box_plot, MAX_PANELS),
    "curves": (fit_plots.draw_curves, MAX_COLUMNS),
    "predictions": (fit_plots.draw_predictions, MAX_COLUMNS),
    "search": (fit_plots.draw_search_heatmap, MAX_COLUMNS),
    "hazards": (hazard_plots.draw_true_curves, MAX_COLUMNS),
    "calibration": (calibration_plot.draw_calibration_plot, MAX_PANELS),
}


class FigureBuilder:
    """Draws a study's figures from its results."""

    def __init__(self, results: Results) -> None:
        self.results, self.manifest = results, results.manifest
        self.rows = {row[:3]: row for row in results.summary.rows if np.isfinite(row.value)}
        # Estimator indices, by term and measure.
        self.estimators_with_value: dict[tuple[str, str], set[int]] = defaultdict(set)
        for cell, term, measure in self.rows:
            self.estimators_with_value[term, measure].add(cell.estimator)
        self.varying_levels = {
            name: levels for name, levels in self.manifest.levels.items() if len(levels) > 1
        }

    def find_terms(self, measure: str) -> list[str]:
        """Return the terms that have `measure`: those with a truth first, the intercept last."""
        terms = [
            term
            for term in self.manifest.list_main_terms()
            if self.estimators_with_value[term, measure]
        ]
        return sorted(
            terms,
            key=lambda term: (not self.estimators_with_value[term, "bias"], term == "intercept"),
        )

    def choose_default_line_plot(self) -> Iterator[FigureConfig]:
        """Yield at most one line plot, against a numeric factor with enough levels.

        It shows power if the factor moves a true coefficient through zero, and otherwise the error.
        """
        scenarios, x_candidates = self.manifest.scenarios, []
        for x, levels in self.varying_levels.items():
            panels = self.find_candidate_panels(FigureConfig.model_construct(kind="line", x=x))[0]
            if is_numeric(levels) and len(scenarios) >= MIN_LINE_POINTS * len(panels):
                x_candidates.append(x)
        for x, term in product(x_candidates, self.find_terms("power")):
            pairs = {(scenario.factors[x], scenario.truth.get(term)) for scenario in scenarios}
            truths = {truth for _, truth in pairs}
            if len(pairs) == len(self.varying_levels[x]) and len(truths) > 1 and 0 in truths:
                yield FigureConfig.model_construct(kind="line", measure="power", term=term, x=x)
                return
        measure = "true_mse" if self.estimators_with_value["", "true_mse"] else "rmse"
        if all(estimator.is_test for estimator in self.manifest.estimators):
            measure = "power"
        yield from (
            FigureConfig.model_construct(kind="line", measure=measure, x=x)
            for x in x_candidates[:1]
        )

    def iter_default_figures(self) -> Iterator[tuple[str, FigureConfig]]:
        """Yield the file stem and the specification of each default figure."""
        yield "hazards", FigureConfig.model_construct(kind="hazards")
        yield from (("line", figure) for figure in self.choose_default_line_plot())
        if len(self.manifest.estimators) > 1:
            yield (
                "lollipop_mse",
                FigureConfig.model_construct(kind="lollipop", measure="true_mse_ratio"),
            )
        yield "lollipop_bias", FigureConfig.model_construct(kind="lollipop", measure="bias")
        for number, term in enumerate(self.manifest.list_tested_terms(), 1):
            figure = FigureConfig.model_construct(kind="lollipop", measure="power", term=term)
            yield f"lollipop_power_{number}", figure
        if len(self.manifest.scenarios) > 2:
            measure = "rmse" if self.manifest.scenarios[0].true_curves else None
            yield "nested_loop", FigureConfig.model_construct(kind="nested_loop", measure=measure)
        for number, term in enumerate(self.find_terms("bias")[:MAX_BOX_PLOT_TERMS], 1):
            yield f"coefficients_{number}", FigureConfig.model_construct(kind="box", term=term)
        for kind in ("zip", "residual_variances", "curves", "predictions", "search", "calibration"):
            yield kind, FigureConfig.model_construct(kind=kind)

    def iter_requested_figures(self) -> Iterator[tuple[str, FigureConfig]]:
        """Yield each entry of `figures` with a file stem, which its number makes unique."""
        for number, figure in enumerate(self.manifest.figures, 1):
            description = f"{number} {figure.kind} {figure.measure or ''} {figure.term or ''}"
            yield "_".join(re.findall("[A-Za-z0-9]+", description))[:60], figure

    def resolve_term_and_measure(self, figure: FigureConfig) -> tuple[str, str]:
        """Return the term and the measure of `figure`, with the defaults filled in."""
        measure = figure.measure or FIGURE_KINDS[figure.kind].measure
        return figure.term or next(iter(self.find_terms(measure)), ""), measure

    def partition_estimators(self, figure: FigureConfig) -> tuple[list[int], list[int]]:
        """Return the indices of the figure's estimators that have its measure, and of the rest."""
        records = self.manifest.estimators
        indices = {record.name: i for i, record in enumerate(records)}
        requested = [indices[name] for name in dict.fromkeys(figure.estimators or indices)]
        if figure.kind == "hazards":  # It shows the design, and needs no fits.
            return requested if self.manifest.scenarios[0].true_curves else [], []
        if figure.kind == "calibration" and not self.manifest.is_built_in("brier"):
            return [], requested  # `brier` may be a plug-in's value or a custom measure.
        if figure.kind == "search":
            requested = [i for i in requested if records[i].searched_units > 1]
        available = self.estimators_with_value[self.resolve_term_and_measure(figure)]
        return [i for i in requested if i in available], [
            i for i in requested if i not in available
        ]

    def has_missing_values(self, estimator: int, term: str, measure: str) -> bool:
        """Whether some of the estimator's fits failed or gave no value for this measure."""
        # In a paired measure, the reference may have fewer replicates.
        if not measure or self.manifest.get_measure(measure).paired:
            return False
        cells = (Cell(index, estimator) for index in range(len(self.manifest.scenarios)))
        return any(
            row.replicates < self.results.get_target_count(cell) - self.results.missing.get(cell, 0)
            for cell in cells
            if (row := self.rows.get((cell, term, measure)))
        )

    def describe_empty_figures(self) -> Iterator[str]:
        """Yield a note for each requested figure that has no values to plot."""
        for number, figure in enumerate(self.manifest.figures, 1):
            if self.partition_estimators(figure)[0]:
                continue
            term, measure = self.resolve_term_and_measure(figure)
            terms = self.manifest.list_all_terms()
            if figure.kind == "search":
                reason = "none of its estimators has searched among networks."
            elif figure.kind == "hazards":
                reason = "the study has no `hazard`."
            elif term and term not in terms:
                reason = f"'{term}' is not a term. {format_suggestion(term, terms)}"
            else:
                quantity = f"{measure} for {term}" if term else measure
                reason = f"none of its estimators has a value of {quantity}."
            yield f"Entry {number} of `figures` ({figure.kind}) has nothing to show: {reason}"

    def find_candidate_panels(self, figure: FigureConfig) -> tuple[dict[int, Any], dict[str, Any]]:
        """Find the possible panels of `figure`. Only its `x` varies within a panel.

        Returns:
            The factor values of each panel's first scenario, by scenario index, and the levels
            of the factors that distinguish the panels.
        """
        scenarios = [record.factors for record in self.manifest.scenarios]
        requested = figure.panels or ()
        names = [name for name in self.varying_levels if name not in (figure.x, *requested)]
        if figure.x and is_unique_key(scenarios, self.varying_levels.keys() - {"scenario"}):
            names = [name for name in names if name != "scenario"]
        levels = {name: self.manifest.levels[name] for name in (*names, *requested)}
        first_scenarios: dict[tuple[Any, ...], int] = {}
        for index, factors in enumerate(scenarios):
            first_scenarios.setdefault(tuple(factors[name] for name in levels), index)
        return {index: scenarios[index] for index in first_scenarios.values()}, levels

    def split_by_term(self, name: str, figure: FigureConfig) -> Iterator[tuple[str, FigureConfig]]:
        """Yield `figure`, or one copy for each smooth term if it shows the curves of several."""
        terms = self.find_terms("f_mse") if figure.kind == "curves" and not figure.term else []
        if not terms:
            yield name, figure
        for number, term in enumerate(terms, 1):
            yield f"{name}_{number}", figure.model_copy(update={"term": term})

    def split_by_scale(self, name: str, figure: FigureConfig) -> Iterator[tuple[str, FigureConfig]]:
        """Yield `figure`, or one copy for each scale if its axis would hold several."""
        manifest, (term, measure) = self.manifest, self.resolve_term_and_measure(figure)
        estimators, unavailable = self.partition_estimators(figure)
        formula = "true_mse" if measure in ("true_mse", "true_mse_median") else ""
        labels = dict.fromkeys(manifest.get_scale_label(i, term, formula) for i in estimators)
        shows_estimates = figure.kind in ("box", "zip")
        if len(labels) < 2 or not (
            shows_estimates or manifest.get_measure(measure).depends_on_scale
        ):
            yield name, figure
            return
        for label in labels:
            names = [
                manifest.estimators[index].name
                for index in (*estimators, *unavailable)
                if manifest.get_scale_label(index, term, formula) == label
            ]
            yield (
                f"{name}_{label.replace(' ', '_')}",
                figure.model_copy(update={"estimators": names}),
            )

    def plan_pages(self, name: str, figure: FigureConfig) -> Iterator[FigureTask]:
        """Yield a task for each page of `figure`. Among several, `name` gets a part number."""
        term, measure = self.resolve_term_and_measure(figure)
        estimators, unavailable = self.partition_estimators(figure)
        if not estimators:
            return
        plot, max_page_size = PLOT_FUNCTIONS[figure.kind]
        candidates, levels = self.find_candidate_panels(figure)
        max_page_size = max_page_size or len(candidates)
        max_panels = max_page_size * MAX_PAGES if self.manifest.figures else max_page_size
        panels = select_panels(candidates, levels, max_panels)
        if figure.panels:
            panels = sort_panels(candidates, levels, panels)
        pages = split_panels_into_pages(candidates, levels, panels, max_page_size)
        canvas = Canvas(
            self.results, self.rows, measure, term, estimators, figure.x or "", list(levels), [], 0
        )

        notes = []
        if len(panels) < len(candidates):
            noun = "panels" if figure.x else "scenarios"
            notes.append(f"{len(panels)} of the {len(candidates)} {noun} are shown.")
        if unavailable:
            labels = format_list(list(map(canvas.get_estimator_label, unavailable)))
            notes.append(f"There is no value for {labels}.")
        if incomplete := [i for i in estimators if self.has_missing_values(i, term, measure)]:
            labels = format_list(list(map(canvas.get_estimator_label, incomplete)))
            notes.append(f"For {labels}, some fits failed or gave no value, and are left out.")
        title = [re.sub(r"(?<![.?!])$", ".", figure.title)] if figure.title else []

        def draw_page(number: int, page: list[int]) -> CaptionedFigure:
            row_length = get_row_length(candidates, levels, page)
            page_canvas = replace(canvas, scenarios=page, row_length=row_length)
            page_figure, caption = plot(page_canvas)
            if notice := self.results.format_partial_notice():
                page_figure.text(0.995, 0.005, notice, ha="right", va="bottom", fontsize=5)
            part = [f"Part {number} of {len(pages)}."] if len(pages) > 1 else []
            file_stem = f"{name}_part{number}" if part else name
            sentences = [*title, caption, page_canvas.describe_fixed_factors(), *notes, *part]
            return CaptionedFigure(file_stem, page_figure, " ".join(filter(None, sentences)))

        for number, page in enumerate(pages, 1):
            yield partial(draw_page, number, page)

    def plan_figures(self) -> Iterator[FigureTask]:
        """Yield a task for every page of every figure, in the order of the report."""
        for name, figure in (
            self.iter_requested_figures() if self.manifest.figures else self.iter_default_figures()
        ):
            for term_part in self.split_by_term(name, figure):
                for part in self.split_by_scale(*term_part):
                    yield from self.plan_pages(*part)
