"""The cost of interval censoring, entry times and clusters, on one core, in CPU time."""

import os
import time
from dataclasses import replace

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
    run_parts,
    run_process,
    time_fresh_run,
    write_config,
)
from hazards import COHORT, REPETITIONS

import censorsim
from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.components.estimands import EstimandDefinition
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate

VISITS = COHORT | {"censoring": {"visits": {"count": 8, "gap": 1}}, "estimators": ["weibull"]}
# Half of the rows are followed from the start.
ENTRY = COHORT | {"entry": "bernoulli(0.5) * uniform(0, 3)"}
REPLICATE_COUNT, FIT_REPETITIONS = 100, 15
CLUSTER_COUNTS = (20, 150)
ESTIMAND_TIME = 5.0
ESTIMANDS = {
    "survival": EstimandDefinition(survival=ESTIMAND_TIME),
    "rmst difference": EstimandDefinition(rmst=ESTIMAND_TIME, contrast="x1"),
}
ESTIMATOR_NAMES = (
    *("cox", "logrank_test", "tobit", "weibull", "loglogistic", "weibull_ph", "exponential_ph"),
    *("wls", "sdt", "bj", "gehan", "logrank", "ss", "bj_ss", "tobit_ss"),
)


def run_survreg() -> pd.DataFrame:
    run_process(RSCRIPT, BENCHMARK_DIRECTORY / "peers/survreg_interval.R", DATA, PEER)
    return pd.read_csv(PEER)


def compare_intervals(repetitions: int = REPETITIONS) -> None:
    """Means of alternating runs. The peer's time is that of its fit alone."""
    config = write_config("visits", VISITS)
    time_fresh_run(config, "--jobs", 1)
    fits = censorsim.load(OUTPUT_DIRECTORY).dropna(subset="term")
    estimates = fits.estimate.to_numpy().reshape(-1, 4)
    draw_rows(config, len(estimates)).to_csv(DATA, index=False)
    gap = np.abs(estimates - run_survreg().drop(columns="seconds").to_numpy()).max()
    require_agreement(gap < 1e-6, f"weibull is {gap:.2g} from survreg")
    peer_time, our_time = measure_alternating_microseconds(
        lambda: run_survreg().seconds[0], config, 30_000, repetitions
    )
    header = ["survreg, µs", "censorsim, µs", "ratio", "gap"]
    row = [peer_time, our_time, peer_time / our_time, gap]
    print_table("A further interval-censored replicate of weibull", header, [row])


def build_estimators() -> dict[str, Estimator]:
    """Return the estimators to time by label, with `kaplan_meier` once for each estimand."""
    estimators = {name: Estimator.from_keys(name) for name in ESTIMATOR_NAMES}
    estimators["logrank_test"] = Estimator.from_keys({"use": "logrank_test", "group": "x1"})
    for name, definition in ESTIMANDS.items():
        estimator = Estimator.from_keys("kaplan_meier").bind_study({name: definition}, 0.95, True)
        estimators[f"kaplan_meier, {name}"] = estimator.bind_estimand_times({name: ESTIMAND_TIME})
    return estimators


def draw_samples() -> dict[str, Sample]:
    """Return the same rows under right censoring alone, with entry times, and with clusters."""
    rows = draw_rows(write_config("entry", ENTRY), REPLICATE_COUNT)
    arrays = {name: np.array(rows[name]).reshape(-1, ENTRY["n"]) for name in rows}
    z, names = arrays["z"], tuple(ENTRY["covariates"])
    x = np.stack([np.ones(z.shape), *(arrays[name] for name in names)], axis=1)
    options = {"right censoring": {}, "entry": {"entry": arrays["entry"]}}
    for count in CLUSTER_COUNTS:
        options[f"{count} clusters"] = {"cluster": np.indices(z.shape)[1] * count // ENTRY["n"]}
    t = np.random.default_rng(0).random(z.shape)
    return {
        label: Sample(("intercept", *names), x, t, Response(z, arrays["event"], **fields), None)
        for label, fields in options.items()
    }


def measure_fit_seconds(estimator: Estimator, sample: Sample) -> float:
    """Return one replicate's CPU time in `estimate`, or NaN if the response is not supported.

    The fit gets a copy of `sample` with empty caches.
    """
    if estimator.describe_unsupported_response(sample.response.kinds):
        return np.nan
    t = sample.t if estimator.model.smooths else None
    sample = Sample(sample.columns, sample.x, t, replace(sample.response), None)
    start_time = time.process_time()
    _, failures = estimate(estimator, sample)
    seconds = time.process_time() - start_time
    if failures:
        raise SystemExit(f"{estimator.name} failed in {len(failures)} of {len(sample.z)} fits.")
    return seconds / len(sample.z)


@ONE_BLAS_THREAD
def compare_fit_costs(repetitions: int = FIT_REPETITIONS) -> None:
    """Medians of alternating runs. The first run loads the kernels, and is discarded."""
    samples, rows = draw_samples(), []
    for label, estimator in build_estimators().items():
        timings = np.array([
            [measure_fit_seconds(estimator, sample) for sample in samples.values()]
            for _ in range(repetitions + 1)
        ])[1:]  # fmt: skip
        ratios = np.median(timings[:, 1:] / timings[:, :1], axis=0)
        cells = [None if np.isnan(ratio) else ratio for ratio in ratios]
        rows.append([label, 1e6 * np.median(timings[:, 0]), *cells])
    baseline, *labels = samples
    header = ["estimator", f"{baseline}, µs", *labels]
    print_table("The cost of a fit relative to right censoring alone", header, rows)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would add to the peer's CPU time.
    run_parts([compare_intervals, compare_fit_costs])
