"""Kaplan–Meier weights and the imputations built on them, against reference implementations."""

import itertools

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators import residual_curve
from censorsim.estimators.kaplan_meier import estimate_curve
from censorsim.kernels import kaplan_meier

TIED_ROWS = st.lists(st.tuples(st.integers(-4, 4), st.booleans()), min_size=2, max_size=25)


def build_sample(rows):
    z, event = (
        np.array([values], dtype)
        for values, dtype in zip(zip(*rows, strict=True), (float, bool), strict=True)
    )
    return Sample(("intercept",), np.ones((1, 1, len(rows))), None, Response(z, event))


@pytest.mark.parametrize(
    ("z", "event", "largest", "expected"),
    [
        ([1, 2, 2, 3], [1, 1, 0, 1], "event", [1, 1, 0, 2]),
        ([2, 2, 2, 5], [1, 1, 0, 1], "event", [1, 1, 0, 2]),
        ([1, 2, 3, 3], [1, 1, 1, 0], "event", [1, 1, 1, 1]),
        ([1, 2, 3, 3], [1, 1, 1, 0], "censored", [1, 1, 1, 0]),
        ([-9, -2, -2, 0], [1, 1, 0, 1], "event", [1, 1, 0, 2]),
    ],
)
def test_estimate_curve_ties_in_any_row_order_match_exact_weights(z, event, largest, expected):
    for order in itertools.permutations(range(4)):
        weights = estimate_curve(
            build_sample([(z[i], event[i]) for i in order]), "time", largest
        ).weights[0]
        assert weights.tolist() == [expected[i] for i in order]


@given(TIED_ROWS, st.sampled_from(["event", "censored"]))
@pytest.mark.slow
def test_estimate_curve_tied_rows_match_reference(rows, largest):
    data = build_sample(rows)
    z, event, curve = data.z[0], data.event[0], estimate_curve(data, "time", largest)
    event = reference.set_largest_to_event(z, event) if largest == "event" else event
    np.testing.assert_allclose(
        curve.weights[0] / len(z), reference.compute_weights(z, event), atol=1e-14
    )
    expected = reference.compute_leurgans_response(z, event, np.ones(len(z)))
    response = np.empty(data.z.shape)
    kaplan_meier.compute_leurgans_response(*curve.ranking, data.z, response)
    np.testing.assert_allclose(response[0], expected, atol=1e-12)


@given(TIED_ROWS)
def test_estimate_curve_row_order_matches_published_formula(rows):
    n, event = len(rows), [e for _, e in rows[:-1]] + [True]
    censoring_survival = [
        np.prod([(n - k) / (n - k + 1) for k in range(1, j + 1) if not event[k - 1]])
        for j in range(1, n + 1)
    ]
    np.testing.assert_allclose(
        estimate_curve(build_sample(rows), "rows").weights[0], np.array(event) / censoring_survival
    )


@given(TIED_ROWS)
def test_impute_residuals_tied_rows_match_reference(rows):
    data = build_sample(rows)
    imputed = residual_curve.impute_residuals(data.z, data.event).residual[0]
    np.testing.assert_allclose(
        imputed,
        reference.impute_tail_means(data.z[0], data.event[0], np.ones(len(rows))),
        atol=1e-12,
    )
