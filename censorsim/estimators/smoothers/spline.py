"""The partially linear model Xβ + f(t), with f the exact cubic smoothing spline (2022, eq. 2.9).

It minimises Σ w(y − Xβ − f)² + λ∫f″², for t scaled to [0, 1] and weights with mean 1. The Kalman
filter whitens [1, t, X], which leaves an ordinary weighted regression on the innovations. With
several smooth terms there is no such filter, and `penalised.py` fits the model.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.models import SplineSettings
from censorsim.data.arrays import Array, take_replicates
from censorsim.data.fit import Fit, Fitter, Operator
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.estimators.context import Context
from censorsim.estimators.kaplan_meier import compute_sort_order
from censorsim.estimators.linear import COLLINEAR, Basis, combine_columns
from censorsim.estimators.smoothers.additive import normalize_weights
from censorsim.estimators.smoothers.band import Band
from censorsim.estimators.smoothers.base import Smoother
from censorsim.estimators.smoothers.kalman_filter import KalmanFilter, SmoothedBasis
from censorsim.estimators.smoothers.penalised import PenalisedSmoother, prepare_penalised
from censorsim.estimators.smoothers.selection import RULES
from censorsim.kernels import kalman, penalty_search
from censorsim.kernels.jit import allocate_aligned
from censorsim.kernels.simd import LANES
from censorsim.kernels.smoothing_criteria import SelectionRule

TIE_TOLERANCE = 1e-14  # Values of t this close, relative to the largest magnitude, are tied.
INITIAL_PENALTY_PER_ROW = 1e-5  # It gives about seven degrees of freedom.
STRIP_ROWS = 28  # The search's innovations of this many rows stay in the CPU cache.
# The search caches its Gram matrices from this number of columns on, within these limits.
MIN_CACHED_COLUMNS, MAX_CACHED_PASSES, MAX_CACHE_BYTES = 8, 8, 1 << 27


def allocate_search_scratch(row_count: int, column_count: int) -> tuple[Array, ...]:
    """Return the rows that `select_penalties` works in, and the arrays of `SearchScratch`."""
    return (
        np.empty((row_count, column_count + 2)),
        allocate_aligned(6, LANES),
        allocate_aligned(column_count, 4, LANES),
        allocate_aligned(column_count, STRIP_ROWS, 2, LANES),
        allocate_aligned(2, STRIP_ROWS, 2, LANES),
        allocate_aligned(STRIP_ROWS, LANES),
        allocate_aligned(column_count, column_count, 2, LANES),
        allocate_aligned(penalty_search.MAX_GRID_POINTS),
    )


def allocate_gram_cache(linear_basis: Basis) -> Array:
    """Return an empty `gram_cache` for `select_penalties`, with no passes if it would not help."""
    count, column_count = len(linear_basis.q), linear_basis.q.shape[1] + 1
    shape = column_count, column_count, 2, LANES
    pass_count = min(MAX_CACHE_BYTES // (8 * max(count, 1) * math.prod(shape)), MAX_CACHED_PASSES)
    return np.zeros((count, pass_count if column_count >= MIN_CACHED_COLUMNS else 0, *shape))


@dataclass(frozen=True)
class SplinePredictor:
    """A picklable predictor, which is cubic between the knots and linear outside them."""

    knots: tuple[Array, Array, Array, Array]  # The scaled t, its order, and f and f′ there.
    t_min: Array
    t_range: Array
    coef: Array
    has_intercept: bool

    def __call__(self, points: Points) -> Array:
        assert points.t is not None
        t, f = np.ascontiguousarray(points.t - self.t_min) / self.t_range, np.empty(points.t.shape)
        kalman.interpolate(*self.knots, t, f)
        return f + combine_columns(self.coef, points.drop_intercept(self.has_intercept).x)


class SplineDesign(NamedTuple):
    """A sample's covariates, scaled and ordered for the spline."""

    t: Array  # Scaled to [0, 1], as (t − t_min)/t_range.
    t_min: Array
    t_range: Array
    order: Array
    columns: Array  # The unpenalised columns: 1, t and X.

    @classmethod
    def from_sample(cls, data: Sample) -> "SplineDesign":
        """Return the sample's design, which is cached on it."""

        def build() -> SplineDesign:
            assert data.t is not None
            t_min = data.t.min(axis=1, keepdims=True)
            t_range = np.ptp(data.t, axis=1, keepdims=True)
            t, x = (data.t - t_min) / t_range, data.build_inputs(Points(data.x, None))
            columns = np.empty((len(t), x.shape[1] + 2, t.shape[1]))
            columns[:, 0], columns[:, 1], columns[:, 2:] = 1.0, t, x
            return cls(t, t_min, t_range, compute_sort_order(t), columns)

        return data.get_or_compute("spline", build)

    def select_penalty(
        self,
        rule: SelectionRule,
        weights: Array,
        linear_basis: Basis,
        linear_residual: Array,
        imputed_variance: Array,
        previous_penalty: Array,
        gram_cache: Array,
    ) -> Array:
        """Return λ by `rule`, for the residuals of the least squares fit on `columns`.

        The search starts near `previous_penalty` where that is not NaN. Searches with the same
        `weights` and `linear_basis` may share a `gram_cache`.
        """
        magnitude = np.maximum(-self.t_min, self.t_min + self.t_range)
        tolerance = TIE_TOLERANCE * (magnitude / self.t_range)[:, 0]
        scratch = allocate_search_scratch(linear_residual.shape[1], linear_basis.q.shape[1] + 1)
        penalty = previous_penalty.copy()
        rows = self.t, tolerance, weights, self.order, linear_basis.q, linear_residual
        penalty_search.select_penalties(
            *rows, imputed_variance, rule, RULES["auto"], scratch, gram_cache, penalty
        )
        return penalty


class SplineFactorization(NamedTuple):
    """The parts of a fit that depend on λ but not on the response."""

    penalty: Array
    kalman_filter: KalmanFilter
    whitened: Basis
    smoothed: SmoothedBasis
    r_inverse: Array  # The smoothed columns are [1, t, X] times this matrix.
    one_minus_leverage: Array
    df: Array
    operator: Operator

    @classmethod
    def from_design(
        cls, design: SplineDesign, linear_basis: Basis, penalty: Array
    ) -> "SplineFactorization":
        """Filter and smooth `linear_basis`, which holds the weights, at each replicate's λ."""
        w = linear_basis.weights
        kalman_filter = KalmanFilter.from_rows(design.t, w, design.order, penalty)
        whitened = kalman_filter.factorize_whitened(linear_basis.q)
        smoothed, matrix, diagonal = kalman_filter.smooth_basis(whitened)
        one_minus_leverage = np.divide(diagonal, w, out=np.ones(w.shape), where=w > 0)
        # The first two columns are 1 and t.
        beta_map = linear_basis.r_inverse[:, 2:, 2:].copy(), matrix[:, 2:].copy()
        return cls(
            penalty.copy(),
            kalman_filter,
            whitened,
            smoothed,
            linear_basis.r_inverse @ whitened.r_inverse,
            one_minus_leverage,
            (1.0 - one_minus_leverage).sum(axis=1),
            Operator(*beta_map, np.ones((1, w.shape[1])), one_minus_leverage),
        )


def prepare_spline(
    estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Factorise the unpenalised columns, and return a function that fits a response."""
    if len(data.smooth_names) > 1:
        return prepare_penalised(estimator, data, weights, context)
    rule, design = estimator.model_settings.smoothing, SplineDesign.from_sample(data)
    t, t_min, t_range, order, columns = design
    w = normalize_weights(data, weights)
    x, linear_basis = columns[:, 2:], Basis.from_columns(columns, w)
    context.record_failure(linear_basis.is_collinear(), COLLINEAR)
    gram_cache = allocate_gram_cache(linear_basis)
    factorization: SplineFactorization | None = None  # Of the last fit.

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        nonlocal factorization
        # Only the linear fit's residuals are filtered, so a large offset loses no precision.
        coef, linear_residual = linear_basis.solve(response)
        if tuning is not None or not isinstance(rule, str):
            penalty = np.full(len(t), rule) if tuning is None else tuning
        else:
            if imputed_variance is None:
                imputed_variance = np.zeros(len(t))
            no_penalty = np.full(len(t), np.nan)
            penalty = design.select_penalty(
                RULES[rule],
                w,
                linear_basis,
                linear_residual,
                imputed_variance,
                no_penalty,
                gram_cache,
            )
        if not (factorization and np.array_equal(penalty, factorization.penalty, equal_nan=True)):
            factorization = SplineFactorization.from_design(design, linear_basis, penalty)
        _, kalman_filter, whitened, smoothed, r_inverse, one_minus_leverage, df, operator = (
            factorization
        )
        innovations = kalman_filter.filter_forward(linear_residual[:, None])[0][:, 0]
        basis_coef = whitened.solve(innovations)[0]
        coef += np.vecdot(linear_basis.r_inverse, basis_coef[:, None])
        partial_residual = linear_residual - combine_columns(basis_coef, linear_basis.q)
        level, slope = kalman_filter.smooth(partial_residual)
        f, slope = level + coef[:, :1] + coef[:, 1:2] * t, slope + coef[:, 1:2]
        residual, beta = partial_residual - level, coef[:, 2:]
        knots = t, order, f, slope
        return Fit(
            prediction=Prediction(response - partial_residual + level),
            predict=SplinePredictor(knots, t_min, t_range, beta, data.has_intercept),
            coef=beta,
            f=f,
            extras={"smoothing": penalty, "df": df},
            df=df,
            tuning=penalty,
            band=Band(t, x, w, penalty, residual, one_minus_leverage, smoothed, r_inverse),
            operator=operator,
        )

    return fit


class SplineSmoother(Smoother):
    """The `Smoother` of the cubic smoothing spline."""

    def __init__(self, settings: SplineSettings, data: Sample) -> None:
        self.design, rule = SplineDesign.from_sample(data), settings.smoothing
        self.rule = RULES[rule] if isinstance(rule, str) else None
        self.linear_basis = Basis.from_columns(self.design.columns)
        self.selects_penalty = self.rule is not None
        default = INITIAL_PENALTY_PER_ROW * data.z.shape[1]
        self.initial_penalty = default if self.selects_penalty else np.asarray(rule)

    def build_filter(
        self, indices: Array, weights: Array, penalty: Array
    ) -> tuple[KalmanFilter, Basis]:
        """Return the filter of the replicates at `indices`, and their whitened linear basis."""
        arrays = self.design.t, self.design.order, self.linear_basis.q
        t, order, q = (take_replicates(array, indices) for array in arrays)
        kalman_filter = KalmanFilter.from_rows(t, weights, order, penalty)
        return kalman_filter, kalman_filter.factorize_whitened(q)

    def smooth(
        self, indices: Array, weights: Array, penalty: Array, *responses: Array
    ) -> list[Array]:
        kalman_filter, whitened = self.build_filter(indices, weights, penalty)
        innovations = kalman_filter.filter_forward(np.stack(responses, axis=1))[0]
        for j in range(len(responses)):
            innovations[:, j] = whitened.solve(np.ascontiguousarray(innovations[:, j]))[1]
        corrections = kalman_filter.smooth_backward(innovations)[1]
        return [y - innovations[:, j] + corrections[:, j] for j, y in enumerate(responses)]

    def compute_df(self, indices: Array, penalty: Array) -> Array:
        weights = np.ones((len(indices), self.design.t.shape[1]))
        kalman_filter, whitened = self.build_filter(indices, weights, penalty)
        return (1.0 - kalman_filter.smooth_basis(whitened)[2]).sum(axis=1)

    def select_penalty(
        self, indices: Array, response: Array, imputed_variance: Array, previous_penalty: Array
    ) -> Array:
        assert self.rule
        design = SplineDesign(*(take_replicates(array, indices) for array in self.design))
        full = self.linear_basis
        basis = Basis(take_replicates(full.q, indices), full.weights, full.r_inverse[indices])
        weights, residual = np.ones(response.shape), basis.solve(response)[1]
        cache = allocate_gram_cache(basis)
        return design.select_penalty(
            self.rule, weights, basis, residual, imputed_variance, previous_penalty, cache
        )


def create_spline_smoother(settings: SplineSettings, data: Sample) -> Smoother:
    """Return the `Smoother` for the sample's number of smooth terms."""
    return (PenalisedSmoother if len(data.smooth_names) > 1 else SplineSmoother)(settings, data)
