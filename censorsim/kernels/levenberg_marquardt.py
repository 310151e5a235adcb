"""Levenberg–Marquardt training, with the documented defaults of MATLAB's `trainlm`.

A step solves (J′J + μI)s = J′r in the smaller of the two dimensions: with fewer rows than weights,
s = J′(JJ′ + μI)⁻¹r. Row weights enter J and r as their square roots.
"""

import math
from typing import NamedTuple

from censorsim.kernels import network_layers, simd, tiles
from censorsim.kernels.cholesky import compute_upper_gram, factorize_damped, solve_upper
from censorsim.kernels.dot_products import sum_products_in_lanes, sum_products_in_order, sum_squares
from censorsim.kernels.jit import Array, Ints, allocate_aligned, helper, kernel, routine
from censorsim.kernels.simd import LANES, load, round_up, store
from censorsim.kernels.tiles import HEIGHT

INITIAL_DAMPING, MIN_DAMPING, MAX_DAMPING = 1e-3, 1e-20, 1e10
MIN_GRADIENT = 1e-7
MAX_STALLED_EPOCHS = 6
CHUNK_ROWS = 192  # Rows of J formed at a time, which keeps memory below rows × weights.


class Workspace(NamedTuple):
    """Training arrays. Columns are the training rows, padded to eight, then the validation rows."""

    values: Array  # (2, layer, unit, column): at the current and at the trial weights
    slopes: Array  # (layer, unit, column): derivatives of the output
    columns: Array  # (4, column): target, √(row weight), and a residual for each of `values`
    vectors: Array  # (6, weight): step, solution, 1/pivot, two sets of weights, the best weights
    jacobian: Array  # (weight, CHUNK_ROWS)
    system: Array  # (3, size, size): the matrix, its factor, and the inputs' Gram matrix


def allocate_workspace(depth: int, width: int, weight_count: int, row_count: int) -> Workspace:
    """Allocate a workspace for any network of up to `depth` layers of `width` units."""

    def compute_stride(length: int) -> int:
        # An odd number of cache lines avoids cache conflicts.
        return (length // LANES + 2 | 1) * LANES

    column_count = compute_stride(row_count + 2 * LANES)
    height = width + 1 + LANES
    size = compute_stride(min(weight_count, row_count))
    values = allocate_aligned(2, depth, height, column_count)
    values[:, :, 0] = 1.0
    return Workspace(
        values,
        allocate_aligned(depth, height, column_count),
        allocate_aligned(4, column_count),
        allocate_aligned(6, compute_stride(weight_count + LANES * width)),
        allocate_aligned(size, CHUNK_ROWS + LANES),
        allocate_aligned(3, size, size),
    )


@routine
def compute_squared_error(
    layer_sizes: Ints,
    weights: Array,
    values: Array,
    columns: Array,
    buffer_index: int,
    start: int,
    stop: int,
) -> float:
    """Evaluate columns `start` to `stop`, store the weighted residuals, and return Σ residual²."""
    network_layers.propagate_forward(layer_sizes, weights, values[buffer_index], start, stop)
    sums = simd.broadcast(0.0)
    for column in range(start, stop, LANES):
        output = load(values, (buffer_index, layer_sizes.size - 1, 1, column))
        residual = (load(columns, (0, column)) - output) * load(columns, (1, column))
        store(columns, (2 + buffer_index, column), residual)
        sums += residual * residual
    return simd.sum_lanes(sums)


@helper
def add_chunk(jacobian: Array, weight_count: int, start: int, stop: int, system: Array) -> None:
    """Add data rows `start` to `stop` to J′J and J′r. Row `weight_count` of `jacobian` holds r."""
    for j in range(0, weight_count + 1, HEIGHT):
        for i in range(0, min(j + HEIGHT, weight_count), 2):
            tile = tiles.fill_tile(0.0)
            for column in range(0, stop - start, LANES // 2):
                pair = tiles.load_pair(jacobian, (i, column))
                tile = tiles.add_pair_products(tile, jacobian, (j, column), pair)
            tiles.store_pair_sums(system, (i, j), system.shape[1], tile, start > 0)


@helper
def build_weight_system(
    layer_sizes: Ints,
    weight_count: int,
    values: Array,
    residual: Array,
    row_count: int,
    workspace: Workspace,
) -> float:
    """Build J′J, with J′r in column `weight_count`, and return ‖J′r‖²."""
    system, jacobian = workspace.system[0], workspace.jacobian
    for start in range(0, row_count, CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, row_count)
        network_layers.compute_jacobian(
            layer_sizes, values, workspace.slopes, start, stop, jacobian
        )
        for column in range(start, stop, LANES):
            store(jacobian, (weight_count, column - start), load(residual, (column,)))
        add_chunk(jacobian, weight_count, start, stop, system)
    return sum_products_in_order(
        system[:weight_count, weight_count], system[:weight_count, weight_count]
    )


@helper
def build_row_system(
    layer_sizes: Ints,
    weight_count: int,
    values: Array,
    residual: Array,
    row_count: int,
    workspace: Workspace,
) -> float:
    """Build JJ′, with r in column `row_count`, and return ‖J′r‖².

    If the output bias's component alone exceeds the stopping threshold, only its square is
    returned.
    """
    system, gradient = workspace.system[0], workspace.vectors[0]
    network_layers.compute_row_gram(
        layer_sizes, values, workspace.slopes, row_count, workspace.system[2], system
    )
    for i in range(row_count):
        simd.store_scalar(system, (i, row_count), simd.load_scalar(residual, (i,)))
    bias_gradient = sum_products_in_lanes(workspace.columns[1, :row_count], residual)
    if abs(bias_gradient) > row_count * MIN_GRADIENT:
        return bias_gradient * bias_gradient
    network_layers.multiply_jacobian_transpose(
        layer_sizes, values, workspace.slopes, row_count, residual, gradient
    )
    return sum_squares(gradient[:weight_count])


@helper
def compute_step(
    layer_sizes: Ints,
    weight_count: int,
    values: Array,
    row_count: int,
    damping: float,
    workspace: Workspace,
) -> bool:
    """Store the damped step in `vectors[0]`, or return False if the factorisation fails."""
    vectors, size = workspace.vectors, min(weight_count, row_count)
    if not factorize_damped(workspace.system[0], size, damping, workspace.system[1], vectors[2]):
        return False
    solve_upper(workspace.system[1], vectors[2], size, vectors[int(row_count < weight_count)])
    if row_count < weight_count:
        network_layers.multiply_jacobian_transpose(
            layer_sizes, values, workspace.slopes, row_count, vectors[1], vectors[0]
        )
    return True


@helper
def copy_values(out: Array, source: Array) -> None:
    """Copy `source` into `out`, up to the length of the shorter array."""
    for i in range(min(out.size, source.size)):
        out[i] = source[i]


@routine
def train(
    layer_sizes: Ints,
    weights: Array,
    row_count: int,
    validation_count: int,
    max_epochs: int,
    stop_early: bool,
    arrays: tuple,
) -> tuple[float, float, int, int]:
    """Train a network, updating `weights` in place.

    Args:
        layer_sizes: The number of units in each layer, from the inputs to the output.
        weights: The initial weights.
        row_count: The number of training rows.
        validation_count: The number of validation rows.
        max_epochs: The maximum number of accepted steps.
        stop_early: Whether to stop on, and keep the weights with, the lowest validation error.
        arrays: A `Workspace` that holds the data, as a plain tuple.

    Returns:
        The weighted sums of squares on the training and validation rows, the number of epochs and
            the number of trial steps.
    """
    workspace = Workspace(*arrays)
    values, columns, weight_count = workspace.values, workspace.columns, weights.size
    current, trial, best = workspace.vectors[3], workspace.vectors[4], workspace.vectors[5]
    validation_start, end = round_up(row_count), round_up(row_count) + round_up(validation_count)
    copy_values(current, weights)
    copy_values(best, weights)
    if row_count < weight_count:
        # The first layer's Gram matrix is constant during training.
        compute_upper_gram(values[0, 0], layer_sizes[0] + 1, row_count, workspace.system[2])
    buffer_index = 0
    damping = INITIAL_DAMPING
    epoch = 0
    trial_count = 0
    stalled_epochs = 0
    best_error = math.inf
    error = compute_squared_error(layer_sizes, current, values, columns, 0, 0, validation_start)
    while True:
        if stop_early:
            validation_error = compute_squared_error(
                layer_sizes, current, values, columns, buffer_index, validation_start, end
            )
            stalled_epochs += 1
            if validation_error < best_error:
                best_error, stalled_epochs = validation_error, 0
                copy_values(best[:weight_count], current)
        if epoch == max_epochs or stalled_epochs == MAX_STALLED_EPOCHS:
            break
        network_layers.propagate_backward(
            layer_sizes,
            current,
            weight_count,
            values[buffer_index],
            columns[1],
            row_count,
            workspace.slopes,
        )
        if row_count < weight_count:
            squared_norm = build_row_system(
                layer_sizes,
                weight_count,
                values[buffer_index],
                columns[2 + buffer_index],
                row_count,
                workspace,
            )
        else:
            squared_norm = build_weight_system(
                layer_sizes,
                weight_count,
                values[buffer_index],
                columns[2 + buffer_index],
                row_count,
                workspace,
            )
        if not 2.0 * math.sqrt(squared_norm) / row_count >= MIN_GRADIENT:
            break
        while damping <= MAX_DAMPING:
            trial_count += 1
            if compute_step(
                layer_sizes, weight_count, values[buffer_index], row_count, damping, workspace
            ):
                for i in range(0, weight_count, LANES):
                    step = simd.load_masked(workspace.vectors, (0, i), weight_count - i)
                    store(trial, (i,), load(current, (i,)) + step)
                trial_error = compute_squared_error(
                    layer_sizes, trial, values, columns, 1 - buffer_index, 0, validation_start
                )
                if trial_error < error:
                    error = trial_error
                    break
            damping *= 10.0
        if damping > MAX_DAMPING:
            break
        current, trial = trial, current
        buffer_index, damping, epoch = 1 - buffer_index, max(0.1 * damping, MIN_DAMPING), epoch + 1
    if not stop_early:
        best = current
    copy_values(weights, best)
    error = compute_squared_error(layer_sizes, best, values, columns, 0, 0, validation_start)
    return (
        error,
        compute_squared_error(layer_sizes, best, values, columns, 0, validation_start, end),
        epoch,
        trial_count,
    )


@kernel
def evaluate(layer_sizes: Ints, weights: Array, values: Array, row_count: int) -> None:
    """Compute `values` from its input layer. `weights` needs eight entries of padding."""
    network_layers.propagate_forward(layer_sizes, weights, values, 0, row_count)
