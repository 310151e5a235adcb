"""The observed response of a batch of data sets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array

DTYPES = {
    "z": float,
    "event": bool,
    "lower": float,
    "upper": float,
    "entry": float,
    "cluster": np.int64,
    "weights": float,
}
OPTIONAL_FIELDS = {
    ResponseKind.DELAYED_ENTRY: "entry",
    ResponseKind.CLUSTERED: "cluster",
    ResponseKind.WEIGHTED: "weights",
}


@dataclass(frozen=True)
class Response:
    """Observed values and how they were observed, as C-contiguous (replicate, row) arrays.

    Attributes:
        z: The observed value: y for an event, and the censoring value otherwise. For intervals,
            see `from_bounds`.
        event: Whether y was observed.
        kind: The kind of censoring: right, left or interval.
        lower: With `upper`, and only under interval censoring: lower < y <= upper. An open bound
            is infinite, and equal bounds are an exact value.
        upper: See `lower`.
        entry: The row is in the data only because y > entry. It is on the scale of z, and is
            minus infinity in a row that was followed from the start.
        cluster: Codes from 0 to the number of clusters less 1, which need not be sorted.
        weights: Positive frequency weights: a row stands for that many identical rows.
    """

    z: Array
    event: Array
    kind: ResponseKind = ResponseKind.RIGHT_CENSORED
    lower: Array | None = None
    upper: Array | None = None
    entry: Array | None = None
    cluster: Array | None = None
    weights: Array | None = None

    def __post_init__(self) -> None:
        for name, array in self.get_arrays().items():
            object.__setattr__(self, name, np.ascontiguousarray(array, DTYPES[name]))

    @classmethod
    def from_bounds(cls, lower: Array, upper: Array, is_log: bool, **arrays: Any) -> "Response":
        """Return an interval-censored response, whose z and `event` are the midpoint imputation.

        A row with a finite `upper` is an event at its interval's midpoint, which is taken on the
        scale of exp(y) if `is_log`. Where an interval has no midpoint, z is its finite bound.
        """
        with np.errstate(invalid="ignore"):
            midpoint = np.logaddexp(lower, upper) - np.log(2) if is_log else (lower + upper) / 2
        event = np.isfinite(upper)
        has_midpoint = np.isfinite(midpoint) & (lower < upper)
        z = np.where(has_midpoint, midpoint, np.where(event, upper, lower))
        return cls(z, event, ResponseKind.INTERVAL_CENSORED, lower, upper, **arrays)

    @property
    def kinds(self) -> frozenset[ResponseKind]:
        """The kind of censoring, and the kinds that the optional arrays add."""
        fields = OPTIONAL_FIELDS.items()
        return frozenset({self.kind, *(k for k, name in fields if getattr(self, name) is not None)})

    @cached_property
    def event_counts(self) -> Array:
        """The number of rows with an event in each replicate, whatever their weights."""
        return self.event.sum(axis=1, dtype=np.int32)

    @cached_property
    def event_totals(self) -> Array:
        """The number of events in each replicate, with each row counted by its weight."""
        return self.event_counts if self.weights is None else np.vecdot(self.weights, self.event)

    def take(self, index: Any) -> "Response":
        """Apply a NumPy index to every array: of the replicates, or of replicates and rows."""
        arrays: dict[str, Any] = {name: array[index] for name, array in self.get_arrays().items()}
        return replace(self, **arrays)

    def get_arrays(self) -> dict[str, Array]:
        """Return every per-row array that is present, by its field name."""
        return {name: array for name in DTYPES if (array := getattr(self, name)) is not None}

    def get_bounds(self) -> tuple[Array, Array]:
        """Return the lower and upper bounds of y, under any kind of censoring."""
        if self.lower is not None and self.upper is not None:
            return self.lower, self.upper
        if self.kind == ResponseKind.LEFT_CENSORED:
            return np.where(self.event, self.z, -np.inf), self.z
        return self.z, np.where(self.event, self.z, np.inf)

    def keep_kinds(self, kinds: frozenset[ResponseKind]) -> "Response":
        """Return the response without the arrays of other kinds. Intervals become midpoints."""
        changes: dict[str, Any] = {
            name: None for kind, name in OPTIONAL_FIELDS.items() if kind not in kinds
        }
        if self.kind == ResponseKind.INTERVAL_CENSORED and self.kind not in kinds:
            changes |= {"kind": ResponseKind.RIGHT_CENSORED, "lower": None, "upper": None}
        return replace(self, **changes)
