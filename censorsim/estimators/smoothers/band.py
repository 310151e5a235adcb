"""The standard error of a spline's curve, for a pointwise band that allows for smoothing bias.

Averaged along the curve, the smoother's posterior variance is the sampling variance plus the
squared bias (Nychka 1988). That average is σ²·df/n if λ is known. Selecting λ counts as one more
degree of freedom, and a fit counts as having at least `MIN_CURVE_DF`, since a weak curve is often
smoothed to a straight line.
"""

from dataclasses import dataclass

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators.kaplan_meier import compute_sort_order
from censorsim.estimators.smoothers.adjustments import compute_band_inflation, estimate_band_scale
from censorsim.estimators.smoothers.kalman_filter import KalmanFilter, SmoothedBasis


@dataclass(frozen=True)
class Band:
    """Computes the SE of a fitted spline's curve on demand, with the covariates at their means."""

    t: Array  # Scaled to [0, 1].
    x: Array
    weights: Array
    penalty: Array
    residual: Array
    one_minus_leverage: Array
    smoothed: SmoothedBasis
    r_inverse: Array  # The smoothed columns are [1, t, X] times this matrix.

    def compute_posterior_variance(self, new_t: Array | None = None) -> Array:
        """Return the curve's posterior variance for σ² = 1 at the rows, followed by `new_t`."""
        t, weights, smoothed, r_inverse = self.t, self.weights, self.smoothed, self.r_inverse
        x = self.x - self.x.mean(axis=2, keepdims=True)
        if new_t is not None:  # The new points are appended as rows of zero weight.
            t, padding = np.concatenate([t, new_t], axis=1), [(0, 0), (0, 0), (0, new_t.shape[1])]
            x, weights = np.pad(x, padding), np.pad(weights, padding[1:])
            kalman_filter = KalmanFilter.from_rows(t, weights, compute_sort_order(t), self.penalty)
            columns = np.hstack([np.ones_like(t)[:, None], t[:, None], x])
            whitened = kalman_filter.factorize_whitened(columns)
            smoothed, r_inverse = kalman_filter.smooth_basis(whitened)[0], whitened.r_inverse
        # The coefficients' uncertainty enters through the smoother's residuals of their columns.
        effects = smoothed.residual - r_inverse[:, 2:].mT @ x
        variance = smoothed.variance + np.einsum("bjr,bjr->br", effects, effects)
        if not weights.all():  # The filter omits the noise before the first row of positive weight.
            distance = np.where(weights > 0, t, np.inf).min(axis=1, keepdims=True) - t
            variance += np.maximum(distance, 0.0) ** 3 / (3 * self.penalty[:, None])
        return variance

    def __call__(self, new_t: Array | None = None) -> Array:
        """Return the SE at `new_t`, (replicate, point) on the scale of `t`, or at the rows."""
        _, covariate_count, row_count = self.x.shape
        sigma2 = estimate_band_scale(self.weights, self.residual, self.one_minus_leverage)
        model_df = row_count - self.one_minus_leverage.sum(axis=1)
        sigma2 *= compute_band_inflation(np.maximum(model_df - covariate_count, 2.0))
        se = np.sqrt(self.compute_posterior_variance(new_t) * sigma2[:, None])
        return se if new_t is None else se[:, row_count:]
