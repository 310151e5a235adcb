"""The measure `variance_ratio`."""

import numpy as np
import pytest
from support import PLUGIN_ENTRY, run_study

import censorsim
from censorsim.metrics.moments import Moments
from censorsim.metrics.results import open_results
from censorsim.metrics.statistics import MeasureSeries, compute_variance_ratio

FIT = "coef = np.linalg.lstsq(data.x, data.z)[0]"


@np.errstate(all="ignore")
def compute_ratios(values, reference, window_count=1):
    windows = zip(
        *(np.array_split(x, window_count, axis=1) for x in (values, reference)), strict=True
    )
    first, *others = (Moments.from_values(a, higher=True).compute_paired(a, b) for a, b in windows)
    return compute_variance_ratio(MeasureSeries(sum(others, first), "estimate", None, None, None))


def select_rows(summary):
    return summary[summary.measure == "variance_ratio"].set_index(["estimator", "term"])


@pytest.mark.parametrize("correlation", [0, 0.95])
@pytest.mark.parametrize(
    ("distribution", "count"), [("normal", 20), ("normal", 400), ("laplace", 400), ("gumbel", 400)]
)
def test_variance_ratio_mcse_matches_spread_over_studies(distribution, count, correlation):
    reference, noise = getattr(np.random.default_rng(1), distribution)(size=(2, 2000, count))
    values = 5 + 2 * (correlation * reference + np.sqrt(1 - correlation**2) * noise)
    ratio, mcse = compute_ratios(values, reference)
    # The SD of 2,000 studies has a relative error of about 2%, and the delta method one of O(1/K).
    assert np.sqrt(np.mean((mcse / ratio) ** 2)) == pytest.approx(np.log(ratio).std(), rel=0.1)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_variance_ratio_windows_with_failures_match_direct_formula(scale):
    rng = np.random.default_rng(2)
    reference = 100 + rng.standard_t(5, (1, 300))
    values = scale * (reference + rng.normal(size=(1, 300)))
    values[0, :20], reference[0, 10:40] = np.nan, np.nan
    a, b = values[0, 40:], reference[0, 40:]
    u, v = (a - a.mean()) / a.std(), (b - b.mean()) / b.std()
    variance = (np.mean((u**2 - v**2) ** 2) + 4 * (1 - np.mean(u * v) ** 2) / 259) / 260
    expected = a.var() / b.var() * np.array([[1], [np.sqrt(variance)]])
    np.testing.assert_allclose(compute_ratios(values, reference, 3), expected, rtol=1e-6)


def test_variance_ratio_constant_estimates_give_zero_or_no_value():
    varying, constant = np.arange(10.0)[None], np.zeros((1, 10))
    np.testing.assert_array_equal(compute_ratios(constant, varying), [[0], [0]])
    assert np.isnan(compute_ratios(varying, constant)).all()


def test_variance_ratio_study_uses_replicates_where_both_succeeded(run_plugin_study, tmp_path):
    body = f"{FIT}; return {{'coef': coef * (np.nan if data.x[0, 1] > 0.5 else 1)}}"
    summary = run_plugin_study(body, estimators=[PLUGIN_ENTRY, "wls"])
    fits = censorsim.load(tmp_path / "out").query("term == 'x1'")
    pairs = fits.pivot(index="replicate", columns="estimator", values="estimate").dropna()
    rows, name = select_rows(summary.reset_index()), PLUGIN_ENTRY["name"]
    assert rows.replicates["wls", "x1"] == len(pairs) < 40
    assert rows.value["wls", "x1"] == pytest.approx(pairs.wls.var() / pairs[name].var())
    assert (rows.value[name, "x1"], rows.mcse[name, "x1"]) == (1, 0)


def test_variance_ratio_other_coefficient_scale_has_no_row(run_plugin_study):
    other = PLUGIN_ENTRY | {"name": "other", "coefficient_scale": "log_hazard_ratio"}
    summary = run_plugin_study(f"{FIT}; return {{'coef': coef}}", estimators=["wls", other, "sdt"])
    assert set(select_rows(summary.reset_index()).index.unique("estimator")) == {"wls", "sdt"}


def test_variance_ratio_custom_measure_replaces_built_in(tmp_path):
    summary = run_study(tmp_path, measures={"variance_ratio": "estimate"})
    assert list(select_rows(summary).value) == list(summary[summary.measure == "mean"].value)


@pytest.mark.parametrize("name", ["Variance_ratio", "AUC"])
def test_table_custom_measure_differing_in_case_keeps_its_name(tmp_path, name):
    run_study(tmp_path, measures={name: "se^2"}, tables=[{"measures": [name]}])
    assert f"{name}: mean of se^2" in (tmp_path / "out" / "tables.md").read_text().replace("\\", "")


def test_variance_ratio_factor_of_same_name_is_accepted(tmp_path):
    keys = {"factors": {"variance_ratio": [4]}, "error": "normal(0, sqrt(variance_ratio))"}
    summary = run_study(tmp_path, measures={"scaled": "true_mse / variance_ratio"}, **keys)
    values = summary[summary.estimator == "wls"].set_index("measure").value
    assert values["scaled"] == pytest.approx(values["true_mse"] / 4)


def test_variance_ratio_plugin_value_replaces_built_in_until_removed(run_plugin_study, tmp_path):
    body = f"{FIT}; return {{'coef': coef, 'values': {{'variance_ratio': 3}}}}"
    keys = {"estimators": ["wls", PLUGIN_ENTRY], "measures": {"double": "2 * variance_ratio"}}
    summary = run_plugin_study(body, **keys).reset_index()
    assert list(select_rows(summary).value) == [3]
    assert list(summary[summary.measure == "double"].value) == [6]
    assert not open_results(tmp_path / "out").manifest.get_measure("variance_ratio").paired
    summary = run_plugin_study(f"{FIT}; return {{'coef': coef}}", **keys).reset_index()
    assert select_rows(summary).value["wls", "x1"] == 1
