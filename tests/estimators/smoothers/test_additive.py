"""The smoothers of additive models, against dense matrices written from their definitions."""

import itertools

import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicSpline
from scipy.linalg import block_diag
from scipy.optimize import minimize
from support import build_context, build_fitter

import censorsim
from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimator import Estimator
from censorsim.components.models import SMOOTHING_RULES, choose_knot_count
from censorsim.data.arrays import add_term_axis
from censorsim.data.response import Response
from censorsim.data.sample import Points, Sample
from censorsim.errors import InputError
from censorsim.estimators.fitting import estimate
from censorsim.estimators.linear import expand_operator

MODELS = ("spline", "pspline", "kernel", "local_linear")
TUNINGS = {
    "spline": [2e-3, 0.3, 1e-2],
    "pspline": [0.7, 40.0, 3.0],
    "kernel": [0.07, 0.4, 3.0],
    "local_linear": [0.07, 0.4, 3.0],
}


def draw_additive_sample(seed=0, count=1, n=80, term_count=2, limit=np.inf, levels=None):
    """Return a sample, and its true mean. With `levels`, each t takes only that many values."""
    rng = np.random.default_rng(seed)
    t = rng.random((count, term_count, n))
    t = (t if levels is None else np.floor(t * levels) ** 1.3 / levels**1.3) * np.c_[
        1 : term_count + 1
    ]
    x = rng.normal(size=(count, 2, n)) + t[:, :1]
    mean = x[:, 0] - 0.5 * x[:, 1] + np.sin(6 * t[:, 0]) + (t[:, 1:] ** 2).sum(axis=1) / 2
    y, c = mean + rng.normal(0, 0.5, (count, n)), limit + rng.normal(0, 2, (count, n))
    names = tuple(f"t{k}" for k in range(term_count))
    response = Response(np.minimum(y, c), y <= c)
    t = t[:, 0] if term_count == 1 else t
    return Sample(("a", "b"), x, t, response, y, smooth_names=names), mean


def scale_to_unit(t):
    return (t - t.min()) / np.ptp(t)


def build_difference_term(t):
    """Eilers and Marx's basis and the root of its penalty."""
    count = choose_knot_count(len(t))
    knots = np.arange(-3, count + 3) / (count - 1)
    basis = BSpline(knots, np.eye(count + 2), 3)(scale_to_unit(t))
    return basis, np.diff(np.eye(count + 2), 2, axis=0)


def build_curvature_term(t):
    """Cubic splines and the root of ∫f″². With few distinct t, they give the exact spline."""
    knots, count = np.unique(scale_to_unit(t)), choose_knot_count(len(t))
    splines = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    if len(knots) > count:
        knots = knots[np.round(np.arange(count) / (count - 1) * (len(knots) - 1)).astype(int)]
        splines = BSpline(np.pad(knots, 3, "edge"), np.eye(count + 2), 3)
    nodes, weights = np.polynomial.legendre.leggauss(2)
    half_gaps = np.diff(knots)[:, None] / 2
    points = (knots[:-1, None] + half_gaps * (1 + nodes)).ravel()
    return splines(scale_to_unit(t)), splines(points, 2) * np.sqrt(half_gaps * weights).reshape(
        -1, 1
    )


def build_penalised_columns(model, data, tuning):
    """Return the columns, with the covariates first, and the root of the penalty matrix."""
    build = build_difference_term if model == "pspline" else build_curvature_term
    bases, roots = zip(*map(build, add_term_axis(data.t)[0]), strict=True)
    roots = [np.sqrt(value) * root for value, root in zip(tuning, roots, strict=True)]
    return np.hstack([data.x[0].T, *bases]), block_diag(np.zeros((1, 2)), *roots)


def build_local_matrix(points, t, weights, bandwidth, degree):
    """Return the rows that give a local polynomial's value at `points`."""
    rows = []
    for point in points:
        design = np.vander(t - point, degree + 1, increasing=True)
        weighted = design.T * weights * np.exp(-0.5 * ((t - point) / bandwidth) ** 2)
        rows.append(np.linalg.solve(weighted @ design, weighted)[0])
    return np.array(rows)


def build_dense_matrices(model, data, weights, tuning):
    """Return the hat matrix, and the matrix that gives β."""
    n, x = len(weights), data.x[0].T
    if model.endswith("spline"):
        columns, root = build_penalised_columns(model, data, tuning)
        stacked = np.vstack([columns * np.sqrt(weights)[:, None], root])
        coef = np.linalg.pinv(stacked, 1e-12)[:, :n] * np.sqrt(weights)
        return columns @ coef, coef[:2]
    pairs = zip(add_term_axis(data.t)[0], tuning, strict=True)
    matrices = [build_local_matrix(t, t, weights, h, model != "kernel") for t, h in pairs]
    smoother, identity = matrices[0], np.eye(n)
    if len(matrices) > 1:  # Opsomer and Ruppert's (1997) system for the centred terms.
        mean = np.outer(np.ones(n), weights / weights.sum())
        centred = [(identity - mean) @ matrix for matrix in matrices]
        blocks = [[identity if a is b else a for b in centred] for a in centred]
        terms = np.linalg.solve(np.block(blocks), np.vstack(centred))
        smoother = mean + terms.reshape(-1, n, n).sum(axis=0)
    residual = (identity - smoother) @ x
    weighted = residual.T * weights
    beta = np.linalg.solve(weighted @ residual, weighted @ (identity - smoother))
    return smoother + residual @ beta, beta


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("term_count", "levels"), [(1, 12), (2, None), (2, 12), (3, None)])
def test_smoother_equals_dense_formula(model, term_count, levels):
    data, _ = draw_additive_sample(term_count=term_count, levels=levels)
    weights = np.random.default_rng(1).uniform(0.2, 2, 80)
    weights /= weights.mean()
    tuning = TUNINGS[model][:term_count]
    fit = build_fitter(data, weights[None], model=model, smoothing=tuning)(data.z)
    hat, beta = build_dense_matrices(model, data, weights, tuning)
    for actual, expected in (
        (fit.fitted, hat @ data.z[0]),
        (fit.predict(data.points), hat @ data.z[0]),
        (fit.coef, beta @ data.z[0]),
        (expand_operator(fit.operator)[0], beta),
        (fit.operator.one_minus_leverage, 1 - hat.diagonal()),
    ):
        np.testing.assert_allclose(actual[0], expected, rtol=0, atol=1e-8)
    offset = fit.fitted[0] - add_term_axis(fit.f)[0].sum(axis=0) - fit.coef[0] @ data.x[0]
    assert np.ptp(offset) < 1e-8


@pytest.mark.parametrize("degree", [0, 1])
def test_local_polynomial_between_rows_equals_dense_formula(degree):
    data, _ = draw_additive_sample(term_count=1)
    weights = (np.arange(80) % 3 > 0) * 1.5
    model = ("kernel", "local_linear")[degree]
    fit = build_fitter(data, weights[None], model=model, smoothing=0.08)(data.z)
    points = np.linspace(*np.quantile(data.t[0, weights > 0], [0, 1]), 30)
    matrix = build_local_matrix(points, data.t[0], weights, 0.08, degree)
    actual = fit.predict(Points(np.zeros((1, 2, 30)), points[None]))[0]
    np.testing.assert_allclose(actual, matrix @ (data.z[0] - fit.coef[0] @ data.x[0]), atol=1e-8)


@pytest.mark.parametrize("model", ["spline", "pspline", "local_linear"])
def test_smoother_across_gaps_and_beyond_rows_reproduces_a_line(model):
    data, _ = draw_additive_sample()
    data.t[0, 0] += 3.0 * (data.t[0, 0] > 0.5)
    tuning = 0.03 if model == "local_linear" else 1e-3
    fit = build_fitter(data, None, model=model, smoothing=tuning)(2 * data.t[:, 0] - data.t[:, 1])
    t = np.random.default_rng(0).uniform(-3, 7, (1, 2, 50))
    actual = fit.predict(Points(np.zeros((1, 2, 50)), t))
    np.testing.assert_allclose(actual, 2 * t[:, 0] - t[:, 1], atol=1e-6)


def test_local_linear_band_is_proportional_to_dense_sampling_sd():
    (data, _), model = draw_additive_sample(), "local_linear"
    fitter = build_fitter(data, None, model=model, smoothing=TUNINGS[model][:2])
    curves = np.array([fitter(unit[None]).f[0] for unit in np.eye(80)])
    ratio = fitter(data.z).band(None)[0] / np.sqrt((curves**2).sum(axis=0))
    np.testing.assert_allclose(ratio / ratio[:, :1], 1, rtol=1e-7)


def compute_dense_criterion(rule, hat, y, unpenalised_count, variance):
    n, df, rss = len(y), hat.trace(), ((y - hat @ y) ** 2).sum()
    if rule == "reml":
        eigenvalues = np.sort(np.abs(np.linalg.eigvals(np.eye(n) - hat)))[unpenalised_count:]
        return len(eigenvalues) * np.log(y @ (y - hat @ y)) - np.log(eigenvalues).sum()
    return {
        "gcv": n * np.log(rss / (n - df) ** 2),
        "aicc": n * np.log(rss) + 2 * n * (df + 1) / (n - df - 2),
        "bic": n * np.log(rss) + np.log(n) * df,
        "cp": rss / variance + 2 * df,
    }[rule]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS[:2])
@pytest.mark.parametrize("rule", ["gcv", "reml", "aicc", "bic", "cp"])
@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_selected_penalties_beat_every_point_of_a_dense_grid(model, rule, correlation):
    data, _ = draw_additive_sample(n=60)
    data.t[:, 1] += correlation * (2 * data.t[:, 0] - data.t[:, 1])
    y, pilot = data.z[0], build_fitter(data, None, model=model)(data.z)
    variance = ((y - pilot.fitted[0]) ** 2).sum() / (60 - pilot.df[0])

    def evaluate(tuning):
        hat = build_dense_matrices(model, data, np.ones(60), tuning)[0]
        return compute_dense_criterion(rule, hat, y, 5, variance)

    selected = build_fitter(data, None, model=model, smoothing=rule)(data.z).tuning[0]
    grid = np.logspace(-5, 2, 8) * (5000 if model == "pspline" else 1)
    assert evaluate(selected) < min(map(evaluate, itertools.product(grid, grid))) + 0.02


@pytest.mark.parametrize("model", ["spline", *MODELS[2:]])
@pytest.mark.parametrize("rule", ["gcv", "reml", "aicc", "bic", "cp"])
def test_one_selected_parameter_beats_every_point_of_a_dense_grid(model, rule):
    t = draw_additive_sample(n=50, term_count=1)[0].t
    y = np.sin(6 * t) + np.random.default_rng(2).normal(0, 0.4, t.shape)
    data = Sample((), np.empty((1, 0, 50)), t, Response(y, np.ones(y.shape)))
    pilot = build_fitter(data, None, model=model)(y)
    variance = ((y - pilot.fitted) ** 2).sum() / (50 - pilot.df[0])

    def evaluate(tuning):
        if model == "spline":
            fitter = build_fitter(data.take([0] * 50), None, model=model, smoothing=tuning)
            hat = fitter(np.eye(50)).fitted
        else:
            hat = build_local_matrix(t[0], t[0], np.ones(50), tuning, model != "kernel")
        return compute_dense_criterion(rule, hat, y[0], 1 + (model != "kernel"), variance)

    selected = build_fitter(data, None, model=model, smoothing=rule)(y).tuning[0]
    grid = np.geomspace(1e-5, 1, 12) if model == "spline" else np.geomspace(0.02, 1, 12)
    assert evaluate(selected) < min(map(evaluate, grid)) + 0.02


def fit_estimator(data, **keys):
    fit, failures = estimate(Estimator.from_keys(keys), data, build_context(data))
    assert not failures
    return fit


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("correction", sorted(CORRECTIONS.keys() - {"weibull", "loglogistic"}))
def test_correction_without_censoring_equals_uncensored_fit(model, correction):
    data, _ = draw_additive_sample(count=2)
    actual, expected = (
        fit_estimator(data, correction=name, model=model, smoothing="auto")
        for name in (correction, "oracle")
    )
    np.testing.assert_allclose(actual.fitted, expected.fitted, atol=1e-8)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("rule", "correction"),
    list(zip(SMOOTHING_RULES, ["buckley_james", "weibull", "stute"] * 2, strict=True)),
)
def test_several_terms_in_a_batch_equal_single_fits(model, rule, correction):
    data, mean = draw_additive_sample(count=2, limit=4.0)
    keys = {"correction": correction, "model": model, "smoothing": rule}
    batch, single = fit_estimator(data, **keys), fit_estimator(data.take([1]), **keys)
    np.testing.assert_array_equal(batch.fitted[1:], single.fitted)
    np.testing.assert_array_equal(batch.se[1:], single.se)
    np.testing.assert_array_equal(batch.band(None)[1:], single.band(None))
    assert batch.band(None).shape == batch.f.shape == data.t.shape
    assert ((batch.fitted - mean) ** 2).mean() < 0.25


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("correction", ["tobit", "buckley_james"])
def test_isolated_censored_row_leaves_fit_bounded(model, correction):
    data, mean = draw_additive_sample(n=120, limit=4.0)
    row = data.event[0].argmin()
    data.t[0, 1, row] = 6.0
    fit = fit_estimator(data, correction=correction, model=model)
    assert fit.extras["converged"].all()
    assert np.isfinite(fit.se).all()
    assert (np.delete(fit.fitted - mean, row) ** 2).mean() < 0.15


@pytest.mark.parametrize("model", MODELS)
def test_duplicated_rows_are_not_interpolated(model):
    data, _ = draw_additive_sample(n=50)
    fit = fit_estimator(data.take_rows(np.arange(200) % 50), correction="none", model=model)
    expected = fit_estimator(data, correction="none", model=model)
    np.testing.assert_allclose(fit.fitted[:, :50], expected.fitted, atol=0.1)


@pytest.mark.parametrize("keys", [*({"use": "ss", "model": m} for m in MODELS), {"use": "cox_ss"}])
def test_term_with_two_values_fails_by_name(keys):
    data, _ = draw_additive_sample(count=2)
    data.t[1, 1] = data.t[1, 1] > 1
    failures = estimate(Estimator.from_keys(keys), data)[1]
    assert {key: failure.reason for key, failure in failures.items()} == {
        2: "the smooth variable t1 has under 3 distinct values"
    }


@pytest.mark.parametrize("correction", ["none", "tobit", "buckley_james"])
def test_bandwidth_below_limit_fails_with_reason(correction):
    estimator = Estimator.from_keys(
        {"correction": correction, "model": "kernel", "smoothing": 1e-3}
    )
    assert "bandwidth is under" in estimate(estimator, draw_additive_sample()[0])[1][1].reason


def test_smoothing_list_of_wrong_length_is_refused():
    with pytest.raises(InputError, match="lists 3 values, but needs one for each of: t0, t1"):
        fit_estimator(draw_additive_sample()[0], use="ss", smoothing=[1, 2, 3])


def test_smooth_cox_maximises_dense_penalised_partial_likelihood():
    data, _ = draw_additive_sample(n=60, limit=3.0)
    fit = fit_estimator(data, use="cox_ss", smoothing=[1e-3, 0.05], se="information")
    columns, root = build_penalised_columns("spline", data, [1e-3, 0.05])
    at_risk = (data.z[0] >= data.z[0][:, None])[data.event[0]]
    events = columns[data.event[0]]

    def compute_derivatives(coef):
        weights = at_risk * np.exp(columns @ coef)
        totals = weights.sum(axis=1)
        proportions = weights / totals[:, None]
        means = proportions @ columns
        value = np.log(totals).sum() - (events @ coef).sum() + ((root @ coef) ** 2).sum() / 2
        hessian = columns.T * proportions.sum(axis=0) @ columns - means.T @ means + root.T @ root
        return value, (means - events).sum(axis=0) + root.T @ root @ coef, hessian

    coef = minimize(lambda c: compute_derivatives(c)[:2], np.zeros(len(root.T)), jac=True).x
    for _ in range(3):
        _, gradient, hessian = compute_derivatives(coef)
        coef -= np.linalg.pinv(hessian, 1e-11) @ gradient
    assert np.ptp(fit.prediction.risk[0] - columns @ coef) < 1e-8
    expected_se = np.sqrt(np.linalg.pinv(hessian, 1e-11).diagonal()[:2])
    np.testing.assert_allclose(fit.se[0], expected_se, rtol=1e-6)


def test_smooth_cox_with_large_penalty_equals_cox():
    data, _ = draw_additive_sample(count=2, limit=3.0)
    for se in ("information", "robust"):
        smooth = fit_estimator(data, use="cox_ss", smoothing=1e8, se=se)
        linear = fit_estimator(data, use="cox", se=se)
        np.testing.assert_allclose(smooth.coef, linear.coef[:, :2], atol=1e-6)
        np.testing.assert_allclose(
            smooth.se, linear.se[:, :2], rtol=0.02 if se == "robust" else 1e-6
        )
        np.testing.assert_allclose(smooth.extras["loglik"], linear.extras["loglik"], atol=1e-5)


def test_smooth_cox_with_cycling_penalties_ends_at_a_smooth_fit(tmp_path):
    """In replicate 78 the selections alternate between a line and 24 degrees of freedom for t2."""
    (tmp_path / "study.yaml").write_text(
        """
        n: 200
        replicates: 78
        covariates: {x1: "0.5 * t1 + 0.5 * uniform(0, 1)", x2: "uniform(0, 1)"}
        beta: {x1: 1, x2: -0.5}
        t: {t1: "uniform(0, 1)", t2: "0.75 * t1 + 0.25 * uniform(0, 1)"}
        f: {t1: "2 * exp(-(6 * t1 - 3)^2)", t2: t2}
        hazard: weibull_hazard(0.1, 1.5)
        censoring: {time: exponential(1), level: 0.3}
        estimators: [cox_ss]
        """
    )
    censorsim.run(tmp_path / "study.yaml", tmp_path / "out", jobs=1)
    fits = censorsim.load(tmp_path / "out").query("term == 'x1'")
    cycling, converged = fits[fits.converged == 0], fits[fits.converged == 1]
    assert 78 in set(cycling.replicate)
    assert cycling.df.max() <= converged.df.max()
    assert cycling.true_mse.max() <= converged.true_mse.max()
