"""Cross-validated scores of one estimator on one data set."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from censorsim.analysis.brier_score import HeldOutSurvival
from censorsim.analysis.hazards import get_stratum_codes, has_hazard_scale
from censorsim.analysis.pair_scores import score_concordance, score_rank_loss
from censorsim.analysis.response_columns import get_row_weights
from censorsim.analysis.survival_predictions import predict_test_survival, request_survival
from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.prediction import Prediction
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import estimate
from censorsim.metrics.concordance import PairSum, rank_values

FOLD_COUNT = 5
MAX_THREADED_BYTES = 1 << 25  # Larger design matrices are copied for one fold at a time.
CV_SCORES = ("cv_rank_loss", "cv_concordance")
NO_TIMES = np.empty(0)

StepCallback = Callable[[], None]


def assign_folds(data: Sample) -> Array:
    """Return the weight that each row has in each non-empty fold, as (fold, row).

    Rows are assigned round-robin in order of time, so the folds have similar times and do not
    depend on the order of the rows. A weighted row is divided as its copies would be. Clusters are
    assigned whole, by descending size and then by their first time.
    """
    response, weights = data.response, get_row_weights(data.response)
    sort_keys = [*data.build_inputs(data.points)[0], data.event[0], data.z[0]]
    if data.auxiliary is not None:
        sort_keys = [*data.auxiliary[0], *sort_keys]
    tie_breakers = (response.cluster, response.entry, response.lower, response.upper)
    order = np.lexsort([*(array[0] for array in tie_breakers if array is not None), *sort_keys])
    folds = np.arange(FOLD_COUNT)[:, None]
    if response.cluster is None:
        ends = np.empty_like(weights)
        ends[order] = weights[order].cumsum()
        offsets = ends - 1 - folds
        fold_weights = offsets // FOLD_COUNT - (offsets - weights) // FOLD_COUNT
    else:
        cluster = response.cluster[0]
        first_ranks = np.unique(cluster[order], return_index=True)[1]
        cluster_ranks = np.lexsort([first_ranks, -np.bincount(cluster, weights)]).argsort()
        fold_weights = weights * (cluster_ranks[cluster] % FOLD_COUNT == folds)
    return fold_weights[fold_weights.any(axis=1)]


def take_weighted_rows(data: Sample, weights: Array) -> Sample:
    """Return the rows with positive `weights`, with those weights and consecutive cluster codes."""
    subset = data.take_rows(weights > 0)
    if subset.response.weights is not None:
        subset = subset.replace_arrays(weights=weights[None, weights > 0])
    if subset.response.cluster is not None:
        subset = subset.replace_arrays(cluster=rank_values(subset.response.cluster[0])[None])
    return subset


def get_folds(data: Sample) -> Array:
    """Return `assign_folds(data)`, which is cached on the sample."""
    return data.get_or_compute("folds", lambda: assign_folds(data))


def evaluate_fold(
    estimator: Estimator, data: Sample, context: Context, test_weights: Array, times: Array
) -> tuple[dict[str, PairSum], Array | None]:
    """Fit the rows outside a fold, and return its pair sums and its survival at `times`.

    They are empty and None if the fit fails or if the estimator cannot predict them.
    """
    if estimator.uses_true_response:
        return {}, None
    test = take_weighted_rows(data, test_weights)
    training = take_weighted_rows(data, get_row_weights(data.response) - test_weights)
    context = replace(context, prediction_points={"test": test.points})
    context = request_survival(estimator, context, times)
    fit, failures = estimate(estimator.replace_keys(se="none"), training, context)
    if failures:
        return {}, None
    survival = predict_test_survival(estimator, training, fit, test, times) if len(times) else None
    return score_pairs(estimator, test, fit.predictions["test"]), survival


def score_pairs(estimator: Estimator, test: Sample, prediction: Prediction) -> dict[str, PairSum]:
    """Return the sums of each of `CV_SCORES` that applies to `prediction` at the rows `test`."""
    predicted = (prediction.get_mean() if prediction.risk is None else -prediction.risk)[0]
    if not np.isfinite(predicted).all():
        return {}
    strata = get_stratum_codes(test, estimator.strata) if has_hazard_scale(estimator) else None
    sums = {"cv_concordance": score_concordance(test.response, predicted, strata)}
    if test.response.cluster is not None and np.ptp(predicted) == 0:
        sums["cv_concordance"] = (0.0, 0)  # The fold's clusters have the same covariates.
    # A risk score has no residual, and truncated residuals are not comparable between rows.
    mean = prediction.mean
    if mean is not None and np.isfinite(mean).all() and test.response.entry is None:
        sums["cv_rank_loss"] = score_rank_loss(test.response, mean[0])
    return sums


def average_over_pairs(sums: list[PairSum]) -> float:
    """Pool the folds' sums into a mean per pair, which is NaN if there is no pair."""
    totals, pair_counts = zip(*sums, strict=True)
    return sum(totals) / sum(pair_counts) if sum(pair_counts) else np.nan


def cross_validate(
    estimator: Estimator,
    data: Sample,
    context: Context,
    on_step: StepCallback,
    jobs: int = 1,
    times: Array = NO_TIMES,
) -> tuple[dict[str, float], HeldOutSurvival | None]:
    """Return the `CV_SCORES` that apply, and the held-out survival at `times` on the scale of z.

    They are NaN and None if a fold fails. `on_step` follows each fold.

    Rows are compared only within a fold, since each fold's fit has a different intercept. Up to
    `jobs` threads fit the folds of a built-in estimator, whose kernels release the GIL.
    """
    folds = get_folds(data)
    thread_count = 1 if estimator.target or data.x.nbytes > MAX_THREADED_BYTES else jobs
    if thread_count > 1:  # The progress of single fits would interleave.
        context = replace(context, progress=lambda _: None)
    parallel = Parallel(min(thread_count, FOLD_COUNT), "threading", return_as="generator")
    tasks = (delayed(evaluate_fold)(estimator, data, context, weights, times) for weights in folds)
    fold_sums, curves, held_out = [], [], None
    for sums, survival in parallel(tasks):
        fold_sums.append(sums)
        if survival is not None:
            curves.append(survival)
        on_step()
    if len(curves) == len(folds):
        held_out = HeldOutSurvival(folds.nonzero()[1], folds[folds > 0], np.concatenate(curves))
    if not all(fold_sums):
        return dict.fromkeys(CV_SCORES, np.nan), held_out
    names = [name for name in CV_SCORES if all(name in sums for sums in fold_sums)]
    return {
        name: average_over_pairs([sums[name] for sums in fold_sums]) for name in names
    }, held_out
