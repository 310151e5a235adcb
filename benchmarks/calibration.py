"""Calibration of every built-in estimator's default 95% intervals, on a grid of hard designs.

Usage: calibration.py [--replicates K] [--output FILE] [DESIGN | ESTIMATOR ...]

Writes one table, and exits with status 1 if a cell misses a target although the assumptions of
its estimator hold. With names, it replaces only those cells of an existing table.

To add an estimator, list it in ESTIMATORS with the conditions that it assumes.
"""

import argparse
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.components.estimands import SURVIVAL_ESTIMANDS, EstimandDefinition
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale, ResponseKind
from censorsim.data.arrays import Array, add_term_axis, drop_term_axis, gather_values
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.metrics import intervals

Shape = tuple[int, int]
Generator = np.random.Generator
CONFIDENCE, EXTREME_P = 0.95, 0.001
MIN_COVERAGE, MAX_EXTREME_RATE = 0.90, 0.02
LARGE_N, LARGE_N_MIN_COVERAGE, LARGE_N_MAX_SE_RATIO = 200, 0.93, 1.2
MIN_REPORTED = 0.1  # A cell is judged if at least this proportion of its fits has an interval.
REPEAT_FACTOR = 5  # Of the replicates, for a cell that misses: chance alone makes a few do so.
BATCH_ROWS = 200_000
TRUTH_ROWS = 1_000_000  # The rows behind the true value of an estimand.
ESTIMAND_QUANTILE = 0.75  # The time of an estimand is this quantile of the observed times.

# Each distribution has mean 0, and SD 1 except for that of a log exponential time.
ERRORS: dict[str, Callable[[Generator, Shape], Array]] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "extreme value": lambda rng, shape: (np.euler_gamma - rng.gumbel(size=shape)) * 6**0.5 / np.pi,
    "logistic": lambda rng, shape: rng.logistic(size=shape) * 3**0.5 / np.pi,
    "maximum Gumbel": lambda rng, shape: (rng.gumbel(size=shape) - np.euler_gamma) * 6**0.5 / np.pi,
    "gamma(2)": lambda rng, shape: (rng.gamma(2, size=shape) - 2) / 2**0.5,
    "t(3)": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "log exponential": lambda rng, shape: np.euler_gamma - rng.gumbel(size=shape),
}
# The quantile functions of ERRORS, for the copula of a clustered design.
QUANTILES: dict[str, Callable[[Array], Array]] = {
    "normal": special.ndtri,
    "extreme value": lambda u: (np.euler_gamma + np.log(-np.log1p(-u))) * 6**0.5 / np.pi,
    "logistic": lambda u: special.logit(u) * 3**0.5 / np.pi,
    "log exponential": lambda u: np.euler_gamma + np.log(-np.log1p(-u)),
}
CLUSTER_CORRELATION = 0.5  # Of the Gaussian copula of the errors, and of x.
ENTRY_OVERSAMPLING = 6  # The rows drawn for each row that a design with entry times keeps.
# The errors under which hazards are proportional, with their extreme-value scales.
HAZARD_SCALES = {"extreme value": 6**0.5 / np.pi, "log exponential": 1.0}
EXTREME_VALUE_LOCATION = np.euler_gamma * 6**0.5 / np.pi  # Above the mean, in SDs.

# The conditions that an estimator may assume, and that a design may violate.
IDENTICAL_ERRORS = "errors have one distribution"
INDEPENDENT_CENSORING = "censoring is independent of the covariates"
FULL_FOLLOW_UP = "follow-up covers the response's range"
NO_CENSORING = "no row is censored"
EXACT_TIMES = "times are not rounded"
UNSCALED_ERRORS = "`error_sd` is 1"


@dataclass(frozen=True)
class CalibrationDesign:
    """y = intercept + 0 × g + slope × x + f(t) + error_sd × error. Only splines get an f."""

    violates: frozenset[str] = frozenset({NO_CENSORING})
    sizes: tuple[int, ...] = (20, 50, 200, 500)
    errors: tuple[str, ...] = ("normal", "extreme value", "logistic", "log exponential")
    has_sparse_events: bool = False  # The stricter targets for large n do not apply.
    replicate_fraction: float = 1.0  # Below 1 where fits are slow.
    intercept: float = 2.0
    slope: float = 0.5
    draw_g: Callable[[Generator, Shape], Array] = lambda rng, shape: rng.random(shape) < 0.5
    draw_x: Callable[[Generator, Shape], Array] = lambda rng, shape: rng.normal(size=shape)
    error_sd: Callable[[Array, Array], Array | float] = lambda g, x: 1.0
    # From (rng, g, x). The default censors about 30% of the rows.
    draw_limit: Callable[[Generator, Array, Array], Array | float] = lambda rng, g, x: rng.normal(
        3.5, 2.5, x.shape
    )
    observe: Callable[[Array], Array] = lambda values: values  # Applied to y and to the limit.
    kind: ResponseKind = ResponseKind.RIGHT_CENSORED
    # Entry times on the scale of y. Follow-up then lasts for exp(limit) from entry.
    draw_entry: Callable[[Generator, Shape], Array] | None = None
    # Clusters have unequal sizes, and g is constant within each.
    cluster_count: int | None = None
    # Rows have frequency weights 1 to 3. Copies are not independent, so each row is a cluster.
    is_weighted: bool = False

    @property
    def kinds(self) -> frozenset[ResponseKind]:
        """The kinds of the design's response."""
        options = {
            ResponseKind.DELAYED_ENTRY: self.draw_entry,
            ResponseKind.CLUSTERED: self.cluster_count or self.is_weighted,
            ResponseKind.WEIGHTED: self.is_weighted,
        }
        return frozenset({self.kind, *(kind for kind, option in options.items() if option)})


def build_design(*violates: str, **fields: Any) -> CalibrationDesign:
    return CalibrationDesign(frozenset({NO_CENSORING, *violates}), **fields)


def build_rare_level_design(row_count: int) -> CalibrationDesign:
    return build_design(
        sizes=(50, 200),
        has_sparse_events=True,
        draw_g=lambda rng, shape: np.broadcast_to(np.arange(shape[1]) < row_count, shape),
    )


def build_rounded_design(median: float) -> CalibrationDesign:
    return build_design(
        EXACT_TIMES,
        UNSCALED_ERRORS,
        sizes=(20, 50, 200, 1000),
        intercept=np.log(median),
        slope=0.1,
        draw_x=lambda rng, shape: rng.random(shape) < 0.5,
        error_sd=lambda g, x: 0.5,
        draw_limit=lambda rng, g, x: np.log(rng.uniform(0.5, 6 * median, x.shape)),
        observe=lambda values: np.log(np.maximum(np.exp(values).round(), 1)),
    )


def draw_lognormal(rng: Generator, shape: Shape) -> Array:
    return rng.lognormal(0, 1, shape) - 1


def draw_entry(rng: Generator, shape: Shape) -> Array:
    """Half of the rows are followed from the start."""
    return np.where(rng.random(shape) < 0.5, -np.inf, rng.normal(1, 1, shape))


def get_unequal_sd(g: Array, x: Array) -> Array:
    return 0.4 + 0.5 * g + 0.5 * np.abs(x)


DESIGNS = {
    "ordinary": build_design(),
    "whole_days_4": build_rounded_design(4),
    "whole_days_12": build_rounded_design(12),
    "rare_level_2": build_rare_level_design(2),
    "rare_level_5": build_rare_level_design(5),
    "rare_level_10": build_rare_level_design(10),
    "censored_98": build_design(
        FULL_FOLLOW_UP,
        sizes=(1000,),
        replicate_fraction=0.25,
        has_sparse_events=True,
        draw_limit=lambda rng, g, x: rng.uniform(-1.5, 0.2, x.shape),
    ),
    "life_test_98": build_design(
        FULL_FOLLOW_UP,
        INDEPENDENT_CENSORING,
        sizes=(2000,),
        replicate_fraction=0.25,
        has_sparse_events=True,
        draw_x=lambda rng, shape: rng.integers(-1, 3, shape),
        draw_limit=lambda rng, g, x: -0.3 + 0.3 * x + 0.2 * g,
    ),
    "follow_up_ends": build_design(
        FULL_FOLLOW_UP, draw_limit=lambda rng, g, x: np.minimum(rng.normal(4, 2, x.shape), 2.2)
    ),
    # Both covariates are binary, so about a fifth of the errors' mass is past every row's limit.
    "follow_up_ends_skewed": build_design(
        FULL_FOLLOW_UP,
        sizes=(50, 200, 1000),
        errors=("maximum Gumbel", "gamma(2)"),
        draw_x=lambda rng, shape: rng.random(shape) < 0.5,
        draw_limit=lambda *_: 2.7,
    ),
    "unequal_variances": build_design(IDENTICAL_ERRORS, error_sd=get_unequal_sd),
    "unequal_uncensored": CalibrationDesign(
        frozenset({IDENTICAL_ERRORS}), error_sd=get_unequal_sd, draw_limit=lambda *_: np.inf
    ),
    "heavy_tails": build_design(errors=("t(3)",)),
    "leverage_null": build_design(slope=0.0, draw_x=draw_lognormal),
    # Here y has a lognormal tail, which outlasts the normal censoring time.
    "leverage_points": build_design(FULL_FOLLOW_UP, slope=0.1, draw_x=draw_lognormal),
    "covariate_censoring": build_design(
        INDEPENDENT_CENSORING, draw_limit=lambda rng, g, x: rng.normal(3.8 - 1.5 * g - x, 1.5)
    ),
    "entry": build_design(sizes=(50, 200), draw_entry=draw_entry),
    # No row is followed from the start, so the first events have few rows at risk.
    "entry_small_risk_sets": build_design(
        sizes=(200,), draw_entry=lambda rng, shape: np.log(rng.uniform(0, 8, shape))
    ),
    "left_censoring": build_design(
        sizes=(50, 200),
        kind=ResponseKind.LEFT_CENSORED,
        draw_limit=lambda rng, g, x: rng.normal(0.5, 2.5, x.shape),
    ),
    "visits": build_design(sizes=(50, 200), kind=ResponseKind.INTERVAL_CENSORED),
    "weights": build_design(sizes=(200,), is_weighted=True),
    "clusters_20": build_design(sizes=(160,), cluster_count=20),
    "clusters_200": build_design(sizes=(600,), cluster_count=200, replicate_fraction=0.5),
    "entry_clusters_20": build_design(sizes=(160,), cluster_count=20, draw_entry=draw_entry),
}


class Method(NamedTuple):
    entry: Any  # As in a study's `estimators`.
    assumes: frozenset[str]
    error: str | None = None  # The distribution that a likelihood assumes.
    level_assumes: frozenset[str] = frozenset({EXACT_TIMES})  # For the intercept and the curve.
    term_count: int = 1  # The number of smooth terms, if the estimator has any.
    replicate_fraction: float = 1.0  # Below 1 where fits are slow.
    designs: tuple[str, ...] = ()  # The designs that it runs on, if not all.


def build_method(entry: Any, *assumes: str, error: str | None = None) -> Method:
    return Method(entry, frozenset(assumes), error)


def build_textbook_method(entry: Any) -> Method:
    """For an estimator whose level is the mean of the residuals' Kaplan–Meier curve."""
    level_assumes = frozenset({EXACT_TIMES, FULL_FOLLOW_UP})
    return build_method(entry, IDENTICAL_ERRORS)._replace(level_assumes=level_assumes)


def build_additive_method(method: Method, **fields: Any) -> Method:
    return method._replace(term_count=2, replicate_fraction=0.25, **fields)


def build_kernel_method(model: str) -> Method:
    """A kernel smoother is too slow for every design."""
    method = build_method({"use": "tobit_ss", "model": model}, IDENTICAL_ERRORS, error="normal")
    return build_additive_method(method, designs=("ordinary", "rare_level_5", "clusters_20"))


WEIGHTING = INDEPENDENT_CENSORING, FULL_FOLLOW_UP
ESTIMATORS = {
    "wls": build_method("wls", *WEIGHTING),
    "sdt": build_method("sdt", *WEIGHTING),
    "leurgans": build_method({"correction": "leurgans", "model": "linear"}, *WEIGHTING),
    "bj": build_textbook_method("bj"),
    "gehan": build_textbook_method("gehan"),
    "logrank": build_textbook_method("logrank"),
    "bj_fitted_tail": build_method({"use": "bj", "tail": "fitted"}, IDENTICAL_ERRORS),
    "gehan_fitted_tail": build_method({"use": "gehan", "tail": "fitted"}, IDENTICAL_ERRORS),
    "tobit": build_method("tobit", IDENTICAL_ERRORS, error="normal"),
    "weibull": build_method("weibull", IDENTICAL_ERRORS, error="extreme value"),
    "loglogistic": build_method("loglogistic", IDENTICAL_ERRORS, error="logistic"),
    "cox": build_method("cox", IDENTICAL_ERRORS, error="extreme value"),
    "weibull_ph": build_method("weibull_ph", IDENTICAL_ERRORS, error="extreme value"),
    "exponential_ph": build_method(
        "exponential_ph", IDENTICAL_ERRORS, UNSCALED_ERRORS, error="log exponential"
    ),
    "logrank_test": build_method("logrank_test", IDENTICAL_ERRORS, INDEPENDENT_CENSORING),
    "kaplan_meier": build_method("kaplan_meier", INDEPENDENT_CENSORING),
    "oracle": build_method({"correction": "oracle", "model": "linear"}),
    "complete_case": build_method({"correction": "complete_case", "model": "linear"}, NO_CENSORING),
    "knn": build_method({"correction": "knn", "model": "linear"}, NO_CENSORING),
    "none": build_method({"correction": "none", "model": "linear"}, NO_CENSORING),
    "ss": build_method("ss", *WEIGHTING),
    "bj_ss": build_textbook_method("bj_ss"),
    "tobit_ss": build_method("tobit_ss", IDENTICAL_ERRORS, error="normal"),
    "tobit_kernel": build_kernel_method("kernel"),
    "tobit_local_linear": build_kernel_method("local_linear"),
    "bj_pspline": build_additive_method(
        build_textbook_method({"use": "bj_ss", "model": "pspline"})
    ),
    "cox_ss": build_additive_method(
        build_method("cox_ss", IDENTICAL_ERRORS, error="extreme value")
    ),
}
ESTIMATORS["tobit_ss_additive"] = build_additive_method(ESTIMATORS["tobit_ss"])


class CalibrationCell(NamedTuple):
    design: str
    n: int
    error: str
    estimator: str


def has_hazard_scale(estimator: str) -> bool:
    entry = ESTIMATORS[estimator].entry
    return Estimator.from_keys(entry).scale is CoefficientScale.LOG_HAZARD_RATIO


def list_cells(names: list[str]) -> Iterator[CalibrationCell]:
    """The cells of the named designs and estimators, or of all where none is named.

    A likelihood runs with its own distribution. Other linear fits run with the design's first
    two, and splines with its first. A hazard ratio has a true value only if hazards are
    proportional, so other designs are left out for its estimators. So are the designs whose
    response an estimator does not support.
    """
    for design_name in [name for name in DESIGNS if name in names] or DESIGNS:
        design = DESIGNS[design_name]
        for estimator in [name for name in ESTIMATORS if name in names] or ESTIMATORS:
            assumed, entry = ESTIMATORS[estimator].error, ESTIMATORS[estimator].entry
            if Estimator.from_keys(entry).describe_unsupported_response(design.kinds):
                continue
            if design_name not in (ESTIMATORS[estimator].designs or DESIGNS):
                continue
            is_proportional = assumed in design.errors and IDENTICAL_ERRORS not in design.violates
            if has_hazard_scale(estimator) and not is_proportional:
                continue
            error_count = 1 if Estimator.from_keys(ESTIMATORS[estimator].entry).model.smooths else 2
            for error in [assumed] if assumed in design.errors else design.errors[:error_count]:
                yield from (CalibrationCell(design_name, n, error, estimator) for n in design.sizes)


def assign_clusters(row_count: int, cluster_count: int) -> Array:
    """Returns each row's cluster. The largest cluster is about five times the smallest."""
    ends = np.cumsum(np.linspace(1, 5, cluster_count))
    return np.searchsorted(ends / ends[-1], (np.arange(row_count) + 0.5) / row_count)


def draw_correlated_normal(rng: Generator, cluster: Array) -> Array:
    shared = rng.normal(size=(len(cluster), cluster.max() + 1))
    individual = (1 - CLUSTER_CORRELATION) ** 0.5 * rng.normal(size=cluster.shape)
    return individual + CLUSTER_CORRELATION**0.5 * np.take_along_axis(shared, cluster, axis=1)


def observe_at_visits(y: Array, rng: Generator) -> Response:
    """Returns the intervals of y between six visits, whose gaps in exp(y) have mean 3."""
    visits = np.log(rng.uniform(1.5, 4.5, (6, *y.shape)).cumsum(axis=0))
    lower = np.where(visits < y, visits, -np.inf).max(axis=0)
    return Response.from_bounds(lower, np.where(visits < y, np.inf, visits).min(axis=0), True)


def draw_sample(
    cell: CalibrationCell, count: int, has_curve: bool, rng: Generator
) -> tuple[Sample, Array]:
    """Returns `count` data sets, and the true curves as (replicate, term, row)."""
    design = DESIGNS[cell.design]
    if design.draw_entry is None:
        sample, mean, f = draw_population(cell, (count, cell.n), has_curve, rng)
    else:
        shape = count, ENTRY_OVERSAMPLING * cell.n
        sample, mean, f = draw_population(cell, shape, has_curve, rng)
        # A random subset of the rows that reach their entry times.
        rows = (rng.random(shape) + (sample.y <= sample.response.entry)).argsort()[:, : cell.n]
        sample, mean, f = (
            sample.gather_rows(rows),
            gather_values(mean, rows),
            gather_values(f, rows),
        )
    curves = f - average_rows(f, sample)
    if has_hazard_scale(cell.estimator):
        return sample, curves * get_hazard_factor(cell)
    return sample, curves + average_rows(mean[:, None], sample)


def average_rows(values: Array, sample: Sample) -> Array:
    """Returns the weighted means of `values`, which is (replicate, term, row)."""
    weights = (
        np.ones(sample.z.shape) if sample.response.weights is None else sample.response.weights
    )
    return values @ (weights / weights.sum(axis=1, keepdims=True))[:, :, None]


def draw_population(
    cell: CalibrationCell, shape: Shape, has_curve: bool, rng: Generator
) -> tuple[Sample, Array, Array]:
    """Returns rows before any truncation by entry times, with their true means and f(t)."""
    design, cluster, entry = DESIGNS[cell.design], None, None
    g, x = (draw(rng, shape).astype(float) for draw in (design.draw_g, design.draw_x))
    if design.cluster_count:
        cluster = np.broadcast_to(assign_clusters(shape[1], design.cluster_count), shape)
        g, x = np.take_along_axis(g, cluster, axis=1), draw_correlated_normal(rng, cluster)
    names = ("t", "u")[: has_curve * ESTIMATORS[cell.estimator].term_count]
    t = rng.random((shape[0], len(names), shape[1]))
    f = 0.5 * np.sin(np.pi * t * np.c_[[2, 1]][: len(names)])
    mean = design.intercept + design.slope * x + f.sum(axis=1)
    if cluster is None:
        errors = ERRORS[cell.error](rng, shape)
    else:
        errors = QUANTILES[cell.error](special.ndtr(draw_correlated_normal(rng, cluster)))
    y = design.observe(mean + design.error_sd(g, x) * errors)
    limit = design.observe(np.asarray(design.draw_limit(rng, g, x)))
    columns = np.stack([np.ones(shape), g, x], axis=1)
    if design.draw_entry:
        entry = design.draw_entry(rng, shape)
        limit = np.logaddexp(entry, limit)
    if design.kind == ResponseKind.INTERVAL_CENSORED:
        response = observe_at_visits(y, rng)
    elif design.kind == ResponseKind.LEFT_CENSORED:
        response = Response(np.maximum(y, limit), y >= limit, design.kind)
    else:
        response = Response(np.minimum(y, limit), y <= limit, entry=entry, cluster=cluster)
    if design.is_weighted:
        rows = np.broadcast_to(np.arange(shape[1]), shape)
        response = replace(response, cluster=rows, weights=1 + rows % 3)
    sample = Sample(
        ("intercept", "g", "x"),
        columns,
        drop_term_axis(t) if names else None,
        response,
        y,
        smooth_names=names,
    )
    return sample, mean, f


def get_error_sd(cell: CalibrationCell) -> float:
    return np.mean(DESIGNS[cell.design].error_sd(np.zeros(1), np.zeros(1)))


def get_hazard_factor(cell: CalibrationCell) -> float:
    """Returns the log hazard ratio of a unit shift in y."""
    return -1 / (get_error_sd(cell) * HAZARD_SCALES[cell.error])


def get_truths(cell: CalibrationCell) -> dict[str, float]:
    design = DESIGNS[cell.design]
    truths = {"intercept": design.intercept, "g": 0.0, "x": design.slope}
    if has_hazard_scale(cell.estimator):
        return {"g": 0.0, "x": design.slope * get_hazard_factor(cell)}
    if ESTIMATORS[cell.estimator].error == cell.error == "extreme value":
        truths["intercept"] += EXTREME_VALUE_LOCATION * get_error_sd(cell)
    return truths


def has_valid_assumptions(cell: CalibrationCell, term: str) -> bool:
    method, design = ESTIMATORS[cell.estimator], DESIGNS[cell.design]
    assumes = method.assumes | (method.level_assumes if term in ("intercept", "curve") else set())
    return not assumes & design.violates and method.error in (None, cell.error)


def summarize_term(estimates: Array, se: Array, t_df: Array, truth: float) -> dict[str, float]:
    """Statistics of the fits that have an SE. `extreme` tests the true value of the term."""
    reported = np.isfinite(se)
    if reported.sum() < 2:
        return {"reported": reported.mean()}
    errors = {"estimate": estimates[reported] - truth, "se": se[reported]}
    if not np.isnan(t_df).all():
        errors["t_df"] = t_df[reported]
    return {
        "reported": reported.mean(),
        "coverage": intervals.compute_coverage(
            *intervals.compute_interval(errors, CONFIDENCE), 0.0
        ).mean(),
        "se_ratio": np.sqrt(np.mean(errors["se"] ** 2)) / errors["estimate"].std(ddof=1),
        "extreme": np.mean(intervals.compute_p_value(errors) < EXTREME_P),
    }


def bind_estimands(
    cell: CalibrationCell, estimator: Estimator
) -> tuple[Estimator, dict[str, float]]:
    """Give `estimator` each kind of estimand of T = exp(y). Also returns their true values."""
    rng = np.random.default_rng(zlib.crc32(repr((cell.design, cell.error)).encode()))
    sample, *_ = draw_population(cell, (TRUTH_ROWS // cell.n, cell.n), False, rng)
    log_time = np.quantile(sample.z, ESTIMAND_QUANTILE, method="lower")
    is_treated, time = sample.get_variable("g") == 1, float(np.exp(log_time))
    outcomes = {"rmst": np.exp(np.minimum(sample.y, log_time)), "survival": sample.y > log_time}
    definitions, truths = {}, {}
    for kind, outcome in outcomes.items():
        definitions[kind], truths[kind] = EstimandDefinition(**{kind: time}), outcome.mean()
        definitions[f"{kind}_g"] = EstimandDefinition(**{kind: time}, contrast="g")
        has_effect = IDENTICAL_ERRORS in DESIGNS[cell.design].violates
        difference = outcome[is_treated].mean() - outcome[~is_treated].mean()
        truths[f"{kind}_g"] = difference if has_effect else 0.0
    estimator = estimator.bind_study(definitions, CONFIDENCE, is_log=True)
    return estimator.bind_estimand_times(dict.fromkeys(definitions, time)), truths


def summarize_test(p_values: Array) -> dict[str, float]:
    """Statistics of a test of a true null hypothesis. `coverage` is 1 − its size."""
    return {
        "reported": np.isfinite(p_values).mean(),
        "coverage": np.mean(p_values > 1 - CONFIDENCE),
        "se_ratio": np.nan,
        "extreme": np.mean(p_values < EXTREME_P),
    }


def summarize_curve_estimator(
    cell: CalibrationCell, estimator: Estimator, batches: Iterator[tuple[Sample, Array]]
) -> tuple[dict[str, dict[str, float]], int]:
    """Returns the statistics by term of a test or a Kaplan–Meier fit, and the successful fits.

    These give their own intervals, so `extreme` counts those at 1 − EXTREME_P that miss the truth.
    """
    if SURVIVAL_ESTIMANDS in estimator.model.terms:
        estimator, truths = bind_estimands(cell, estimator)
    parts = []
    for sample, _ in batches:
        fit, failures = estimate(estimator, sample)
        columns = fit.extras
        if fit.coef is not None:
            wide = estimate(replace(estimator, confidence=1 - EXTREME_P), sample)[0].extras
            columns |= {"estimate": fit.coef, "se": fit.se}
            columns |= {"wide_lower": wide["lower"], "wide_upper": wide["upper"]}
        succeeded = ~np.isin(np.arange(1, len(sample.z) + 1), list(failures))
        parts.append(
            {name: columns[name][succeeded] for name in columns.keys() - {"warning", "t_df"}}
        )
    stored = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if "p" in stored:
        return {"g": summarize_test(stored["p"])}, len(stored["p"])
    statistics = {}
    for index, term in enumerate(estimator.estimands):
        fits = pd.DataFrame({name: values[:, index] for name, values in stored.items()})
        reported, truth = fits.dropna(), truths[term]
        statistics[term] = {
            "reported": len(reported) / len(fits),
            "coverage": ((reported.lower <= truth) & (truth <= reported.upper)).mean(),
            "se_ratio": np.sqrt((reported.se**2).mean()) / reported.estimate.std(),
            "extreme": ((truth < reported.wide_lower) | (reported.wide_upper < truth)).mean(),
        }
    return statistics, len(stored["estimate"])


def summarize_regression(
    cell: CalibrationCell, estimator: Estimator, batches: Iterator[tuple[Sample, Array]]
) -> tuple[dict[str, dict[str, float]], int]:
    """Returns the statistics of each term and of a spline's band, and the successful fits."""
    has_curve, estimates, ses, band_coverages = estimator.model.smooths, [], [], []
    t_dfs = []
    for sample, true_curve in batches:
        fit, failures = estimate(estimator, sample)
        succeeded = ~np.isin(np.arange(1, len(sample.z) + 1), list(failures))
        estimates.append(fit.coef[succeeded])
        ses.append(fit.se[succeeded])
        t_dfs.append(fit.extras.get("t_df", np.full(fit.se.shape, np.nan))[succeeded])
        if has_curve:
            f, se = add_term_axis(fit.f), add_term_axis(fit.band(None))
            curve = f - average_rows(f, sample)
            if fit.prediction.mean is not None:
                curve += average_rows(fit.fitted[:, None], sample)
            half_width = intervals.compute_critical_value(None, CONFIDENCE) * se
            covered = intervals.compute_coverage(curve - half_width, curve + half_width, true_curve)
            band_coverages.append(covered.mean(axis=(1, 2))[succeeded])
    truths, terms = get_truths(cell), estimator.list_terms(sample.columns, sample.smooth_names)
    columns = zip(
        terms, *(np.concatenate(parts).T for parts in (estimates, ses, t_dfs)), strict=True
    )
    statistics = {term: summarize_term(*values, truths[term]) for term, *values in columns}
    if has_curve:
        coverages = pd.Series(np.concatenate(band_coverages))
        statistics["curve"] = {"reported": coverages.notna().mean(), "coverage": coverages.mean()}
    return statistics, sum(map(len, estimates))


@ONE_BLAS_THREAD
@np.errstate(all="ignore")
def run_cell(cell: CalibrationCell, replicate_count: int) -> list[dict[str, Any]]:
    """One table row for each term, and one for a spline's band. Failed fits are left out."""
    estimator = Estimator.from_keys(ESTIMATORS[cell.estimator].entry)
    rng = np.random.default_rng(zlib.crc32(repr(cell[:3]).encode()))
    fractions = DESIGNS[cell.design], ESTIMATORS[cell.estimator]
    replicate_count = round(replicate_count * min(item.replicate_fraction for item in fractions))
    has_curve, batch_size = estimator.model.smooths, max(1, BATCH_ROWS // cell.n)
    batches = (
        draw_sample(cell, min(batch_size, replicate_count - start), has_curve, rng)
        for start in range(0, replicate_count, batch_size)
    )
    summarize = summarize_regression if estimator.model.is_regression else summarize_curve_estimator
    statistics, success_count = summarize(cell, estimator, batches)
    failed = 1 - success_count / replicate_count
    return [
        cell._asdict()
        | {
            "term": term,
            "assumptions": has_valid_assumptions(cell, term),
            "replicates": replicate_count,
            "failed": failed,
        }
        | values
        for term, values in statistics.items()
    ]


def find_misses(table: pd.DataFrame) -> pd.Series:
    """Whether each row misses a target that applies to it."""
    is_sparse = table.design.map(lambda name: DESIGNS[name].has_sparse_events)
    is_large = (table.n >= LARGE_N) & ~is_sparse
    misses = (table.coverage < MIN_COVERAGE) | (table.extreme > MAX_EXTREME_RATE)
    misses |= is_large & (table.coverage < LARGE_N_MIN_COVERAGE)
    misses |= is_large & (table.se_ratio > LARGE_N_MAX_SE_RATIO)
    return misses & table.assumptions & (table.reported >= MIN_REPORTED)


def build_table(
    pool: Executor, cells: Iterable[CalibrationCell], replicate_count: int
) -> pd.DataFrame:
    """Run the cells, and return their rows with the column `miss`, indexed by cell."""
    results = pool.map(partial(run_cell, replicate_count=replicate_count), cells)
    table = pd.DataFrame([row for rows in results for row in rows])
    return (
        table.assign(miss=find_misses(table)).set_index(list(CalibrationCell._fields)).sort_index()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="designs and estimators; the default is all")
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--output", type=Path, default=Path("calibration.csv"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*DESIGNS, *ESTIMATORS}:
        parser.error(f"unknown designs or estimators: {sorted(unknown)}")
    with ProcessPoolExecutor(arguments.jobs) as pool:
        table = build_table(pool, list_cells(arguments.names), arguments.replicates)
        if missed_cells := list(dict.fromkeys(table.index[table.miss])):
            cells = (CalibrationCell(*cell) for cell in missed_cells)
            repeated = build_table(pool, cells, REPEAT_FACTOR * arguments.replicates)
            table = pd.concat([table.drop(missed_cells), repeated])
    if arguments.names and arguments.output.exists():
        stored = pd.read_csv(arguments.output, index_col=list(CalibrationCell._fields))
        table = pd.concat([stored[~stored.index.isin(table.index)], table])
    table = table.sort_index(kind="stable").reset_index()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(arguments.output, index=False, float_format="%.3f")
    if table.miss.any():
        print(
            table[table.miss].drop(columns=["assumptions", "miss"]).round(3).to_string(index=False)
        )
    judged = table.assumptions & (table.reported >= MIN_REPORTED)
    print(f"{table.miss.sum()} of {judged.sum()} judged rows miss. See {arguments.output}.")
    return int(table.miss.any())


if __name__ == "__main__":
    sys.exit(main())
