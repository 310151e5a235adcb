"""Selection of a spline's λ by a rule's criteria, evaluated at eight values at a time.

Scale the rows' variances by s, so that V = Σ/λ + s·W⁻¹, and let P be V⁻¹ with the columns Z
projected out. At s = 1, the weighted RSS is −d(y′Py)/ds, and tr(I − H) is the derivative of log|V|
+ log|Z′V⁻¹Z|. One forward Kalman pass that carries derivatives with respect to s (the variables
with the prefix d) therefore gives every criterion, and stores only a strip of rows.
"""

import math
from typing import NamedTuple

from censorsim.kernels.jit import Array, Unsigned, helper, kernel, routine
from censorsim.kernels.kalman import propagate_covariance
from censorsim.kernels.simd import LANES, Vector, broadcast, load, load_scalar, store
from censorsim.kernels.smoothing_criteria import (
    CP,
    REML,
    SelectionRule,
    compute_criterion,
    find_grid_minimum,
)

GRID_STEP = 0.5 * math.log(10.0)  # Half a decade, which is narrower than any criterion's minima.
MAX_GRID_POINTS = 128
NEAR_INTERPOLATION = 0.75  # The grid extends until df is this proportion of the distinct t.
# The rows of `lanes`. The first lane of VARIANCE holds the errors' variance for Cp.
NOISE, SCORE, DF, LOGS, TEMPORARY, VARIANCE = range(6)
NOT_ON_GRID = -1  # The pass index of values of λ other than the coarse grid's.
# A diffuse start loses about this factor in precision at most. See `count_diffuse_rows`.
MAX_VARIANCE_RATIO = 1e5


class SearchScratch(NamedTuple):
    """The arrays of one replicate's search. The last axis of each but `scores` is the lane."""

    lanes: Array  # (6, lane)
    state: Array  # (column, 4, lane): g, g′, dg and dg′
    strip: Array  # (column, row, 2, lane): each innovation, and its factor in the derivative
    scaled: Array  # (2, row, 2, lane): two columns of `strip`, multiplied by `precision`
    precision: Array  # (row, lane): of the innovations in `strip`
    grams: Array  # (column, column, 2, lane): the lower triangle of C′V⁻¹C and minus its derivative
    scores: Array  # (grid point,)
    gram_cache: Array  # (pass, *grams.shape): `grams` on the coarse grid, or zeros if not yet known


@helper
def add_logs(lanes: Array, values: Vector) -> None:
    """Add the logarithm of each lane of `values` to `lanes[LOGS]`."""
    store(lanes, (TEMPORARY, 0), values)
    for lane in range(LANES):
        lanes[LOGS, lane] += math.log(lanes[TEMPORARY, lane])


@helper
def count_diffuse_rows(rows: Array) -> int:
    """Return 2 if the filter can start from the line through the first two rows, and otherwise 0.

    That exact diffuse start projects out the columns 1 and t without filtering them. It is subject
    to cancellation if a row's prediction has a far larger variance than the row itself, as after a
    tie or a tiny first gap.
    """
    if len(rows) < 3 or rows[1, 0] == 0.0:
        return 0
    span, variance = rows[1, 0], rows[0, 1] + rows[1, 1]
    for row_index in range(2, len(rows)):
        gap = rows[row_index, 0]
        if gap * gap * variance > MAX_VARIANCE_RATIO * span * span * rows[row_index, 1]:
            return 0
        span += gap
    return 2


@routine
def accumulate_grams(
    row_count: int, first_column: int, first_updated: int, scratch: SearchScratch
) -> None:
    """Add `row_count` rows of `strip` to the Gram matrices' rows from `first_updated` on.

    Two rows of the matrices are updated together, and their sums stay in registers.
    """
    strip, scaled, grams = scratch.strip, scratch.scaled, scratch.grams
    for j in range(len(grams) - 1, first_updated - 1, -2):
        i = max(j - 1, first_column)
        for row in range(row_count):
            precision = load(scratch.precision, (row, 0))
            for part in range(2):
                store(scaled, (0, row, part, 0), precision * load(strip, (i, row, part, 0)))
                store(scaled, (1, row, part, 0), precision * load(strip, (j, row, part, 0)))
        for k in range(first_column, j + 1):
            sum_i, dsum_i = load(grams, (i, k, 0, 0)), load(grams, (i, k, 1, 0))
            sum_j, dsum_j = load(grams, (j, k, 0, 0)), load(grams, (j, k, 1, 0))
            for row in range(row_count):
                v, dv = load(strip, (k, row, 0, 0)), load(strip, (k, row, 1, 0))
                e = load(scaled, (0, row, 0, 0))
                sum_i += e * v
                dsum_i += e * dv + load(scaled, (0, row, 1, 0)) * v
                e = load(scaled, (1, row, 0, 0))
                sum_j += e * v
                dsum_j += e * dv + load(scaled, (1, row, 1, 0)) * v
            store(grams, (i, k, 0, 0), sum_i)
            store(grams, (i, k, 1, 0), dsum_i)
            store(grams, (j, k, 0, 0), sum_j)
            store(grams, (j, k, 1, 0), dsum_j)


@helper
def add_log_determinant(strip_rows: Array, scratch: SearchScratch) -> None:
    """Add the terms of log|V| for the rows in `strip` to `lanes[LOGS]`, up to a constant."""
    for start in range(0, len(strip_rows), 8):  # A longer product could overflow.
        product = broadcast(1.0)
        for row in range(start, min(start + 8, len(strip_rows))):
            product /= strip_rows[row, 1] * load(scratch.precision, (row, 0))
        add_logs(scratch.lanes, product)


@helper
def filter_rows(
    rows: Array, diffuse_count: int, first_updated: int, is_reml: bool, scratch: SearchScratch
) -> Vector:
    """Set the rows of `grams` from `first_updated` on, and return the derivative of log|V|.

    Each entry of `rows` is (gap, 1/w, the columns C). The first `diffuse_count` rows give the
    initial state, and as many columns are skipped.
    """
    lanes, state, strip = scratch.lanes, scratch.state, scratch.strip
    noise, column_count = load(lanes, (NOISE, 0)), len(state)
    p11 = p12 = p22 = d11 = d12 = d22 = trace = broadcast(0.0)
    if diffuse_count:
        h, r = rows[1, 0], rows[1, 1]
        p11 = d11 = broadcast(r)
        p12 = d12 = broadcast(r / h)
        d22 = broadcast((rows[0, 1] + r) / (h * h))
        p22 = d22 + noise * (h / 3.0)
    for j in range(diffuse_count, column_count):
        for k in range(4):
            store(state, (j, k, 0), 0.0)
        if diffuse_count:
            store(state, (j, 0, 0), rows[1, 2 + j])
            store(state, (j, 1, 0), (rows[1, 2 + j] - rows[0, 2 + j]) / rows[1, 0])
        for k in range(min(j + 2, column_count)):
            store(scratch.grams, (j, k, 0, 0), 0.0)
            store(scratch.grams, (j, k, 1, 0), 0.0)
    for start in range(diffuse_count, len(rows), strip.shape[1]):
        row_count = min(strip.shape[1], len(rows) - start)
        for row in range(row_count):
            h, r = load_scalar(rows, (start + row, 0)), load_scalar(rows, (start + row, 1))
            p11, p12, p22 = propagate_covariance(p11, p12, p22, h, noise)
            d11, d12 = d11 + h * (2.0 * d12 + h * d22), d12 + h * d22
            f, dvariance = 1.0 / (p11 + r), d11 + r
            k1, k2, shrink, dlog_variance = p11 * f, p12 * f, r * f, dvariance * f
            dk1, dk2 = (shrink * d11 - k1 * r) * f, (d12 - k2 * dvariance) * f
            p11, p12, p22 = k1 * r, k2 * r, p22 - k2 * p12
            d22 += k2 * (k2 * dvariance - 2.0 * d12)
            d12 = shrink * (d12 - k2 * d11) + k1 * p12
            d11 = shrink * shrink * d11 + k1 * p11
            trace += dlog_variance
            store(scratch.precision, (row, 0), f)
            for j in range(diffuse_count, column_count):
                slope, dslope = load(state, (j, 1, 0)), load(state, (j, 3, 0))
                level = load(state, (j, 0, 0)) + h * slope
                dlevel = load(state, (j, 2, 0)) + h * dslope
                v = load_scalar(rows, (start + row, 2 + j)) - level
                store(state, (j, 0, 0), level + k1 * v)
                store(state, (j, 1, 0), slope + k2 * v)
                store(state, (j, 2, 0), shrink * dlevel + dk1 * v)
                store(state, (j, 3, 0), dslope + dk2 * v - k2 * dlevel)
                store(strip, (j, row, 0, 0), v)
                store(strip, (j, row, 1, 0), dlevel + v * (0.5 * dlog_variance))
        accumulate_grams(row_count, diffuse_count, first_updated, scratch)
        if is_reml:
            add_log_determinant(rows[start : start + row_count], scratch)
    return trace


@helper
def compute_grams(
    rows: Array, diffuse_count: int, pass_index: int, is_reml: bool, scratch: SearchScratch
) -> Vector:
    """Call `filter_rows`, and reuse or fill entry `pass_index` of `gram_cache` if there is one.

    Only the last row of the Gram matrices depends on the response.
    """
    grams, cache, response_index = scratch.grams, scratch.gram_cache, len(scratch.grams) - 1
    has_entry = 0 <= pass_index < len(cache)
    is_cached = has_entry and cache[pass_index, diffuse_count, diffuse_count, 0, 0] > 0.0
    first_updated = response_index if is_cached else diffuse_count
    trace = filter_rows(rows, diffuse_count, first_updated, is_reml, scratch)
    if has_entry:
        source, target = (cache[pass_index], grams) if is_cached else (grams, cache[pass_index])
        for j in range(diffuse_count, response_index):
            for k in range(diffuse_count, j + 1):
                store(target, (j, k, 0, 0), load(source, (j, k, 0, 0)))
                store(target, (j, k, 1, 0), load(source, (j, k, 1, 0)))
    return trace


@routine
def evaluate_criterion(
    rows: Array,
    diffuse_count: int,
    imputed_variance: float,
    criterion: int,
    max_df_proportion: float,
    pass_index: int,
    scratch: SearchScratch,
) -> None:
    """Set `lanes[SCORE]` and `lanes[DF]` at the eight values of 1/λ in `lanes[NOISE]`.

    The response is the last column of `rows`. `pass_index` counts the passes over the coarse grid,
    and is `NOT_ON_GRID` for other values of λ.
    """
    lanes, grams = scratch.lanes, scratch.grams
    row_count, response_index, is_reml = rows.shape[0], len(grams) - 1, criterion == REML
    store(lanes, (LOGS, 0), 0.0)
    trace = compute_grams(rows, diffuse_count, pass_index, is_reml, scratch)
    # Eliminate the columns of Z, together with the derivatives.
    for i in range(diffuse_count, response_index):
        pivot, dpivot = load(grams, (i, i, 0, 0)), load(grams, (i, i, 1, 0))
        inverse = 1.0 / pivot
        trace -= dpivot * inverse
        if is_reml:
            add_logs(lanes, pivot)
        for j in range(i + 1, response_index + 1):
            ratio = load(grams, (j, i, 0, 0)) * inverse
            dratio = (load(grams, (j, i, 1, 0)) - ratio * dpivot) * inverse
            for k in range(i + 1, j + 1):
                a, da = load(grams, (k, i, 0, 0)), load(grams, (k, i, 1, 0))
                store(grams, (j, k, 0, 0), load(grams, (j, k, 0, 0)) - ratio * a)
                store(grams, (j, k, 1, 0), load(grams, (j, k, 1, 0)) - ratio * da - dratio * a)
    store(lanes, (TEMPORARY, 0), trace)
    data = float(row_count), float(response_index), imputed_variance, lanes[VARIANCE, 0]
    for lane in range(LANES):
        residual_df = lanes[TEMPORARY, lane]
        lanes[DF, lane] = row_count - residual_df
        rss = grams[response_index, response_index, 1, lane]
        penalised_rss = grams[response_index, response_index, 0, lane]
        fit = residual_df, rss, penalised_rss, lanes[LOGS, lane]
        lanes[SCORE, lane] = compute_criterion(criterion, max_df_proportion, data, fit)


@helper
def count_distinct_t(rows: Array) -> int:
    """Return the number of distinct values of t, from the gaps in `rows`."""
    count = 1
    for row_index in range(rows.shape[0]):
        count += rows[row_index, 0] > 0.0
    return count


@routine
def search_grid(
    rows: Array,
    diffuse_count: int,
    imputed_variance: float,
    rule: SelectionRule,
    scratch: SearchScratch,
) -> float:
    """Return the best λ on a grid from a linear fit to near interpolation, refined twice.

    Evenly spaced t is almost interpolated at λ = 1/(1000n³). Clustered t has gaps far below 1/n, so
    the grid is extended downward until the degrees of freedom show near interpolation.
    """
    row_count, target_df = rows.shape[0], NEAR_INTERPOLATION * count_distinct_t(rows)
    max_log_penalty, step = math.log(100.0 * row_count), GRID_STEP
    point_count = min(
        int((max_log_penalty + math.log(1e3 * float(row_count) ** 3)) / step) + 1, MAX_GRID_POINTS
    )
    best_log_penalty, lanes, scores = max_log_penalty, scratch.lanes, scratch.scores
    for refinement in range(3):
        start, criterion = 0, rule.fine if refinement else rule.coarse
        while start < point_count:
            for lane in range(LANES):
                lanes[NOISE, lane] = math.exp((start + lane) * step - max_log_penalty)
            pass_index = NOT_ON_GRID if refinement else start // LANES
            evaluate_criterion(
                rows,
                diffuse_count,
                imputed_variance,
                criterion,
                rule.max_df_proportion,
                pass_index,
                scratch,
            )
            store(scores, (start,), load(lanes, (SCORE, 0)))
            start += LANES
            if (
                refinement == 0
                and start >= point_count
                and lanes[DF, (point_count - 1) % LANES] < target_df
            ):
                point_count = min(start + LANES, MAX_GRID_POINTS)
        grid_index, offset = find_grid_minimum(scores, point_count)
        best_log_penalty = max_log_penalty - (grid_index + offset) * step
        if grid_index == 0 and refinement == 0:
            break
        max_log_penalty, step, point_count = best_log_penalty + 0.7 * step, 0.2 * step, LANES
    return math.exp(best_log_penalty)


@helper
def search_near(
    previous_penalty: float,
    rows: Array,
    diffuse_count: int,
    imputed_variance: float,
    rule: SelectionRule,
    scratch: SearchScratch,
) -> float:
    """Return a minimum within a factor of two of `previous_penalty`, or NaN, in one filter pass."""
    if math.isnan(previous_penalty) or rule.coarse != rule.fine:
        return math.nan
    max_log_penalty = math.log(previous_penalty) + 0.7 * GRID_STEP
    step = 0.2 * GRID_STEP
    lanes, scores = scratch.lanes, scratch.scores
    for lane in range(LANES):
        lanes[NOISE, lane] = math.exp(lane * step - max_log_penalty)
    evaluate_criterion(
        rows,
        diffuse_count,
        imputed_variance,
        rule.fine,
        rule.max_df_proportion,
        NOT_ON_GRID,
        scratch,
    )
    store(scores, (0,), load(lanes, (SCORE, 0)))
    grid_index, offset = find_grid_minimum(scores, LANES)
    return (
        math.exp(max_log_penalty - (grid_index + offset) * step)
        if 0 < grid_index < LANES - 1
        else math.nan
    )


@helper
def estimate_error_variance(
    rows: Array,
    diffuse_count: int,
    imputed_variance: float,
    rule: SelectionRule,
    scratch: SearchScratch,
) -> float:
    """Return RSS/(n − df) for the λ that `rule` selects."""
    lanes, response_index = scratch.lanes, len(scratch.grams) - 1
    penalty = search_grid(rows, diffuse_count, imputed_variance, rule, scratch)
    store(lanes, (NOISE, 0), 1.0 / penalty)
    evaluate_criterion(rows, diffuse_count, imputed_variance, rule.fine, 1.0, NOT_ON_GRID, scratch)
    rss = scratch.grams[response_index, response_index, 1, 0]
    return (rss + imputed_variance) / (len(rows) - lanes[DF, 0])


@helper
def has_equal_responses(rows: Array, start: int, stop: int) -> bool:
    """Return whether rows `start` to `stop` have the same response, to a relative 1e-9."""
    response_index = rows.shape[1] - 1
    for row_index in range(start + 1, stop):
        if abs(rows[row_index, response_index] - rows[start, response_index]) > 1e-9 * abs(
            rows[start, response_index]
        ):
            return False
    return True


@helper
def merge_copies(rows: Array) -> int:
    """Merge the rows at a value of t if all have the same response, and return the new row count.

    The merged row has their total weight. Duplicated rows look like replicates without error, which
    makes every criterion interpolate. Equal responses among other, different responses at the same
    t are true replicates and are kept.
    """
    count = start = 0
    while start < rows.shape[0]:
        stop, weight = start + 1, 1.0 / rows[start, 1]
        while stop < rows.shape[0] and rows[stop, 0] == 0.0:
            stop, weight = stop + 1, weight + 1.0 / rows[stop, 1]
        are_copies = has_equal_responses(rows, start, stop)
        if are_copies:
            rows[start, 1] = 1.0 / weight
        for row_index in range(start, start + 1 if are_copies else stop):
            for j in range(rows.shape[1]):
                rows[count, j] = rows[row_index, j]
            count += 1
        start = stop
    return count


@kernel
def select_penalties(
    t: Array,
    rounding: Array,
    weights: Array,
    order: Unsigned,
    basis: Array,
    y: Array,
    imputed_variance: Array,
    rule: SelectionRule,
    pilot_rule: SelectionRule,
    scratch: tuple,
    gram_cache: Array,
    out: Array,
) -> None:
    """Set `out` to each replicate's λ, selected from its rows of positive weight.

    `imputed_variance` is added to the RSS. `basis` spans 1, t and X, in that order. A gap in t of
    at most `rounding` is a tie. On entry, `out` holds NaN or the λ selected for a similar response.
    `gram_cache` holds each replicate's `SearchScratch.gram_cache`. It starts as zeros, and may be
    passed again with another `y` if the other arrays are the same. `pilot_rule` gives Cp the
    errors' variance.
    """
    rows, lanes, state, strip, scaled, precision, grams, scores = scratch
    for replicate in range(t.shape[0]):
        count, origin, previous_t = 0, math.nan, math.nan
        for row in order[replicate]:
            if weights[replicate, row] > 0.0:
                if count == 0:
                    origin = previous_t = t[replicate, row]
                gap = t[replicate, row] - previous_t
                rows[count, 0] = gap if gap > rounding[replicate] else 0.0
                rows[count, 1] = 1.0 / weights[replicate, row]
                for j in range(basis.shape[1]):
                    rows[count, 2 + j] = basis[replicate, j, row]
                # At a tiny λ the first row dominates all information on the slope, which would
                # be lost to cancellation unless the column for t is zero there.
                rows[count, 3] = t[replicate, row] - origin
                rows[count, 2 + basis.shape[1]] = y[replicate, row]
                count, previous_t = count + 1, t[replicate, row]
        merged_count = merge_copies(rows[:count])
        if count:
            # Which rows are merged depends on the response, so their Gram matrices are not cached.
            cache = gram_cache[replicate][: gram_cache.shape[1] if merged_count == count else 0]
            merged = rows[:merged_count]
            search_scratch = SearchScratch(
                lanes, state, strip, scaled, precision, grams, scores, cache
            )
            diffuse_count = count_diffuse_rows(merged)
            if rule.fine == CP:
                lanes[VARIANCE, 0] = estimate_error_variance(
                    merged, diffuse_count, imputed_variance[replicate], pilot_rule, search_scratch
                )
            arguments = merged, diffuse_count, imputed_variance[replicate], rule, search_scratch
            out[replicate] = search_near(out[replicate], *arguments)
            if math.isnan(out[replicate]):
                out[replicate] = search_grid(*arguments)
