"""A generator of randomised quasi-random draws, for true values that are averages over rows.

Each draw of an expression takes the next dimension of a Kronecker sequence, whose point k is the
fractional part of k√p + u for a prime p and a uniform shift u. Each row then has exactly the
design's distribution, while a mean over the rows has far less error than with independent rows.
Generators with different seeds give independent means, whose spread measures that error.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from censorsim.data.arrays import Array
from censorsim.simulation.shared_draws import Generator

MAX_PRIME = 2000  # This gives 303 dimensions. Any further ones are pseudo-random.
MIN_PROBABILITY = 2.0**-53


@cache
def list_increments() -> list[float]:
    """Return the fractional part of the square root of each prime up to `MAX_PRIME`."""
    numbers = range(2, MAX_PRIME)
    primes = (p for p in numbers if all(p % d for d in range(2, math.isqrt(p) + 1)))
    return [math.sqrt(prime) % 1 for prime in primes]


class QuasiRandomGenerator(Generator):
    """Draws by inversion of quasi-random values. Methods that it inherits stay pseudo-random."""

    def __init__(self, *stream: int) -> None:
        super().__init__(np.random.SFC64(stream))
        self.compiled, self.cache, self.increments = False, None, iter(list_increments())

    def random(self, size: Any) -> Array:  # type: ignore[override]
        """Draw values in (0, 1). The last two axes of `size` are (replicate, row)."""
        shape = np.atleast_1d(size).tolist()
        values = np.empty((math.prod(shape[:-2]), math.prod(shape[-2:])))
        for dimension in values:
            if (increment := next(self.increments, None)) is None:
                dimension[:] = super().random(len(dimension))
            else:
                dimension[:] = np.arange(len(dimension)) * increment + super().random()
                dimension -= np.floor(dimension)
        return np.maximum(values, MIN_PROBABILITY, out=values).reshape(shape)

    def uniform(self, low: Any, high: Any, size: Any) -> Array:  # type: ignore[override]
        return low + (high - low) * self.random(size)

    def standard_normal(self, size: Any) -> Array:  # type: ignore[override]
        from scipy.special import ndtri

        return ndtri(self.random(size))

    def lognormal(self, mean: Any, sigma: Any, size: Any) -> Array:  # type: ignore[override]
        return np.exp(mean + sigma * self.standard_normal(size))

    def standard_exponential(self, size: Any) -> Array:  # type: ignore[override]
        return -np.log(self.random(size))

    def exponential(self, scale: Any, size: Any) -> Array:  # type: ignore[override]
        return scale * self.standard_exponential(size)

    def weibull(self, shape: Any, size: Any) -> Array:  # type: ignore[override]
        return self.standard_exponential(size) ** (1 / shape)

    def gumbel(self, loc: Any, scale: Any, size: Any) -> Array:  # type: ignore[override]
        return loc - scale * np.log(self.standard_exponential(size))

    def logistic(self, loc: Any, scale: Any, size: Any) -> Array:  # type: ignore[override]
        probability = self.random(size)
        return loc + scale * np.log(probability / (1 - probability))

    def binomial(self, trials: Any, p: Any, size: Any) -> Array:  # type: ignore[override]
        if np.any(trials != 1):
            return super().binomial(trials, p, size)
        return self.random(size) < p
