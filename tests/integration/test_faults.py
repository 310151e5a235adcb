"""Signals, killed processes and a full disk lose no stored fit."""

import os
import resource
import signal
import subprocess

import psutil
import pytest
from kill_runs import build_patched_command, has_exited, kill_runs, read_stored_ranges
from support import (
    assert_same_fits,
    run_cli_process,
    run_study,
    start_cli_process,
    wait_until,
    write_study,
)

import censorsim
from censorsim.storage import ranges, writer

# Creates a marker file for each fit. After twelve fits, it blocks while the file "gate" exists.
GATED_PLUGIN = """\
import os, pathlib, time

def fit(data, rng):
    here = pathlib.Path(__file__).parent
    while len(list(here.glob("did-*"))) >= 12 and (here / "gate").exists():
        (here / f"waiting-{os.getpid()}").touch()
        time.sleep(0.05)
    time.sleep(0.3 * (here / "gate").exists())
    (here / f"did-{rng.random()}").touch()
    return {"coef": data.x[0]}
"""


def write_gated_study(directory):
    (directory / "mine.py").write_text(GATED_PLUGIN)
    return write_study(directory, estimators=["wls", "mine.py:fit"])


@pytest.fixture(scope="module")
def expected_directory(tmp_path_factory):
    """The results of the gated study when nothing interrupts it."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    censorsim.run(write_gated_study(directory), directory / "out", jobs=1)
    return directory / "out"


def start_gated_run(directory, jobs, save_seconds=writer.SAVE_SECONDS):
    """Start a run, wait until every worker blocks, and return (study, process, descendants)."""
    (directory / "gate").touch()
    config = write_gated_study(directory)
    args = "run", config, "--out", directory / "out", "--jobs", jobs
    command = build_patched_command(writer.__name__, {"SAVE_SECONDS": save_seconds}, *args)
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, start_new_session=True, **streams)
    wait_until(lambda: len(list(directory.glob("waiting-*"))) == jobs)
    return config, process, psutil.Process(process.pid).children(recursive=True)


def assert_resumes_correctly(config, expected_directory):
    config.with_name("gate").unlink(missing_ok=True)
    censorsim.run(config, config.with_name("out"), jobs=1)
    assert_same_fits(config.with_name("out"), expected_directory)


@pytest.mark.parametrize(
    ("signal_number", "jobs", "send"),
    [
        (signal.SIGINT, 2, os.killpg),
        (signal.SIGTERM, 2, os.kill),
        (signal.SIGTERM, 1, os.killpg),
        (signal.SIGUSR1, 1, os.kill),
    ],
)
def test_run_signal_saves_fits_and_leaves_no_orphan(
    tmp_path, expected_directory, signal_number, jobs, send
):
    config, process, descendants = start_gated_run(tmp_path, jobs)
    send(process.pid, signal_number)
    error = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal_number
    assert "run the same command" in error and "Traceback" not in error, error
    wait_until(lambda: all(map(has_exited, descendants)), 30)
    assert (
        8
        <= sum(
            len(span) for spans in read_stored_ranges(tmp_path / "out").values() for span in spans
        )
        < 60
    )
    assert_resumes_correctly(config, expected_directory)


def test_run_blocked_fit_saves_finished_fits(tmp_path, expected_directory):
    config, process, descendants = start_gated_run(tmp_path, 1, save_seconds=5)
    wait_until(
        lambda: (
            sum(len(s) for spans in read_stored_ranges(tmp_path / "out").values() for s in spans)
            >= 12
        )
    )
    process.kill()
    process.communicate()
    wait_until(lambda: all(map(has_exited, descendants)), 30)
    assert_resumes_correctly(config, expected_directory)


@pytest.mark.parametrize("victim", ["LokyProcess", "plugins.child"])
def test_run_worker_killed_externally_fails_no_fit(tmp_path, expected_directory, victim):
    config, process, descendants = start_gated_run(tmp_path, 2)
    next(member for member in reversed(descendants) if victim in " ".join(member.cmdline())).kill()
    (tmp_path / "gate").unlink()
    error = process.communicate()[1]
    assert process.returncode == 0, error
    assert_resumes_correctly(config, expected_directory)


def test_run_killed_at_random_times_loses_no_stored_fit(tmp_path):
    kill_runs(tmp_path, 4, max_delay=0.5)


def test_run_full_disk_reports_error_and_keeps_files(tmp_path):
    before = run_study(tmp_path)
    files = sorted((tmp_path / "out/fits").iterdir())

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    args = "run", tmp_path / "study.yaml", "--out", tmp_path / "out", "--replicates", 5000
    error = run_cli_process(*args, status=1, preexec_fn=limit_file_size).stderr
    assert "Cannot write" in error and "Traceback" not in error
    assert sorted((tmp_path / "out/fits").iterdir()) == files
    assert run_study(tmp_path).equals(before)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_run_stopped_during_worker_write_loses_no_stored_fit(tmp_path, signal_number):
    config, fits = (
        write_study(tmp_path, n=20, replicates=3_000_000, censoring={"level": [0.1, 0.7]}),
        tmp_path / "out/fits",
    )
    process = start_cli_process("run", config, "--out", tmp_path / "out", "--jobs", 2)
    wait_until(lambda: len(list(fits.glob("*.parquet"))) > 2)
    before, descendants = (
        read_stored_ranges(tmp_path / "out"),
        psutil.Process(process.pid).children(recursive=True),
    )
    while not any(fits.glob(".*.partial")):
        assert process.poll() is None
    os.killpg(process.pid, signal_number)
    process.communicate()
    wait_until(lambda: all(map(has_exited, descendants)), 30)
    after = read_stored_ranges(tmp_path / "out")
    assert before and all(
        not ranges.find_missing_ranges(s, after[key]) for key in before for s in before[key]
    )
    assert signal_number == signal.SIGKILL or not any(fits.glob(".*.partial"))
    for name in ("out", "fresh"):
        censorsim.run(config, tmp_path / name, replicates=20_000, jobs=1)
    assert_same_fits(tmp_path / "out", tmp_path / "fresh")
