"""Missing cells: reporting their markers, and rejecting patterns that would bias a fit."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd

from censorsim.analysis.outcome import Outcome
from censorsim.errors import InputError
from censorsim.io import column_types
from censorsim.io.raw_table import RawTable

# The proportion of censored rows retained over the proportion of events retained, or the reverse.
MIN_RETENTION_RATIO = 0.2
MIN_PATTERN_ROWS = 2  # A single row is not evidence of a pattern.


def describe_markers(table: RawTable, name: str, values: pd.Series) -> list[str]:
    """Return a note on the markers, such as NA, that are missing in `values` of column `name`.

    The list is empty if there is no such marker.
    """
    if not (is_missing := values.isna()).any():
        return []
    missing_rows = replace(table, frame=table.frame[is_missing])
    stored = missing_rows.frame[name][
        column_types.get_stored_text(missing_rows, name).isna()
    ].dropna()
    labels, counts = table.labels.get(name, {}), Counter[str]()
    for cell, count in stored.astype(object).value_counts().items():
        text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
        counts[labels.get(cell, text).strip()] += count
    del counts[""]
    if not counts:
        return []
    listing = ", ".join(f"'{marker}' ({count:,})" for marker, count in counts.items())
    sentence = f"Read as missing in {name}: {listing}."
    default_markers = [marker for marker in counts if not is_user_marker(table, marker)]
    if default_markers and not column_types.has_numeric_dtype(values):
        option = shlex.join(["--keep-level", f"{name}={default_markers[0]}"])
        sentence += f" To keep a marker as a level, give {option}."
    return [sentence]


def format_missing_counts(frame: pd.DataFrame) -> str:
    """List each column of `frame` that has missing cells, with their number."""
    return ", ".join(f"{name}: {count:,}" for name, count in frame.isna().sum().items() if count)


def require_complete_row(table: RawTable, complete: pd.DataFrame, missing_counts: str) -> None:
    """Raise `InputError`, quoting `missing_counts`, if the frame `complete` has no row."""
    if complete.empty:
        missing_counts = missing_counts or "there are no rows"
        raise InputError(f"{table.source}: no row is complete. Missing cells: {missing_counts}.")


@contextmanager
def append_to_errors(marker_notes: Iterable[str]) -> Iterator[None]:
    """Extend an error about levels with `marker_notes`, since a dropped level may be its cause."""
    try:
        yield
    except InputError as error:
        raise InputError(" ".join([str(error), *marker_notes])) from None


def is_user_marker(table: RawTable, marker: str) -> bool:
    """Whether `marker` is a value of `--missing`."""
    return marker.lower() in (text.strip().lower() for text in table.missing_markers)


def check_blank_events(table: RawTable, outcome: Outcome) -> None:
    """Raise `InputError` if the event column appears to be blank for the censored rows."""
    flags = outcome.frame.event[outcome.frame.time.notna()]
    blank_rows, censored_count = flags.index[flags.isna()], int((flags == 0).sum())
    if len(blank_rows) >= MIN_PATTERN_ROWS and censored_count <= MIN_RETENTION_RATIO * (
        censored_count + len(blank_rows)
    ):
        problem = (
            f"the cell is missing in {len(blank_rows):,} rows that have a time, while "
            f"{censored_count:,} are marked as censored. If an empty cell means censored, fill it "
            "in. If not, delete those rows."
        )
        raise table.build_cell_error(blank_rows[0], outcome.event_name, problem)


def check_class_retention(
    table: RawTable, frame: pd.DataFrame, event: pd.Series, time_column: str
) -> None:
    """Raise `InputError` if missing cells would drop nearly all censored rows or all events."""
    missing_by_class = {
        "censored rows": frame[event == 0].isna(),
        "events": frame[event == 1].isna(),
    }
    is_dropped = {name: is_missing.any(axis=1) for name, is_missing in missing_by_class.items()}
    for name, other in (("censored rows", "events"), ("events", "censored rows")):
        retention, other_retention = 1 - is_dropped[name].mean(), 1 - is_dropped[other].mean()
        if (
            is_dropped[name].sum() >= MIN_PATTERN_ROWS
            and retention < MIN_RETENTION_RATIO * other_retention
        ):
            is_missing = missing_by_class[name]
            column = str(is_missing.sum().idxmax())
            advice = "Fill in the cells, or leave out the covariate."
            if column == time_column:
                advice = (
                    "Every row needs a time: for a censored one, that of its last follow-up or "
                    "its detection limit."
                )
            raise InputError(
                f"{table.source}: missing cells would leave out {is_dropped[name].sum():,} of the "
                f"{len(is_missing):,} {name}, but {is_dropped[other].sum():,} of the "
                f"{len(is_dropped[other]):,} {other}, which would bias the fit. '{column}' has the "
                f"most missing cells, from {table.index_unit} {is_missing[column].idxmax()} on. "
                f"{advice}"
            )
