"""The regularised networks against the spline and XGBoost, on the same data sets.

Run `python benchmarks/networks.py`, and name any of the functions in `run_parts` to run only
those.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from common import BENCHMARK_DIRECTORY, WORK_DIRECTORY, print_table, run_parts, write_study

import censorsim
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.execution.compilation import load_kernels
from censorsim.kernels.catalog import list_kernels

RIVALS = ["tobit_net", "bj_net", "bj_ss"]
# No setting of the networks was chosen on these.
OTHER_DESIGNS: dict[str, dict[str, Any]] = {
    "Skewed errors, and follow-up that ends": {
        "covariates": {"x1": "normal(0, 1)", "x2": "bernoulli(0.5)"},
        "beta": {"x1": 0.5, "x2": 1},
        "t": "uniform(0, 1)",
        "f": "1.5 * sin(5 * t)",
        "error": "exponential(1) - 1",
        "censoring": {"time": "uniform(-2, 6)", "end": 1.5},
    },
    "Nearly linear, with 17 idle covariates of 20": {
        "covariates": {"x": {"count": 20, "correlation": "ar1(0.5)"}},
        "beta": {"x1": 1, "x2": -1, "x5": 0.5},
        "t": "uniform(0, 1)",
        "f": "t + 0.5 * t^2",
        "error": "normal(0, 1)",
        "censoring": {"level": "40%"},
    },
}


def compare(title: str, config: Path) -> None:
    """Each estimator's means, at each n."""
    out = WORK_DIRECTORY / f"results_{config.stem}"
    censorsim.run(config, out, jobs=1)
    fits = censorsim.load(out).drop_duplicates(["n", "estimator", "replicate"])
    rows = [
        [
            *cell,
            *(
                group.censored.mean(),
                group.true_mse.mean(),
                group.true_mse.sem(),
                group.true_mse.median(),
            ),
            *(group.test_mse.mean(), group.converged.mean(), group.failure.notna().sum()),
            group.seconds.median(),
        ]
        for cell, group in fits.groupby(["n", "estimator"], sort=False, observed=True)
    ]
    errors = ["true MSE", "its MCSE", "its median", "test MSE"]
    print_table(
        title, ["n", "estimator", "censored", *errors, "converged", "failed", "CPU s"], rows
    )


def write_variant(**changes: Any) -> Path:
    """Of the 2022 design at 40% censoring. A measure of time has `load` give each fit's."""
    defaults = {"censoring": {"level": "40%"}, "estimators": RIVALS, "measures": {"cpu": "seconds"}}
    return write_study("plm_censored", **defaults | changes)


def compare_paper_design() -> None:
    compare("The 2022 design", write_variant(replicates=200))


def compare_interactions() -> None:
    compare("Friedman's function", BENCHMARK_DIRECTORY / "interactions.yaml")


def compare_other_designs() -> None:
    for title, design in OTHER_DESIGNS.items():
        compare(title, write_variant(**design, n=[100, 400], replicates=30))


def check_convergence() -> None:
    estimators = [
        {"name": f"{correction} {name}", "correction": correction, "model": "network"} | keys
        for correction in ("buckley_james", "tobit", "weibull", "loglogistic")
        for name, keys in {"": {}, "5-3": {"hidden": [5, 3]}, "search": {"units": 20}}.items()
    ]
    compare("Each correction that iterates", write_variant(estimators=estimators, replicates=20))


def time_sizes() -> None:
    rng, estimator, rows = np.random.default_rng(0), Estimator.from_keys("tobit_net"), []
    load_kernels(list_kernels([estimator]))
    for n, p in (5000, 3), (50_000, 3), (500, 30), (5000, 30), (50, 500):
        x = rng.normal(size=(1, p, n))
        mean = x[:, 0] * x[:, 1] + 2 * np.sin(2 * x[:, 2])
        y, c = mean + rng.normal(size=n), rng.normal(1, 4, n)
        data = Sample(tuple(f"x{j}" for j in range(p)), x, None, Response(np.minimum(y, c), y <= c))
        start_time = time.process_time()
        fit = estimate(estimator, data)[0]
        error, converged = np.mean((fit.fitted - mean) ** 2), fit.extras["converged"][0]
        rows.append([n, p, time.process_time() - start_time, error, converged])
    print_table("One fit of tobit_net", ["n", "covariates", "CPU s", "true MSE", "converged"], rows)


if __name__ == "__main__":
    run_parts(
        [
            compare_paper_design,
            compare_interactions,
            compare_other_designs,
            check_convergence,
            time_sizes,
        ]
    )
