"""Sums over clusters for comparisons of groups, with the corrections for few clusters.

The codes in `cluster` are (replicate, row), from zero. A `weights` array with no rows is absent.
"""

import math

import numpy as np

from censorsim.kernels.jit import Array, Unsigned, kernel, routine

LEVERAGE_TOLERANCE = 1e-10  # A cluster whose 1 − leverage is below this is the only one.


@routine
def compute_cluster_df(leverages: Array) -> float:
    """Return Satterthwaite's degrees of freedom for a weighted mean of clusters.

    `leverages` sum to 1. G equal leverages give G − 1, and one cluster NaN.
    """
    squares = ratios = squared_ratios = 0.0
    for leverage in leverages:
        if leverage >= 1.0 - LEVERAGE_TOLERANCE:
            return math.nan
        ratio = leverage * leverage / (1.0 - leverage)
        squares += leverage * leverage
        ratios += ratio
        squared_ratios += ratio * ratio
    return 1.0 / (squares + ratios * ratios - squared_ratios)


@routine
def compute_group_correction(counts: Array, sizes: Array, leverages: Array) -> tuple[float, float]:
    """Return the degrees of freedom and the variance inflation of one group's log-rank score.

    `counts` is the group's weight in each cluster, and `sizes` that of all groups. A cluster's
    leverage is its part of Σ (member − the group's proportion)². `leverages` is scratch space.
    """
    group_size = total_size = 0.0
    for code in range(len(sizes)):
        group_size, total_size = group_size + counts[code], total_size + sizes[code]
    proportion, inflation = group_size / total_size, 0.0
    scale = 1.0 / (group_size * (1.0 - proportion))
    for code in range(len(sizes)):
        count, size = counts[code], sizes[code]
        square = count * (1.0 - proportion) ** 2 + (size - count) * proportion**2
        leverages[code] = leverage = square * scale
        # The estimated pooled hazard absorbs part of each cluster's score, as an intercept would.
        absorbed = (count - size * proportion) ** 2 / (total_size * square) if square > 0.0 else 0.0
        inflation += leverage / (1.0 - absorbed) ** 2
    return compute_cluster_df(leverages), inflation


@kernel
def summarize_logrank_clusters(
    residuals: Array, groups: Array, weights: Array, cluster: Unsigned, scores: Array, out: Array
) -> None:
    """Sum the rows' parts of the log-rank scores over clusters, and describe each group.

    Args:
        residuals: The rows' parts, as (replicate, group − 1, row).
        groups: The group codes, as (replicate, row).
        weights: The frequency weights.
        cluster: The cluster codes.
        scores: The sums are added to it, as (replicate, group − 1, cluster).
        out: Receives, as (4, replicate, group), the results of `compute_group_correction`, the
            group's total weight, and its number of clusters if each cluster lies in one group.
            That number is otherwise zero.
    """
    group_count, code_count = out.shape[2], scores.shape[2]
    counts, scratch = np.empty((group_count, code_count)), np.empty((2, code_count))
    sizes, leverages = scratch[0], scratch[1]
    for replicate in range(len(cluster)):
        codes, row_weights = cluster[replicate], weights[replicate]
        counts[:], sizes[:] = 0.0, 0.0
        for row in range(len(codes)):
            weight = row_weights[row] if len(row_weights) else 1.0
            counts[np.uintp(np.intp(groups[replicate, row])), codes[row]] += weight
        for term in range(group_count - 1):
            sums, values = scores[replicate, term], residuals[replicate, term]
            for row in range(len(codes)):
                sums[codes[row]] += values[row]
        shared_count = 0
        for group in range(group_count):
            group_size, cluster_count = 0.0, 0
            for code in range(code_count):
                count = counts[group, code]
                shared_count += (count > 0.0) & (sizes[code] > 0.0)
                sizes[code] += count
                group_size, cluster_count = group_size + count, cluster_count + (count > 0.0)
            out[2, replicate, group], out[3, replicate, group] = group_size, cluster_count
        for group in range(group_count):
            if group == 0 or group_count > 2:  # Two groups have the same correction.
                df, inflation = compute_group_correction(counts[group], sizes, leverages)
            out[0, replicate, group], out[1, replicate, group] = df, inflation
            out[3, replicate, group] *= shared_count == 0


@routine
def correct_arm_sums(counts: Array, sums: Array, pooled: Array) -> float:
    """Divide `sums`, (arm, cluster), by √(1 − leverage), and return the degrees of freedom.

    `counts` holds the clusters' weights in each arm, and receives the leverages, which are their
    proportions of the arm. The result is Welch's combination of the arms, which cannot exceed the
    degrees of freedom of all clusters together. `pooled` is scratch space.
    """
    precision = welch_sum = 0.0
    for code in range(len(pooled)):
        pooled[code] = 0.0
    for arm in range(len(sums)):
        leverages, arm_sums, arm_size = counts[arm], sums[arm], 0.0
        for count in leverages:
            arm_size += count
        arm_weight = 1.0 / arm_size
        for code in range(len(pooled)):
            leverages[code] = leverage = leverages[code] / arm_size
            arm_sums[code] /= math.sqrt(1.0 - leverage) if leverage < 1.0 else math.nan
            pooled[code] += arm_weight * leverage
        precision += arm_weight
        welch_sum += arm_weight * arm_weight / compute_cluster_df(leverages)
    welch_df = precision * precision / welch_sum
    if len(sums) == 1:
        return welch_df
    for code in range(len(pooled)):
        pooled[code] /= precision
    return np.minimum(welch_df, compute_cluster_df(pooled))


@kernel
def compute_arm_variances(
    influence: Array,
    arms: Unsigned,
    weights: Array,
    cluster: Unsigned,
    code_count: int,
    is_corrected: bool,
    out: Array,
) -> None:
    """Set the clustered variances of one or two arms' estimates, from each row's `influence`.

    `out`, (arms + 2, replicate), receives each arm's variance, then that of the only arm or of the
    arms' difference, and then, if `is_corrected`, the result of `correct_arm_sums`. Rows with the
    code 2 in `arms` belong to neither arm.
    """
    arm_count = len(out) - 2
    table, pooled = np.empty((2, 3, code_count)), np.empty(code_count)
    counts, sums = table[0], table[1]
    for replicate in range(len(cluster)):
        table[:] = 0.0
        row_weights = weights[replicate]
        for row in range(cluster.shape[1]):
            arm, code = arms[replicate, row], cluster[replicate, row]
            counts[arm, code] += row_weights[row] if len(row_weights) else 1.0
            sums[arm, code] += influence[replicate, row]
        if is_corrected:
            out[-1, replicate] = correct_arm_sums(counts, sums[:arm_count], pooled)
        first = second = difference = 0.0
        for index in range(code_count):
            first, second = first + sums[0, index] ** 2, second + sums[1, index] ** 2
            difference += (sums[1, index] - sums[0, index]) ** 2
        out[0, replicate], out[1, replicate] = first, second
        out[arm_count, replicate] = difference
