"""`fit --at`, `predict_survival_function` and scikit-survival's scorers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator

import censorsim
from censorsim.analysis.brier_score import HeldOutSurvival, compute_calibration
from censorsim.analysis.cross_validation import assign_folds
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.errors import CensorsimError, InputError
from censorsim.sklearn import CensoredRegressor

TIMES = [8, 20]
PLUGIN = """
import numpy as np

def fit(data, rng):
    return {
        "predict": lambda x, t: x[:, 1],
        "survival": lambda x, t, times: np.exp(-np.outer(np.exp(-x[:, 1]), times) / 20),
    }

def fit_coefficients(data, rng):
    return {"coef": np.zeros(data.x.shape[1])}
"""


def draw_trial(row_count=200):
    """Return a trial whose integer times tie events with censored rows."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, row_count))
    time = np.ceil(20 * np.exp(0.7 * a) * rng.weibull(1.5, row_count))
    limit = rng.integers(1, 50, row_count)
    columns = {"time": np.minimum(time, limit), "event": time <= limit, "a": a, "b": b}
    return pd.DataFrame(columns | {"site": rng.choice([30, 4], row_count)})


TRIAL = draw_trial()
X, Y = TRIAL[["a", "b"]], np.rec.fromarrays([TRIAL.event, TRIAL.time])


def fit_trial(data=TRIAL, **changes):
    options = {"linear": "a,b", "estimators": "cox", "at": TIMES} | changes
    return censorsim.fit(data, "time", "event", **options)


def get_survival(result, name):
    return result.predictions[[f"survival[{name}][{time}]" for time in TIMES]].to_numpy()


def evaluate_functions(functions):
    return np.array([function(TIMES) for function in functions])


def compute_expected_brier(survival):
    untied = Y.copy()
    untied.f1 += 0.25 * ~Y.f0  # The times are whole numbers, and an event precedes a censoring.
    return metrics.brier_score(untied, untied, survival, np.add(TIMES, 0.5))[1]


def test_brier_score_matches_scikit_survival_with_ties():
    response = Response(Y.f1[None], Y.f0[None])
    folds = assign_folds(Sample(("a", "b"), X.to_numpy().T[None], None, response)) > 0
    survival, baseline = np.empty((2, len(Y), len(TIMES)))
    for fold in folds:
        model = CensoredRegressor("weibull", log=True).fit(X[~fold], Y[~fold])
        survival[fold] = evaluate_functions(model.predict_survival_function(X[fold]))
        times, curve = kaplan_meier_estimator(Y.f0[~fold], Y.f1[~fold])
        baseline[fold] = curve[times.searchsorted(TIMES, side="right") - 1]
    fits = fit_trial(estimators="weibull", log=True).fits
    for name, predicted in (("cv_brier", survival), ("cv_brier_kaplan_meier", baseline)):
        expected = compute_expected_brier(predicted)
        assert [fits[f"{name}[{time}]"][0] for time in TIMES] == pytest.approx(expected, abs=1e-9)


def test_weighted_rows_equal_their_copies():
    data = TRIAL.assign(count=np.arange(len(TRIAL)) % 7 + 1)
    options = {"estimators": "cox,weibull", "log": True, "predict": TRIAL[:5]}
    weighted = fit_trial(data, weights="count", **options)
    expanded = fit_trial(data.loc[data.index.repeat(data["count"])], **options)
    pd.testing.assert_frame_equal(weighted.predictions, expanded.predictions)
    pd.testing.assert_frame_equal(
        *(each.fits.filter(like="brier") for each in (weighted, expanded))
    )


def test_cox_survival_and_median_match_scikit_survival():
    result = fit_trial(estimators="{use: cox, ties: breslow}", predict=TRIAL)
    functions = CoxPHSurvivalAnalysis().fit(X, Y).predict_survival_function(X)
    np.testing.assert_allclose(
        get_survival(result, "cox"), evaluate_functions(functions), atol=1e-6
    )
    expected = np.array([np.append(f.x[f.y <= 0.5], np.nan)[0] for f in functions])
    is_past_follow_up = np.isnan(expected)
    median = result.predictions["median[cox]"]
    np.testing.assert_array_equal(median[~is_past_follow_up], expected[~is_past_follow_up])
    assert is_past_follow_up.any() and (median[is_past_follow_up] > TRIAL.time.max()).all()
    assert list(result.predictions["extrapolated[cox]"] == "median") == list(is_past_follow_up)


def test_strata_of_new_rows_match_the_regressor():
    new_rows = TRIAL[TRIAL.site == 30][:4]
    result = fit_trial(strata="site", predict=new_rows)
    model = CensoredRegressor("cox", strata="site").fit(TRIAL[["a", "b", "site"]], Y)
    functions = model.predict_survival_function(new_rows[["a", "b", "site"]])
    np.testing.assert_allclose(get_survival(result, "cox"), evaluate_functions(functions))
    with pytest.raises(InputError, match="no fitted row has the level '5'"):
        fit_trial(strata="site", predict=new_rows.assign(site=5))


def test_time_past_follow_up_is_named_and_extrapolated():
    new_rows = pd.DataFrame({"a": [0, np.nan], "b": [0, 0]})
    result = fit_trial(at="60, 8", predict=new_rows, estimators="cox,bj,weibull_ph")
    assert "cv_brier[8]" in result.fits and "cv_brier[60]" not in result.fits
    assert any("no Brier score or calibration plot at 60," in note for note in result.notes)
    for name in result.fits.estimator:
        assert list(result.predictions[f"extrapolated[{name}]"]) == ["60", ""]
        assert list(result.predictions[f"survival[{name}][60]"].isna()) == [False, True]


def test_stratum_without_events_has_empty_values_and_a_reason():
    data = TRIAL.assign(event=TRIAL.event & (TRIAL.site == 4))
    result = fit_trial(data, strata="site", at=60, predict=data[data.site == 30][:2])
    assert result.predictions[["survival[cox][60]", "median[cox]"]].isna().all(axis=None)
    assert any("cox leaves empty the probability at 60 in 2 rows" in note for note in result.notes)


@pytest.mark.parametrize("options", [{"entry": "start"}, {"censoring": "left"}])
def test_brier_score_is_omitted_where_its_weights_do_not_apply(options):
    result = fit_trial(TRIAL.assign(start=0.5), estimators="tobit", predict=TRIAL, **options)
    assert result.fits.filter(like="brier").empty
    assert any("There is no Brier score" in note for note in result.notes)
    assert np.isfinite(get_survival(result, "tobit")).all()


@pytest.mark.parametrize(
    "at", ["soon", "1,,2", "", np.nan, [1, np.inf], True, 0, -3, range(1, 200)]
)
def test_invalid_times_are_rejected(at):
    with pytest.raises(InputError, match=r"^`at`: "):
        fit_trial(at=at)


def test_calibration_groups_match_kaplan_meier():
    risk = np.linspace(0.1, 0.9, len(Y))
    held_out = HeldOutSurvival(np.arange(len(Y)), np.ones(len(Y), int), 1 - risk[:, None])
    groups = compute_calibration(Response(Y.f1[None], Y.f0[None]), held_out, 0, 20)
    np.testing.assert_allclose(groups.predicted, risk.reshape(4, -1).mean(axis=1))
    for index, rows in enumerate(np.split(Y, 4)):
        times, curve, limits = kaplan_meier_estimator(rows.f0, rows.f1, conf_type="log-log")
        step = times.searchsorted(20, side="right") - 1
        assert groups.observed[index] == pytest.approx(1 - curve[step])
        np.testing.assert_allclose(groups.limits[:, index], 1 - limits[::-1, step], atol=1e-4)


@pytest.mark.slow
def test_report_has_the_baseline_and_the_calibration_plot(tmp_path):
    fit_trial(TRIAL.assign(id=np.arange(len(TRIAL)) // 2), cluster="id", out=tmp_path)
    assert (tmp_path / "figures" / "calibration.png").exists()
    report = (tmp_path / "report.html").read_text()
    assert "Brier 20" in report and "--at 8,20" in report and "The bars" not in report


@pytest.mark.slow
def test_plugins_predict_survival_or_have_a_note(tmp_path):
    (path := tmp_path / "plugin.py").write_text(PLUGIN)
    estimators = [{"name": "own", "use": f"{path}:fit"}, f"{path}:fit_coefficients"]
    result = fit_trial(estimators=estimators, predict=TRIAL, log=True)
    expected = np.exp(-np.outer(np.exp(-TRIAL.a), TIMES) / 20)
    np.testing.assert_allclose(get_survival(result, "own"), expected)
    times = np.unique(TRIAL.time)
    medians = np.append(times, np.nan)[times.searchsorted(20 * np.log(2) * np.exp(TRIAL.a))]
    np.testing.assert_allclose(result.predictions["median[own]"], medians)
    expected_scores = [compute_expected_brier(expected)[0], np.nan]
    np.testing.assert_allclose(result.fits["cv_brier[8]"], expected_scores, atol=1e-9)
    assert any("since it does not return `survival`" in note for note in result.notes)
    model = CensoredRegressor(f"{path}:fit", log=True).fit(X, Y)
    np.testing.assert_allclose(evaluate_functions(model.predict_survival_function(X)), expected)
    with pytest.raises(CensorsimError, match="no survival function"):
        CensoredRegressor(f"{path}:fit_coefficients").fit(X, Y).predict_survival_function(X)


@pytest.mark.slow
def test_scikit_survival_estimator_matches_cox():
    theirs = {"name": "theirs", "use": "sksurv.linear_model:CoxPHSurvivalAnalysis"}
    result = fit_trial(estimators=[{"use": "cox", "ties": "breslow"}, theirs], predict=TRIAL)
    np.testing.assert_allclose(*(get_survival(result, n) for n in ("cox", "theirs")), atol=1e-6)
    for name in ("cv_brier[20]", "cv_concordance"):
        assert result.fits[name][1] == pytest.approx(result.fits[name][0], abs=1e-6)


@pytest.mark.parametrize("use", ["bj", "cox", "weibull_ph"])
def test_survival_functions_have_the_form_of_scikit_survival(use):
    model = pickle.loads(pickle.dumps(CensoredRegressor(use, log=True).fit(X, Y)))
    functions = model.predict_survival_function(X[:3])
    np.testing.assert_array_equal(functions[0].x, np.unique(Y.f1))
    expected = model.predict_survival_function(X[:3], return_array=True)
    np.testing.assert_allclose([function.y for function in functions], expected)
    assert functions[0](0) == 1 and np.ndim(functions[0](8)) == 0
    result = fit_trial(estimators=use, log=True, predict=TRIAL[:3])
    np.testing.assert_allclose(evaluate_functions(functions), get_survival(result, use))


@pytest.mark.parametrize("has_pipeline", [False, True])
@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (metrics.as_concordance_index_ipcw_scorer, {"tau": 20}),
        (metrics.as_cumulative_dynamic_auc_scorer, {"times": TIMES}),
        (metrics.as_integrated_brier_score_scorer, {"times": TIMES}),
    ],
)
def test_scorers_choose_the_informative_model(wrap, options, has_pipeline):
    y = np.rec.fromarrays([Y.f0 & (Y.f1 < 25), np.minimum(Y.f1, 25)])
    noise = CensoredRegressor(correction="stute", model=SecondColumnRidge(), log=True)
    for use in ("weibull", "cox"):
        models = [noise, CensoredRegressor(use, log=True)]
        if has_pipeline:
            models = [make_pipeline(StandardScaler(), model) for model in models]
        scorer = wrap(models[0], **options)
        search = GridSearchCV(scorer, {"estimator": models}, cv=2, error_score="raise").fit(X, y)
        assert search.best_index_ == 1
        direction = np.corrcoef(search.predict(X), X.a)[0, 1]
        assert direction > 0.9 if use == "weibull" else direction < -0.9


class SecondColumnRidge(Ridge):
    """A regressor that sees only the column without an effect."""

    def fit(self, x, y, sample_weight=None):
        return super().fit(x * [0, 1], y, sample_weight)
