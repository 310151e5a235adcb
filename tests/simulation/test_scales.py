"""Default true coefficients: conversion between the scales, and omitted variables."""

import math

import numpy as np
import pytest
from support import build_study_plan, run_cli, run_study, write_plugin, write_study

import censorsim
from censorsim.expressions.expectation import attach_centres
from censorsim.expressions.study_syntax import parse
from censorsim.simulation.sampling import create_generator, evaluate
from censorsim.simulation.scales import fold_constants, match_error
from censorsim.storage.manifest import Cell

HAZARD = {
    "covariates": {"trt": "i % 2", "x": "normal(1, 1)"},
    "beta": {"trt": -0.6, "x": 0.3},
    "error": None,
    "hazard": "weibull_hazard(0.1, 1.5)",
    "censoring": {"end": 8},
}
LOCATION = HAZARD | {
    "hazard": None,
    "error": "normal(0, 1)",
    "beta": {"intercept": 1, "trt": -0.6, "x": 0.3},
    "log": True,
}


def get_truth(directory, estimator, design=HAZARD, **changes):
    """Return the true values of the estimator's terms, and the table notes as one text."""
    keys = design | changes | {"estimators": [estimator]}
    manifest = build_study_plan(write_study(directory, **keys)).manifest
    truth, terms = manifest.get_truth(Cell(0, 0)), manifest.get_terms(Cell(0, 0))
    return {term: truth[term] for term in terms if term in truth}, " ".join(manifest.cautions)


@pytest.mark.parametrize(
    "error",
    [
        "log(exponential(3))",
        "0.5 * log(weibull(2)) + 1",
        "-gumbel(1, 2)",
        "2 - gumbel() / 4",
        "centred(log(2 * exponential(1)^0.5))",
        "sqrt(2) * log(-log(uniform(0, 1)))",
    ],
)
def test_match_error_extreme_value_draws_transform_to_standard_exponential(error):
    tree = attach_centres(parse(error))
    form, size = match_error(fold_constants(tree)), 20_000
    values = np.exp(
        (evaluate(tree, {}, create_generator(1), (size,)) - form.location) / form.spread
    )
    probabilities = np.sort(-np.expm1(-values))
    # Kolmogorov's distance exceeds this bound with probability 0.001.
    assert np.abs(probabilities - np.arange(size) / size).max() < 1.95 / math.sqrt(size)


def test_truth_weibull_baseline_converts_slopes_and_both_intercepts(tmp_path):
    design = HAZARD | {"beta": HAZARD["beta"] | {"intercept": 0.2}}
    slopes, level = {"trt": 0.4, "x": -0.2}, -(math.log(0.1) + 0.2) / 1.5
    assert get_truth(tmp_path, "cox", design)[0] == {"trt": -0.6, "x": 0.3}
    assert get_truth(tmp_path, "weibull", design)[0] == pytest.approx(slopes | {"intercept": level})
    expected = slopes | {"intercept": level - np.euler_gamma / 1.5}
    assert get_truth(tmp_path, "bj", design)[0] == pytest.approx(expected)


def test_truth_extreme_value_error_converts_to_log_hazard_ratios(tmp_path):
    truth, notes = get_truth(tmp_path, "cox", LOCATION, error="0.5 * log(exponential(2))")
    assert (truth, notes) == (pytest.approx({"trt": 1.2, "x": -0.6}), "")


@pytest.mark.parametrize(
    ("estimator", "changes", "expected", "note"),
    [
        ("cox", LOCATION, {}, "without an extreme-value error"),
        ("cox", LOCATION | {"error": "gumbel()"}, {}, "without an extreme-value error"),
        ({"use": "cox", "truth": "stated"}, LOCATION, {}, "without an extreme-value error"),
        ({"use": "cox", "truth": {"trt": 1}}, LOCATION, {"trt": 1}, "extreme-value"),
        ("weibull", {"hazard": "gompertz_hazard(0.1, 0.2)"}, {}, "share a Weibull baseline"),
        ("cox", {"beta": {"trt": "time / 9", "x": 0.3}}, {}, "changes the other hazard ratios"),
        ("cox", {"beta": {"trt": "where(time > 0, 1, 0)"}}, {"trt": 1, "x": 0}, ""),
        ("cox", {"hazard": "0.1 + trt"}, {"x": 0.3}, "baseline hazard depends on covariates"),
        ({"use": "cox", "covariates": ["trt"]}, {}, {}, "x affects the hazard and is not fitted"),
        ({"use": "cox", "covariates": ["trt"]}, {"beta": {"trt": 1, "x": 0}}, {"trt": 1}, ""),
        ({"use": "cox", "covariates": ["trt"], "truth": "stated"}, {}, {"trt": -0.6}, ""),
        ({"use": "cox", "strata": "trt"}, {}, {"x": 0.3}, ""),
        ("cox", {"latent": {"u": "gamma(2)"}, "hazard": "u / 9"}, {}, "u affects the hazard"),
        ("cox", {"latent": {"u": "normal()"}}, {"trt": -0.6, "x": 0.3}, ""),
        (
            {"use": "cox", "strata": "site"},
            {"latent": {"u": "bernoulli(0.5)"}, "auxiliary": {"site": "u"}, "hazard": "1 + u"},
            {"trt": -0.6, "x": 0.3},
            "",
        ),
    ],
)
def test_truth_without_exact_value_is_missing_with_note(
    tmp_path, estimator, changes, expected, note
):
    truth, notes = get_truth(tmp_path, estimator, **changes)
    assert truth == expected
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"intercept": 1.3, "trt": -0.6}),
        ({"covariates": {"trt": "i % 2", "x": "normal(trt, 1)"}}, {}),
        ({"covariates": {"trt": "i % 2", "x": "abs(normal())"}}, {"trt": -0.6}),
        ({"beta": {"trt": -0.6, "x": 0.3}}, {}),  # No intercept absorbs the mean of x.
        ({"beta": {"trt": -0.6, "x": "trt"}}, {}),
    ],
)
def test_truth_location_estimator_keeps_only_unconfounded_terms(tmp_path, changes, expected):
    estimator = {"use": "tobit", "covariates": ["trt"]}
    assert get_truth(tmp_path, estimator, LOCATION, **changes)[0] == pytest.approx(expected)


@pytest.mark.parametrize(("correlation", "terms"), [("none", {"trt", "x1"}), ("ar1(0.5)", {"trt"})])
def test_truth_omitted_block_member_confounds_only_correlated_block(tmp_path, correlation, terms):
    covariates = {"trt": "i % 2", "x": {"count": 2, "correlation": correlation}}
    estimator = {"use": "tobit", "covariates": ["trt", "x1"]}
    changes = {"covariates": covariates, "beta": {"trt": 1, "x2": 1}}
    assert get_truth(tmp_path, estimator, LOCATION, **changes)[0].keys() == terms


def test_plugin_in_hazard_design_has_its_stated_scale(tmp_path):
    write_plugin(tmp_path, 'return {"coef": np.ones(3)}')
    plugin = {"use": "mine.py:fit"}
    estimators = [
        plugin | {"name": "default"},
        plugin | {"name": "aft", "coefficient_scale": "location"},
        plugin | {"name": "mean", "truth": "mean"},
    ]
    summary = run_study(tmp_path, **HAZARD, estimators=estimators, replicates=2)
    bias = summary.query("measure == 'bias' and term == 'trt'").set_index("estimator").value
    assert bias.to_dict() == pytest.approx({"default": 1.6, "aft": 0.6, "mean": 0.6})
    assert summary.query("measure == 'true_mse' and replicates > 0").estimator.tolist() == ["mean"]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_true_mse_with_latent_variable_is_against_marginal_mean(tmp_path, is_fixed):
    keys = {"latent": {"u": "normal(1, 1)"}, "beta": {"x1": 1, "u": 2}, "censoring": None}
    keys |= {"estimators": [{"correction": "oracle", "model": "linear"}], "replicates": 200}
    summary = run_study(tmp_path, **keys, fixed_covariates=is_fixed).set_index(["measure", "term"])
    # Least squares with 3 terms, 40 rows and a total error variance of 5.
    (_, true_mse), bias = next(summary.loc["true_mse"].iterrows()), summary.loc["bias"]
    assert abs(true_mse.value - 5 * 3 / 40) < 4 * true_mse.mcse
    assert len(bias) == 3 and (bias.value.abs() < 4 * bias.mcse).all()


def test_true_mse_with_confounding_latent_variable_is_missing(tmp_path):
    keys = {"latent": {"u": "normal()"}, "covariates": {"x1": "u + normal()"}, "beta": {"u": 1}}
    assert run_study(tmp_path, **keys).query("measure == 'true_mse' and replicates > 0").empty


@pytest.mark.slow
def test_outputs_with_two_scales_label_and_never_pair_them(tmp_path):
    figures = [{"kind": "box", "term": "trt"}, {"kind": "lollipop", "measure": "coverage"}]
    estimators = ["cox", "weibull_ph", "weibull"]
    summary = run_study(tmp_path, **HAZARD, estimators=estimators, figures=figures)
    assert set(summary.query("measure == 'mse_ratio'").estimator) == {"cox", "weibull_ph"}
    scales = {"cox": "log hazard ratio", "weibull_ph": "log hazard ratio"}
    scales["weibull"] = "log time ratio"
    for frame in (summary, censorsim.load(tmp_path / "out")):
        pairs = frame.query("term == 'trt'")[["estimator", "coefficient_scale"]]
        assert set(map(tuple, pairs.to_numpy())) == set(scales.items())
    tables = (tmp_path / "out" / "tables.md").read_text()
    assert "cox (log hazard ratio)" in tables and "weibull (log time ratio)" in tables
    run_cli("report", tmp_path / "out")
    assert {path.stem for path in (tmp_path / "out" / "figures").glob("*.png")} == {
        "1_box_trt_log_hazard_ratio",
        "1_box_trt_log_time_ratio",
        "2_lollipop_coverage",
    }
