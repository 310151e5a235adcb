"""The confidence interval and the test of each fit.

An interval or p-value that the fit reports takes precedence. Otherwise it comes from the standard
error, with Student's t if the fit has `t_df`, and with the normal distribution if not.
"""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from censorsim.storage.columns import Array


def fill_missing(values: Array | None, fallback: Array | None) -> Array | None:
    """Return `values` with `fallback` where it is NaN. Either array may be None."""
    if values is None or fallback is None:
        return fallback if values is None else values
    return np.where(np.isnan(values), fallback, values)


def compute_critical_value(df: Array | None, confidence: float) -> Array | float:
    """Return the two-sided quantile of Student's t, or of the normal where `df` is not finite."""
    probability = (1 + confidence) / 2
    normal_quantile = NormalDist().inv_cdf(probability)
    if df is None:
        return normal_quantile
    from scipy.special import stdtrit

    unique_df, inverse = np.unique(df, return_inverse=True)
    quantiles = np.where(np.isfinite(unique_df), stdtrit(unique_df, probability), normal_quantile)
    return quantiles[inverse]


def compute_interval(stored: Mapping[str, Array], confidence: float) -> tuple[Array, Array] | None:
    """Return (lower, upper), with NaN for a fit that has no interval, or None if no fit has one."""
    wald_interval = None
    if "estimate" in stored and "se" in stored:
        half_width = compute_critical_value(stored.get("t_df"), confidence) * stored["se"]
        wald_interval = stored["estimate"] - half_width, stored["estimate"] + half_width
    if "lower" not in stored or "upper" not in stored:
        return wald_interval
    is_reported = stored["lower"] <= stored["upper"]
    lower, upper = wald_interval or (np.nan, np.nan)
    return np.where(is_reported, stored["lower"], lower), np.where(
        is_reported, stored["upper"], upper
    )


def compute_p_value(stored: Mapping[str, Array]) -> Array | None:
    """Return each fit's reported p-value, or else the two-sided one for a coefficient of zero."""
    if "estimate" not in stored or "se" not in stored:
        return stored.get("p")
    from scipy.special import ndtr, stdtr

    statistic = -np.abs(stored["estimate"]) / stored["se"]
    t_tail = stdtr(stored["t_df"], statistic) if "t_df" in stored else None
    return fill_missing(stored.get("p"), 2 * np.asarray(fill_missing(t_tail, ndtr(statistic))))


def to_indicator(condition: Array, is_missing: Array) -> Array:
    """Convert a Boolean array to 0.0 and 1.0, with NaN where `is_missing`."""
    return np.where(is_missing, np.nan, condition) if is_missing.any() else condition.astype(float)


def compute_coverage(lower: Array, upper: Array, value: Array) -> Array:
    """Return the indicator of lower ≤ value ≤ upper."""
    return to_indicator((lower <= value) & (value <= upper), np.isnan(lower) | np.isnan(value))


def compute_rejection(
    p_value: Array | None, interval: tuple[Array, Array] | None, confidence: float
) -> Array | None:
    """Return the indicator of p ≤ 1 − confidence or, without p, that the interval excludes zero."""
    alpha = round(1 - confidence, 12)  # So that a permutation test's p of 0.1 rejects at 90%.
    by_p_value = None if p_value is None else to_indicator(p_value <= alpha, np.isnan(p_value))
    if not interval:
        return by_p_value
    lower, upper = interval
    return fill_missing(by_p_value, to_indicator((lower > 0) | (upper < 0), np.isnan(lower)))
