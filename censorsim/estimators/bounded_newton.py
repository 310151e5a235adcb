"""Newton's method for a likelihood with left or interval censoring, delayed entry or weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.error_distributions import ErrorDistribution
from censorsim.estimators.newton import NewtonSolver
from censorsim.kernels import bounded_likelihood
from censorsim.kernels.jit import allocate_aligned
from censorsim.kernels.simd import LANES


class BoundedState(NamedTuple):
    """The derivatives that `NewtonState` lacks, multiplied by the frequency weights.

    c is the relative change in 1/scale.
    """

    pseudo_z: Array  # (replicate, row): an exact value with the same coupling of location and c
    curvatures: Array  # (replicate, row): `NewtonState.weights` before they are bounded below
    scale_scores: Array  # (replicate, row): the scores for c
    scale_curvature: Array  # (replicate,): the information on c at fixed locations


def build_problem(response: Response) -> tuple[Array, ...]:
    """Return the `problem` of `kernels/bounded_likelihood.py`."""
    absent = np.empty((len(response.z), 0))
    lower, upper, exact, entry = response.z, absent, response.event, response.entry
    if response.kind != ResponseKind.RIGHT_CENSORED:
        lower, upper = response.get_bounds()
        exact = lower == upper
        lower = lower if entry is None else np.maximum(lower, entry)
    frequencies = np.ones(lower.shape) if response.weights is None else response.weights
    return lower, upper, exact.astype(float), absent if entry is None else entry, frequencies


class BoundedSolver(NewtonSolver):
    """A `NewtonSolver` for any kind of response. Its `z` holds `BoundedState.pseudo_z`.

    Attributes:
        estimates_scale: Whether the scale is estimated, or keeps its initial value.
    """

    estimates_scale = True

    def initialize_state(self, data: Sample) -> None:
        self.problem = _, _, self.event, _, self.frequencies = build_problem(data.response)
        self.event_counts = np.vecdot(self.frequencies, self.event)
        self.max_model_df = np.maximum(data.response.event_totals - 1.0, 0.0)
        self.is_uncensored = np.zeros(len(self.event), bool)
        self.z, *rows = np.empty((3, *self.event.shape))
        self.derivatives = BoundedState(self.z, rows[0], rows[1], np.empty(len(self.z)))
        self.kernel_state = (*self.state, *self.derivatives)
        padded_count = -(-self.z.shape[1] // LANES) * LANES
        self.scratch = allocate_aligned(bounded_likelihood.TERM_COUNT + 2, padded_count)
        code = self.distribution.kernel_code
        bounded_likelihood.initialize_state(code, self.problem, self.kernel_state, self.scratch)

    @classmethod
    def from_solver(cls, solver: NewtonSolver, data: Sample) -> "BoundedSolver":
        """Return a solver with the derivatives at the parameters that `solver` has reached."""
        if isinstance(solver, cls):
            return solver
        return cls(solver.distribution, data, solver.state.location, solver.state.scale)

    def get_kernel_arguments(self, model_df: Array | float) -> tuple[int, tuple, tuple]:
        """Return the `distribution`, `problem` and `settings` of the kernels."""
        counts = self.event_counts, np.minimum(model_df, self.max_model_df)
        settings = *counts, self.estimates_scale, self.allows_negative_weights
        return self.distribution.kernel_code, self.problem, settings

    def advance(self, indices: Array, fits: Sequence[Array], model_df: Array | float) -> Array:
        step_lengths = np.empty(len(indices))
        outputs = self.kernel_state, self.scratch, step_lengths
        bounded_likelihood.advance_replicates(
            *self.get_kernel_arguments(model_df), indices, fits[0], fits[1], *outputs
        )
        return step_lengths

    def run_linear_kernel(
        self, x: Array, indices: Array, limits: tuple, step_lengths: Array
    ) -> None:
        code, problem, settings = self.get_kernel_arguments(0.0)
        outputs = self.kernel_state, self.scratch, self.step_counts, step_lengths
        bounded_likelihood.maximize_linear_likelihood(
            code, problem, settings, indices, x, limits, *outputs
        )

    def compute_missing_variance(self, indices: Array) -> Array:
        """Return the information that the rows lack, compared with exact rows."""
        deficits = self.distribution.information - self.derivatives.curvatures[indices]
        return np.maximum(deficits.sum(axis=1), 0.0)


def create_solver(distribution: ErrorDistribution, data: Sample, mean: Array) -> NewtonSolver:
    """Return the fastest solver that supports the sample's response, starting at `mean`."""
    is_plain = data.response.kinds <= {ResponseKind.RIGHT_CENSORED, ResponseKind.CLUSTERED}
    return (NewtonSolver if is_plain else BoundedSolver).from_mean(distribution, data, mean)
