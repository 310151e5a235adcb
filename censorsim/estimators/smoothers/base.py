"""The interface between the corrections and a model with smooth terms, Xβ + Σ fⱼ(tⱼ).

Such a model's record names two things. Its function returns a `Fitter`, as for any model. That
fitter normalises the weights to mean 1, takes and returns λ as `tuning`, and sets `Fit.f`, `Fit.df`
and `Fit.operator`. Its `smoother` is a class that implements `Smoother`.

λ is (replicate,) for one term and (replicate, term) for several. It may be a bandwidth.
"""

from typing import Any, Protocol

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.sample import Sample


class Smoother(Protocol):
    """The parts of a weighted linear smoother that a likelihood's iterations need.

    The constructor takes the model's settings and the sample. In each method, `indices` selects
    replicates of that sample in ascending order, and the other arrays hold only those replicates.

    Attributes:
        initial_penalty: The value of λ at which the iterations start.
        selects_penalty: Whether λ is selected from the data, or stays at `initial_penalty`.
    """

    initial_penalty: float | Array
    selects_penalty: bool

    def smooth(
        self, indices: Array, weights: Array, penalty: Array, *responses: Array
    ) -> list[Array]:
        """Return the fitted values of each response. `weights` are positive and not normalised."""

    def compute_df(self, indices: Array, penalty: Array) -> Array:
        """Return the trace of the hat matrix under equal weights."""

    def select_penalty(
        self, indices: Array, response: Array, imputed_variance: Array, previous_penalty: Array
    ) -> Array:
        """Return λ for `response` under equal weights. It is called only if `selects_penalty`.

        Args:
            indices: The replicates.
            response: As (replicate, row).
            imputed_variance: The sum of squares that imputation removed from each response.
            previous_penalty: The last result, near which the search may start, or NaN.
        """


def create_smoother(estimator: Estimator, data: Sample) -> Smoother:
    """Construct the smoother that the estimator's model names."""
    return estimator.model.load_smoother()(estimator.model_settings, data)


def expand_tuning(tuning: Array) -> Array:
    """Return each replicate's λ as (replicate, term)."""
    return tuning[:, None] if tuning.ndim == 1 else tuning


def get_fixed_tuning(settings: Any, data: Sample) -> Array | None:
    """Return the numbers in `settings.smoothing` as (replicate, term), or None for a rule."""
    if isinstance(settings.smoothing, str):
        return None
    return np.full((len(data.z), len(data.smooth_names)), settings.smoothing)


def rescale_tuning(
    estimator: Estimator, tuning: Array, factor: float, divisors: Array | float
) -> Array:
    """Return the λ that gives the same fit after the weights are scaled by `factor`/`divisors`.

    `divisors` is (replicate,). A bandwidth does not change.
    """
    return tuning if estimator.model.has_bandwidth else (tuning.T * factor / divisors).T
