"""The `submit` command, against a real, private Slurm on loopback."""

import os
import re
import subprocess
import tempfile

import pandas as pd
import pytest
from support import ROOT, assert_same_fits, require_programs, run_cli, wait_until, write_study

import censorsim

LOCAL_SLURM = ROOT / "tests/tools/local-slurm"


SPECIAL_CHARACTERS = 'it\'s a "name" $(id) %u %j 5% #'


PLUGIN = """\
import os, time
import numpy as np

def fit(data, rng):
    while os.path.exists("pause"):
        time.sleep(0.05)
    if os.path.exists("unlucky") and rng.random() < 0.3:
        raise ValueError("unlucky")
    with open("prior.txt") as prior:
        return {"coef": np.linalg.lstsq(data.x, data.z)[0] + float(prior.read())}
"""


@pytest.fixture(scope="module")
def daemons():
    """A Slurm for this pytest worker, on its own two ports, since workers may share the module."""
    require_programs("slurmctld", "slurmd", "sbatch", "munged", "ss")
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    port = int(os.environ.get("LOCAL_SLURM_PORT", "16817")) + 2 * worker_index
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        subprocess.run(
            [LOCAL_SLURM, "start", directory],
            check=True,
            env=os.environ | {"LOCAL_SLURM_CPUS": "2", "LOCAL_SLURM_PORT": str(port)},
        )
        yield directory
        subprocess.run([LOCAL_SLURM, "stop", directory], check=True)


@pytest.fixture
def slurm(daemons, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", f"{daemons}/slurm.conf")
    yield
    run_command("scancel", "--partition=main")
    wait_until(lambda: not list_jobs())


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study in a subdirectory, whose plug-in opens a file in the working directory."""
    working_directory = tmp_path / SPECIAL_CHARACTERS
    (working_directory / "code").mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    (working_directory / "prior.txt").write_text("1")
    (working_directory / "code/mine.py").write_text(PLUGIN)
    estimators = [{"name": "mine", "use": "mine.py:fit"}]
    return write_study(working_directory / "code", replicates=12, estimators=estimators)


def run_command(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def list_jobs(columns="%i"):
    return run_command("squeue", "-h", "-r", "-o", columns).splitlines()


def submit(study, *arguments, shards=2, **options):
    """Run `submit`, and return its output and the IDs of the jobs that it queued."""
    output = run_cli("submit", study, "--shards", shards, *arguments, **options).stdout
    return output, re.findall(r"(?:array|eport) job (\d+)", output)


def wait_for_jobs(job_to_release=None):
    if job_to_release:
        run_command("scontrol", "release", job_to_release)
    wait_until(lambda: not list_jobs(), 240)


def test_submit_study_file_deleted_runs_snapshot_in_working_directory(slurm, study):
    working_directory, overrides = study.parent.parent, ("--seed", 9, "--replicates", 16)
    censorsim.run(study, "serial", jobs=1, seed=9, replicates=16)
    censorsim.run(study, "out", jobs=1, seed=9, replicates=2)
    options = "--hold", "--output=logs/%a.out", "--export=NONE", "--mail-type=END"
    output, (array, report) = submit(study, *overrides, "--out", "out", "--", *options)
    assert f"scontrol release {array}" in output
    recorded = (working_directory / "out/study.json").stat().st_mtime_ns
    study.unlink()
    wait_for_jobs(array)
    assert all("is stored" in (working_directory / f"logs/{k}.out").read_text() for k in (1, 2))
    assert "The report is" in (working_directory / f"out/slurm/report-{report}.log").read_text()
    assert (working_directory / "out/study.json").stat().st_mtime_ns == recorded
    # Not bit for bit: --export=NONE also drops any variable that tunes BLAS.
    pd.testing.assert_frame_equal(censorsim.load("out"), censorsim.load("serial"), rtol=1e-9)


def test_submit_dependency_changed_while_queued_stops_job(slurm, study):
    working_directory = study.parent.parent

    def read_log_after(edit):
        _, (array, report) = submit(study, "--out", "out", "--", "-H", shards=1)
        run_command("scancel", report)
        edit()
        wait_for_jobs(array)
        return (working_directory / f"out/slurm/shard-{array}_1.log").read_text()

    (older := working_directory / "older.txt").write_text("2")  # No fit has opened prior.txt yet.
    assert "submitted: prior.txt." in read_log_after(lambda: older.replace("prior.txt"))
    edited = PLUGIN.replace("+ float", "- float")
    assert "submitted: mine.py." in read_log_after(
        lambda: study.with_name("mine.py").write_text(edited)
    )
    assert not list(working_directory.glob("out/fits/*.parquet"))


def test_submit_cancelled_and_requeued_tasks_resume(slurm, study):
    working_directory = study.parent.parent
    censorsim.run(study, "serial", jobs=1)
    (working_directory / "pause").touch()
    _, (array, _) = submit(study, "--out", "out", "--", "-c", "1", "--time=10")
    logs = [working_directory / f"out/slurm/shard-{array}_{k}.log" for k in (1, 2)]
    wait_until(lambda: all(log.exists() and "Reusing" in log.read_text() for log in logs))
    run_command("scancel", f"{array}_1")
    run_command("scontrol", "requeue", f"{array}_2")
    wait_until(lambda: all("Stopped" in log.read_text() for log in logs))
    (working_directory / "pause").unlink()
    wait_for_jobs()
    assert logs[1].read_text().count("Reusing") == 2
    assert "PARTIAL" in (working_directory / "out/tables.md").read_text()
    output, _ = submit(study, "--out", "out", "--", "--wait")
    assert "1 shard of 2 (1)" in output and "ended, with exit status 0" in output
    assert_same_fits("out", "serial")


def test_submit_retry_failed_refits_stored_failures(slurm, study):
    working_directory, output_directory = study.parent.parent, "back\\slash"
    (working_directory / "unlucky").touch()
    censorsim.run(study, output_directory, jobs=1)
    fits = censorsim.load(output_directory)
    failed = sorted(set(fits.replicate[fits.failure.notna()]))
    assert 0 < len(failed) < 12
    assert "--array" not in submit(study, "--out", output_directory, "--dry-run")[0]
    (working_directory / "unlucky").unlink()
    output, _ = submit(study, "--out", output_directory, "--retry-failed", "--dry-run", shards=12)
    indices = re.search(r"--array=(\S+)", output)[1]
    bounds = [[*map(int, part.split("-"))] for part in indices.split(",")]
    assert sum(pair[-1] - pair[0] + 1 for pair in bounds) == len(failed)
    _, (_, report) = submit(study, "--out", output_directory, "--retry-failed", shards=1)
    run_command("scancel", report)
    wait_for_jobs()
    assert (
        f"; {len(failed)} to compute"
        in (working_directory / output_directory / "slurm/shard-all_all.log").read_text()
    )
    assert censorsim.load(output_directory).failure.isna().all()


def test_submit_output_matches_queued_jobs(slurm, study, monkeypatch):
    output, _ = submit(study, "--", "--test-only")
    assert "to start at" in output and "Nothing was submitted" in output
    assert not list_jobs() and not study.parent.with_name("results").exists()
    rejected = run_cli("submit", study, "--shards", 2, "--", "--partition=absent", status=1)
    assert "Invalid partition" in rejected.stderr and not rejected.stdout and not list_jobs()
    other = run_command("sbatch", "--parsable", "--hold", "--wrap=true").strip()
    monkeypatch.setenv("SBATCH_ARRAY_INX", "1-2")
    output, (array, report) = submit(study, "--", "--quiet", "--dep", f"afterok:{other}", shards=3)
    assert "3 shards of 3 (1-3)" in output
    assert set(list_jobs("%i %E")) == {
        f"{other} (null)",
        f"{report} afterany:{array}_*(unfulfilled)",
        *(f"{array}_{k} afterok:{other}(unfulfilled)" for k in (1, 2, 3)),
    }


def test_submit_dry_run_prints_scripts_and_writes_nothing(tmp_path):
    text, _ = submit(write_study(tmp_path), "--dry-run", "--", "-t", 5, shards=3, cwd=tmp_path)
    assert "#SBATCH --array=1-3" in text and "-t 5 array.sh" in text and "--signal=B:USR1" in text
    assert not (tmp_path / "results").exists()
