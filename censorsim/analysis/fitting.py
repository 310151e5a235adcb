"""Fitting estimators to one data set.

`fit_estimator` is the driver for both `censorsim fit` and `CensoredRegressor`. `run_analyses` adds
the scores and the smooth effect that the command reports.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from censorsim._utils import console
from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.analysis.brier_score import HeldOutSurvival, select_scored_times
from censorsim.analysis.cross_validation import FOLD_COUNT, NO_TIMES, StepCallback, cross_validate
from censorsim.analysis.dataset import Dataset
from censorsim.analysis.hazards import convert_time_scale, has_hazard_scale
from censorsim.analysis.prediction_rows import NewRows
from censorsim.analysis.prediction_times import convert_times
from censorsim.analysis.request import FitRequest
from censorsim.analysis.smooth_effects import (
    SmoothEffect,
    build_effect_points,
    compute_smooth_effects,
)
from censorsim.analysis.survival_predictions import (
    SurvivalPrediction,
    build_time_grid,
    predict_new_survival,
    request_survival,
)
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.components.measures import FROM_COEF
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.errors import CensorsimError, InputError
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import estimate
from censorsim.estimators.schoenfeld import ProportionalHazardsCheck, check_proportional_hazards
from censorsim.estimators.user_code import attach_code
from censorsim.metrics.per_fit import compute_observed_scores
from censorsim.plugins.fingerprints import Dependencies
from censorsim.plugins.supervisor import PluginProcessError, Supervisor

STEPS_PER_ESTIMATOR = FOLD_COUNT + 2  # Progress steps: the fit, each fold and the smooth effect.
MEDIAN_DIGITS = 10  # The search finds a step of a curve only to a relative error of about 1e-11.


@dataclass(frozen=True)
class Analysis:
    """One estimator's fit to a data set, with its scores."""

    estimator: Estimator
    terms: tuple[str, ...]
    fit: Fit
    scores: dict[str, Any]
    smooth_effects: tuple[SmoothEffect, ...] = ()  # One for each smooth covariate, or none.
    dependencies: Dependencies = field(default_factory=dict)  # Of a plug-in: files and packages.
    hazards_check: ProportionalHazardsCheck | None = None  # Of a Cox model.
    held_out: HeldOutSurvival | None = None  # At the times of --at that have a Brier score.
    new_survival: SurvivalPrediction | None = None  # With the median in the units of the data.

    @property
    def has_fitted_values(self) -> bool:
        return self.fit.prediction.mean is not None and bool(np.isfinite(self.fit.fitted).all())


def mask_predictions(estimator: Estimator, fit: Fit) -> Fit:
    """Replace a plug-in's x @ coef by NaN, unless `truth: mean` says it estimates the mean."""
    if FROM_COEF not in fit.extras or estimator.estimates_mean:
        return fit

    def mask_mean(prediction: Prediction) -> Prediction:
        return replace(prediction, mean=np.full_like(prediction.get_mean(), np.nan))

    predictions = {name: mask_mean(each) for name, each in fit.predictions.items()}
    return replace(fit, prediction=mask_mean(fit.prediction), predictions=predictions)


@contextmanager
def convert_process_errors(estimator: Estimator) -> Iterator[None]:
    """Convert a crash of a plug-in's process to a `CensorsimError` that names `estimator`."""
    try:
        yield
    except PluginProcessError as error:
        raise CensorsimError(f"{estimator.name} {error}.") from None


def fit_estimator(
    estimator: Estimator, data: Sample, context: Context, code_directory: Path
) -> tuple[Estimator, Fit]:
    """Load the code of `estimator`, if it has any, and fit it to one data set.

    Args:
        estimator: The estimator to fit.
        data: A sample with one replicate.
        context: The seed, the prediction points and the supervisor, which must not be None.
        code_directory: The directory that the path of a plug-in is relative to.

    Returns:
        The estimator with its code attached, and its fit.

    Raises:
        InputError: The estimator cannot be fitted to these data.
        CensorsimError: A plug-in raised an exception, or its process crashed.
    """
    assert context.supervisor
    with convert_process_errors(estimator):
        estimator = attach_code(estimator, code_directory, context.supervisor)
        fit, failures = estimate(estimator, data, context)
    for failure in failures.values():
        if failure.traceback:
            raise CensorsimError(f"{estimator.name} failed:\n{failure.traceback.rstrip()}")
        raise InputError(f"{estimator.name} cannot be fitted: {failure.reason}.")
    return estimator, fit


def score_fitted_values(data: Sample, fitted: Array) -> dict[str, Array]:
    """Return the weighted MSE and R² against z, unless z is imputed or truncated."""
    if data.response.kinds & {ResponseKind.INTERVAL_CENSORED, ResponseKind.DELAYED_ENTRY}:
        return {}
    if (weights := data.response.weights) is None:
        return compute_observed_scores(data, fitted)
    mse, variance = (
        np.average((data.z - centre) ** 2, axis=1, weights=weights)
        for centre in (fitted, np.average(data.z, weights=weights))
    )
    return {"fit_mse": mse, "fit_r2": 1 - mse / variance}


def run_analysis(
    estimator: Estimator,
    data: Sample,
    context: Context,
    on_step: StepCallback,
    jobs: int,
    times: Array = NO_TIMES,
) -> Analysis:
    """Fit and cross-validate `estimator`, and call `on_step` after each progress step.

    `times` are those of `--at`, on the scale of z.
    """
    points = dict(context.prediction_points)
    if data.t is not None:
        points["curve"] = build_effect_points(data)
    fit_context = replace(context, prediction_points=points)
    if len(times) and "new" in points:
        grid = build_time_grid(data, times, points["new"].x.shape[2])
        fit_context = request_survival(estimator, fit_context, grid)
    estimator, fit = fit_estimator(estimator, data, fit_context, Path.cwd())
    on_step()
    fit = mask_predictions(estimator, fit)
    terms = estimator.list_terms(data.columns, data.smooth_names)
    with np.errstate(all="ignore"):
        per_replicate = fit.extras
        if not has_hazard_scale(estimator):
            per_replicate = score_fitted_values(data, fit.fitted) | fit.extras
    scores = {name: values[0] for name, values in per_replicate.items()}
    if fit.df is not None:
        scores["df"] = fit.df[0]
    with convert_process_errors(estimator):
        scored_times = select_scored_times(data.response, times)
        cv_scores, held_out = cross_validate(estimator, data, context, on_step, jobs, scored_times)
    curve = fit.predictions.get("curve", Prediction())
    effects = compute_smooth_effects(estimator, data, fit, curve)
    on_step()
    dependencies = context.supervisor.get_dependencies(estimator.code) if context.supervisor else {}
    return Analysis(
        estimator, terms, fit, scores | cv_scores, effects, dependencies, held_out=held_out
    )


def add_new_survival(
    analysis: Analysis, data: Sample, new_rows: NewRows, times: Array, is_log: bool
) -> Analysis:
    """Return `analysis` with its survival at `new_rows`. `is_log` is the scale of z and `times`."""
    with np.errstate(all="ignore"):
        new = predict_new_survival(analysis.estimator, data, analysis.fit, times, new_rows.strata)
        if new:
            median = np.exp(new.median) if is_log else new.median
            rounded = [float(f"{value:.{MEDIAN_DIGITS}g}") for value in median.tolist()]
            new = new._replace(median=np.array(rounded))
    return replace(analysis, new_survival=new)


def add_hazards_check(analysis: Analysis, dataset: Dataset, smooth: tuple[str, ...]) -> Analysis:
    """Return `analysis` with the test of proportional hazards by term, if it is a Cox fit."""
    if analysis.estimator.model_name != "cox" or analysis.fit.coef is None:
        return analysis
    kinds = analysis.estimator.select_response_kinds(dataset.data.response.kinds)
    columns = analysis.terms[: len(analysis.terms) - len(smooth)]
    groups = {
        term: indices
        for term, names in dataset.term_columns.items()
        if (indices := [columns.index(name) for name in names if name in columns])
    } | {name: [index] for index, name in enumerate(smooth, len(columns))}
    coef = analysis.fit.coef[0]
    data = dataset.data.keep_response_kinds(kinds)
    check = check_proportional_hazards(analysis.estimator, data, coef, groups)
    return replace(analysis, hazards_check=check)


def run_analyses(request: FitRequest, dataset: Dataset, jobs: int = 1) -> list[Analysis]:
    """Analyse `dataset` with each estimator, and show the progress.

    The predictions at its new rows, if any, are in each fit's `predictions["new"]`. Up to `jobs`
    threads cross-validate.
    """
    analyses: list[Analysis] = []
    estimators = dataset.estimators
    completed_steps, total_steps = 0, STEPS_PER_ESTIMATOR * len(estimators)
    with ONE_BLAS_THREAD, console.show_progress() as update, closing(Supervisor()) as supervisor:

        def report_progress(step_fraction: float) -> None:
            name = estimators[len(analyses)].name
            update((completed_steps + step_fraction) / total_steps, f"fitting {name}")

        def finish_step() -> None:
            nonlocal completed_steps
            completed_steps += 1
            report_progress(0.0)

        points = {"new": dataset.new_rows.points} if dataset.new_rows else {}
        context = Context(
            np.array([1]),
            prediction_points=points,
            supervisor=supervisor,
            progress=report_progress,
            scores_risk=True,
        )
        for estimator in estimators:
            report_progress(0.0)
            data = convert_time_scale(estimator, dataset.data, request.log)
            is_log = request.log or estimator.model.needs_log_time
            times = convert_times(request.at, is_log)
            analysis = run_analysis(estimator, data, context, finish_step, jobs, times)
            if request.at and dataset.new_rows:
                analysis = add_new_survival(analysis, data, dataset.new_rows, times, is_log)
            analyses.append(add_hazards_check(analysis, dataset, request.smooth))
            completed_steps = STEPS_PER_ESTIMATOR * len(analyses)
    return analyses
