"""Variances from the sums of the rows' influences over clusters."""

import math

import numpy as np

from censorsim.kernels.jit import Array, Flags, Unsigned, kernel
from censorsim.kernels.matrix_products import get_weight_index

MAX_CLUSTER_LEVERAGE = 0.9  # A larger leverage is capped.
EXACT_FIT_TOLERANCE = 1e-9  # A cluster whose 1 − leverage is below this is fitted exactly.


@kernel
def compute_jackknife_se(
    influence: Array,
    cluster: Unsigned,
    code_count: int,
    q: Array,
    weights: Array,
    r_inverse: Array,
    out: Array,
) -> None:
    """Set `out`, as (2, replicate, term), to the SEs and their degrees of freedom.

    `estimators.clusters.compute_clustered_se` gives the formulas. The codes in `cluster` are below
    `code_count`.
    """
    term_count, column_count, row_count = influence.shape[1], q.shape[1], q.shape[2]
    loadings, sums = np.empty(row_count), np.empty((code_count, column_count + 1))
    for replicate in range(len(influence)):
        row_weights, codes = weights[get_weight_index(replicate, weights)], cluster[replicate]
        basis = q[replicate]
        for term in range(term_count):
            column = column_count - term_count + term
            coefficients, term_influence = r_inverse[replicate, column], influence[replicate, term]
            loadings[:] = 0.0
            sums[:] = 0.0
            for k in range(column, column_count):
                for row in range(row_count):
                    loadings[row] += coefficients[k] * basis[k, row] * row_weights[row]
            for row in range(row_count):
                code, loading = codes[row], loadings[row]
                sums[code, column_count] += term_influence[row]
                for k in range(column_count):
                    sums[code, k] += loading * basis[k, row]
            variance = total = squares = exact_total = cluster_count = 0.0
            for code_index in range(code_count):
                contribution = projection = 0.0
                for k in range(column_count):
                    contribution += coefficients[k] * sums[code_index, k]
                    projection += sums[code_index, k] ** 2
                leverage = projection / contribution if contribution > 0.0 else 0.0
                inflated = sums[code_index, column_count] / (
                    1.0 - min(leverage, MAX_CLUSTER_LEVERAGE)
                )
                variance += inflated * inflated
                total += contribution
                squares += contribution * contribution
                cluster_count += contribution > 0.0
                exact_total += contribution if leverage > 1.0 - EXACT_FIT_TOLERANCE else 0.0
            is_defined = cluster_count > 1.0 and exact_total <= EXACT_FIT_TOLERANCE * total
            df = min(total * total / squares, cluster_count - 1.0)
            out[0, replicate, term] = math.sqrt(variance) if is_defined else math.nan
            out[1, replicate, term] = df if is_defined else math.nan


@kernel
def convert_to_influence(
    order: Unsigned,
    sorted_event: Flags,
    residuals: Array,
    values: Array,
    is_synthetic: bool,
    operator: Array,
) -> None:
    """Replace `operator`, as (replicate, term, row), by ψ of `sandwich.sum_squared_influences`."""
    row_count = order.shape[1]
    factors = np.zeros((2, row_count))
    for count_above in range(1, row_count):
        factors[0, count_above] = 1.0 / (count_above + 1)
        factors[1, count_above] = 1.0 / (count_above * (count_above + 1.0))
    for replicate in range(len(order)):
        rows, events = order[replicate, ::-1], sorted_event[replicate, ::-1]
        for entries in operator[replicate]:
            weighted_sum = unweighted_sum = compensator = 0.0
            for k in range(row_count):
                row, factor_index = rows[k], np.uintp(0 if events[k] else k)
                entry, value = entries[row], values[replicate, row]
                tail = weighted_sum - value * unweighted_sum
                compensator += factors[1, factor_index] * tail
                direct = entry * residuals[replicate, row] + factors[0, factor_index] * tail
                entries[row] = compensator + direct
                weighted_sum += entry * value
                if is_synthetic:
                    unweighted_sum += entry
            for k in range(row_count):
                entries[k] -= compensator
