"""The logarithm and the exponential for simulated times, from NumPy or from faster kernels.

The two differ in the last bits, as NumPy's do between processors. The choice depends only on the
generator, so a replicate's data do not depend on the process that draws them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from censorsim.components.base import resolve
from censorsim.data.arrays import Array


class ElementaryFunctions(NamedTuple):
    """Functions that take an array or a float, and return a new array or float."""

    log: Callable[[Any], Any]
    exp: Callable[[Any], Any]


def apply_kernel(name: str, values: Array | float) -> Array:
    """Return the result of the kernel `name` for each of `values`."""
    fill = resolve(f"censorsim.kernels.elementary_functions:{name}")  # Imports numba lazily.
    result = np.empty(np.shape(values))
    fill(np.require(values, float, ["C", "W"]).reshape(-1), result.reshape(-1))
    return result


NUMPY_FUNCTIONS = ElementaryFunctions(np.log, np.exp)
KERNEL_FUNCTIONS = ElementaryFunctions(
    partial(apply_kernel, "fill_log"), partial(apply_kernel, "fill_exp")
)


def select_functions(rng: Any) -> ElementaryFunctions:
    """Return the kernels if `rng` is a compiled generator, and otherwise NumPy's functions."""
    return KERNEL_FUNCTIONS if getattr(rng, "compiled", False) else NUMPY_FUNCTIONS
