"""censorsim against itself: workers, plug-ins, memory, and each estimator on many rows."""

import math
import runpy
import shutil
import subprocess
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import psutil
from common import (
    CENSORSIM,
    CONFIGS,
    OUTPUT_DIRECTORY,
    WORK_DIRECTORY,
    measure_best_time,
    print_table,
    run_parts,
    run_process,
    time_fresh_run,
    write_study,
)

import censorsim
from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.components.estimator import USES, Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.execution.compilation import load_kernels
from censorsim.kernels.catalog import list_kernels

LONGEST_FIT = 3  # Seconds.
PLUGIN = """\
import time
import numpy as np

def fit(data, rng):
    until = time.perf_counter() + 200e-6
    while time.perf_counter() < until:
        pass
    return {"coef": np.zeros(4)}
"""


def time_workers() -> None:
    rows = []
    for replicates in (12_000, 48_000):
        config = write_study("plm_censored", replicates=replicates, estimators=["ss", "bj_ss"])
        one, two = (time_fresh_run(config, "--jobs", jobs).seconds for jobs in (1, 2))
        rows.append([f"{replicates:,}", one, two, one / two])
    print_table("Workers", ["replicates", "one, s", "two, s", "ratio"], rows)


def time_plugin() -> None:
    """The extra time of 100,000 more replicates, so that start-up cancels, against bare calls."""
    (WORK_DIRECTORY / "mine.py").write_text(PLUGIN)
    fit, rows = runpy.run_path(str(WORK_DIRECTORY / "mine.py"))["fit"], []
    bare = measure_best_time(3, lambda: [fit(None, None) for _ in range(5000)]) / 5000
    for n in (50, 250):
        config = write_study(
            "linear_censored", n=n, censoring={"level": 0.4}, estimators=["mine.py:fit"]
        )
        short, long = (
            time_fresh_run(config, "--jobs", 1, "--replicates", k).seconds for k in (1000, 101_000)
        )
        each = (long - short) / 100_000
        rows.append([n, 1e6 * bare, 1e6 * each, f"{each / bare - 1:.0%}", short])
    header = ["n", "µs a bare call", "µs a fit", "added", "s for 1,000 fits in all"]
    print_table("A plug-in of 200 µs", header, rows)


def measure_memory() -> None:
    config, rows = (
        write_study("linear_censored", n=50, censoring={"level": 0.4}, estimators=["wls", "sdt"]),
        [],
    )
    for fits in (10**4, 10**6, 10**7):
        used = time_fresh_run(config, "--replicates", fits // 2, watch=True)
        report = run_process(*CENSORSIM, "report", OUTPUT_DIRECTORY, watch=True)
        rows.append([f"{fits:,}", *used, *report, len(list((OUTPUT_DIRECTORY / "fits").iterdir()))])
    print_table(
        "Linear fits in one scenario", ["fits", "run, s", "MB", "report, s", "MB", "files"], rows
    )


def measure_plugin_memory() -> None:
    """PSS shares each page among the processes that map it, so the sum counts it once."""
    names = [f"small{k}.py" for k in range(6)]
    for name in names:
        (WORK_DIRECTORY / name).write_text(PLUGIN)
    estimators = [{"name": name[:-3], "use": f"{name}:fit"} for name in names]
    design = {"n": 50, "censoring": {"level": 0.4}, "replicates": 3000}
    config = write_study("linear_censored", **design, estimators=estimators)
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    command = [*CENSORSIM, "run", config, "--out", OUTPUT_DIRECTORY, "--jobs", "2"]
    run, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), (0.0, 0)
    while run.poll() is None:
        with suppress(psutil.Error):
            family = [run, *run.children(recursive=True)]
            peak = max(peak, (sum(p.memory_full_info().pss for p in family) / 1e6, len(family)))
        time.sleep(0.05)
    if run.returncode:
        raise SystemExit("The run failed.")
    print_table(
        "Six small plug-ins on two workers", ["peak PSS in all, MB", "processes"], [list(peak)]
    )
    if peak[0] >= 800:
        raise SystemExit("That is over 800 MB.")


def time_networks() -> None:
    rows = []
    for name in ("plm_n50", "plm_n200"):
        printed = {
            "use": "ffnn",
            "correction": "none",
            "order": "rows",
            "extra_inputs": ["event", "synthetic"],
        }
        printed |= {"early_stopping": False, "select": "all_rows"}
        runs = 100 if name == "plm_n50" else 5
        rows.append(
            [
                name,
                f"{800 * runs:,}",
                time_fresh_run(write_study(name, replicates=runs, estimators=[printed])).seconds,
            ]
        )
    print_table("The 2022 table's networks, on two cores", ["study", "networks", "s"], rows)


def draw_sample(count: int, n: int, covariates: int) -> Sample:
    rng = np.random.default_rng(n + covariates)
    x, t = rng.standard_t(8, (count, covariates + 1, n)), rng.beta(2, 3, (count, n))
    x[:, 0] = 1
    y = x.sum(axis=1) / np.sqrt(covariates) + np.cos(9 * t) + rng.logistic(0, 0.5, (count, n))
    limit = rng.normal(3.5, 3, (count, n))
    columns = ("intercept", *map(str, range(covariates)))
    return Sample(columns, x, t, Response(np.minimum(y, limit), y <= limit), y)


def time_estimators() -> None:
    """A size is left out where the last one, scaled up by its values, suggests too long a wait."""
    sizes, rows = [(50, 1), (1000, 5), (10_000, 5), (100_000, 5), (10_000, 50)], []
    estimate(Estimator.from_keys("sdt"), draw_sample(1, 50, 1))  # So that no row pays for imports.
    models = {use: Estimator.from_keys(use).model for use in USES}
    for use in (k for k, model in models.items() if model.is_regression and not model.needs_design):
        settings = {"hidden": [6, 6], "epochs": 30} if use == "ffnn" else {}
        load_kernels(list_kernels([estimator := Estimator.from_keys({"use": use} | settings)]))
        rows.append(row := [use])
        per_value = 0.0
        for n, covariates in sizes:
            if per_value * n * covariates > LONGEST_FIT:
                row.append(None)
                continue
            data = draw_sample(count := max(1, 500 // n), n, covariates)
            start_time = time.process_time()
            with ONE_BLAS_THREAD:
                estimate(estimator, data)
            row.append(1000 * (seconds := (time.process_time() - start_time) / count))
            per_value = seconds / (n * covariates)
    header = ["estimator", *(f"{n:,} × {p}" for n, p in sizes)]
    print_table("CPU milliseconds a fit, with SEs, at rows × covariates", header, rows)


def time_real_data() -> None:
    rows = []
    for n in (100_000, 1_000_000):
        data = draw_sample(1, n, 2)
        columns = {
            "z": data.z[0],
            "e": data.event[0] * 1,
            "a": data.x[0, 1],
            "b": data.x[0, 2],
            "t": data.t[0],
        }
        (frame := pd.DataFrame(columns)).to_csv(WORK_DIRECTORY / "data.csv", index=False)
        options = {
            "time": "z",
            "event": "e",
            "linear": "a,b",
            "smooth": "t",
            "estimators": "wls,sdt,ss",
        }
        in_python = measure_best_time(
            2, lambda frame=frame, options=options: censorsim.fit(frame, **options)
        )
        shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
        flags = [f"--{key}={value}" for key, value in options.items()]
        rows.append(
            [
                f"{n:,}",
                in_python,
                *run_process(
                    *CENSORSIM, "fit", "data.csv", *flags, "--out", OUTPUT_DIRECTORY, watch=True
                ),
            ]
        )
    print_table(
        "fit: WLS, SDT and SS with SEs, cross-validation and the band",
        ["rows", "Python, s", "command on CSV, s", "MB"],
        rows,
    )


def time_many_rows() -> None:
    rows = []
    for use in ("gehan", "weibull"):
        load_kernels(list_kernels([Estimator.from_keys(use)]))
        for n in (10**4, 10**5, 10**6):
            data = draw_sample(1, n, 3)
            frame = pd.DataFrame(data.x[0, 1:].T, columns=["a", "b", "c"])
            frame = frame.assign(z=data.z[0], e=data.event[0] * 1)
            options = {"time": "z", "event": "e", "linear": "a,b,c", "estimators": use}
            seconds = measure_best_time(2, partial(censorsim.fit, frame, **options))
            rows.append([use, f"{n:,}", seconds, 1e9 * seconds / (n * math.log2(n))])
    print_table(
        "fit with SEs and cross-validation", ["estimator", "rows", "s", "ns ÷ n log₂ n"], rows
    )


if __name__ == "__main__":
    time_fresh_run(
        CONFIGS / "plm_censored.yaml", "--replicates", 1
    )  # So that compiled code is cached.
    of_studies = [
        time_workers,
        time_plugin,
        measure_memory,
        measure_plugin_memory,
        time_networks,
        time_estimators,
    ]
    run_parts([*of_studies, time_real_data, time_many_rows])
