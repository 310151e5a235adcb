"""Gehan's and the log-rank estimators, against R, linear programming and their definitions."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from support import DATA, build_context, draw_sample, fit_sample, run_study

import censorsim
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.kernels import rank_score

parametrize_rank_estimators = pytest.mark.parametrize("use", ["gehan", "logrank"])


def draw_skewed_sample(count, n, level, seed=0):
    """Return data with skewed errors of mean zero, and censoring that depends on two covariates."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4, n))
    x[:, 0], x[:, 1] = 1, x[:, 1] > 0
    y = x.sum(axis=1) - rng.gumbel(-np.euler_gamma, size=(count, n))
    limit = x[:, 1] - 0.5 * x[:, 2] + rng.normal(0, 2, (count, n))
    limit += np.quantile(y - limit, 1 - level)
    return Sample(("intercept", "a", "b", "c"), x, None, Response(np.minimum(y, limit), y <= limit))


def round_sample(data):
    return data.replace_arrays(x=data.x.round(), z=data.z.round())


def compute_gehan_loss(residual, event):
    return np.maximum(residual - residual[event, None], 0).sum()


def minimize_gehan_loss(x, z, event):
    """Return the minimum by the dual linear programme, with one variable for each pair."""
    i, j = np.nonzero(np.outer(event, np.ones(len(z))))
    result = linprog(z[i] - z[j], A_eq=x[:, j] - x[:, i], b_eq=np.zeros(len(x)), bounds=(0, 1))
    return -result.fun


def compute_score_and_influence(x, residual, event, is_logrank):
    """Return the score, and each row's influence on it."""
    score, influence = np.zeros(len(x)), np.zeros(x.shape)
    for i in np.flatnonzero(event):
        at_risk = residual >= residual[i]
        centred = (x - x[:, at_risk].mean(axis=1, keepdims=True)) * (is_logrank or at_risk.sum())
        score += centred[:, i]
        influence[:, i] += centred[:, i]
        influence -= centred * at_risk / at_risk.sum()
    return score, influence


def compute_kaplan_meier_mean(residual, event):
    event, survival, mean = event | (residual == residual.max()), 1.0, 0.0
    for value in np.unique(residual[event]):
        jump = survival * (event & (residual == value)).sum() / (residual >= value).sum()
        mean, survival = mean + jump * value, survival - jump
    return mean


@pytest.mark.parametrize("case", json.loads((DATA / "rank_expected.json").read_text()))
def test_gehan_real_data_matches_r(case):
    frame = pd.read_csv(DATA / case["data"]).dropna(subset=case["linear"])
    x, z = frame[case["linear"]].to_numpy().T, np.log(frame[case["time"]].to_numpy())
    event = frame[case["event"]].to_numpy() == case["event_value"]
    result = fit_sample(
        Sample(tuple(case["linear"]), x[None], None, Response(z[None], event[None])), use="gehan"
    )
    expected = case["gehan"]
    assert compute_gehan_loss(z - result.fitted[0], event) / len(z) ** 2 == pytest.approx(
        expected["loss"], 1e-9
    )
    np.testing.assert_allclose(result.coef[0], list(expected["estimate"].values()), atol=1e-3)


DESIGNS = {
    "plain": draw_skewed_sample(5, 40, 0.3),
    "few rows": draw_skewed_sample(20, 10, 0.1),
    "ties": round_sample(draw_skewed_sample(5, 50, 0.3)),
    "98% censored": draw_skewed_sample(3, 600, 0.98),
    "outliers": draw_skewed_sample(5, 40, 0.3).replace_arrays(
        z=np.random.default_rng(0).standard_cauchy((5, 40)) ** 3
    ),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.slow
def test_gehan_loss_equals_linear_programming_minimum(design):
    data = DESIGNS[design]
    result = fit_sample(data, use="gehan", rounding="ignore")
    for x, z, event, fitted in zip(data.x, data.z, data.event, result.fitted, strict=True):
        assert compute_gehan_loss(z - fitted, event) == pytest.approx(
            minimize_gehan_loss(x[1:], z, event), 1e-8
        )


def test_logrank_score_at_estimate_is_near_zero():
    """It has no exact root: it jumps by about one row's x when the largest residuals swap."""
    data = draw_skewed_sample(10, 300, 0.4)
    for use, is_small in (("logrank", True), ("gehan", False)):
        residuals, sizes = data.z - fit_sample(data, use=use).fitted, []
        for x, residual, event in zip(data.x, residuals, data.event, strict=True):
            score = compute_score_and_influence(x[1:], residual, event, True)[0]
            sizes.append(np.abs(score / np.ptp(x[1:], axis=1)).max())
        assert (max(sizes) < 1) == is_small


@parametrize_rank_estimators
@pytest.mark.parametrize("design", ["plain", "ties"])
def test_rank_intercept_equals_kaplan_meier_mean_of_residuals(use, design):
    data = DESIGNS[design]
    for residual, event in zip(
        data.z - fit_sample(data, use=use, rounding="ignore").fitted, data.event, strict=True
    ):
        if use == "gehan" or design == "plain":  # An averaged cycle can stop just beside a tie.
            assert compute_kaplan_meier_mean(residual.round(7), event) == pytest.approx(0, abs=1e-6)
        assert abs(compute_kaplan_meier_mean(residual.round(7), event)) < 0.05


@pytest.mark.parametrize("is_logrank", [False, True])
@pytest.mark.parametrize(("n", "digits"), [(40, 0), (1500, 9)])  # The second needs merging.
def test_rank_score_slope_and_influence_match_definitions(is_logrank, n, digits):
    data = draw_skewed_sample(1, n, 0.8 if digits else 0.3)
    x, residual, event = data.x[0, 1:].round(digits), data.z[0].round(digits), data.event[0]
    slope, influence = np.zeros((1, 4, 3)), np.zeros((1, 3, n))
    arguments = x[None], residual[None], data.event, is_logrank, np.array([True])
    rank_score.compute_slope_and_influence(
        *arguments, residual.argsort().view(np.uintp)[None], np.full(1, 9.0), slope, influence
    )
    np.testing.assert_allclose(
        influence[0], compute_score_and_influence(x, residual, event, is_logrank)[1], atol=1e-7
    )
    step = 9 * rank_score.compute_bandwidth.py_func(x[1], event.sum())
    up, down = (
        np.append(
            compute_score_and_influence(x, shifted, event, is_logrank)[0],
            compute_kaplan_meier_mean(shifted, event),
        )
        for shifted in (residual - step * x[1], residual + step * x[1])
    )
    np.testing.assert_allclose(slope[0, :, 1], (up - down) / (2 * step), atol=1e-7)


@parametrize_rank_estimators
@pytest.mark.slow
def test_rank_intervals_cover(use):
    result = fit_sample(draw_skewed_sample(2000, 200, 0.4), use=use)
    coverage = (np.abs(result.coef - 1) < 1.96 * result.se).mean(axis=0)
    np.testing.assert_allclose(coverage, 0.95, atol=0.02)  # Four Monte Carlo SEs.


@parametrize_rank_estimators
def test_rank_group_without_events_fails(use):
    data = draw_skewed_sample(2, 60, 0.3)
    data.event[1] &= data.x[1, 1] == 0
    result, failures = estimate(Estimator.from_keys(use), data, build_context(data))
    assert list(failures) == [2] and "among the events" in failures[2].reason
    assert np.isnan(result.coef[1]).all() and np.isfinite(result.se[0]).all()


@parametrize_rank_estimators
def test_rank_rescaled_data_without_intercept_gives_equivalent_slopes(use):
    data = draw_sample(count=3)
    original = fit_sample(data, use=use)
    rescaled = data.replace_arrays(
        columns=("a", "b"), x=1e6 + 1e3 * data.x[:, 1:], z=1e-4 * data.z + 5
    )
    result, units = fit_sample(rescaled, use=use), np.array([1e7, 1e7, 1e4])
    np.testing.assert_allclose(result.coef * units, original.coef[:, 1:], rtol=1e-5)
    np.testing.assert_allclose(result.se * units, original.se[:, 1:], rtol=1e-4)


@parametrize_rank_estimators
def test_rank_exact_line_and_intercept_only_match_closed_forms(use):
    data = draw_sample(smooth=False, limit=1000)
    exact_fit = fit_sample(data.replace_arrays(z=data.x.sum(axis=1)), use=use)
    np.testing.assert_allclose(exact_fit.coef, 1)
    intercept_fit = fit_sample(replace(data, columns=("intercept",), x=data.x[:, :1]), use=use)
    assert intercept_fit.coef[0, 0] == pytest.approx(data.z.mean())
    assert intercept_fit.se[0, 0] == pytest.approx(data.z.std(ddof=1) / np.sqrt(59))


@pytest.mark.slow
def test_rank_study_intercept_is_unbiased_for_mean(tmp_path):
    bootstrapped = {"name": "booted", "use": "gehan", "se": "bootstrap", "resamples": 50}
    estimators = ["gehan", bootstrapped, {"use": "logrank", "se": "none"}]
    summary = run_study(tmp_path, n=100, error="normal(5, 1)", estimators=estimators, test_rows=20)
    values = summary.set_index(["measure", "term", "estimator"]).value.sort_index()
    assert values["bias", "intercept"].abs().max() < 0.2  # Four SEs.
    se = values["model_se", "x1"]
    assert se["booted"] == pytest.approx(se["gehan"], rel=0.15)


@pytest.mark.slow
def test_rank_factor_with_100_levels_recovers_slope():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=2000), np.arange(2000) % 100
    y, limit = x + rng.normal(size=2000), rng.normal(2, 1, 2000)
    frame = pd.DataFrame({"z": np.minimum(y, limit), "e": y <= limit, "x": x})
    frame["site"] = [f"s{k}" for k in site]
    options = {"time": "z", "event": "e", "linear": "x,site", "estimators": "gehan,logrank"}
    result = censorsim.fit(frame, **options)
    slope = result.query("term == 'x'")
    assert len(slope) == 2 and ((slope.estimate - 1).abs() < 4 * slope.se).all()
    assert result.se.notna().all() and (result.fits.cv_concordance > 0.7).all()


@pytest.mark.parametrize("use", ["gehan", "logrank", "bj"])
@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.slow
def test_flat_score_gives_no_se_in_any_unit(use, columns):
    full_sample, standard_errors = draw_skewed_sample(2000, 9, 0.4), []
    for unit in (1.0, 2.0**-40):
        x = full_sample.x[:, [0, 2, 3, 1][:columns]]
        data = Sample(
            full_sample.columns[:columns],
            x,
            None,
            Response(unit * full_sample.z, full_sample.event),
        )
        standard_errors.append(estimate(Estimator.from_keys(use), data)[0].se / unit)
    assert np.nanmax(standard_errors[0]) < 1e9
    assert np.isfinite(standard_errors[0]).mean() > 0.4
    assert (
        np.isclose(*standard_errors, equal_nan=True).mean() > 0.98
    )  # Gehan's minimum need not be unique.
