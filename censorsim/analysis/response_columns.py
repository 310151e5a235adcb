"""Validation of parsed response columns, and their conversion to a `Response`.

`fit` and `CensoredRegressor` share these functions. They take a data frame with the columns `time`
and `event`, and any of `upper`, `entry`, `cluster` and `weights`. Beside `upper`, `time` is the
lower bound, and an open bound is infinite.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.response import OPTIONAL_FIELDS, Response
from censorsim.errors import InputError

MAX_TOTAL_WEIGHT = 1e9  # The number of pairs of rows then fits a 64-bit integer.

# Builds the error for a row's index, a column of the frame, and a description of the problem.
ErrorBuilder = Callable[[Any, str, str], InputError]


def get_censoring_kind(columns: Collection[str], censoring: str) -> ResponseKind:
    """Return the kind of censoring, given the response's `columns` and the option `censoring`."""
    if "upper" in columns:
        return ResponseKind.INTERVAL_CENSORED
    return ResponseKind.LEFT_CENSORED if censoring == "left" else ResponseKind.RIGHT_CENSORED


def get_response_kinds(columns: Collection[str], censoring: str) -> frozenset[ResponseKind]:
    """Return the kinds of a response with `columns`, or raise `InputError` if they conflict."""
    kind = get_censoring_kind(columns, censoring)
    if "entry" in columns and kind != ResponseKind.RIGHT_CENSORED:
        raise InputError(f"Entry times can be combined with right censoring only, not {kind}.")
    return frozenset({kind, *(key for key, name in OPTIONAL_FIELDS.items() if name in columns)})


def reject_rows(
    frame: pd.DataFrame, is_invalid: pd.Series, column: str, problem: str, build_error: ErrorBuilder
) -> None:
    """Raise an error for the first invalid row. `problem` is a template of that row's values."""
    if count := int(is_invalid.sum()):
        index = is_invalid.idxmax()
        total = f" In all, {count:,} rows have this problem." if count > 1 else ""
        raise build_error(index, column, problem.format_map(frame.loc[index]) + total)


def check_weights(weights: pd.Series, build_error: ErrorBuilder) -> None:
    """Raise `InputError` unless `weights` are counts of rows, of which some are positive."""
    frame = weights.to_frame("weight")
    for is_invalid, problem in (
        (weights.isna(), "the weight is missing. Fill it in, or write 0 to leave the row out."),
        (weights < 0, "the weight {weight:g} is negative."),
        (
            weights != weights.round(),
            "the weight {weight:.15g} is not an integer. A frequency weight counts identical "
            "rows; sampling weights are not supported.",
        ),
        (
            weights.cumsum() > MAX_TOTAL_WEIGHT,
            f"the sum of the weights exceeds {MAX_TOTAL_WEIGHT:,.0f}, the limit.",
        ),
    ):
        reject_rows(frame, is_invalid, "weights", problem, build_error)
    if len(weights) and not weights.any():
        raise build_error(weights.index[0], "weights", "every weight is 0.")


def check_time_order(frame: pd.DataFrame, build_error: ErrorBuilder) -> None:
    """Raise `InputError` if a row's bounds are reversed, or its time is not after its entry."""
    if "upper" in frame:
        problem = "the upper bound {upper:.15g} is below the lower bound {time:.15g}."
        reject_rows(frame, frame.upper < frame.time, "upper", problem, build_error)
    if "entry" in frame:
        problem = (
            "the time {time:.15g} is not after the entry time {entry:.15g}. "
            "Both must be measured from the same origin."
        )
        reject_rows(frame, frame.time <= frame.entry, "time", problem, build_error)


def check_log_bounds(frame: pd.DataFrame, cause: str, build_error: ErrorBuilder) -> None:
    """Raise `InputError` if a bound or an entry time is invalid on the log scale of `cause`."""
    if "upper" in frame:
        problem = "needs upper bounds above zero, not {upper:g}. An open bound is empty."
        reject_rows(frame, frame.upper <= 0, "upper", f"{cause} {problem}", build_error)
    for column in ["time"] * ("upper" in frame) + ["entry"] * ("entry" in frame):
        noun = "entry times" if column == "entry" else "lower bounds"
        problem = f"{cause} needs {noun} of zero or more, not {{{column}:g}}."
        is_negative = np.isfinite(frame[column]) & (frame[column] < 0)
        reject_rows(frame, is_negative, column, problem, build_error)


def fill_open_bounds(lower: pd.Series, upper: pd.Series) -> pd.DataFrame:
    """Return `time`, `upper` and `event`. One missing bound is open, and two stay missing."""
    columns = {"time": lower.fillna(-np.inf), "upper": upper.fillna(np.inf)}
    frame = pd.DataFrame(columns | {"event": np.isfinite(upper).astype(float)})
    return frame.mask(~(np.isfinite(lower) | np.isfinite(upper)), axis=0)


def find_unbounded_rows(frame: pd.DataFrame) -> pd.Series:
    """Return a mask of the intervals from 0 to infinity, which say nothing of a log time."""
    return (frame.time == 0) & (frame.get("upper", 0) == np.inf)


def transform_response(response: Response, transform: Callable[[Array], Array]) -> Response:
    """Apply the increasing function `transform` to the values, the bounds and the entry times."""
    arrays: dict[str, Any] = {
        name: transform(array)
        for name, array in response.get_arrays().items()
        if name in ("z", "lower", "upper", "entry")
    }
    return replace(response, **arrays)


def convert_to_log(response: Response) -> Response:
    """Return `response` on the log scale, where a lower bound or entry time of 0 is open."""
    with np.errstate(divide="ignore"):
        response = transform_response(response, lambda values: np.log(values.clip(min=0)))
    if response.kind == ResponseKind.INTERVAL_CENSORED:
        return replace(response, z=Response.from_bounds(*response.get_bounds(), is_log=True).z)
    return response


def build_response(frame: pd.DataFrame, censoring: str, is_log: bool) -> Response:
    """Return the one-replicate `Response` of complete, validated rows with positive weights."""
    arrays: dict[str, Any] = {
        name: np.array([pd.factorize(column, sort=True)[0] if name == "cluster" else column])
        for name, column in frame.items()
    }
    time, event = arrays.pop("time"), arrays.pop("event") == 1
    if "upper" in arrays:
        response = Response.from_bounds(time, arrays.pop("upper"), is_log=False, **arrays)
    else:
        response = Response(time, event, get_censoring_kind(arrays, censoring), **arrays)
    return convert_to_log(response) if is_log else response


def get_row_weights(response: Response) -> Array:
    """Return the integer weight of each row of a one-replicate `response`, which defaults to 1."""
    weights = np.ones_like(response.z) if response.weights is None else response.weights
    return weights[0].astype(np.int64)


def count_rows(response: Response, mask: Any = True) -> int:
    """Return the total weight of the rows in `mask`, by default all, of one replicate."""
    return int((get_row_weights(response) * mask).sum())
