"""The compiled random draws, compared with NumPy's."""

import numpy as np
import pytest

from censorsim.kernels.random_draws import EDGE
from censorsim.simulation.sampling import (
    are_transforms_identical_to_numpy,
    create_generator,
    draw_standard,
    draw_with_numpy,
    evaluate,
    is_kernel_identical_to_numpy,
    run_draw_kernel,
)

EPSILON = np.finfo(float).eps


def test_draw_standard_any_size_matches_numpy_values_and_state():
    kernel_rng, numpy_rng = create_generator(7), create_generator(7)
    for size in (0, 1, 7, 2_000_000):
        normals = draw_standard(kernel_rng, (size,), normal=True)
        np.testing.assert_allclose(normals, numpy_rng.standard_normal(size), rtol=2 * EPSILON)
        np.testing.assert_array_equal(
            draw_standard(kernel_rng, (size,), normal=False), numpy_rng.random(size)
        )
    assert normals.min() < -EDGE < EDGE < normals.max()


@pytest.mark.parametrize(
    "distribution",
    [("uniform", -2.5, 125.0), *(("bernoulli", p) for p in (0.0, 0.01, 0.3, 0.5, 0.9, 1.0))],
)
def test_evaluate_uniform_or_bernoulli_matches_numpy(distribution):
    assert is_kernel_identical_to_numpy() and are_transforms_identical_to_numpy()
    kernel_rng, numpy_rng = create_generator(5), create_generator(5, compiled=False)
    for _ in range(2):  # The second shows that the first left the same state.
        actual = evaluate(distribution, {}, kernel_rng, (50, 999))
        expected = draw_with_numpy(distribution[0], list(distribution[1:]), numpy_rng, (50, 999))
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_fill_exponentials_any_size_matches_numpy_values_and_state():
    kernel_rng, numpy_rng = create_generator(3), create_generator(3)
    for size in (*range(200), 200_000):
        values = run_draw_kernel("fill_exponentials", kernel_rng, (size,))
        assert np.array_equal(values, numpy_rng.standard_exponential(size))
    assert values.max() > 8  # The tail, which starts at 7.7, was reached.
    assert kernel_rng.random() == numpy_rng.random()
