"""Cox's proportional hazards model, fitted by maximum partial likelihood."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array, take_replicates
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.errors import Failure
from censorsim.estimators.clusters import build_working_basis, compute_cluster_sandwich_se
from censorsim.estimators.context import Context
from censorsim.estimators.inference import bound_by_model_variance
from censorsim.estimators.linear import COLLINEAR, Basis, get_design_matrix, get_unweighted_basis
from censorsim.estimators.strata import encode_strata
from censorsim.estimators.time_order import compute_time_order, fill_absent
from censorsim.kernels import cox

COLLINEAR_AT_RISK = Failure(
    "the columns are collinear within the risk sets, as when a covariate is constant in "
    "each stratum"
)
NO_MAXIMUM = Failure(
    "the likelihood has no finite maximum, as when a group has no event or the covariates order "
    "the events perfectly"
)


class RiskOrder(NamedTuple):
    """The arguments of `kernels.risk_sets.build_risk_sets`. Each array is (replicate, row)."""

    z: Array
    ascending: Array
    event: Array
    order: Array
    ends_stratum: Array
    is_efron: bool
    entry: Array | None = None
    weights: Array | None = None

    def take(self, indices: Array) -> "RiskOrder":
        """Return the replicates at the ascending `indices`."""
        fields: list[Any] = [
            take_replicates(value, indices) if isinstance(value, np.ndarray) else value
            for value in self
        ]
        return RiskOrder(*fields)

    def get_arguments(self) -> tuple[Array, Array, Array, Array, Array, bool, Array, Array]:
        """Return the fields for a kernel, in which an absent array has no rows."""
        entry, weights = fill_absent(len(self.z), self.entry, self.weights)
        return *self[:6], entry, weights


class StandardizedColumns(NamedTuple):
    """The covariates and t, made centred, uncorrelated and of unit variance."""

    basis: Array  # (replicate, 1 + column, row): a constant and those columns, divided by √n
    transform: Array  # (replicate, column, column): maps their coefficients to the original ones
    is_collinear: Array  # (replicate,)


class PartialLikelihoodSolution(NamedTuple):
    """The maximum of the partial likelihood. A failure has NaN."""

    coef: Array  # (replicate, term)
    covariance: Array  # (replicate, term, term): the inverse information, with any penalty
    score_residuals: Array  # (replicate, term, row), if requested
    expected_events: Array  # (replicate, row): the fitted cumulative hazards, likewise
    logliks: Array  # (replicate, 2): at the start and at the maximum
    step_counts: Array  # (replicate,)


@dataclass(frozen=True)
class RiskPredictor:
    """A picklable predictor of the log hazard relative to a row whose covariates are all zero."""

    coef: Array
    has_intercept: bool

    def __call__(self, points: Points) -> Array:
        x = points.stack_columns()[:, int(self.has_intercept) :]
        return np.einsum("rj,rji->ri", self.coef, x)


def build_risk_fit(data: Sample, coef: Array, extras: dict[str, Array]) -> Fit:
    """Return the fit with the log hazard ratios `coef`, which predicts a risk score."""
    predict = RiskPredictor(coef, data.has_intercept)
    return Fit(Prediction(risk=predict(data.points)), predict, coef, extras=extras)


def order_risk_sets(data: Sample, strata: list[str], ties: str) -> RiskOrder:
    """Sort the rows by the variables `strata`, and then by time."""
    ascending, order = compute_time_order(data)
    ends_stratum = np.zeros(order.shape, bool)
    ends_stratum[:, -1] = True
    if strata:
        codes, code_count = encode_strata(data, strata)
        codes = codes.astype(np.min_scalar_type(code_count))  # Short integers get a radix sort.
        codes = np.take_along_axis(codes, order.view(np.intp), axis=1)
        by_stratum = codes.argsort(axis=1, kind="stable")
        order = np.take_along_axis(order, by_stratum, axis=1)
        codes = np.take_along_axis(codes, by_stratum, axis=1)
        ends_stratum[:, :-1] = codes[:, 1:] != codes[:, :-1]
    optional_arrays = data.response.entry, data.response.weights
    return RiskOrder(
        data.z, ascending, data.event, order, ends_stratum, ties == "efron", *optional_arrays
    )


def add_intercept(data: Sample) -> Sample:
    """Return the sample with an intercept column, which a baseline hazard always implies."""
    if data.has_intercept:
        return data
    x = np.concatenate([np.ones_like(data.z)[:, None], data.x], axis=1)
    return replace(data, columns=("intercept", *data.columns), x=x)


def standardize_columns(data: Sample) -> StandardizedColumns:
    """Return the sample's standardised covariates and t."""
    basis = get_unweighted_basis(add_intercept(data))
    transform = np.sqrt(data.z.shape[1]) * basis.r_inverse[:, 1:, 1:]
    return StandardizedColumns(basis.q, transform, basis.is_collinear())


def count_term_events(data: Sample) -> Array:
    """Return the effective number of events of each term's least-squares coefficient.

    `kernels/stabilization.py` defines that number. The result is (replicate, term).
    """
    sample, weights = add_intercept(data), data.response.weights
    if weights is None:
        basis = get_unweighted_basis(sample)
    else:
        basis = Basis.from_columns(get_design_matrix(sample), weights)
    contributions = (basis.r_inverse[:, 1:] @ basis.q) ** 2 * data.event[:, None]
    weighted = contributions if weights is None else contributions * weights[:, None]
    return weighted.sum(axis=2) ** 2 / np.vecdot(weighted, contributions)


def bound_hazard_se(
    se: Array, data: Sample, model_variance: Array, parameter_count: Array | int
) -> None:
    """Bound `se` in place by the inflated `model_variance`, for terms that rest on few events."""
    event_counts = data.get_or_compute("term event counts", lambda: count_term_events(data))
    event_counts = np.ascontiguousarray(event_counts[:, : se.shape[1]])  # Smooth terms come last.
    bound_by_model_variance(se, data, model_variance, event_counts, parameter_count)


def maximize_partial_likelihood(
    basis: Array,
    risk_order: RiskOrder,
    context: Context,
    needs_residuals: bool,
    penalty: Array | None = None,
    initial_coef: Array | None = None,
) -> PartialLikelihoodSolution:
    """Maximise each replicate's partial likelihood, and record the failures in `context`.

    Args:
        basis: The regressors, as `StandardizedColumns.basis`. The results refer to them.
        risk_order: Defines the risk sets.
        context: Its failed replicates are skipped.
        needs_residuals: Whether to compute the score residuals. Otherwise that field has no rows.
        penalty: The matrices S of a penalty β′Sβ/2. Each is replaced by the information without it.
        initial_coef: Where Newton's method starts. The default is zero.
    """
    count, size, row_count = basis[:, 1:].shape
    coef = np.zeros((count, size)) if initial_coef is None else initial_coef.copy()
    covariance, logliks = np.zeros((count, size, size)), np.zeros((count, 2))
    residuals = np.zeros((count, size, row_count if needs_residuals else 0))
    step_counts = np.where(context.get_failure_mask(), cox.DIVERGED, 0)
    expected_events = np.zeros((count, residuals.shape[2]))
    penalty = np.empty((count, 0, 0)) if penalty is None else penalty
    outputs = penalty, coef, covariance, logliks, residuals, expected_events
    cox.maximize_partial_likelihood(*risk_order.get_arguments(), basis, outputs, step_counts)
    if (has_failed := step_counts < 0).any():
        context.record_failure(step_counts == cox.SINGULAR, COLLINEAR_AT_RISK)
        context.record_failure(has_failed, NO_MAXIMUM)
        coef[has_failed] = covariance[has_failed] = logliks[has_failed] = np.nan
    return PartialLikelihoodSolution(
        coef, covariance, residuals, expected_events, logliks, step_counts.astype(float)
    )


def needs_sandwich(estimator: Estimator, data: Sample) -> bool:
    """Return whether the SEs come from the rows' influence. With clusters the default ones do."""
    is_clustered = data.response.cluster is not None and estimator.se in ("information", "adjusted")
    return is_clustered or estimator.se in ("robust", "sandwich")


def add_cox_se(
    estimator: Estimator,
    data: Sample,
    fit: Fit,
    solution: PartialLikelihoodSolution,
    transform: Array,
) -> None:
    """Set the SEs of `fit.coef` = `transform` @ `solution.coef`.

    They come from the information, or from Lin and Wei's (1989) sandwich.
    """
    bread = transform @ solution.covariance
    variance, is_robust = np.vecdot(bread, transform), estimator.se != "sandwich"
    if needs_sandwich(estimator, data):
        influence, weights = bread @ solution.score_residuals, data.response.weights
        if (cluster := data.response.cluster) is None:
            per_copy = influence if weights is None else influence / weights[:, None]
            fit.se = np.sqrt(np.vecdot(influence, per_copy))
        else:
            # The information is about that of least squares weighted by the expected events.
            sample, expected = add_intercept(data), solution.expected_events
            smooths = estimator.model.smooths
            basis = build_working_basis(sample, expected, smooths) if is_robust else None
            fit.se = compute_cluster_sandwich_se(influence, cluster, fit, basis)
    elif estimator.se in ("information", "adjusted"):
        fit.se, is_robust = np.sqrt(variance), estimator.se == "adjusted"
    if is_robust and fit.se is not None:
        bound_hazard_se(fit.se, data, variance, fit.se.shape[1] if fit.df is None else fit.df)


def fit_cox(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit Cox's model to the covariates and t."""
    risk_order = order_risk_sets(data, estimator.strata, estimator.settings["ties"])
    basis, transform, is_collinear = standardize_columns(data)
    context.record_failure(is_collinear, COLLINEAR)
    solution = maximize_partial_likelihood(
        basis, risk_order, context, needs_sandwich(estimator, data)
    )
    extras = {"loglik": solution.logliks[:, 1], "iterations": solution.step_counts}
    fit = build_risk_fit(data, np.vecdot(transform, solution.coef[:, None]), extras)
    add_cox_se(estimator, data, fit, solution, transform)
    return fit
