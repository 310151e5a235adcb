"""The smoothing rules, and the search for one λ or bandwidth for each of several terms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.kernels import smoothing_criteria
from censorsim.kernels.simd import LANES
from censorsim.kernels.smoothing_criteria import (
    AICC,
    BIC,
    CP,
    GCV,
    INFLATED_GCV,
    REML,
    SelectionRule,
)

RULES = {
    "gcv": SelectionRule(GCV, GCV),
    "reml": SelectionRule(REML, REML),
    "aicc": SelectionRule(AICC, AICC),
    # BIC decreases without limit toward interpolation, so the degrees of freedom are capped.
    "bic": SelectionRule(BIC, BIC, max_df_proportion=0.5),
    # Inflated GCV skips GCV's spurious minima near interpolation, but by itself it oversmooths a
    # strong signal. See benchmarks/smoothing.py.
    "auto": SelectionRule(INFLATED_GCV, GCV, max_df_proportion=0.75),
    "cp": SelectionRule(CP, CP, max_df_proportion=0.75),
}
MAX_SWEEPS = 8
REFINEMENT_RADIUS, TOLERANCE = 0.7, 0.1  # In steps of the coarse grid.
# Takes candidates for one term's logarithm, as (replicate, candidate), and whether the criterion is
# REML. Returns the `fits` of `smoothing_criteria.find_minima`.
Profile = Callable[[Array, bool], Array]


class TermSearch(NamedTuple):
    """Minimises a criterion over the logarithm of each term's λ or bandwidth, in turn.

    Each step searches a grid over one term's whole range, and refines the lowest minimum. The
    steps end when no term moves, or after `MAX_SWEEPS` passes over the terms.

    Attributes:
        build_profile: Takes replicate indices, all their logarithms, and the term to vary.
        bounds: The smoothest and the roughest logarithms, as (2, replicate, term).
        point_count: The size of the coarse grid, a multiple of eight.
        row_counts: The number of independent rows, as (replicate,).
        unpenalised_count: The number of columns that are fitted without shrinkage.
        imputed_variance: The sum of squares that imputation removed, as (replicate,).
    """

    build_profile: Callable[[Array, Array, int], Profile]
    bounds: Array
    point_count: int
    row_counts: Array
    unpenalised_count: int
    imputed_variance: Array

    def run(self, rule: SelectionRule, pilot_rule: SelectionRule, start: Array) -> Array:
        """Return the logarithms, as (replicate, term). `pilot_rule` gives Cp its σ²."""
        logarithms = np.clip(start, self.bounds[1], self.bounds[0])
        values = self.row_counts, self.unpenalised_count, self.imputed_variance, 0.0
        data = np.array(np.broadcast_arrays(*values), float)
        if rule.fine == CP:
            self.minimize(pilot_rule, data, logarithms)
            profile = self.build_profile(np.arange(len(start)), logarithms, 0)
            df, rss = profile(logarithms[:, :1].repeat(LANES, axis=1), False)[:2, :, 0]
            data[3] = (rss + self.imputed_variance) / (self.row_counts - df)
        self.minimize(rule, data, logarithms)
        return logarithms

    def minimize(self, rule: SelectionRule, data: Array, logarithms: Array) -> None:
        """Update `logarithms` in place. `data` is that of `smoothing_criteria.find_minima`."""
        count, term_count = logarithms.shape
        indices, stable_counts = np.arange(count), np.zeros(count, int)
        for step_index in range(MAX_SWEEPS * term_count):
            term, active_data = step_index % term_count, np.ascontiguousarray(data[:, indices])
            profile = self.build_profile(indices, logarithms[indices], term)
            high, low = self.bounds[:, indices, term]
            best = find_minimum(
                profile, rule.coarse, rule, active_data, high, low, self.point_count
            )
            step = (high - low) / (self.point_count - 1)
            high = np.minimum(best + REFINEMENT_RADIUS * step, high)
            low = np.maximum(best - REFINEMENT_RADIUS * step, low)
            best = find_minimum(profile, rule.fine, rule, active_data, high, low, LANES)
            has_moved = np.abs(best - logarithms[indices, term]) > TOLERANCE * step
            logarithms[indices, term] = best
            stable_counts[indices] = np.where(has_moved, 0, stable_counts[indices] + 1)
            if step_index + 1 >= term_count:
                indices = indices[stable_counts[indices] < max(term_count - 1, 1)]
            if not len(indices):
                return


def find_minimum(
    profile: Profile,
    criterion: int,
    rule: SelectionRule,
    data: Array,
    high: Array,
    low: Array,
    point_count: int,
) -> Array:
    """Return the logarithm with the lowest `criterion`, from a grid between `high` and `low`."""
    step, position = (high - low) / (point_count - 1), np.empty(len(high))
    fits = profile(high[:, None] - step[:, None] * np.arange(point_count), criterion == REML)
    scores = np.empty(point_count)
    smoothing_criteria.find_minima(criterion, rule.max_df_proportion, data, fits, scores, position)
    return high - step * position
