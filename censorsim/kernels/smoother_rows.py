"""The banded rows (see `banded_rows.py`) of cubic B-splines and of Gaussian kernel smoothers.

With distances in bandwidths, exp(−(s − t)²/2) is proportional to ∫ φ(g − s) φ(g − t) dg, where
φ(d) = exp(−d²). The trapezoid rule on a grid of g gives that integral to rounding error, from the
`GAUSSIAN_WIDTH` nodes around each point. So the kernel matrix is ΦΦ′ for a banded Φ, and a
smoother is LΦ′W for a banded L. With d = g − s, further factors 2d and 4d² − 1 under the integral
give the kernel multiplied by t − s and by (t − s)².
"""

import math

from censorsim.kernels import simd
from censorsim.kernels.jit import Array, Ints, helper, kernel
from censorsim.kernels.simd import LANES, Vector, load, store

GAUSSIAN_WIDTH = 32
NODE_SPACING = 0.37  # In bandwidths. The rule's error and that of truncation are then about 1e-15.
MIN_LOCAL_VARIANCE = 1e-12  # In squared bandwidths. An isolated point gets no slope from rounding.


@kernel
def evaluate_bsplines(knots: Array, t: Array, starts: Ints, values: Array) -> None:
    """Evaluate the cubic B-splines on `knots` at `t` by de Boor's recurrence, for each replicate.

    The first and last three knots lie outside [0, 1]. Beyond that range the splines are linear.
    """
    for r in range(len(t)):
        for row in range(t.shape[1]):
            point = min(max(t[r, row], 0.0), 1.0)
            low, high = 3, knots.shape[1] - 4
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[r, middle] <= point else (low, middle)
            starts[r, row], values[r, row, 0] = low - 3, 1.0
            for degree in range(1, 4):
                # The last step is linear in the point, with a third of the splines' derivative.
                x, carry = point + 3.0 * (t[r, row] - point) * (degree == 3), 0.0
                for k in range(degree):
                    left, right = knots[r, low + 1 + k - degree], knots[r, low + 1 + k]
                    ratio = values[r, row, k] / (right - left)
                    values[r, row, k], carry = carry + (right - x) * ratio, (x - left) * ratio
                values[r, row, degree] = carry


@helper
def compute_node_distances(position: float, node_indices: Array, k: int) -> Vector:
    """Return d for nodes `k` to `k + 7` of the run of a point at `position`, in node spacings."""
    first = math.floor(position) - position - (GAUSSIAN_WIDTH // 2 - 1)
    return (load(node_indices, (k,)) + first) * NODE_SPACING


@kernel
def evaluate_gaussians(positions: Array, node_indices: Array, values: Array) -> None:
    """Set `values` to the runs of Φ. A run starts at the floor of its point's position.

    `positions` is (replicate, row), in node spacings, and `node_indices` is 0, 1, ….
    """
    for r in range(len(positions)):
        for row in range(positions.shape[1]):
            for k in range(0, GAUSSIAN_WIDTH, LANES):
                distance = compute_node_distances(positions[r, row], node_indices, k)
                store(values, (r, row, k), simd.compute_exp(-1.0 * distance * distance))


@kernel
def compute_local_rows(
    positions: Array, node_indices: Array, gaussians: Array, masses: Array, degree: int, out: Array
) -> None:
    """Set `out` to the runs of L for a local polynomial of `degree` 0 or 1.

    `gaussians` is the result of `evaluate_gaussians`, and `masses` is Φ′w for the fitted rows.
    """
    for r in range(len(positions)):
        for row in range(positions.shape[1]):
            position = positions[r, row]
            sums = first_moments = second_moments = simd.broadcast(0.0)
            for k in range(0, GAUSSIAN_WIDTH, LANES):
                offset = 2.0 * compute_node_distances(position, node_indices, k)
                mass = load(gaussians, (r, row, k)) * load(masses, (r, int(position) + k))
                sums, first_moments = sums + mass, first_moments + mass * offset
                second_moments += mass * (offset * offset - 1.0)
            inverse = 1.0 / simd.sum_lanes(sums)
            mean = simd.sum_lanes(first_moments) * inverse
            variance = simd.sum_lanes(second_moments) * inverse - mean * mean
            slope = degree * mean / max(variance, MIN_LOCAL_VARIANCE)
            for k in range(0, GAUSSIAN_WIDTH, LANES):
                offset = 2.0 * compute_node_distances(position, node_indices, k)
                factor = (1.0 - slope * (offset - mean)) * inverse
                store(out, (r, row, k), load(gaussians, (r, row, k)) * factor)
