"""Cluster codes. The shared variables of a cluster are drawn in `population`."""

import numpy as np

from censorsim.data.arrays import Array


def build_cluster_codes(cluster_size: int, shape: tuple[int, int]) -> Array:
    """Return the codes of clusters of `cluster_size` consecutive rows. The last may have fewer."""
    return np.broadcast_to(np.arange(shape[1]) // cluster_size, shape)


def renumber_sorted_clusters(labels: Array) -> Array:
    """Return codes from 0 in each replicate, for `labels` whose equal values are adjacent."""
    codes = np.zeros(labels.shape, np.int64)
    np.cumsum(labels[:, 1:] != labels[:, :-1], axis=1, out=codes[:, 1:])
    return codes


def renumber_clusters(labels: Array) -> Array:
    """Return codes from 0 in each replicate, for (replicate, row) `labels` in any order."""
    order, codes = labels.argsort(axis=1), np.empty(labels.shape, np.int64)
    sorted_codes = renumber_sorted_clusters(np.take_along_axis(labels, order, axis=1))
    np.put_along_axis(codes, order, sorted_codes, axis=1)
    return codes
