"""Merged cells of an OpenDocument spreadsheet, which python-calamine does not report."""

import zipfile
from collections import defaultdict
from typing import IO
from xml.etree.ElementTree import iterparse

TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
CELL_TAGS = (f"{TABLE}table-cell", f"{TABLE}covered-table-cell")

CellRange = tuple[tuple[int, int], tuple[int, int]]  # First and last (row, column), from 0.


def read_merged_ranges(stream: IO[bytes]) -> dict[str, list[CellRange]]:
    """Return the first column of each range that spans several rows, by sheet name."""
    ranges: dict[str, list[CellRange]] = defaultdict(list)
    sheet_name, row, column = "", 0, 0
    with zipfile.ZipFile(stream) as archive, archive.open("content.xml") as content:
        for event, element in iterparse(content, ("start", "end")):
            if event == "start":
                if element.tag == f"{TABLE}table":
                    sheet_name, row = element.get(f"{TABLE}name", ""), 0
            elif element.tag in CELL_TAGS:
                if (row_count := int(element.get(f"{TABLE}number-rows-spanned", 1))) > 1:
                    ranges[sheet_name].append(((row, column), (row + row_count - 1, column)))
                column += int(element.get(f"{TABLE}number-columns-repeated", 1))
            elif element.tag == f"{TABLE}table-row":
                row, column = row + int(element.get(f"{TABLE}number-rows-repeated", 1)), 0
                element.clear()
    return ranges
