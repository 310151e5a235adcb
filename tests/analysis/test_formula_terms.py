"""Expansion and coding of `--formula`, compared with R's `survreg`."""

import json

import numpy as np
import pandas as pd
import pytest
from support import DATA

import censorsim
from censorsim import InputError
from censorsim.analysis import formula as formula_module
from censorsim.analysis.formula import parse_formula

CATEGORIES_PATH = DATA / "cases" / "categories.csv"
EXPECTED = json.loads((DATA / "formula_terms_expected.json").read_text())
NEW_ROWS = pd.DataFrame(
    {
        "w": [-6, 0.3, 5],
        "z": [1, -4, 0],
        "s": [1, 3, 5],
        "flag": [True, False, True],
        "region": ["EU", "APAC", "EU"],
        "stage": ["3", "2a", "3"],
        "band": "70-74 years",
    }
)


def fit_formula(formula, data=CATEGORIES_PATH, **options):
    options |= {"formula": formula, "log": True, "estimators": "tobit"}
    return censorsim.fit(data, "time", "status", **options)


@pytest.mark.parametrize("formula", EXPECTED)
def test_fit_formula_construct_matches_survreg(formula):
    result, expected = fit_formula(formula, predict=NEW_ROWS), EXPECTED[formula]
    assert list(result.estimate) == pytest.approx(expected["estimate"], abs=1e-6)
    assert list(result.predictions.tobit) == pytest.approx(expected["prediction"], abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("flag/w", ["flag", "flag[FALSE]:w", "flag[TRUE]:w"]),
        ("flag * w", ["flag", "w", "flag:w"]),
        ("w:I(s > 2)", ["w:I(s > 2)[FALSE]", "w:I(s > 2)[TRUE]"]),
        ("w + flag:w", ["w", "w:flag"]),
        ("splines::ns(w, 2)", ["splines::ns(w, 2)[1]", "splines::ns(w, 2)[2]"]),
        ("~ 1", []),
    ],
)
def test_fit_formula_construct_names_terms(formula, expected):
    assert list(fit_formula(formula).term) == ["intercept", *expected]


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_fit_boolean_dtype_is_factor_in_interaction(dtype):
    result = fit_formula("flag:w", pd.read_csv(CATEGORIES_PATH).astype({"flag": dtype}))
    assert list(result.estimate) == pytest.approx(EXPECTED["flag:w"]["estimate"], abs=1e-6)


def test_fit_zero_one_column_is_numeric_in_interaction():
    result = fit_formula("flag:w", pd.read_csv(CATEGORIES_PATH).astype({"flag": int}))
    assert list(result.estimate) == pytest.approx(EXPECTED["I(1 * flag):w"]["estimate"], abs=1e-6)


@pytest.mark.parametrize("formula", ["band + stage", "C(band) + C(stage)"])
def test_fit_pandas_categorical_keeps_levels(formula, tmp_path):
    data = pd.read_csv(CATEGORIES_PATH).astype({"band": "category", "stage": "category"})
    data.to_parquet(tmp_path / "data.parquet")
    for source in (data, tmp_path / "data.parquet"):
        result = fit_formula(formula, source, where="stage != '2a' or w < 100")
        expected = EXPECTED["C(band) + C(stage)"]["estimate"]
        assert list(result.estimate) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("region:flag", r"'region:flag' lacks its lower-order terms.* 'region \* flag'"),
        ("w + w:region:flag", "'w:region:flag' lacks its lower-order terms"),
        ("w:z + w:region", "in 'w:region', R would fix .* Add the term 'w'"),
        ("stage", r"'2a' is not a number.* write C\(stage\)"),
        ("w + (1 | region)", "'1 \\| region' is not a term. `fit` has no random effects"),
        ("w > 0", "'w > 0' is not a term"),
        ("(w)^2", r"I\(x\^2\)"),
        ("(w + z)^1.5", "'1.5' is not a power"),
        ("w:1", "'w:1' needs a variable on each side of ':'"),
        ("w + z - (1 + z)", "has an intercept"),
        (".", "Name each column"),
        ("I(s %in% 1:3)", r"write a range such as 1:3 as c\(1, 2, 3\)"),
        ("I(s %in% w)", "need a list of values"),
        ("w + is.na(region)", "cannot use is.na"),
        ("poly(w, z)", "the degree must be a whole number"),
        ("poly(w, 2, raw = z)", "raw must be TRUE or FALSE"),
        ("I(w + c(1, 2))", "cannot be combined with a column"),
        ("log(ns(w, 2))", "several columns"),
        ("ns(w, 3, intercept = TRUE)", r"the form is ns\(x, df, knots, Boundary.knots\)"),
        ("ns(w, knots = 100)", "inside the range"),
        ("I(" * 201 + "w" + ")" * 201, "nested deeper than the limit"),
        ("I(__import__('os'))", "no function '__import__'"),
    ],
)
def test_fit_unsupported_construct_raises_named_error(formula, message):
    with pytest.raises(InputError, match=message):
        fit_formula(formula)


def test_fit_basis_interaction_over_column_limit_raises():
    with pytest.raises(InputError, match="The limits are 500 terms"):
        fit_formula("ns(w, 30):ns(z, 30)")


def test_fit_column_named_like_code_is_only_a_name():
    name = "__import__('os').getcwd()"
    data = pd.read_csv(CATEGORIES_PATH).rename(columns={"w": name})
    assert np.array_equal(
        fit_formula(f"flag:`{name}`", data).estimate, fit_formula("flag:w").estimate
    )


@pytest.fixture
def generated_terms(monkeypatch):
    """Records every term that the expansion generates, including duplicates."""
    masks, collect_terms = [], formula_module.collect_terms

    def record_terms(candidates):
        return collect_terms(masks.append(mask) or mask for mask in candidates)

    monkeypatch.setattr(formula_module, "collect_terms", record_terms)
    return masks


@pytest.mark.parametrize(("operator", "power"), [("*", ""), ("+", "^20")])
def test_parse_formula_huge_expansion_stops_at_limit(operator, power, generated_terms):
    with pytest.raises(InputError, match="over 500 terms"):
        parse_formula(f"({operator.join(f'v{index}' for index in range(20))}){power}")
    assert 500 < len(generated_terms) < 5_000  # The full expansion has 1,048,575.


@pytest.mark.parametrize("power", [12, 10**9])
def test_parse_formula_large_power_gives_seven_terms(power, generated_terms):
    terms = parse_formula(f"(v0 + v1 + v2)^{power}")
    names = [":".join(variable.text for variable in term) for term in terms]
    assert names == ["v0", "v1", "v2", "v0:v1", "v0:v2", "v1:v2", "v0:v1:v2"]
    assert len(generated_terms) < 200


def test_parse_formula_sum_at_limit_is_accepted():
    assert len(parse_formula("+".join(f"v{index}" for index in range(500)))) == 500
