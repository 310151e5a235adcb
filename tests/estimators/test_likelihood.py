"""Tobit, Weibull and log-logistic fits, against R's survreg and SciPy's densities."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import stats
from support import CONFIGS, DATA, build_context, draw_sample, fit_sample, run_study

from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators import error_distributions, newton
from censorsim.estimators.fitting import estimate
from censorsim.estimators.likelihood import NO_MAXIMUM

DISTRIBUTIONS = {
    "tobit": (stats.norm, error_distributions.NORMAL),
    "weibull": (stats.gumbel_l, error_distributions.EXTREME_VALUE),
    "loglogistic": (stats.logistic, error_distributions.LOGISTIC),
}
CASES = json.loads((DATA / "likelihood_expected.json").read_text())
parametrize_likelihoods = pytest.mark.parametrize("use", DISTRIBUTIONS)


def compute_row_logliks(use, parameters, data):
    """Return each row's log-likelihood. `parameters` holds the coefficients and log(scale)."""
    u, distribution = (
        (data.z[0] - parameters[:-1] @ data.x[0]) / np.exp(parameters[-1]),
        DISTRIBUTIONS[use][0],
    )
    return np.where(data.event[0], distribution.logpdf(u) - parameters[-1], distribution.logsf(u))


def get_failures(data, **keys):
    return estimate(Estimator.from_keys(keys), data, build_context(data))[1]


@pytest.mark.parametrize("use", ["weibull", "loglogistic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["data"])
def test_likelihood_real_data_matches_survreg(case, use):
    file = next(f for f in (DATA / case["data"], CONFIGS / case["data"]) if f.exists())
    rows = pd.read_csv(file)[["time", "status", *case["linear"]]].dropna().to_numpy(float).T
    x, z, event = np.vstack([np.ones(rows.shape[1]), rows[2:]]), np.log(rows[0]), rows[1] == 1
    data = Sample(("intercept", *case["linear"]), x[None], None, Response(z[None], event[None]))
    fit, expected = fit_sample(data, use=use, se="information"), case[use]
    np.testing.assert_allclose(fit.coef[0], [*expected["estimate"].values()], rtol=1e-6)
    np.testing.assert_allclose(fit.se[0], [*expected["information_se"].values()], rtol=1e-6)
    assert fit.extras["scale"][0] == pytest.approx(expected["scale"], rel=1e-6)
    time_loglik = fit.extras["loglik"][0] - z[event].sum()
    assert time_loglik == pytest.approx(expected["loglik_of_time"], rel=1e-9)


@parametrize_likelihoods
def test_newton_state_row_terms_match_scipy(use):
    distribution, u = (
        DISTRIBUTIONS[use][0],
        np.tile(np.linspace(-5, 4 if use == "weibull" else 9, 301), 2),
    )
    event = np.arange(602) < 301

    def compute_loglik(u):
        return np.where(event, distribution.logpdf(u), distribution.logsf(u))

    data = Sample((), np.empty((602, 0, 1)), None, Response(u[:, None], event[:, None]))
    state = newton.NewtonSolver(DISTRIBUTIONS[use][1], data, np.zeros((602, 1)), np.ones(602)).state
    np.testing.assert_allclose(state.value, compute_loglik(u), rtol=1e-12, atol=1e-14)
    slope = (compute_loglik(u + 1e-5) - compute_loglik(u - 1e-5)) / 2e-5
    np.testing.assert_allclose(state.compute_scores()[:, 0], -slope, atol=1e-8)
    curvature = (compute_loglik(u + 1e-3) - 2 * compute_loglik(u) + compute_loglik(u - 1e-3)) / 1e-6
    np.testing.assert_allclose(state.weights[:, 0], -curvature, rtol=1e-5, atol=1e-7)


def draw_edge_case(kind):
    data = draw_sample(n=1000, smooth=False, limit=-6.0 if kind == "98% censored" else 2.0)
    if kind == "ties":
        return data.replace_arrays(z=data.z.round())
    if kind == "collinear events":
        data.x[0, 2, data.event[0]] = 0.0
    if kind == "outliers":
        data.z[0, :2], data.event[0, :2] = (-300.0, 40.0), True
    return data


@parametrize_likelihoods
@pytest.mark.parametrize("kind", ["ties", "98% censored", "collinear events", "outliers"])
def test_likelihood_edge_cases_match_numerical_maximum_and_information(use, kind):
    data = draw_edge_case(kind)
    assert kind != "98% censored" or data.event.mean() < 0.025
    fit = fit_sample(data, use=use, se="information")
    optimum = np.append(fit.coef[0], np.log(fit.extras["scale"][0]))

    def compute_gradient(parameters):
        return reference.compute_finite_differences(
            lambda p: compute_row_logliks(use, p, data), parameters, 1e-5
        ).sum(1)

    covariance = np.linalg.inv(
        -reference.compute_finite_differences(compute_gradient, optimum, 1e-4)
    )
    np.testing.assert_allclose(covariance @ compute_gradient(optimum), 0, atol=1e-7)
    np.testing.assert_allclose(fit.se[0], np.sqrt(np.diag(covariance))[:3], rtol=1e-5)
    assert fit.extras["loglik"][0] == pytest.approx(compute_row_logliks(use, optimum, data).sum())
    mean = fit.coef[0] @ data.x[0] + fit.extras["scale"][0] * DISTRIBUTIONS[use][0].mean()
    np.testing.assert_allclose(fit.fitted[0], mean, atol=1e-7)


@parametrize_likelihoods
@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e8)])
def test_likelihood_affine_response_gives_equivalent_fit(use, factor, offset):
    data = draw_sample(count=5)
    original, transformed = (
        fit_sample(sample, use=use)
        for sample in (data, data.replace_arrays(z=factor * data.z + offset))
    )
    np.testing.assert_allclose(transformed.coef[:, 1:] / factor, original.coef[:, 1:], atol=1e-6)
    np.testing.assert_allclose(transformed.se / factor, original.se, rtol=1e-5)


@parametrize_likelihoods
@pytest.mark.parametrize("model", ["linear", "spline"])
@pytest.mark.parametrize("kind", ["group", "baseline", "exact", "exact and uncensored"])
def test_likelihood_without_finite_maximum_fails_only_that_replicate(use, model, kind):
    data = draw_sample(count=3)
    if kind in ("group", "baseline"):
        group = np.arange(60) < 15
        data.x[1, 2], data.event[1, group] = group == (kind == "group"), False
    else:
        data.event[1] |= kind != "exact"
        data.z[1] = 1 + data.x[1, 1] - np.where(data.event[1], 0.0, data.t[1])
    assert get_failures(data, correction=use, model=model) == {2: NO_MAXIMUM}


@parametrize_likelihoods
def test_likelihood_fewer_events_than_coefficients_converges(use):
    data = draw_sample(smooth=False)
    data = data.replace_arrays(event=np.arange(60)[None] < 2)
    data.x[0, 1:, :2] = 0.0
    assert fit_sample(data, use=use).extras["converged"][0] == 1


@parametrize_likelihoods
def test_likelihood_spline_huge_penalty_matches_linear_slopes(use):
    data = draw_sample(n=4000)
    linear_fit, spline_fit = (
        fit_sample(data, use=use),
        fit_sample(data, correction=use, model="spline", smoothing=1e12),
    )
    np.testing.assert_allclose(
        spline_fit.coef, linear_fit.coef[:, 1:3], rtol=2e-3
    )  # 4 df in 2,700 events.
    np.testing.assert_allclose(spline_fit.se, linear_fit.se[:, 1:3], rtol=2e-3)


def test_tobit_spline_equals_smooth_of_conditional_means():
    data = draw_sample()
    fit = fit_sample(data, use="tobit_ss", smoothing=0.002)
    scale = fit.extras["scale"][0]
    u = (data.z - fit.fitted) / scale
    y = np.where(data.event, data.z, fit.fitted + scale * stats.norm.pdf(u) / stats.norm.sf(u))
    refit = fit_sample(replace(data, y=y), correction="oracle", model="spline", smoothing=0.002)
    np.testing.assert_allclose(refit.fitted, fit.fitted, atol=1e-7)


@parametrize_likelihoods
@pytest.mark.slow
def test_likelihood_covariate_dependent_censoring_intervals_cover(use):
    rng, data = np.random.default_rng(1), draw_sample(count=2000, n=200, smooth=False)
    y = 1 + data.x[:, 1] + DISTRIBUTIONS[use][0].rvs(size=data.z.shape, random_state=rng)
    c = 1.5 - data.x[:, 1] + rng.normal(size=y.shape)
    fit = fit_sample(data.replace_arrays(z=np.minimum(y, c), event=y <= c), use=use)
    coverage = (np.abs(fit.coef - [1, 1, 0]) < 1.96 * fit.se).mean(axis=0)
    np.testing.assert_allclose(coverage, 0.95, atol=0.02)  # Four Monte Carlo SEs.


def test_weibull_study_intercept_is_unbiased(tmp_path):
    design = {"error": "log(exponential(1))", "n": 400, "replicates": 100}
    summary = run_study(tmp_path, estimators=["weibull"], **design).set_index("measure")
    assert abs(summary[summary.term == "intercept"].value["bias"]) < 0.05  # Four SEs.
    assert summary.value["scale"] == pytest.approx(1, abs=0.03)
    assert summary.value["true_mse"] < 0.03  # The location would be off by 0.577² = 0.33.


@pytest.mark.parametrize("regressor", ["neighbors:KNeighborsRegressor", "tree:ExtraTreeRegressor"])
@pytest.mark.slow
def test_tobit_unweighted_or_interpolating_regressor_beats_mean(tmp_path, regressor):
    entry = {"correction": "tobit", "model": f"sklearn.{regressor}"}
    summary = run_study(tmp_path, estimators=[entry], replicates=3).set_index("measure")
    assert summary.value["true_mse"] < 2  # The mean alone has 4.


@pytest.mark.parametrize("keys", [{"use": "bj"}, {"correction": "weibull", "model": "network"}])
def test_information_se_without_likelihood_or_coefficients_is_rejected(keys):
    [(key, message)] = Estimator.from_keys(keys | {"se": "information"}).validate_keys()
    assert key == "se" and "needs a likelihood" in message
