"""No process of a plug-in outlives a command that is killed."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest
from support import require_programs, run_study, start_cli_process, wait_until, write_study

# Each starts a subprocess, records the process ids, and blocks in compiled code, if BLOCK is set.
PLUGINS = {
    "mine.R": """
fit <- function(data) {
  if (nzchar(Sys.getenv("BLOCK"))) {
    system(paste("sleep 300 & echo $!", Sys.getpid(), "$(ps -o ppid= -p", Sys.getpid(), ") > pids"))
    svd(matrix(runif(4000^2), 4000))
    Sys.sleep(300)
  }
  list(coef = 1:3)
}
""",
    "mine.py": """
import ctypes, os

def fit(data, rng):
    if os.environ.get("BLOCK"):
        os.system(f"sleep 300 & echo $! {os.getpid()} > pids")
        ctypes.PyDLL(None).sleep(300)  # It keeps the global interpreter lock.
    return {"coef": [1, 2, 3]}
""",
}


def is_running(pid):
    command = ["ps", "-o", "stat=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()[:1] not in "Z"


@pytest.mark.parametrize(
    ("plugin", "command", "kills_host"),
    [
        ("mine.R", "run", False),
        ("mine.R", "run", True),
        ("mine.R", "replay", False),
        ("mine.py", "run", False),
    ],
)
def test_sigkill_during_fit_leaves_no_process(tmp_path, monkeypatch, plugin, command, kills_host):
    require_programs("Rscript", "ps")
    monkeypatch.chdir(tmp_path)
    (tmp_path / plugin).write_text(PLUGINS[plugin])
    keys = {"estimators": [f"{plugin}:fit"], "replicates": 2}
    arguments = ["run", write_study(tmp_path, **keys), "--jobs", 1]
    if command == "replay":
        run_study(tmp_path, **keys)
        arguments = ["replay", "out", "--replicate", 1]
    monkeypatch.setenv("BLOCK", "1")
    pid_file, pids = tmp_path / "pids", []
    with start_cli_process(*arguments) as process:
        try:
            wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
            pids = [int(pid) for pid in pid_file.read_text().split()]
            assert len(pids) >= 2 and all(map(is_running, pids))
            if kills_host:  # The supervisor is suspended, so it cannot be what cleans up.
                process.send_signal(signal.SIGSTOP)
            os.kill(pids[-1] if kills_host else process.pid, signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, pids)), 30)
        finally:
            process.kill()
            for pid in filter(is_running, pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
