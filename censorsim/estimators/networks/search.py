"""The papers' network: a search over architectures, each trained by Levenberg–Marquardt."""

import itertools
from functools import cache

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.models import NetworkSettings
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit, Fitter
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.kaplan_meier import estimate_curve
from censorsim.estimators.networks.network import (
    INITIAL_WEIGHT_STREAM,
    SPLIT_STREAM,
    TOO_FEW_ROWS,
    NetworkPredictor,
    Scaler,
    TrainedNetwork,
)
from censorsim.kernels import architecture_search, levenberg_marquardt
from censorsim.kernels.simd import LANES

ROWS_PER_CALL = 1000  # Candidates × rows in one kernel call. Progress is reported between calls.


@cache
def list_architectures(
    input_count: int, max_units: int, hidden: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return each candidate's layer sizes, and the offsets of their weights in one flat array.

    The candidates are `hidden` alone, or if that is empty all pairs of layers up to `max_units`.
    """
    shapes = [hidden] if hidden else itertools.product(range(1, max_units + 1), repeat=2)
    sizes = np.array([(input_count, *shape, 1) for shape in shapes])
    return sizes, np.concatenate([[0], ((sizes[:, :-1] + 1) * sizes[:, 1:]).sum(axis=1).cumsum()])


def search_architectures(
    settings: NetworkSettings, context: Context, index: int, rows: tuple[Array, ...]
) -> tuple[TrainedNetwork, Array]:
    """Train every candidate architecture on the replicate at `index`.

    `rows` holds the inputs, the response and the weights of its rows of positive weight.

    Returns:
        The best network, and each candidate's MSE on the rows that `settings.select` names.
    """
    inputs, y, w = rows
    n = len(y)
    sizes, offsets = list_architectures(len(inputs), settings.units, tuple(settings.hidden or ()))
    input_scaler, target_scaler = Scaler.from_range(inputs), Scaler.from_range(y)
    table = np.array([target_scaler(y), np.sqrt(w / w.mean()), *input_scaler(inputs)])
    holdout_count = min(max(int(settings.holdout * n + 0.5), settings.holdout > 0), n - 1)
    workspace = levenberg_marquardt.allocate_workspace(
        sizes.shape[1], int(sizes.max()), int(np.diff(offsets).max()), n + LANES
    )
    all_weights = context.create_rng(index, INITIAL_WEIGHT_STREAM).uniform(
        -1, 1, offsets[-1] + LANES
    )
    errors = np.empty((len(sizes), 2))
    scores_all_rows = settings.select == "all_rows"  # Each candidate then has a new split.
    shared_order = context.create_rng(index, SPLIT_STREAM).permutation(n)
    group_size = max(ROWS_PER_CALL // n, 1)
    for start in range(0, len(sizes), group_size):
        stop = min(start + group_size, len(sizes))
        orders = [
            context.create_rng(index, SPLIT_STREAM, candidate + 1).permutation(n)
            if scores_all_rows
            else shared_order
            for candidate in range(start, stop)
        ]
        context.progress(offsets[start] / offsets[-1])
        architecture_search.train_candidates(
            sizes[start:stop],
            offsets[start : stop + 1],
            all_weights,
            table,
            np.array(orders),
            holdout_count,
            settings.epochs,
            settings.early_stopping,
            tuple(workspace),
            errors[start:stop],
        )
    scores = errors.sum(axis=1) / n if scores_all_rows else errors[:, 1] / max(holdout_count, 1)
    best = int(np.argmin(np.nan_to_num(scores, nan=np.inf)))
    weights = all_weights[offsets[best] : offsets[best + 1] + LANES].copy()
    network = TrainedNetwork(sizes[best], weights, input_scaler, target_scaler)
    return network, scores * target_scaler.scale**2


def build_network_inputs(settings: NetworkSettings, data: Sample) -> Array:
    """Return the covariates, t and `settings.extra_inputs`, as (replicate, input, row)."""
    inputs = data.build_inputs(data.points)
    if "event" in (settings.extra_inputs or ()):
        inputs = np.concatenate([inputs, data.event[:, None]], axis=1)
    if "synthetic" in (settings.extra_inputs or ()):
        synthetic = estimate_curve(data, settings.order, settings.largest).weights * data.z
        inputs = np.concatenate([inputs, synthetic[:, None]], axis=1)
    return inputs


def prepare_network(
    estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Return a function that runs the architecture search for a response, in each replicate."""
    settings = estimator.model_settings
    inputs = build_network_inputs(settings, data)
    w = np.ones(data.z.shape) if weights is None else weights
    context.record_failure((w > 0).sum(axis=1) < 2, TOO_FEW_ROWS)

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        predictor = NetworkPredictor({}, data.has_intercept)
        architectures, scores = np.full(len(w), None), np.full(len(w), None)
        for index in context.get_active_indices(response):
            is_used = w[index] > 0
            rows = inputs[index][:, is_used], response[index, is_used], w[index, is_used]
            network, scores[index] = search_architectures(settings, context, index, rows)
            predictor.networks[index], architectures[index] = network, network.architecture
        extras = {"architecture": architectures}
        if not settings.hidden:
            extras["search"] = scores
        predict = None if settings.extra_inputs else predictor
        return Fit(Prediction(predictor.compute_outputs(inputs)), predict, extras=extras)

    return fit
