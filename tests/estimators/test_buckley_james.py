"""The Buckley–James iteration, against a reference implementation."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from support import draw_sample, fit_sample

from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators import buckley_james, likelihood
from censorsim.estimators.fitting import estimate


def draw_discrete_sample(count, n=80):
    """Return data in which many rows differ only in their event indicator."""
    rng = np.random.default_rng(1)
    x = np.round(rng.normal(size=(count, 3, n)))
    x[:, 0] = 1
    y, limit = x.sum(axis=1) + rng.integers(3, size=(count, n)), rng.integers(5, size=(count, n))
    t = rng.integers(4, size=(count, n))
    return Sample(("intercept", "a", "b"), x, t, Response(np.minimum(y, limit), y <= limit))


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.slow
def test_buckley_james_matches_reference_fixed_points_and_cycle_means(has_ties):
    data = (
        replace(draw_discrete_sample(20), t=None)
        if has_ties
        else draw_sample(count=40, n=20, smooth=False, limit=1.5)
    )
    result = fit_sample(data, use="bj", rounding="ignore")
    cycle_count, ones = 0, np.ones(data.z.shape[1])
    for x, z, event, coef in zip(data.x.mT, data.z, data.event, result.coef, strict=True):
        path = [reference.solve_least_squares(x, z, event * 1.0)]
        for _ in range(100 if has_ties else 250):
            mean = (x * path[-1]).sum(axis=1)
            path.append(
                reference.solve_least_squares(
                    x, mean + reference.impute_tail_means(z - mean, event, ones), ones
                )
            )
            if (np.abs(np.subtract(path[:-1], path[-1])).max(axis=1) < 1e-10).any():
                break  # The path has reached a fixed point or a cycle.
        period = next(
            k for k in range(1, 100) if np.allclose(path[-1], path[-1 - k], atol=1e-7, rtol=0)
        )
        cycle_count += period > 1
        np.testing.assert_allclose(coef, np.mean(path[-period:], axis=0), atol=1e-4)
    assert cycle_count > 3
    assert result.extras["converged"].all()


@pytest.mark.parametrize("use", ["bj", "bj_ss"])
def test_buckley_james_reversed_tied_rows_give_same_fit(use):
    data = draw_discrete_sample(20)
    first, second = (
        fit_sample(sample, use=use) for sample in (data, data.take_rows(np.arange(80)[::-1]))
    )
    np.testing.assert_allclose(first.coef, second.coef, atol=1e-6)
    np.testing.assert_allclose(first.se, second.se, rtol=1e-5)


def test_buckley_james_iteration_limit_reports_no_convergence():
    extras = fit_sample(draw_sample(limit=0.0), use="bj", iterations=2).extras
    assert (extras["converged"][0], extras["iterations"][0]) == (0, 2)


@pytest.mark.parametrize("use", ["bj", "tobit", "weibull"])
def test_linear_kernel_matches_generic_iteration(use, monkeypatch):
    data = draw_sample(count=30, n=25, smooth=False, limit=1.5)
    specialised = fit_sample(data, use=use)
    for module in (buckley_james, likelihood):
        monkeypatch.setattr(module, "prepare_linear", None)
    generic = fit_sample(data, use=use)
    np.testing.assert_array_equal(specialised.extras["iterations"], generic.extras["iterations"])
    np.testing.assert_allclose(
        [specialised.coef, specialised.se], [generic.coef, generic.se], rtol=1e-9
    )


@pytest.mark.parametrize("use", ["bj", "bj_ss"])
def test_buckley_james_level_without_events_is_distinguished_from_collinearity(use):
    data = draw_discrete_sample(3)
    data.x[:, 1] = data.x[:, 1] > 0
    data.event[1] &= data.x[1, 1] == 0
    data.x[2, 2] = data.x[2, 1]
    failures = estimate(Estimator.from_keys(use), data)[1]
    assert list(failures) == [2, 3]
    assert failures[2].reason.startswith("a factor level has no event")
    assert failures[3].reason == "the columns are collinear on the rows used"
