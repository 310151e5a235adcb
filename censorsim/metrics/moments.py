"""Means and central moments that are accumulated window by window, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from censorsim.storage.columns import Array


@dataclass(frozen=True)
class Moments:
    """The moments of several series. Adding two instances pools their samples."""

    count: Array
    mean: Array
    sums: tuple[Array, ...]  # Σ(x − mean)², optionally followed by the third and fourth powers.

    @classmethod
    def from_values(cls, values: Array, higher: bool = False) -> "Moments":
        """Compute moments along the last axis, ignoring NaN. `higher` adds orders 3 and 4."""
        count, total = np.full(values.shape[:-1], float(values.shape[-1])), values.sum(axis=-1)
        is_missing = np.isnan(values) if np.isnan(total).any() else None
        if is_missing is not None:
            count -= np.count_nonzero(is_missing, axis=-1)
            total = np.where(is_missing, 0.0, values).sum(axis=-1)
        mean = total / np.maximum(count, 1)
        deviations = values - mean[..., None]
        if is_missing is not None:
            deviations[is_missing] = 0.0
        m2 = np.vecdot(deviations, deviations)
        if not higher:
            return cls(count, mean, (m2,))
        squares = deviations * deviations
        return cls(count, mean, (m2, np.vecdot(squares, deviations), np.vecdot(squares, squares)))

    def compute_paired(self, values: Array, reference: Array) -> "Moments":
        """Return the moments of `values`, `reference` and their difference, on a new first axis.

        Only complete pairs are used. `self` must hold the moments of `values`. If it has orders 3
        and 4, so has the result, and the moments of the sum follow those of the difference.
        """
        if len(self.sums) > 1:
            return self.compute_paired_higher(values, reference)
        if values is reference:
            zero = np.zeros_like(self.mean)
            mean, squares = (np.stack([x, x, zero]) for x in (self.mean, self.sums[0]))
            return Moments(np.stack([self.count] * 3), mean, (squares,))
        difference_moments = Moments.from_values(difference := values - reference)
        if (difference_moments.count < values.shape[-1]).any():
            stacked = np.stack([values, reference, difference])
            return Moments.from_values(np.where(np.isnan(difference), np.nan, stacked))
        parts = self, Moments.from_values(reference), difference_moments
        fields = [(part.count, part.mean, part.sums[0]) for part in parts]
        count, mean, squares = np.stack(fields, axis=1)
        return Moments(count, mean, (squares,))

    def compute_paired_higher(self, values: Array, reference: Array) -> "Moments":
        """Return the result of `compute_paired` with orders 3 and 4."""
        if values is reference:
            scales = np.array([1.0, 1.0, 0.0, 2.0])[:, None]
            sums = tuple(total * scales**order for order, total in enumerate(self.sums, start=2))
            return Moments(np.stack([self.count] * 4), self.mean * scales, sums)
        difference, total = values - reference, values + reference
        if (is_missing := np.isnan(difference)).any():
            stacked = np.where(is_missing, np.nan, [values, reference, difference, total])
            return Moments.from_values(stacked, higher=True)
        parts = self, *(Moments.from_values(x, higher=True) for x in (reference, difference, total))
        fields = np.stack([(part.count, part.mean, *part.sums) for part in parts], axis=1)
        return Moments(fields[0], fields[1], tuple(fields[2:]))

    def iter_sums_about(self, centre: Array) -> Iterator[Array]:
        """Yield Σ(x − centre)ᵏ for each order k in `sums`, by the binomial expansion."""
        d, n, (m2, *higher) = self.mean - centre, self.count, self.sums
        yield m2 + n * d**2
        if higher:
            m3, m4 = higher
            yield m3 + 3 * d * m2 + n * d**3
            yield m4 + 4 * d * m3 + 6 * d**2 * m2 + n * d**4

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / np.maximum(count, 1))
        # The length of a one-sided interval is infinite, and the update above would give NaN.
        mean = np.where(np.isinf(self.mean), self.mean + other.mean, mean)
        sums = map(np.add, self.iter_sums_about(mean), other.iter_sums_about(mean))
        return Moments(count, mean, tuple(sums))

    @property
    def value(self) -> Array:
        """The mean, or NaN for an empty series."""
        return np.where(self.count > 0, self.mean, np.nan)

    @property
    def variance(self) -> Array:
        """The sample variance, with the denominator count − 1."""
        return np.where(self.count > 1, self.sums[0] / (self.count - 1), np.nan)

    @property
    def mcse(self) -> Array:
        """The Monte Carlo standard error of the mean."""
        return np.sqrt(self.variance / self.count)

    @property
    def skewness(self) -> Array:
        """The third standardised moment, without a bias correction."""
        m2, m3, _ = self.sums
        return m3 * np.sqrt(self.count) / m2**1.5

    @property
    def kurtosis(self) -> Array:
        """The fourth standardised moment: 3 for a normal distribution, and 1 for a constant."""
        m2, _, m4 = self.sums
        return np.where(m2 > 0, self.count * m4 / m2**2, 1.0)
