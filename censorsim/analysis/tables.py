"""The publication tables and the methods paragraph of a fit to real data."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from censorsim.analysis.cross_validation import FOLD_COUNT
from censorsim.analysis.response_notes import describe_sampling
from censorsim.analysis.result import Coefficient, FitResult
from censorsim.analysis.survival_curves import KAPLAN_MEIER
from censorsim.errors import format_list
from censorsim.reporting.methods_text.study import describe_estimators, describe_standard_errors
from censorsim.reporting.tables import digits
from censorsim.reporting.tables.grid import Entry, Table

SMOOTHING_LABELS = ("λ", "bandwidth")
HEADINGS = {
    "cv_rank_loss": "rank loss",
    "cv_concordance": "concordance",
    "df": "df",
    "scale": "scale",
    "loglik": "log-likelihood",
    "aic": "AIC",
    "partial_loglik": "partial log-likelihood",
    "shape": "shape",
    **{label: label for label in SMOOTHING_LABELS},
    "architecture": "architecture",
}
DECIMALS = {"cv_concordance": 3, "df": 1, "loglik": 1, "aic": 1, "partial_loglik": 1}
BRIER_DECIMALS = 4


def format_number(value: float, decimals: int) -> str:
    """Format `value` in fixed notation, or in scientific notation if extreme. NaN is empty."""
    if math.isnan(value):
        return ""
    if decimals > 8 or abs(value) >= 1e9:
        return f"{value:.2e}"
    return digits.format_fixed(value, decimals)


def choose_decimals(values: list[float], significant_digits: int) -> int:
    """Return the decimals that show `significant_digits` of the smallest nonzero value."""
    smallest = min((abs(value) for value in values if 0 < abs(value) < math.inf), default=1.0)
    return significant_digits - 1 - math.floor(math.log10(smallest))


def format_p_value(p: float) -> str:
    """Format `p` with three decimals, or as an upper bound."""
    return "<0.001" if p < 0.001 else format_number(p, 3)


def build_coefficient_row(coefficient: Coefficient, decimals: int, log: bool) -> list[Entry]:
    """Return one table row. If `log`, it has exp(estimate) and the limits of that ratio."""
    entries = [
        Entry(format_number(coefficient.estimate, decimals)),
        Entry(format_number(coefficient.se, decimals)),
    ]
    lower, upper = coefficient.lower, coefficient.upper
    if log:
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([coefficient.estimate, lower, upper]).tolist()
        if coefficient.term == "intercept":  # exp(intercept) is not a ratio.
            return [*entries, *[Entry()] * 4]
        decimals = max(decimals - 1, 2)
        entries.append(Entry(format_number(ratio, decimals)))
    p = format_p_value(coefficient.p)
    return [
        *entries,
        Entry(format_number(lower, decimals)),
        Entry(format_number(upper, decimals)),
        Entry(p),
    ]


def build_coefficient_table(result: FitResult, is_hazard: bool) -> Iterator[Table]:
    """Yield the table of hazard ratios if `is_hazard`, or of the other coefficients, if any."""
    by_term, log = defaultdict(list), result.request.log or is_hazard
    for coefficient in result.select_coefficients(is_hazard):
        by_term[coefficient.term].append(coefficient)
    rows, body = [], []
    label_count = 2 if len(result.analyses) > 1 else 1
    for term in result.list_terms(is_hazard):
        coefficients = by_term[term]
        standard_errors = [coefficient.se for coefficient in coefficients if coefficient.se > 0]
        decimals = (
            choose_decimals(standard_errors, 2)
            if standard_errors
            else choose_decimals([coefficient.estimate for coefficient in coefficients], 3)
        )
        rows += [(term, coefficient.estimator)[:label_count] for coefficient in coefficients]
        body += [build_coefficient_row(coefficient, decimals, log) for coefficient in coefficients]
    headings = ["estimate", "SE", *(["time ratio"] if log else []), "lower", "upper", "p"]
    quantity = (
        "the time ratio, exp(estimate), which is above 1 for longer times"
        if log
        else "the estimate"
    )
    title = f"Coefficients for {result.request.response}"
    if is_hazard:
        headings[:3] = "log hazard ratio", "SE", "hazard ratio"
        quantity = "the hazard ratio, which is above 1 for earlier events"
        title = f"Hazard ratios for {result.request.time_label}"
    notes = [f"Lower and upper are 95% limits for {quantity}. p is two-sided, for no effect."]
    names = {coefficient.estimator for coefficient in result.select_coefficients(is_hazard)}
    estimators = [estimator for estimator in result.request.estimators if estimator.name in names]
    notes += describe_standard_errors(estimators, is_clustered=bool(result.request.cluster))
    notes += [
        f"{estimator.name} is stratified by {format_list(estimator.strata)}."
        for estimator in result.request.estimators
        if is_hazard and estimator.strata
    ]
    title += "" if label_count == 2 else f", by {result.analyses[0].estimator.name}"
    if rows:
        columns: list[tuple[str, ...]] = [(heading,) for heading in headings]
        notes = [" ".join([*notes, *result.dataset.baseline_notes])]
        yield Table(title, ("term", "estimator")[:label_count], rows, columns, body, notes)


def build_score_entries(name: str, values: list[Any]) -> list[Entry]:
    """Format the column of the score `name` with a common number of decimals."""
    numbers = [value for value in values if isinstance(value, float)]
    decimals = DECIMALS.get(name, choose_decimals(numbers, 2 if name in SMOOTHING_LABELS else 4))
    return [
        Entry(format_number(value, decimals) if isinstance(value, float) else str(value or ""))
        for value in values
    ]


def build_score_table(result: FitResult) -> Iterator[Table]:
    """Yield the table of scores, unless no estimator has any."""
    fits = result.build_score_columns()
    if smoothing := fits.pop("smoothing", None):  # One smooth term, with a column for each kind.
        labels = [analysis.estimator.model.smoothing_label for analysis in result.analyses]
        pairs = list(zip(labels, smoothing, strict=True))
        for label in SMOOTHING_LABELS:
            fits[label] = [value if kind == label else None for kind, value in pairs]
    entries = {name: build_score_entries(name, fits.get(name, [])) for name in HEADINGS}
    score_names = [name for name in HEADINGS if any(entry.value for entry in entries[name])]
    notes = [
        f"Compare estimators by the rank loss (Gehan's; lower is better) and the concordance "
        f"(Harrell's C; higher is better), both from {FOLD_COUNT}-fold cross-validation. "
        "Neither sees the intercept."
    ]
    if (result.hazard_names or result.request.entry) and "cv_rank_loss" not in score_names:
        notes = [f"The concordance (Harrell's C) is from {FOLD_COUNT}-fold cross-validation."]
    if result.request.strata_columns:
        notes.append("A stratified fit's concordance compares only rows of the same stratum.")
    if result.request.entry:
        notes.append("An event is compared only with the rows at risk at its time.")
    if result.request.upper:
        notes.append("Only rows whose intervals do not overlap are compared.")
    if result.request.cluster:
        notes.append("Each cluster is in one fold. A likelihood treats the rows as independent.")
    if "aic" in score_names:
        notes.append("The likelihood is that of the time itself; a lower AIC is better.")
    rows: list[tuple[str, ...]] = [(name,) for name in fits["estimator"]]
    body = [[entries[name][index] for name in score_names] for index in range(len(rows))]
    headings: list[tuple[str, ...]] = [(HEADINGS[name],) for name in score_names]
    if labels := result.scored_time_labels:
        baseline = [Entry()] * len(score_names)
        for label in labels:
            headings.append((f"Brier {label}",))
            values = [*fits[f"cv_brier[{label}]"], fits[f"cv_brier_kaplan_meier[{label}]"][0]]
            for row, value in zip([*body, baseline], values, strict=True):
                row.append(Entry(format_number(value, BRIER_DECIMALS)))
        rows, body = [*rows, (KAPLAN_MEIER,)], [*body, baseline]
        notes.append(
            "The Brier score at each time (lower is better) is cross-validated, with censoring "
            f"weights. The {KAPLAN_MEIER} curve is the baseline that uses no covariate."
        )
    if headings:
        yield Table("Fits", ("estimator",), rows, headings, body, [" ".join(notes)])


def build_smoothing_table(result: FitResult) -> Iterator[Table]:
    """Yield the table of each term's smoothing parameter, if a fit smooths several terms."""
    analyses = [analysis for analysis in result.analyses if analysis.estimator.model.smooths]
    if len(result.request.smooth) < 2 or not analyses:
        return
    rows: list[tuple[str, ...]] = [
        (analysis.estimator.name, analysis.estimator.model.smoothing_label) for analysis in analyses
    ]
    body = [
        [Entry(f"{value:.3g}") for value in values]
        for values in (result.get_smoothing_scores(analysis).values() for analysis in analyses)
    ]
    headings: list[tuple[str, ...]] = [(name,) for name in result.request.smooth]
    note = "A larger value gives a smoother curve."
    yield Table("Smoothing parameters", ("estimator", "parameter"), rows, headings, body, [note])


def build_hazards_test_table(result: FitResult) -> Iterator[Table]:
    """Yield the table of the tests of proportional hazards, if there is a Cox fit."""
    rows: list[tuple[str, ...]] = [test[:2] for test in result.hazards_tests]
    body = [
        [Entry(format_number(statistic, 2)), Entry(str(df)), Entry(format_p_value(p))]
        for _, _, statistic, df, p in result.hazards_tests
    ]
    note = (
        "Grambsch and Therneau's score test, on the Kaplan–Meier scale of time. A small p suggests "
        "that the hazard ratio changes with time. GLOBAL tests all terms together."
    )
    if result.request.cluster:
        note += " Unless a fit has `cluster: ignore`, it is Hotelling's T² of the clusters' scores."
    headings: list[tuple[str, ...]] = [("chi-square",), ("df",), ("p",)]
    if rows:
        title = "Tests of proportional hazards"
        yield Table(title, ("estimator", "term"), rows, headings, body, [note])


def build_result_tables(result: FitResult) -> list[Table]:
    """Return the tables of coefficients, tests and scores, omitting an empty one."""
    return [
        *build_coefficient_table(result, is_hazard=False),
        *build_coefficient_table(result, is_hazard=True),
        *build_hazards_test_table(result),
        *build_score_table(result),
        *build_smoothing_table(result),
    ]


def describe_methods(result: FitResult) -> str:
    """Return the methods paragraph of the report."""
    request, data = result.request, result.dataset.data
    covariates = [request.formula] if request.formula else list(request.linear)
    model = "accelerated failure time models" if request.log else "censored regressions"
    selection = f" with {request.where}" if request.where else ""
    regressors = format_list([*covariates, *request.smooth]) or "a constant"
    models = (
        [f"{model} of {request.response}"]
        if len(result.hazard_names) < len(result.analyses)
        else []
    )
    models += (
        [f"proportional hazards models of {request.time_label}"] if result.hazard_names else []
    )
    sentences = [
        f"We fitted {format_list(models)} on {regressors}.",
        *describe_sampling(data.response, request, selection),
        *describe_estimators(request.estimators),
        *describe_standard_errors(request.estimators, is_clustered=bool(request.cluster)),
    ]
    if any(coefficient.se > 0 for coefficient in result.coefficients):
        sentences.append("Intervals and p-values are Wald's, and do not allow for multiple tests.")
    if names := [each.estimator.name for each in result.analyses if "t_df" in each.fit.extras]:
        sentences.append(f"They use Student's t distribution for {format_list(names)}.")
    if result.hazards_tests:
        sentences.append("Proportional hazards were tested by the scaled Schoenfeld residuals.")
    if labels := result.scored_time_labels:
        sentences.append(
            f"Survival probabilities at {format_list(labels)} were assessed by the Brier score in "
            f"{FOLD_COUNT}-fold cross-validation, weighted by the inverse of the Kaplan–Meier "
            "estimate of the probability of remaining uncensored."
        )
    return " ".join(sentences)
