"""The plot of a hazard design's true curves."""

from typing import Any

from matplotlib.figure import Figure

from censorsim.reporting.figures import style
from censorsim.reporting.figures.canvas import Canvas


def draw_true_curves(canvas: Canvas) -> tuple[Figure, str]:
    """Draw each scenario's survival function above its hazard. Return the figure and caption."""
    count, has_groups = len(canvas.scenarios), False
    titles = [*map(canvas.format_panel_title, canvas.scenarios), *[""] * count]
    figure, panels = style.create_panel_grid(titles, count, 1.6)
    columns = zip(canvas.scenarios, panels[:count], panels[count:], strict=True)
    for scenario, survival_axes, hazard_axes in columns:
        for curve in canvas.manifest.scenarios[scenario].true_curves:
            has_groups |= bool(curve.covariate)
            name = style.truncate_label(canvas.manifest.get_label(curve.covariate))
            label = f"{name} = {curve.value}" if name else "all rows"
            line: dict[str, Any] = {"color": style.get_colour(curve.value)}
            line["linestyle"] = "--" if curve.value else "-"
            survival_axes.plot([0, *curve.times], [1, *curve.survival], label=label, **line)
            hazard_axes.plot(curve.times, curve.hazard, **line)
        survival_axes.set_ylim(0, 1.03)
        hazard_axes.set_ylim(0, 1.05 * hazard_axes.dataLim.y1 if hazard_axes.dataLim.y1 > 0 else 1)
        hazard_axes.sharex(survival_axes)
        survival_axes.set_xlim(left=0)
    panels[0].set_ylabel("Survival")
    panels[count].set_ylabel("Hazard")
    style.add_labels_and_legend(figure, "Time", "")
    variables = "any other variables" if has_groups else "the variables"
    return figure, (
        f"True survival and hazard curves, marginal over a sample of {variables}. "
        "The hazard is that of the rows still at risk."
    )
