"""The stratified log-rank test of two or more groups, with Fleming–Harrington weights."""

import math
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from censorsim import limits
from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import Failure, InputError
from censorsim.estimators.cluster_scores import compute_hotelling_p_value
from censorsim.estimators.context import Context
from censorsim.estimators.permutation import compute_permutation_p_value
from censorsim.estimators.strata import Strata, encode_strata, rank_values
from censorsim.estimators.time_order import TimeOrder, compute_time_order, fill_absent
from censorsim.kernels import cluster_scores, risk_tables

NO_COMPARISON = Failure("no weighted event time has two groups at risk")
TOO_MANY_ROWS = Failure(
    "a group is too small for the χ² test, and the weights too large to permute"
)
MIN_GROUP_SIZE = 5  # With fewer rows or clusters in a group, the approximation rejects too often.
MAX_EXPANDED_ROWS = 10**6


class LogrankStatistics(NamedTuple):
    """The statistics of the test, as (replicate,)."""

    chi_square: Array
    df: Array  # The rank of the covariance, which is 0 if no groups can be compared.
    score: Array  # The weighted observed less expected events of the second group.
    residuals: Array  # (replicate, group − 1, row): the rows' parts of the scores, under clusters


def encode_groups(estimator: Estimator, data: Sample, name: str) -> tuple[Array, int]:
    """Return the groups that the variable `name` defines, as float codes, and their number.

    Raises:
        InputError: If the variable is continuous, or a one-sided test has over two groups.
    """
    values = data.get_variable(name)
    if np.count_nonzero((values == 0) | (values == 1)) == values.size:
        return np.ascontiguousarray(values), 2
    codes, group_count = rank_values(values)
    is_all_distinct = group_count == values.shape[1] > 2 and (values != values.round()).any()
    prefix = f"{estimator.name}: `group` is '{name}', which has {group_count:,} distinct values"
    if group_count > limits.MAX_GROUPS or is_all_distinct:
        raise InputError(
            f"{prefix} in {values.shape[1]:,} rows. The test compares up to {limits.MAX_GROUPS} "
            "groups: name a discrete variable, or use `cox` for a continuous one."
        )
    if group_count > 2 and (alternative := estimator.settings["alternative"]) != "two_sided":
        raise InputError(f"{prefix}, but `alternative: {alternative}` needs two groups.")
    return codes.astype(float), max(group_count, 2)


def run_logrank_kernel(
    estimator: Estimator,
    time_order: TimeOrder,
    response: Response,
    groups: Array,
    group_count: int,
    strata: Strata,
) -> LogrankStatistics:
    """Return χ² = U' V⁻ U, where U sums w × (observed − expected) over event times and strata.

    V is the hypergeometric covariance, and w = S(t−)^rho × (1 − S(t−))^gamma, where S is the
    stratum's pooled Kaplan–Meier curve.
    """
    settings, (count, row_count) = estimator.model_settings, groups.shape
    results = np.empty((3, count))
    residuals = np.empty((count, group_count - 1, 0 if response.cluster is None else row_count))
    entry, weights = fill_absent(count, response.entry, response.weights)
    rows = response.event, entry, weights, groups
    exponents = float(settings.rho), float(settings.gamma)
    risk_tables.compute_logrank(
        *time_order, *rows, group_count, *strata, *exponents, results, residuals
    )
    chi_square, df, score = results
    return LogrankStatistics(chi_square, df, score, residuals)


def compute_logrank_statistics(estimator: Estimator, data: Sample) -> LogrankStatistics:
    """Return the sample's statistics, in which χ² ignores any clusters."""
    time_order, strata = compute_time_order(data), encode_strata(data, estimator.strata)
    groups = get_groups(estimator, data)
    return run_logrank_kernel(estimator, time_order, data.response, *groups, strata)


def get_groups(estimator: Estimator, data: Sample) -> tuple[Array, int]:
    """Return the result of `encode_groups` for the estimator's term, cached on the sample."""
    (name,) = estimator.list_terms(data.columns, ())
    key = "groups", name, estimator.settings["alternative"]
    return data.get_or_compute(key, lambda: encode_groups(estimator, data, name))


def has_small_size(sizes: Array) -> Array:
    """Return whether a group that is not empty is small. `sizes` is (replicate, group)."""
    return np.asarray(((sizes > 0) & (sizes < MIN_GROUP_SIZE)).any(axis=1))


def compute_group_sizes(groups: Array, group_count: int, weights: Array | None) -> Array:
    """Return the total weight of each group, as (replicate, group)."""
    if weights is not None:
        return np.column_stack([np.vecdot(groups == g, weights) for g in range(group_count)])
    sizes = np.array([(groups == g).sum(axis=1, dtype=np.int32) for g in range(1, group_count)])
    return np.vstack([groups.shape[1] - sizes.sum(axis=0), sizes]).T


def expand_rows(data: Sample) -> Sample | None:
    """Return a one-replicate sample with whole weights expanded, or None if it is too large."""
    weights = data.response.weights
    if weights is None or (weights != weights.round()).any():
        return data
    if weights.sum() > MAX_EXPANDED_ROWS:
        return None
    rows = np.repeat(np.arange(weights.size), weights[0].astype(int))
    return data.take_rows(rows).replace_arrays(weights=None)


def compute_small_group_p_value(estimator: Estimator, data: Sample) -> float:
    """Return the permutation p-value of `data`, which has one replicate.

    The statistic is √χ², with the sign of the score under a one-sided `alternative`. The seed comes
    from the sorted rows, so the result is independent of the batch and of the row order. Whole
    clusters are permuted if each lies in one group, and otherwise the rows within each cluster.
    """
    (groups,), group_count = get_groups(estimator, data)
    (codes,), stratum_count = encode_strata(data, estimator.strata)
    response, cluster = replace(data.response, cluster=None), data.response.cluster
    keys = [array[0] for array in (response.weights, response.entry) if array is not None]
    rows = np.lexsort((*keys, groups, data.event[0], data.z[0], codes))
    groups, codes, response = groups[rows], codes[rows], response.take(np.s_[:, rows])
    order, alternative = response.z[0].argsort(), estimator.model_settings.alternative
    units, blocks = np.arange(len(rows)), codes  # Units exchange their groups within a block.
    if cluster is not None:
        _, first_rows, clusters = np.unique(
            cluster[0, rows], return_index=True, return_inverse=True
        )
        if (groups == groups[first_rows][clusters]).all():
            units = first_rows[clusters]
        else:
            blocks = codes * len(first_rows) + clusters
    unit_rows = np.unique(units)
    unit_rows = unit_rows[blocks[unit_rows].argsort(kind="stable")]
    unit_indices = unit_rows.argsort()[np.unique(units, return_inverse=True)[1]]

    def compute_statistics(labels: Array) -> Array:
        ascending, orders, strata = (
            values[None].repeat(len(labels), axis=0)
            for values in (response.z[0, order], order.astype(np.uintp), codes)
        )
        inputs = response.take(np.zeros(len(labels), int)), labels.take(unit_indices, axis=1)
        chi_square, _, score, _ = run_logrank_kernel(
            estimator,
            TimeOrder(ascending, orders),
            *inputs,
            group_count,
            Strata(strata, stratum_count),
        )
        if alternative == "two_sided":
            return np.sqrt(chi_square)
        return np.copysign(np.sqrt(chi_square), score if alternative == "greater" else -score)

    rng = np.random.default_rng(zlib.crc32(groups.tobytes() + response.event.tobytes()))
    return compute_permutation_p_value(
        compute_statistics, groups[unit_rows], blocks[unit_rows], rng, len(rows)
    )


def compute_chi_square_p_value(statistics: LogrankStatistics, alternative: str) -> Array:
    """Return the p-value for independent rows, from the χ² or the normal distribution."""
    chi_square, df, score, _ = statistics
    root = np.sqrt(chi_square / 2)
    if alternative != "two_sided":
        return compute_erfc(np.copysign(root, score if alternative == "greater" else -score)) / 2
    p_value = compute_erfc(root)
    if (has_many_groups := df > 1).any():
        from scipy.special import chdtrc

        p_value[has_many_groups] = chdtrc(df[has_many_groups], chi_square[has_many_groups])
    return p_value


def compute_clustered_p_value(
    estimator: Estimator, data: Sample, statistics: LogrankStatistics
) -> tuple[Array, Array]:
    """Return the p-value from the clusters' scores, and whether it needs permutations instead.

    It does if a group has few rows, if each cluster lies in one group and a group has few
    clusters, or if too few clusters determine the scores' covariance.
    """
    (groups, group_count), cluster = get_groups(estimator, data), data.response.cluster
    assert cluster is not None
    scores = np.zeros((len(groups), group_count - 1, int(cluster.max()) + 1))
    summary = np.empty((4, len(groups), group_count))
    (weights,) = fill_absent(len(groups), data.response.weights)
    cluster_scores.summarize_logrank_clusters(
        statistics.residuals, groups, weights, cluster.view(np.uintp), scores, summary
    )
    group_dfs, inflations, group_sizes, nested_cluster_counts = summary
    df, inflation = np.fmin.reduce(group_dfs, axis=1), np.fmax.reduce(inflations, axis=1)
    _, p_value = compute_hotelling_p_value(scores, statistics.df, df, inflation)
    if (alternative := estimator.settings["alternative"]) != "two_sided":
        is_in_direction = (statistics.score > 0) == (alternative == "greater")
        p_value = np.where(is_in_direction, p_value / 2, 1 - p_value / 2)
    is_small = has_small_size(nested_cluster_counts) | has_small_size(group_sizes)
    return p_value, is_small | np.isnan(p_value)


def fit_logrank_test(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Return a fit that has only a p-value, for the term `group`."""
    statistics, response = compute_logrank_statistics(estimator, data), data.response
    context.record_failure(statistics.df == 0, NO_COMPARISON)
    (groups, group_count), alternative = (
        get_groups(estimator, data),
        estimator.settings["alternative"],
    )
    if response.cluster is None:
        p_value = compute_chi_square_p_value(statistics, alternative)
        is_small = has_small_size(compute_group_sizes(groups, group_count, response.weights))
    else:
        p_value, is_small = compute_clustered_p_value(estimator, data, statistics)
    for index in np.flatnonzero(is_small & ~context.get_failure_mask()):
        expanded = expand_rows(data.take(np.array([index])))
        p_value[index] = compute_small_group_p_value(estimator, expanded) if expanded else np.nan
    context.record_failure(is_small & np.isnan(p_value), TOO_MANY_ROWS)
    return Fit(Prediction(), extras={"p": p_value[:, None]})


def compute_erfc(values: Array) -> Array:
    """Return the complementary error function. Importing SciPy's takes longer than most studies."""
    return np.fromiter(map(math.erfc, values.tolist()), float, len(values))
