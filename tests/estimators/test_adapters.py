"""Left censoring, frequency weights and clusters for the estimators written for right censoring."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import draw_sample

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import InputError
from censorsim.estimators.bootstrap import draw_batches
from censorsim.estimators.clusters import compute_clustered_se
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import estimate
from censorsim.estimators.linear import Basis

NAMES = ["wls", "sdt", "bj", "gehan", "ss", "bj_ss"]


def add_arrays(data, **arrays):
    arrays = {name: np.broadcast_to(values, data.z.shape) for name, values in arrays.items()}
    return replace(data, response=replace(data.response, **arrays))


def fit_sample(keys, data):
    context = Context(np.arange(1, len(data.z) + 1), prediction_points={"rows": data.points})
    fit, failures = estimate(Estimator.from_keys(keys), data, context)
    assert not failures
    return fit


def draw_linear_sample(row_count):
    """Return one uncensored data set of y = 2 + 0.5x + e."""
    x, error = np.random.default_rng(1).normal(size=(2, 1, row_count))
    y, columns = 2 + 0.5 * x + error, np.stack([np.ones_like(x), x], axis=1)
    return Sample(("intercept", "x"), columns, None, Response(y, np.ones(y.shape, bool)), y)


@pytest.mark.parametrize("name", ["wls", "bj", "gehan"])
def test_left_censoring_recovers_coefficients(name):
    data = draw_linear_sample(5000)
    limit = np.random.default_rng(2).normal(0.5, 2.5, data.z.shape)
    response = Response(np.maximum(data.y, limit), data.y >= limit, ResponseKind.LEFT_CENSORED)
    fit = fit_sample(name, replace(data, response=response))
    assert (np.abs(fit.coef - [2, 0.5]) < 4 * fit.se).all() and (fit.se < 0.03).all()
    for values in (fit.fitted, fit.predict(data.points), fit.predictions["rows"].mean):
        assert_allclose(values, fit.coef @ data.x[0])


@pytest.mark.parametrize("name", NAMES)
def test_weighted_fit_equals_expanded_fit(name):
    data = draw_sample()
    weights = 1 + np.arange(data.z.shape[1]) % 3
    rows = np.repeat(np.arange(len(weights)), weights)
    fit = fit_sample(name, add_arrays(data, weights=weights))
    expected = fit_sample(name, data.take_rows(rows))
    assert_allclose([fit.coef, fit.se], [expected.coef, expected.se])
    assert_allclose(fit.fitted[:, rows], expected.fitted)
    if expected.band:
        assert_allclose(fit.band(None)[:, rows], expected.band(None))


@pytest.mark.parametrize(("weight", "message"), [(1.5, "whole numbers"), (1e6, "at most 2,000,")])
def test_weights_that_cannot_be_expanded_are_rejected(weight, message):
    with pytest.raises(InputError, match=message):
        fit_sample("bj", add_arrays(draw_sample(), weights=weight))


def test_reflection_of_skewed_errors_is_rejected():
    estimator = Estimator.from_keys({"correction": "weibull", "model": "network"})
    assert estimator.describe_unsupported_response(frozenset({ResponseKind.LEFT_CENSORED}))


def test_clustered_se_of_mean_equals_jackknife():
    y, cluster = np.random.default_rng(0).normal(size=15), np.repeat([3, 0, 1, 5], [1, 2, 4, 8])
    influence, basis = (y - y.mean()) / 15, Basis.from_columns(np.ones((1, 1, 15)))
    se, t_df = compute_clustered_se(influence[None, None], cluster[None], basis)
    shifts = [y[cluster != code].mean() - y.mean() for code in set(cluster)]
    assert_allclose([se.item(), t_df.item()], [np.linalg.norm(shifts), 15**2 / 85])


@pytest.mark.parametrize("name", ["wls", "sdt", "bj", "gehan"])
def test_clusters_of_one_row_give_independent_se(name):
    data = draw_linear_sample(2000)
    limit = np.random.default_rng(2).normal(3.5, 2.5, data.z.shape)
    data = data.replace_arrays(z=np.minimum(data.y, limit), event=data.y <= limit)
    fit = fit_sample(name, add_arrays(data, cluster=np.arange(2000)))
    assert_allclose(fit.se, fit_sample(name, data).se, rtol=0.003)


def test_single_cluster_gives_no_se():
    assert np.isnan(fit_sample("wls", add_arrays(draw_sample(), cluster=0)).se).all()


def test_bootstrap_draws_whole_clusters():
    cluster = np.array([4, 0, 4, 2, 4, 2])
    data = add_arrays(draw_linear_sample(6), cluster=cluster, z=np.arange(6.0))
    batches = list(draw_batches(data, np.random.default_rng(0), 30))
    assert sum(len(batch.z) for batch in batches) == 30
    for batch in batches:
        for rows, codes in zip(batch.z, batch.response.cluster, strict=True):
            assert all(list(rows[codes == k]) in ([1], [3, 5], [0, 2, 4]) for k in range(3))


@pytest.mark.parametrize("name", ["wls", "cox"])
def test_bootstrap_allows_for_copies_and_weights(name):
    data, keys = draw_linear_sample(100), {"use": name, "se": "bootstrap", "resamples": 500}
    expected, rows = fit_sample(keys, data).se, np.repeat(np.arange(100), 4)
    clustered = fit_sample(keys, add_arrays(data.take_rows(rows), cluster=rows))
    # The ratio of two such SEs has a Monte Carlo SE of 1/√500.
    assert_allclose(clustered.se, expected, rtol=0.18)
    assert (clustered.extras["t_df"] == 99).all()
    expanded = fit_sample(keys, data.take_rows(rows)).se
    assert_allclose(fit_sample(keys, add_arrays(data, weights=4)).se, expanded, rtol=0.18)
    assert (expanded < 0.59 * expected).all()  # The ratio tends to 1/2 as the row count grows.


@pytest.mark.parametrize("tail", ["event", "fitted"])
def test_left_censoring_hidden_lower_tail_withholds_only_intercept_se(tail):
    data = draw_sample(n=400, smooth=False)
    y = np.log(np.random.default_rng(1).exponential(size=data.z.shape))
    response = Response(np.maximum(y, -1.5), y > -1.5, ResponseKind.LEFT_CENSORED)
    fit = fit_sample({"use": "bj", "tail": tail}, replace(data, response=response))
    assert np.isnan(fit.se[0]).tolist() == [True, False, False]
    assert "left censoring hides" in fit.extras["warning"][0]
