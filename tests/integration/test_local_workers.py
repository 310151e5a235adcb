"""Runs on local worker processes: their start, their results and their resource use."""

import operator
import os
import platform
import pty
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from support import (
    COMMAND,
    assert_same_fits,
    build_study_plan,
    run_cli,
    start_cli_process,
    write_study,
)

import censorsim
from censorsim.execution import entry_points
from censorsim.execution import run as engine_run
from censorsim.execution.backends import pool
from censorsim.execution.backends.pool import WorkerPool
from censorsim.storage.manifest import Cell


def test_run_two_workers_matches_serial_run(mixed, tmp_path):
    run_cli("run", mixed.config, "--out", tmp_path, "--jobs", 2)
    assert_same_fits(tmp_path, mixed.serial)


def test_run_concurrent_on_one_directory_matches_serial_run(mixed, tmp_path):
    runs = [
        start_cli_process("run", mixed.config, "--out", tmp_path, "--jobs", 1) for _ in range(2)
    ]
    for process in runs:
        error = process.communicate()[1]
        assert process.returncode == 0, error
    run_cli("run", mixed.config, "--out", tmp_path, "--jobs", 1)
    assert_same_fits(tmp_path, mixed.serial)
    assert not pd.read_parquet(tmp_path / "fits").duplicated(["key", "replicate"]).any()


def test_run_on_terminal_shows_progress_bar(tmp_path):
    controller, terminal = pty.openpty()
    command = [*COMMAND, "run", write_study(tmp_path, replicates=3000), "--out", tmp_path / "out"]
    subprocess.run(
        command,
        stderr=terminal,
        stdout=subprocess.DEVNULL,
        check=True,
        env=os.environ | {"TERM": "xterm"},
    )
    output = os.read(controller, 1 << 16).decode(errors="replace")
    for descriptor in (controller, terminal):
        os.close(descriptor)
    assert "6,000 fits" in output and "left" in output


def test_run_with_workers_main_process_does_not_import_numba(tmp_path):
    config = write_study(tmp_path)
    script = (
        "import sys, censorsim; from censorsim.execution.backends import pool\n"
        "pool.WORKER_START_SECONDS = 1e-9\n"
        "censorsim.run(sys.argv[1], jobs=2); print('numba' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, config], cwd=tmp_path)
    assert printed.split() == [b"False"]


def test_run_serial_imports_no_analysis_or_figure_library(tmp_path):
    arguments = ["run", write_study(tmp_path), "--out", tmp_path / "out", "--jobs", "1"]
    command = [sys.executable, "-X", "importtime", "-m", "censorsim", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "numba" in imported
    assert not imported & {"dask", "formulaic", "jinja2", "matplotlib", "pandas", "sklearn"}


def test_map_unordered_slow_consumer_applies_backpressure(tmp_path):
    """Otherwise, with a slow disk, all results would accumulate in memory."""
    plan, numbers = build_study_plan(write_study(tmp_path)), iter(range(1, 501))
    tasks = (plan.build_task([Cell(0, 0)], range(k, k + 1)) for k in numbers)
    with WorkerPool(2) as workers:
        workers.scale_to_workload(100, 500)
        results = filter(None, workers.map_unordered(entry_points.execute_task, tasks))
        finished = [next(results)]
        time.sleep(1)
        assert operator.length_hint(numbers) > 300
        finished += results
    assert sorted(result.batches[0].replicates.start for result in finished) == list(range(1, 501))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_workers_with_dask_trim_threshold_reuse_memory(tmp_path):
    code = "import sys, censorsim; censorsim.run(*sys.argv[1:], jobs=2, replicates=400_000)\n"
    code += "from resource import *; print(getrusage(RUSAGE_CHILDREN).ru_minflt)"

    def count_worker_page_faults(output_directory, **settings):
        command = [COMMAND[0], "-c", code, write_study(tmp_path), tmp_path / output_directory]
        return int(subprocess.check_output(command, env=os.environ | settings))

    default_count = count_worker_page_faults("usual")
    assert count_worker_page_faults("trimmed", MALLOC_TRIM_THRESHOLD_="65536") < 2 * default_count


LOG_WORKER = "print(os.getppid(), file=open('workers.log', 'a'), flush=True)"


def test_run_slow_data_function_starts_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pool, "WORKER_START_SECONDS", 0.05)
    monkeypatch.setattr(engine_run, "MIN_TIMED_SECONDS", 1000)
    Path("data.py").write_text(
        f"import os, time\ndef draw(n, rng):\n    time.sleep(0.02)\n    {LOG_WORKER}\n"
        "    a = rng.normal(size=n)\n"
        "    return {'x': {'a': a}, 'mean': a, 'y': a + rng.normal(size=n)}\n"
    )
    design = {"generate": "data.py:draw", "covariates": None, "error": None, "beta": {"a": 1}}
    path = write_study(tmp_path, n=500, censoring={"time": "normal(2, 1)"}, **design)
    censorsim.run(path, "out", jobs=2)
    assert len(set(Path("workers.log").read_text().split())) > 1


def test_run_plugin_slow_after_first_fit_starts_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pool, "WORKER_START_SECONDS", 0.2)
    monkeypatch.setattr(engine_run, "MIN_TIMED_SECONDS", 0.1)
    Path("mine.py").write_text(
        "import os, time\ndef fit(data, rng):\n    time.sleep(0.02 * (len(data.z) > 40))\n"
        f"    {LOG_WORKER}\n    return {{'coef': [1, 2, 3]}}\n"
    )
    Path("out").mkdir()  # A new directory would start the workers before any timing.
    path = write_study(tmp_path, n=[40, 50], replicates=100, estimators=["mine.py:fit"])
    censorsim.run(path, "out", jobs=2)
    assert len(set(Path("workers.log").read_text().split())) > 1
