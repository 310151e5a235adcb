"""Training of several candidate architectures in one call, each on its own split of the rows."""

from censorsim.kernels import levenberg_marquardt, network_layers
from censorsim.kernels.jit import Array, Ints, helper, kernel
from censorsim.kernels.levenberg_marquardt import Workspace
from censorsim.kernels.simd import round_up


@helper
def split_rows(table: Array, order: Ints, training_count: int, workspace: Workspace) -> None:
    """Copy the rows of `table` into `workspace` in `order`, with each part padded to whole lanes.

    The padding in `workspace` is not written, so it must be zero.
    """
    for i in range(order.size):
        column = i if i < training_count else i - training_count + round_up(training_count)
        for k in range(2):
            workspace.columns[k, column] = table[k, order[i]]
        for k in range(2, table.shape[0]):
            for buffer_index in range(2):
                workspace.values[buffer_index, 0, k - 1, column] = table[k, order[i]]


@kernel
def train_candidates(
    layer_sizes: Ints,
    offsets: Ints,
    all_weights: Array,
    table: Array,
    orders: Ints,
    holdout_count: int,
    max_epochs: int,
    stop_early: bool,
    arrays: tuple,
    errors: Array,
) -> None:
    """Initialise and train each candidate, updating `all_weights` in place.

    Args:
        layer_sizes: The sizes of the layers, as (candidate, layer).
        offsets: The start of each candidate's weights, and the end of the last candidate's.
        all_weights: Uniform(−1, 1) draws.
        table: The target, √(row weight) and the inputs, as (variable, row).
        orders: A permutation of the rows for each candidate. Its last rows are held out.
        holdout_count: The number of rows to hold out.
        max_epochs: The maximum number of accepted steps.
        stop_early: Whether to stop on, and keep the weights with, the lowest holdout error.
        arrays: A `Workspace` for the largest candidate, as a plain tuple.
        errors: Receives each candidate's sums of squares on the training and the held-out rows.
    """
    training_count = table.shape[1] - holdout_count
    for candidate in range(layer_sizes.shape[0]):
        sizes = layer_sizes[candidate]
        weights = all_weights[offsets[candidate] : offsets[candidate + 1]]
        split_rows(table, orders[candidate], training_count, Workspace(*arrays))
        network_layers.initialize_nguyen_widrow(sizes, weights)
        errors[candidate, 0], errors[candidate, 1], _, _ = levenberg_marquardt.train(
            sizes, weights, training_count, holdout_count, max_epochs, stop_early, arrays
        )
