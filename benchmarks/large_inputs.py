"""Every command on inputs that it was not tuned on. Times are CPU seconds, children included."""

import resource
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    CENSORSIM,
    CONFIGS,
    OUTPUT_DIRECTORY,
    WORK_DIRECTORY,
    measure_call_seconds,
    print_table,
    run_parts,
    run_process,
    write_study,
)

import censorsim

PLUGINS = {
    "marginal.py": 'def fit(data, rng):\n    return {"coef": data.z @ data.x / len(data.z)}\n',
    "marginal.R": """\
fit <- function(data) {
  x <- as.matrix(data[startsWith(names(data), "x")])
  list(coef = colMeans(data$z * x))
}
""",
}
COMMANDS = ["run", "run again", "plan", "status", "report", "export", "replay", "submit"]


def measure_command_seconds(*args: Any) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_process(*CENSORSIM, *args)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_commands(config: Path, where: str, only: list[str] = COMMANDS) -> list[float | None]:
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    run = ("run", config, "--out", OUTPUT_DIRECTORY, "--jobs", 1)
    commands = [
        run,
        run,
        ("plan", config),
        ("status", OUTPUT_DIRECTORY),
        ("report", OUTPUT_DIRECTORY),
        ("export", OUTPUT_DIRECTORY, "--to", "fits.csv"),
        ("replay", OUTPUT_DIRECTORY, "--where", where, "--replicate", 3),
        ("submit", config, "--out", OUTPUT_DIRECTORY, "--shards", 100, "--dry-run"),
    ]
    pairs = zip(COMMANDS, commands, strict=True)
    return [measure_command_seconds(*args) if name in only else None for name, args in pairs]


def write_grid_study(size: int) -> Path:
    """Write a study of `size` error scales × `size` sample sizes × 5 censoring levels."""
    design = {
        "n": list(range(50, 50 + 5 * size, 5)),
        "factors": {"s": [1 + k / 10 for k in range(size)]},
        "error": "s * normal(0, 1)",
        "censoring": {"level": [0.1, 0.2, 0.3, 0.4, 0.5]},
    }
    return write_study("linear_censored", **design, replicates=5, estimators=["wls"])


def time_many_scenarios() -> None:
    rows = [
        [f"{5 * size**2:,}", *time_commands(write_grid_study(size), "n=50,s=1,censoring=0.1")]
        for size in (1, 20)
    ]
    print_table("Each command, at 5 replicates of wls", ["scenarios", *COMMANDS], rows)


def time_many_covariates() -> None:
    """A dense `beta` makes the calibration draw every covariate, for a million rows."""
    sparse, dense = {"x1": 1, "x2": 2}, {f"x{k}": 0.1 for k in range(1, 2001)}
    cases = [
        ("marginal.py", sparse, COMMANDS),
        ("marginal.R", sparse, ["run", "replay"]),
        ("marginal.py", dense, ["run", "run again", "status"]),
    ]
    rows = []
    for name, beta, only in cases:
        (WORK_DIRECTORY / name).write_text(PLUGINS[name])
        design = {"n": 100, "covariates": {"x": {"count": 2000}}, "censoring": {"level": 0.25}}
        config = write_study(
            "linear_censored", **design, beta=beta, replicates=100, estimators=[f"{name}:fit"]
        )
        rows.append([name, f"{len(beta):,}", *time_commands(config, "n=100", only)])
    print_table("2,000 covariates, at 100 replicates", ["plug-in", "not zero", *COMMANDS], rows)


def draw_wide_factor_data(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    group, a, t = rng.integers(100, size=n), rng.normal(size=n), rng.random(n)
    y = rng.normal(0, 0.3, 100)[group] + a + np.sin(6 * t) + rng.logistic(0, 0.5, n)
    limit, names = rng.normal(2, 2, n), [f"centre {k}" for k in group]
    return pd.DataFrame({"z": np.minimum(y, limit), "e": y <= limit, "a": a, "t": t, "g": names})


def time_many_levels() -> None:
    cases = [(2000, use) for use in ("weibull", "gehan", "bj", "bj_ss")] + [(100_000, "weibull")]
    rows = []
    for n, use in cases:
        (frame := draw_wide_factor_data(n)).to_csv(WORK_DIRECTORY / "data.csv", index=False)
        options = {"time": "z", "event": "e", "formula": "a + C(g)", "estimators": use}
        options |= {"smooth": "t"} if use == "bj_ss" else {}
        censorsim.fit(frame[:300], **options | {"formula": "a"})  # So that its code is loaded.
        shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
        flags = [f"--{key}={value}" for key, value in options.items()]
        command = measure_command_seconds("fit", "data.csv", *flags, "--out", OUTPUT_DIRECTORY)
        in_python = measure_call_seconds(partial(censorsim.fit, frame, **options))
        x = pd.get_dummies(
            frame[["a", "g", "t"] if "smooth" in options else ["a", "g"]], drop_first=True
        )
        regressor = censorsim.CensoredRegressor(use, smooth=options.get("smooth"))
        in_sklearn = measure_call_seconds(partial(regressor.fit, x, frame[["e", "z"]]))
        rows.append([use, f"{n:,}", command, in_python, in_sklearn])
    header = ["estimator", "rows", "command", "Python", "CensoredRegressor"]
    print_table("fit with a factor of 100 levels", header, rows)


if __name__ == "__main__":
    # So that compiled code is cached.
    measure_command_seconds(
        "run", CONFIGS / "linear_censored.yaml", "--out", OUTPUT_DIRECTORY, "--replicates", 1
    )
    run_parts([time_many_scenarios, time_many_covariates, time_many_levels])
