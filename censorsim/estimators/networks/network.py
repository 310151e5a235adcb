"""A trained tanh network, and the predictor for a batch of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.sample import Points
from censorsim.errors import Failure
from censorsim.kernels import levenberg_marquardt
from censorsim.kernels.jit import allocate_aligned
from censorsim.kernels.simd import LANES

# Substreams of a replicate's random numbers. The bootstrap uses 3.
INITIAL_WEIGHT_STREAM, SPLIT_STREAM, RESTART_STREAM = 1, 2, 4
PREDICTION_CHUNK_ROWS = 2048
TOO_FEW_ROWS = Failure("fewer than two rows to train a network on")


@dataclass(frozen=True)
class Scaler:
    """The map (values − centre)/scale, for values whose last axis is the row."""

    centre: Array
    scale: Array

    @classmethod
    def from_range(cls, values: Array) -> "Scaler":
        """Return the scaler that maps each variable's range onto [−1, 1]."""
        low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
        return cls((low + high) / 2, np.where(high > low, (high - low) / 2, 1.0))

    @classmethod
    def from_moments(cls, values: Array) -> "Scaler":
        """Return the scaler that gives each variable mean 0 and SD 1."""
        varies = np.ptp(values, axis=-1, keepdims=True) > 0
        sd = np.where(varies, values.std(axis=-1, keepdims=True), 1.0)
        return cls(values.mean(axis=-1, keepdims=True), sd)

    def __call__(self, values: Array) -> Array:
        return (values - self.centre) / self.scale


@dataclass(frozen=True)
class TrainedNetwork:
    """Tanh layers and a linear output, with the scalers of the inputs and the target."""

    sizes: Array  # The units in each layer, from the inputs to the output.
    weights: Array  # Flat, with `LANES` elements of padding for the kernels.
    input_scaler: Scaler
    target_scaler: Scaler
    skip_weights: Array | None = None  # From the inputs directly to the output.

    @property
    def architecture(self) -> str:
        """The layer sizes, such as "3-4-2-1"."""
        return "-".join(map(str, self.sizes))

    def __call__(self, inputs: Array) -> Array:
        """Return the output for `inputs`, (input, row), in the target's original unit."""
        activations = allocate_aligned(
            len(self.sizes), self.sizes.max() + 1 + LANES, PREDICTION_CHUNK_ROWS + 3 * LANES
        )
        activations[:, 0] = 1.0
        output = np.empty(inputs.shape[1])
        for start in range(0, len(output), PREDICTION_CHUNK_ROWS):
            chunk = self.input_scaler(inputs[:, start : start + PREDICTION_CHUNK_ROWS])
            row_count = chunk.shape[1]
            activations[0, 1 : 1 + len(chunk), :row_count] = chunk
            levenberg_marquardt.evaluate(self.sizes, self.weights, activations, row_count)
            output[start : start + row_count] = activations[-1, 1, :row_count]
            if self.skip_weights is not None:
                output[start : start + row_count] += self.skip_weights @ chunk
        return output * self.target_scaler.scale + self.target_scaler.centre


@dataclass(frozen=True)
class NetworkPredictor:
    """A picklable predictor with one network for each replicate that did not fail."""

    networks: dict[int, Callable[[Array], Array]]  # By the replicate's index.
    has_intercept: bool

    def compute_outputs(self, inputs: Array) -> Array:
        """Return the outputs for `inputs`, (replicate, input, row), or NaN without a network."""
        outputs = np.full((len(inputs), inputs.shape[2]), np.nan)
        for index, network in self.networks.items():
            outputs[index] = network(inputs[index])
        return outputs

    def __call__(self, points: Points) -> Array:
        return self.compute_outputs(points.drop_intercept(self.has_intercept).stack_columns())
