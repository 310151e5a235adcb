"""Validation of a plug-in's result, and the assignment of unnamed values to terms."""

import numpy as np
import pandas as pd
import pytest

from censorsim.plugins.validation import PluginResults

COLUMNS = ("intercept", "x1", "x2")


def add_result(result, estimands=()):
    results = PluginResults(1, COLUMNS, estimands)
    results.add(0, result)
    return {key: values[0] for key, values in results.per_term.items()}


@pytest.mark.parametrize("container", [dict, pd.Series])
@pytest.mark.parametrize("sequence", [list, np.array, pd.Series])
def test_plugin_result_unnamed_values_follow_named_coef(container, sequence):
    keys = ("se", "lower", "upper", "p", "df")
    result = {key: sequence([0.3, 0.1, 0.2]) for key in keys}
    stored = add_result(result | {"coef": container({"x2": 3, "intercept": 1, "x1": 2})})
    assert stored["coef"].tolist() == [1, 2, 3]
    assert [stored[key].tolist() for key in keys] == [[0.1, 0.2, 0.3]] * len(keys)


def test_plugin_result_partial_coef_takes_one_value_for_each_name():
    stored = add_result({"coef": {"x2": 3, "x1": 2}, "se": [0.3, 0.2], "df": 9})
    np.testing.assert_array_equal(stored["se"], [np.nan, 0.2, 0.3])
    assert stored["df"].tolist() == [9, 9, 9]


def test_plugin_result_unnamed_values_may_omit_estimands():
    coef = {"median": 9, "x2": 3, "x1": 2, "intercept": 1}
    stored = add_result({"coef": coef, "se": [0.3, 0.2, 0.1]}, ("median",))
    np.testing.assert_array_equal(stored["se"], [0.1, 0.2, 0.3, np.nan])


def test_plugin_result_unnamed_values_of_other_length_are_rejected():
    with pytest.raises(ValueError, match="se has 3 unnamed values, but coef names 1"):
        add_result({"coef": {"x1": 2}, "se": [0.1, 0.3, 0.2]})


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"p": [0, 1, 2]}, "p is not between 0 and 1"),
        ({"lower": [0, 0, 0]}, "needs both lower and upper"),
        ({"lower": [0, 2, 0], "upper": [1, 1, 1]}, "lower is above upper"),
        ({"df": 0}, "df is not above zero"),
        ({"converged": 3}, "neither true nor false"),
        ({"values": [1]}, "give each number a name"),
        ({"values": {"a[b]": 1}}, "use letters"),
        ({"values": {"a": [1, 2]}}, "a has shape"),
    ],
)
def test_plugin_result_invalid_entry_is_rejected(entries, message):
    with pytest.raises((TypeError, ValueError), match=message):
        add_result({"coef": [1, 2, 3]} | entries)
