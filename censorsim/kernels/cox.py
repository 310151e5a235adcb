"""Newton's method for Cox's partial likelihood, and the sums that its inference needs.

With wᵢ = exp(offsetᵢ + xᵢ′β), event k has the denominator Sₖ = Σᵢ aₖᵢwᵢ and the risk-set mean
x̄ₖ = Σᵢ aₖᵢwᵢxᵢ/Sₖ, where a is as in `risk_sets.py`. Row i expects eᵢ = wᵢ Σₖ aₖᵢ/Sₖ events. The
score is Σₖ (xₖ − x̄ₖ), and the information is Σᵢ eᵢxᵢxᵢ′ − Σₖ x̄ₖx̄ₖ′. The columns of x come from an
orthonormal basis whose first vector is constant. The tolerances assume their unit variance.

A frequency weight multiplies its row's w and δ, and term k then counts with its multiplicity mₖ.
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.kernels import simd
from censorsim.kernels.dot_products import sum_products_in_lanes
from censorsim.kernels.jit import Array, Flags, Ints, Unsigned, allocating, helper, kernel, routine
from censorsim.kernels.matrix_products import compute_gram
from censorsim.kernels.risk_sets import (
    RiskSets,
    average_over_ties,
    build_risk_sets,
    get_tie,
    sum_over_events,
    sum_over_risk_sets,
)
from censorsim.kernels.simd import LANES

# Results of `maximize_replicate` that are not a number of steps.
SINGULAR, DIVERGED = -1, -2
# On the step's length, and not on the likelihood's gain. Where the likelihood is monotone the gain
# vanishes, but the steps do not shrink.
STEP_TOLERANCE = 1e-7
MAX_EVALUATIONS = 100
# A pivot below this fraction of the terms that cancelled in it counts as zero.
PIVOT_TOLERANCE = 1e-10
LOGLIK_TOLERANCE = 1e-10  # A smaller relative decrease may be rounding error.
MAX_DENOMINATOR = 1e120  # Within the range of `simd.compute_exp`, as is its inverse.


class CoxState(NamedTuple):
    """One data set in the order of its risk sets, and the sums at the current coefficients.

    Positions are padded to whole vectors, and the terms of `sums` by one.
    """

    columns: Array  # (1 + column, position): ones, and then x
    offset: Array  # (position,): the logarithm of the frequency weight
    event_weights: Array  # (position,): δ × the frequency weight
    multiplicities: Array  # (term,): m
    event_x: Array  # (column, term): with weights, the mean over the events of the term's tie
    event_sums: Array  # (column,): the sums of x over the events
    weights: Array  # (position,): w
    expected: Array  # (position,), without padding: e
    inverse_denominators: Array  # (term,): 1/S
    sums: Array  # (1 + column, term): S, and then x̄
    gram: Array  # (2, column + 1, column + 1): the lower triangles of the information's two sums


@routine
def apply_frequency_weights(risk_sets: RiskSets, state: CoxState, frequencies: Array) -> None:
    """Apply the frequency weights, by row, to a state whose `event_weights` are already set."""
    for i in range(len(frequencies)):
        state.offset[i] += math.log(frequencies[risk_sets.rows[i]])
    for tie in range(len(risk_sets.ties)):
        start, stop, first, end = get_tie(risk_sets.ties, tie)
        for j in range(len(state.event_x)):
            total = size = 0.0
            for i in range(first, end):
                total += state.event_weights[i] * state.columns[j + 1, i]
                size += state.event_weights[i]
            for k in range(start, stop):
                state.event_x[j, k] = total / size


@allocating
def create_state(risk_sets: RiskSets, basis: Array, frequencies: Array) -> CoxState:
    """Return the state for x = √n × `basis[1:]`. `frequencies` may be empty."""
    rows, positions, size = risk_sets.rows, risk_sets.term_positions, len(basis) - 1
    vectors, factor = np.zeros((size + 5, simd.round_up(len(rows)))), math.sqrt(len(rows))
    columns, sorted_offset = vectors[4:], vectors[0]
    event_x, event_sums = np.empty((size, len(positions))), np.empty(size)
    for i in range(len(rows)):
        columns[0, i] = 1.0
    flags, multiplicities = risk_sets.event[: len(rows)], columns[0][: len(positions)]
    if len(frequencies):
        flags, multiplicities = vectors[3][: len(rows)], risk_sets.multiplicities
        for tie in range(len(risk_sets.ties)):
            _, _, first, end = get_tie(risk_sets.ties, tie)
            for i in range(first, end):
                flags[i] = frequencies[rows[i]]
    for j in range(size):
        source, column = basis[j + 1], columns[j + 1]
        for i in range(len(rows)):
            column[i] = factor * source[rows[i]]
        for k in range(len(positions)):
            event_x[j, k] = column[positions[k]]
        event_sums[j] = sum_products_in_lanes(flags, column)
    term_values = np.empty((size + 2, len(positions) + 1))
    state = CoxState(
        columns,
        sorted_offset,
        flags,
        multiplicities,
        event_x,
        event_sums,
        vectors[1],
        vectors[2][: len(rows)],
        term_values[0][: len(positions)],
        term_values[1:],
        np.empty((2, size + 1, size + 1)),
    )
    if len(frequencies):
        apply_frequency_weights(risk_sets, state, frequencies)
    return state


@routine
def update_state(risk_sets: RiskSets, state: CoxState, coef: Array) -> float:
    """Set the state's w, 1/S and x̄ at `coef`. Return the log-likelihood, or NaN on overflow."""
    columns, offset, _, multiplicities, _, event_sums, weights, _, inverses, sums, _ = state
    for start in range(0, len(weights), LANES):
        total = simd.load(offset, (start,))
        for j in range(len(coef)):
            simd.prevent_unrolling()
            total += coef[j] * simd.load(columns, (j + 1, start))
        simd.store(weights, (start,), total)
    for start in range(0, len(weights), LANES):
        simd.store(weights, (start,), simd.compute_exp(simd.load(weights, (start,))))
    sum_over_risk_sets(risk_sets, weights, columns, sums)
    denominators, loglik = sums[0], 0.0
    for k in range(len(inverses)):
        inverses[k] = 1.0 / denominators[k]
    for j in range(len(coef)):
        loglik += coef[j] * event_sums[j]
        means = sums[j + 1]
        for k in range(len(inverses)):
            means[k] *= inverses[k]
    overflow_count, product = 0, 1.0  # One logarithm serves many denominators.
    for k in range(len(inverses)):
        overflow_count += (denominators[k] > MAX_DENOMINATOR) | (inverses[k] > MAX_DENOMINATOR)
    for k in range(len(risk_sets.multiplicities)):
        loglik -= (multiplicities[k] - 1.0) * math.log(denominators[k])
    for k in range(len(inverses)):
        product *= denominators[k]
        if not 1.0 / MAX_DENOMINATOR < product < MAX_DENOMINATOR:
            loglik, product = loglik - math.log(product), 1.0
    return math.nan if overflow_count else loglik - math.log(product)


@routine
def compute_derivatives(
    risk_sets: RiskSets, state: CoxState, multipliers: Array, score: Array, information: Array
) -> None:
    """Set the score and the information, with `multipliers` in place of m."""
    columns, _, _, _, event_x, _, weights, expected, inverses, sums, gram = state
    x, means = columns[1:], sums[1:]
    sum_over_events(risk_sets, multipliers, inverses, expected)
    for i in range(len(expected)):
        expected[i] *= weights[i]
    for part in range(2):  # One call site, since the function is inlined.
        compute_gram(means if part else x, len(x), multipliers if part else expected, gram[part])
    for j in range(len(x)):
        score[j] = sum_products_in_lanes(multipliers, event_x[j])
        score[j] -= sum_products_in_lanes(multipliers, means[j])
        for k in range(j + 1):
            information[j, k] = information[k, j] = gram[0, j, k] - gram[1, j, k]


@helper
def invert_information(matrix: Array, uncentred: Array) -> bool:
    """Invert `matrix` in place, or return False if a pivot is negligible beside `uncentred`'s."""
    for j in range(len(matrix)):
        pivot = matrix[j, j]
        if not pivot > PIVOT_TOLERANCE * uncentred[j, j]:
            return False
        matrix[j, j] = 1.0
        for k in range(len(matrix)):
            matrix[j, k] /= pivot
        for i in range(len(matrix)):
            if i != j:
                factor, matrix[i, j] = matrix[i, j], 0.0
                for k in range(len(matrix)):
                    matrix[i, k] -= factor * matrix[j, k]
    return True


@allocating
def maximize_replicate(
    risk_sets: RiskSets,
    state: CoxState,
    penalty: Array,
    coef: Array,
    covariance: Array,
    logliks: Array,
) -> int:
    """Maximise the likelihood from `coef`, halving any step that lowers it.

    `penalty` is empty, or a matrix S for which β′Sβ/2 is subtracted from the log-likelihood. Sets
    `coef`, the inverse information `covariance`, and `logliks` at the start and at the maximum. An
    S is replaced by the information without it.

    Returns:
        The number of steps, `SINGULAR` if the information is singular at the start, or `DIVERGED`.
    """
    vectors, step_count = np.zeros((3 + len(penalty), len(coef))), 0
    score, step, gradient, information = vectors[0], vectors[1], vectors[2], vectors[3:]
    for _ in range(MAX_EVALUATIONS):
        loglik = update_state(risk_sets, state, coef)
        for j in range(len(penalty)):
            gradient[j] = sum_products_in_lanes(penalty[j], coef)
            loglik -= 0.5 * coef[j] * gradient[j]
        if not step_count:
            logliks[0] = loglik
        elif not loglik >= logliks[1] - LOGLIK_TOLERANCE * (1.0 + abs(logliks[1])):
            for j in range(len(coef)):
                step[j] *= 0.5
                coef[j] -= step[j]
            continue
        logliks[1] = loglik
        compute_derivatives(risk_sets, state, state.multiplicities, score, covariance)
        for j in range(len(penalty)):
            score[j] -= gradient[j]
            for k in range(len(penalty)):
                information[j, k] = covariance[j, k]
                covariance[j, k] += penalty[j, k]
        if not invert_information(covariance, state.gram[0]):
            return DIVERGED if step_count else SINGULAR
        squared_length = 0.0
        for j in range(len(coef)):
            step[j] = 0.0
            for k in range(len(coef)):
                step[j] += covariance[j, k] * score[k]
            coef[j] += step[j]
            squared_length += step[j] * step[j]
        step_count += 1
        if squared_length < STEP_TOLERANCE * STEP_TOLERANCE:
            for j in range(len(penalty)):
                for k in range(len(penalty)):
                    penalty[j, k] = information[j, k]
            return step_count
    return DIVERGED


@routine
def add_schoenfeld_residuals(risk_sets: RiskSets, state: CoxState, out: Array) -> None:
    """Add δᵢ(xᵢ − x̄ᵢ) to `out`, as (column, row). The state's x̄ becomes the mean over each tie."""
    for j in range(len(out)):
        average_over_ties(risk_sets, state.sums[j + 1])
        column, means = state.columns[j + 1], state.sums[j + 1]
        means[len(means) - 1] = 0.0  # The padding, which censored rows may read.
        for i in range(len(risk_sets.rows)):
            residual = column[i] - means[risk_sets.term_indices[i]]
            out[j, risk_sets.rows[i]] += state.event_weights[i] * residual


@allocating
def compute_compensators(
    risk_sets: RiskSets, state: CoxState, multipliers: Array, out: Array
) -> None:
    """Set `out`, as (column, row), to −wᵢ Σₖ multipliersₖ·aₖᵢ(xᵢ − x̄ₖ)/Sₖ.

    With the Schoenfeld residuals added, these are Lin and Wei's (1989) score residuals. The last
    call of `compute_derivatives` must have had the same `multipliers`.
    """
    columns, _, _, _, _, _, weights, expected, inverses, sums, _ = state
    totals, increments = np.empty(len(expected)), np.empty(len(inverses))
    for k in range(len(inverses)):
        increments[k] = multipliers[k] * inverses[k]
    for j in range(len(out)):
        sum_over_events(risk_sets, sums[j + 1], increments, totals)
        for i in range(len(expected)):
            out[j, risk_sets.rows[i]] = weights[i] * totals[i] - expected[i] * columns[j + 1, i]


@kernel
def maximize_partial_likelihood(
    z: Array,
    ascending: Array,
    event: Flags,
    order: Unsigned,
    ends_stratum: Flags,
    is_efron: bool,
    entry: Array,
    frequencies: Array,
    basis: Array,
    outputs: tuple,
    step_counts: Ints,
) -> None:
    """Fit each replicate whose entry of `step_counts` is 0, and store its step count there.

    The first eight arguments are those of `build_risk_sets`, by replicate. `outputs` has the four
    arrays of `maximize_replicate`, the score residuals, and each row's expected number of events.
    The last two are skipped if they have no rows.
    """
    penalty, coef, covariance, logliks, residuals, expected = outputs
    for r in range(len(z)):
        if step_counts[r]:
            continue
        risk_sets = build_risk_sets(
            z[r],
            ascending[r],
            event[r],
            order[r],
            ends_stratum[r],
            is_efron,
            entry[r],
            frequencies[r],
        )
        state = create_state(risk_sets, basis[r], frequencies[r])
        step_counts[r] = maximize_replicate(
            risk_sets, state, penalty[r], coef[r], covariance[r], logliks[r]
        )
        if residuals.shape[2] and step_counts[r] > 0:
            compute_compensators(risk_sets, state, state.multiplicities, residuals[r])
            add_schoenfeld_residuals(risk_sets, state, residuals[r])
            for i in range(len(state.expected)):
                expected[r, risk_sets.rows[i]] = state.expected[i]


@kernel
def compute_time_interactions(
    z: Array,
    ascending: Array,
    event: Flags,
    order: Unsigned,
    ends_stratum: Flags,
    is_efron: bool,
    entry: Array,
    frequencies: Array,
    basis: Array,
    coef: Array,
    multipliers: Array,
    outputs: tuple,
) -> None:
    """Compute one data set's weighted derivatives and Schoenfeld residuals at `coef`.

    The first eight arguments are those of `build_risk_sets`. `multipliers` is (set, row). `outputs`
    receives `compute_derivatives`' scores and informations and the results of
    `compute_compensators` for each set, and the residuals are added to its last array.
    """
    scores, informations, compensators, residuals = outputs
    risk_sets = build_risk_sets(
        z, ascending, event, order, ends_stratum, is_efron, entry, frequencies
    )
    state, positions = create_state(risk_sets, basis, frequencies), risk_sets.term_positions
    update_state(risk_sets, state, coef)
    values = np.empty(len(positions))
    for index in range(len(multipliers)):
        for k in range(len(positions)):
            values[k] = state.multiplicities[k] * multipliers[index, risk_sets.rows[positions[k]]]
        compute_derivatives(risk_sets, state, values, scores[index], informations[index])
        compute_compensators(risk_sets, state, values, compensators[index])
    add_schoenfeld_residuals(risk_sets, state, residuals)
