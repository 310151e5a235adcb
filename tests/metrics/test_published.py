"""Reproduction of the published tables, and the range that a printed value must lie in."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import CONFIGS, DATA, run_cli, run_study, write_shipped_study

import censorsim
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.published import compute_mean_margins


def run_comparison(config, directory, **options):
    """Run a study, and return its summary and its published.csv."""
    summary = censorsim.run(config, directory, jobs=1, **options)
    return summary, pd.read_csv(directory / "published.csv")


def assert_matches_independent_simulation(summary, cell_count):
    reference = pd.read_csv(DATA / "published_protocol.csv").fillna({"term": ""})
    merged = reference.merge(summary, on=["n", "censoring", "estimator", "term", "measure"])
    error = merged.sd * np.sqrt(1 / merged.replicates_x + 1 / merged.replicates_y)
    assert len(merged) == cell_count
    assert ((merged["mean"] - merged.value).abs() < 4.5 * error).all()


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_published_2017_tables_are_reproduced(tmp_path, seed):
    summary, cells = run_comparison(CONFIGS / "linear_tables.yaml", tmp_path, seed=seed)
    assert len(cells) == 180
    assert (cells.verdict == "inside").sum() >= 177
    assert cells[cells.printed == 0.0364].verdict.item() == "outside"
    assert_matches_independent_simulation(summary, 180)


@pytest.mark.slow
def test_published_2017_tables_under_bernoulli_mechanism_are_outside(tmp_path):
    censoring = {"level": [0.1, 0.25, 0.4], "mechanism": "bernoulli"}
    config = write_shipped_study(
        tmp_path, "linear_tables", censoring=censoring, estimators=["wls", "sdt"]
    )
    assert (run_comparison(config, tmp_path / "out")[1].verdict == "outside").sum() > 90


@pytest.mark.slow
def test_published_2022_spline_cells_are_reproduced(tmp_path):
    config = write_shipped_study(
        tmp_path, "plm_n50", n=[50, 200], estimators=[{"use": "ss", "order": "rows"}]
    )
    summary, cells = run_comparison(config, tmp_path / "out")
    assert cells.verdict.tolist() == ["inside"] * 4
    assert_matches_independent_simulation(summary, 4)


@pytest.mark.parametrize("runs", [1, 5, 100, 1000])
def test_compute_mean_margins_exponential_sample_matches_gamma_quantiles(runs):
    sample = np.random.default_rng(1).exponential(size=400_000)
    row = SummaryRow(None, "", "fit_mse", sample.mean(), stats.sem(sample), len(sample), 0)
    low, high = stats.gamma(runs, scale=1 / runs).ppf([0.0005, 0.9995])
    assert compute_mean_margins(row, sample, runs) == pytest.approx((1 - low, high - 1), rel=0.07)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("30;wls;x1;mean;2,0;10", "line 3: .*write 0.3 or 30%"),
        ("30%;WLS;x1;mean;2,0;10", "line 3: an earlier line gives the same cell"),
        ("0,3;wls;x1;maen;2,0;10", "'mean'"),
    ],
)
def test_published_invalid_row_is_rejected(tmp_path, row, message):
    header = "censoring;estimator;term;measure;printed;runs;remark"
    (tmp_path / "p.csv").write_text(f"{header}\n0,3;wls;x1;mean;1,98;10;fine\n{row}\n")
    with pytest.raises(censorsim.InputError, match=message):
        run_study(tmp_path, published="p.csv")


@pytest.mark.slow
def test_run_plm_n50_prints_table_and_cautions(tmp_path):
    text = run_cli(
        "run", CONFIGS / "plm_n50.yaml", "--replicates", 2, "--out", tmp_path, "--jobs", 1
    ).stdout
    assert max(map(len, text.splitlines())) <= 100
    for part in (
        "3.6027",
        "0.0755",
        "ffnn_covariates",
        "test_mse",
        "mechanism: flag",
        "its answer",
    ):
        assert part in " ".join(text.split())
    fits = censorsim.load(tmp_path).groupby("estimator").first()
    assert fits.architecture["ffnn"].startswith("5-") and fits.architecture[
        "ffnn_covariates"
    ].startswith("3-")
    assert fits.smoothing["ss"] > 0
    assert np.isnan(fits.test_mse["ffnn"])


def test_published_factor_named_scale_is_kept_apart_from_printed_scale(tmp_path):
    header = "scale,estimator,term,measure,printed,runs,printed_scale"
    (tmp_path / "p.csv").write_text(f"{header}\n2,wls,x1,mean,200,10,0.01\n")
    run_study(tmp_path, published="p.csv", factors={"scale": [1, 2]}, error="scale * normal()")
    (row,) = pd.read_csv(tmp_path / "out/published.csv").itertuples()
    assert (row.scale, row.printed_scale, row.verdict) == (2, 0.01, "inside")
