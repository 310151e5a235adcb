"""The slope of the rank estimators' score U = Σ δᵢ φᵢ (xᵢ − x̄ᵢ), and each row's influence on it.

x̄ᵢ is the mean of the Yᵢ rows whose residual is at least that of row i. φ is Y for Gehan's
estimator, and 1 for the log-rank estimator. U is linear in x, so it equals Σ mᵢxᵢ for the weighted
martingale residuals m.
"""

import numpy as np

from censorsim.kernels import kaplan_meier
from censorsim.kernels.dot_products import compute_dot_product, sum_in_order
from censorsim.kernels.jit import Array, Flags, Unsigned, helper, kernel, routine
from censorsim.kernels.rank import SortedResiduals, sort_residuals


@helper
def find_tie_end(ascending: Array, start: int) -> int:
    """Return the index after the last value that equals `ascending[start]`."""
    stop = start + 1
    while stop < len(ascending) and ascending[stop] == ascending[start]:
        stop += 1
    return stop


@routine
def compute_martingale_residuals(
    residuals: SortedResiduals, event: Flags, logrank: bool, jumps: Array, out: Array
) -> None:
    """Set `out` to mᵢ = δᵢφᵢ − Σ φ/Y over the events up to row i, and `jumps` to δᵢφᵢ."""
    _, ascending, order = residuals
    row_count, start, hazard = len(order), 0, 0.0
    while start < row_count:
        stop = find_tie_end(ascending, start)
        phi, hazard_increment = (
            (1.0, 1 / (row_count - start)) if logrank else (float(row_count - start), 1.0)
        )
        for rank in range(start, stop):
            hazard += event[order[rank]] * hazard_increment
        for rank in range(start, stop):
            jumps[order[rank]] = event[order[rank]] * phi
            out[order[rank]] = jumps[order[rank]] - hazard
        start = stop


@routine
def compute_row_influence(
    x: Array, residuals: SortedResiduals, jumps: Array, martingale: Array, out: Array
) -> None:
    """Set `out` to ψᵢ = δᵢφᵢ(xᵢ − x̄ᵢ) − Σ (xᵢ − x̄)φ/Y over the events up to row i."""
    _, ascending, order = residuals
    row_count, start, sum_at_risk, compensator = len(order), 0, sum_in_order(x), 0.0
    while start < row_count:
        stop, inverse_at_risk = find_tie_end(ascending, start), 1 / (row_count - start)
        mean = sum_at_risk * inverse_at_risk
        for rank in range(start, stop):
            compensator += jumps[order[rank]] * inverse_at_risk * mean
            sum_at_risk -= x[order[rank]]
        for rank in range(start, stop):
            row = order[rank]
            out[row] = martingale[row] * x[row] - jumps[row] * mean + compensator
        start = stop


@helper
def compute_bandwidth(x: Array, event_count: float) -> float:
    """Return the finite-difference step for the slope of the column x, in residual SDs.

    It allows for the magnitude of the rows if only a few of them dominate x.
    """
    sum_of_squares = sum_of_fourth_powers = 0.0
    for value in x:
        sum_of_squares = sum_of_squares + value**2
        sum_of_fourth_powers = sum_of_fourth_powers + value**4
    effective_event_count = event_count / len(x) * sum_of_squares**2 / sum_of_fourth_powers
    return 0.5 * effective_event_count**-0.2 * (sum_of_squares / sum_of_fourth_powers) ** 0.5


@kernel
def compute_slope_and_influence(
    x: Array,
    residual: Array,
    event: Flags,
    logrank: bool,
    usable: Flags,
    order: Unsigned,
    scale: Array,
    slope: Array,
    influence: Array,
) -> None:
    """Add the central differences of U with respect to b to `slope`, and set `influence` to ψ.

    The last row of `slope` receives those of the Kaplan–Meier mean. `influence` has the shape
    (replicate, column, row).
    """
    replicate_count, column_count, row_count = x.shape
    jumps = np.empty(row_count)
    martingale = np.empty(row_count)
    imputed = np.empty(row_count)
    sorted_event = np.empty(row_count, np.bool_)
    residuals = SortedResiduals(
        np.empty(row_count), np.empty(row_count), np.empty(row_count, np.uintp)
    )
    slope_change = np.zeros(1)
    for replicate in range(replicate_count):
        if not usable[replicate]:
            continue
        for rank in range(row_count):
            residuals.order[rank] = order[replicate, rank]
            residuals.ascending[rank] = residual[replicate, order[replicate, rank]]
        compute_martingale_residuals(residuals, event[replicate], logrank, jumps, martingale)
        for j in range(column_count):
            compute_row_influence(
                x[replicate, j], residuals, jumps, martingale, influence[replicate, j]
            )
        for j in range(column_count):
            bandwidth = scale[replicate] * compute_bandwidth(
                x[replicate, j], sum_in_order(event[replicate])
            )
            for sign in (-1.0, 1.0):
                for rank in range(row_count):
                    residuals.order[rank] = order[replicate, rank]
                slope_change[0] = sign * bandwidth
                sort_residuals(
                    x[replicate, j : j + 1], residual[replicate], slope_change, residuals
                )
                compute_martingale_residuals(
                    residuals, event[replicate], logrank, jumps, martingale
                )
                for k in range(column_count):
                    slope[replicate, k, j] += compute_dot_product(
                        x[replicate, k], martingale, row_count
                    ) / (2 * slope_change[0])
                kaplan_meier.order_events_first(
                    residuals.by_row, event[replicate], True, residuals.order, sorted_event
                )
                kaplan_meier.impute_tail_means(
                    residuals.order, event[replicate], residuals.ascending, imputed
                )
                slope[replicate, column_count, j] += (
                    sum_in_order(imputed) / row_count / (2 * slope_change[0])
                )
