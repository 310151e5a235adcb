"""The standard error distributions of the likelihood estimators."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.kernels import log_densities


class ErrorDistribution(NamedTuple):
    """An error distribution with location 0 and scale 1.

    Attributes:
        kernel_code: Its identifier in `kernels/log_densities.py`.
        mean: Its mean.
        sd: Its standard deviation.
        information: An uncensored row's Fisher information on the location.
        compute_missing_variance: From a censored row's score and weight, computes the conditional
            variance of the score that the row would have had without censoring.
        compute_mean_excess: Computes E[error − u | error > u].
        compute_survival: Computes P(error > u).
    """

    kernel_code: int
    mean: float
    sd: float
    information: float
    compute_missing_variance: Callable[[Array, Array], Array | float]
    compute_mean_excess: Callable[[Array], Array]
    compute_survival: Callable[[Array], Array]


def compute_normal_survival(u: Array) -> Array:
    """Return the standard normal distribution's probability above `u`."""
    from scipy.special import ndtr

    return ndtr(-u)


def compute_normal_excess(u: Array) -> Array:
    """Return the standard normal distribution's mean excess beyond `u`."""
    from scipy.special import erfcx

    return math.sqrt(2 / math.pi) / erfcx(u / math.sqrt(2)) - u


def compute_extreme_value_excess(u: Array) -> Array:
    """Return the minimum extreme-value distribution's mean excess beyond `u`."""
    from scipy.special import exp1

    hazard = np.exp(np.minimum(u, 6.0))  # For larger u, exp(hazard) overflows.
    return np.exp(hazard) * exp1(hazard)


def compute_logistic_excess(u: Array) -> Array:
    """Return the standard logistic distribution's mean excess beyond `u`."""
    return np.logaddexp(0.0, -u) * (1 + np.exp(u))


NORMAL = ErrorDistribution(
    kernel_code=log_densities.NORMAL,
    mean=0.0,
    sd=1.0,
    information=1.0,
    compute_missing_variance=lambda score, weight: 1 - weight,
    compute_mean_excess=compute_normal_excess,
    compute_survival=compute_normal_survival,
)
EXTREME_VALUE = ErrorDistribution(
    kernel_code=log_densities.EXTREME_VALUE,
    mean=-np.euler_gamma,
    sd=math.pi / 6**0.5,
    information=1.0,
    compute_missing_variance=lambda score, weight: 1.0,
    compute_mean_excess=compute_extreme_value_excess,
    compute_survival=lambda u: np.exp(-np.exp(u)),
)
LOGISTIC = ErrorDistribution(
    kernel_code=log_densities.LOGISTIC,
    mean=0.0,
    sd=math.pi / 3**0.5,
    information=1 / 3,
    compute_missing_variance=lambda score, weight: (1 - score) ** 2 / 3,
    compute_mean_excess=compute_logistic_excess,
    compute_survival=lambda u: 1 / (1 + np.exp(u)),
)
# By `Correction.error_distribution`.
DISTRIBUTIONS = {"normal": NORMAL, "extreme-value": EXTREME_VALUE, "logistic": LOGISTIC}
