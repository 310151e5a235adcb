"""The order of a sample's rows by observed time, from a sort of keys that carry the row index."""

from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.kernels import risk_tables


class TimeOrder(NamedTuple):
    """The rows by ascending z. Each field is (replicate, rank)."""

    ascending: Array  # The values of z.
    order: Array  # The row indices, unsigned.


def sort_values(values: Array) -> TimeOrder:
    """Return the order of `values`, (replicate, row)."""
    keys = np.empty(values.shape)
    time_order = TimeOrder(np.empty(values.shape), keys.view(np.uintp))
    risk_tables.pack_sort_keys(values, keys, time_order.order)
    keys.sort(axis=1)
    risk_tables.unpack_sort_keys(values, *time_order)
    return time_order


def compute_time_order(data: Sample) -> TimeOrder:
    """Return the order of the sample's rows, which is cached on it."""
    return data.get_or_compute("time order", lambda: sort_values(data.z))


def fill_absent(replicate_count: int, *arrays: Array | None) -> list[Array]:
    """Return `arrays` for a kernel, which takes an array with no rows in place of None."""
    return [np.empty((replicate_count, 0)) if array is None else array for array in arrays]
