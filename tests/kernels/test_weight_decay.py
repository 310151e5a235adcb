"""Weight-decay steps, compared with linear algebra on the explicit Jacobian."""

import numpy as np
import pytest
import reference

from censorsim.kernels import levenberg_marquardt, weight_decay


def build_problem(sizes, row_count):
    """Return a random network with its data, and a workspace that holds its values."""
    rng, sizes = np.random.default_rng(row_count), np.array(sizes)
    weight_count = int(((sizes[:-1] + 1) * sizes[1:]).sum() + sizes[0])
    x, sqrt_weights = rng.normal(size=(sizes[0], row_count)), rng.uniform(0.5, 2, row_count)
    y, decay = np.sin(2 * x[0]) * x[-1], rng.uniform(0.5, 3, weight_count)
    weights = np.r_[rng.normal(0, 0.3, weight_count), np.zeros(8)]
    workspace = levenberg_marquardt.allocate_workspace(
        len(sizes), sizes.max(), weight_count, row_count
    )
    workspace.values[0, 0, 1 : 1 + sizes[0], :row_count] = x
    workspace.columns[:2, :row_count] = (y, sqrt_weights)
    weight_decay.evaluate(sizes, weights, weight_count, workspace.values[0], row_count)
    return (
        sizes,
        weights,
        decay,
        x,
        y,
        sqrt_weights,
        tuple(workspace),
        weight_decay.allocate_full_jacobian(weight_count, row_count),
    )


@pytest.mark.parametrize("sizes", [[1, 1, 1], [3, 4, 3, 1], [5, 8, 1], [30, 6, 4, 1]])
@pytest.mark.parametrize("row_count", [2, 7, 38, 40, 170, 401])
def test_take_step_any_shape_matches_explicit_jacobian(sizes, row_count):
    sizes, weights, decay, x, y, sqrt_weights, workspace, full_jacobian = build_problem(
        sizes, row_count
    )
    theta, skip = np.split(initial_weights := weights[:-8].copy(), [-len(x)])
    jacobian = sqrt_weights[:, None] * np.hstack([reference.compute_jacobian(sizes, theta, x), x.T])
    residual = sqrt_weights * (y - reference.evaluate_network(sizes, theta, x) - skip @ x)
    hessian = jacobian.T @ jacobian + np.diag(decay)
    expected_step = np.linalg.solve(
        hessian + 500 * np.eye(len(decay)), jacobian.T @ residual - decay * initial_weights
    )

    weight_decay.take_step(sizes, weights, decay, row_count, 500.0, workspace, full_jacobian)
    np.testing.assert_allclose(weights[:-8], initial_weights + expected_step, atol=1e-10)
    half_log_ratio = weight_decay.compute_effective_parameters(
        decay, row_count, workspace, full_jacobian, effective_parameters := np.zeros(len(weights))
    )
    np.testing.assert_allclose(
        effective_parameters[:-8], 1 - decay * np.linalg.inv(hessian).diagonal(), atol=1e-9
    )
    assert 2 * half_log_ratio == pytest.approx(np.linalg.slogdet(hessian / decay)[1])


def test_take_step_indefinite_matrix_increases_damping():
    sizes, weights, decay, *_, workspace, full_jacobian = build_problem([3, 4, 1], 60)
    decay[:], initial_weights = -1e-3, weights.copy()
    weights[16:21] = 0  # The first layer then has no effect, and so a negative pivot.
    weight_decay.evaluate(sizes, weights, len(decay), workspace[0][0], 60)
    weight_decay.take_step(sizes, weights, decay, 60, 1e-6, workspace, full_jacobian)
    assert (
        np.isfinite(weights).all()
        and (weights[16:21] != 0).all()
        and (weights != initial_weights).any()
    )
    assert (
        weight_decay.compute_effective_parameters(
            decay, 60, workspace, full_jacobian, np.zeros(len(weights))
        )
        == np.inf
    )
