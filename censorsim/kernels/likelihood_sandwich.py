"""The sandwich of a maximum likelihood fit, allowing for its estimated scale.

An increase τ in log(scale) acts on the fit as a decrease of τ × (z − working response) in the
working response. The model's fit to that difference is the scale effect.
"""

import math

import numpy as np

from censorsim.kernels.dot_products import sum_squares
from censorsim.kernels.jit import Array, helper, kernel
from censorsim.kernels.matrix_products import get_weight_index, multiply_upper
from censorsim.kernels.newton import store_segment
from censorsim.kernels.sandwich import EXACT_FIT_TOLERANCE
from censorsim.kernels.simd import (
    LANES,
    broadcast,
    clip,
    load,
    load_masked,
    round_up,
    select_positive,
    store,
    sum_lanes,
)
from censorsim.kernels.stabilization import fill_term_moments

# A row with leverage near 1 has unbounded influence on its coefficient, but not on the scale.
MIN_SCALE_DIVISOR = 0.5


@helper
def compute_row_scores(
    z: Array, event: Array, state: tuple, scale_fitted: Array, replicate: int, scratch: Array
) -> float:
    """Return the information on τ, net of the location, and set each row's scores.

    `scratch[0]` holds 1 − leverage. The working residuals go to `scratch[1]` and the scores for τ
    to `scratch[2]`, both inflated for the leverage.
    """
    location, scale, weights, working, _ = state
    information, inverse_variance = broadcast(0.0), 1.0 / (scale[replicate] * scale[replicate])
    for i in range(0, z.shape[1], LANES):
        index, count = (replicate, i), z.shape[1] - i
        centre, divisor = load_masked(location, index, count), load(scratch, (0, i))
        residual = load_masked(z, index, count) - centre
        working_residual = load_masked(working, index, count) - centre
        weight = load_masked(weights, index, count) * inverse_variance
        net_residual = weight * (residual - load_masked(scale_fitted, index, count))
        information += net_residual * (residual + working_residual)
        scale_score = net_residual * working_residual - load_masked(event, index, count)
        store(scratch, (1, i), working_residual / divisor)
        store(scratch, (2, i), scale_score / clip(divisor, MIN_SCALE_DIVISOR, math.inf))
    return sum_lanes(information)


@kernel
def compute_sandwich(
    r_inverse: Array,
    basis_vectors: Array,
    weights: Array,
    one_minus_leverage: Array,
    z: Array,
    event: Array,
    state: tuple,
    scale_fitted: Array,
    scale_coef: Array,
    information: Array,
    out: Array,
) -> int:
    """Set each replicate's `information` on τ, and the results for each term in `out`.

    The first four arguments are as in `sandwich.compute_standard_errors`, and `state` is as in
    `newton.py`. `scale_fitted` and `scale_coef` are the scale effect. `out` is (3, replicate,
    term): the sandwich SE, followed by the results of `fill_term_moments`.

    Returns:
        The number of rows that are fitted exactly.
    """
    (replicate_count, term_count, row_count), exact_fit_count = basis_vectors.shape, 0
    operator, scratch = np.empty((term_count, row_count)), np.empty((5, round_up(row_count)))
    divisors, residuals, scale_scores = scratch[0], scratch[1], scratch[2]
    influence = scratch[3, :row_count]
    for i in range(len(divisors)):
        divisors[i] = 1.0
    for replicate in range(replicate_count):
        row_weights = weights[get_weight_index(replicate, weights)]
        multiply_upper(
            r_inverse[replicate], basis_vectors[replicate], row_weights, operator, divisors
        )
        for i in range(row_count):
            divisors[i] = (
                one_minus_leverage[replicate, i] if len(one_minus_leverage) else 1.0 - divisors[i]
            )
            exact_fit_count += divisors[i] < EXACT_FIT_TOLERANCE
        information[replicate] = compute_row_scores(
            z, event, state, scale_fitted, replicate, scratch
        )
        for term in range(term_count):
            scale_factor = scale_coef[replicate, term] / information[replicate]
            for i in range(row_count):
                influence[i] = operator[term, i] * residuals[i] - scale_factor * scale_scores[i]
            out[0, replicate, term] = math.sqrt(sum_squares(influence))
        fill_term_moments(
            operator,
            state[2][replicate],
            event[replicate],
            scratch[3:],
            out[1, replicate],
            out[2, replicate],
        )
    return exact_fit_count


@helper
def fill_row_factors(state: tuple, rows: tuple, replicate: int, factors: Array) -> None:
    """Set the rows of `factors` for one replicate, with zeros in the padding.

    They are the working residuals, the net scores for the scale, the residuals' model variances and
    event/weight². The first two are inflated for the leverage.
    """
    scale_fitted, divisors, event = rows[:3]
    squared_scale, row_count = state[1][replicate] ** 2, event.shape[1]
    for i in range(0, row_count, LANES):
        index, count = (replicate, i), row_count - i
        weight = load_masked(state[2], index, count)
        residual = load_masked(state[3], index, count) - load_masked(state[0], index, count)
        scale_score = load_masked(state[7], index, count)
        scale_score += residual * weight * load_masked(scale_fitted, index, count) / squared_scale
        if divisors.shape[1]:
            divisor = load_masked(divisors, index, count)
            residual = select_positive(divisor, residual / divisor, 0.0)
            scale_score /= clip(divisor, MIN_SCALE_DIVISOR, math.inf)
        inverse_square = select_positive(weight * weight, 1.0 / (weight * weight), 0.0)
        store(factors, (0, i), residual)
        store(factors, (1, i), scale_score)
        store(factors, (2, i), load_masked(state[6], index, count) * squared_scale * inverse_square)
        store(factors, (3, i), load_masked(event, index, count) * inverse_square)


@kernel
def compute_influence(
    operator: Array, scale_effect: Array, state: tuple, rows: tuple, influence: Array, out: Array
) -> None:
    """Set `influence`, as (replicate, term, row), and the sums over its rows in `out`.

    The influence is `operator` × working residual + `scale_effect` × net score for the scale.
    `state` is as in `bounded_likelihood.py`. `rows` holds the scale effect's fitted values,
    1 − leverage (which may have no rows), the event indicator and the frequency weights. `out` is
    (3, replicate, term): Σ influence²/frequency, followed by the results of `sum_term_moments` for
    the expanded rows.
    """
    (replicate_count, term_count, row_count), frequencies = operator.shape, rows[3]
    factors = np.empty((4, round_up(row_count)))
    for replicate in range(replicate_count):
        fill_row_factors(state, rows, replicate, factors)
        for term in range(term_count):
            squares = variance = total = total_squares = broadcast(0.0)
            term_influence, effect = influence[replicate, term], scale_effect[replicate, term]
            for i in range(0, row_count, LANES):
                count = row_count - i
                entry = load_masked(operator, (replicate, term, i), count)
                value = entry * load(factors, (0, i)) + effect * load(factors, (1, i))
                store_segment(term_influence, i, value, count)
                frequency = load_masked(frequencies, (replicate, i), count)
                contribution = entry * entry * load(factors, (3, i))
                squares += value * value / select_positive(frequency, frequency, 1.0)
                variance += entry * entry * load(factors, (2, i))
                total += frequency * contribution
                total_squares += frequency * contribution * contribution
            out[0, replicate, term] = sum_lanes(squares)
            out[1, replicate, term] = sum_lanes(variance)
            out[2, replicate, term] = sum_lanes(total) ** 2 / sum_lanes(total_squares)
