"""Cholesky solver for small positive definite systems, a tile at a time."""

from censorsim.kernels import simd, tiles
from censorsim.kernels.jit import Array, helper
from censorsim.kernels.simd import LANES, Vector, load, load_scalar, store, store_scalar
from censorsim.kernels.tiles import HEIGHT, Tile


@helper
def add_gram_tile(tile: Tile, matrix: Array, start: int, stop: int, i: int, j: int) -> Tile:
    """Return `tile` plus the tile at (i, j) of A′A, where A is `matrix[start:stop]`."""
    for k in range(start, stop):
        simd.prevent_unrolling()
        tile = tiles.add_outer(tile, matrix, (k, i), 1, load(matrix, (k, j)))
    return tile


@helper
def compute_gram_tile(matrix: Array, row_count: int, i: int, j: int) -> Tile:
    """Return the tile at (i, j) of A′A, where A is `matrix[:row_count]`."""
    return add_gram_tile(tiles.fill_tile(0.0), matrix, 0, row_count, i, j)


@helper
def compute_upper_gram(matrix: Array, row_count: int, size: int, out: Array) -> None:
    """Set `out` to the upper triangle of A′A, where A is `matrix[:row_count, :size]`."""
    for i in range(0, size, HEIGHT):
        for j in range(i, size, LANES):
            tiles.store_tile(out, (i, j), compute_gram_tile(matrix, row_count, i, j))


@helper
def compute_schur_tile(system: Array, upper: Array, i: int, j: int) -> Tile:
    """Return the tile at (i, j) of `system` − U′U, where U is `upper[:i]`."""
    tile = tiles.load_tile(system, (i, j))
    for k in range(i):
        tile = tiles.add_outer(tile, upper, (k, i), 1, -1.0 * load(upper, (k, j)))
    return tile


@helper
def factorize_damped(
    system: Array, size: int, damping: float, upper: Array, inverse_diagonal: Array
) -> bool:
    """Call `factorize_bordered` for one right-hand side."""
    return factorize_bordered(system, size, size + 1, damping, upper, inverse_diagonal)


@helper
def factorize_bordered(
    system: Array, size: int, width: int, damping: float, upper: Array, inverse_diagonal: Array
) -> bool:
    """Factorise M + damping·I = U′U, and return False if it is not positive definite.

    Args:
        system: The upper triangle of M, with right-hand sides b from column `size` on.
        size: The dimension of M.
        width: The end of the right-hand sides.
        damping: The value added to the diagonal.
        upper: Receives U, and each U′⁻¹b in the column of b.
        inverse_diagonal: Receives 1/Uᵢᵢ.
    """
    for i in range(0, size, HEIGHT):
        tile = compute_schur_tile(system, upper, i, i)
        tiles.store_tile(upper, (i, i), tile)
        factors = tiles.factorize_block(tile, damping, size - i)
        for j in range(i + LANES, width, LANES):
            tile = compute_schur_tile(system, upper, i, j)
            tiles.store_tile(upper, (i, j), tiles.solve_block(tile, factors))
        # The diagonal tile is solved last, so that the loop above overlaps the divisions.
        tile = tiles.solve_block(tiles.load_tile(upper, (i, i)), factors)
        tiles.store_tile(upper, (i, i), tile)
        total = 0.0
        for r in range(HEIGHT):
            store_scalar(inverse_diagonal, (i + r,), factors[r * HEIGHT + r])
            total += factors[r * HEIGHT + r]
        if not total > 0.0:
            return False
    return True


@helper
def solve_upper(upper: Array, inverse_diagonal: Array, size: int, x: Array) -> None:
    """Set x = (M + damping·I)⁻¹b, padded with zeros, from the results of `factorize_damped`."""
    store(x, (size,), 0.0)
    for i in range((size - 1) & -HEIGHT, -1, -HEIGHT):
        # The block just solved is read as scalars: a vector load would wait for its stores.
        tile = tiles.fill_tile(0.0)
        for j in range(i + 2 * HEIGHT, size, LANES):
            tile = tiles.add_rows(tile, upper, (i, j), load(x, (j,)))
        distant_sums = tiles.sum_rows(tile)
        for r in range(HEIGHT - 1, -1, -1):
            remainder = load_scalar(upper, (i + r, size))
            if i + HEIGHT < size:
                for k in range(2 * HEIGHT - 1, HEIGHT - 1, -1):
                    remainder -= load_scalar(upper, (i + r, i + k)) * load_scalar(x, (i + k,))
            remainder -= distant_sums[r]
            for k in range(HEIGHT - 1, r, -1):
                remainder -= load_scalar(upper, (i + r, i + k)) * load_scalar(x, (i + k,))
            store_scalar(x, (i + r,), remainder * load_scalar(inverse_diagonal, (i + r,)))


@helper
def compute_inverse_forms(
    upper: Array, inverse_diagonal: Array, start: int, size: int, strip: Array
) -> Vector:
    """Return b′(U′U)⁻¹b for the eight columns b of `strip`, which are zero above row `start`."""
    squares = simd.broadcast(0.0)
    for r in range(start, size):
        row = load(strip, (r, 0))
        for k in range(start, r):
            row -= load_scalar(upper, (k, r)) * load(strip, (k, 0))
        row *= inverse_diagonal[r]
        store(strip, (r, 0), row)
        squares += row * row
    return squares
