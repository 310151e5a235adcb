"""Additive models against mgcv, in accuracy and CPU time, and the cost of `fit` by row count.

Run `python benchmarks/additive.py`, and name any of the functions in `run_parts` to run only those.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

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
    print_table,
    require_agreement,
    run_parts,
    run_process,
    time_fresh_run,
    write_config,
)

import censorsim

DATA_SET_COUNT, TIMED_DATA_SET_COUNT, FURTHER_REPLICATES, REPETITIONS = 100, 20, 2000, 5
MAX_FIT_SECONDS = 60
SLOPES = {"x1": 1, "x2": -0.5}
SHARED_KEYS = {
    "n": 200,
    "replicates": DATA_SET_COUNT,
    "covariates": {"x1": "uniform(0, 1)", "x2": "uniform(0, 1)"},
    "beta": SLOPES,
}
# The smoothers were developed on A and B. C and D were fixed before any fit to them.
DESIGNS: dict[str, dict[str, Any]] = {
    "A": {
        "t": {"t1": "uniform(0, 1)", "t2": "uniform(-2, 2)"},
        "f": {"t1": "sin(6 * t1)", "t2": "exp(t2) - 2 * sin(t2)"},
        "censoring": {"time": "normal(3.8, 3)"},
    },
    "B": {
        "covariates": {"x1": "0.5 * t1 + 0.5 * uniform(0, 1)", "x2": "uniform(0, 1)"},
        "t": {"t1": "uniform(0, 1)", "t2": "0.75 * t1 + 0.25 * uniform(0, 1)"},
        "f": {"t1": "2 * exp(-(6 * t1 - 3)^2)", "t2": "t2"},
        "censoring": {"level": 0.3},
    },
    # A skewed t1, a flat term in a rounded t2, and heavy censoring.
    "C": {
        "t": {"t1": "exp(normal(0, 0.75))", "t2": "floor(uniform(0, 30))"},
        "f": {"t1": "log(t1)"},
        "censoring": {"level": 0.55},
    },
    # A fast oscillation, a kink in a normal t2, and a binary covariate.
    "D": {
        "covariates": {"x1": "bernoulli(0.5)", "x2": "normal(0, 1)"},
        "t": {"t1": "uniform(0, 1)", "t2": "normal(0, 1)"},
        "f": {"t1": "sin(20 * t1)", "t2": "abs(t2)"},
        "censoring": {"level": 0.4},
    },
}
# The keys that complete a design, by mgcv's family.
FAMILIES = {
    "cnorm": {"error": "normal(0, 0.5)", "estimators": ["tobit_ss", "bj_ss"]},
    "cox.ph": {"hazard": "weibull_hazard(0.1, 1.5)", "estimators": ["cox_ss"]},
}
LARGE_FIT_ESTIMATORS = {
    "tobit_ss": "tobit_ss",
    "cox_ss": "cox_ss",
    "local_linear": {"use": "ss", "model": "local_linear", "correction": "stute"},
}


def write_design(name: str, family: str, **changes: Any) -> Path:
    """Write the study of design `name` for `family`, and return its path."""
    keys = SHARED_KEYS | DESIGNS[name] | FAMILIES[family] | changes
    if family == "cox.ph":  # The design's censoring time is not on the scale of T.
        keys["censoring"] = {"time": "exponential(1)", "level": keys["censoring"].get("level", 0.3)}
    return write_config(f"{name}_{family}", keys)


def write_data_sets(config: Path, count: int) -> pd.DataFrame:
    """Write the first `count` data sets with their true predictor to `DATA`, and return them."""
    rows = draw_rows(config, count)
    rows["predictor"] = rows[list(SLOPES)] @ pd.Series(SLOPES) + rows.f
    rows.to_csv(DATA, index=False)
    return rows


def run_mgcv(family: str) -> pd.DataFrame:
    """Fit the data sets in `DATA`, and return `true_mse`, `slope` and `seconds` for each."""
    run_process(RSCRIPT, BENCHMARK_DIRECTORY / "peers/additive.R", family, DATA, PEER)
    return pd.read_csv(PEER)


def build_accuracy_rows(name: str, family: str) -> Iterator[list[Any]]:
    """Yield a table row for each estimator that is compared with `family` in design `name`."""
    config = write_design(name, family)
    time_fresh_run(config, "--jobs", 1)
    censored = 1 - write_data_sets(config, DATA_SET_COUNT).event.mean()
    peer = run_mgcv(family)
    summary = censorsim.load(OUTPUT_DIRECTORY, "summary").set_index(["estimator", "measure"])
    slope_fits = censorsim.load(OUTPUT_DIRECTORY).query("term == 'x1'")
    for estimator, fits in slope_fits.groupby("estimator", sort=False, observed=True):
        ours = fits.dropna(subset="true_mse").sort_values("replicate").reset_index()
        message = f"{estimator} fitted {len(ours)} of {len(peer)} data sets in design {name}"
        require_agreement(len(ours) == len(peer), message)
        correlation = ours.estimate.corr(peer.slope)  # Near 0 if the data sets are not paired.
        message = f"the slopes of {estimator} and {family} have a correlation of {correlation:.2f}"
        require_agreement(correlation > 0.8, message)
        ratio = ours.true_mse.mean() / peer.true_mse.mean()
        mcse = (ours.true_mse - ratio * peer.true_mse).sem() / peer.true_mse.mean()
        coverage = summary.value.sort_index()[estimator, "f_coverage"]
        yield [
            *(name, estimator, f"{censored:.0%}", ours.true_mse.mean(), peer.true_mse.mean()),
            f"{ratio:.3f} ({mcse:.3f})",
            ", ".join(f"{value:.1%}" for value in coverage),
            int((ours.converged == 0).sum()),
        ]


def compare_accuracy() -> None:
    """Print each estimator's true MSE against mgcv's, with the paired MCSE of their ratio."""
    rows = [
        row for family in FAMILIES for name in DESIGNS for row in build_accuracy_rows(name, family)
    ]
    header = ["design", "estimator", "censored", "ours", "mgcv", "ratio (MCSE)", "band coverage"]
    print_table("True MSE with two smooth terms", [*header, "not converged"], rows)


def compare_speed() -> None:
    """Print the whole cost of a further `tobit_ss` replicate against mgcv's fit, in design A."""
    config = write_design("A", "cnorm", estimators=["tobit_ss"])
    time_fresh_run(config, "--jobs", 1)  # Fills the kernel cache.
    write_data_sets(config, TIMED_DATA_SET_COUNT)
    peer_time, our_time = measure_alternating_microseconds(
        lambda: run_mgcv("cnorm").seconds[0], config, FURTHER_REPLICATES, REPETITIONS
    )
    print_table(
        "A further replicate of tobit_ss with two smooth terms",
        ["mgcv, µs", "censorsim, µs", "ratio"],
        [[round(peer_time), round(our_time), peer_time / our_time]],
    )


def draw_five_term_data(row_count: int) -> pd.DataFrame:
    """Return one data set with two covariates, five smooth terms and about 30% censoring."""
    rng = np.random.default_rng(row_count)
    x, t = rng.random((2, row_count)), rng.random((5, row_count))
    f = np.sin(np.arange(2, 12, 2)[:, None] * t).sum(axis=0)
    y = list(SLOPES.values()) @ x + f + rng.normal(0, 0.5, row_count)
    limit = rng.normal(3, 2.5, row_count)
    columns = dict(zip(SLOPES, x, strict=True)) | {f"t{j}": row for j, row in enumerate(t, 1)}
    return pd.DataFrame(columns | {"time": np.exp(np.minimum(y, limit)), "event": y <= limit})


def time_fit_by_rows() -> None:
    """Print the CPU seconds of `censorsim.fit`. A size projected to be too slow is skipped."""
    options = {"linear": list(SLOPES), "smooth": "t1,t2,t3,t4,t5", "log": True}
    rows = []
    for label, estimator in LARGE_FIT_ESTIMATORS.items():
        fit = partial(censorsim.fit, time="time", event="event", estimators=[estimator], **options)
        fit(draw_five_term_data(300))  # Loads the kernels.
        small = measure_call_seconds(partial(fit, draw_five_term_data(10_000)))
        if 10 * small > MAX_FIT_SECONDS:
            rows.append([label, small, None, None])
            continue
        large = measure_call_seconds(partial(fit, draw_five_term_data(100_000)))
        rows.append([label, small, large, large / small])
    header = ["estimator", "10,000 rows, s", "100,000 rows, s", "ratio"]
    print_table("fit with five smooth terms", header, rows)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would add to the peer's CPU time.
    run_parts([compare_accuracy, compare_speed, time_fit_by_rows])
