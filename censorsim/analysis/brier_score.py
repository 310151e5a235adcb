"""The Brier score and the calibration of held-out survival probabilities, under right censoring.

Times are on the scale of z.
"""

from typing import NamedTuple

import numpy as np

from censorsim.analysis.response_columns import get_row_weights
from censorsim.analysis.survival_curves import estimate_plotted_curve
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.estimators.survival_curve import compute_survival_curve

UNSCORED_KINDS = frozenset(
    {ResponseKind.LEFT_CENSORED, ResponseKind.INTERVAL_CENSORED, ResponseKind.DELAYED_ENTRY}
)
ROWS_PER_GROUP, MIN_GROUP_COUNT, MAX_GROUP_COUNT = 50, 2, 10


class HeldOutSurvival(NamedTuple):
    """Cross-validated predictions, with one record for each row in each fold that holds it."""

    rows: Array  # The index of each record's row.
    weights: Array  # The part of the row's weight that is in the fold.
    survival: Array  # (record, time)


class CalibrationGroups(NamedTuple):
    """The risk of an event by one time, in groups of ascending predicted risk."""

    predicted: Array  # The group's mean.
    observed: Array  # 1 − Kaplan–Meier, or NaN if the group's follow-up ends before the time.
    limits: Array  # The 95% limits of `observed`, as (2, group), or NaN without valid ones.


def select_scored_times(response: Response, times: Array) -> Array:
    """Return the ascending `times` that have a Brier score: those before the largest z."""
    return times[:0] if response.kinds & UNSCORED_KINDS else times[times < response.z.max()]


def evaluate_steps(step_times: Array, values: Array, times: Array) -> Array:
    """Evaluate at `times` the right-continuous curve that is 1 before the first of `step_times`."""
    return np.append(1.0, values)[step_times.searchsorted(times, side="right")]


def predict_kaplan_meier(response: Response, folds: Array, times: Array) -> HeldOutSurvival:
    """Predict each of `folds`, which are weights as (fold, row), by the curve of the others."""
    curves = []
    for weights in get_row_weights(response) - folds:
        z, event = response.z[0, weights > 0], response.event[0, weights > 0]
        curve = compute_survival_curve(z, event, weights=weights[weights > 0])
        curves.append(evaluate_steps(curve.times, curve.survival, times))
    fold_indices, rows = folds.nonzero()
    return HeldOutSurvival(rows, folds[fold_indices, rows], np.array(curves)[fold_indices])


def compute_brier_scores(response: Response, held_out: HeldOutSurvival, times: Array) -> Array:
    """Return the Brier score at each of `times`, which must be before the largest z.

    An event by the time has the weight 1/G(z−), and a survivor 1/G(time). G is the Kaplan–Meier
    curve of the censoring times of all rows, in which an event precedes a tied censoring time.
    """
    z, event, weights = response.z[0], response.event[0], get_row_weights(response)
    step_times, indices = np.unique(z, return_inverse=True)
    exit_counts = np.bincount(indices, weights)
    later_counts = weights.sum() - exit_counts.cumsum()
    at_risk = later_counts + np.bincount(indices, weights * ~event)
    censoring_curve = np.cumprod(later_counts / np.maximum(at_risk, 1))
    z, event = z[held_out.rows, None], event[held_out.rows, None]
    has_survived = z > times
    last_times = np.where(has_survived, times, np.nextafter(z, -np.inf))
    probability = evaluate_steps(step_times, censoring_curve, last_times)
    losses = (has_survived | event) * (has_survived - held_out.survival) ** 2 / probability
    return np.average(losses, axis=0, weights=held_out.weights)


def compute_calibration(
    response: Response, held_out: HeldOutSurvival, index: int, time: float
) -> CalibrationGroups:
    """Group the records by quantiles of their risk at `time`, the column `index` of `held_out`."""
    risk, weights = 1 - held_out.survival[:, index], held_out.weights
    group_count = np.clip(weights.sum() // ROWS_PER_GROUP, MIN_GROUP_COUNT, MAX_GROUP_COUNT)
    levels = np.arange(1, group_count) / group_count
    groups = np.quantile(risk, levels, weights=weights, method="inverted_cdf").searchsorted(risk)
    records = []
    for is_member in (groups == group for group in np.unique(groups)):
        rows = held_out.rows[is_member]
        members = Response(
            response.z[:, rows], response.event[:, rows], weights=weights[None, is_member]
        )
        curve = estimate_plotted_curve(members)
        assert curve.limits is not None
        step = max(int(curve.x.searchsorted(time, side="right")) - 1, 0)
        observed = 1 - np.append(curve.survival[step], curve.limits[::-1, step])
        if time > curve.x[-1] and observed[0] < 1:
            observed[:] = np.nan
        if response.cluster is not None:  # Greenwood's variance assumes independent rows.
            observed[1:] = np.nan
        records.append([np.average(risk[is_member], weights=weights[is_member]), *observed])
    columns = np.array(records).T
    return CalibrationGroups(columns[0], columns[1], columns[2:])
