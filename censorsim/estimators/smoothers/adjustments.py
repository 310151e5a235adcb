"""Adjustments to the standard errors and the band of any smoother."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from censorsim.data.arrays import Array

MIN_RESIDUAL_DF = 0.6  # As a proportion of the rows.
MIN_CURVE_DF = 5.0


def compute_interpolation_factor(one_minus_leverage: Array) -> Array:
    """Return the factor for the variances of each replicate, which is 1 for an ordinary fit.

    A rule nearly interpolates when the residuals are small by chance, so they then understate the
    noise. The factor grows as the residual degrees of freedom fall below `MIN_RESIDUAL_DF`.
    """
    return np.maximum(MIN_RESIDUAL_DF / one_minus_leverage.mean(axis=1), 1.0)


def estimate_band_scale(weights: Array, residual: Array, one_minus_leverage: Array) -> Array:
    """Return the factor σ² on a weighted smoother's posterior variance, for each replicate."""
    scores = weights * residual
    variance = np.vecdot(scores, scores) / np.vecdot(weights, one_minus_leverage)
    return variance * compute_interpolation_factor(one_minus_leverage)


def compute_band_inflation(curve_df: Array) -> Array:
    """Return the factor on a curve's variance for the selection of its λ. See `band.py`."""
    return (np.maximum(curve_df, MIN_CURVE_DF) + 1) / curve_df


@dataclass(frozen=True)
class WidenedBand:
    """A smoother's band with an independent error in its level, as (replicate, 1)."""

    band: Callable[[Array | None], Array]
    level_error: Array

    def __call__(self, new_t: Array | None = None) -> Array:
        se = self.band(new_t)
        return np.hypot(se, self.level_error if se.ndim == 2 else self.level_error[:, None])


@dataclass(frozen=True)
class ScaledBand:
    """A smoother's band multiplied by `factor`, which has the shape of t with one row."""

    band: Callable[[Array | None], Array]
    factor: Array

    def __call__(self, new_t: Array | None = None) -> Array:
        return self.band(new_t) * self.factor
