"""Left censoring and frequency weights for estimators that are written for right censoring."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array, gather_values
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points, Sample
from censorsim.errors import InputError

MAX_EXPANDED_ROWS = 2_000_000


@dataclass(frozen=True)
class NegatedPredictor:
    """A picklable predictor that negates another's predictions."""

    predict: Callable[[Points], Array]

    def __call__(self, points: Points) -> Array:
        return -self.predict(points)


@dataclass(frozen=True)
class RowSubsetBand:
    """A smoother's band whose training rows are restricted to `rows`, as (replicate, row)."""

    band: Callable[[Array | None], Array]
    rows: Array

    def __call__(self, new_t: Array | None = None) -> Array:
        se = self.band(new_t)
        return gather_values(se, self.rows) if new_t is None else se


def reflect_sample(data: Sample) -> Sample:
    """Return the cached right-censored sample of −y, for a left-censored sample of y."""

    def build_sample() -> Sample:
        response = replace(data.response, z=-data.z, kind=ResponseKind.RIGHT_CENSORED)
        y = None if data.y is None else -data.y
        return replace(data, response=response, y=y)

    return data.get_or_compute("reflected", build_sample)


def reflect_fit(fit: Fit) -> Fit:
    """Return the fit of y, given the fit of −y. The SEs and the band are the same."""
    return replace(
        fit,
        prediction=Prediction(-fit.fitted),
        predict=fit.predict and NegatedPredictor(fit.predict),
        coef=None if fit.coef is None else -fit.coef,
        f=None if fit.f is None else -fit.f,
        predictions={name: Prediction(-p.get_mean()) for name, p in fit.predictions.items()},
    )


def count_copies(estimator: Estimator, weights: Array) -> Array:
    """Return `weights`, as (replicate, row), as integers.

    Raises:
        InputError: If a weight is not a whole number, or the replicates' totals exceed
            `MAX_EXPANDED_ROWS` or differ.
    """
    prefix, totals = f"{estimator.name} repeats each row by its weight, so", weights.sum(axis=1)
    if len(fractional := weights[weights != weights.round()]):
        raise InputError(f"{prefix} the weights must be whole numbers, but one is {fractional[0]}.")
    if totals.max() > MAX_EXPANDED_ROWS:
        raise InputError(
            f"{prefix} the weights may total at most {MAX_EXPANDED_ROWS:,}, but they total "
            f"{totals.max():,.0f}. A likelihood such as `weibull` has no limit."
        )
    if np.ptp(totals):
        raise InputError(f"{prefix} the weights must have the same total in every data set.")
    return weights.astype(np.intp)


def expand_sample(data: Sample, copy_counts: Array) -> Sample:
    """Return the unweighted sample in which each row occurs `copy_counts` times, consecutively."""
    count, row_count = copy_counts.shape
    rows = np.repeat(np.tile(np.arange(row_count), count), copy_counts.ravel()).reshape(count, -1)
    return data.replace_arrays(weights=None).gather_rows(rows)


def collapse_fit(fit: Fit, copy_counts: Array) -> Fit:
    """Return the fit of an expanded sample, with its per-row values at the original rows."""
    rows = copy_counts.cumsum(axis=1) - 1
    return replace(
        fit,
        prediction=Prediction(np.take_along_axis(fit.fitted, rows, axis=1)),
        f=None if fit.f is None else gather_values(fit.f, rows),
        band=fit.band and RowSubsetBand(fit.band, rows),
    )
