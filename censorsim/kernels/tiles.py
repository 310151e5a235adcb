"""Matrix blocks of `HEIGHT` rows and eight columns that stay in registers.

A `Tile` is one long vector, row after row, so it supports elementwise + − × ÷.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from censorsim.kernels.cache import get_target_features
from censorsim.kernels.simd import (
    CONTRACT,
    LANES,
    QUARTET,
    VECTOR,
    Emitter,
    VectorType,
    define_operators,
    define_primitive,
)

# Eight rows leave registers for the operands only with AVX-512.
HEIGHT = 8 if "+avx512f" in get_target_features() else 4
Tile = Any
TILE = VectorType(HEIGHT * LANES)
define_operators(TILE)


def split_rows(emitter: Emitter, position: int) -> list[Any]:
    """Return the rows of the tile argument at `position`."""
    tile = emitter.values[position]
    return [
        emitter.shuffle(tile, tile, list(range(r * LANES, (r + 1) * LANES))) for r in range(HEIGHT)
    ]


def join_rows(emitter: Emitter, rows: list[Any]) -> Any:
    """Return the tile that consists of `rows`."""
    while len(rows) > 1:
        lanes = list(range(2 * rows[0].type.count))
        rows = [emitter.shuffle(a, b, lanes) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


@define_primitive(TILE)
def fill_tile(emitter: Emitter) -> Any:
    """fill_tile(x): the tile with x in every entry."""
    return emitter.fill_lanes(emitter.values[0], TILE.llvm_type)


@define_primitive(TILE)
def load_tile(emitter: Emitter) -> Any:
    """load_tile(matrix, (i, j)): the tile whose first entry is matrix[i, j]."""
    return join_rows(emitter, [emitter.load(0, row) for row in range(HEIGHT)])


@define_primitive(types.none)
def store_tile(emitter: Emitter) -> None:
    """store_tile(matrix, (i, j), tile): write the tile with its first entry at matrix[i, j]."""
    for row, value in enumerate(split_rows(emitter, 2)):
        emitter.store(value, 0, row)


@define_primitive(TILE)
def add_outer(emitter: Emitter) -> Any:
    """add_outer(tile, array, index, step, v): add v × the value r·step after `index` to row r."""
    builder, first, step = emitter.builder, emitter.get_address(1), emitter.values[3]
    rows = split_rows(emitter, 0)
    for r in range(HEIGHT):
        factor = builder.load(builder.gep(first, [builder.mul(step, step.type(r))]))
        rows[r] = emitter.add_product(rows[r], emitter.broadcast(factor), emitter.values[4])
    return join_rows(emitter, rows)


@define_primitive(TILE)
def add_rows(emitter: Emitter) -> Any:
    """add_rows(tile, matrix, (i, j), v): add v × matrix[i + r, j : j + 8] to row r."""
    rows = enumerate(split_rows(emitter, 0))
    return join_rows(
        emitter,
        [emitter.add_product(row, emitter.load(1, r), emitter.values[3]) for r, row in rows],
    )


def load_quartets(emitter: Emitter, position: int, first_row: int, second_row: int) -> Any:
    """Return a vector of four values from each of two rows of the array argument at `position`."""
    low, high = (emitter.load(position, row, QUARTET.llvm_type) for row in (first_row, second_row))
    return emitter.shuffle(low, high, list(range(LANES)))


@define_primitive(VECTOR)
def load_pair(emitter: Emitter) -> Any:
    """load_pair(matrix, (i, j)): the eight values of matrix[i : i + 2, j : j + 4]."""
    return load_quartets(emitter, 0, 0, 1)


@define_primitive(VECTOR)
def load_twice(emitter: Emitter) -> Any:
    """load_twice(array, index): the four values that start at `index`, twice."""
    return load_quartets(emitter, 0, 0, 0)


@define_primitive(TILE)
def add_pair_products(emitter: Emitter) -> Any:
    """add_pair_products(tile, matrix, (i, j), v): add v × load_twice(matrix, (i + r, j)) to row r.

    With v from `load_pair`, the tile accumulates 2 × `HEIGHT` dot products.
    """
    rows = split_rows(emitter, 0)
    for r in range(HEIGHT):
        rows[r] = emitter.add_product(rows[r], load_quartets(emitter, 1, r, r), emitter.values[3])
    return join_rows(emitter, rows)


def sum_half_rows(emitter: Emitter, position: int) -> list[Any]:
    """Return a vector of the sums of the first half of each row of a tile, and one for the rest."""
    sums = join_rows(emitter, emitter.sum_lane_groups(split_rows(emitter, position), 4))
    lanes = [r // 4 * LANES + r % 4 for r in range(HEIGHT)]
    return [emitter.shuffle(sums, sums, [k + start for k in lanes]) for start in (0, 4)]


@define_primitive(types.none)
def store_pair_sums(emitter: Emitter) -> None:
    """store_pair_sums(array, index, step, tile, adds): write the results of `add_pair_products`.

    The pair's first `HEIGHT` sums go to `index`, and the others `step` values after it. If `adds`
    is true, they are added to the values there.
    """
    builder, (_, _, step, _, adds) = emitter.builder, emitter.values
    for half, sums in enumerate(sum_half_rows(emitter, 3)):
        address = builder.gep(emitter.get_address(0), [builder.mul(step, step.type(half))])
        pointer = builder.bitcast(address, sums.type.as_pointer())
        total = builder.fadd(sums, builder.load(pointer, align=8))
        builder.store(builder.select(adds, total, sums), pointer, align=8)


@define_primitive(types.UniTuple(types.float64, HEIGHT))
def sum_rows(emitter: Emitter) -> Any:
    """sum_rows(tile): a tuple of the sum of each row."""
    sums = emitter.builder.fadd(*sum_half_rows(emitter, 0))
    scalars = [emitter.builder.extract_element(sums, ir.IntType(32)(r)) for r in range(HEIGHT)]
    return cgutils.pack_array(emitter.builder, scalars)


@define_primitive(types.UniTuple(types.float64, HEIGHT * HEIGHT))
def factorize_block(emitter: Emitter) -> Any:
    """factorize_block(tile, damping, size): the factors of B + damping·I = L·D·L′.

    B is the tile's first `HEIGHT` columns, of which only the upper triangle is read. The result
    holds L′ above the diagonal and D^(−½) on it, row after row. D^(−½) is NaN for a pivot that is
    not positive. The rows from `size` on are padding, and their factors are zero.
    """
    builder, (tile, damping, size) = emitter.builder, emitter.values
    zero, one = damping.type(0.0), damping.type(1.0)
    sqrt = builder.module.declare_intrinsic("llvm.sqrt", [damping.type])
    block = [
        [builder.extract_element(tile, ir.IntType(32)(r * LANES + c)) for c in range(HEIGHT)]
        for r in range(HEIGHT)
    ]
    factors = [[zero] * HEIGHT for _ in range(HEIGHT)]
    for r in range(HEIGHT):
        block[r][r] = builder.fadd(block[r][r], damping)
    for r in range(HEIGHT):
        is_used = builder.icmp_signed("<", size.type(r), size)
        pivot = builder.select(is_used, block[r][r], one)
        inverse = builder.fdiv(builder.select(is_used, one, zero), pivot)
        # The next pivot depends on the division alone, so the square root's latency is hidden.
        factors[r][r] = builder.fmul(builder.call(sqrt, [pivot]), inverse)
        for s in range(r + 1, HEIGHT):
            factors[r][s] = builder.fmul(block[r][s], inverse)
            for c in range(s, HEIGHT):
                product = builder.fmul(block[r][s], block[r][c])
                block[s][c] = emitter.subtract_product(block[s][c], product, inverse)
    return cgutils.pack_array(builder, list(itertools.chain(*factors)))


@define_primitive(TILE)
def solve_block(emitter: Emitter) -> Any:
    """solve_block(tile, factors): D^(−½)·L⁻¹·tile, for the result of `factorize_block`."""
    rows = split_rows(emitter, 0)
    scalars = cgutils.unpack_tuple(emitter.builder, emitter.values[1])
    factors = [emitter.fill_lanes(scalar, VECTOR.llvm_type) for scalar in scalars]
    for r in range(HEIGHT):
        for s in range(r + 1, HEIGHT):
            rows[s] = emitter.subtract_product(rows[s], factors[r * HEIGHT + s], rows[r])
        rows[r] = emitter.builder.fmul(rows[r], factors[r * HEIGHT + r], flags=CONTRACT)
    return join_rows(emitter, rows)
