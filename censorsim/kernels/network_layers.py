"""The values and derivatives of a network of tanh layers with a linear output, on all rows.

`layer_sizes` runs from the number of inputs to the output's 1. A layer's weights are an (inputs +
1) × units matrix with the biases first, and the layers are concatenated in one flat array. `values`
and `slopes` have the shape (layer, unit, data row), padded to whole tiles. Each layer of `values`
is a row of ones followed by that layer's inputs, and the last layer holds the output.
"""

import math

from censorsim.kernels import simd, tiles
from censorsim.kernels.cholesky import add_gram_tile, compute_gram_tile
from censorsim.kernels.jit import Array, Ints, helper, routine
from censorsim.kernels.simd import LANES, compute_tanh, load, load_scalar, store
from censorsim.kernels.tiles import HEIGHT


@routine
def initialize_nguyen_widrow(layer_sizes: Ints, weights: Array) -> None:
    """Convert uniform(−1, 1) draws in `weights` to Nguyen–Widrow initial weights, in place.

    Each unit's weights get the norm 2 × 0.7·units^(1/inputs), where 2 is the half-width of tanh's
    active range, and the biases are evenly spaced, which spreads the units over [−1, 1]. The output
    layer keeps its draws.
    """
    offset = 0
    for layer in range(layer_sizes.size - 2):
        input_count, unit_count = layer_sizes[layer], layer_sizes[layer + 1]
        norm = 1.4 * unit_count ** (1.0 / input_count)
        for unit in range(unit_count):
            squares = 0.0
            for k in range(1, input_count + 1):
                squares += weights[offset + k * unit_count + unit] ** 2
            for k in range(1, input_count + 1):
                weights[offset + k * unit_count + unit] *= norm / math.sqrt(squares)
            position = 2.0 * unit / (unit_count - 1) - 1.0 if unit_count > 1 else 0.0
            weights[offset + unit] = position * math.copysign(
                norm, weights[offset + unit_count + unit]
            )
        offset += (input_count + 1) * unit_count


@helper
def propagate_forward(
    layer_sizes: Ints, weights: Array, values: Array, start: int, stop: int
) -> None:
    """Compute the columns `start` to `stop` of `values` from its input layer.

    Three vectors are computed at a time to overlap their latencies, so `values` needs 24 columns of
    padding after `stop`.
    """
    offset = 0
    for layer in range(layer_sizes.size - 1):
        input_count, unit_count = layer_sizes[layer], layer_sizes[layer + 1]
        layer_input, layer_output = values[layer], values[layer + 1]
        for unit in range(unit_count):
            for column in range(start, stop, 3 * LANES):
                first = second = third = simd.broadcast(load_scalar(weights, (offset + unit,)))
                for k in range(1, input_count + 1):
                    simd.prevent_unrolling()
                    weight = load_scalar(weights, (offset + k * unit_count + unit,))
                    first += weight * load(layer_input, (k, column))
                    second += weight * load(layer_input, (k, column + LANES))
                    third += weight * load(layer_input, (k, column + 2 * LANES))
                if layer < layer_sizes.size - 2:
                    first, second = compute_tanh(first), compute_tanh(second)
                    third = compute_tanh(third)
                store(layer_output, (unit + 1, column), first)
                store(layer_output, (unit + 1, column + LANES), second)
                store(layer_output, (unit + 1, column + 2 * LANES), third)
        offset += (input_count + 1) * unit_count


@helper
def propagate_backward(
    layer_sizes: Ints,
    weights: Array,
    weight_count: int,
    values: Array,
    sqrt_weights: Array,
    row_count: int,
    slopes: Array,
) -> None:
    """Set slopes[layer, unit] = sqrt_weights × ∂output/∂(the unit's pre-activation)."""
    last_layer = layer_sizes.size - 2
    for column in range(0, row_count, LANES):
        store(slopes, (last_layer, 0, column), load(sqrt_weights, (column,)))
    offset = weight_count
    for layer in range(last_layer, 0, -1):
        input_count, unit_count = layer_sizes[layer], layer_sizes[layer + 1]
        offset -= (input_count + 1) * unit_count
        input_slopes, output_slopes = slopes[layer - 1], slopes[layer]
        for k in range(0, input_count, HEIGHT):
            for column in range(0, row_count, LANES):
                tile = tiles.fill_tile(0.0)
                for unit in range(unit_count):
                    simd.prevent_unrolling()
                    index = (offset + (k + 1) * unit_count + unit,)
                    tile = tiles.add_outer(
                        tile, weights, index, unit_count, load(output_slopes, (unit, column))
                    )
                value = tiles.load_tile(values[layer], (k + 1, column))
                tiles.store_tile(input_slopes, (k, column), tile * (1.0 - value * value))


@helper
def compute_jacobian(
    layer_sizes: Ints, values: Array, slopes: Array, start: int, stop: int, out: Array
) -> None:
    """Set `out` to J′ for the data rows `start` to `stop`, with one row per weight."""
    offset = 0
    for layer in range(layer_sizes.size - 1):
        for k in range(layer_sizes[layer] + 1):
            for unit in range(layer_sizes[layer + 1]):
                for column in range(start, stop, LANES):
                    product = load(values, (layer, k, column)) * load(slopes, (layer, unit, column))
                    store(out, (offset, column - start), product)
                offset += 1


@helper
def compute_row_gram(
    layer_sizes: Ints, values: Array, slopes: Array, row_count: int, input_gram: Array, out: Array
) -> None:
    """Set `out` to the upper triangle of JJ′ = Σ over layers of (A′A) ∘ (D′D).

    A is a layer's `values`, D is its `slopes`, and `input_gram` is the first layer's A′A. The
    output layer has one unit, so its rows of J′ are formed directly, in unused rows of `slopes`.
    """
    last_layer = layer_sizes.size - 2
    output_rows, output_row_count = slopes[last_layer], layer_sizes[last_layer] + 1
    for k in range(1, output_row_count):
        for column in range(0, row_count, LANES):
            product = load(values, (last_layer, k, column)) * load(output_rows, (0, column))
            store(output_rows, (k, column), product)
    for i in range(0, row_count, HEIGHT):
        for j in range(i, row_count, LANES):
            tile = compute_gram_tile(slopes[0], layer_sizes[1], i, j)
            tile *= tiles.load_tile(input_gram, (i, j))
            tile = add_gram_tile(tile, output_rows, 0, output_row_count, i, j)
            tiles.store_tile(out, (i, j), tile)
    for layer in range(1, last_layer):
        input_count, unit_count = layer_sizes[layer], layer_sizes[layer + 1]
        value, slope = values[layer], slopes[layer]
        for i in range(0, row_count, HEIGHT):
            for j in range(i, row_count, LANES):
                value_gram = add_gram_tile(tiles.fill_tile(1.0), value, 1, input_count + 1, i, j)
                product = value_gram * compute_gram_tile(slope, unit_count, i, j)
                tiles.store_tile(out, (i, j), tiles.load_tile(out, (i, j)) + product)


@helper
def multiply_jacobian_transpose(
    layer_sizes: Ints, values: Array, slopes: Array, row_count: int, v: Array, out: Array
) -> None:
    """Set out = J′v without forming J. `out` needs padding of a layer's width plus eight."""
    offset = 0
    for layer in range(layer_sizes.size - 1):
        outer, outer_count = values[layer], layer_sizes[layer] + 1
        inner, inner_count = slopes[layer], layer_sizes[layer + 1]
        if inner_count == 1:  # The transpose has the same layout, and fills the tiles.
            outer, outer_count, inner, inner_count = inner, 1, outer, outer_count
        for k in range(0, outer_count, 2):
            # In descending order, so that the sums of a tile's padding are overwritten.
            for unit in range((inner_count - 1) & -HEIGHT, -1, -HEIGHT):
                tile = tiles.fill_tile(0.0)
                for column in range(0, row_count, LANES // 2):
                    scaled = tiles.load_pair(outer, (k, column)) * tiles.load_twice(v, (column,))
                    tile = tiles.add_pair_products(tile, inner, (unit, column), scaled)
                index = (offset + k * inner_count + unit,)
                tiles.store_pair_sums(out, index, inner_count, tile, False)
        offset += outer_count * inner_count
