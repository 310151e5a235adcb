"""Default intervals on hard designs: a slice of the calibration benchmark, and single cases."""

import calibration
import numpy as np
import pandas as pd
import pytest
from calibration import CalibrationCell
from scipy import stats
from support import DATA, draw_sample, fit_sample

import censorsim
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.error_distributions import EXTREME_VALUE, LOGISTIC, NORMAL
from censorsim.estimators.fitting import estimate
from censorsim.estimators.kaplan_meier import estimate_curve

CASES = DATA / "cases"


def fit_case(source, **options):
    source = CASES / source if isinstance(source, str) else source
    return censorsim.fit(source, "time", "status", log=True, **options)


def get_coefficients(result, term):
    return result.query("term == @term").set_index("estimator")


def run_case(name, tmp_path, replicate_count):
    summary = censorsim.run(CASES / name, tmp_path, jobs=1, replicates=replicate_count)
    return summary.fillna({"term": ""})


@pytest.mark.parametrize(
    "cell",
    [
        CalibrationCell("rare_level_2", 50, "normal", "wls"),
        CalibrationCell("rare_level_2", 50, "normal", "sdt"),
        CalibrationCell("rare_level_2", 50, "normal", "leurgans"),
        CalibrationCell("rare_level_2", 50, "normal", "tobit"),
        CalibrationCell("rare_level_2", 50, "normal", "bj"),
        CalibrationCell("rare_level_2", 50, "normal", "bj_ss"),
        CalibrationCell("rare_level_2", 50, "logistic", "loglogistic"),
        CalibrationCell("rare_level_2", 50, "extreme value", "logrank"),
        CalibrationCell("unequal_uncensored", 20, "normal", "ss"),
        CalibrationCell("ordinary", 200, "normal", "tobit_ss"),
        CalibrationCell("whole_days_4", 200, "normal", "gehan"),
        CalibrationCell("follow_up_ends", 200, "normal", "bj_fitted_tail"),
        CalibrationCell("unequal_uncensored", 200, "normal", "tobit"),
        CalibrationCell("leverage_null", 20, "extreme value", "weibull"),
    ],
    ids=lambda cell: "-".join(map(str, cell)),
)
@pytest.mark.slow
def test_calibration_slice_meets_targets(cell):
    table = pd.DataFrame(calibration.run_cell(cell, 1500))
    assert len(table) == 3
    assert (table.reported > 0.5).all()
    assert not calibration.find_misses(table.assign(assumptions=True)).any(), table.to_string()
    assert (table.se_ratio.dropna() < 1.5).all(), table.to_string()


@pytest.mark.slow
def test_find_misses_textbook_rank_estimator_on_whole_days_is_reported(monkeypatch):
    method = calibration.build_textbook_method({"use": "gehan", "rounding": "ignore"})
    monkeypatch.setitem(calibration.ESTIMATORS, "gehan", method)
    table = pd.DataFrame(
        calibration.run_cell(CalibrationCell("whole_days_4", 1000, "normal", "gehan"), 100)
    )
    assert calibration.find_misses(table)[table.term == "x"].item()


@pytest.mark.slow
def test_rank_estimators_whole_days_study_covers(tmp_path):
    summary = run_case("whole_days.yaml", tmp_path, 400).query("term == 'x'")
    coverage = summary.query("measure == 'coverage' and estimator != 'bj'")
    assert len(coverage) == 4
    assert ((coverage.value - 0.95).abs() < 3 * np.sqrt(0.95 * 0.05 / 400)).all(), coverage


def test_rank_estimators_whole_days_ignore_row_order():
    rows, options = pd.read_csv(CASES / "whole_days.csv"), {"estimators": ["gehan", "logrank"]}
    first, second = (
        get_coefficients(fit_case(frame, linear=["x"], **options), "x")
        for frame in (rows, rows.sample(frac=1, random_state=1))
    )
    pd.testing.assert_frame_equal(first, second)
    assert ((first.estimate - 0.1).abs() < 2 * first.se).all()
    assert (first.estimate > 0.01).all()
    assert sum("were spread" in note for note in fit_case(rows, linear=["x"], **options).notes) == 2
    textbook = fit_case(rows, linear=["x"], estimators=[{"use": "gehan", "rounding": "ignore"}])
    assert get_coefficients(textbook, "x").estimate.item() == pytest.approx(0, abs=1e-8)


@pytest.mark.slow
def test_buckley_james_whole_days_is_less_biased_than_textbook_estimate():
    cell = CalibrationCell("whole_days_4", 1000, "extreme value", "bj")
    data, _ = calibration.draw_sample(cell, 600, False, np.random.default_rng(0))
    default, textbook = (
        fit_sample(data, use="bj", rounding=rounding).coef[:, 2].mean() - 0.1
        for rounding in ("spread", "ignore")
    )
    assert abs(default) < abs(textbook)


def test_rank_estimator_few_ties_equals_textbook_estimate():
    data = draw_sample(n=200, smooth=False)
    data = Sample(data.columns, data.x, None, Response(data.z.round(2), data.event))
    assert len(np.unique(data.z[data.event])) < data.event.sum()
    assert (
        fit_sample(data, use="gehan").coef == fit_sample(data, use="gehan", rounding="ignore").coef
    ).all()


@pytest.mark.slow
def test_default_se_rare_level_study_is_calibrated(tmp_path):
    summary = run_case("rare_level.yaml", tmp_path, 1000).query("term == 'g'")
    table = summary.pivot(index=["k", "estimator"], columns="measure", values="value")
    assert len(table) == 12
    assert (table.extreme <= 0.02).all(), table.extreme
    assert (table.model_se < 1.5 * table.emp_se).all(), table[["model_se", "emp_se"]]


def test_fit_two_similar_rows_in_level_are_not_significant():
    result = fit_case("rare_level.csv", linear=["site"], estimators=["weibull", "bj", "gehan"])
    assert (get_coefficients(result, "site[usual]").p > 0.05).sum() == 3


def test_fit_level_with_one_row_explains_missing_se():
    rows = pd.read_csv(CASES / "rare_level.csv").iloc[1:]
    result = fit_case(rows, linear=["site"], estimators=["gehan"])
    assert np.isnan(get_coefficients(result, "site[usual]").se.item())
    assert any("rests on one event alone" in note for note in result.notes)


def test_generate_without_beta_fits_intercept(tmp_path):
    def draw(n, rng):
        x = rng.integers(0, 2, n)
        return {"x": {"x": x}, "mean": 3 + 0.5 * x, "y": 3 + 0.5 * x + rng.normal(size=n)}

    study = {"n": 200, "replicates": 20, "generate": draw, "estimators": ["tobit"]}
    means = censorsim.run(study, tmp_path, jobs=1).query("measure == 'mean'").set_index("term")
    assert means.value.to_dict() == pytest.approx({"intercept": 3, "x": 0.5}, abs=0.1)


def test_buckley_james_life_test_withholds_se_with_reason(tmp_path):
    summary = run_case("life_test.yaml", tmp_path, 10)
    assert set(summary.query("measure == 'coverage'").estimator) == {"weibull"}
    assert "no SEs, because over 90% of the rows" in (tmp_path / "tables.md").read_text()


@pytest.mark.parametrize("use", ["bj", "gehan", "logrank"])
def test_fit_short_follow_up_completes_tail(use):
    new_rows = pd.DataFrame({"x": [0, 1]})
    result = fit_case("short_follow_up.csv", linear=["x"], estimators=[use], predict=new_rows)
    intercept = get_coefficients(result, "intercept").iloc[0]
    assert abs(intercept.estimate - 7) < 2 * intercept.se < 0.5
    assert result.predictions[use].to_numpy() == pytest.approx([7, 7.5], abs=2 * intercept.se)
    assert any("extrapolate" in note for note in result.notes)
    rows = pd.read_csv(CASES / "short_follow_up.csv")
    response = pd.DataFrame({"event": rows.status == 1, "time": rows.time})
    model = censorsim.CensoredRegressor(use, log=True).fit(rows[["x"]], response)
    assert [model.intercept_, model.intercept_se_] == pytest.approx(
        list(intercept[["estimate", "se"]])
    )


@pytest.mark.parametrize("se", ["robust", "bootstrap"])
@pytest.mark.slow
def test_textbook_estimator_short_follow_up_has_no_intercept_se(se):
    entries = [{"use": use, "tail": "event", "se": se} for use in ("bj", "gehan")]
    result = fit_case("short_follow_up.csv", linear=["x"], estimators=entries)
    intercepts = get_coefficients(result, "intercept")
    assert (intercepts.estimate < 6.6).all()
    assert intercepts.se.isna().sum() == get_coefficients(result, "x").se.notna().sum() == 2


@pytest.mark.slow
def test_textbook_intercept_moderate_tail_keeps_coverage():
    intercept = calibration.run_cell(CalibrationCell("follow_up_ends", 200, "normal", "bj"), 1500)[
        0
    ]
    assert intercept["reported"] > 0.9
    assert intercept["coverage"] > calibration.LARGE_N_MIN_COVERAGE


@pytest.mark.parametrize("u", [-2.0, 0.0, 1.5])
def test_mean_excess_equals_quadrature(u):
    pairs = (NORMAL, stats.norm), (EXTREME_VALUE, stats.gumbel_l), (LOGISTIC, stats.logistic)
    for distribution, scipy_distribution in pairs:
        expected = scipy_distribution.expect(lambda value: value - u, lb=u, ub=40, conditional=True)
        assert distribution.compute_mean_excess(np.array(u)) == pytest.approx(expected)


def test_kaplan_meier_weights_differences_of_ages_keep_ties():
    rng = np.random.default_rng(0)
    time, entry_age = rng.integers(1, 12, (1, 200)) / 10, rng.integers(400, 800, (1, 200)) / 10
    event, computed = rng.random((1, 200)) < 0.7, (entry_age + time) - entry_age
    assert len(np.unique(computed)) > len(np.unique(time))
    exact, inexact = (
        Sample(("x",), entry_age[:, None], None, Response(np.log(z), event))
        for z in (time, computed)
    )
    assert estimate_curve(inexact).weights == pytest.approx(estimate_curve(exact).weights)
    assert fit_sample(inexact, use="wls").coef == pytest.approx(fit_sample(exact, use="wls").coef)
    assert fit_sample(inexact, use="gehan").coef == pytest.approx(
        fit_sample(exact, use="gehan").coef
    )


@pytest.mark.parametrize(("event_count", "fails"), [(5, True), (10, False)])
def test_tobit_net_few_events_fails(event_count, fails):
    data = draw_sample(n=60, smooth=False)
    limit = np.sort(data.y[0])[event_count - 1]
    data = Sample(data.columns, data.x, None, Response(np.minimum(data.y, limit), data.y <= limit))
    result, failures = estimate(Estimator.from_keys("tobit_net"), data)
    assert bool(failures) == fails
    assert fails or result.fitted.max() < data.z.max() + 10
