"""SIGKILL a study at random moments, and check that nothing stored is lost or changed.

Usage: python tests/kill_runs.py [KILLS]. The tests call it with a few.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from support import assert_same_fits, run_cli, wait_until, write_mixed_study

from censorsim.storage import ranges
from censorsim.storage.reader import Store

# Save and merge far more often than usual, so that many kills interrupt a write.
FREQUENT_WRITES = {"SAVE_SECONDS": 0.02, "FILE_BYTES": 200_000, "MAX_SMALL_FILES": 3}


def build_patched_command(module, constants, *args):
    """Return the command line of `censorsim ARGS`, with `constants` of `module` replaced."""
    script = (
        "from unittest.mock import patch; from censorsim.cli import main;"
        f"patch.multiple({module!r}, **{constants!r}).start(); main()"
    )
    return [sys.executable, "-c", script, *map(str, args)]


def read_stored_ranges(directory):
    """Return the stored replicate ranges by key, asserting that no file is corrupt."""
    store = Store(directory)
    assert not store.corrupt_files
    return {key: store.get_stored_ranges(key) for key in store.segments_by_key}


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def kill_runs(directory, kill_count, seed=0, max_delay=3.0):
    """Kill `kill_count` runs, each within `max_delay` seconds, and return the stored fit count.

    Each run requests more replicates than the last, so that every kill interrupts some work.
    """
    rng, config, output_directory = (
        random.Random(seed),
        write_mixed_study(directory),
        directory / "killed",
    )
    delivered_count, replicate_count, before = 0, 0, {}
    while delivered_count < kill_count:
        replicate_count += 15
        args = [
            "run",
            config,
            "--out",
            output_directory,
            "--replicates",
            replicate_count,
            "--jobs",
            rng.choice([1, 2]),
        ]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        command = build_patched_command("censorsim.storage.writer", FREQUENT_WRITES, *args)
        process = psutil.Popen(command, start_new_session=True, **streams)
        with process.stderr:
            if rng.random() < 0.8:  # Most kills come after start-up, however long that takes.
                process.stderr.readline()
            with suppress(psutil.TimeoutExpired):
                assert process.wait(rng.uniform(0, max_delay)) == 0
                continue
            descendants = process.children(recursive=True)
            (os.killpg if rng.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
        delivered_count += process.wait() != 0
        wait_until(lambda descendants=descendants: all(map(has_exited, descendants)), 30)
        after = read_stored_ranges(output_directory)
        for key, spans in before.items():
            assert not [
                gap for span in spans for gap in ranges.find_missing_ranges(span, after[key])
            ]
        before = after
    for name in ("killed", "serial"):
        run_cli(
            "run", config, "--out", directory / name, "--replicates", replicate_count, "--jobs", 1
        )
    assert_same_fits(output_directory, directory / "serial")
    return sum(map(ranges.count_replicates, before.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count = int(sys.argv[1]) if sys.argv[1:] else 100
        survivors = kill_runs(Path(scratch), count)
    print(f"{count} kills: {survivors:,} fits stored by killed runs, none lost, and all identical.")
