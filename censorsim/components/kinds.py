"""The kinds of response, coefficient and prediction that components declare."""

from enum import StrEnum
from typing import Any


class ResponseKind(StrEnum):
    """How a response is observed: one kind of censoring, and any of the other three kinds.

    An estimator lists the kinds that it supports.
    """

    RIGHT_CENSORED = "right censoring"
    LEFT_CENSORED = "left censoring"
    INTERVAL_CENSORED = "interval censoring"
    DELAYED_ENTRY = "delayed entry"
    CLUSTERED = "clusters"
    WEIGHTED = "frequency weights"


class CoefficientScale(StrEnum):
    """What a coefficient measures. It is compared only with a true value on the same scale."""

    LOCATION = "location"  # A shift in y, which under `log` is a log time ratio.
    LOG_HAZARD_RATIO = "log hazard ratio"


class PredictionKind(StrEnum):
    """What a fit predicts, and a measure needs. Each value names a field of `Prediction`."""

    MEAN = "mean"
    RISK = "risk"
    SURVIVAL = "survival"


ALL_KINDS = frozenset(ResponseKind)
# `estimators/adapters.py` reduces these to unweighted right censoring.
ADAPTABLE_KINDS = frozenset({ResponseKind.LEFT_CENSORED, ResponseKind.WEIGHTED})
# The fields of a component that supports those kinds through the adapters, and also clusters.
ADAPTED_FIELDS: dict[str, Any] = {
    "response_kinds": ADAPTABLE_KINDS | {ResponseKind.RIGHT_CENSORED, ResponseKind.CLUSTERED},
    "adapted_kinds": ADAPTABLE_KINDS,
}
