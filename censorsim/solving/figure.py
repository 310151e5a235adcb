"""The figure of `solve`: each estimator's measure against the factor, with its solution."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from censorsim.config.scenario import format_scenario_label
from censorsim.metrics.statistics import Z
from censorsim.reporting.figures import style
from censorsim.reporting.figures.canvas import MAX_COLUMNS, MAX_PANELS
from censorsim.reporting.figures.rendering import render_figures
from censorsim.reporting.writers.html import RenderedFigure
from censorsim.solving.case import Case
from censorsim.solving.request import SolveRequest
from censorsim.solving.root_search import fit_monotone


def plot_case(axes: Axes, case: Case, index: int) -> None:
    """Draw the points with their 95% intervals, their monotone fit, and the solution's interval."""
    table = np.array(case.solution.points, float)
    values, estimates, errors, counts, _ = table[np.isfinite(table).all(axis=1)].T
    colour, solution = style.get_colour(index), case.solution
    marker: dict[str, Any] = {"fmt": style.get_marker(index), "markersize": 3, "linewidth": 0.6}
    axes.errorbar(values, estimates, Z * errors, color=colour, **marker)
    curve = fit_monotone(estimates, counts)
    axes.plot(values, curve, color=colour, label=" " + style.truncate_label(case.estimator))
    if np.isfinite(solution.root):
        axes.axvspan(solution.lower, solution.upper, **style.get_band_style(index))


def draw_solution_figure(request: SolveRequest, cases: list[Case]) -> style.CaptionedFigure:
    """Draw a panel for each of the first combinations of the other factors."""
    config, count = request.study.config, len(request.study.config.estimators)
    cases = cases[: MAX_PANELS * count]
    titles = [format_scenario_label(case.factors).replace(",", ", ") for case in cases[::count]]
    figure, panels = style.create_panel_grid(titles, MAX_COLUMNS, 2.2, shared_axes="all")
    for index, case in enumerate(cases):
        plot_case(panels[index // count], case, index % count)
    for axes in panels:
        axes.axhline(request.target, color=style.MUTED_COLOUR, linewidth=0.6, linestyle="--")
        if request.between[0] > 0:
            axes.set_xscale("log")
            style.set_log_ticks(axes.xaxis, *request.between)
    labels = map(config.get_display_name, (request.factor, request.measure))
    style.add_labels_and_legend(figure, *labels)
    return style.CaptionedFigure("solution", figure, "")


def render_solution_figure(request: SolveRequest, cases: list[Case]) -> RenderedFigure:
    """Return the figure as PNG and PDF."""
    return render_figures([partial(draw_solution_figure, request, cases)], 1)[0]
