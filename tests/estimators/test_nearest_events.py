"""The correction `knn`, against a dense implementation of its definition."""

from dataclasses import replace

import numpy as np
import pytest
from support import draw_sample, fit_sample

from censorsim.components.kinds import ResponseKind
from censorsim.estimators.nearest_events import find_neighbours

KNN = {"correction": "knn", "model": "linear"}


def compute_dense_weights(data, neighbour_count):
    """Return the weight of each event in each censored row's mean, for the first replicate."""
    inputs, event = data.build_inputs(data.points)[0], data.event[0]
    inputs = inputs[np.ptp(inputs, axis=1) > 0]
    inputs = inputs / inputs.std(axis=1, keepdims=True)
    count, weights = min(neighbour_count, event.sum()), np.zeros((len(event), len(event)))
    for row in np.flatnonzero(~event):
        distances = np.linalg.norm(inputs - inputs[:, [row]], axis=0)
        distances[~event] = np.inf
        is_tied = np.isclose(distances, np.sort(distances)[count - 1], rtol=0, atol=1e-9)
        is_nearer = (distances < distances[is_tied].min()) & ~is_tied
        weights[row] = (is_nearer + is_tied * (count - is_nearer.sum()) / is_tied.sum()) / count
    return weights


def impute_dense(data, neighbour_count):
    means = compute_dense_weights(data, neighbour_count) @ data.z[0]
    return np.where(data.event, data.z, np.maximum(data.z, means))


def draw_tied_sample(seed, count=1):
    data = draw_sample(seed, count)
    data.x[:, 1], data.x[:, 2] = data.x[:, 1] > data.x[:, 1].mean(), data.x[:, 2].round() / 10
    return data.replace_arrays(t=(3 * data.t).round() / 10, z=data.z.round(1))


@pytest.mark.parametrize("draw", [draw_sample, draw_tied_sample])
@pytest.mark.parametrize("neighbour_count", [1, 5, 17, 1000])
@pytest.mark.parametrize("model", ["linear", "spline"])
def test_knn_equals_uncorrected_fit_to_dense_imputation(draw, neighbour_count, model):
    data, keys = draw(1, 4), {"model": model} | ({"smoothing": 0.01} if model == "spline" else {})
    fit = fit_sample(data, correction="knn", neighbours=neighbour_count, **keys)
    for index in range(4):
        single = data.take([index])
        imputed = single.replace_arrays(z=impute_dense(single, neighbour_count))
        expected = fit_sample(imputed, correction="none", **keys)
        np.testing.assert_allclose(fit.fitted[index], expected.fitted[0], atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_knn_tied_distances_do_not_depend_on_row_order_or_batch(seed):
    data, order = draw_tied_sample(seed, 3), np.random.default_rng(seed).permutation(60)
    fit, permuted = fit_sample(data, **KNN), fit_sample(data.take_rows(order), **KNN)
    np.testing.assert_allclose([permuted.coef, permuted.se], [fit.coef, fit.se], atol=1e-10)
    single = fit_sample(data.take([2]), **KNN)
    np.testing.assert_array_equal([single.coef[0], single.se[0]], [fit.coef[2], fit.se[2]])


def test_knn_se_moves_imputed_errors_to_the_neighbours():
    data = draw_sample(n=80)
    x, response, event = data.points.stack_columns()[0].T, impute_dense(data, 5)[0], data.event[0]
    weights = compute_dense_weights(data, 5) * (response > data.z[0])[:, None]
    operator = np.linalg.pinv(x)
    residual = (response - x @ operator @ response) / (1 - np.diag(x @ operator))
    errors = residual - residual[event].mean()
    influence = operator * (residual - weights @ errors) + (operator @ weights) * errors
    expected = np.linalg.norm(influence, axis=1)
    np.testing.assert_allclose(fit_sample(data, **KNN).se[0], expected, rtol=1e-8)


@pytest.mark.slow
def test_knn_se_matches_sampling_sd():
    """The SD of 1,500 estimates has a relative SE of 1.8%, and the tolerance is four of those."""
    fit = fit_sample(draw_sample(count=1500, n=150), neighbours=1, **KNN)
    np.testing.assert_allclose(np.sqrt((fit.se**2).mean(axis=0)), fit.coef.std(axis=0), rtol=0.073)


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_find_neighbours_constant_column_is_ignored(value):
    data = draw_sample()
    data.x[:, 1] = value
    with np.errstate(all="ignore"):
        means = find_neighbours(data, 5).apply(data.z)
    np.testing.assert_allclose(means[0], compute_dense_weights(data, 5) @ data.z[0])


def test_knn_band_of_several_terms_is_scaled_by_replicate():
    data = draw_sample(count=2)
    t = np.stack([data.t, np.random.default_rng(1).random(data.t.shape)], axis=1)
    data = replace(data, t=t, smooth_names=("t1", "t2"))
    keys = {"correction": "knn", "model": "pspline", "smoothing": 1}
    expected = fit_sample(data.take([1]), **keys).band(None)[0]
    np.testing.assert_allclose(fit_sample(data, **keys).band(None)[1], expected)


def test_find_neighbours_identical_events_are_stored_once():
    data = draw_sample(n=4000, smooth=False)
    data.x[:, 1:] = data.x[:, 1:] > data.x[:, 1:].mean(axis=2, keepdims=True)
    assert find_neighbours(data, 5).weights.nnz == (~data.event).sum()


def test_knn_without_covariates_imputes_mean_of_all_events():
    data = draw_sample(smooth=False).select_columns(("intercept",))
    expected = np.where(data.event, data.z, np.maximum(data.z, data.z[data.event].mean())).mean()
    assert fit_sample(data, **KNN).coef[0, 0] == pytest.approx(expected)


def test_knn_left_censoring_and_weights_equal_reflected_and_repeated_rows():
    data, weights = draw_sample(), 1 + np.arange(60) % 3
    expected = fit_sample(data.take_rows(np.repeat(np.arange(60), weights)), **KNN)
    changes = {"z": -data.z, "kind": ResponseKind.LEFT_CENSORED, "weights": weights[None]}
    fit = fit_sample(replace(data, response=replace(data.response, **changes)), **KNN)
    np.testing.assert_allclose([-fit.coef, fit.se], [expected.coef, expected.se])


def test_knn_clusters_of_duplicated_rows_keep_the_se():
    data, rows = draw_sample(n=300), np.repeat(np.arange(300), 2)
    doubled = data.take_rows(rows)
    doubled = replace(doubled, response=replace(doubled.response, cluster=rows[None]))
    expected, fit = fit_sample(data, **KNN), fit_sample(doubled, neighbours=10, **KNN)
    np.testing.assert_allclose(fit.coef, expected.coef)
    # The corrections for the leverage of a row and of a cluster differ by terms of order 1/n.
    np.testing.assert_allclose(fit.se, expected.se, rtol=1 / 300)
