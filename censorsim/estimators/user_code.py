"""User code as an estimator: a plug-in, or a scikit-learn-style regressor as the model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.components.measures import (
    FROM_COEF,
    MEASURES,
    OVERRIDABLE_MEASURES,
    PREDICTION_MEASURES,
)
from censorsim.data.arrays import Array, drop_term_axis
from censorsim.data.fit import Fit, Fitter
from censorsim.data.prediction import Prediction
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import InputError
from censorsim.estimators.context import Context
from censorsim.estimators.linear import compute_linear_terms
from censorsim.plugins.code import Code
from censorsim.plugins.supervisor import Supervisor
from censorsim.plugins.validation import NO_REQUEST, PluginResults, PredictionRequest
from censorsim.storage.columns import LIST_COLUMNS

COLUMN_BY_RESULT_KEY = {"lower": "lower", "upper": "upper", "p": "p", "df": "t_df"}
CURVE_POINT_NAMES = ("f", "curve")  # Only the mean is predicted at these sets of points.
RESERVED_NAMES = {
    *(MEASURES.keys() - {"df", "scale", "loglik", *PREDICTION_MEASURES, *OVERRIDABLE_MEASURES}),
    *LIST_COLUMNS,
    FROM_COEF,
    *COLUMN_BY_RESULT_KEY.values(),
    *("key", "scenario", "estimator", "replicate", "term", "failure", "warning", "stored"),
    *("estimate", "se", "truth", "n", "censoring", "seconds", "warned", "architecture"),
}


def attach_code(
    estimator: Estimator,
    study_directory: Path,
    supervisor: Supervisor,
    functions: Mapping[str, Any] = {},
    allows_hazard_ratios: bool = False,
) -> Estimator:
    """Import, fingerprint and validate the estimator's user code, if it has any.

    Args:
        estimator: The estimator.
        study_directory: The directory to which its target is relative.
        supervisor: Runs the code in a child process.
        functions: Pickled functions that were passed from Python, by target.
        allows_hazard_ratios: Whether the caller reads the scale from the returned estimator. If
            not, a Cox-type model has no coefficients, which would be taken for shifts in y.

    Returns:
        The estimator with its `code` set.

    Raises:
        InputError: If the code would fail on every data set.
    """
    if not estimator.target:
        return estimator
    code = Code(estimator.target, study_directory, tuple(estimator.settings["depends"] or ()))
    code = supervisor.inspect(code.attach_pickled_function(functions))
    options = estimator.settings["options"]
    if not estimator.correction:
        is_log = estimator.is_log
        variant = supervisor.send_request(code, "inspect_plugin", options=options, is_log=is_log)
        if variant == "survival_hazard" and not allows_hazard_ratios:
            variant = "survival"
    else:
        variant, supports_weights = supervisor.send_request(
            code, "inspect_regressor", options=options
        )
        if estimator.correction.uses_weights and not supports_weights:
            name = estimator.correction_name
            raise InputError(f"under `{name}` a regressor's fit must take `sample_weight`.")
    estimator = replace(estimator, code=code).bind_variant(variant)
    if not estimator.model.terms and (estimator.se == "bootstrap" or estimator.truth == "limit"):
        key = "se: bootstrap" if estimator.se == "bootstrap" else "truth: limit"
        raise InputError(f"`{key}` needs coefficients, but {estimator.name} has none.")
    return estimator


def load(job: tuple[Estimator, Path, Mapping[str, Any]], supervisor: Supervisor) -> Any:
    """Run `attach_code` as a worker's task, and return the estimator and its dependencies."""
    estimator, study_directory, functions = job
    estimator = attach_code(
        estimator, study_directory, supervisor, functions, allows_hazard_ratios=True
    )
    return estimator, supervisor.get_dependencies(estimator.code)


def call_user_code(
    estimator: Estimator, context: Context, request: str, **arguments: Any
) -> PluginResults:
    """Send `request` to the estimator's child process, and record its CPU time and failures."""
    assert context.supervisor and context.time_limit and estimator.code
    arguments["options"] = estimator.model_settings.options
    results = context.supervisor.send_request(
        estimator.code, request, context.time_limit, **arguments
    )
    context.time_limit.cpu_seconds += results.per_fit["seconds"].sum()
    for index, failure in results.failures.items():
        context.record_failure(index, failure)
    return results


def build_warning_extras(results: PluginResults) -> dict[str, Array]:
    """Return the `warned` column, and the `warning` column if any replicate warned."""
    extras = {"warned": np.zeros(results.count)}
    if indices := list(results.warnings):
        extras["warning"] = np.full(results.count, None)
        extras["warned"][indices], extras["warning"][indices] = 1, list(results.warnings.values())
    return extras


def attach_predictions(
    fit: Fit, results: PluginResults, means: list[Array], context: Context
) -> Fit:
    """Return `fit` with the predictions in `results`.

    `means` holds the defaults for a replicate without predictions, first at the training rows and
    then at each of the context's points. It is updated in place.
    """
    for index, predictions in results.predictions.items():
        for mean, values in zip(means, predictions, strict=True):
            mean[index] = values
    by_name = dict(zip(context.prediction_points, map(Prediction, means[1:]), strict=True))
    return replace(fit, prediction=Prediction(means[0]), predictions=by_name)


def build_prediction_request(context: Context) -> PredictionRequest:
    """Return the request for `context`, whose points follow the training rows in a list."""
    names = enumerate(context.prediction_points, 1)
    indices = tuple(index for index, name in names if name not in CURVE_POINT_NAMES)
    if not indices:
        return NO_REQUEST
    return PredictionRequest(indices, context.scores_risk, context.prediction_times)


def attach_survival_predictions(fit: Fit, results: PluginResults, context: Context) -> Fit:
    """Add the risk scores and survival probabilities in `results` to `fit.predictions`."""
    names = [name for name in context.prediction_points if name not in CURVE_POINT_NAMES]
    for kind, arrays_by_index in (("risk", results.risks), ("survival", results.survival)):
        by_name = zip(names, zip(*arrays_by_index.values(), strict=True), strict=False)
        for name, arrays in by_name:
            values = np.full((results.count, *arrays[0].shape), np.nan)
            values[list(arrays_by_index)] = arrays
            fit.predictions[name] = replace(fit.predictions[name], **{kind: values})
    return fit


def draw_seeds(context: Context, indices: list[int]) -> dict[int, list[int]]:
    """Return a model's seeds for fitting and for predicting, by the index of the replicate."""
    rngs = {index: (context.create_rng(index), context.create_rng(index, 1)) for index in indices}
    return {index: [int(rng.integers(2**32)) for rng in pair] for index, pair in rngs.items()}


def get_observation_arrays(response: Response) -> dict[str, Array]:
    """Return the arrays besides z and `event`. Left censoring is expressed by the bounds."""
    arrays = response.get_arrays()
    del arrays["z"], arrays["event"]
    if response.kind == ResponseKind.LEFT_CENSORED:
        arrays["lower"], arrays["upper"] = response.get_bounds()
    return arrays


def compute_band_limits(results: PluginResults, confidence: float) -> tuple[Array, Array] | None:
    """Return `Fit.f_limits`: a plug-in's `f_lower` and `f_upper`, or else those from `f_se`."""
    curves = results.curves
    if curves.keys() == {"f"}:
        return None
    half_width = NormalDist().inv_cdf((1 + confidence) / 2) * curves.get("f_se", np.nan)
    lower, upper = curves["f"] - half_width, curves["f"] + half_width
    for limit, key in ((lower, "f_lower"), (upper, "f_upper")):
        if key in curves:
            np.copyto(limit, curves[key], where=~np.isnan(curves[key]))
    return drop_term_axis(lower), drop_term_axis(upper)


def fit_plugin(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Call a plug-in on each replicate. Without `predict` and `f`, it predicts x @ coef."""
    point_sets = [data.points, *context.prediction_points.values()]
    variable_names = (*data.columns, *data.smooth_names, *data.auxiliary_names)
    has_time = estimator.is_log and "time" not in variable_names
    results = call_user_code(
        estimator,
        context,
        "fit",
        columns=data.columns,
        estimands=estimator.estimands,
        smooth_names=data.smooth_names,
        points=list(map(tuple, point_sets)),
        z=data.z,
        event=data.event,
        stream=context.stream,
        ids={index: int(context.ids[index]) for index in context.get_active_indices()},
        confidence=estimator.confidence,
        auxiliary={name: data.get_variable(name) for name in data.auxiliary_names},
        times=np.exp(data.z) if has_time else None,
        observation=get_observation_arrays(data.response),
        prediction_request=build_prediction_request(context),
    )
    for name in results.values.keys() & RESERVED_NAMES:
        raise InputError(
            f"{estimator.name}: `values` cannot have the name '{name}', which is taken."
        )
    per_term, term_count = results.per_term, len(results.term_indices)
    coef, se = (
        per_term[key] if key in per_term else np.full((results.count, term_count), np.nan)
        for key in ("coef", "se")
    )
    extras = {
        column: per_term[key] for key, column in COLUMN_BY_RESULT_KEY.items() if key in per_term
    }
    extras |= results.per_fit | results.values | build_warning_extras(results)
    is_from_coef = np.isfinite(coef[:, : len(data.columns)].sum(axis=1))
    is_from_coef[list(results.predictions)] = False
    means = [(coef[:, None, : len(data.columns)] @ points.x)[:, 0] for points in point_sets]
    fit = Fit(Prediction(), coef=coef, se=se, extras=extras)
    if (f := results.curves.get("f")) is not None:
        fit.f, fit.f_limits = drop_term_axis(f), compute_band_limits(results, estimator.confidence)
        has_curves = ~np.isnan(f).all(axis=(1, 2))
        is_from_coef[has_curves] = False
        for mean in means:  # x @ coef omits the curves.
            mean[has_curves] = np.nan
    if is_from_coef.any():
        extras[FROM_COEF] = np.where(is_from_coef, 1.0, np.nan)
    fit = attach_predictions(fit, results, means, context)
    return attach_survival_predictions(fit, results, context)


def prepare_regressor(
    estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Return a function that fits the user's regressor to a response, in each replicate."""
    point_sets = [data.points, *context.prediction_points.values()]
    inputs = [data.build_inputs(points) for points in point_sets]
    first_term = 0 if data.has_intercept else 1  # The host always returns an intercept.
    w = np.ones(data.z.shape) if weights is None else weights

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        results = call_user_code(
            estimator,
            context,
            "fit_regressor",
            inputs=inputs,
            response=response,
            weights=w,
            seeds=draw_seeds(context, context.get_active_indices(response)),
            has_coefficients=bool(estimator.model.terms),
        )
        means = [np.full((len(array), array.shape[2]), np.nan) for array in inputs]
        model_fit = Fit(Prediction(), extras=build_warning_extras(results))
        if estimator.model.terms:
            missing = np.full((results.count, 1 + inputs[0].shape[1]), np.nan)
            coef = model_fit.coef = results.per_term.get("coef", missing)[:, first_term:]
            model_fit.f = None if data.t is None else compute_linear_terms(coef, data.t)
        return attach_predictions(model_fit, results, means, context)

    return fit
