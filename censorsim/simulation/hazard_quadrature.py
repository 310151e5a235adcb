"""Numerical integration and inversion of a hazard, for many rows or intervals at once.

The variable of integration is u = log time, in which a pole at time zero is a smooth tail.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from censorsim.config.scenario import DesignError
from censorsim.data.arrays import Array
from censorsim.expressions.study_syntax import Tree
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.sampling import evaluate

HAZARD = ("hazard",)
# The intervals of u that are searched in turn. Below them the hazard is extrapolated as a power of
# time, and a T above them is infinite.
SEARCH_EDGES = np.array([-100.0, -30, -16, -8, -4, -2, 0, 2, 4, 6, 8, 10, 12, 16, 22, 30, 50, 100])
PANEL_TOLERANCE = 1e-11  # The error of one panel, relative to the cumulative hazard.
POLE_TOLERANCE = 1e-7  # The same for a panel at `MAX_DEPTH`, as beside an integrable pole.
ROOT_TOLERANCE = 1e-9  # The last Newton step in u, which is a relative change in time.
MIN_POLE_EXPONENT = 1e-6  # A cumulative hazard that starts as a lower power of time diverges.
MAX_DEPTH, MAX_PANELS, MAX_ITERATIONS, CHUNK_PANELS = 44, 1 << 20, 200, 1 << 10
CHUNK_ROWS = 1 << 12  # The rows that share `MAX_PANELS` when a cumulative hazard is computed.


def build_panel_rule(node_count: int) -> tuple[Array, Array]:
    """Return Clenshaw–Curtis nodes on (0, 1), and a (3, node) matrix of weights.

    Its rows give the integral and the last two Chebyshev coefficients, which bound the error. The
    end nodes detect a jump near an edge, and lie just inside so as not to evaluate a jump on it.
    """
    nodes = chebyshev.chebpts2(node_count)
    coefficients = np.linalg.inv(chebyshev.chebvander(nodes, node_count - 1))
    weights = chebyshev.chebval(1.0, chebyshev.chebint(coefficients, lbnd=-1)) / 2
    return np.clip((nodes + 1) / 2, 1e-12, 1 - 1e-12), np.vstack([weights, coefficients[-2:]])


NODES, WEIGHTS = build_panel_rule(17)


@dataclass(frozen=True)
class Integrand:
    """A hazard for each of a set of rows."""

    tree: Tree  # In `time` and the names of `parameters`.
    breakpoints: tuple[Tree, ...]  # The times at which it is known to jump, in `parameters`.
    parameters: dict[str, Array]  # Each is (row,). Empty if all rows have the same hazard.

    def take(self, indices: Any) -> "Integrand":
        """Return the hazards of the rows at `indices`."""
        return replace(self, parameters={k: v[indices] for k, v in self.parameters.items()})

    def compute_density(self, log_times: Array) -> Array:
        """Return dH/du at `log_times`, whose last axis is the row. Reject a negative hazard."""
        times = np.exp(log_times)
        density = evaluate(self.tree, self.parameters | {TIME_VARIABLE: times}, None, ()) * times
        if (is_negative := density < 0).any():
            raise DesignError(
                HAZARD,
                f"is negative at time = {times[is_negative].min():.4g}. "
                "To end the risk there, write max(…, 0).",
            )
        return density

    def compute_log_breakpoints(self) -> list[Any]:
        """Return the u of each breakpoint, which is NaN or -inf where its time is not positive."""
        return [np.log(evaluate(tree, self.parameters, None, ())) for tree in self.breakpoints]


def compute_lower_tail(integrand: Integrand, row_count: int) -> tuple[Array, Array]:
    """Return H at the first of `SEARCH_EDGES`, and the k for which H ∝ time^k below it."""
    log_times = np.broadcast_to(SEARCH_EDGES[0] + np.arange(2.0)[:, None], (2, row_count))
    density, next_density = integrand.compute_density(log_times)
    if np.isnan(density).any():
        raise DesignError(HAZARD, "is not a number near time = 0.")
    exponent = np.where(density == 0, 1.0, np.log(next_density / density))
    require_integrable(exponent > MIN_POLE_EXPONENT)
    return density / exponent, exponent


def require_integrable(is_integrable: Any) -> None:
    """Raise `DesignError` unless the hazard of every row is integrable at time zero."""
    if not np.all(is_integrable):
        message = "is not integrable at time = 0: it must grow more slowly than 1 / time there."
        raise DesignError(HAZARD, message)


def apply_panel_rule(integrand: Integrand, rows: Array, low: Array, width: Array) -> Array:
    """Return the integral and the two error terms of each panel, in chunks that fit the cache."""
    sums = np.empty((3, len(rows)))
    for start in range(0, len(rows), CHUNK_PANELS):
        chunk = slice(start, start + CHUNK_PANELS)
        log_times = low[chunk] + NODES[:, None] * width[chunk]
        density = integrand.take(rows[chunk]).compute_density(log_times)
        sums[:, chunk] = np.einsum("kn,np->kp", WEIGHTS, density)
    return sums * width


def integrate(integrand: Integrand, low: Array, high: Array, magnitude: Any) -> Array:
    """Integrate each row's hazard from `low` to `high` in u, by adaptive bisection.

    The error is relative to the integral plus `magnitude`. The result is inf where the hazard is
    not finite or not integrable.
    """
    totals, rows = np.zeros(len(low)), np.arange(len(low))
    for log_breakpoint in integrand.compute_log_breakpoints():
        cut = np.broadcast_to(log_breakpoint, totals.shape)[rows]
        if (is_cut := (low < cut) & (cut < high)).any():
            rows, low = np.append(rows, rows[is_cut]), np.append(low, cut[is_cut])
            high = np.append(np.where(is_cut, cut, high), high[is_cut])
    width = high - low
    for depth in range(MAX_DEPTH + 1):
        values, *error_terms = apply_panel_rule(integrand, rows, low, width)
        tolerance = PANEL_TOLERANCE if depth < MAX_DEPTH else POLE_TOLERANCE
        limits = tolerance * ((magnitude + totals)[rows] + values) + 1e-300
        is_open = np.hypot(*error_terms) > limits
        totals += np.bincount(rows, np.where(is_open, 0.0, values), len(totals))
        if not is_open.any():
            break
        rows, low, width = rows[is_open], low[is_open], width[is_open] / 2
        if len(rows) > MAX_PANELS:
            message = f"varies too often to be integrated up to time = {np.exp(low.max()):.4g}."
            raise DesignError(HAZARD, f"{message} Make it constant after the end of follow-up.")
        rows, low, width = np.tile(rows, 2), np.append(low, low + width), np.tile(width, 2)
    else:
        totals[rows] = np.inf
    return np.where(np.isnan(totals), np.inf, totals)


def find_roots(integrand: Integrand, targets: Array, bracket: Array) -> Array:
    """Solve H(u) = target for each row, by Newton's method on log H, safeguarded by bisection.

    Args:
        integrand: The rows' hazards.
        targets: The cumulative hazard to reach in each row.
        bracket: (4, row): the lower u, H there, the upper u, and H there, which may be inf.

    Returns:
        The roots. If the hazard stops being finite before the target, the root is inf where the
        hazard had fallen to zero, as when a vanishing term overflows, and otherwise NaN.
    """
    low, low_total, high, high_total = bracket
    roots, rows = np.full(len(targets), np.nan), np.arange(len(targets))
    guess = low + (high - low) * np.log(targets / low_total) / np.log(high_total / low_total)
    for iteration in range(MAX_ITERATIONS):
        is_usable = (low < guess) & (guess <= high) & (iteration % 4 < 3 or iteration < 4)
        point = np.where(is_usable, guess, (low + high) / 2)
        total = low_total + integrate(integrand, low, point, targets)
        step = np.log(targets / total) * total / integrand.compute_density(point)
        is_below, guess = total < targets, point + step
        low, low_total = np.where(is_below, (point, total), (low, low_total))
        high, high_total = np.where(is_below, (high, high_total), (point, total))
        is_solved = (np.abs(step) < ROOT_TOLERANCE) & (np.abs(total / targets - 1) < 1e-3)
        roots[rows[is_solved]] = guess[is_solved]
        if (is_collapsed := ~is_solved & (high - low < ROOT_TOLERANCE)).any():
            has_vanished = integrand.compute_density(low) <= PANEL_TOLERANCE * low_total
            ends = np.where(high_total < np.inf, high, np.where(has_vanished, np.inf, np.nan))
            roots[rows[is_collapsed]] = ends[is_collapsed]
        if not (active := np.flatnonzero(~(is_solved | is_collapsed))).size:
            break
        integrand = integrand.take(active)
        rows, targets, guess, low, low_total, high, high_total = (
            array[active] for array in (rows, targets, guess, low, low_total, high, high_total)
        )
    return roots


def invert_lower_tail(targets: Array, tail: Array, exponent: Array) -> Array:
    """Return the u at which H reaches each target in the lower tail, and inf for the others."""
    return np.where(targets <= tail, SEARCH_EDGES[0] + np.log(targets / tail) / exponent, np.inf)


def invert_by_row(integrand: Integrand, targets: Array) -> Array:
    """Return the u at which each row's H reaches its target, with inf and NaN as `find_roots`."""
    totals, exponent = compute_lower_tail(integrand, len(targets))
    roots = invert_lower_tail(targets, totals, exponent)
    bracket = np.full((4, len(targets)), np.nan)
    rows = np.flatnonzero((totals < targets) & (targets < np.inf))
    for edges in pairwise(SEARCH_EDGES):
        low, high = (np.full(len(rows), edge) for edge in edges)
        ends = totals[rows] + integrate(integrand.take(rows), low, high, targets[rows])
        is_reached = ends >= targets[rows]
        bracket[:, rows[is_reached]] = np.array([low, totals[rows], high, ends])[:, is_reached]
        totals[rows] = ends
        if not (rows := rows[~is_reached]).size:
            break
    rows = np.flatnonzero(~np.isnan(bracket[0]))
    roots[rows] = find_roots(integrand.take(rows), targets[rows], bracket[:, rows])
    return roots


def integrate_by_row(integrand: Integrand, row_count: int, log_times: Array) -> Array:
    """Return H as (row, time) at each u in `log_times`, by integrating between consecutive ones."""
    if row_count > CHUNK_ROWS:
        chunks = np.split(np.arange(row_count), range(CHUNK_ROWS, row_count, CHUNK_ROWS))
        return np.vstack([integrate_by_row(integrand.take(c), len(c), log_times) for c in chunks])
    ends = np.clip(log_times, SEARCH_EDGES[0], SEARCH_EDGES[-1])
    knots = np.union1d(SEARCH_EDGES[ends.max() > SEARCH_EDGES], ends)
    totals = np.empty((len(knots), row_count))
    totals[0], exponent = compute_lower_tail(integrand, row_count)
    for index, edges in enumerate(pairwise(knots)):
        low, high = (np.full(row_count, edge) for edge in edges)
        totals[index + 1] = totals[index] + integrate(integrand, low, high, totals[index])
    tail_factors = np.exp(exponent[:, None] * np.minimum(log_times - SEARCH_EDGES[0], 0))
    return totals[knots.searchsorted(ends)].T * tail_factors
