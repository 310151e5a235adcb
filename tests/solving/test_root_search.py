"""The root search, on curves whose noise is drawn directly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from censorsim.solving.root_search import Outcome, Point, Problem, find_root, fit_rising

POWER = Problem(0.8, 50, 2000, 0.02, is_integer=True, is_proportion=True)


def search(problem, curve, seed=0, sd=1.0):
    """As in the store, more replicates at one value extend those that it already has."""
    rng, sums = np.random.default_rng(seed), {}

    def simulate(values, count):
        for value in values:
            assert problem.low <= value <= problem.high
            total, previous_count = sums.get(value, (0.0, 0))
            added, mean = count - previous_count, curve(value)
            is_binary = problem.is_proportion
            total += (
                rng.binomial(added, mean)
                if is_binary
                else rng.normal(added * mean, sd * added**0.5)
            )
            sums[value] = total, count
            yield Point(value, total / count, sd / count**0.5, count, count)

    return find_root(problem, lambda values, count: list(simulate(values, count)))


@given(st.lists(st.tuples(st.floats(-5, 5), st.floats(0.1, 9)), min_size=1))
@settings(derandomize=True, deadline=None)
def test_fit_rising_equals_scipy(rows):
    values, weights = np.array(rows).T
    expected = optimize.isotonic_regression(values, weights=weights).x
    np.testing.assert_allclose(fit_rising(values, weights), expected, atol=1e-12)


def build_power(root, target=0.8):
    return lambda n: special.ndtr((1.96 + special.ndtri(target)) * np.sqrt(n / root) - 1.96)


@pytest.mark.parametrize(
    ("problem", "curve", "root"),
    [
        (POWER, build_power(350), 350),
        (POWER, build_power(1900), 1900),
        (POWER._replace(target=0.95), build_power(120, 0.95), 120),
        (POWER._replace(precision=0.1), build_power(350), 350),
        (POWER._replace(target=0.9), lambda n: 0.95 - n / 8000, 400),
        (Problem(0.5, 10, 5000, 0.02, True, False), lambda n: 100 / n, 200),
        (Problem(0.0, -2, 3, 0.02, False, False), lambda x: np.tanh(x - 1), 1),
        (Problem(0.8, 0, 1, 0.02, False, True), lambda x: special.ndtr(7 * x - 1.96), 0.4002),
    ],
)
def test_interval_covers_root_at_the_stated_precision(problem, curve, root):
    """Coverage of 95% has an SE of 1.5% over 200 seeds."""
    solutions = [search(problem, curve, seed) for seed in range(200)]
    assert np.mean([s.lower <= root <= s.upper for s in solutions]) >= 0.9
    half_widths = [(s.upper - s.lower) / (2 * s.root) for s in solutions]
    assert np.nanmax(half_widths) <= 1.05 * problem.precision


@given(st.integers(8, 5000), st.sampled_from([0.5, 0.8, 0.9]), st.integers(0, 1000))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_any_power_curve_is_solved_in_a_wide_range(root, target, seed):
    problem = POWER._replace(target=target, low=4, high=20_000)
    solution = search(problem, build_power(root, target), seed)
    assert solution.root == pytest.approx(root, rel=0.05, abs=1)


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (build_power(9000), Outcome.OUT_OF_RANGE),
        (build_power(2150), Outcome.OUT_OF_RANGE),
        (build_power(10), Outcome.OUT_OF_RANGE),
        (lambda n: 0.05, Outcome.OUT_OF_RANGE),
        (lambda n: 0.9 * np.exp(-(np.log(n / 300) ** 2)), Outcome.NOT_MONOTONE),
        (lambda n: 0.8, Outcome.TOO_FLAT),
    ],
)
def test_curve_without_a_single_root_gives_its_reason(curve, expected):
    assert search(POWER, curve).outcome == expected
