"""An estimator in scikit-survival's form as a standalone method."""

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.estimators import user_code
from censorsim.estimators.context import Context
from censorsim.estimators.linear import combine_columns
from censorsim.estimators.survival_functions import StepHazard
from censorsim.plugins.model_objects import StepCurves
from censorsim.plugins.validation import PluginResults

REPLICATES_PER_REQUEST = 8  # A replicate's step curves have a value for each row and fitted time.


@np.errstate(all="ignore")
def evaluate_step_curves(curves: StepCurves, times: Array, is_log: bool) -> Array:
    """Return `curves` at `times` as (row, time). `StepHazard` completes them, on the scale of z."""
    steps, times = (np.log(curves.times), np.log(times)) if is_log else (curves.times, times)
    return np.exp([-StepHazard(steps, hazard)(times) for hazard in -np.log(curves.survival)])


def request_fits(
    estimator: Estimator, data: Sample, context: Context, inputs: list[Array], indices: list[int]
) -> PluginResults:
    """Fit the replicates at `indices`, and evaluate their curves. The result has only those."""
    request, context = user_code.build_prediction_request(context), context.take(indices)
    results = user_code.call_user_code(
        estimator,
        context,
        "fit_survival_model",
        inputs=[array[indices] for array in inputs],
        z=data.z[indices],
        event=data.event[indices],
        is_log=estimator.is_log,
        seeds=user_code.draw_seeds(context, context.get_active_indices()),
        has_coefficients=bool(estimator.model.terms),
        prediction_request=request,
    )
    if (times := request.times) is not None:
        for index, curve_sets in results.survival.items():
            results.survival[index] = [
                evaluate_step_curves(curves, times, estimator.is_log) for curves in curve_sets
            ]
    return results


def fit_survival_model(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the user's survival estimator to each replicate. It predicts no mean."""
    inputs = [data.build_inputs(p) for p in (data.points, *context.prediction_points.values())]
    results = PluginResults(len(data.z), ())
    coef, indices = np.full(inputs[0].shape[:2], np.nan), context.get_active_indices()
    for start in range(0, len(indices), REPLICATES_PER_REQUEST):
        selected = indices[start : start + REPLICATES_PER_REQUEST]
        part = request_fits(estimator, data, context, inputs, selected)
        coef[selected] = part.per_term.get("coef", np.nan)
        results.per_fit["seconds"][selected] = part.per_fit["seconds"]
        for name in ("risks", "survival", "warnings"):
            getattr(results, name).update({selected[k]: v for k, v in getattr(part, name).items()})
    fit = Fit(Prediction(), extras=results.per_fit | user_code.build_warning_extras(results))
    if estimator.model.terms:
        fit.coef = coef
    if fit.coef is not None and estimator.scale == CoefficientScale.LOG_HAZARD_RATIO:
        predictions = [Prediction(risk=combine_columns(fit.coef, x)) for x in inputs]
    else:
        predictions = [Prediction(np.full(x.shape[::2], np.nan)) for x in inputs]
    fit.prediction = predictions[0]
    fit.predictions = dict(zip(context.prediction_points, predictions[1:], strict=True))
    return user_code.attach_survival_predictions(fit, results, context)
