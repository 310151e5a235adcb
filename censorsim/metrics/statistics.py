"""The statistics behind the measures, after Morris, White and Crowther (2019).

Each takes a `MeasureSeries` and returns the value and its Monte Carlo SE, both as (series,) arrays.
A series is one term in one scenario. Its results do not depend on the other series.
In the formulas, K is the number of replicates used.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from censorsim.expressions.study_syntax import Tree
from censorsim.metrics.moments import Moments
from censorsim.storage.columns import Array

Z = 1.959963984540054  # The normal quantile for 95% intervals.
MAX_ARRAY_VALUES = 1 << 22  # A single term with more replicates can exceed this.
ALL_TERMS = slice(None)

ValueAndMcse = tuple[Array, Array]


class MeasureSeries(NamedTuple):
    """The values of a measure's formula over all replicates."""

    moments: Moments
    formula: Tree
    # Takes formulas and a slice of the series, and yields (series, replicate) values by window.
    iter_windows: Callable[[list[Tree], slice], Iterator[list[Array]]]
    truth: Array
    estimates: Moments | None  # The moments of the estimates, if there are any.


def compute_mean(series: MeasureSeries) -> ValueAndMcse:
    """Return the mean, with MCSE SD/√K."""
    return series.moments.value, series.moments.mcse


def compute_relative_mean(series: MeasureSeries) -> ValueAndMcse:
    """Return the mean divided by the true value."""
    return series.moments.value / series.truth, series.moments.mcse / np.abs(series.truth)


def compute_proportion_variance(proportion: Array, count: Array) -> Array:
    """Return p(1 − p)/K, with p at least 2/K from 0 and 1.

    The bound keeps the variance positive when one outcome has not been observed.
    """
    bound = np.minimum(2 / count, 0.5)
    p = np.clip(proportion, bound, 1 - bound)
    return np.where(count > 1, p * (1 - p) / count, np.nan)


def compute_proportion(series: MeasureSeries) -> ValueAndMcse:
    """Return the mean of an indicator, with a binomial MCSE."""
    proportion = series.moments.value
    return proportion, np.sqrt(compute_proportion_variance(proportion, series.moments.count))


def compute_relative_sd_variance(moments: Moments) -> Array:
    """Return var(S)/S² = (κ − (K − 3)/(K − 1))/4K, for the sample SD S and the kurtosis κ.

    Fewer than 30 replicates underestimate the tails, so κ is then at least the normal's 3.
    """
    count = moments.count
    kurtosis = np.where(count < 30, np.maximum(moments.kurtosis, 3), moments.kurtosis)
    return (kurtosis - (count - 3) / (count - 1)) / (4 * count)


def compute_sd(series: MeasureSeries) -> ValueAndMcse:
    """Return the sample standard deviation, with an MCSE that allows for the kurtosis."""
    variance = series.moments.variance
    return np.sqrt(variance), np.sqrt(variance * compute_relative_sd_variance(series.moments))


def compute_root_mean(series: MeasureSeries) -> ValueAndMcse:
    """Return the square root of the mean, with its MCSE by the delta method."""
    root, mcse = np.sqrt(series.moments.value), series.moments.mcse
    return root, np.where(mcse == 0, 0, mcse / (2 * root))


def compute_ratio(series: MeasureSeries) -> ValueAndMcse:
    """Return R = ā/b̄ for paired values, with MCSE SD(a − Rb)/(b̄√K).

    The variance of a − Rb comes from the variances of a, b and a − b.
    """
    (a, b), (var_a, var_b, var_difference) = series.moments.value[:2], series.moments.variance[:3]
    ratio = a / b
    variance = np.maximum((1 - ratio) * (var_a - ratio * var_b) + ratio * var_difference, 0)
    return ratio, np.sqrt(variance / series.moments.count[0]) / b


def compute_variance_ratio(series: MeasureSeries) -> ValueAndMcse:
    """Return R = var(a)/var(b) for paired values, with its MCSE by the delta method.

    For the standardised values u and v with correlation ρ, the variance of log R is
    (mean((u² − v²)²) + 4(1 − ρ²)/(K − 1))/K. Fewer than 30 replicates underestimate the tails, so
    that mean is then at least the normal's 4(1 − ρ²). The joint moments come from those of a − b
    and a + b.
    """
    count, (squares, _, fourth_powers) = series.moments.count[0], series.moments.sums
    (a2, b2, difference2, total2), (a4, b4, difference4, total4) = squares, fourth_powers
    kurtosis_a, kurtosis_b = series.moments.kurtosis[:2]
    joint_kurtosis = count * (difference4 + total4 - 2 * (a4 + b4)) / (12 * a2 * b2)
    # The Cauchy–Schwarz bound limits the rounding error where one variance is far the larger.
    joint_kurtosis = np.clip(joint_kurtosis, 0, np.sqrt(kurtosis_a * kurtosis_b))
    mean_square = np.maximum(kurtosis_a + kurtosis_b - 2 * joint_kurtosis, 0)
    normal_mean_square = 4 * np.maximum(1 - (total2 - difference2) ** 2 / (16 * a2 * b2), 0)
    mean_square = np.where(count < 30, np.maximum(mean_square, normal_mean_square), mean_square)
    log_variance = (mean_square + normal_mean_square / (count - 1)) / count
    ratio = np.where(b2 > 0, a2 / b2, np.nan)
    mcse = ratio * np.where((difference2 == 0) | (a2 == 0), 0, np.sqrt(log_variance))
    return ratio, np.where(count > 2, mcse, np.nan)  # Two pairs always have ρ² = 1.


def sum_products(first: Array, second: Array) -> Array:
    """Return the dot product along the last axis, over the pairs without NaN."""
    total = np.vecdot(first, second)
    if (has_nan := np.isnan(total)).any():
        total[has_nan] = np.nansum(first[has_nan] * second[has_nan], axis=-1)
    return total


def compute_se_error(series: MeasureSeries) -> ValueAndMcse:
    """Return model_se/emp_se − 1, from a series of squared standard errors.

    The MCSE is by the delta method. It includes the covariance of the two terms, because a fit's
    standard error and its error are often correlated.
    """
    reported, estimates = series.moments, series.estimates
    if estimates is None:
        return (np.full(len(series.truth), np.nan),) * 2
    products = np.zeros(len(series.truth))
    for squared_se, values in series.iter_windows([series.formula, "estimate"], ALL_TERMS):
        squared_deviations = np.square(values - estimates.mean[:, None])
        products += sum_products(squared_se - reported.mean[:, None], squared_deviations)
    covariance = products / (4 * reported.count * reported.value * estimates.sums[0])
    variance = (reported.mcse / (2 * reported.value)) ** 2 + compute_relative_sd_variance(estimates)
    ratio = np.where(estimates.variance > 0, np.sqrt(reported.value / estimates.variance), np.nan)
    return ratio - 1, ratio * np.sqrt(np.maximum(variance - 2 * covariance, 0))


def compute_debiased_coverage(series: MeasureSeries) -> ValueAndMcse:
    """Return the proportion of intervals that contain the mean estimate.

    The MCSE includes the noise in that mean, because under skewness the coverage has a non-zero
    slope in it. The slope is a central difference with a step of a quarter of the SD.
    """
    count, estimates = series.moments.count, series.estimates
    if estimates is None:
        return (np.full(len(series.truth), np.nan),) * 2
    centre, step = estimates.value[:, None], np.sqrt(estimates.variance) / 4
    covered_counts, products = np.zeros((3, len(count))), np.zeros(len(count))
    for lower, upper, values in series.iter_windows(["lower", "upper", "estimate"], ALL_TERMS):
        points = centre - step[:, None], centre, centre + step[:, None]
        is_covered = [(lower <= point) & (point <= upper) for point in points]
        covered_counts += [mask.sum(axis=1, dtype=np.int32) for mask in is_covered]
        products += sum_products(is_covered[1].astype(float), values - centre)
    below, coverage, above = covered_counts / count
    slope = np.where(step > 0, (above - below) / (2 * step), 0)
    variance = compute_proportion_variance(coverage, count) + (slope * estimates.mcse) ** 2
    variance += 2 * slope * products / (count * estimates.count)
    return np.where(estimates.count > 0, coverage, np.nan), np.sqrt(np.maximum(variance, 0))


def compute_median_interval(values: Array, count: int) -> Array:
    """Return the rows (lower, median, upper). Order statistics give the median's 95% interval.

    Args:
        values: (series, replicate). It is reordered in place.
        count: The number of values that are not NaN in each series.
    """
    last, half_width = count - 1, Z * math.sqrt(count) / 2
    ranks = np.array([max(last / 2 - half_width, 0), last / 2, min(last / 2 + half_width, last)])
    floors, ceilings = np.floor(ranks).astype(int), np.ceil(ranks).astype(int)
    low, high = floors[0], ceilings[2]
    values.partition(high)  # NaN goes to the end.
    values[:, : high + 1].partition(low)
    values[:, low : high + 1].sort()
    below, above = values[:, floors], values[:, ceilings]
    return np.where(below == above, below, (above - below) * (ranks - floors) + below).T


def compute_median(series: MeasureSeries, absolute: bool = False) -> ValueAndMcse:
    """Return the median, with the width of its 95% interval divided by 2Z as the MCSE."""
    counts = series.moments.count
    bounds = np.full((3, len(counts)), np.nan)
    terms_per_pass = max(1, MAX_ARRAY_VALUES // int(counts.max(initial=1)))
    for start in range(0, len(counts), terms_per_pass):
        terms = slice(start, start + terms_per_pass)
        if not counts[terms].any():
            continue
        windows = series.iter_windows([series.formula], terms)
        rows = np.concatenate([values for (values,) in windows], axis=1)
        rows = np.abs(rows, out=rows) if absolute else rows
        for count in set(counts[terms].tolist()) - {0}:
            has_count = counts[terms] == count
            selected = rows if has_count.all() else rows[has_count]
            bounds[:, terms][:, has_count] = compute_median_interval(selected, int(count))
    return bounds[1], np.where(counts > 1, (bounds[2] - bounds[0]) / (2 * Z), np.nan)


def compute_median_absolute(series: MeasureSeries) -> ValueAndMcse:
    """Return the median of the absolute values."""
    return compute_median(series, absolute=True)
