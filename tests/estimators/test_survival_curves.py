"""The log-rank test and the Kaplan–Meier estimands, against R, arithmetic and their definitions."""

import itertools
import json
import pickle

import calibration
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from support import DATA, run_study, write_study

import censorsim
from censorsim.cli import commands
from censorsim.components.estimands import EstimandDefinition
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import InputError
from censorsim.estimators.fitting import estimate
from censorsim.estimators.logrank_test import compute_logrank_statistics
from censorsim.estimators.time_order import compute_time_order

EXPECTED = json.loads((DATA / "survival_curves_expected.json").read_text())
TRIAL = {
    "log": True,
    "covariates": {"trt": "i % 2", "site": "i % 3"},
    "beta": {"intercept": 2, "trt": 0.5},
    "error": "log(exponential(1))",
    "censoring": {"time": "uniform(0, 40)"},
}


def build_sample(z, event, **columns):
    z, event, *values = np.atleast_2d(z, event, *columns.values())
    return Sample(tuple(columns), np.stack(values, axis=1), None, Response(z, event))


def read_veteran(unit):
    rows = pd.read_csv(DATA / "veteran.csv")
    z = np.log(np.ceil(rows.time / unit))
    return build_sample(z, rows.status, trt=rows.trt - 1, cell=rows.cell, prior=rows.prior)


def build_tied_sample():
    """Tied events, an event tied with a censored row, tied censored rows, and a last lone event."""
    time, event = [3, 1, 4, 2, 1, 3, 2, 2], [0, 1, 1, 1, 0, 0, 1, 1]
    return build_sample(time, event, g=[1, 1, 0, 1, 0, 0, 0, 1])


def draw_tied_sample(seed, count=5, n=40, group_count=3):
    rng = np.random.default_rng(seed)
    z, group, site = (rng.integers(high, size=(count, n)) for high in (12, group_count, 3))
    return build_sample(z + 1, rng.random((count, n)) < 0.7, g=group / 2, site=site - 1.5)


def build_test(**keys):
    return Estimator.from_keys({"use": "logrank_test"} | keys)


def compute_p(data, **keys):
    return estimate(build_test(**keys), data)[0].extras["p"][:, 0]


def build_kaplan_meier(time, contrast=None, is_log=False, **keys):
    """Return the estimator whose terms are `rmst` and `survival` at `time`."""
    kinds = ("rmst", "survival")
    definitions = {kind: EstimandDefinition(**{kind: time}, contrast=contrast) for kind in kinds}
    estimator = Estimator.from_keys({"use": "kaplan_meier"} | keys)
    estimator = estimator.bind_study(definitions, 0.95, is_log)
    return estimator.bind_estimand_times(dict.fromkeys(kinds, time))


def compute_reference_p(z, event, group, site, rho, gamma):
    """The weighted, stratified test, from its definition."""
    members = group == np.unique(group)[:, None]
    score, covariance = np.zeros(len(members)), np.zeros((len(members),) * 2)
    for stratum in site == np.unique(site)[:, None]:
        survival = 1.0
        for time in np.unique(z[stratum & event]):
            at_risk = (members & stratum & (z >= time)).sum(axis=1)
            observed = (members & stratum & event & (z == time)).sum(axis=1)
            n, d, weight = at_risk.sum(), observed.sum(), survival**rho * (1 - survival) ** gamma
            score += weight * (observed - d * at_risk / n)
            multinomial = np.diag(at_risk / n) - np.outer(at_risk, at_risk) / n**2
            covariance += weight**2 * d * (n - d) / max(n - 1, 1) * multinomial
            survival *= 1 - d / n
    chi_square = score @ np.linalg.pinv(covariance, rtol=1e-10) @ score
    return stats.chi2.sf(chi_square, np.linalg.matrix_rank(covariance, rtol=1e-10))


@pytest.mark.parametrize("case", EXPECTED["tests"])
def test_logrank_test_matches_survdiff(case):
    keys = {key: case[key] for key in ("group", "rho", "strata") if case[key]}
    data = read_veteran(case["unit"])
    statistics = compute_logrank_statistics(build_test(**keys), data)
    actual = [statistics.chi_square[0], statistics.score[0], compute_p(data, **keys)[0]]
    np.testing.assert_allclose(actual, [case["chi_square"], case["score"], case["p"]], rtol=1e-9)


@pytest.mark.parametrize("case", EXPECTED["curves"])
def test_kaplan_meier_matches_survfit(case):
    contrast = "trt" if len(case["rmst"]) == 2 else None
    estimator = build_kaplan_meier(case["time"], contrast, is_log=True)
    fit = estimate(estimator, read_veteran(case["unit"]))[0]
    arms, se = (np.array([case[f"rmst{end}"], case[f"survival{end}"]]) for end in ("", "_se"))
    np.testing.assert_allclose(fit.coef[0], arms @ ([-1, 1] if contrast else [1]), rtol=1e-8)
    np.testing.assert_allclose(fit.se[0], np.linalg.norm(se, axis=1), rtol=1e-9)


def test_logrank_test_with_every_kind_of_tie_matches_arithmetic(monkeypatch):
    # (n, n1, d, d1) is (8, 4, 1, 1) at time 1, (6, 3, 3, 2) at time 2, and (1, 0, 1, 0) at time 4.
    score, variance = (1 - 4 / 8) + (2 - 3 * 3 / 6), 1 / 4 + 3 * (3 / 5) / 4
    data, statistic = build_tied_sample(), score / variance**0.5
    monkeypatch.setattr("censorsim.estimators.logrank_test.MIN_GROUP_SIZE", 1)
    assert compute_p(data) == pytest.approx(2 * stats.norm.sf(statistic))
    assert compute_p(data, alternative="greater") == pytest.approx(stats.norm.sf(statistic))
    assert compute_p(data, alternative="less") == pytest.approx(stats.norm.cdf(statistic))
    # With gamma = 1, time 1 has weight 0, so time 2 alone decides.
    assert compute_p(data, gamma=1) == pytest.approx(stats.chi2.sf(0.5**2 / 0.45, 1))


def test_kaplan_meier_with_every_kind_of_tie_matches_arithmetic():
    # S is 7/8 from time 1, 7/16 from time 2, and 0 from time 4.
    first, second = 1 / (8 * 7), 3 / (6 * 3)
    fit = estimate(build_kaplan_meier(3), build_tied_sample())[0]
    np.testing.assert_allclose(fit.coef[0], [1 + 7 / 8 + 7 / 16, 7 / 16])
    variances = first * (21 / 16) ** 2 + second * (7 / 16) ** 2, (7 / 16) ** 2 * (first + second)
    np.testing.assert_allclose(fit.se[0] ** 2, variances)
    fit = estimate(build_kaplan_meier(9), build_tied_sample())[0]
    np.testing.assert_allclose(fit.coef[0], [1 + 7 / 8 + 2 * 7 / 16, 0])


@pytest.mark.parametrize("seed", range(12))
def test_logrank_test_on_random_ties_matches_definition(seed, monkeypatch):
    monkeypatch.setattr("censorsim.estimators.logrank_test.MIN_GROUP_SIZE", 1)
    data = draw_tied_sample(seed, n=12 + 5 * seed, group_count=2 + seed % 4)
    rho, gamma = [(0, 0), (1, 1), (0.5, 2)][seed % 3]
    rows = zip(data.z, data.event, data.x[:, 0], data.x[:, 1], strict=True)
    expected = [compute_reference_p(*replicate, rho, gamma) for replicate in rows]
    np.testing.assert_allclose(compute_p(data, rho=rho, gamma=gamma, strata="site"), expected)


@pytest.mark.parametrize("estimator", [build_test(strata="site"), build_kaplan_meier(6, "g")])
def test_estimate_is_independent_of_batch_and_row_order(estimator):
    data = draw_tied_sample(0)
    data.x[0, 0] = data.x[0, 0] > 0  # This replicate has two groups, and the others three.
    batch = pickle.loads(pickle.dumps(estimate(estimator, data)[0]))
    for index in range(5):
        single = estimate(estimator, data.take([index]).take_rows(np.arange(40)[::-1]))[0]
        for name in single.extras.keys() - {"warning"}:
            np.testing.assert_array_equal(single.extras[name][0], batch.extras[name][index])


@pytest.mark.parametrize("n", [1, 2, 63, 64, 65, 5000])
def test_compute_time_order_sorts_values_that_differ_in_the_last_bits(n):
    rng = np.random.default_rng(n)
    z = rng.choice([-np.inf, -1, 0, 1, np.inf], (3, n)) * (1 + 2e-16 * rng.integers(n, size=n))
    ascending, order = compute_time_order(build_sample(z, z > 0, g=z > 0))
    np.testing.assert_array_equal(ascending, np.sort(z))
    np.testing.assert_array_equal(np.take_along_axis(z, order.view(np.intp), axis=1), ascending)
    np.testing.assert_array_equal(np.sort(order), np.tile(np.arange(n), (3, 1)))


def test_logrank_test_ties_times_that_differ_by_rounding_error():
    data = draw_tied_sample(1)
    noisy = data.replace_arrays(z=data.z + 1e-14 * np.random.default_rng(0).random(data.z.shape))
    np.testing.assert_array_equal(compute_p(noisy), compute_p(data))


def test_logrank_test_without_a_comparison_fails_only_that_replicate():
    data = draw_tied_sample(2)
    data.event[1], data.x[3, 0] = False, 1
    reasons = {key: failure.reason for key, failure in estimate(build_test(), data)[1].items()}
    assert reasons == {2: "no events", 4: "no weighted event time has two groups at risk"}


@pytest.mark.parametrize("alternative", ["two_sided", "less", "greater"])
@pytest.mark.parametrize("strata", [None, "site"])
def test_logrank_test_small_group_matches_enumerated_permutations(alternative, strata, monkeypatch):
    monkeypatch.setattr("censorsim.estimators.permutation.STOPPING_COUNT", 5000)
    rows, keys = np.arange(12), {"alternative": alternative, "strata": strata}
    pairs = [pair for pair in itertools.combinations(rows, 2) if not strata or sum(pair) % 2 == 1]
    groups = np.array([np.isin(rows, pair) for pair in pairs])
    z, event, site = (np.tile(row, (len(pairs), 1)) for row in (rows // 2, rows % 5 < 4, rows % 2))
    data = build_sample(z, event, g=groups, site=site)
    chi_square, _, score, _ = compute_logrank_statistics(build_test(**keys), data)
    signs = {"two_sided": 1, "less": -np.sign(score), "greater": np.sign(score)}
    statistics = signs[alternative] * chi_square
    for index in (0, 2, 20):
        expected = np.mean(statistics >= statistics[index] - 1e-9)
        actual = compute_p(data.take([index]), **keys)
        assert actual == pytest.approx(expected, abs=0.02)
        assert compute_p(data.take([index]).take_rows(rows[::-1]), **keys) == actual


@pytest.mark.parametrize("event_count", [0, 3, 10])
def test_kaplan_meier_survival_interval_without_censoring_is_wilsons(event_count):
    time = np.where(np.arange(10) < event_count, 1, 3)
    fit, failures = estimate(build_kaplan_meier(2), build_sample(time, time == 1, g=time))
    expected = stats.binomtest(10 - event_count, 10).proportion_ci(method="wilson")
    lower, upper = fit.extras["lower"][0], fit.extras["upper"][0]
    assert not failures
    assert (lower[1], upper[1]) == pytest.approx(expected)
    assert 0 < lower[0] < upper[0] < 2 + 1e-12


def test_kaplan_meier_rmst_of_negative_values_is_the_restricted_mean():
    y = np.random.default_rng(0).normal(size=30)
    fit = estimate(build_kaplan_meier(-0.2), build_sample(y, y < 9, g=y))[0]
    assert fit.coef[0, 0] == pytest.approx(np.minimum(y, -0.2).mean())
    assert fit.se[0, 0] == pytest.approx(np.minimum(y, -0.2).std() / 30**0.5)
    assert fit.extras["lower"][0, 0] < fit.coef[0, 0] < fit.extras["upper"][0, 0] < -0.2


def test_kaplan_meier_past_follow_up_gives_no_estimate():
    data = build_tied_sample()  # The last row of arm 1 is censored at time 3.
    assert np.isfinite(estimate(build_kaplan_meier(3, "g"), data)[0].coef).all()
    assert "is empty at or before" in estimate(build_kaplan_meier(3.001, "g"), data)[1][1].reason
    estimator = build_kaplan_meier(3, "g").bind_estimand_times({"rmst": 3, "survival": 3.5})
    fit, failures = estimate(estimator, data)
    assert not failures
    assert np.isnan(fit.coef[0]).tolist() == [False, True]
    assert "no estimate of survival" in fit.extras["warning"][0]


def test_kaplan_meier_bootstrap_se_is_near_greenwoods():
    data = read_veteran(1)
    greenwood, bootstrap = (
        estimate(build_kaplan_meier(100, "trt", True, **keys), data)[0].se
        for keys in ({}, {"se": "bootstrap", "resamples": 2000})
    )
    np.testing.assert_allclose(bootstrap, greenwood, rtol=4 / 4000**0.5)  # Four SEs of an SD.


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({}, {"group": "trx"}, "'trx' is not a covariate or an auxiliary variable.*trt"),
        ({}, {"strata": "trt", "group": "trt"}, "also in `strata`"),
        ({}, {"rho": -1}, "at least zero"),
        ({}, {"se": "bootstrap"}, "only a p-value"),
        ({}, {"truth": "limit"}, "only a p-value"),
        ({}, {"group": "site", "alternative": "less"}, "needs two groups"),
        ({"covariates": {"trt": "normal(0, 1)"}}, {}, "'trt', which has .* distinct values"),
        ({"covariates": None, "beta": {"intercept": 2}}, {}, "needs a `group`"),
        ({}, {"use": "kaplan_meier"}, "needs an `rmst` or `survival`"),
    ],
)
def test_run_with_invalid_keys_names_the_cause(tmp_path, changes, keys, message):
    with pytest.raises(InputError, match=message):
        run_study(tmp_path, **TRIAL | changes, estimators=[{"use": "logrank_test"} | keys])


def test_run_with_auxiliary_group_equals_that_with_the_covariate(tmp_path):
    estimators = [{"use": "logrank_test", "name": name, "group": name} for name in ("trt", "arm")]
    tables = [{"measures": ["power"], "terms": ["arm"]}]
    keys = {"auxiliary": {"arm": "10 + trt"}, "estimators": estimators, "tables": tables}
    power = run_study(tmp_path, **TRIAL, **keys).query("measure == 'power'")
    assert power.term.tolist() == ["trt", "arm"]
    assert 0 < power.value.iloc[0] == power.value.iloc[1] < 1


@pytest.mark.slow
def test_report_without_a_regression_has_only_applicable_parts(tmp_path):
    estimators = [{"use": "logrank_test", "alternative": "less"}, "kaplan_meier"]
    estimands = {"gain": {"rmst": 6, "contrast": "trt"}}
    keys = {"estimators": estimators, "estimands": estimands, "confidence": "97.5%"}
    censorsim.run(write_study(tmp_path, **TRIAL, **keys), tmp_path / "out", jobs=1)
    assert CliRunner().invoke(commands, ["report", str(tmp_path / "out")]).exit_code == 0
    tables = (tmp_path / "out" / "tables.md").read_text()
    titles = [line[3:] for line in tables.splitlines() if line.startswith("## ")]
    assert titles == ["Tests: trt", "Estimands: gain", "More on the estimands: gain"]
    assert "reject at the 2.5% level" in tables
    assert "A dash" not in tables
    report = (tmp_path / "out" / "report.html").read_text()
    assert "Greenwood" in report
    assert "coefficient of trt" not in report
    assert list((tmp_path / "out").rglob("lollipop_power_1.*"))


@pytest.mark.parametrize("use", ["logrank_test", "kaplan_meier"])
def test_fit_and_regressor_reject_estimator_by_name(use):
    from censorsim.sklearn import CensoredRegressor

    rows = pd.read_csv(DATA / "veteran.csv")
    with pytest.raises(InputError, match=f"{use}.*simulations only"):
        censorsim.fit(rows, time="time", event="status", linear="trt", estimators=[use])
    y = np.rec.fromarrays([rows.status == 1, rows.time])
    with pytest.raises(ValueError, match=f"{use}.*simulations only"):
        CensoredRegressor(use=use).fit(rows[["trt"]], y)


@pytest.mark.parametrize("use", ["logrank_test", "kaplan_meier"])
@pytest.mark.parametrize("design", ["ordinary", "whole_days_4"])
def test_calibration_with_20_rows_meets_targets(use, design):
    cell = calibration.CalibrationCell(design, 20, "normal", use)
    table = pd.DataFrame(calibration.run_cell(cell, 1500))
    assert table.assumptions.all()
    assert (table.reported > 0.8).all()
    assert not calibration.find_misses(table).any()
