"""Survival times, hazards and cumulative hazards of the rows of a hazard design.

T solves H(T) = E for a standard exponential E. A Weibull or Gompertz hazard is inverted in closed
form. Any other uses a table for each distinct function of time, or if there are many, a root for
each row. T is infinite where H stays below E.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from censorsim.config.scenario import Design, DesignError
from censorsim.data.arrays import Array
from censorsim.expressions.study_syntax import Tree, substitute
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.elementary_functions import select_functions
from censorsim.simulation.hazard_form import build_time_function, split_hazard
from censorsim.simulation.hazard_quadrature import (
    HAZARD,
    Integrand,
    integrate_by_row,
    invert_by_row,
    require_integrable,
)
from censorsim.simulation.hazard_table import HazardTable, get_table, invert_with_tables
from censorsim.simulation.sampling import draw_exponential, evaluate

MAX_PATTERNS = 32  # With more distinct functions of time, each row gets its own root.
SIGN_CHECK_ROWS, SIGN_CHECK_LOG_TIMES = 64, np.linspace(-20, 30, 501)


def evaluate_on_rows(tree: Tree, variables: Mapping[str, Any]) -> Any:
    """Evaluate a part of the hazard, which has no random draws."""
    return evaluate(tree, variables, None, ())


@dataclass(frozen=True)
class Weibull:
    """The function time^(shape − 1)."""

    shape: Any

    def integrate(self, times: Array) -> Array:
        return times**self.shape / self.shape

    def invert(self, log_targets: Array) -> Array:
        if np.ndim(self.shape) == 0 and self.shape == 1:
            return log_targets
        return (log_targets + np.log(self.shape)) / self.shape


@dataclass(frozen=True)
class Gompertz:
    """The function exp(growth × time), whose integral is bounded if `growth` is negative."""

    growth: Any

    def integrate(self, times: Array) -> Array:
        return np.where(self.growth == 0, times, np.expm1(self.growth * times) / self.growth)

    def invert(self, log_targets: Array) -> Array:
        times = np.log1p(np.maximum(self.growth * np.exp(log_targets), -1)) / self.growth
        return np.where(self.growth == 0, log_targets, np.log(times))


@dataclass(frozen=True)
class NumericalHazard:
    """Any function of time. The arrays in `parameters` broadcast against the rows."""

    tree: Tree
    breakpoints: tuple[Tree, ...]
    parameters: dict[str, Any]

    def find_tables(self) -> tuple[list[HazardTable], Array] | None:
        """Return a table for each distinct row and each row's index, or None if there are many."""
        columns = np.broadcast_arrays(*self.parameters.values())
        patterns = np.zeros(columns[0].shape if columns else (), np.intp)
        is_unmatched = np.ones(patterns.shape, bool)
        distinct_rows: list[dict[str, float]] = []
        while is_unmatched.any():
            if len(distinct_rows) == MAX_PATTERNS:
                return None
            row = [float(column.flat[is_unmatched.argmax()]) for column in columns]
            is_different = np.zeros(patterns.shape, bool)
            for column, value in zip(columns, row, strict=True):
                is_different |= column != value
            is_unmatched &= is_different
            patterns += is_unmatched
            distinct_rows.append(dict(zip(self.parameters, row, strict=True)))
        return [
            get_table(
                substitute(self.tree, row), tuple(substitute(t, row) for t in self.breakpoints)
            )
            for row in distinct_rows
        ], patterns

    def build_integrand(self, shape: tuple[int, ...]) -> Integrand:
        """Return the integrand with one row for each element of an array of `shape`."""
        columns = {name: np.broadcast_to(v, shape).ravel() for name, v in self.parameters.items()}
        return Integrand(self.tree, self.breakpoints, columns)

    def integrate(self, times: Array) -> Array:
        log_times = np.log(times).ravel()
        row_shape = np.broadcast_shapes(*map(np.shape, self.parameters.values()))
        if match := self.find_tables():
            totals = np.array([table.compute_totals(log_times) for table in match[0]])[match[1]]
        else:
            totals = integrate_by_row(self.build_integrand(row_shape), prod(row_shape), log_times)
        return totals.reshape(np.broadcast_shapes(row_shape, times.shape))

    def invert(self, log_targets: Array) -> Array:
        if match := self.find_tables():
            roots = invert_with_tables(*match, log_targets)
        else:
            integrand = self.build_integrand(log_targets.shape)
            roots = invert_by_row(integrand, np.exp(log_targets).ravel())
        if np.isnan(roots).any():
            raise DesignError(
                HAZARD,
                "is not a finite, integrable number at a time that some rows survive to. "
                "Check it for a division by zero or an overflow at large values of `time`.",
            )
        return roots.reshape(log_targets.shape)

    def validate_sign(self, shape: tuple[int, ...]) -> None:
        """Reject a hazard that is negative at some time, even if few rows would survive to it."""
        row_count = min(SIGN_CHECK_ROWS, int(np.prod(shape))) if self.parameters else 1
        rows = np.linspace(0, np.prod(shape) - 1, row_count).astype(int)
        log_times = np.repeat(SIGN_CHECK_LOG_TIMES[:, None], row_count, axis=1)
        self.build_integrand(shape).take(rows).compute_density(log_times)


def build_row_hazards(
    design: Design, variables: Mapping[str, Any]
) -> tuple[Any, Weibull | Gompertz | NumericalHazard]:
    """Return the log scale and the function of time of the rows' factors from `split_hazard`.

    The function's `integrate(times)` gives its integral from 0, and `invert(log_targets)` gives the
    log times at which the logarithm of that integral reaches `log_targets`.
    """
    factors = split_hazard(design)[0]
    scale, power, growth = (evaluate_on_rows(tree, variables) for tree in factors[:3])
    if not all(np.isfinite(values).all() for values in (scale, power, growth)):
        raise DesignError(HAZARD, "is not a finite number for some rows.")
    log_scale, is_signed = np.log(np.abs(scale)), bool(np.any(scale < 0))
    if factors.residual != 1.0 or (factors.power != 0.0 and factors.growth != 0.0):
        tree, breakpoints, parameters = build_time_function(factors, is_signed)
        values = {name: evaluate_on_rows(subtree, variables) for name, subtree in parameters}
        return log_scale, NumericalHazard(tree, breakpoints, values)
    if is_signed:
        raise DesignError(HAZARD, "is negative for some rows.")
    if factors.growth != 0.0:
        return log_scale, Gompertz(growth)
    require_integrable((power > -1) | (scale == 0))
    return log_scale, Weibull(np.where(power > -1, power + 1, 1.0))


def draw_log_times(
    design: Design, variables: Mapping[str, Any], predictor: Array, rng: Any, strict: bool
) -> tuple[Array, Array]:
    """Draw log T for each row.

    Args:
        design: A design with `hazard`.
        variables: The rows' variables.
        predictor: (replicate, row): f plus the terms of Xβ that do not vary in time.
        rng: The random generator.
        strict: Whether to check the hazard at times that these rows do not reach.

    Returns:
        log T, which is inf for a cured row, and E[log T | row]. That mean is NaN unless the hazard
        is Weibull and no row is cured.
    """
    log_scale, function = build_row_hazards(design, variables)
    if strict and isinstance(function, NumericalHazard):
        function.validate_sign(predictor.shape)
    log_multiplier = predictor + log_scale
    if not log_multiplier.max() < np.inf:
        raise DesignError(("beta",), "Xβ + f is not a finite number for some rows.")
    log_targets = select_functions(rng).log(draw_exponential(rng, predictor.shape))
    log_targets -= log_multiplier
    if isinstance(function, Weibull) and np.isfinite(log_scale).all():
        mean = function.invert(-np.euler_gamma - log_multiplier)
    else:
        mean = np.full(predictor.shape, np.nan)
    return function.invert(log_targets), mean


def compute_predictor(
    f: Tree | None, beta: tuple[tuple[str, Tree], ...], variables: Mapping[str, Any]
) -> Any:
    """Return Xβ + f."""
    terms = (evaluate_on_rows(tree, variables) * variables.get(name, 1.0) for name, tree in beta)
    return sum(terms, evaluate_on_rows(f or 0.0, variables))


@np.errstate(all="ignore")
def compute_cumulative_hazard(design: Design, variables: Mapping[str, Any], times: Any) -> Array:
    """Return the true cumulative hazard H of rows at `times`. Their survival function is exp(−H).

    Args:
        design: A design with `hazard`.
        variables: The rows' variables, latent ones included, as in `SimulatedRows.variables`.
        times: One time from 0 on, on the scale of T, or several as (time,). With several, the last
            axis of each variable has length 1.
    """
    log_scale, function = build_row_hazards(design, variables)
    multiplier = np.exp(compute_predictor(design.f, split_hazard(design)[1], variables) + log_scale)
    totals = multiplier * function.integrate(np.asarray(times, float))
    if not np.all(multiplier):
        totals = np.where(multiplier == 0, 0.0, totals)
    return np.broadcast_arrays(totals, *variables.values())[0]


@np.errstate(all="ignore")
def compute_hazard(design: Design, variables: Mapping[str, Any], times: Any) -> Array:
    """Return the hazard of rows at `times`, which are as in `compute_cumulative_hazard`."""
    assert design.hazard is not None
    variables = {**variables, TIME_VARIABLE: times}
    predictor = compute_predictor(design.f, design.beta, variables)
    hazard = evaluate_on_rows(design.hazard, variables) * np.exp(predictor)
    return np.broadcast_arrays(hazard, *variables.values())[0]
