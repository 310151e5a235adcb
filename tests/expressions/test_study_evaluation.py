"""Evaluation of the operators, draws and functions of study expressions."""

import math

import numpy as np
import pytest

from censorsim.expressions.expectation import attach_centres
from censorsim.expressions.study_syntax import parse
from censorsim.expressions.vocabulary import DRAWS, FUNCTIONS
from censorsim.simulation.sampling import create_generator, evaluate


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -9),
        ("2^x^2", 512),
        ("2 * x^2", 18),
        ("7 % x + 7 // x", 3),
        ("(x > 1) + (x > 2)", 2),
        ("1 < x <= 3", 1),
        ("x > 5 or not x == 2 and x", 1),
        ("-(x > 1)", -1),
        ("where(x < 1, 5, max(x, 4))", 4),
        ("lambda / 2", 2),
        ("expit(0) + normal_cdf(0)", 1),
        ("exp(log(x))", 3),
        ("010 + 1e1", 20),
    ],
)
def test_evaluate_operators_gives_expected_value(text, expected):
    assert evaluate(
        parse(text), {"x": np.array([3.0]), "lambda": 4.0}, None, (1,)
    ) == pytest.approx(expected)


@pytest.mark.parametrize("name", sorted(DRAWS.keys() - {"bernoulli", "cauchy"}))
def test_evaluate_draw_with_positional_arguments_matches_numpy(name):
    args = {"binomial": [3, 0.3], "uniform": [0.3, 3]}.get(name, [3, 0.3])[
        : len(DRAWS[name].parameters)
    ]
    actual = evaluate(parse(f"{name}({str(args)[1:-1]})"), {}, create_generator(1), (9,))
    method = {"student_t": "standard_t"}.get(name, name)
    assert np.array_equal(actual, getattr(create_generator(1), method)(*args, size=9))


def test_evaluate_every_function_gives_finite_value():
    for name, (_, argument_count) in FUNCTIONS.items():
        tree = attach_centres(parse(f"{name}({', '.join(['0.5'] * argument_count)})"))
        assert math.isfinite(evaluate(tree, {}, None, ()))
