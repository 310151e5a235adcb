"""The papers' network: Levenberg–Marquardt training and the architecture search."""

import numba
import numpy as np
import pytest
import reference
from support import draw_sample, fit_sample

from censorsim.kernels import levenberg_marquardt, network_layers, simd
from censorsim.kernels.jit import kernel

# Python cannot call a routine, so these two are compiled as kernels.
train = kernel(levenberg_marquardt.train.py_func)
initialize_nguyen_widrow = kernel(network_layers.initialize_nguyen_widrow.py_func)


def build_problem(sizes, row_count, holdout_count=0):
    rng, sizes = np.random.default_rng(row_count), np.array(sizes)
    weight_count = int(((sizes[:-1] + 1) * sizes[1:]).sum())
    x, w = (
        rng.uniform(-1, 1, (sizes[0], row_count + holdout_count)),
        rng.uniform(0.5, 2, row_count + holdout_count),
    )
    y = np.sin(2 * x[0]) * x[-1] + 0.3 * rng.normal(size=row_count + holdout_count)
    initialize_nguyen_widrow(sizes, theta := rng.uniform(-1, 1, weight_count))
    workspace = levenberg_marquardt.allocate_workspace(
        len(sizes), sizes.max(), weight_count, row_count + holdout_count + 8
    )
    holdout_start = row_count + -row_count % simd.LANES
    indices = np.r_[:row_count, holdout_start : holdout_start + holdout_count]
    workspace.values[:, 0][:, 1 : 1 + sizes[0], indices] = x
    workspace.columns[:2, indices] = y, np.sqrt(w)
    return sizes, theta, x, y, w, tuple(workspace)


def test_reference_jacobian_matches_finite_differences():
    sizes, theta, x, *_ = build_problem([3, 4, 5, 1], 10)
    expected = reference.compute_finite_differences(
        lambda weights: reference.evaluate_network(sizes, weights, x), theta
    )
    np.testing.assert_allclose(reference.compute_jacobian(sizes, theta, x), expected.T, atol=1e-8)


@pytest.mark.parametrize(
    "sizes", [[5, 3, 4, 1], [1, 1, 1, 1], [5, 18, 9, 1], [9, 8, 16, 1], [2, 7, 1], [3, 2, 9, 3, 1]]
)
@pytest.mark.parametrize("row_count", [7, 39, 40, 42, 170, 401])
def test_train_steps_match_explicit_jacobian(sizes, row_count):
    sizes, theta, x, y, w, workspace = build_problem(sizes, row_count)
    actual = theta.copy()
    error, _, epochs, _ = train(sizes, actual, row_count, 0, 3, False, workspace)
    assert epochs == 3
    np.testing.assert_allclose(
        actual, reference.train_levenberg_marquardt(sizes, theta, x, y, w, 3)[-1], atol=1e-6
    )
    assert error == pytest.approx(w @ (y - reference.evaluate_network(sizes, actual, x)) ** 2)


def test_train_early_stopping_restores_best_weights_after_six_epochs():
    sizes, theta, x, y, w, workspace = build_problem([3, 4, 3, 1], 50, holdout_count=11)
    actual = theta.copy()
    _, holdout_error, epochs, _ = train(sizes, actual, 50, 11, 1000, True, workspace)
    path = reference.train_levenberg_marquardt(sizes, theta, x[:, :50], y[:50], w[:50], epochs)
    errors = [
        w[50:] @ (y - reference.evaluate_network(sizes, weights, x))[50:] ** 2 for weights in path
    ]
    assert np.argmin(errors) == epochs - 6
    assert holdout_error == pytest.approx(min(errors))
    np.testing.assert_allclose(actual, path[epochs - 6], atol=1e-6)


def test_train_small_gradient_stops_early():
    sizes, theta, *_, workspace = build_problem([3, 12, 12, 1], 20)
    error, _, epochs, _ = train(sizes, theta, 20, 0, 1000, False, workspace)
    assert epochs < 50 and error < 1e-10


@pytest.mark.slow
def test_compute_tanh_matches_numpy_to_full_precision():
    @numba.njit
    def apply_tanh(values):
        for i in range(0, values.size, 8):
            simd.store(values, (i,), simd.compute_tanh(simd.load(values, (i,))))

    x = np.r_[np.linspace(-25, 25, 80_000), np.logspace(-300, 300, 796), 0, np.inf, -np.inf, np.nan]
    apply_tanh(actual := x.copy())
    np.testing.assert_allclose(actual, np.tanh(x), rtol=1e-15)


def test_nguyen_widrow_weights_have_expected_norms_and_biases():
    initialize_nguyen_widrow(
        np.array([3, 5, 1]), theta := np.random.default_rng(0).uniform(-1, 1, 26)
    )
    block, norm = theta[:20].reshape(4, 5), 1.4 * 5 ** (1 / 3)
    np.testing.assert_allclose(np.linalg.norm(block[1:], axis=0), norm)
    np.testing.assert_allclose(np.abs(block[0]), norm * np.abs(np.linspace(-1, 1, 5)))


def test_search_default_selects_best_of_400_architectures():
    data = draw_sample(n=200)
    result = fit_sample(data, use="ffnn", correction="oracle")
    scores = result.extras["search"][0].reshape(20, 20)
    first, second = np.unravel_index(scores.argmin(), (20, 20))
    assert np.isfinite(scores).all()
    assert result.extras["architecture"][0] == f"3-{first + 1}-{second + 1}-1"
    assert np.mean((result.fitted - data.y) ** 2) < 0.5 * data.y.var()


def test_search_select_all_rows_reports_mse_of_all_rows():
    data = draw_sample(n=30)
    result = fit_sample(
        data, use="ffnn", correction="none", units=3, select="all_rows", early_stopping=False
    )
    assert result.extras["search"][0].min() == pytest.approx(np.mean((result.fitted - data.z) ** 2))
