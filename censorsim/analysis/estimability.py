"""Checks that a data set identifies every coefficient of the model."""

import numpy as np
import pandas as pd

from censorsim.analysis.hazards import has_hazard_scale
from censorsim.analysis.request import FitRequest
from censorsim.analysis.response_columns import count_rows
from censorsim.analysis.response_notes import count_clusters
from censorsim.analysis.smooth_columns import check_distinct_values
from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.errors import InputError, format_count, format_list
from censorsim.estimators.linear import Basis, get_design_matrix


def check_rank(x: Array, names: list[str], weights: Array | None) -> None:
    """Raise `InputError` if a column of `x` is a linear combination of earlier columns.

    The message names the first such column and those that determine it.

    Args:
        x: The design matrix, of shape (1, column, row).
        names: The name of each column.
        weights: The event indicator of shape (1, row) to check only the events, or None.
    """
    basis = Basis.from_columns(x, weights)
    if not basis.is_collinear()[0]:
        return
    index = int(np.isnan(np.diagonal(basis.r_inverse[0])).argmax())
    coef = Basis.from_columns(x[:, :index].copy(), weights).solve(x[:, index].copy())[0][0]
    contributions = np.abs(coef) * x[0, :index].std(axis=1)
    collinear_names = [
        f"'{names[j]}'" for j in range(1, index) if contributions[j] > 1e-5 * x[0, index].std() > 0
    ]
    problem = (
        f"is collinear with {', '.join(collinear_names)}" if collinear_names else "is constant"
    )
    scope = "" if weights is None else " among the events"
    advice = "so its effect cannot be estimated. Leave one out."
    raise InputError(f"'{names[index]}' {problem}{scope}, {advice}")


def needs_event_per_group(estimator: Estimator) -> bool:
    """Whether a group with no event gives `estimator` an infinite coefficient."""
    parts = (estimator.model, estimator.correction)
    if has_hazard_scale(estimator):
        return True
    has_coefficients = "covariates" in estimator.model.terms
    return has_coefficients and any(part and part.needs_event_per_group for part in parts)


def check_groups(data: Sample, names: list[str], categories: dict[str, pd.Series]) -> None:
    """Raise `InputError` if a group of rows with no event has no finite estimate.

    That is the case if some direction of the coefficients moves the fitted values of some rows
    toward their open bounds, moves none away, and changes no other row's. A linear program
    searches for it.
    """
    lower, upper = (bounds[0] for bounds in data.response.get_bounds())
    open_side = np.isinf(upper).astype(float) - np.isinf(lower)  # 1 above, -1 below, or else 0.
    x, event, is_bounded = get_design_matrix(data)[0], data.event[0], open_side == 0
    if not Basis.from_columns(x[None], is_bounded[None].astype(float)).is_collinear()[0]:
        return
    advice = "Merge the group with another, or leave it out with --where."
    for name, column in categories.items():
        for level, count in column.value_counts(sort=False).items():
            if not event[column == level].any():
                raise InputError(
                    f"'{name}' has no event in the {format_count(count, 'row')} of its level "
                    f"'{level}', so its effect has no finite estimate. {advice}"
                )
    from scipy.optimize import linprog

    x = x / np.abs(x).max(axis=1, keepdims=True)
    r_factor = np.linalg.qr((x * is_bounded).T, mode="r")
    censored_x = (x * open_side)[:, ~is_bounded].T
    _, singular_values, right_vectors = np.linalg.svd(r_factor)
    null_space = right_vectors[singular_values <= 1e-9 * singular_values[0]].T
    if not null_space.size:
        return
    shifts = censored_x @ null_space
    direction = linprog(-shifts.sum(axis=0), -shifts, np.zeros(len(shifts)), bounds=(-1, 1)).x
    if direction is not None and (count := int((shifts @ direction > 1e-6).sum())):
        column_indices = np.flatnonzero(np.abs(null_space @ direction) > 1e-6)
        problem = (
            "Every interval is open" if data.response.upper is not None else "There is no event"
        )
        terms = [repr(names[j]) for j in column_indices if j] or ["the intercept"]
        raise InputError(
            f"{problem} in the {format_count(count, 'row')} set apart by "
            f"{format_list(terms)}, so the effect has "
            f"no finite estimate. {advice}"
        )


def check_estimable(data: Sample, request: FitRequest, categories: dict[str, pd.Series]) -> None:
    """Raise `InputError` if `data` cannot identify the coefficients of the requested estimators."""
    names = [*data.columns, *request.smooth]
    row_count, event_count = count_rows(data.response), count_rows(data.response, data.event)
    if not event_count:
        column = request.event or request.upper or request.time
        raise InputError(f"There are no events: every row of '{column}' is censored.")
    if event_count < len(names) or row_count <= len(names):
        raise InputError(
            f"{format_count(event_count, 'event')} in {format_count(row_count, 'row')} "
            f"are too few for {format_count(len(names), 'coefficient')}."
        )
    if count_clusters(data.response) == 1:
        raise InputError(f"--cluster: '{request.cluster}' has one value; at least 2 are needed.")
    if any(estimator.model.smooths for estimator in request.estimators):
        check_distinct_values(data.t, request.smooth)
    check_rank(get_design_matrix(data), names, None)
    if any(map(needs_event_per_group, request.estimators)):
        check_groups(data, names, categories)
    if any(
        estimator.correction and estimator.correction.fits_events_only
        for estimator in request.estimators
    ):
        check_rank(get_design_matrix(data), names, data.event.astype(float))
