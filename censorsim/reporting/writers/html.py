"""Self-contained HTML pages, with embedded tables and figures."""

import base64
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from censorsim.reporting.tables.grid import split_into_panels

PAGE_WIDTH = 130  # In characters. Wider tables are split into panels.


class RenderedFigure(NamedTuple):
    """The contents of a figure's files, with its caption and the stem of their names."""

    name: str
    caption: str
    png: bytes
    pdf: bytes


def render_template(template: str, **values: Any) -> str:
    """Render the Jinja `template` with `values`, which are HTML-escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("censorsim.reporting.writers"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(zip=zip, panels=partial(split_into_panels, width=PAGE_WIDTH))
    return environment.get_template(template).render(**values)


def render_report_files(
    template: str, figures: Iterable[RenderedFigure], **values: Any
) -> dict[str, bytes]:
    """Return the contents of report.html and of each figure's files, by relative path.

    `values` are passed to `template`.
    """
    files: dict[str, bytes] = {}
    images = []
    for name, caption, png, pdf in figures:
        files |= {f"figures/{name}.png": png, f"figures/{name}.pdf": pdf}
        images.append((name, caption, base64.b64encode(png).decode()))
    return files | {"report.html": render_template(template, figures=images, **values).encode()}
