"""Rules for a spline's λ, compared by their error against the true mean.

Run `python benchmarks/smoothing.py`, and name any of the functions in `run_parts` to run only
those.
"""

import itertools
from collections.abc import Callable

import numpy as np
from common import print_table, run_parts

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.estimators.smoothers.selection import RULES
from censorsim.kernels.smoothing_criteria import GCV, INFLATED_GCV, SelectionRule

RULES.update(  # The rivals that `auto` was chosen from.
    {
        "gcv, df < n/2": SelectionRule(GCV, GCV, max_df_proportion=0.5),
        "gcv, df × 1.4": SelectionRule(INFLATED_GCV, INFLATED_GCV),
    }
)
CURVES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda u: 2 * u,
    "sine": lambda u: 2 * np.sin(6 * u),
    "paper": lambda u: 18 * u * np.sin(6 * u),
    "peak": lambda u: 4 * np.exp(-((10 * u - 4) ** 2)),
    "wiggly": lambda u: 2 * np.sin(20 * u),
}
SPREADS: dict[str, Callable[[np.random.Generator, tuple[int, int]], Array]] = {
    "even": lambda rng, shape: np.tile(np.arange(shape[1], dtype=float), (shape[0], 1)),
    "uniform": lambda rng, shape: rng.random(shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 1, shape),
    "tied": lambda rng, shape: rng.integers(8, size=shape).astype(float),
}
CORRECTIONS = ("oracle", "buckley_james", "tobit", "stute", "leurgans")


def draw(
    rng: np.random.Generator, t: Array, f: Array, skewed: bool = False
) -> tuple[Sample, Array]:
    """Data with the 2022 paper's covariates and about 40% censoring, and their true mean."""
    x = rng.random((len(t), 2, t.shape[1]))
    mean = -2 * x[:, 0] + 0.5 * x[:, 1] + f
    y = mean + (rng.exponential(size=t.shape) - 1 if skewed else rng.normal(size=t.shape))
    c = rng.normal(0, 2 * y.std(), t.shape)
    c += np.quantile(y - c, 0.6)
    return Sample(("x1", "x2"), x, t, Response(np.minimum(y, c), y <= c), y), mean


def compute_errors(data: Sample, mean: Array, correction: str, rule: str) -> tuple[float, float]:
    """The mean true MSE, and the largest df of any fit as a proportion of its rows."""
    settings = {"model": "spline", "correction": correction, "se": "none", "iterations": 20}
    estimator = Estimator.from_keys(settings | {"smoothing": rule})
    fit, failures = estimate(estimator, data)
    succeeded = ~np.isin(np.arange(1, len(mean) + 1), list(failures))
    rows = data.response.event_counts if correction == "stute" else mean.shape[1]
    return np.mean((fit.fitted - mean)[succeeded] ** 2), np.max(
        (fit.extras["df"] / rows)[succeeded]
    )


def compare_designs() -> None:
    rng, results = np.random.default_rng(0), []
    for curve, spread, n, skewed in itertools.product(
        CURVES.values(), SPREADS.values(), (30, 50, 200), (False, True)
    ):
        t = spread(rng, (6000 // n, n))
        data, mean = draw(rng, t, curve(t / t.max(axis=1, keepdims=True)), skewed)
        results.append(
            [[compute_errors(data, mean, c, rule) for rule in RULES] for c in CORRECTIONS]
        )
    mse, df_proportion = np.moveaxis(results, -1, 0)  # (design, correction, rule)
    ratio = mse / mse.min(axis=2, keepdims=True)
    for title, table in {
        "True MSE over the best rule's: geometric mean": np.exp(np.log(ratio).mean(axis=0)),
        "True MSE over the best rule's: worst design": ratio.max(axis=0),
        "The largest df, as a share of the rows": df_proportion.max(axis=0),
    }.items():
        rows = [[name, *row] for name, row in zip(CORRECTIONS, table, strict=True)]
        print_table(f"{title} ({len(results)} designs)", ["correction", *RULES], rows)


def compare_clustered_t() -> None:
    rng, rows = np.random.default_rng(0), []
    skewed, stray = rng.lognormal(0, 3, (200, 300)), rng.uniform(0, 6, (200, 300))
    stray[:, 0] = 9999
    for name, t, f in ("lognormal(0, 3)", skewed, np.log), ("one 9999", stray, np.sin):
        data, mean = draw(rng, t, f(t))
        rows.append([name, *(compute_errors(data, mean, "oracle", rule)[0] for rule in RULES)])
    print_table("True MSE with bunched t, n = 300, uncensored", ["t", *RULES], rows)


def compare_paper_design() -> None:
    rng, rows = np.random.default_rng(0), []
    for n in (30, 50, 200):
        t = np.tile(6 * (np.arange(n) + 0.5) / n, (2000, 1))
        data, mean = draw(rng, t, 3 * t * np.sin(t))
        rows += [[n, rule, *compute_errors(data, mean, "buckley_james", rule)] for rule in RULES]
    print_table(
        "bj_ss in the 2022 design at 40%", ["n", "rule", "true MSE", "largest df / n"], rows
    )


if __name__ == "__main__":
    run_parts([compare_designs, compare_clustered_t, compare_paper_design])
