"""The correction `knn`, which imputes a censored z from the nearest events."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.cluster_scores import sum_by_cluster
from censorsim.estimators.context import Context
from censorsim.estimators.corrections import fit_corrected
from censorsim.estimators.inference import CorrectedResponse, exclude_exact_rows
from censorsim.estimators.smoothers.adjustments import ScaledBand

LEAF_SIZE = 64
TIE_TOLERANCE = 1e-9  # In standard deviations, for distances and for z.


@dataclass(frozen=True)
class NeighbourMeans:
    """The linear map from values at the events to their means around each censored row.

    Events with identical inputs form one group, so that ties do not enlarge the map. The rows of
    all replicates are numbered consecutively.

    Attributes:
        membership: Sparse, as (group, row): 1 if the row is an event of the group.
        weights: Sparse, as (row, group): the weight of each event of the group in the row's mean.
    """

    membership: Any
    weights: Any

    def apply(self, values: Array) -> Array:
        """Return the means of `values`, (replicate, row), with 0 at the events."""
        return (self.weights @ (self.membership @ values.ravel())).reshape(values.shape)

    def apply_transpose(self, values: Array) -> Array:
        """Return Σᵢ valuesᵢ × (the weight of row j in the mean of row i), for each row j."""
        return (self.membership.T @ (self.weights.T @ values.ravel())).reshape(values.shape)


def build_coordinates(data: Sample) -> Array:
    """Return each row's standardised inputs and a replicate coordinate, as (replicate, row, axis).

    The last coordinate separates the replicates by more than any distance within one, so a single
    tree serves the batch. It adds exactly 0 to the distances within a replicate.
    """
    inputs = data.build_inputs(data.points)
    count, column_count, row_count = inputs.shape
    centred = inputs - inputs.mean(axis=2, keepdims=True)
    standardised = centred / centred.std(axis=2, keepdims=True)
    coordinates = np.empty((count, row_count, column_count + 1))
    coordinates[..., :-1] = np.where(np.isfinite(standardised), standardised, 0.0).mT
    # Two standardised values of a column differ by at most √(2n).
    coordinates[..., -1] = 2 * np.sqrt(row_count * (column_count + 1)) * np.arange(count)[:, None]
    return coordinates


def group_events(coordinates: Array, event: Array) -> tuple[Array, Any]:
    """Return the distinct `coordinates` of the events, and `NeighbourMeans.membership`."""
    count, row_count, axis_count = coordinates.shape
    order = np.lexsort(np.moveaxis(coordinates, 2, 0)) + row_count * np.arange(count)[:, None]
    rows = order[event.ravel()[order]]
    points = coordinates.reshape(-1, axis_count)[rows]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (points[1:] != points[:-1]).any(axis=1)
    offsets = np.append(np.flatnonzero(is_first), len(rows))
    shape = len(offsets) - 1, event.size
    return points[is_first], csr_array((np.ones(len(rows)), rows, offsets), shape)


def compute_candidate_weights(distances: Array, sizes: Array, neighbour_counts: Array) -> Array:
    """Return the weight of one event of each candidate group, as (query, candidate).

    The events at the distance of the last neighbour share equally the weight that the nearer ones
    leave. That is the average over all ways to break the tie.

    Args:
        distances: Ascending for each query, as (query, candidate).
        sizes: The number of events in each candidate group.
        neighbour_counts: The number of events to average, as (query, 1).
    """
    last_indices = (sizes.cumsum(axis=1) < neighbour_counts).sum(axis=1, keepdims=True)
    excess = distances - np.take_along_axis(distances, last_indices, axis=1)
    is_nearer, is_tied = excess < -TIE_TOLERANCE, np.abs(excess) <= TIE_TOLERANCE
    remaining_counts = neighbour_counts - np.vecdot(sizes, is_nearer)[:, None]
    tied_weights = remaining_counts / np.vecdot(sizes, is_tied)[:, None]
    return (is_nearer + is_tied * tied_weights) / neighbour_counts


def find_neighbours(data: Sample, neighbour_count: int) -> NeighbourMeans:
    """Find each censored row's `neighbour_count` nearest events, or all if there are fewer."""
    coordinates, event_counts = build_coordinates(data), data.event.sum(axis=1)
    points, membership = group_events(coordinates, data.event)
    tree = KDTree(points, LEAF_SIZE, balanced_tree=False)
    sizes = np.append(np.diff(membership.indptr), 0)  # The tree's index for "none" has size 0.
    queries = coordinates.reshape(data.z.size, -1)
    counts = np.repeat(np.minimum(event_counts, neighbour_count), data.z.shape[1])
    rows = np.flatnonzero(~data.event.ravel() & (counts > 0))
    # Consecutive queries then visit the same leaves, which stay in the CPU's cache.
    rows = rows[KDTree(queries[rows], LEAF_SIZE, balanced_tree=False).indices]
    weights = csr_array((data.z.size, len(points)))
    candidate_count = min(neighbour_count, int(event_counts.max())) + 1
    while len(rows):
        distances, groups = tree.query(queries[rows], candidate_count)
        values = compute_candidate_weights(distances, sizes[groups], counts[rows, None])
        is_complete = values[:, -1] == 0  # Otherwise the tie may extend past the candidates.
        indices = np.nonzero((values > 0) & is_complete[:, None])
        weights += csr_array((values[indices], (rows[indices[0]], groups[indices])), weights.shape)
        rows, candidate_count = rows[~is_complete], 2 * candidate_count
    weights.sort_indices()  # The order of summation is then the same in every batch.
    return NeighbourMeans(membership, weights)


def compute_reuse_factors(
    data: Sample, means: NeighbourMeans, is_imputed: Array, residual: Array, directions: Array
) -> Array:
    """Return the factor by which reusing the events' values changes the SE of Σ direction × y.

    An imputed value contains its neighbours' errors. Those parts of its influence are moved to the
    neighbours, which leaves the influences nearly independent. The factor is the root of the ratio
    of their sum of squares after the move to that before it, by cluster if there are clusters.

    Args:
        data: The sample.
        means: Its neighbours.
        is_imputed: Whether a row's response is the mean of its neighbours, as (replicate, row).
        residual: As (replicate, row).
        directions: As (replicate, term, row). The result is (replicate, term).
    """
    # Events are a selection of short times, so their residuals do not have mean 0.
    errors = residual - (np.vecdot(residual, data.event) / data.event.sum(axis=1))[:, None]
    reuse = [means.apply_transpose(is_imputed * each) for each in directions.swapaxes(0, 1)]
    before = directions * residual[:, None]
    after = before - directions * (is_imputed * means.apply(errors))[:, None]
    after += np.stack(reuse, axis=1) * errors[:, None]
    if (cluster := data.response.cluster) is not None:
        before, after = sum_by_cluster(before, cluster), sum_by_cluster(after, cluster)
    variance = np.vecdot(before, before)
    return np.sqrt(np.where(variance > 0, np.vecdot(after, after) / variance, 1.0))


def fit_knn(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit z, with each censored value raised to the mean of its nearest events."""
    count = estimator.correction_settings.neighbours
    means = data.get_or_compute(("neighbours", count), lambda: find_neighbours(data, count))
    imputed = means.apply(data.z)
    margin = TIE_TOLERANCE * data.z.std(axis=1, keepdims=True)
    is_imputed = ~data.event & (imputed > data.z + margin)
    response = np.where(is_imputed, imputed, data.z)
    fit = fit_corrected(estimator, data, context, CorrectedResponse(response))
    residual = response - fit.fitted
    if fit.band:
        constant = np.ones_like(residual)[:, None]
        factor = compute_reuse_factors(data, means, is_imputed, residual, constant)
        fit.band = ScaledBand(fit.band, factor if len(data.smooth_names) < 2 else factor[:, None])
    if fit.se is not None and fit.operator:
        matrix, one_minus_leverage, _ = exclude_exact_rows(fit.operator)
        residual /= one_minus_leverage
        fit.se = fit.se * compute_reuse_factors(data, means, is_imputed, residual, matrix)
    return fit
