"""Figures for a fit to real data."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit, ndtr

from censorsim.analysis.figure_data import FigureData, FittedCurves, FittedValues, SchoenfeldPanel
from censorsim.analysis.smooth_effects import SmoothEffect
from censorsim.analysis.survival_curves import KAPLAN_MEIER, PlottedCurve, count_at_risk
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.errors import format_list
from censorsim.metrics.statistics import Z
from censorsim.reporting.figures import style
from censorsim.reporting.figures.style import CaptionedFigure, FigureTask

MAX_CALIBRATION_PANELS = 9
MAX_FOREST_TERMS = 40
MAX_PARTIAL_RESIDUALS = 1000
MAX_SCHOENFELD_PANELS = 12
MAX_SMOOTH_COLUMNS = 5  # Up to this many smooth terms, each estimator has one row of panels.
SCHOENFELD_BIN_COUNT = 8
# By error distribution: P(error - mean > u * scale).
SURVIVAL_FUNCTIONS = {
    "normal": lambda u: ndtr(-u),
    "logistic": lambda u: expit(-u),
    "extreme-value": lambda u: np.exp(-np.exp(u - np.euler_gamma)),
}


def draw_survival_curve(axes: Axes, curve: PlottedCurve) -> None:
    """Draw `curve`, with its pointwise 95% band if it has one."""
    indices = style.select_point_indices(len(curve.x))
    x, y = curve.x[indices], curve.survival[indices]
    drawstyle = "steps-post" if curve.method == KAPLAN_MEIER else "default"
    axes.plot(x, y, drawstyle=drawstyle, color=style.get_colour(0), label=curve.method)
    if curve.limits is not None:
        lower, upper = curve.limits[:, indices]
        axes.fill_between(
            x, lower, upper, step="post", label="pointwise 95% band", **style.get_band_style(0)
        )
    axes.set_ylim(0, 1.03)


def plot_survival(data: FigureData) -> Figure:
    """Plot the survival curve of the time, with censored rows and any numbers at risk."""
    figure, (axes,) = style.create_panel_grid([""], columns=1, height=2.6, width=4.6)
    curve, response = data.time_curve, data.time_response
    draw_survival_curve(axes, curve)
    if response.entry is None and curve.x[0] > 0 and curve.survival[0] == 1:
        axes.plot([0, curve.x[0]], [1, 1], color=style.get_colour(0))
    x, y = curve.x[curve.has_censoring], curve.survival[curve.has_censoring]
    if len(x):
        marker_options: dict[str, Any] = {
            "markersize": 4,
            "markeredgewidth": 0.4,
            "label": "censored",
        }
        point_indices = style.select_point_indices(len(x))
        axes.plot(
            x[point_indices], y[point_indices], "|", color=style.CENSORED_COLOUR, **marker_options
        )
    axes.legend()
    axes.set(xlabel=data.time_name, ylabel="Survival")
    if response.kind == ResponseKind.RIGHT_CENSORED:
        axes.xaxis.set_major_formatter(
            lambda tick, _: f"{tick:g}\n({count_at_risk(response, tick):,})"
        )
        axes.set_xlabel(f"{data.time_name} (number at risk)")
    return figure


def plot_residual_survival(data: FigureData, fits: list[FittedValues]) -> Figure:
    """Plot each fit's residual survival curve, with any assumed error distribution."""
    titles = [fit.name + (f" ({fit.distribution})" if fit.distribution else "") for fit in fits]
    figure, panels = style.create_panel_grid(titles, 3, 2.1, shared_axes="all")
    for axes, fit in zip(panels, fits, strict=True):
        draw_survival_curve(axes, curve := fit.residuals)
        if fit.distribution:
            x = np.linspace(curve.x[0], curve.x[-1], 200)
            survival = SURVIVAL_FUNCTIONS[fit.distribution]
            assumed = survival(x / fit.scale) / survival(curve.start / fit.scale)
            axes.plot(x, assumed, "--", color=style.get_colour(1), label="assumed")
    x_label = f"Residual: {data.response_name} minus its fitted mean"
    style.add_labels_and_legend(figure, x_label, "Survival")
    return figure


def plot_forest(data: FigureData, terms: list[str], is_hazard: bool) -> Figure:
    """Plot each estimator's coefficients of `terms`, or their ratios, with their intervals."""
    log = data.is_log or is_hazard
    candidates = data.hazard_coefficients if is_hazard else data.coefficients
    slopes = [coefficient for coefficient in candidates if coefficient.term in terms]
    names = list(dict.fromkeys(coefficient.estimator for coefficient in slopes))
    height = min(0.5 + len(terms) * (0.14 + 0.07 * len(names)), 8.4)
    figure, (axes,) = style.create_panel_grid([""], columns=1, height=height, width=5.6)
    for index, name in enumerate(names):
        coefficients = [coefficient for coefficient in slopes if coefficient.estimator == name]
        offset = 0.75 * (index - (len(names) - 1) / 2) / len(names)
        y = [terms.index(coefficient.term) + offset for coefficient in coefficients]
        values = np.array(
            [
                (coefficient.estimate, coefficient.lower, coefficient.upper)
                for coefficient in coefficients
            ]
        ).T
        estimate, *limits = np.exp(values.clip(-50, 50)) if log else values
        axes.hlines(y, *limits, color=style.get_colour(index), linewidth=0.9)
        marker_options: dict[str, Any] = {"markersize": 3, "label": style.truncate_label(name)}
        axes.plot(
            estimate, y, style.get_marker(index), color=style.get_colour(index), **marker_options
        )
    axes.axvline(1 if log else 0, color=style.MUTED_COLOUR, linewidth=0.7, zorder=0)
    if log:
        axes.set_xscale("log")
        style.set_log_ticks(axes.xaxis, *axes.get_xlim())
    axes.set_yticks(range(len(terms)), map(style.truncate_label, terms))
    axes.set_ylim(len(terms) - 0.5, -0.5)
    axes.set_xlabel(
        f"{'Hazard' if is_hazard else 'Time'} ratio, on a log scale" if log else "Coefficient"
    )
    style.add_labels_and_legend(figure, "", "")
    return figure


def plot_schoenfeld_residuals(panels: list[SchoenfeldPanel]) -> Figure:
    """Plot scaled Schoenfeld residuals against transformed time, with their means in bins."""
    titles = [f"{panel.coefficient.term} ({panel.coefficient.estimator})" for panel in panels]
    figure, grid = style.create_panel_grid(titles, 3, 1.9, shared_axes="x")
    for axes, (coefficient, time, residuals, weights) in zip(grid, panels, strict=True):
        shown = style.select_point_indices(len(time))
        axes.plot(
            time[shown],
            residuals[shown],
            ".",
            color=style.CENSORED_COLOUR,
            markersize=1.5,
            alpha=0.4,
        )
        # Tied events share a bin, since their order is arbitrary.
        levels = np.linspace(0, 1, SCHOENFELD_BIN_COUNT + 1)[1:-1]
        edges = np.quantile(time, levels, weights=weights, method="inverted_cdf")
        bins = np.unique(edges.searchsorted(time), return_inverse=True)[1]
        counts = np.bincount(bins, weights)
        x, y = (np.bincount(bins, weights * values) / counts for values in (time, residuals))
        half_width = Z * np.sqrt(np.cov(residuals, fweights=weights, ddof=0) / counts)
        axes.errorbar(x, y, half_width, color=style.get_colour(0), label="mean and 95% interval")
        axes.axhline(
            coefficient.estimate, linestyle="--", color=style.get_colour(1), label="estimate"
        )
    style.add_labels_and_legend(figure, "Time, as 1 − Kaplan–Meier survival", "Log hazard ratio")
    return figure


def plot_fitted_against_observed(data: FigureData) -> Figure:
    """Plot fitted against observed values, with one panel per estimator."""
    titles = [fit.name for fit in data.fits]
    figure, panels = style.create_panel_grid(titles, 3, 2.3, shared_axes="all")
    z, event = data.response.z[0], data.response.event[0]
    is_left_censored = data.response.kind == ResponseKind.LEFT_CENSORED
    for axes, fit in zip(panels, data.fits, strict=True):
        style.plot_fitted_against_observed(axes, z, fit.fitted, event, is_left_censored)
    style.add_labels_and_legend(figure, f"Observed {data.response_name}", "Fitted")
    return figure


def draw_smooth_effect(axes: Axes, effect: SmoothEffect, t: Array) -> None:
    """Draw `effect` with its band, and a rug of the covariate's values `t`."""
    axes.plot(effect.grid, effect.value, color=style.get_colour(0), label="estimate")
    if effect.se is not None:
        limits = effect.value - Z * effect.se, effect.value + Z * effect.se
        axes.fill_between(
            effect.grid, *limits, label="pointwise 95% band", **style.get_band_style(0)
        )
    rug = np.unique(t)
    rug = rug[style.select_point_indices(len(rug))]
    heights = np.full(len(rug), 0.02)
    axes.plot(rug, heights, "|", color=style.MUTED_COLOUR, transform=axes.get_xaxis_transform())


def draw_partial_residuals(
    axes: Axes, effect: SmoothEffect, t: Array, residuals: Array, response: Response
) -> None:
    """Draw the curve of `effect` plus `residuals` at `t`, with arrowheads for censored rows."""
    rows = style.select_spaced_indices(len(t), MAX_PARTIAL_RESIDUALS)
    x, event = t[rows], response.event[0, rows]
    y = np.interp(x, effect.grid, effect.value) + residuals[rows]
    options: dict[str, Any] = {"markersize": 2, "markeredgewidth": 0, "alpha": 0.5, "zorder": 0}
    axes.plot(x[event], y[event], "o", color=style.MUTED_COLOUR, label="event", **options)
    if not event.all():
        marker = "v" if response.kind == ResponseKind.LEFT_CENSORED else "^"  # It points towards y.
        colour = style.get_colour(1)
        axes.plot(x[~event], y[~event], marker, color=colour, label="censored", **options)


def plot_smooth_effects(data: FigureData, fits: list[FittedCurves]) -> Figure:
    """Plot a panel for each estimator and smooth covariate. Several get partial residuals."""
    assert data.t is not None
    names, term_count = data.smooth_names, len(data.smooth_names)
    titles = [fit.name for fit in fits for _ in names]
    if term_count == 1:
        figure, panels = style.create_panel_grid(titles, 3, 2.3, shared_axes="all")
    else:
        column_count = term_count if term_count <= MAX_SMOOTH_COLUMNS else 3
        figure, panels = style.create_panel_grid(titles, column_count, 1.9, shared_axes="y")
    for axes, (fit, index) in zip(panels, product(fits, range(term_count)), strict=True):
        effect, t = fit.effects[index], data.t[index]
        draw_smooth_effect(axes, effect, t)
        if term_count > 1:
            axes.set_xlabel(style.truncate_label(names[index]))
            if fit.residuals is not None:
                draw_partial_residuals(axes, effect, t, fit.residuals, data.response)
    y_label = "Log hazard ratio" if fits[0].is_hazard else f"Fitted {data.response_name}"
    style.add_labels_and_legend(figure, names[0] if term_count == 1 else "", y_label)
    return figure


def describe_smooth_effects(names: tuple[str, ...], fits: list[FittedCurves]) -> str:
    """Return the caption of `plot_smooth_effects` for the smooth covariates `names`."""
    subject = f"The {'effect' if len(names) == 1 else 'effects'} of {format_list(list(names))}"
    if fits[0].is_hazard:
        return f"{subject} on the log hazard, centred over the rows."
    if len(names) == 1:
        return f"{subject}, with the other covariates at their means."
    caption = f"{subject}. An additive model's curves are centred on its mean fitted value."
    if any(fit.residuals is not None for fit in fits):
        caption += (
            f" The points are the partial residuals of up to {MAX_PARTIAL_RESIDUALS:,} rows. A "
            "censored row's marker points towards its true value."
        )
    return caption


def plot_calibration(data: FigureData, labels: list[str]) -> Figure:
    """Plot observed against predicted risk by group, with a panel for each time in `labels`."""
    titles = [f"{data.time_name} ≤ {label}" for label in labels]
    figure, panels = style.create_panel_grid(titles, 3, 2.5)
    names = list(dict.fromkeys(name for fits in data.calibration.values() for name in fits))
    for axes, label in zip(panels, labels, strict=True):
        for name, groups in data.calibration[label].items():
            index = names.index(name)
            colour = style.get_colour(index)
            axes.vlines(groups.predicted, *groups.limits, color=colour, linewidth=0.6, alpha=0.5)
            options: dict[str, Any] = {"marker": style.get_marker(index), "markersize": 3}
            options |= {"linewidth": 0.8, "label": style.truncate_label(name)}
            axes.plot(groups.predicted, groups.observed, color=colour, **options)
        limit = min(max(axes.get_xlim()[1], axes.get_ylim()[1]), 1.02)
        axes.axline((0, 0), slope=1, linestyle="--", color=style.MUTED_COLOUR, zorder=0)
        axes.set(xlim=(-0.02 * limit, limit), ylim=(-0.02 * limit, limit))
    style.add_labels_and_legend(figure, "Cross-validated predicted risk", "Observed risk")
    return figure


def describe_calibration(data: FigureData, panel_count: int) -> str:
    """Return the caption of `plot_calibration`, which shows `panel_count` times."""
    caption = (
        "Calibration. Rows are grouped by quantiles of their cross-validated risk of an event by "
        "each time. The observed risk is 1 − the group's Kaplan–Meier estimate, and is omitted if "
        "the group's follow-up ends earlier. A calibrated model lies on the diagonal."
    )
    if data.response.cluster is None:
        caption += " The bars are 95% intervals."
    if panel_count < len(data.calibration):
        caption += f" The first {panel_count} of {len(data.calibration)} times are shown."
    return caption


def plan_figure(name: str, caption: str, plot: Callable[..., Figure], *args: Any) -> FigureTask:
    """Return a task that draws `plot(*args)`, with the file stem `name` and with `caption`."""
    return lambda: CaptionedFigure(name, plot(*args), caption)


def describe_curve(data: FigureData, subject: str) -> str:
    """Return the caption of the survival curve of `subject`."""
    kinds = data.response.kinds
    if ResponseKind.INTERVAL_CENSORED in kinds:
        return (
            f"Turnbull's estimate of the survival curve of {subject}. A sloping segment spans an "
            "interval within which the data do not determine the curve."
        )
    remarks = {
        ResponseKind.LEFT_CENSORED: "It is estimated from the largest value downward.",
        ResponseKind.DELAYED_ENTRY: "It is conditional on survival to its start, and is unstable "
        "if few rows are at risk there. If follow-up has gaps, it covers the period with the most "
        "events.",
        ResponseKind.CLUSTERED: "It has no band, since Greenwood's assumes independent rows.",
    }
    sentences = (remark for kind, remark in remarks.items() if kind in kinds)
    return " ".join([f"The Kaplan–Meier curve of {subject}.", *sentences])


def plan_figures(data: FigureData) -> Iterator[FigureTask]:
    """Yield a task for each figure that applies to `data`, in the order of the report."""
    caption = describe_curve(data, f"{data.time_name}, over all the rows used")
    yield plan_figure("kaplan_meier", caption, plot_survival, data)
    for name, quantity, terms, is_hazard in (
        ("forest", "Time ratios" if data.is_log else "Coefficients", data.terms, False),
        ("hazard_ratios", "Hazard ratios", data.hazard_terms, True),
    ):
        if not terms:
            continue
        caption = f"{quantity} with their 95% intervals."
        if len(terms) > MAX_FOREST_TERMS:
            caption += f" The first {MAX_FOREST_TERMS} of {len(terms)} terms are shown."
        yield plan_figure(name, caption, plot_forest, data, terms[:MAX_FOREST_TERMS], is_hazard)
    if panels := data.schoenfeld_panels[:MAX_SCHOENFELD_PANELS]:
        caption = "Scaled Schoenfeld residuals. Under proportional hazards their mean is constant."
        if len(panels) < (panel_count := len(data.schoenfeld_panels)):
            caption += f" The first {len(panels)} of {panel_count} coefficients are shown."
        yield plan_figure("schoenfeld", caption, plot_schoenfeld_residuals, panels)
    for name, is_hazard in (("smooth", False), ("smooth_hazard", True)):
        if curves := [fit for fit in data.curves if fit.is_hazard == is_hazard]:
            caption = describe_smooth_effects(data.smooth_names, curves)
            yield plan_figure(name, caption, plot_smooth_effects, data, curves)
    if labels := list(data.calibration)[:MAX_CALIBRATION_PANELS]:
        caption = describe_calibration(data, len(labels))
        yield plan_figure("calibration", caption, plot_calibration, data, labels)
    if not data.fits:
        return
    caption = describe_curve(data, "the residuals")
    if parametric := [fit for fit in data.fits if fit.distribution]:
        caption += (
            " Where the assumed distribution is right, its dashed curve is near the estimate."
        )
    yield plan_figure("residuals", caption, plot_residual_survival, data, parametric or data.fits)
    if data.response.kind == ResponseKind.INTERVAL_CENSORED:  # It has no observed values.
        return
    side = "left" if data.response.kind == ResponseKind.LEFT_CENSORED else "right"
    caption = f"Fitted against observed values. A censored row's true value lies to its {side}."
    if data.response.weights is not None:
        caption += " Each row is one point, whatever its weight."
    yield plan_figure("fitted", caption, plot_fitted_against_observed, data)
