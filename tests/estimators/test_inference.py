"""Standard errors, against numerical derivatives and the papers' formulas."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from scipy.optimize import minimize
from support import build_fitter, draw_sample, fit_sample

from censorsim.estimators import inference, residual_curve
from censorsim.estimators.inference import CorrectedResponse
from censorsim.estimators.kaplan_meier import estimate_curve
from censorsim.kernels import kaplan_meier


def build_corrected_response(correction, data):
    curve = estimate_curve(data)
    if correction == "leurgans":
        kaplan_meier.compute_leurgans_response(
            *curve.ranking, data.z, response := np.empty(data.z.shape)
        )
        return CorrectedResponse(response, None, curve)
    if correction == "koul":
        return CorrectedResponse(curve.weights * data.z, None, curve, inherits_tail=True)
    return CorrectedResponse(data.z, curve.weights, curve, inherits_tail=True)


@pytest.mark.parametrize("correction", ["koul", "stute", "leurgans"])
@pytest.mark.parametrize(("decimals", "terms"), [(0, 3), (8, 1), (8, 4), (8, 6)])
def test_robust_se_equals_bounded_derivative_by_case_weights(correction, decimals, terms):
    data = draw_sample(n=30, smooth=False, limit=1.5)
    columns = np.concatenate([data.x, np.cos(data.x + 1)[:, 1:], data.x[:, 1:2] ** 3], axis=1)
    data = data.replace_arrays(x=columns[:, :terms].copy(), z=data.z.round(decimals))
    x, z = data.x[0].T, data.z[0]
    event = reference.set_largest_to_event(z, data.event[0])

    def compute_coef(case_weights):
        u = event / reference.estimate_censoring_survival(z, event, case_weights)
        response = {
            "koul": u * z,
            "stute": z,
            "leurgans": reference.compute_leurgans_response(z, event, case_weights),
        }[correction]
        return reference.solve_least_squares(
            x, response, case_weights * u if correction == "stute" else case_weights
        )

    corrected = build_corrected_response(correction, data)
    fit = build_fitter(data, corrected.weights, model="linear")(corrected.response)
    np.testing.assert_allclose(fit.coef[0], compute_coef(np.ones(30)))
    operator_without_leverage = fit.operator._replace(one_minus_leverage=np.ones((1, 30)))
    se = inference.compute_robust_se(
        corrected._replace(inherits_tail=False), replace(fit, operator=operator_without_leverage)
    )
    sandwich = (
        np.linalg.norm(reference.compute_finite_differences(compute_coef, np.ones(30)), axis=0) ** 2
    )
    w = np.ones(30) if corrected.weights is None else corrected.weights[0]
    operator = np.linalg.solve(x.T * w @ x, x.T * w)
    pooled = np.average((corrected.response - fit.fitted)[0] ** 2, weights=w)
    event_count = (operator**2).sum(axis=1) ** 2 / (operator**4).sum(axis=1)
    model = pooled * (operator**2).sum(axis=1) * (1 + 1 / (4 * event_count))
    weight = (1 - event_count / 30) ** 2
    lower_bound = weight * model + (1 - weight) * sandwich
    expected = np.sqrt(
        np.minimum(np.maximum(sandwich, lower_bound), model + model / (weight + 1e-99))
    )
    np.testing.assert_allclose(se[0], expected, rtol=1e-6)


@pytest.mark.parametrize("correction", ["koul", "stute"])
def test_robust_se_tail_row_adds_variance(correction):
    data = draw_sample(n=30, smooth=False, limit=0.0)
    corrected = build_corrected_response(correction, data)
    fit, w = (
        build_fitter(data, corrected.weights, model="linear")(corrected.response),
        corrected.curve.weights[0],
    )
    x, z = data.x[0].T, data.z[0]
    if correction == "stute":
        contributions = np.linalg.solve(x.T * w @ x, x.T) * (z - fit.fitted[0])
    else:
        contributions = np.linalg.solve(x.T @ x, x.T) * z
    previous, last = np.flatnonzero(w)[z[w > 0].argsort()[-2:]]
    with_tail = inference.compute_robust_se(corrected, fit)
    without_tail = inference.compute_robust_se(corrected._replace(inherits_tail=False), fit)
    assert w[last] > 2
    expected = (w[last] - 1) ** 2 * (contributions[:, last] - contributions[:, previous]) ** 2 / 2
    np.testing.assert_allclose(with_tail[0] ** 2 - without_tail[0] ** 2, expected)


def test_row_influence_equals_derivative_by_case_weights():
    data = draw_sample(n=25, smooth=False, limit=1.0)
    imputed = residual_curve.impute_residuals(data.z, data.event)
    actual = residual_curve.compute_row_influence(imputed, data.x) - data.x * imputed.residual
    expected = reference.compute_finite_differences(
        lambda case_weights: (
            data.x[0] @ reference.impute_tail_means(data.z[0], data.event[0], case_weights)
        ),
        np.ones(25),
    )
    np.testing.assert_allclose(actual[0], expected.T, atol=1e-7)


@pytest.mark.slow
def test_tobit_matches_numerical_maximum_and_sandwich():
    data = draw_sample(n=3000, smooth=False, limit=1.0)
    arrays = data.x[0].T, data.z[0], data.event[0]

    def compute_scores(parameters):
        return reference.compute_finite_differences(
            lambda p: reference.compute_tobit_loglik(p, *arrays), parameters, 1e-5
        )

    optimum = minimize(
        lambda p: -reference.compute_tobit_loglik(p, *arrays).mean(),
        np.zeros(4),
        tol=1e-10,
        jac=lambda p: -compute_scores(p).mean(axis=1),
    ).x
    result = fit_sample(data, use="tobit")
    np.testing.assert_allclose(result.coef[0], optimum[:3], atol=1e-6)
    influence = np.linalg.solve(
        reference.compute_finite_differences(
            lambda p: compute_scores(p).sum(axis=1), optimum, 1e-4
        ),
        compute_scores(optimum),
    )
    np.testing.assert_allclose(
        result.se[0], np.linalg.norm(influence, axis=1)[:3], rtol=0.005
    )  # Leverage adds 0.3%.


def test_formula_se_matches_published_formulas():
    data = draw_sample(smooth=False)
    x, z = data.x[0].T, data.z[0]
    w = reference.compute_weights(z, reference.set_largest_to_event(z, data.event[0]))
    for use, y, weight in (("wls", z, w), ("sdt", 60 * w * z, np.ones(60))):
        variance = weight @ (y - x @ reference.solve_least_squares(x, y, weight)) ** 2 / (60 - 3)
        expected = np.sqrt(variance * np.diag(np.linalg.inv(x.T @ (weight[:, None] * x))))
        np.testing.assert_allclose(fit_sample(data, use=use, se="formula").se[0], expected)
