"""Stored scenario records are reused only while nothing that determines them has changed."""

import json

import pytest
from support import build_study_plan, run_cli_process, run_study, write_study

from censorsim.execution import plan, plan_reuse
from censorsim.storage.directory import read_manifest

SMALL = {"replicates": 4, "estimators": ["wls"], "n": [40, 50], "censoring": {"level": 0.2}}


@pytest.fixture
def probes(tmp_path, monkeypatch):
    """The scenarios that are probed after a first run of SMALL."""
    run_study(tmp_path, **SMALL)
    scenarios, probe_scenario = [], plan.probe_scenario

    def record_call(config, scenario, supervisor):
        scenarios.append(scenario)
        return probe_scenario(config, scenario, supervisor)

    monkeypatch.setattr(plan, "probe_scenario", record_call)
    return scenarios


def test_run_more_replicates_reuses_records_and_gives_same_summary(tmp_path, probes):
    summary = run_study(tmp_path, **SMALL | {"replicates": 6})
    assert not probes
    assert summary.equals(run_study(tmp_path, "afresh", **SMALL | {"replicates": 6}))


@pytest.mark.parametrize(
    "changes",
    [
        {"seed": 12345},
        {"test_rows": 10},
        {"estimators": [{"use": "wls", "truth": {"intercept": 7}}]},
        {"n": [50, 40]},
    ],
)
def test_run_changed_study_gives_records_of_new_directory(tmp_path, probes, changes):
    run_study(tmp_path, **SMALL | changes)
    assert len(probes) == 2
    expected = build_study_plan(tmp_path / "study.yaml").manifest.scenarios
    assert read_manifest(tmp_path / "out").scenarios == expected


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (plan_reuse, "SOURCE_DIGEST", "edited"),
        (plan, "version", lambda _: "99.0"),
        (plan_reuse.np, "show_config", lambda mode: {"SIMD Extensions": "other"}),
    ],
)
def test_run_changed_environment_probes_again(tmp_path, probes, monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    run_study(tmp_path, **SMALL)
    assert len(probes) == 2


def test_run_edited_record_is_restored(tmp_path, probes):
    original = (path := tmp_path / "out/study.json").read_text()
    content = json.loads(original)
    content["scenarios"][1]["truth"]["intercept"] = 99.0
    path.write_text(json.dumps(content))
    run_study(tmp_path, **SMALL)
    assert path.read_text() == original


@pytest.mark.slow
def test_run_forked_planning_gives_serial_records(tmp_path):
    factors = {"s": list(range(1, plan.MIN_FORKED_SCENARIOS // 2 + 1))}
    study = write_study(tmp_path, **SMALL, factors=factors, error="normal(0, s)")
    run_cli_process("run", study, "--out", tmp_path / "out", "--jobs", 2)
    assert read_manifest(tmp_path / "out").scenarios == build_study_plan(study).manifest.scenarios
