"""Survival times drawn from a hazard, against cumulative hazards that are integrated by hand."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from censorsim.config.scenario import build_scenarios
from censorsim.config.schema import Config
from censorsim.simulation import hazard
from censorsim.simulation.hazard_form import find_weibull_form
from censorsim.simulation.population import draw_rows
from censorsim.simulation.sampling import create_generator

BINARY, CONTINUOUS = "bernoulli(0.5)", "uniform(0, 1)"
DELAYED = "where(time > 4, -0.7, 0)"


def integrate_delayed(t, x):
    return 0.1 * (np.minimum(t, 4) + np.exp(-0.7 * x) * np.maximum(t - 4, 0))


def integrate_steps(t, x):
    return 0.05 * np.exp(x) * (np.floor(t) * (np.floor(t) - 1) / 2 + np.floor(t) * (t % 1))


# The hazard, the coefficient of x, the distribution of x, and the cumulative hazard H(t, x).
CASES = {
    "weibull": ("weibull_hazard(0.1, 1.5)", "1", CONTINUOUS, lambda t, x: 0.1 * t**1.5 * np.exp(x)),
    "weibull_by_row": (
        "0.2",
        "log(time / 2)",
        CONTINUOUS,
        lambda t, x: 0.4 * (t / 2) ** (x + 1) / (x + 1),
    ),
    "gompertz": (
        "gompertz_hazard(0.1, 0.3)",
        "1",
        BINARY,
        lambda t, x: np.expm1(0.3 * t) / 3 * np.exp(x),
    ),
    "gompertz_cure": (
        "gompertz_hazard(1, -2)",
        "1",
        BINARY,
        lambda t, x: -np.expm1(-2 * t) / 2 * np.exp(x),
    ),
    "cured_group": ("where(x, 0, 2 * time)", "0", BINARY, lambda t, x: np.where(x, 0, t**2)),
    "pole": ("0.1 * time^-0.9 + 0.2", "1", CONTINUOUS, lambda t, x: (t**0.1 + 0.2 * t) * np.exp(x)),
    "pole_by_row": ("time^-0.5 + x", "0", CONTINUOUS, lambda t, x: 2 * t**0.5 + x * t),
    "hump": ("2 * time / (1 + time^2)", "1", CONTINUOUS, lambda t, x: np.log1p(t**2) * np.exp(x)),
    "steps": ("0.05 * floor(time)", "1", CONTINUOUS, integrate_steps),
    "pulse": (
        "where(1 < time < 1.0001, 5000.5, 0.5)",
        "0",
        BINARY,
        lambda t, x: 0.5 * t + 5000 * np.clip(t - 1, 0, 0.0001),
    ),
    "jump_by_row": (
        "where(time > x, 2, 0)",
        "0",
        CONTINUOUS,
        lambda t, x: 2 * np.maximum(t - x, 0),
    ),
    "cure": ("1 / (1 + time)^2", "1", CONTINUOUS, lambda t, x: np.exp(x) / (1 + 1 / t)),
    "cure_by_row": (
        "(1 + time)^(-2 - x)",
        "0",
        CONTINUOUS,
        lambda t, x: -np.expm1(-(1 + x) * np.log1p(t)) / (1 + x),
    ),
    "cure_with_overflow": (
        "exp(time) * exp(1 - exp(time))",
        "0",
        BINARY,
        lambda t, x: -np.expm1(-np.expm1(t)),
    ),
    "negative_factors": ("-2 * expm1(-time)", "0", BINARY, lambda t, x: 2 * (t + np.expm1(-t))),
    "seasonal": (
        "0.1 * (1 + sin(6 * time))",
        "1",
        BINARY,
        lambda t, x: 0.1 * (t + np.sin(3 * t) ** 2 / 3) * np.exp(x),
    ),
    "delayed": ("0.1", DELAYED, BINARY, integrate_delayed),
    "delayed_by_row": ("0.1", DELAYED, CONTINUOUS, integrate_delayed),
}
ROW_COUNT = 4000


def build_design(expression, coefficient="1", covariate=BINARY):
    keys = {"hazard": expression, "beta": {"x": coefficient}, "covariates": {"x": covariate}}
    config = Config.model_validate({"n": ROW_COUNT, "estimators": "wls", **keys})
    return build_scenarios(config, Path())[0].design


def draw(design, seed=1):
    return draw_rows(design, create_generator(seed, compiled=False), (1, ROW_COUNT), None, True)


class FixedExponentials:
    """A generator that returns given values as its exponential draws."""

    def __init__(self, values):
        self.values = values

    def standard_exponential(self, shape):
        return self.values.reshape(shape)


@pytest.mark.parametrize("case", CASES)
@np.errstate(all="ignore")
def test_draw_rows_cumulative_hazard_at_t_is_exponential(case):
    *keys, integrate = CASES[case]
    rows = draw(build_design(*keys))
    times, x = np.exp(rows.y[0]), rows.variables["x"][0]
    # A cured row is censored at its limit of H, beyond which the exponential is memoryless.
    excess = np.isinf(times) * np.random.default_rng(2).standard_exponential(ROW_COUNT)
    totals = integrate(np.minimum(times, 1e100), x) + excess
    assert stats.kstest(totals, "expon").pvalue > 0.001
    assert np.isinf(times).any() == ("cure" in case)


@pytest.mark.parametrize("case", CASES)
@np.errstate(all="ignore")
def test_draw_log_times_relative_error_is_under_1e_6(case):
    *keys, integrate = CASES[case]
    design = build_design(*keys)
    variables = draw(design).variables
    x = variables["x"]
    targets = np.exp(np.random.default_rng(3).uniform(-12, 3, x.shape))
    predictor = hazard.compute_predictor(None, hazard.split_hazard(design)[1], variables) + 0 * x
    y, _ = hazard.draw_log_times(design, variables, predictor, FixedExponentials(targets), True)
    is_cured = integrate(np.full(x.shape, 1e100), x) < targets
    np.testing.assert_array_equal(np.isinf(y), is_cured)
    below, above = (integrate(np.exp(y + offset), x) for offset in (-1e-6, 1e-6))
    assert ((below <= targets) & (targets <= above))[~is_cured].all()


@pytest.mark.parametrize("case", CASES)
@np.errstate(all="ignore")
def test_compute_cumulative_hazard_matches_the_integral(case):
    *keys, integrate = CASES[case]
    design = build_design(*keys)
    x, times = draw(design).variables["x"][0, :50, None], np.array([0, 0.01, 1, 4, 7.5, 60])
    actual = hazard.compute_cumulative_hazard(design, {"x": x}, times)
    np.testing.assert_allclose(actual, integrate(times + 0 * x, x), rtol=1e-8, atol=1e-12)


def test_draw_rows_weibull_mean_is_that_of_log_t():
    rows = draw(build_design(*CASES["weibull_by_row"][:3]))
    assert stats.ttest_1samp((rows.y - rows.mean)[0], 0).pvalue > 0.001


@pytest.mark.parametrize("case", ["gompertz", "cured_group", "hump", "delayed"])
def test_draw_rows_without_formula_has_no_mean(case):
    assert np.isnan(draw(build_design(*CASES[case][:3])).mean).all()


def test_draw_rows_does_not_depend_on_earlier_tables():
    design = build_design(*CASES["seasonal"][:3])
    hazard.get_table.cache_clear()
    expected = draw(design).y
    hazard.get_table.cache_clear()
    hazard.compute_cumulative_hazard(design, {"x": np.zeros(1)}, 500.0)
    draw(design, seed=2)
    np.testing.assert_array_equal(draw(design).y, expected)


@pytest.mark.parametrize(
    ("expression", "coefficient", "expected"),
    [
        ("weibull_hazard(0.1, 1.5)", "1", (0.1, 1.5)),
        ("log(2) / 12", "where(time > 0, -1, 0)", (np.log(2) / 12, 1)),
        ("2 / 5 * (time / 5)", "where(time > 4, log(1), 0)", (0.04, 2)),
        ("gompertz_hazard(0.1, 0)", "1", (0.1, 1)),
        ("gompertz_hazard(0.1, 1)", "1", None),
        ("weibull_hazard(0.1, 1 + x)", "1", None),
        ("0.1", DELAYED, None),
    ],
)
def test_find_weibull_form_returns_rate_and_shape(expression, coefficient, expected):
    assert find_weibull_form(build_design(expression, coefficient)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_draw_log_times_random_piecewise_hazard_matches_interpolation(seed):
    rng = np.random.default_rng(seed)
    knots, rates = np.sort(rng.lognormal(0, 3, 5)), rng.lognormal(-1, 2, 6)
    expression = str(rates[-1])
    for knot, rate in zip(knots[::-1], rates[-2::-1], strict=True):
        expression = f"where(time < {knot}, {rate}, {expression})"
    times = np.array([0, *knots, 1e12])
    targets = rng.standard_exponential((1, ROW_COUNT)) * rng.lognormal(0, 3, ROW_COUNT)
    expected = np.interp(targets, np.append(0, np.cumsum(rates * np.diff(times))), times)
    design, generator = build_design(expression, "0"), FixedExponentials(targets)
    with np.errstate(all="ignore"):
        y, _ = hazard.draw_log_times(design, {}, np.zeros(targets.shape), generator, True)
    np.testing.assert_allclose(np.exp(y), expected, rtol=1e-6)
