"""Products with a matrix whose rows each have one short run of nonzero entries.

Such a matrix is `starts`, as (replicate, row), with the first column of each run, and `values`, as
(replicate, row, width), where the width is a multiple of four. Every kernel adds to `out`.
"""

from censorsim.kernels.jit import Array, Ints, helper, kernel
from censorsim.kernels.simd import (
    load_quartet,
    load_scalar,
    pack_quartet,
    prevent_unrolling,
    store,
    sum_lanes,
)


@helper
def add_run(out: Array, index: int, start: int, factor: float, values: Array, row: int) -> None:
    """Add `factor` × `values[row]` to `out[index]`, from the column `start` on."""
    for k in range(0, values.shape[1], 4):
        prevent_unrolling()
        total = load_quartet(out, (index, start + k)) + factor * load_quartet(values, (row, k))
        store(out, (index, start + k), total)


@helper
def multiply_run(matrix: Array, index: int, start: int, values: Array, row: int) -> float:
    """Return the dot product of `values[row]` with `matrix[index]` from the column `start` on."""
    total = pack_quartet(0.0, 0.0, 0.0, 0.0)
    for k in range(0, values.shape[1], 4):
        prevent_unrolling()
        total += load_quartet(matrix, (index, start + k)) * load_quartet(values, (row, k))
    return sum_lanes(total)


@kernel
def add_cross_products(
    left_starts: Ints, left: Array, right_starts: Ints, right: Array, weights: Array, out: Array
) -> None:
    """Add L′WR to `out`, as (replicate, column of L, column of R)."""
    for r in range(len(out)):
        products, values = out[r], right[r]
        for row in range(len(values)):
            weight, first, start = weights[r, row], left_starts[r, row], right_starts[r, row]
            for k in range(left.shape[2] if weight != 0.0 else 0):
                factor = weight * load_scalar(left, (r, row, k))
                add_run(products, first + k, start, factor, values, row)


@kernel
def add_projections(starts: Ints, values: Array, vectors: Array, out: Array) -> None:
    """Add B′v to `out` for each v in `vectors`, which is (replicate, vector, row)."""
    for r in range(len(out)):
        products, runs = out[r], values[r]
        for row in range(len(runs)):
            for j in range(len(products)):
                add_run(products, j, starts[r, row], load_scalar(vectors, (r, j, row)), runs, row)


@kernel
def add_combinations(starts: Ints, values: Array, coef: Array, out: Array) -> None:
    """Add Bθ to `out` for each θ in `coef`, which is (replicate, vector, column)."""
    for r in range(len(out)):
        vectors, runs = coef[r], values[r]
        for j in range(len(vectors)):
            for row in range(len(runs)):
                out[r, j, row] += multiply_run(vectors, j, starts[r, row], runs, row)


@kernel
def add_bilinear_forms(
    left_starts: Ints, left: Array, right_starts: Ints, right: Array, matrices: Array, out: Array
) -> None:
    """Add the diagonal of LMR′ to `out`, as (replicate, row)."""
    for r in range(len(out)):
        matrix, values = matrices[r], right[r]
        for row in range(len(values)):
            total, first, start = 0.0, left_starts[r, row], right_starts[r, row]
            for k in range(left.shape[2]):
                product = multiply_run(matrix, first + k, start, values, row)
                total += load_scalar(left, (r, row, k)) * product
            out[r, row] += total
