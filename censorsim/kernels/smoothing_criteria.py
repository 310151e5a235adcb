"""The criteria by which any smoother's λ or bandwidth is selected."""

import math
from typing import NamedTuple

from censorsim.kernels.jit import Array, helper, kernel

GCV, INFLATED_GCV, REML, AICC, BIC, CP = range(6)
INFLATION = 1.4  # The factor on the degrees of freedom in inflated GCV.


class SelectionRule(NamedTuple):
    """The criteria and constraints by which λ is selected."""

    coarse: int  # The criterion that selects a local minimum on the whole grid.
    fine: int  # The criterion that refines it, within about one step of that grid.
    max_df_proportion: float = 1.0  # The maximum df, as a proportion of the rows.


@helper
def compute_criterion(criterion: int, max_df_proportion: float, data: tuple, fit: tuple) -> float:
    """Return the criterion of a linear smoother with the hat matrix H, or infinity if excluded.

    Args:
        criterion: One of this module's constants.
        max_df_proportion: As in `SelectionRule`.
        data: The number of rows, the number of unpenalised columns, the sum of squares that
            imputation removed, and the errors' variance for `CP`.
        fit: tr(I − H), the weighted RSS, y′W(I − H)y, and −log det⁺(I − H) up to a constant.
            `REML` reads only the last two, and the others only the first two.
    """
    row_count, unpenalised_count, imputed_variance, error_variance = data
    residual_df, rss, penalised_rss, log_determinant = fit
    df, rss = row_count - residual_df, rss + imputed_variance
    if criterion == REML:
        log_rss = math.log(penalised_rss + imputed_variance)
        value = log_determinant + (row_count - unpenalised_count) * log_rss
    elif criterion == AICC:  # Hurvich, Simonoff and Tsai (1998).
        value = math.log(rss) + 2.0 * (df + 1.0) / max(row_count - df - 2.0, 0.0)
    elif criterion == BIC:
        value = math.log(rss) + math.log(row_count) * df / row_count
    elif criterion == CP:  # Mallows (1973).
        value = rss + 2.0 * error_variance * df
    else:
        is_inflated = criterion == INFLATED_GCV
        denominator = max(row_count - INFLATION * df, 0.0) if is_inflated else residual_df
        value = rss / (denominator * denominator)
    is_allowed = residual_df > (1.0 - max_df_proportion) * row_count
    return value if is_allowed and not math.isnan(value) else math.inf


@helper
def find_grid_minimum(scores: Array, count: int) -> tuple[int, float]:
    """Return the grid index nearest the lowest minimum, and the minimum's offset in grid steps.

    Each local minimum is refined by parabolic interpolation.
    """
    best_index, best_offset, best_value = 0, 0.0, math.inf
    for i in range(count):
        value, offset = scores[i], 0.0
        if 0 < i < count - 1 and scores[i - 1] >= value <= scores[i + 1]:
            slope = 0.5 * (scores[i + 1] - scores[i - 1])
            curvature = scores[i + 1] - 2.0 * value + scores[i - 1]
            if 0.0 < curvature < math.inf:
                offset = -slope / curvature
                value += 0.5 * slope * offset
        if value < best_value:
            best_index, best_offset, best_value = i, offset, value
    return best_index, best_offset


@kernel
def find_minima(
    criterion: int, max_df_proportion: float, data: Array, fits: Array, scores: Array, out: Array
) -> None:
    """Set `out` to the position, in grid steps, of each replicate's lowest criterion.

    The arguments are those of `compute_criterion`. `data` is (value, replicate), and `fits` is
    (value, replicate, grid point), with tr(H) in place of tr(I − H). `scores` is scratch.
    """
    for r in range(len(out)):
        constants = data[0, r], data[1, r], data[2, r], data[3, r]
        for i in range(len(scores)):
            fit = data[0, r] - fits[0, r, i], fits[1, r, i], fits[2, r, i], fits[3, r, i]
            scores[i] = compute_criterion(criterion, max_df_proportion, constants, fit)
        index, offset = find_grid_minimum(scores, len(scores))
        out[r] = index + offset
