"""Monte Carlo permutation p-values, by the sequential rule of Besag and Clifford (1991)."""

from collections.abc import Callable

import numpy as np

from censorsim.data.arrays import Array

MAX_PERMUTATIONS = 9999
STOPPING_COUNT = 50  # Sampling stops once this many permuted statistics reach the observed one.
MAX_BATCH_ELEMENTS = 2**20
TIE_TOLERANCE = 1e-9  # Statistics that differ by less than this are equal.


def compute_permutation_p_value(
    compute_statistics: Callable[[Array], Array],
    labels: Array,
    strata: Array,
    rng: np.random.Generator,
    row_count: int,
) -> float:
    """Return a p-value that is valid if `labels` are exchangeable within each stratum.

    Args:
        compute_statistics: Maps labels, as (permutation, unit), to statistics. Large values are
            evidence against the null hypothesis.
        labels: The observed labels, as (unit,).
        strata: The stratum of each unit, in ascending order.
        rng: Draws the permutations.
        row_count: The number of rows that a statistic reads, which limits the size of a batch.
    """
    threshold = compute_statistics(labels[None])[0] - TIE_TOLERANCE
    boundaries = np.flatnonzero(np.diff(strata)) + 1
    max_batch_size = max(1, MAX_BATCH_ELEMENTS // row_count)
    extreme_indices: list[int] = []
    count = 0
    while count < MAX_PERMUTATIONS:
        batch_size = min(max(count, 2 * STOPPING_COUNT), max_batch_size, MAX_PERMUTATIONS - count)
        permuted = np.tile(labels, (batch_size, 1))
        for stratum_labels in np.split(permuted, boundaries, axis=1):
            rng.permuted(stratum_labels, axis=1, out=stratum_labels)
        extreme_indices.extend(count + np.flatnonzero(compute_statistics(permuted) >= threshold))
        if len(extreme_indices) >= STOPPING_COUNT:
            return STOPPING_COUNT / (extreme_indices[STOPPING_COUNT - 1] + 1)
        count += batch_size
    return (len(extreme_indices) + 1) / (MAX_PERMUTATIONS + 1)
