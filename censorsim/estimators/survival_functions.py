"""The survival function P(y > time | covariates) that a fit implies.

A likelihood gives it by its distribution, Cox's model by its baseline hazard, and any other fit of
the mean by the Kaplan–Meier curve of its residuals. All times are on the scale of z.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.error_distributions import DISTRIBUTIONS
from censorsim.estimators.survival_curve import compute_survival_curve, join_times, sum_risk_sets

TIME_TOLERANCE = 1e-12  # Relative. A time this close below a step has been rounded from it.
MAX_EXPANSIONS, BISECTIONS = 40, 100


class SurvivalFunction(Protocol):
    """A picklable survival function of each replicate of a fit."""

    def __call__(self, score: Array, times: Array, variables: Mapping[str, Array] = {}) -> Array:
        """Return P(y > time) as (replicate, row, time), with NaN where it is unknown.

        Args:
            score: The result of `Fit.predict`, as (replicate, row).
            times: It broadcasts against the result.
            variables: The rows' stratum variables by name, each as (replicate, row).
        """


def raise_by_tolerance(times: Array) -> Array:
    """Return `times` increased just past their rounding error."""
    return times * (1 + TIME_TOLERANCE * np.sign(times))


class StepHazard(NamedTuple):
    """A cumulative hazard H that is a step function up to the end of follow-up, `times[-1]`.

    Beyond that, H keeps doubling at the pace of its last doubling. For a log time, that is a
    Weibull tail. It is NaN there if H reaches half of its last value only at the last time.
    """

    times: Array  # Ascending.
    values: Array  # H at those times.

    def __call__(self, times: Array) -> Array:
        end, last_value = self.times[-1], self.values[-1]
        steps = np.searchsorted(self.times, raise_by_tolerance(times), side="right")
        result = np.append(0.0, self.values)[steps]
        is_beyond = times > raise_by_tolerance(end)
        if last_value < np.inf and is_beyond.any():
            span = end - self.times[np.searchsorted(self.values, last_value / 2)]
            pace = 1 / span if span > 0 and last_value > 0 else np.nan
            result[is_beyond] = last_value * np.exp2((times[is_beyond] - end) * pace)
        return result


def select_replicate(times: Array, index: int) -> Array:
    """Return the `times` of a `SurvivalFunction` for one replicate."""
    return times[min(index, len(times) - 1)] if times.ndim == 3 else times


@dataclass(frozen=True)
class LocationScaleSurvival:
    """The survival function of mean + scale × (error − its mean)."""

    distribution_name: str
    scale: Array  # (replicate,)

    @np.errstate(all="ignore")
    def __call__(self, score: Array, times: Array, variables: Mapping[str, Array] = {}) -> Array:
        distribution = DISTRIBUTIONS[self.distribution_name]
        u = (times - score[:, :, None]) / self.scale[:, None, None] + distribution.mean
        return distribution.compute_survival(u)


@dataclass(frozen=True)
class WeibullSurvival:
    """The survival function of the cumulative hazard exp(log rate + score + shape × log time)."""

    log_rate: Array  # (replicate,), as is `shape`.
    shape: Array

    @np.errstate(all="ignore")
    def __call__(self, score: Array, times: Array, variables: Mapping[str, Array] = {}) -> Array:
        log_multiplier = (score + self.log_rate[:, None])[:, :, None]
        return np.exp(-np.exp(log_multiplier + self.shape[:, None, None] * times))


@dataclass(frozen=True)
class ResidualSurvival:
    """The survival function of mean + residual. With `is_reflected`, `hazards` are of −residual."""

    hazards: dict[int, StepHazard]  # By replicate index.
    is_reflected: bool

    @np.errstate(all="ignore")
    def __call__(self, score: Array, times: Array, variables: Mapping[str, Array] = {}) -> Array:
        result = np.full((*score.shape, np.shape(times)[-1]), np.nan)
        for index, hazard in self.hazards.items():
            residual = select_replicate(times, index) - score[index, :, None]
            survival = np.exp(-hazard(-residual if self.is_reflected else residual))
            survival[np.isnan(residual)] = np.nan
            result[index] = 1 - survival if self.is_reflected else survival
        return result


@dataclass(frozen=True)
class CoxSurvival:
    """The survival function of baseline × exp(score − centre). An unknown stratum gives NaN."""

    strata: list[str]
    centres: Array  # (replicate,)
    baselines: dict[tuple[int, tuple[float, ...]], StepHazard]  # By replicate index and stratum.

    def select_rows(
        self, variables: Mapping[str, Array], index: int, stratum: tuple[float, ...]
    ) -> Array | slice:
        """Return the selector of the rows in `stratum`, in the replicate at `index`."""
        pairs = zip(self.strata, stratum, strict=True)
        matches = [variables[name][index] == value for name, value in pairs]
        return np.all(matches, axis=0) if matches else slice(None)

    @np.errstate(all="ignore")
    def __call__(self, score: Array, times: Array, variables: Mapping[str, Array] = {}) -> Array:
        result = np.full((*score.shape, np.shape(times)[-1]), np.nan)
        multipliers = -np.exp(score - self.centres[:, None])[:, :, None]
        for (index, stratum), baseline in self.baselines.items():
            rows = self.select_rows(variables, index, stratum)
            stratum_times = select_replicate(times, index)
            stratum_times = (
                stratum_times[rows]
                if stratum_times.ndim == 2 and len(stratum_times) > 1
                else stratum_times
            )
            result[index, rows] = np.exp(multipliers[index, rows] * baseline(stratum_times))
        return result


def estimate_baseline(response: Response, multipliers: Array, is_efron: bool) -> StepHazard:
    """Return Breslow's or Efron's baseline hazard of one stratum, whose arrays are (row,)."""
    z, entry = join_times(response.z, response.entry)
    weights = np.ones(len(z)) if response.weights is None else response.weights
    times, _, counts = sum_risk_sets(z, response.event, entry, weights)
    _, at_risk, tied = sum_risk_sets(z, response.event, entry, weights * multipliers)
    increments = counts / at_risk
    if is_efron and (is_tie := counts > 1).any():
        from scipy.special import digamma

        # Σ 1/(at_risk − k × mean) for k from 0 to the count less 1.
        mean = tied[is_tie] / counts[is_tie]
        top = at_risk[is_tie] / mean + 1
        increments[is_tie] = (digamma(top) - digamma(top - counts[is_tie])) / mean
    return StepHazard(times, increments.cumsum())


def build_cox_survival(estimator: Estimator, data: Sample, risk: Array) -> CoxSurvival:
    """Return the survival function for the risk scores `risk` of the fitted rows."""
    centres, baselines, is_efron = risk.mean(axis=1), {}, estimator.settings["ties"] == "efron"
    for index in np.flatnonzero(np.isfinite(centres)).tolist():
        groups: list[tuple[tuple[float, ...], Array | slice]] = [((), slice(None))]
        if estimator.strata:
            values = np.transpose([data.get_variable(name)[index] for name in estimator.strata])
            strata, codes = np.unique(values, axis=0, return_inverse=True)
            members = np.split(codes.ravel().argsort(), np.bincount(codes.ravel()).cumsum()[:-1])
            groups = list(zip(map(tuple, strata), members, strict=True))
        for stratum, rows in groups:
            multipliers = np.exp(risk[index, rows] - centres[index])
            response = data.response.take((index, rows))
            baselines[index, stratum] = estimate_baseline(response, multipliers, is_efron)
    return CoxSurvival(estimator.strata, centres, baselines)


def build_residual_survival(response: Response, mean: Array) -> ResidualSurvival:
    """Return the survival function from the Kaplan–Meier curve of z − `mean`."""
    is_reflected, hazards = response.kind == ResponseKind.LEFT_CENSORED, {}
    residual = mean - response.z if is_reflected else response.z - mean
    for index in np.flatnonzero(np.isfinite(residual).all(axis=1)).tolist():
        weights = None if response.weights is None else response.weights[index]
        curve = compute_survival_curve(residual[index], response.event[index], None, weights)
        hazards[index] = StepHazard(curve.times, -np.log(curve.survival))
    return ResidualSurvival(hazards, is_reflected)


@np.errstate(all="ignore")
def build_survival_function(
    estimator: Estimator, data: Sample, fit: Fit
) -> SurvivalFunction | None:
    """Return the survival function of a built-in estimator's or a regressor's `fit` to `data`."""
    data = data.keep_response_kinds(estimator.select_response_kinds(data.response.kinds))
    correction, (mean, risk) = estimator.correction, (fit.prediction.mean, fit.prediction.risk)
    if estimator.target and not correction:  # User code gives its own.
        return None
    if "log_rate" in fit.extras:
        log_rate = fit.extras["log_rate"]
        return WeibullSurvival(log_rate, fit.extras.get("shape", np.ones(len(log_rate))))
    if risk is not None and "ties" in estimator.settings:
        return build_cox_survival(estimator, data, risk)
    if mean is None or not estimator.model.is_regression:
        return None
    if correction and correction.error_distribution and "scale" in fit.extras:
        return LocationScaleSurvival(correction.error_distribution, fit.extras["scale"])
    if correction and correction.uses_true_response and data.y is not None:
        response = Response(data.y, np.ones(data.y.shape), weights=data.response.weights)
        return build_residual_survival(response, mean)
    return build_residual_survival(data.response, mean)


def compute_median(
    function: SurvivalFunction, score: Array, variables: Mapping[str, Array], data: Sample
) -> Array:
    """Return the first time at which `function` is at most ½, as (replicate, row), or NaN.

    `data` holds the fitted rows, whose range is where the search starts.
    """

    def is_reached(times: Array) -> Array:
        return function(score, times[:, :, None], variables)[:, :, 0] <= 0.5

    ends = data.z.min(axis=1, keepdims=True), data.z.max(axis=1, keepdims=True)
    low, high = (np.broadcast_to(end, score.shape) for end in ends)
    for _ in range(MAX_EXPANSIONS):
        is_above, is_below = ~is_reached(high), is_reached(low)
        if not (is_above | is_below).any():
            break
        width = np.where(high > low, high - low, 1.0)
        low, high = low - width * is_below, high + width * is_above
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        is_late = is_reached(middle)
        low, high = np.where(is_late, low, middle), np.where(is_late, middle, high)
    return np.where(is_reached(high) & ~is_reached(low), high, np.nan)
