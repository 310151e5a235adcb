"""The recommended estimators against their peers in R, at n = 200 on one core, in CPU time.

Ours is all that a further replicate costs the command: drawing it, the fit with its standard
errors, storing and summarising. The peer's is its fit alone. Name estimators to run only those.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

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
    print_table,
    require_agreement,
    run_process,
    time_fresh_run,
    write_study,
)

import censorsim

N, REPETITIONS = 200, 15
# About 25% and 40% of the rows are censored.
LINEAR = {
    "base": "aft",
    "censoring": {"time": "log(uniform(0, 125))"},
    "error": "normal(0, 1)",
    **dict.fromkeys(["log", "factors", "labels"]),
}
SMOOTH = {"base": "plm_censored", "censoring": {"time": "normal(0, 14)"}, "test_rows": None}


class PairedEstimates(NamedTuple):
    """On the same data sets. The arrays are (replicate, term)."""

    ours: np.ndarray
    se: np.ndarray
    peer_values: np.ndarray
    rows: pd.DataFrame


def compute_max_difference(results: PairedEstimates) -> float:
    return np.abs(results.ours - results.peer_values).max()


def compute_difference_in_ses(results: PairedEstimates) -> float:
    """For fits that are not defined alike: the root mean square, where the peer gave one."""
    return np.sqrt(np.nanmean(((results.ours - results.peer_values) / results.se) ** 2))


def compute_gehan_loss(slopes: np.ndarray, rows: pd.DataFrame) -> float:
    residual = rows.z.to_numpy() - rows[["x1", "x2", "x3"]].to_numpy() @ slopes
    return np.maximum(residual - residual[rows.event == 1, None], 0).sum()


def compute_relative_loss(results: PairedEstimates) -> float:
    """The minimum of Gehan's loss is unique, where the slopes need not be."""
    sets = (rows for _, rows in results.rows.groupby("replicate"))
    fits = zip(results.ours, results.peer_values, sets, strict=True)
    return max(
        abs(compute_gehan_loss(a, rows) / compute_gehan_loss(b, rows) - 1) for a, b, rows in fits
    )


class Comparison(NamedTuple):
    estimator: Any
    design: dict[str, Any]
    peer: str
    data_sets: int
    further_replicates: int
    gap: Callable[[PairedEstimates], float]
    bound: float


COMPARISONS = {
    "tobit": Comparison("tobit", LINEAR, "survreg", 300, 30_000, compute_max_difference, 1e-6),
    "weibull": Comparison("weibull", LINEAR, "survreg", 300, 30_000, compute_max_difference, 1e-6),
    # Each side averages a cycle in its own way.
    "bj": Comparison("bj", LINEAR, "rms:::bj.fit", 150, 20_000, compute_difference_in_ses, 0.02),
    "gehan": Comparison(
        "gehan", LINEAR, "quantreg's linear program", 10, 10_000, compute_relative_loss, 1e-8
    ),
    # mgcv's curve has 20 knots, and ours one at each row.
    "tobit_ss": Comparison(
        {"use": "tobit_ss", "smoothing": "reml"}, SMOOTH, "mgcv's cnorm", 20, 3000,
        compute_difference_in_ses, 0.1,
    ),
}  # fmt: skip


def run_peer(name: str, *options: str) -> pd.DataFrame:
    run_process(RSCRIPT, BENCHMARK_DIRECTORY / "peers/estimators.R", name, DATA, PEER, *options)
    return pd.read_csv(PEER)


def check_agreement(name: str, comparison: Comparison, config: Path) -> float:
    time_fresh_run(config, "--replicates", comparison.data_sets, "--jobs", 1)
    rows, fits = draw_rows(config, comparison.data_sets), censorsim.load(OUTPUT_DIRECTORY)
    rows.to_csv(DATA, index=False)
    peer_values = run_peer(name, "check").drop(columns="seconds").to_numpy()
    ours, se = (
        fits.dropna(subset="term")[column]
        .to_numpy()
        .reshape(len(peer_values), -1)[:, -peer_values.shape[1] :]
        for column in ("estimate", "se")
    )
    gap = comparison.gap(PairedEstimates(ours, se, peer_values, rows))
    require_agreement(np.isfinite([ours, se]).all(), f"{name} failed on some data sets")
    require_agreement(gap < comparison.bound, f"{name} is {gap:.2g} from {comparison.peer}")
    return gap


def build_row(name: str) -> list[object]:
    """Means of runs taken in turn, so that busy spells weigh alike on both sides."""
    comparison = COMPARISONS[name]
    config = write_study(**comparison.design, n=N, estimators=[comparison.estimator])
    gap = check_agreement(name, comparison, config)
    peer_values, ours = measure_alternating_microseconds(
        lambda: run_peer(name).seconds[0], config, comparison.further_replicates, REPETITIONS
    )
    return [
        name,
        comparison.peer,
        round(peer_values),
        ours,
        peer_values / ours,
        gap,
        comparison.bound,
    ]


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would add to the peers' CPU time.
    header = ["estimator", "peer", "peer, µs", "censorsim, µs", "ratio", "gap", "its bound"]
    print_table(
        f"A further replicate at n = {N}",
        header,
        [build_row(name) for name in sys.argv[1:] or COMPARISONS],
    )
