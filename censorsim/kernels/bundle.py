"""The cutting planes of a proximal bundle method (Kiwiel 1990), which minimises a convex loss.

Each plane is a lower bound on the loss. It is stored as its gradient g and its gap a below the loss
at the centre, which is the best point so far. The step d that minimises the highest plane plus
|d|²/2t is −t Σλg, where the weights λ ≥ 0 sum to 1 and minimise t|Σλg|²/2 + Σλa. They are found by
an active-set method (Wolfe 1976).
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.kernels.dot_products import compute_dot_product
from censorsim.kernels.jit import Array, Ints, allocating, helper, routine

RIDGE = 1e-14  # Relative floor on a pivot. It admits a plane whose gradient is linearly dependent.


class Bundle(NamedTuple):
    """The cutting planes, their weights λ, and scratch arrays for the active-set method."""

    gradients: Array  # (plane, coefficient)
    gaps: Array  # (plane,): infinite where there is no plane yet
    weights: Array  # (plane,)
    gram: Array  # (plane, plane): the gradients' inner products
    # Scratch:
    active: Ints  # (plane,)
    cholesky_factor: Array  # (plane, plane)
    solutions: Array  # (2, plane)


@allocating
def allocate_bundle(coefficient_count: int) -> Bundle:
    """Allocate a bundle, which `restart` must initialise."""
    plane_count = 2 * coefficient_count + 6
    gradients = np.zeros((plane_count, coefficient_count))
    gaps = np.empty(plane_count)
    weights = np.empty(plane_count)
    gram = np.empty((plane_count, plane_count))
    cholesky_factor = np.empty((plane_count, plane_count))
    solutions = np.empty((2, plane_count))
    return Bundle(
        gradients, gaps, weights, gram, np.empty(plane_count, np.int64), cholesky_factor, solutions
    )


@routine
def add_plane(bundle: Bundle, gradient: Array, gap: float) -> None:
    """Add a plane, replacing the plane of zero weight that has the largest gap."""
    gradients, gaps, weights, gram = bundle[:4]
    slot, max_gap = 0, -1.0
    for k in range(len(gaps)):
        if weights[k] == 0 and gaps[k] > max_gap:
            slot, max_gap = k, gaps[k]
    gaps[slot] = max(gap, 0.0)
    for j in range(len(gradient)):
        gradients[slot, j] = gradient[j]
    for k in range(len(gaps)):
        gram[slot, k] = gram[k, slot] = compute_dot_product(gradients[k], gradient, len(gradient))


@routine
def restart(bundle: Bundle, gradient: Array) -> None:
    """Reset the bundle to the single plane that is tangent to the loss at the centre."""
    for k in range(len(bundle.gaps)):
        bundle.gaps[k], bundle.weights[k] = np.inf, 0.0
    add_plane(bundle, gradient, 0.0)
    bundle.weights[0] = 1.0


@helper
def move_centre(bundle: Bundle, step: Array, loss_change: float) -> None:
    """Update the gaps after the centre has moved by `step` and its loss by `loss_change`."""
    for k in range(len(bundle.gaps)):
        gap = (
            bundle.gaps[k] + loss_change - compute_dot_product(bundle.gradients[k], step, len(step))
        )
        bundle.gaps[k] = max(gap, 0.0)


@helper
def solve_unconstrained_weights(bundle: Bundle, active_count: int, t: float) -> None:
    """Set `solutions[0]` to the active planes' optimal weights without the constraint λ ≥ 0.

    The system is solved by Cholesky factorisation.
    """
    _, gaps, _, gram, active, cholesky_factor, solutions = bundle
    u, v, shift = solutions[0], solutions[1], np.inf
    # The weights sum to 1, so adding a constant to every inner product changes no solution.
    for r in range(active_count):
        shift = min(shift, gram[active[r], active[r]] + gaps[active[r]] / t)
    for r in range(active_count):
        row, k = cholesky_factor[r], active[r]
        for c in range(r):
            row[c] = (
                gram[k, active[c]] + shift - compute_dot_product(row, cholesky_factor[c], c)
            ) * cholesky_factor[c, c]
        diagonal = gram[k, k] + shift
        row[r] = 1 / math.sqrt(max(diagonal - compute_dot_product(row, row, r), RIDGE * diagonal))
        u[r] = (1 - compute_dot_product(row, u, r)) * row[r]
        v[r] = (gaps[k] / t - compute_dot_product(row, v, r)) * row[r]
    multiplier = (1 + compute_dot_product(u, v, active_count)) / compute_dot_product(
        u, u, active_count
    )
    for r in range(active_count):
        u[r] = multiplier * u[r] - v[r]
    for r in range(active_count - 1, -1, -1):
        u[r] *= cholesky_factor[r, r]
        for c in range(r):
            u[c] -= cholesky_factor[r, c] * u[r]


@helper
def update_plane_weights(bundle: Bundle, entering: int, t: float) -> None:
    """Move toward the unconstrained weights, deactivating each plane whose weight reaches zero."""
    weights, active = bundle.weights, bundle.active
    while True:
        active_count = 0
        for k in range(len(weights)):
            if weights[k] > 0 or k == entering:
                active[active_count], active_count = k, active_count + 1
        solve_unconstrained_weights(bundle, active_count, t)
        target, step_fraction, leaving, weight_sum = bundle.solutions[0], 1.0, -1, 0.0
        for r in range(active_count):
            weight = weights[active[r]]
            if target[r] < 0 and weight < step_fraction * (weight - target[r]):
                step_fraction, leaving = weight / (weight - target[r]), r
        for r in range(active_count):
            new_weight = weights[active[r]] + step_fraction * (target[r] - weights[active[r]])
            weights[active[r]] = 0.0 if r == leaving else max(new_weight, 0.0)
            weight_sum += weights[active[r]]
        for r in range(active_count):
            weights[active[r]] /= weight_sum
        if leaving < 0:
            return
        entering = -1


@routine
def compute_step(bundle: Bundle, t: float, step: Array) -> float:
    """Set `step` for the proximal parameter `t`, and return the predicted decrease in the loss."""
    gradients, gaps, weights = bundle[:3]
    entering, predicted_decrease, coefficient_count = -1, 0.0, len(step)
    for _ in range(2 * len(gaps)):
        update_plane_weights(bundle, entering, t)
        predicted_decrease = 0.0
        step[:] = 0.0
        for k in range(len(gaps)):
            if weights[k] > 0:
                predicted_decrease += weights[k] * gaps[k]
                for j in range(coefficient_count):
                    step[j] -= t * weights[k] * gradients[k, j]
        predicted_decrease += compute_dot_product(step, step, coefficient_count) / t
        entered, entering, min_decrease = entering, -1, 0.999 * predicted_decrease
        for k in range(len(gaps)):
            decrease = gaps[k] - compute_dot_product(gradients[k], step, coefficient_count)
            if weights[k] == 0 and decrease < min_decrease:
                entering, min_decrease = k, decrease
        if entering < 0 or entering == entered:
            break
    return predicted_decrease
