"""Custom measures, a plug-in's named values, and measures that do not apply."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import run_study, write_study

import censorsim
from censorsim import InputError
from censorsim.components.measures import build_custom_measure, parse_formula
from censorsim.config.loader import read_study
from censorsim.metrics.formulas import FitVariables, bind_scenario


def test_custom_measure_added_later_needs_no_refit_and_is_usable_everywhere(tmp_path):
    design = {"factors": {"p": 3}, "estimators": "wls", "replicates": 200}
    run_study(tmp_path, **design)
    files = sorted((tmp_path / "out/fits").iterdir())
    (tmp_path / "p.csv").write_text(
        "estimator,term,measure,printed,runs\nwls,x1,Close,0.01,500\nwls,x1,rmse,0.25,20"
    )
    design |= {
        "measures": {
            "Close": "abs(estimate - truth) < 0.2",
            "scaled": "n * true_mse / p",
            "p_value": "fit_p",
            "left": "where(lower > 1.5, log(lower - 1.5), 0)",
        },
        "replicates": {"max": 900, "measure": "scaled", "relative_mcse": 0.5},
        "tables": {"measures": ["Close", "scaled"]},
        "published": "p.csv",
    }
    value = run_study(tmp_path, **design).set_index(["term", "measure"]).value
    assert sorted((tmp_path / "out/fits").iterdir()) == files
    fits = censorsim.load(tmp_path / "out")
    x1, x2 = fits.query("term == 'x1'"), fits.query("term == 'x2'")
    lower = x1.estimate - stats.norm.ppf(0.975) * x1.se
    assert value["x1", "Close"] == pytest.approx(((x1.estimate - 2).abs() < 0.2).mean())
    assert value["", "scaled"] == pytest.approx(40 * x1.true_mse.mean() / 3)
    assert value["x2", "p_value"] == pytest.approx(
        2 * np.nanmean(stats.norm.sf(x2.estimate.abs() / x2.se))
    )
    assert value["x1", "left"] == pytest.approx(
        np.log(lower[lower > 1.5] - 1.5).sum() / lower.count()
    )
    assert list(pd.read_csv(tmp_path / "out/published.csv").verdict) == ["outside", "inside"]
    assert "Close: share of fits where" in (tmp_path / "out/tables.md").read_text()


@pytest.mark.slow
def test_plugin_values_reserved_names_are_summarised(tmp_path, run_plugin_study):
    names = ["lambda", "e", "not", "n.iter", "iterations", "k", "fit_k"]
    summary = run_plugin_study(
        f"return {{'coef': [1, 2, 3], 'values': {dict(zip(names, range(7), strict=True))}}}",
        factors={"k": 10},
        estimators=["bj", {"name": "mine", "use": "mine.py:fit"}],
        measures={"mixed": "n_iter + e + lambda + k"},
        tables={"measures": ["n.iter", "lamda", "coverage"]},
    )
    value = summary.value["mine", ""]
    assert list(value[names]) == list(range(7)) and value["mixed"] == 14
    assert "iterations" not in summary.value["bj", ""]
    fits = censorsim.load(tmp_path / "out")
    assert fits[["k", "fit_fit_k", "fit_k"]].iloc[-1].tolist() == [10, 5, 6]
    text = (tmp_path / "out/tables.md").read_text()
    assert "n.iter does not apply to bj:" in text and "Did you mean 'lambda'?" in text
    assert "coverage does not apply to" in text and "mine: it needs standard errors" in text


@pytest.mark.parametrize(
    ("keys", "is_summarised", "is_exported"),
    [
        ({}, False, False),
        ({"tables": {"measures": "seconds"}}, True, True),
        ({"measures": {"ms": "1000 * seconds"}}, False, True),
    ],
)
def test_timing_measure_appears_only_if_requested(tmp_path, keys, is_summarised, is_exported):
    assert ("seconds" in set(run_study(tmp_path, **keys).measure)) == is_summarised
    assert ("seconds" in censorsim.load(tmp_path / "out")) == is_exported


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"measures": {"Bias": "estimate"}}, "taken"),
        ({"measures": {"a b": "estimate"}}, "a name holds"),
        ({"measures": {"a": "estimat"}}, "Did you mean 'estimate'"),
        ({"measures": {"a": "bias^2"}}, "summarises all the fits"),
        ({"measures": {"a": "se + normal()"}}, "cannot draw"),
        ({"measures": {"a": "truth * n"}}, "no number of a fit"),
        ({"measures": {"a": "p < 0.05"}, "factors": {"p": 3}}, "Write fit_p"),
        ({"measures": {"a": "se * k"}, "factors": {"k": "big"}}, "not a number"),
        ({"measures": {f"m{k}": "se" for k in range(101)}}, "limit of 100"),
        ({"tables": {"measures": ["bias", "rmes"]}}, "Did you mean 'rmse'"),
        ({"replicates": {"max": 9, "measure": "seconds", "relative_mcse": 0.1}}, "timings"),
    ],
)
def test_custom_measure_invalid_definition_is_reported_with_line(tmp_path, keys, message):
    with pytest.raises(InputError, match=rf"line \d+: .*{message}"):
        read_study(write_study(tmp_path, **keys))


OPERANDS = (
    "estimate truth se lower p fit_p n censoring true_mse power e 0 0.5 1e308 exp(2) normal()"
)
TEMPLATES = "({}+{}) ({}/{}) ({}^{}) ({}<{}) ({}%{}) max({},{}) where({},{},0) log({})*{} ({}and{})"
FORMULAS = st.recursive(
    st.sampled_from(OPERANDS.split()),
    lambda inner: st.builds(str.format, st.sampled_from(TEMPLATES.split()), inner, inner),
    max_leaves=5,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(FORMULAS)
@pytest.mark.slow
def test_custom_measure_random_formula_gives_values_or_input_error(tmp_path_factory, formula):
    path = write_study(tmp_path_factory.getbasetemp(), "formula", measures={"a": formula})
    stored = {"estimate": np.ones((2, 3)), "se": np.zeros((2, 3)), "true_mse": np.ones(3)}
    with suppress(InputError), np.errstate(all="ignore"):
        measure = build_custom_measure(read_study(path).config.measures["a"])
        tree = bind_scenario(parse_formula(measure.formula), {"n": 40, "censoring": 0.0}, stored)
        values = FitVariables(stored, np.array([0, np.nan]), np.ones(2, bool), 0.95).evaluate(tree)
        assert values.shape in ((3,), (2, 3))
