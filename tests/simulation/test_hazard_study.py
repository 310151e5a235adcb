"""Whole studies with `hazard`: cure fractions, calibration, outputs and invalid input."""

import json

import numpy as np
import pytest
from support import build_study_plan, run_cli, run_study, write_study

import censorsim
from censorsim.errors import InputError

HAZARD = {
    "covariates": {"trt": "i % 2"},
    "beta": {"trt": -0.5},
    "error": None,
    "hazard": "weibull_hazard(0.1, 1.5)",
    "censoring": {"end": 5},
    "estimators": ["wls"],
}
# H is bounded by exp(-0.5 trt), so 45.7% of the rows are cured.
CURE = {"hazard": "gompertz_hazard(1, -1)"}


@pytest.mark.parametrize(
    ("changes", "key", "message"),
    [
        ({"hazard": "-0.1"}, "hazard", "is negative"),
        ({"hazard": "trt - 0.5"}, "hazard", "is negative for some rows"),
        ({"hazard": "1 - time / 1000"}, "hazard", "is negative at time = 1"),
        ({"hazard": "1 / time"}, "hazard", "is not integrable at time = 0"),
        ({"hazard": "1 + 1 / time"}, "hazard", "is not integrable at time = 0"),
        ({"hazard": "sqrt(2 - time)"}, "hazard", "is not a finite, integrable number"),
        ({"hazard": "log(-1)"}, "hazard", "is not a finite number"),
        ({"hazard": "gamma(2)"}, "hazard", "cannot be random"),
        ({"hazard": "weibull_hazard(1)"}, "hazard", "write weibull_hazard(rate, shape)"),
        ({"error": "normal(0, 1)"}, "hazard", "`hazard` replaces `error`"),
        ({"generate": "numpy:ones", "covariates": None}, "hazard", "`generate` replaces"),
        ({"log": False}, "log", "must be true or omitted"),
        ({"censoring": {"end": "time"}}, "end", "Only `hazard`"),
        ({"hazard": None, "error": "normal()", "beta": {"trt": "time"}}, "trt", "Only `hazard`"),
        ({"factors": {"time": [1, 2]}}, "time", "Choose another name"),
        (CURE | {"censoring": None}, "hazard", "nothing ends their follow-up"),
        (CURE | {"censoring": {"level": 0.3}}, "level", "% of the rows are cured"),
        (
            CURE | {"estimators": [{"correction": "oracle", "model": "linear"}]},
            "correction",
            "needs the uncensored y",
        ),
    ],
)
def test_plan_invalid_hazard_reports_one_message_with_line(tmp_path, changes, key, message):
    path = write_study(tmp_path, **HAZARD | changes)
    with pytest.raises(InputError) as error:
        build_study_plan(path)
    assert message in (text := str(error.value))
    assert text.count(path.name) == 1
    lines = enumerate(path.read_text().splitlines(), 1)
    assert any(
        f"{path.name}, line {number}:" in text for number, line in lines if f"{key}:" in line
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"covariates": {"time": "uniform(0, 1)"}, "beta": {"time": 2}},
        {"factors": {"time": [2]}, "beta": {"x1": "time"}},
    ],
)
def test_plan_without_hazard_accepts_the_name_time(tmp_path, changes):
    (record,) = build_study_plan(write_study(tmp_path, **changes)).manifest.scenarios
    assert 2 in record.truth.values()


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{}, {"time": "uniform(0, 1)"}, {"time": "exponential()", "end": 3}]
)
def test_run_with_cure_fraction_attains_censoring_level(tmp_path, keys):
    changes = {"censoring": {"level": 0.6, **keys}, "n": 1000, "replicates": 100}
    run_study(tmp_path, **HAZARD | CURE | changes)
    fits = censorsim.load(tmp_path / "out")
    assert fits.failure.isna().all()
    assert fits.censored.mean() == pytest.approx(0.6, abs=4 * np.sqrt(0.24 / 100_000))


def test_plan_stores_true_curves_of_each_arm(tmp_path):
    (record,) = build_study_plan(write_study(tmp_path, **HAZARD)).manifest.scenarios
    assert [(curve.covariate, curve.value) for curve in record.true_curves] == [
        ("trt", 0),
        ("trt", 1),
    ]
    for curve in record.true_curves:
        times, rate = np.array(curve.times), 0.1 * np.exp(-0.5 * curve.value)
        np.testing.assert_allclose(curve.survival, np.exp(-rate * times**1.5), rtol=1e-4)
        np.testing.assert_allclose(curve.hazard, rate * 1.5 * times**0.5, rtol=1e-4)


@pytest.mark.slow
def test_commands_on_delayed_effect_succeed(tmp_path):
    path = write_study(tmp_path, **HAZARD | {"beta": {"trt": "where(time > 2, -0.5, 0)"}})
    assert "is valid" in run_cli("plan", path).stdout
    run_cli("run", path, "--out", tmp_path / "out", "--jobs", 1)
    assert "recur exactly" in run_cli("replay", tmp_path / "out", "--replicate", 7).stdout
    run_cli("report", tmp_path / "out", "--jobs", 1)
    assert (tmp_path / "out/figures/hazards.png").exists()
    methods = json.loads((tmp_path / "out/study.json").read_text())["methods"]
    assert "had the hazard h₀(time)·exp((where(time > 2, -0.5, 0))·trt)" in " ".join(methods)
