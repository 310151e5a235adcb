"""The context of one call to an estimator: replicate ids, random streams and failures.

A replicate's result must not depend on the other replicates in its batch. A failed replicate
propagates NaN, and its reason is recorded in `Context.failures`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.sample import Points
from censorsim.errors import Failure
from censorsim.plugins.supervisor import Supervisor, TimeLimit


@dataclass(frozen=True)
class Context:
    """Everything besides the sample that a fit reads or updates.

    Attributes:
        ids: The id of each replicate in the batch.
        stream: The seed prefix. With a replicate's id, it seeds all randomness in that fit.
        prediction_points: The points at which to predict, by name.
        supervisor: Runs user code.
        time_limit: The time that user code may take on one data set.
        progress: Called during a long fit with the proportion that is complete.
        failures: The first failure of each failed replicate, by id.
        is_reflected: Whether the sample is the negation of a left-censored one.
        scores_risk: Whether user code must give its risk scores at `prediction_points`.
        prediction_times: The times, on the scale of T, at which it must give its survival function.
    """

    ids: Array
    stream: tuple[int, ...] = (0,)
    prediction_points: dict[str, Points] = field(default_factory=dict)
    supervisor: Supervisor | None = None
    time_limit: TimeLimit | None = None
    progress: Callable[[float], None] = lambda proportion: None
    failures: dict[int, Failure] = field(default_factory=dict)
    is_reflected: bool = False
    scores_risk: bool = False
    prediction_times: Array | None = None

    def take(self, replicates: Any) -> "Context":
        """Return the context for an intermediate fit to the replicates that an index selects.

        It has no prediction points, and it shares `failures` with this context.
        """
        return replace(self, ids=self.ids[replicates], prediction_points={})

    def record_failure(self, replicates: Array | int, failure: Failure) -> None:
        """Record `failure` for the replicates that an index selects, unless they have one."""
        for replicate_id in self.ids[replicates].ravel().tolist():
            self.failures.setdefault(replicate_id, failure)

    def require_finite(self, values: Array, failure: Failure) -> None:
        """Record `failure` for the replicates whose sum of squared `values` is not finite."""
        if not np.vdot(values, values) < 1e300:  # One long sum is faster than many short ones.
            self.record_failure(~np.isfinite(np.vecdot(values, values)), failure)

    def get_failure_mask(self) -> Array:
        """Return whether each replicate has failed."""
        if not self.failures:
            return np.zeros(len(self.ids), bool)
        return np.isin(self.ids, list(self.failures))

    def get_active_indices(self, response: Array | None = None) -> list[int]:
        """Return the indices of the replicates that have no failure and a finite `response`."""
        is_finite = True if response is None else np.isfinite(response).all(axis=1)
        return np.flatnonzero(~self.get_failure_mask() & is_finite).tolist()

    def create_rng(self, index: int, *substream: int) -> np.random.Generator:
        """Return a generator seeded by `stream`, the id of replicate `index`, and `substream`."""
        return np.random.default_rng((*self.stream, int(self.ids[index]), *substream))
