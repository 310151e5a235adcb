"""Terms have a true value only where the study states or implies one."""

import numpy as np
import pytest
from support import DATA, build_study_plan, write_study

import censorsim
from censorsim.storage.manifest import Cell

STATED = {"intercept": 1, "x1": 2, "x2": -1}
ESTIMATORS = ["bj", "weibull", {"name": "stated", "use": "bj", "truth": "stated"}]


def get_truths(directory, **changes):
    manifest = build_study_plan(write_study(directory, **{"censoring": None} | changes)).manifest
    return [manifest.get_truth(Cell(0, index)) for index in range(len(manifest.estimators))]


def test_run_gompertz_error_reports_no_bias_or_coverage(tmp_path):
    summary = censorsim.run(DATA / "cases/gompertz_in_error.yaml", tmp_path, jobs=1)
    assert set(summary[summary.measure == "mean"].term) == {"intercept", "x"}
    assert not {"bias", "mse", "coverage"} & set(summary.measure)
    assert "no true value for intercept and x unless" in (tmp_path / "tables.md").read_text()


@pytest.mark.parametrize(
    "error", ["log(exponential(exp(x2)))", "normal(x2, 1)", "(1 + x2) * log(exponential(1))"]
)
def test_truth_error_mean_depends_on_covariate_is_dropped_for_all_estimators(tmp_path, error):
    assert get_truths(tmp_path, error=error, estimators=ESTIMATORS) == [{"x1": 2}] * 3


@pytest.mark.parametrize(
    "error",
    ["normal(0, 0.5 + x2)", "(1 + x2) * (lognormal(0, 1) - exp(0.5))", "normal(effect * x2, 1)"],
)
def test_truth_mean_zero_error_with_unequal_variances_is_kept(tmp_path, error):
    truths = get_truths(tmp_path, error=error, factors={"effect": [0]}, estimators=ESTIMATORS)
    assert truths == [STATED] * 3


def test_truth_override_for_one_term_applies_to_that_term_only(tmp_path):
    estimators = [{"use": "weibull", "truth": {"x2": 0.5}}]
    assert get_truths(tmp_path, error="normal(x2, 1)", estimators=estimators) == [
        {"x1": 2, "x2": 0.5}
    ]


def test_truth_covariate_derived_from_error_variable_is_dropped(tmp_path):
    covariates = {"x1": "normal(0, 1)", "x2": "i % 2"}
    truths = get_truths(tmp_path, covariates=covariates, error="normal(i % 2, 1)")
    assert truths == [{"x1": 2}] * 2


def test_truth_intercept_absent_from_beta_has_no_stated_value(tmp_path):
    design = {"beta": {"x1": 2}, "error": "log(exponential(5))", "estimators": ESTIMATORS}
    mean_truth, *stated = get_truths(tmp_path, **design)
    assert mean_truth == pytest.approx({"intercept": np.log(5) - np.euler_gamma, "x1": 2, "x2": 0})
    assert stated == [{"x1": 2, "x2": 0}] * 2


def test_truth_generate_without_beta_is_empty(tmp_path):
    (tmp_path / "data.py").write_text(
        "def draw(n, rng):\n    a, e = rng.normal(size=(2, n))\n"
        "    return {'x': {'a': a}, 'mean': 3 * a, 'y': 3 * a + e}"
    )
    design = dict.fromkeys(["covariates", "error", "beta"]) | {"generate": "data.py:draw"}
    assert get_truths(tmp_path, **design) == [{}, {}]
