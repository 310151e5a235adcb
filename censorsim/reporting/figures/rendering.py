"""Rendering of figures as PNG and PDF."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fontTools import subset
from matplotlib.backends import backend_pdf  # noqa: F401  Loaded once, before processes fork.
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from censorsim._utils.forking import run_tasks
from censorsim.reporting.figures import style
from censorsim.reporting.writers.html import RenderedFigure

# A PDF gives the position of each glyph, so its viewer never reads these tables of a font.
TEXT_LAYOUT_TABLES = ("GDEF", "GPOS", "GSUB", "MATH", "kern")


@contextmanager
def omit_text_layout_tables() -> Iterator[None]:
    """Load fonts for embedding without `TEXT_LAYOUT_TABLES`, which are slow to subset.

    Matplotlib has no setting for this, so the function that it calls is wrapped.
    """
    load_complete_font = subset.load_font

    def load_font(*args: Any, **kwargs: Any) -> Any:
        font = load_complete_font(*args, **kwargs)
        for tag in TEXT_LAYOUT_TABLES:
            if tag in font:
                del font[tag]
        return font

    subset.load_font = load_font
    try:
        yield
    finally:
        subset.load_font = load_complete_font


def freeze_layout(figure: Figure) -> None:
    """Lay out `figure` at the PNG's resolution, and remove its layout engine.

    With any engine, even "none", `savefig` draws the figure twice for each format.
    """
    FigureCanvasAgg(figure)
    figure.set_dpi(style.RC_PARAMS["savefig.dpi"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def render_figure(draw_figure: style.FigureTask) -> RenderedFigure:
    """Call `draw_figure`, and render its figure in both formats."""
    name, figure, caption = draw_figure()
    freeze_layout(figure)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    with omit_text_layout_tables():
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(name, caption, png.getvalue(), pdf.getvalue())


def render_figures(tasks: Iterable[style.FigureTask], jobs: int) -> list[RenderedFigure]:
    """Draw and render each figure under the shared style, in up to `jobs` processes."""
    with style.apply_style():
        return run_tasks([partial(render_figure, task) for task in tasks], jobs)
