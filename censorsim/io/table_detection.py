"""Locating the table among the titles, blank lines and notes of a text file or workbook."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence

import pandas as pd
from python_calamine import CalamineWorkbook, CellError

from censorsim._utils.delimited import MAX_HEADER_LINE, Record, parse_delimited
from censorsim.errors import InputError
from censorsim.io.ods import CellRange, read_merged_ranges
from censorsim.io.raw_table import RawTable, find_column_indices, locate_columns

SAMPLE_ROWS = 1000
TOTALS = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\b", re.IGNORECASE)


def score_header(cells: Sequence[str], names: Sequence[str]) -> tuple[int, bool]:
    """Return how many of `names` are in `cells`, and whether several cells are non-empty."""
    return sum(bool(find_column_indices(cells, name)) for name in names), sum(map(bool, cells)) > 1


def has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether each row starts with a name that has no heading, as R's `write.table` writes."""
    return (
        all(len(cells) == len(header) + 1 for cells in rows)
        and any(cells[-1].strip() for cells in rows)
        and len({cells[0] for cells in rows}) == len(rows)
    )


def has_row_numbers(rows: list[list[str]]) -> bool:
    """Whether the first cells of `rows` are 1, 2, 3 and so on."""
    return all(cells[0] == str(number) for number, cells in enumerate(rows, 1))


def is_footnote(cells: list[str]) -> bool:
    """Whether only the first cell is non-empty, and it contains a word or a code fence."""
    return not "".join(cells[1:]).strip() and bool(re.search(r"[^\W\d]{3}|```", cells[0]))


def reject_totals_row(location: str, last_row: list[str], earlier_rows: list[list[str]]) -> None:
    """Raise `InputError` if `last_row` starts with a word like "Total" that no earlier row has."""
    first_cell = next(cell.strip() for cell in last_row if cell.strip())
    if TOTALS.match(first_cell) and not any(first_cell in cells for cells in earlier_rows):
        raise InputError(f"{location}: '{first_cell[:40]}' looks like totals. Delete it.")


def parse_records(
    source: str,
    records: Iterator[Record],
    names: Sequence[str],
    delimiter: str,
    unit: str,
    first_cell_is_quoted: bool = False,
) -> RawTable:
    """Select the columns `names` from a header and the rows below it.

    Blank rows, repeated headers, row names and trailing footnotes are skipped.

    Args:
        source: The file name for error messages.
        records: Pairs of a line number and its cells, starting with the header.
        names: The columns to select.
        delimiter: The delimiter that separated the cells.
        unit: "line" or "row", for error messages.
        first_cell_is_quoted: Whether the line after the header starts with a quote.

    Raises:
        InputError: There are no rows, a row has the wrong length, or the last row holds totals.
    """
    header = next(records)[1]
    column_indices = locate_columns(source, header, names)
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    body = (
        (row_number, line_number, cells)
        for row_number, (line_number, cells) in enumerate(records, 1)
        if "".join(cells).strip() and cells != header
    )
    sample_records = list(itertools.islice(body, SAMPLE_ROWS))
    sample_rows = [cells for *_, cells in sample_records]
    skips_row_names = has_row_names(header, sample_rows)
    # An unquoted decimal comma in each row, as in 2,5, also adds one cell. Row names therefore need
    # more evidence: R's quotes, or row numbers under a heading that cannot be an identifier's.
    if (
        skips_row_names
        and delimiter == ","
        and not first_cell_is_quoted
        and not (0 in column_indices and has_row_numbers(sample_rows))
    ):
        raise InputError(
            f"{source}, {unit} {sample_records[0][1]}: the row has {len(sample_rows[0])} cells "
            f"where the header has {width}. If each row starts with its name, put a comma before "
            "the first heading. If not, check its separators and quotes."
        )

    def build_length_error(line_number: int, cell_count: int) -> InputError:
        problem = f"the row has {cell_count} cells where the header has {width}"
        return InputError(
            f"{source}, {unit} {line_number}: {problem}. Check its separators and quotes."
        )

    # A lone cell is data if the table has one column, or if it is a level of the first column.
    first_column = {cells[0] for cells in sample_rows if "".join(cells[1:]).strip()}
    line_numbers, row_numbers, rows, footnote_lines = [], [], [], []
    for row_number, line_number, cells in itertools.chain(sample_records, body):
        cells = cells[1:] if skips_row_names else cells
        if width > 1 and is_footnote(cells) and cells[0] not in first_column:
            footnote_lines.append(line_number)
            continue
        if footnote_lines:  # Text is a footnote only below the last row.
            raise build_length_error(footnote_lines[0], 1)
        if len(cells) < width or "".join(cells[len(header) :]).strip():
            raise build_length_error(line_number, len(cells))
        line_numbers.append(line_number)
        row_numbers.append(row_number)
        rows.append([cells[index] for index in column_indices])
        last_row = cells
    if not rows:
        raise InputError(f"{source}: there are no rows beneath the header.")
    reject_totals_row(f"{source}, {unit} {line_numbers[-1]}", last_row, sample_rows[:-1])
    notes = [
        f"Text beneath the table, from {unit} {line_number} on, is not data."
        for line_number in footnote_lines[:1]
    ]
    sample_cells = [cell.strip() for cells in sample_rows for cell in cells]
    frame = pd.DataFrame(rows, line_numbers, names, "string[pyarrow]")
    row_number_series = pd.Series(row_numbers, frame.index)
    return RawTable(
        source,
        frame,
        unit,
        delimiter,
        sample_cells,
        notes,
        row_numbers=row_number_series,
        header=header,
    )


def parse_text(source: str, text: str, names: Sequence[str]) -> RawTable:
    """Parse delimited text. The header is the first line with the most matches for `names`."""
    table = parse_delimited(source, text, lambda cells: score_header(cells, names))
    return parse_records(
        source, table.records, names, table.delimiter, "line", table.first_cell_is_quoted
    )


def format_cell(cell: object) -> str:
    """Format a workbook cell so that a decimal point cannot be read as a thousands separator."""
    if isinstance(cell, float):
        return re.sub(r"(\.[0-9]{3})$", r"\g<1>0", str(cell).removesuffix(".0"))
    return cell.value if isinstance(cell, CellError) else str(cell)


def read_rows(
    workbook: CalamineWorkbook, title: str, merged: list[CellRange] | None
) -> list[list[str]]:
    """Return the cells of the sheet `title` as text, repeating a merged cell in each of its
    rows.

    If `merged` is None, the merged ranges are read from `workbook`.
    """
    sheet = workbook.get_sheet_by_name(title, load_merged_cells=merged is None)
    if merged is None:
        merged = sheet.merged_cell_ranges
    rows = [
        [format_cell(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = rows[top][column]
    return rows


def read_workbook(content: bytes, suffix: str) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet, by title."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if suffix == ".ods":
        merged = read_merged_ranges(io.BytesIO(content))
        return {
            title: read_rows(workbook, title, merged.get(title, []))
            for title in workbook.sheet_names
        }
    return {title: read_rows(workbook, title, None) for title in workbook.sheet_names}


def parse_workbook(
    source: str, sheets: dict[str, list[list[str]]], names: Sequence[str]
) -> RawTable:
    """Select the columns `names` from the sheet whose header matches the most of them."""
    candidates = []
    for title, rows in sheets.items():
        if scores := [score_header(cells, names) for cells in rows[:MAX_HEADER_LINE]]:
            start = scores.index(max(scores))
            candidates.append((scores[start], title, enumerate(rows[start:], start + 1)))
    if not candidates:
        raise InputError(f"{source}: the workbook is empty.")
    if (
        len(complete_titles := [title for score, title, _ in candidates if score[0] == len(names)])
        > 1
    ):
        raise InputError(
            f"{source}: the sheets {', '.join(complete_titles)} all have these columns. Keep one."
        )
    records = max(candidates, key=lambda candidate: candidate[0])[2]
    return parse_records(source, records, names, ",", "row")
