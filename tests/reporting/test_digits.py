"""Rounding by the Monte Carlo SE."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from censorsim.reporting.tables.digits import (
    can_use_decimals,
    choose_shared_decimals,
    format_with_mcse,
)


@pytest.mark.parametrize(
    ("value", "mcse", "expected"),
    [
        (3.91745, 0.118, ("3.92", "(0.12)")),
        (0.93052, 0.0006, ("0.9305", "(0.0006)")),
        (-0.0001, 0.04, ("0.00", "(0.04)")),
        (12345.6, 432, ("12300", "(400)")),
        (1.234e12, 5e10, ("1.23e+12", "(5e+10)")),
        (1, 0, ("1.000", "(0)")),
        (2.5, float("nan"), ("2.5", "")),
        (float("nan"), 1, ("–", "")),
    ],
)
def test_format_with_mcse_default_decimals_follow_mcse(value, mcse, expected):
    assert format_with_mcse(value, mcse) == expected


@given(st.floats(-1e30, 1e30), st.floats(1e-10, 1e3))
def test_format_with_mcse_rounding_error_is_within_half_mcse(value, relative_mcse):
    mcse = max(abs(value) * relative_mcse, 1e-100)
    assert abs(float(format_with_mcse(value, mcse)[0]) - value) <= mcse / 2


def test_shared_decimals_extreme_values_are_rounded_separately():
    values = [(3.88, 0.12), (44.0, 1.2), (4.63, 0.14), (0.0046, 0.0008), (98765.0, 4000.0)]
    assert (decimals := choose_shared_decimals(values)) == 2
    assert [can_use_decimals(decimals, *pair) for pair in values] == [
        True,
        True,
        True,
        False,
        False,
    ]
    assert format_with_mcse(0.5, 0.0001, 2) == ("0.50", "(0.01)")
