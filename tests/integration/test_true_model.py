"""`true_model` in studies, as the bound on every estimator's scores, and the calibration figure."""

import numpy as np
import pytest
from support import CONFIGS, build_study_plan, run_cli, run_study, write_study

import censorsim
from censorsim.errors import InputError
from censorsim.metrics.prediction_scores import compute_risk_deciles

HAZARD = {
    **{"error": None, "hazard": "weibull_hazard(0.1, 1.5)", "beta": {"x1": 0.7, "x2": -1}},
    **{"n": 100, "censoring": {"end": 8}, "test_rows": 200, "horizon": 4, "replicates": 100},
    "estimators": ["true_model", "weibull_ph", "cox"],
}
FRAILTY = {"latent": {"u": "gamma(2, 0.5)"}, "hazard": "u * weibull_hazard(0.1, 1.5)"}
HETEROSCEDASTIC = {"hazard": None, "error": "normal(1, 0.5 + x2)", "log": True}


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, FRAILTY, HETEROSCEDASTIC])
def test_no_estimator_beats_true_model(tmp_path, changes):
    run_study(tmp_path, **HAZARD | changes)
    fits = censorsim.load(tmp_path / "out").set_index(["estimator", "replicate"])
    truth = fits.loc["true_model"]
    assert (truth["survival_mse"] == 0).all()
    for name in ("weibull_ph", "cox"):
        excess = fits.loc[name].select_dtypes("number") - truth.select_dtypes("number")
        for measure in ("brier", "integrated_brier"):
            assert excess[measure].mean() > -3 * excess[measure].sem()
        # The expected excess Brier score is the MSE against the true curve.
        residual = excess["integrated_brier"] - excess["survival_mse"]
        assert abs(residual.mean()) < 4 * residual.sem()


@pytest.mark.slow
def test_survival_mse_of_correct_model_is_inversely_proportional_to_n(tmp_path):
    run_study(tmp_path, **HAZARD | {"n": [200, 1600], "estimators": ["weibull_ph", "cox"]})
    fits = censorsim.load(tmp_path / "out")
    for _, rows in fits.groupby("estimator", observed=True):
        scaled = (rows["survival_mse"] * rows["n"].astype(int)).groupby(rows["n"], observed=True)
        assert abs(np.ptp(scaled.mean())) < 3 * np.hypot(*scaled.sem())


@pytest.mark.slow
def test_test_mse_of_true_model_is_the_error_variance(tmp_path):
    run_study(tmp_path, estimators=["wls", "true_model"], error="normal(0, 2)", test_rows=200)
    scores = censorsim.load(tmp_path / "out").query("estimator == 'true_model'")["test_mse"]
    assert abs(scores.mean() - 4) < 4 * scores.sem()


@pytest.mark.slow
def test_report_draws_calibration_figure_by_default(tmp_path):
    run_study(tmp_path, **HAZARD | {"replicates": 5, "estimators": ["true_model"]})
    run_cli("report", tmp_path / "out")
    assert (tmp_path / "out/figures/calibration.png").exists()


def test_compute_risk_deciles_groups_rows_by_predicted_risk():
    probability = np.random.default_rng(0).permutation(20)[None] / 20
    predicted, observed = compute_risk_deciles(probability > 0.72, probability)[0]
    np.testing.assert_allclose(predicted, np.arange(10) / 10 + 0.025)
    np.testing.assert_array_equal(observed, [0] * 7 + [0.5, 1, 1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_rows": None, "horizon": None}, "needs `test_rows`"),
        (FRAILTY | {"covariates": {"x1": "u + normal()", "x2": "normal()"}}, "depends on a latent"),
        (HETEROSCEDASTIC | {"error": "sin(x1 * uniform(0, 50))"}, "does not converge"),
        ({"estimators": [{"use": "true_model", "covariates": ["x1"]}]}, "does not apply"),
    ],
)
def test_invalid_true_model_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        build_study_plan(write_study(tmp_path, **HAZARD | changes))


def test_fit_refuses_true_model(tmp_path):
    options = ["--time", "time", "--event", "status", "--linear", "age"]
    arguments = ["fit", CONFIGS / "kidney.csv", *options, "--estimators", "true_model"]
    result = run_cli(*arguments, status=2, cwd=tmp_path)
    assert "true_model is for simulations only" in result.stderr
