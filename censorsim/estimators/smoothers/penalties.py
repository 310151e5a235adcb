"""The penalties Σ λⱼθⱼ′Pⱼθⱼ of an additive spline model, and the selection of each λⱼ.

The model's coefficients are each term's B-spline coefficients θⱼ, followed by the unpenalised ones.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from censorsim.components.models import PSplineSettings
from censorsim.data.arrays import Array, take_replicates
from censorsim.data.sample import Sample
from censorsim.estimators.smoothers.additive import AdditiveDesign, Curve
from censorsim.estimators.smoothers.bsplines import (
    SplineBasis,
    build_curvature_basis,
    build_difference_basis,
)
from censorsim.estimators.smoothers.matrices import BandedRows, join_columns
from censorsim.estimators.smoothers.selection import RULES, Profile, TermSearch
from censorsim.kernels import penalised_systems
from censorsim.kernels.jit import allocate_aligned
from censorsim.kernels.simd import LANES

GRID_POINTS = 24
# For ∫f″², per unit of weight: a λ that gives about six degrees of freedom, and one for a line.
INITIAL_PENALTY, MAX_PENALTY = 2e-5, 10.0
MAX_BAND_PENALTY = 1e-3  # Likewise. It leaves a term about one degree of freedom beyond its line.
MIN_SHRINKAGE = 1e-3  # Of the B-spline with the largest penalty, at the smallest λ.
LOG_STEP = 0.01  # For derivatives with respect to the logarithm of all λ together.


class LeastSquaresProblem(NamedTuple):
    """The weighted cross products of the model's columns Z and a response y."""

    gram: Array  # (replicate, column, column): the upper triangle of Z′WZ
    cross_products: Array  # (replicate, 1, column): Z′Wy
    total: Array  # (replicate,): y′Wy


class Penalties(NamedTuple):
    """The penalty matrices Pⱼ of some replicates.

    In its methods, `gram` is the upper triangle of the columns' weighted cross products, `penalty`
    is λ as (replicate, term), and M is `gram` + Σ λⱼPⱼ.
    """

    roughness: Array  # (replicate, term, spline, spline)
    unit: float  # See `SplineBasis.penalty_unit`.

    @property
    def blocks(self) -> list[slice]:
        """The indices of each term's coefficients."""
        _, term_count, size, _ = self.roughness.shape
        return [slice(term * size, (term + 1) * size) for term in range(term_count)]

    def take(self, indices: Array) -> "Penalties":
        """Return the replicates at the ascending `indices`."""
        return Penalties(take_replicates(self.roughness, indices), self.unit)

    def build_matrix(self, penalty: Array, size: int) -> Array:
        """Return Σ λⱼPⱼ for a model with `size` coefficients."""
        result = np.zeros((len(penalty), size, size))
        for term, block in enumerate(self.blocks):
            result[:, block, block] = penalty[:, term, None, None] * self.roughness[:, term]
        return result

    def reduce(
        self, gram: Array, penalty: Array, vectors: Array, kept: slice, solves: bool = False
    ) -> tuple[Array, Array]:
        """Eliminate the coefficients other than `kept` from M, bordered by `vectors`.

        Returns:
            The Schur complement, or with `solves` the solutions, and the log determinant.
        """
        (count, size, _), vector_count = gram.shape, vectors.shape[1]
        order = np.arange(size)
        order = np.concatenate([np.delete(order, kept), order[kept]])
        pivot_count = size - (kept.stop - kept.start)
        remainder = 0 if solves else size - pivot_count + vector_count
        complements, log_determinants = np.empty((count, remainder, remainder)), np.empty(count)
        solutions = np.empty((count, solves * vector_count, size))
        stride = ((size + vector_count) // LANES + 3 | 1) * LANES  # It avoids cache conflicts.
        arguments = gram, self.roughness, np.ascontiguousarray(penalty), vectors, order.argsort()
        outputs = complements, solutions, log_determinants
        scratch = allocate_aligned(3, stride, stride)
        penalised_systems.reduce_systems(*arguments, pivot_count, scratch, outputs)
        return solutions if solves else complements, log_determinants

    def solve(self, gram: Array, penalty: Array, vectors: Array) -> Array:
        """Return M⁻¹v for each v in `vectors`, which is (replicate, vector, coefficient)."""
        return self.reduce(gram, penalty, vectors, slice(0, 0), solves=True)[0]

    def invert(self, gram: Array, penalty: Array) -> Array:
        """Return M⁻¹."""
        complement = self.reduce(gram, penalty, np.eye(gram.shape[1])[None], slice(0, 0))[0]
        return np.negative(complement, out=complement)

    def compute_term_dfs(self, inverse: Array, penalty: Array) -> Array:
        """Return each term's degrees of freedom with its line, given M⁻¹."""
        traces = [
            np.vecdot(inverse[:, block, block], self.roughness[:, term]).sum(axis=1)
            for term, block in enumerate(self.blocks)
        ]
        return 1 + self.roughness.shape[2] - penalty * np.stack(traces, axis=1)

    def get_initial_penalty(self, total_weight: Array) -> Array:
        """Return the λ at which a search or an iteration starts, as (replicate, term)."""
        return np.outer(total_weight, np.full(self.roughness.shape[1], INITIAL_PENALTY / self.unit))

    def build_profile(
        self, problem: LeastSquaresProblem, indices: Array, logarithms: Array, term: int
    ) -> Profile:
        """Do the work of `TermSearch.build_profile`.

        The other coefficients are eliminated once, which leaves a system of the term's own size.
        Under a common factor on all λ, the derivative of the log determinant gives the degrees of
        freedom, and that of the penalised RSS gives the penalty.
        """
        penalties, reductions = self.take(indices), {}
        gram, cross_products, total = (take_replicates(array, indices) for array in problem)
        roughness = np.ascontiguousarray(penalties.roughness[:, term])
        scratch = allocate_aligned(2, roughness.shape[1] + 1, roughness.shape[1] + 1, LANES)

        def evaluate(candidates: Array, shift: float) -> Array:
            """Return the penalised RSS and the log determinant, with `shift` added to log λ."""
            if shift not in reductions:
                others = np.exp(logarithms + shift) * (np.arange(logarithms.shape[1]) != term)
                reductions[shift] = penalties.reduce(
                    gram, others, cross_products, self.blocks[term]
                )
            (complement, log_pivots), result = reductions[shift], np.empty((2, *candidates.shape))
            values = np.exp(candidates + shift)
            penalised_systems.evaluate_penalties(complement, roughness, values, scratch, result)
            result[0] += total[:, None]
            result[1] += log_pivots[:, None]
            return result

        def compute_fits(candidates: Array, is_reml: bool) -> Array:
            fits = np.zeros((4, *candidates.shape))
            if is_reml:
                fits[2:] = evaluate(candidates, 0.0)
                fits[3] -= roughness.shape[1] * candidates
            else:
                upper, lower = evaluate(candidates, LOG_STEP), evaluate(candidates, -LOG_STEP)
                penalty, shrinkage = (upper - lower) / (2 * LOG_STEP)
                fits[0], fits[1] = gram.shape[1] - shrinkage, (upper[0] + lower[0]) / 2 - penalty
            return fits

        return compute_fits

    def select(
        self,
        rule: str,
        problem: LeastSquaresProblem,
        total_weight: Array,
        row_counts: Array,
        imputed_variance: Array,
        previous_penalty: Array | None = None,
    ) -> Array:
        """Return each term's λ by `rule`, as (replicate, term). `auto` is REML.

        Args:
            rule: The name of a smoothing rule.
            problem: The cross products.
            total_weight: The sum of the weights, as (replicate,).
            row_counts: As for `TermSearch`.
            imputed_variance: As for `TermSearch`.
            previous_penalty: A result for a similar response to start from, which may be NaN.
        """
        size, start = self.roughness.shape[2], self.get_initial_penalty(total_weight)
        largest = np.einsum("rjkk->rjk", self.roughness)[:, :, 1:-1].max(axis=2)
        lowest = MIN_SHRINKAGE * total_weight[:, None] / (size * largest)
        bounds = np.log([start * (MAX_PENALTY / INITIAL_PENALTY), lowest])
        if previous_penalty is not None:
            start = np.where(np.isnan(previous_penalty), start, previous_penalty)
        unpenalised_count = problem.gram.shape[1] - self.blocks[-1].stop
        profile = partial(self.build_profile, problem)
        search = TermSearch(
            profile, bounds, GRID_POINTS, row_counts, unpenalised_count, imputed_variance
        )
        selection_rule = RULES["reml" if rule == "auto" else rule]
        return np.exp(search.run(selection_rule, RULES["reml"], np.log(start)))


class Posterior(NamedTuple):
    """The `CurveUncertainty` of a penalised fit, whose information without penalties is `gram`."""

    curves: list[Curve]
    penalties: Penalties
    gram: Array
    penalty: Array
    total_weight: Array

    def compute_covariance(self) -> tuple[Array, Array]:
        """Return the posterior covariance, with λ limited so that each term may be curved.

        A weak curve is often smoothed to a line. Selecting λ counts as one degree of freedom.
        """
        limit = self.total_weight[:, None] * MAX_BAND_PENALTY / self.penalties.unit
        penalty = np.minimum(self.penalty, limit)
        inverse = self.penalties.invert(self.gram, penalty)
        return inverse, 1 + 1 / (1 + self.penalties.compute_term_dfs(inverse, penalty))


class SplineTerms(NamedTuple):
    """The B-splines of each smooth term, at a sample's rows."""

    bases: list[SplineBasis]
    rows: list[BandedRows]
    joined_rows: BandedRows  # Those of all terms, side by side.
    penalties: Penalties

    @classmethod
    def from_sample(cls, data: Sample, settings: Any) -> "SplineTerms":
        """Return the terms for a model's `settings`, which are cached on the sample."""
        is_pspline = isinstance(settings, PSplineSettings)
        build_basis = build_difference_basis if is_pspline else build_curvature_basis
        knot_count = settings.knots if is_pspline else None

        def build() -> SplineTerms:
            design = AdditiveDesign.from_sample(data)
            bases = [build_basis(t, knot_count) for t in design.sorted_t.swapaxes(0, 1)]
            rows = [basis.evaluate(design.t[:, term]) for term, basis in enumerate(bases)]
            penalties = Penalties(
                np.stack([basis.roughness for basis in bases], axis=1), bases[0].penalty_unit
            )
            return cls(bases, rows, join_columns(rows), penalties)

        return data.get_or_compute((build_basis, knot_count), build)

    def build_curves(self, slope_map: Array, level: Array) -> list[Curve]:
        """Return each term's `Curve`.

        Args:
            slope_map: Maps the unpenalised coefficients to the slope in each scaled t.
            level: As for `Curve.from_term`.
        """
        curves = []
        for term, block in enumerate(self.penalties.blocks):
            basis, rows = self.bases[term], self.rows[term]
            term_map = np.zeros((len(level), rows.size, level.shape[1]))
            term_map[:, :, block] = np.eye(rows.size)
            term_map[:, :, -slope_map.shape[2] :] = (
                basis.line[:, :, None] * slope_map[:, term, None]
            )
            constant = np.ones((1, rows.size))
            curves.append(Curve.from_term(basis.evaluate, rows, term_map, constant, level))
        return curves
