"""Tasks in forked processes, and the figures that `report` and `fit` draw in them."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
from support import CONFIGS, run_cli_process, run_study, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")

HEADER = """\
import os, signal, sys, threading, time
from functools import partial
from censorsim._utils.forking import preload_modules, run_tasks
PARENT = os.getpid()
"""


def build_command(code):
    """Return a command that runs `code` in a new interpreter, which has only one thread."""
    return [sys.executable, "-c", HEADER + textwrap.dedent(code)]


def run_script(code):
    result = subprocess.run(build_command(code), capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def read_outputs(directory):
    paths = [*directory.glob("figures/*"), directory / "report.html"]
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("setup", "jobs", "is_forked"),
    [
        ("", 2, True),
        ("", 1, False),
        ("sys.platform = 'darwin'", 2, False),
        ("threading.Thread(target=time.sleep, args=[60], daemon=True).start()", 2, False),
        ("os.fork = partial(os.close, -1)", 2, False),  # It raises OSError.
    ],
)
def test_run_tasks_forks_only_where_safe_and_keeps_order(setup, jobs, is_forked):
    output = run_script(f"""
        {setup}
        tasks = [lambda index=index: (index, os.getpid() != PARENT) for index in range(5)]
        print(run_tasks(tasks, {jobs}))
    """)
    assert output == str([(index, is_forked) for index in range(5)])


def test_run_tasks_killed_process_falls_back_to_parent():
    output = run_script("""
        def get_result():
            return "done" if os.getpid() == PARENT else os.kill(os.getpid(), signal.SIGKILL)
        print(run_tasks([get_result] * 3, 2))
    """)
    assert output == str(["done"] * 3)


def test_run_tasks_failing_task_raises_its_exception():
    output = run_script("""
        try:
            run_tasks([int, lambda: {}["key"]], 2)
        except KeyError as error:
            print(error)
    """)
    assert output == "'key'"


def test_preload_modules_imports_only_in_child_which_can_fork():
    output = run_script("""
        def inspect_process():
            return "colorsys" in sys.modules, os.getpid() not in run_tasks([os.getpid] * 2, 2)
        with preload_modules(["colorsys"], 2) as run_task:
            print(run_task(inspect_process), "colorsys" in sys.modules)
    """)
    assert output == "(True, True) False"


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
)
def test_nested_tasks_signal_leaves_no_process_or_traceback(send_signal, signal_number):
    command = build_command("""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        def block():
            os.write(1, b"started\\n")
            time.sleep(600)
        try:
            with preload_modules([], 2) as run_task:
                run_task(partial(run_tasks, [block] * 4, 2))
        except KeyboardInterrupt:
            pass
    """)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
        children = psutil.Process(process.pid).children(recursive=True)
        send_signal(process.pid, signal_number)
        assert process.communicate(timeout=120)[1] == b""

    def has_exited(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(children) == 3
    wait_until(lambda: all(map(has_exited, children)))


def test_report_job_count_does_not_change_files(tmp_path):
    run_study(tmp_path, figures=[{"kind": "box"}, {"kind": "zip"}])
    run_cli_process("report", tmp_path / "out", "--jobs", 1)
    expected = read_outputs(tmp_path / "out")
    run_cli_process("report", tmp_path / "out", "--jobs", 2)
    assert len(expected) == 5 and read_outputs(tmp_path / "out") == expected


def test_fit_job_count_does_not_change_files(tmp_path):
    command = "fit", CONFIGS / "stanford2.csv", "--time=time", "--event=status", "--linear=age"
    for jobs in (1, 2):
        run_cli_process(*command, "--jobs", jobs, "--out", tmp_path / str(jobs))
    expected = read_outputs(tmp_path / "1")
    assert len(expected) == 9 and read_outputs(tmp_path / "2") == expected
