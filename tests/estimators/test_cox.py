"""Cox's model, its test of proportional hazards, and the parametric proportional hazards models."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq, linprog
from support import DATA, SMOOTH, draw_sample, fit_sample, write_study

import censorsim
from censorsim.components.estimator import Estimator
from censorsim.config.loader import read_study
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import InputError
from censorsim.estimators.fitting import estimate
from censorsim.estimators.schoenfeld import check_proportional_hazards

EXPECTED = json.loads((DATA / "hazard_models_expected.json").read_text())
CELL_COLUMNS = ["small", "adeno", "large"]
HAZARD_MODELS = ["cox", "weibull_ph", "exponential_ph"]
with_each_cox_case = pytest.mark.parametrize(
    "case", EXPECTED["cox"], ids=lambda c: "-".join([str(c["unit"]), c["ties"], *c["strata"]])
)


def build_sample(z, event, **columns):
    x = np.array([np.ones(len(z)), *columns.values()], float)[None]
    return Sample(("intercept", *columns), x, None, Response(np.array([z]), np.array([event])))


def read_veteran(unit=1, strata=()):
    rows = pd.read_csv(DATA / "veteran.csv")
    names = ["karno", "age", *([] if "cell" in strata else CELL_COLUMNS), *strata]
    return build_sample(np.log(np.ceil(rows.time / unit)), rows.status, **rows[names])


def get_failure_reason(data, **keys):
    fit, failures = estimate(Estimator.from_keys(keys), data)
    assert np.isnan(fit.coef).all() == bool(failures)
    return failures[1].reason if failures else ""


def list_risk_sets(z, event, stratum, ties):
    """Yield each event's row, and every row's weight in its risk set, from the definition."""
    for row in np.flatnonzero(event):
        is_same_stratum = stratum == stratum[row]
        is_tied = is_same_stratum & event & (z == z[row])
        fraction = is_tied[:row].sum() / is_tied.sum() if ties == "efron" else 0
        yield row, (is_same_stratum & (z >= z[row])) - fraction * is_tied


def compute_reference_derivatives(x, coef, risk_sets):
    """Return the partial log-likelihood, its score and its information, in quadratic time."""
    loglik, score, information = 0, 0, 0
    for row, membership in risk_sets:
        weights = membership * np.exp(coef @ x)
        loglik += coef @ x[:, row] - np.log(weights.sum())
        score += x[:, row] - np.average(x, axis=1, weights=weights)
        information += np.cov(x, aweights=weights, ddof=0)
    return loglik, score, information


@with_each_cox_case
@pytest.mark.parametrize("se", ["information", "robust"])
def test_cox_tied_real_data_matches_r(case, se):
    data = read_veteran(case["unit"], case["strata"])
    fit = fit_sample(data, use="cox", ties=case["ties"], strata=case["strata"] or None, se=se)
    np.testing.assert_allclose(fit.coef[0], case["coef"], rtol=1e-6)
    np.testing.assert_allclose(fit.se[0], case[se], rtol=1e-6)
    assert fit.extras["loglik"][0] == pytest.approx(case["loglik"], abs=1e-6)


@with_each_cox_case
def test_check_proportional_hazards_tied_real_data_matches_r(case):
    data = read_veteran(case["unit"], case["strata"])
    keys = {"use": "cox", "ties": case["ties"], "strata": case["strata"] or None}
    estimator = Estimator.from_keys(keys)
    terms = {"karno": [0], "age": [1]} | ({} if "cell" in case["strata"] else {"type": [2, 3, 4]})
    check = check_proportional_hazards(estimator, data, estimate(estimator, data)[0].coef[0], terms)
    tests = [*check.term_tests.values(), check.global_test]
    np.testing.assert_allclose(tests, case["tests"], rtol=1e-6)
    times = np.unique(check.transformed_time)[:8]
    np.testing.assert_allclose(times, case["transformed_time"], atol=1e-9)
    sums = pd.DataFrame(check.scaled_residuals.T).groupby(check.z).sum()[:8]
    np.testing.assert_allclose(sums, case["scaled_residuals"], rtol=1e-6)


def test_check_proportional_hazards_one_event_time_gives_no_test():
    data = build_sample([1, 1, 1, 2, 2, 2], [1, 1, 1, 0, 0, 0], x=[0, 1, 1, 0, 1, 0])
    estimator = Estimator.from_keys("cox")
    check = check_proportional_hazards(estimator, data, estimate(estimator, data)[0].coef[0])
    assert np.isnan([check.global_test.p_value, check.term_tests["x"].p_value]).all()


@pytest.mark.parametrize("use", ["weibull_ph", "exponential_ph"])
@pytest.mark.parametrize("se", ["information", "robust"])
def test_parametric_hazard_model_real_data_matches_r(use, se):
    fit, expected = fit_sample(read_veteran(), use=use, se=se), EXPECTED[use]
    np.testing.assert_allclose(fit.coef[0], expected["coef"], rtol=1e-6)
    np.testing.assert_allclose(fit.se[0], expected[se], rtol=1e-6)
    for name in ("log_rate", "shape", "loglik"):
        assert fit.extras.get(name, [1])[0] == pytest.approx(expected[name], rel=1e-6)


@pytest.mark.parametrize(
    ("ties", "denominators"),
    [
        ("breslow", [(4, 4), (2, 3), (2, 3), (0, 1)]),
        ("efron", [(4, 4), (2, 3), (1.5, 2.5), (0, 1)]),
    ],
)
def test_cox_every_kind_of_tie_matches_hand_solution(ties, denominators):
    """Time 1 has an event and a censored row, and time 2 is censored alone. Time 3 has two events
    and two censored rows, and the last row is an event. With r = exp(β), each denominator is
    a·r + b. Two events have x = 1, so the score is 2 − Σ p, where p = a·r/(a·r + b), and the
    information is Σ p(1 − p). Under Breslow's rule the root solves 2r² − 3r − 6 = 0.
    """
    time, event = [3, 1, 5, 3, 2, 3, 1, 3], [1, 0, 1, 0, 0, 1, 1, 0]
    data = build_sample(time, event, x=[1, 0, 0, 0, 1, 0, 1, 1])
    a, b = np.transpose(denominators)
    ratio = brentq(lambda r: 2 - (a * r / (a * r + b)).sum(), 0.1, 10, xtol=1e-14)
    assert ties == "efron" or ratio == pytest.approx((3 + np.sqrt(57)) / 4)
    p = a * ratio / (a * ratio + b)
    fit = fit_sample(data, use="cox", ties=ties)
    assert fit.coef.item() == pytest.approx(np.log(ratio), abs=1e-10)
    assert fit.se.item() == pytest.approx((p * (1 - p)).sum() ** -0.5)
    assert fit.extras["loglik"].item() == pytest.approx(np.log(ratio**2 / (a * ratio + b).prod()))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.slow
def test_cox_random_small_samples_fail_exactly_when_no_maximum_exists(ties):
    """The likelihood is monotone if some direction ranks each event at the top of its risk set."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(250):
        n = rng.integers(6, 16)
        x = np.array([rng.normal(size=n), rng.random(n) < 0.4, rng.integers(3, size=n)])
        z, event, stratum = rng.integers(6, size=n), rng.random(n) < 0.7, rng.integers(2, size=n)
        if event.sum() < 3:
            continue
        data = build_sample(z, event, a=x[0], b=x[1], c=x[2], s=stratum)
        fit, failures = estimate(
            Estimator.from_keys({"use": "cox", "ties": ties, "strata": "s"}), data
        )
        risk_sets = list(list_risk_sets(z, event, stratum, ties))
        differences = np.vstack([x.T[weights > 0] - x[:, row] for row, weights in risk_sets])
        if np.linalg.matrix_rank(differences) < 3:
            assert "collinear" in failures[1].reason
            continue
        program = linprog(
            differences.sum(axis=0), differences, 0 * differences[:, 0], bounds=(-1, 1)
        )
        outcomes.append(is_monotone := program.fun < -1e-9)
        if is_monotone:
            assert "no finite maximum" in failures[1].reason
            continue
        assert not failures
        loglik, score, information = compute_reference_derivatives(x, fit.coef[0], risk_sets)
        np.testing.assert_allclose(score, 0, atol=1e-9)
        np.testing.assert_allclose(fit.se[0] ** 2, np.diag(np.linalg.inv(information)), rtol=1e-5)
        assert fit.extras["loglik"][0] == pytest.approx(loglik)
    assert 30 < sum(outcomes) < len(outcomes) - 30


@pytest.mark.parametrize("use", HAZARD_MODELS)
@pytest.mark.parametrize("n", [30, 5000])
def test_hazard_model_reference_level_without_events_fails(use, n):
    """No single column separates the rows: only the sum of the two indicators does."""
    rng = np.random.default_rng(n)
    level = np.where(np.arange(n) < 3, 0, 1 + np.arange(n) % 2)
    columns = {"b": level == 1, "c": level == 2, "x": rng.normal(size=n)}
    data = build_sample(rng.normal(size=n), level > 0, **columns)
    assert "no finite maximum" in get_failure_reason(data, use=use)


def test_cox_perfectly_ordered_events_fail():
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    data = build_sample(a - 2 * b, np.ones(200), a=a, b=b)
    assert "no finite maximum" in get_failure_reason(data, use="cox")


def test_cox_covariate_constant_in_each_stratum_fails():
    site = np.arange(40) % 4
    data = build_sample(np.arange(40), np.ones(40), size=site**2, site=site)
    assert "within the risk sets" in get_failure_reason(data, use="cox", strata="site")


@pytest.mark.parametrize("use", HAZARD_MODELS)
def test_hazard_model_units_and_intercept_column_do_not_change_fit(use):
    data = draw_sample(count=3, smooth=False)
    expected, response = fit_sample(data, use=use), Response(data.z + 20, data.event)
    fit = fit_sample(Sample(("a", "b"), 1e4 * data.x[:, 1:] + 1e9, None, response), use=use)
    np.testing.assert_allclose(1e4 * fit.coef, expected.coef, rtol=1e-6)
    np.testing.assert_allclose(1e4 * fit.se, expected.se, rtol=1e-6)


def test_cox_increasing_transform_of_time_gives_same_fit():
    data = draw_sample(count=3)
    fit = fit_sample(data.replace_arrays(z=np.exp(data.z)), use="cox")
    np.testing.assert_array_equal(fit.coef, fit_sample(data, use="cox").coef)
    np.testing.assert_allclose(
        fit.prediction.risk[0], fit.coef[0] @ np.vstack([data.x[0, 1:], data.t[0]])
    )


def test_cox_bootstrap_with_strata_is_near_default_se():
    rng, keys = np.random.default_rng(0), {"use": "cox", "strata": "site"}
    x, site = rng.normal(size=500), np.arange(500) % 3
    z = np.log(rng.exponential(size=500)) - 0.5 * x + 3 * site
    data = build_sample(z, np.ones(500), x=x, site=site)
    assert Estimator.from_keys(keys).se == "information"
    bootstrap_se = fit_sample(data, **keys, se="bootstrap").se
    np.testing.assert_allclose(bootstrap_se, fit_sample(data, **keys).se, rtol=0.2)  # Four SEs.


@pytest.mark.parametrize("use", ["weibull_ph", "exponential_ph"])
def test_read_study_parametric_hazard_model_without_log_is_rejected(tmp_path, use):
    with pytest.raises(InputError, match=f"{use} needs y to be a log time"):
        read_study(write_study(tmp_path, estimators=["cox", use]))


@pytest.mark.slow
def test_run_cox_design_with_curve_has_no_failures(tmp_path):
    config = write_study(tmp_path, estimators=["cox"], **SMOOTH)
    summary = censorsim.run(config, tmp_path / "out", jobs=1, replicates=5)
    assert np.isfinite(summary.query("measure == 'mean' and term == 't'").value).tolist() == [True]


@pytest.mark.parametrize("use", HAZARD_MODELS)
def test_robust_se_of_rare_level_is_bounded_below_by_information_se(use):
    z = np.log(np.arange(1, 101))
    data = build_sample(z, z >= 0, g=np.isin(np.arange(100), [49, 50]))
    robust, information = (fit_sample(data, use=use, se=se).se for se in ("robust", "information"))
    assert robust == pytest.approx(information, rel=0.1)


def test_weibull_ph_default_se_is_inflated_only_for_few_events():
    default_se = fit_sample(read_veteran(), use="weibull_ph").se[0]
    np.testing.assert_allclose(default_se, EXPECTED["weibull_ph"]["information"], rtol=1e-6)
    z = np.log(np.arange(1, 101))
    data = build_sample(z, z >= 0, g=np.isin(np.arange(100), [49, 50]))
    information_se = fit_sample(data, use="weibull_ph", se="information").se
    assert fit_sample(data, use="weibull_ph").se > 1.05 * information_se
