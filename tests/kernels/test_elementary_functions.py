"""The vectorised logarithm and exponential agree with NumPy's."""

import numpy as np
import pytest

from censorsim.simulation.elementary_functions import KERNEL_FUNCTIONS

SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, 5e-324, 1e-305, 1.7e308, 301.0, -740.0, 710.0]
SPECIAL_VALUES += [np.inf, -np.inf, np.nan]


def test_log_whole_range_is_within_2_ulp():
    rng = np.random.default_rng(0)
    values = np.exp(rng.uniform(-690, 690, 30_001) * [[1], [1e-3], [1e-12]])
    np.testing.assert_array_max_ulp(KERNEL_FUNCTIONS.log(values), np.log(values), 2)


def test_exp_whole_range_is_within_2_ulp():
    values = np.random.default_rng(0).uniform(-700, 700, 30_001) * [[1], [1e-3], [1e-12]]
    np.testing.assert_array_max_ulp(KERNEL_FUNCTIONS.exp(values), np.exp(values), 2)


@pytest.mark.parametrize("name", ["log", "exp"])
@np.errstate(all="ignore")
def test_functions_special_value_at_any_index_matches_numpy(name):
    for value in SPECIAL_VALUES:
        for index in range(19):
            values = np.linspace(0.5, 3, 19)
            values[index] = value
            actual = getattr(KERNEL_FUNCTIONS, name)(values)
            np.testing.assert_allclose(actual, getattr(np, name)(values), rtol=1e-15)


@pytest.mark.parametrize(
    "values", [2.0, np.broadcast_to(3.0, (2, 9)), np.arange(1.0, 41).reshape(4, 10).T, np.ones(0)]
)
def test_log_any_layout_keeps_shape(values):
    np.testing.assert_allclose(KERNEL_FUNCTIONS.log(values), np.log(values), 1e-15, strict=True)
