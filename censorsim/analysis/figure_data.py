"""What the figures of `fit` show, as plain values that can be sent to another process.

This module does not import Matplotlib.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from censorsim.analysis.brier_score import CalibrationGroups, compute_calibration
from censorsim.analysis.fitting import Analysis
from censorsim.analysis.hazards import has_hazard_scale
from censorsim.analysis.request import FitRequest
from censorsim.analysis.response_columns import get_row_weights, transform_response
from censorsim.analysis.result import Coefficient, FitResult
from censorsim.analysis.smooth_effects import SmoothEffect
from censorsim.analysis.survival_curves import PlottedCurve, estimate_plotted_curve
from censorsim.data.arrays import Array, add_term_axis
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.kaplan_meier import sort_times


class FittedValues(NamedTuple):
    """One estimator's fitted values and residuals."""

    name: str
    fitted: Array
    residuals: PlottedCurve
    distribution: str  # The assumed error distribution, or "" if no scale was estimated for one.
    scale: float


class SchoenfeldPanel(NamedTuple):
    """The scaled Schoenfeld residuals of one coefficient of a Cox fit, by ascending time."""

    coefficient: Coefficient
    transformed_time: Array
    residuals: Array
    weights: Array


class FittedCurves(NamedTuple):
    """One estimator's effect of each smooth covariate."""

    name: str
    effects: tuple[SmoothEffect, ...]
    is_hazard: bool
    residuals: Array | None  # z minus the fitted values, if the fit and the response have those.


@dataclass(frozen=True)
class FigureData:
    """The input of the figures. Arrays have one value for each row."""

    time_name: str
    response_name: str
    smooth_names: tuple[str, ...]
    is_log: bool
    response: Response
    t: Array | None  # (smooth term, row)
    time_response: Response  # On the scale of the data, even if `is_log`.
    time_curve: PlottedCurve
    terms: list[str]  # Without the intercept.
    coefficients: list[Coefficient]
    hazard_terms: list[str]
    hazard_coefficients: list[Coefficient]
    schoenfeld_panels: list[SchoenfeldPanel]
    fits: list[FittedValues]
    curves: list[FittedCurves]
    calibration: dict[str, dict[str, CalibrationGroups]]  # By the time's label, then by estimator.


def list_figure_files(request: FitRequest) -> list[str]:
    """Return the paths of the figure files that `request` can produce."""
    names = ["kaplan_meier", "forest", "residuals", "fitted"]
    names += ["smooth"] if request.smooth else []
    names += ["calibration"] if request.at else []
    if any(map(has_hazard_scale, request.estimators)):
        names += ["hazard_ratios", "schoenfeld", *(["smooth_hazard"] if request.smooth else [])]
    return [f"figures/{name}.{suffix}" for name in names for suffix in ("png", "pdf")]


def collect_fitted_values(analysis: Analysis, data: Sample) -> FittedValues:
    """Return the fitted values of `analysis`, and its residuals from `data`."""
    fitted, correction = analysis.fit.fitted[0], analysis.estimator.correction
    residuals = estimate_plotted_curve(transform_response(data.response, lambda z: z - fitted))
    distribution = (
        correction.error_distribution if correction and "scale" in analysis.scores else ""
    )
    scale = analysis.scores.get("scale", np.nan)
    return FittedValues(analysis.estimator.name, fitted, residuals, distribution, scale)


def collect_curves(analysis: Analysis, data: Sample) -> FittedCurves:
    """Return the smooth effects of `analysis`, and its residuals from `data`."""
    has_residuals = analysis.has_fitted_values and data.response.upper is None
    residuals = (data.z - analysis.fit.fitted)[0] if has_residuals else None
    is_hazard = has_hazard_scale(analysis.estimator)
    return FittedCurves(analysis.estimator.name, analysis.smooth_effects, is_hazard, residuals)


def collect_calibration(result: FitResult) -> dict[str, dict[str, CalibrationGroups]]:
    """Return `FigureData.calibration`, for the times and estimators that have a Brier score."""
    response, panels = result.dataset.data.response, {}
    for index, time in enumerate(result.scored_times):
        panels[result.scored_time_labels[index]] = {
            analysis.estimator.name: compute_calibration(response, held_out, index, time)
            for analysis in result.analyses
            if (held_out := analysis.held_out) and np.isfinite(held_out.survival[:, index]).all()
        }
    return {label: groups for label, groups in panels.items() if groups}


def collect_figure_data(result: FitResult) -> FigureData:
    """Return the values from `result` that its figures show."""
    request, data, analyses = result.request, result.dataset.data, result.analyses
    time_response = transform_response(data.response, np.exp) if request.log else data.response
    order = sort_times(data).order[0]
    event_weights = get_row_weights(data.response)[order[data.event[0, order]]]
    return FigureData(
        time_name=request.time_label,
        response_name=request.response,
        smooth_names=request.smooth,
        is_log=request.log,
        response=data.response,
        t=None if data.t is None else add_term_axis(data.t)[0],
        time_response=time_response,
        time_curve=estimate_plotted_curve(time_response),
        terms=[term for term in result.list_terms(is_hazard=False) if term != "intercept"],
        coefficients=result.select_coefficients(is_hazard=False),
        hazard_terms=result.list_terms(is_hazard=True),
        hazard_coefficients=result.select_coefficients(is_hazard=True),
        schoenfeld_panels=[
            SchoenfeldPanel(coefficient, check.transformed_time, residuals, event_weights)
            for analysis in analyses
            if (check := analysis.hazards_check)
            for coefficient, residuals in zip(
                result.iter_coefficients(analysis), check.scaled_residuals, strict=True
            )
        ],
        fits=[
            collect_fitted_values(analysis, data)
            for analysis in analyses
            if analysis.has_fitted_values
        ],
        curves=[collect_curves(analysis, data) for analysis in analyses if analysis.smooth_effects],
        calibration=collect_calibration(result),
    )
