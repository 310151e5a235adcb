"""The survival functions of `CensoredRegressor`, in the form that scikit-survival uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from censorsim.analysis.brier_score import evaluate_steps
from censorsim.analysis.prediction_times import convert_times
from censorsim.data.arrays import Array
from censorsim.errors import InputError
from censorsim.estimators.survival_functions import SurvivalFunction


@dataclass(frozen=True, eq=False)
class RowSurvivalFunction:
    """One row's P(T > time). Call it with a time or an array of times, in the units of y.

    Attributes:
        x: The distinct training times, ascending.
        evaluate: Computes the probabilities at a one-dimensional array of times.
    """

    x: Array
    evaluate: Callable[[Array], Array]

    @cached_property
    def y(self) -> Array:
        """The probabilities at `x`."""
        return self.evaluate(self.x)

    def __call__(self, times: Any) -> Any:
        times = np.asarray(times, float)
        if not np.isfinite(times).all():
            raise InputError("A survival function needs finite times.")
        return self.evaluate(times.ravel()).reshape(times.shape)[()]


def evaluate_survival(
    function: SurvivalFunction,
    is_log: bool,
    score: Array,
    variables: Mapping[str, Array],
    times: Array,
) -> Array:
    """Return P(T > time) as (row, time), for `times` in the units of y. Rows are as (1, row)."""
    with np.errstate(all="ignore"):
        return function(score, convert_times(times, is_log), variables)[0]


def evaluate_row(evaluate: Callable[..., Array], *arguments: Any) -> Array:
    """Return the only row of `evaluate(*arguments)`."""
    return evaluate(*arguments)[0]


def build_exact_functions(
    evaluate: Callable[..., Array], score: Array, variables: Mapping[str, Array], times: Array
) -> Array:
    """Return each row's function, from `evaluate(score, variables, times)` as (row, time)."""
    functions = []
    for row in range(score.shape[1]):
        row_variables = {name: values[:, [row]] for name, values in variables.items()}
        evaluate_times = partial(evaluate_row, evaluate, score[:, [row]], row_variables)
        functions.append(RowSurvivalFunction(times, evaluate_times))
    return np.array(functions, object)


def evaluate_within_grid(grid: Array, survival: Array, times: Array) -> Array:
    """Evaluate the step function with the values `survival` at `grid`, which is NaN past it."""
    return np.where(times > grid[-1], np.nan, evaluate_steps(grid, survival, times))


def build_step_functions(survival: Array, times: Array) -> Array:
    """Return a step function for each row of `survival`, which is (row, time)."""
    evaluators = (partial(evaluate_within_grid, times, row) for row in survival)
    return np.array([RowSurvivalFunction(times, evaluate) for evaluate in evaluators], object)
