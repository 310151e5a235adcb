"""Tables as plain text for a terminal, and as Markdown."""

import operator
import re
import textwrap
from collections.abc import Iterable
from functools import lru_cache

from censorsim.reporting.tables.grid import (
    BOLD_NOTE,
    COLUMN_GAP,
    TERMINAL_WIDTH,
    Entry,
    Table,
    split_into_panels,
)

MARKDOWN_WIDTH, COLUMN_SEPARATOR = 140, " " * COLUMN_GAP
MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


def align_entries(table: Table, bold_markup: str) -> list[list[str]]:
    """Pad the entries to align their decimal points, and put `bold_markup` around bold values."""

    def pad_entry(
        entry: Entry, integer_width: int, fraction_width: int, annotation_width: int
    ) -> str:
        integer, fraction = entry.split_at_decimal_point()
        value = f"{bold_markup}{entry.value}{bold_markup}" if entry.bold else entry.value
        annotation = f" {entry.annotation}".ljust(annotation_width + 1) if annotation_width else ""
        left, right = " " * (integer_width - len(integer)), " " * (fraction_width - len(fraction))
        return left + value + right + annotation

    padded = []  # By column and entry.
    for index, entries in enumerate(table.distinct_entries):
        widths = table.measure_column(index)
        padded.append({entry: pad_entry(entry, *widths) for entry in entries})
    return [list(map(operator.getitem, padded, row)) for row in table.body]


def add_header_rule(lines: list[list[str]]) -> list[list[str]]:
    """Pad the cells to their column's width, and insert dashes after the first line."""
    widths = [max(1, *map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return [list(map(str.ljust, line, widths)) for line in lines]


def format_terminal_panel(table: Table) -> str:
    """Format one panel. A heading wider than the columns it spans widens the last of them."""
    lines = [[*table.stub, *(labels[-1] for labels in table.columns)]]
    rows = zip(table.iter_row_labels(), table.body, align_entries(table, ""), strict=True)
    for (labels, _), entries, texts in rows:
        pairs = zip(entries, texts, strict=True)
        lines.append(
            labels + [f"{text.rstrip()}*" if entry.bold else text for entry, text in pairs]
        )
    lines, spanning_labels = add_header_rule(lines), []
    for level in reversed(range(len(table.columns[0]) - 1)):
        start = len(table.stub)
        for label, count in table.get_header_spans(level):
            span_width = len(COLUMN_SEPARATOR.join(lines[0][start : start + count]))
            if (excess := len(label) - span_width) > 0:
                for line in lines:
                    line[start + count - 1] += " " * excess
            spanning_labels.append((level, start, label))
            start += count
    headings = [""] * (len(table.columns[0]) - 1)
    for level, start, label in spanning_labels:
        offset = len(COLUMN_SEPARATOR.join([*lines[0][:start], ""]))
        headings[level] = headings[level].ljust(offset) + label
    return "\n".join([*headings, *(COLUMN_SEPARATOR.join(line).rstrip() for line in lines)])


def format_terminal(tables: list[Table], closing_notes: Iterable[str]) -> str:
    """Format `tables` for a terminal. A repeated footnote appears only under its last table."""
    blocks: list[str] = []
    for index, table in enumerate(tables):
        later_notes = {note for other in tables[index + 1 :] for note in other.notes}
        notes = [note for note in table.notes if note not in later_notes]
        blocks += [
            table.title,
            *map(format_terminal_panel, split_into_panels(table, TERMINAL_WIDTH)),
            wrap_notes(notes),
        ]
    return "\n\n".join(filter(None, [*blocks, wrap_notes(closing_notes)]))


def wrap_notes(notes: Iterable[str]) -> str:
    """Wrap `notes` to the terminal's width, where an asterisk stands for bold."""
    terminal_notes = (note.replace(BOLD_NOTE, BOLD_NOTE.replace("Bold", "*")) for note in notes)
    return "\n".join(textwrap.fill(note, TERMINAL_WIDTH) for note in terminal_notes)


@lru_cache(maxsize=4096)
def escape_markdown(text: str) -> str:
    """Escape the Markdown and HTML syntax in `text`."""
    escaped = MARKDOWN_SPECIAL.sub(lambda match: "\\" + match[0], text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_markdown_panel(table: Table) -> str:
    """Format one panel as a pipe table, with the header levels joined into one line."""
    header = [*table.stub, *(" · ".join(filter(None, labels)) for labels in table.columns)]
    lines = [list(map(escape_markdown, header))]
    for (labels, _), texts in zip(table.iter_row_labels(), align_entries(table, "**"), strict=True):
        lines.append([*map(escape_markdown, labels), *texts])
    return "\n".join(f"| {' | '.join(line)} |" for line in add_header_rule(lines))


def format_markdown(title: str, tables: list[Table], closing_notes: Iterable[str]) -> str:
    """Return a Markdown document with a section for each table."""
    blocks = [f"# {escape_markdown(title)}"]
    for table in tables:
        blocks.append(f"## {escape_markdown(table.title)}")
        blocks += map(format_markdown_panel, split_into_panels(table, MARKDOWN_WIDTH))
        blocks += map(escape_markdown, table.notes)
    blocks += map(escape_markdown, closing_notes)
    return "\n\n".join(blocks) + "\n"
