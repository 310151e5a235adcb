"""The models `kernel` and `local_linear`: bandwidth selection, and fits to a batch of data sets.

The size of a system depends on its bandwidths, so the replicates are fitted one at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from censorsim import limits
from censorsim.components.estimator import Estimator
from censorsim.components.models import BandwidthSettings
from censorsim.data.arrays import Array, drop_term_axis
from censorsim.data.fit import Fit, Fitter, Operator
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context
from censorsim.estimators.linear import Basis
from censorsim.estimators.smoothers.additive import (
    AdditiveDesign,
    fit_linear_smoother,
    normalize_weights,
)
from censorsim.estimators.smoothers.backfitting import Backfitting, SpeckmanFit
from censorsim.estimators.smoothers.base import Smoother, expand_tuning, get_fixed_tuning
from censorsim.estimators.smoothers.local_terms import Gaussians, compute_kernel_diagonal
from censorsim.estimators.smoothers.matrices import BandedRows
from censorsim.estimators.smoothers.selection import RULES, Profile, TermSearch
from censorsim.kernels.smoother_rows import GAUSSIAN_WIDTH

GRID_POINTS = 16
# As proportions of the range of t. The largest gives almost a constant or a line.
INITIAL_BANDWIDTH, MAX_BANDWIDTH = 0.08, 2.0
MIN_WEIGHT = 1e-9  # Relative to the mean. The kernel sums cannot resolve a smaller positive one.
MAX_PROFILE_ROWS = 1 << 12  # Candidates × rows that are evaluated together, within the CPU cache.
NULL_EIGENVALUE = 1e-7  # Replaces the zero eigenvalues of I − S in its determinant.


def compute_log_determinant(gaussians: BandedRows, local: BandedRows, weights: Array) -> float:
    """Return log det⁺(I − S) up to a constant, from the banded I − Φ′WL of one bandwidth."""
    matrix, width = -gaussians.compute_cross_products(local, weights)[0], GAUSSIAN_WIDTH
    columns = np.arange(len(matrix))
    matrix[columns, columns] += 1 + NULL_EIGENVALUE
    diagonals = matrix[(columns + np.arange(-2 * width, width + 1)[:, None]) % len(matrix), columns]
    return float(np.log(np.abs(lapack.dgbtrf(diagonals, width, width)[0][2 * width])).sum())


def evaluate_bandwidths(
    t: Array, weights: Array, response: Array, degree: int, bandwidths: Array, is_reml: bool
) -> Array:
    """Return the `fits` of `find_minima`, as (value, bandwidth), for one term's smoother alone."""
    points = Gaussians.from_points(t, bandwidths)
    gaussians = points.rows
    vectors = np.broadcast_to([weights, weights * response], (len(bandwidths), 2, len(t)))
    sums = gaussians.project(vectors.copy())
    local = points.build_local_rows(sums[:, 0], degree)
    residual = response - local.multiply(sums[:, 1])
    traces = compute_kernel_diagonal(local, gaussians) @ weights
    log_determinant = compute_log_determinant(gaussians, local, weights[None]) if is_reml else 0.0
    rss, penalised_rss = residual**2 @ weights, residual @ (weights * response)
    return np.array(np.broadcast_arrays(traces, rss, penalised_rss, -log_determinant))


def is_wide_enough(design: AdditiveDesign, tuning: Array) -> Array:
    """Return whether each bandwidth is within the limit, as (replicate, term)."""
    counts = design.scaling.t_range[:, :, 0] / tuning
    return (counts > 0) & (counts <= limits.MAX_BANDWIDTHS_PER_RANGE * (1 + 1e-9))


@dataclass(frozen=True)
class LocalModel:
    """A local polynomial model of one data set, whose arrays have a replicate axis of length 1."""

    design: AdditiveDesign
    weights: Array
    event: Array  # (row,): the rows that bound the curve from above.
    degree: int

    @classmethod
    def from_replicate(
        cls, data: Sample, index: int, weights: Array, degree: int, uses_events: bool = True
    ) -> "LocalModel":
        """Return the model of the replicate at `index`, for its `weights` as (row,)."""
        design = data.get_or_compute(
            ("additive design", index), lambda: AdditiveDesign.from_sample(data.take([index]))
        )
        bounded = np.maximum(weights, MIN_WEIGHT * weights.mean()) * (weights > 0)
        return cls(design, bounded[None], data.event[index] | (not uses_events), degree)

    def can_fit(self, tuning: Array) -> bool:
        """Return whether the weights are finite, and `tuning`, as (term,), is within the limit."""
        return bool(np.isfinite(self.weights).all() and is_wide_enough(self.design, tuning).all())

    def factorize(self, tuning: Array) -> SpeckmanFit:
        """Return the fit for bandwidths in the units of t, as (term,)."""
        bandwidths = tuning / self.design.scaling.t_range[0, :, 0]
        smoother = Backfitting(self.design.t, self.weights, self.event, bandwidths, self.degree)
        return SpeckmanFit(self.design, smoother, tuning[None].copy())

    def build_profile(self, response: Array, _: Array, logarithms: Array, term: int) -> Profile:
        """Do the work of `TermSearch.build_profile`, on the term's partial residuals.

        The slopes and the other terms stay at their current fit, and their degrees of freedom add.
        """
        fit = self.factorize(np.exp(logarithms[0]) * self.design.scaling.t_range[0, :, 0])
        (coef, fitted), smoother = fit.solve(response), fit.smoother
        term_values = smoother.rows[term].multiply(coef[:, smoother.blocks[term]])
        is_used = self.weights[0] > 0
        rows = self.design.t[0, term], self.weights[0], (response - fitted + term_values)[0]
        t, weights, partial_residual = (values[is_used] for values in rows)
        other_df = fit.x.shape[1] + np.delete(fit.term_dfs[0], term).sum()
        partial_residual -= np.average(partial_residual, weights=weights)
        evaluate = partial(evaluate_bandwidths, t, weights, partial_residual, self.degree)

        def compute_fits(candidates: Array, is_reml: bool) -> Array:
            bandwidths = np.exp(candidates[0])
            step = 1 if is_reml else max(MAX_PROFILE_ROWS // len(t), 1)
            groups = np.split(bandwidths, range(step, len(bandwidths), step))
            fits = np.hstack([evaluate(group, is_reml) for group in groups])
            fits[0] += other_df
            return fits[:, None]

        return compute_fits

    def select_bandwidths(
        self, rule: str, response: Array, imputed_variance: float, previous: Array | None = None
    ) -> Array:
        """Return each term's bandwidth by `rule`, in the units of t, for `response` as (row,)."""
        design, t_range = self.design, self.design.scaling.t_range[0, :, 0]
        counts = np.minimum(2 * design.distinct_counts, limits.MAX_BANDWIDTHS_PER_RANGE)
        bounds = np.log([np.full(counts.shape, MAX_BANDWIDTH), 1 / counts])
        is_warm = previous is not None and np.isfinite(previous).all()
        start = previous / t_range if is_warm else np.full(len(t_range), INITIAL_BANDWIDTH)
        search = TermSearch(
            partial(self.build_profile, response[None]),
            bounds,
            GRID_POINTS,
            design.count_independent_rows(np.zeros(1, int), self.weights, response[None]),
            1 + design.covariates.shape[1] + self.degree * len(t_range),
            np.array([imputed_variance]),
        )
        return np.exp(search.run(RULES[rule], RULES["auto"], np.log(start)[None])[0]) * t_range


@dataclass(frozen=True)
class LocalConstantBand:
    """Computes the band of a Nadaraya–Watson fit on demand.

    That curve has a further bias near the ends, where t is uneven, and beside a correlated term. A
    local linear fit has none of it. So the SE combines that fit's SE with its distance from `fit`.
    """

    model: LocalModel
    fit: SpeckmanFit
    response: Array

    def __call__(self, new_t: Array | None = None) -> Array:
        linear = replace(self.model, degree=1).factorize(self.fit.tuning[0])
        band = fit_linear_smoother(self.model.design, linear, self.response).band
        assert band
        values = []
        for smoother in (self.fit, linear):
            coef = smoother.solve(self.response)[0][:, None]
            curves = [
                curve.get_rows(term, new_t).multiply(np.vecdot(curve.coef_map, coef))
                for term, curve in enumerate(smoother.curves)
            ]
            values.append(drop_term_axis(np.stack(curves, axis=1)))
        return np.hypot(band(new_t), values[0] - values[1])


def stack_replicates(values: dict[int, Array], shape: tuple[int, ...]) -> Array:
    """Return an array of `shape` that holds `values` by replicate index, and otherwise NaN."""
    result = np.full(shape, np.nan)
    for index, value in values.items():
        result[index] = value[0]
    return result


@dataclass(frozen=True)
class StackedPredictor:
    """A picklable predictor for a batch, from the predictors of single replicates by index."""

    predictors: dict[int, Callable[[Points], Array]]

    def __call__(self, points: Points) -> Array:
        assert points.t is not None
        values = {
            index: predict(Points(points.x[index, None], points.t[index, None]))
            for index, predict in self.predictors.items()
        }
        return stack_replicates(values, points.x.shape[::2])


@dataclass(frozen=True)
class StackedBand:
    """The band of a batch whose t has `shape`, from the bands of single replicates by index."""

    bands: dict[int, Callable[[Array | None], Array]]
    shape: tuple[int, ...]

    def __call__(self, new_t: Array | None = None) -> Array:
        values = {
            index: band(None if new_t is None else new_t[index, None])
            for index, band in self.bands.items()
        }
        return stack_replicates(values, self.shape if new_t is None else new_t.shape)


def stack_fits(fits: dict[int, Fit], data: Sample) -> Fit:
    """Return the fit of a batch, from the fits of single replicates by index."""
    assert data.t is not None
    (count, row_count), slope_count = data.z.shape, len(data.columns) - data.has_intercept

    def stack(get_value: Callable, *shape: int) -> Array:
        return stack_replicates({k: get_value(fit) for k, fit in fits.items()}, (count, *shape))

    tuning, df = stack(lambda fit: fit.tuning, *data.t.shape[1:-1]), stack(lambda fit: fit.df)
    return Fit(
        prediction=Prediction(stack(lambda fit: fit.fitted, row_count)),
        predict=StackedPredictor({k: fit.predict for k, fit in fits.items() if fit.predict}),
        coef=stack(lambda fit: fit.coef, slope_count),
        f=stack(lambda fit: fit.f, *data.t.shape[1:]),
        extras={"smoothing": tuning, "df": df},
        df=df,
        tuning=tuning,
        band=StackedBand({k: fit.band for k, fit in fits.items() if fit.band}, data.t.shape),
        operator=Operator(
            np.tile(np.eye(slope_count), (count, 1, 1)),
            stack(lambda fit: fit.operator.basis_vectors, slope_count, row_count),
            np.ones((1, row_count)),
            stack(lambda fit: fit.operator.one_minus_leverage, row_count),
        ),
    )


def prepare_local_polynomial(
    degree: int, estimator: Estimator, data: Sample, weights: Array | None, context: Context
) -> Fitter:
    """Check the data, and return a function that fits a response."""
    settings, w = estimator.model_settings, normalize_weights(data, weights)
    design, fixed_tuning = AdditiveDesign.from_sample(data), get_fixed_tuning(settings, data)
    indices = np.flatnonzero(~design.factorize_columns(data, w, context).is_collinear()).tolist()
    if fixed_tuning is not None:
        limit = f"1/{limits.MAX_BANDWIDTHS_PER_RANGE}"
        for name, is_wide in zip(
            data.smooth_names, is_wide_enough(design, fixed_tuning).T, strict=True
        ):
            failure = Failure(f"the bandwidth is under {limit} of the range of {name}")
            context.record_failure(~is_wide, failure)
    uses_events = not estimator.correction or estimator.correction.needs_events
    models = {k: LocalModel.from_replicate(data, k, w[k], degree, uses_events) for k in indices}
    factorizations: dict[int, SpeckmanFit] = {}  # Of the last fit.

    def fit(
        response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        fits, tunings = {}, fixed_tuning if tuning is None else expand_tuning(tuning)
        for index, model in models.items():
            if tunings is None:
                variance = 0.0 if imputed_variance is None else imputed_variance[index]
                bandwidths = model.select_bandwidths(settings.smoothing, response[index], variance)
            elif not model.can_fit(bandwidths := tunings[index]):
                continue
            if index not in factorizations or (factorizations[index].tuning != bandwidths).any():
                factorizations[index] = model.factorize(bandwidths)
            smoother, values = factorizations[index], response[index, None].copy()
            fits[index] = fit_linear_smoother(model.design, smoother, values)
            if not degree:
                fits[index].band = LocalConstantBand(model, smoother, values)
        return stack_fits(fits, data)

    return fit


class LocalSmoother(Smoother):
    """The `Smoother` of a local polynomial. Its "penalty" is the bandwidth."""

    def __init__(self, degree: int, settings: BandwidthSettings, data: Sample) -> None:
        design, tuning = AdditiveDesign.from_sample(data), get_fixed_tuning(settings, data)
        self.data, self.degree, self.rule = data, degree, settings.smoothing
        self.collinear = Basis.from_columns(design.columns).is_collinear()
        self.selects_penalty, self.ones = tuning is None, np.ones(data.z.shape[1])
        initial = INITIAL_BANDWIDTH * design.scaling.t_range[:, :, 0] if tuning is None else tuning
        self.initial_penalty = drop_term_axis(initial)

    def factorize(self, index: int, weights: Array, tuning: Array) -> SpeckmanFit | None:
        """Return the fit of the replicate at `index`, or None if it has none."""
        model = LocalModel.from_replicate(self.data, index, weights, self.degree)
        can_fit = not self.collinear[index] and model.can_fit(tuning)
        return model.factorize(tuning) if can_fit else None

    def smooth(
        self, indices: Array, weights: Array, penalty: Array, *responses: Array
    ) -> list[Array]:
        results = np.full((len(responses), *weights.shape), np.nan)
        for k, tuning in enumerate(expand_tuning(penalty)):
            if fit := self.factorize(int(indices[k]), weights[k], tuning):
                results[:, k] = [fit.solve(response[k, None])[1][0] for response in responses]
        return list(results)

    def compute_df(self, indices: Array, penalty: Array) -> Array:
        pairs = zip(indices.tolist(), expand_tuning(penalty), strict=True)
        fits = (self.factorize(index, self.ones, tuning) for index, tuning in pairs)
        return np.array([fit.leverage.sum() if fit else np.nan for fit in fits])

    def select_penalty(
        self, indices: Array, response: Array, imputed_variance: Array, previous_penalty: Array
    ) -> Array:
        assert isinstance(self.rule, str)
        result = expand_tuning(previous_penalty).copy()
        for k, index in enumerate(indices.tolist()):
            model = LocalModel.from_replicate(self.data, index, self.ones, self.degree)
            result[k] = model.select_bandwidths(
                self.rule, response[k], imputed_variance[k], result[k]
            )
        return drop_term_axis(result)


prepare_kernel, prepare_local_linear = (partial(prepare_local_polynomial, d) for d in (0, 1))
create_kernel_smoother, create_local_linear_smoother = (partial(LocalSmoother, d) for d in (0, 1))
