"""Prediction scores that compare pairs of rows, and so need no Kaplan–Meier weights.

Each returns a sum over pairs and the number of those pairs, in O(n log n) time.
"""

from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators import strata
from censorsim.kernels import concordance

PairSum = tuple[float, int]


class PairWeights(NamedTuple):
    """Each row's integer weight as the earlier row of a pair, and as the later. They multiply."""

    earlier: Array
    later: Array


def compute_gehan_loss(
    z: Array, event: Array, predicted: Array, weights: PairWeights | None = None
) -> PairSum:
    """Return Σᵢ Σⱼ δᵢ max(eⱼ − eᵢ, 0) for the residuals e, and the n(n − 1) ordered pairs.

    The gap between two adjacent sorted residuals counts once for each pair of an event below it
    and a row above it. `weights` apply to the sum only.
    """
    residuals, row_count = z - predicted, len(z)
    order = residuals.argsort()
    events_below, rows_above = event[order].cumsum()[:-1], np.arange(row_count - 1, 0, -1)
    if weights is not None:
        events_below = (event * weights.earlier)[order].cumsum()[:-1]
        rows_above = weights.later.sum() - weights.later[order].cumsum()[:-1]
    loss = float(np.diff(residuals[order]) @ (events_below * rows_above))
    return loss, row_count * (row_count - 1)


def rank_values(values: Array) -> Array:
    """Return the index of each value among the sorted distinct `values`."""
    return np.unique(values, return_inverse=True)[1]


def count_concordant_pairs(
    times: Array, predicted: Array, earlier: Array | None = None, later: Array | None = None
) -> Array:
    """Return the weight of the concordant and of the comparable pairs, as (2, replicate).

    The arrays are (replicate, row), and the weights are 1 by default. The first result is NaN if
    `predicted` has NaN. See `kernels/concordance.py` for the rules.
    """
    ones, result = np.ones(times.shape), np.empty((2, len(times)))
    earlier, later = (ones if array is None else array.astype(float) for array in (earlier, later))
    times, ranks = np.ascontiguousarray(times, float), strata.rank_values(predicted).codes
    tree = np.empty(times.shape[1] + 1)
    concordance.count_pairs(times.argsort(axis=1), times, ranks, earlier, later, tree, result)
    result[0, np.isnan(predicted).any(axis=1) | np.isnan(times).any(axis=1)] = np.nan
    return result


def compute_concordance(
    z: Array, event: Array, predicted: Array, weights: PairWeights | None = None
) -> PairSum:
    """Return the numerator and the denominator of Harrell's C.

    A pair is comparable if its earlier row is an event, and concordant if it is predicted in that
    order. An event precedes a censored row at the same time, two events at one time are not
    compared, and a tie in the predictions counts a half.
    """
    if not len(z):
        return 0.0, 0
    times = 2 * rank_values(z)[None] + ~event
    earlier, later = (event, np.ones(len(z))) if weights is None else weights
    score, count = count_concordant_pairs(
        times, predicted[None], (earlier * event)[None], later[None]
    )
    return score.item(), round(count.item())
