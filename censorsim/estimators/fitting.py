"""The entry point that fits any estimator to a batch of data sets."""

import math
from dataclasses import replace

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.fit import ColumnSubsetPredictor, Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.errors import Failure, InputError
from censorsim.estimators import adapters
from censorsim.estimators.bootstrap import compute_bootstrap_se
from censorsim.estimators.context import Context
from censorsim.estimators.inference import DOMINANT_TIE
from censorsim.estimators.residual_tail import adjust_for_tail
from censorsim.plugins.supervisor import TimeLimit

NOT_FINITE = Failure("the fit is not finite")
NO_EVENTS, FEW_EVENTS = Failure("no events"), Failure("fewer events than coefficients")
NO_SE = "no SE for a term that rests on one event alone, or whose estimating function is flat"
NO_CLUSTERED_SE = "no SE for a term that rests on one cluster or one event alone"


def create_time_limit(estimator: Estimator) -> TimeLimit:
    """Return a new time limit for the estimator's `timeout`, which is infinite if unset."""
    return TimeLimit(estimator.settings.get("timeout") or math.inf)


def check_event_counts(estimator: Estimator, data: Sample, context: Context) -> None:
    """Record a failure for each replicate that has too few events for the estimator."""
    correction, response = estimator.correction, data.response
    # Count the expanded rows, and each row at least once.
    event_counts = np.maximum(response.event_counts, response.event_totals)
    if correction.needs_events if correction else not (estimator.target or estimator.estimands):
        context.record_failure(event_counts == 0, NO_EVENTS)
        if not correction or correction.needs_event_per_term:
            unknown_count = estimator.count_unknowns(data.columns, data.smooth_names)
            context.record_failure(event_counts < unknown_count, FEW_EVENTS)


def warn_of_missing_se(fit: Fit, data: Sample, context: Context) -> None:
    """Add a warning to each successful replicate that has a NaN SE and no stated reason for it."""
    if fit.se is not None and np.isnan(fit.se).any():
        is_missing = np.isnan(fit.se).any(axis=1) & ~context.get_failure_mask()
        is_missing &= ~np.asarray(fit.extras.get("warning") == DOMINANT_TIE)
        fit.add_warning(is_missing, NO_SE if data.response.cluster is None else NO_CLUSTERED_SE)


def estimate_on_columns(
    estimator: Estimator, data: Sample, context: Context, columns: tuple[str, ...]
) -> tuple[Fit, dict[int, Failure]]:
    """Call `estimate` with only `columns` as regressors. The fit predicts from all columns."""
    is_selected = np.isin(data.columns, columns)
    points = {name: p.take_columns(is_selected) for name, p in context.prediction_points.items()}
    context = replace(context, prediction_points=points)
    fit, failures = estimate(estimator, data.select_columns(columns), context)
    fit.predict = fit.predict and ColumnSubsetPredictor(fit.predict, is_selected)
    return fit, failures


@np.errstate(all="ignore")
def estimate(
    estimator: Estimator, data: Sample, context: Context | None = None
) -> tuple[Fit, dict[int, Failure]]:
    """Fit an estimator to every replicate of a sample.

    Args:
        estimator: The estimator, with its code attached if it runs user code.
        data: The batch of data sets.
        context: It is not modified. By default the replicate ids start at 1.

    Returns:
        The fit, and the failures by replicate id.

    Raises:
        InputError: If the estimator does not support the sample's kind of response, or has
            another number of smoothing values than the sample has smooth terms.
    """
    if estimator.model.needs_design:
        raise InputError(f"{estimator.model_name} is for simulations only: it needs the design.")
    if message := estimator.describe_unsupported_response(data.response.kinds):
        raise InputError(message)
    if message := estimator.describe_smoothing_mismatch(data.smooth_names):
        raise InputError(f"smoothing: {message}")
    if (kinds := estimator.select_response_kinds(data.response.kinds)) != data.response.kinds:
        data = data.keep_response_kinds(kinds)
    context = context or Context(np.arange(1, len(data.z) + 1))
    if (columns := estimator.select_columns(data.columns)) != data.columns:
        return estimate_on_columns(estimator, data, context, columns)
    if ResponseKind.CLUSTERED in kinds and not estimator.model.terms:  # It has no SEs to adjust.
        data = data.keep_response_kinds(kinds - {ResponseKind.CLUSTERED})
    if ResponseKind.LEFT_CENSORED in kinds & estimator.adapted_kinds:
        context = replace(context, is_reflected=True)
        fit, failures = estimate(estimator, adapters.reflect_sample(data), context)
        return adapters.reflect_fit(fit), failures
    if data.response.weights is not None and ResponseKind.WEIGHTED in estimator.adapted_kinds:
        copy_counts = adapters.count_copies(estimator, data.response.weights)
        fit, failures = estimate(estimator, adapters.expand_sample(data, copy_counts), context)
        return adapters.collapse_fit(fit, copy_counts), failures
    time_limit = context.time_limit or create_time_limit(estimator)
    context = replace(context, failures=dict(context.failures), time_limit=time_limit)
    check_event_counts(estimator, data, context)
    fit = (estimator.correction or estimator.model).load()(estimator, data, context)
    fit.operator = None  # It is the largest field, so release its memory for reuse at once.
    if predict := fit.predict:
        points = context.prediction_points
        kind = "risk" if fit.prediction.mean is None else "mean"
        fit.predictions = {name: Prediction(**{kind: predict(points[name])}) for name in points}
        for prediction in (fit.prediction, *fit.predictions.values()):
            context.require_finite(getattr(prediction, kind), NOT_FINITE)
    if estimator.se == "bootstrap":
        is_withheld = False if fit.se is None or estimator.target else np.isnan(fit.se)
        se = compute_bootstrap_se(estimator, data, context, fit, estimate)
        fit.se = np.where(is_withheld, np.nan, se)
    if estimator.se == "none":
        fit.band = None
    is_robust = estimator.se == "robust" or (estimator.se != "none" and "t_df" in fit.extras)
    if is_robust and not estimator.target and estimator.model.is_regression:
        warn_of_missing_se(fit, data, context)
    if "tail" in estimator.settings:
        fit = adjust_for_tail(estimator, data, context, fit)
    if fit.se is not None and "short_follow_up" in fit.extras:
        fit.se[fit.extras["short_follow_up"] == 1] = np.nan  # The bias far exceeds any interval.
    return fit, context.failures
