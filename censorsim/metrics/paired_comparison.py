"""Paired t tests of which estimator has the lower error."""

from collections.abc import Mapping

import numpy as np

from censorsim.metrics.statistics import Z
from censorsim.storage.columns import Array


class PairedComparison:
    """Accumulates the sums that test the mean difference between any two estimators."""

    def __init__(self, scenario_count: int, estimator_count: int) -> None:
        # For the values a and b of each pair of estimators: the count, Σa, Σa² and Σab.
        self.sums = np.zeros((4, scenario_count, estimator_count, estimator_count))

    def add(self, values_by_estimator: Mapping[int, Array], window_size: int) -> None:
        """Add one window of (scenario, replicate) values, which may be short. NaN is ignored."""
        values = np.full((self.sums.shape[1], len(values_by_estimator), window_size), np.nan)
        for index, series in enumerate(values_by_estimator.values()):
            values[:, index, : series.shape[1]] = series
        is_valid = ~np.isnan(values)
        values[~is_valid] = 0
        weights = is_valid.astype(float)
        factors = (weights, weights), (values, weights), (values**2, weights), (values, values)
        sums = [np.vecdot(left[:, :, None], right[:, None]) for left, right in factors]
        indices = np.array(list(values_by_estimator))
        self.sums[:, :, indices[:, None], indices] += sums

    def test_pairs(self) -> Array:
        """Return whether, at [scenario, a, b], a's mean is below b's at the two-sided 5% level."""
        count, total, squares, products = self.sums
        mean = (total - total.mT) / count
        variance = (squares + squares.mT - 2 * products - count * mean**2) / (count - 1)
        # The quantile of Student's t, expanded in 1/(count − 1).
        critical = Z + 2.4 / (count - 1) + 8.4 / (count - 1) ** 2
        return mean + 1e-9 * total / count < -critical * np.sqrt(np.maximum(variance, 0) / count)
