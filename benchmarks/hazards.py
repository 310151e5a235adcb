"""Hazard designs and Cox regression against their peers in R, on one core, in CPU time."""

import os
import shutil
from functools import partial

import numpy as np
import pandas as pd
from common import (
    BENCHMARK_DIRECTORY,
    DATA,
    OUTPUT_DIRECTORY,
    PEER,
    RSCRIPT,
    draw_rows,
    measure_alternating_microseconds,
    measure_call_seconds,
    measure_replicate_seconds,
    print_table,
    require_agreement,
    run_parts,
    run_process,
    time_fresh_run,
    write_config,
)
from large_inputs import measure_command_seconds

import censorsim

REPETITIONS = 7
# About 30% of the rows are censored.
COHORT = {
    "n": 300,
    "replicates": 100,
    "covariates": {"x1": "bernoulli(0.5)", "x2": "normal(0, 1)", "x3": "normal(0, 1)"},
    "hazard": "weibull_hazard(0.1, 1.5)",
    "beta": {"x1": -0.5, "x2": 0.5, "x3": 0.5},
    "censoring": {"time": "uniform(0, 20)"},
    "estimators": ["cox"],
}
# Changes to `COHORT` whose times need numerical inversion.
NUMERICAL_HAZARDS = {
    "hump": {"hazard": "time / (1 + time^2)"},
    "piecewise constant": {"hazard": "where(time < 1, 0.1, where(time < 3, 0.5, 0.2))"},
    "delayed effect": {"beta": {"x1": "where(time > 2, -0.5, 0)", "x2": 0.5, "x3": 0.5}},
}


# The design of peers/rpact_trial.R.
TRIAL = {
    "n": 600,
    "replicates": 20_000,
    "covariates": {"trt": "i % 2"},
    "hazard": "log(2) / 12",
    "beta": {"trt": "log(0.8)"},
    "censoring": {"accrual": "uniform(0, 6)", "events": 450},
    "estimators": [{"use": "logrank_test", "alternative": "less"}],
    "confidence": "97.5%",
}


def run_coxph() -> pd.DataFrame:
    run_process(RSCRIPT, BENCHMARK_DIRECTORY / "peers/coxph.R", DATA, PEER)
    return pd.read_csv(PEER)


def compare_cox() -> None:
    """Means of runs taken in turn. The peer's time is that of its fit alone."""
    config = write_config("cohort", COHORT)
    time_fresh_run(config, "--jobs", 1)
    fits = censorsim.load(OUTPUT_DIRECTORY).dropna(subset="term")
    draw_rows(config, len(fits) // 3).to_csv(DATA, index=False)
    ours = np.hstack([fits[name].to_numpy().reshape(-1, 3) for name in ("estimate", "se")])
    gap = np.abs(ours - run_coxph().drop(columns="seconds").to_numpy()).max()
    require_agreement(gap < 1e-6, f"cox is {gap:.2g} from coxph.fit")
    peer_time, our_time = measure_alternating_microseconds(
        lambda: run_coxph().seconds[0], config, 30_000, REPETITIONS
    )
    header = ["coxph.fit, µs", "censorsim, µs", "ratio", "gap"]
    print_table(
        "A further replicate of cox", header, [[peer_time, our_time, peer_time / our_time, gap]]
    )


def compare_inversion(repetitions: int = REPETITIONS) -> None:
    """A further replicate under each numerical hazard, against one under the Weibull hazard."""
    designs = {"Weibull": {}} | NUMERICAL_HAZARDS
    configs = [
        write_config(f"inversion{index}", COHORT | changes)
        for index, changes in enumerate(designs.values())
    ]
    timings = [
        [measure_replicate_seconds(config, 30_000) for config in configs]
        for _ in range(repetitions)
    ]
    times = 1e6 * np.mean(timings, axis=0)
    rows = [[name, cost, cost / times[0]] for name, cost in zip(designs, times, strict=True)]
    print_table("A further replicate by hazard", ["hazard", "µs", "ratio to Weibull"], rows)


def run_rpact() -> pd.Series:
    run_process(RSCRIPT, BENCHMARK_DIRECTORY / "peers/rpact_trial.R", PEER)
    return pd.read_csv(PEER).iloc[0]


def compare_trial() -> None:
    """Means of runs taken in turn. The two powers must agree to four Monte Carlo SEs."""
    config = write_config("trial", TRIAL)
    time_fresh_run(config, "--jobs", 1)
    ours = pd.read_csv(OUTPUT_DIRECTORY / "summary.csv").set_index("measure").loc["power"]
    runs = [(run_rpact(), measure_replicate_seconds(config, 30_000)) for _ in range(REPETITIONS)]
    peer_power, peer_count = runs[0][0][["power", "count"]]
    se = np.sqrt(ours.mcse**2 + peer_power * (1 - peer_power) / peer_count)
    message = f"the power is {ours.value:.3f}, and rpact's is {peer_power:.3f}"
    require_agreement(abs(ours.value - peer_power) < 4 * se, message)
    peer_time, our_time = 1e6 * np.mean([(peer.seconds, seconds) for peer, seconds in runs], axis=0)
    header = ["rpact, µs", "censorsim, µs", "ratio", "rpact's power", "our power"]
    row = [peer_time, our_time, peer_time / our_time, peer_power, ours.value]
    print_table("A further simulated trial", header, [row])


def draw_cohort(n: int) -> pd.DataFrame:
    """One data set of the cohort design, with times rounded so that some are tied."""
    rng = np.random.default_rng(n)
    x = np.array([rng.random(n) < 0.5, *rng.normal(size=(2, n))])
    rate = 0.1 * np.exp([-0.5, 0.5, 0.5] @ x)
    event_time, limit = (rng.exponential(size=n) / rate) ** (1 / 1.5), rng.uniform(0, 20, n)
    response = {"time": np.ceil(1e4 * np.minimum(event_time, limit)), "event": event_time <= limit}
    return pd.DataFrame(dict(zip(("x1", "x2", "x3"), x, strict=True)) | response)


def time_cox_by_rows() -> None:
    """`fit` as a command, from a CSV file to its report, and from a data frame in Python."""
    options = {"time": "time", "event": "event", "formula": "x1 + x2 + x3", "estimators": "cox"}
    flags, rows = [f"--{key}={value}" for key, value in options.items()], []
    censorsim.fit(draw_cohort(300), **options)  # So that its code is loaded.
    for n in (10_000, 100_000, 1_000_000):
        (frame := draw_cohort(n)).to_csv(DATA, index=False)
        shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
        command = measure_command_seconds("fit", DATA, *flags, "--out", OUTPUT_DIRECTORY)
        seconds = measure_call_seconds(partial(censorsim.fit, frame, **options))
        rows.append([f"{n:,}", command, seconds, 1e9 * seconds / (n * np.log2(n))])
    print_table("fit with cox", ["rows", "command, s", "Python, s", "ns per n log₂ n"], rows)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would add to the peers' CPU time.
    run_parts([compare_cox, compare_trial, compare_inversion, time_cox_by_rows])
