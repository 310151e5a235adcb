"""What a fit predicts at some rows."""

from dataclasses import dataclass

from censorsim.components.kinds import PredictionKind
from censorsim.data.arrays import Array


@dataclass(frozen=True)
class Prediction:
    """Predictions of each kind that the estimator gives. The other fields are None.

    Attributes:
        mean: The estimate of E[y | x, t], as (replicate, row).
        risk: A score that is higher for an earlier event, as (replicate, row).
        survival: The estimate of P(T > time), as (replicate, row, time).
    """

    mean: Array | None = None
    risk: Array | None = None
    survival: Array | None = None

    def has(self, kind: PredictionKind) -> bool:
        """Return whether there is a prediction of this kind."""
        return getattr(self, kind) is not None

    def get_mean(self) -> Array:
        """Return the predicted mean, for a caller that knows the estimator to give one."""
        if self.mean is None:
            raise TypeError("The estimator does not predict a mean.")
        return self.mean

    def get_score(self) -> Array:
        """Return the argument of a survival function: the mean, or without one the risk score."""
        return self.risk if self.mean is None and self.risk is not None else self.get_mean()
