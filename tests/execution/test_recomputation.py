"""Stored fits of user code are reused only if a sample of them can be recomputed."""

import textwrap
from pathlib import Path

import pandas as pd
import pytest
from support import require_programs, run_study, write_study

import censorsim
from censorsim import CensorsimError
from censorsim.config.loader import read_study
from censorsim.execution import generations, recomputation, task_runner
from censorsim.execution.backends import slurm
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.backends.submission import run_submitted_shard
from censorsim.execution.run import run_shard
from censorsim.metrics.results import open_results

pytestmark = pytest.mark.slow

PLUGIN = {"name": "mine", "use": "mine.py:fit"}


READ_VARIABLE = "k = os.environ['K']"


UNCALIBRATED = {"censoring": {"time": "normal(3, 1)"}}


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    """Also lifts the time budget, so that the sample does not depend on the machine's load."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("K", "1")
    monkeypatch.setattr(generations, "BUDGET_SECONDS", 100.0)
    monkeypatch.setattr(recomputation, "WINDOW_SECONDS", 100.0)
    Path("parts").mkdir()


def write_plugin(body, header="", extra=""):
    """`body` sets k, which becomes every coefficient."""
    body = textwrap.indent(f"{body}\nreturn {{'coef': [float(k)] * 3, {extra}}}", "    ")
    Path("mine.py").write_text(f"import os, time\n{header}\n\ndef fit(data, rng):\n{body}\n")


def run_plugin(replicates=3, plugin=PLUGIN):
    """Return the plug-in's mean estimate."""
    summary = run_study(
        Path.cwd(), estimators=["wls", plugin], replicates=replicates, **UNCALIBRATED
    )
    return summary.query("estimator == 'mine' and measure == 'mean'").value.iloc[0]


def set_dependencies(monkeypatch, value):
    """Make each of the dependencies that the tests use yield `value`, which is 1 or 2."""
    monkeypatch.setenv("K", str(value))
    pd.DataFrame({"k": [value]}).to_parquet("k.parquet")
    Path("profile_helper.R").write_text(f"K <- {value}\n")
    Path("k.sh").write_text(f"echo {value}\n")
    for path in (Path("parts/extra.txt"), Path("extra.txt")):
        path.touch() if value == 2 else path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "expression",
    [
        "__import__('pandas').read_parquet('k.parquet').k[0]",
        "1 + os.path.exists('extra.txt')",
        "1 + sum(len(files) for _, _, files in os.walk('parts'))",
        "1 + ('extra.txt' in os.listdir())",
        "os.environ['K']",
        "os.popen('sh k.sh').read()",
    ],
)
def test_top_up_python_dependency_changed_refits(monkeypatch, expression):
    write_plugin(f"k = {expression}")
    for value in (1, 2):
        set_dependencies(monkeypatch, value)
        assert run_plugin(3 * value) == value


@pytest.mark.parametrize(
    "expression",
    [
        "1 + file.exists('extra.txt')",
        "1 + 'extra.txt' %in% list.files()",
        "K",
        "as.numeric(Sys.getenv('K'))",
    ],
)
def test_top_up_r_dependency_changed_refits(monkeypatch, expression):
    require_programs("Rscript")
    Path(".Rprofile").write_text("source('profile_helper.R')\n")
    Path("mine.R").write_text(f"fit <- function(data) list(coef = rep({expression}, 3))\n")
    for value in (1, 2):
        set_dependencies(monkeypatch, value)
        assert run_plugin(3 * value, PLUGIN | {"use": "mine.R:fit"}) == value


def test_rerun_nothing_missing_refits_once_and_revert_reuses(monkeypatch, capsys):
    write_plugin(READ_VARIABLE)
    for value, reused_count, is_change in ((1, 0, 0), (2, 3, 1), (2, 6, 0), (1, 6, 1)):
        monkeypatch.setenv("K", str(value))
        assert run_plugin() == value
        assert (censorsim.load("out").query("estimator == 'mine'").estimate == value).all()
        notices = capsys.readouterr().err
        assert f"Reusing {reused_count} stored" in notices
        assert notices.count("mine does not reproduce its stored fits") == is_change


def test_top_up_only_some_fits_or_values_changed_refits(monkeypatch):
    body = "k = os.environ['K'] if len(data.z) == 50 and rng.random() < 0.3 else 0"
    write_plugin(body, extra="'values': {'level': float(os.environ['LEVEL'])}")
    settings = {"estimators": [PLUGIN], "n": [40, 50, 60], **UNCALIBRATED}
    for step, (k, level) in enumerate(["11", "21", "22"]):
        monkeypatch.setenv("K", k)
        monkeypatch.setenv("LEVEL", level)
        summary = run_study(Path.cwd(), replicates=30 + step, **settings)
        assert set(censorsim.load("out").estimate) == {0, float(k)}
        assert set(summary.query("measure == 'level'").value) == {float(level)}


def test_top_up_regressor_dependency_changed_refits(monkeypatch):
    Path("model.py").write_text(
        "import os\nclass Constant:\n    def fit(self, x, y): pass\n"
        "    def predict(self, x): return x[:, 0] * 0 + float(os.environ['K'])\n"
    )
    settings = {"estimators": [{"use": "sdt", "model": "model.py:Constant"}], **UNCALIBRATED}
    run_study(Path.cwd(), replicates=3, **settings)
    monkeypatch.setenv("K", "2")
    summaries = (run_study(Path.cwd(), name, replicates=6, **settings) for name in ("out", "fresh"))
    pd.testing.assert_frame_equal(*summaries, check_exact=True)


@pytest.mark.parametrize("estimator", ["wls", PLUGIN])
def test_top_up_data_function_changed_after_first_block_refits(monkeypatch, capsys, estimator):
    """At this n a block is one data set, and the scenario's key covers the first block alone."""
    Path("data.py").write_text(
        "import os\ndef draw(n, rng):\n    a, b, e = rng.normal(size=(3, n))\n"
        "    shift = 0 if str(a[0]) == os.environ.get('FIRST') else float(os.environ['K']) - 1\n"
        "    return {'x': {'a': a, 'b': b}, 'mean': a, 'y': a + e + shift}\n"
    )
    write_plugin("k = data.z.mean()")
    settings = {"generate": "data.py:draw", "covariates": None, "error": None}
    settings["beta"] = {"intercept": 0, "a": 1}
    settings |= {"n": 2048, "estimators": [estimator], "censoring": {"level": 0.3}}
    run_study(Path.cwd(), replicates=3, **settings)
    results = open_results(Path("out"))
    first_x = results.store.read(*results.manifest.get_keys(), range(1, 2), ["x"])["x"][0]
    monkeypatch.setenv("FIRST", str(first_x[2048]))
    monkeypatch.setenv("K", "2")
    summaries = (run_study(Path.cwd(), name, replicates=6, **settings) for name in ("out", "fresh"))
    pd.testing.assert_frame_equal(*summaries, check_exact=True)
    assert "does not reproduce its stored fits" in capsys.readouterr().err


def run_one_shard(index, output_directory="out"):
    study = read_study(write_study(Path.cwd(), estimators=[PLUGIN], replicates=6, **UNCALIBRATED))
    with WorkerPool(1) as workers:
        return run_shard(study, Path(output_directory), workers, (index, 2), False)


def test_shard_dependency_changed_rejects_earlier_shard(monkeypatch):
    write_plugin(READ_VARIABLE)
    run_one_shard(1)
    monkeypatch.setenv("K", "2")
    run_one_shard(2)
    assert censorsim.load("out").estimate.tolist() == [2] * 9
    run_one_shard(1)
    assert censorsim.load("out").estimate.tolist() == [2] * 18


def test_shard_concurrent_shard_differs_rejects_mixed_fits(monkeypatch):
    """The plug-in moves the other shard's file in, as if that shard had finished meanwhile."""
    write_plugin(f"{READ_VARIABLE}\nif k == '2': os.system('cp other/fits/* out/fits')")
    run_one_shard(1, "other")
    Path("out/fits").mkdir(parents=True)
    monkeypatch.setenv("K", "2")
    with pytest.raises(CensorsimError, match="differs between machines"):
        run_one_shard(2)
    assert censorsim.load("out").empty
    assert run_plugin(6) == 2


def test_run_dependency_changed_midway_rejects_mixed_fits():
    body = "CALLS.append(1)\nif len(CALLS) == 15: os.mkdir('flag')\nk = 1 + os.path.exists('flag')"
    write_plugin(body, "CALLS = [1] * 99 * os.path.exists('flag')")
    with pytest.raises(CensorsimError, match="mine changed during the run"):
        run_plugin(30)
    assert set(censorsim.load("out").estimator) == {"wls"}
    assert run_plugin(30) == 2


def test_slurm_dependency_changed_stops_job_and_resubmission_refits(monkeypatch):
    monkeypatch.setattr(slurm, "submit_job", lambda *_: ("1", 0))
    write_plugin(READ_VARIABLE)
    path = write_study(Path.cwd(), estimators=[PLUGIN], replicates=6, **UNCALIBRATED)

    def submit_study():
        earlier_paths = set(Path("out/slurm").glob("study-*.json"))
        slurm.submit_study(read_study(path), Path("out"), print, 2, False, False, [])
        return (set(Path("out/slurm").glob("study-*.json")) - earlier_paths).pop()

    def run_job(frozen_path, index):
        with WorkerPool(1) as workers:
            run_submitted_shard(frozen_path, path, workers, (index, 2), False)

    run_job(frozen_path := submit_study(), 1)
    monkeypatch.setenv("K", "2")
    with pytest.raises(CensorsimError, match="submitted: something that mine depends on"):
        run_job(frozen_path, 2)
    assert censorsim.load("out").estimate.tolist() == [1] * 9
    frozen_path = submit_study()
    for index in (1, 2):
        run_job(frozen_path, index)
    assert censorsim.load("out").estimate.tolist() == [2] * 18


def test_dask_top_up_dependency_changed_refits():
    from distributed import LocalCluster

    write_plugin("k = 1 + os.path.exists('extra.txt')")
    path = write_study(Path.cwd(), estimators=[PLUGIN], **UNCALIBRATED)
    with LocalCluster(
        n_workers=1, host="127.0.0.1", protocol="tcp", processes=False, dashboard_address=None
    ) as cluster:
        for value in (1, 2):
            censorsim.run(path, "out", replicates=3 * value, scheduler=cluster.scheduler_address)
            assert censorsim.load("out").estimate.tolist() == [value] * 9 * value
            Path("extra.txt").touch()


@pytest.mark.parametrize(
    ("body", "extra"),
    [
        ("k = data.z.mean() + 1e-5 * float(os.environ['K'])", ""),
        ("k = 1", "'values': {'elapsed': time.perf_counter()}"),
        ("k = 1\nif os.environ['K'] == '2' and rng.random() < 0.5: raise TimeoutError", ""),
        ("k = 1\nif os.environ['K'] == '1' and rng.random() < 0.5: raise TimeoutError", ""),
        ("k = 1\nif os.environ['K'] == '2': open('/nonexistent/prior.txt')", ""),
    ],
    ids=["rounding", "timing", "new timeout", "stored timeout", "transient failure"],
)
def test_rerun_machine_dependent_difference_reuses(monkeypatch, capsys, body, extra):
    write_plugin(body, extra=extra)
    run_plugin(10)
    monkeypatch.setenv("K", "2")
    run_plugin(10)
    assert "Reusing 20 stored" in capsys.readouterr().err


def test_rerun_timeout_setting_exceeded_reuses(monkeypatch, capsys):
    write_plugin("k = 1\nif os.environ['K'] == '2': time.sleep(60)")
    run_plugin(1, plugin := PLUGIN | {"timeout": 0.5})
    monkeypatch.setenv("K", "2")
    assert run_plugin(1, plugin) == 1
    assert "Reusing 2 stored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("amplification", "processor", "reused_count"), [(1, "b", 20), (1, "a", 10), (0, "b", 10)]
)
def test_rerun_other_processor_allows_only_for_amplified_rounding(
    monkeypatch, capsys, amplification, processor, reused_count
):
    """The plug-in amplifies the last bits of z into noise of 0.01. K stands for the rounding."""
    seed = f"repr(({amplification} * data.z[0] ** 2, os.environ['K']))"
    write_plugin(f"k = data.z.mean() + random.Random({seed}).gauss(0, 0.01)", "import random")
    for value, name in (("1", "a"), ("2", processor)):
        monkeypatch.setenv("K", value)
        monkeypatch.setattr(
            task_runner, "get_processor_name", lambda name=name: f"processor {name}"
        )
        run_plugin(10)
    assert f"Reusing {reused_count} stored" in capsys.readouterr().err


def test_rerun_seed_differs_between_processes_stops_without_refitting():
    write_plugin("k = SEED", "SEED = os.getpid()")
    mean = run_plugin()
    with pytest.raises(CensorsimError, match="two different results"):
        run_plugin()
    assert (censorsim.load("out").query("estimator == 'mine'").estimate == mean).all()


def test_rerun_stored_failure_now_succeeds_retries_failures(monkeypatch, capsys):
    write_plugin("k = 1\nassert os.environ['K'] == '2' or rng.random() < 0.5")
    run_plugin(20)
    failure_count = censorsim.load("out").query("term == 'x1'").failure.count()
    monkeypatch.setenv("K", "2")
    run_plugin(20)
    assert f"Reusing {40 - failure_count} stored" in capsys.readouterr().err
    assert failure_count > 0 == censorsim.load("out").failure.count()


@pytest.mark.parametrize(("single_window_seconds", "expected"), [(60, 2), (0, 1)])
def test_rerun_slow_plugin_limits_recomputed_fit_count(
    monkeypatch, single_window_seconds, expected
):
    write_plugin("k = 1\nprint(file=open('calls.log', 'a'), flush=True)")
    run_plugin(50)
    Path("calls.log").unlink()
    monkeypatch.setattr(generations, "BUDGET_SECONDS", 0)  # Every fit now counts as slow.
    monkeypatch.setattr(recomputation, "WINDOW_SECONDS", 0)
    monkeypatch.setattr(recomputation, "SINGLE_WINDOW_SECONDS", single_window_seconds)
    run_plugin(50)
    assert Path("calls.log").read_text().count("\n") == expected
