"""Standard errors for clustered rows, from each row's influence on an estimate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array, add_term_axis, drop_term_axis
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.cluster_scores import sum_by_cluster
from censorsim.estimators.linear import Basis, get_design_matrix
from censorsim.estimators.smoothers.adjustments import ScaledBand
from censorsim.kernels import clusters

BAND_FUNCTION_COUNT = 5  # The cosines of t over which a band's design effect is averaged.


class ClusteredErrors(NamedTuple):
    """Standard errors and the degrees of freedom of Student's t, each as (replicate, term)."""

    se: Array
    t_df: Array


def compute_clustered_se(influence: Array, cluster: Array, basis: Basis) -> ClusteredErrors:
    """Return clustered SEs with a correction for few clusters, and their degrees of freedom.

    The variance is Σ (u/(1 − h))² over the clusters, where u is the sum of a cluster's influences.
    This approximates the jackknife that omits one cluster. In the working model `basis`, let a be
    the term's row of (X′WX)⁻¹X′√W and H the hat matrix, both restricted to the cluster. Then
    h = a′Ha/a′a. The degrees of freedom are Satterthwaite's, (Σ a′a)²/Σ (a′a)², and at most the
    number of clusters less 1. Both are NaN for a term that depends on an exactly fitted cluster.

    Args:
        influence: Each row's influence on the estimates, as (replicate, term, row). It includes
            any frequency weight, and no correction for leverage.
        cluster: The rows' codes, as (replicate, row).
        basis: The design matrix, weighted by each row's information. Its last columns are the
            terms, and the others are nuisance columns, such as a hazard model's intercept.
    """
    results, code_count = np.empty((2, *influence.shape[:2])), int(cluster.max(initial=0)) + 1
    codes, working_model = cluster.view(np.uintp), (basis.q, basis.weights, basis.r_inverse)
    clusters.compute_jackknife_se(
        np.ascontiguousarray(influence), codes, code_count, *working_model, results
    )
    return ClusteredErrors(*results)


def compute_cluster_sandwich_se(
    influence: Array, cluster: Array, fit: Fit, basis: Basis | None
) -> Array:
    """Return the SEs of `compute_clustered_se`, and store their degrees of freedom in `fit`.

    Without a `basis` they are the uncorrected SEs of `se: sandwich`, as in R's survival package.
    """
    if basis is None:
        sums = sum_by_cluster(influence, cluster)
        return np.sqrt(np.vecdot(sums, sums))
    se, fit.extras["t_df"] = compute_clustered_se(influence, cluster, basis)
    return se


def build_working_basis(data: Sample, weights: Array | None, smooths: bool) -> Basis:
    """Return the `basis` for `compute_clustered_se`. A smooth term counts as a line in t."""
    if not smooths:
        return Basis.from_columns(get_design_matrix(data), weights)
    assert data.t is not None
    line = np.hstack([np.ones_like(data.z)[:, None], add_term_axis(data.t)])
    covariates = data.points.drop_intercept(data.has_intercept).x
    return Basis.from_columns(np.concatenate([line, covariates], axis=1), weights)


def scale_band(band: Callable[[Array | None], Array], scores: Array, data: Sample) -> ScaledBand:
    """Return a smoother's `band` multiplied by the root of the clusters' design effect.

    The design effect is the ratio of the clustered to the independent variance of Σ score × φ(t),
    summed over the first cosines φ. `scores` are the weighted residuals, as (replicate, row). A
    band is used with a normal quantile, so the factor (G + 1)/(G − 1) allows for G clusters.
    """
    assert data.t is not None and data.response.cluster is not None
    factors = [
        compute_design_factor(t, scores, data.response.cluster)
        for t in add_term_axis(data.t).swapaxes(0, 1)
    ]
    return ScaledBand(band, drop_term_axis(np.stack(factors, axis=1)[:, :, None]))


def compute_design_factor(t: Array, scores: Array, cluster: Array) -> Array:
    """Return the factor of `scale_band` for one smooth variable `t`, as (replicate,)."""
    angle = np.pi * (t - t.min(axis=1, keepdims=True)) / np.ptp(t, axis=1, keepdims=True)
    products, cosine = np.empty((len(t), BAND_FUNCTION_COUNT, t.shape[1])), np.cos(angle)
    products[:, 0], products[:, 1] = scores, scores * cosine
    for k in range(2, BAND_FUNCTION_COUNT):
        products[:, k] = 2 * cosine * products[:, k - 1] - products[:, k - 2]
    products[:, 0] /= np.sqrt(2)  # All functions then have the same norm.
    sums = sum_by_cluster(products, cluster)
    design_effect = np.vecdot(sums, sums).sum(axis=1) / np.vecdot(products, products).sum(axis=1)
    cluster_count = np.count_nonzero(sums[:, 0], axis=1)
    inflation = np.where(cluster_count > 1, (cluster_count + 1) / (cluster_count - 1), np.nan)
    return np.sqrt(np.maximum(design_effect, 1) * inflation)
