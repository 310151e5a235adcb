"""Delimited text, such as CSV: finding the delimiter and the header, and splitting records."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from censorsim.errors import InputError

DELIMITERS = ",;\t| "
MAX_HEADER_LINE = 100

Record = tuple[int, list[str]]  # The number of the record's first line, and its cells.


class DelimitedText(NamedTuple):
    records: Iterator[Record]  # Starting with the header.
    delimiter: str
    first_cell_is_quoted: bool  # In the line beneath the header.


def split_records(
    source: str, lines: Iterable[str], delimiter: str, line_offset: int
) -> Iterator[Record]:
    """`line_offset` is the number of lines in `source` that precede `lines`."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    end = 0
    try:
        for cells in reader:
            # An unbalanced quote makes one cell of whole rows.
            counts = (cell.count(delimiter) for cell in cells if "\n" in cell)
            if reader.line_num > end + 1 and max(counts, default=0) >= max(len(cells) - 1, 2):
                raise csv.Error("a quoted cell runs on over other rows")
            start, end = end + 1, reader.line_num
            yield line_offset + start, cells
    except csv.Error as error:
        line_number = line_offset + end + 1
        raise InputError(f"{source}, line {line_number}: {error}. Check its quotes.") from None


def parse_delimited(
    source: str, text: str, score_header: Callable[[list[str]], Any]
) -> DelimitedText:
    """Choose the delimiter and the header line whose cells maximize `score_header`."""
    stream = io.StringIO(text, newline=None)
    first_lines = list(itertools.islice(stream, MAX_HEADER_LINE))
    if not "".join(first_lines).strip():
        raise InputError(f"{source}: the file is empty.")

    def score_candidate(candidate: tuple[str, int]) -> Any:
        records = split_records(source, [first_lines[candidate[1]]], *candidate)
        return score_header(next(records, (0, []))[1])

    candidates = itertools.product(DELIMITERS, range(len(first_lines)))
    delimiter, start = max(candidates, key=score_candidate)
    records = split_records(source, itertools.chain(first_lines[start:], stream), delimiter, start)
    is_quoted = "".join(first_lines[start + 1 : start + 2]).startswith('"')
    return DelimitedText(records, delimiter, is_quoted)
