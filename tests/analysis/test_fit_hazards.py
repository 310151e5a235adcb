"""`fit` and `CensoredRegressor` with proportional hazards models."""

import json

import numpy as np
import pandas as pd
import pytest
from support import CONFIGS, DATA

import censorsim
from censorsim.sklearn import CensoredRegressor

CASES = json.loads((DATA / "fit_hazards_expected.json").read_text())
COLON = pd.read_csv(CONFIGS / "colon.csv")


def fit(data=COLON, **changes):
    options = {"formula": "rx + age", "estimators": "cox"} | changes
    return censorsim.fit(data, "time", "status", **options)


@pytest.mark.parametrize("case", CASES)
def test_fit_hazard_models_match_r(case):
    result = fit(DATA / case["path"], formula=case["formula"], strata=case["strata"])
    assert list(result.log_hazard_ratio) == pytest.approx(case["coef"], rel=1e-6)
    assert list(result.hazard_ratio_lower) == pytest.approx(case["lower"], rel=1e-6)
    assert list(result.proportional_hazards.chi_square) == pytest.approx(case["zph"], rel=1e-6)
    for log, other in ((False, "cox"), (True, "weibull")):
        estimators = ["weibull_ph", "exponential_ph", other]
        result = fit(DATA / case["path"], formula=case["formula"], estimators=estimators, log=log)
        assert list(result.fits.aic[:2]) == pytest.approx(case["aic"], rel=1e-6)


def test_regressor_stratified_cox_matches_r():
    data = pd.read_csv(DATA / "veteran.csv")
    x, y = data[["cell", "trt", "karno", "age"]], np.rec.fromarrays([data.status == 1, data.time])
    model = CensoredRegressor("cox", strata="cell").fit(x, y)
    assert list(model.coef_) == pytest.approx([np.nan, *CASES[1]["coef"]], rel=1e-6, nan_ok=True)
    assert [model.score(x, y)] == pytest.approx(CASES[1]["concordance"])


@pytest.mark.slow
def test_fit_mixed_scales_have_separate_outputs(tmp_path):
    estimators = "weibull, {use: cox, strata: sex, covariates: [rx]}"
    result = fit(estimators=estimators, log=True, predict=COLON[:3], out=tmp_path, verbose=True)
    is_cox = result.estimator == "cox"
    assert is_cox.sum() == 2
    assert result.estimate.isna().equals(is_cox) and result.hazard_ratio.notna().equals(is_cox)
    assert list(result.predictions["risk[cox]"]) == pytest.approx(result.fitted["risk[cox]"][:3])
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert {"forest", "hazard_ratios", "schoenfeld"} <= figures


def test_fit_cox_zero_time_and_text_strata_give_same_fit():
    shifted = COLON.assign(time=COLON.time - COLON.time.min(), sex=COLON.sex.map({0: "f", 1: "m"}))
    result, expected = fit(shifted, log=True, strata="sex"), fit(strata="sex")
    assert list(result.hazard_ratio) == pytest.approx(list(expected.hazard_ratio))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimators": "cox, bj", "strata": "sex"}, "bj cannot be stratified"),
        ({"estimators": "logrank_test"}, "logrank_test is for simulations only"),
        ({"estimators": "{use: cox, covariates: [sex]}"}, "'sex' is not a term"),
        ({"estimators": "weibull_ph", "data": COLON.assign(time=0)}, "weibull_ph needs times"),
        ({"data": COLON.assign(status=COLON.status * (COLON.rx != "Obs"))}, "level 'Obs'"),
    ],
)
def test_fit_invalid_hazard_input_names_cause(changes, message):
    with pytest.raises(censorsim.InputError, match=message):
        fit(**changes)


@pytest.mark.parametrize("log", [False, True])
def test_fit_gives_a_plugin_the_time_only_under_log(log, tmp_path):
    path = tmp_path / "plugin.py"
    path.write_text(
        "def fit(data, rng):\n"
        "    return {'coef': {'age': -1.0 if data.time is None else data.time.max()}}\n"
    )
    result = fit(formula="age", estimators=f"{path}:fit", log=log)
    assert list(result.estimate.dropna()) == pytest.approx([COLON.time.max() if log else -1])
