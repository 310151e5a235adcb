"""Each replicate's sums of squares for the per-fit measures, without temporary matrices."""

import numpy as np

from censorsim.kernels.dot_products import compute_dot_product, compute_squared_distance
from censorsim.kernels.jit import Array, kernel


@kernel
def sum_squared_differences(a: Array, b: Array, out: Array) -> None:
    """Set `out` to Σ (a − b)² for each replicate."""
    for replicate in range(len(a)):
        out[replicate] = compute_squared_distance(a[replicate], b[replicate])


@kernel
def sum_squared_deviations(values: Array, out: Array) -> None:
    """Set `out` to each replicate's sum of squared deviations from its mean."""
    row_count = values.shape[1]
    ones, mean = np.ones(row_count), np.empty(row_count)
    for replicate in range(len(values)):
        mean[:] = compute_dot_product(values[replicate], ones, row_count) / row_count
        out[replicate] = compute_squared_distance(values[replicate], mean)
