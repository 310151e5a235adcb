"""Layout of a table in as few LaTeX floats as possible. Lengths are in points unless stated."""

import itertools
import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from censorsim.reporting.tables.grid import Entry, Table, split_columns, split_into_pages

TEXT_WIDTH, TEXT_HEIGHT = 345.0, 550.0  # Those of the article class at 10 pt.
# The digit width and the line height of each font size.
FONTS = {"small": (4.63, 11.0), "footnotesize": (4.25, 9.5), "scriptsize": (3.99, 8.0)}
# In digit widths, rounded up from Computer Modern. Other characters get MAX_CHARACTER_WIDTH.
CHARACTER_WIDTHS = {
    char: width
    for chars, width in [
        (".,:;'!|il[]ı", 0.6),
        (" fj", 0.7),
        ("()rstI²", 0.8),
        ("cez†", 0.9),
        ("0123456789ago/*–$J", 1.0),
        ("bdhknpquvxyS", 1.12),
        ("wABCDEFLPRTUVXYZHN_", 1.55),
        ("m%#&-−+=<>GKOQ÷×", 1.7),
    ]
    for char in chars
}
MAX_CHARACTER_WIDTH, BOLD_WIDTH_FACTOR, MISSING_GLYPH_WIDTH = 2.1, 1.16, 9.0


class FloatStyle(NamedTuple):
    """The typesetting options that trade readability for width."""

    font_size: str
    column_padding: float  # Half the space between columns.
    folded: bool = False  # The first column of row labels is replaced by group headings.
    stacked: bool = False  # Monte Carlo SEs go beneath their values.
    sideways: bool = False


FLOAT_STYLES = [  # In descending order of readability.
    FloatStyle("small", 5),
    FloatStyle("footnotesize", 4),
    FloatStyle("footnotesize", 2.5),
    FloatStyle("footnotesize", 2.5, folded=True),
    FloatStyle("scriptsize", 2.5),
    FloatStyle("scriptsize", 2.2, folded=True),
    FloatStyle("footnotesize", 2.5, stacked=True),
    FloatStyle("scriptsize", 2.2, folded=True, stacked=True),
    FloatStyle("footnotesize", 4, sideways=True),
    FloatStyle("scriptsize", 2.5, sideways=True),
    FloatStyle("scriptsize", 2.2, folded=True, sideways=True),
]


@lru_cache(maxsize=4096)
def estimate_text_width(text: str) -> float:
    """Estimate a width in digits. Most characters after Greek are typeset as their code point."""
    return sum(
        CHARACTER_WIDTHS.get(c, MAX_CHARACTER_WIDTH if ord(c) < 0x400 else MISSING_GLYPH_WIDTH)
        for c in text
    )


def estimate_column_width(table: Table, index: int) -> float:
    """Estimate the width in digits of column `index`, including its innermost heading."""
    entries = table.distinct_entries[index]
    fraction_width = max(
        estimate_text_width(entry.split_at_decimal_point()[1]) for entry in entries
    )
    paddings = (
        fraction_width - estimate_text_width(entry.split_at_decimal_point()[1])
        if entry.is_number
        else 0
        for entry in entries
    )
    value_widths = (
        estimate_text_width(entry.value) * (BOLD_WIDTH_FACTOR if entry.bold else 1) + padding
        for entry, padding in zip(entries, paddings, strict=True)
    )
    annotation_width = max(
        estimate_text_width(f" {entry.inline_annotation}") if entry.inline_annotation else 0
        for entry in entries
    )
    return max(max(value_widths) + annotation_width, estimate_text_width(table.columns[index][-1]))


def estimate_column_widths(table: Table) -> list[float]:
    """Estimate the width in digits of every column."""
    return [estimate_column_width(table, index) for index in range(len(table.columns))]


def split_to_page_width(table: Table, widths: list[float], style: FloatStyle) -> list[Table]:
    """Split `table`, whose column `widths` are in digits, into parts that fit the page's width."""
    digit_width, gap = FONTS[style.font_size][0], 2 * style.column_padding
    max_width = 0.98 * TEXT_HEIGHT if style.sideways else TEXT_WIDTH
    if style.folded:  # The first column of row labels takes no width.
        max_width += digit_width * max(map(estimate_text_width, table.distinct_labels[0])) + gap
    return split_columns(
        table, max_width / digit_width, widths, gap / digit_width, estimate_text_width
    )


def estimate_max_rows(table: Table, style: FloatStyle) -> int:
    """Estimate how many rows fit on a page with the caption, header and notes (at least 5)."""
    line_height = FONTS[style.font_size][1]
    note_digit_width, note_line_height = FONTS["scriptsize"]
    width, height = (TEXT_HEIGHT, TEXT_WIDTH) if style.sideways else (TEXT_WIDTH, TEXT_HEIGHT)
    caption_line_count = math.ceil(5 * (estimate_text_width(table.title) + 22) / (0.9 * width))
    caption_height = 12 * caption_line_count + 16
    notes_width = note_digit_width * estimate_text_width(" ".join(table.notes))
    notes_height = note_line_height * math.ceil(notes_width / (0.9 * width)) + 6
    header_height = len(table.columns[0]) * (line_height + 5) + 10
    group_spacing = 5.0 * sum(table.group_starts)
    if style.folded:
        rows = zip(table.rows, table.repeated_label_counts, strict=True)
        group_spacing += line_height * sum(bool(row[0]) and not count for row, count in rows)
        header_height += line_height
    body_height = height - caption_height - notes_height - header_height
    return max(int(body_height / (line_height + group_spacing / len(table.rows))), 5)


def stack_annotations(table: Table) -> Table:
    """Move each Monte Carlo SE, and each further annotation, to a new row under its value."""
    rows, body = [], []
    for labels, entries in zip(table.rows, table.body, strict=True):
        annotation_rows = itertools.zip_longest(
            *(entry.annotation.split() for entry in entries), fillvalue=""
        )
        lines = [[entry._replace(annotation="") for entry in entries]]
        lines += ([Entry(text) for text in line] for line in annotation_rows)
        rows += [labels] * len(lines)
        body += lines
    return replace(table, rows=rows, body=body)


def is_applicable(style: FloatStyle, table: Table) -> bool:
    """Whether `style` may be used for `table`."""
    if table.has_printed_values:
        return not (style.folded or style.stacked or style.sideways)
    if style.stacked and (
        len(table.rows) > 30
        or not any(e.annotation.startswith("(") for row in table.body for e in row)
    ):
        return False
    return len(table.stub) >= 3 or not style.folded


def split_into_floats(table: Table) -> tuple[FloatStyle, list[Table]]:
    """Choose a style for `table`, and return it with the part of the table for each float.

    The choice is the first style that needs a single float. If there is none, it is the first
    that needs the fewest floats among those that split the fewest column groups.
    """
    candidates, unstacked_widths = [], estimate_column_widths(table)
    for style in (style for style in FLOAT_STYLES if is_applicable(style, table)):
        styled = stack_annotations(table) if style.stacked else table
        widths = estimate_column_widths(styled) if style.stacked else unstacked_widths
        panels = split_to_page_width(styled, widths, style)
        parts = [
            page
            for panel in panels
            for page in split_into_pages(panel, estimate_max_rows(panel, style))
        ]
        if len(parts) == 1:
            return style, parts
        group_count = sum(len(panel.get_header_spans(0)) for panel in panels)
        split_count = group_count - len(table.get_header_spans(0))
        # A table that must be split is not rotated, nor a very long one shrunk, to save pages.
        cost = split_count, style.sideways, min(len(parts), 4), style.stacked, len(panels)
        candidates.append((cost, style, parts))
    return min(candidates, key=lambda candidate: candidate[0])[1:]
