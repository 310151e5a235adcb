"""`fit` and `CensoredRegressor` with the likelihoods, for each kind of response."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import CONFIGS, DATA

import censorsim
from censorsim.cli import commands
from censorsim.sklearn import CensoredRegressor

DIRECTORY = DATA / "fit_responses"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
HEART, TOBIN, TURBINE = (pd.read_csv(DIRECTORY / f"{n}.csv") for n in ("heart", "tobin", "turbine"))
KIDNEY = pd.read_csv(CONFIGS / "kidney.csv")
INTERVAL = 'Surv(lower, upper, type = "interval2") ~ 1'
LEFT = 'Surv(durable, durable > 0, type = "left") ~ age + quant'
ENTRY = "Surv(start, stop, event) ~ age + transplant"
CLUSTER = "Surv(time, status == 1) ~ age + cluster(id) + sex"
WEIBULL = {"estimators": "{use: weibull, se: information, cluster: ignore}", "log": True}


@pytest.mark.parametrize(
    ("case", "data", "formula", "options"),
    [
        ("left", TOBIN, LEFT, {"estimators": "{use: tobit, se: information}"}),
        ("interval", DIRECTORY / "turbine.csv", INTERVAL, WEIBULL | {"weights": "count"}),
        ("cluster", KIDNEY, CLUSTER, WEIBULL),
        ("uncensored", KIDNEY, "survival::Surv(time) ~ age + sex", WEIBULL),
    ],
)
def test_fit_likelihood_matches_survreg(case, data, formula, options):
    result, expected = censorsim.fit(data, formula=formula, **options), EXPECTED[case]
    assert list(result.estimate) == pytest.approx(expected["coef"], rel=1e-6)
    assert list(result.se) == pytest.approx(expected["se"], rel=1e-6)
    assert list(result.fits.loglik) == pytest.approx(expected["loglik"], rel=1e-6)


def test_fit_weibull_ph_intervals_match_survreg_likelihood():
    data = TURBINE.assign(x=np.arange(len(TURBINE)) % 11 % 2)
    options = {"upper": "upper", "weights": "count", "linear": "x"}
    aic = [
        censorsim.fit(data, "lower", estimators=name, log=True, **options).fits.aic[0]
        for name in ("weibull", "weibull_ph")
    ]
    assert aic[0] == pytest.approx(aic[1])


def test_regressor_left_censoring_and_intervals_match_survreg():
    x, is_exact = TOBIN[["age", "quant"]], TOBIN.durable > 0
    left = CensoredRegressor("tobit", censoring="left")
    left.fit(x, np.rec.fromarrays([is_exact, TOBIN.durable]))
    bounds = pd.DataFrame({"lower": TOBIN.durable.where(is_exact), "upper": TOBIN.durable})
    for model in (left, CensoredRegressor().fit(x, bounds)):
        assert [model.intercept_, *model.coef_] == pytest.approx(EXPECTED["left"]["coef"], rel=1e-6)


def test_fit_clusters_use_student_t_and_clustered_hazards_test():
    result = censorsim.fit(KIDNEY, formula=CLUSTER, log=True, estimators="weibull, cox")
    weibull = result[result.estimator == "weibull"]
    assert list(weibull.estimate) == pytest.approx(EXPECTED["cluster"]["coef"], rel=1e-6)
    y = pd.DataFrame({"time": KIDNEY.time, "event": KIDNEY.status == 1, "cluster": KIDNEY.id})
    model = CensoredRegressor("weibull", log=True).fit(KIDNEY[["age", "sex"]], y)
    t = stats.t(model.details_["t_df"], scale=[model.intercept_se_, *model.se_])
    assert list(weibull.upper - weibull.estimate) == pytest.approx(t.ppf(0.975))
    assert list(weibull.p) == pytest.approx(2 * t.sf(weibull.estimate.abs()))
    naive = censorsim.fit(KIDNEY, formula=CLUSTER, estimators="{use: cox, cluster: ignore}")
    tests, naive_tests = result.proportional_hazards, naive.proportional_hazards
    assert list(tests.term) == list(naive_tests.term) == ["age", "sex", "GLOBAL"]
    assert (abs(tests.chi_square / naive_tests.chi_square - 1) > 0.01).all()


def test_fit_less_than_marks_are_left_censored():
    data = TOBIN.assign(durable=[f"{value}" if value else "< 0" for value in TOBIN.durable])
    result = censorsim.fit(
        data, "durable", censoring="left", linear="age,quant", estimators="tobit"
    )
    assert list(result.estimate) == pytest.approx(EXPECTED["left"]["coef"], rel=1e-6)
    assert "7 exact values, 13 left-censored (marked <): 65.0% censored." in result.account


@pytest.mark.parametrize("open_bound", [np.inf, "Inf", "NA"])
def test_fit_open_bound_spellings_match_empty_cell(open_bound):
    data = TURBINE.assign(upper=[open_bound if np.isnan(u) else u for u in TURBINE.upper])
    data.loc[len(data)] = 0, open_bound, 5  # This interval says nothing of a log time.
    result = censorsim.fit(data, "lower", upper="upper", weights="count", log=True)
    assert list(result.estimate) == pytest.approx(EXPECTED["interval"]["coef"], rel=1e-6)
    assert list(result.fits.rows) == [TURBINE["count"].sum()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "caption"),
    [
        ("turbine", "--time lower --upper upper --weights count --log", "Turnbull"),
        ("tobin", f"--formula '{LEFT}' --estimators tobit", "largest value downward"),
        ("heart", f"--formula '{ENTRY} + cluster(id)' --log", "It has no band"),
    ],
)
def test_cli_report_describes_response_and_records_command(tmp_path, name, options, caption):
    arguments = ["fit", str(DIRECTORY / f"{name}.csv"), *shlex.split(options)]
    commands.main([*arguments, "--out", str(tmp_path), "--jobs", "1"], standalone_mode=False)
    assert caption in (tmp_path / "report.html").read_text()
    record = (tmp_path / "outputs.json").read_text()
    assert json.dumps(shlex.join(arguments))[1:-1].split(" --log")[0] in record
