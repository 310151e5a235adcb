"""The survival functions of the built-in estimators."""

import pickle
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import draw_sample, require_programs

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.estimators.survival_functions import (
    StepHazard,
    build_survival_function,
    compute_median,
)

TIMES = np.array([0.5, 1.0, 2.0, 3.25, 4.0])
R_CURVES = """
library(survival)
d <- read.csv("rows.csv"); new <- d[1:6, ]; times <- c(0.5, 1, 2, 3.25, 4)
copies <- d[rep(seq_len(nrow(d)), d$w), ]
tabulate_cox <- function(fit) sapply(1:6, function(i)
  summary(survfit(fit, newdata = new[i, ]), times = times, extend = TRUE)$surv)
tabulate_aft <- function(dist) {
  fit <- survreg(Surv(time, event) ~ a + b, d, dist = dist, control = list(rel.tolerance = 1e-13))
  sapply(predict(fit, new, type = "lp"), function(lp) 1 - psurvreg(times, lp, fit$scale, dist))
}
plain <- Surv(time, event) ~ a + b
curves <- list(
  efron = tabulate_cox(coxph(plain, d)),
  breslow = tabulate_cox(coxph(plain, d, ties = "breslow")),
  strata = tabulate_cox(coxph(Surv(time, event) ~ a + strata(b), d)),
  entry = tabulate_cox(coxph(Surv(entry, time, event) ~ a + b, d)),
  weights = tabulate_cox(coxph(plain, copies)),
  weibull = tabulate_aft("weibull"), weibull_ph = tabulate_aft("weibull"),
  exponential_ph = tabulate_aft("exponential"), tobit = tabulate_aft("lognormal"),
  loglogistic = tabulate_aft("loglogistic"))
write.csv(as.data.frame(lapply(curves, c)), "curves.csv", row.names = FALSE)
"""


def fit_function(data, **keys):
    estimator = Estimator.from_keys(keys)
    fit, failures = estimate(estimator, data)
    assert not failures
    function = pickle.loads(pickle.dumps(build_survival_function(estimator, data, fit)))
    return function, fit.predict(data.points)


@pytest.mark.slow
def test_cox_and_parametric_curves_with_tied_times_equal_r(tmp_path):
    require_programs("Rscript")
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=120), rng.integers(2, size=120)
    time = np.ceil(16 * rng.weibull(1.5, 120) * np.exp(0.3 * a - 0.3 * b)) / 4
    entry = np.floor(4 * time * rng.random(120) * (rng.random(120) < 0.5)) / 4
    rows = {"a": a, "b": b, "time": time, "event": (rng.random(120) < 0.7) * 1}
    rows |= {"entry": entry, "w": rng.integers(1, 4, 120)}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    subprocess.run(["Rscript", "-e", R_CURVES], cwd=tmp_path, check=True, capture_output=True)
    options = {"breslow": {"ties": "breslow"}, "strata": {"strata": "b"}}
    with np.errstate(divide="ignore"):
        arrays = {"entry": {"entry": np.log(entry)[None]}, "weights": {"weights": rows["w"][None]}}
    for case, expected in pd.read_csv(tmp_path / "curves.csv").items():
        response = Response(np.log(time)[None], rows["event"][None], **arrays.get(case, {}))
        data = Sample(("intercept", "a", "b"), np.array([[a * 0 + 1, a, b]]), None, response)
        use = "cox" if case in {"efron", *options, *arrays} else case
        function, score = fit_function(data, use=use, **options.get(case, {}))
        actual = function(score, np.log(TIMES), {"b": b[None]})[0, :6]
        np.testing.assert_allclose(actual.ravel(), expected, atol=1e-6, err_msg=case)


@pytest.mark.parametrize("use", ["bj", "gehan", "wls", "bj_ss"])
def test_residual_curve_equals_shifted_kaplan_meier_estimate(use):
    data = draw_sample(count=2)
    function, score = fit_function(data, use=use)
    residual, times = data.z[1] - score[1], score[1, 0] + np.linspace(-3, 1, 9)
    curve = stats.ecdf(stats.CensoredData.right_censored(residual, ~data.event[1])).sf
    np.testing.assert_allclose(function(score, times)[1, 0], curve.evaluate(times - score[1, 0]))


def test_left_censored_curve_mirrors_right_censored_curve():
    data, times = draw_sample(), np.linspace(-2, 3, 7)
    response = Response(-data.z, data.event, ResponseKind.LEFT_CENSORED)
    right, score = fit_function(data, use="bj")
    left, left_score = fit_function(Sample(data.columns, data.x, data.t, response), use="bj")
    np.testing.assert_allclose(left(left_score, -times), 1 - right(score, times))


def test_step_hazard_beyond_follow_up_doubles_at_its_last_pace():
    hazard = StepHazard(np.array([1.0, 2.0, 3.0, 5.0]), np.array([0.1, 0.5, 1.0, 1.0]))
    actual = hazard(np.array([-np.inf, 0.9, 2 - 1e-15, 4.9, 5.0, 8.0, 11.0]))
    np.testing.assert_allclose(actual, [0, 0, 0.5, 1, 1, 2, 4])


def test_step_hazard_concentrated_at_last_time_is_absent_beyond_it():
    actual = StepHazard(np.array([1.0, 2.0]), np.array([0.1, 0.5]))(np.array([2.0, 2.1]))
    np.testing.assert_array_equal(actual, [0.5, np.nan])


def test_cox_curve_of_unknown_stratum_is_absent():
    data = draw_sample(smooth=False)
    data.x[:, 2] = data.x[:, 2] > 0
    function, score = fit_function(data, use="cox", strata="b")
    survival = function(score[:, :2], np.zeros(1), {"b": np.array([[1.0, 7.0]])})
    assert np.isnan(survival).ravel().tolist() == [False, True]


@pytest.mark.parametrize("use", ["tobit", "weibull_ph", "cox", "bj", "cox_ss", "tobit_net"])
def test_median_is_where_curve_crosses_one_half(use):
    data = draw_sample(count=2, limit=1.5)
    function, score = fit_function(data, use=use)
    median = compute_median(function, score, {}, data)[:, :, None]
    assert (function(score, median + 1e-9) <= 0.5).all()
    assert (function(score, median - 1e-9) > 0.5).all()
