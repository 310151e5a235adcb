"""Dot products and sums of squares of single vectors.

The three dot products add their terms in different orders, and so round differently. Replacing one
by another changes the last bits of the caller's results.
"""

from censorsim.kernels import simd
from censorsim.kernels.jit import Array, Flags, helper
from censorsim.kernels.simd import LANES, load_masked, round_down


@helper
def sum_in_order(values: Array | Flags) -> float:
    """Return Σ valuesᵢ, added in index order. It compiles much faster than `values.sum()`."""
    result = 0.0
    for i in range(values.size):
        result += values[i]
    return result


@helper
def sum_products_in_order(a: Array, b: Array) -> float:
    """Return Σ aᵢbᵢ over the length of `a`, added in index order."""
    result = 0.0
    for i in range(a.size):
        result += a[i] * b[i]
    return result


@helper
def compute_dot_product(a: Array, b: Array, size: int) -> float:
    """Return Σ aᵢbᵢ for i < size, in four independent sums that hide the latency of addition."""
    s0 = s1 = s2 = s3 = 0.0
    for quarter in range(size // 4):
        k = 4 * quarter
        s0, s1 = s0 + a[k] * b[k], s1 + a[k + 1] * b[k + 1]
        s2, s3 = s2 + a[k + 2] * b[k + 2], s3 + a[k + 3] * b[k + 3]
    for k in range(size // 4 * 4, size):
        s0 += a[k] * b[k]
    return (s0 + s1) + (s2 + s3)


@helper
def sum_products_in_lanes(a: Array, b: Array) -> float:
    """Return Σ aᵢbᵢ, accumulated in eight lanes."""
    aligned_size = round_down(a.size)
    sums = load_masked(a, (aligned_size,), a.size - aligned_size) * load_masked(
        b, (aligned_size,), a.size - aligned_size
    )
    for i in range(0, aligned_size, LANES):
        sums += simd.load(a, (i,)) * simd.load(b, (i,))
    return simd.sum_lanes(sums)


@helper
def sum_squares(y: Array) -> float:
    """Return Σ yᵢ²."""
    return sum_products_in_lanes(y, y)


@helper
def compute_squared_distance(a: Array, b: Array) -> float:
    """Return Σ (aᵢ − bᵢ)²."""
    aligned_size = round_down(a.size)
    difference = load_masked(a, (aligned_size,), a.size - aligned_size) - load_masked(
        b, (aligned_size,), a.size - aligned_size
    )
    sums = difference * difference
    for i in range(0, aligned_size, LANES):
        difference = simd.load(a, (i,)) - simd.load(b, (i,))
        sums += difference * difference
    return simd.sum_lanes(sums)
