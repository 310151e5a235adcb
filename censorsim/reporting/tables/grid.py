"""The format-independent table type, and its division into panels and pages."""

import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

TERMINAL_WIDTH = 100  # Characters per line.
COLUMN_GAP = 2  # Characters between columns.
DAGGER = "†"
NUMBER_START = re.compile(r"[-(<]?\d|–")
BOLD_NOTE = (
    "Bold: better than each other estimator in paired 5% tests, apart from any that sees the truth."
)


class LatexText(str):
    """A string whose `parts` pair each substring with the study's LaTeX for it, or None."""

    parts: list[tuple[str, str | None]]

    @classmethod
    def from_label(cls, text: str, latex: str | None) -> str:
        """Return `text`, with `latex` attached if there is any."""
        label = cls(text)
        label.parts = [(text, latex)]
        return label if latex else text


def get_text_parts(text: str) -> list[tuple[str, str | None]]:
    """Return the (plain text, LaTeX or None) pairs of any string."""
    return text.parts if isinstance(text, LatexText) else [(text, None)]


def join_text(*texts: str) -> str:
    """Concatenate `texts`, preserving the LaTeX attached to any of them."""
    joined = LatexText("".join(texts))
    joined.parts = [part for text in texts for part in get_text_parts(text)]
    return joined


class Entry(NamedTuple):
    """One formatted cell of a table's body."""

    value: str = ""
    annotation: str = ""  # The Monte Carlo SE in parentheses, fit counts, a dagger or a verdict.
    bold: bool = False

    @property
    def is_number(self) -> bool:
        """Whether the value is a number or the dash for a missing one, and so is aligned."""
        return bool(NUMBER_START.match(self.value))

    @property
    def inline_annotation(self) -> str:
        """The annotation without its dagger, which LaTeX sets as a zero-width superscript."""
        return self.annotation.removesuffix(DAGGER).strip()

    def split_at_decimal_point(self) -> tuple[str, str]:
        """Return the text before the decimal point, and the text from the point onward."""
        integer_part, point, digits = self.value.partition(".")
        return integer_part, point + digits


@dataclass(frozen=True)
class Table:
    """A formatted table that any writer can render.

    Attributes:
        title: The caption.
        stub: The headings of the columns that hold the row labels.
        rows: For each row, one label per heading in `stub`.
        columns: For each column, one label per header level, outermost first.
        body: The entries, by row and then by column.
        notes: The footnotes.
        label: The name for a LaTeX cross-reference.
        has_printed_values: Whether it repeats a paper's table, whose upright layout it keeps.
    """

    title: str
    stub: tuple[str, ...]
    rows: list[tuple[str, ...]]
    columns: list[tuple[str, ...]]
    body: list[list[Entry]]
    notes: list[str]
    label: str | None = None
    has_printed_values: bool = False

    @cached_property
    def distinct_entries(self) -> list[list[Entry]]:
        """Each column's entries without duplicates, of which a long table has many."""
        return [list(dict.fromkeys(column)) for column in zip(*self.body, strict=True)]

    @cached_property
    def distinct_labels(self) -> list[set[str]]:
        """The heading and the labels of each column of `stub`."""
        return list(map(set, zip(self.stub, *self.rows, strict=True)))

    @cached_property
    def has_empty_entries(self) -> bool:
        """Whether any entry has no value."""
        return not all(entry.value for column in self.distinct_entries for entry in column)

    def measure_column(self, index: int) -> tuple[int, int, int]:
        """Return the widths of a column's integer parts, fractional parts and annotations."""
        entries = self.distinct_entries[index]
        parts = [(*entry.split_at_decimal_point(), entry.annotation) for entry in entries]
        integer, fraction, annotation = (max(map(len, texts)) for texts in zip(*parts, strict=True))
        return integer, fraction, annotation

    def select_columns(self, columns: list[int]) -> "Table":
        """Return the table with only `columns`, without the rows that are empty in them."""
        table = self
        if columns != list(range(len(self.columns))):
            selected = ([row[index] for row in self.body] for index in columns)
            body = list(map(list, zip(*selected, strict=True)))
            table = replace(self, columns=[self.columns[index] for index in columns], body=body)
        if not self.has_empty_entries:
            return table
        has_value = [any(entry.value for entry in row) for row in table.body]
        rows = list(itertools.compress(table.rows, has_value))
        return replace(table, rows=rows, body=list(itertools.compress(table.body, has_value)))

    @cached_property
    def repeated_label_counts(self) -> list[int]:
        """For each row, the number of leading labels that equal those of the previous row."""
        pairs = zip([(), *self.rows], self.rows, strict=False)
        return [len([*itertools.takewhile(bool, map(operator.eq, *pair))]) for pair in pairs]

    @cached_property
    def group_starts(self) -> list[bool]:
        """For each row, whether it starts a group of rows other than the first group."""
        innermost = max(self.repeated_label_counts)
        return [
            index > 0 and count < innermost
            for index, count in enumerate(self.repeated_label_counts)
        ]

    def iter_row_labels(self) -> Iterator[tuple[list[str], bool]]:
        """Yield each row's labels with repeats blanked, and whether it starts a group."""
        for labels, repeat_count, starts_group in zip(
            self.rows, self.repeated_label_counts, self.group_starts, strict=True
        ):
            yield [""] * repeat_count + list(labels[repeat_count:]), starts_group

    def get_header_spans(self, level: int) -> list[tuple[str, int]]:
        """Return (label, number of columns spanned) for each heading of header `level`."""
        groups = itertools.groupby(self.columns, key=lambda labels: labels[: level + 1])
        return [(labels[-1], len(list(group))) for labels, group in groups]


def split_into_panels(table: Table, width: int) -> list[Table]:
    """Split `table` by columns into panels of at most `width` characters where possible."""
    column_widths = []
    for index, headings in enumerate(table.columns):
        integer, fraction, annotation = table.measure_column(index)
        # One character separates the annotation, and one holds the asterisk of a bold value.
        padding = bool(annotation) + any(entry.bold for entry in table.distinct_entries[index])
        column_widths.append(max(integer + fraction + annotation + padding, len(headings[-1])))
    return split_columns(table, width, column_widths, COLUMN_GAP, len)


def split_columns(
    table: Table,
    max_width: float,
    column_widths: Sequence[float],
    gap: float,
    measure_text: Callable[[str], float],
) -> list[Table]:
    """Split a wide table between its column groups, or within a group that is too wide.

    Args:
        table: The table to split.
        max_width: The maximum width of a part, including the row labels.
        column_widths: The width of each column.
        gap: The space between adjacent columns.
        measure_text: Returns the width of a label. All widths have the same unit.
    """
    stub = table.distinct_labels
    body_width = max_width - sum(max(map(measure_text, labels)) + gap for labels in stub)

    def measure_span(columns: list[int], level: int) -> float:
        """Return the width of `columns`, allowing for headings wider than their columns."""
        if level == len(table.columns[0]) - 1:
            return sum(column_widths[index] + gap for index in columns)
        groups = itertools.groupby(columns, key=lambda index: table.columns[index][level])
        return sum(
            max(measure_text(label) + gap, measure_span([*group], level + 1))
            for label, group in groups
        )

    def can_fit(columns: list[int]) -> bool:
        return measure_span(columns, 0) - gap <= body_width

    def pack_columns(columns: list[int], level: int) -> list[list[int]]:
        if can_fit(columns) or len(columns) == 1:
            return [columns]
        packed: list[list[int]] = []
        for _, group in itertools.groupby(columns, key=lambda index: table.columns[index][level]):
            pieces = pack_columns(list(group), level + 1)
            if packed and len(pieces) == 1 and can_fit(packed[-1] + pieces[0]):
                packed[-1] += pieces[0]
            else:
                packed += pieces
        return packed

    return [
        table.select_columns(columns)
        for columns in pack_columns(list(range(len(table.columns))), 0)
    ]


def split_into_pages(table: Table, max_rows: int) -> Iterator[Table]:
    """Yield parts of at most `max_rows` rows, split between the outermost possible groups."""
    repeat_counts = table.repeated_label_counts
    start = 0
    while start < len(table.rows):
        stop = start + max_rows
        if stop < len(table.rows):
            stop = min(range(stop, start + max_rows // 3, -1), key=repeat_counts.__getitem__)
        yield replace(table, rows=table.rows[start:stop], body=table.body[start:stop])
        start = stop
