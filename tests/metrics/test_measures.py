"""Measures on fits whose numbers are known, and their Monte Carlo SEs over repeated studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import run_cli, run_study

import censorsim
from censorsim.components.measures import MEASURES, PER_TERM, parse_formula
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.formulas import FitVariables
from censorsim.metrics.moments import Moments
from censorsim.metrics.published import compute_margins
from censorsim.metrics.statistics import MeasureSeries


def compute_measure(name, numbers, reference=None):
    """Return (values, MCSEs) of a measure. Each row of `numbers` is a separate study."""
    count, measure = len(numbers["estimate"]), MEASURES[name]
    truth, tree = np.full(count, -2.0), parse_formula(measure.formula)
    fits = FitVariables(numbers, truth, np.ones(count, bool), 0.9)
    moments = Moments.from_values(values := fits.evaluate(tree), higher=True)
    if measure.paired:
        moments = moments.compute_paired(
            values, FitVariables(reference, truth, fits.is_slope, 0.9).evaluate(tree)
        )

    def iter_windows(trees, terms):
        yield [fits.evaluate(formula)[terms] for formula in trees]

    return measure.load()(
        MeasureSeries(
            moments, tree, iter_windows, truth, Moments.from_values(numbers["estimate"], True)
        )
    )


@pytest.mark.parametrize("distribution", ["normal", "exponential"])
def test_mcse_per_term_measures_matches_sd_over_repeated_studies(distribution):
    """Means of six values: when skewed, their SEs are correlated with their errors."""
    rng = np.random.default_rng(1)
    data = getattr(rng, distribution)(size=(6, 1000, 400)) - (
        2.8 if distribution == "exponential" else 1.8
    )
    numbers = {"estimate": data.mean(axis=0), "se": data.std(axis=0, ddof=1) / np.sqrt(6)}
    numbers["se"][rng.random((1000, 400)) < 0.1] = np.nan
    reference = {"estimate": data[:4].mean(axis=0)}
    for name in PER_TERM:
        if name == "selected":
            numbers["estimate"] = np.where(numbers["estimate"] > -1.8, 0, numbers["estimate"])
        if name not in ("ols_se", "power"):
            value, mcse = compute_measure(name, numbers, reference)
            assert np.sqrt(np.mean(mcse**2)) == pytest.approx(value.std(), rel=0.1), name


@pytest.mark.slow
def test_mcse_counts_proportions_and_custom_measures_matches_sd_over_repeated_studies(
    run_plugin_study,
):
    summary = run_plugin_study(
        "if data.z[0] > 1: warnings.warn('odd')\nreturn {'coef': 1.0 * (data.z[1:4] > 0)}",
        beta={"intercept": 1, "x1": 2},
        n=5,
        error="normal(0, 1 + copy / 1e9)",
        factors={"copy": list(range(80))},
        censoring=None,
        measures={"close": "abs(estimate - truth) < 1.5 and warned", "sum": "censored + warned"},
    )
    for key in [
        *(("", name) for name in ("true_positives", "false_positives", "warned", "sum")),
        ("x1", "close"),
    ]:
        rows = summary.loc[("mine", *key)]
        assert np.sqrt(np.mean(rows.mcse**2)) == pytest.approx(rows.value.std(), rel=0.25), key


@pytest.mark.slow
def test_coverage_exact_t_interval_with_five_rows_is_nominal(tmp_path, run_plugin_study):
    body = """\
m, s = data.z.mean(), data.z.std(ddof=1) / 5**0.5
h = {0.9: 2.131846786326649}[data.confidence] * s
return {"coef": [m] * 3, "se": [s] * 3, "df": {"by_df": 4},
        "lower": {"reported": m - h}, "upper": {"reported": m + h}}"""
    design = {"covariates": None, "beta": {"intercept": 0}, "censoring": None, "n": 5}
    keys = {"estimands": {"reported": 0, "by_df": 0}, "confidence": "90%", "replicates": 4000}
    value = run_plugin_study(body, **design, **keys).value["mine"]
    normal = 2 * stats.t(4).cdf(stats.norm.ppf(0.95)) - 1
    for term, level in {"reported": 0.9, "by_df": 0.9, "intercept": normal}.items():
        assert value[term, "coverage"] == pytest.approx(level, abs=3 * np.sqrt(0.15 / 4000))
        assert value[term, "power"] == pytest.approx(1 - value[term, "coverage"])
    assert value["reported", "interval_length"] == pytest.approx(value["by_df", "interval_length"])
    assert "share of 90% intervals" in (tmp_path / "out/tables.md").read_text()


@pytest.mark.slow
def test_measures_reported_p_values_and_one_sided_intervals_are_used(tmp_path, run_plugin_study):
    body = """\
if data.z[0] > 1: warnings.warn("odd")
return {"coef": [1, 0, -3], "se": [1, 1, 1], "p": {"x1": 0.1, "x2": 0.11}, "converged": False,
        "lower": {"x1": 1}, "upper": {"x1": np.inf}}"""
    beta = {"intercept": 1, "x1": 2, "x2": 0}
    value = run_plugin_study(body, beta=beta, confidence=0.9).value["mine"]
    assert value[:, "power"].to_dict() == {"intercept": 0, "x1": 1, "x2": 0}
    assert value[:, "coverage"].to_dict() == {"intercept": 1, "x1": 1, "x2": 0}
    assert value[:, "selected"].to_dict() == {"intercept": 1, "x1": 0, "x2": 1}
    assert value[:, "relative_bias"].to_dict() == {"intercept": 0, "x1": -1}
    assert (value["", "true_positives"], value["", "false_positives"]) == (0, 1)
    assert value["x1", "interval_length"] == np.inf
    text, warned = (tmp_path / "out/tables.md").read_text(), round(40 * value["", "warned"])
    assert f"{warned} fits raised a warning" in text and f"odd ({warned})" in text
    assert "40 fits did not converge; the results are kept" in text
    run_cli("report", tmp_path / "out")
    assert (tmp_path / "out/figures/zip.png").exists()


def test_summary_small_array_limit_gives_same_values(tmp_path, monkeypatch):
    short_estimator = {"name": "few", "use": "wls", "replicates": 70}
    expected = run_study(tmp_path, n=9, replicates=200, estimators=[short_estimator, "sdt"])
    monkeypatch.setattr("censorsim.metrics.summary.MAX_ARRAY_VALUES", 150)
    monkeypatch.setattr("censorsim.metrics.statistics.MAX_ARRAY_VALUES", 400)
    pd.testing.assert_frame_equal(censorsim.load(tmp_path / "out", "summary"), expected, rtol=1e-9)


@pytest.mark.parametrize("runs", [15, 301])
@pytest.mark.parametrize("name", ["rmse", "median", "median_abs_error", "emp_se"])
@pytest.mark.slow
def test_compute_margins_skewed_sample_matches_central_range(name, runs):
    rng = np.random.default_rng(2)
    simulated = {"estimate": rng.gamma(9, size=(1, 16000)) - 10}
    value, mcse = (array.item() for array in compute_measure(name, simulated))
    sample = FitVariables(simulated, np.array([-2.0]), None, 0.9).evaluate(
        parse_formula(MEASURES[name].formula)
    )[0]
    row = SummaryRow(None, "", name, value, mcse, 16000, 0)
    below, above = compute_margins(MEASURES[name].function, row, sample, runs)
    published_values, _ = compute_measure(name, {"estimate": rng.gamma(9, size=(8000, runs)) - 10})
    low, high = np.quantile(published_values, [0.0005, 0.9995])
    assert (value - below, value + above) == pytest.approx((low, high), abs=0.08 * (high - low))
