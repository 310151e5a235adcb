"""Integer codes for the strata, or groups, that some variables define."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.sample import Sample


class Strata(NamedTuple):
    """The stratum of each row. A stratum may be empty in a replicate."""

    codes: Array  # (replicate, row): int64 from 0, in ascending order of the variables' values.
    code_count: int  # Every code is below this.


def rank_values(values: Array) -> Strata:
    """Return the rank of each value among the distinct `values` of its replicate."""
    order = values.argsort(axis=1)
    ascending = np.take_along_axis(values, order, axis=1)
    ranks, codes = np.zeros((2, *values.shape), np.int64)
    np.cumsum(ascending[:, 1:] > ascending[:, :-1], axis=1, out=ranks[:, 1:])
    np.put_along_axis(codes, order, ranks, axis=1)
    return Strata(codes, int(ranks[:, -1].max()) + 1)


def encode_values(values: Array) -> Strata:
    """Return codes that keep the order and the ties of `values`, (replicate, row)."""
    if values.min() >= 0 and (largest := values.max()) < values.shape[1]:
        codes = values.astype(np.int64)
        if (codes == values).all():  # Small whole numbers are their own codes.
            return Strata(codes, int(largest) + 1)
    return rank_values(values)


def encode_strata(data: Sample, names: Sequence[str]) -> Strata:
    """Return a stratum for each combination of the variables `names`, or one if there are none."""

    def compute() -> Strata:
        if not names:
            return Strata(np.zeros(data.z.shape, np.int64), 1)
        strata = encode_values(data.get_variable(names[0]))
        for name in names[1:]:
            inner = encode_values(data.get_variable(name))
            strata = encode_values(strata.codes * inner.code_count + inner.codes)
        return strata

    return data.get_or_compute(("strata", tuple(names)), compute)
