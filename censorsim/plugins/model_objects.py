"""Building and reading users' models in the forms of scikit-learn and scikit-survival.

Neither library is imported here: a model is recognised by its attributes.
"""

import copy
from contextlib import suppress
from inspect import Parameter, isclass, signature, unwrap
from typing import Any, NamedTuple

import numpy as np

from censorsim.plugins.validation import Array, validate_prediction, validate_survival

RELATIVE_TOLERANCE = 1e-5  # On a linear predictor's error. It allows for single precision.
PROBE_SHAPE = (80, 4)  # The rows and columns of the data in `detect_coefficient_kind`.


class StepCurves(NamedTuple):
    """Right-continuous survival curves, which are 1 before their first time."""

    times: Array  # Ascending, as (step,).
    survival: Array  # As (row, step).


def is_model_instance(target: Any) -> bool:
    """Return whether `target` is a model, as opposed to a class or a function."""
    return hasattr(target, "fit") and not isclass(target)


def build_model(target: Any, options: dict[str, Any]) -> Any:
    """Return a new model with `options`, from a class, a factory function or an instance."""
    options = copy.deepcopy(options)
    if not is_model_instance(target):
        return target(**options)
    can_clone = hasattr(target, "__sklearn_clone__")  # A clone discards any earlier fit.
    model = target.__sklearn_clone__() if can_clone else copy.deepcopy(target)
    if options:
        model.set_params(**options)
    return model


def supports_sample_weight(model: Any) -> bool:
    """Return whether `model.fit` accepts the keyword `sample_weight`."""
    accepted = signature(model.fit).parameters
    return "sample_weight" in accepted or any(
        parameter.kind == Parameter.VAR_KEYWORD for parameter in accepted.values()
    )


def find_final_step(model: Any) -> tuple[str, Any]:
    """Return the keyword prefix and the estimator inside scikit-learn pipelines and searches."""
    if hasattr(model, "steps"):
        name, step = model.steps[-1]
        prefix, inner = find_final_step(step)
        return f"{name}__{prefix}", inner
    is_search = hasattr(model, "refit") and hasattr(model, "estimator")
    return find_final_step(model.estimator) if is_search else ("", model)


def find_fitted_step(model: Any) -> tuple[Any, list[Any]]:
    """Return the estimator inside fitted pipelines and searches, and the transformers before it."""
    if hasattr(model, "steps"):
        final_step, transformers = find_fitted_step(model.steps[-1][1])
        earlier_steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return final_step, earlier_steps + transformers
    if hasattr(model, "best_estimator_"):
        return find_fitted_step(model.best_estimator_)
    return model, []


def transform_inputs(transformers: list[Any], x: Array) -> Any:
    """Apply `transformers` in order to a copy of `x`."""
    x = x.copy()
    for transformer in transformers:
        x = transformer.transform(x)
    return x


def is_survival_model(target: Any) -> bool:
    """Return whether a class or an instance is an estimator in scikit-survival's form."""
    model = target if isclass(target) else find_final_step(target)[1]
    classes = (model if isclass(model) else type(model)).__mro__
    is_from_library = any(cls.__module__.startswith("sksurv.") for cls in classes)
    has_curves = hasattr(model, "predict_survival_function")
    return hasattr(model, "predict") and (is_from_library or has_curves)


def predicts_time(model: Any) -> bool:
    """Return whether a fitted survival model's `predict` is higher for a later event."""
    return not getattr(find_fitted_step(model)[0], "_predict_risk_score", True)


def build_survival_response(event: Array, times: Array) -> Array:
    """Return scikit-survival's structured array of (event, time)."""
    if (times < 0).any():
        raise ValueError(
            f"a survival estimator needs times of at least 0, but one is {times.min():g}. "
            "If y is a log time, set `log: true`"
        )
    response = np.empty(len(times), [("event", bool), ("time", float)])
    response["event"], response["time"] = event, times
    return response


def enable_baseline(model: Any) -> None:
    """Make an unfitted Coxnet model fit the baseline hazard, which its curves need."""
    if hasattr(final_step := find_final_step(model)[1], "fit_baseline_model"):
        final_step.fit_baseline_model = True


def predict_risk(model: Any, x: Array) -> Array:
    """Return a fitted survival model's score at `x`, which is higher for an earlier event."""
    values = validate_prediction(model.predict(x.copy()), len(x))
    return -values if predicts_time(model) else values


def predict_step_curves(model: Any, x: Array) -> StepCurves | None:
    """Return a fitted survival model's curves at `x`, or None if it has none."""
    final_step, transformers = find_fitted_step(model)
    # Boosting has the method under every loss, but supports it only when it predicts a risk.
    is_boosted_time = hasattr(final_step, "loss") and predicts_time(model)
    if is_boosted_time or not hasattr(final_step, "predict_survival_function"):
        return None
    functions = final_step.predict_survival_function(transform_inputs(transformers, x))
    if not all(hasattr(function, "x") for function in functions):
        raise TypeError("predict_survival_function must return a StepFunction for each row")
    times = np.array(functions[0].x, float)
    if not all(f.x is functions[0].x or np.array_equal(f.x, times) for f in functions):
        raise ValueError("predict_survival_function must give every row the same times")
    survival = [function.a * function.y + function.b for function in functions]
    return StepCurves(times, validate_survival(survival, len(x), len(times)))


def is_shifted_copy(values: Array, expected: Array) -> bool:
    """Return whether `values` equal `expected` plus a constant, up to rounding."""
    tolerance = RELATIVE_TOLERANCE * np.ptp(expected) + 1e-10 * np.abs(values).max()
    return bool(np.isfinite(values).all() and np.ptp(values - expected) <= tolerance)


@np.errstate(all="ignore")
def extract_slopes(model: Any, x: Array, predictor: Array) -> Array | None:
    """Return a fitted model's `coef_` on the scale of the columns of `x`.

    A pipeline's affine transformations, such as scaling or selecting columns, are inverted.

    Returns:
        The slopes, or None unless `predictor` equals x @ slopes plus a constant.
    """
    final_step, transformers = find_fitted_step(model)
    if (coef := getattr(final_step, "coef_", None)) is None:
        return None
    coef = np.asarray(coef, float)
    coef = coef[:, -1] if hasattr(final_step, "alphas_") and coef.ndim == 2 else coef.ravel()
    jacobian = np.eye(x.shape[1])
    if transformers:
        steps = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        points = x.mean(axis=0) + np.vstack([np.zeros(len(steps)), np.diag(steps)])
        try:
            transformed = np.asarray(transform_inputs(transformers, points), float)
        except (TypeError, ValueError):  # An encoder rejects new values, or its result is sparse.
            return None
        jacobian = (transformed[1:] - transformed[0]) / steps[:, None]
    if len(coef) - jacobian.shape[1] not in (0, 1):  # Componentwise boosting prepends an intercept.
        return None
    slopes = jacobian @ coef[len(coef) - jacobian.shape[1] :]
    return slopes if is_shifted_copy(predictor, x @ slopes) else None


def compute_intercept(x: Array, fitted: Array, slopes: Array) -> float:
    """Return the constant in `fitted` = constant + x @ slopes. A rounding error becomes 0."""
    intercept = float(np.mean(fitted - x @ slopes))
    return intercept if abs(intercept) > 1e-13 * np.abs(fitted).max() else 0.0


@np.errstate(all="ignore")
def compute_linear_predictor(model: Any, x: Array, is_log: bool) -> Array:
    """Return a fitted survival model's risk score, or its predicted time on the scale of z."""
    values = np.ravel(model.predict(x.copy()))
    return np.log(values) if is_log and predicts_time(model) else values


def refers_to_coef(model: Any) -> bool:
    """Return whether the class of the model's final step defines or uses the name `coef_`."""
    for cls in type(find_final_step(model)[1]).__mro__:
        methods = (unwrap(member) for member in vars(cls).values() if hasattr(member, "__code__"))
        if "coef_" in vars(cls) or any("coef_" in m.__code__.co_names for m in methods):
            return True
    return False


def detect_coefficient_kind(model: Any, is_log: bool) -> str:
    """Return what an unfitted model's coefficients measure: "location", "hazard" or "" for none.

    `coef_` exists only after a fit, so a model that may have it is fitted to a small data set. A
    ranking model's weights are on neither scale, and a model that fails has no coefficients.
    """
    if not refers_to_coef(model):
        return ""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 2, PROBE_SHAPE)
    y = 1 + x @ np.arange(1, x.shape[1] + 1) / 4 + rng.uniform(0, 2, len(x))
    with suppress(Exception):
        if not is_survival_model(model):
            model.fit(x.copy(), y)
            slopes = extract_slopes(model, x, np.ravel(model.predict(x.copy())))
            return "" if slopes is None else "location"
        enable_baseline(model)
        model.fit(x.copy(), build_survival_response(np.arange(len(x)) % 8 > 0, y))
        predictor = compute_linear_predictor(model, x, is_log)
        if extract_slopes(model, x, predictor) is None:
            return ""
        if predicts_time(model):
            return "location"
        if curves := predict_step_curves(model, x):
            survival = curves.survival[:, len(curves.times) // 4]
            return "hazard" if is_shifted_copy(np.log(-np.log(survival)), predictor) else ""
    return ""
