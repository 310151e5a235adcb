"""Additive models whose terms are penalised B-splines: `pspline`, and `spline` with several terms.

They minimise Σ w(y − Xβ − Σ fⱼ)² + Σ λⱼθⱼ′Pⱼθⱼ, for weights with mean 1, by one small system.
"""

from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.models import SplineSettings
from censorsim.data.arrays import Array, drop_term_axis, take_replicates
from censorsim.data.fit import Fit, Fitter
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.linear import Basis
from censorsim.estimators.smoothers.additive import (
    AdditiveDesign,
    fit_linear_smoother,
    normalize_weights,
)
from censorsim.estimators.smoothers.base import Smoother, expand_tuning, get_fixed_tuning
from censorsim.estimators.smoothers.matrices import BandedRows
from censorsim.estimators.smoothers.penalties import (
    LeastSquaresProblem,
    Penalties,
    Posterior,
    SplineTerms,
)


class ModelMatrix(NamedTuple):
    """The columns Z of the model: each term's B-splines, and then the unpenalised columns."""

    rows: BandedRows
    linear: Array  # (replicate, column, row): an orthonormal basis of 1, each t and X
    penalties: Penalties

    def take(self, indices: Array) -> "ModelMatrix":
        """Return the replicates at the ascending `indices`."""
        linear = take_replicates(self.linear, indices)
        return ModelMatrix(self.rows.take(indices), linear, self.penalties.take(indices))

    def project(self, vectors: Array) -> Array:
        """Return Z′v for each v in `vectors`, which is (replicate, vector, row)."""
        return np.concatenate([self.rows.project(vectors), vectors @ self.linear.mT], axis=2)

    def combine(self, coef: Array) -> Array:
        """Return Zθ for each θ in `coef`, which is (replicate, vector, column)."""
        return self.rows.combine(coef, coef[:, :, self.rows.size :] @ self.linear)

    def compute_gram(self, weights: Array) -> Array:
        """Return the upper triangle of Z′WZ."""
        border = self.project(self.linear * weights[:, None])
        gram = np.zeros((len(border), border.shape[2], border.shape[2]))
        gram[:, :, self.rows.size :] = border.mT
        self.rows.add_upper_gram(weights, gram)
        return gram

    def select_penalty(
        self,
        rule: str,
        gram: Array,
        weights: Array,
        residual: Array,
        row_counts: Array,
        imputed_variance: Array,
        previous_penalty: Array | None = None,
    ) -> Array:
        """Call `Penalties.select` for `residual`, the response less its unpenalised fit."""
        weighted = weights * residual
        total = np.vecdot(weighted, residual)
        problem = LeastSquaresProblem(gram, self.project(weighted[:, None]), total)
        return self.penalties.select(
            rule, problem, weights.sum(axis=1), row_counts, imputed_variance, previous_penalty
        )


class PenalisedFactorization:
    """The `LinearSmoother` of a penalised fit."""

    def __init__(self, terms: SplineTerms, basis: Basis, gram: Array, tuning: Array) -> None:
        self.matrix = matrix = ModelMatrix(terms.joined_rows, basis.q, terms.penalties)
        self.basis, self.tuning, self.weights = basis, tuning, basis.weights
        self.inverse = inverse = terms.penalties.invert(gram, tuning)
        blocks, start = terms.penalties.blocks, -basis.q.shape[1]
        linear_map = matrix.combine(inverse[:, start:])
        self.beta_matrix = basis.r_inverse[:, 1 + len(blocks) :] @ linear_map
        self.beta_matrix *= self.weights[:, None]
        forms = (basis.q * (2 * linear_map - inverse[:, start:, start:] @ basis.q)).sum(axis=1)
        self.leverage = self.weights * (forms + matrix.rows.compute_forms(inverse, matrix.rows))
        level = matrix.project(np.full_like(forms[:, None], 1 / forms.shape[1]))[:, 0]
        self.curves = terms.build_curves(basis.r_inverse[:, 1 : 1 + len(blocks)], level)
        posterior = Posterior(self.curves, terms.penalties, gram, tuning, self.weights.sum(axis=1))
        self.compute_covariance = posterior.compute_covariance

    def solve(self, response: Array) -> tuple[Array, Array]:
        # Only the linear fit's residuals enter the system, so a large offset loses no precision.
        residual, q = self.basis.solve(response)[1], self.basis.q
        coef = self.matrix.project((self.weights * residual)[:, None]) @ self.inverse
        fitted = response - residual + self.matrix.combine(coef)[:, 0]
        coef[:, 0, -q.shape[1] :] += np.vecdot(q, (self.weights * response)[:, None])
        return coef[:, 0], fitted


def prepare_penalised(
    estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Compute the model's cross products, and return a function that fits a response."""
    settings, w = estimator.model_settings, normalize_weights(data, weights)
    design, terms = AdditiveDesign.from_sample(data), SplineTerms.from_sample(data, settings)
    basis = design.factorize_columns(data, w, context)
    matrix = ModelMatrix(terms.joined_rows, basis.q, terms.penalties)
    gram, fixed_penalty = matrix.compute_gram(w), get_fixed_tuning(settings, data)
    factorization: PenalisedFactorization | None = None  # Of the last fit.

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        nonlocal factorization
        if (penalty := fixed_penalty if tuning is None else expand_tuning(tuning)) is None:
            row_counts = design.count_independent_rows(np.arange(len(w)), w, response)
            variance = np.zeros(len(w)) if imputed_variance is None else imputed_variance
            penalty = matrix.select_penalty(
                settings.smoothing, gram, w, basis.solve(response)[1], row_counts, variance
            )
        if not (factorization and np.array_equal(penalty, factorization.tuning, equal_nan=True)):
            factorization = PenalisedFactorization(terms, basis, gram, penalty.copy())
        return fit_linear_smoother(design, factorization, response)

    return fit


class PenalisedSmoother(Smoother):
    """The `Smoother` of penalised B-splines."""

    def __init__(self, settings: SplineSettings, data: Sample) -> None:
        self.design, terms = (
            AdditiveDesign.from_sample(data),
            SplineTerms.from_sample(data, settings),
        )
        self.basis = Basis.from_columns(self.design.columns)
        self.matrix = ModelMatrix(terms.joined_rows, self.basis.q, terms.penalties)
        self.rule, ones = settings.smoothing, np.ones(data.z.shape)
        self.gram, penalty = self.matrix.compute_gram(ones), get_fixed_tuning(settings, data)
        self.selects_penalty = penalty is None
        if penalty is None:
            penalty = terms.penalties.get_initial_penalty(ones.sum(axis=1))
        self.initial_penalty = drop_term_axis(penalty)

    def smooth(
        self, indices: Array, weights: Array, penalty: Array, *responses: Array
    ) -> list[Array]:
        matrix, stacked = self.matrix.take(indices), np.stack(responses, axis=1)
        means = np.vecdot(stacked, (weights / weights.sum(1, keepdims=True))[:, None])[..., None]
        vectors = matrix.project((stacked - means) * weights[:, None])
        coef = matrix.penalties.solve(matrix.compute_gram(weights), expand_tuning(penalty), vectors)
        return list(np.ascontiguousarray((matrix.combine(coef) + means).swapaxes(0, 1)))

    def compute_df(self, indices: Array, penalty: Array) -> Array:
        gram, penalties = take_replicates(self.gram, indices), self.matrix.penalties.take(indices)
        penalty = expand_tuning(penalty)
        term_dfs = penalties.compute_term_dfs(penalties.invert(gram, penalty), penalty)
        return term_dfs.sum(axis=1) + 1 + self.design.covariates.shape[1]

    def select_penalty(
        self, indices: Array, response: Array, imputed_variance: Array, previous_penalty: Array
    ) -> Array:
        assert isinstance(self.rule, str)
        matrix, ones = self.matrix.take(indices), np.ones(response.shape)
        residual = Basis(matrix.linear, ones, self.basis.r_inverse[indices]).solve(response)[1]
        gram = take_replicates(self.gram, indices)
        row_counts = self.design.count_independent_rows(indices, ones, response)
        start = expand_tuning(previous_penalty)
        return drop_term_axis(
            matrix.select_penalty(
                self.rule, gram, ones, residual, row_counts, imputed_variance, start
            )
        )
