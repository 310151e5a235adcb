"""User code that starts processes, depends on the working directory, or is edited between runs."""

import random
import shutil
import signal

import pandas as pd
import pytest
from support import (
    PLUGIN_ENTRY,
    require_programs,
    run_study,
    start_cli_process,
    wait_until,
    write_plugin,
    write_study,
)

import censorsim
from censorsim import CensorsimError
from censorsim.config.loader import read_study
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.run import run_shard

SEARCH = """\
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def search():
    grid = {"max_depth": [1, 2, 3]}
    return GridSearchCV(RandomForestRegressor(2), grid, cv=2, n_jobs=2)

def pipeline():
    return make_pipeline(StandardScaler(), LinearRegression())
"""


def test_regressor_parallel_search_is_reproducible_and_pipeline_is_weighted(tmp_path):
    (tmp_path / "models.py").write_text(SEARCH)
    models = [{"name": k, "use": "wls", "model": f"models.py:{k}"} for k in ("search", "pipeline")]
    a, b = (
        run_study(tmp_path, output_directory, estimators=["wls", *models], replicates=3)
        for output_directory in "ab"
    )
    assert a.equals(b) and a.failed.max() == 0
    errors = a.query("measure == 'true_mse'").set_index("estimator").value
    assert errors["pipeline"] == pytest.approx(errors["wls"])


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("import joblib", "k = joblib.Parallel(2)([joblib.delayed(square)(3)])[0]"),
        ("import multiprocessing as m", "k = m.get_context('spawn').Pool(1).map(square, [3])[0]"),
        ("os.chdir('/')", "k = 9"),
        ("", "if not os.fork(): sys.exit()\nos.wait(); k = 9"),
        ("", "k = 9 if os.fork() else 1"),
    ],
)
def test_plugin_starting_processes_or_changing_directory_succeeds(
    tmp_path, monkeypatch, header, body
):
    monkeypatch.chdir(tmp_path)
    header = f"import os, sys\n{header}\ndef square(x): return x * x"
    write_plugin(tmp_path, f'{body}\nreturn {{"coef": [k] * 3}}', header)
    summary = censorsim.run(
        write_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=2), "out", jobs=1
    )
    assert summary.query("measure == 'mean'").value.tolist() == [9] * 3
    assert (tmp_path / "out/summary.csv").exists()


@pytest.mark.parametrize(
    ("file_name", "source"),
    [
        ("mine.py", "def fit(data, rng): open('pbc.csv')"),
        ("mine.py", "import numpy\nnumpy.loadtxt('pbc.csv')"),
        ("mine.R", "fit <- function(data) read.csv('pbc.csv')"),
        ("mine.R", "pbc <- read.csv('pbc.csv')"),
    ],
)
def test_plugin_relative_path_from_other_directory_names_both(
    tmp_path, monkeypatch, file_name, source
):
    if file_name.endswith(".R"):
        require_programs("Rscript")
    (working_directory := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(working_directory)
    (tmp_path / "pbc.csv").write_text("1\n")
    (tmp_path / file_name).write_text(source + "\n")
    with pytest.raises(CensorsimError) as error:
        run_study(tmp_path, estimators=[f"{file_name}:fit"])
    assert f"working directory, {working_directory}, but {tmp_path}/pbc.csv" in str(error.value)


VERSIONS = {
    "mine.py": """\
import os, time
import numpy as np
def fit(data, rng):
    if "STARTED" in os.environ:
        open(os.environ["STARTED"], "w").close(), time.sleep(0.05)
    from helper import SHIFT
    assert rng.random() > 0.1
    prior = np.loadtxt("prior.txt") if data.z[0] > 0 else 0
    return {{"coef": np.linalg.lstsq(data.x, data.z)[0] + SHIFT + prior + {}}}
""",
    "data.py": """\
import numpy as np
SLOPE = np.loadtxt("slope.txt")
def draw(n, rng):
    a = rng.normal(size=n)
    return {{"x": {{"a": a}}, "mean": SLOPE * a, "y": SLOPE * a + {} + rng.normal(size=n)}}
""",
    "helper.py": "SHIFT = {}",
    "prior.txt": "{}",
    "slope.txt": "{}",
}


@pytest.mark.parametrize("seed", range(2))
def test_run_random_edits_shards_and_kills_match_fresh_run(tmp_path, monkeypatch, seed):
    """Each file has two versions, so a second edit is a revert."""
    monkeypatch.chdir(tmp_path)
    rng, versions, count = random.Random(seed), dict.fromkeys(VERSIONS, 1), 8
    design = {"generate": "data.py:draw", "covariates": None, "error": None, "beta": {"a": 1}}
    design |= {"n": 600, "censoring": {"time": "normal(1, 1)"}, "estimators": ["wls", PLUGIN_ENTRY]}

    def write_files():
        for name, version in versions.items():
            (tmp_path / name).write_text(VERSIONS[name].format(version))
        return write_study(tmp_path, replicates=count, **design)

    for _ in range(2):
        for step in rng.sample(["edit"] * 3 + ["top up", "shard", "shard", "kill"], 7):
            if step == "edit":
                versions[rng.choice(list(versions))] ^= 3
            count += 3 * (step == "top up")
            study = write_files()
            if step == "shard":
                with WorkerPool(1) as workers:
                    shard = rng.randint(1, 3), 3
                    run_shard(read_study(study), tmp_path / "out", workers, shard, False)
            elif step == "kill":
                with monkeypatch.context() as patch:
                    patch.setenv("STARTED", str(flag := tmp_path / f"flag{rng.random()}"))
                    process = start_cli_process(
                        "run", study, "--out", "out", "--replicates", count + 9
                    )
                wait_until(flag.exists)
                process.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM]))
                process.communicate()
        shutil.rmtree("fresh", ignore_errors=True)
        summaries = (
            censorsim.run(study, output_directory, jobs=1) for output_directory in ("out", "fresh")
        )
        pd.testing.assert_frame_equal(*summaries, check_exact=True)
