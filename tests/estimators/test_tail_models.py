"""The models that extrapolate the residuals' Kaplan–Meier curve under `tail: fitted`."""

import numpy as np
import pytest
from scipy import stats
from support import fit_sample

from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators import tail_models
from censorsim.estimators.residual_curve import impute_residuals


def draw_residuals(distribution, shape, tail_mass):
    errors, end = distribution.rvs(shape, random_state=0), distribution.isf(tail_mass)
    return np.minimum(errors, end), errors <= end


def compute_mean_excess(distribution, threshold):
    return distribution.expect(lambda value: value - threshold, lb=threshold, conditional=True)


@pytest.mark.parametrize("u", [-1.0, 0.0, 1.5])
@pytest.mark.parametrize(
    ("compute_excess", "distribution"),
    [
        (tail_models.compute_lognormal_excess, stats.lognorm(0.4)),
        (tail_models.compute_weibull_excess, stats.weibull_min(1 / 0.4)),
        (tail_models.compute_loglogistic_excess, stats.fisk(1 / 0.4)),
    ],
)
def test_relative_excess_equals_quadrature(compute_excess, distribution, u):
    threshold = np.exp(0.4 * u)
    expected = compute_mean_excess(distribution, threshold) / threshold
    assert compute_excess(np.array(u), np.array(0.4)) == pytest.approx(expected)


def test_johnson_model_excess_equals_quadrature():
    residual, event = draw_residuals(stats.t(3), (1, 100), 0.3)
    model = tail_models.build_johnson_model(1.0, impute_residuals(residual, event))
    width = np.ptp(residual) / np.ptp(np.sinh(model.values))
    location, scale = 0.2, 0.8
    distribution = stats.johnsonsu(-location / scale, 1 / scale, scale=width)
    expected = compute_mean_excess(distribution, width * np.sinh(model.values.max()))
    u = (model.values.max() - location) / scale
    assert model.compute_excess(u, scale).item() == pytest.approx(expected)


def test_bounded_model_excess_of_uniform_errors_is_half_the_remaining_range():
    residual, event = draw_residuals(stats.uniform(), (1, 1000), 0.3)
    model = tail_models.build_bounded_model(1 / 0.7, 0.0, impute_residuals(residual, event))
    u = model.values.max(axis=1, keepdims=True)
    assert model.compute_excess(u, np.ones((1, 1))).item() == pytest.approx(0.15, rel=0.01)


def test_average_tails_scales_with_residuals_and_ignores_their_location():
    residual, event = draw_residuals(stats.gumbel_r(), (4, 100), 0.3)
    original = np.array(tail_models.average_tails(residual, event))
    transformed = np.array(tail_models.average_tails(100 * residual + 7, event))
    np.testing.assert_allclose(transformed, original * [[1e2], [1e4], [1e4]], rtol=1e-5)


def test_average_tails_is_independent_of_batch():
    residual, event = draw_residuals(stats.gumbel_r(), (4, 100), 0.3)
    batch = np.array(tail_models.average_tails(residual, event))
    single = np.array(tail_models.average_tails(residual[2:3], event[2:3]))
    np.testing.assert_array_equal(single, batch[:, 2:3])


@pytest.mark.slow
@pytest.mark.parametrize("tail_mass", [0.2, 0.4])
@pytest.mark.parametrize(
    "distribution", [stats.gumbel_r(), stats.gamma(2), stats.lognorm(0.5), stats.t(3)]
)
def test_fitted_tail_intercept_covers_skewed_and_heavy_tailed_errors(distribution, tail_mass):
    z, event = draw_residuals(distribution, (150, 1000), tail_mass)
    data = Sample(("intercept",), np.ones((150, 1, 1000)), None, Response(z, event))
    fit = fit_sample(data, use="bj", tail="fitted")
    assert np.mean(np.abs(fit.coef - distribution.mean()) < 1.96 * fit.se) > 0.88
    assert np.median(fit.se) < 0.25 * distribution.std()
