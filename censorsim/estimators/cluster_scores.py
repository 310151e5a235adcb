"""Sums over clusters, and score tests from them."""

import numpy as np

from censorsim.data.arrays import Array

MIN_RELATIVE_VARIANCE = 1e-10


def sum_by_cluster(values: Array, cluster: Array) -> Array:
    """Sum `values`, (replicate, term, row), over each cluster, as (replicate, term, cluster)."""
    (count, term_count, _), code_count = values.shape, int(cluster.max()) + 1
    codes = (cluster + code_count * np.arange(count)[:, None]).ravel()
    sums = np.empty((count, term_count, code_count))
    for term in range(term_count):
        sums[:, term] = np.bincount(codes, values[:, term].ravel(), count * code_count).reshape(
            count, -1
        )
    return sums


def compute_hotelling_p_value(
    scores: Array, rank: Array, df: Array, inflation: Array | float = 1.0
) -> tuple[Array, Array]:
    """Test that the clusters' scores have mean zero, and return Hotelling's T² and its p-value.

    Args:
        scores: As (replicate, term, cluster). A cluster whose scores are all zero does not count.
        rank: The number of linearly independent terms, as (replicate,).
        df: The degrees of freedom of the scores' covariance. Below `rank`, the p-value is NaN.
        inflation: Multiplies that covariance.
    """
    from scipy.special import fdtrc

    total, cluster_counts = scores.sum(axis=2), scores.any(axis=1).sum(axis=1)
    if scores.shape[1] == 1:
        uncentred = total[:, 0] ** 2 / np.vecdot(scores, scores)[:, 0]
    else:
        inverse = np.linalg.pinv(scores @ scores.mT, MIN_RELATIVE_VARIANCE, hermitian=True)
        uncentred = np.vecdot(total, np.vecdot(inverse, total[:, None]))
    statistic = uncentred * (cluster_counts - 1) / np.maximum(cluster_counts - uncentred, 0)
    statistic /= inflation
    df = np.minimum(df, cluster_counts - 1)
    denominator_df = np.where(df > rank - 0.5, df - rank + 1, np.nan)
    return statistic, fdtrc(rank, denominator_df, statistic * denominator_df / (rank * df))
