"""Re-sorting from a previous order, compared with NumPy's stable sort."""

import numpy as np
import pytest

from censorsim.estimators.residual_curve import impute_residuals


@pytest.mark.parametrize("n", [1, 2, 9, 200, 3000])
@pytest.mark.parametrize("shift", [0.0, 0.003, 0.2, 100.0])
@pytest.mark.parametrize("kind", ["normal", "tied", "outlier", "infinite"])
def test_update_sort_order_any_perturbation_matches_stable_sort(n, shift, kind):
    rng = np.random.default_rng(n)
    previous_values = rng.normal(size=n)
    values = previous_values + shift * rng.normal(size=n)
    order = previous_values.argsort().view(np.uintp)
    values = values.round(1) if kind == "tied" else values
    values[0] = {"outlier": 1e12, "infinite": np.inf}.get(kind, values[0])
    expected = order[values[order].argsort(kind="stable")]
    impute_residuals(values[None], np.ones((1, n), bool), order=order[None])
    np.testing.assert_array_equal(order, expected)
