"""The scikit-learn interface to every estimator. No other module imports scikit-learn."""

import inspect
import re
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    validate_data,
)

from censorsim._utils import console
from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.analysis import response_columns
from censorsim.analysis.cautions import collect_cautions
from censorsim.analysis.fitting import Analysis
from censorsim.analysis.hazards import get_stratum_codes, has_hazard_scale
from censorsim.analysis.pair_scores import score_concordance
from censorsim.analysis.predictors import FitProblem, RefitPredictor, build_predictor
from censorsim.analysis.regressor_survival import (
    build_exact_functions,
    build_step_functions,
    evaluate_survival,
)
from censorsim.analysis.regressor_target import build_row_error, parse_target
from censorsim.analysis.request import (
    choose_default_estimator,
    parse_choice_option,
    parse_estimator,
    validate_estimator,
    validate_log,
)
from censorsim.analysis.scorer_detection import is_called_by_risk_scorer
from censorsim.analysis.smooth_columns import (
    check_distinct_values,
    get_sample_names,
    stack_smooth_columns,
)
from censorsim.analysis.survival_predictions import is_plugin
from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimator import USES, Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.components.measures import FROM_COEF
from censorsim.config.from_python import get_function_name
from censorsim.config.validation.study import find_duplicates
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Points, Sample
from censorsim.errors import CensorsimError, InputError, format_suggestion
from censorsim.estimators.survival_functions import build_survival_function
from censorsim.plugins.code import IN_MEMORY_MODULE

NON_ESTIMATOR_PARAMETERS = ("smooth", "log", "censoring", "random_state")


def find_smooth_index(smooth: Any, names: list[str]) -> int:
    """Return the index in `names` of `smooth`, which is a name or a position."""
    if isinstance(smooth, str):
        if smooth not in names:
            raise InputError(
                f"smooth: X has no column '{smooth}'. {format_suggestion(smooth, names)}"
            )
        return names.index(smooth)
    column_count = len(names)
    if (
        isinstance(smooth, bool)
        or not isinstance(smooth, Integral)
        or not -column_count <= int(smooth) < column_count
    ):
        raise InputError(
            f"smooth: {smooth!r} is not a name, or a position from 0 to {column_count - 1}."
        )
    return int(smooth) % column_count


def find_smooth_indices(smooth: Any, names: list[str]) -> list[int]:
    """Return the indices in `names` of `smooth`, which is None, one column or a list of columns."""
    if smooth is None:
        return []
    columns = smooth if pd.api.types.is_list_like(smooth, allow_sets=False) else [smooth]
    indices = [find_smooth_index(column, names) for column in columns]
    for name in find_duplicates(names[index] for index in indices):
        raise InputError(f"smooth: the column '{name}' is given twice.")
    return indices


def build_points(x: Array, smooth_indices: list[int]) -> Points:
    """Copy `x`, of shape (row, column), into one-replicate `Points` with an intercept."""
    linear = np.delete(x, smooth_indices, axis=1) if smooth_indices else x
    columns = np.empty((1, linear.shape[1] + 1, len(x)))
    columns[0, 0], columns[0, 1:] = 1, linear.T
    return Points(columns, stack_smooth_columns([x[:, index] for index in smooth_indices]))


def clone_with_options(regressor: Any, **options: Any) -> Any:
    """Return an unfitted copy of `regressor` with the parameters `options`."""
    copy = clone(regressor, safe=False)
    return copy.set_params(**options) if options else copy


def build_estimator(
    keys: dict[str, Any], has_smooth: bool, kinds: frozenset[ResponseKind], log: bool
) -> tuple[Estimator, Any]:
    """Return the estimator for `keys`, and the function or regressor factory among them, if any."""
    entry = {
        key: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        for key, value in keys.items()
    }
    entry = {
        key: list(value) if isinstance(value, tuple) else value for key, value in entry.items()
    }
    function: Any = None
    for key in ("use", "model"):
        argument = entry.get(key)
        if hasattr(argument, "fit") and not isinstance(argument, type):
            if key == "use":
                raise InputError(
                    "use: a regressor goes under `model`, with a `correction`. A scikit-survival "
                    "estimator needs no CensoredRegressor around it."
                )
            function = partial(clone_with_options, clone(argument, safe=False))
            argument = type(argument)
        if callable(argument):
            function = function or argument
            entry["name"] = get_function_name(argument)
            entry[key] = f"{IN_MEMORY_MODULE}:{entry['name']}"
    if str(entry.get("use", "")).lower() in CORRECTIONS.keys() - USES:
        entry.setdefault("correction", entry.pop("use"))
    entry.setdefault("use", choose_default_estimator(kinds, has_smooth, log))
    try:
        estimator = parse_estimator(entry, has_smooth, from_text=False)
        for problem in validate_estimator(estimator, True, has_smooth):
            raise InputError(f"{estimator.name}: {problem}")
    except InputError as error:  # The message names command-line options, not parameters.
        raise InputError(re.sub(r"^--estimators: |--(?=smooth)", "", str(error))) from None
    if problem := estimator.describe_unsupported_response(kinds):
        raise InputError(problem)
    return estimator, function


class CensoredRegressor(RegressorMixin, BaseEstimator):
    """Regression of a censored time on covariates, as a scikit-learn estimator.

    The model is y = intercept + X @ coef + Σ f(t) + error, where y is the time or its logarithm,
    and each t is a `smooth` column. With `log=True` it is an accelerated failure time model.
    Predictions and coefficients are on the scale of y, so a larger prediction means a longer time.
    Negate the prediction to obtain a risk score. scikit-survival's scorers receive it negated.

    "cox", "cox_ss", "weibull_ph" and "exponential_ph" are proportional hazards models, and ignore
    `log`. Their `coef_` are log hazard ratios. They predict a risk score, larger for an earlier
    event.

    The parameters from `se` on are the keys of an estimator in a study. For each, None selects the
    estimator's default, and a value that does not apply to the estimator is an error in `fit`.

    Args:
        use: A preset such as "bj" or "gehan", a correction, a function, "file.py:fit" or
            "file.R:fit". The default is "bj", or "bj_ss" if `smooth` is set. With intervals or
            entry times it is "tobit", "weibull" if `log` is set, or "tobit_ss" if `smooth` is.
        correction: The correction for censoring, such as "buckley_james", "tobit" or "stute". It
            replaces that of the preset.
        model: The name of a model, such as "linear" or "spline", or a scikit-learn regressor. It
            replaces that of the preset.
        smooth: The name or position of a column with a smooth effect, or a list of them. A linear
            model treats these columns as linear.
        log: Whether to fit log(time).
        censoring: The side on which the rows without an event are censored: "right" or "left".
        random_state: The seed of networks, the bootstrap and your own code: an integer, a
            `RandomState` or None. The default, 0, reproduces `censorsim.fit`.
        se: The method for standard errors: "robust", "formula", "information", "adjusted",
            "bootstrap" or "none".
        resamples: The number of bootstrap resamples.
        largest: Whether a censored largest time counts as an "event" or stays "censored" in the
            Kaplan–Meier weights.
        tail: Where the mass beyond the last event goes in the residuals' Kaplan–Meier curve: into
            "fitted" parametric tails, or onto the largest residual ("event").
        rounding: "ignore" stops a rank estimator from spreading tied events over their rounding
            interval.
        ties: The method of "cox" for tied events: "efron" or "breslow".
        strata: The names of the columns of X that define the strata of "cox".
        entry: "ignore" fits as if every row were followed from the start.
        cluster: "ignore" fits as if the rows were independent.
        impute: "midpoint" fits as if each event were at the middle of its interval.
        iterations: The maximum number of iterations.
        neighbours: The number of nearest events that the correction "knn" averages.
        knots: The number of knots of each term of the model "pspline".
        smoothing: A smoother's penalty λ or bandwidth, a list with one for each `smooth` column,
            or the rule that selects them: "auto", "gcv", "reml", "aicc", "bic" or "cp".
        units: The maximum number of units per layer in a network's architecture search.
        hidden: The layer sizes of one fixed network architecture, such as `[5, 3]`.
        epochs: The maximum number of training epochs of a network.
        holdout: The proportion of rows that a network does not train on.
        early_stopping: Whether a network stops training when its holdout error stops improving.
        select: The rows whose error selects a network's architecture: "holdout" or "all_rows".
        options: Keyword arguments for your own function or regressor.

    Attributes:
        coef_ (ndarray): The coefficients, of shape (n_features,), in the order of the columns of X.
            A smoothed column has NaN. Networks and regressors have none of `coef_`, `se_`,
            `intercept_` and `intercept_se_`.
        hazard_ratio_ (ndarray): exp(`coef_`), for a proportional hazards model only.
        se_ (ndarray): The standard errors of `coef_`, with NaN where there is none.
        intercept_ (float): The intercept. It is NaN for a spline, whose curve includes it.
        intercept_se_ (float): The standard error of `intercept_`.
        details_ (dict): Further results by name, such as `scale`, `smoothing` and `converged`.
        notes_ (list[str]): Cautions on the fit, such as short follow-up or non-convergence.
        unique_times_ (ndarray): The distinct training times, if there is a survival function.
        n_features_in_ (int): The number of columns of X.
        feature_names_in_ (ndarray): The column names, if X was a data frame with string names.
    """

    _predict_risk_score = False  # For scikit-survival's ensembles.

    def __init__(
        self,
        use: Any = None,
        *,
        correction: str | None = None,
        model: Any = None,
        smooth: Any = None,
        log: bool = False,
        censoring: str = "right",
        random_state: Any = 0,
        se: str | None = None,
        resamples: int | None = None,
        largest: str | None = None,
        tail: str | None = None,
        rounding: str | None = None,
        ties: str | None = None,
        strata: Any = None,
        entry: str | None = None,
        cluster: str | None = None,
        impute: str | None = None,
        iterations: int | None = None,
        neighbours: int | None = None,
        knots: int | None = None,
        smoothing: Any = None,
        units: int | None = None,
        hidden: Any = None,
        epochs: int | None = None,
        holdout: float | None = None,
        early_stopping: bool | None = None,
        select: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.use, self.correction, self.model = use, correction, model
        self.smooth, self.log, self.random_state = smooth, log, random_state
        self.se, self.resamples = se, resamples
        self.largest, self.iterations, self.smoothing = largest, iterations, smoothing
        self.units, self.hidden, self.epochs = units, hidden, epochs
        self.holdout, self.early_stopping, self.select = holdout, early_stopping, select
        self.tail, self.rounding, self.options = tail, rounding, options
        self.ties, self.strata, self.censoring = ties, strata, censoring
        self.entry, self.cluster, self.impute = entry, cluster, impute
        self.neighbours, self.knots = neighbours, knots

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the estimator, and discard any previous fit.

        Args:
            X: A numeric array or data frame of shape (n_samples, n_features), with no missing
                values and no intercept column.
            y: A structured array, as in scikit-survival, or a data frame. It has two fields in
                either order: a boolean that is true for an event, and the observed time. For
                intervals they are `lower` and `upper`, where NaN is an open bound. It may also
                have the fields `entry`, `cluster` and `weights` (frequency weights).

        Returns:
            The fitted estimator itself.

        Raises:
            ValueError: A parameter, `X` or `y` is invalid, or the data cannot be fitted.
            CensorsimError: Your own function or regressor raised an exception or crashed.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # A failed fit must not leave the previous fit usable.
        parameters = self.get_params(deep=False)
        keys = {
            key: value
            for key, value in parameters.items()
            if value is not None and key not in NON_ESTIMATOR_PARAMETERS
        }
        x = self._validate_features(X, reset=True)
        target, censoring = self._parse_target(x, y)
        kinds = response_columns.get_response_kinds(list(target), censoring)
        names = list(getattr(self, "feature_names_in_", (f"x{j}" for j in range(x.shape[1]))))
        smooth_indices = find_smooth_indices(self.smooth, names)
        smooth = tuple(names[index] for index in smooth_indices)
        names = [name for index, name in enumerate(names) if index not in smooth_indices]
        estimator, function = build_estimator(keys, bool(smooth), kinds, self.log)
        if "intercept" in names:
            raise InputError("X has a column 'intercept'. Leave it out: one is always fitted.")
        for name in (name for name in estimator.strata if name not in names):
            raise InputError(f"strata: X has no column '{name}'. {format_suggestion(name, names)}")
        if estimator.strata and not smooth and set(names) <= set(estimator.strata):
            raise InputError("strata: X needs a column that is not among the strata.")
        target, is_log = self._select_time_scale(estimator, target)
        response = response_columns.build_response(target, censoring, is_log)
        points = build_points(x[target.index], smooth_indices)
        data = Sample(
            ("intercept", *names), *points, response, smooth_names=get_sample_names(smooth)
        )
        if estimator.model.smooths:
            check_distinct_values(data.t, smooth)
        if estimator.target:
            estimator = replace(estimator, is_log=is_log)
        problem = FitProblem(estimator, function, Path.cwd(), data, smooth, self._resolve_seed())
        with console.suppress_output():
            fit, supervisor = problem.fit()
            self._set_fitted_attributes(estimator, data, fit, smooth_indices)
        self._columns, self._strata = data.columns, estimator.strata
        self._predict_risk_score = has_hazard_scale(estimator)
        self._smooth_indices = smooth_indices
        self.predictor_ = build_predictor(problem, fit, supervisor)
        self._survival_function, self._is_log = None, is_log
        if not is_plugin(estimator):
            self._survival_function = build_survival_function(estimator, data, fit)
        if self._survival_function or isinstance(self.predictor_, RefitPredictor):
            times = target.time
            if "upper" in target:
                times = pd.concat([times, target.upper])
            self.unique_times_ = np.unique(times[np.isfinite(times)])
        return self

    def predict(self, X: Any) -> Array:
        """Predict the mean time, or the mean of log(time) if `log` is set.

        A proportional hazards model predicts the risk score X @ `coef_` instead.
        scikit-survival's concordance and AUC scorers read this method as a risk score, so they
        alone receive minus the mean.

        Args:
            X: An array or data frame of shape (n_samples, n_features), with the columns of `fit`.

        Returns:
            An array of shape (n_samples,). A larger mean is a longer time, and a larger risk score
            a shorter one.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: `X` is invalid, or its columns differ from those of `fit`.
            CensorsimError: Your own code cannot predict, or no longer reproduces its fit.
        """
        points = self._build_points(X)
        with console.suppress_output(), ONE_BLAS_THREAD:
            predicted = self.predictor_(points)[0]
        if not self._predict_risk_score and is_called_by_risk_scorer(inspect.currentframe()):
            return -predicted
        return predicted

    def predict_survival_function(self, X: Any, return_array: bool = False) -> Array:
        """Predict P(T > time) for each row, as scikit-survival's estimators do.

        Times are in the units of y, even if `log` is set. A probability is NaN where the fit does
        not determine it, as in a stratum without training rows.

        Args:
            X: An array or data frame of shape (n_samples, n_features), with the columns of `fit`.
            return_array: Whether to return the probabilities at `unique_times_`.

        Returns:
            An array of n_samples functions of a time or an array of times, each with the attributes
            `x`, the distinct training times, and `y`, its values there. With `return_array`, an
            array with a row for each sample and a column for each of `unique_times_`.

        Raises:
            NotFittedError: `fit` has not succeeded.
            ValueError: `X` is invalid, or its columns differ from those of `fit`.
            CensorsimError: The estimator has no survival function.
        """
        points, survival = self._build_points(X), None
        with console.suppress_output(), ONE_BLAS_THREAD:
            if self._survival_function:
                evaluate = partial(evaluate_survival, self._survival_function, self._is_log)
                strata = {name: points.x[:, self._columns.index(name)] for name in self._strata}
                arguments = self.predictor_(points), strata, self.unique_times_
                if return_array:
                    return evaluate(*arguments)
                return build_exact_functions(evaluate, *arguments)
            if isinstance(self.predictor_, RefitPredictor):
                survival = self.predictor_.predict_survival(points, self.unique_times_)
        if survival is None:
            raise CensorsimError(
                "The estimator has no survival function. Your own function must return both "
                "`predict` and `survival`."
            )
        return survival if return_array else build_step_functions(survival, self.unique_times_)

    def score(self, X: Any, y: Any, sample_weight: None = None) -> float:
        """Return Harrell's concordance of the predictions for `X` with the times in `y`.

        A pair of rows is comparable if the earlier one is an event. At equal times, an event
        precedes a censored row. A tied prediction counts as half a concordant pair. With
        `strata`, only rows of the same stratum are compared. With entry times, an event is compared
        with the rows at risk at its time. Intervals are compared if they do not overlap. A pair
        counts as the product of its rows' `weights`.

        Args:
            X: An array or data frame of shape (n_samples, n_features), with the columns of `fit`.
            y: The events and times, in the form that `fit` takes.
            sample_weight: Must be None. It is declared because `Pipeline.score` always routes it.

        Returns:
            The proportion of comparable pairs that are ordered correctly, where 0.5 is chance.

        Raises:
            ValueError: An argument is invalid, or no pair of rows is comparable.
        """
        if sample_weight is not None:
            raise InputError("sample_weight must be None. Give y a field named 'weights'.")
        predicted, strata = self.predict(X), None
        target, censoring = self._parse_target(predicted, y)
        predicted = predicted[target.index]
        response = response_columns.build_response(target, censoring, is_log=False)
        if self._predict_risk_score:
            x = self._validate_features(X, reset=False)[target.index]
            data = Sample(self._columns, *build_points(x, self._smooth_indices), response)
            predicted, strata = -predicted, get_stratum_codes(data, self._strata)
        concordant, pair_count = score_concordance(response, predicted, strata)
        if not pair_count:
            raise InputError("No pair of rows can be compared: no event precedes another row.")
        return float(concordant / pair_count)

    def _build_points(self, X: Any) -> Points:
        """Check that the estimator is fitted and that `X` has its columns, and return the rows."""
        check_is_fitted(self, "predictor_")
        return build_points(self._validate_features(X, reset=False), self._smooth_indices)

    def _validate_features(self, X: Any, reset: bool) -> Array:
        """Return `X` as a float array. `reset` records its columns; otherwise they are checked."""
        for name, dtype in X.dtypes.items() if isinstance(X, pd.DataFrame) else ():
            if not pd.api.types.is_numeric_dtype(dtype):
                raise InputError(
                    f"X's column '{name}' holds {dtype}, not numbers. Convert it, or encode it "
                    "with OneHotEncoder(drop='first')."
                )
        return validate_data(self, X, reset=reset, dtype=float, ensure_min_samples=1 + reset)

    def _parse_target(self, x: Array, y: Any) -> tuple[pd.DataFrame, str]:
        """Return the columns of `y`, which must be as long as `x`, and the valid `censoring`."""
        target = parse_target(y)
        check_consistent_length(x, y)
        censoring = parse_choice_option("censoring", self.censoring, ("right", "left"))
        if censoring == "left" and "upper" in target:
            raise InputError("censoring: 'left' does not apply to the fields 'lower' and 'upper'.")
        return target, censoring

    def _select_time_scale(
        self, estimator: Estimator, target: pd.DataFrame
    ) -> tuple[pd.DataFrame, bool]:
        """Return the rows of `target` to fit, and whether `estimator` fits their logarithm."""
        if not target.event.any():
            raise InputError("There are no events: every row of y is censored.")
        if "cluster" in target and target.cluster.nunique() < 2:
            raise InputError("y's field 'cluster' has one value; at least 2 are needed.")
        is_log, cause = validate_log(self.log), "log"
        if has_hazard_scale(estimator):
            is_log, cause = estimator.model.needs_log_time, estimator.name
        if not is_log:
            return target, False
        response_columns.check_log_bounds(target, cause, build_row_error)
        if "upper" not in target and target.time.min() <= 0:
            raise InputError(f"{cause} needs times above zero, not {target.time.min():g}.")
        return target[~response_columns.find_unbounded_rows(target)], True

    def _resolve_seed(self) -> int:
        """Return `random_state` if it is a non-negative integer, or else a seed drawn from it."""
        if isinstance(self.random_state, Integral) and int(self.random_state) >= 0:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _set_fitted_attributes(
        self, estimator: Estimator, data: Sample, fit: Fit, smooth_indices: list[int]
    ) -> None:
        """Set `details_`, `notes_` and, if the model has them, the coefficient attributes."""
        terms = estimator.list_terms(data.columns, data.smooth_names)
        self.details_ = {name: values.tolist()[0] for name, values in fit.extras.items()}
        self.details_.pop(FROM_COEF, None)
        self.notes_ = list(collect_cautions([Analysis(estimator, terms, fit, self.details_)], data))
        if fit.coef is None or not estimator.model.terms:
            return
        # The terms are the intercept if it has one, the linear columns, and t if it is linear.
        indices = [j + 1 for j in range(self.n_features_in_) if j not in smooth_indices]
        indices = [
            j
            for j, name in zip(indices, data.columns[1:], strict=True)
            if name not in estimator.strata
        ]
        if "intercept" in estimator.model.terms:
            indices.insert(0, 0)
        if "t" in estimator.model.terms:
            indices += [index + 1 for index in smooth_indices]
        coef, se = np.full((2, self.n_features_in_ + 1), np.nan)
        coef[indices], se[indices] = fit.coef[0], np.nan if fit.se is None else fit.se[0]
        self.intercept_, self.coef_ = float(coef[0]), coef[1:]
        self.intercept_se_, self.se_ = float(se[0]), se[1:]
        if has_hazard_scale(estimator):
            self.hazard_ratio_ = np.exp(self.coef_)
