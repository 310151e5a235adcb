"""Plots of the stored fits: estimates, intervals, curves, fitted values and network searches.

Each `draw_*` function returns the figure and its caption.
"""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from censorsim.metrics.accumulators import INTERVAL_VARIABLES
from censorsim.metrics.formulas import stack_numeric_columns
from censorsim.metrics.intervals import compute_interval
from censorsim.reporting.figures import style
from censorsim.reporting.figures.canvas import MAX_PLOTTED_REPLICATES, Canvas
from censorsim.storage.columns import DETAILED_REPLICATE_COUNT, Array, format_term_column
from censorsim.storage.manifest import Cell

MAX_ZIP_INTERVALS, MAX_SEARCH_PANELS = 200, 8
BOX_PLOT_CAPTION = (
    "Boxes show the median and quartiles, and whiskers the central 95%, of up to "
    f"{MAX_PLOTTED_REPLICATES:,} replicates."
)


def read_estimates(canvas: Canvas, cell: Cell, term: str) -> Array:
    """Return the estimate of `term` in each replicate, or an empty array if there is none."""
    column = format_term_column("estimate", term)
    return canvas.read_columns(cell, [column]).get(column, np.empty(0))


def read_residual_variances(canvas: Canvas, cell: Cell) -> Array:
    """Return RSS / (n − df) for each replicate. `df` defaults to the number of terms."""
    stored = canvas.read_columns(cell, ["fit_mse", "df"])
    n = canvas.manifest.scenarios[cell.scenario].factors["n"]
    model_df = stored.get("df", len(canvas.manifest.get_terms(cell)))
    return stored.get("fit_mse", np.array([np.nan])) * n / np.maximum(n - model_df, 1)


def draw_box_plot(canvas: Canvas) -> tuple[Figure, str]:
    """Draw box plots of the term's estimates, or of the residual variances if there is no term."""
    term, (figure, grid) = canvas.term, canvas.create_scenario_grid()
    positions = list(grid)
    label = "Residual variance against the observed z, RSS/(n − df), on a log scale"
    if term:
        omits_prefix = term == "intercept" or term in canvas.manifest.labels
        omits_prefix = omits_prefix or term in canvas.manifest.estimands
        label = f"Estimates of {'' if omits_prefix else 'the coefficient of '}{canvas.term_label}"
        label += canvas.scale_suffix
    for axes, cell, y in positions:
        if (truth := canvas.manifest.get_truth(cell).get(term)) is not None:
            y_limits = [y - 0.5, y + 0.5]
            axes.plot(
                [truth] * 2, y_limits, "--", color=style.MUTED_COLOUR, linewidth=0.7, zorder=0
            )
        values = (
            read_estimates(canvas, cell, term) if term else read_residual_variances(canvas, cell)
        )
        if (sample := values[np.isfinite(values)]).size:
            low, q1, median, q3, high = np.quantile(sample, [0.025, 0.25, 0.5, 0.75, 0.975])
            colour = style.get_colour(cell.estimator)
            axes.plot([low, q1, np.nan, q3, high], [y] * 5, color=colour, linewidth=0.8)
            axes.plot([q1, q3], [y, y], color=colour, alpha=0.5, linewidth=6, solid_capstyle="butt")
            axes.plot(median, y, "|", color=colour, markersize=6, markeredgewidth=1.1)
    if not term and axes.dataLim.minposx < np.inf:
        axes.set_xscale("log")
        style.set_log_ticks(axes.xaxis, *axes.get_xlim())
    figure.supxlabel(label)
    has_truth = any(term in canvas.manifest.get_truth(cell) for _, cell, _ in positions)
    truth_note = " The dashed line is the true value." if has_truth else ""
    return figure, f"{label}. {BOX_PLOT_CAPTION}{truth_note}"


def read_curves(canvas: Canvas, cell: Cell) -> dict[str, Array]:
    """Return the `grid`, the finite `curve`s and the first `t` and `f` of the canvas's term."""
    scenario = canvas.manifest.scenarios[cell.scenario]
    names = scenario.smooth_names
    if not names or (canvas.term and canvas.term not in names):
        return {}
    index = names.index(canvas.term) if canvas.term else 0

    def select_term(values: Any) -> Array:
        return np.reshape(values, (len(names), -1))[index]

    stored = canvas.read_columns(cell, ["curve", "t", "f"], DETAILED_REPLICATE_COUNT)
    curves = (select_term(curve) for curve in stored.get("curve", ()) if curve is not None)
    arrays = {name: select_term(stored[name][0]) for name in stored.keys() & {"t", "f"}}
    arrays["curve"] = np.array([curve for curve in curves if np.isfinite(curve).any()])
    return arrays | {"grid": select_term(scenario.grid)}


def draw_curves(canvas: Canvas) -> tuple[Figure, str]:
    """Draw the pointwise median and central 95% of the fitted curves, with the true f."""
    figure, panels, note = canvas.create_cell_grid()
    band_limits = []
    for axes, cell in panels:
        stored = read_curves(canvas, cell)
        if len(stored.get("curve", ())):
            grid, curves = stored["grid"], stored["curve"]
            low, median, high = np.quantile(curves, [0.025, 0.5, 0.975], axis=0)
            axes.fill_between(grid, low, high, label="central 95%", **style.get_band_style(0))
            axes.plot(grid, median, color=style.get_colour(0), label="median estimate")
            band_limits.append(np.quantile([low, high], [0, 1]))
        if "f" in stored:
            t, f = stored["t"], stored["f"]
            order = t.argsort()[style.select_point_indices(len(t))]
            axes.plot(t[order], f[order], "k--", linewidth=0.8, label="true f")
    if band_limits:  # Limit the shared y axis, so that one outlying band does not dominate it.
        low, high = np.median(band_limits, axis=0)
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, low - (high - low) / 2), min(top, high + (high - low) / 2))
    t_name = canvas.manifest.get_label(canvas.term or canvas.manifest.list_smooth_names()[0])
    style.add_labels_and_legend(figure, t_name, f"f({t_name})")
    caption = (
        f"Fitted against true curves{f' of {t_name}' if canvas.term else ''}, "
        f"with pointwise bands over up to {DETAILED_REPLICATE_COUNT} replicates."
    )
    return figure, f"{caption} Each is shifted to the true f's mean.{note}"


def draw_predictions(canvas: Canvas) -> tuple[Figure, str]:
    """Draw the fitted against the observed values of each cell's first replicate."""
    figure, panels, note = canvas.create_cell_grid()
    is_left_censored = canvas.manifest.is_left_censored
    for axes, cell in panels:
        if "fitted" in (stored := canvas.read_columns(cell, ["z", "event", "fitted"], 1)):
            style.plot_fitted_against_observed(
                axes, stored["z"][0], stored["fitted"][0], stored["event"][0], is_left_censored
            )
    style.add_labels_and_legend(figure, "Observed z", "Fitted value")
    caption = "Fitted against observed values in the first replicate. The line is equality."
    return figure, caption + note


@np.errstate(all="ignore")
def sort_intervals(lower: Array, upper: Array, truth: float) -> tuple[Array, Array]:
    """Sort intervals by their distance from `truth`, relative to their length, and drop NaNs.

    Intervals that cover `truth` come first. One with an infinite limit is ranked by its other one.
    """
    lower, upper = lower[~np.isnan(lower)], upper[~np.isnan(lower)]
    distance = np.maximum(lower - truth, truth - upper)
    order = np.lexsort([distance, np.nan_to_num(distance / (upper - lower)), distance > 0])
    return lower[order], upper[order]


def draw_zip_plot(canvas: Canvas) -> tuple[Figure, str]:
    """Draw each cell's confidence intervals by rank (Morris, White and Crowther 2019)."""
    term, (figure, panels, note) = canvas.term, canvas.create_cell_grid(shared_axes="y")
    names = [format_term_column(kind, term) for kind in INTERVAL_VARIABLES]
    level = canvas.manifest.confidence
    for axes, cell in panels:
        row, stored = canvas.rows.get((cell, term, "coverage")), canvas.read_columns(cell, names)
        if row is None or not (
            intervals := compute_interval(stack_numeric_columns(stored, (term,)), level)
        ):
            axes.text(0.5, 0.5, "No intervals", ha="center", transform=axes.transAxes)
            axes.set_xticks([])
            continue
        truth = canvas.manifest.get_truth(cell)[term]
        lower, upper = sort_intervals(*intervals, truth)
        ranks = style.select_spaced_indices(len(lower), MAX_ZIP_INTERVALS)
        centile = 100 * (ranks + 0.5) / max(len(lower), 1)
        bounds = np.stack([lower[ranks], upper[ranks]])
        covers = (bounds[0] <= truth) & (truth <= bounds[1])
        extents = np.where(np.isfinite(bounds), np.abs(bounds - truth), 0).max(axis=0)
        limit = 1.15 * np.quantile(extents[extents > 0], 0.98) if extents.any() else 1
        thickness = float(np.clip(70 / max(len(ranks), 1), 0.6, 2))
        groups = (covers, style.get_colour(5), "covers"), (~covers, style.CENSORED_COLOUR, "misses")
        for mask, colour, text in groups:
            ends = np.clip(bounds[:, mask], truth - limit, truth + limit)
            axes.hlines(centile[mask], *ends, color=colour, linewidth=thickness, label=text)
        axes.axvline(truth, color="black", linewidth=0.6)
        axes.axhline(100 * level, color="black", linewidth=0.6, linestyle=":")
        axes.set(xlim=(truth - limit, truth + limit), ylim=(0, 100), yticks=[0, 50, 100 * level])
        alignment: dict[str, Any] = {"ha": "right", "va": "bottom", "transform": axes.transAxes}
        background = {"facecolor": "white", "linewidth": 0, "pad": 0.8}
        axes.text(0.99, 0.04, f"{row.value:.1%}", fontsize=6.5, bbox=background, **alignment)
    y_label = "Centile of |midpoint − truth| / length"
    x_label = f"{canvas.manifest.confidence_label} intervals for {canvas.term_label}"
    style.add_labels_and_legend(figure, x_label, y_label)
    for line in figure.legends[0].get_lines():
        line.set_linewidth(2)
    caption = (
        f"Zip plot for {canvas.term_label}: up to {MAX_ZIP_INTERVALS} intervals, evenly spaced by "
        "rank, with the coverage over all replicates. At nominal coverage the colour changes at "
        "the dotted line. Each panel has its own scale."
    )
    return figure, caption + note


def draw_search_heatmap(canvas: Canvas) -> tuple[Figure, str]:
    """Draw the median validation MSE of each network architecture that the search tried."""
    records = canvas.manifest.estimators
    estimators = canvas.estimators[: MAX_SEARCH_PANELS // len(canvas.scenarios)]
    cells = [Cell(scenario, index) for index in estimators for scenario in canvas.scenarios]
    titles = [
        f"{canvas.get_estimator_label(index)}: {canvas.format_panel_title(scenario)}".rstrip(": ")
        for scenario, index in cells
    ]
    figure, panels = style.create_panel_grid(titles, 2, 2.1)
    for axes, cell in zip(panels, cells, strict=True):
        stored = canvas.read_columns(cell, ["search"], DETAILED_REPLICATE_COUNT)
        units = records[cell.estimator].searched_units
        if scores := [values for values in stored.get("search", ()) if values is not None]:
            median = np.maximum(np.median(scores, axis=0).reshape(units, units), 1e-300)
            edges, low, high = np.arange(units + 1) + 0.5, median.min(), 1.001 * median.max()
            image = axes.pcolormesh(
                edges, edges, median.T, norm=LogNorm(low, high), cmap="cividis", rasterized=True
            )
            colour_bar = figure.colorbar(image, ax=axes, label="Median MSE")
            style.set_log_ticks(colour_bar.ax.yaxis, low, high)
            ticks = sorted({1, *range(units, 0, -max(units // 4, 1))})
            axes.set(xticks=ticks, yticks=ticks)
    figure.supxlabel("Units in the first layer")
    figure.supylabel("Units in the second layer")
    caption = (
        "The architecture search: each candidate's median MSE on the rows that choose among them. "
        "Darker is better."
    )
    if estimators != canvas.estimators:
        caption += f" The first {len(estimators)} estimators are shown."
    return figure, caption
