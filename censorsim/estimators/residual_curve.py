"""The residuals' Kaplan–Meier curve, which gives censored rows their conditional means."""

from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators.kaplan_meier import Ranking, get_identity_order
from censorsim.kernels import buckley_james, kaplan_meier


class ImputedResiduals(NamedTuple):
    """Censored residuals and their imputation from their Kaplan–Meier curve."""

    ranking: Ranking
    residual: Array  # (replicate, row), with conditional means in the censored rows
    scale: Array  # (replicate,): the errors' SD
    observed: Array  # (replicate, row): the residuals before imputation
    event: Array  # (replicate, row)


def impute_residuals(
    residual: Array, event: Array, model_df: Array | None = None, order: Array | None = None
) -> ImputedResiduals:
    """Replace each censored residual by its conditional mean under the Kaplan–Meier curve.

    The largest residual counts as an event (Buckley and James 1979).

    Args:
        residual: As (replicate, row). Values that differ only by rounding error are made equal.
        event: As (replicate, row).
        model_df: The degrees of freedom that the scale allows for. The default is 0.
        order: Row indices that nearly sort the residuals, to save time. It is updated in place.
    """
    order = get_identity_order(*event.shape).copy() if order is None else order
    model_df = np.zeros(len(event)) if model_df is None else model_df
    ranking = Ranking(order, np.empty(event.shape, bool))
    imputed, scale = np.empty(event.shape), np.empty(len(event))
    buckley_james.impute_residuals(residual, event, model_df, *ranking, imputed, scale)
    return ImputedResiduals(ranking, imputed, scale, residual, event)


def compute_row_influence(imputed: ImputedResiduals, directions: Array) -> Array:
    """Return each row's influence on Σ direction × imputed residual, direct and via the curve.

    `directions` and the result are (replicate, direction, row).
    """
    influence = np.empty(directions.shape)
    kaplan_meier.compute_tail_influence(*imputed.ranking, imputed.residual, directions, influence)
    return influence


def compute_mean_influence(imputed: ImputedResiduals) -> Array:
    """Return each row's influence on the curve's mean, as (replicate, 1, row)."""
    count, n = imputed.residual.shape
    mean = imputed.residual.mean(axis=1)[:, None, None]
    return (compute_row_influence(imputed, np.ones((count, 1, n))) - mean) / n
