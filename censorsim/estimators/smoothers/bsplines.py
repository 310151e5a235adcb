"""Cubic B-spline bases for t scaled to [0, 1], with their roughness penalties."""

from dataclasses import dataclass

import numpy as np

from censorsim.components.models import choose_knot_count
from censorsim.data.arrays import Array
from censorsim.estimators.smoothers.matrices import BandedRows, Runs
from censorsim.kernels import smoother_rows

MIN_KNOT_GAP = 1e-5  # Closer knots would make the penalty matrix too ill-conditioned.
END_PENALTY = 1e4  # Relative to the largest diagonal entry of the penalty matrix.


@dataclass(frozen=True)
class SplineBasis:
    """The B-splines of one smooth term.

    Attributes:
        knots: As (replicate, knot), with three more on either side of [0, 1].
        roughness: P in the penalty λθ′Pθ, as (replicate, spline, spline).
        penalty_unit: The ratio of θ′Pθ to ∫f″² for a smooth curve.
    """

    knots: Array
    roughness: Array
    penalty_unit: float

    @classmethod
    def from_penalty(cls, knots: Array, roughness: Array, penalty_unit: float) -> "SplineBasis":
        """Make `roughness` positive definite, by a penalty on the first and last coefficients.

        That changes no fit. The model has the columns 1 and t too, which make those two redundant.
        """
        diagonal = np.einsum("rkk->rk", roughness)
        diagonal[:, [0, -1]] += END_PENALTY * diagonal.max(axis=1, keepdims=True)
        return cls(knots, roughness, penalty_unit)

    @property
    def line(self) -> Array:
        """The coefficients of the function t, as (replicate, spline)."""
        return (self.knots[:, 1:-3] + self.knots[:, 2:-2] + self.knots[:, 3:-1]) / 3

    def evaluate(self, t: Array) -> BandedRows:
        """Return the B-splines at `t`, (replicate, point)."""
        starts, values = np.empty(t.shape, np.int64), np.empty((*t.shape, 4))
        smoother_rows.evaluate_bsplines(self.knots, np.ascontiguousarray(t), starts, values)
        return BandedRows([Runs(starts, values)], self.roughness.shape[1])


def build_difference_basis(sorted_t: Array, knot_count: int | None) -> SplineBasis:
    """Return equally spaced B-splines that penalise Σ(Δ²θ)² (Eilers and Marx 1996)."""
    knot_count = knot_count or choose_knot_count(sorted_t.shape[1])
    knots = np.arange(-3, knot_count + 3) / (knot_count - 1)
    differences = np.diff(np.eye(knot_count + 2), 2, axis=0)
    roughness = np.tile(differences.T @ differences, (len(sorted_t), 1, 1))
    unit = (knot_count - 1.0) ** -3
    return SplineBasis.from_penalty(np.tile(knots, (len(sorted_t), 1)), roughness, unit)


def compute_quantile_knots(sorted_t: Array, knot_count: int) -> Array:
    """Return knots at quantiles of the distinct values, or at all of them if they are few."""
    (count, row_count), indices = sorted_t.shape, np.arange(knot_count)
    levels = indices / (knot_count - 1)
    knots = sorted_t[:, np.round(levels * (row_count - 1)).astype(int)]
    is_irregular = (np.diff(sorted_t) == 0).any(axis=1) | (row_count < knot_count)
    for index in np.flatnonzero(is_irregular):
        values = np.unique([0.0, *sorted_t[index], 1.0])
        if len(values) > knot_count:
            knots[index] = values[np.round(levels * (len(values) - 1)).astype(int)]
        else:  # Knots between the values do not change the fit.
            positions = np.linspace(0, knot_count - 1, len(values)).round()
            knots[index] = np.interp(indices, positions, values)
    offsets = MIN_KNOT_GAP * indices
    spaced = np.minimum(np.maximum.accumulate(knots - offsets, axis=1), 1 - offsets[-1]) + offsets
    return spaced.reshape(count, knot_count)


def build_curvature_basis(sorted_t: Array, knot_count: int | None) -> SplineBasis:
    """Return B-splines at quantiles of t that penalise ∫f″² (O'Sullivan 1986)."""
    inner = compute_quantile_knots(sorted_t, knot_count or choose_knot_count(sorted_t.shape[1]))
    gaps, steps = np.diff(inner), np.arange(1, 4)
    knots = np.hstack([-gaps[:, :1] * steps[::-1], inner, 1 + gaps[:, -1:] * steps])
    slopes = 3 * np.diff(np.eye(knots.shape[1] - 4), axis=0)
    slopes = slopes / (knots[:, 4:-1] - knots[:, 1:-4])[:, :, None]
    curvatures = 2 * np.diff(slopes, axis=1) / (knots[:, 4:-2] - knots[:, 2:-4])[:, :, None]
    # f″ is linear between the knots, so its square integrates to gap × (mean² + change²/12).
    means, changes = (curvatures[:, 1:] + curvatures[:, :-1]) / 2, np.diff(curvatures, axis=1)
    root = np.hstack([means, changes / np.sqrt(12)]) * np.sqrt(np.tile(gaps, 2))[:, :, None]
    return SplineBasis.from_penalty(knots, root.mT @ root, 1.0)
