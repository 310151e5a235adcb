"""Bootstrap standard errors, from refits to resampled rows or clusters."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.errors import Failure
from censorsim.estimators.context import Context

RESAMPLING_STREAM = 3
MAX_BATCH_ROWS = 1 << 15  # Summed over the resamples in a batch.
FitFunction = Callable[[Estimator, Sample, Context], tuple[Fit, dict[int, Failure]]]


class Resample(NamedTuple):
    """The rows of one resample, and their frequency weights and cluster codes if they are new."""

    rows: Array
    weights: Array | None = None
    cluster: Array | None = None


def draw_cluster_resamples(cluster: Array, rng: np.random.Generator, count: int) -> list[Resample]:
    """Draw whole clusters with replacement. A cluster that is drawn twice gets two codes."""
    order, sizes = cluster.argsort(kind="stable"), np.unique(cluster, return_counts=True)[1]
    ends, resamples = sizes.cumsum(), []
    for drawn in rng.integers(len(sizes), size=(count, len(sizes))):
        codes = np.repeat(np.arange(len(sizes)), sizes[drawn])
        offsets = ends[drawn] - sizes[drawn].cumsum()
        resamples.append(Resample(order[np.arange(len(codes)) + offsets[codes]], cluster=codes))
    return resamples


def draw_weighted_resamples(weights: Array, rng: np.random.Generator, count: int) -> list[Resample]:
    """Resample the expanded rows, by drawing multinomial weights with the same total."""
    total = weights.sum()
    draw_count = max(round(total), 1)
    counts = rng.multinomial(draw_count, weights / total, size=count)
    return [Resample(np.flatnonzero(c), c[c > 0] * (total / draw_count)) for c in counts]


def draw_batches(data: Sample, rng: np.random.Generator, count: int) -> Iterator[Sample]:
    """Yield `count` resamples of a sample with one replicate, in batches of equal row count."""
    cluster, weights, row_count = data.response.cluster, data.response.weights, data.z.shape[1]

    def select_rows(rows: Array, **new_arrays: Array) -> Sample:
        arrays = {name: array[0][..., rows] for name, array in data.get_arrays().items()}
        arrays |= {name: array.swapaxes(0, 1) for name, array in arrays.items() if array.ndim == 3}
        return data.replace_arrays(**arrays | new_arrays)

    if cluster is not None:
        resamples, field = draw_cluster_resamples(cluster[0], rng, count), "cluster"
    elif weights is not None:
        resamples, field = draw_weighted_resamples(weights[0], rng, count), "weights"
    else:
        yield select_rows(rng.integers(row_count, size=(count, row_count)))
        return
    resamples.sort(key=lambda resample: len(resample.rows))
    for _, group in itertools.groupby(resamples, lambda resample: len(resample.rows)):
        rows, values = zip(*((item.rows, getattr(item, field)) for item in group), strict=True)
        yield select_rows(np.stack(rows), **{field: np.stack(values)})


def fit_resamples(
    estimator: Estimator,
    data: Sample,
    context: Context,
    fit: Fit,
    index: int,
    estimate: FitFunction,
) -> Iterator[tuple[Fit, Array]]:
    """Yield the fit and the success mask of each batch of resamples of replicate `index`."""
    resample_count, replicate = estimator.resamples, data.take([index])
    estimator = estimator.replace_keys(se="none")
    if "smoothing" in estimator.settings:  # Repeated rows would make GCV interpolate, so fix λ.
        estimator = estimator.replace_keys(smoothing=fit.extras["smoothing"][index].tolist())
    rng = context.create_rng(index, RESAMPLING_STREAM)
    stream = (*context.stream, int(context.ids[index]), RESAMPLING_STREAM)
    batch_size, next_id = max(1, MAX_BATCH_ROWS // data.z.shape[1]), 0
    while next_id < resample_count:
        for batch in draw_batches(replicate, rng, min(batch_size, resample_count - next_id)):
            ids, next_id = next_id + np.arange(len(batch.z)), next_id + len(batch.z)
            batch_context = Context(ids, stream, {}, context.supervisor, context.time_limit)
            refit, failures = estimate(estimator, batch, batch_context)
            yield refit, ~np.isin(ids, list(failures))


def compute_resample_sd(batches: list[Array], resample_count: int) -> Array | float:
    """Return the SD of the successful resamples' coefficients, or NaN if under half succeeded."""
    coef = np.concatenate(batches)
    return coef.std(axis=0, ddof=1) if len(coef) >= max(2, resample_count / 2) else np.nan


def compute_bootstrap_se(
    estimator: Estimator, data: Sample, context: Context, fit: Fit, estimate: FitFunction
) -> Array:
    """Return the bootstrap SE of `fit.coef`, using `estimate` to fit the resamples.

    With G clusters the variance is multiplied by G/(G − 1), and `t_df` in `fit.extras` is G − 1.
    """
    assert fit.coef is not None
    se = np.full(fit.coef.shape, np.nan)
    for index in context.get_active_indices():
        batches, last_resample = [], -1
        for refit, succeeded in fit_resamples(estimator, data, context, fit, index, estimate):
            assert refit.coef is not None
            batches.append(refit.coef[succeeded])
            last_resample += len(succeeded)
            context.progress(last_resample / estimator.resamples)
        se[index] = compute_resample_sd(batches, estimator.resamples)
    if data.response.cluster is not None:
        df = np.count_nonzero(np.diff(np.sort(data.response.cluster)), axis=1)[:, None]
        fit.extras["t_df"] = t_df = np.where(df > 0, df, np.full(se.shape, np.nan))
        se *= np.sqrt(1 + 1 / t_df)
    return se
