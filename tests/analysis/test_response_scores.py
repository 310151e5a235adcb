"""Pair scores, folds and survival curves for each kind of response, against their definitions."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

from censorsim.analysis.cross_validation import assign_folds, take_weighted_rows
from censorsim.analysis.pair_scores import score_concordance, score_rank_loss
from censorsim.analysis.survival_curves import estimate_plotted_curve
from censorsim.analysis.turnbull import estimate_turnbull_curve
from censorsim.components.kinds import ResponseKind
from censorsim.data.response import Response
from censorsim.data.sample import Sample


def draw_response(rng, kind, row_count=40):
    z, gap, weights = rng.integers(1, [[[12]], [[4]], [[5]]], (3, 1, row_count)).astype(float)
    event = rng.random(z.shape) < 0.7
    if kind == "interval":
        lower = np.where(event & (rng.random(z.shape) < 0.2), -np.inf, z)
        upper = np.where(event, z + gap - 1, np.inf)
        return Response.from_bounds(lower, upper, False, weights=weights)
    side = ResponseKind.LEFT_CENSORED if kind == "left" else ResponseKind.RIGHT_CENSORED
    entry = np.where(gap == 1, -np.inf, z - gap) if kind == "entry" else None
    return Response(z, event, side, entry=entry, weights=weights)


@pytest.mark.parametrize("kind", ["right", "left", "interval", "entry"])
@pytest.mark.parametrize("seed", range(5))
def test_pair_scores_match_sums_over_pairs(kind, seed):
    rng = np.random.default_rng(seed)
    response = draw_response(rng, kind)
    predicted, strata = rng.integers(0, 6, 40).astype(float), rng.integers(0, 3, 40)
    (lower,), (upper,) = response.get_bounds()
    weights, event = response.weights.T * response.weights, response.event[0]
    is_strict = ~event[:, None] & event if kind == "left" else lower < upper
    is_earlier = (upper[:, None] < lower) | ((upper[:, None] == lower) & is_strict)
    if kind == "entry":
        is_earlier &= response.entry[0] < upper[:, None]
    else:
        gaps = (lower - predicted) - (upper - predicted)[:, None]
        row_count = response.weights.sum()
        expected = (weights * gaps.clip(min=0)).sum(), row_count * (row_count - 1)
        assert score_rank_loss(response, predicted) == pytest.approx(expected)
    agreement = (np.sign(predicted - predicted[:, None]) + 1) / 2
    for codes, is_compared in ((None, True), (strata, strata[:, None] == strata)):
        pairs = weights * is_earlier * is_compared
        expected = (pairs * agreement).sum(), pairs.sum()
        assert score_concordance(response, predicted, codes) == pytest.approx(expected)


@pytest.mark.parametrize("cluster_count", [3, 17])
def test_assign_folds_keeps_clusters_whole(cluster_count):
    rng = np.random.default_rng(cluster_count)
    cluster = rng.permutation(60) % cluster_count
    response = Response(rng.random((1, 60)), np.ones((1, 60)), cluster=[cluster])
    data = Sample(("intercept",), np.ones((1, 1, 60)), None, response)
    folds = assign_folds(data)
    assert len(folds) == min(5, cluster_count) and (folds.sum(axis=0) == 1).all()
    for weights in folds:
        assert set(cluster[weights > 0]).isdisjoint(cluster[weights == 0])
        codes = np.unique(take_weighted_rows(data, 1 - weights).response.cluster)
        assert list(codes) == list(range(len(codes)))


@pytest.mark.parametrize("kind", ["right", "left"])
@pytest.mark.parametrize("seed", range(3))
def test_turnbull_curve_of_one_sided_censoring_is_kaplan_meier(kind, seed):
    response = draw_response(np.random.default_rng(seed), kind)
    (lower,), (upper,) = response.get_bounds()
    upper = upper - 0.25 * ~response.event[0]  # At a tie, a left-censored value is the smaller.
    curve = estimate_plotted_curve(response)
    x, survival = estimate_turnbull_curve(lower, upper, response.weights[0])
    grid = np.arange(curve.x[0], curve.x[-1]) + 0.5
    expected = curve.survival[curve.x.searchsorted(grid) - 1]
    assert np.interp(grid, x, survival) == pytest.approx(expected, abs=1e-5)


def test_turnbull_curve_of_current_status_data_is_isotonic_regression():
    rng = np.random.default_rng(1)
    visit = np.sort(rng.uniform(0, 3, 500))
    has_failed = rng.exponential(size=500) < visit
    lower, upper = np.where(has_failed, -np.inf, visit), np.where(has_failed, visit, np.inf)
    x, survival = estimate_turnbull_curve(lower, upper, np.ones(500))
    assert 1 - np.interp(visit, x, survival) == pytest.approx(
        isotonic_regression(has_failed).x, abs=1e-5
    )
