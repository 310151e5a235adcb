"""Simulated data follow the study, and each estimator is compared with its true values."""

import numpy as np
import pytest
from support import run_study

import censorsim

# Exponential times under uniform censoring.
EXPONENTIAL_DESIGN = {
    "n": 200,
    "factors": {"tau": [20, 50]},
    "covariates": {"x1": "bernoulli(0.5)", "x2": "normal(0, 0.5)"},
    "beta": {"intercept": 2, "x1": 1, "x2": 1},
    "error": "log(exponential(1))",
    "censoring": {"time": "log(uniform(0, tau))"},
}
# A trial that ends with half of its patients alive.
SHORT_FOLLOW_UP = {
    "n": 900,
    "covariates": {"treated": "bernoulli(0.5)", "nodes": "bernoulli(0.27)"},
    "beta": {"intercept": 8, "treated": 0.3, "nodes": -1},
    "error": "normal(0, 1.4)",
    "censoring": {"time": "log(uniform(1800, 3300))"},
}
PLUGINS = """\
import numpy as np

def exponential(data, rng):
    coef = np.linalg.lstsq(data.x, data.z + 1)[0]
    for _ in range(12):
        hazard = np.exp(data.z - data.x @ coef)
        coef += np.linalg.solve(data.x.T * hazard @ data.x, data.x.T @ (hazard - data.event))
    return {"coef": coef}

def median(data, rng):
    low, high = (np.median(data.z[data.x[:, 1] == level]) for level in (0, 1))
    return {"coef": [low, high - low]}
"""


def select_measure(summary, measure):
    return summary[summary.measure == measure]


def assert_unbiased(summary, count, tolerance=0.0):
    bias = select_measure(summary, "bias")
    assert len(bias) == count
    assert (bias.value.abs() < 4 * bias.mcse + tolerance).all(), bias


@pytest.mark.slow
def test_truth_published_design_matches_censoring_and_is_unbiased(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    summary = run_study(
        tmp_path, replicates=1000, estimators=["bj", "mine.py:exponential"], **EXPONENTIAL_DESIGN
    )
    proportions = select_measure(summary, "censored").query("estimator == 'bj'")
    assert len(proportions) == 2
    assert ((proportions.value - [0.489, 0.270]).abs() < 4 * proportions.mcse + 0.0005).all()
    assert_unbiased(summary, 12, tolerance=0.01)  # Both have a bias of order 1/n.
    truth = censorsim.load(tmp_path / "out").query("term == 'intercept'").groupby("estimator").truth
    assert truth.first().tolist() == pytest.approx([2 - np.euler_gamma, 2])
    assert (
        "own truth for intercept: 1.423 for bj; 2 for" in (tmp_path / "out/tables.md").read_text()
    )


@pytest.mark.slow
def test_truth_median_zero_error_leaves_median_unbiased(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    design = {"covariates": {"x1": "bernoulli(0.5)"}, "beta": {"intercept": 1, "x1": 2}, "n": 1000}
    design |= {"error": "(1 + x1) * (exponential(1) - log(2))", "censoring": None}
    median = {"use": "mine.py:median", "truth": design["beta"]}
    summary = run_study(tmp_path, replicates=400, estimators=[median, "bj"], **design)
    assert_unbiased(summary, 2)
    assert set(select_measure(summary, "bias").estimator) == {"mine.py:median"}
    assert select_measure(summary, "true_mse").set_index("estimator").value["bj"] < 0.01


def test_truth_nonzero_error_mean_adds_intercept(tmp_path):
    design = {"beta": {"x1": 2, "x2": -1}, "error": "exponential(3)", "censoring": None}
    assert_unbiased(run_study(tmp_path, replicates=500, estimators=["bj"], **design), 3)


def test_truth_changed_setting_refits_nothing(tmp_path, capsys):
    design = {"error": "normal(3, 1)", "factors": {"k": [10]}}
    expected_truths = {None: [4, 2], "stated": [1, 2], "mean": [4, 2]}
    for truth, expected in [*expected_truths.items(), ({"x1": "k / 2"}, [4, 5])]:
        run_study(tmp_path, estimators=[{"use": "bj", "truth": truth}], **design)
        assert censorsim.load(tmp_path / "out").truth[:2].tolist() == expected
    assert capsys.readouterr().err.count("; 0 to compute") == 3


def test_centred_error_shifts_only_intercept(tmp_path):
    uncentred, centred = (
        select_measure(run_study(tmp_path, error=error, censoring=None), "mean").value.to_numpy()
        for error in ("exponential(2)", "centred(exponential(2))")
    )
    np.testing.assert_allclose(uncentred - centred, [2, 0, 0] * 2, atol=1e-12)


@pytest.mark.parametrize(
    ("error", "terms"), [("abs(cauchy())", {"x1", "x2"}), ("exp(x2 * normal())", {"x1"})]
)
def test_truth_unknown_error_mean_omits_dependent_measures(tmp_path, error, terms):
    summary = run_study(tmp_path, error=error, estimators=["bj", {"use": "ffnn", "hidden": 1}])
    assert (
        set(select_measure(summary, "bias").term) == terms
        and select_measure(summary, "true_mse").empty
    )
    assert select_measure(summary, "fit_mse").replicates.tolist() == [30, 30]
    assert "no true" in (tmp_path / "out/tables.md").read_text()


def test_truth_generated_covariate_absent_from_beta_is_zero(tmp_path):
    (tmp_path / "data.py").write_text(
        "def draw(n, rng):\n    a, b, e = rng.normal(size=(3, n))\n"
        "    return {'x': {'a': a, 'b': b}, 'mean': a, 'y': a + e}"
    )
    design = {"generate": "data.py:draw", "covariates": None, "error": None, "beta": {"a": 1}}
    run_study(tmp_path, censoring=None, **design)
    assert censorsim.load(tmp_path / "out").truth[:2].tolist() == [1, 0]


@pytest.mark.parametrize("time", ["log(uniform(1800, 3300))", 7.8])
def test_weights_short_follow_up_omit_standard_error_with_note(tmp_path, time):
    other_estimators = [
        {"correction": "leurgans", "model": "linear"},
        {"use": "sdt", "se": "formula"},
    ]
    design = SHORT_FOLLOW_UP | {"censoring": {"time": time}, "replicates": 300}
    summary = run_study(tmp_path, estimators=["bj", "wls", *other_estimators], **design)
    model_se, empirical_se = (
        select_measure(summary, measure).query("estimator == 'bj'").value
        for measure in ("model_se", "emp_se")
    )
    assert set(select_measure(summary, "model_se").estimator) == {"bj"}
    assert len(empirical_se) == 3
    np.testing.assert_allclose(model_se, empirical_se[1:], rtol=0.25)  # The intercept has no SE.
    assert select_measure(summary, "tail_share").value.between(0.35, 0.6).tolist() == [True] * 3
    text = (tmp_path / "out/tables.md").read_text()
    assert (
        "last event. There each of wls, leurgans_linear and sdt moves that share"
        in text.replace("\\", "")
    )


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 900])
@pytest.mark.parametrize("use", ["wls", "sdt"])
def test_weights_reported_standard_errors_match_empirical_sd(tmp_path, use, n):
    se_counts, se_ratios = {}, {}
    for limit in (9, 10, 11, 12):
        design = SHORT_FOLLOW_UP | {
            "n": n,
            "censoring": {"time": f"{limit} + log(uniform(0.5, 1))"},
        }
        run_study(tmp_path, replicates=1000, estimators=[use], **design)
        fits = censorsim.load(tmp_path / "out").query("term == 'treated'").dropna(subset="se")
        se_counts[limit] = len(fits)
        se_ratios[limit] = np.sqrt((fits.se**2).mean()) / fits.estimate.std()
    assert se_counts[9] <= 100 and se_counts[12] > 900, se_counts
    reported = {limit: ratio for limit, ratio in se_ratios.items() if se_counts[limit] > 100}
    assert reported == pytest.approx(dict.fromkeys(reported, 1), rel=0.25)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"use": "wls", "correction": "none"}, "none_linear"),
        ({"use": "wls", "correction": "Buckley-James"}, "bj"),
        ({"use": "WLS", "se": "none"}, "wls"),
    ],
)
def test_estimator_default_name_reflects_settings(tmp_path, entry, expected):
    assert set(run_study(tmp_path, estimators=[entry]).estimator) == {expected}
