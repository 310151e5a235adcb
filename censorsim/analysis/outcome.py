"""Parsing the response columns: times or dates, events, bounds, entry times and clusters."""

from dataclasses import dataclass, replace

import pandas as pd

from censorsim.analysis.event_indicator import read_events
from censorsim.analysis.request import FitRequest
from censorsim.analysis.response_columns import ErrorBuilder, fill_open_bounds
from censorsim.errors import InputError
from censorsim.io import column_types
from censorsim.io.dates import compute_days_between
from censorsim.io.raw_table import RawTable, normalize_text

INFINITY_PATTERN = r"(?i)\s*{sign}(?:inf|infinity|∞)\s*"


@dataclass(frozen=True)
class Outcome:
    """The parsed response of every row, including incomplete rows."""

    frame: pd.DataFrame  # The columns that `response_columns` takes, with NaN for a missing cell.
    event_name: str  # The event column, or a label for what replaces it, such as "TIME+".
    censored_as: str  # What was read as censored, such as "status = 0"; empty if nothing was.
    notes: list[str]


def create_error_builder(table: RawTable, request: FitRequest) -> ErrorBuilder:
    """Return a function that locates an error in `table`, given the option of its column."""
    return lambda index, option, problem: table.build_cell_error(
        index, getattr(request, option), problem
    )


def strip_censoring_symbols(table: RawTable, request: FitRequest) -> tuple[RawTable, pd.Series]:
    """Return `table` with the time 6 for 6+ (<6 if left-censored), and a mask of those rows."""
    name = request.time
    if request.censoring == "none" or column_types.has_numeric_dtype(table.frame[name]):
        return table, pd.Series(False, table.frame.index)
    text, is_left = column_types.get_display_text(table, name), request.censoring == "left"
    has_symbol = text.str.contains("^<." if is_left else r"[0-9] ?\+$", na=False).astype(bool)
    stripped = text.mask(has_symbol, (text.str[1:] if is_left else text.str[:-1]).str.strip())
    return replace(table, frame=table.frame.assign(**{name: stripped})), has_symbol


def parse_times(table: RawTable, request: FitRequest, name: str) -> pd.Series:
    """Parse the time, bound or entry column `name` as numbers, or as the days from `--since`."""
    if request.upper:  # An infinite bound is open, like an empty one.
        pattern = INFINITY_PATTERN.format(sign=r"\+?" if name == request.upper else "[-−]")
        cells = table.frame[name]
        is_open = cells.astype("string").str.fullmatch(pattern, na=False).astype(bool)
        table = replace(table, frame=table.frame.assign(**{name: cells.mask(is_open)}))
    elif name == request.time:
        table = strip_censoring_symbols(table, request)[0]
    if not request.since:
        return column_types.parse_numbers(table, name)
    text = column_types.get_display_text(table, name)
    return compute_days_between(table, request.since, name, text)


def parse_labels(table: RawTable, name: str) -> pd.Series:
    """Parse a column of strata or clusters, which may have any number of levels."""
    is_numeric = column_types.has_numeric_dtype(table.frame[name])
    if is_numeric and not column_types.get_used_labels(table, name):
        return column_types.parse_numbers(table, name)
    text = column_types.get_display_text(table, name)
    spellings: dict[str, str] = {}
    for index, label in text.dropna().drop_duplicates().items():
        if (first := spellings.setdefault(normalize_text(label).casefold(), label)) != label:
            problem = (
                f"'{label[:40]}' differs from '{first[:40]}' only in letter case, spacing or "
                "Unicode form. Spell them alike if they are one group, or else rename one."
            )
            raise table.build_cell_error(index, name, problem)
    return text


def read_event_column(
    table: RawTable, request: FitRequest, time: pd.Series
) -> tuple[pd.Series, str, str]:
    """Return the event indicator, and the `event_name` and `censored_as` of an `Outcome`."""
    has_symbol = strip_censoring_symbols(table, request)[1]
    symbol, example = ("<", "<6") if request.censoring == "left" else ("+", "6+")
    if condition := request.event_condition:
        columns = {
            name: column_types.get_display_text(table, name).astype(object)
            if name in condition.text_columns
            else column_types.parse_covariate(table, name, False)
            for name in condition.columns
        }
        event = condition.evaluate(pd.DataFrame(columns), {}, as_condition=True)
        name, censored_as = f"({condition.text})", f"where {condition.text} is false"
    elif request.event is not None:
        name = request.event
        event, censored_values = read_events(table, name, request.event_values)
        censored_as = f"{name} = {', '.join(censored_values[:10])}" if censored_values else ""
    elif request.event_values:
        raise InputError("--event-value needs --event, the column that holds the value.")
    elif has_symbol.any() or request.censoring == "none":
        event = (~has_symbol).astype(float).where(time.notna())
        return event, f"{request.time}{symbol}", f"marked {symbol}" if has_symbol.any() else ""
    else:
        raise InputError(
            f"{table.source}: no time in '{request.time}' is marked as censored, as in {example}. "
            "Name the event column with --event. If no row is censored, set --censoring to none."
        )
    is_contradicted = (event == has_symbol.astype(float)) & time.notna() & has_symbol.any()
    for index in event.index[is_contradicted][:1]:
        verb, status = ("has a", "an event") if has_symbol[index] else ("has no", "censored")
        problem = f"the time {verb} {symbol} for censoring, but '{name}' says {status}."
        raise table.build_cell_error(index, request.time, problem)
    return event, name, censored_as


def read_outcome(table: RawTable, request: FitRequest) -> Outcome:
    """Parse the response columns that `request` names."""
    time, notes = parse_times(table, request, request.time), []
    if request.since:
        notes.append(f"The time is the days from {request.since} to {request.time_label}.")
    if request.upper:
        frame = fill_open_bounds(time, parse_times(table, request, request.upper))
        event_name, censored_as = request.time_label, ""
    else:
        event, event_name, censored_as = read_event_column(table, request, time)
        frame = pd.DataFrame({"time": time, "event": event})
    if request.entry:
        frame["entry"] = parse_times(table, request, request.entry)
    if request.cluster:
        frame["cluster"] = parse_labels(table, request.cluster)
    if request.weights:
        frame["weights"] = column_types.parse_numbers(table, request.weights)
    return Outcome(frame, event_name, censored_as, notes)
