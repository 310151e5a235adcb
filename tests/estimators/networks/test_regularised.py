"""The regularised networks. `test_contract.py` tests what they share with the other models."""

import numpy as np
import pytest
import reference
from scipy import stats
from support import CONFIGS, draw_sample, fit_sample

import censorsim
from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators import error_distributions
from censorsim.estimators.networks import training
from censorsim.estimators.networks.training import NetworkTrainer, TrainingData

ITERATIVE_CORRECTIONS = ["buckley_james", "tobit", "weibull", "loglogistic"]


def compute_true_mean(data):
    return 1 + data.x[:, 1] - 0.5 * data.x[:, 2] + 2 * np.sin(data.t)


def build_tuned_trainer(distribution, row_weights=None):
    data, sizes = draw_sample(n=80), np.array([3, 3, 1])
    inputs = stats.zscore(data.build_inputs(data.points)[0], axis=1)
    rows = TrainingData(
        inputs, data.z[0] / 2, data.event[0] | (row_weights is not None), row_weights
    )
    trainer = NetworkTrainer(sizes, np.random.default_rng(0).normal(0, 0.3, 16), rows)
    trainer.optimize_hyperparameters(distribution)

    def compute_output(weights):
        return reference.evaluate_network(sizes, weights[:16], inputs) + weights[16:] @ inputs

    return trainer, compute_output


@pytest.mark.parametrize(
    ("distribution", "errors", "row_weights"),
    [
        (error_distributions.NORMAL, stats.norm, None),
        (error_distributions.NORMAL, stats.norm, np.linspace(0.2, 1.8, 80)),
        (error_distributions.EXTREME_VALUE, stats.gumbel_l, None),
        (error_distributions.LOGISTIC, stats.logistic, None),
    ],
)
def test_trainer_penalised_likelihood_has_zero_gradient_at_fit(
    distribution, errors, row_weights, monkeypatch
):
    monkeypatch.setattr(training, "TOLERANCE", 1e-8)
    trainer, compute_output = build_tuned_trainer(distribution, row_weights)

    def compute_objective(weights):
        u = (trainer.rows.z - compute_output(weights)) / trainer.scale
        terms = np.where(trainer.rows.event, errors.logpdf(u), errors.logsf(u))
        return 80 * np.average(terms, weights=row_weights) - trainer.decay @ weights**2 / 2

    assert trainer.maximize_likelihood(5000)
    np.testing.assert_allclose(
        reference.compute_finite_differences(compute_objective, trainer.weights[:19]), 0, atol=5e-3
    )


def test_trainer_buckley_james_scores_balance_decay(monkeypatch):
    monkeypatch.setattr(training, "TOLERANCE", 1e-5)
    trainer, compute_output = build_tuned_trainer(error_distributions.NORMAL)

    def compute_imbalance():
        weights, event = trainer.weights[:19], trainer.rows.event
        residual = trainer.rows.z - compute_output(weights)
        curve = stats.ecdf(
            stats.CensoredData.right_censored(residual, ~event & (residual < residual.max()))
        )
        mass = np.diff(curve.cdf.probabilities, prepend=0) * (
            curve.cdf.quantiles >= residual[:, None]
        )
        imputed = np.where(event, residual, mass @ curve.cdf.quantiles / mass.sum(axis=1))
        scores = (
            reference.compute_finite_differences(compute_output, weights)
            @ imputed
            / trainer.scale**2
        )
        return np.linalg.norm(scores - trainer.decay * weights)

    trainer.maximize_likelihood(1000)
    tobit_imbalance = compute_imbalance()
    assert trainer.solve_buckley_james(5000)
    assert compute_imbalance() < tobit_imbalance / 4


@pytest.mark.parametrize("keys", [{}, {"hidden": [4, 2]}, {"units": 2}])
@pytest.mark.parametrize("correction", ITERATIVE_CORRECTIONS)
def test_network_iterative_correction_converges_near_true_mean(correction, keys):
    data = draw_sample(count=4, n=150, limit=2.0)
    result = fit_sample(data, correction=correction, model="network", **keys)
    assert result.extras["converged"].all()
    uncorrected = fit_sample(data, correction="none", model="spline")
    error, uncorrected_error = (
        np.mean((fit.fitted - compute_true_mean(data)) ** 2) for fit in (result, uncorrected)
    )
    assert error < uncorrected_error / 3


def test_weibull_network_recovers_mean_and_scale():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(1, 1, 2000))
    y, c = np.abs(x[:, 0]) + np.log(rng.exponential(size=2000)), rng.normal(1, 2, 2000)
    result = fit_sample(
        Sample(("x",), x, None, Response(np.minimum(y, c), y <= c)),
        correction="weibull",
        model="network",
    )
    bias = np.mean(result.fitted - np.abs(x[:, 0]) + np.euler_gamma)
    assert abs(bias) < 0.14 and result.extras["scale"] == pytest.approx(1, abs=0.09)  # Four SEs.


def test_model_name_with_search_keys_is_papers_network():
    def get_model_name(**keys):
        return Estimator.from_keys({"model": "network"} | keys).model_name

    assert (
        get_model_name(correction="tobit")
        == get_model_name(correction="tobit", iterations=5)
        == "regularised_network"
    )
    assert (
        get_model_name(correction="tobit", epochs=5)
        == get_model_name(correction="stute")
        == "network"
    )


def test_network_iteration_limit_reports_no_convergence():
    assert (
        not fit_sample(draw_sample(count=5), use="bj_net", iterations=1).extras["converged"].all()
    )


def test_network_affine_data_gives_equivalent_fit():
    data = draw_sample()
    transformed = Sample(
        data.columns, data.x * 1e6, data.t + 1e3, Response(data.z * 1e-5 + 7, data.event)
    )
    expected = fit_sample(data, use="tobit_net").fitted
    np.testing.assert_allclose(
        (fit_sample(transformed, use="tobit_net").fitted - 7) * 1e5, expected, atol=1e-3
    )


@pytest.mark.parametrize("correction", ITERATIVE_CORRECTIONS)
@pytest.mark.parametrize(
    "case", ["constant", "exact", "ties", "fewest events", "copies", "outlier"]
)
def test_network_edge_cases_give_bounded_fit(correction, case):
    data = draw_sample(n=30)
    if case == "constant":
        data.z[:], data.x[:, 1] = 2.0, 5.0
    elif case == "exact":
        data.z[:] = data.x[:, 1]
    elif case == "ties":
        data.z[:] = data.z.round() // 2
    elif case == "fewest events":
        data.event[:] = np.arange(30) < (2 if correction == "buckley_james" else 10)
    elif case == "copies":
        data.x[:, 2] = data.x[:, 1]
    else:
        data.z[0, :2], data.event[0, :2] = (1e6, -1e6), False
    fitted = fit_sample(data, correction=correction, model="network").fitted
    assert np.abs(fitted).max() < 10 * np.abs(data.z).max()


@pytest.mark.parametrize("keys", [{}, {"units": 2}])
@pytest.mark.parametrize("correction", ITERATIVE_CORRECTIONS)
def test_network_few_events_are_not_interpolated(correction, keys):
    data = draw_sample(count=12, n=40, limit=-2.5 if correction == "buckley_james" else -1.0)
    is_usable = data.response.event_counts >= (2 if correction == "buckley_james" else 10)
    assert is_usable.sum() >= 6
    result = fit_sample(data.take(is_usable), correction=correction, model="network", **keys)
    assert result.extras["converged"].mean() > 0.8
    assert np.abs(result.fitted).max() < 10 * np.abs(data.y).max()


@pytest.mark.slow
def test_network_real_data_converges_and_predicts():
    columns = {"time": "time", "event": "status", "linear": ["age", "t5"], "log": True}
    estimators = ["tobit_net", "bj_net", {"correction": "tobit", "model": "network"}]
    fits = censorsim.fit(CONFIGS / "stanford2.csv", **columns, estimators=estimators).fits
    assert (fits.converged == 1).all() and (fits.cv_concordance > 0.5).all()
    assert fits.fit_mse.iloc[0] == fits.fit_mse.iloc[2]
