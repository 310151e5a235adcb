"""The search for the root of a monotone curve that is known only through noisy simulations.

A coarse grid and an isotonic fit locate the root. Each further round simulates a pair of values
around it, and fits a line to the nearby points. The pairs close in, and the replicates grow, until
Fieller's interval for that line's root is narrow enough. No step depends on timing or on chance.

SciPy is not used, because importing it would add a quarter to the time of a typical search.
"""

import math
from collections.abc import Callable, Iterable
from enum import StrEnum
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.metrics.statistics import Z

GRID_POINTS, GRID_REPLICATES, FIRST_PAIR_REPLICATES = 7, 200, 400
MAX_TOTAL_REPLICATES, MAX_ROUNDS = 2_000_000, 40
REPLICATE_STEP, MAX_GROWTH = 50, 4  # A round's replicates, relative to those of the last line.
MONOTONE_Z, OUT_OF_RANGE_Z = 3.7, 3.5  # Strict, since each is tested in every round.
MIN_RELATIVE_UNIT = 0.1  # Of the range. A precision cannot be relative to a root near zero.


class Point(NamedTuple):
    """The measure at one value of the factor."""

    value: float
    estimate: float
    mcse: float
    used_count: int  # The replicates behind `estimate`.
    replicate_count: int  # Those simulated.


class Problem(NamedTuple):
    """Find where the measure is `target`, from `low` to `high`, to a relative `precision`."""

    target: float
    low: float
    high: float
    precision: float
    is_integer: bool  # Whether the factor takes only whole numbers.
    is_proportion: bool

    def to_position(self, value: Array | float) -> Array:
        """Return the position of a factor's value: its logarithm, if the range is positive."""
        return np.log(value) if self.low > 0 else np.asarray(value)

    def to_value(self, position: float) -> float:
        """Return the value at `position`."""
        return math.exp(min(position, 700)) if self.low > 0 else position

    def select_values(self, positions: Iterable[float]) -> list[float]:
        """Return the distinct, rounded values to simulate for `positions`, within the range."""
        values = [self.to_value(position) for position in positions]
        if self.is_integer:
            values = [math.floor(values[0]), *map(math.ceil, values[1:])]
        else:  # Three significant digits of the smallest distance between them.
            decimals = 2 - math.floor(math.log10(np.diff(values).min()))
            values = [round(value, decimals) for value in values]
        return sorted({min(max(value, self.low), self.high) for value in values})

    def get_unit(self, position: float) -> float:
        """Return the change in position that is the whole of the value at `position`."""
        if self.low > 0:
            return 1.0
        return max(abs(position), MIN_RELATIVE_UNIT * (self.high - self.low))


class Outcome(StrEnum):
    """How a search ended."""

    SOLVED = "solved"
    NO_VALUES = "no values"
    NOT_MONOTONE = "not monotone"
    OUT_OF_RANGE = "out of range"
    TOO_FLAT = "too flat"


class Solution(NamedTuple):
    """The root and its 95% interval, which are NaN unless it is solved, and all the points."""

    outcome: Outcome
    points: list[Point]
    root: float = math.nan
    lower: float = math.nan
    upper: float = math.nan


def fit_rising(values: Array, weights: Array) -> Array:
    """Return the isotonic regression of `values`, by pooling adjacent violators."""
    blocks: list[tuple[float, float, int]] = []  # The mean, the weight and the size of each.
    for mean, weight in zip(values, weights, strict=True):
        size = 1
        while blocks and blocks[-1][0] > mean:
            last_mean, last_weight, last_size = blocks.pop()
            mean = (mean * weight + last_mean * last_weight) / (weight + last_weight)
            weight, size = weight + last_weight, size + last_size
        blocks.append((mean, weight, size))
    return np.array([mean for mean, _, size in blocks for _ in range(size)])


def fit_monotone(values: Array, weights: Array) -> Array:
    """Return the closer of the rising and the falling isotonic regressions of `values`."""
    fits = fit_rising(values, weights), -fit_rising(-values, weights)
    return min(fits, key=lambda fit: weights @ (values - fit) ** 2)


def compute_chi_square_limit(df: int) -> float:
    """Return the quantile at `MONOTONE_Z`, by Wilson and Hilferty's (1931) approximation."""
    variance = 2 / (9 * df)
    return df * (1 - variance + MONOTONE_Z * math.sqrt(variance)) ** 3


class Curve(NamedTuple):
    """The points that have a value, on scales where the measure is nearly linear."""

    positions: Array
    distances: Array  # From the target: in probits, logarithms, or the measure's own units.
    weights: Array  # Inverse variances.
    replicate_counts: Array

    @classmethod
    def from_points(cls, points: list[Point], problem: Problem) -> "Curve":
        """Transform `points`, which are in ascending order."""
        table = np.array(points, float)
        values, estimates, errors, used, counts = table[np.isfinite(table).all(axis=1)].T
        if problem.is_proportion:
            estimates = (estimates * used + 0.5) / (used + 1)
            probits = np.array([*map(NormalDist().inv_cdf, estimates)])
            density = np.exp(-(probits**2) / 2) / math.sqrt(2 * math.pi)
            errors = np.sqrt(estimates * (1 - estimates) / used) / density
            distances = probits - NormalDist().inv_cdf(problem.target)
        elif (estimates * problem.target > 0).all():
            distances, errors = np.log(estimates / problem.target), errors / np.abs(estimates)
        else:
            distances = estimates - problem.target
        min_error = 1e-9 * np.abs(distances).max(initial=0) or 1e-9  # For a constant measure.
        return cls(
            problem.to_position(values), distances, np.maximum(errors, min_error) ** -2, counts
        )

    def find_crossing(self) -> float:
        """Return the position at which the isotonic fit is zero, or else the nearer end."""
        fit = fit_monotone(self.distances, self.weights)
        return float(np.interp(0.0, fit if fit[-1] >= fit[0] else -fit, self.positions))

    def find_obstacle(self) -> Outcome | None:
        """Return why the curve has no single root, if its points show that."""
        if len(self.positions) < 2:
            return Outcome.NO_VALUES
        residuals = self.distances - fit_monotone(self.distances, self.weights)
        if self.weights @ residuals**2 > compute_chi_square_limit(len(residuals) - 1):
            return Outcome.NOT_MONOTONE
        z_scores = (self.distances * np.sqrt(self.weights))[[0, -1]]
        is_one_sided = z_scores.min() > OUT_OF_RANGE_Z or z_scores.max() < -OUT_OF_RANGE_Z
        return Outcome.OUT_OF_RANGE if is_one_sided else None


class LocalRoot(NamedTuple):
    """The root of a weighted line through some points, as positions."""

    position: float
    lower: float
    upper: float
    half_width: float  # Of the interval if the slope were known.
    replicate_count: float  # Behind the line.


def fit_local_root(curve: Curve, start: float, stop: float) -> LocalRoot | None:
    """Fit the points from `start` to `stop`. Return None if the line's slope could be zero."""
    is_near = (start <= curve.positions) & (curve.positions <= stop)
    x, y, w, counts = (array[is_near] for array in curve)
    if len(x) < 2:
        return None
    centre, level = np.average(x, weights=w), np.average(y, weights=w)
    level_variance, slope_variance = 1 / w.sum(), 1 / (w @ (x - centre) ** 2)
    slope = slope_variance * (w @ ((x - centre) * y))
    if (curvature := slope**2 - Z**2 * slope_variance) <= 0:
        return None
    middle = centre - level * slope / curvature
    radius = Z * math.sqrt(level**2 * slope_variance + level_variance * curvature) / curvature
    half_width = Z * math.sqrt(level_variance) / abs(slope)
    root = centre - level / slope
    return LocalRoot(root, middle - radius, middle + radius, half_width, counts.sum())


def find_root(problem: Problem, simulate: Callable[[list[float], int], list[Point]]) -> Solution:
    """Solve `problem`. `simulate` gives the points for some values and a number of replicates."""
    points: dict[float, Point] = {}

    def add_points(values: list[float], added_count: float) -> Curve:
        count = max((points[v].replicate_count for v in values if v in points), default=0)
        count += REPLICATE_STEP * math.ceil(added_count / REPLICATE_STEP)
        points.update((point.value, point) for point in simulate(values, count))
        return Curve.from_points(sorted(points.values()), problem)

    def conclude(outcome: Outcome, *positions: float) -> Solution:
        return Solution(outcome, sorted(points.values()), *map(problem.to_value, positions))

    low, high = problem.to_position(np.array([problem.low, problem.high])).tolist()
    curve = add_points(problem.select_values(np.linspace(low, high, GRID_POINTS)), GRID_REPLICATES)
    if obstacle := curve.find_obstacle():
        return conclude(obstacle)
    centre, radius = curve.find_crossing(), (high - low) / (2 * GRID_POINTS - 2)
    added_count: float = FIRST_PAIR_REPLICATES
    for _ in range(MAX_ROUNDS):
        centre = min(max(centre, low + radius), high - radius)
        values = problem.select_values([centre - radius, centre + radius])
        curve = add_points(values, added_count)
        if obstacle := curve.find_obstacle():
            return conclude(obstacle)
        start, stop = problem.to_position(np.array(values))[[0, -1]].tolist()
        root = fit_local_root(curve, start - radius / 2, stop + radius / 2)
        if root is None:
            centre, radius = curve.find_crossing(), min(1.5 * radius, (high - low) / 2)
            added_count *= 2
        else:
            position = min(max(root.position, low), high)
            unit, value = problem.get_unit(position), problem.to_value(position)
            tolerance = unit * problem.precision
            if problem.is_integer:
                tolerance = max(tolerance, 0.5 / value if problem.low > 0 else 0.5)
            # Within this distance, the curve's departure from a line is small beside the tolerance.
            min_radius = min(5 * tolerance, math.sqrt(unit * tolerance / 2))
            is_local = radius <= 1.2 * min_radius and start <= position <= stop
            if is_local and (root.upper < low or root.lower > high):
                return conclude(Outcome.OUT_OF_RANGE)
            if is_local and root.upper - root.lower <= 2 * tolerance:
                if position != root.position:
                    return conclude(Outcome.OUT_OF_RANGE)
                return conclude(Outcome.SOLVED, *root[:3])
            needed_count = 1.1 * root.replicate_count * (root.half_width / tolerance) ** 2
            needed_count -= root.replicate_count * is_local
            limits = np.array([0.1, MAX_GROWTH]) * root.replicate_count
            added_count = float(np.clip(needed_count, *limits)) / 2
            centre = min(max(position, start - 2 * radius), stop + 2 * radius)
            if start <= position <= stop:
                radius = min(radius, max(min_radius, (root.upper - root.lower) / 2))
        if curve.replicate_counts.sum() + 2 * added_count > MAX_TOTAL_REPLICATES:
            break
    return conclude(Outcome.TOO_FLAT)
