"""Picklable predictors, with which `CensoredRegressor` predicts rows that arrive after the fit."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.analysis.cross_validation import NO_TIMES
from censorsim.analysis.estimability import check_rank
from censorsim.analysis.fitting import fit_estimator
from censorsim.analysis.prediction_times import convert_times
from censorsim.analysis.survival_predictions import request_survival
from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.errors import CensorsimError, InputError
from censorsim.estimators.context import Context
from censorsim.estimators.linear import get_design_matrix
from censorsim.plugins.in_process import InProcessSupervisor
from censorsim.plugins.supervisor import Supervisor
from censorsim.plugins.validation import validate_prediction

Predictor = Callable[[Points], Array]  # Returns an array of shape (1, row).


@dataclass(frozen=True)
class FitProblem:
    """The arguments of one call to `fit_estimator`, stored so that it can be repeated."""

    estimator: Estimator
    function: Any  # The user's function or regressor factory if passed as an object, or else None.
    code_directory: Path  # The directory that the path of a plug-in is relative to.
    data: Sample
    smooth: tuple[str, ...]  # The names of the columns of t.
    seed: int

    def fit(self, times: Array = NO_TIMES, **points: Points) -> tuple[Fit, Supervisor]:
        """Return the fit, with predictions at `points`, and the closed supervisor that ran it.

        A plug-in also predicts its survival at `times`, which are on the scale of z.
        """
        supervisor = Supervisor() if self.function is None else InProcessSupervisor(self.function)
        context = Context(np.array([1]), (self.seed,), points, supervisor)
        context = request_survival(self.estimator, context, times)
        try:
            with ONE_BLAS_THREAD, closing(supervisor):
                _, fit = fit_estimator(self.estimator, self.data, context, self.code_directory)
        except InputError as error:
            if "collinear" in str(error):
                self.check_collinearity()
            raise
        return fit, supervisor

    def check_collinearity(self) -> None:
        """Raise an `InputError` that names a column collinear in all rows or among the events."""
        names = [*self.data.columns, *self.smooth]
        for weights in (None, self.data.event.astype(float)):
            check_rank(get_design_matrix(self.data), names, weights)


@dataclass(frozen=True)
class CoefficientPredictor:
    """Predicts x @ coef."""

    coef: Array  # (1, column). A user's function has no coefficient for t.

    def __call__(self, points: Points) -> Array:
        if np.isnan(self.coef).any():
            raise CensorsimError("To predict, the function must return every `coef`, or `predict`.")
        return self.coef @ points.x[0]


@dataclass(frozen=True)
class RegressorPredictor:
    """Predicts with the user's fitted regressor."""

    regressor: Any

    def __call__(self, points: Points) -> Array:
        inputs = points.drop_intercept(has_intercept=True).stack_columns()[0].T.copy()
        return validate_prediction(self.regressor.predict(inputs), len(inputs))[None]


@dataclass(frozen=True)
class RefitPredictor:
    """Predicts by repeating the fit with the same seed.

    It serves user code whose fit is no longer in memory, or is an average of several fits.
    """

    problem: FitProblem
    fitted: Array  # The original fitted values, which each refit must reproduce.

    def __call__(self, points: Points) -> Array:
        if np.isnan(self.fitted).all():
            raise CensorsimError(
                f"{self.problem.estimator.name} predicts no mean. A function must return "
                "`predict`, and a scikit-survival estimator needs no CensoredRegressor around it."
            )
        return self.refit(points).get_mean()

    def predict_survival(self, points: Points, times: Array) -> Array | None:
        """Return a plug-in's survival at `times` in the units of y, as (row, time), or None."""
        survival = self.refit(points, convert_times(times, self.problem.estimator.is_log)).survival
        return None if survival is None else survival[0]

    def refit(self, points: Points, times: Array = NO_TIMES) -> Prediction:
        """Repeat the fit, and return its prediction at `points` and `times`."""
        data = replace(self.problem.data)  # A copy, so that the refit's cache is discarded.
        fit, _ = replace(self.problem, data=data).fit(times, new=points)
        tolerance = 1e-6 * np.abs(np.nan_to_num(self.fitted)).max()
        if not np.allclose(fit.fitted, self.fitted, rtol=0, atol=tolerance, equal_nan=True):
            raise CensorsimError(
                f"{self.problem.estimator.name} does not reproduce its original fit: its code has "
                "changed, or it uses an unseeded random generator."
            )
        return fit.predictions["new"]


def build_predictor(problem: FitProblem, fit: Fit, supervisor: Supervisor) -> Predictor:
    """Return the cheapest predictor that reproduces `fit`, a result of `problem.fit`."""
    if fit.predict:
        return fit.predict
    if fit.coef is not None and not supervisor.has_predictions:
        return CoefficientPredictor(fit.coef)
    regressor = supervisor.last_result if isinstance(supervisor, InProcessSupervisor) else None
    if hasattr(regressor, "fit") and np.all(fit.extras.get("converged", 1)):
        predictor = RegressorPredictor(regressor)
        if np.allclose(predictor(problem.data.points), fit.fitted, rtol=1e-12, atol=0):
            return predictor
    estimator, data = problem.estimator.replace_keys(se="none"), replace(problem.data)
    return RefitPredictor(replace(problem, estimator=estimator, data=data), fit.fitted)
