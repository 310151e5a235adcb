"""Rendering of figures as PNG and PDF."""

import io

import pytest
from fontTools import subset

from censorsim.reporting.figures import style
from censorsim.reporting.figures.rendering import render_figures


def draw_example():
    figure, (first, second) = style.create_panel_grid(["AVATAR", "β office"], 2, 1.5)
    first.plot([0, 1], [1, 1000], label="line")
    figure.colorbar(second.pcolormesh([[0, 1], [2, 3]], rasterized=True), ax=second)
    style.add_labels_and_legend(figure, "x", "y")
    return style.CaptionedFigure("example", figure, "A caption.")


@pytest.mark.slow
def test_render_figures_matches_plain_savefig_with_smaller_font():
    load_font, png, pdf = subset.load_font, io.BytesIO(), io.BytesIO()
    (rendered,) = render_figures([draw_example], jobs=1)
    with style.apply_style():
        draw_example().figure.savefig(png, format="png")
        draw_example().figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    assert rendered.png == png.getvalue()
    assert b"/FontFile2" in rendered.pdf and len(rendered.pdf) < len(pdf.getvalue()) - 200
    assert subset.load_font is load_font
