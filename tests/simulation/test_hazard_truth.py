"""True values, notes and messages of hazard designs that a fitted model does not match."""

import re

import numpy as np
import pytest
from support import build_study_plan, run_study, write_study

from censorsim.errors import InputError
from censorsim.reporting.methods_text.results import describe_true_values
from censorsim.storage.manifest import Cell

COVARIATES = {"trt": "bernoulli(0.5)", "x": "normal(0, 1)", "sex": "bernoulli(0.5)"}
DESIGN = {
    "covariates": COVARIATES,
    "beta": {"trt": -1},
    "error": None,
    "hazard": "0.2",
    "censoring": {"end": 10},
    "estimators": ["cox"],
}
GAIN = {"estimands": {"gain": {"rmst": 3, "contrast": "trt"}}, "estimators": ["kaplan_meier"]}


def build_manifest(directory, **changes):
    return build_study_plan(write_study(directory, **DESIGN | changes)).manifest


@pytest.mark.parametrize(
    "changes",
    [
        {"hazard": "weibull_hazard(0.1, 1 + 2 * sex)"},
        {"hazard": "0.1 * exp(x^2)"},
        {"beta": {"trt": -1, "sex": "where(time > 1, -3, 0)"}},
        {"beta": {"trt": -1, "sex": "2 * x"}},
        {"t": "uniform(0, 1)", "f": "2 * sin(9 * t)"},
    ],
)
def test_misspecified_term_removes_other_hazard_ratios(tmp_path, changes):
    manifest = build_manifest(tmp_path, **changes)
    assert "trt" not in manifest.get_truth(Cell(0, 0))
    assert "`truth: limit`" in manifest.cautions[-1]


@pytest.mark.parametrize(
    "changes",
    [
        {"hazard": "weibull_hazard(0.1, 1 + sex)", "estimators": [{"use": "cox", "strata": "sex"}]},
        {"hazard": "weibull_hazard(0.1 * exp(x / 2), 1.5)"},
        {"hazard": "0.1 + sex"},
        {"hazard": "0.1 + sex", "covariates": COVARIATES | {"sex": "i % 2"}},
        {"t": "uniform(0, 1)", "f": "1 - 2 * t"},
    ],
)
def test_representable_term_keeps_other_hazard_ratios(tmp_path, changes):
    assert build_manifest(tmp_path, **changes).get_truth(Cell(0, 0))["trt"] == -1


def test_misspecified_term_keeps_zero_of_independent_covariate(tmp_path):
    assert build_manifest(tmp_path, hazard="exp(x^2)").get_truth(Cell(0, 0)) == {"sex": 0}


def test_fitted_interaction_loses_only_its_own_truth(tmp_path):
    changes = {"covariates": COVARIATES | {"both": "x * sex"}, "beta": {"trt": -1, "sex": "2 * x"}}
    assert build_manifest(tmp_path, **changes).get_truth(Cell(0, 0)) == {"trt": -1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (GAIN | {"covariates": {"trt": "1 + bernoulli(0.5)"}}, "contrast: .* from 1 to 2"),
        (GAIN | {"covariates": {"trt": "normal(0, 1)"}}, "coded 0 and 1"),
        ({"hazard": "weibull(1.5)"}, "weibull_hazard"),
        ({"hazard": "0.1 * gamma(2, 0.5)"}, "under `latent`"),
        ({"latent": {"uncured": "bernoulli(0.7 - 0.3 * trt)"}}, "to `auxiliary`"),
    ],
)
def test_invalid_design_is_reported_with_line_and_hint(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"line \d+.*{message}"):
        build_manifest(tmp_path, **changes)


def test_true_curves_match_arm_specific_cure_model(tmp_path):
    changes = {"auxiliary": {"uncured": "bernoulli(0.7 - 0.3 * trt)"}, "hazard": "uncured * 0.2"}
    control, treated = build_manifest(tmp_path, **changes).scenarios[0].true_curves
    for curve, uncured, rate in ((control, 0.7, 0.2), (treated, 0.4, 0.2 / np.e)):
        _, _, times, survival, _ = vars(curve).values()
        expected = 1 - uncured + uncured * np.exp(-rate * np.array(times))
        assert survival == pytest.approx(expected, abs=0.005)


def test_true_curves_match_time_varying_effect_of_continuous_covariate(tmp_path):
    changes = {"covariates": {"x": "uniform(0, 1)"}, "beta": {"x": "where(time > 2, -1, 0)"}}
    (curve,) = build_manifest(tmp_path, **changes, hazard="0.2").scenarios[0].true_curves
    _, _, times, survival, _ = vars(curve).values()
    x = (np.arange(1000)[:, None] + 0.5) / 1000
    exposure = np.minimum(times, 2) + np.exp(-x) * np.maximum(np.array(times) - 2, 0)
    assert survival == pytest.approx(np.exp(-0.2 * exposure).mean(axis=0), abs=2e-4)


def test_methods_text_rounds_simulated_truth_to_its_error(tmp_path):
    manifest = build_manifest(tmp_path, **GAIN)
    (sentence,) = describe_true_values(manifest, ["gain"])
    (record,) = manifest.scenarios[0].simulated_truths.values()
    unit = 10.0 ** -len(re.search(r"\.(\d+)", sentence)[1])
    assert unit / 10 < record.se["gain"] <= unit


@pytest.mark.slow
def test_notes_on_estimand_mention_rounding_and_scale(tmp_path):
    changes = {"censoring": {"end": 10, "round_to": 1}, "estimators": ["cox", "kaplan_meier"]}
    run_study(tmp_path, **DESIGN | GAIN | changes)
    text = (tmp_path / "out/tables.md").read_text()
    assert "is that of the unrounded time" in text
    assert "is a log hazard ratio, except gain." in text


@pytest.mark.parametrize(
    ("changes", "keys", "expected"),
    [
        ({}, {}, ["location"]),
        ({"hazard": None, "error": "log(exponential(1))", "log": True}, {}, ["log_hazard_ratio"]),
        ({}, {"coefficient_scale": "log_hazard_ratio"}, []),
    ],
)
def test_plugin_without_scale_gets_note(tmp_path, changes, keys, expected):
    (tmp_path / "own.py").write_text("def fit(data):\n    return {'coef': {'trt': 0.0}}\n")
    manifest = build_manifest(tmp_path, estimators=["cox", {"use": "own.py:fit"} | keys], **changes)
    assert re.findall(r"coefficient_scale: (\w+)", " ".join(manifest.cautions)) == expected
