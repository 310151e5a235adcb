"""`fit` and `CensoredRegressor` with entry times, other censoring, clusters and weights."""

import json

import numpy as np
import pandas as pd
import pytest
from support import CONFIGS, DATA

import censorsim
from censorsim import InputError
from censorsim.analysis.survival_curves import count_at_risk, estimate_plotted_curve
from censorsim.data.response import Response
from censorsim.sklearn import CensoredRegressor

DIRECTORY = DATA / "fit_responses"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
HEART, TOBIN, TURBINE = (pd.read_csv(DIRECTORY / f"{n}.csv") for n in ("heart", "tobin", "turbine"))
KIDNEY = pd.read_csv(CONFIGS / "kidney.csv")
INTERVAL = 'Surv(lower, upper, type = "interval2") ~ 1'
ENTRY = "Surv(start, stop, event) ~ age + transplant"
CLUSTER = "Surv(time, status == 1) ~ age + cluster(id) + sex"


def test_fit_entry_and_strata_match_coxph():
    result, expected = censorsim.fit(HEART, formula=f"{ENTRY} + strata(surgery)"), EXPECTED["entry"]
    assert list(result.log_hazard_ratio) == pytest.approx(expected["coef"], rel=1e-6)
    assert list(result.log_hazard_ratio_se) == pytest.approx(expected["se"], rel=1e-6)
    assert list(result.proportional_hazards.chi_square) == pytest.approx(expected["zph"], rel=1e-6)


def test_regressor_entry_and_strata_match_coxph():
    x = HEART[["age", "transplant", "surgery"]]
    y = pd.DataFrame({"entry": HEART.start, "time": HEART.stop, "event": HEART.event == 1})
    model = CensoredRegressor("cox", strata="surgery").fit(x, y)
    assert list(model.coef_[:2]) == pytest.approx(EXPECTED["entry"]["coef"], rel=1e-6)
    assert [model.score(x, y)] == pytest.approx(EXPECTED["entry"]["concordance"])


def test_plotted_curve_with_entry_matches_survfit():
    response = Response([HEART.stop], [HEART.event], entry=[HEART.start])
    curve = estimate_plotted_curve(response)
    values = np.vstack([curve.survival, curve.limits])[:, curve.x <= 100][:, -1]
    assert list(values) == pytest.approx(EXPECTED["entry"]["curve"])
    assert [count_at_risk(response, 100)] == EXPECTED["entry"]["at_risk"]
    assert count_at_risk(response, 0) == HEART.id.nunique()


@pytest.mark.parametrize(
    ("data", "formula", "estimators"),
    [
        (KIDNEY, "Surv(time, status) ~ age + sex", "bj, wls, cox"),
        (KIDNEY, CLUSTER, "bj, cox"),
        (HEART, ENTRY, "cox"),
    ],
)
def test_fit_weighted_rows_match_expanded_rows(data, formula, estimators):
    data = data.assign(w=np.random.default_rng(1).integers(0, 8, len(data)))
    options = {"formula": formula, "estimators": estimators, "log": True}
    weighted = censorsim.fit(data, weights="w", **options)
    expanded = censorsim.fit(data.loc[data.index.repeat(data.w)], **options)
    pd.testing.assert_frame_equal(pd.DataFrame(weighted), pd.DataFrame(expanded), rtol=1e-5)
    scores = [result.fits.drop(columns="iterations") for result in (weighted, expanded)]
    pd.testing.assert_frame_equal(*scores, rtol=1e-5)
    assert weighted.notes == expanded.notes


def test_fit_unused_count_column_has_caution():
    path = DIRECTORY / "turbine.csv"
    data = KIDNEY.assign(Count=1)
    assert "'Count' is not used" in censorsim.fit(data, "time", "status").notes[0]
    assert not censorsim.fit(
        data, "time", "status", linear="age", weights="Count", estimators="gehan"
    ).notes
    options = {
        "formula": INTERVAL,
        "where": "lower < 40 and lower != 4",
        "estimators": "{use: tobit, impute: midpoint}",
    }
    notes = censorsim.fit(path, **options).notes
    assert "'count' is not used" in notes[0] and "does not allow for interval" in notes[1]


NAIVE = "{use: bj, entry: ignore, impute: midpoint}"  # It accepts every kind of response.
ROWS = pd.DataFrame(
    {"a": 1.0, "b": [2.0, 3, 4, 5], "d": [1, 0, 1, 1], "w": 2.0, "g": ["u", "u", "v", "v"]}
)


@pytest.mark.parametrize(
    ("cell", "formula", "options", "message"),
    [
        ({"a": 3}, "Surv(a, b, d) ~ 1", {}, "row 2, column 'b': the time 3 is not after .* 3"),
        ({"a": -1}, "Surv(a, b, d) ~ 1", {"log": True}, "row 2, column 'a': .* zero or more"),
        ({"a": 4}, "a ~ 1", {"upper": "b"}, "row 2, column 'b': the upper bound 3 is below"),
        ({"a": -1}, "a ~ 1", {"upper": "b", "log": True}, "row 2, column 'a': .* zero or more"),
        ({"a": 0, "b": 0}, "a ~ 1", {"upper": "b", "log": True}, "row 2, .* above zero"),
        ({"w": -1}, "Surv(b, d) ~ 1", {"weights": "w"}, "row 2, column 'w': .* negative"),
        ({"w": np.nan}, "Surv(b, d) ~ 1", {"weights": "w"}, "row 2, column 'w': .* missing"),
        ({"w": 0.5}, "Surv(b, d) ~ 1", {"weights": "w"}, "row 2, column 'w': .* not an integer"),
        ({"w": 1e12}, "Surv(b, d) ~ 1", {"weights": "w"}, "row 2, column 'w': the sum"),
        ({"g": "U"}, "Surv(b, d) ~ cluster(g)", {}, "row 2, column 'g': 'U' differs from 'u'"),
        ({}, "Surv(b, d) ~ cluster(a)", {}, "'a' has one value"),
        ({}, "Surv(b, d) ~ cluster(a, g)", {}, r"one cluster\(\) term"),
        ({}, "Surv(b, d) ~ a:strata(g)", {}, "whole term"),
        ({}, "Surv(a, b, d) ~ 1", {"estimators": "bj"}, "bj does not support delayed entry"),
        ({}, "a ~ g", {"upper": "b", "estimators": "cox"}, "cox does not support interval"),
        ({}, "Surv(b, d, type = 'left') ~ 1", {"entry": "a"}, "right censoring only"),
        ({}, "Surv(a, b, d, type = 'interval') ~ 1", {}, "interval2"),
        ({}, "Surv(b, d, origin = 1) ~ 1", {}, "cannot read"),
        ({}, "Surv(log(b), d) ~ 1", {}, "give `log`"),
        ({}, "Surv(b, d == 2) ~ 1", {}, "holds 0, 1, not '2'"),
        ({}, "Surv(b, d + 1) ~ 1", {}, "a condition is needed"),
        ({}, "Surv(b, d > 0) ~ 1", {"event": "w"}, "defines the event"),
        ({}, "Surv(b, d) ~ 1", {"censoring": "left"}, "conflicts with"),
        ({}, "a ~ 1", {"upper": "b", "event": "d"}, "the bounds determine"),
        ({}, "b ~ 1", {"censoring": "none", "event": "d"}, "no censoring"),
        ({}, "b ~ 1", {}, "set `censoring` to none"),
        ({}, "g", {}, "Name the time column"),
    ],
)
def test_fit_invalid_response_raises(cell, formula, options, message):
    data = ROWS.copy()
    data.loc[1, list(cell)] = list(cell.values())
    with pytest.raises(InputError, match=message):
        censorsim.fit(data, formula=formula, **{"estimators": NAIVE} | options)


def test_fit_group_with_only_open_lower_bounds_raises():
    data = ROWS.assign(a=[1, 2, np.nan, np.nan])
    with pytest.raises(InputError, match=r"Every interval is open in the 2 rows .* 'g\[v\]'"):
        censorsim.fit(data, "a", upper="b", linear="g", estimators="{use: tobit, impute: midpoint}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"entry": [0, 3, 0, 0]}, "index 1: the time 3 is not after"),
        ({"weights": [1, 1, -1, 1]}, "index 2: the weight -1 is negative"),
        ({"cluster": ["u", None, "v", "v"]}, "index 1: the field 'cluster' is missing"),
        ({"start": 0}, "must be named 'entry'"),
    ],
)
def test_regressor_invalid_target_raises(fields, message):
    y = pd.DataFrame({"time": ROWS.b, "event": ROWS.d == 1, **fields})
    with pytest.raises(InputError, match=message):
        CensoredRegressor().fit(np.c_[[1, 3, 2, 5]], y)


@pytest.mark.parametrize("name", ["nondetect", "non_detect", "below_lod", "BLOQ", "bdl", "ND"])
def test_fit_event_column_named_for_nondetects_needs_event_value(name):
    rows = KIDNEY.rename(columns={"status": name})
    with pytest.raises(InputError, match="often marks a censored row"):
        censorsim.fit(rows, time="time", event=name, linear="age", censoring="left")


def test_fit_left_censored_zero_under_log_asks_for_detection_limit():
    rows = KIDNEY.assign(time=KIDNEY.time * KIDNEY.status)
    with pytest.raises(InputError, match="needs its detection limit"):
        censorsim.fit(rows, time="time", event="status", linear="age", censoring="left", log=True)


@pytest.mark.parametrize("name", ["cluster", "entry", "weights"])
def test_regressor_target_without_time_is_rejected(name):
    y = pd.DataFrame({"event": KIDNEY.status == 1, name: KIDNEY.id})
    with pytest.raises(InputError, match="an event, and the time"):
        CensoredRegressor("weibull").fit(KIDNEY[["age"]], y)


@pytest.mark.parametrize("use", ["cox", "weibull"])
def test_fit_covariate_that_is_the_cluster_has_no_se_and_no_concordance(use):
    rows = KIDNEY.assign(site=KIDNEY.id % 2, dose=KIDNEY.id % 2)
    result = censorsim.fit(
        rows, formula="Surv(time, status) ~ dose + cluster(site)", estimators=use
    )
    assert result.p.isna().all()
    assert any("rests on one cluster" in note for note in result.notes)
    rows = KIDNEY.assign(site=KIDNEY.id % 4, dose=KIDNEY.id % 4)
    result = censorsim.fit(
        rows, formula="Surv(time, status) ~ dose + cluster(site)", estimators=use
    )
    assert result.fits.cv_concordance.isna().all()
