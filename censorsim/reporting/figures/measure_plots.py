"""Plots of a summary measure: line, lollipop and nested-loop plots.

Morris, White and Crowther (2019) recommend the last two. Each `draw_*` function returns the figure
and its caption.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from censorsim.reporting.figures import style
from censorsim.reporting.figures.canvas import Canvas
from censorsim.storage.manifest import Cell

MAX_TICKS, MAX_MARKERS = 6, 25
LOG_SCALE_RATIO = 30  # Errors that differ by more than this factor go on a log scale.
LINE_STYLES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2, 1)))


def is_geometric(levels: list[float]) -> bool:
    """Whether the sorted `levels` span a factor of 8 and are more evenly spaced on a log scale."""
    if levels[0] <= 0 or levels[-1] < 8 * levels[0]:
        return False
    gaps, log_gaps = np.diff(levels), np.diff(np.log(levels))
    return bool(log_gaps.max() / log_gaps.min() < gaps.max() / gaps.min())


def set_x_axis(canvas: Canvas, axes: Axes, narrow: bool) -> str:
    """Set the scale and ticks of a line plot's x axis, and return its label."""
    levels, name = sorted(canvas.manifest.levels[canvas.x]), canvas.manifest.get_label(canvas.x)
    if is_log_scale := is_geometric(levels):
        axes.set_xscale("log")
        style.set_log_ticks(axes.xaxis, levels[0], levels[-1])
    positions = np.log(levels) if is_log_scale else np.array(levels)
    min_gap = np.ptp(positions) / (MAX_TICKS if narrow else 2 * MAX_TICKS)
    if np.diff(positions).min() >= min_gap:
        axes.set_xticks(levels, [canvas.get_level_label(canvas.x, level) for level in levels])
    elif canvas.x == "censoring":
        axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    name = {"n": "Sample size, n", "censoring": "Censoring level"}.get(name, name)
    return f"{name}, on a log scale" if is_log_scale else name


def set_y_axis(canvas: Canvas, axes: Axes, values: list[float]) -> str:
    """Set the scale and ticks of the y axis for the plotted `values`, and return its label."""
    low, high = min(values, default=0), max(values, default=0)
    is_error = canvas.manifest.get_measure(canvas.measure).lower_is_better
    if low > 0 and (canvas.is_ratio or (is_error and high > LOG_SCALE_RATIO * low)):
        axes.set_yscale("log")
        style.set_log_ticks(axes.yaxis, *axes.get_ylim())
        return f"{canvas.axis_label}, on a log scale"
    if canvas.measure == "power" and high > 0.5:
        axes.set(ylim=(0, 1.03), yticks=np.linspace(0, 1, 6))
    else:
        axes.locator_params(axis="y", nbins=6)
    return canvas.axis_label


def draw_line_plot(canvas: Canvas) -> tuple[Figure, str]:
    """Draw the measure against the numeric factor `canvas.x`, with a line for each estimator."""
    records, benchmark = canvas.manifest.scenarios, canvas.get_benchmark()
    panel_keys = [tuple(record.factors[name] for name in canvas.factors) for record in records]
    scenarios_by_panel: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index in sorted(range(len(records)), key=lambda index: records[index].factors[canvas.x]):
        scenarios_by_panel[panel_keys[index]].append(index)
    figure, panels = canvas.create_panels(2.4 if len(canvas.scenarios) <= 3 else 1.9)
    lines, plotted_values = {}, []
    for axes, first_scenario in zip(panels, canvas.scenarios, strict=True):
        scenarios = scenarios_by_panel[panel_keys[first_scenario]]
        x = [records[index].factors[canvas.x] for index in scenarios]
        if benchmark:
            axes.axhline(
                benchmark[0], color=style.MUTED_COLOUR, linewidth=0.7, linestyle=":", zorder=0
            )
        for index in canvas.estimators:
            value, low, high = np.transpose(
                [canvas.compute_interval(Cell(s, index)) for s in scenarios]
            )
            line_style: dict[str, Any] = {
                "color": style.get_colour(index),
                "linestyle": LINE_STYLES[index % 4],
            }
            line_style |= {
                "marker": style.get_marker(index),
                "markevery": max(1, len(x) // MAX_MARKERS),
            }
            axes.vlines(x, low, high, color=style.get_colour(index), linewidth=0.7, alpha=0.7)
            (lines[index],) = axes.plot(x, value, linewidth=1, markersize=3, **line_style)
            plotted_values += value[np.isfinite(value)].tolist()
    figure.supxlabel(set_x_axis(canvas, panels[0], narrow=len(panels) > 2))
    figure.supylabel(set_y_axis(canvas, panels[0], plotted_values))
    style.add_estimator_legend(
        figure, list(lines.values()), list(map(canvas.get_estimator_label, lines))
    )
    caption = f"{canvas.axis_label} against {canvas.manifest.get_label(canvas.x)}."
    caption += " Bars are 95% Monte Carlo intervals."
    return figure, f"{caption} The dotted line is {benchmark[1]}." if benchmark else caption


def draw_lollipop_plot(canvas: Canvas) -> tuple[Figure, str]:
    """Draw the measure as a stem from its benchmark, or from zero. Ratios use a log scale."""
    (figure, positions), label = canvas.create_scenario_grid(), canvas.axis_label
    origin, origin_label = canvas.get_benchmark() or (0, "zero")
    for axes, cell, y in positions:
        if y == 0:
            axes.axvline(origin, color=style.MUTED_COLOUR, linewidth=0.7, zorder=0)
        (value, *limits), colour = canvas.compute_interval(cell), style.get_colour(cell.estimator)
        axes.plot([origin, value], [y, y], color=colour, linewidth=0.9)
        axes.plot(value, y, style.get_marker(cell.estimator), color=colour, markersize=3.5)
        axes.plot(limits, [y, y], "|", color="black", markersize=7, markeredgewidth=0.6)
    if canvas.is_ratio:
        axes.set_xscale("log")
        style.set_log_ticks(axes.xaxis, *axes.get_xlim())
        label += ", on a log scale"
    figure.supxlabel(label)
    tick_note = "Black ticks bound the 95% Monte Carlo interval."
    return figure, f"{label}. Stems start at {origin_label}. {tick_note}"


def draw_nested_loop_plot(canvas: Canvas) -> tuple[Figure, str]:
    """Draw the measure across all scenarios, above a step curve for each factor's level."""
    scenarios, estimators = canvas.manifest.scenarios, canvas.estimators
    factors = {name: canvas.manifest.levels[name] for name in canvas.factors}
    label, benchmark = canvas.axis_label, canvas.get_benchmark()
    is_log_scale = canvas.is_ratio or canvas.manifest.get_measure(canvas.measure).lower_is_better
    heights = [3.2, 0.4 * max(len(factors), 1)]
    figure = Figure((style.FIGURE_WIDTH, 0.4 + sum(heights)), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=heights)
    edges, marker_interval = np.arange(len(scenarios) + 1), max(1, len(scenarios) // 25)
    lines = []
    for position, index in enumerate(estimators):
        values = np.array(
            [canvas.compute_interval(Cell(s, index))[0] for s in range(len(scenarios))]
        )
        if is_log_scale:
            values[values <= 0] = np.nan
        colour, marker = style.get_colour(index), style.get_marker(index)
        top.step(edges, [*values, values[-1]], where="post", color=colour, linewidth=0.9)
        x = edges[:-1] + 0.2 + 0.6 * (position + 0.5) / len(estimators)
        lines += top.plot(
            x, values, marker, color=colour, markersize=3.5, markevery=marker_interval
        )
    if benchmark:
        top.axhline(benchmark[0], color=style.MUTED_COLOUR, linewidth=0.7, linestyle=":", zorder=0)
    if is_log_scale and top.dataLim.minposy < np.inf:
        label += ", on a log scale"
        top.set_yscale("log")
        style.set_log_ticks(top.yaxis, *top.get_ylim())
    top.set(ylabel=label, xlim=(0, len(scenarios)))
    top.tick_params(bottom=False)
    for depth, (name, levels) in enumerate(factors.items()):
        steps = [
            0.45 * levels.index(r.factors[name]) / (len(levels) - 1) - depth for r in scenarios
        ]
        bottom.step(
            edges, [*steps, steps[-1]], where="post", color=style.MUTED_COLOUR, linewidth=0.8
        )
        labels = [canvas.get_level_label(name, value) for value in levels]
        listing = ", ".join(labels if len(labels) <= 8 else [*labels[:3], "…", labels[-1]])
        bottom.text(
            0, 0.53 - depth, f"{canvas.manifest.get_label(name)}: {listing}"[:110], fontsize=7
        )
    bottom.set_ylim(0.9 - len(factors), 0.85)
    bottom.set_axis_off()
    style.add_estimator_legend(figure, lines, list(map(canvas.get_estimator_label, estimators)))
    caption = (
        f"{canvas.axis_label} in every scenario, as a nested-loop plot. The steps beneath show "
        "each factor's values, listed from the lowest step up."
    )
    return figure, f"{caption} The dotted line is {benchmark[1]}." if benchmark else caption
