"""What the benchmarks share: timing whole processes, writing studies, and printing tables."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import yaml
from tabulate import tabulate

from censorsim.config.loader import read_study
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.plan import make_plan
from censorsim.simulation.blocks import draw_block, get_block_size

BENCHMARK_DIRECTORY = Path(__file__).parent
CONFIGS = BENCHMARK_DIRECTORY.parent / "configs"
RSCRIPT = BENCHMARK_DIRECTORY / ".peers/r/bin/Rscript"
CENSORSIM = (sys.executable, "-m", "censorsim")
SCRATCH = tempfile.TemporaryDirectory(prefix="censorsim-bench-")
WORK_DIRECTORY = Path(SCRATCH.name)
OUTPUT_DIRECTORY = WORK_DIRECTORY / "out"
DATA, PEER = WORK_DIRECTORY / "data.csv", WORK_DIRECTORY / "peer.csv"


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # The peak of the largest process, if it was watched.


def run_process(*command: Any, watch: bool = False, **environment: str) -> Usage:
    with (WORK_DIRECTORY / "log").open("w+") as log:
        start_time, peak = time.perf_counter(), 0
        child = subprocess.Popen(
            [*map(str, command)],
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd=WORK_DIRECTORY,
            env=os.environ | environment,
        )
        while watch and child.poll() is None:
            with suppress(psutil.Error):
                top = psutil.Process(child.pid)
                peak = max(peak, *(p.memory_info().rss for p in [top, *top.children(True)]))
            time.sleep(0.02)
        status = child.wait()
        seconds = time.perf_counter() - start_time
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()}")
    return Usage(seconds, peak / 1e6)


def time_fresh_run(config: Path, *options: Any, watch: bool = False) -> Usage:
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    return run_process(*CENSORSIM, "run", config, "--out", OUTPUT_DIRECTORY, *options, watch=watch)


def measure_cpu_seconds(config: Path, replicates: int) -> float:
    """Of the command and any processes that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    time_fresh_run(config, "--replicates", replicates, "--jobs", 1)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_replicate_seconds(config: Path, further_replicates: int) -> float:
    """All that a further replicate costs the command: drawing, fitting, storing and summarising."""
    short, long = (measure_cpu_seconds(config, 200 + more) for more in (0, further_replicates))
    return (long - short) / further_replicates


def measure_alternating_microseconds(
    measure_peer_seconds: Callable[[], float],
    config: Path,
    further_replicates: int,
    repetitions: int,
) -> tuple[float, float]:
    """Return the mean CPU µs of a peer's fit and of a further replicate, over alternating runs."""
    timings = [
        (measure_peer_seconds(), measure_replicate_seconds(config, further_replicates))
        for _ in range(repetitions)
    ]
    peer_time, our_time = 1e6 * np.mean(timings, axis=0)
    return peer_time, our_time


def measure_call_seconds(function: Callable[[], Any]) -> float:
    """Return the CPU seconds of one call of `function` in this process."""
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def write_config(name: str, keys: dict[str, Any]) -> Path:
    path = WORK_DIRECTORY / f"{name}.yaml"
    path.write_text(yaml.safe_dump(keys, sort_keys=False))
    return path


def write_study(base: str, **changes: Any) -> Path:
    """A shipped config with some keys replaced, or dropped where the value is None."""
    content = yaml.safe_load((CONFIGS / f"{base}.yaml").read_text())
    content |= dict.fromkeys(["published", "tables", "reference"]) | changes
    path = WORK_DIRECTORY / f"study{len(list(WORK_DIRECTORY.glob('*.yaml')))}.yaml"
    path.write_text(
        yaml.safe_dump({k: v for k, v in content.items() if v is not None}, sort_keys=False)
    )
    return path


def draw_rows(config: Path, replicates: int) -> pd.DataFrame:
    """The first data sets of a study with one scenario, one below the other."""
    with WorkerPool(1) as workers:
        (scenario,) = make_plan(read_study(config), WORK_DIRECTORY, workers).scenarios
    count = replicates // get_block_size(scenario.design) + 1
    blocks = [draw_block(scenario, k, None) for k in range(count)]
    parts = [
        b.rows.variables
        | b.response.get_arrays()
        | {"event": b.response.event * 1, "mean": b.rows.mean}
        | ({} if b.rows.f is None else {"f": b.rows.f})
        for b in blocks
    ]
    rows = pd.DataFrame(
        {k: np.vstack([p[k] for p in parts])[:replicates].ravel() for k in parts[0]}
    )
    return rows.assign(replicate=rows.index // scenario.design.n)


def measure_best_time(count: int, function: Callable[[], Any]) -> float:
    times = []
    for _ in range(count):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times)


def print_table(title: str, header: list[str], rows: list[list[Any]]) -> None:
    print(f"\n## {title}\n\n{tabulate(rows, header, 'github', floatfmt='.3g')}", flush=True)


def require_agreement(agrees: bool, description: str) -> None:
    if not agrees:
        raise SystemExit(f"The results disagree: {description}")


def run_parts(parts: list[Callable[[], None]]) -> None:
    """All of them, or those named on the command line."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
