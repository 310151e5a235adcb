"""Sums of squares along the rows of each replicate."""

import numpy as np

from censorsim.data.arrays import Array
from censorsim.kernels import sums_of_squares


def compute_squared_distance(first: Array, second: Array) -> Array:
    """Return Σ(first − second)² for each replicate of two (replicate, row) arrays."""
    assert first.shape == second.shape
    first, second = np.ascontiguousarray(first, float), np.ascontiguousarray(second, float)
    sums = np.empty(len(first))
    sums_of_squares.sum_squared_differences(first, second, sums)
    return sums


def compute_centred_squares(values: Array) -> Array:
    """Return Σ(values − their mean)² for each replicate of a (replicate, row) array."""
    sums = np.empty(len(values))
    sums_of_squares.sum_squared_deviations(np.ascontiguousarray(values, float), sums)
    return sums
