"""Training of one network on censored rows, with weight decay set by MacKay's (1992) evidence rule.

The weights maximise the log-likelihood less ½ Σ decay × weight². Each Gauss–Newton step is a
weighted fit to a working response. The response and the inputs are standardised.
"""

import itertools
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators.error_distributions import NORMAL, ErrorDistribution
from censorsim.estimators.residual_curve import impute_residuals
from censorsim.kernels import levenberg_marquardt, newton, weight_decay
from censorsim.kernels.simd import LANES

INITIAL_SCALE, MIN_SCALE = (
    0.2,
    1e-4,
)  # With a large initial σ, the decay would remove all curvature.
INITIAL_DECAY, MIN_DECAY, MAX_DECAY = 1.0, 1e-2, 1e5
DECAY_INFLATION = 1.4  # MacKay's unmodified rule keeps too many inputs that are only noise.
MAX_DF_PER_EVENT = 0.75  # Above it, σ is increased.
WARM_UP_STEPS, DECAY_UPDATE_COUNT, STEPS_PER_DECAY_UPDATE = 6, 20, 2
TOLERANCE = 1e-3  # On the root mean square change in the fitted values, in units of σ.
MAX_HALVINGS = 20
MIN_INFORMATION = 0.1  # For Buckley–James, whose scores do not vanish where the normal scores do.


class TrainingData(NamedTuple):
    """The rows of one replicate."""

    inputs: Array  # (input, row)
    z: Array
    event: Array
    weights: Array | None = None  # With mean 1. Only for normal errors and no censored row.


def assign_decay_groups(sizes: Array) -> Array:
    """Return, for each weight, the index of the group that shares its decay.

    The groups are the first layer's weights from each input, each later layer's weights, each
    layer's biases, and each weight of the skip connection.
    """
    group_sizes = [sizes[1]] * (sizes[0] + 1)
    for input_count, unit_count in itertools.pairwise(sizes[1:]):
        group_sizes += [unit_count, input_count * unit_count]
    group_sizes += [1] * sizes[0]
    return np.repeat(np.arange(len(group_sizes)), group_sizes)


class NetworkTrainer:
    """Trains a network with layer `sizes` and a skip connection, from the layers' initial weights.

    Attributes:
        weights: The layers' weights, the skip connection's weights and `LANES` of padding.
        decay: The decay of each weight.
        scale: The errors' scale, σ.
        objective: The penalised log-likelihood.
        effective_counts: How far the data determine each weight, from 0 to 1.
    """

    def __init__(self, sizes: Array, initial_weights: Array, rows: TrainingData) -> None:
        self.sizes, self.rows, self.distribution = sizes, rows, NORMAL
        self.groups = assign_decay_groups(sizes)
        weight_count, n = len(self.groups), len(rows.z)
        self.weights = np.concatenate([initial_weights, np.zeros(sizes[0] + LANES)])
        self.intercept_index = len(initial_weights) - sizes[-2] - 1  # The output's bias.
        self.decay = np.full(weight_count, INITIAL_DECAY)
        self.decay[self.intercept_index] = MIN_DECAY
        self.event_count = int(rows.event.sum())
        self.scale, self.damping, self.step_count = INITIAL_SCALE, weight_decay.INITIAL_DAMPING, 0
        self.effective_counts = np.zeros(weight_count + LANES)
        self.workspace = levenberg_marquardt.allocate_workspace(
            len(sizes), int(sizes.max()), weight_count, n
        )
        self.buffers = tuple(self.workspace), weight_decay.allocate_full_jacobian(weight_count, n)
        self.workspace.values[0, 0, 1 : 1 + sizes[0], :n] = rows.inputs
        self.fitted = self.workspace.values[0, -1, 1, :n]  # A view that the kernels update.
        self.working = self.workspace.columns[0, :n]  # fitted + σ × score/information
        self.information, self.event = np.empty(n), rows.event.astype(float)
        self.set_weights(self.weights)
        self.update_objective()

    @property
    def df(self) -> float:
        """The effective number of weights."""
        return self.effective_counts[:-LANES].sum()

    def set_weights(self, weights: Array) -> None:
        """Set the weights, and update the fitted values."""
        self.weights, activations = weights, self.workspace.values[0]
        weight_decay.evaluate(self.sizes, weights, len(self.decay), activations, len(self.fitted))

    def update_objective(self) -> None:
        """Update the working response, its information and the objective from the fitted values."""
        loglik, scale, rows = np.empty(1), np.array([self.scale]), self.rows
        state = self.fitted[None], scale, self.information[None], self.working[None], loglik
        newton.initialize_state(
            self.distribution.kernel_code, rows.z[None], self.event[None], state
        )
        if rows.weights is not None:
            self.information *= rows.weights
            loglik[0] = -0.5 * rows.weights @ ((rows.z - self.fitted) / self.scale) ** 2
        weights = self.weights[:-LANES]
        self.objective = loglik[0] - 0.5 * (self.decay * weights).dot(weights)

    def take_step(self) -> None:
        """Take one damped Gauss–Newton step toward the working response."""
        n = len(self.fitted)
        self.workspace.columns[1, :n] = np.sqrt(self.information) / self.scale
        self.damping = weight_decay.take_step(
            self.sizes, self.weights, self.decay, n, self.damping, *self.buffers
        )
        self.step_count += 1

    def take_ascent_step(self) -> None:
        """Take one step, and halve it until the objective has not decreased."""
        previous, min_objective = self.weights.copy(), self.objective - 1e-12 * abs(self.objective)
        self.take_step()
        for halving in range(MAX_HALVINGS + 1):
            self.update_objective()
            if self.objective >= min_objective:
                return
            can_halve = halving < MAX_HALVINGS - 1
            self.set_weights((previous + self.weights) / 2 if can_halve else previous)

    def update_effective_counts(self) -> float:
        """Update `effective_counts`, and return minus the log Occam factor."""
        return weight_decay.compute_effective_parameters(
            self.decay, len(self.fitted), *self.buffers, self.effective_counts
        )

    def update_scale(self) -> None:
        """Take a Newton step in 1/σ toward the maximum, with `df` subtracted from the events."""
        residual_df, residual = max(self.event_count - self.df, 1.0), self.rows.z - self.fitted
        weighted_residual = self.information * residual / self.scale**2
        slope = residual_df - weighted_residual.dot(self.working - self.fitted)
        curvature = residual_df + weighted_residual.dot(residual)
        shrinkage = max(1 + slope / curvature, 0.5)
        if self.df > MAX_DF_PER_EVENT * self.event_count:  # It would interpolate, with σ = 0.
            shrinkage = min(shrinkage, 0.8)
        self.scale = max(self.scale / shrinkage, MIN_SCALE)
        self.update_objective()

    def update_decay(self) -> None:
        """Set each group's decay from its effective number of weights over their sum of squares."""
        if np.isfinite(self.update_effective_counts()):
            counts = np.bincount(self.groups, self.effective_counts[:-LANES].clip(1e-9, 1.0))
            squares = np.bincount(self.groups, self.weights[:-LANES] ** 2) + 1e-12
            decay = DECAY_INFLATION * counts / squares
            self.decay = decay.clip(MIN_DECAY, MAX_DECAY)[self.groups]
            self.decay[self.intercept_index] = MIN_DECAY

    def optimize_hyperparameters(self, distribution: ErrorDistribution) -> float:
        """Set the decays and σ after a warm-up under normal errors, and return the log evidence."""
        for _ in range(WARM_UP_STEPS):
            self.take_ascent_step()
        if distribution is not self.distribution:
            # Under extreme-value errors, one large residual would dominate the likelihood.
            max_residual = (self.rows.z - self.fitted).max()
            self.distribution, self.scale = distribution, max(self.scale, max_residual / 4)
            self.update_objective()
        for _ in range(DECAY_UPDATE_COUNT):
            self.update_decay()
            self.update_scale()
            for _ in range(STEPS_PER_DECAY_UPDATE):
                self.take_ascent_step()
        penalised_loglik = self.objective - self.event_count * np.log(self.scale)
        return penalised_loglik - self.update_effective_counts()

    def is_negligible(self, change: Array) -> bool:
        """Return whether a change in the fitted values is within the tolerance."""
        return change.dot(change) < len(change) * (TOLERANCE * self.scale) ** 2

    def maximize_likelihood(self, max_steps: int) -> bool:
        """Maximise the objective with the decays and σ fixed, and return whether it converged."""
        for _ in range(max_steps):
            previous_fitted = self.fitted.copy()
            self.take_ascent_step()
            if self.is_negligible(self.fitted - previous_fitted):
                return True
        return False

    def solve_buckley_james(self, max_steps: int) -> bool:
        """Like `maximize_likelihood`, with a censored residual's Kaplan–Meier mean as its score.

        That score is a step function, so full steps would oscillate around the solution. After k
        reversals, only 1/(k + 1) of each step is taken (Kesten 1958).
        """
        reversal_count, last_change = 0, np.zeros(len(self.fitted))
        for _ in range(max_steps):
            weights, fitted = self.weights.copy(), self.fitted.copy()
            residual = (self.rows.z - fitted) / self.scale
            imputed = impute_residuals(residual[None], self.rows.event[None])
            np.maximum(self.information, MIN_INFORMATION, out=self.information)
            self.working[:] = fitted + self.scale * imputed.residual[0] / self.information
            self.take_step()
            reversal_count += bool((self.fitted - fitted) @ last_change < 0)
            self.set_weights(weights + (self.weights - weights) / (reversal_count + 1))
            self.update_objective()
            last_change = self.fitted - fitted
            if self.is_negligible(last_change):
                return True
        return False
