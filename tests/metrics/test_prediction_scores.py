"""The measures of prediction, against scikit-survival and against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sksurv import metrics
from sksurv.util import Surv
from support import PLUGIN_ENTRY, run_study, write_plugin, write_study

from censorsim.components.measures import PREDICTION_MEASURES
from censorsim.config.loader import read_study
from censorsim.data.prediction import Prediction
from censorsim.errors import InputError
from censorsim.metrics.prediction_scores import (
    compute_calibration_slope,
    compute_prediction_scores,
    compute_risk_concordance,
)

STUDY = {
    "n": 80,
    "log": True,
    "beta": {"intercept": 0, "x1": 0.5, "x2": -0.5},
    "test_rows": 60,
    "estimators": ["cox", "weibull", "bj"],
    "horizon": 1.5,
}


@pytest.mark.parametrize("decimals", [1, 6])
def test_scores_equal_scikit_survival(decimals):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=300).round(decimals)
    time = (rng.exponential(size=300) * np.exp(-risk)).round(decimals) + 0.1
    times = np.linspace(time.min(), 1.1, 51)
    survival = np.exp(-np.exp(1.3 * risk)[:, None] * times)
    truth = np.exp(-np.exp(risk)[:, None] * times)
    prediction = Prediction(risk=risk[None], survival=survival[None])
    actual = compute_prediction_scores(prediction, time[None], times, truth[None], False)
    y = Surv.from_arrays(np.ones(300, bool), time)
    logit = np.log(1 / survival[:, -1:].clip(1e-6, 1 - 1e-6) - 1)
    regression = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)
    expected = {
        "concordance": metrics.concordance_index_censored(y["event"], time, risk)[0],
        "auc": metrics.cumulative_dynamic_auc(y, y, 1 - survival[:, -1], 1.1, tied_tol=0)[0][0],
        "brier": metrics.brier_score(y, y, survival[:, -1], 1.1)[1][0],
        "integrated_brier": metrics.integrated_brier_score(y, y, survival, times),
        "calibration_slope": regression.fit(logit, time <= 1.1).coef_.item(),
        "survival_mse": np.trapezoid(((survival - truth) ** 2).mean(axis=0), times) / np.ptp(times),
    }
    assert {name: values.item() for name, values in actual.items()} == pytest.approx(
        expected, abs=1e-9
    )


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 3, np.inf]), st.integers(0, 4)), min_size=1))
@settings(derandomize=True, deadline=None)
@np.errstate(invalid="ignore")
def test_concordance_equals_count_over_all_pairs(rows):
    y, risk = np.array(rows, float).T
    is_earlier, scores = y[:, None] < y, np.heaviside(risk[:, None] - risk, 0.5)
    expected = scores[is_earlier].sum() / is_earlier.sum()
    np.testing.assert_allclose(compute_risk_concordance(y[None], risk[None]), [expected])


@np.errstate(all="ignore")
def test_calibration_slope_without_a_maximum_is_nan():
    has_event = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1], [0, 1, 0, 1]], bool)
    rising = [0.1, 0.2, 0.7, 0.8]
    slopes = compute_calibration_slope(has_event, np.array([rising, [0.3] * 4, rising, rising]))
    assert np.isnan(slopes).tolist() == [True, True, True, False]


@np.errstate(all="ignore")
def test_calibration_slope_of_extreme_predictions_equals_logistic_regression():
    rng = np.random.default_rng(0)
    probability = rng.uniform(0.6, 0.9, (20, 300)) * (rng.random((20, 300)) > 0.06)
    has_event = rng.random((20, 300)) < 0.5 + 0.5 * probability
    logits = np.log(probability.clip(1e-6) / (1 - probability.clip(1e-6)))
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected = [
        model.fit(x[:, None], y).coef_.item() for x, y in zip(logits, has_event, strict=True)
    ]
    assert compute_calibration_slope(has_event, probability) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_horizon_past_follow_up_is_noted(tmp_path):
    run_study(tmp_path, **STUDY, replicates=2, censoring={"end": 1.2})
    assert "`horizon` is past the end" in (tmp_path / "out/tables.md").read_text().replace("\\", "")


@pytest.mark.slow
def test_mcse_matches_spread_over_repeated_studies(tmp_path):
    """The 60 scenarios differ only in their seeds. An SD of 60 values has a relative SE of 9%."""
    keys = STUDY | {"factors": {"copy": list(range(60))}, "estimators": ["cox"], "replicates": 30}
    summary = run_study(tmp_path, **keys, censoring={"time": "exponential(5)"})
    groups = summary[summary.measure.isin(PREDICTION_MEASURES)].groupby("measure")
    ratios = groups.mcse.apply(lambda mcse: np.sqrt((mcse**2).mean())) / groups.value.std()
    assert ratios.to_dict() == pytest.approx(dict.fromkeys(PREDICTION_MEASURES, 1), abs=0.3)


@pytest.mark.slow
def test_study_computes_only_the_measures_that_it_asks_for(tmp_path):
    def list_measures(**keys):
        summary = run_study(tmp_path, **STUDY | keys, replicates=3)
        return set(summary.measure) & set(PREDICTION_MEASURES)

    assert list_measures(horizon=None) == set()
    assert list_measures(horizon=None, tables=[{"measures": ["concordance"]}]) == {"concordance"}
    assert list_measures() == set(PREDICTION_MEASURES)


@pytest.mark.slow
def test_own_values_and_measures_keep_the_names_of_prediction_measures(tmp_path):
    write_plugin(tmp_path, 'return {"values": {"brier": 0.25}}')
    keys = {"measures": {"auc": "2 * brier"}, "tables": [{"measures": ["brier", "auc"]}]}
    summary = run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=3, **keys)
    values = summary.set_index("measure").value
    assert (set(values[["brier"]]), set(values[["auc"]])) == ({0.25}, {0.5})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"test_rows": 0}, "horizon: needs `test_rows`"),
        ({"horizon": -1}, "horizon: must be a finite number above zero"),
        ({"horizon": "x1"}, "horizon: may contain only numbers"),
        ({"horizon": None, "tables": [{"measures": ["brier"]}]}, "brier needs `horizon`"),
    ],
)
def test_invalid_horizon_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        read_study(write_study(tmp_path, **STUDY | keys))
