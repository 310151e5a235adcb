"""Parsing the target `y` of `CensoredRegressor` into the columns of a response."""

from typing import Any

import numpy as np
import pandas as pd

from censorsim.analysis import response_columns
from censorsim.analysis.event_indicator import CENSORING_NAME
from censorsim.data.arrays import Array
from censorsim.errors import InputError
from censorsim.io.precision import convert_to_float64

OPTIONAL_FIELDS = ("entry", "cluster", "weights")
Y_FORMAT_MESSAGE = (
    "y must be a structured array or a data frame with two fields: a boolean that is true for an "
    "event, and the time. Build it with np.rec.fromarrays([status == 1, time]). Intervals have the "
    "fields 'lower' and 'upper' instead. Further fields must be named 'entry', 'cluster' or "
    "'weights'."
)


def build_row_error(index: Any, column: str, problem: str) -> InputError:
    """Return an error for the row of y at `index`."""
    return InputError(f"y, row at index {index}: {problem}")


def convert_to_floats(name: str, field: Array) -> pd.Series:
    """Return `field` as floats, or raise `InputError` if it is not numeric."""
    if field.dtype.kind not in "fiu":
        raise InputError(f"y's field '{name}' holds {field.dtype}, not numbers.")
    return convert_to_float64(pd.Series(field)).astype(float)


def parse_event_and_time(fields: dict[str, Array]) -> pd.DataFrame:
    """Return `time` and `event`, identified by dtype since order or a 0/1 code could be misread."""
    names = sorted(fields, key=lambda name: fields[name].dtype != bool)
    if "".join(fields[name].dtype.kind for name in names) not in ("bf", "bi", "bu"):
        raise InputError(Y_FORMAT_MESSAGE)
    event_name, time_name = names
    if not np.isfinite(fields[time_name]).all():
        raise InputError("y has a time that is NaN or infinite.")
    if CENSORING_NAME.search(event_name.lower()):
        raise InputError(
            f"y's boolean field is named '{event_name}', and under such a name true often marks a "
            "censored row. Name it 'event', after negating it if it is true for censored rows."
        )
    time = convert_to_floats(time_name, fields[time_name])
    return pd.DataFrame({"time": time, "event": fields[event_name]})


def parse_bounds(fields: dict[str, Array]) -> pd.DataFrame:
    """Return `time`, `upper` and `event` from the fields `lower` and `upper`."""
    bounds = (convert_to_floats(name, fields[name]) for name in ("lower", "upper"))
    frame = response_columns.fill_open_bounds(*bounds)
    problem = "neither bound is finite."
    response_columns.reject_rows(frame, frame.time.isna(), "time", problem, build_row_error)
    return frame


def parse_target(y: Any) -> pd.DataFrame:
    """Return the validated columns of `y`, without the rows of weight 0, indexed by position."""
    if y is None:
        raise InputError("CensoredRegressor requires y to be passed, but the target y is None.")
    names = y.columns if isinstance(y, pd.DataFrame) else np.asarray(y).dtype.names or ()
    fields = {str(name): np.asarray(y[name]) for name in names}
    if any(field.ndim != 1 for field in fields.values()):
        raise InputError(Y_FORMAT_MESSAGE)
    optional = {name: fields.pop(name) for name in OPTIONAL_FIELDS if name in fields}
    has_bounds = fields.keys() == {"lower", "upper"}
    frame = parse_bounds(fields) if has_bounds else parse_event_and_time(fields)
    for name, field in optional.items():
        frame[name] = field if name == "cluster" else convert_to_floats(name, field)
        problem = f"the field '{name}' is missing."
        response_columns.reject_rows(frame, frame[name].isna(), name, problem, build_row_error)
    if "weights" in frame:
        response_columns.check_weights(frame.weights, build_row_error)
        frame = frame[frame.weights > 0]
    response_columns.check_time_order(frame, build_row_error)
    return frame
