"""The result of one search."""

import math
from typing import Any, NamedTuple

from censorsim.config.factor_grid import Factors
from censorsim.config.scenario import format_scenario_label
from censorsim.solving.root_search import Problem, Solution


class Case(NamedTuple):
    """The result for one estimator and one combination of the other factors."""

    factors: Factors
    estimator: str
    problem: Problem
    solution: Solution

    @property
    def label(self) -> str:
        """The estimator, with the factors if there are any."""
        factors = format_scenario_label(self.factors)
        return f"{self.estimator} at {factors}" if factors else self.estimator

    def build_row(self) -> list[Any]:
        """Return the row of solution.csv. An integer is rounded up, and its limits outward."""
        _, points, root, lower, upper = self.solution
        if self.problem.is_integer and not math.isnan(root):
            root, lower, upper = math.ceil(root), math.floor(lower), math.ceil(upper)
        count = sum(point.replicate_count for point in points)
        return [*self.factors.values(), self.estimator, root, lower, upper, count]
