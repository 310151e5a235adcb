"""The waits that a new user meets, beside version 0.2.0, in elapsed seconds on two cores.

Name cases to run only those.
"""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from common import (
    BENCHMARK_DIRECTORY,
    CENSORSIM,
    CONFIGS,
    WORK_DIRECTORY,
    print_table,
    run_process,
)
from large_inputs import draw_wide_factor_data, write_grid_study

BASELINE_COMMIT = "ac1614b"
ROOT = BENCHMARK_DIRECTORY.resolve().parent
BASELINE = ROOT / "benchmarks/.peers/censorsim-0.2.0"
LONG_SECONDS = 60  # A case that takes the baseline longer than this is timed once.
REPETITIONS = 3
CALIBRATED_GRID = """\
replicates: 50
n: 100
log: true
factors:
  effect: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 1.75, 2]
  spread: [0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 1.75, 2]
covariates: {x1: "bernoulli(0.5)", x2: "normal(0, 1)"}
beta: {intercept: 2, x1: effect, x2: 0.5}
error: normal(0, spread)
censoring: {time: "uniform(0, 1)", level: 30%}
estimators: [bj]
"""


class Case(NamedTuple):
    command: Sequence[Any]  # The output directory is appended.
    preparation: Sequence[Any] = ()  # An untimed command that fills the output directory.
    warm_up: Sequence[Any] | None = None  # Compiles the kernels. Without it the cache is empty.


def build_cases() -> dict[str, Case]:
    """Write the input files, and return the cases by name."""
    readme = (ROOT / "README.md").read_text()
    (WORK_DIRECTORY / "slope.yaml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", readme)[0])
    (WORK_DIRECTORY / "grid.yaml").write_text(CALIBRATED_GRID)
    draw_wide_factor_data(2000).to_csv(WORK_DIRECTORY / "levels.csv", index=False)
    colon = ["fit", CONFIGS / "colon.csv", "--time", "time", "--event", "status", "--log"]
    first_fit = [*colon, "--formula", "rx + sex + node4", "--out"]
    five_estimators = colon + shlex.split(
        '--baseline rx=Obs --baseline extent=3 --formula "rx + sex + I(age / 10) + node4 + '
        'C(extent)" --estimators gehan,bj,weibull,loglogistic,tobit --out'
    )
    smooth = shlex.split("fit levels.csv --time z --event e --smooth t --formula")
    paper = ["run", CONFIGS / "plm_n50.yaml"]
    small, large = (["run", write_grid_study(size), "--out"] for size in (1, 20))
    return {
        "first_example": Case(["run", "slope.yaml", "--out"]),
        "first_fit": Case(first_fit),
        "plm_n50": Case([*paper, "--out"], warm_up=[*paper, "--replicates", 1, "--out"]),
        "150_calibrations": Case(["run", "grid.yaml", "--out"], warm_up=first_fit),
        "2000_scenarios_again": Case(large, large, warm_up=small),
        "fit_colon": Case(five_estimators, warm_up=five_estimators),
        "report": Case(["report"], small, warm_up=small),
        "bj_ss_100_levels": Case([*smooth, "a + C(g)", "--out"], warm_up=[*smooth, "a", "--out"]),
    }


def time_case(case: Case, package_directory: Any) -> float:
    """Return the seconds that `case` takes with the package in `package_directory`."""
    environment = {"PYTHONPATH": str(package_directory)}
    output_directory, empty_cache = WORK_DIRECTORY / "waits", WORK_DIRECTORY / "cache"
    if case.warm_up:
        run_process(*CENSORSIM, *case.warm_up, output_directory, **environment)
    else:
        environment["NUMBA_CACHE_DIR"] = str(empty_cache)
    shutil.rmtree(output_directory, ignore_errors=True)
    if case.preparation:
        run_process(*CENSORSIM, *case.preparation, output_directory, **environment)
    seconds = run_process(*CENSORSIM, *case.command, output_directory, **environment).seconds
    for directory in (output_directory, empty_cache):
        shutil.rmtree(directory, ignore_errors=True)
    return seconds


def build_row(name: str, case: Case) -> list[object]:
    """Return the medians of runs that alternate between the versions, and their ratio."""
    timings = []
    while len(timings) < REPETITIONS and not (timings and timings[0][0] > LONG_SECONDS):
        timings.append([time_case(case, directory) for directory in (BASELINE, ROOT)])
    before, now = np.median(timings, axis=0)
    print(f"{name}: {np.round(timings, 2).tolist()}", file=sys.stderr, flush=True)
    return [name, before, now, before / now]


if __name__ == "__main__":
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", BASELINE_COMMIT, "censorsim"])
    BASELINE.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", BASELINE], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", BASELINE], check=True)
    cases = build_cases()
    rows = [build_row(name, cases[name]) for name in sys.argv[1:] or cases]
    print_table("Elapsed seconds", ["case", "0.2.0", "now", "ratio"], rows)
