"""The `entry`, `cluster`, `lower` and `upper` that a data function returns.

Under `log`, entry times and bounds are on the scale of T, like the times in a study's keys.
"""

from collections.abc import Mapping

import numpy as np

from censorsim.data.arrays import Array
from censorsim.errors import InputError
from censorsim.simulation.clusters import renumber_clusters

TOLERANCE = 1e-9  # It allows for the rounding in log(exp(y)).


def reject_rows(is_invalid: Array, requirement: str, values: Mapping[str, Array]) -> None:
    """Raise `InputError` with `values` at the first (call, row) that `is_invalid` marks, if any."""
    if is_invalid.any():
        call, row = np.argwhere(is_invalid)[0]
        example = ", ".join(f"{name} = {array[call, row]:g}" for name, array in values.items())
        raise InputError(f"{requirement}, but row {row + 1} has {example}.")


def to_response_scale(key: str, times: Array, is_log: bool) -> Array:
    """Return the column `key` on the scale of y."""
    if not is_log:
        return times
    requirement = f"under `log: true`, '{key}' is on the scale of T and must be at least zero"
    reject_rows((times < 0) & np.isfinite(times), requirement, {key: times})
    return np.log(np.maximum(times, 0))


def convert_bounds(columns: Mapping[str, Array], is_log: bool) -> dict[str, Array]:
    """Return `lower` and `upper` on the scale of y, and a `z` and `event` that they imply."""
    returned = {key: columns[key] for key in ("lower", "upper")}
    lower, upper = (to_response_scale(key, times, is_log) for key, times in returned.items())
    lower, upper = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)  # NaN is an open bound.
    reject_rows(lower > upper, "'lower' must be at most 'upper'", returned)
    event, y = np.isfinite(upper), columns["y"]
    reject_rows(~event & ~np.isfinite(lower), "'lower' or 'upper' must bound y", returned)
    requirement = f"{'exp(y)' if is_log else 'y'} must lie between 'lower' and 'upper'"
    reject_rows((y < lower - TOLERANCE) | (y > upper + TOLERANCE), requirement, returned | {"y": y})
    return {"lower": lower, "upper": upper, "z": np.where(event, upper, lower), "event": event}


def convert_entry(columns: Mapping[str, Array], is_log: bool) -> Array:
    """Return `entry` on the scale of y. Every row must exit after it."""
    if "lower" in columns:
        raise InputError("'entry' cannot be combined with 'lower' and 'upper'. Return only one.")
    entry = to_response_scale("entry", columns["entry"], is_log)
    exit_times = columns.get("z", columns["y"])
    values = {"entry": columns["entry"], "exit": np.exp(exit_times) if is_log else exit_times}
    requirement = "must return only the rows seen, whose exit is after their 'entry'"
    reject_rows(np.isnan(entry) | (exit_times <= entry), requirement, values)
    return entry


def convert_observation_columns(columns: Mapping[str, Array], is_log: bool) -> dict[str, Array]:
    """Return the columns that say how y is observed, in the form of a `Response`.

    Args:
        columns: The data function's columns, as (call, row) arrays.
        is_log: Whether y is log T.

    Raises:
        InputError: For the first invalid row.
    """
    with np.errstate(all="ignore"):
        converted = convert_bounds(columns, is_log) if "lower" in columns else {}
        if "entry" in columns:
            converted["entry"] = convert_entry(columns, is_log)
    if (labels := columns.get("cluster")) is not None:
        reject_rows(np.isnan(labels), "'cluster' must not be missing", {"cluster": labels})
        converted["cluster"] = renumber_clusters(labels)
    return converted
