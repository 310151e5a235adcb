"""Calls of `censorsim.run`, in sequence or in threads, behave like separate commands."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_same_fits, run_cli_process, write_study

import censorsim
from censorsim.execution.backends import pool

PLUGIN = """\
from pathlib import Path
import helper

SHIFT = float(Path(__file__).with_name("shift.txt").read_text())

def fit(data, rng):
    return {"coef": rng.normal(size=3) + SHIFT + helper.SHIFT}
"""


def write_plugin_study(directory, helper, shift=0, **changes):
    directory.mkdir(exist_ok=True)
    (directory / "mine.py").write_text(PLUGIN)
    (directory / "helper.py").write_text(f"SHIFT = {helper}\n")
    (directory / "shift.txt").write_text(str(shift))
    return write_study(directory, estimators=["mine.py:fit"], **changes)


def assert_matches_command(config, shift):
    output_directory, fresh = config.with_name("out"), config.with_name(f"fresh{shift}")
    run_cli_process("run", config, "--out", fresh, "--jobs", 1)
    assert_same_fits(output_directory, fresh)
    assert censorsim.load(output_directory)["estimate"].mean() == pytest.approx(shift, abs=1)


def test_run_in_two_threads_isolates_helper_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "WORKER_START_SECONDS", 1e-9)  # Makes the pool start workers.
    configs = {
        jobs: write_plugin_study(tmp_path / str(jobs), 10 * jobs, replicates=200) for jobs in (2, 3)
    }
    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(censorsim.run, config, config.with_name("out"), jobs=jobs)
            for jobs, config in configs.items()
        ]
        for run in runs:
            run.result(timeout=200)
    for jobs, config in configs.items():
        censorsim.run(config, config.with_name("serial"), jobs=1)
        assert_same_fits(config.with_name("out"), config.with_name("serial"))
        mean = censorsim.load(config.with_name("out"))["estimate"].mean()
        assert mean == pytest.approx(10 * jobs, abs=1)


def test_run_called_again_reloads_edited_code(tmp_path):
    for name, helper, shift in (("a", 10, 0), ("a", 10, 5), ("a", 20, 5), ("b", 30, 5)):
        config = write_plugin_study(tmp_path / name, helper, shift)
        censorsim.run(config, config.with_name("out"), jobs=1)
        mean = censorsim.load(config.with_name("out"))["estimate"].mean()
        assert mean == pytest.approx(helper + shift, abs=1)
    assert_matches_command(config.parent.with_name("a") / config.name, 25)
