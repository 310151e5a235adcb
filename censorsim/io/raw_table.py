"""The requested columns of a data set, selected by name, before their cells are parsed."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from censorsim.errors import InputError, format_suggestion
from censorsim.io.precision import convert_to_float64


@dataclass(frozen=True)
class ReadOptions:
    """The options that control how a data file is read.

    Attributes:
        encoding: The value of `--encoding`, or None for the format's default.
        missing_markers: The values of `--missing`.
        kept_levels: The values of `--keep-level` in lower case, by column.
    """

    encoding: str | None
    missing_markers: Sequence[str]
    kept_levels: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class RawTable:
    """Unparsed columns, with the metadata needed to parse them and to locate errors."""

    source: str  # The path or description that error messages show.
    frame: pd.DataFrame  # The requested columns under the requested names.
    index_unit: str = "row"  # What the frame's index counts: "row" or "line".
    delimiter: str = ","
    sample_cells: Sequence[str] = ()  # Cells from every column, for detecting the decimal mark.
    notes: Sequence[str] = ()
    missing_markers: Sequence[str] = ()  # The values of --missing.
    labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # By column, then code.
    descriptions: Mapping[str, str] = field(default_factory=dict)  # Variable labels, by column.
    # By column: text, in lower case, that is a level although it is also a missing-value marker.
    kept_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    row_numbers: pd.Series | None = None  # By index, if they differ from the index.
    header: Sequence[Any] = ()  # The name of every column, requested or not.

    def get_row_numbers(self, index: pd.Index) -> Any:
        """Return 1-based positions below the header, counting blank rows and repeated headers."""
        return (index if self.row_numbers is None else self.row_numbers.loc[index]).to_numpy()

    def build_cell_error(self, index: Any, column: str, problem: str) -> InputError:
        """Return an error that names the source, the row or line `index`, and `column`."""
        return InputError(f"{self.source}, {self.index_unit} {index}, column '{column}': {problem}")


def normalize_text(value: Any) -> str:
    """Apply NFKC normalization, collapse whitespace and drop unprintable characters."""
    normalized = unicodedata.normalize("NFKC", " ".join(str(value).split()))
    return "".join(filter(str.isprintable, normalized))


def find_column_indices(header: Sequence[Any], name: str) -> list[int]:
    """Return the indices of `name` in `header`, ignoring case if there is no exact match."""
    headings, requested = [normalize_text(heading) for heading in header], normalize_text(name)
    exact_matches = [index for index, heading in enumerate(headings) if heading == requested]
    return exact_matches or [
        index
        for index, heading in enumerate(headings)
        if heading.casefold() == requested.casefold()
    ]


def locate_columns(source: str, header: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Return the index in `header` of each of `names`.

    Raises:
        InputError: A name is absent, matches several columns, or is requested twice.
    """
    indices: list[int] = []
    for name in names:
        if not (matches := find_column_indices(header, name)):
            hint = format_suggestion(
                name, filter(None, (normalize_text(cell)[:40] for cell in header))
            )
            raise InputError(f"{source}: there is no column '{name}'. {hint}")
        if len(matches) > 1:
            raise InputError(f"{source}: {len(matches)} columns are named '{name}'. Rename one.")
        if matches[0] in indices:
            raise InputError(f"The column '{name}' is given twice. Each column has one role.")
        indices += matches
    return indices


def from_frame(
    frame: pd.DataFrame, names: Sequence[str], source: str = "The data frame"
) -> RawTable:
    """Select the columns `names` of `frame`, and number its rows from 1."""
    indices = locate_columns(source, header := list(frame.columns), names)
    frame = frame.iloc[:, indices].set_axis(names, axis=1).set_axis(range(1, len(frame) + 1))
    return RawTable(
        source,
        pd.DataFrame({name: convert_to_float64(frame[name]) for name in names}, frame.index),
        header=header,
    )
