"""The compiled sums of squares, compared with NumPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from censorsim.metrics.per_fit import compute_centred_squares, compute_squared_distance


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([0, 1e9]))
def test_sums_of_squares_any_length_and_offset_match_numpy(seed, row_count, offset):
    a, b = np.random.default_rng(seed).normal(size=(2, 3, row_count)) + offset
    np.testing.assert_allclose(
        compute_squared_distance(a, b), ((a - b) ** 2).sum(axis=1), rtol=1e-13
    )
    expected = row_count * (a - offset).var(axis=1)
    np.testing.assert_allclose(compute_centred_squares(a), expected, rtol=1e-9, atol=1e-11)
