"""The scores of risk scores and survival functions against uncensored test rows.

Each array has the replicates first and the rows second. A score that is undefined is NaN.
"""

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.prediction import Prediction
from censorsim.metrics.concordance import count_concordant_pairs
from censorsim.storage.columns import Columns

TIME_COUNT = 51  # Equally spaced from 0 to the horizon, for the trapezoid rule.
MIN_PROBABILITY = 1e-6  # A step curve can predict 0 or 1, whose logit is infinite.
MAX_EVALUATIONS, NEWTON_TOLERANCE = 200, 1e-7


def build_time_grid(horizon: float) -> Array:
    """Return the times, on the scale of T, at which survival functions are scored."""
    return np.linspace(0, horizon, TIME_COUNT)


def compute_risk_concordance(y: Array, risk: Array) -> Array:
    """Return the proportion of pairs with different `y` whose earlier row has the higher risk."""
    concordant, comparable = count_concordant_pairs(y, -risk)
    return concordant / comparable


def average_squared_difference(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the mean over the rows of (a − b)², averaged over the time grid and at its end."""
    difference = a - b
    by_time = np.einsum("rit,rit->rt", difference, difference) / difference.shape[1]
    return np.trapezoid(by_time, axis=1) / (by_time.shape[1] - 1), by_time[:, -1]


def compute_newton_step(x: Array, residual: Array, weights: Array) -> Array:
    """Return Newton's step in a logistic regression's intercept and slope, as (replicate, 2)."""
    total = weights.sum(axis=1)
    mean = np.vecdot(weights, x) / total
    centred = x - mean[:, None]
    slope = np.vecdot(residual, centred) / np.vecdot(weights * centred, centred)
    return np.column_stack([residual.sum(axis=1) / total - mean * slope, slope])


def compute_calibration_slope(has_event: Array, probability: Array) -> Array:
    """Return the slope of the logistic regression of `has_event` on the logit of `probability`.

    It is NaN if the likelihood has no maximum, as when the predictions are all equal.
    """
    probability = probability.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    logit = np.log(probability / (1 - probability))
    centre, sd = logit.mean(axis=1, keepdims=True), logit.std(axis=1, keepdims=True)
    x, slopes = (logit - centre) / sd, np.full(len(logit), np.nan)
    indices = np.flatnonzero(sd[:, 0] > NEWTON_TOLERANCE)
    coef = np.zeros((len(x), 2))
    steps, losses = np.zeros(coef.shape), np.full(len(coef), np.inf)
    for _ in range(MAX_EVALUATIONS):
        if not len(indices):
            break
        values, outcomes, trial = x[indices], has_event[indices], coef[indices] + steps[indices]
        fitted = 1 / (1 + np.exp(-trial[:, :1] - trial[:, 1:] * values))
        residual = outcomes - fitted
        loss = -np.log1p(-np.abs(residual)).sum(axis=1)
        is_better = loss <= losses[indices] * (1 + 1e-10)
        coef[indices[is_better]], losses[indices[is_better]] = trial[is_better], loss[is_better]
        step = compute_newton_step(values, residual, fitted * (1 - fitted))
        steps[indices] = np.where(is_better[:, None], step, steps[indices] / 2)
        length = np.abs(step).max(axis=1)
        done = indices[is_better & (length < NEWTON_TOLERANCE)]
        slopes[done] = (coef + steps)[done, 1] / sd[done, 0]
        indices = indices[~is_better | (length >= NEWTON_TOLERANCE)]
    # If the predictions separate the outcomes, the steps end only by rounding.
    lowest, highest = (
        [extreme(x, axis=1, where=rows, initial=bound) for rows in (has_event, ~has_event)]
        for extreme, bound in ((np.min, np.inf), (np.max, -np.inf))
    )
    return np.where((lowest[0] < highest[1]) & (lowest[1] < highest[0]), slopes, np.nan)


def compute_risk_deciles(has_event: Array, probability: Array) -> Array:
    """Return each decile's mean `probability` and proportion of events, as (replicate, 2, decile).

    With fewer than ten rows, each row is a group.
    """
    order = probability.argsort(axis=1, kind="stable")[:, None]
    values = np.take_along_axis(np.stack([probability, has_event], axis=1), order, axis=2)
    edges = np.unique(np.arange(11) * values.shape[2] // 10)
    return np.add.reduceat(values, edges[:-1], axis=2) / np.diff(edges)


def compute_prediction_scores(
    prediction: Prediction,
    y: Array,
    times: Array | None,
    true_survival: Array | None,
    is_ordered_by_risk: bool,
) -> Columns:
    """Return every prediction measure that `prediction` allows.

    Args:
        prediction: At the test rows. Without a risk score, minus its mean serves as one.
        y: The test rows' uncensored response.
        times: The grid of `build_time_grid` on the scale of `y`, or None without a horizon.
        true_survival: The test rows' true survival function at `times`, if it is known.
        is_ordered_by_risk: Whether the survival functions never cross, so that the risk score
            orders the rows at the horizon without the ties of a step curve.
    """
    risk, survival, columns = prediction.risk, prediction.survival, {}
    if risk is None and prediction.mean is not None:
        risk = -prediction.mean
    if risk is not None:
        columns["concordance"] = compute_risk_concordance(y, risk)
    if times is None:
        return columns
    is_alive, horizon_risk = y > times[-1], risk
    if survival is not None:
        probability = 1 - survival[:, :, -1]
        horizon_risk = risk if is_ordered_by_risk and risk is not None else probability
        brier_scores = average_squared_difference(survival, y[:, :, None] > times)
        columns["integrated_brier"], columns["brier"] = brier_scores
        columns["calibration_slope"] = compute_calibration_slope(~is_alive, probability)
        if true_survival is not None:
            columns["survival_mse"] = average_squared_difference(survival, true_survival)[0]
    if horizon_risk is not None:
        columns["auc"] = compute_risk_concordance(is_alive.astype(float), horizon_risk)
    return columns
