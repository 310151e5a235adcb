"""The measures that a study reports. Each is a statistic of a formula over the stored fits.

A formula may use any number that a fit stores, `truth`, and those that `censorsim.metrics` derives
from them. A fit that lacks one of them is excluded.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

from censorsim.components.base import Component
from censorsim.components.kinds import PredictionKind
from censorsim.errors import format_list
from censorsim.expressions.study_syntax import Tree, find_variables, parse
from censorsim.expressions.vocabulary import CONSTANTS

VALUE_NAME = re.compile(r"[^\W\d][\w.]*")
MEAN, PROPORTION, SD, ROOT_MEAN, RATIO, MEDIAN, MEDIAN_ABSOLUTE, RELATIVE_MEAN = (
    f"metrics.statistics:compute_{name}"
    for name in [
        "mean",
        "proportion",
        "sd",
        "root_mean",
        "ratio",
        "median",
        "median_absolute",
        "relative_mean",
    ]
)
VARIANCE_RATIO = "metrics.statistics:compute_variance_ratio"
# Prefixes of the operations that return a boolean.
BOOLEAN_OPERATION_PREFIXES = ("less", "greater", "equal", "not_equal", "logical")


def parse_formula(formula: str) -> Tree:
    """Return the tree of `formula`. A bare name, such as `n.iter`, need not be valid syntax."""
    return formula if VALUE_NAME.fullmatch(formula) else parse(formula)


@dataclass(frozen=True, kw_only=True)
class Measure(Component):
    """A performance measure: the statistic `function` of `formula` over the replicates."""

    function: str = MEAN
    formula: str = ""  # The default is the stored column with the measure's name.
    paired: bool = False  # Compared with the same formula for the reference estimator.
    lower_is_better: bool = False  # For each replicate, which allows paired tests.
    higher_is_better: bool = False
    always_listed: bool = False  # Even for an estimator with no successful fit.
    prediction: PredictionKind | None = None  # What a fit must predict to be scored.
    is_unitless: bool = False  # It has no unit of the estimates, although it is no proportion.
    required_key: str = ""  # A key that the study must have.
    plugin_description: str = ""  # Appended to `description` if the study has a plug-in.
    missing_reason: str = "the fits give no such number"  # Shown if it has no value.

    @property
    def is_ranked(self) -> bool:
        """Whether paired tests find the best estimator by it."""
        return self.lower_is_better or self.higher_is_better

    @property
    def needs_truth(self) -> bool:
        return bool(find_variables(parse_formula(self.formula)) & {"truth", "coverage"})

    @property
    def depends_on_scale(self) -> bool:
        """Whether a term's value is in a unit of its estimates, such as a log hazard ratio."""
        return not (self.is_unitless or self.function in (PROPORTION, RELATIVE_MEAN, RATIO))

    @property
    def needs_kurtosis(self) -> bool:
        return self.function in (SD, VARIANCE_RATIO)

    @property
    def is_median(self) -> bool:
        return self.function in (MEDIAN, MEDIAN_ABSOLUTE)

    @property
    def divides_by_truth(self) -> bool:
        return self.function == RELATIVE_MEAN


def build_estimate_measure(description: str, formula: str, **fields: Any) -> Measure:
    """Return a measure of the coefficient estimates. `fields` override those of `Measure`."""
    requirement = "estimates of a term with a true value" if "truth" in formula else "estimates"
    return replace(
        Measure(description, formula=formula, missing_reason=f"it needs {requirement}"), **fields
    )


def build_mean_score(description: str, **fields: Any) -> Measure:
    """Return a measure of a fit's predicted mean."""
    return Measure(description, prediction=PredictionKind.MEAN, **fields)


ERROR, SQUARED_ERROR = "estimate - truth", "(estimate - truth)^2"
NO_SE, NO_INTERVAL = "it needs standard errors", "it needs standard errors or intervals"
NO_Z = "it needs a fitted mean, and an observed z that is not an interval"
PER_TERM = {
    "mean": build_estimate_measure("mean estimate", "estimate", always_listed=True),
    "bias": build_estimate_measure("mean estimate less the true value", ERROR, always_listed=True),
    "emp_se": build_estimate_measure(
        "standard deviation of the estimates", "estimate", function=SD, always_listed=True
    ),
    "mse": build_estimate_measure(
        "mean squared error of the estimates",
        SQUARED_ERROR,
        lower_is_better=True,
        always_listed=True,
    ),
    "model_se": Measure(
        "root mean square of the reported standard errors",
        function=ROOT_MEAN,
        formula="se^2",
        missing_reason=NO_SE,
    ),
    "coverage": Measure(
        "share of {level} intervals that hold the true value",
        function=PROPORTION,
        missing_reason=f"{NO_INTERVAL}, for a term with a true value",
    ),
    "power": Measure(
        "share of {level} intervals that exclude zero",
        function=PROPORTION,
        plugin_description=", or of tests that reject where a plug-in gives p-values",
        missing_reason="it needs standard errors, intervals or p-values",
    ),
    "ols_se": Measure("mean ordinary least-squares standard error, with residuals against z"),
    "rmse": build_estimate_measure(
        "root mean squared error of the estimates",
        SQUARED_ERROR,
        function=ROOT_MEAN,
        lower_is_better=True,
    ),
    "relative_bias": build_estimate_measure(
        "bias ÷ the true value",
        ERROR,
        function=RELATIVE_MEAN,
        missing_reason="it needs estimates of a term whose true value is not zero",
    ),
    "median": build_estimate_measure("median estimate", "estimate", function=MEDIAN),
    "median_abs_error": build_estimate_measure(
        "median absolute error", ERROR, function=MEDIAN_ABSOLUTE
    ),
    "mse_ratio": build_estimate_measure(
        "mse as a paired ratio to the reference estimator's",
        SQUARED_ERROR,
        function=RATIO,
        paired=True,
        missing_reason="it needs an mse of the same term from the reference estimator too",
    ),
    "variance_ratio": build_estimate_measure(
        "variance of the estimates as a paired ratio to the reference estimator's",
        "estimate",
        function=VARIANCE_RATIO,
        paired=True,
        is_unitless=True,
        missing_reason="it needs the reference estimator's estimates of the term, on one scale",
    ),
    "mean_se": Measure("mean reported standard error", formula="se", missing_reason=NO_SE),
    "se_error": Measure(
        "model_se ÷ emp_se − 1",
        function="metrics.statistics:compute_se_error",
        is_unitless=True,
        formula="se^2",
        missing_reason=NO_SE,
    ),
    "interval_length": Measure(
        "mean length of the {level} intervals", formula="upper - lower", missing_reason=NO_INTERVAL
    ),
    "debiased_coverage": Measure(
        "share of {level} intervals that hold the mean estimate",
        function="metrics.statistics:compute_debiased_coverage",
        is_unitless=True,
        formula="upper - lower",
        missing_reason=NO_INTERVAL,
    ),
    "selected": build_estimate_measure(
        "share of estimates that are not zero", "estimate != 0", function=PROPORTION
    ),
}
NO_RISK = "it needs a risk score or a predicted mean, and test rows with different outcomes"
NO_SURVIVAL = "it needs a survival function up to `horizon`"
SURVIVAL_FIELDS: dict[str, Any] = {"required_key": "horizon", "missing_reason": NO_SURVIVAL}
# In a study that scores no predictions, a plug-in's value or a custom measure may have these names.
PREDICTION_MEASURES = {
    "concordance": Measure(
        "share of pairs of fresh rows whose order of events is predicted",
        higher_is_better=True,
        required_key="test_rows",
        missing_reason=NO_RISK,
    ),
    "auc": Measure(
        "area under the ROC curve for an event by the horizon",
        higher_is_better=True,
        required_key="horizon",
        missing_reason=NO_RISK,
    ),
    "brier": Measure(
        "MSE of the predicted risk of an event by the horizon",
        lower_is_better=True,
        **SURVIVAL_FIELDS,
    ),
    "integrated_brier": Measure(
        "Brier score averaged from 0 to the horizon", lower_is_better=True, **SURVIVAL_FIELDS
    ),
    "calibration_slope": Measure(
        "slope of the log odds of an event by the horizon on the predicted log odds, ideally 1",
        required_key="horizon",
        missing_reason=f"{NO_SURVIVAL} that differs between rows, and test rows with both outcomes",
    ),
    "survival_mse": Measure(
        "MSE of the survival function against the true one, averaged from 0 to the horizon",
        lower_is_better=True,
        required_key="horizon",
        missing_reason=f"{NO_SURVIVAL}, and a design whose true one is known",
    ),
}
# A custom measure or a plug-in's value with one of these names replaces the built-in measure.
OVERRIDABLE_MEASURES = ("variance_ratio",)
PER_FIT = {
    "true_mse": build_mean_score(
        "MSE of the fitted values against the true mean", lower_is_better=True, always_listed=True
    ),
    "f_mse": build_mean_score(
        "MSE of the estimated f against the true f, both centred",
        lower_is_better=True,
        required_key="f",
    ),
    "test_mse": build_mean_score(
        "MSE of predictions against uncensored y on fresh rows",
        lower_is_better=True,
        required_key="test_rows",
    ),
    "test_r2": build_mean_score(
        "R² of predictions against uncensored y on fresh rows", required_key="test_rows"
    ),
    **PREDICTION_MEASURES,
    "fit_mse": build_mean_score(
        "MSE of the fitted values against the observed z", always_listed=True, missing_reason=NO_Z
    ),
    "fit_r2": build_mean_score(
        "R² of the fitted values against the observed z", always_listed=True, missing_reason=NO_Z
    ),
    "df": Measure("effective degrees of freedom"),
    "converged": Measure("share of iterative fits that converged", function=PROPORTION),
    "tail_share": Measure("share of the Kaplan–Meier curve that lies past the last event"),
    "short_follow_up": Measure(
        "share of data sets whose follow-up is too short for Kaplan–Meier weights",
        function=PROPORTION,
    ),
    "censored": Measure("share of rows actually censored"),
    "truncated": Measure(
        "share of rows unseen, since their event came before entry", required_key="entry"
    ),
    "true_mse_median": Measure("median of true_mse", function=MEDIAN, formula="true_mse"),
    "f_mse_median": Measure("median of f_mse", function=MEDIAN, formula="f_mse", required_key="f"),
    "test_mse_median": Measure(
        "median of test_mse", function=MEDIAN, formula="test_mse", required_key="test_rows"
    ),
    "true_mse_ratio": Measure(
        "true_mse as a paired ratio to the reference estimator's",
        function=RATIO,
        formula="true_mse",
        paired=True,
    ),
    "true_positives": build_estimate_measure(
        "number of slopes selected that are truly not zero", ""
    ),
    "false_positives": build_estimate_measure("number of slopes selected that are truly zero", ""),
    "f_coverage": Measure(
        "share of rows where the pointwise {level} band holds the true f",
        required_key="f",
        missing_reason="it needs a band for f",
    ),
    "warned": Measure(
        "share of fits that raised a warning",
        function=PROPORTION,
        missing_reason="only plug-ins and regressors raise warnings",
    ),
    "seconds": Measure("CPU seconds for one fit"),
}
MEASURES = {name: replace(m, formula=m.formula or name) for name, m in (PER_TERM | PER_FIT).items()}
# With several smooth terms, these have a value for each.
PER_CURVE = ("f_mse", "f_mse_median", "f_coverage", "smoothing")
# Table headings that cannot be derived from the measure's name.
HEADINGS = {
    **{"emp_se": "SD", "model_se": "RMS SE", "fit_r2": "fit R²", "test_r2": "test R²"},
    **{f"{name}_mse_median": f"median {name} MSE" for name in ("true", "f", "test")},
    **{"median_abs_error": "median absolute error", "true_mse_ratio": "ratio"},
    **{"brier": "Brier", "integrated_brier": "integrated Brier"},
}
# These show the same decimals, since readers compare them.
IN_UNITS_OF_ESTIMATE = ("mean", "median", "bias", "emp_se", "rmse", "mean_se", "model_se")
ABBREVIATIONS = ("se", "mse", "rmse", "ols", "auc")
# Stored as 1 where a plug-in returned no `predict`, so that its fitted values are x @ coef.
FROM_COEF = "predicted_from_coef"
# The stored columns that assume that the fitted values estimate the mean.
MEAN_SCORES = (
    *(name for name, measure in MEASURES.items() if measure.prediction == PredictionKind.MEAN),
    "curve",
    "fitted",
)
# The mean of any other stored number is a measure too, except for these.
NOT_AVERAGED = ("estimate", "se", "lower", "upper", "p", "t_df")
LIKELIHOOD_NUMBERS = ("scale", "loglik", "log_rate", "shape")  # Built-in fits store these.
TUNING = ("smoothing", "iterations")  # Not averaged either, unless a plug-in returns them.
TIMING = "seconds"  # It differs between runs, so outputs have it only if the study names it.
# The names that a custom measure may use, besides its factors and a plug-in's `values`.
FIT_NUMBERS = (*NOT_AVERAGED, *TUNING, *(k for k, m in MEASURES.items() if m.formula == k))


def get_heading(name: str) -> str:
    """Return the table heading of the measure `name`. That of a custom measure is its name."""
    if name not in MEASURES:
        return name
    parts = (part.upper() if part in ABBREVIATIONS else part for part in name.split("_"))
    return HEADINGS.get(name, " ".join(parts))


def build_custom_measure(formula: str) -> Measure:
    """Return the measure that averages a user's expression, or a plug-in's named value."""
    tree = parse_formula(formula)
    is_boolean = isinstance(tree, tuple) and tree[0].startswith(BOOLEAN_OPERATION_PREFIXES)
    requirement = format_list(sorted(find_variables(tree) - CONSTANTS.keys()))
    return Measure(
        f"share of fits where {formula}" if is_boolean else f"mean of {formula}",
        function=PROPORTION if is_boolean else MEAN,
        formula=formula,
        missing_reason=f"it needs a number for {requirement or formula}",
    )
