"""Every printed value is accounted for, and gets only a verdict that the replicates support."""

import numpy as np
import pandas as pd
import pytest
import yaml
from support import CONFIGS, run_study, write_shipped_study

import censorsim
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.published import PublishedComparison, Z
from censorsim.metrics.results import open_results
from censorsim.reporting.overview import format_verdict_counts
from censorsim.storage.manifest import PrintedRecord

MATCHING_ROWS = "law,n,estimator,term,measure,printed,runs\n" + "".join(
    f"Normal,40,wls,{term},mean,{value},1\n"
    for term, value in (("intercept", 1.0), ("x1", 2.0), ("x2", -1.0))
)


def run_with_extra_row(directory, row):
    (directory / "printed.csv").write_text(f"{MATCHING_ROWS}{row},2.0,1\n")
    run_study(
        directory, published="printed.csv", factors={"law": {"Normal": "normal()"}}, error="law"
    )
    return (directory / "out/tables.md").read_text().replace("\\", "")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("Normal,40,wsl,x1,mean", "no estimator 'wsl' (closest: 'wls')"),
        ("Normal,40,cox,x1,mean", "no estimator 'cox'"),
        ("Nromal,40,sdt,x1,mean", "no law 'Nromal' (closest: 'Normal')"),
        ("Normal,40,sdt,intercpt,mean", "no term 'intercpt' (closest: 'intercept')"),
        ("Normal,40,sdt,,mean", "sdt has no mean without a term"),
        ("Normal,40,sdt,,f_mse", "no values of the measure 'f_mse'"),
    ],
)
def test_published_unmatched_row_is_counted_and_named(tmp_path, row, reason):
    text = run_with_extra_row(tmp_path, row)
    assert "3 of 4 printed cells inside" in text
    assert f"1 of 4 printed cells not compared ({reason}" in text
    (overview,) = format_verdict_counts([(tmp_path / "out", open_results(tmp_path / "out"))])
    assert overview.splitlines()[-1].split() == ["All", "3", "4"]


def test_published_row_for_other_scenario_is_named_outside_total(tmp_path):
    text = run_with_extra_row(tmp_path, "Normal,400,wls,x1,mean")
    assert "3 of 3 printed cells inside" in text and "left out (n = 400: 1 row)" in text


@pytest.mark.parametrize("replicate_count", [6, 30, 99])
def test_verdict_true_mean_of_skewed_replicates_is_rarely_outside(replicate_count):
    samples = np.random.default_rng(1).lognormal(size=(5000, replicate_count))
    printed = PrintedRecord("", {}, "wls", "", "fit_mse", str(np.exp(0.5)), 1.0, 10**6)
    verdicts = []
    for mean, sd in zip(samples.mean(axis=1), samples.std(axis=1, ddof=1), strict=True):
        mcse = sd / np.sqrt(replicate_count)
        row = SummaryRow(None, "", "fit_mse", mean, mcse, replicate_count, 0)
        verdicts.append(
            PublishedComparison(printed, row, mean - Z * mcse, mean + Z * mcse, 0, 0).verdict
        )
    assert verdicts.count("outside") <= 0.001 * len(verdicts)
    assert ("inside" in verdicts) == (replicate_count >= 30)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plm_n50", "plm_n200"])
def test_main_job_few_replicates_prints_one_table_without_verdicts(tmp_path, name):
    estimators = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())["estimators"]
    estimators[1:] = [entry | {"units": 2, "epochs": 5} for entry in estimators[1:]]
    study = write_shipped_study(tmp_path, name, estimators=estimators)
    censorsim.run(study, tmp_path / "out", jobs=1, replicates=6)
    published = pd.read_csv(tmp_path / "out/published.csv", dtype=str)
    assert published.verdict.tolist() == ["undecided"] * 4
    text = (tmp_path / "out/tables.md").read_text()
    assert "4 of 4 printed cells undecided" in text and "outside" not in text
    lines = [line for line in text.split("## ")[1].splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert header[2:] == ["ss · ours", "ss · printed", "ffnn · ours", "ffnn · printed"]
    assert [row[0] for row in rows] == ["10%", "40%"]
    assert [cell.split()[0] for row in rows for cell in row[3::2]] == published.printed.tolist()
