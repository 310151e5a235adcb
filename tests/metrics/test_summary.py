"""Every measure against its textbook formula, on the exported fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import (
    SMOOTH,
    build_study_plan,
    run_cli,
    run_cli_process,
    run_study,
)

import censorsim
from censorsim.components.measures import PER_FIT
from censorsim.metrics.summary import MAX_WINDOW_SIZE
from censorsim.simulation.blocks import draw_test_block

Z = stats.norm.ppf(0.975)


def compute_mean(values):
    return values.mean(), values.sem()


def compute_proportion(indicators):
    success_count = np.clip(indicators.sum(), 2, len(indicators) - 2)
    return indicators.mean(), np.sqrt(
        success_count * (len(indicators) - success_count) / len(indicators) ** 3
    )


def compute_values_and_mcses(fits):
    fits = fits.dropna(subset="estimate")
    error, count, sd = fits.estimate - fits.truth, len(fits), fits.estimate.std()
    with_se, kurtosis = fits.dropna(subset="se"), stats.kurtosis(fits.estimate, fisher=False)
    model_se = np.sqrt((with_se.se**2).mean())
    return {
        "mean": compute_mean(fits.estimate),
        "bias": compute_mean(error),
        "mse": compute_mean(error**2),
        "emp_se": (
            sd,
            sd * np.sqrt((kurtosis - (count - 3) / (count - 1)) / (4 * count)),
        ),
        "model_se": (model_se, np.sqrt((with_se.se**2).var() / (4 * len(with_se) * model_se**2))),
        "coverage": compute_proportion((with_se.estimate - with_se.truth).abs() <= Z * with_se.se),
        "power": compute_proportion(with_se.estimate.abs() > Z * with_se.se),
        "ols_se": compute_mean(fits.ols_se),
    }


def compute_values_only(fits, reference):
    error, with_se = fits.estimate - fits.truth, fits.dropna(subset="se")
    pairs = pd.concat([error, reference.estimate - reference.truth], axis=1).dropna() ** 2
    estimates = pd.concat([fits.estimate, reference.estimate], axis=1).dropna()
    centred = with_se.estimate - fits.estimate.mean()
    return {
        "rmse": np.sqrt((error**2).mean()),
        "relative_bias": (error / fits.truth).mean(),
        "median": fits.estimate.median(),
        "median_abs_error": error.abs().median(),
        "mse_ratio": pairs.iloc[:, 0].mean() / pairs.iloc[:, 1].mean(),
        "variance_ratio": estimates.iloc[:, 0].var() / estimates.iloc[:, 1].var(),
        "mean_se": fits.se.mean(),
        "se_error": np.sqrt((fits.se**2).mean()) / fits.estimate.std() - 1,
        "interval_length": 2 * Z * fits.se.mean(),
        "debiased_coverage": (centred.abs() <= Z * with_se.se).mean(),
        "selected": (fits.estimate.dropna() != 0).mean(),
    }


@pytest.mark.slow
def test_summary_several_windows_with_failures_matches_textbook_formulas(tmp_path):
    count = 5 * MAX_WINDOW_SIZE // 2  # Only a third window uses the merged third moment.
    summary = (
        run_study(tmp_path, n=10, replicates=count, censoring={"level": 0.5}, test_rows=5)
        .set_index(["estimator", "term", "measure"])
        .sort_index()
    )
    fits = censorsim.load(tmp_path / "out")
    slope_fits = fits[fits.term == "x1"].set_index(["estimator", "replicate"])
    expected = {
        ("x1", name): pair for name, pair in compute_values_and_mcses(slope_fits.loc["sdt"]).items()
    }
    expected |= {
        ("", name): compute_mean(slope_fits.loc["sdt"][name])
        for name in PER_FIT
        if name in slope_fits and slope_fits[name].notna().any()
    }
    expected["", "short_follow_up"] = compute_proportion(
        slope_fits.loc["sdt"].short_follow_up.dropna()
    )
    a, b = slope_fits.true_mse.unstack(0).dropna().T.to_numpy()
    ratio = a.mean() / b.mean()
    expected["", "true_mse_ratio"] = (
        ratio,
        np.std(a - ratio * b, ddof=1) / (b.mean() * np.sqrt(len(a))),
    )
    for key, pair in expected.items():
        assert tuple(summary.loc["sdt", *key][["value", "mcse"]]) == pytest.approx(
            pair, rel=1e-8
        ), key
    for name in ("true_mse", "test_mse"):
        median = slope_fits[name]["sdt"].median()
        assert summary.value["sdt", "", f"{name}_median"] == pytest.approx(median)
    tested = {name for _, name in expected} | {"true_mse_median", "test_mse_median"}
    for name, value in compute_values_only(slope_fits.loc["sdt"], slope_fits.loc["wls"]).items():
        assert summary.value["sdt", "x1", name] == pytest.approx(value, rel=1e-8), name
        tested.add(name)
    counts = {"true_positives", "false_positives"}
    assert tested | counts == set(summary.loc["sdt"].index.get_level_values("measure"))
    failed = slope_fits.failure["sdt"].notna().sum()
    assert failed > 100
    assert tuple(summary.loc["sdt", "x1", "bias"][["replicates", "failed"]]) == (
        count - failed,
        failed,
    )
    assert "fewer events than coefficients" in (tmp_path / "out/tables.md").read_text()


@pytest.mark.slow
def test_fit_scores_match_values_computed_from_replayed_data(tmp_path):
    estimators = [{"use": "wls", "correction": "none"}]
    summary = run_study(tmp_path, replicates=3, test_rows=7, estimators=estimators, **SMOOTH)
    test = draw_test_block(build_study_plan(tmp_path / "study.yaml").scenarios[0], 0, None)
    run_cli_process("replay", tmp_path / "out", "--replicate", 2, "--data", tmp_path / "d.csv")
    data, stored = (
        pd.read_csv(tmp_path / "d.csv"),
        censorsim.load(tmp_path / "out").query("replicate == 2"),
    )
    assert list(data) == ["x1", "x2", "t", "z", "event", "y"]
    x = np.c_[np.ones(40), data[["x1", "x2", "t"]]]
    coef, rss = np.linalg.lstsq(x, data.z)[:2]
    f = 2 * np.sin(data.t)
    test_errors = (
        test.y[1] - np.c_[np.ones(7), *(test.variables[k][1] for k in ("x1", "x2", "t"))] @ coef
    )
    expected = {
        "test_mse": np.mean(test_errors**2),
        "test_r2": 1 - np.mean(test_errors**2) / np.var(test.y[1]),
        "estimate": coef,
        "ols_se": np.sqrt(rss / 36 * np.diag(np.linalg.inv(x.T @ x))),
        "fit_mse": rss[0] / 40,
        "fit_r2": 1 - rss[0] / 40 / np.var(data.z),
        "true_mse": np.mean((x @ coef - 2 * data.x1 + data.x2 - f) ** 2),
        "f_mse": np.var(coef[3] * data.t - f),
        "censored": 1 - data.event.mean(),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(stored[name], value, err_msg=name)
    errors, actual = (
        censorsim.load(tmp_path / "out").f_mse,
        summary.groupby("measure").value.first(),
    )
    assert (actual.f_mse, actual.f_mse_median) == pytest.approx((errors.mean(), errors.median()))


def test_summary_term_without_truth_has_no_bias(tmp_path):
    summary = run_study(tmp_path, estimators=["wls", "ss"], **SMOOTH)
    terms = summary.groupby(["estimator", "measure"]).term.agg(list)
    assert terms["wls", "mean"] == ["intercept", "x1", "x2", "t"]
    assert terms["wls", "bias"] == terms["wls", "coverage"] == terms["ss", "mean"] == ["x1", "x2"]


def test_summary_f_with_covariate_has_no_f_mse_and_factor_may_be_named_df(tmp_path):
    design = SMOOTH | {"f": "x2 + t", "factors": {"df": [5]}, "error": "student_t(df)"}
    assert "f_mse" not in set(run_study(tmp_path, estimators=["ss"], **design).measure)
    fits = censorsim.load(tmp_path / "out")
    assert (fits.df == 5).all() and (fits.fit_df >= 4).all()


@pytest.mark.slow
def test_summary_always_failing_estimator_keeps_its_rows(tmp_path):
    summary = run_study(tmp_path, censoring={"time": -100}, estimators=["wls"])
    row = summary.query("measure == 'true_mse'").iloc[0]
    assert np.isnan(row.value) and (row.replicates, row.failed) == (0, 30)
    assert "[30]" in (tmp_path / "out/tables.md").read_text()
    run_cli("report", tmp_path / "out")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_export_file_equals_loaded_fits(tmp_path, suffix):
    run_study(
        tmp_path,
        factors={"s": [1, 2.5]},
        estimators=["bj", {"use": "ffnn", "hidden": 2}],
        replicates=3,
    )
    run_cli("export", tmp_path / "out", "--to", path := tmp_path / f"fits.{suffix}")
    actual = pd.read_parquet(path) if suffix == "parquet" else pd.read_csv(path, engine="pyarrow")
    assert len(actual) == 2 * 3 * (3 + 1)
    columns = ["s", "replicate", "estimator", "estimate", "true_mse"]
    pd.testing.assert_frame_equal(
        actual[columns], censorsim.load(tmp_path / "out")[columns], check_exact=True
    )


@pytest.mark.slow
def test_mcse_of_emp_se_with_five_replicates_matches_sd(tmp_path):
    oracle = {"use": "wls", "correction": "oracle"}
    copies = {"factors": {"copy": list(range(400))}, "censoring": None, "estimators": [oracle]}
    summary = run_study(tmp_path, replicates=5, **copies)
    rows = summary.query("measure == 'emp_se' and term == 'x1'")
    assert np.sqrt(np.mean(rows.mcse**2)) == pytest.approx(rows.value.std(), rel=0.15)


def test_mcse_of_proportion_one_is_positive(tmp_path):
    row = run_study(tmp_path, replicates=60, n=200, estimators=["bj"]).query(
        "measure == 'power' and term == 'x1'"
    )
    assert row.value.item() == 1
    assert Z * row.mcse.item() == pytest.approx(3 / 60, rel=0.1)  # The rule of three.


def test_summary_stacked_scenarios_equal_separate_scenarios(tmp_path, monkeypatch):
    estimators = ["wls", {"name": "fewer", "use": "bj", "replicates": 7}, "sdt"]
    stacked = run_study(
        tmp_path,
        n=[5, 8, 30],
        factors={"s": [0, 1, 2]},
        beta={"intercept": 1, "x1": "s"},
        censoring={"level": [0.2, 0.6, 0.99]},
        measures={"scaled": "estimate * n + fit_mse"},
        replicates=20,
        estimators=estimators,
    )
    assert (stacked.replicates == 0).any() and stacked.failed.between(1, 10).any()
    tables = (tmp_path / "out/tables.md").read_text()
    monkeypatch.setattr("censorsim.metrics.summary.MAX_STACKED_VALUES", 0)
    separate = censorsim.run(tmp_path / "study.yaml", tmp_path / "out")
    pd.testing.assert_frame_equal(separate, stacked, check_exact=True)
    assert (tmp_path / "out/tables.md").read_text() == tables
