"""The concordance and the rank loss of predictions, for each kind of response.

Each function takes a response with one replicate, and predictions that are larger for a later
event. It returns a sum over pairs of rows, and the number of those pairs.
"""

from typing import NamedTuple

import numpy as np

from censorsim.analysis.response_columns import count_rows, get_row_weights
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.metrics.concordance import (
    PairSum,
    PairWeights,
    compute_concordance,
    compute_gehan_loss,
    rank_values,
)


class PairRecords(NamedTuple):
    """Right-censored records whose weighted pairs are the comparable pairs of a response."""

    rows: Array  # The row of the response that each record comes from.
    z: Array
    event: Array
    predicted: Array
    weights: PairWeights | None  # None if each record is a row with the weight 1.


def build_pair_records(response: Response, predicted: Array) -> PairRecords:
    """Reduce `response` to right-censored records.

    Left-censored values are negated. An interval is the earlier of a pair at its upper bound, and
    the later at its lower bound, so overlapping intervals are not compared. A record of negative
    weight at a row's entry time cancels its pairs with the events up to that time.
    """
    z, event, weights = response.z[0], response.event[0], get_row_weights(response)
    rows, zeros = np.arange(len(z)), np.zeros_like(weights)
    if response.kind == ResponseKind.INTERVAL_CENSORED:
        lower, upper = (bounds[0] for bounds in response.get_bounds())
        parts = [(upper, event, weights, zeros), (lower, lower == upper, zeros, weights)]
    elif response.entry is not None:
        parts = [(z, event, weights, weights), (response.entry[0], zeros > 0, zeros, -weights)]
    else:
        sign = -1 if response.kind == ResponseKind.LEFT_CENSORED else 1
        pair_weights = None if response.weights is None else PairWeights(weights, weights)
        return PairRecords(rows, sign * z, event, sign * predicted, pair_weights)
    is_finite = np.isfinite(np.concatenate([part[0] for part in parts]))
    z, event, earlier, later = (
        np.concatenate(arrays)[is_finite] for arrays in zip(*parts, strict=True)
    )
    rows = np.tile(rows, 2)[is_finite]
    return PairRecords(rows, z, event, predicted[rows], PairWeights(earlier, later))


def score_rank_loss(response: Response, predicted: Array) -> PairSum:
    """Return the sums of Gehan's loss, which is not valid for a response with entry times."""
    _, *records = build_pair_records(response, predicted)
    row_count = count_rows(response)
    return compute_gehan_loss(*records)[0], row_count * (row_count - 1)  # type: ignore[arg-type]


def score_concordance(response: Response, predicted: Array, strata: Array | None = None) -> PairSum:
    """Return the sums of Harrell's C, over the pairs that share a code in `strata` if given."""
    rows, z, event, predicted, weights = build_pair_records(response, predicted)
    if strata is None:
        return compute_concordance(z, event, predicted, weights)
    # The offsets make every pair from two strata discordant, so it adds only to the pair count.
    strata = strata[rows]
    offset = strata * len(z)
    score, pair_count = compute_concordance(
        rank_values(z) + offset, event, rank_values(predicted) - offset, weights
    )
    earlier, later = weights or np.ones((2, len(z)), np.int64)
    cumulative_weights = np.bincount(strata, later).cumsum().astype(np.int64)
    later_weights = cumulative_weights[-1] - cumulative_weights
    return score, pair_count - int(earlier[event] @ later_weights[strata[event]])
