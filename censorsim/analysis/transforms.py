"""The allow-list of functions in column expressions, with R's names, arguments and values."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from censorsim import limits

State = dict[str, Any]  # Parameters that a call fits on its first evaluation and then reuses.


def is_categorical(column: Any) -> bool:
    return isinstance(column, pd.Series) and isinstance(column.dtype, pd.CategoricalDtype)


def has_numeric_levels(column: pd.Series) -> bool:
    return is_categorical(column) and is_numeric_dtype(column.cat.categories)


def convert_to_categorical(x: pd.Series) -> pd.Series:
    """Convert numbers to a categorical whose levels are in ascending order."""
    if is_categorical(x):
        return x
    labels = {value: f"{value + 0.0:.15g}" for value in np.unique(x.dropna())}
    return x.map(labels).astype(pd.CategoricalDtype(list(dict.fromkeys(labels.values()))))


def validate_column_count(name: str, value: Any, minimum: int, x: pd.Series, state: State) -> int:
    """Return the argument `name` as an integer that the distinct values of `x` can support."""
    if "distinct_count" not in state:
        state["distinct_count"] = x.nunique()
    maximum = min(state["distinct_count"] - 1, limits.MAX_COVARIATES)
    if maximum < minimum:
        raise ValueError("the column has too few distinct values")
    if not isinstance(value, float | int) or value not in range(minimum, maximum + 1):
        raise ValueError(f"{name} must be a whole number from {minimum} to {maximum}")
    return int(value)


def build_polynomial_basis(
    x: pd.Series, degree: float = 1.0, raw: float = 0.0, *, state: State
) -> pd.DataFrame:
    """R's `poly`: orthonormal polynomials, or powers of `x` if `raw`."""
    from formulaic.transforms import poly

    if not isinstance(raw, float):
        raise ValueError("raw must be TRUE or FALSE")
    degree = validate_column_count("the degree", degree, 1, x, state)
    return pd.DataFrame(np.asarray(poly(x.to_numpy(), degree, bool(raw), _state=state)), x.index)


def fit_knots(
    x: pd.Series, df: float | None, knots: Any, boundary: Any, min_df: int, state: State
) -> np.ndarray:
    """Return the boundary knots with the interior knots between them, in ascending order.

    By default the boundary is the range of `x`, and `df - min_df` interior knots are at evenly
    spaced quantiles of the values within it.
    """
    if "knots" not in state:
        boundary = [x.min(), x.max()] if boundary is None else np.sort(np.ravel(boundary))
        if len(boundary) != 2:
            raise ValueError("Boundary.knots must be two numbers, such as c(0, 10)")
        if knots is None:
            df = validate_column_count("df", min_df if df is None else df, min_df, x, state)
            knots = x[x.between(*boundary)].quantile(np.linspace(0, 1, df - min_df + 2)[1:-1])
        if np.size(knots) > limits.MAX_COVARIATES:
            raise ValueError(f"the limit is {limits.MAX_COVARIATES} knots")
        state["knots"] = np.r_[boundary[0], np.sort(np.ravel(knots)), boundary[1]]
        if not (np.isfinite(boundary).all() and (np.diff(state["knots"]) > 0).all()):
            raise ValueError("the knots must differ, and lie inside the range. Use fewer")
    return state["knots"]


def build_b_splines(knots: np.ndarray, degree: int) -> Any:
    """Return a `BSpline` whose values are all the B-splines on `knots` except the first."""
    from scipy.interpolate import BSpline

    coefficients = np.eye(len(knots) + degree - 1)[:, 1:]
    return BSpline(np.pad(knots, degree, mode="edge"), coefficients, degree)


def build_b_spline_basis(
    x: pd.Series,
    df: float | None = None,
    knots: Any = None,
    degree: float = 3.0,
    boundary_knots: Any = None,
    *,
    state: State,
) -> pd.DataFrame:
    """R's `bs`. Beyond the boundary knots, the outer polynomial pieces continue."""
    degree = validate_column_count("the degree", degree, 1, x, state)
    splines = build_b_splines(fit_knots(x, df, knots, boundary_knots, degree, state), degree)
    return pd.DataFrame(splines(x.to_numpy()), x.index)


def build_natural_spline_basis(
    x: pd.Series,
    df: float | None = None,
    knots: Any = None,
    boundary_knots: Any = None,
    *,
    state: State,
) -> pd.DataFrame:
    """R's `ns`: cubic B-splines, constrained to be linear beyond the boundary knots.

    The basis of the constraints' null space is the one that Householder QR gives, as in R.
    """
    knots = fit_knots(x, df, knots, boundary_knots, 1, state)
    splines, boundary = build_b_splines(knots, 3), knots[[0, -1]]
    null_space = np.linalg.qr(splines(boundary, nu=2).T, mode="complete").Q[:, 2:]
    clipped = np.clip(x.to_numpy(), *boundary)
    values = splines(clipped) + (x.to_numpy() - clipped)[:, None] * splines(clipped, nu=1)
    return pd.DataFrame(values @ null_space, x.index)


def compute_statistic(method: str, x: pd.Series, *, state: State) -> Any:
    """Return the aggregate `method` of `x`, or the value that an earlier call stored in `state`."""
    return state.setdefault(method, x.agg(method))


def center_column(x: pd.Series, *, state: State) -> pd.Series:
    return x - compute_statistic("mean", x, state=state)


def scale_column(x: pd.Series, *, state: State) -> pd.Series:
    return center_column(x, state=state) / compute_statistic("std", x, state=state)


def wrap_unary(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Hide a ufunc's other parameters, such as `out`."""
    return lambda x: function(x)


CATEGORICAL_FUNCTIONS = ("C", "factor", "as.factor")
UNARY_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor")
COLUMN_FUNCTIONS: dict[str, Callable[..., Any]] = {  # Their first argument is a column.
    **dict.fromkeys(CATEGORICAL_FUNCTIONS, convert_to_categorical),
    "poly": build_polynomial_basis,
    "bs": build_b_spline_basis,
    "ns": build_natural_spline_basis,
    "center": center_column,
    "scale": scale_column,
    "mean": partial(compute_statistic, "mean"),
    "median": partial(compute_statistic, "median"),
    "sd": partial(compute_statistic, "std"),
    "is.na": lambda x: x.isna().astype(float),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: wrap_unary(getattr(np, name)) for name in UNARY_FUNCTIONS},
    **{"pmin": lambda x, y: np.minimum(x, y), "pmax": lambda x, y: np.maximum(x, y)},
    "I": lambda x: x,
    "c": lambda first, *values: [first, *values],
    **COLUMN_FUNCTIONS,
}
TEXT_FUNCTIONS = (*CATEGORICAL_FUNCTIONS, "I", "c", "is.na")
FUNCTION_HINTS = {
    **dict.fromkeys(("relevel", "Treatment"), "Choose the baseline with --baseline."),
    **dict.fromkeys(("s", "pspline"), "Use --smooth, or ns(x, 3)."),
    **dict.fromkeys(("cr", "rcs"), "A natural cubic spline is ns(x, 3)."),
    **dict.fromkeys(("frailty", "offset"), "`fit` has no such terms."),
    **dict.fromkeys(("strata", "cluster"), "It must be a whole term of a formula, added with +."),
    "ln": "The natural logarithm is log.",
}


def bind_arguments(name: str, arguments: list[Any], keywords: list[tuple[str, Any]]) -> list[Any]:
    """Return a call's arguments by position, with defaults. Raises ValueError on a mismatch."""
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    signature = inspect.Signature([value for key, value in parameters.items() if key != "state"])
    named = {key.replace("Boundary.knots", "boundary_knots"): value for key, value in keywords}
    try:
        if len(named) < len(keywords):
            raise TypeError
        bound = signature.bind(*arguments, **named)
    except TypeError:
        usage = ", ".join(signature.parameters).replace("boundary_knots", "Boundary.knots")
        hint = f" {FUNCTION_HINTS['relevel']}" if name in CATEGORICAL_FUNCTIONS else ""
        raise ValueError(f"the form is {name}({usage}).{hint}") from None
    bound.apply_defaults()
    return list(bound.args)


def call_function(name: str, arguments: list[Any], state: State) -> Any:
    """Call `FUNCTIONS[name]`. Rows that are not finite are left out of a fit, and give NaN."""
    function, column = FUNCTIONS[name], arguments[0]
    if name in COLUMN_FUNCTIONS and not isinstance(column, pd.Series):
        raise ValueError(f"{name} needs a column first")
    if name not in COLUMN_FUNCTIONS or name in TEXT_FUNCTIONS:
        return function(*arguments)
    result = function(column[np.isfinite(column)], *arguments[1:], state=state)
    return result if np.isscalar(result) else result.reindex(column.index)
