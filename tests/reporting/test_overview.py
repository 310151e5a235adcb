"""published.csv, the verdict counts of `status`, and study files given as results paths."""

import numpy as np
import pandas as pd
import pytest
from support import run_cli, run_study, write_study

import censorsim
from censorsim.errors import InputError

HEADER = "estimator,term,measure,printed,runs,scale\n"


def test_published_csv_percentile_ranks_among_single_runs(tmp_path):
    rows = ["mean,20.50000,30,0.1", "rmse,0.200000,30,1", "median_abs_error,0.200000,30,1"]
    rows += ["mean,2,30,1", "emp_se,0.2,30,1", "coverage,0.9,30,1"]
    (tmp_path / "p.csv").write_text(HEADER + "".join(f"wls,x1,{row}\n" for row in rows[:3]))
    with (tmp_path / "p.csv").open("a") as file:
        file.writelines(f"sdt,x1,{row}\n" for row in rows[3:])
    run_study(tmp_path, published="p.csv")
    fits = censorsim.load(tmp_path / "out").query("term == 'x1'")
    wls, sdt = (fits[fits.estimator == name].estimate for name in ("wls", "sdt"))
    within_tolerance = np.mean(abs(wls - 2) < 0.2)
    rounded_rank = np.mean(sdt.round() < 2) + np.mean(sdt.round() == 2) / 2
    cells = pd.read_csv(tmp_path / "out/published.csv")
    expected = 100 * np.array(
        [np.mean(wls < 2.05), within_tolerance, within_tolerance, rounded_rank, np.nan, np.nan]
    )
    np.testing.assert_allclose(cells.percentile, expected)
    np.testing.assert_array_equal(cells.single_runs, [30] * 4 + [np.nan] * 2)


def test_status_several_studies_counts_cells_by_paper_and_estimator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "40,wls,x1,mean,2.0,1,1\n60,wls,x1,mean,99,1,1\n60,sdt,x1,mean,2.0,1,1\n"
    for paper in ("p", "q"):
        (tmp_path / f"{paper}.csv").write_text(f"n,{HEADER}{rows}")
    for name, n, paper in (("a", 40, "p"), ("b", 60, "p"), ("c", 40, "q")):
        title = f"Paper {paper}, n = {n}"
        censorsim.run(
            write_study(tmp_path, name, n=n, title=title, published=f"{paper}.csv"), jobs=1
        )
    text = run_cli("status", "a.yaml", "results/b", "c.yaml", "results/a", cwd=tmp_path).stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[:3] == [f"results/{name}: Complete." for name in "abc"]
    assert lines[-4:] == [
        "Paper p wls 1 2",
        "Paper p sdt 1 1",
        "Paper q, n = 40 wls 1 1",
        "All 3 4",
    ]


def test_study_file_as_results_path_resolves_only_to_its_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = write_study(tmp_path)
    assert "has not been run" in run_cli("report", study, status=2, cwd=tmp_path).stderr
    censorsim.run(study, jobs=1)
    run_cli("export", "study.yaml", "--to", "fits.csv", cwd=tmp_path)
    assert len(pd.read_csv("fits.csv")) == len(censorsim.load("results/study"))
    (tmp_path / "other").mkdir()
    for path, message in (
        (write_study(tmp_path / "other"), "was made from"),
        ("fits.csv", "not a results directory or a study's YAML file"),
        ("absent.yaml", "does not exist"),
    ):
        with pytest.raises(InputError, match=message):
            censorsim.load(path)
