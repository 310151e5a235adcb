"""The smoothing spline and its selection of λ, against a dense reference implementation."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from support import build_fitter, draw_sample, fit_sample

from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Points, Sample
from censorsim.estimators.fitting import estimate
from censorsim.estimators.linear import expand_operator


def build_spline_fitter(data, weights, rule):
    return build_fitter(data, weights, model="spline", smoothing=rule)


def draw_tied_weighted_sample(seed):
    data, rng = draw_sample(seed), np.random.default_rng(seed)
    weights = rng.uniform(0.2, 3, (1, 60)) * (rng.random((1, 60)) > 0.2)
    return replace(data, t=data.t.round(1)), weights


def fit_dense(data, weights, penalty):
    return reference.fit_spline(data.x[0, 1:].T, data.t[0], data.y[0], weights[0], penalty)


@given(st.integers(0, 10_000), st.floats(-7, 1))
@pytest.mark.slow
def test_spline_kalman_fit_matches_dense_reference(seed, exponent):
    data, weights = draw_tied_weighted_sample(seed)
    result, expected = (
        build_spline_fitter(data, weights, 10**exponent)(data.y),
        fit_dense(data, weights, 10**exponent),
    )
    np.testing.assert_allclose(result.coef[0], expected["coef"], atol=1e-7)
    np.testing.assert_allclose(result.fitted[0], expected["hat"] @ data.y[0], atol=1e-7)
    np.testing.assert_allclose(
        expand_operator(result.operator)[0][0], expected["operator"], atol=1e-7
    )
    np.testing.assert_allclose(
        result.operator.one_minus_leverage[0], 1 - np.diag(expected["hat"]), atol=1e-7
    )


@given(st.integers(0, 10_000), st.floats(-6, 1))
def test_band_posterior_variance_matches_dense_reference(seed, exponent):
    data, weights = draw_tied_weighted_sample(seed)
    variance = build_spline_fitter(data, weights, 10**exponent)(
        data.y
    ).band.compute_posterior_variance()
    centred = replace(data, x=data.x - data.x.mean(axis=2, keepdims=True))
    knot_variances = np.diag(fit_dense(centred, weights, 10**exponent)["posterior"])[2:]
    knot_indices = np.unique(data.t[0], return_inverse=True)[1]
    np.testing.assert_allclose(variance[0], knot_variances[knot_indices], rtol=1e-5)


@pytest.mark.parametrize("rule", ["gcv", "reml", "aicc", "bic"])
@pytest.mark.parametrize("seed", range(8))
def test_select_penalty_finds_global_minimum(rule, seed):
    data, weights = draw_tied_weighted_sample(seed)
    selected = build_spline_fitter(data, weights, rule)(data.y).tuning[0]
    candidates = [*np.logspace(-8, 2, 100), selected * 1.003, selected / 1.003]
    if rule == "bic":
        max_df = (weights > 0).sum() / 2
        candidates = [
            penalty
            for penalty in candidates
            if np.trace(fit_dense(data, weights, penalty)["hat"]) < max_df
        ]
    assert fit_dense(data, weights, selected)[rule] <= min(
        fit_dense(data, weights, penalty)[rule] for penalty in candidates
    )


def draw_wide_sample(first_gap):
    """Return 90 rows with 11 covariates, whose two smallest t are `first_gap` apart."""
    data, rng = draw_sample(n=90), np.random.default_rng(2)
    x = np.hstack([data.x, rng.normal(size=(1, 9, 90))])
    t = np.linspace(0, 6, 90)[None]
    t[0, 0] = t[0, 1] - first_gap
    columns = (*data.columns, *(f"w{index}" for index in range(9)))
    y = x[:, 1] + 2 * np.sin(t) + rng.normal(size=t.shape)
    return Sample(columns, x, t, Response(y, np.ones(y.shape, bool)), y)


@pytest.mark.parametrize("rule", ["gcv", "reml"])
@pytest.mark.parametrize("first_gap", [0.1, 0.002, 0.0])
def test_select_penalty_wide_design_minimises_dense_criterion(rule, first_gap):
    data, weights = draw_wide_sample(first_gap), np.linspace(0.5, 1.5, 90)[None]
    selected = build_spline_fitter(data, weights, rule)(data.y).tuning[0]
    values = [fit_dense(data, weights, selected * ratio)[rule] for ratio in (1, 1.003, 1 / 1.003)]
    assert np.argmin(values) == 0


@pytest.mark.parametrize("first_gap", [1e-3, 1e-4, 1e-7, 1e-12])
def test_select_penalty_tiny_first_gap_is_close_to_tie(first_gap):
    close, tied = draw_wide_sample(first_gap), draw_wide_sample(0.0)
    selected, expected = (
        build_spline_fitter(data, None, "gcv")(tied.y).tuning for data in (close, tied)
    )
    np.testing.assert_allclose(selected, expected, rtol=1e-9 + 10 * first_gap, equal_nan=False)


@pytest.mark.parametrize("first_gap", [0.1, 0.0])
def test_spline_fitter_reused_for_other_responses_matches_new_fitter(first_gap):
    data, rng = draw_wide_sample(first_gap), np.random.default_rng(1)
    data.x[0, :, 0] = data.x[0, :, 1]
    copied = data.y.copy()
    copied[0, 0] = copied[0, 1]  # At a tie, `auto` then merges the first two rows.
    other = np.cos(3 * data.t) + rng.normal(size=copied.shape)
    fitter, tuning = build_spline_fitter(data, None, "auto"), np.array([0.01])
    calls = [(data.y,), (copied,), (other,), (other, tuning), (data.y, tuning), (data.y,)]
    for arguments in calls:
        result, expected = fitter(*arguments), build_spline_fitter(data, None, "auto")(*arguments)
        assert np.array_equal(result.tuning, expected.tuning)
        assert np.array_equal(result.fitted, expected.fitted)


def test_spline_predictions_are_cubic_inside_and_linear_outside():
    data, weights = draw_tied_weighted_sample(1)
    knots, grid = np.unique(data.t), np.linspace(-2, 8, 200)
    curve = CubicSpline(knots, fit_dense(data, weights, 1e-3)["f"], bc_type="natural")
    inside = grid.clip(knots[0], knots[-1])
    result = build_spline_fitter(data, weights, 1e-3)(data.y).predict(
        Points(np.zeros((1, 3, 200)), grid[None])
    )
    np.testing.assert_allclose(
        result[0], curve(inside) + (grid - inside) * curve(inside, 1), atol=1e-8
    )


def test_spline_formula_se_matches_dense_reference():
    data, _ = draw_tied_weighted_sample(2)
    expected = fit_dense(data, np.ones((1, 60)), 0.01)
    variance = np.sum((data.y[0] - expected["hat"] @ data.y[0]) ** 2) / (
        60 - np.trace(expected["hat"])
    )
    se = fit_sample(data, use="ss", correction="oracle", smoothing=0.01, se="formula").se[0]
    np.testing.assert_allclose(se, np.sqrt(variance) * np.linalg.norm(expected["operator"], axis=1))


@pytest.mark.parametrize("use", ["ss", "bj_ss", "wls"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 1e9)])
def test_spline_affine_t_gives_same_fit(use, scale, shift):
    data = draw_sample()
    transformed = replace(data, t=data.t * scale + shift)
    np.testing.assert_allclose(
        fit_sample(transformed, use=use).fitted, fit_sample(data, use=use).fitted, atol=1e-4
    )


def test_spline_t_differing_by_rounding_error_acts_as_tie():
    tied, close = draw_sample(), draw_sample()
    tied.t[0, :2], close.t[0, :2] = 0.3, (0.3, 0.1 + 0.2)
    np.testing.assert_allclose(
        fit_sample(close, use="ss").fitted, fit_sample(tied, use="ss").fitted, atol=1e-9
    )


def test_spline_100000_random_t_stays_accurate():
    data = draw_sample(n=100_000)
    result = fit_sample(data, use="ss", correction="oracle")
    truth = 1 + data.x[:, 1] - 0.5 * data.x[:, 2] + 2 * np.sin(data.t)
    assert np.mean((result.fitted - truth) ** 2) < 3 * result.extras["df"][0] / 100_000 < 1e-3


def draw_uncensored_sample(t, f, seed=0):
    """Return data sets with no covariates and standard normal errors."""
    y = f + np.random.default_rng(seed).normal(size=t.shape)
    event = np.ones(t.shape, bool)
    return Sample(("intercept",), np.ones_like(t)[:, None], t, Response(y, event), y)


def draw_clustered_t(design):
    rng = np.random.default_rng(1)
    if design == "lognormal":
        t = rng.lognormal(0, 3, (20, 300))
        return t, np.log(t)
    t = rng.uniform(0, 6, (20, 300))
    t[:, 0] = design
    return t, 2 * np.sin(t)


def fit_with_auto_rule(data, correction):
    estimator = Estimator.from_keys({"model": "spline", "correction": correction, "se": "none"})
    return estimate(estimator, data)[0]


def draw_2022_design(n, count):
    """Return the 2022 design at 40% censoring, as in plm_censored.yaml, and its true mean."""
    rng = np.random.default_rng(0)
    x, t = rng.random((count, 2, n)), np.tile(6 * (np.arange(n) + 0.5) / n, (count, 1))
    mean = -2 * x[:, 0] + 0.5 * x[:, 1] + 3 * t * np.sin(t)
    y = mean + rng.normal(size=t.shape)
    c = rng.normal(0, 2 * y.std(), t.shape)
    c += np.quantile(y - c, 0.6)
    return Sample(("a", "b"), x, t, Response(np.minimum(y, c), y <= c), y), mean


@pytest.mark.parametrize("seed", range(8))
def test_auto_rule_minimises_gcv_near_inflated_gcv_minimum(seed):
    data, weights = draw_sample(seed), np.ones((1, 60))
    selected = build_spline_fitter(data, weights, "auto")(data.y).tuning[0]
    minimiser = min(
        np.logspace(-8, 2, 200),
        key=lambda penalty: fit_dense(data, weights, penalty)["inflated_gcv"],
    )
    nearby = [
        fit_dense(data, weights, penalty)["gcv"] for penalty in minimiser * np.geomspace(0.5, 2, 20)
    ]
    assert (
        minimiser / 4 < selected < minimiser * 4
    )  # A factor of 2.6 from the minimum on the coarse grid.
    assert fit_dense(data, weights, selected)["gcv"] <= min(nearby) * (1 + 1e-6)


@pytest.mark.parametrize("design", ["lognormal", 9999, -9999])
def test_gcv_rule_clustered_t_reaches_minimum(design):
    data = draw_uncensored_sample(*draw_clustered_t(design))

    def compute_gcv(rule):
        result = build_spline_fitter(data, None, rule)(data.y)
        value = np.sum((data.y - result.fitted) ** 2, axis=1) / (300 - result.df) ** 2
        return np.where(result.df < 0.75 * 300, value, np.inf)

    minimum = np.min([compute_gcv(penalty) for penalty in np.logspace(-22, 2, 97)], axis=0)
    assert (compute_gcv("gcv") <= minimum * (1 + 1e-4)).all()


@pytest.mark.parametrize("design", ["lognormal", 9999, -9999])
def test_auto_rule_clustered_t_is_near_optimal(design):
    t, f = draw_clustered_t(design)
    data = draw_uncensored_sample(t, f)

    def compute_mse(rule):
        return np.mean((build_spline_fitter(data, None, rule)(data.y).fitted - f) ** 2, axis=1)

    best = np.min([compute_mse(penalty) for penalty in np.logspace(-22, 2, 49)], axis=0)
    assert compute_mse("auto").mean() < 1.5 * best.mean()


@pytest.mark.parametrize("design", ["lognormal", 9999, 1e6])
@pytest.mark.parametrize("rule", ["gcv", "reml", "auto"])
def test_spline_reversed_long_gap_gives_same_fit(design, rule):
    t, f = draw_clustered_t(design)
    weights = 1.0 * (np.random.default_rng(2).random(t.shape) > 0.4)
    weights[:, 0] = 1.0
    last, first = (
        build_spline_fitter(data, weights, rule)(data.y)
        for data in (draw_uncensored_sample(t, f), draw_uncensored_sample(-t, f))
    )
    np.testing.assert_allclose(first.fitted[weights > 0], last.fitted[weights > 0], atol=1e-5)
    # Rows of no weight may lie far beyond the others, which magnifies any error in the end slope.
    np.testing.assert_allclose(first.fitted, last.fitted, rtol=1e-2, atol=1e-4)
    np.testing.assert_allclose(first.df, last.df, atol=1e-3)


@pytest.mark.parametrize("rule", ["gcv", "reml", "auto"])
def test_select_penalty_rounding_error_in_t_gives_same_fit(rule):
    t = np.tile([0.1, 0.3, 0.6, 0.7], (100, 3))
    close = t + np.repeat([-1, 0, 1], 4) * np.spacing(t)
    tied, nearby = (draw_uncensored_sample(values, np.sin(9 * t)) for values in (t, close))
    np.testing.assert_allclose(
        build_spline_fitter(nearby, None, rule)(nearby.y).fitted,
        build_spline_fitter(tied, None, rule)(tied.y).fitted,
        atol=1e-6,
    )


@pytest.mark.parametrize("correction", ["oracle", "none", "complete_case"])
def test_auto_rule_duplicated_rows_give_same_fit(correction):
    once = draw_sample(count=20, n=100)
    twice = append_row_copies(once)
    # The two searches use different grids, and so agree only to a small part of the errors' SD, 1.
    np.testing.assert_allclose(
        fit_with_auto_rule(twice, correction).fitted[:, :100],
        fit_with_auto_rule(once, correction).fitted,
        atol=0.1,
    )


def append_row_copies(data):
    rows = {name: np.tile(getattr(data, name), 2) for name in ("x", "t", "z", "event", "y")}
    return data.replace_arrays(**rows)


@pytest.mark.parametrize("correction", ["buckley_james", "tobit", "stute", "leurgans"])
def test_auto_rule_duplicated_censored_rows_are_not_interpolated(correction):
    assert (
        fit_with_auto_rule(append_row_copies(draw_sample(count=20, n=100)), correction)
        .extras["df"]
        .max()
        < 50
    )


def test_auto_rule_tied_t_and_rounded_response_recovers_means():
    t = np.tile(np.arange(6.0), (20, 100))
    f = 2 * (t % 2)
    data = draw_uncensored_sample(t, f)
    result = build_spline_fitter(data, None, "auto")(data.y.round())
    # Six means of 100 rows have an MSE of (1 + 1/12)/100, with an SE of 13% over 20 data sets.
    assert np.mean((result.fitted - f) ** 2) < 1.5 * (1 + 1 / 12) / 100


@pytest.mark.parametrize("n", [30, 50])
@pytest.mark.parametrize("correction", ["buckley_james", "oracle"])
@pytest.mark.slow
def test_auto_rule_df_stays_below_three_quarters_of_rows(n, correction):
    assert (
        fit_with_auto_rule(draw_2022_design(n, 2000)[0], correction).extras["df"].max() <= 0.75 * n
    )


@pytest.mark.parametrize("n", [6, 12, 30])
def test_auto_rule_noiseless_data_is_not_interpolated(n):
    t = np.linspace(0, 6, n)[None]
    assert (
        2
        < build_spline_fitter(draw_uncensored_sample(t, 0), None, "auto")(np.sin(t)).df[0]
        <= 0.75 * n
    )


@pytest.mark.parametrize(
    ("n", "gcv_mse", "gcv_mse_se"), [(50, 0.434, 0.008), (200, 0.1014, 0.0013)]
)
@pytest.mark.slow
def test_auto_rule_2022_design_is_as_accurate_as_gcv(n, gcv_mse, gcv_mse_se):
    """The expected values are those of bj_ss in plm_censored.yaml at 40%, with `smoothing: gcv`."""
    data, mean = draw_2022_design(n, 1000)
    errors = np.mean((fit_with_auto_rule(data, "buckley_james").fitted - mean) ** 2, axis=1)
    assert errors.mean() < gcv_mse + 2 * np.hypot(gcv_mse_se, errors.std() / np.sqrt(len(errors)))
