"""`solve` against closed forms, against a plain bisection, and against SimDesign's `SimSolve`.

Run `python benchmarks/solve.py`, and name any of the functions in `run_parts` to run only those.
"""

import math
import resource
import shutil

import numpy as np
import pandas as pd
from common import (
    BENCHMARK_DIRECTORY,
    CENSORSIM,
    OUTPUT_DIRECTORY,
    PEER,
    RSCRIPT,
    print_table,
    require_agreement,
    run_parts,
    run_process,
    write_config,
)
from scipy import optimize, stats

from censorsim.config.loader import read_study
from censorsim.execution.backends.pool import WorkerPool
from censorsim.solving.command import solve_case
from censorsim.solving.request import SolveRequest

POWER, PRECISION, LOW, HIGH, SEED_COUNT = 0.8, 0.02, 50, 2000, 200
Z = stats.norm.ppf(0.975)
TWO_SAMPLES = {
    "n": 100,
    "covariates": {"trt": "i % 2"},
    "beta": {"intercept": 0, "trt": 0.3},
    "error": "normal(0, 1)",
    "estimators": [{"correction": "none", "model": "linear", "se": "formula"}],
}
TRIAL = {
    "n": 100,
    "covariates": {"trt": "i % 2"},
    "hazard": "log(2) / 12",
    "beta": {"trt": "log(0.7)"},
    "censoring": {"end": 24},
    "estimators": ["logrank_test"],
}


def compute_two_sample_power(n: float) -> float:
    """The statistic is noncentral t, and is compared with the normal quantile."""
    statistic = stats.nct(n - 2, 0.3 * math.sqrt(n) / 2)
    return statistic.sf(Z) + statistic.cdf(-Z)


def compute_schoenfeld_power(n: float) -> float:
    """Schoenfeld's (1983) approximation for the log-rank test."""
    event_count = n * np.mean(1 - 0.5 ** (2 * np.array([1, 0.7])))
    return stats.norm.cdf(-math.log(0.7) * math.sqrt(event_count) / 2 - Z)


def compute_power_tolerance(compute_power, root: float) -> float:
    """Return the change in power over `PRECISION` in n, on either side of `root`."""
    return (compute_power(root * (1 + PRECISION)) - compute_power(root * (1 - PRECISION))) / 2


def count_bisection_replicates(compute_power, root: float) -> int:
    """A plain bisection halves the range to ±`PRECISION`, with enough replicates at each step."""
    step_count = math.ceil(math.log2((HIGH - LOW) / (2 * PRECISION * root)))
    tolerance = compute_power_tolerance(compute_power, root)
    return step_count * math.ceil(POWER * (1 - POWER) * (Z / tolerance) ** 2)


def find_exact_root(compute_power) -> float:
    return optimize.brentq(lambda n: compute_power(n) - POWER, LOW, HIGH)


def compare_closed_forms() -> None:
    """Coverage is of the interval before it is rounded outward."""
    rows = []
    for name, keys, compute_power in (
        ("two samples", TWO_SAMPLES, compute_two_sample_power),
        ("log-rank", TRIAL, compute_schoenfeld_power),
    ):
        config, exact, results = write_config("solve", keys), find_exact_root(compute_power), []
        for seed in range(SEED_COUNT):
            study = read_study(config, seed=seed)
            options = "n", "power", POWER, None, (LOW, HIGH), PRECISION
            request = SolveRequest.from_options(study, *options)
            problem = request.list_combinations()[0], study.config.estimators[0]
            shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
            with WorkerPool(1) as workers:
                _, points, *interval = solve_case(
                    request, OUTPUT_DIRECTORY, workers, *problem
                ).solution
            results.append([*interval, sum(point.replicate_count for point in points)])
        root, lower, upper, counts = np.transpose(results)
        coverage, bisection = (
            np.mean((lower <= exact) & (exact <= upper)),
            count_bisection_replicates(compute_power, exact),
        )
        rows.append(
            [
                name,
                f"{exact:.1f}",
                f"{root.mean():.1f}",
                coverage,
                f"{counts.mean():.0f}",
                f"{counts.max():.0f}",
                f"{bisection}",
            ]
        )
    header = ["design", "closed form", "mean", "coverage", "replicates", "at most", "bisection"]
    print_table(f"The n for 80% power, over {SEED_COUNT} seeds", header, rows)


def time_command() -> float:
    """Return the CPU seconds of the whole command on one worker, from an empty directory."""
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    options = "--target", POWER, "--between", f"{LOW},{HIGH}", "--jobs", 1
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run_process(
        *CENSORSIM, "solve", write_config("solve", TRIAL), *options, "--out", OUTPUT_DIRECTORY
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare_simsolve() -> None:
    """`SimSolve` stops when its interval for the power is as narrow as ours is for n."""
    root = find_exact_root(compute_schoenfeld_power)
    width = 2 * compute_power_tolerance(compute_schoenfeld_power, root)
    times = [time_command() for _ in range(3)][1:]  # The first may compile.
    run_process(RSCRIPT, BENCHMARK_DIRECTORY / "peers/simsolve.R", width, PEER)
    seconds = np.mean([*times, time_command(), time_command()])
    peer, ours = pd.read_csv(PEER).iloc[0], pd.read_csv(OUTPUT_DIRECTORY / "solution.csv").iloc[0]
    require_agreement(
        abs(peer.solution / ours.solution - 1) < 0.05, f"SimSolve has {peer.solution}"
    )
    rows = [
        ["SimSolve", peer.solution, peer.replicates, peer.seconds, peer.seconds / seconds],
        ["solve", ours.solution, ours.replicates, seconds, 1.0],
    ]
    print_table("The log-rank design", ["", "n", "replicates", "CPU s", "ratio"], rows)


if __name__ == "__main__":
    run_parts([compare_closed_forms, compare_simsolve])
