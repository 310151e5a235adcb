"""The scores of single fits against the observed response and against the simulated truth."""

from typing import NamedTuple

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import PredictionKind, ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.linear import compute_ols_se
from censorsim.estimators.sums_of_squares import compute_centred_squares, compute_squared_distance
from censorsim.metrics.curves import compute_curve_scores
from censorsim.storage.columns import Columns


class SimulatedTruth(NamedTuple):
    """What a simulation knows about a batch. Each array but `f` is (replicate, row)."""

    mean: Array  # E[y | x, t]
    f: Array | None  # The true curves in the shape of t, if the fitted ones can be compared.
    test_y: Array | None  # The uncensored response of the test rows.
    risk: Array | None = None  # Xβ + f, if hazards are proportional.


def compute_observed_scores(data: Sample, fitted: Array) -> dict[str, Array]:
    """Return the papers' MSE and R² of `fitted` against the observed z, unweighted on all rows."""
    rss = compute_squared_distance(fitted, data.z)
    tss = data.get_or_compute("tss", lambda: compute_centred_squares(data.z))
    return {"fit_mse": rss / data.z.shape[1], "fit_r2": 1 - rss / tss}


def compute_test_scores(truth: SimulatedTruth, fit: Fit) -> Columns:
    """Return the scores of the predicted mean on the test rows, if there is one."""
    prediction = fit.predictions.get("test")
    if prediction is None or prediction.mean is None or truth.test_y is None:
        return {}
    squared_error = compute_squared_distance(prediction.mean, truth.test_y)
    return {
        "test_mse": squared_error / truth.test_y.shape[1],
        "test_r2": 1 - squared_error / compute_centred_squares(truth.test_y),
    }


def compute_mean_scores(
    estimator: Estimator, data: Sample, truth: SimulatedTruth, fit: Fit
) -> Columns:
    """Return the scores of the predicted mean, at the fitted rows and on test rows."""
    # An interval's z is only an imputed midpoint, so no score compares a fit with it.
    has_z = data.response.kind != ResponseKind.INTERVAL_CENSORED
    row_count, columns = data.z.shape[1], compute_observed_scores(data, fit.fitted) if has_z else {}
    columns["true_mse"] = compute_squared_distance(fit.fitted, truth.mean) / row_count
    columns |= compute_test_scores(truth, fit)
    if estimator.model.has_ols_se and has_z:
        columns["ols_se"] = compute_ols_se(data, row_count * columns["fit_mse"])
    return columns


def compute_risk_scores(
    estimator: Estimator, data: Sample, truth: SimulatedTruth, fit: Fit
) -> Columns:
    """Return the MSE of the centred risk score. With strata, it has no single level to centre."""
    if truth.risk is None or fit.prediction.risk is None or estimator.strata:
        return {}
    return {"true_mse": (fit.prediction.risk - truth.risk).var(axis=1)}


SCORERS = {PredictionKind.MEAN: compute_mean_scores, PredictionKind.RISK: compute_risk_scores}


def compute_scores(estimator: Estimator, data: Sample, truth: SimulatedTruth, fit: Fit) -> Columns:
    """Return the scores for each kind of prediction that the fit gives, and for its curves."""
    if estimator.model.needs_design:  # It predicts only the test rows.
        return compute_test_scores(truth, fit)
    columns: Columns = {}
    for kind, scorer in SCORERS.items():
        if fit.prediction.has(kind):
            columns |= scorer(estimator, data, truth, fit)
    if truth.f is not None:
        columns |= compute_curve_scores(data, fit, truth.f, truth.mean, estimator.confidence)
    return columns
