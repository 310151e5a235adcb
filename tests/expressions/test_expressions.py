"""The parser and the evaluator that studies, `--where` and `--formula` share."""

import numpy as np
import pandas as pd
import pytest

from censorsim.analysis.column_expression import Expression
from censorsim.expressions.evaluator import evaluate_tree
from censorsim.expressions.study_syntax import parse


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a - b + c * d / e",
            ("add", ("subtract", "a", "b"), ("divide", ("multiply", "c", "d"), "e")),
        ),
        ("a // b % c", ("mod", ("floor_divide", "a", "b"), "c")),
        ("-a^2 ** -b", ("negative", ("power", "a", ("power", 2.0, ("negative", "b"))))),
        ("+a × (b) – 2 * 3", ("subtract", ("multiply", "a", "b"), 6.0)),
        (
            "a and b and not c or d",
            ("logical_or", ("logical_and", "a", ("logical_and", "b", ("logical_not", "c"))), "d"),
        ),
        ("0 < a <= b", ("logical_and", ("less", 0.0, "a"), ("less_equal", "a", "b"))),
        (
            "a > b or a >= b or a == b or a != b",
            (
                "logical_or",
                ("greater", "a", "b"),
                (
                    "logical_or",
                    ("greater_equal", "a", "b"),
                    ("logical_or", ("equal", "a", "b"), ("not_equal", "a", "b")),
                ),
            ),
        ),
        ("Normal(sd=a) + uniform()", ("add", ("normal", 0.0, "a"), ("uniform", 0.0, 1.0))),
        (
            "where(a, min(a, 1), normal_cdf(a))",
            ("where", "a", ("minimum", "a", 1.0), ("ndtr", "a")),
        ),
    ],
)
def test_parse_study_expression_keeps_stored_tree(text, expected):
    """Seeds and cache keys are hashes of these trees: a change would invalidate stored fits."""
    assert repr(parse(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 < uniform() < 1", "`and` between comparisons"),
        ("1,5", "a point for decimals"),
        ("2(t + 1)", r"Write \* to multiply"),
        ("a * not b + 1", "put `not` and its operand in brackets"),
        ("t)", "unmatched"),
        ("t +", "ends too soon"),
        ("normal(sd=2, 1)", "unnamed arguments must precede"),
        ("t + " * 201 + "t", "nested deeper"),
        ("-" * 4000 + "t", "nested deeper"),
    ],
)
def test_parse_invalid_study_expression_names_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 * s %% 3", [4, 2, np.nan]),
        ("2 * s % 3", [1, 2, np.nan]),
        ("-s^2", [-4, -16, np.nan]),
        ("!s > 2 & w > 0", [1, 0, np.nan]),
        ("s > 2 and w < 0", [0, 1, 0]),
        ("s > 2 | w > 0", [1, 1, 1]),
        ("s not in (2, 3)", [0, 1, np.nan]),
    ],
)
def test_evaluate_column_expression_follows_precedence_and_missing_values(text, expected):
    frame = pd.DataFrame({"s": [2, 4, np.nan], "w": [1.0, -1, 1]})
    np.testing.assert_array_equal(Expression.parse("--where", text).evaluate(frame, {}), expected)


def test_evaluate_tree_nested_operations_run_left_to_right():
    calls = []
    tree = ("root", ("left", ("leaf", "x")), ("lazy", ("skipped",)), ("right", 1.0))
    evaluate_tree(tree, {"x": 1.0}, lambda node, arguments: calls.append(node[0]), ["lazy"])
    assert calls == ["leaf", "left", "lazy", "right", "root"]
