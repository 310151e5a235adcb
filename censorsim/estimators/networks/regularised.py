"""The regularised network: several small networks with weight decay, averaged by their evidence."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit, Fitter
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context
from censorsim.estimators.error_distributions import NORMAL, ErrorDistribution
from censorsim.estimators.networks.network import (
    INITIAL_WEIGHT_STREAM,
    RESTART_STREAM,
    TOO_FEW_ROWS,
    NetworkPredictor,
    Scaler,
    TrainedNetwork,
)
from censorsim.estimators.networks.search import build_network_inputs, search_architectures
from censorsim.estimators.networks.training import NetworkTrainer, TrainingData
from censorsim.kernels.simd import LANES

HIDDEN_SIZES = ((4, 3), (8,), (4,), (6, 4)) * 2  # The hidden layers of each network.
# The evidence is only approximate. Untempered, it would give all the weight to one network.
TEMPERATURE = 3.0
MIN_RELATIVE_WEIGHT = 0.02  # A network with less weight, relative to the best, is dropped.
RESTART_COUNT = 3  # Random starts beside the papers' network, in its architecture.
DEFAULT_MAX_STEPS = 1000  # Under a correction that has no `iterations`.
MIN_EVENT_COUNT = 10
TOO_FEW_EVENTS = Failure(
    f"most rows are censored, and fewer than {MIN_EVENT_COUNT} events cannot bound the fit"
)


@dataclass(frozen=True)
class Ensemble:
    """A weighted average of networks."""

    networks: list[TrainedNetwork]
    proportions: Array

    def __call__(self, inputs: Array) -> Array:
        pairs = zip(self.proportions, self.networks, strict=True)
        return np.sum([proportion * network(inputs) for proportion, network in pairs], axis=0)


def draw_initial_networks(
    rows: TrainingData, rng: np.random.Generator, shapes: Iterable[Sequence[int]] = HIDDEN_SIZES
) -> Iterator[TrainedNetwork]:
    """Yield a network for each of `shapes`, with weights small enough that tanh is near linear."""
    min_event_z = rows.z[rows.event].min()  # A row censored below it has almost no information.
    scalers = Scaler.from_moments(rows.inputs), Scaler.from_moments(np.maximum(rows.z, min_event_z))
    for hidden in shapes:
        sizes = np.array([len(rows.inputs), *hidden, 1])
        layers = [
            rng.normal(0, 0.6 / np.sqrt(input_count + 1), (input_count + 1) * unit_count)
            for input_count, unit_count in itertools.pairwise(sizes)
        ]
        yield TrainedNetwork(sizes, np.concatenate([*layers, np.zeros(LANES)]), *scalers)


def draw_with_progress(
    rows: TrainingData, context: Context, index: int
) -> Iterator[TrainedNetwork]:
    """Yield the default initial networks of replicate `index`, reporting progress before each."""
    networks = draw_initial_networks(rows, context.create_rng(index, INITIAL_WEIGHT_STREAM))
    for trained_count, network in enumerate(networks):
        context.progress(trained_count / len(HIDDEN_SIZES))
        yield network


def train_ensemble(
    initial_networks: Iterable[TrainedNetwork],
    rows: TrainingData,
    distribution: ErrorDistribution | None,
    max_steps: int,
) -> tuple[Ensemble, dict[str, Any]]:
    """Train each initial network, and weight the results by their tempered evidence.

    If `distribution` is None the fit is Buckley–James's, with the decays and the evidence of
    normal errors.

    Returns:
        The ensemble, and its values for `Fit.extras`.
    """
    networks, results, max_evidence = [], [], -np.inf
    errors, imputes = distribution or NORMAL, distribution is None and not rows.event.all()
    for initial in initial_networks:
        inputs, z = initial.input_scaler(rows.inputs), initial.target_scaler(rows.z)
        scaled_rows = rows._replace(inputs=inputs, z=z)
        trainer = NetworkTrainer(initial.sizes, initial.weights[:-LANES], scaled_rows)
        unit = initial.target_scaler.scale.item()
        evidence = trainer.optimize_hyperparameters(errors) - trainer.event_count * np.log(unit)
        evidence = np.fmax(evidence / TEMPERATURE, -1e300)  # Even a poor network may be the best.
        max_evidence = max(max_evidence, evidence)
        if evidence < max_evidence + np.log(MIN_RELATIVE_WEIGHT):
            continue
        solve = trainer.solve_buckley_james if imputes else trainer.maximize_likelihood
        is_converged = solve(max_steps)
        weights, skip_start = trainer.weights, len(initial.weights) - LANES
        weights[trainer.intercept_index] += errors.mean * trainer.scale
        networks.append(replace(initial, weights=weights, skip_weights=weights[skip_start:-LANES]))
        scale = trainer.scale * unit
        results.append((evidence, trainer.df, scale, trainer.step_count, is_converged))
    evidences, df, scales, step_counts, converged = np.transpose(results)
    is_included = evidences >= max_evidence + np.log(MIN_RELATIVE_WEIGHT)
    proportions = is_included * np.exp(evidences - max_evidence)
    proportions /= proportions.sum()
    extras = {
        "df": proportions @ df,
        "iterations": step_counts[is_included].max(),
        "converged": converged[is_included].min(),
    }
    if distribution:
        extras["scale"] = proportions @ scales
    networks = list(itertools.compress(networks, is_included))
    return Ensemble(networks, proportions[is_included]), extras


def assemble_fit(
    data: Sample, inputs: Array, results: dict[int, tuple[Any, dict[str, Any]]]
) -> Fit:
    """Return one `Fit` from each replicate's network and extras, given by replicate index."""
    predictor = NetworkPredictor({}, data.has_intercept)
    extras: dict[str, Array] = {}
    for index, (network, replicate_extras) in results.items():
        predictor.networks[index] = network
        for name, value in replicate_extras.items():
            missing = np.nan if isinstance(value, float) else None
            extras.setdefault(name, np.full(len(inputs), missing))[index] = value
    return Fit(Prediction(predictor.compute_outputs(inputs)), predictor, extras=extras)


def prepare_regularised_network(
    estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Return a function that trains an ensemble on a response, with every row as an event."""
    inputs = data.build_inputs(data.points)
    w = np.ones(data.z.shape) if weights is None else weights
    context.record_failure((w > 0).sum(axis=1) < 2, TOO_FEW_ROWS)

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        results = {}
        for index in context.get_active_indices(response):
            is_used = w[index] > 0
            used_weights = w[index, is_used]
            rows = TrainingData(
                inputs=inputs[index][:, is_used],
                z=response[index, is_used],
                event=np.ones(len(used_weights), bool),
                weights=None if np.ptp(used_weights) == 0 else used_weights / used_weights.mean(),
            )
            networks = draw_with_progress(rows, context, index)
            results[index] = train_ensemble(networks, rows, NORMAL, DEFAULT_MAX_STEPS)
        return assemble_fit(data, inputs, results)

    return fit


def iter_training_data(
    data: Sample, inputs: Array, context: Context, distribution: ErrorDistribution | None
) -> Iterator[tuple[int, TrainingData]]:
    """Yield the index and the rows of each replicate with enough events, and fail the others."""
    event_counts = data.response.event_counts
    context.record_failure(event_counts < 2, TOO_FEW_ROWS)
    if distribution:  # Censored rows put no upper bound on a maximum likelihood fit.
        min_event_count = min(MIN_EVENT_COUNT, data.z.shape[1] / 2)
        context.record_failure(event_counts < min_event_count, TOO_FEW_EVENTS)
    for index in context.get_active_indices(data.z):
        yield index, TrainingData(inputs[index], data.z[index], data.event[index])


def fit_censored(
    estimator: Estimator, data: Sample, context: Context, distribution: ErrorDistribution | None
) -> Fit:
    """Train an ensemble on the censored rows, by Buckley–James if `distribution` is None."""
    inputs, results = data.build_inputs(data.points), {}
    max_steps = estimator.correction_settings.iterations
    for index, rows in iter_training_data(data, inputs, context, distribution):
        networks = draw_with_progress(rows, context, index)
        results[index] = train_ensemble(networks, rows, distribution, max_steps)
    return assemble_fit(data, inputs, results)


def fit_censored_from_search(
    estimator: Estimator, data: Sample, context: Context, distribution: ErrorDistribution | None
) -> Fit:
    """Fit the papers' network to the events, and if any row is censored, retrain on all rows.

    That network and `RESTART_COUNT` random ones of its architecture start the ensemble.
    """
    settings, max_steps = estimator.model_settings, estimator.correction_settings.iterations
    inputs, results = build_network_inputs(settings, data), {}
    for index, rows in iter_training_data(data, inputs, context, distribution):
        event_rows = rows.inputs[:, rows.event], rows.z[rows.event], np.ones(rows.event.sum())
        initial, scores = search_architectures(settings, context, index, event_rows)
        network: TrainedNetwork | Ensemble = initial
        extras: dict[str, Any] = {"iterations": 0.0, "converged": 1.0}
        if not rows.event.all():
            shapes = [initial.sizes[1:-1].tolist()] * RESTART_COUNT
            rng = context.create_rng(index, RESTART_STREAM)
            networks = [initial, *draw_initial_networks(rows, rng, shapes)]
            network, extras = train_ensemble(networks, rows, distribution, max_steps)
        extras["architecture"] = initial.architecture
        results[index] = network, extras | ({} if settings.hidden else {"search": scores})
    fit = assemble_fit(data, inputs, results)
    return replace(fit, predict=None) if settings.extra_inputs else fit
