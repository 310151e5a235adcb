"""The requests that user code in Python serves. Arrays have the replicate axis first.

An exception in the code fails only that replicate. The code gets copies, so it cannot alter data.
"""

import copy
import os
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import isclass
from typing import Any

import numpy as np

from censorsim._utils.process import KILLED
from censorsim.errors import Failure, InputError
from censorsim.plugins import importing, model_objects, validation
from censorsim.plugins.code import Code
from censorsim.plugins.model_objects import build_model, find_final_step, is_survival_model
from censorsim.plugins.seeding import build_generator, build_seed_sequences, seed_globals
from censorsim.plugins.validation import NO_REQUEST, Array, PluginResults, PredictionRequest

PointArrays = tuple[Array, Array | None]  # x as (replicate, column, row), and t


@dataclass(slots=True)
class DataSet:
    """A plug-in's `data`."""

    x: Array  # (n, p), with a column of ones where a linear fit has an intercept
    terms: list[str]  # The names of x's columns.
    t: Array | None  # (n,), or (n, k) for k > 1 smooth terms
    z: Array  # (n,)
    event: Array  # (n,) bool
    confidence: float  # The level of the study's intervals, such as 0.95.
    auxiliary: dict[str, Array]  # (n,) by name: the variables that are not regressors.
    time: Array | None  # (n,) exp(z) under `log`, unless a variable is named time.
    smooth_names: list[str]  # The names of t's columns.
    # Each is (n,), or None if the data have none. The first three are on the scale of z.
    lower: Array | None = None  # lower < y <= upper, under left or interval censoring.
    upper: Array | None = None
    entry: Array | None = None
    cluster: Array | None = None  # Integer codes.
    weights: Array | None = None  # Frequency weights.


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` or its cause is an I/O, import or memory error, or a kill signal."""
    is_killed = getattr(error, "returncode", 0) in KILLED
    if is_killed or isinstance(error, OSError | ImportError | MemoryError):
        return not isinstance(error, TimeoutError)
    return error.__cause__ is not None and is_transient_error(error.__cause__)


def format_failure_reason(kind: str, message: object) -> str:
    """Return "kind: first line of message", truncated and encodable as UTF-8."""
    first_line = (str(message).strip().splitlines() or [""])[0][:200]
    return f"{kind}: {first_line}".rstrip(": ").encode(errors="replace").decode()


def build_failure(error: BaseException) -> Failure:
    """Return the `Failure` record of an exception in user code."""
    reason = format_failure_reason(type(error).__name__, error)
    return Failure(reason, importing.format_user_traceback(error), is_transient_error(error))


def copy_replicate(array: Array | None, index: int) -> Any:
    """Return a copy of replicate `index` with the row axis first, or None if `array` is None."""
    return None if array is None else array[index].T.copy()


def store_predictions(
    results: PluginResults,
    index: int,
    result: Any,
    points: list[PointArrays],
    request: PredictionRequest,
) -> None:
    """Call the functions in the `result` of fit `index` at `points`, and store their values."""
    for key in validation.FUNCTION_KEYS:
        if result.get(key) is not None and not callable(result[key]):
            parameters = "x, t, times" if key == "survival" else "x, t"
            raise TypeError(f"{key} must be a function of ({parameters})")

    def call(key: str, x: Array, t: Array | None, *arguments: Array) -> Any:
        return result[key](copy_replicate(x, index), copy_replicate(t, index), *arguments)

    if result.get("predict"):
        results.predictions[index] = [
            validation.validate_prediction(call("predict", x, t), x.shape[2]) for x, t in points
        ]
    points = [points[point_index] for point_index in request.point_indices]
    if request.scores_risk and result.get("risk"):
        results.risks[index] = [
            validation.validate_prediction(call("risk", x, t), x.shape[2], "risk")
            for x, t in points
        ]
    if (times := request.times) is not None and result.get("survival"):
        results.survival[index] = [
            validation.validate_survival(
                call("survival", x, t, times.copy()), x.shape[2], len(times)
            )
            for x, t in points
        ]


class Host:
    """Serves the requests for one Python function, regressor or survival estimator.

    Args:
        target: The function or class, if the caller has it. The process is then the caller's, and
            its joblib settings are not changed. Otherwise `load` imports the target.
    """

    def __init__(self, target: Any = None) -> None:
        self.target = target
        self.pid = os.getpid()
        self.is_joblib_configured = target is not None
        self.first_warning = ""

    def load(self, code: Code) -> str:
        """Import `code`, start recording warnings, and return the fingerprint of its source."""
        self.target, fingerprint = importing.load(code)
        warnings.simplefilter("always", append=True)  # The code's own filters come first.
        warnings.showwarning = self.record_warning  # type: ignore[assignment]
        return fingerprint

    def exit_if_forked(self) -> None:
        """Exit if this is a fork made by user code, which must not serve requests."""
        if os.getpid() != self.pid:
            os._exit(0)

    def prepare(self, seed: int) -> None:
        """Seed the global generators, and make joblib sequential, as its workers are not seeded."""
        if not self.is_joblib_configured and "joblib" in sys.modules:
            sys.modules["joblib"].parallel_config(backend="sequential")
            self.is_joblib_configured = True
        seed_globals(seed)

    def record_warning(self, message: Warning | str, category: type[Warning], *_: Any) -> None:
        """Record a fit's first warning. One from an import occurs only once, and is ignored."""
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        if not (self.first_warning or any(file.startswith("<frozen importlib") for file in files)):
            self.first_warning = format_failure_reason(category.__name__, message)

    @contextmanager
    def record_fit(self, results: PluginResults, index: int) -> Iterator[None]:
        """Store the block's CPU time, first warning and any exception for replicate `index`."""
        self.first_warning, start_time = "", time.process_time()
        try:
            yield
        except (Exception, SystemExit) as error:
            results.failures[index] = build_failure(error)
        self.exit_if_forked()
        results.per_fit["seconds"][index] = time.process_time() - start_time
        if self.first_warning:
            results.warnings[index] = self.first_warning

    def inspect_plugin(self, options: dict[str, Any], is_log: bool) -> str:
        """Return the `Estimator.variant` of a survival estimator, or "" for a plug-in function.

        Raises:
            InputError: If the target is a regressor, or cannot be built with `options`.
        """
        if is_survival_model(self.target):
            return f"survival_{self.detect_coefficient_kind(options, is_log)}".rstrip("_")
        is_class = isclass(self.target) and hasattr(self.target, "predict")
        if is_class or not callable(self.target):
            raise InputError(
                "a regressor class goes under `model`, with a `correction`. So does an instance. "
                "A survival estimator has `predict_survival_function`, or a scikit-survival base."
            )
        return ""

    def inspect_regressor(self, options: dict[str, Any]) -> tuple[str, bool]:
        """Return the regressor's `Estimator.variant`, and whether it accepts `sample_weight`."""
        try:
            model = build_model(self.target, options)
            model.predict  # noqa: B018
            supports_weights = model_objects.supports_sample_weight(find_final_step(model)[1])
        except Exception as error:
            raise InputError(f"cannot build a regressor: {type(error).__name__}: {error}") from None
        if is_survival_model(model):
            raise InputError("a survival estimator goes under `use`, with no `correction`.")
        kind = self.detect_coefficient_kind(options, is_log=False)
        return kind and f"regressor_{kind}", supports_weights

    def detect_coefficient_kind(self, options: dict[str, Any], is_log: bool) -> str:
        """Build the model, and call `model_objects.detect_coefficient_kind` with fixed seeds."""
        try:
            model = build_model(self.target, options)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"cannot build the estimator: {reason}") from None
        self.prepare(0)
        with warnings.catch_warnings(action="ignore"):
            return model_objects.detect_coefficient_kind(model, is_log)

    def fit(
        self,
        columns: tuple[str, ...],
        estimands: tuple[str, ...],
        smooth_names: tuple[str, ...] = (),
        **arguments: Any,
    ) -> PluginResults:
        """Fit a plug-in to a batch of data sets. `arguments` are those of `call_plugin`."""
        count, row_count = arguments["z"].shape
        results = PluginResults(count, columns, estimands, smooth_names, row_count)
        self.call_plugin(results, **arguments)
        return results

    def call_plugin(
        self,
        results: PluginResults,
        points: list[PointArrays],
        z: Array,
        event: Array,
        stream: tuple[int, ...],
        ids: dict[int, int],
        options: dict[str, Any],
        confidence: float,
        auxiliary: dict[str, Array],
        times: Array | None,
        observation: dict[str, Array],
        prediction_request: PredictionRequest = NO_REQUEST,
    ) -> None:
        """Call the plug-in once for each replicate in `ids`, and store its output in `results`.

        Args:
            results: The container for the batch, which is updated in place.
            points: The points to predict at. The first entry is the data's.
            z: The observed response, as (replicate, row).
            event: The event indicator, as (replicate, row).
            stream: The entropy that, with the replicate's number, seeds the plug-in.
            ids: The number of each replicate to fit, by its index in the batch.
            options: Keyword arguments for the plug-in.
            confidence: The level of the study's intervals.
            auxiliary: The auxiliary variables by name, as (replicate, row).
            times: The observed times, as (replicate, row), or None if the plug-in gets none.
            observation: Those of `lower`, `upper`, `entry`, `cluster` and `weights` that the data
                have, as (replicate, row).
            prediction_request: Where to call the plug-in's `risk` and `survival`.
        """
        x, t = points[0]
        generators = [*map(build_generator, build_seed_sequences(stream, ids.values()))]
        for index, (rng, global_seed) in zip(ids, generators, strict=True):
            response = z[index].copy(), event[index].copy()
            data = DataSet(
                copy_replicate(x, index),
                [*results.columns],
                copy_replicate(t, index),
                *response,
                confidence,
                {name: values[index].copy() for name, values in auxiliary.items()},
                copy_replicate(times, index),
                [*results.smooth_names],
                **{name: values[index].copy() for name, values in observation.items()},
            )
            self.prepare(global_seed)
            with self.record_fit(results, index):
                results.add(index, result := self.target(data, rng, **copy.deepcopy(options)))
                store_predictions(results, index, result, points, prediction_request)

    def fit_regressor(
        self,
        inputs: list[Array],
        response: Array,
        weights: Array,
        seeds: dict[int, list[int]],
        options: dict[str, Any],
        has_coefficients: bool = False,
    ) -> PluginResults:
        """Fit a regressor to the rows of `inputs[0]` with positive weight. Predict at all `inputs`.

        `seeds` maps the index of each replicate to fit to its seeds for fitting and predicting.
        If `has_coefficients`, the result's `coef` has the intercept and then each input's slope.
        """
        results = PluginResults(len(response), ())
        for index, (fitting_seed, predicting_seed) in seeds.items():
            is_used = weights[index] > 0
            row_weights = weights[index, is_used]
            self.prepare(fitting_seed)
            with self.record_fit(results, index):
                model = build_model(self.target, options)
                fit_options = (
                    {}
                    if (row_weights == 1).all()
                    else {f"{find_final_step(model)[0]}sample_weight": row_weights}
                )
                model.fit(inputs[0][index].T[is_used], response[index, is_used], **fit_options)
                predictions = []
                for features in inputs:
                    seed_globals(predicting_seed)
                    predicted = model.predict(copy_replicate(features, index))
                    predictions.append(validation.validate_prediction(predicted, features.shape[2]))
                results.predictions[index] = predictions
                if has_coefficients:
                    x, fitted = copy_replicate(inputs[0], index), predictions[0]
                    if (slopes := model_objects.extract_slopes(model, x, fitted)) is not None:
                        intercept = model_objects.compute_intercept(x, fitted, slopes)
                        coef = results.get_or_create_array(results.per_term, "coef", 1 + x.shape[1])
                        coef[index] = [intercept, *slopes]
        return results

    def fit_survival_model(
        self,
        inputs: list[Array],
        z: Array,
        event: Array,
        is_log: bool,
        seeds: dict[int, list[int]],
        options: dict[str, Any],
        has_coefficients: bool,
        prediction_request: PredictionRequest,
    ) -> PluginResults:
        """Fit an estimator in scikit-survival's form to `inputs[0]` and the times on T's scale.

        `seeds` is as for `fit_regressor`. If `has_coefficients`, the result's `coef` has each
        input's slope. Its `survival` holds `StepCurves`, which the caller evaluates.
        """
        results, request = PluginResults(len(z), ()), prediction_request
        for index, (fitting_seed, predicting_seed) in seeds.items():
            self.prepare(fitting_seed)
            with self.record_fit(results, index):
                model, x = build_model(self.target, options), copy_replicate(inputs[0], index)
                if request.times is not None:
                    model_objects.enable_baseline(model)
                times = np.exp(z[index]) if is_log else z[index]
                model.fit(x.copy(), model_objects.build_survival_response(event[index], times))
                if has_coefficients:
                    predictor = model_objects.compute_linear_predictor(model, x, is_log)
                    if (slopes := model_objects.extract_slopes(model, x, predictor)) is not None:
                        coef = results.get_or_create_array(results.per_term, "coef", len(slopes))
                        coef[index] = slopes
                points = [copy_replicate(inputs[k], index) for k in request.point_indices]
                if request.scores_risk:
                    seed_globals(predicting_seed)
                    results.risks[index] = [model_objects.predict_risk(model, x) for x in points]
                if request.times is not None:
                    seed_globals(predicting_seed)
                    curves = [model_objects.predict_step_curves(model, x) for x in points]
                    if all(curves):
                        results.survival[index] = curves
        return results

    def draw(
        self, n: int, count: int, state: dict[str, Any], factors: dict[str, Any]
    ) -> tuple[dict[str, Array], Any]:
        """Return `count` data sets from a data function, and the generator's updated `state`."""
        rng = np.random.Generator(np.random.SFC64())
        rng.bit_generator.state = state
        data_sets = self.call_generator(n, count, rng, factors)
        if any(data_set.keys() != data_sets[0].keys() for data_set in data_sets):
            raise InputError("must return the same names every time.")
        columns = {key: np.stack([data_set[key] for data_set in data_sets]) for key in data_sets[0]}
        return columns, rng.bit_generator.state

    def call_generator(self, n: int, count: int, rng: Any, factors: dict[str, Any]) -> list[Any]:
        """Call the data function `count` times, and return the validated columns of each call."""
        data_sets = []
        for _ in range(count):
            self.prepare(int(rng.integers(2**32)))
            try:
                result = self.target(n, rng, **factors)
            except Exception as error:
                raise InputError(
                    f"raised an exception.\n{importing.format_user_traceback(error)}"
                ) from None
            data_sets.append(validation.validate_data_set(result, n))
        return data_sets
