"""`fit` with --formula, --baseline, --where and --predict."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import DATA, run_cli

import censorsim
from censorsim import InputError

PBC = pd.read_csv(DATA / "pbc.csv")
NEW_ROWS = pd.DataFrame(
    {
        "age": [40, 55.5, 85],
        "sex": ["f", "m", "f"],
        "bili": [0.5, 3, 12],
        "albumin": [4, 3.5, 2.5],
        "stage": [4, 2, 4],
    }
)
WEIBULL = "{name: w, use: weibull, se: information}"
COMMAND = ["--time", "time", "--event", "status", "--event-value", "2", "--estimators", "tobit"]


def fit(data=PBC, **changes):
    options = {"event_value": 2, "log": True, "estimators": WEIBULL} | changes
    return censorsim.fit(data, "time", "status", **options)


def convert_r_term(term):
    """Convert R's name for a term to censorsim's."""
    term = re.sub(r"factor\(stage\)(\d)", r"stage[\1]", term.replace("(Intercept)", "intercept"))
    term = re.sub(r"sex([fm])", r"sex[\1]", term.removesuffix("TRUE"))
    return re.sub(r"\)(\d)$", r")[\1]", term)


@pytest.mark.parametrize("case", json.loads((DATA / "formulas_expected.json").read_text()))
def test_fit_formula_matches_survreg(case):
    where = "status != 1 & trt %in% c(1, 2) & stage > 1"
    result = fit(formula=case["formula"], where=where, baseline={"sex": "m"}, predict=NEW_ROWS)
    assert list(result.term) == list(map(convert_r_term, case["terms"]))
    assert result.fits.rows[0] == case["rows"]
    for column in ("estimate", "se"):
        assert list(result[column]) == pytest.approx(case[column], abs=1e-6)
    means = np.array(case["lp"]) - np.euler_gamma * case["scale"]
    assert list(result.predictions.w) == pytest.approx(means, abs=1e-6)


def test_fit_formula_of_columns_equals_linear():
    data = PBC.rename(columns={"age": "age (y)", "bili": "ser.bili", "albumin": "class"})
    linear = fit(data, linear=["age (y)", "sex", "ser.bili", "class"])
    assert linear.equals(fit(data, formula="~ 1 + `age (y)` + sex + ser.bili + class"))


def test_baseline_numeric_level_is_accepted():
    result = fit(formula="C(stage)", baseline="stage=4.0")
    assert list(result.term) == ["intercept", "stage[1]", "stage[2]", "stage[3]"]
    assert any(line.startswith("stage has the levels 4 (144), 1 (21)") for line in result.account)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("sex == 'f' and 40 < age <= 60", (PBC.sex == "f") & (PBC.age > 40) & (PBC.age <= 60)),
        ("trt != 1", PBC.trt == 2),
        ("!(trt == 1)", PBC.trt == 2),
        ("trt not in [1]", PBC.trt == 2),
        ("trt == 1 | age > 50", (PBC.trt == 1) | (PBC.age > 50)),
        ("not (trt == 1 and age > 50)", (PBC.trt == 2) | (PBC.age <= 50)),
        ("is.na(trt)", PBC.trt.isna()),
        ("time/365 > 2^(1 - 1) && sex %in% c('f')", (PBC.time > 365) & (PBC.sex == "f")),
    ],
)
def test_where_condition_selects_rows_and_keeps_row_numbers(where, rows):
    result = fit(linear="age", where=where)
    assert list(result.fitted.row) == list(np.flatnonzero(rows) + 1)
    assert result.equals(fit(PBC[rows], linear="age"))


def test_where_excluded_rows_are_not_validated():
    data = PBC.astype({"bili": object})
    data.loc[PBC.trt != 1, ["bili", "sex"]] = "see notes", "other"
    result = fit(data, linear="bili,sex", where="trt == 1")
    assert list(result.term) == ["intercept", "bili", "sex[m]"]
    assert result.account[0].endswith("260 of 418 rows, 106 of them for a missing cell in trt.")


def test_where_missing_censored_times_still_raises():
    with pytest.raises(InputError, match="would bias the fit"):
        fit(PBC.assign(time=PBC.time.where(PBC.status == 2)), linear="age", where="time > 0")


def test_fit_log_of_zero_time_suggests_valid_where():
    data = PBC.assign(time=PBC.time.mask(PBC.index == 0, 0))
    with pytest.raises(InputError, match=r"row 1, .*where='(.*)'") as exception_info:
        fit(data, linear="age", where="trt == 1 or trt == 2")
    where = re.search("where='(.*)'", str(exception_info.value))[1]
    assert fit(data, linear="age", where=where).fits.rows[0] == 311


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "age + log(billi)"}, "no column 'billi'. Did you mean 'bili'"),
        ({"formula": "lgo(bili)"}, "no function 'lgo'. Did you mean 'log'"),
        ({"formula": "log(edema)"}, r"row 2, .*log\(edema\) is not a finite .* edema is 0"),
        ({"formula": "poly(log(edema), 1)"}, "row 2, .* not a finite"),
        ({"formula": "log(sex)"}, "'sex' holds text"),
        ({"formula": "log(bili"}, "cannot read"),
        ({"formula": "age +"}, "cannot read"),
        ({"formula": "age bili"}, "cannot read"),
        ({"formula": "age, bili"}, "Join terms with"),
        ({"formula": "age + age^2"}, r"I\(x\^2\)"),
        ({"formula": "age - bili"}, "takes 'bili' out"),
        ({"formula": "age - 1"}, "has an intercept"),
        ({"formula": "0 + age"}, "has an intercept"),
        ({"formula": "Surv(futime, status) ~ age"}, "`time` conflicts with `formula`"),
        ({"formula": "age + time"}, "given twice"),
        ({"formula": "C(age)"}, "levels; the limit"),
        ({"formula": "poly(edema, 3)"}, "from 1 to 2"),
        ({"formula": "age", "linear": "sex"}, "not both"),
        ({"linear": "sex", "baseline": "sex=male"}, "no row used has sex 'male'"),
        ({"linear": "stage", "baseline": "stage=2"}, r"C\(stage\)"),
        ({"linear": "sex", "baseline": "sex"}, "column=level"),
        ({"linear": "age", "where": "stag > 1"}, "Did you mean 'stage'"),
        ({"linear": "age", "where": "trt = 1"}, "write =="),
        ({"linear": "age", "where": "sex != 'F'"}, "no row has sex 'F'. Did you mean 'f'"),
        ({"linear": "age", "where": "sex == 1"}, "'sex' holds text"),
        ({"linear": "age", "where": "age"}, "a condition is needed"),
        ({"linear": "age", "where": "age > 200"}, "no row of"),
        (
            {"linear": "sex", "predict": NEW_ROWS.assign(sex="x")},
            "row 1, column 'sex': .* level 'x'",
        ),
        ({"formula": "C(stage)", "predict": NEW_ROWS.assign(stage=5)}, "'stage': .* level '5'"),
        ({"formula": "C(stage)", "where": "stage > 2", "predict": NEW_ROWS}, "row 2, .* level '2'"),
        ({"linear": "edema", "predict": NEW_ROWS}, "to predict: there is no column 'edema'"),
        ({"linear": "age", "predict": NEW_ROWS.assign(age="old")}, "'old' is not a number"),
        (
            {"linear": "age", "predict": NEW_ROWS.assign(age=np.nan)},
            "no row to predict is complete",
        ),
    ],
)
def test_fit_invalid_option_raises_with_cause(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


def test_predict_fitted_rows_equal_fitted_values():
    formula = "sex + I(bili > median(bili)) + center(albumin) + C(stage)"
    new = PBC[:20].assign(age=PBC.age.mask(PBC.index == 3))
    result = fit(formula=formula, smooth="age", estimators="bj_ss, gehan", predict=new)
    expected = result.fitted[:20].drop(columns=["z", "event"])
    expected.loc[3, ["bj_ss", "gehan"]] = np.nan
    pd.testing.assert_frame_equal(result.predictions[list(expected)], expected, atol=1e-8)


@pytest.mark.usefixtures("skip_figures")
def test_predict_input_file_is_not_overwritten(tmp_path):
    NEW_ROWS.to_csv(tmp_path / "new.csv", index=False)
    command = ["fit", DATA / "pbc.csv", *COMMAND, "--linear", "age", "--out", tmp_path, "--predict"]
    run_cli(*command, tmp_path / "new.csv")
    assert list(pd.read_csv(tmp_path / "predictions.csv")) == ["row", "age", "tobit"]
    input_path = tmp_path / "inputs" / "predictions.csv"
    input_path.parent.mkdir()
    NEW_ROWS.to_csv(input_path, index=False)
    with pytest.raises(InputError, match="is an input"):
        fit(linear="age", predict=input_path, out=input_path.parent)


@pytest.mark.parametrize("estimator", ["weibull", "tobit", "gehan", "logrank"])
@pytest.mark.parametrize(
    ("formula", "group", "message"),
    [
        ("age + C(stage)", PBC.stage == 1, "'stage' has no event in the 21 rows of its level '1'"),
        ("age + I(edema == 1)", PBC.edema == 1, r"20 rows set apart by 'I\(edema == 1\)'"),
        ("sex * C(trt)", (PBC.sex == "m") & (PBC.trt == 2), r"by 'sex\[m\]:trt\[2\]'"),
    ],
)
def test_fit_group_without_events_raises_with_group_name(estimator, formula, group, message):
    with pytest.raises(InputError, match=message):
        fit(PBC.assign(status=PBC.status.mask(group, 0)), formula=formula, estimators=estimator)


def test_fit_column_constant_among_events_has_finite_estimate():
    data = PBC.assign(shift=np.where(PBC.status == 2, 0, PBC.index % 3 - 1))
    assert np.isfinite(fit(data, linear="age,shift").se).all()
