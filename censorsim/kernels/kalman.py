"""The cubic smoothing spline as the Kalman smoother of an integrated Wiener process.

The state is (g, g′), and is zero up to the first row of positive weight. Over a gap h the process
noise has covariance [[h³/3, h²/2], [h²/2, h]]/λ, and a row observes g with variance 1/w. V denotes
the covariance matrix of the rows. With 1, t and X fitted by generalised least squares, the
posterior mean minimises Σ w·r² + λ∫f″². Ties, tiny gaps and zero weights need no special handling.
`order` sorts each replicate's rows by t.
"""

from typing import Any

from censorsim.kernels.jit import Array, Unsigned, helper, kernel

Pair = tuple[float, float]


@helper
def propagate_covariance(
    p11: Any, p12: Any, p22: Any, h: float, noise: Any
) -> tuple[Any, Any, Any]:
    """Return the state covariance after a gap `h`, for `noise` = 1/λ. Accepts floats or vectors."""
    return (
        p11 + h * (2.0 * p12 + h * p22) + noise * (h * h * h * (1.0 / 3.0)),
        p12 + h * p22 + noise * (h * h * 0.5),
        p22 + noise * h,
    )


@kernel
def filter_covariances(
    t: Array, weights: Array, order: Unsigned, smoothing: Array, steps: Array, precision: Array
) -> None:
    """Run the covariance recursion, and set each row's innovation `precision` and entry of `steps`.

    An entry of `steps` is (gap, P₁₁, P₁₂, P₂₂, gain on g, gain on g′, 1 − gain on g).
    """
    for replicate in range(t.shape[0]):
        p11 = p12 = p22 = 0.0
        previous_t = t[replicate, order[replicate, 0]]
        noise = 0.0
        process_noise = 1.0 / smoothing[replicate]
        for rank in range(t.shape[1]):
            row, step = order[replicate, rank], steps[replicate, rank]
            h, previous_t = t[replicate, row] - previous_t, t[replicate, row]
            p11, p12, p22 = propagate_covariance(p11, p12, p22, h, noise)
            # Before the first positive weight f is linear, and noise would only lose precision.
            if weights[replicate, row] > 0.0:
                noise = process_noise
            shrink = 1.0 / (1.0 + weights[replicate, row] * p11)
            precision[replicate, row] = f = weights[replicate, row] * shrink
            step[0], step[1], step[2], step[3] = h, p11, p12, p22
            step[4], step[5], step[6] = p11 * f, p12 * f, shrink
            p11, p12, p22 = p11 * shrink, p12 * shrink, p22 - p12 * p12 * f


@helper
def update_state(step: Array, state: Pair, value: float) -> tuple[Pair, float, float]:
    """Filter one value, and return the new state, the innovation and the predicted slope."""
    level, slope = state[0] + step[0] * state[1], state[1]
    innovation = value - level
    return (level + step[4] * innovation, slope + step[5] * innovation), innovation, slope


@kernel
def compute_innovations(
    steps: Array, order: Unsigned, columns: Array, out: Array, slopes: Array
) -> None:
    """Set `out` to each column's innovations, and `slopes` to the last column's predicted slopes.

    The recursion is limited by latency, so two columns are filtered in the time of one.
    """
    for replicate in range(columns.shape[0]):
        for j in range(0, columns.shape[1], 2):
            k = min(j + 1, columns.shape[1] - 1)
            first_state = second_state = (0.0, 0.0)
            for rank in range(columns.shape[2]):
                row, step = order[replicate, rank], steps[replicate, rank]
                first_state, out[replicate, j, row], _ = update_state(
                    step, first_state, columns[replicate, j, row]
                )
                second_state, out[replicate, k, row], slopes[replicate, row] = update_state(
                    step, second_state, columns[replicate, k, row]
                )


@kernel
def smooth_backward(
    steps: Array, order: Unsigned, precision: Array, innovations: Array, out: Array
) -> None:
    """Set `out` to V⁻¹ × each column, and to the smoothing corrections to g and to g′."""
    row_count = innovations.shape[2]
    for replicate in range(innovations.shape[0]):
        for j in range(innovations.shape[1]):
            r1 = r2 = 0.0
            for reverse_rank in range(row_count):
                row = order[replicate, row_count - 1 - reverse_rank]
                step = steps[replicate, row_count - 1 - reverse_rank]
                remainder = (
                    innovations[replicate, j, row] * precision[replicate, row] - step[5] * r2
                )
                out[0, replicate, j, row] = remainder - step[4] * r1
                # r1 += out would cancel after a long gap, and a large P₁₁ amplifies that error.
                r1 = remainder + step[6] * r1
                out[1, replicate, j, row] = step[1] * r1 + step[2] * r2
                out[2, replicate, j, row] = step[2] * r1 + step[3] * r2
                r2 += step[0] * r1


@kernel
def compute_diagonals(
    steps: Array, order: Unsigned, precision: Array, inverse: Array, variance: Array
) -> None:
    """Set `inverse` to the diagonal of V⁻¹, and `variance` to the posterior variance of g."""
    row_count = order.shape[1]
    for replicate in range(order.shape[0]):
        n11 = n12 = n22 = 0.0
        for reverse_rank in range(row_count):
            row = order[replicate, row_count - 1 - reverse_rank]
            step = steps[replicate, row_count - 1 - reverse_rank]
            m1, m2 = n11 * step[4] + n12 * step[5], n12 * step[4] + n22 * step[5]
            inverse[replicate, row] = d = precision[replicate, row] + step[4] * m1 + step[5] * m2
            # Conditional on this row and the earlier rows.
            p11, p12 = step[1] * step[6], step[2] * step[6]
            variance[replicate, row] = p11 - p11 * (p11 * n11 + 2.0 * p12 * n12) - p12 * p12 * n22
            n22, n12, n11 = propagate_covariance(n22, n12 - m2, n11 - 2.0 * m1 + d, step[0], 0.0)


@kernel
def interpolate(
    t: Array, order: Unsigned, level: Array, slope: Array, new_t: Array, out: Array
) -> None:
    """Set `out` to the spline at `new_t`: cubic between knots, and linear beyond the end knots."""
    for replicate in range(t.shape[0]):
        for i in range(new_t.shape[1]):
            x, low, high = new_t[replicate, i], 0, t.shape[1] - 1
            while high - low > 1:
                middle = (low + high) >> 1
                is_below = t[replicate, order[replicate, middle]] <= x
                low, high = (middle if is_below else low), (high if is_below else middle)
            left, right = order[replicate, low], order[replicate, high]
            if x <= t[replicate, left] or x >= t[replicate, right]:
                end = left if x <= t[replicate, left] else right
                out[replicate, i] = (
                    level[replicate, end] + (x - t[replicate, end]) * slope[replicate, end]
                )
            else:
                h = t[replicate, right] - t[replicate, left]
                u = (x - t[replicate, left]) / h
                level_change = level[replicate, right] - level[replicate, left]
                cubic_term = (1.0 - u) * (h * slope[replicate, left] - level_change) - u * (
                    h * slope[replicate, right] - level_change
                )
                out[replicate, i] = (
                    level[replicate, left] + u * level_change + u * (1.0 - u) * cubic_term
                )
