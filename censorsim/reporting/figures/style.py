"""The style and the drawing helpers that all figures share."""

import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from censorsim.storage.columns import Array

# Okabe and Ito's palette, then Tol's. Markers distinguish the series without colour.
COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #332288 #222222 #882255 #999933".split()  # noqa: SIM905
MARKERS = "os^DvPX<>*h"
CENSORED_COLOUR, MUTED_COLOUR = COLOURS[1], "#666666"
FIGURE_WIDTH = 6.8  # Inches: a journal's full text width.
MAX_POINTS, MAX_LABEL_LENGTH = 2000, 26
RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.labelsize": 8.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.titley": 1.0,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Journals reject Type 3 fonts.
    "text.parse_math": False,  # A $ in a name is text.
}


class CaptionedFigure(NamedTuple):
    """A figure with its caption and the stem of its file names."""

    name: str
    figure: Figure
    caption: str


FigureTask = Callable[[], CaptionedFigure]  # Draws one figure, in whichever process calls it.


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply `RC_PARAMS` over Matplotlib's defaults, and suppress missing-glyph warnings."""
    with style.context(RC_PARAMS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def get_colour(index: int) -> str:
    """Return the colour of series `index`."""
    return COLOURS[index % len(COLOURS)]


def get_marker(index: int) -> str:
    """Return the marker of series `index`."""
    return MARKERS[index % len(MARKERS)]


def get_band_style(index: int) -> dict[str, Any]:
    """Return the `fill_between` arguments for a band around series `index`."""
    return {"color": get_colour(index), "alpha": 0.25, "linewidth": 0}


def truncate_label(label: str) -> str:
    """Shorten `label` to `MAX_LABEL_LENGTH` characters.

    The keys in a name from `vary` are dropped first, and then the middle becomes an ellipsis.
    """
    if len(label) > MAX_LABEL_LENGTH:
        label = re.sub(r"(?<=[\[,])\w+=", "", label)
    half = MAX_LABEL_LENGTH // 2
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:half]}…{label[1 - half :]}"


def select_spaced_indices(count: int, max_count: int) -> Array:
    """Return up to `max_count` evenly spaced indices below `count`, including both ends."""
    return np.unique(np.linspace(0, count - 1, min(count, max_count)).round().astype(int))


def select_point_indices(count: int) -> Array:
    """Return the indices of at most `MAX_POINTS` of `count` points to plot."""
    return select_spaced_indices(count, MAX_POINTS)


def wrap_title(title: str, width: int) -> str:
    """Wrap `title`, breaking at a no-break space only if a phrase is longer than a line."""
    lines = textwrap.wrap(title, width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(textwrap.fill(line.replace("\u00a0", " "), width + 4) for line in lines)


def create_panel_grid(
    titles: Sequence[str],
    columns: int,
    height: float,
    width: float | None = None,
    shared_axes: str = "none",
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel for each title, and return it with the panels in row order.

    Args:
        titles: The title of each panel.
        columns: The maximum number of panels in a row.
        height: The height of a row, in inches.
        width: The width of the figure in inches. The default depends on `columns`.
        shared_axes: The axes that the panels have in common: "all", "x", "y" or "none".
    """
    columns = min(columns, len(titles))
    row_count = math.ceil(len(titles) / columns)
    size = (width or min(FIGURE_WIDTH, 1.4 + 2.4 * columns), 0.6 + row_count * height)
    figure = Figure(size, layout="constrained")
    sharex, sharey = shared_axes in ("all", "x"), shared_axes in ("all", "y")
    panels = list(
        figure.subplots(row_count, columns, squeeze=False, sharex=sharex, sharey=sharey).flat
    )
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(wrap_title(title, 76 // max(columns, 2)))
        axes.locator_params(nbins=4)
    for index in range(len(titles), len(panels)):
        panels[index].remove()
        panels[index - columns].tick_params(labelbottom=True)
    return figure, panels[: len(titles)]


def add_labels_and_legend(figure: Figure, x_label: str, y_label: str) -> None:
    """Add the figure's axis labels, and one legend for all its panels."""
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=min(len(entries), 5))


def add_estimator_legend(figure: Figure, lines: Sequence[Any], names: Sequence[str]) -> None:
    """Add a legend above the panels, in as many columns as fit, and enlarge the figure for it."""
    column_count = max(1, int(15 * figure.get_figwidth()) // (max(map(len, names)) + 9))
    figure.set_figheight(figure.get_figheight() + 0.17 * math.ceil(len(names) / column_count))
    names = [f" {name}" for name in names]  # A leading _ would hide an entry.
    figure.legend(lines, names, loc="outside upper center", ncols=column_count)


def set_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Label a log axis from `low` to `high` with plain numbers, more densely if it is short."""
    decades = np.log10(high / low)
    if decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(4))
    elif decades < 1.1:
        axis.set_major_locator(ticker.LogLocator(subs=(1.0, 1.5, 2.0, 3.0, 5.0, 7.0)))
    else:
        steps = (1.0, 2.0, 5.0) if decades < 1.6 else (1.0, 3.0) if decades < 2.6 else (1.0,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7))
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_locator(ticker.NullLocator())


def plot_fitted_against_observed(
    axes: Axes, z: Array, fitted: Array, event: Array, is_left_censored: bool = False
) -> None:
    """Plot `fitted` against `z`, with hollow markers for censored rows and the identity line."""
    indices = select_point_indices(len(z))
    z, fitted, event = z[indices], fitted[indices], event[indices].astype(bool)
    size = 3.0 if len(z) <= 300 else 1.5
    axes.axline((z[0], z[0]), slope=1, color=MUTED_COLOUR, linewidth=0.6)
    filled: dict[str, Any] = {"markeredgewidth": 0, "markersize": size}
    axes.plot(z[event], fitted[event], "o", color=get_colour(0), label="event", **filled)
    hollow: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 0.6, "markersize": size}
    marker = "<" if is_left_censored else ">"  # It points towards y.
    axes.plot(z[~event], fitted[~event], marker, color=CENSORED_COLOUR, label="censored", **hollow)
