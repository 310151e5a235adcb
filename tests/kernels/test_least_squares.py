"""Least squares, compared with exact arithmetic and with NumPy."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from censorsim.data.fit import Operator
from censorsim.estimators.inference import invert_slopes
from censorsim.estimators.linear import Basis, expand_operator
from censorsim.kernels.matrix_products import STRIP

ROW_COUNT, EPSILON = 61, np.finfo(float).eps
ONES, NOISE = np.ones(ROW_COUNT), np.random.default_rng(1).normal(size=(12, ROW_COUNT))
SEEDS = st.integers(0, 2**32)
ILL_CONDITIONED_DESIGNS = {
    "offsets": [ONES, NOISE[0], 1e12 + NOISE[1], 1e9 + NOISE[2], NOISE[3]],
    "powers": [np.linspace(0, 1, ROW_COUNT) ** k for k in range(9)],
    "years": [(2000 + 10 * NOISE[0]) ** k for k in range(4)],
    "near copies": [
        ONES,
        NOISE[0],
        NOISE[0] + 1e-6 * NOISE[1],
        NOISE[2],
        NOISE[2] + 1e-5 * NOISE[1] + 1e-6 * NOISE[3],
    ],
    "no small pivot": [NOISE[j] - NOISE[:j].sum(axis=0) for j in range(12)],
    "units": [ONES, 1e100 * NOISE[0], 1e-100 * NOISE[1]],
    "no intercept": 1e5 + NOISE[:3],
}


def fit_exactly(x, weights, y):
    """Return the coefficients and residuals, by Gaussian elimination in rational arithmetic."""
    vectors, weights = (
        np.vectorize(Fraction, otypes=[object])(array) for array in (np.vstack([x, y]), weights)
    )
    system = (vectors[:-1] * weights) @ vectors.T
    for k in range(len(x)):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[:, -1].astype(float), (vectors[-1] - system[:, -1] @ vectors[:-1]).astype(float)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("design", ILL_CONDITIONED_DESIGNS)
def test_basis_ill_conditioned_design_has_error_bounded_by_condition(design, weighted):
    rng, x = np.random.default_rng(2), np.array(ILL_CONDITIONED_DESIGNS[design])
    weights = (
        np.exp(2 * rng.normal(size=ROW_COUNT)) * (rng.random(ROW_COUNT) > 0.3) if weighted else ONES
    )
    has_intercept = (x[0] == 1).all()
    y = rng.normal(size=ROW_COUNT) + 1e9 * has_intercept
    basis = Basis.from_columns(x[None], weights[None])
    (coef,), (residual,) = basis.solve(y[None])
    np.testing.assert_allclose(
        (basis.q[0] * weights) @ basis.q[0].T, np.eye(len(x)), atol=1e-13, rtol=0
    )
    # With an intercept, an offset must not reduce the accuracy.
    centred = np.sqrt(weights) * (x[1:] - x[1:].mean(axis=1, keepdims=True) if has_intercept else x)
    condition = np.linalg.cond(centred / np.linalg.norm(centred, axis=1, keepdims=True))
    expected_coef, expected_residual = fit_exactly(x, weights, y)
    tolerance = 100 * EPSILON * condition * np.sqrt(weights @ expected_residual**2)
    assert np.abs((residual - expected_residual) * np.sqrt(weights)).max() < tolerance
    scales = np.linalg.norm(basis.r_inverse[0], axis=1)
    assert np.abs((coef - expected_coef) / scales)[1:].max() < tolerance


@given(SEEDS, st.integers(1, 14), st.integers(2, 30), st.sampled_from([0, STRIP - 16, 2 * STRIP]))
def test_basis_any_shape_matches_numpy(seed, column_count, residual_df, extra_rows):
    rng, row_count = np.random.default_rng(seed), column_count + residual_df + extra_rows
    x = rng.normal(size=(3, column_count, row_count)) + rng.choice([0, 30], (3, column_count, 1))
    weights, y = rng.uniform(0.5, 2, (3, row_count)), rng.normal(size=(3, row_count))
    basis, sqrt_weights = Basis.from_columns(x, weights), np.sqrt(weights)[:, None]
    expected_operator = np.linalg.pinv((x * sqrt_weights).mT) * sqrt_weights
    coef, residual = basis.solve(y)
    np.testing.assert_allclose(coef, np.vecdot(expected_operator, y[:, None]), atol=1e-9)
    np.testing.assert_allclose(residual, y - np.vecdot(x.mT, coef[:, None]), atol=1e-9)
    operator, leverage = expand_operator(Operator(basis.r_inverse, basis.q, weights))
    np.testing.assert_allclose(operator, expected_operator, atol=1e-9)
    np.testing.assert_allclose(leverage, (expected_operator * x).sum(axis=1), atol=1e-9)


@given(SEEDS, st.integers(1, 9), st.sampled_from(["sum", "zero", "nan", "huge", "swamped"]))
def test_basis_unusable_column_affects_only_its_replicate(seed, column_index, fault):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 10, ROW_COUNT)) + rng.choice([0, 1e4], (3, 10, 1))
    x[:, 0] = 1
    clean, column = Basis.from_columns(x), x[1, column_index]
    faults = {"zero": 0, "nan": np.nan, "huge": 1e200 * column, "swamped": 1e14 + NOISE[0]}
    x[1, column_index] = faults.get(fault, rng.normal(size=column_index) @ x[1, :column_index])
    basis = Basis.from_columns(x)
    assert basis.is_collinear().tolist() == [False, True, False]
    assert np.isnan(np.diagonal(basis.r_inverse[1])).tolist() == [
        j >= column_index for j in range(10)
    ]
    np.testing.assert_array_equal(basis.q[::2], clean.q[::2])


@pytest.mark.parametrize(("remainder", "collinear"), [(3e-7, False), (3e-8, True)])
def test_basis_remainder_below_tolerance_is_collinear(remainder, collinear):
    x = np.array([[ONES, 1e3 + NOISE[0], 1e3 + NOISE[0] + remainder * NOISE[1]]])
    assert Basis.from_columns(x).is_collinear()[0] == collinear


@np.errstate(all="ignore")
def test_invert_slopes_singular_matrix_affects_no_other_inverse():
    matrices = np.array([[[2.0, 1], [1, 1]], [[1, 2], [2, 4]], [[np.nan, 0], [0, 1]]])
    inverses = invert_slopes(matrices)
    np.testing.assert_allclose(inverses[0], [[1, -1], [-1, 2]])
    assert np.isnan(inverses[1]).all()
    assert np.isnan(inverses[2, 0, 0])
