"""Grambsch and Therneau's (1994) test of proportional hazards, and scaled Schoenfeld residuals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.cluster_scores import compute_hotelling_p_value, sum_by_cluster
from censorsim.estimators.cox import order_risk_sets, standardize_columns
from censorsim.estimators.kaplan_meier import sort_times
from censorsim.estimators.linear import Basis
from censorsim.estimators.survival_curve import compute_survival_curve
from censorsim.kernels import cox

MIN_RELATIVE_VARIANCE = 1e-10  # A score with less variance than this cannot be tested.


class ScoreTest(NamedTuple):
    """A χ² test, or Hotelling's under clusters.

    The statistic and the p-value are NaN if the data cannot give the test.
    """

    statistic: float
    df: int
    p_value: float


class ProportionalHazardsCheck(NamedTuple):
    """The tests of proportional hazards, and the residuals of the events by ascending time.

    Attributes:
        term_tests: The test of each term, by name.
        global_test: The test of all terms together.
        z: Each event's z, as (event,).
        transformed_time: 1 − Ŝ(z−), where Ŝ is the Kaplan–Meier curve of all rows.
        scaled_residuals: Estimates of each coefficient at that time, as (column, event).
    """

    term_tests: dict[str, ScoreTest]
    global_test: ScoreTest
    z: Array
    transformed_time: Array
    scaled_residuals: Array


def transform_times(z: Array, response: Response) -> Array:
    """Return 1 − Ŝ(z−) at each row, where Ŝ is the Kaplan–Meier curve of the first replicate."""
    entry, weights = (a if a is None else a[0] for a in (response.entry, response.weights))
    curve = compute_survival_curve(z, response.event[0], entry, weights)
    # The curve's times may have moved by rounding error, so each row takes the nearest one.
    midpoints = (curve.times[1:] + curve.times[:-1]) / 2
    return 1 - np.concatenate([[1.0], curve.survival])[np.searchsorted(midpoints, z)]


def compute_score_test(score: Array, variance: Array, max_variance: Array) -> ScoreTest:
    """Test `score` by its `variance`, unless that is singular beside the matrix `max_variance`."""
    from scipy.linalg import eigh
    from scipy.special import chdtrc

    try:
        ratios, vectors = eigh(variance, max_variance)
    except np.linalg.LinAlgError:
        ratios = vectors = np.empty(0)
    if not (len(ratios) and ratios.min() > MIN_RELATIVE_VARIANCE):
        return ScoreTest(np.nan, len(score), np.nan)
    statistic = float(((score @ vectors) ** 2 / ratios).sum())
    return ScoreTest(statistic, len(score), float(chdtrc(len(score), statistic)))


def compute_clustered_test(row_scores: Array, cluster: Array, working_model: Basis) -> ScoreTest:
    """Return Hotelling's test of the clusters' sums of `row_scores`, which is (column, row).

    The covariance has Satterthwaite's degrees of freedom, (Σ h)²/Σ h², where h is a cluster's
    leverage on the tested columns. They are the last columns of `working_model`.
    """
    rank = len(row_scores)
    row_leverages = working_model.weights * (working_model.q[:, -rank:] ** 2).sum(axis=1)
    leverages = sum_by_cluster(row_leverages[:, None], cluster)[:, 0]
    df = rank**2 / np.vecdot(leverages, leverages)
    sums = sum_by_cluster(row_scores[None], cluster)
    (statistic,), (p_value,) = compute_hotelling_p_value(sums, np.array([rank]), df)
    return ScoreTest(np.nan if np.isnan(p_value) else float(statistic), rank, float(p_value))


def check_proportional_hazards(
    estimator: Estimator,
    data: Sample,
    coef: Array,
    term_columns: Mapping[str, Sequence[int]] | None = None,
) -> ProportionalHazardsCheck:
    """Test whether Cox coefficients change with time, as R's `cox.zph` does with `transform="km"`.

    Each test is the score test for adding a term's columns × g(time), where g = 1 − Ŝ(time−).
    Under clusters, its variance comes from the clusters' sums of the efficient score residuals.

    Args:
        estimator: A `cox` estimator.
        data: The sample that `estimate` was given, with one replicate.
        coef: The fitted coefficients, as (column,).
        term_columns: The indices into `coef` of each term. By default each column is a term.
    """
    data = data.select_columns(estimator.select_columns(data.columns))
    if term_columns is None:
        names = estimator.list_terms(data.columns, data.smooth_names)
        term_columns = {name: [index] for index, name in enumerate(names)}
    arguments = order_risk_sets(data, estimator.strata, estimator.settings["ties"]).get_arguments()
    risk_order = [item if isinstance(item, bool) else item[0] for item in arguments]
    (z, order), event = (array[0] for array in sort_times(data)), data.event[0]
    weights = np.ones(len(z)) if data.response.weights is None else data.response.weights[0]
    basis, transform, _ = (array[0] for array in standardize_columns(data))
    time = transform_times(z, data.response)
    multipliers = (time - np.average(time[event], weights=weights[event])) ** np.arange(3)[:, None]
    size, inverse_transform = len(transform), np.linalg.inv(transform)
    scores, informations = np.empty((3, size)), np.empty((3, size, size))
    compensators, residuals = np.empty((3, size, len(z))), np.zeros((size, len(z)))
    outputs = scores, informations, compensators, residuals
    inputs: list[Any] = [*risk_order, basis, inverse_transform @ coef, multipliers, outputs]
    cox.compute_time_interactions(*inputs)
    information, cross_information, time_information = informations
    projection = np.linalg.solve(information, cross_information).T
    variance = time_information - projection @ cross_information
    row_scores = compensators[:2] + multipliers[:2, None] * residuals
    efficient_scores = row_scores[1] - projection @ row_scores[0]

    def test_columns(indices: Sequence[int]) -> ScoreTest:
        directions = np.linalg.qr(inverse_transform[:, list(indices)]).Q
        matrices = (directions.T @ matrix @ directions for matrix in (variance, information))
        test = compute_score_test(scores[1] @ directions, *matrices)
        if (cluster := data.response.cluster) is None or np.isnan(test.statistic):
            return test
        # `basis` starts with a constant, which with g(time) stands for the baseline hazard.
        columns = np.vstack([multipliers[1], basis, multipliers[1] * (directions.T @ basis[1:])])
        working_model = Basis.from_columns(columns[None], (weights * event)[None])
        return compute_clustered_test(directions.T @ efficient_scores, cluster, working_model)

    rows = order[event[order]]
    scaled = (
        weights[rows].sum()
        * transform
        @ np.linalg.solve(information, residuals[:, rows] / weights[rows])
    )
    return ProportionalHazardsCheck(
        {name: test_columns(indices) for name, indices in term_columns.items()},
        test_columns(range(size)),
        z[rows],
        time[rows],
        coef[:, None] + scaled,
    )
