"""Executing a task: simulate its replicates one block at a time, fit them, and score each fit."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim._utils.files import compute_digest
from censorsim.components.estimator import Estimator
from censorsim.components.measures import PER_CURVE
from censorsim.config.scenario import Scenario, format_scenario_label
from censorsim.data.arrays import Array, drop_term_axis
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.response import Response
from censorsim.data.sample import Points, Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import create_time_limit, estimate
from censorsim.estimators.survival_functions import build_survival_function, raise_by_tolerance
from censorsim.execution.task import PROCESSOR, Task, TaskResult, find_block_end, runs_user_code
from censorsim.metrics.curves import build_curve_points, compute_grid_curves
from censorsim.metrics.per_fit import SimulatedTruth, compute_scores
from censorsim.metrics.prediction_scores import (
    build_time_grid,
    compute_prediction_scores,
    compute_risk_deciles,
)
from censorsim.plugins.supervisor import (
    PluginKilledError,
    PluginProcessError,
    PluginTimeoutError,
    Supervisor,
)
from censorsim.simulation import blocks
from censorsim.simulation.coefficient_truth import get_design_scale
from censorsim.simulation.omitted_variables import average_over_latent
from censorsim.simulation.population import SimulatedRows
from censorsim.simulation.smooth_terms import (
    compute_true_risk,
    compute_true_terms,
    stack_smooth_variables,
)
from censorsim.simulation.true_prediction import compute_true_prediction
from censorsim.storage.columns import (
    DETAILED_REPLICATE_COUNT,
    FIRST_REPLICATE_COLUMNS,
    LIST_COLUMNS,
    Batch,
    Columns,
    concatenate_columns,
    format_term_column,
    make_null_column,
)

DATA_NOT_FINITE = Failure("the data are not finite")
FEW_ROWS = Failure("too few rows were enrolled before the study ended")
EVENTS_NOT_REACHED = "the number of events never reached `censoring.events`"
EXTRAPOLATED = "`horizon` is past the end of follow-up, so the survival function is extrapolated"
TIME_FIELDS = ("z", "lower", "upper", "entry")  # Of `Response`.
UNBOUNDED_COLUMNS = ("lower", "upper", "t_df")  # In other columns, infinity is stored as NaN.
DATA_COLUMNS = ("censored", "truncated")  # They describe the data, so a failed fit has them too.
FITTING_STREAM = 2  # Index of the estimators' random stream, distinct from those of the data.


class ScoredFits(NamedTuple):
    """The result columns and the failures of consecutive replicates."""

    columns: Columns
    failures: dict[int, Failure]  # By replicate.


@dataclass(frozen=True)
class SimulatedBatch:
    """Simulated replicates from one block, with their true values and test rows."""

    data: Sample
    context: Context
    mean: Array  # E[y | x, t]
    f: Array | None  # The true curves in the shape of t, on the scale of the design.
    test: SimulatedRows | None
    perturbation: float
    truncated: Array | None = None  # The proportion of each replicate's rows that were unseen.
    risk: Array | None = None  # As in `SimulatedTruth`.


def stack_variables(rows: SimulatedRows, columns: tuple[str, ...]) -> Array:
    """Return the variables `columns` of `rows`, as (replicate, column, row)."""
    x = np.empty((len(rows.y), len(columns), rows.y.shape[1]))
    for index, name in enumerate(columns):
        x[:, index] = 1.0 if name == "intercept" else rows.variables[name]
    return x


def build_points(rows: SimulatedRows, columns: tuple[str, ...]) -> Points:
    """Return the design array x and t for `rows`."""
    return Points(stack_variables(rows, columns), stack_smooth_variables(rows))


def build_sample(rows: SimulatedRows, columns: tuple[str, ...], response: Response) -> Sample:
    """Return what an estimator may see of `rows`: `columns`, t and the auxiliary variables."""
    names = rows.auxiliary_names
    auxiliary = stack_variables(rows, names) if names else None
    x, t = build_points(rows, columns)
    return Sample(columns, x, t, response, rows.y, names, auxiliary, rows.smooth_names)


def build_batch(
    scenario: Scenario,
    block: blocks.Block,
    test: SimulatedRows | None,
    context: Context,
    perturbation: float,
) -> SimulatedBatch:
    """Return the batch of the replicates in `block`, and record those that are not finite."""
    rows, response = block.rows, block.response
    if perturbation:
        times = {k: v for k, v in response.get_arrays().items() if k in TIME_FIELDS}
        scaled: dict[str, Any] = {name: array * (1 + perturbation) for name, array in times.items()}
        response = replace(response, **scaled)
    required_arrays = [response.z]
    if scenario.design.hazard is None:  # With a hazard, y is infinite in a cured row.
        required_arrays += [rows.y] if rows.z is None else []  # A function may give no y.
        required_arrays += [] if test is None else [test.y]
    for values in required_arrays:
        context.require_finite(values, DATA_NOT_FINITE)
    data = build_sample(rows, scenario.columns, response)
    f, risk = compute_true_terms(scenario.design, rows), compute_true_risk(scenario.design, rows)
    mean = average_over_latent(scenario.design, rows.mean, rows.variables)
    return SimulatedBatch(data, context, mean, f, test, perturbation, rows.truncated, risk)


def simulate_batches(
    scenario: Scenario, replicates: range, supervisor: Supervisor, perturbation: float = 0.0
) -> list[SimulatedBatch]:
    """Simulate `replicates`, which must not extend beyond `find_block_end`.

    The observed response z is scaled by 1 + `perturbation`.

    Returns:
        One batch for each number of enrolled rows, with its replicates in ascending order.
    """

    def locate_block(size: int) -> tuple[int, slice]:
        block_index, offset = divmod(replicates.start - 1, size)
        return block_index, slice(offset, offset + len(replicates))

    block_index, block_slice = locate_block(blocks.get_block_size(scenario.design))
    block, test = blocks.draw_block(scenario, block_index, supervisor), None
    if block_slice.stop == len(block.response.z):
        # Memory freed now is reused while it is still in the CPU cache.
        blocks.draw_block.cache_clear()
    block = block.take(block_slice)
    if scenario.test_rows:
        block_index, block_slice = locate_block(blocks.get_test_block_size(scenario))
        test = blocks.draw_test_block(scenario, block_index, supervisor).take(block_slice)
    ids, stream = np.arange(replicates.start, replicates.stop), (scenario.stream, FITTING_STREAM)
    return [
        build_batch(
            scenario,
            group,
            test and test.take(indices),
            Context(ids[indices], stream, supervisor=supervisor),
            perturbation,
        )
        for indices, group in blocks.group_by_row_count(scenario.design, block)
    ]


def is_plugin(estimator: Estimator) -> bool:
    """Return whether `estimator` is a user's function."""
    return "estimands" in estimator.model.terms


def has_comparable_curves(scenario: Scenario, estimator: Estimator) -> bool:
    """Return whether the estimator's curves are on the scale of the design's f."""
    is_same_scale = estimator.scale == get_design_scale(scenario.design)
    return is_same_scale and estimator.model.is_regression


def predicts_curves(scenario: Scenario, estimator: Estimator) -> bool:
    """Return whether the estimator's predictions along t are on the scale of the design's f."""
    if is_plugin(estimator):  # It predicts the mean, whatever the scale of its coefficients.
        return scenario.design.hazard is None
    return has_comparable_curves(scenario, estimator)


def reshape_grid(scenario: Scenario) -> Array:
    """Return the values at which curves are stored, as (smooth term, point)."""
    return np.reshape(scenario.grid or (), (len(scenario.smooth_names), -1))


def build_prediction_points(
    scenario: Scenario, estimator: Estimator, simulated: SimulatedBatch
) -> dict[str, Points]:
    """Return the points at which `estimator` must predict, under "test", "f" and "curve"."""
    data, points = simulated.data, {}
    if (test := simulated.test) is not None:
        points["test"] = data.get_or_compute("test", lambda: build_points(test, scenario.columns))
    if data.t is not None and simulated.f is not None and predicts_curves(scenario, estimator):
        is_detailed = simulated.context.ids[0] <= DETAILED_REPLICATE_COUNT
        # A model with terms in t provides f, and needs these points only to centre several curves.
        provides_f = estimator.model.smooths or "t" in estimator.model.terms
        if not provides_f or (is_detailed and data.t.ndim == 3):
            points["f"] = build_curve_points(data, data.t)
        if is_detailed:
            grid = np.tile(reshape_grid(scenario), (len(data.z), 1, 1))
            points["curve"] = build_curve_points(data, drop_term_axis(grid))
    return points


def build_fit_columns(estimator: Estimator, simulated: SimulatedBatch, fit: Fit) -> Columns:
    """Return a fit's scores, estimates and further numbers, as columns to store."""
    test_y = None if simulated.test is None else simulated.test.y
    f = None if simulated.data.t is None else simulated.f
    truth = SimulatedTruth(simulated.mean, f, test_y, simulated.risk)
    data = simulated.data.select_columns(estimator.select_columns(simulated.data.columns))
    results = {"estimate": fit.coef, "se": fit.se} | fit.extras
    numbers = {
        name: array
        for name, array in results.items()
        if array is not None and name not in LIST_COLUMNS
    }
    return compute_scores(estimator, data, truth, fit) | numbers


def build_prediction_times(scenario: Scenario) -> Array | None:
    """Return the times, on the scale of T, at which survival functions are scored."""
    return None if scenario.horizon is None else build_time_grid(scenario.horizon)


def get_true_prediction(scenario: Scenario, simulated: SimulatedBatch) -> Prediction:
    """Return the design's own prediction for the test rows, which all estimators share."""
    test, times = simulated.test, build_prediction_times(scenario)
    assert test is not None
    return simulated.data.get_or_compute(
        "true prediction", lambda: compute_true_prediction(scenario.design, test, times)
    )


def build_prediction_columns(
    scenario: Scenario, estimator: Estimator, simulated: SimulatedBatch, fit: Fit
) -> Columns:
    """Return the scores of a fit's risk score and survival function on the test rows."""
    test, prediction, data = simulated.test, fit.predictions.get("test"), simulated.data
    if not scenario.scores_predictions or test is None or prediction is None:
        return {}
    if (grid := build_prediction_times(scenario)) is None:
        return compute_prediction_scores(prediction, test.y, None, None, False)
    times = np.log(grid) if scenario.design.log else grid
    function = (
        None if prediction.survival is not None else build_survival_function(estimator, data, fit)
    )
    if function:
        score = prediction.get_score()
        prediction = replace(prediction, survival=function(score, times, test.variables))
        fit.predictions["test"] = prediction
    true_survival = None
    if prediction.survival is not None:
        true_survival = get_true_prediction(scenario, simulated).survival
        if estimator.model_name != "true_model":
            fit.add_warning(raise_by_tolerance(data.z.max(axis=1)) < times[-1], EXTRAPOLATED)
    is_ordered = function is not None and not estimator.strata
    times = raise_by_tolerance(times)
    columns = compute_prediction_scores(prediction, test.y, times, true_survival, is_ordered)
    if prediction.survival is not None and simulated.context.ids[0] <= DETAILED_REPLICATE_COUNT:
        deciles = compute_risk_deciles(test.y <= times[-1], 1 - prediction.survival[:, :, -1])
        columns["risk_deciles"] = to_list_column(deciles)
    return columns


def to_list_column(values: Array) -> Array:
    """Return an object array that holds each of `values` as a flat float array, or None."""
    column = np.full(len(values), None)
    for index, value in enumerate(values):
        column[index] = None if value is None else np.array(value, float).ravel()
    return column


def build_detail_columns(
    scenario: Scenario, estimator: Estimator, simulated: SimulatedBatch, fit: Fit
) -> Columns:
    """Return the list columns that figures need, which only the first replicates have."""
    data, first_replicate, details = simulated.data, simulated.context.ids[0], {}
    if first_replicate <= DETAILED_REPLICATE_COUNT and "search" in fit.extras:
        details["search"] = fit.extras["search"]
    if first_replicate <= DETAILED_REPLICATE_COUNT and simulated.f is not None and scenario.grid:
        grid = reshape_grid(scenario)
        curves = compute_grid_curves(data, fit, simulated.f, grid, is_plugin(estimator))
        details |= {} if curves is None else {"curve": curves}
    if first_replicate == 1:
        arrays = data.get_arrays() | {
            "fitted": fit.prediction.mean,
            "mean": simulated.mean,
            "f": simulated.f,
        }
        if scenario.design.resampled:  # Its rows may be private, and no figure needs them.
            del arrays["x"]
        # The data's bounds are not stored: `lower` and `upper` are a fit's confidence limits.
        names = (name for name in arrays if name in FIRST_REPLICATE_COLUMNS)
        details |= {name: values[:1] for name in names if (values := arrays[name]) is not None}
    return {name: to_list_column(values) for name, values in details.items()}


def compute_data_columns(simulated: SimulatedBatch) -> Columns:
    """Return the proportions of each replicate's rows that are `censored` and `truncated`."""
    data = simulated.data
    n = max(data.z.shape[1], 1)  # A replicate without enrolled rows counts as fully censored.
    columns = {
        "censored": data.get_or_compute("censored", lambda: (n - data.response.event_counts) / n)
    }
    return columns if simulated.truncated is None else columns | {"truncated": simulated.truncated}


def compute_fit_seconds(fit: Fit, replicate_count: int, total_seconds: float) -> Array:
    """Return the CPU time of each replicate. Unattributed time is divided equally."""
    if (measured_seconds := fit.extras.get("seconds")) is None:
        return np.full(replicate_count, total_seconds / replicate_count)
    return measured_seconds + (total_seconds - measured_seconds.sum()) / len(measured_seconds)


def fit_block(
    scenario: Scenario, estimator: Estimator, simulated: SimulatedBatch, has_crashed: bool = False
) -> Iterator[ScoredFits]:
    """Fit `estimator` to the replicates of `simulated`, and yield the scored fits in order.

    User code gets one replicate per call if it has a timeout, or after it has crashed. A crash
    counts as a failure only if it repeats in a new process (`has_crashed`), since the first may be
    due to an external kill or to state that an earlier replicate corrupted.
    """
    ids, supervisor = simulated.context.ids.tolist(), simulated.context.supervisor
    design, data = scenario.design, simulated.data
    row_count, smooth_names = data.z.shape[1], data.smooth_names
    if row_count < design.n and row_count <= max(
        1, estimator.count_unknowns(data.columns, smooth_names)
    ):
        yield ScoredFits(compute_data_columns(simulated), dict.fromkeys(ids, FEW_ROWS))
        return
    if len(ids) == 1 or not estimator.settings.get("timeout"):
        points = build_prediction_points(scenario, estimator, simulated)
        try:
            time_limit, start_time = create_time_limit(estimator), time.thread_time()
            context = replace(
                simulated.context,
                prediction_points=points,
                time_limit=time_limit,
                scores_risk=scenario.scores_predictions,
                prediction_times=build_prediction_times(scenario),
            )
            if estimator.model.needs_design:
                predictions = {"test": get_true_prediction(scenario, simulated)}
                fit, failures = Fit(Prediction(), predictions=predictions), context.failures
            else:
                fit, failures = estimate(estimator, simulated.data, context)
            if design.events and design.end is None:
                fit.add_warning(data.response.event_counts < design.events, EVENTS_NOT_REACHED)
            seconds = compute_fit_seconds(
                fit, len(ids), time.thread_time() - start_time + time_limit.cpu_seconds
            )
            if not has_comparable_curves(scenario, estimator):
                fit.f = fit.f_limits = None
                if not predicts_curves(scenario, estimator):
                    simulated = replace(simulated, f=None)
            columns = (
                build_prediction_columns(scenario, estimator, simulated, fit)
                | build_fit_columns(estimator, simulated, fit)
                | build_detail_columns(scenario, estimator, simulated, fit)
                | {"seconds": seconds}
            )
            yield ScoredFits(columns | compute_data_columns(simulated), failures)
            return
        except PluginProcessError as error:
            if has_crashed or isinstance(error, PluginTimeoutError):
                failure = Failure(str(error), is_transient=isinstance(error, PluginKilledError))
                yield ScoredFits(compute_data_columns(simulated), {ids[0]: failure})
                return
    assert supervisor
    for replicate in ids:
        (single,) = simulate_batches(
            scenario, range(replicate, replicate + 1), supervisor, simulated.perturbation
        )
        yield from fit_block(scenario, estimator, single, has_crashed=len(ids) == 1)


def fit_batches(
    scenario: Scenario, estimator: Estimator, batches: Sequence[SimulatedBatch]
) -> list[ScoredFits]:
    """Fit the batches of `simulate_batches`, and return the scored fits in replicate order."""
    parts = [part for batch in batches for part in fit_block(scenario, estimator, batch)]
    if len(batches) == 1:
        return parts
    counts = [len(part.columns["censored"]) for part in parts]
    columns = concatenate_columns([part.columns for part in parts], counts)
    order = np.concatenate([batch.context.ids for batch in batches]).argsort()
    failures = {replicate: item for part in parts for replicate, item in part.failures.items()}
    return [ScoredFits({name: values[order] for name, values in columns.items()}, failures)]


def to_stored_columns(
    parts: Sequence[ScoredFits],
    first_replicate: int,
    terms: Sequence[str],
    smooth_names: Sequence[str],
) -> ScoredFits:
    """Concatenate `parts` into the stored layout, with one column for each of `terms`.

    A value in `PER_CURVE` has one for each of `smooth_names` instead, if there are several.
    A failed fit keeps only its failure reason and its `DATA_COLUMNS`.
    """
    columns: Columns = {}
    counts = [len(part.columns["censored"]) for part in parts]
    for name, values in concatenate_columns(
        [part.columns for part in parts], counts, unpadded_names=LIST_COLUMNS
    ).items():
        if not values.dtype.hasobject:
            values = values.astype(float, copy=False)
            if name not in UNBOUNDED_COLUMNS:
                values[np.isinf(values)] = np.nan
        if values.ndim == 2:
            for index, term in enumerate(smooth_names if name in PER_CURVE else terms):
                columns[format_term_column(name, term)] = values[:, index]
        else:
            columns[name] = values
    if failures := {
        replicate: failure for part in parts for replicate, failure in part.failures.items()
    }:
        failed_indices = np.fromiter(failures, int) - first_replicate
        for name in columns.keys() - DATA_COLUMNS:
            values = columns[name]
            values[failed_indices[failed_indices < len(values)]] = make_null_column(1, values)
        columns["failure"] = np.full(sum(counts), None)
        columns["failure"][failed_indices] = [failure.reason for failure in failures.values()]
    return ScoredFits(columns, failures)


@cache
def get_processor_name() -> str:
    """Identify the CPU model and its features, which determine how numerical libraries round."""
    features = llvmlite.binding.get_host_cpu_features().flatten()
    return f"{PROCESSOR} {llvmlite.binding.get_host_cpu_name()} {compute_digest(features)}"


@ONE_BLAS_THREAD
@np.errstate(all="ignore")
def compute_task_result(task: Task, supervisor: Supervisor) -> TaskResult:
    """Simulate, fit and score the replicates of `task`, with one batch for each estimator."""
    start_time, scenario, start = time.perf_counter(), task.scenario, task.replicates.start
    parts: list[list[ScoredFits]] = [[] for _ in task.estimators]
    while start < task.replicates.stop:
        stop = min(task.replicates.stop, find_block_end(scenario, start))
        simulated = simulate_batches(scenario, range(start, stop), supervisor, task.perturbation)
        for estimator_parts, estimator in zip(parts, task.estimators, strict=True):
            estimator_parts += fit_batches(scenario, estimator, simulated)
        del simulated  # Before the next block is drawn, which then reuses its memory.
        start = stop
    batches, first_failure = [], None
    for key, estimator, estimator_parts in zip(task.keys, task.estimators, parts, strict=True):
        terms = estimator.list_terms(scenario.columns, scenario.smooth_names)
        columns, failures = to_stored_columns(
            estimator_parts, task.replicates.start, terms, scenario.smooth_names
        )
        dependencies = supervisor.get_dependencies(scenario.design.generate, estimator.code)
        if runs_user_code(scenario, estimator):
            dependencies |= {get_processor_name(): ""}
        transient_failures = frozenset(
            replicate for replicate, failure in failures.items() if failure.is_transient
        )
        labels = key, format_scenario_label(scenario.factors), estimator.name
        if table := scenario.design.resampled:
            dependencies = dependencies | dict(table.dependencies)
        batches.append(Batch(*labels, task.replicates, columns, dependencies, transient_failures))
        first_failure = first_failure or min(failures.items(), default=None)
    byte_count = sum(batch.estimate_bytes() for batch in batches)
    return TaskResult(batches, time.perf_counter() - start_time, first_failure, byte_count)
