"""Levenberg–Marquardt steps with weight decay, for a network with a linear skip connection.

The loss is Σ (√w × (target − output))² + Σ decay × weight². The layers' weights are followed by
one skip weight for each input. A step solves (J′J + D)s = g, for
D = diag(decay) + μI and g = J′r − decay × weights. With fewer rows than weights it uses
A = D^(−½)J′ and Woodbury's identity: s = D^(−½)(I − A(A′A + I)⁻¹A′)D^(−½)g.
"""

import math

from censorsim.kernels import levenberg_marquardt, network_layers, simd
from censorsim.kernels.cholesky import (
    compute_inverse_forms,
    compute_upper_gram,
    factorize_damped,
    solve_upper,
)
from censorsim.kernels.dot_products import sum_products_in_order
from censorsim.kernels.jit import Array, Ints, allocate_aligned, helper, kernel
from censorsim.kernels.levenberg_marquardt import CHUNK_ROWS, MAX_DAMPING, Workspace
from censorsim.kernels.simd import LANES, load, round_up, store

INITIAL_DAMPING, MIN_DAMPING = 10.0, 1e-6
STEP, PIVOTS, TRIAL, GRADIENT = 1, 2, 3, 4  # Rows of the workspace's vectors.


def allocate_full_jacobian(weight_count: int, row_count: int) -> Array:
    """Allocate J′ and A, which are needed only if there are fewer rows than weights."""
    return allocate_aligned(
        2, weight_count + LANES if row_count < weight_count else 0, row_count + 2 * LANES
    )


@kernel
def evaluate(
    layer_sizes: Ints, weights: Array, weight_count: int, values: Array, row_count: int
) -> None:
    """Compute `values` from its input layer. `weights` needs eight entries of padding."""
    network_layers.propagate_forward(layer_sizes, weights, values, 0, row_count)
    output_layer, skip_offset = layer_sizes.size - 1, weight_count - layer_sizes[0]
    for column in range(0, row_count, LANES):
        output = load(values, (output_layer, 1, column))
        for k in range(layer_sizes[0]):
            output += weights[skip_offset + k] * load(values, (0, k + 1, column))
        store(values, (output_layer, 1, column), output)


@helper
def compute_loss(
    weights: Array, decay: Array, values: Array, columns: Array, row_count: int
) -> float:
    """Return the loss at the outputs in `values`, and store the weighted residuals in `columns`."""
    sums, output_layer = simd.broadcast(0.0), values.shape[0] - 1
    for column in range(0, row_count, LANES):
        residual = (load(columns, (0, column)) - load(values, (output_layer, 1, column))) * load(
            columns, (1, column)
        )
        store(columns, (2, column), residual)
        sums += residual * residual
    total = simd.sum_lanes(sums)
    for i in range(decay.size):
        total += decay[i] * weights[i] * weights[i]
    return total


@helper
def compute_jacobian(
    layer_sizes: Ints, weight_count: int, start: int, stop: int, workspace: Workspace, out: Array
) -> None:
    """Set `out` to J′ for the data rows `start` to `stop`, followed by a row of their residuals."""
    values, columns = workspace.values[0], workspace.columns
    network_layers.compute_jacobian(layer_sizes, values, workspace.slopes, start, stop, out)
    for column in range(start, stop, LANES):
        for k in range(layer_sizes[0]):
            slope = load(values, (0, k + 1, column)) * load(columns, (1, column))
            store(out, (weight_count - layer_sizes[0] + k, column - start), slope)
        store(out, (weight_count, column - start), load(columns, (2, column)))


@helper
def build_system(
    layer_sizes: Ints,
    weights: Array,
    decay: Array,
    row_count: int,
    workspace: Workspace,
    full_jacobian: Array,
) -> None:
    """Compute g, and either J′J + diag(decay) with g in the next column, or all of J′."""
    weight_count, system, gradient = decay.size, workspace.system[0], workspace.vectors[GRADIENT]
    sqrt_weights = workspace.columns[1]
    network_layers.propagate_backward(
        layer_sizes,
        weights,
        weight_count - layer_sizes[0],
        workspace.values[0],
        sqrt_weights,
        row_count,
        workspace.slopes,
    )
    if row_count < weight_count:
        compute_jacobian(
            layer_sizes, weight_count, 0, round_up(row_count), workspace, full_jacobian[0]
        )
        for i in range(weight_count):
            gradient[i] = (
                sum_products_in_order(
                    full_jacobian[0, i, :row_count], full_jacobian[0, weight_count]
                )
                - decay[i] * weights[i]
            )
        return
    for start in range(0, row_count, CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, round_up(row_count))
        compute_jacobian(layer_sizes, weight_count, start, stop, workspace, workspace.jacobian)
        levenberg_marquardt.add_chunk(workspace.jacobian, weight_count, start, stop, system)
    for i in range(weight_count):
        system[i, i] += decay[i]
        system[i, weight_count] -= decay[i] * weights[i]
        gradient[i] = system[i, weight_count]


@helper
def factorize_system(
    decay: Array, row_count: int, damping: float, workspace: Workspace, full_jacobian: Array
) -> bool:
    """Factorise J′J + D, or A′A + I with right-hand side A′D^(−½)g. Returns False on failure."""
    weight_count, system = decay.size, workspace.system[0]
    if row_count < weight_count:
        scaled, right_hand_side = full_jacobian[1], full_jacobian[1, weight_count]
        right_hand_side[:] = 0.0
        for i in range(weight_count):
            inverse_root = 1.0 / math.sqrt(decay[i] + damping)
            scaled_gradient = inverse_root * workspace.vectors[GRADIENT, i]
            for column in range(0, row_count, LANES):
                entries = inverse_root * load(full_jacobian, (0, i, column))
                store(scaled, (i, column), entries)
                store(
                    right_hand_side,
                    (column,),
                    load(right_hand_side, (column,)) + scaled_gradient * entries,
                )
        compute_upper_gram(scaled, weight_count, row_count, system)
        for i in range(row_count):
            system[i, row_count] = right_hand_side[i]
        damping = 1.0
    return factorize_damped(
        system,
        min(row_count, weight_count),
        damping,
        workspace.system[1],
        workspace.vectors[PIVOTS],
    )


@helper
def solve_step(
    decay: Array, row_count: int, damping: float, workspace: Workspace, full_jacobian: Array
) -> None:
    """Solve for the step, from the results of `factorize_system`."""
    weight_count, step, solution = decay.size, workspace.vectors[STEP], workspace.vectors[0]
    solve_upper(
        workspace.system[1], workspace.vectors[PIVOTS], min(row_count, weight_count), solution
    )
    for i in range(weight_count):
        if row_count < weight_count:
            remainder = workspace.vectors[GRADIENT, i] - sum_products_in_order(
                full_jacobian[0, i, :row_count], solution
            )
            step[i] = remainder / (decay[i] + damping)
        else:
            step[i] = solution[i]


@kernel
def take_step(
    layer_sizes: Ints,
    weights: Array,
    decay: Array,
    row_count: int,
    damping: float,
    arrays: tuple,
    full_jacobian: Array,
) -> float:
    """Take one step that does not raise the loss, if there is one, and return the next damping.

    `values[0]` must hold the network's values at `weights`, and does so again on return. The
    damping is increased while the factorisation fails or the step raises the loss.
    """
    workspace, weight_count = Workspace(*arrays), decay.size
    values = workspace.values[0]
    step = workspace.vectors[STEP, :weight_count]
    trial = workspace.vectors[TRIAL]
    previous_loss = compute_loss(weights, decay, values, workspace.columns, row_count)
    build_system(layer_sizes, weights, decay, row_count, workspace, full_jacobian)
    while damping <= MAX_DAMPING:
        if factorize_system(decay, row_count, damping, workspace, full_jacobian):
            solve_step(decay, row_count, damping, workspace, full_jacobian)
            for i in range(weight_count):
                trial[i] = weights[i] + step[i]
            evaluate(layer_sizes, trial, weight_count, values, row_count)
            gain = previous_loss - compute_loss(trial, decay, values, workspace.columns, row_count)
            if gain >= 0.0:
                levenberg_marquardt.copy_values(weights[:weight_count], trial)
                # Nielsen's rule, from the ratio of the actual gain to the predicted gain.
                predicted_gain = damping * sum_products_in_order(
                    step, step
                ) + sum_products_in_order(step, workspace.vectors[GRADIENT])
                ratio = gain / predicted_gain if predicted_gain > 0.0 else 1.0
                return max(damping * max(1 / 3, 1 - (2 * ratio - 1) ** 3), MIN_DAMPING)
        damping *= 4.0
    evaluate(layer_sizes, weights, weight_count, values, row_count)
    return INITIAL_DAMPING


@kernel
def compute_effective_parameters(
    decay: Array, row_count: int, arrays: tuple, full_jacobian: Array, out: Array
) -> float:
    """Set `out` to 1 − decay × diag(H⁻¹) for H = J′J + diag(decay), with J from the last step.

    This is the extent to which the data determine each weight. `out` needs eight entries of
    padding.

    Returns:
        ½ log(det H / Π decay), or infinity, with `out` unchanged, if H cannot be factorised.
    """
    workspace, weight_count = Workspace(*arrays), decay.size
    if not factorize_system(decay, row_count, 0.0, workspace, full_jacobian):
        return math.inf
    size = min(row_count, weight_count)
    strip = workspace.jacobian
    pivots = workspace.vectors[PIVOTS]
    for j in range(0, weight_count, LANES):
        start = 0 if row_count < weight_count else j
        for r in range(start, size):
            for lane in range(LANES):
                strip[r, lane] = (
                    full_jacobian[1, j + lane, r]
                    if row_count < weight_count
                    else 1.0 * (r == j + lane)
                )
        store(out, (j,), compute_inverse_forms(workspace.system[1], pivots, start, size, strip))
    half_log_ratio = 0.0
    for r in range(size):
        half_log_ratio -= math.log(pivots[r])
    if row_count >= weight_count:
        for i in range(weight_count):
            out[i] = 1.0 - decay[i] * out[i]
            half_log_ratio -= 0.5 * math.log(decay[i])
    return half_log_ratio
