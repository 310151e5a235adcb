"""Standard errors from each row's influence on a linear estimate and on the Kaplan–Meier curve.

Each replicate's operator is formed just before its use, so it stays in the CPU cache. `order` and
`sorted_event` are defined in `kaplan_meier.py`.
"""

import math

import numpy as np

from censorsim.kernels.dot_products import sum_products_in_lanes
from censorsim.kernels.jit import Array, Flags, Unsigned, helper, kernel
from censorsim.kernels.matrix_products import get_group_indices, get_weight_index, multiply_upper
from censorsim.kernels.simd import pack_quartet, store
from censorsim.kernels.stabilization import compute_bounded_se, sum_term_moments

EXACT_FIT_TOLERANCE = 1e-9  # A row whose 1 − leverage is below this is fitted exactly.


@helper
def sum_squared_influences(
    order: Unsigned,
    sorted_event: Flags,
    operator: Array,
    residuals: Array,
    values: Array,
    is_synthetic: bool,
    risk_factors: Array,
    out: Array,
) -> None:
    """Set `out` to Σᵢ ψᵢ² for each row L of `operator`, where ψ allows for estimating Ĝ.

    With r the residuals, Yₛ the count of rows from rank s on, cₛ = 1 if censored, and
    Tₛ = Σ over k > s of Lₖ(vₖ − vₛ) for a synthetic response v, or else of Lₖvₖ with v = r:

        ψᵢ = Lᵢrᵢ + cᵢTᵢ/Yᵢ − Σ over s < i of cₛTₛ/(Yₛ(Yₛ − 1))

    This is the derivative of the estimate with respect to row i's case weight (Stute 1996, in
    finite samples). One pass in descending order gives ψ up to the total of the last sum, which is
    subtracted at the end.
    """
    row_count, descending_order, descending_event = len(order), order[::-1], sorted_event[::-1]
    direct_factors, compensator_factors = risk_factors[0], risk_factors[1]
    for j in range(0, len(operator), 4):
        term_indices = get_group_indices(j, len(operator))
        l0 = operator[term_indices[0]]
        l1 = operator[term_indices[1]]
        l2 = operator[term_indices[2]]
        l3 = operator[term_indices[3]]
        weighted_sum = unweighted_sum = compensator = sums = squares = pack_quartet(
            0.0, 0.0, 0.0, 0.0
        )
        for k in range(row_count):
            # The factors at index 0 are zero.
            row, factor_index = descending_order[k], np.uintp(0 if descending_event[k] else k)
            entry, v = pack_quartet(l0[row], l1[row], l2[row], l3[row]), values[row]
            tail = weighted_sum - v * unweighted_sum
            compensator += compensator_factors[factor_index] * tail
            influence = compensator + entry * residuals[row] + direct_factors[factor_index] * tail
            sums += influence
            squares += influence * influence
            weighted_sum += entry * v
            if is_synthetic:
                unweighted_sum += entry
        store(out, (j,), squares - compensator * (2.0 * sums - row_count * compensator))


@kernel
def compute_standard_errors(
    order: Unsigned,
    sorted_event: Flags,
    r_inverse: Array,
    basis_vectors: Array,
    weights: Array,
    one_minus_leverage: Array,
    response: Array,
    fitted: Array,
    row_weights: Array,
    is_synthetic: bool,
    scratch: Array,
    out: Array,
) -> int:
    """Set `out` to the standard errors for the operator weights × (r_inverse × basis_vectors).

    Residuals are divided by `one_minus_leverage`, or by 1 − weights × Σ basis_vectors² if that is
    empty. `row_weights` are the weights of the fit, which pool the residual variance for
    `stabilization.py`. `scratch` must start as zeros, with seven more rows than there are terms.
    `out` needs three columns of padding.

    Returns:
        The number of rows that are fitted exactly.
    """
    row_count, exact_fit_count = order.shape[1], 0
    risk_factors, residuals, leverage, operator = scratch[:2], scratch[2], scratch[3], scratch[7:]
    ones, squares, residual_df = scratch[4], scratch[5], scratch[6]
    ones[:] = 1.0
    for count_above in range(1, row_count):
        risk_factors[0, count_above] = 1.0 / (count_above + 1)
        risk_factors[1, count_above] = 1.0 / (count_above * (count_above + 1.0))
    for replicate in range(len(order)):
        multiply_upper(
            r_inverse[replicate],
            basis_vectors[replicate],
            weights[get_weight_index(replicate, weights)],
            operator,
            leverage,
        )
        for i in range(row_count):
            divisor = (
                one_minus_leverage[replicate, i] if len(one_minus_leverage) else 1.0 - leverage[i]
            )
            residual = response[replicate, i] - fitted[replicate, i]
            residuals[i], squares[i] = residual / divisor, residual * residual
            residual_df[i] = divisor if divisor < math.inf else 0.0
            exact_fit_count += divisor < EXACT_FIT_TOLERANCE
        pooling_weights = row_weights[get_weight_index(replicate, row_weights)]
        pooled_variance = sum_products_in_lanes(pooling_weights, squares) / sum_products_in_lanes(
            pooling_weights, residual_df
        )
        values = response[replicate] if is_synthetic else residuals
        sum_squared_influences(
            order[replicate],
            sorted_event[replicate],
            operator,
            residuals,
            values,
            is_synthetic,
            risk_factors,
            out[replicate],
        )
        for j in range(len(operator)):
            se = 0.0 if out[replicate, j] < 0 else math.sqrt(out[replicate, j])
            unit_variance, event_count = sum_term_moments(operator[j], ones, ones)
            out[replicate, j] = compute_bounded_se(se, pooled_variance * unit_variance, event_count)
    return exact_fit_count


@kernel
def add_tail_variance(
    order: Unsigned,
    z: Array,
    km_weights: Array,
    r_inverse: Array,
    basis_vectors: Array,
    weights: Array,
    values: Array,
    se: Array,
) -> None:
    """Increase `se` by the variance due to which row is largest and so receives the tail mass.

    No case weight moves that mass, so the influence function omits it. Each row contributes a =
    L·value/(its Kaplan–Meier weight) per unit of weight. Half the squared difference from the
    previous event estimates the variance of a. If the largest rows are tied, the influence function
    already reflects their variation.
    """
    row_count, term_count = order.shape[1], basis_vectors.shape[1]
    for replicate in range(len(order)):
        largest_row = order[replicate, row_count - 1]
        row_weights = weights[get_weight_index(replicate, weights)]
        tail_mass = km_weights[replicate, largest_row] - 1.0
        if (
            tail_mass <= 0.0
            or z[replicate, largest_row] == z[replicate, order[replicate, row_count - 2]]
        ):
            continue
        last = row_count - 2
        while last > 0 and km_weights[replicate, order[replicate, last]] == 0.0:
            last -= 1
        first = last
        while (
            first > 0
            and z[replicate, order[replicate, first - 1]] == z[replicate, order[replicate, last]]
        ):
            first -= 1
        largest_contribution = (
            row_weights[largest_row]
            * values[replicate, largest_row]
            / km_weights[replicate, largest_row]
        )
        for j in range(term_count):
            squares = 0.0
            for row in order[replicate, first : last + 1]:
                difference = 0.0
                contribution = (
                    row_weights[row] * values[replicate, row] / km_weights[replicate, row]
                )
                for k in range(j, term_count):
                    difference += r_inverse[replicate, j, k] * (
                        largest_contribution * basis_vectors[replicate, k, largest_row]
                        - contribution * basis_vectors[replicate, k, row]
                    )
                squares += difference * difference
            variance = tail_mass * tail_mass * squares / (2 * (last + 1 - first))
            se[replicate, j] = math.sqrt(se[replicate, j] * se[replicate, j] + variance)
