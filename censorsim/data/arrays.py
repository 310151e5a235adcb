"""The array type, and indexing along the replicate axis, which always comes first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def take_replicates(array: Array, indices: Array) -> Array:
    """Return `array[indices]` for sorted, distinct indices, without a copy if all are selected."""
    return array if len(indices) == len(array) else array[indices]


def gather_values(array: Array, rows: Array) -> Array:
    """Return each replicate's own `rows`, as (replicate, row), from the last axis of `array`."""
    return np.take_along_axis(array, rows if array.ndim == 2 else rows[:, None], axis=-1)


def add_term_axis(array: Array) -> Array:
    """Return t, or an array of its shape, as (replicate, smooth term, row)."""
    return array[:, None] if array.ndim == 2 else array


def drop_term_axis(array: Array) -> Array:
    """Return an array without its second axis, that of the smooth terms, if there is one term."""
    return array[:, 0] if array.shape[1] == 1 else array
