"""`cox`, `logrank_test` and `kaplan_meier` under delayed entry, clusters and frequency weights."""

import json

import calibration
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import DATA, fit_sample

from censorsim.components.estimands import EstimandDefinition
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.estimators.linear import Basis
from censorsim.estimators.logrank_test import compute_logrank_statistics
from censorsim.estimators.schoenfeld import check_proportional_hazards, compute_clustered_test
from censorsim.estimators.survival_curve import compute_survival_curve
from censorsim.estimators.survival_estimands import summarize_curves

EXPECTED = json.loads((DATA / "risk_sets_expected.json").read_text())
with_each_cox_case = pytest.mark.parametrize(
    "case", EXPECTED["cox"], ids=lambda c: "-".join([c["ties"], c["weights"], *c["strata"]])
)
with_each_curve = pytest.mark.parametrize("case", EXPECTED["curves"], ids=lambda c: c["weights"])


def build_sample(z, event, columns=None, **arrays):
    columns = columns or {}
    x = np.array([np.ones(len(z)), *columns.values()], float)[None]
    arrays = {name: np.array([array]) for name, array in arrays.items() if array is not None}
    response = Response(np.array([z]), np.array([event]), **arrays)
    return Sample(("intercept", *columns), x, None, response)


def read_heart(weights="none", strata=(), is_clustered=False):
    rows = pd.read_csv(DATA / "heart.csv")
    columns = dict(rows[["age", "year", "transplant", *strata]])
    cluster = pd.factorize(rows.id)[0] if is_clustered else None
    arrays = {"entry": rows.start, "weights": rows.get(weights), "cluster": cluster}
    return build_sample(rows.stop, rows.event, columns, **arrays)


def draw_tied_sample(seed, is_clustered, row_count=60, max_weight=4):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 6, row_count) * (rng.random(row_count) < 0.6)
    columns = {"arm": rng.integers(0, 2, row_count), "x": rng.normal(size=row_count)}
    return build_sample(
        entry + rng.integers(1, 9, row_count),
        rng.random(row_count) < 0.7,
        columns | {"site": rng.integers(0, 3, row_count)},
        entry=entry,
        weights=rng.integers(1, max_weight + 1, row_count),
        cluster=rng.permutation(row_count) % 15 if is_clustered else None,
    )


def expand_rows(data):
    rows = np.repeat(np.arange(data.z.size), data.response.weights[0].astype(int))
    return data.take_rows(rows).replace_arrays(weights=None)


def build_curve_estimator(time, contrast=None):
    estimands = {
        kind: EstimandDefinition(**{kind: str(time)}, contrast=contrast)
        for kind in ("survival", "rmst")
    }
    estimator = Estimator.from_keys("kaplan_meier").bind_study(estimands, 0.95)
    return estimator.bind_estimand_times(dict.fromkeys(estimands, time))


def assert_same_results(estimator, data, other, rtol=1e-9):
    (fit, failures), (expected, _) = estimate(estimator, data), estimate(estimator, other)
    assert not failures
    actual_values, expected_values = (
        {"coef": f.coef, "se": f.se} | f.extras for f in (fit, expected)
    )
    for name in expected_values.keys() - {"iterations"}:
        if expected_values[name] is not None:
            assert np.isfinite(actual_values[name]).all()
            np.testing.assert_allclose(
                actual_values[name], expected_values[name], rtol, err_msg=name
            )


@with_each_cox_case
@pytest.mark.parametrize("se", ["information", "sandwich"])
def test_cox_entry_and_weights_match_r(case, se):
    data = read_heart(case["weights"], case["strata"])
    fit = fit_sample(data, use="cox", ties=case["ties"], strata=case["strata"] or None, se=se)
    np.testing.assert_allclose(fit.coef[0], case["coef"], rtol=1e-6)
    np.testing.assert_allclose(fit.se[0], case[se], rtol=1e-6)
    assert fit.extras["loglik"][0] == pytest.approx(case["loglik"], abs=1e-6)


@with_each_cox_case
def test_cox_plain_clustered_se_matches_r(case):
    data = read_heart(case["weights"], case["strata"], is_clustered=True)
    keys = {"use": "cox", "ties": case["ties"], "strata": case["strata"] or None}
    np.testing.assert_allclose(
        fit_sample(data, **keys, se="sandwich").se[0], case["clustered"], 1e-6
    )
    default = fit_sample(data, **keys)
    assert (default.se[0] > case["clustered"]).all()
    assert ((default.extras["t_df"] > 10) & (default.extras["t_df"] < 103)).all()


@pytest.mark.parametrize("case", [c for c in EXPECTED["cox"] if c["weights"] != "fractional"])
def test_check_proportional_hazards_entry_and_weights_match_r(case):
    data = read_heart(case["weights"], case["strata"])
    keys = {"use": "cox", "ties": case["ties"], "strata": case["strata"] or None}
    check = check_proportional_hazards(Estimator.from_keys(keys), data, np.array(case["coef"]))
    np.testing.assert_allclose([*check.term_tests.values(), check.global_test], case["tests"], 1e-6)


def test_check_proportional_hazards_copies_within_clusters_add_no_evidence():
    data, estimator = (
        read_heart(is_clustered=True),
        Estimator.from_keys("cox").replace_keys(ties="breslow"),
    )
    coef = estimate(estimator, data)[0].coef[0]
    copied = data.take_rows(np.arange(data.z.size).repeat(3))
    tests = [check_proportional_hazards(estimator, d, coef).global_test for d in (data, copied)]
    np.testing.assert_allclose(*tests, rtol=1e-8)


def test_compute_clustered_test_degrees_of_freedom_follow_leverages():
    scores, cluster = np.random.default_rng(0).normal(size=(1, 12)), np.arange(12)[None] // 2
    # The clusters' leverages are 1/2 and five of 1/10, so the degrees of freedom are 1/0.3.
    working_model = Basis.from_columns(np.ones((1, 1, 12)), np.where(cluster == 0, 5.0, 1.0))
    test = compute_clustered_test(scores, cluster, working_model)
    t = stats.ttest_1samp(scores.reshape(6, 2).sum(axis=1), 0).statistic
    assert test == pytest.approx((t**2, 1, 2 * stats.t.sf(abs(t), 1 / 0.3)))


@pytest.mark.slow
def test_check_proportional_hazards_few_clusters_has_nominal_size():
    cell = calibration.CalibrationCell("clusters_20", 160, "extreme value", "cox")
    data, _ = calibration.draw_sample(cell, 1500, False, np.random.default_rng(0))
    estimator = Estimator.from_keys("cox")
    checks = (
        check_proportional_hazards(estimator, data.take([index]), coef)
        for index, coef in enumerate(estimate(estimator, data)[0].coef)
    )
    p_values = [[test.p_value for test in (*c.term_tests.values(), c.global_test)] for c in checks]
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"use": "cox", "strata": "site"},
        {"use": "cox", "se": "robust"},
        {"use": "cox", "ties": "breslow", "se": "robust"},
        {"use": "logrank_test", "strata": "site", "rho": 1},
        {"use": "logrank_test", "group": "site"},
        None,
    ],
    ids=str,
)
def test_estimators_whole_weights_equal_expanded_rows(keys, is_clustered, seed):
    data = draw_tied_sample(seed, is_clustered)
    estimator = Estimator.from_keys(keys) if keys else build_curve_estimator(6, "arm")
    assert_same_results(estimator, data, expand_rows(data))


def test_cox_large_weights_equal_expanded_rows():
    data = draw_tied_sample(0, False, max_weight=2000)
    assert_same_results(Estimator.from_keys("cox"), data, expand_rows(data), rtol=1e-7)


def test_cox_weights_beyond_memory_converge_to_a_limit():
    data = draw_tied_sample(0, False)
    samples = (data.replace_arrays(weights=data.response.weights * f) for f in (1e7, 1e15))
    np.testing.assert_allclose(*(fit_sample(s, use="cox").coef for s in samples), rtol=1e-5)


def test_cox_efron_fractional_weights_are_continuous():
    data = draw_tied_sample(0, False)
    nearby = data.replace_arrays(weights=data.response.weights * (1 + 1e-9))
    assert_same_results(Estimator.from_keys("cox"), nearby, data, rtol=1e-6)


@pytest.mark.parametrize("keys", [{"use": "cox"}, {"use": "logrank_test", "rho": 1}], ids=str)
def test_estimators_rows_split_at_a_time_give_same_result(keys):
    data = draw_tied_sample(1, False)
    z, entry = data.z[0], data.response.entry[0]
    late = np.flatnonzero((entry < 5) & (z > 5))
    split = data.take_rows(np.r_[np.arange(len(z)), late])
    split.z[0, late], split.event[0, late], split.response.entry[0, len(z) :] = 5, False, 5
    assert_same_results(Estimator.from_keys(keys), split, data)


def test_logrank_test_entry_matches_r():
    estimator = Estimator.from_keys(
        {"use": "logrank_test", "group": "transplant", "strata": "surgery"}
    )
    statistics = compute_logrank_statistics(estimator, read_heart(strata=["surgery"]))
    assert statistics.chi_square[0] == pytest.approx(EXPECTED["logrank"], rel=1e-6)


def test_logrank_test_residuals_equal_definition():
    data = draw_tied_sample(2, True)
    estimator = Estimator.from_keys({"use": "logrank_test", "group": "site"})
    z, event, entry, weights = (
        getattr(data.response, n)[0] for n in ("z", "event", "entry", "weights")
    )
    members, expected = data.get_variable("site") == np.array([[1], [2]]), 0
    for time in np.unique(z[event]):
        at_risk, observed = weights * (entry < time) * (time <= z), weights * event * (z == time)
        centred = members - np.average(members, axis=1, weights=at_risk)[:, None]
        expected += centred * (observed - at_risk * observed.sum() / at_risk.sum())
    residuals = compute_logrank_statistics(estimator, data).residuals[0]
    np.testing.assert_allclose(residuals, expected, atol=1e-12)


def test_logrank_test_rows_at_risk_with_one_group_have_zero_residuals():
    # Rows 40 to 59 enter after group 0 has left. Rounding error would make their clusters count.
    rows = np.arange(60)
    is_late = rows >= 40
    columns, entry = {"arm": is_late | (rows % 2 == 0)}, np.where(is_late, 40.5, 0)
    data = build_sample(rows + 1, rows % 5 > 0, columns, entry=entry, cluster=rows // 2)
    residuals = compute_logrank_statistics(Estimator.from_keys("logrank_test"), data).residuals
    assert residuals[0, 0, ~is_late].any() and not residuals[0, 0, is_late].any()


def test_logrank_test_small_weighted_group_equals_expanded_rows():
    data = draw_tied_sample(0, False)
    data.x[0, 1], data.response.weights[0, :2] = np.arange(60) < 2, 2
    assert_same_results(Estimator.from_keys("logrank_test"), data, expand_rows(data))


def test_logrank_test_few_clusters_permutes_whole_clusters():
    cluster = np.arange(60) // 10
    data = build_sample(np.arange(1, 61), np.ones(60), {"arm": cluster == 0}, cluster=cluster)
    p_value = fit_sample(data, use="logrank_test").extras["p"][0, 0]
    assert p_value == pytest.approx(1 / 6, abs=0.065)  # Three Monte Carlo SEs.


@with_each_curve
def test_compute_survival_curve_entry_and_weights_match_r(case):
    arrays = read_heart(case["weights"]).response.get_arrays()
    curve = compute_survival_curve(**{name: array[0] for name, array in arrays.items()})
    np.testing.assert_allclose(curve.times[curve.event_counts > 0], case["times"])
    np.testing.assert_allclose(curve.survival[curve.event_counts > 0], case["curve"], rtol=1e-6)


def test_compute_survival_curve_early_zero_starts_after_gap():
    z, entry = np.array([1.0, 4, 5, 6]), np.array([0.0, 2, 2, 3])
    curve = compute_survival_curve(z, np.array([True, True, True, False]), entry)
    assert curve.start == 2 and curve.is_used.tolist() == [False, True, True, True]
    np.testing.assert_allclose(curve.survival, [2 / 3, 1 / 3, 1 / 3])


@with_each_curve
def test_kaplan_meier_entry_weights_and_clusters_match_r(case):
    estimator = build_curve_estimator(365)
    fit, _ = estimate(estimator, read_heart(case["weights"]))
    np.testing.assert_allclose([fit.coef[0], fit.se[0]], [case["estimates"], case["se"]], 1e-6)
    clustered = read_heart(case["weights"], is_clustered=True)
    fit, _ = estimate(estimator.replace_keys(se="sandwich"), clustered)
    assert fit.se[0, 0] == pytest.approx(case["clustered_se"], rel=1e-6)


def test_kaplan_meier_influence_equals_derivative_by_weight():
    data, estimands = draw_tied_sample(0, True), build_curve_estimator(6.5).survival_estimands
    weights = data.response.weights * (1 + 1e-6 * np.eye(60))
    perturbed = data.take(np.zeros(60, int)).replace_arrays(weights=weights)
    summaries, changed = (summarize_curves(d, estimands, False) for d in (data, perturbed))
    for name, (summary, _) in summaries.items():
        derivative = (changed[name][0].estimate - summary.estimate) / 1e-6
        np.testing.assert_allclose(summary.influence, derivative, atol=1e-7)


@pytest.mark.parametrize(
    ("first_event", "later_entry", "has_estimate"),
    [(True, 2, False), (False, 2, False), (True, 1, False), (False, 1, True), (True, 0.5, True)],
)
def test_kaplan_meier_empty_risk_set_gives_no_estimate(first_event, later_entry, has_estimate):
    event, entry = [first_event, True, True, False], [0, *[later_entry] * 3]
    fit, failures = estimate(
        build_curve_estimator(4.5), build_sample([1, 4, 5, 6], event, entry=entry)
    )
    assert np.isfinite(fit.coef).all() == has_estimate == (not failures)


def test_kaplan_meier_late_first_entry_gives_no_interval():
    rng = np.random.default_rng(0)
    entry = rng.uniform(2, 3, 200)
    data = build_sample(entry + rng.exponential(2, 200), np.ones(200), entry=entry)
    fit, _ = estimate(build_curve_estimator(4), data)
    assert np.isfinite(fit.coef).all() and "first entry" in fit.extras["warning"][0]
    assert np.isnan([fit.se, fit.extras["lower"], fit.extras["upper"]]).all()


def test_cox_default_clustered_se_is_near_jackknife():
    data = read_heart(is_clustered=True)
    cluster = data.response.cluster[0]
    refits = [
        fit_sample(data.take_rows(cluster != code), use="cox", se="none").coef[0]
        for code in np.unique(cluster)
    ]
    jackknife_se = np.std(refits, axis=0) * np.sqrt(len(refits) - 1)
    np.testing.assert_allclose(fit_sample(data, use="cox").se[0], jackknife_se, rtol=0.1)
