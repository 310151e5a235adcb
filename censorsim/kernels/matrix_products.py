"""Weighted products and linear combinations of long vectors, in groups of four vectors.

Each row of `vectors` holds one variable's values on all data rows. An incomplete last group repeats
the last vector, so outputs need three entries of padding. Each function whose name ends in
`_segment` processes `count` values from index `i`: eight inside a loop, and then the remainder.
"""

from typing import Any

from censorsim.kernels import simd
from censorsim.kernels.jit import Array, helper
from censorsim.kernels.simd import LANES, Vector, broadcast, load_masked, round_down, store_masked

Group = tuple[Any, Any, Any, Any]
STRIP = 512  # Values of each vector that stay in the CPU cache while all groups are processed.


@helper
def get_weight_index(replicate: int, weights: Array) -> int:
    """Return the row of `weights` for `replicate`. A single row applies to all replicates."""
    return min(replicate, len(weights) - 1)


@helper
def get_group_indices(first: int, size: int) -> Group:
    """Return four consecutive indices from `first`, each clipped to `size` − 1."""
    return first, min(first + 1, size - 1), min(first + 2, size - 1), min(first + 3, size - 1)


@helper
def create_zero_group() -> Group:
    """Return four zero vectors."""
    return broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0)


@helper
def add_scaled(sums: Group, group: Group, multiplier: Vector) -> Group:
    """Return sums + group × multiplier, element by element."""
    a, b, c, d = group
    return (
        sums[0] + a * multiplier,
        sums[1] + b * multiplier,
        sums[2] + c * multiplier,
        sums[3] + d * multiplier,
    )


@helper
def load_group(vectors: Array, indices: Group, i: int, count: int) -> Group:
    """Load a segment of each of the four vectors in `indices`."""
    return (
        load_masked(vectors, (indices[0], i), count),
        load_masked(vectors, (indices[1], i), count),
        load_masked(vectors, (indices[2], i), count),
        load_masked(vectors, (indices[3], i), count),
    )


@helper
def add_gram_segment(
    sums: Group, vectors: Array, weights: Array, pairs: Group, i: int, count: int
) -> Group:
    """Add one segment to the four sums of a 2 × 2 block of the Gram matrix."""
    a, b, c, d = load_group(vectors, pairs, i, count)
    weight = load_masked(weights, (i,), count)
    a, b = weight * a, weight * b
    return sums[0] + a * c, sums[1] + a * d, sums[2] + b * c, sums[3] + b * d


@helper
def compute_gram(vectors: Array, size: int, weights: Array, out: Array) -> None:
    """Set out[j, k] = Σ weights·vectorⱼ·vectorₖ, for k ≤ j < size.

    It is computed in 2 × 2 blocks, whose sums stay in registers.
    """
    aligned_size = round_down(weights.size)
    for start in range(0, weights.size, STRIP):
        for j in range(0, size, 2):
            for k in range(0, j + 1, 2):
                pairs = (j, min(j + 1, size - 1), k, min(k + 1, size - 1))
                sums = create_zero_group()
                for i in range(start, min(start + STRIP, aligned_size), LANES):
                    sums = add_gram_segment(sums, vectors, weights, pairs, i, LANES)
                if start + STRIP > aligned_size:
                    sums = add_gram_segment(
                        sums, vectors, weights, pairs, aligned_size, weights.size - aligned_size
                    )
                for entry in range(4):
                    index = j + entry // 2, k + entry % 2
                    out[index] = simd.sum_lanes(sums[entry]) + (out[index] if start else 0.0)


@helper
def add_products_segment(
    sums: Group,
    y_squares: Vector,
    vectors: Array,
    weights: Array,
    y: Array,
    input_indices: Group,
    i: int,
    count: int,
) -> tuple[Group, Vector]:
    """Add one segment to four sums of weights·vector·y, and to the sum of weights·y²."""
    value = load_masked(y, (i,), count)
    weighted = load_masked(weights, (i,), count) * value
    return add_scaled(
        sums, load_group(vectors, input_indices, i, count), weighted
    ), y_squares + weighted * value


@helper
def compute_products(vectors: Array, weights: Array, y: Array, out: Array) -> float:
    """Set out[k] = Σ weights·vectorₖ·y, and return Σ weights·y²."""
    aligned_size, y_squares = round_down(weights.size), broadcast(0.0)
    for k in range(0, len(vectors), 4):
        input_indices = get_group_indices(k, len(vectors))
        sums = create_zero_group()
        y_squares = broadcast(0.0)
        for i in range(0, aligned_size, LANES):
            sums, y_squares = add_products_segment(
                sums, y_squares, vectors, weights, y, input_indices, i, LANES
            )
        sums, y_squares = add_products_segment(
            sums,
            y_squares,
            vectors,
            weights,
            y,
            input_indices,
            aligned_size,
            weights.size - aligned_size,
        )
        simd.store_totals(out, (k,), sums)
    return simd.sum_lanes(y_squares)


@helper
def subtract_segment(
    y: Array, factors: Group, vectors: Array, indices: Group, out: Array, i: int, count: int
) -> None:
    """Set one segment of out = y − Σ factor·vector, for the four vectors in `indices`."""
    a, b, c, d = load_group(vectors, indices, i, count)
    remainder = load_masked(y, (i,), count) - factors[0] * a - factors[1] * b
    store_masked(out, (i,), remainder - factors[2] * c - factors[3] * d, count)


@helper
def subtract_combination(y: Array, coefficients: Array, vectors: Array, out: Array) -> None:
    """Set out = y − Σ coefficientₖ·vectorₖ. `out` may be `y`."""
    source, aligned_size, size = y, round_down(y.size), len(vectors)
    if not size:
        for i in range(y.size):
            out[i] = y[i]
    for k in range(0, size, 4):
        indices = get_group_indices(k, size)
        factors = (
            coefficients[k],
            coefficients[k + 1] if k + 1 < size else 0.0,
            coefficients[k + 2] if k + 2 < size else 0.0,
            coefficients[k + 3] if k + 3 < size else 0.0,
        )
        for i in range(0, aligned_size, LANES):
            subtract_segment(source, factors, vectors, indices, out, i, LANES)
        if aligned_size < y.size:
            subtract_segment(source, factors, vectors, indices, out, aligned_size, y.size % LANES)
        source = out


@helper
def multiply_segment(
    matrix: Array,
    vectors: Array,
    output_indices: Group,
    input_indices: range,
    weights: Vector,
    out: Array,
    i: int,
    count: int,
) -> Vector:
    """Set one segment of four rows of out = weights × (matrix × vectors), and return Σ vectorₖ².

    Only the vectors in `input_indices` are used.
    """
    sums, squares = create_zero_group(), broadcast(0.0)
    for k in input_indices:
        vector = load_masked(vectors, (k, i), count)
        factors = (
            simd.load_scalar(matrix, (output_indices[0], k)),
            simd.load_scalar(matrix, (output_indices[1], k)),
            simd.load_scalar(matrix, (output_indices[2], k)),
            simd.load_scalar(matrix, (output_indices[3], k)),
        )
        sums, squares = add_scaled(sums, factors, vector), squares + vector * vector
    store_masked(out, (output_indices[0], i), weights * sums[0], count)
    store_masked(out, (output_indices[1], i), weights * sums[1], count)
    store_masked(out, (output_indices[2], i), weights * sums[2], count)
    store_masked(out, (output_indices[3], i), weights * sums[3], count)
    return squares


@helper
def multiply_lower(lower: Array, vectors: Array, size: int, out: Array) -> None:
    """Set the first `size` rows of out = lower × vectors. `out` may be `vectors`."""
    row_count = vectors.shape[1]
    aligned_size = round_down(row_count)
    for start in range(0, row_count, STRIP):
        for j in range((size - 1) // 4 * 4, -1, -4):
            output_indices, input_indices = get_group_indices(j, size), range(min(j + 4, size))
            for i in range(start, min(start + STRIP, aligned_size), LANES):
                multiply_segment(lower, vectors, output_indices, input_indices, 1.0, out, i, LANES)
            if aligned_size < min(start + STRIP, row_count):
                multiply_segment(
                    lower,
                    vectors,
                    output_indices,
                    input_indices,
                    1.0,
                    out,
                    aligned_size,
                    row_count - aligned_size,
                )


@helper
def multiply_upper_segment(
    upper: Array,
    vectors: Array,
    weights: Array,
    j: int,
    out: Array,
    squares: Array,
    i: int,
    count: int,
) -> None:
    """Compute one segment of `multiply_upper`, for the four rows from `j`."""
    weight, size = load_masked(weights, (i,), count), len(vectors)
    sums = multiply_segment(
        upper, vectors, get_group_indices(j, size), range(j, size), weight, out, i, count
    )
    if j == 0:
        store_masked(squares, (i,), weight * sums, count)


@helper
def multiply_upper(
    upper: Array, vectors: Array, weights: Array, out: Array, squares: Array
) -> None:
    """Set out = weights × (upper × vectors), and squares = weights × Σ vectorₖ²."""
    aligned_size = round_down(weights.size)
    for start in range(0, weights.size, STRIP):
        for j in range(0, len(vectors), 4):
            for i in range(start, min(start + STRIP, aligned_size), LANES):
                multiply_upper_segment(upper, vectors, weights, j, out, squares, i, LANES)
            if aligned_size < min(start + STRIP, weights.size):
                multiply_upper_segment(
                    upper,
                    vectors,
                    weights,
                    j,
                    out,
                    squares,
                    aligned_size,
                    weights.size - aligned_size,
                )
