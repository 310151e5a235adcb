"""Whole studies against SimDesign and a NumPy loop, process against process, on two cores."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    BENCHMARK_DIRECTORY,
    CONFIGS,
    OUTPUT_DIRECTORY,
    RSCRIPT,
    WORK_DIRECTORY,
    draw_rows,
    print_table,
    require_agreement,
    run_parts,
    run_process,
    time_fresh_run,
    write_study,
)

import censorsim
from censorsim.config.loader import read_study

PEER = WORK_DIRECTORY / "peer.csv"


def check_agreement() -> None:
    """Every mean that the peer wrote is within 4.5 combined Monte Carlo SEs of ours."""
    ours = pd.read_csv(OUTPUT_DIRECTORY / "summary.csv").fillna({"term": ""})
    ours["name"] = (ours.estimator + "." + ours.measure + "." + ours.term).str.rstrip(".")
    theirs = pd.wide_to_long(
        pd.read_csv(PEER), ["value", "mcse"], ["n", "censoring"], "name", ".", ".+"
    )
    both = theirs[["value", "mcse"]].reset_index().merge(ours, on=["n", "censoring", "name"])
    gaps = (both.value_x - both.value_y).abs() / np.hypot(both.mcse_x, both.mcse_y)
    require_agreement(
        len(both) == len(theirs) and gaps.max() < 4.5, f"a gap of {gaps.max():.1f} SEs"
    )


def compare_peers(work: str, config: Path, design: str, replicates: int) -> list[list[object]]:
    """Medians. Ours run just before and after each of a peer's, so a busy spell slows both."""
    time_fresh_run(config, "--replicates", 10)  # So that compiled code is cached.
    short = replicates <= 1000
    peers = {"SimDesign": (RSCRIPT, BENCHMARK_DIRECTORY / "peers/simdesign.R", design)}
    if design == "linear":
        loop = (sys.executable, BENCHMARK_DIRECTORY / "peers/numpy_loop.py")
        peers |= {"NumPy loop": (*loop, "tables"), "NumPy loop with our SEs": (*loop, "robust")}
    cores, rows = (1, 2) if short else (2,), []  # A short job may be quicker on one.

    def time_twice() -> list[float]:
        options = "--replicates", replicates, "--jobs", 2
        return [time_fresh_run(config, *options).seconds for _ in range(2)]

    for name, command in peers.items():
        ours, theirs = time_twice(), []
        for _ in range(5 if short else 3 if (name, design) == ("SimDesign", "linear") else 1):
            theirs.append(min(run_process(*command, replicates, k, PEER).seconds for k in cores))
            check_agreement()
            ours += time_twice()
        result, span = np.median(ours), f"{min(ours):.2f} to {max(ours):.2f}"
        rows.append([work, name, np.median(theirs), result, span, np.median(theirs) / result])
    return rows


def time_studies() -> None:
    linear = CONFIGS / "linear_tables.yaml"
    spline = write_study(
        "plm_n50", n=[50, 200], test_rows=None, estimators=[{"use": "ss", "order": "rows"}]
    )
    rows = compare_peers("2017 design, 9 × 1,000", linear, "linear", 1000)
    rows += compare_peers("2017 design, 9 × 100,000", linear, "linear", 100_000)
    rows += compare_peers("2022 design, SS, 4 × 25,000", spline, "spline", 25_000)
    print_table(
        "Whole processes", ["work", "peer", "peer, s", "censorsim, s", "its range", "ratio"], rows
    )


def measure_main_process() -> None:
    """Its CPU time beside its workers', start-up included."""
    script = (
        "import os, sys, censorsim; censorsim.run(*sys.argv[1:3], replicates=int(sys.argv[3]))\n"
        "t = os.times(); open(sys.argv[4], 'w').write(f'{t[0] + t[1]} {t[2] + t[3]}')"
    )
    one = {"n": 200, "censoring": {"level": 0.25}}
    many = {"n": list(range(100, 300)), "censoring": {"level": [0.1, 0.4]}}
    cases = {
        "2017 design, 9 × 600,000": (CONFIGS / "linear_tables.yaml", 600_000),
        "`gehan`, 1 × 150,000": (
            write_study("linear_censored", **one, estimators=["gehan"]),
            150_000,
        ),
        "`bj`, 400 × 1,000": (write_study("linear_censored", **many, estimators=["bj"]), 1000),
    }
    rows = []
    for work, (config, replicates) in cases.items():
        time_fresh_run(config, "--replicates", 1)  # So that compiled code is cached.
        shutil.rmtree(OUTPUT_DIRECTORY)
        run_process(sys.executable, "-c", script, config, OUTPUT_DIRECTORY, replicates, PEER)
        main, workers = np.loadtxt(PEER)
        rows.append(
            [work, main, workers, f"{main / workers:.1%}", len([*OUTPUT_DIRECTORY.glob("fits/*")])]
        )
    print_table("CPU seconds", ["work", "main", "workers", "share", "files"], rows)


def time_r_plugin() -> None:
    """Both sides use the same R. The engine's share is that of a function which does nothing."""
    os.environ["PATH"] = f"{RSCRIPT.parent}{os.pathsep}{os.environ['PATH']}"
    script, rows = BENCHMARK_DIRECTORY.resolve() / "peers/survreg.R", []
    design = {"n": 200, "censoring": {"time": "normal(5, 5)"}}
    config = write_study("linear_censored", **design, estimators=[f"{script}:fit"])
    time_fresh_run(config, "--replicates", 10)
    for replicates, cores in ((1000, 1), (5000, 2)):
        timings = [
            (
                time_fresh_run(config, "--replicates", replicates, "--jobs", cores).seconds,
                run_process(RSCRIPT, script, replicates, cores, PEER).seconds,
            )
            for _ in range(3)
        ]
        ours, theirs = np.median(timings, axis=0)
        mean = (
            pd.read_csv(OUTPUT_DIRECTORY / "summary.csv")
            .query("term == 'x1' and measure == 'mean'")
            .iloc[0]
        )
        gap = abs(pd.read_csv(PEER)["coef.x1"][0] - mean.value) / (np.sqrt(2) * mean.mcse)
        require_agreement(gap < 4.5, f"a gap of {gap:.1f} SEs")
        rows.append([replicates, cores, theirs, ours, theirs / ours])
    print_table(
        "survreg at n = 200", ["replicates", "cores", "SimDesign, s", "censorsim, s", "ratio"], rows
    )
    config = write_study("linear_censored", **design, estimators=[f"{script}:nothing"])
    short, long = (
        np.median(
            [time_fresh_run(config, "--jobs", 1, "--replicates", k).seconds for _ in range(3)]
        )
        for k in (1000, 51_000)
    )
    print_table("What the engine adds to an R call", ["µs"], [[(long - short) / 0.05]])


def compare_accuracy() -> None:
    """Our splines against mgcv's censored-normal GAM, on the same data sets."""
    rows = []
    for n in (50, 200):
        shipped = read_study(CONFIGS / "plm_censored.yaml").config.estimators
        chosen = [e.explicit_keys for e in shipped if e.name in ("bj_ss", "tobit_ss")]
        config = write_study("plm_censored", n=n, censoring={"level": 0.4}, estimators=chosen)
        censorsim.run(config, WORK_DIRECTORY / f"accuracy{n}")
        ours = censorsim.load(WORK_DIRECTORY / f"accuracy{n}").pivot_table(
            "true_mse", "replicate", "estimator"
        )
        draw_rows(config, len(ours)).to_csv(WORK_DIRECTORY / "data.csv")
        run_process(
            RSCRIPT, BENCHMARK_DIRECTORY / "peers/cnorm.R", WORK_DIRECTORY / "data.csv", PEER
        )
        theirs = pd.read_csv(PEER).true_mse.to_numpy()
        for name, result in ours.items():
            rows.append(
                [
                    n,
                    name,
                    result.mean(),
                    theirs.mean(),
                    (result - theirs).mean(),
                    (result - theirs).sem(),
                ]
            )
    print_table(
        "true_mse at 40% censoring", ["n", "estimator", "ours", "cnorm", "difference", "MCSE"], rows
    )


if __name__ == "__main__":
    run_parts([time_studies, measure_main_process, time_r_plugin, compare_accuracy])
