"""The nonparametric survival curve that a figure shows, for each kind of response."""

from typing import NamedTuple

import numpy as np

from censorsim.analysis.response_columns import get_row_weights
from censorsim.analysis.turnbull import estimate_turnbull_curve
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.estimators.survival_curve import compute_survival_curve
from censorsim.metrics.statistics import Z

KAPLAN_MEIER, TURNBULL = "Kaplan–Meier", "Turnbull"


class PlottedCurve(NamedTuple):
    """A survival curve. A Kaplan–Meier curve is a step function, and Turnbull's a polyline.

    Attributes:
        method: `KAPLAN_MEIER` or `TURNBULL`.
        x: The values, ascending.
        survival: The estimate at each value, and for a step function up to the next.
        limits: The pointwise 95% limits, as (2, value), or None if there are no valid ones.
        has_censoring: Whether a row is censored at each value.
        start: The value that the curve is conditional on exceeding, or minus infinity.
    """

    method: str
    x: Array
    survival: Array
    limits: Array | None
    has_censoring: Array
    start: float = -np.inf


def estimate_plotted_curve(response: Response) -> PlottedCurve:
    """Return the curve of a one-replicate `response`. Greenwood's limits need independent rows."""
    weights = get_row_weights(response).astype(float)
    if response.kind == ResponseKind.INTERVAL_CENSORED:
        lower, upper = response.get_bounds()
        x, survival = estimate_turnbull_curve(lower[0], upper[0], weights)
        return PlottedCurve(TURNBULL, x, survival, None, np.zeros(len(x), bool))
    is_left = response.kind == ResponseKind.LEFT_CENSORED
    z, event = -response.z[0] if is_left else response.z[0], response.event[0]
    entry = None if response.entry is None else response.entry[0]
    curve = compute_survival_curve(z, event, entry, weights)
    x, survival, at_risk = curve.times, curve.survival, curve.at_risk
    with np.errstate(all="ignore"):  # Greenwood's variance, on the scale of log(−log S).
        variance = np.cumsum(curve.event_counts / (at_risk * (at_risk - curve.event_counts)))
        half_width = Z * np.sqrt(variance) / np.log(survival)
        values = survival ** np.exp([np.zeros(len(x)), -half_width, half_width])
    has_censoring = np.zeros(len(x), bool)
    has_censoring[((x[1:] + x[:-1]) / 2).searchsorted(z[curve.is_used & ~event])] = True
    if is_left:  # P(y > v) = 1 − P(−y ≥ −v), which is that curve's value before its step at −v.
        values = 1 - np.c_[np.ones(3), values][[0, 2, 1], ::-1]
        x, has_censoring = -np.append(x, x[-1])[::-1], np.append(has_censoring, False)[::-1]
    else:
        first = curve.start if np.isfinite(curve.start) else x[0]
        x, values = np.append(first, x), np.c_[np.ones(3), values]
        has_censoring = np.append(False, has_censoring)
    limits = values[1:] if response.cluster is None else None
    return PlottedCurve(KAPLAN_MEIER, x, values[0], limits, has_censoring, curve.start)


def count_at_risk(response: Response, time: float) -> int:
    """Return the total weight of the right-censored rows with entry < `time` ≤ z.

    At the first entry time, the rows that enter then are counted too.
    """
    is_at_risk = response.z >= time
    if response.entry is not None:
        is_at_risk &= (response.entry < time) | (response.entry == min(time, response.entry.min()))
    return int(get_row_weights(response) @ is_at_risk[0])
