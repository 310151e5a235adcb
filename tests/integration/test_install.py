"""The installed package, the shipped studies and the committed results."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from support import CONFIGS, ROOT, run_cli, run_cli_process

import censorsim


def test_wheel_outside_checkout_runs_starter(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert (site / "censorsim/py.typed").exists()
    (site / "censorsim/version.py").write_text('VERSION = "from the wheel"')
    (home := tmp_path / "empty").mkdir()
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert "from the wheel" in run_cli_process("--version", **options).stdout
    assert "plm_n50" in run_cli_process("init", **options).stdout
    run_cli_process("init", "starter", **options)
    assert "mine" in run_cli_process("run", "starter.yaml", "--replicates", 5, **options).stdout
    run_cli_process("report", "results/starter", **options)


@pytest.mark.parametrize("name", sorted(path.stem for path in CONFIGS.glob("*.yaml")))
def test_init_copies_complete_study(tmp_path, name):
    run_cli("init", name, cwd=tmp_path)
    assert (
        "--array=1"
        in run_cli("submit", f"{name}.yaml", "--shards", 1, "--dry-run", cwd=tmp_path).stdout
    )


def test_init_edited_file_is_kept(tmp_path):
    (tmp_path / "my_estimator.py").write_text("mine")
    assert "exists" in run_cli("init", "starter", cwd=tmp_path, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "'plm_n50'" in run_cli("init", "plm50", cwd=tmp_path, status=2).stderr


def test_shell_completion_lists_commands():
    environment = {
        "_CENSORSIM_COMPLETE": "bash_complete",
        "COMP_WORDS": "censorsim rep",
        "COMP_CWORD": "1",
    }
    assert run_cli_process(env=os.environ | environment).stdout.split() == [
        "plain,replay",
        "plain,report",
    ]


@pytest.mark.parametrize("name", ["linear_tables", "linear_censored"])
def test_committed_results_equal_current_output(tmp_path, name):
    summary = censorsim.run(CONFIGS / f"{name}.yaml", tmp_path, jobs=1)
    committed = pd.read_csv(ROOT / "results" / name / "summary.csv")
    np.testing.assert_allclose(
        summary.value, committed.value, rtol=1e-4, atol=3e-4
    )  # For other CPUs.
