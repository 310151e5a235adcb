"""What the smoothers of the additive model Xβ + f₁(t₁) + … have in common.

Each of them is linear in the response, and gives each curve as banded rows × coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from censorsim import limits
from censorsim.data.arrays import Array, add_term_axis, drop_term_axis
from censorsim.data.fit import Fit, Operator
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context
from censorsim.estimators.linear import COLLINEAR, Basis, combine_columns
from censorsim.estimators.smoothers.adjustments import estimate_band_scale
from censorsim.estimators.smoothers.matrices import BandedRows


class Scaling(NamedTuple):
    """Maps each smooth variable's training range to [0, 1]. Both are (replicate, term, 1)."""

    t_min: Array
    t_range: Array

    def __call__(self, t: Array) -> Array:
        return (add_term_axis(t) - self.t_min) / self.t_range


class AdditiveDesign(NamedTuple):
    """A sample's covariates, prepared for a smoother."""

    t: Array  # (replicate, term, row), scaled to [0, 1]
    sorted_t: Array  # As `t`.
    distinct_counts: Array  # (replicate, term)
    scaling: Scaling
    columns: Array  # (replicate, column, row): 1, each scaled t, and the covariates
    has_intercept: bool

    @classmethod
    def from_sample(cls, data: Sample) -> "AdditiveDesign":
        """Return the sample's design, which is cached on it."""

        def build() -> AdditiveDesign:
            assert data.t is not None
            ascending = np.sort(add_term_axis(data.t))
            scaling = Scaling(ascending[..., :1], ascending[..., -1:] - ascending[..., :1])
            t, ascending = np.nan_to_num(scaling(data.t)), np.nan_to_num(scaling(ascending))
            parts = np.ones_like(t[:, :1]), t, data.points.drop_intercept(data.has_intercept).x
            counts = 1 + np.count_nonzero(np.diff(ascending), axis=2)
            return cls(t, ascending, counts, scaling, np.hstack(parts), data.has_intercept)

        return data.get_or_compute("additive design", build)

    @property
    def covariates(self) -> Array:
        """The covariates without an intercept, as (replicate, column, row)."""
        return self.columns[:, 1 + self.t.shape[1] :]

    def factorize_columns(self, data: Sample, weights: Array | None, context: Context) -> Basis:
        """Return the basis of `columns`, and record the replicates that cannot be fitted."""
        minimum = limits.MIN_DISTINCT_SMOOTH_VALUES
        for name, counts in zip(data.smooth_names, self.distinct_counts.T, strict=True):
            failure = Failure(f"the smooth variable {name} has under {minimum} distinct values")
            context.record_failure(counts < minimum, failure)
        basis = Basis.from_columns(self.columns, weights)
        context.record_failure(basis.is_collinear(), COLLINEAR)
        return basis

    def count_independent_rows(self, indices: Array, weights: Array, response: Array) -> Array:
        """Count the rows of positive weight in the replicates at `indices`, copies only once.

        The rows at one t are copies if all have the same response. They look like replicates
        without error, which would make every criterion interpolate.
        """
        counts = np.count_nonzero(weights, axis=1)
        for k in np.flatnonzero(self.distinct_counts[indices].max(axis=1) < weights.shape[1]):
            t, y = self.t[indices[k]][:, weights[k] > 0], response[k, weights[k] > 0]
            order = np.lexsort([y, *t])
            first = np.flatnonzero(np.diff(t[:, order], prepend=-1.0).any(axis=0))
            sizes = np.diff(first, append=len(y))
            are_copies = np.isclose(y[order[first]], y[order[first + sizes - 1]], 1e-9, 0.0)
            counts[k] = np.where(are_copies, 1, sizes).sum()
        return counts


def normalize_weights(data: Sample, weights: Array | None) -> Array:
    """Return `weights` with mean 1 in each replicate, or ones for None."""
    return np.ones(data.z.shape) if weights is None else weights / weights.mean(1, keepdims=True)


class Curve(NamedTuple):
    """One term's curve, centred over the rows and added to the mean fitted value.

    Attributes:
        evaluate: Takes scaled t, as (replicate, point). Returns the matrix that maps the
            curve's coefficients to its values there.
        rows: That result for the training rows.
        coef_map: Maps the model's coefficients to the curve's, as (replicate, curve's, model's).
    """

    evaluate: Callable[[Array], BandedRows]
    rows: BandedRows
    coef_map: Array

    @classmethod
    def from_term(
        cls,
        evaluate: Callable[[Array], BandedRows],
        rows: BandedRows,
        term_map: Array,
        constant: Array,
        level: Array,
    ) -> "Curve":
        """Centre a term.

        Args:
            evaluate: The attribute.
            rows: The attribute.
            term_map: A `coef_map` for the term plus any constant.
            constant: The curve's coefficients for the constant 1, as (replicate, coefficient).
            level: Maps the model's coefficients to the mean fitted value, likewise.
        """
        shift = level[:, None] - rows.compute_column_means()[:, None] @ term_map
        return cls(evaluate, rows, term_map + constant[:, :, None] * shift)

    def get_rows(self, term: int, new_t: Array | None) -> BandedRows:
        """Return the matrix at this curve's `term` of `new_t`, or for None at the rows."""
        return self.rows if new_t is None else self.evaluate(add_term_axis(new_t)[:, term])


@dataclass(frozen=True)
class AdditivePredictor:
    """A picklable predictor of `constant` + Xβ + the sum of the curves."""

    scaling: Scaling
    curves: list[tuple[Callable[[Array], BandedRows], Array]]  # `evaluate`, coefficients
    beta: Array
    constant: Array  # (replicate, 1)
    has_intercept: bool

    def __call__(self, points: Points) -> Array:
        assert points.t is not None
        total = combine_columns(self.beta, points.drop_intercept(self.has_intercept).x)
        for t, (evaluate, coef) in zip(
            self.scaling(points.t).swapaxes(0, 1), self.curves, strict=True
        ):
            total += evaluate(t).multiply(coef)
        return total + self.constant


class CurveUncertainty(Protocol):
    """What a band needs to know of a fit."""

    @property
    def curves(self) -> list[Curve]:
        """One for each term."""

    def compute_covariance(self) -> tuple[Array, Array]:
        """Return the covariance of the model's coefficients for σ² = 1, and a factor for each term.

        The first allows for the bias. The second, as (replicate, term), allows for selecting λ.
        """


@dataclass(frozen=True)
class AdditiveBand:
    """Computes the SE of each curve on demand. See `band.py` for the method."""

    uncertainty: CurveUncertainty
    error_variance: Array  # (replicate,)

    def __call__(self, new_t: Array | None = None) -> Array:
        (model_covariance, factors), results = self.uncertainty.compute_covariance(), []
        factors = factors * self.error_variance[:, None]
        for term, curve in enumerate(self.uncertainty.curves):
            covariance = curve.coef_map @ model_covariance @ curve.coef_map.mT
            rows = curve.get_rows(term, new_t)
            variances = np.abs(rows.compute_forms(covariance, rows))
            results.append(np.sqrt(variances * factors[:, term, None]))
        return drop_term_axis(np.stack(results, axis=1))


def build_predictor(
    design: AdditiveDesign, curves: list[Curve], coef: Array, beta: Array, level: Array
) -> tuple[AdditivePredictor, Array]:
    """Return the predictor and `Fit.f`, given the mean fitted value `level`, as (replicate,)."""
    curve_coefs = [np.vecdot(curve.coef_map, coef[:, None]) for curve in curves]
    pairs = list(zip(curves, curve_coefs, strict=True))
    constant = (1 - len(curves)) * level - np.vecdot(beta, design.covariates.mean(axis=2))
    functions = [(curve.evaluate, values) for curve, values in pairs]
    predictor = AdditivePredictor(
        design.scaling, functions, beta, constant[:, None], design.has_intercept
    )
    f = np.stack([curve.rows.multiply(values) for curve, values in pairs], axis=1)
    return predictor, drop_term_axis(f)


class LinearSmoother(CurveUncertainty, Protocol):
    """The parts of a least squares fit that depend on `tuning` but not on the response.

    Attributes:
        tuning: Each term's λ or bandwidth, as (replicate, term).
        weights: As (replicate, row).
        beta_matrix: Maps the response to β, as (replicate, covariate, row).
        leverage: As (replicate, row).
    """

    tuning: Array
    weights: Array

    @property
    def beta_matrix(self) -> Array: ...
    @property
    def leverage(self) -> Array: ...

    def solve(self, response: Array) -> tuple[Array, Array]:
        """Return the model's coefficients and the fitted values."""


def fit_linear_smoother(design: AdditiveDesign, smoother: LinearSmoother, response: Array) -> Fit:
    """Return the fit of `response`, with the fields that `smoothers/base.py` requires."""
    coef, fitted = smoother.solve(response)
    matrix, one_minus_leverage = smoother.beta_matrix, 1 - smoother.leverage
    beta = np.vecdot(matrix, (response - response.mean(axis=1, keepdims=True))[:, None])
    predict, f = build_predictor(design, smoother.curves, coef, beta, fitted.mean(axis=1))
    variance = estimate_band_scale(smoother.weights, response - fitted, one_minus_leverage)
    identity = np.tile(np.eye(matrix.shape[1]), (len(matrix), 1, 1))
    tuning, df = drop_term_axis(smoother.tuning), smoother.leverage.sum(axis=1)
    return Fit(
        prediction=Prediction(fitted),
        predict=predict,
        coef=beta,
        f=f,
        extras={"smoothing": tuning, "df": df},
        df=df,
        tuning=tuning,
        band=AdditiveBand(smoother, variance),
        operator=Operator(identity, matrix, np.ones((1, fitted.shape[1])), one_minus_leverage),
    )
