"""Coefficients, risk scores and curves are read correctly from users' models."""

import sys

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, LinearRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, QuantileTransformer, StandardScaler
from sklearn.svm import SVR
from sksurv.ensemble import ComponentwiseGradientBoostingSurvivalAnalysis as Boosting
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis, IPCRidge
from sksurv.svm import FastSurvivalSVM

from censorsim.errors import InputError
from censorsim.estimators.survival_models import evaluate_step_curves
from censorsim.plugins import importing, model_objects
from censorsim.plugins.code import Code
from censorsim.plugins.validation import validate_survival

RNG = np.random.default_rng(3)
X = RNG.normal(5, [1, 20, 3], (90, 3))
LOG_TIMES = X[:, 0] - 5 + 0.5 * RNG.normal(size=90)
RESPONSE = model_objects.build_survival_response(np.arange(90) % 5 > 0, np.exp(LOG_TIMES + 5))


@pytest.mark.parametrize(
    ("model", "is_log", "expected"),
    [
        (Lasso(), True, "location"),
        (make_pipeline(StandardScaler(), Lasso(0.01)), True, "location"),
        (make_pipeline(PolynomialFeatures(), LinearRegression()), True, ""),
        (make_pipeline(QuantileTransformer(n_quantiles=9), LinearRegression()), True, ""),
        (PoissonRegressor(), True, ""),
        (SVR(), True, ""),
        (SVR(kernel="linear"), True, "location"),
        (RandomForestRegressor(), True, ""),
        (CoxPHSurvivalAnalysis(), False, "hazard"),
        (CoxnetSurvivalAnalysis(n_alphas=5, normalize=True), True, "hazard"),
        (Boosting(n_estimators=5), True, "hazard"),
        (IPCRidge(), True, "location"),
        (IPCRidge(), False, ""),  # Its coefficients are log time ratios, and not shifts in T.
        (FastSurvivalSVM(), True, ""),
        (RandomSurvivalForest(), True, ""),
    ],
    ids=lambda value: type(value).__name__,
)
def test_detect_coefficient_kind(model, is_log, expected):
    assert model_objects.detect_coefficient_kind(model, is_log) == expected


def test_extract_slopes_inverts_scaling_and_keeps_zeros():
    model = make_pipeline(StandardScaler(), Lasso(0.2)).fit(X, LOG_TIMES)
    slopes = model_objects.extract_slopes(model, X, model.predict(X))
    assert slopes == pytest.approx(model[-1].coef_ / X.std(axis=0), rel=1e-9)
    assert (slopes != 0).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "model",
    [
        CoxPHSurvivalAnalysis(),
        IPCRidge(),
        Boosting(loss="ipcwls", n_estimators=30),
        GridSearchCV(make_pipeline(StandardScaler(), IPCRidge()), {}, cv=2, scoring=lambda *_: 0),
    ],
)
def test_risk_is_higher_for_earlier_events(model):
    risk = model_objects.predict_risk(model.fit(X, RESPONSE), X)
    assert np.corrcoef(risk.argsort().argsort(), LOG_TIMES)[0, 1] < -0.5
    has_curves = isinstance(model, CoxPHSurvivalAnalysis)
    assert (model_objects.predict_step_curves(model, X) is not None) == has_curves


def test_step_curves_are_completed_past_their_last_time():
    hazards = np.array([[0.25, 0.6, 1.0], [0.0, 0.0, 1.0], [0.0, 1.0, np.inf]])
    curves = model_objects.StepCurves(np.array([1.0, 2.0, 4.0]), np.exp(-hazards))
    survival = evaluate_step_curves(curves, np.array([0.0, 2.0, 3.0, 8.0]), is_log=True)
    expected = [[0, 0.6, 0.6, 2], [0, 0, 0, np.nan], [0, 1, 1, np.inf]]
    np.testing.assert_allclose(survival, np.exp(-np.array(expected)))


def test_missing_library_is_named(tmp_path, monkeypatch):
    def import_module(name):
        raise ModuleNotFoundError("No module named 'sksurv'", name="sksurv")

    monkeypatch.setattr(importing.importlib, "import_module", import_module)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    with pytest.raises(InputError, match="pip install scikit-survival"):
        importing.load(Code("sksurv.ensemble:RandomSurvivalForest", tmp_path))


def test_negative_times_are_rejected():
    with pytest.raises(ValueError, match="set `log: true`"):
        model_objects.build_survival_response(np.ones(90, bool), LOG_TIMES)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((3, 2)), r"shape \(3, 2\), but \(2, 3\)"),
        (np.full((2, 3), 1.5), "1.5, outside 0 to 1"),
        ([[0.1, np.nan, 0.2]] * 2, "increases with time"),
    ],
)
def test_invalid_survival_is_rejected(values, message):
    with pytest.raises(ValueError, match=message):
        validate_survival(values, 2, 3)
