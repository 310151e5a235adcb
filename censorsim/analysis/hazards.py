"""What `fit` and `CensoredRegressor` do differently for a proportional hazards model."""

from collections.abc import Sequence
from dataclasses import replace

from censorsim.analysis.response_columns import convert_to_log
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale
from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.estimators.strata import encode_strata


def has_hazard_scale(estimator: Estimator) -> bool:
    """Whether the coefficients of `estimator` are log hazard ratios."""
    return estimator.scale == CoefficientScale.LOG_HAZARD_RATIO


def has_partial_likelihood(estimator: Estimator) -> bool:
    """Whether `estimator` is a Cox model, which leaves the baseline hazard unspecified."""
    return has_hazard_scale(estimator) and not estimator.model.needs_log_time


def convert_time_scale(estimator: Estimator, data: Sample, is_log: bool) -> Sample:
    """Return `data` with z = log(time) if `estimator` needs that and `is_log` is false."""
    if estimator.model.needs_log_time and not is_log:
        return replace(data, response=convert_to_log(data.response))
    return data


def get_stratum_codes(data: Sample, names: Sequence[str]) -> Array:
    """Return each row's stratum by the variables `names`, for a sample of one replicate."""
    return encode_strata(data, names).codes[0]
