"""The smooth variables of simulated rows, and the truth for fitted curves and risk scores."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from censorsim import limits
from censorsim.components.estimator import Estimator
from censorsim.config.scenario import Design, DesignError
from censorsim.data.arrays import Array, drop_term_axis
from censorsim.expressions.study_syntax import find_variables
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.hazard import compute_predictor
from censorsim.simulation.hazard_form import split_hazard
from censorsim.simulation.population import GENERATE, SimulatedRows
from censorsim.simulation.sampling import evaluate
from censorsim.simulation.scales import fold_constants

GRID_POINTS = 61


def stack_terms(arrays: Sequence[Array | float], shape: tuple[int, ...]) -> Array:
    """Return values that broadcast to (replicate, row), one for each term, in the shape of t."""
    stacked = np.empty((shape[0], len(arrays), shape[1]))
    for index, values in enumerate(arrays):
        stacked[:, index] = values
    return drop_term_axis(stacked)


def stack_smooth_variables(rows: SimulatedRows) -> Array | None:
    """Return `Sample.t` for `rows`."""
    columns = [rows.variables[name] for name in rows.smooth_names]
    return stack_terms(columns, rows.y.shape) if columns else None


def build_curve_grid(rows: SimulatedRows) -> list[float] | None:
    """Return the values at which curves are stored, for one smooth variable after another."""
    grid: list[float] = []
    for t in map(rows.variables.__getitem__, rows.smooth_names):
        low, high = np.median(t.min(axis=1)), np.median(t.max(axis=1))
        grid += np.linspace(low, high, GRID_POINTS).tolist()
    return grid or None


def validate_distinct_values(
    design: Design, rows: SimulatedRows, estimators: Sequence[Estimator]
) -> None:
    """Raise `DesignError` if no replicate has enough distinct values of a variable to smooth it.

    A smoothing spline in a single variable is exempt: through two values, it is a straight line.
    """
    exempt_model = "spline" if len(rows.smooth_names) == 1 else None
    names = [e.name for e in estimators if e.model.smooths and e.model_name != exempt_model]
    for name in rows.smooth_names if names else ():
        steps = np.diff(np.sort(rows.variables[name], axis=1), axis=1)
        count = 1 + np.count_nonzero(steps, axis=1).max()
        if count < limits.MIN_DISTINCT_SMOOTH_VALUES:
            key_path = ("t",) if rows.smooth_names == ("t",) else ("t", name)
            raise DesignError(
                GENERATE if design.generate else key_path,
                f"{names[0]} needs at least {limits.MIN_DISTINCT_SMOOTH_VALUES} distinct "
                f"values of {name} to smooth over, and it has {count}. Make it a covariate.",
            )


@np.errstate(all="ignore")
def compute_true_terms(design: Design, rows: SimulatedRows) -> Array | None:
    """Return each term's true curve in the shape of t, or None if the truth has no such curves."""
    if rows.f is None or not design.has_true_curve:
        return None
    if len(rows.smooth_names) < 2:
        return rows.f
    if design.generate:
        curves = [rows.curves.get(name, 0.0) for name in rows.smooth_names] if rows.curves else []
    else:
        curves = [
            evaluate(tree, rows.variables, None, rows.y.shape) for tree in design.curves or ()
        ]
    return stack_terms(curves, rows.y.shape) if curves else None


@lru_cache(maxsize=16)
def has_true_risk(design: Design) -> bool:
    """Return whether hazards are proportional, with a predictor Xβ + f in observed variables."""
    if design.hazard is None or find_variables(fold_constants(design.hazard)) - {TIME_VARIABLE}:
        return False
    terms = [("multiply", tree, name) for name, tree in design.beta if name != "intercept"]
    trees = [*terms, dict(design.beta).get("intercept", 0.0), design.f or 0.0]
    variables = set().union(*(find_variables(fold_constants(tree)) for tree in trees))
    return variables <= {"i", *design.covariates, *design.smooth_names}


@np.errstate(all="ignore")
def compute_true_risk(design: Design, rows: SimulatedRows) -> Array | None:
    """Return Xβ + f as (replicate, row), if the design has `t` and proportional hazards."""
    if not (design.smooth_names and has_true_risk(design)):
        return None
    predictor = compute_predictor(None, split_hazard(design)[1], rows.variables)
    return np.broadcast_to(predictor + (0.0 if rows.f is None else rows.f), rows.y.shape)
