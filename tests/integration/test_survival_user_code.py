"""Survival estimators, regressors' coefficients, and plug-ins' risk and survival, in studies."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from support import require_programs

import censorsim

pytestmark = pytest.mark.slow

COX = "sksurv.linear_model:CoxPHSurvivalAnalysis"
MEASURES = ["concordance", "brier", "integrated_brier"]
STUDY = {
    "replicates": 10,
    "n": 80,
    "log": True,
    "covariates": {"x1": "normal(0, 1)", "x2": "normal(3, 2)"},
    "beta": {"intercept": 0.5, "x1": 1},
    "error": "normal(0, 1)",
    "censoring": {"level": "25%"},
    "test_rows": 30,
    "horizon": 2,
    "tables": [{"measures": MEASURES}],
}
SOURCES = {
    "mine.py": """
import numpy as np

def fit(data, rng, sign=1):
    return {
        "risk": lambda x, t: -x[:, 1],
        "survival": lambda x, t, times: np.exp(-sign * np.outer(np.exp(-x[:, 1]), times)),
    }
""",
    "mine.R": """
fit <- function(data, sign = 1) list(
  risk = function(new) -new$x1,
  survival = function(new, times) exp(-sign * outer(exp(-new$x1), times))
)
transposed <- function(data) list(survival = function(new, times) exp(-outer(times, new$x1^2)))
""",
}


def run_fits(directory, estimators, **changes):
    """Run `STUDY`, and return its summary and its fits by estimator."""
    study = STUDY | changes | {"estimators": estimators}
    study = {key: value for key, value in study.items() if value is not None}
    summary = censorsim.run(study, directory / "out", jobs=1)
    return summary, dict(
        iter(censorsim.load(directory / "out").groupby("estimator", observed=True))
    )


def test_survival_estimators_match_cox_and_have_their_own_scale(tmp_path):
    pipeline = make_pipeline(StandardScaler(), CoxPHSurvivalAnalysis())
    lasso = {"alphas": [0.3, 0.2], "l1_ratio": 1}
    estimators = [
        {"use": "cox", "ties": "breslow"},
        {"name": "by_name", "use": COX},
        GridSearchCV(pipeline, {}, cv=2),
        {"name": "lasso", "use": "sksurv.linear_model:CoxnetSurvivalAnalysis", "options": lasso},
        {
            "name": "forest",
            "use": "sksurv.ensemble:RandomSurvivalForest",
            "options": {"n_estimators": 5},
        },
    ]
    summary, fits = run_fits(tmp_path, estimators)
    for name in ("by_name", "GridSearchCV"):
        for column in ("estimate", *MEASURES):
            np.testing.assert_allclose(fits[name][column], fits["cox"][column], atol=1e-5)
    assert fits["lasso"].query("term == 'x1'").estimate.lt(0).all()
    assert fits["lasso"].query("term == 'x2'").estimate.eq(0).any()
    assert fits["lasso"][MEASURES].notna().all(axis=None)
    assert fits["forest"].concordance.mean() > 0.6 and fits["forest"].estimate.isna().all()
    scored = summary.dropna(subset="value")
    assert scored.query("estimator == 'by_name' and term == 'x1' and measure == 'bias'").empty
    assert scored.query("estimator == 'forest' and measure in ('true_mse', 'test_mse')").empty


def test_lasso_is_scored_in_hazard_design(tmp_path):
    lasso = {"use": "sksurv.linear_model:CoxnetSurvivalAnalysis", "options": {"alphas": [0.15]}}
    design = {"hazard": "1", "error": None, "log": None, "beta": {"x1": 1}, "replicates": 3}
    tables = [{"measures": ["bias", "selected", "true_positives"]}]
    summary, _ = run_fits(tmp_path, [lasso], **design, tables=tables)
    assert summary.query("measure == 'true_positives'").value.tolist() == [1]
    assert -1 < summary.query("measure == 'bias' and term == 'x1'").value.item() < 0


def test_fit_does_not_report_log_hazard_ratios_as_time_ratios():
    path = Path(__file__).parents[1] / "data" / "veteran.csv"
    keys = {"time": "time", "event": "status", "linear": ["karno"], "log": True}
    assert censorsim.fit(path, **keys, estimators=[COX]).empty


def test_survival_estimator_refuses_left_censoring(tmp_path):
    changes = {"censoring": {"level": "25%", "side": "left"}, "tables": None, "horizon": None}
    with pytest.raises(censorsim.InputError, match="does not support left censoring"):
        run_fits(tmp_path, [COX], **changes)


def test_regressor_coefficients_match_built_in(tmp_path):
    model = make_pipeline(StandardScaler(), LinearRegression())
    estimators = [
        {"name": f"{correction}_{label}", "correction": correction, "model": value}
        for correction in ("stute", "buckley_james")
        for label, value in (("linear", "linear"), ("pipeline", model))
    ]
    estimators = [e | {"iterations": 20} if "james" in e["name"] else e for e in estimators]
    _, fits = run_fits(tmp_path, estimators, replicates=2)
    for correction in ("stute", "buckley_james"):
        actual, expected = fits[f"{correction}_pipeline"], fits[f"{correction}_linear"]
        assert actual.term.tolist() == expected.term.tolist() and actual.se.isna().all()
        np.testing.assert_allclose(actual.estimate, expected.estimate, atol=1e-6)


def test_regressor_bootstrap_needs_coefficients(tmp_path):
    entry = {"correction": "stute", "se": "bootstrap", "resamples": 5}
    _, fits = run_fits(tmp_path, [entry | {"name": "ols", "model": LinearRegression}], replicates=2)
    assert fits["ols"].se.gt(0).all()
    with pytest.raises(censorsim.InputError, match="`se: bootstrap` needs coefficients"):
        run_fits(tmp_path, [entry | {"model": "sklearn.svm:SVR"}])


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    require_programs("Rscript")
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_plugins_in_python_and_r_give_the_same_scores(plugin_directory):
    estimators = [{"name": name, "use": f"{name}:fit"} for name in SOURCES]
    summary, fits = run_fits(plugin_directory, estimators)
    assert fits["mine.py"][MEASURES].notna().all(axis=None)
    assert fits["mine.py"].concordance.mean() > 0.6
    np.testing.assert_allclose(fits["mine.R"][MEASURES], fits["mine.py"][MEASURES], rtol=1e-12)
    assert summary.query("measure in ('true_mse', 'test_mse', 'fit_mse')").value.isna().all()


def test_functions_are_not_called_without_prediction_measures(plugin_directory):
    estimators = [{"name": name, "use": f"{name}:fit", "options": {"sign": -1}} for name in SOURCES]
    _, fits = run_fits(plugin_directory, ["wls", *estimators], tables=None, horizon=None)
    assert all(fits[name].failure.isna().all() for name in SOURCES)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        ({"use": "mine.py:fit", "options": {"sign": -1}}, "outside 0 to 1"),
        ({"use": "mine.R:fit", "options": {"sign": -1}}, "outside 0 to 1"),
        ("mine.R:transposed", r"has shape \(\d+, 30\), but \(30, \d+\)"),
    ],
)
def test_invalid_survival_stops_the_run(estimator, message, plugin_directory):
    with pytest.raises(censorsim.CensorsimError, match=message):
        run_fits(plugin_directory, [estimator])
