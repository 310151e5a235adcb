"""`CensoredRegressor`: agreement with `fit`, and scikit-learn's conventions."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline

import censorsim
from censorsim import CensoredRegressor, InputError
from censorsim.analysis.predictors import FitProblem
from censorsim.components.estimator import USES, Estimator, EstimatorEntry
from censorsim.data.response import Response
from censorsim.data.sample import Points, Sample
from censorsim.plugins.code import IN_MEMORY_MODULE


def draw_trial(n):
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "age", "b"])
    time = np.exp(1 + x.a - x.b / 2 + np.sin(2 * x.age) + rng.normal(size=n) / 2)
    limit = rng.exponential(20, n)
    return x, np.rec.fromarrays([time <= limit, np.minimum(time, limit).round(1) + 0.1])


X, Y = draw_trial(80)


@pytest.mark.parametrize(
    "use",
    [use for use in USES if Estimator.from_keys(use).model.is_regression and use != "true_model"],
)
def test_regressor_each_preset_matches_fit_after_pickling(use):
    keys = {"hidden": [2]} if use == "ffnn" else {}
    table = censorsim.fit(
        X.assign(time=Y.f1, event=Y.f0),
        "time",
        "event",
        linear=["a", "b"],
        smooth="age",
        log=True,
        estimators=[{"use": use, **keys}],
    )
    model = CensoredRegressor(use, smooth="age", log=True, **keys).fit(X, Y)
    model = pickle.loads(pickle.dumps(model))
    column = f"risk[{use}]" if "hazard_ratio" in table else use
    np.testing.assert_allclose(model.predict(X), table.fitted[column], atol=1e-9)
    if table.empty:
        assert not hasattr(model, "coef_")
        return
    expected = table.set_index("term").reindex(["intercept", *X])
    expected = expected.rename(
        columns={"log_hazard_ratio": "estimate", "log_hazard_ratio_se": "se"}
    )
    np.testing.assert_array_equal([model.intercept_, *model.coef_], expected.estimate)
    np.testing.assert_array_equal([model.intercept_se_, *model.se_], expected.se)


def test_score_each_form_of_y_equals_harrell_concordance():
    model = CensoredRegressor(log=True).fit(X, Y)
    p, event, time = model.predict(X), Y.f0, Y.f1
    earlier = event[:, None] & ((time[:, None] < time) | (time[:, None] == time) & ~event)
    for y in (Y, Y[["f1", "f0"]], pd.DataFrame({"days": time, "died": event})):
        assert model.score(X, y) == pytest.approx((p[:, None] < p)[earlier].mean())


def test_regressor_parameters_cover_real_data_keys():
    simulation_only_keys = {
        "name",
        "replicates",
        "truth",
        "limit_rows",
        "coefficient_scale",
        "vary",
        "order",
        "extra_inputs",
        "timeout",
        "depends",
        "covariates",
        "group",
        "rho",
        "gamma",
        "alternative",
    }
    assert (
        EstimatorEntry.model_fields.keys() - CensoredRegressor().get_params().keys()
        == simulation_only_keys
    )


def test_regressor_random_state_determines_network():
    models = [CensoredRegressor("ffnn", hidden=(2,), random_state=seed) for seed in (1, 1, 2)]
    first, same, other = (model.fit(X, Y).predict(X).tolist() for model in models)
    assert first == same != other


def test_regressor_pickle_excludes_training_rows():
    curve_bytes = 3 * 8 * 5000  # `unique_times_`, the residuals and their cumulative hazard.
    for keys in ({}, {"use": fit_events_only}, {"correction": "stute", "model": Ridge()}):
        size = len(pickle.dumps(CensoredRegressor(**keys).fit(*draw_trial(5000))))
        assert size < 3000 + (0 if "use" in keys else curve_bytes)


def fit_events_only(data, rng):
    return {"coef": np.linalg.lstsq(data.x[data.event], data.z[data.event])[0]}


def fit_with_predict(data, rng):
    coef = fit_events_only(data, rng)["coef"]
    return {"predict": lambda x, t: x @ coef}


@pytest.mark.parametrize("correction", ["stute", "buckley_james", "tobit", "weibull"])
def test_predict_stored_regressor_matches_prediction_during_fit(correction):
    entry = {"name": "ridge", "correction": correction, "model": f"{IN_MEMORY_MODULE}:Ridge"}
    model = CensoredRegressor(correction=correction, model=Ridge(), smooth="b").fit(X, Y)
    x = np.c_[np.ones(len(X)), X[["a", "age"]]].T[None]
    data = Sample(
        ("intercept", "a", "age"), x, X.b.to_numpy()[None], Response(Y.f1[None], Y.f0[None])
    )
    problem = FitProblem(Estimator.from_keys(entry), Ridge, Path(), data, "b", 0)
    expected = problem.fit(new=Points(x[..., :5], data.t[:, :5] + 1))[0].predictions["new"].mean[0]
    np.testing.assert_allclose(model.predict(X[:5].assign(b=X.b + 1)), expected)


@pytest.mark.parametrize(
    ("parameters", "built_in"),
    [
        ({"use": fit_events_only}, "complete_case"),
        ({"use": fit_with_predict}, "complete_case"),
        ({"correction": "stute", "model": LinearRegression()}, "wls"),
        ({"correction": "koul", "model": Ridge, "options": {"alpha": 0}}, "sdt"),
    ],
)
def test_predict_user_code_matches_built_in_and_preserves_generator(parameters, built_in):
    before = pickle.dumps(np.random.get_state())
    model = pickle.loads(pickle.dumps(clone(CensoredRegressor(**parameters)).fit(X, Y)))
    expected = CensoredRegressor(built_in).fit(X, Y).predict(X[:5] + 1)
    np.testing.assert_allclose(model.predict(X[:5] + 1), expected)
    assert pickle.dumps(np.random.get_state()) == before


@pytest.mark.parametrize(
    ("keys", "x", "y", "message"),
    [
        ({}, X.assign(a=np.nan), Y, "contains NaN"),
        ({}, X.assign(sex="f"), Y, "column 'sex'"),
        ({}, X[1:], Y, "inconsistent numbers"),
        ({}, X, Y.f1, "structured array"),
        ({}, X, np.c_[Y.f0, Y.f1], "structured array"),
        ({}, X, np.rec.fromarrays([Y.f0 + 1, Y.f1]), "structured array"),
        ({}, X, np.rec.fromarrays([Y.f0, Y.f1 * np.nan]), "time that is NaN"),
        ({}, X, np.rec.fromarrays([Y.f0 & False, Y.f1]), "no events"),
        ({}, X[:3], Y[:3], "fewer events than coefficients"),
        ({"log": True}, X, np.rec.fromarrays([Y.f0, Y.f1 * 0]), "above zero"),
        ({"use": "gehna"}, X, Y, "Did you mean 'gehan'"),
        ({"use": "ss"}, X, Y, "a spline needs smooth"),
        ({"use": Ridge()}, X, Y, "goes under `model`"),
        ({"smooth": "aeg"}, X, Y, "Did you mean 'age'"),
        ({"smooth": 3}, X, Y, "from 0 to 2"),
        ({"smoothing": 1}, X, Y, "smoothing: does not apply"),
        *(
            ({"use": use, "smooth": "age"}, X.assign(c=2 * X.a), Y, "'c' is collinear with 'a'")
            for use in ("bj", "wls", "bj_ss", "weibull", "gehan")
        ),
    ],
)
def test_regressor_invalid_input_raises_and_discards_fit(keys, x, y, message):
    model = CensoredRegressor().fit(X, Y).set_params(**keys)
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_predict_reordered_columns_raises():
    with pytest.raises(ValueError, match="feature names should match"):
        CensoredRegressor().fit(X, Y).predict(X[["b", "age", "a"]])


def test_regressor_fit_prints_and_writes_nothing(capfd, tmp_path, monkeypatch):
    def fit_with_notice(data, rng):
        censorsim._utils.console.print_notice("Compiling kernels")
        return fit_events_only(data, rng)

    monkeypatch.chdir(tmp_path)
    CensoredRegressor(fit_with_notice).fit(X, Y).score(X, Y)
    assert "origin" in CensoredRegressor("sdt").fit(X, Y).notes_[0]
    assert (*capfd.readouterr(), [*tmp_path.iterdir()]) == ("", "", [])


@pytest.mark.parametrize("name", ["censored", "CNSR", "alive"])
def test_regressor_censoring_field_name_raises(name):
    y = pd.DataFrame({"time": Y.f1, name: ~Y.f0})
    for form in (y, y.to_records(index=False)):
        with pytest.raises(InputError, match=f"named '{name}'"):
            CensoredRegressor("wls").fit(X, form)


def test_pipeline_score_with_metadata_routing_matches_regressor():
    regressor = CensoredRegressor("wls").fit(X, Y)
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(regressor).score(X, Y) == regressor.score(X, Y)
    # scikit-learn 1.6 routes sample_weight=None, so score must declare it.
    assert regressor.score(X, Y, sample_weight=None) == regressor.score(X, Y)
    with pytest.raises(InputError, match="sample_weight must be None"):
        regressor.score(X, Y, sample_weight=np.ones(len(X)))
