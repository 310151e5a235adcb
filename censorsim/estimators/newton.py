"""Newton's method for the likelihood of z = location + scale × error under right censoring."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array, take_replicates
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.error_distributions import ErrorDistribution
from censorsim.kernels import newton

TOLERANCE = 1e-4  # On the last step's length. The remaining error is about its square.
MAX_RESIDUAL_STEPS = 100
# Takes replicate indices and those replicates' weights, working response and z. Returns the
# weighted fits of the working response and of z.
WeightedFitFunction = Callable[[Array, Array, Array, Array], Sequence[Array]]


def get_event_weights(data: Sample) -> Array:
    """Return the event indicator as 0.0 or 1.0, which is cached on the sample."""
    return data.get_or_compute("event as float", lambda: data.event.astype(float))


class NewtonState(NamedTuple):
    """The current parameters, and the quadratic approximation of the log-likelihood there."""

    location: Array  # (replicate, row)
    scale: Array  # (replicate,)
    weights: Array  # (replicate, row)
    working: Array  # (replicate, row): the working response, location + scale × score/weight
    value: Array  # (replicate,): the log-likelihood without its term in log(scale)

    def compute_scores(self, indices: Array | slice = slice(None)) -> Array:
        """Return each row's score for location/scale, in the replicates at `indices`."""
        working_residual = self.working[indices] - self.location[indices]
        return self.weights[indices] * working_residual / self.scale[indices, None]


def fit_weighted_mean(_: Array, weights: Array, *responses: Array) -> list[Array]:
    """Return each response's weighted mean at every row, which needs no kernel to be compiled."""
    means = (np.vecdot(weights, response) / weights.sum(axis=1) for response in responses)
    return [np.repeat(mean[:, None], weights.shape[1], axis=1) for mean in means]


class NewtonSolver:
    """Newton solver for the censored log-likelihood. It updates `state` in place.

    Attributes:
        step_counts: The number of steps that each replicate has taken.
        converged: Whether each replicate's last step was within the tolerance, as 0 or 1.
        diverged: Whether each replicate's likelihood has been found to have no finite maximum.
        allows_negative_weights: Whether the model can be fitted with some negative weights.
    """

    allows_negative_weights = True

    def __init__(
        self, distribution: ErrorDistribution, data: Sample, location: Array, scale: Array
    ) -> None:
        count, row_count = data.z.shape
        self.distribution = distribution
        weights, working = np.empty((2, count, row_count))
        self.state = NewtonState(location, scale, weights, working, np.empty(count))
        self.step_counts, self.converged = np.zeros(count), np.zeros(count)
        self.diverged = np.zeros(count, bool)
        # A smaller scale is converging to zero, or is only the rounding error of z.
        self.min_scale = np.maximum(1e-11 * scale, 1e-14 * np.abs(location[:, 0]))
        self.initialize_state(data)

    def initialize_state(self, data: Sample) -> None:
        """Read the response of `data`, and complete `state` at its initial parameters."""
        self.z, self.event = data.z, get_event_weights(data)
        self.event_counts = data.response.event_counts.astype(float)
        self.is_uncensored = self.event_counts == data.z.shape[1]
        code = self.distribution.kernel_code
        newton.initialize_state(code, self.z, self.event, tuple(self.state))

    @classmethod
    def from_mean(
        cls, distribution: ErrorDistribution, data: Sample, mean: Array
    ) -> "NewtonSolver":
        """Start at an estimated `mean`, with a scale that leaves no row far out in the tail."""
        residual = data.z - mean
        sd = np.sqrt(np.vecdot(residual, residual) / data.response.event_counts)
        scale = np.maximum(sd / distribution.sd, residual.max(axis=1) / 5)
        location = np.subtract(mean, distribution.mean * scale[:, None], out=residual)
        return cls(distribution, data, location, scale)

    @classmethod
    def fit_residuals(
        cls, distribution: ErrorDistribution, residual: Array, event: Array
    ) -> "NewtonSolver":
        """Return a solver at the maximum for censored residuals with one location and one scale."""
        ones = np.ones((len(event), 1, event.shape[1]))
        data = Sample(("intercept",), ones, None, Response(residual, event))
        mean = ones[:, 0] * residual.mean(axis=1, keepdims=True)
        solver = cls.from_mean(distribution, data, mean)
        solver.maximize_likelihood(fit_weighted_mean, np.arange(len(event)), MAX_RESIDUAL_STEPS)
        return solver

    def maximize_likelihood(
        self,
        fit_weighted: WeightedFitFunction,
        indices: Array,
        max_steps: int,
        model_df: Array | float = 0.0,
        tolerance: float = TOLERANCE,
    ) -> None:
        """Take Newton steps until each replicate converges, diverges or reaches `max_steps`.

        Args:
            fit_weighted: Fits the model for the location.
            indices: The replicates to update, in ascending order.
            max_steps: The limit on a replicate's steps, including those of earlier calls.
            model_df: Subtracted from the event count when the scale is estimated.
            tolerance: A replicate has converged when its step is shorter than this.
        """
        self.converged[indices] = 0
        while True:
            indices = indices[~self.diverged[indices] & (self.step_counts[indices] < max_steps)]
            if not len(indices):
                return
            arrays = self.state.weights, self.state.working, self.z
            fits = fit_weighted(indices, *(take_replicates(array, indices) for array in arrays))
            step_lengths = self.advance(indices, fits, model_df)
            self.step_counts[indices] += 1
            self.update_status(indices, step_lengths, tolerance)
            indices = indices[step_lengths >= tolerance]

    def advance(self, indices: Array, fits: Sequence[Array], model_df: Array | float) -> Array:
        """Take one step for the replicates at `indices`, and return the steps' lengths."""
        residual_df = np.maximum(self.event_counts - model_df, 1.0)
        problem = self.distribution.kernel_code, self.z, self.event, residual_df
        (working_fit, z_fit), step_lengths = fits, np.empty(len(indices))
        newton.advance_replicates(
            *problem, indices, working_fit, z_fit, tuple(self.state), step_lengths
        )
        return step_lengths

    def compute_missing_variance(self, indices: Array) -> Array:
        """Return the total variance of the scores that censoring hides, for each of `indices`."""
        scores, weights = self.state.compute_scores(indices), self.state.weights[indices]
        variance = self.distribution.compute_missing_variance(scores, weights)
        return ((1 - self.event[indices]) * variance).sum(axis=1)

    def maximize_linear_likelihood(self, x: Array, indices: Array, max_steps: int) -> None:
        """Run `maximize_likelihood` for least squares on `x` in one kernel call, from step 0."""
        step_lengths, limits = np.empty(len(indices)), (max_steps, TOLERANCE, self.min_scale)
        self.run_linear_kernel(x, indices, limits, step_lengths)
        self.update_status(indices, step_lengths, TOLERANCE)

    def run_linear_kernel(
        self, x: Array, indices: Array, limits: tuple, step_lengths: Array
    ) -> None:
        """Call the kernel of `maximize_linear_likelihood`, which fills `step_lengths`."""
        problem = self.distribution.kernel_code, self.z, self.event, self.event_counts
        outputs = tuple(self.state), self.step_counts, step_lengths
        newton.maximize_linear_likelihood(*problem, indices, x, limits, *outputs)

    def update_status(self, indices: Array, step_lengths: Array, tolerance: float) -> None:
        """Set `diverged` and `converged` at `indices`, from the lengths of the last steps."""
        has_positive_scale = self.state.scale[indices] > self.min_scale[indices]
        self.diverged[indices] = np.isnan(step_lengths) | ~has_positive_scale
        self.converged[indices] = step_lengths < tolerance

    def build_extras(self) -> dict[str, Array]:
        """Return the scale, the log-likelihood and the convergence status, for `Fit.extras`."""
        return {
            "scale": self.state.scale,
            "loglik": self.state.value - self.event_counts * np.log(self.state.scale),
            "iterations": self.step_counts,
            "converged": self.converged,
        }
