"""Gaussian kernel smoothers of one data set, combined by backfitting, with Speckman's slopes.

Every array keeps a replicate axis of length 1. By `local_terms.py`, a term's
smoother is Sⱼ = LⱼΦⱼ′W with banded Lⱼ and Φⱼ. Backfitting's fixed point is then the solution of one
system in θⱼ = Φⱼ′W(y − the other centred terms), whose size does not depend on the rows.
"""

import itertools
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.data.arrays import Array
from censorsim.estimators.linear import Basis
from censorsim.estimators.smoothers.additive import AdditiveDesign, Curve
from censorsim.estimators.smoothers.adjustments import compute_band_inflation
from censorsim.estimators.smoothers.local_terms import LocalTerm, compute_kernel_diagonal
from censorsim.estimators.smoothers.matrices import join_columns

ONE_BLAS_THREAD.find_new_libraries()  # SciPy has its own.


class Backfitting:
    """The additive smoother S of one data set, for bandwidths on the scale of `design.t`.

    Its coefficients are each θⱼ, and then a constant. One term is Sⱼ itself. With several, each is
    centred, and the constant gives the fit the weighted mean of the response.
    """

    def __init__(
        self, t: Array, weights: Array, event: Array, bandwidths: Array, degree: int
    ) -> None:
        self.weights, self.terms, self.gaussians, self.rows = weights, [], [], []
        for values, bandwidth in zip(t[0], bandwidths, strict=True):
            term, matrices = LocalTerm.from_rows(values, weights[0], event, bandwidth, degree)
            self.terms.append(term)
            self.gaussians.append(join_columns([gaussians.rows for gaussians in matrices]))
            self.rows.append(term.build_rows(matrices))
        ends = np.cumsum([0, *(rows.size for rows in self.gaussians)])
        self.blocks = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.factors = lapack.dgetrf(self.build_system(ends[-1] + 1))[:2]

    def build_system(self, size: int) -> Array:
        """Return the matrix that maps the coefficients to the result of `project`."""
        system, total_weight = np.eye(size), self.weights.sum()
        if len(self.terms) == 1:
            return system
        for k, left in enumerate(self.rows):
            system[-1, self.blocks[k]] = means = left.project(self.weights[:, None])[0, 0]
            means /= total_weight
            for j, gaussians in enumerate(self.gaussians):
                if j != k:
                    products = gaussians.compute_cross_products(left, self.weights)[0]
                    centring = np.outer(self.terms[j].masses, means)
                    system[self.blocks[j], self.blocks[k]] = products - centring
        system[-1, -1] = total_weight
        return system

    def solve(self, vectors: Array, is_transposed: bool = False) -> Array:
        """Solve the system, or its transpose, for `vectors` as (1, vector, coefficient)."""
        if not vectors.size:
            return vectors
        return lapack.dgetrs(*self.factors, vectors[0].T, int(is_transposed))[0].T[None]

    def project(self, vectors: Array) -> Array:
        """Return R′v for `vectors` as (1, vector, row). R is each Φⱼ and the constant's column."""
        sums = vectors.sum(axis=2, keepdims=True) * (len(self.terms) > 1)
        return np.concatenate([*(rows.project(vectors) for rows in self.gaussians), sums], axis=2)

    def project_left(self, vectors: Array) -> Array:
        """Apply the transpose of `combine`."""
        sums = [rows.project(vectors) for rows in self.rows]
        return np.concatenate([*sums, vectors.sum(axis=2, keepdims=True)], axis=2)

    def combine(self, coef: Array) -> Array:
        """Return the fitted values for `coef`, as (1, vector, coefficient)."""
        result = coef[:, :, -1:].repeat(self.weights.shape[1], axis=2)
        for block, rows in zip(self.blocks, self.rows, strict=True):
            rows.combine(coef[:, :, block], result)
        return result

    def combine_right(self, coef: Array) -> Array:
        """Apply the transpose of `project`."""
        result = coef[:, :, -1:].repeat(self.weights.shape[1], axis=2) * (len(self.terms) > 1)
        for block, rows in zip(self.blocks, self.gaussians, strict=True):
            rows.combine(coef[:, :, block], result)
        return result

    def fit(self, vectors: Array) -> Array:
        """Return the coefficients of Sv for each v in `vectors`, (1, vector, row)."""
        return self.solve(self.project(vectors * self.weights[:, None]))


class SpeckmanFit:
    """The `LinearSmoother` whose β regresses (I − S)y on X̃ = (I − S)X (Speckman 1988)."""

    def __init__(self, design: AdditiveDesign, smoother: Backfitting, tuning: Array) -> None:
        self.smoother, self.weights, self.tuning = smoother, smoother.weights, tuning
        self.x = design.covariates - design.covariates.mean(axis=2, keepdims=True)
        self.x_coef = smoother.fit(self.x)
        self.x_residual = self.x - smoother.combine(self.x_coef)
        basis = Basis.from_columns(self.x_residual, self.weights)
        self.regression = basis.r_inverse @ basis.q * self.weights[:, None]  # (X̃′WX̃)⁻¹X̃′W

    def solve_parts(self, response: Array) -> tuple[Array, Array, Array]:
        """Return the smoother's coefficients for y − Xβ, the fitted values, and β."""
        smoother, mean = self.smoother, np.vecdot(response, self.weights) / self.weights.sum()
        centred = (response - mean)[:, None]
        coef = smoother.fit(centred)
        smoothed = smoother.combine(coef)
        beta = (centred - smoothed) @ self.regression.mT
        coef -= beta @ self.x_coef
        coef[:, :, -1] += mean
        return coef[:, 0], (smoothed + beta @ self.x_residual)[:, 0] + mean, beta[:, 0]

    def solve(self, response: Array) -> tuple[Array, Array]:
        return self.solve_parts(response)[:2]

    @cached_property
    def term_dfs(self) -> Array:
        """The trace of each Sⱼ, less 1."""
        pairs = zip(self.smoother.rows, self.smoother.gaussians, strict=True)
        diagonals = [compute_kernel_diagonal(*pair) for pair in pairs]
        return np.vecdot(np.stack(diagonals, axis=1), self.weights) - 1

    @cached_property
    def beta_matrix(self) -> Array:
        smoother = self.smoother
        coef = smoother.solve(smoother.project_left(self.regression), is_transposed=True)
        return self.regression - smoother.combine_right(coef) * self.weights[:, None]

    @cached_property
    def inverse(self) -> Array:
        """The inverse of the backfitting system, as (1, coefficient, coefficient)."""
        size = len(self.smoother.factors[0])
        return self.smoother.solve(np.eye(size)[None], is_transposed=True)

    @cached_property
    def leverage(self) -> Array:
        smoother, inverse = self.smoother, self.inverse
        forms = smoother.combine_right(inverse[:, -1:])[:, 0]
        for left_block, left in zip(smoother.blocks, smoother.rows, strict=True):
            for block, right in zip(smoother.blocks, smoother.gaussians, strict=True):
                forms += left.compute_forms(inverse[:, left_block, block], right)
        return self.weights * forms + (self.x_residual * self.beta_matrix).sum(axis=1)

    def compute_covariance(self) -> tuple[Array, Array]:
        """Return the sampling covariance, multiplied by tr S/tr SS′ ≈ √2 to allow for the bias."""
        smoother, weights, beta_matrix = self.smoother, self.weights, self.beta_matrix
        gram = np.empty(self.inverse.shape)
        gram[:, -1] = gram[:, :, -1] = smoother.project(weights[:, None])[:, 0] * (
            len(smoother.terms) > 1
        )
        pairs = itertools.combinations_with_replacement(
            zip(smoother.blocks, smoother.gaussians, strict=True), 2
        )
        for (left_block, left), (block, right) in pairs:
            products = left.compute_cross_products(right, weights)
            gram[:, left_block, block], gram[:, block, left_block] = products, products.mT
        beta_covariance = beta_matrix / np.where(weights > 0, weights, 1.0) @ beta_matrix.mT
        cross = smoother.solve(smoother.project(beta_matrix)) - beta_covariance @ self.x_coef / 2
        cross = self.x_coef.mT @ cross
        covariance = self.inverse @ gram @ self.inverse.mT - cross - cross.mT
        return np.sqrt(2) * covariance, compute_band_inflation(self.term_dfs + 1)

    @cached_property
    def curves(self) -> list[Curve]:
        smoother, row_count = self.smoother, self.weights.shape[1]
        level = smoother.project_left(np.full((1, 1, row_count), 1 / row_count))[:, 0]
        identity = np.eye(level.shape[1])[None]
        return [
            Curve.from_term(term.evaluate, rows, identity[:, block], term.masses, level)
            for term, rows, block in zip(
                smoother.terms, smoother.rows, smoother.blocks, strict=True
            )
        ]
