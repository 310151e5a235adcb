"""The plot of observed against predicted risk at the horizon."""

import numpy as np
from matplotlib.figure import Figure

from censorsim.reporting.figures import style
from censorsim.reporting.figures.canvas import Canvas
from censorsim.storage.columns import DETAILED_REPLICATE_COUNT, Array
from censorsim.storage.manifest import Cell


def read_pooled_deciles(canvas: Canvas, cell: Cell) -> Array:
    """Return the mean predicted risk and the proportion of events, as (2, decile)."""
    stored = canvas.read_columns(cell, ["risk_deciles"], DETAILED_REPLICATE_COUNT)
    deciles = [values for values in stored.get("risk_deciles", ()) if values is not None]
    if not (deciles := [values for values in deciles if np.isfinite(values).all()]):
        return np.empty((2, 0))
    return np.mean(deciles, axis=0).reshape(2, -1)


def draw_calibration_plot(canvas: Canvas) -> tuple[Figure, str]:
    """Draw a line through each estimator's deciles of risk. Return the figure and its caption."""
    figure, panels = canvas.create_panels(2.6)
    lines = {}
    for axes, scenario in zip(panels, canvas.scenarios, strict=True):
        axes.axline((0.5, 0.5), slope=1, color=style.MUTED_COLOUR, linewidth=0.7, linestyle=":")
        for index in canvas.estimators:
            (lines[index],) = axes.plot(
                *read_pooled_deciles(canvas, Cell(scenario, index)),
                color=style.get_colour(index),
                marker=style.get_marker(index),
                markersize=3,
                linewidth=0.9,
            )
    panels[0].set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    figure.supxlabel("Predicted risk of an event by the horizon")
    figure.supylabel("Observed proportion")
    style.add_estimator_legend(figure, [*lines.values()], [*map(canvas.get_estimator_label, lines)])
    return figure, (
        "Observed against predicted risk at the horizon. Each replicate's test rows are grouped by "
        f"decile of predicted risk, and each group is pooled over up to {DETAILED_REPLICATE_COUNT} "
        "replicates. The dotted line is perfect calibration."
    )
