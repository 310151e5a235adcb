"""The 2017 design as a plain NumPy loop under joblib.

Usage: tables|robust REPLICATES CORES OUT.csv. `tables` computes only what the paper prints, and
`robust` also the standard errors that censorsim computes by default.
"""

import csv
import itertools
import sys
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

BETA = np.array([1, 3, -2, 0.5])
TERMS = ("intercept", "x1", "x2", "x3")
SCORES = [f"{measure}.{term}" for measure in ("mean", "ols_se") for term in TERMS]
SCORES += ["fit_mse", "fit_r2", *(f"coverage.{term}" for term in TERMS)]
CHUNK = 5000


def compute_standard_errors(
    direct_influence: np.ndarray, scaled: np.ndarray, event: np.ndarray
) -> np.ndarray:
    """From each row's direct influence, and the part of the estimate that the weights scale."""
    at_risk = np.arange(len(event), 0, -1)
    tails = (scaled.sum(axis=1, keepdims=True) - scaled.cumsum(axis=1)) * (~event / at_risk)
    steps = tails / np.maximum(at_risk - 1, 1)
    influence = direct_influence + tails + steps - steps.cumsum(axis=1)
    return np.sqrt((influence * influence).sum(axis=1))


def simulate(robust: bool, n: int, level: float, count: int, seed: int) -> np.ndarray:
    rng, out = np.random.default_rng(seed), np.empty((count, 2, 14 if robust else 10))
    shrink = np.arange(n - 1, -1, -1) / np.arange(n, 0, -1)
    x = np.ones((n, 4))
    for row in out:
        x[:, 1:] = rng.standard_normal((n, 3))
        z, event = x @ BETA + rng.standard_normal(n), rng.random(n) >= level
        event[-1] = True
        u = event / np.where(event, 1.0, shrink).cumprod()
        weighted, synthetic, centred = x.T * u, u * z, z - z.mean()
        inverses, right = np.linalg.inv([weighted @ x, x.T @ x]), x.T @ synthetic
        unscaled, total = inverses[1].diagonal() / (n - 4), centred @ centred
        for sdt, (scores, inverse) in enumerate(zip(row, inverses, strict=True)):
            scores[:4] = coef = inverse @ right
            residual = z - (fitted := x @ coef)
            rss = residual @ residual
            scores[4:8], scores[8], scores[9] = np.sqrt(rss * unscaled), rss / n, 1 - rss / total
            if robust:
                operator = inverse @ (x.T if sdt else weighted)
                free = 1 - (operator * x.T).sum(axis=0)
                direct_influence = operator * ((synthetic - fitted if sdt else residual) / free)
                se = compute_standard_errors(
                    direct_influence, operator * synthetic if sdt else direct_influence, event
                )
                scores[10:] = np.abs(coef - BETA) <= 1.959964 * se
    return out


def main(robust: bool, replicates: int, cores: int, path: Path) -> None:
    seeds, rows = itertools.count(), []
    sizes = [min(CHUNK, replicates - first) for first in range(0, replicates, CHUNK)]
    with Parallel(cores) as parallel:
        for scenario in itertools.product((50, 100, 250), (0.1, 0.25, 0.4)):
            calls = (delayed(simulate)(robust, *scenario, size, next(seeds)) for size in sizes)
            fits = np.vstack(parallel(calls))
            mcse = fits.std(axis=0) / np.sqrt(replicates)
            rows.append([*scenario, *fits.mean(axis=0).flat, *mcse.flat])
    parts = itertools.product(("value", "mcse"), ("wls", "sdt"), SCORES[: fits.shape[2]])
    with path.open("w") as stream:
        csv.writer(stream).writerows([["n", "censoring", *map(".".join, parts)], *rows])


if __name__ == "__main__":
    main(sys.argv[1] == "robust", int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
