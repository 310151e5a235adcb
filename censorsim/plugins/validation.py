"""Validation of the values that user code returns, and their conversion to arrays."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from censorsim import limits
from censorsim.errors import Failure, InputError, format_list, format_suggestion

Array = NDArray[Any]
# The minimum, maximum and error message of each key. All but `coef` may use NaN for no value.
PER_TERM_RANGES = {
    "coef": (-math.inf, math.inf, ""),
    "se": (0, math.inf, "is negative"),
    "lower": (-math.inf, math.inf, ""),
    "upper": (-math.inf, math.inf, ""),
    "p": (0, 1, "is not between 0 and 1"),
    "df": (math.ulp(0), math.inf, "is not above zero"),
}
CURVE_KEYS = ("f", "f_se", "f_lower", "f_upper")  # Each has a value for every row and smooth term.
FUNCTION_KEYS = ("predict", "risk", "survival")  # Each is a function of the rows to predict at.
FIT_KEYS = (*PER_TERM_RANGES, *CURVE_KEYS, *FUNCTION_KEYS, "converged", "values")
SURVIVAL_TOLERANCE = 1e-9  # The rounding error that a survival probability may have.
VALUE_NAME = re.compile(r"[^\W\d][\w.]{0,99}")
OBSERVED_KEYS = ("z", "time", "log_time")  # A data function that censors returns one of these.
VARIABLE_GROUPS = ("x", "auxiliary")  # Keys whose values map names to columns.
SMOOTH_KEYS = ("t", "f")  # Keys whose values are one column, or map names to columns.
BOUND_KEYS = ("lower", "upper")  # A data function returns both in place of `OBSERVED_KEYS`.
DATA_KEYS = (
    *("x", "y", "mean", "t", "f", "auxiliary", *OBSERVED_KEYS, "event"),
    *(*BOUND_KEYS, "entry", "cluster"),
)


class Syntax(NamedTuple):
    """How messages show a data function's result in the language that it is written in."""

    result: str
    covariates: str


PYTHON_SYNTAX = Syntax('{"x": {name: array}, "y": array, "mean": array}', "a dict of arrays")
R_SYNTAX = Syntax("list(x = data.frame(...), y = ..., mean = ...)", "a data frame or named list")


def to_vector(name: str, value: Any, count: int) -> Array:
    """Return `value` as `count` floats. `name` labels the error if its shape is wrong."""
    array = np.asarray(value, float)
    if array.shape != (count,) and array.shape != (count, 1) and (array.size, count) != (1, 1):
        raise ValueError(f"{name} has shape {array.shape}, but {count} values are needed")
    return array.reshape(count)


def validate_prediction(result: Any, count: int, key: str = "predict") -> Array:
    """Return a copy of the `result` of the function `key`, which must be `count` finite numbers."""
    values = to_vector(f"{key}'s result", result, count)
    if not np.isfinite(values).all():
        raise ValueError(f"{key}'s result is not finite")
    return values.copy()


def validate_survival(result: Any, row_count: int, time_count: int) -> Array:
    """Return a copy of `result` as (row, time): non-increasing probabilities, or NaN for none."""
    values, shape = np.asarray(result, float), (row_count, time_count)
    if values.ndim == 1 and 1 in shape and values.size == max(shape):
        values = values.reshape(shape)
    if values.shape != shape:
        raise ValueError(
            f"survival's result has shape {values.shape}, but {shape} is needed: "
            "a row for each row of the data, and a column for each time"
        )
    if len(invalid := values[np.abs(values - 0.5) > 0.5 + SURVIVAL_TOLERANCE]):
        raise ValueError(f"survival's result has the value {invalid[0]:g}, outside 0 to 1")
    if (values > np.fmin.accumulate(values, axis=1) + SURVIVAL_TOLERANCE).any():
        raise ValueError("survival's result increases with time, but must be P(T > time)")
    return values.clip(0, 1)


class PredictionRequest(NamedTuple):
    """The risk scores and survival probabilities that the caller needs from user code."""

    point_indices: tuple[int, ...] = ()  # The sets of points at which it needs them.
    scores_risk: bool = False
    times: Array | None = None  # Ascending, on the scale of T. None if it needs no probabilities.


NO_REQUEST = PredictionRequest()


@dataclass
class PluginResults:
    """A plug-in's results for a batch of data sets, with NaN for missing values.

    Integer keys, and the first axis of each array, are indices of data sets in the batch.
    """

    count: int
    columns: tuple[str, ...]
    estimands: tuple[str, ...] = ()
    smooth_names: tuple[str, ...] = ()
    row_count: int = 0
    curves: dict[str, Array] = field(default_factory=dict)  # As (data set, smooth term, row).
    per_term: dict[str, Array] = field(default_factory=dict)
    per_fit: dict[str, Array] = field(default_factory=dict)  # `seconds` and `converged`.
    values: dict[str, Array] = field(default_factory=dict)  # The plug-in's named `values`.
    predictions: dict[int, list[Array]] = field(default_factory=dict)
    # Each has an entry for every set of points in `PredictionRequest.point_indices`.
    risks: dict[int, list[Array]] = field(default_factory=dict)
    survival: dict[int, list[Any]] = field(default_factory=dict)  # Arrays, or `StepCurves`.
    warnings: dict[int, str] = field(default_factory=dict)  # Each fit's first warning.
    failures: dict[int, Failure] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.term_indices = {
            term: index for index, term in enumerate((*self.columns, *self.estimands))
        }
        self.per_fit["seconds"] = np.zeros(self.count)

    def get_or_create_array(self, arrays: dict[str, Array], name: str, *shape: int) -> Array:
        """Return `arrays[name]`, creating it as NaN of shape (count, *shape) if it is absent."""
        if name not in arrays:
            arrays[name] = np.full((self.count, *shape), np.nan)
        return arrays[name]

    def locate_values(
        self, key: str, value: Any, coef_indices: list[int] | None
    ) -> tuple[list[int] | slice, list[float]]:
        """Return the indices of the terms that `value` gives, and their values.

        The indices are a list if names determine them. Unnamed values follow `coef_indices`, which
        are those of a named `coef`, or else the order of the terms.
        """
        if getattr(value, "shape", ())[1:] == (1,) and hasattr(value, "iloc"):
            value = value.iloc[:, 0]  # A data frame with one column.
        if hasattr(value, "keys") and (names := [*value.keys()]) != [*range(len(names))]:
            for name in (name for name in names if name not in self.term_indices):
                hint = format_suggestion(str(name), self.term_indices)
                raise ValueError(f"{key} has the unknown term {name!r}. {hint}")
            entries = to_vector(key, [value[name] for name in names], len(names))
            return [self.term_indices[name] for name in names], entries.tolist()
        if isinstance(value, Mapping):
            value = list(value.values()) or [np.nan] * len(coef_indices or self.columns)
        size = np.size(value)
        if key == "df" and size == 1:
            return slice(None), to_vector(key, value, 1).tolist()
        if coef_indices:
            column_indices = [index for index in coef_indices if index < len(self.columns)]
            if size not in (len(coef_indices), len(column_indices)):
                raise ValueError(
                    f"{key} has {size} unnamed values, but coef names {len(coef_indices)}: "
                    f"name the values of {key}, or give one for each term of coef, in its order"
                )
            indices = coef_indices if size == len(coef_indices) else column_indices
            return indices, to_vector(key, value, size).tolist()
        includes_estimands = self.estimands and size == len(self.term_indices)
        count = len(self.term_indices) if includes_estimands else len(self.columns)
        return slice(count), to_vector(key, value, count).tolist()

    def add_per_term(
        self, index: int, key: str, value: Any, coef_indices: list[int] | None = None
    ) -> list[int] | None:
        """Store one fit's values of `key`. Return the terms' indices if names determine them."""
        indices, entries = self.locate_values(key, value, coef_indices)
        low, high, message = PER_TERM_RANGES[key]
        if key == "coef" and not all(map(math.isfinite, entries)):
            raise ValueError("coef is not finite")
        if message and any(entry < low or entry > high for entry in entries):
            raise ValueError(f"{key} {message}")
        self.get_or_create_array(self.per_term, key, len(self.term_indices))[index, indices] = (
            entries
        )
        return indices if isinstance(indices, list) else None

    def split_curves(self, key: str, value: Any) -> dict[str, Any]:
        """Return the column of each smooth term in `value`: a mapping, or an array shaped as t."""
        names = self.smooth_names
        if is_named_columns(value):
            for name in (name for name in value if name not in names):
                hint = format_suggestion(str(name), names)
                raise ValueError(f"{key} has the unknown smooth term {name!r}. {hint}")
            return dict(value.items())
        array, shape = np.asarray(value, float), (self.row_count, len(names))
        if len(names) == 1:
            return {names[0]: array}
        if array.shape != shape:
            raise ValueError(f"{key} has shape {array.shape}, but {shape} is needed, as for t")
        return dict(zip(names, array.T, strict=True))

    def add_curves(self, index: int, entries: Mapping[str, Any]) -> None:
        """Store the curves and the band among the `entries` of fit `index`."""
        if not self.smooth_names:
            raise ValueError("fit returned a curve, but the design has no t")
        if "f" not in entries:
            raise ValueError("a band needs f, the curve that it surrounds")
        if ("f_lower" in entries) != ("f_upper" in entries):
            raise ValueError("a band needs both f_lower and f_upper")
        shape = len(self.smooth_names), self.row_count
        for key in filter(entries.__contains__, CURVE_KEYS):
            curves = self.get_or_create_array(self.curves, key, *shape)
            for name, column in self.split_curves(key, entries[key]).items():
                values = to_vector(key, column, self.row_count)
                if key == "f" and not np.isfinite(values).all():
                    raise ValueError("f is not finite")
                if key == "f_se" and (values < 0).any():
                    raise ValueError("f_se is negative")
                curves[index, self.smooth_names.index(name)] = values
        lower, upper = self.curves.get("f_lower"), self.curves.get("f_upper")
        if lower is not None and upper is not None and (lower[index] > upper[index]).any():
            raise ValueError("f_lower is above f_upper")

    def add_values(self, index: int, values: Any) -> None:
        """Store the named numbers that fit `index` returned under `values`."""
        if not hasattr(values, "items"):
            raise TypeError("values must give each number a name")
        for name, value in values.items():
            if name not in self.values and not VALUE_NAME.fullmatch(str(name)):
                raise ValueError(f"values has the name {name!r}: use letters, digits, _ and .")
            self.get_or_create_array(self.values, name)[index] = to_vector(name, value, 1)[0]
        if len(self.values) > limits.MAX_PLUGIN_VALUES:
            self.values.clear()
            raise ValueError(
                f"values has more names than the limit of {limits.MAX_PLUGIN_VALUES:,}"
            )

    def add(self, index: int, result: Any) -> None:
        """Validate the `result` of fit `index`, and copy it: the plug-in may reuse its arrays."""
        if not isinstance(result, Mapping):
            type_name = type(result).__name__
            raise TypeError(f'fit returned {type_name}, not a dict such as {{"coef": ...}}')
        entries = {key: value for key, value in result.items() if value is not None}
        coef_indices = (
            self.add_per_term(index, "coef", entries["coef"]) if "coef" in entries else None
        )
        for key, value in entries.items():
            if key == "coef":
                continue
            if key in PER_TERM_RANGES:
                self.add_per_term(index, key, value, coef_indices)
            elif key == "values":
                self.add_values(index, value)
            elif key == "converged":
                if (flag := to_vector(key, value, 1)[0]) not in (0, 1):
                    raise ValueError("converged is neither true nor false")
                self.get_or_create_array(self.per_fit, key)[index] = flag
            elif key not in FUNCTION_KEYS and key not in CURVE_KEYS:
                hint = format_suggestion(str(key), FIT_KEYS)
                raise ValueError(f"fit returned the unknown key {key!r}. {hint}")
        if not entries.keys().isdisjoint(CURVE_KEYS):
            self.add_curves(index, entries)
        if not entries.keys() - {"se", "df", "converged"}:
            raise ValueError('fit returned neither "coef" nor "predict", "risk" or "survival"')
        if ("lower" in entries) != ("upper" in entries):
            raise ValueError("an interval needs both lower and upper, though one may be infinite")
        if (
            "lower" in entries
            and (self.per_term["lower"][index] > self.per_term["upper"][index]).any()
        ):
            raise ValueError("lower is above upper")


def validate_data_keys(result: Any, syntax: Syntax) -> str | None:
    """Check the keys of a data function's result. Return the one of `OBSERVED_KEYS` that it has."""
    if not isinstance(result, Mapping):
        raise InputError(f"must return {syntax.result}.")
    for key in (key for key in result if key not in DATA_KEYS):
        hint = format_suggestion(str(key), DATA_KEYS)
        raise InputError(f"returned the unknown key {key!r}. {hint} The form is {syntax.result}.")
    keys = {key for key, value in result.items() if value is not None}
    observed_keys = [key for key in OBSERVED_KEYS if key in keys]
    if len(observed_keys) > 1:
        raise InputError(f"returned {format_list([*map(repr, observed_keys)])}. Return only one.")
    if bool(observed_keys) != ("event" in keys):
        key = observed_keys[0] if observed_keys else "z"
        raise InputError(f'must return both "{key}" and "event", or neither.')
    if (has_bounds := not keys.isdisjoint(BOUND_KEYS)) and not keys.issuperset(BOUND_KEYS):
        raise InputError('must return both "lower" and "upper", or neither.')
    if has_bounds and observed_keys:
        raise InputError(f'returned bounds and "{observed_keys[0]}". Return only one of them.')
    required_keys = ["x"] if observed_keys or has_bounds else ["x", "y", "mean"]
    if missing_keys := [repr(key) for key in required_keys if key not in keys]:
        raise InputError(
            f"its result lacks {format_list(missing_keys)}. It must return {syntax.result}, "
            "where mean is E[y | x], or x with its own z and event."
        )
    if not hasattr(result["x"], "items"):
        raise InputError(f"'x' must map each covariate's name to its values: {syntax.covariates}.")
    if "auxiliary" in keys and not hasattr(result["auxiliary"], "items"):
        raise InputError(f"'auxiliary' must map each name to its values: {syntax.covariates}.")
    validate_smooth_names(result.get("t"), result.get("f"))
    return observed_keys[0] if observed_keys else None


def is_named_columns(value: Any) -> bool:
    """Return whether `value` is a mapping or a data frame. A pandas series is neither."""
    return isinstance(value, Mapping) or hasattr(value, "columns")


def validate_smooth_names(t: Any, f: Any) -> None:
    """Check the names in a data function's `t` and `f`, each of which may be a single column."""
    names = [] if t is None else [*map(str, t)] if is_named_columns(t) else ["t"]
    if len(names) > (limit := limits.MAX_SMOOTH_TERMS):
        raise InputError(f"'t' has {len(names):,} variables, which is above the limit of {limit}.")
    for name in map(str, f) if is_named_columns(f) else ():
        if name not in names:
            hint = format_suggestion(name, names) if names else ""
            raise InputError(f"'f' has a curve for '{name}', which is not in 't'. {hint}".strip())


def validate_data_set(result: Any, n: int, syntax: Syntax = PYTHON_SYNTAX) -> dict[str, Array]:
    """Return the columns of a data function's `result`, with the covariates named "x.name".

    Auxiliary variables are named "auxiliary.name", and the members of "t" and "f" likewise.
    A "time" or "log_time" column is kept, and gives "z" on the log scale.
    """
    observed_key = validate_data_keys(result, syntax)
    columns: dict[str, Any] = {}
    for key, value in result.items():
        is_group = key in VARIABLE_GROUPS or (key in SMOOTH_KEYS and is_named_columns(value))
        if is_group and value is not None:
            columns |= {f"{key}.{name}": column for name, column in value.items()}
        elif value is not None:
            columns[key] = value
    for key, column in columns.items():
        if np.asarray(column).dtype.kind not in "biuf":
            hint = " Code a factor or text as 0/1 columns." if "." in key else ""
            raise InputError(f"'{key}' must be {n} numbers.{hint}")
        if np.shape(column) != (n,):
            hint = " For several smooth terms, name each column." if key in SMOOTH_KEYS else ""
            raise InputError(f"'{key}' must be {n} numbers, in one dimension.{hint}")
    columns = {key: np.array(column, float) for key, column in columns.items()}
    if observed_key or "lower" in columns:
        columns = dict.fromkeys(("y", "mean"), np.full(n, np.nan)) | columns
    if observed_key:
        z = columns[observed_key]
        if observed_key == "time":
            if (z <= 0).any():
                raise InputError(f"'time' must be above zero, but has the value {np.nanmin(z):g}.")
            z = np.log(z)
        columns["z"] = z
        check_censoring(columns["y"], z, columns["event"], observed_key)
    return columns


def check_censoring(y: Array, z: Array, event: Array, observed_key: str) -> None:
    """Raise InputError unless `event` is binary, z = y in events, and z <= y elsewhere."""
    if ((event != 0) & (event != 1)).any():
        raise InputError("'event' must be 1 or true for an event, and 0 or false if censored.")
    is_invalid = np.where(event, (z < y) | (z > y), z > y)  # An absent y is NaN, which passes.
    if is_invalid.any() and not np.allclose(z[is_invalid], y[is_invalid]):
        name = "the log of 'time'" if observed_key == "time" else f"'{observed_key}'"
        raise InputError(
            f"{name} must equal 'y' in an event, and be at most 'y' in a censored row. "
            "Are both on one scale, and is 'event' true for events?"
        )
