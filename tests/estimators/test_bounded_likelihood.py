"""The likelihoods under delayed entry, left and interval censoring, clusters and weights."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import ROOT, draw_sample, fit_sample

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate

DATA = ROOT / "tests" / "data"
EXPECTED = json.loads((DATA / "bounded_likelihood_expected.json").read_text())
USES = {"lognormal": "tobit", "weibull": "weibull", "loglogistic": "loglogistic"}
DISTRIBUTIONS = {"tobit": stats.norm, "weibull": stats.gumbel_l, "loglogistic": stats.logistic}
LINEAR_USES = [*DISTRIBUTIONS, "weibull_ph", "exponential_ph"]


def build_sample(rows, names, response):
    x = np.array([np.ones(len(rows)), *(rows[name] for name in names)])
    return Sample(("intercept", *names), x[None], None, response)


@np.errstate(divide="ignore")
def read_veteran(kind, is_weighted):
    """The responses of bounded_likelihood.R."""
    rows = pd.read_csv(DATA / "veteran.csv")
    time, event = rows.time.to_numpy()[None], rows.status.to_numpy()[None] == 1
    index = np.arange(1, len(rows) + 1)[None]
    arrays = {"cluster": index % 23, "weights": 1 + index % 3 if is_weighted else None}
    lower = np.where(~event | (index % 5 == 0), time, 30 * (np.ceil(time / 30) - 1))
    upper = np.where(event, np.where(index % 5 == 0, time, lower + 30), np.inf)
    left = np.log(np.maximum(time, 25)), time > 25, ResponseKind.LEFT_CENSORED
    responses = {
        "right": Response(np.log(time), event, **arrays),
        "left": Response(*left, **arrays),
        "interval": Response.from_bounds(np.log(lower), np.log(upper), True, **arrays),
    }
    return build_sample(rows, ["trt", "karno", "age"], responses[kind])


@np.errstate(divide="ignore")
def read_heart(is_grouped):
    rows = pd.read_csv(DATA / "heart.csv")
    stop, event = rows.stop.to_numpy()[None], rows.event.to_numpy()[None] == 1
    arrays = {"entry": np.log(rows.start.to_numpy()[None]), "weights": rows.fractional.values[None]}
    response = Response(np.log(stop), event, **arrays)
    if is_grouped:
        lower = np.where(event, 20 * (np.ceil(stop / 20) - 1), stop)
        bounds = np.log([lower, np.where(event, lower + 20, np.inf)])
        response = Response.from_bounds(*bounds, True, **arrays)
    return build_sample(rows, ["age", "surgery"], response)


def compute_loglik(distribution, data, coef, scale):
    response, model = data.response.take(0), distribution(coef @ data.x[0], scale)
    lower, upper = response.get_bounds()
    with np.errstate(divide="ignore"):
        between = np.log(model.sf(np.maximum(lower, response.entry)) - model.sf(upper))
    terms = np.where(lower == upper, model.logpdf(response.z), between)
    return response.weights @ (terms - model.logsf(response.entry))


def differentiate(function, point, step):
    """Central differences with an error of order step⁴."""
    return np.array(
        [
            8 * (function(point + shift) - function(point - shift))
            - (function(point + 2 * shift) - function(point - 2 * shift))
            for shift in step * np.eye(len(point))
        ]
    ) / (12 * step)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("case", EXPECTED)
def test_likelihood_veteran_data_matches_survreg(case, is_weighted):
    (kind, distribution), expected = case.split(), np.array(EXPECTED[case][is_weighted])
    data, (coef, se, clustered_se) = read_veteran(kind, is_weighted), expected[:12].reshape(3, 4)
    if distribution == "weibull":
        hazard_fit = fit_sample(data, use="weibull_ph")
        np.testing.assert_allclose(hazard_fit.coef[0], -coef[1:] / expected[12], rtol=1e-6)
    if distribution == "exponential":
        coef, se, clustered_se = -coef[1:], se[1:], clustered_se[1:]
    use = USES.get(distribution, "exponential_ph")
    fit = fit_sample(data, use=use, se="information", cluster="ignore")
    np.testing.assert_allclose([fit.coef[0], fit.se[0]], [coef, se], rtol=1e-6)
    sandwich = fit_sample(data, use=use, se="sandwich")
    np.testing.assert_allclose(sandwich.se[0], clustered_se, rtol=1e-6)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("use", [*DISTRIBUTIONS, "weibull_ph"])
def test_likelihood_entry_times_matches_independent_maximum(use, is_grouped):
    data = read_heart(is_grouped)
    fit = fit_sample(data, use=use, se="information")

    def compute_objective(parameters):
        scale = np.exp(parameters[3])
        coef = parameters[:3] * (-scale if use == "weibull_ph" else 1)
        return -compute_loglik(DISTRIBUTIONS.get(use, stats.gumbel_l), data, coef, scale)

    def compute_gradient(parameters):
        return differentiate(compute_objective, parameters, 1e-4)

    guess = [-3 if use == "weibull_ph" else 5, 0, 0, 0.5]
    start = optimize.minimize(compute_objective, guess, method="Nelder-Mead", tol=1e-5).x
    covariance = np.linalg.inv(differentiate(compute_gradient, start, 5e-4))
    maximum = start - covariance @ compute_gradient(start)
    terms = slice(int(use == "weibull_ph"), 3)
    np.testing.assert_allclose(fit.coef[0], maximum[terms], rtol=1e-6)
    np.testing.assert_allclose(fit.se[0], np.sqrt(covariance.diagonal()[terms]), rtol=1e-4)
    assert fit.extras["loglik"][0] == pytest.approx(-compute_objective(maximum), rel=1e-9)


@pytest.mark.parametrize("se", ["robust", "information", "sandwich"])
@pytest.mark.parametrize("has_clusters", [False, True])
@pytest.mark.parametrize("use", [*LINEAR_USES, "tobit_ss"])
def test_likelihood_weights_equal_expanded_rows(use, has_clusters, se):
    data, counts = draw_sample(n=24), 1 + np.arange(24) % 3
    data = data.replace_arrays(z=data.z / 2)
    cluster = np.arange(24)[None] % 8 if has_clusters else None
    data = replace(data, response=replace(data.response, cluster=cluster))
    weighted = replace(data, response=replace(data.response, weights=counts[None]))
    expanded = data.take_rows(np.repeat(np.arange(24), counts))
    first, second = (fit_sample(sample, use=use, se=se) for sample in (weighted, expanded))
    np.testing.assert_allclose([first.coef, first.se], [second.coef, second.se], rtol=1e-6)


@pytest.mark.parametrize("use", [*LINEAR_USES, "tobit_ss"])
def test_likelihood_narrow_intervals_equal_exact_times(use):
    data = draw_sample(count=5, n=150)
    upper = np.where(data.event, data.z + 1e-6, np.inf)
    lower = np.where(data.event, data.z - 1e-6, data.z)
    intervals = replace(data, response=Response.from_bounds(lower, upper, False))
    first, second = (fit_sample(sample, use=use) for sample in (intervals, data))
    tolerance = 1e-2 if use == "tobit_ss" else 1e-5  # λ is selected along another path.
    np.testing.assert_allclose(first.coef, second.coef, atol=tolerance)
    np.testing.assert_allclose(first.se, second.se, rtol=tolerance)


@pytest.mark.parametrize("use", DISTRIBUTIONS)
def test_likelihood_interval_far_in_lower_tail_equals_exact_time(use):
    data = draw_sample(n=2000, smooth=False, limit=30)
    data.z[0, 0] = -60
    lower, upper = data.z.copy(), data.z.copy()
    lower[0, 0], upper[0, 0] = -60.0001, -59.9999
    intervals = replace(data, response=Response.from_bounds(lower, upper, False))
    first, second = (fit_sample(sample, use=use) for sample in (intervals, data))
    np.testing.assert_allclose([first.coef, first.se], [second.coef, second.se], rtol=1e-5)


@pytest.mark.parametrize("use", LINEAR_USES)
@pytest.mark.parametrize("open_side", [-np.inf, np.inf])
def test_likelihood_group_with_only_open_intervals_fails(use, open_side):
    data = draw_sample(n=100, smooth=False, limit=30)
    data.x[0, 1] = is_member = np.arange(100) < 10
    other_bound = np.where(is_member, open_side, data.z + 0.5)
    bounds = np.minimum(data.z, other_bound), np.maximum(data.z, other_bound)
    intervals = replace(data, response=Response.from_bounds(*bounds, False))
    assert "no finite maximum" in estimate(Estimator.from_keys(use), intervals)[1][1].reason


@pytest.mark.parametrize("use", DISTRIBUTIONS)
def test_likelihood_line_through_every_interval_fails(use):
    data = draw_sample(smooth=False)
    response = Response.from_bounds(np.floor(data.x[:, 1]), np.floor(data.x[:, 1]) + 1, False)
    failures = estimate(Estimator.from_keys(use), replace(data, response=response))[1]
    assert "no finite maximum" in failures[1].reason


def test_exponential_ph_one_common_visit_has_binomial_se():
    """The log hazard ratio is then a difference of complementary log-log proportions."""
    rng = np.random.default_rng(0)
    group, has_event = np.arange(200) % 2, rng.random((300, 200)) < 0.4
    x = np.broadcast_to([np.ones(200), group], (300, 2, 200))
    bounds = np.where(has_event, -np.inf, 1.0), np.where(has_event, 1.0, np.inf)
    data = Sample(("intercept", "group"), x, None, Response.from_bounds(*bounds, True))
    risks = np.array([has_event[:, group == level].mean(axis=1) for level in (0, 1)])
    variances = risks / (100 * (1 - risks) * np.log1p(-risks) ** 2)
    fit = fit_sample(data, use="exponential_ph")
    np.testing.assert_allclose(fit.se[:, 0], np.sqrt(variances.sum(axis=0)), rtol=1e-6)
