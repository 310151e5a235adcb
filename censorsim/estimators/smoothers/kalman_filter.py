"""The Kalman filter and smoother that compute the spline and its band.

V is the covariance matrix of the response in the spline's state-space model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.fit import Operator
from censorsim.estimators.linear import Basis, expand_operator
from censorsim.kernels import kalman


class SmoothedBasis(NamedTuple):
    """The smoother's results that a band needs."""

    residual: Array  # (replicate, column, row): each whitened column less its smooth
    variance: Array  # (replicate, row): of the curve, given those columns' coefficients


@dataclass(frozen=True)
class KalmanFilter:
    """The part of the Kalman filter that depends on λ but not on the response."""

    steps: Array  # (replicate, row, 7): the kernel's coefficients for each update
    order: Array  # (replicate, rank): the row indices by ascending t
    precision: Array  # (replicate, row): of each innovation

    @classmethod
    def from_rows(cls, t: Array, weights: Array, order: Array, penalty: Array) -> "KalmanFilter":
        """Run the covariance recursion, with one `penalty` for each replicate."""
        steps, precision = np.empty((*t.shape, 7)), np.empty(t.shape)
        kalman.filter_covariances(t, weights, order, penalty, steps, precision)
        return cls(steps, order, precision)

    def filter_forward(self, columns: Array) -> tuple[Array, Array]:
        """Return the innovations of `columns`, and the predicted slopes for a single column."""
        innovations, slopes = np.empty(columns.shape), np.empty(self.order.shape)
        kalman.compute_innovations(self.steps, self.order, columns, innovations, slopes)
        return innovations, slopes

    def smooth_backward(self, innovations: Array) -> Array:
        """Return V⁻¹ × each column, and the corrections to its predicted levels and slopes."""
        result = np.empty((3, *innovations.shape))
        kalman.smooth_backward(self.steps, self.order, self.precision, innovations, result)
        return result

    def smooth(self, y: Array) -> tuple[Array, Array]:
        """Return the posterior means of the curve and of its slope at each row."""
        innovations, slopes = self.filter_forward(y[:, None])
        level_correction, slope_correction = self.smooth_backward(innovations)[1:, :, 0]
        return y - innovations[:, 0] + level_correction, slopes + slope_correction

    def factorize_whitened(self, columns: Array) -> Basis:
        """Return the basis of the columns' innovations, weighted by their precision."""
        return Basis.from_columns(self.filter_forward(columns)[0], self.precision)

    def smooth_basis(self, whitened: Basis) -> tuple[SmoothedBasis, Array, Array]:
        """Smooth the result of `factorize_whitened`.

        Returns:
            The smoothed basis; the matrix that maps a response to the columns' coefficients; and
            the diagonal of V⁻¹ with the columns projected out, which is weight × (1 − leverage).
        """
        solved, level_correction, _ = self.smooth_backward(whitened.q)
        inverse_diagonal, variance = np.empty((2, *self.order.shape))
        kalman.compute_diagonals(self.steps, self.order, self.precision, inverse_diagonal, variance)
        unit_weights = np.ones((1, variance.shape[1]))
        matrix, squares = expand_operator(Operator(whitened.r_inverse, solved, unit_weights))
        smoothed = SmoothedBasis(whitened.q - level_correction, variance)
        return smoothed, matrix, inverse_diagonal - squares
