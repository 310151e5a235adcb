"""Logarithms and exponentials of long arrays, which NumPy vectorises only with AVX-512.

They are within 2 ULP of the C library's, which computes the values outside the vectorised range.
"""

import math

from censorsim.kernels import simd
from censorsim.kernels.jit import Array, helper, kernel
from censorsim.kernels.simd import LANES


@helper
def count_outside_range(values: Array, low: float, high: float) -> int:
    """Return the number of `values` that are NaN or not between `low` and `high`."""
    inside_count = 0
    for i in range(len(values)):
        inside_count += (values[i] >= low) & (values[i] <= high)
    return len(values) - inside_count


@kernel
def fill_log(values: Array, out: Array) -> None:
    """Set `out` to log(`values`). The arrays must not overlap."""
    aligned_size, low, high = simd.round_down(len(values)), 1e-300, 1e300
    for i in range(0, aligned_size, LANES):
        simd.store(out, (i,), simd.compute_log(simd.load(values, (i,))))
    for i in range(0 if count_outside_range(values, low, high) else aligned_size, len(values)):
        if i >= aligned_size or not low <= values[i] <= high:
            out[i] = math.log(values[i])


@kernel
def fill_exp(values: Array, out: Array) -> None:
    """Set `out` to exp(`values`). The arrays must not overlap."""
    aligned_size, low, high = simd.round_down(len(values)), -300.0, 300.0
    for i in range(0, aligned_size, LANES):
        simd.store(out, (i,), simd.compute_exp(simd.load(values, (i,))))
    for i in range(0 if count_outside_range(values, low, high) else aligned_size, len(values)):
        if i >= aligned_size or not low <= values[i] <= high:
            out[i] = math.exp(values[i])
