"""The design's own predictions, against closed forms and against the rows that it simulates."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from censorsim.config.scenario import build_scenarios
from censorsim.config.schema import Config
from censorsim.simulation.population import draw_rows
from censorsim.simulation.sampling import create_generator
from censorsim.simulation.true_prediction import compute_true_prediction

TIMES = np.array([0, 0.3, 1, 2.5, 6])
WEIBULL = "weibull_hazard(0.2, 1.5)"
NORMAL_LATENT = {"latent": {"u": "normal(0, 1)"}, "beta": {"x": 1, "u": 0.5}}


def build_design(**keys):
    study = {"n": 50, "covariates": {"x": "uniform(0, 1)"}, "beta": {"x": 1}, "log": True}
    study |= {"censoring": {"end": 5}, "estimators": ["cox"]}
    return build_scenarios(Config.model_validate(study | keys), Path())[0].design


def draw(design, shape=(2, 40)):
    return draw_rows(design, create_generator(1, compiled=False), shape, None)


def integrate_weibull(t, x):
    return 0.2 * t**1.5 * np.exp(x)


# The keys of a design, its P(T > t | x), and the absolute tolerance.
CLOSED_FORMS = {
    "weibull": ({"hazard": WEIBULL}, lambda t, x: np.exp(-integrate_weibull(t, x)), 1e-14),
    "delayed_effect": (
        {"hazard": "0.3", "beta": {"x": "where(time > 2, -1, 0)"}},
        lambda t, x: np.exp(-0.3 * (np.minimum(t, 2) + np.exp(-x) * np.maximum(t - 2, 0))),
        1e-10,
    ),
    "cure_fraction": (
        {"hazard": f"(u < 0.7) * {WEIBULL}", "latent": {"u": "uniform(0, 1)"}},
        lambda t, x: 0.3 + 0.7 * np.exp(-integrate_weibull(t, x)),
        1e-14,
    ),
    "cure_fraction_by_row": (
        {"hazard": f"uncured * {WEIBULL}", "auxiliary": {"uncured": "bernoulli(x)"}},
        lambda t, x: 1 - x + x * np.exp(-integrate_weibull(t, x)),
        1e-14,
    ),
    "shared_frailty": (
        {"hazard": f"u * {WEIBULL}", "clusters": {"size": 5, "shared": {"u": "gamma(2, 0.5)"}}},
        lambda t, x: (1 + integrate_weibull(t, x) / 2) ** -2,
        3e-4,
    ),
    "heteroscedastic": (
        {"error": "normal(0, 1 + x)"},
        lambda t, x: stats.norm.sf(np.log(t), x, 1 + x),
        1e-14,
    ),
    "mixture": (
        {"error": "where(bernoulli(0.1), normal(0, 3), normal(0, 1))", "log": False},
        lambda t, x: 0.1 * stats.norm.sf(t, x, 3) + 0.9 * stats.norm.sf(t, x),
        1e-14,
    ),
    "latent_shift": (
        {"error": "normal(0, 1)", **NORMAL_LATENT},
        lambda t, x: stats.norm.sf(np.log(t), x, 1.25**0.5),
        3e-4,
    ),
    "sum_of_draws": (
        {"error": "normal(0, 1) + normal(0, 1) + normal(0, 1)"},
        lambda t, x: stats.norm.sf(np.log(t), x, 3**0.5),
        3e-4,
    ),
}
ERRORS = [
    "uniform(bernoulli(0.5), 1 + x)",
    *("student_t(3)", "cauchy()", "logistic(1, 2)", "laplace(0, x)", "-gumbel(0, 2)"),
    *("log(exponential(2))", "log(weibull(1 + x))", "centred(lognormal(0, 0.5))", "beta(2, 3)"),
    *("gamma(2, 0.5) - 1", "chisquare(3) / 4", "uniform(-x, 2)", "1 - poisson(1 + x)"),
    *("binomial(3, x) - normal(0, 1)", "(x - 0.5) * exponential(1)", "(x > 0.5) * normal(0, 1)"),
    *("abs(normal(0, 1)) - 1", "normal(0, 1)^2", "normal(0, 1)^3", "sqrt(exponential(1))"),
    *("max(normal(0, 1), -x)", "min(normal(0, 1), x)", "x * sin(uniform(0, 5))"),
    *(
        "where(uniform(0, 1) < x, normal(1, 1), -exponential(1))",
        "normal(0, exp(normal(0, x / 2)))",
    ),
    *("normal(0, 1) / sqrt(chisquare(4) / 4)", "normal(0, 1) * (1 + 2 * bernoulli(x))"),
]


@pytest.mark.parametrize("case", CLOSED_FORMS)
@np.errstate(divide="ignore")
def test_survival_matches_closed_form(case):
    keys, compute_expected, tolerance = CLOSED_FORMS[case]
    rows = draw(design := build_design(**keys))
    prediction = compute_true_prediction(design, rows, TIMES)
    expected = compute_expected(TIMES, rows.variables["x"][..., None])
    np.testing.assert_allclose(prediction.survival, expected, rtol=0, atol=tolerance)
    single = compute_true_prediction(design, rows.take(slice(1, 2)), TIMES)
    np.testing.assert_array_equal(single.survival, prediction.survival[1:])
    np.testing.assert_array_equal(single.risk, prediction.risk[1:])


@pytest.mark.parametrize("error", ERRORS)
@np.errstate(divide="ignore")
def test_survival_matches_simulated_rows(error):
    rows = draw(design := build_design(error=error), (1, 10_000))
    survival = compute_true_prediction(design, rows, TIMES).survival[0]
    residuals = (rows.y[0, :, None] > np.log(TIMES)) - survival
    for is_selected in (rows.variables["x"][0] < 0.5, rows.variables["x"][0] >= 0.5):
        sd = np.sqrt((survival * (1 - survival))[is_selected].sum(axis=0))
        assert (np.abs(residuals[is_selected].sum(axis=0)) <= 4 * sd + 1e-6).all()


@pytest.mark.parametrize(
    ("case", "sign"), [("weibull", 1), ("shared_frailty", 1), ("mixture", -1), ("latent_shift", -1)]
)
def test_risk_is_monotone_in_the_observed_covariate(case, sign):
    rows = draw(design := build_design(**CLOSED_FORMS[case][0]))
    prediction = compute_true_prediction(design, rows, None)
    assert prediction.survival is None
    np.testing.assert_array_equal(prediction.risk.argsort(), (sign * rows.variables["x"]).argsort())


def test_confounded_design_has_no_prediction():
    design = build_design(error="normal(0, 1)", covariates={"x": "u + normal()"}, **NORMAL_LATENT)
    prediction = compute_true_prediction(design, draw(design), TIMES)
    assert (prediction.mean, prediction.risk, prediction.survival) == (None, None, None)


def test_survival_is_none_if_quadrature_does_not_converge():
    design = build_design(error="sin(x * uniform(0, 50))")
    assert compute_true_prediction(design, draw(design), TIMES).survival is None
