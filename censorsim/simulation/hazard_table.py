"""Tables of a cumulative hazard and of its inverse, for a hazard that many rows share.

A table grows on demand in fixed segments, so its values do not depend on earlier requests.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import polynomial

from censorsim.data.arrays import Array
from censorsim.expressions.study_syntax import Tree
from censorsim.simulation.hazard_quadrature import (
    SEARCH_EDGES,
    Integrand,
    compute_lower_tail,
    find_roots,
    integrate,
    invert_lower_tail,
)

KNOTS_PER_INTERVAL = 256
# The inverse is a cubic in each cell of log H. Segment s covers [s, s + 1) × `SEGMENT_WIDTH`.
SEGMENT_WIDTH, SEGMENT_CELLS, MAX_SEGMENT = 2, 128, 32
CELL_TOLERANCE = 2e-8  # The error in log time above which a cell's rows get their own root.
CELL_POINTS = np.linspace(0, 1, 7)  # The even ones fix the cubic, and the odd ones check it.
INTERPOLATION_MATRIX = np.linalg.inv(polynomial.polyvander(CELL_POINTS[::2], 3))


class HazardTable:
    """The cumulative hazard H of one function of time, at knots in u = log time."""

    def __init__(self, tree: Tree, breakpoints: tuple[Tree, ...]) -> None:
        self.integrand = Integrand(tree, breakpoints, {})
        self.totals, self.tail_exponent = compute_lower_tail(self.integrand, 1)
        self.knots, self.edge_count = SEARCH_EDGES[:1], 1
        self.segments: dict[int, Array] = {}

    def extend(self, log_time: float = -np.inf, total: float = 0.0) -> None:
        """Add knots until they reach both u = `log_time` and H = `total`, or the last edge."""
        while self.edge_count < len(SEARCH_EDGES) and (
            self.knots[-1] < log_time or self.totals[-1] < total
        ):
            low, high = self.knots[-1], SEARCH_EDGES[self.edge_count]
            cuts = [cut for cut in self.integrand.compute_log_breakpoints() if low < cut < high]
            knots = np.union1d(np.linspace(low, high, KNOTS_PER_INTERVAL + 1), cuts)
            increments = integrate(self.integrand, knots[:-1], knots[1:], self.totals[-1])
            self.totals = np.append(self.totals, self.totals[-1] + increments.cumsum())
            self.knots, self.edge_count = np.append(self.knots, knots[1:]), self.edge_count + 1

    def compute_totals(self, log_times: Array) -> Array:
        """Return H at each u in `log_times`."""
        unique_times, indices = np.unique(log_times, return_inverse=True)
        self.extend(log_time=unique_times[-1])
        ends = np.clip(unique_times, SEARCH_EDGES[0], SEARCH_EDGES[-1])
        below = np.maximum(self.knots.searchsorted(ends) - 1, 0)
        totals = self.totals[below]
        totals = totals + integrate(self.integrand, self.knots[below], ends, totals)
        totals *= np.exp(self.tail_exponent * np.minimum(unique_times - SEARCH_EDGES[0], 0))
        return totals[indices]

    def solve(self, targets: Array) -> Array:
        """Return the u at which H reaches each target, with inf and NaN as in `find_roots`."""
        self.extend(total=targets.max(initial=0.0, where=targets < np.inf))
        roots = invert_lower_tail(targets, self.totals[0], self.tail_exponent)
        above = self.totals.searchsorted(targets)
        rows = np.flatnonzero((above > 0) & (above < len(self.totals)) & (targets < np.inf))
        if rows.size:
            ends = above[rows] - 1, above[rows]
            bracket = np.array([array[end] for end in ends for array in (self.knots, self.totals)])
            roots[rows] = find_roots(self.integrand, targets[rows], bracket)
        return roots

    def get_segment(self, index: int) -> Array:
        """Return the (4, cell) coefficients of u in the cells of a segment, NaN if inaccurate."""
        if index not in self.segments:
            positions = np.arange(SEGMENT_CELLS) + CELL_POINTS[:, None]
            targets = np.exp((index + positions / SEGMENT_CELLS) * SEGMENT_WIDTH)
            roots = self.solve(targets.ravel()).reshape(targets.shape)
            cubics = np.einsum("kn,nc->kc", INTERPOLATION_MATRIX, roots[::2])
            errors = polynomial.polyval(CELL_POINTS[1::2], cubics).T - roots[1::2]
            cubics[:, ~(np.abs(errors).max(axis=0) < CELL_TOLERANCE)] = np.nan
            cubics[:, roots[0] == np.inf] = [[np.inf], [0], [0], [0]]
            self.segments[index] = cubics
        return self.segments[index]


get_table = lru_cache(maxsize=128)(HazardTable)


def invert_with_tables(tables: list[HazardTable], patterns: Array, log_targets: Array) -> Array:
    """Return the u at which each row's log H reaches its value in `log_targets`.

    `patterns` holds each row's index in `tables`, and broadcasts to the shape of `log_targets`.
    """
    limit = MAX_SEGMENT * SEGMENT_WIDTH
    low, high = log_targets.min(), log_targets.max()
    is_in_range = -limit <= low and high <= limit
    positions = log_targets
    if not is_in_range:
        is_outside = np.abs(log_targets) > limit
        positions = np.where(is_outside, 0.0, log_targets)
        low, high = positions.min(), positions.max()
    segments = range(int(low // SEGMENT_WIDTH), int(high // SEGMENT_WIDTH) + 1)
    cubics = np.hstack([table.get_segment(index) for table in tables for index in segments])
    fractions = positions * (SEGMENT_CELLS / SEGMENT_WIDTH)
    fractions -= (floors := np.floor(fractions))
    cells = floors.astype(np.intp)
    cells += (patterns * len(segments) - segments.start) * SEGMENT_CELLS
    roots = cubics[3].take(cells)
    for coefficients in cubics[2::-1]:
        roots *= fractions
        roots += coefficients.take(cells)
    if not is_in_range:
        roots[is_outside] = np.nan
    rows = np.flatnonzero(np.isnan(roots))
    row_patterns = np.broadcast_to(patterns, roots.shape).flat[rows]
    for pattern in np.unique(row_patterns):
        selected = rows[row_patterns == pattern]
        roots.flat[selected] = tables[pattern].solve(np.exp(log_targets.flat[selected]))
    return roots
