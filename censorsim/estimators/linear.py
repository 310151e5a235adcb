"""Weighted least squares on the covariates, and on t if there is one."""

from dataclasses import dataclass

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array, add_term_axis, drop_term_axis
from censorsim.data.fit import Fit, Fitter, Operator
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context
from censorsim.kernels import least_squares

COLLINEAR = Failure("the columns are collinear on the rows used")
COLLINEAR_EVENTS = Failure(
    "a factor level has no event, or the columns are otherwise collinear among the events"
)


@dataclass(frozen=True)
class Basis:
    """The weighted QR factorisation Q = XR⁻¹ with Q′WQ = I, so that (X′WX)⁻¹ = R⁻¹R⁻ᵀ."""

    q: Array  # (replicate, column, row)
    weights: Array  # (replicate, row), or (1, row) if all replicates have the same weights
    r_inverse: Array  # (replicate, column, column), upper triangular

    @classmethod
    def from_columns(cls, x: Array, weights: Array | None = None) -> "Basis":
        """Factorise `x`, (replicate, column, row). By default the weights are 1."""
        count, column_count, row_count = x.shape
        weights = np.ones((1, row_count)) if weights is None else weights
        basis = cls(np.empty(x.shape), weights, np.zeros((count, column_count, column_count)))
        scratch = np.empty((3, column_count + 3, column_count + 3))
        least_squares.factorize_qr(x, weights, scratch, basis.q, basis.r_inverse)
        return basis

    def is_collinear(self) -> Array:
        """Return whether each replicate's columns are collinear on the rows of positive weight."""
        return np.isnan(self.r_inverse[:, -1, -1])

    def solve(self, y: Array, as_fitted: bool = False) -> tuple[Array, Array]:
        """Return the weighted least squares coefficients of `y`, and its residuals.

        With `as_fitted`, the fitted values replace the residuals.
        """
        coef, rows = np.zeros(self.q.shape[:2]), np.empty(y.shape)
        qty = np.empty(self.q.shape[1] + 3)
        least_squares.project(self.q, self.weights, self.r_inverse, y, as_fitted, qty, coef, rows)
        return coef, rows


def expand_operator(operator: Operator) -> tuple[Array, Array]:
    """Return the matrix for which coef = matrix @ response, and weights × Σ basis_vectors².

    The second array is each row's leverage if the basis vectors are orthonormal.
    """
    r_inverse, vectors, weights, _ = operator
    matrix, squares = np.empty(vectors.shape), np.empty((len(vectors), vectors.shape[2]))
    least_squares.multiply_triangular(r_inverse, vectors, weights, matrix, squares)
    return matrix, squares


def combine_columns(coef: Array, x: Array) -> Array:
    """Return Σⱼ coefⱼ × xⱼ as (replicate, row), summed in a fixed order for reproducibility."""
    total = np.zeros((x.shape[0], x.shape[2]))
    for column in range(x.shape[1]):
        total += coef[:, column, None] * x[:, column]
    return total


def get_design_matrix(data: Sample) -> Array:
    """Return the columns of x followed by t, which are cached on the sample."""
    return data.get_or_compute("design", data.points.stack_columns)


def get_unweighted_basis(data: Sample) -> Basis:
    """Return the design matrix's factorisation with equal weights, cached on the sample."""
    return data.get_or_compute("basis", lambda: Basis.from_columns(get_design_matrix(data)))


@dataclass(frozen=True)
class LinearPredictor:
    """A picklable predictor from the coefficients of the design matrix."""

    coef: Array

    def __call__(self, points: Points) -> Array:
        return combine_columns(self.coef, points.stack_columns())


def compute_linear_terms(coef: Array, t: Array) -> Array:
    """Return each variable in `t` multiplied by its coefficient, which `coef` has last."""
    columns = add_term_axis(t)
    return drop_term_axis(coef[:, -columns.shape[1] :, None] * columns)


def prepare_linear(
    estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Factorise the design matrix, and return a function that fits a response by least squares."""
    if weights is None:
        basis = get_unweighted_basis(data)
    else:
        basis = Basis.from_columns(get_design_matrix(data), weights)
    context.record_failure(basis.is_collinear(), COLLINEAR)

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        coef, fitted = basis.solve(response, as_fitted=True)
        return Fit(
            prediction=Prediction(fitted),
            predict=LinearPredictor(coef),
            coef=coef,
            df=np.full(len(coef), float(coef.shape[1])),
            operator=Operator(basis.r_inverse, basis.q, basis.weights),
            f=None if data.t is None else compute_linear_terms(coef, data.t),
        )

    return fit


def compute_ols_se(data: Sample, rss: Array) -> Array:
    """Return √(RSS/(n − p) · [(X′X)⁻¹]ⱼⱼ), the value in brackets in the 2017 paper's Table 1."""
    basis = get_unweighted_basis(data)
    _, column_count, row_count = basis.q.shape
    diagonal = data.get_or_compute("diagonal", lambda: np.vecdot(basis.r_inverse, basis.r_inverse))
    return np.sqrt(rss[:, None] / (row_count - column_count) * diagonal)
