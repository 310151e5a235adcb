"""The results of `fit`, and the columns of its CSV files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from censorsim.analysis.brier_score import (
    HeldOutSurvival,
    compute_brier_scores,
    predict_kaplan_meier,
    select_scored_times,
)
from censorsim.analysis.cautions import (
    collect_cautions,
    describe_missing_predictions,
    describe_omitted_results,
)
from censorsim.analysis.cross_validation import get_folds
from censorsim.analysis.dataset import Dataset
from censorsim.analysis.fitting import Analysis
from censorsim.analysis.hazards import has_hazard_scale, has_partial_likelihood
from censorsim.analysis.prediction_rows import NewRows
from censorsim.analysis.prediction_times import convert_times, format_time
from censorsim.analysis.request import FitRequest
from censorsim.analysis.response_columns import count_rows, get_row_weights
from censorsim.analysis.survival_notes import describe_survival_predictions, describe_unscored_times
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.prediction import Prediction
from censorsim.metrics.intervals import compute_interval, compute_p_value

CONFIDENCE = 0.95
ACCURACY_SCORES = ("fit_mse", "fit_r2", "cv_rank_loss", "cv_concordance")
TUNING_SCORES = ("df", "smoothing", "architecture", "iterations", "converged")
LIKELIHOOD_SCORES = ("scale", "loglik", "aic")
SCORES = (*ACCURACY_SCORES, *TUNING_SCORES, *LIKELIHOOD_SCORES)
HAZARD_SCORES = ("partial_loglik", "log_rate", "shape")
HAZARD_COLUMNS = {
    "estimate": "hazard_ratio",
    "lower": "hazard_ratio_lower",
    "upper": "hazard_ratio_upper",
    "se": "log_hazard_ratio_se",
}
CURVE_COLUMNS = ("estimator", "term", "value", "estimate", "se", "lower", "upper")
HAZARDS_TEST_COLUMNS = ("estimator", "term", "chi_square", "df", "p")


class Coefficient(NamedTuple):
    """One row of coefficients.csv. `lower` and `upper` are 95% confidence limits."""

    estimator: str
    term: str
    estimate: float
    se: float
    lower: float
    upper: float
    p: float


@dataclass(frozen=True)
class FitResult:
    """The analyses of one data set, with one for each requested estimator."""

    request: FitRequest
    dataset: Dataset
    analyses: list[Analysis]

    def iter_coefficients(self, analysis: Analysis) -> Iterator[Coefficient]:
        """Yield the coefficients of `analysis` that have a finite estimate."""
        fit, terms = analysis.fit, list(analysis.terms)
        if fit.coef is None:
            return
        if "t" in analysis.estimator.model.terms and self.request.smooth:
            terms[-len(self.request.smooth) :] = self.request.smooth
        se = np.full(fit.coef.shape, np.nan) if fit.se is None else fit.se
        statistics = fit.extras | {"estimate": fit.coef, "se": se}
        with np.errstate(all="ignore"):
            limits, p = compute_interval(statistics, CONFIDENCE), compute_p_value(statistics)
        assert limits and p is not None
        for term, values in zip(
            terms, np.vstack([fit.coef, se, *limits, p]).T.tolist(), strict=True
        ):
            if np.isfinite(values[0]):
                yield Coefficient(analysis.estimator.name, term, *values)

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        return [
            coefficient
            for analysis in self.analyses
            for coefficient in self.iter_coefficients(analysis)
        ]

    @cached_property
    def hazard_names(self) -> list[str]:
        """The names of the estimators whose coefficients are log hazard ratios."""
        return [each.name for each in self.request.estimators if has_hazard_scale(each)]

    def select_coefficients(self, is_hazard: bool) -> list[Coefficient]:
        """Return the log hazard ratios if `is_hazard`, and otherwise the other coefficients."""
        return [c for c in self.coefficients if (c.estimator in self.hazard_names) == is_hazard]

    def list_terms(self, is_hazard: bool) -> list[str]:
        """Return the terms of `select_coefficients`, with the intercept first."""
        terms = dict.fromkeys(each.term for each in self.select_coefficients(is_hazard))
        return sorted(terms, key=lambda term: term != "intercept")

    def build_coefficient_columns(self) -> dict[str, Any]:
        """Return the columns of coefficients.csv."""
        columns = {
            name: [getattr(coefficient, name) for coefficient in self.coefficients]
            for name in Coefficient._fields
        }
        if self.hazard_names:  # Each scale has its own columns, which are empty for the other.
            is_hazard = np.isin(columns["estimator"], self.hazard_names)
            for name, heading in HAZARD_COLUMNS.items():
                values = np.where(is_hazard, columns[name], np.nan)
                with np.errstate(over="ignore"):
                    if name == "estimate":
                        columns["log_hazard_ratio"] = values.tolist()
                    columns[heading] = (values if name == "se" else np.exp(values)).tolist()
                columns[name] = np.where(is_hazard, np.nan, columns[name]).tolist()
                if len(self.hazard_names) == len(self.analyses):
                    del columns[name]
            columns["p"] = columns.pop("p")
        if self.request.log:
            with np.errstate(over="ignore"):
                columns["time_ratio"] = np.exp(columns["estimate"]).tolist()
        return columns

    @cached_property
    def hazards_tests(self) -> list[tuple[str, str, float, int, float]]:
        """The rows of proportional_hazards.csv, with the fields `HAZARDS_TEST_COLUMNS`."""
        return [
            (analysis.estimator.name, term, *test)
            for analysis in self.analyses
            if (check := analysis.hazards_check)
            for term, test in [*check.term_tests.items(), ("GLOBAL", check.global_test)]
        ]

    def sum_exact_log_times(self) -> float:
        """Return the weighted sum of log(time) over the exact rows: a likelihood's Jacobian."""
        response = self.dataset.data.response
        is_exact = np.equal(*response.get_bounds())[0]
        z = response.z[0, is_exact]
        log_times = z if self.request.log else np.log(z)
        return float((get_row_weights(response)[is_exact] * log_times).sum())

    @cached_property
    def smoothing_names(self) -> list[str]:
        """The columns of fits.csv that hold the smoothing parameters, by smooth term."""
        smooth = self.request.smooth
        return [f"smoothing[{name}]" for name in smooth] if len(smooth) > 1 else ["smoothing"]

    @cached_property
    def score_names(self) -> list[str]:
        """The scores in fits.csv, in order."""
        names = [*SCORES, *(HAZARD_SCORES if self.hazard_names else ())]
        index = names.index("smoothing")
        return [*names[:index], *self.smoothing_names, *names[index + 1 :]]

    def get_smoothing_scores(self, analysis: Analysis) -> dict[str, Any]:
        """Return the smoothing parameters of `analysis` by `smoothing_names`, or None for each."""
        smoothing = np.asarray(analysis.scores.get("smoothing"))
        values = np.broadcast_to(smoothing, len(self.smoothing_names))
        return dict(zip(self.smoothing_names, values, strict=True))

    def compute_scores(self, analysis: Analysis) -> dict[str, Any]:
        """Return each of `score_names` for `analysis`, with None where it does not apply.

        Under `--log`, the log-likelihood is converted to that of the time itself, so that AICs with
        and without `--log` are comparable.
        """
        values = analysis.scores | self.get_smoothing_scores(analysis)
        scores = {name: np.asarray(values.get(name)).item() for name in self.score_names}
        ignored_kinds = analysis.estimator.ignored_kinds & self.dataset.data.response.kinds
        if has_partial_likelihood(analysis.estimator):  # Not comparable with a full likelihood.
            scores["partial_loglik"], scores["loglik"] = scores["loglik"], None
        elif ignored_kinds - {ResponseKind.CLUSTERED}:  # It is the likelihood of other data.
            scores["loglik"] = None
        elif analysis.estimator.model.needs_log_time:
            scores["loglik"] -= self.sum_exact_log_times()
            parameter_count = len(analysis.terms) + 1 + (scores["shape"] is not None)
            scores["aic"] = 2 * (parameter_count - scores["loglik"])
        elif scores["loglik"] is not None and analysis.estimator.correction:
            scores["loglik"] -= self.sum_exact_log_times() if self.request.log else 0.0
            if scores["df"] is not None:
                scores["aic"] = 2 * (scores["df"] + 1 - scores["loglik"])  # The 1 counts the scale.
        return scores

    @cached_property
    def scored_times(self) -> Array:
        """The times of `--at` that have a Brier score, on the scale of z."""
        times = convert_times(self.request.at, self.request.log)
        return select_scored_times(self.dataset.data.response, times)

    @property
    def scored_time_labels(self) -> list[str]:
        """The labels of `scored_times`, in the units of the data."""
        return list(map(format_time, self.request.at[: len(self.scored_times)]))

    @cached_property
    def brier_columns(self) -> dict[str, list[float]]:
        """The Brier scores in fits.csv: at each time, the estimators' and the baseline's."""
        data, times = self.dataset.data, self.scored_times
        if not len(times):
            return {}

        def compute_scores(held_out: HeldOutSurvival | None) -> list[float]:
            if held_out is None:
                return [np.nan] * len(times)
            return compute_brier_scores(data.response, held_out, times).tolist()

        baseline = compute_scores(predict_kaplan_meier(data.response, get_folds(data), times))
        scores = [compute_scores(analysis.held_out) for analysis in self.analyses]
        columns = {}
        for index, label in enumerate(self.scored_time_labels):
            columns[f"cv_brier[{label}]"] = [values[index] for values in scores]
            columns[f"cv_brier_kaplan_meier[{label}]"] = [baseline[index]] * len(scores)
        return columns

    def build_score_columns(self) -> dict[str, list[Any]]:
        """Return the columns of fits.csv."""
        response, scores = self.dataset.data.response, list(map(self.compute_scores, self.analyses))
        return {
            "estimator": [analysis.estimator.name for analysis in self.analyses],
            "rows": [count_rows(response)] * len(scores),
            "events": [count_rows(response, response.event)] * len(scores),
            **{name: [fit_scores[name] for fit_scores in scores] for name in self.score_names},
            **self.brier_columns,
        }

    def build_fitted_columns(self) -> dict[str, Any]:
        """Return the columns of fitted.csv."""
        arrays = {name: array[0] for name, array in self.dataset.data.response.get_arrays().items()}
        columns = {"row": self.dataset.row_numbers, **arrays, "event": arrays["event"].astype(int)}
        columns.pop("cluster", None)  # Its codes are not the file's.
        if "upper" in columns:  # z and event would be imputed values.
            del columns["z"], columns["event"]
        for analysis in self.analyses:
            name = analysis.estimator.name
            if (risk := analysis.fit.prediction.risk) is not None:
                columns[f"risk[{name}]"] = risk[0]
                continue
            columns[f"fitted[{name}]" if name in columns else name] = analysis.fit.fitted[0]
        return columns

    def build_curve_columns(self) -> dict[str, Any]:
        """Return the columns of curves.csv, of which there are none if no fit has a curve."""
        rows = []
        for analysis in self.analyses:
            for term, effect in zip(self.request.smooth, analysis.smooth_effects, strict=False):
                se = np.full(len(effect.grid), np.nan) if effect.se is None else effect.se
                limits = compute_interval({"estimate": effect.value, "se": se}, CONFIDENCE)
                assert limits
                points = np.column_stack([effect.grid, effect.value, se, *limits]).tolist()
                rows += [(analysis.estimator.name, term, *point) for point in points]
        return dict(zip(CURVE_COLUMNS, zip(*rows, strict=True), strict=False))

    def build_survival_columns(self, analysis: Analysis, new_rows: NewRows) -> dict[str, Any]:
        """Return the columns that `--at` adds to predictions.csv for `analysis`."""
        name, new = analysis.estimator.name, analysis.new_survival
        labels = list(map(format_time, self.request.at))
        headings = [*(f"survival[{name}][{label}]" for label in labels), f"median[{name}]"]
        values = [*new.survival.T[:, None], new.median[None]] if new else [None] * len(headings)
        columns = dict(zip(headings, map(new_rows.expand_predictions, values), strict=True))
        extrapolated = np.full(len(new_rows.is_complete), "", object)
        if new:
            extrapolated[new_rows.is_complete] = [
                " ".join(compress([*labels, "median"], row)) for row in new.is_extrapolated.tolist()
            ]
        return columns | {f"extrapolated[{name}]": extrapolated}

    def build_prediction_columns(self, new_rows: NewRows) -> dict[str, Any]:
        """Return the columns of predictions.csv."""
        columns = {"row": np.arange(1, len(new_rows.is_complete) + 1)}
        for analysis in self.analyses:
            name = analysis.estimator.name
            heading = f"predicted[{name}]" if name in columns else name
            prediction = analysis.fit.predictions.get("new", Prediction())
            if prediction.risk is not None:
                columns[f"risk[{name}]"] = new_rows.expand_predictions(prediction.risk)
            if prediction.risk is None or analysis.has_fitted_values:
                columns[heading] = new_rows.expand_predictions(prediction.mean)
            if self.request.at:
                columns |= self.build_survival_columns(analysis, new_rows)
        covariates = {
            f"covariate[{name}]" if name in columns else name: column.to_numpy()
            for name, column in new_rows.covariates.items()
        }
        return {"row": columns["row"]} | covariates | columns

    def build_columns(self) -> dict[str, dict[str, Any]]:
        """Return each table's columns, by the stem of its file name."""
        tests = dict(zip(HAZARDS_TEST_COLUMNS, zip(*self.hazards_tests, strict=True), strict=False))
        return {
            "coefficients": self.build_coefficient_columns(),
            "fits": self.build_score_columns(),
            "fitted": self.build_fitted_columns(),
            **({"curves": curves} if (curves := self.build_curve_columns()) else {}),
            **({"proportional_hazards": tests} if tests else {}),
            **(
                {"predictions": self.build_prediction_columns(self.dataset.new_rows)}
                if self.dataset.new_rows
                else {}
            ),
        }

    def describe_survival_results(self) -> Iterator[str]:
        """Yield the notes on the results of `--at`, of which there are none without it."""
        times, scored_count = self.request.at, len(self.scored_times)
        yield from describe_unscored_times(self.dataset.data.response, times[scored_count:])
        has_new_rows = bool(times and self.dataset.new_rows)
        for analysis in self.analyses:
            yield from describe_survival_predictions(analysis, times, scored_count, has_new_rows)

    @cached_property
    def cautions(self) -> list[str]:
        notes = collect_cautions(self.analyses, self.dataset.data)
        return [
            *self.dataset.cautions,
            *notes,
            *describe_omitted_results(self.analyses, self.dataset.data),
            *describe_missing_predictions(self.analyses),
            *self.describe_survival_results(),
        ]
