"""Batches of the small systems M = G + Σ λⱼPⱼ of penalised splines.

G is given by its upper triangle. The Pⱼ, as (replicate, term, size, size), apply to its first
blocks. A system that is not positive definite gives NaN, and does not affect the rest of its batch.
"""

import math

from censorsim.kernels import simd, tiles
from censorsim.kernels.cholesky import compute_gram_tile, factorize_bordered, solve_upper
from censorsim.kernels.jit import Array, Ints, helper, kernel
from censorsim.kernels.simd import LANES, load, load_scalar, store, store_scalar
from censorsim.kernels.tiles import HEIGHT


@helper
def assemble_system(
    gram: Array, roughness: Array, penalty: Array, vectors: Array, positions: Ints, system: Array
) -> None:
    """Set `system` to the upper triangle of [[M, V], [V′, 0]], with unknown i at `positions[i]`."""
    size, block_size = len(gram), roughness.shape[1]
    for i in range(size):
        row = positions[i]
        for j in range(i, size):
            index = min(row, positions[j]), max(row, positions[j])
            store_scalar(system, index, load_scalar(gram, (i, j)))
        for k in range(len(vectors)):
            store_scalar(system, (row, size + k), load_scalar(vectors, (k, i)))
    for i in range(size, size + len(vectors)):
        for j in range(simd.round_down(i), size + len(vectors), LANES):
            store(system, (i, j), 0.0)
    for term in range(len(roughness)):
        start = positions[term * block_size]
        for i in range(block_size):
            for j in range(i, block_size):
                index = start + i, start + j
                term_value = penalty[term] * load_scalar(roughness, (term, i, j))
                store_scalar(system, index, load_scalar(system, index) + term_value)


@kernel
def reduce_systems(
    grams: Array,
    roughness: Array,
    penalties: Array,
    vectors: Array,
    positions: Ints,
    pivot_count: int,
    scratch: Array,
    outputs: tuple,
) -> None:
    """Eliminate the first `pivot_count` unknowns of each system of `assemble_system`.

    Args:
        grams: G.
        roughness: The Pⱼ.
        penalties: The λⱼ, as (replicate, term).
        vectors: V′, as (replicate, vector, unknown). One replicate serves all.
        positions: Reorders the unknowns. It must keep each term's block together.
        pivot_count: The number of unknowns to eliminate.
        scratch: Three zero matrices with 16 more rows and columns than the system.
        outputs: The Schur complements of the pivots; the solutions M⁻¹V in the shape of `vectors`,
            if all unknowns are pivots; and the log determinants of the pivots' blocks. Either of
            the first two may be empty.
    """
    complements, solutions, log_determinants = outputs
    system, upper, inverse_diagonal, x = scratch[0], scratch[1], scratch[2, 0], scratch[2, 1]
    width = grams.shape[1] + vectors.shape[1]
    for r in range(len(grams)):
        borders = vectors[min(r, len(vectors) - 1)]
        assemble_system(grams[r], roughness[r], penalties[r], borders, positions, system)
        is_positive = factorize_bordered(system, pivot_count, width, 0.0, upper, inverse_diagonal)
        sign, total = 1.0 if is_positive else math.nan, 0.0
        for i in range(pivot_count if solutions.shape[1] == 0 else 0):
            total -= 2.0 * math.log(inverse_diagonal[i])
        log_determinants[r] = sign * total
        for k in range(solutions.shape[1]):
            for i in range(pivot_count):
                upper[i, pivot_count] = upper[i, pivot_count + k]
            solve_upper(upper, inverse_diagonal, pivot_count, x)
            for i in range(pivot_count):
                solutions[r, k, i] = sign * x[i]
        for i in range(pivot_count, pivot_count + complements.shape[1], HEIGHT):
            for j in range(i, width, LANES):
                tile = compute_gram_tile(upper, pivot_count, i, j)
                tiles.store_tile(system, (i, j), tiles.load_tile(system, (i, j)) - tile)
        for i in range(complements.shape[1]):
            for j in range(i, complements.shape[1]):
                value = sign * load_scalar(system, (pivot_count + i, pivot_count + j))
                store_scalar(complements, (r, i, j), value)
                store_scalar(complements, (r, j, i), value)
        if not (
            is_positive
            and math.isfinite(simd.sum_lanes(load(upper, (pivot_count - 1, pivot_count))))
        ):
            for i in range(len(system)):  # The padding is read, so it must stay finite.
                for j in range(0, len(system), LANES):
                    store(system, (i, j), 0.0)
                    store(upper, (i, j), 0.0)


@kernel
def evaluate_penalties(
    grams: Array, roughness: Array, penalties: Array, scratch: Array, out: Array
) -> None:
    """Set `out[0]` to c − b′(G + λP)⁻¹b and `out[1]` to log det(G + λP), for eight λ at a time.

    Args:
        grams: The upper triangle of [[G, b], [b′, c]], as (replicate, size + 1, size + 1).
        roughness: P, as (replicate, size, size).
        penalties: λ, as (replicate, candidate), in whole vectors.
        scratch: As (2, size + 1, size + 1, lane), for L and LD of the factorisation LDL′.
        out: As (2, replicate, candidate).
    """
    size = roughness.shape[1]
    for r in range(len(grams)):
        for start in range(0, penalties.shape[1], LANES):
            penalty, log_determinant = load(penalties, (r, start)), simd.broadcast(0.0)
            for j in range(size + 1):
                inverse = simd.broadcast(1.0)
                for i in range(j, size + 1):
                    entry = penalty * (roughness[r, j, i] if i < size else 0.0) + grams[r, j, i]
                    for k in range(j):
                        simd.prevent_unrolling()
                        entry -= load(scratch, (0, i, k, 0)) * load(scratch, (1, j, k, 0))
                    if i == j:
                        inverse = simd.select_positive(entry, 1.0 / entry, math.nan)
                    store(scratch, (0, i, j, 0), entry * inverse)
                    store(scratch, (1, i, j, 0), entry)
                if j < size:
                    log_determinant += simd.compute_log(load(scratch, (1, j, j, 0)))
            store(out, (0, r, start), load(scratch, (1, size, size, 0)))
            store(out, (1, r, start), log_determinant)
