"""Kaplan–Meier estimates of the `rmst` and `survival` estimands, with SEs and intervals."""

from typing import NamedTuple

import numpy as np

from censorsim.components.estimands import SurvivalEstimand
from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context
from censorsim.estimators.strata import Strata, encode_strata
from censorsim.estimators.time_order import TimeOrder, compute_time_order, fill_absent, sort_values
from censorsim.kernels import cluster_scores, entry_coverage, risk_tables

NO_ESTIMATE = Failure(
    "the risk set, or that of an arm of `contrast`, is empty at or before an estimand's time"
)
MAX_UNOBSERVED_HAZARD = 1.0  # In units of 1/√n.


class CurveSummary(NamedTuple):
    """One estimand of the Kaplan–Meier curve of each arm. Each field is (arm, replicate)."""

    estimate: Array  # NaN if the curve is not identified up to the estimand's time.
    variance: Array  # By Greenwood's formula.
    event_count: Array  # Up to the estimand's time.
    followed_count: Array  # The number of rows followed to that time.
    influence: Array  # (replicate, row): on the row's own arm. It has rows only under clusters.


class EntryCoverage(NamedTuple):
    """The results of `kernels.entry_coverage.assess_entry_times`, each as (arm, replicate)."""

    has_gap: Array
    unobserved_hazard: Array
    excess_variance: Array
    harmonic_count: Array


def encode_arms(data: Sample, contrast: str | None) -> Strata:
    """Return the codes 0 and 1 where `contrast` has those values, and 2 elsewhere."""
    if contrast is None:
        return encode_strata(data, ())

    def compute() -> Strata:
        values = data.get_variable(contrast)
        return Strata(((values != 0).view(np.int8) * 2 - (values == 1)).astype(np.int64), 3)

    return data.get_or_compute(("arms", contrast), compute)


def summarize_curves(
    data: Sample, estimands: tuple[SurvivalEstimand, ...], is_log: bool
) -> dict[str, tuple[CurveSummary, EntryCoverage | None]]:
    """Return each estimand's summaries by name. One without a contrast has a single arm."""
    summaries: dict[str, tuple[CurveSummary, EntryCoverage | None]] = {}
    response, (count, row_count) = data.response, data.z.shape
    entry, weights = fill_absent(count, response.entry, response.weights)
    rows = data.event, entry, weights
    for contrast in dict.fromkeys(estimand.contrast for estimand in estimands):
        selected = [estimand for estimand in estimands if estimand.contrast == contrast]
        results, coverage = np.empty((2, 4, len(selected), 1 if contrast is None else 2, count))
        influence = np.zeros((len(selected), count, 0 if response.cluster is None else row_count))
        time_order, arms = compute_time_order(data), encode_arms(data, contrast)
        horizons = np.array([estimand.time for estimand in selected], float)
        is_rmst = np.array([estimand.kind == "rmst" for estimand in selected])
        risk_tables.summarize_curves(
            *time_order, *rows, *arms, is_log, horizons, is_rmst, results, influence
        )
        if response.entry is not None:
            entry_order: TimeOrder = data.get_or_compute("entry order", lambda: sort_values(entry))
            entry_coverage.assess_entry_times(
                *time_order, *entry_order, *rows, arms.codes, is_log, horizons, coverage
            )
            results[:2, coverage[0] > 0] = np.nan
        for index, estimand in enumerate(selected):
            summaries[estimand.name] = (
                CurveSummary._make([*results[:, index], influence[index]]),
                None if response.entry is None else EntryCoverage(*coverage[:, index]),
            )
    return summaries


def widen_for_entry(summary: CurveSummary, coverage: EntryCoverage) -> CurveSummary:
    """Return the summary for an interval, with the uncertainty that small early risk sets hide."""
    relative_variance = coverage.excess_variance + coverage.unobserved_hazard**2
    early_count = np.minimum(summary.followed_count, coverage.harmonic_count)
    return summary._replace(
        variance=summary.variance + relative_variance * summary.estimate**2,
        followed_count=np.where(summary.event_count > 0, summary.followed_count, early_count),
    )


def compute_score_margins(
    summary: CurveSummary, maximum: float, inverse_range: Array | float, quantile: Array | float
) -> tuple[Array, Array]:
    """Return the distances from each estimate down and up to the limits of its score interval.

    This is Wilson's interval at the effective sample size. The variance of the deficit
    D = `maximum` − estimate is taken as proportional to D × (1 − D × `inverse_range`). Where the
    estimated variance is zero, the sample size is the number of rows whose outcome is known.
    """
    deficit = maximum - summary.estimate
    shape = deficit * (1 - deficit * inverse_range)
    known_count = summary.event_count + summary.followed_count
    is_regular = (summary.variance > 0) & (shape > 0)
    dispersion = np.where(is_regular, summary.variance / shape, 1 / (known_count * inverse_range))
    factor = quantile**2 * dispersion
    denominator = 1 + factor * inverse_range
    shift = factor * (0.5 - deficit * inverse_range) / denominator
    half_width = np.sqrt(factor * (shape + factor / 4)) / denominator
    return half_width + shift, half_width - shift


def compute_margins(
    estimator: Estimator,
    data: Sample,
    estimand: SurvivalEstimand,
    summary: CurveSummary,
    t_df: Array | None,
) -> tuple[Array, Array]:
    """Return the distances from the estimand's estimate down and up to its confidence limits.

    A contrast combines the arms' distances in quadrature, as in Newcombe's interval. `t_df` is
    the degrees of freedom of a clustered variance, as (replicate,).
    """
    from scipy.special import ndtri, stdtrit

    probability = (1 + estimator.confidence) / 2
    min_quantile = ndtri(probability) if t_df is None else stdtrit(t_df, probability)
    if estimand.kind == "survival":
        below, above = compute_score_margins(summary, 1.0, 1.0, min_quantile)
    else:
        # If T may be negative, the restricted mean has no lower bound.
        is_positive = estimator.is_log or data.z.min(axis=1) >= 0
        known_count = np.maximum(summary.event_count + summary.followed_count, 2)
        unique_counts, inverse = np.unique(known_count, return_inverse=True)
        quantile = np.maximum(stdtrit(unique_counts - 1, probability)[inverse], min_quantile)
        inverse_range = np.divide(is_positive, estimand.time) if estimand.time > 0 else 0.0
        below, above = compute_score_margins(summary, estimand.time, inverse_range, quantile)
    if estimand.contrast is None:
        return below[0], above[0]
    return np.hypot(below[1], above[0]), np.hypot(above[1], below[0])


def compute_clustered_variance(
    data: Sample, estimand: SurvivalEstimand, summary: CurveSummary, is_corrected: bool
) -> tuple[Array, Array, Array | None]:
    """Return the clustered variance of each arm and of the estimand, and its degrees of freedom.

    If `is_corrected`, a cluster's influence on an arm is divided by √(1 − its proportion of that
    arm's rows). Otherwise the degrees of freedom are None.
    """
    cluster, count = data.response.cluster, len(data.z)
    assert cluster is not None
    arms = encode_arms(data, estimand.contrast).codes.view(np.uintp)
    (weights,) = fill_absent(count, data.response.weights)
    results, code_count = np.empty((len(summary.estimate) + 2, count)), int(cluster.max()) + 1
    cluster_scores.compute_arm_variances(
        summary.influence, arms, weights, cluster.view(np.uintp), code_count, is_corrected, results
    )
    return results[:-2], results[-2], results[-1] if is_corrected else None


def compute_inference(
    estimator: Estimator,
    data: Sample,
    estimand: SurvivalEstimand,
    summary: CurveSummary,
    coverage: EntryCoverage | None,
) -> tuple[Array, Array, Array, Array | None]:
    """Return the estimand's SE, its two margins, and under clusters the degrees of freedom."""
    variance, t_df, factor = summary.variance.sum(axis=0), None, np.ones(len(data.z))
    if data.response.cluster is not None:
        is_corrected = estimator.se != "sandwich"
        arm_variances, variance, t_df = compute_clustered_variance(
            data, estimand, summary, is_corrected
        )
        summary = summary._replace(variance=arm_variances)
        # Arms that share clusters are correlated, which scales the combined margins.
        np.sqrt(variance / arm_variances.sum(axis=0), out=factor, where=variance > 0)
    if coverage:
        summary = widen_for_entry(summary, coverage)
    below, above = compute_margins(estimator, data, estimand, summary, t_df)
    return np.sqrt(variance), factor * below, factor * above, t_df


def has_late_start(data: Sample, coverage: EntryCoverage) -> Array:
    """Return whether the hazard before an arm's first entry may exceed the sampling error."""
    weights = data.response.weights
    row_count = data.z.shape[1] if weights is None else weights.sum(axis=1)
    return (coverage.unobserved_hazard > MAX_UNOBSERVED_HAZARD / np.sqrt(row_count)).any(axis=0)


def fit_kaplan_meier(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Estimate each of the estimator's estimands. A curve is never extended past its last row."""
    estimands = estimator.survival_estimands
    summaries = summarize_curves(data, estimands, estimator.is_log)
    coef, se, lower, upper = np.zeros((4, len(data.z), len(estimands)))
    fit = Fit(Prediction(), coef=coef)
    if estimator.se in estimator.model.standard_errors:
        fit.se, fit.extras = se, {"lower": lower, "upper": upper}
    has_analytic_se = fit.se is not None
    if estimator.se == "bootstrap":
        fit.se = se  # Its NaN values tell `estimate` which bootstrap SEs to withhold.
    for index, estimand in enumerate(estimands):
        summary, coverage = summaries[estimand.name]
        arms = summary.estimate
        coef[:, index] = estimate = arms[0] if estimand.contrast is None else arms[1] - arms[0]
        if has_analytic_se:
            se[:, index], below, above, t_df = compute_inference(
                estimator, data, estimand, summary, coverage
            )
            lower[:, index], upper[:, index] = estimate - below, estimate + above
            if t_df is not None:
                fit.extras.setdefault("t_df", np.empty(coef.shape))[:, index] = t_df
        arm = f" in an arm of {estimand.contrast}" if estimand.contrast else ""
        is_missing, prefix = np.isnan(estimate), f"no estimate of {estimand.name}, since"
        if coverage:
            has_gap = np.asarray(coverage.has_gap.any(axis=0))
            fit.add_warning(has_gap, f"{prefix} the risk set{arm} empties before later rows enter")
            is_late = has_late_start(data, coverage) & ~is_missing
            se[is_late, index] = lower[is_late, index] = upper[is_late, index] = np.nan
            text = (
                f"{estimand.name} is conditional on survival to the first entry{arm}, and has no SE"
            )
            fit.add_warning(is_late, text)
            is_missing &= ~has_gap
        verb = "does not cover" if coverage else "ends before"
        fit.add_warning(is_missing, f"{prefix} follow-up{arm} {verb} {estimand.time:g}")
    context.record_failure(np.asarray(np.isnan(coef).all(axis=1)), NO_ESTIMATE)
    return fit
