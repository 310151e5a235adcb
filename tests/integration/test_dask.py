"""A run on a real Dask cluster ends with results or one error, whatever happens to the cluster."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import distributed
import pytest
from support import ROOT, assert_same_fits, start_cli_process, wait_until, write_study

import censorsim
from censorsim.execution.backends.dask import call_if_versions_match, get_versions

PLUGIN = """\
import os, signal, time

def fit(data, rng):
    if "KILLS" in os.environ:
        for kill in range(int(os.environ["KILLS"])):
            try:
                os.mkdir(f"{os.environ['MARKERS']}/kill{kill}")
            except FileExistsError:
                continue
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
    if "MARKERS" in os.environ:
        os.mkdir(f"{os.environ['MARKERS']}/fit{time.time_ns()}")
        time.sleep(float(os.environ.get("PAUSE", 0)))
    return {"coef": rng.normal(size=3)}
"""


SCHEDULER = """\
import asyncio, distributed

async def main():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(**addresses) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(main())
"""


class LoopbackCluster:
    """A scheduler on loopback, and single-threaded workers that create a marker for each fit."""

    def __init__(self, directory):
        self.directory, self.processes, self.output_directory = directory, [], directory / "out"
        self.scheduler = self.launch("-c", SCHEDULER, stdout=subprocess.PIPE)
        with self.scheduler.stdout as lines:
            self.address = lines.readline().decode().strip()
        (directory / "markers").mkdir()
        (directory / "mine.py").write_text(PLUGIN)
        self.config = write_study(directory, estimators=["mine.py:fit"], replicates=60)

    def launch(self, *args, stdout=subprocess.DEVNULL, **environment):
        options = {"stdout": stdout, "stderr": subprocess.DEVNULL, "start_new_session": True}
        environment = os.environ | {"TMPDIR": str(self.directory)} | environment
        process = subprocess.Popen([sys.executable, "-P", *args], env=environment, **options)
        self.processes.append(process)
        return process

    def start_worker(self, *options, **environment):
        local = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command = ["-m", "distributed.cli.dask_worker", self.address, "--nthreads=1", *local]
        options = options or ["--no-nanny"]
        return self.launch(
            *command, *options, MARKERS=str(self.directory / "markers"), **environment
        )

    def start_run(self):
        run = start_cli_process(
            "run", self.config, "--out", self.output_directory, "--scheduler", self.address
        )
        self.processes.append(run)
        return run

    def count_markers(self, kind="fit"):
        return len(list(self.directory.glob(f"markers/{kind}*")))

    def assert_matches_serial_run(self):
        censorsim.run(self.config, self.directory / "serial", jobs=1)
        assert_same_fits(self.output_directory, self.directory / "serial")


def kill_process(process):
    with suppress(ProcessLookupError):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture
def cluster(tmp_path):
    yield (instance := LoopbackCluster(tmp_path))
    for process in instance.processes:
        kill_process(process)


def wait_for_stderr(run, status):
    text = run.communicate(timeout=200)[1]
    assert run.returncode == status and "Traceback" not in text, text
    assert text.count("Error") == status and " - distributed" not in text, text
    return text


def test_dask_run_late_worker_killed_four_times_completes(cluster):
    run = cluster.start_run()
    assert any("for a Dask worker" in line for line in run.stderr)
    cluster.start_worker("--nanny", KILLS="4")
    assert "Its work is being redone" in wait_for_stderr(run, 0)
    assert cluster.count_markers("kill") == 4 and cluster.count_markers() >= 60
    cluster.assert_matches_serial_run()


@pytest.mark.parametrize("lost_component", ["scheduler", "silent scheduler", "workers"])
def test_dask_run_lost_cluster_reports_one_error_and_keeps_fits(
    cluster, monkeypatch, lost_component
):
    worker = cluster.start_worker(PAUSE="0.1")
    if lost_component == "workers":
        with distributed.Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(1)  # The short timeout must not expire during start-up.
        monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT", "1s")
    elif lost_component == "silent scheduler":
        monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
    run = cluster.start_run()
    wait_until(lambda: cluster.count_markers() > 8 or run.poll())
    victim = worker if lost_component == "workers" else cluster.scheduler
    victim.send_signal(signal.SIGSTOP if lost_component == "silent scheduler" else signal.SIGKILL)
    message = "has had no worker" if lost_component == "workers" else "Lost the Dask scheduler"
    assert message in wait_for_stderr(run, 1)
    assert 0 < len(censorsim.load(cluster.output_directory).groupby("replicate")) < 60


def test_dask_run_late_worker_with_other_source_is_rejected(cluster, tmp_path):
    edited = shutil.copytree(ROOT / "censorsim", tmp_path / "edited" / "censorsim")
    with (edited / "simulation" / "blocks.py").open("a") as source:
        source.write("EDITED = True\n")
    first, run = cluster.start_worker(PAUSE="0.1"), cluster.start_run()
    wait_until(lambda: cluster.count_markers() > 4 or run.poll())
    kill_process(first)
    fit_count, late = cluster.count_markers(), cluster.start_worker(PYTHONPATH=str(edited.parent))
    assert "has censorsim source" in wait_for_stderr(run, 1)
    kill_process(late)

    (edited / "execution" / "backends" / "dask.py").unlink()
    older = cluster.start_worker(PYTHONPATH=str(edited.parent))
    assert "cannot load this censorsim" in wait_for_stderr(cluster.start_run(), 1)
    assert older.poll() is None and cluster.count_markers() <= fit_count + 1


@pytest.mark.parametrize("name", ["Python", "numpy", "scipy", "numba"])
def test_call_if_versions_match_mismatch_raises_before_unpickling(name):
    with pytest.raises(censorsim.CensorsimError, match=f"has {name} .*this command has 0.1"):
        call_if_versions_match(get_versions() | {name: "0.1"}, b"")


def test_dask_run_multithreaded_workers_match_serial_run(cluster, mixed):
    cluster.config = mixed.config
    for _ in range(2):
        cluster.start_worker("--no-nanny", "--nthreads=2")
    with distributed.Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2)
        wait_for_stderr(cluster.start_run(), 0)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 5
    assert_same_fits(cluster.output_directory, mixed.serial)
