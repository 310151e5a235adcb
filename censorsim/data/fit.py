"""The result of fitting an estimator to a batch of data sets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Points


class Operator(NamedTuple):
    """The linear map coef = (r_inverse @ basis_vectors) @ (weights × response).

    Attributes:
        r_inverse: An upper triangular matrix, as (replicate, term, term).
        basis_vectors: As (replicate, term, row).
        weights: As (replicate, row), or (1, row) if all replicates have the same weights.
        one_minus_leverage: As (replicate, row). None if the basis vectors are orthonormal, in
            which case the leverage is computed from them.
    """

    r_inverse: Array
    basis_vectors: Array
    weights: Array
    one_minus_leverage: Array | None = None


@dataclass(frozen=True)
class ShiftedPredictor:
    """A picklable predictor that adds `shift`, (replicate, 1), to another's predictions."""

    predict: Callable[[Points], Array]
    shift: Array

    def __call__(self, points: Points) -> Array:
        return self.predict(points) + self.shift


@dataclass(frozen=True)
class ColumnSubsetPredictor:
    """A picklable predictor that passes another only the columns in the mask `is_selected`."""

    predict: Callable[[Points], Array]
    is_selected: Array

    def __call__(self, points: Points) -> Array:
        return self.predict(points.take_columns(self.is_selected))


@dataclass
class Fit:
    """A picklable fitted model. A field is None if the estimator does not provide it.

    Attributes:
        prediction: The predictions at the training rows.
        predict: Computes the predicted mean at any points, or the risk score if there is no mean.
        coef: The coefficients, as (replicate, term).
        se: Their standard errors, as (replicate, term).
        f: Each smooth term at each row, up to a constant, if the fit computes it anyway. It has
            the shape of `Sample.t`.
        band: Computes the SE of each term's curve, to which the covariates and the other terms add
            their mean effects. It takes values of t with each training range scaled to [0, 1], or
            None for the training rows. The result has the shape of t.
        f_limits: The lower and upper limits of a plug-in's band around `f`, in the shape of `f`.
        predictions: The predictions at `Context.prediction_points`, by name.
        extras: Further results to store, by name, as (replicate,) or (replicate, term).
            With several smooth terms, "smoothing" is (replicate, smooth term).
        df: The model's degrees of freedom, as (replicate,).
        tuning: A tuning parameter that a refit can keep fixed, such as λ. It is (replicate,), or
            (replicate, smooth term) for several terms.
        operator: The linear map from the response to `coef`, for standard errors.
        residual_curve: The `ImputedResiduals`, if the correction has already computed them.
    """

    prediction: Prediction
    predict: Callable[[Points], Array] | None = None
    coef: Array | None = None
    se: Array | None = None
    f: Array | None = None
    band: Callable[[Array | None], Array] | None = None
    predictions: dict[str, Prediction] = field(default_factory=dict)
    extras: dict[str, Array] = field(default_factory=dict)
    df: Array | None = None
    tuning: Array | None = None
    operator: Operator | None = None
    residual_curve: Any = None
    f_limits: tuple[Array, Array] | None = None

    @property
    def fitted(self) -> Array:
        """The predicted mean at the training rows."""
        return self.prediction.get_mean()

    def shift_level(self, shift: Array) -> "Fit":
        """Return the fit with `shift`, (replicate, 1), added to its fitted and predicted values."""
        return replace(
            self,
            prediction=Prediction(self.fitted + shift),
            predict=self.predict and ShiftedPredictor(self.predict, shift),
            predictions={
                name: Prediction(prediction.get_mean() + shift)
                for name, prediction in self.predictions.items()
            },
        )

    def add_warning(self, selected: Array, text: str) -> None:
        """Store `text` with the `selected` replicates, after any earlier warning."""
        for index in np.flatnonzero(selected):
            warnings = self.extras.setdefault("warning", np.full(len(selected), None))
            warnings[index] = f"{warnings[index]}; {text}" if warnings[index] else text


class Fitter(Protocol):
    """A model that is prepared for one sample and its weights, and can fit many responses."""

    def __call__(
        self, response: Array, tuning: Array | None = None, imputed_variance: Array | None = None
    ) -> Fit:
        """Fit the model to a response.

        Args:
            response: As (replicate, row).
            tuning: The `Fit.tuning` to keep fixed, or None to select it.
            imputed_variance: The sum of squares that imputation removed from each response.
        """
