"""`solve` through the command and through Python."""

import pandas as pd
import pytest
from scipy import optimize, stats
from support import run_cli, run_cli_process, run_study, write_study

import censorsim
from censorsim.errors import InputError

pytestmark = pytest.mark.slow
TWO_SAMPLES = {
    "n": 100,
    "covariates": {"trt": "i % 2"},
    "beta": {"intercept": 0, "trt": "effect"},
    "factors": {"effect": [0.5]},
    "censoring": {"level": 0},
    "estimators": [{"name": "ols", "correction": "none", "model": "linear", "se": "formula"}],
}
OPTIONS = "--target", "80%", "--between", "20,500", "--precision", "5%"


def compute_power(n, effect):
    return stats.nct(n - 2, effect * n**0.5 / 2).sf(stats.norm.ppf(0.975))


def assert_near(row, exact):
    """Twice the 95% interval's width is about four SEs."""
    assert row.lower <= row.solution <= row.upper
    assert abs(row.solution - exact) < row.upper - row.lower


def test_solve_for_n_matches_closed_form_in_each_combination(tmp_path):
    config = write_study(tmp_path, **TWO_SAMPLES | {"factors": {"effect": [0.5, 0.8, 0.01]}})
    output = run_cli("solve", config, *OPTIONS, "--out", tmp_path / "out", status=3)
    table = pd.read_csv(tmp_path / "out/solution.csv")
    for row in table[:2].itertuples():
        assert_near(
            row, optimize.brentq(lambda n, d=row.effect: compute_power(n, d) - 0.8, 20, 500)
        )
    assert table.solution.isna().tolist() == [False, False, True]
    assert "power does not reach 0.8 for n from 20 to 500" in output.output
    assert (tmp_path / "out/figures/solution.png").stat().st_size > 10_000


def test_solve_for_effect_matches_closed_form(tmp_path):
    config = write_study(tmp_path, **TWO_SAMPLES)
    table = censorsim.solve(config, "effect", between=(0, 1), out=tmp_path / "out", jobs=1)
    assert_near(table.iloc[0], optimize.brentq(lambda d: compute_power(100, d) - 0.8, 0, 1))


def test_solve_for_falling_measure_matches_closed_form(tmp_path):
    config = write_study(tmp_path, **TWO_SAMPLES)
    options = {"between": "20,2000", "precision": "5%", "out": tmp_path / "out", "jobs": 1}
    assert_near(censorsim.solve(config, "n", "mse", 0.02, **options).iloc[0], 4 / 0.02)


def test_solve_for_event_count_matches_schoenfeld(tmp_path):
    keys = {"n": 800, "error": None, "hazard": 0.1, "beta": {"trt": "log(0.7)"}}
    keys |= {"factors": {"deaths": [100, 500]}, "censoring": {"events": "deaths"}}
    config = write_study(tmp_path, **TWO_SAMPLES | keys | {"estimators": ["logrank_test"]})
    table = censorsim.solve(config, "deaths", precision=0.05, out=tmp_path / "out", jobs=1)
    assert_near(table.iloc[0], 4 * (1.959964 + 0.841621) ** 2 / 0.356675**2)


def test_solve_resumes_and_gives_one_answer_on_workers_and_dask(tmp_path):
    from distributed import LocalCluster

    config, out = write_study(tmp_path, **TWO_SAMPLES), tmp_path / "out"

    def solve(directory, *options):
        run_cli_process("solve", config, *OPTIONS, "--out", directory, *options)
        return [(directory / name).read_text() for name in ("solution.csv", "curve.csv")]

    expected, files = solve(out, "--jobs", 1), sorted((out / "runs/fits").glob("[!_]*.parquet"))
    assert solve(out, "--jobs", 2) == expected
    assert sorted((out / "runs/fits").glob("[!_]*.parquet")) == files
    files[-1].unlink()
    assert solve(out, "--jobs", 2) == expected
    with LocalCluster(
        n_workers=1, host="127.0.0.1", protocol="tcp", processes=False, dashboard_address=None
    ) as cluster:
        assert solve(tmp_path / "dask", "--scheduler", cluster.scheduler_address) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": "efect"}, "not a numeric factor of the study. Did you mean 'effect'"),
        ({"measure": "powr"}, "measure: 'powr' is not known"),
        ({"target": 80}, "power is a proportion, and 80 is not between 0 and 1"),
        ({"between": "1,000,2,000"}, "between: give two numbers"),
        ({"between": (1, 500)}, "rows are too few"),
        ({"between": (20, 1e9)}, "above the limit"),
        ({"term": "tr"}, "ols has no power for 'tr'"),
        ({"measure": "true_mse", "term": "trt"}, "is a measure of the whole fit"),
        ({"measure": "f_mse"}, "the fits give no f_mse"),
        ({"precision": 0}, "precision: 0% is outside"),
        ({"between": (10, 20)}, "does not reach 0.8 for n from 10 to 20"),
        ({"factor": "effect", "between": (-1, 1)}, "is not monotone for effect from -1 to 1"),
        ({"factor": "censoring", "between": (0, 1)}, "between: .* below 1"),
    ],
)
def test_invalid_request_gets_one_message(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        censorsim.solve(write_study(tmp_path, **TWO_SAMPLES), out=tmp_path / "out", **options)


def test_solve_into_a_results_directory_is_refused(tmp_path):
    run_study(tmp_path, **TWO_SAMPLES, replicates=2)
    with pytest.raises(InputError, match="holds a study's results"):
        censorsim.solve(tmp_path / "study.yaml", out=tmp_path / "out")
