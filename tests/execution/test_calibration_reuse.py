"""Each calibration is solved once, and reused by later runs, shards and Slurm jobs."""

import pytest
from support import run_study, write_study

import censorsim
from censorsim.config.loader import read_study
from censorsim.execution import plan
from censorsim.execution.backends import slurm
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.backends.submission import run_submitted_shard
from censorsim.execution.run import run_shard
from censorsim.simulation import calibration
from censorsim.storage.directory import read_manifest

SMALL = {"replicates": 4, "estimators": ["sdt"], "n": [40, 50], "censoring": {"level": [0.2, 0.3]}}


@pytest.fixture
def pilots(monkeypatch):
    """The number of scenarios in each calibration that is solved."""
    scenario_counts, solve_calibrations = [], plan.solve_calibrations

    def record_call(groups, *args):
        scenario_counts.extend(map(len, groups))
        return solve_calibrations(groups, *args)

    monkeypatch.setattr(plan, "solve_calibrations", record_call)
    return scenario_counts


def test_calibration_new_sample_size_or_rerun_is_reused(tmp_path, pilots):
    run_study(tmp_path, **SMALL)
    assert pilots == [4]
    extended = SMALL | {"n": [40, 50, 60], "replicates": 6, "estimators": ["sdt", "wls"]}
    run_study(tmp_path, **SMALL)
    run_study(tmp_path, **extended)
    assert pilots == [4]
    run_study(tmp_path, "afresh", **extended)
    assert read_manifest(tmp_path / "out").scenarios == read_manifest(tmp_path / "afresh").scenarios
    run_study(tmp_path, **extended | {"censoring": {"level": [0.2, 0.3, 0.4]}})
    assert pilots == [4, 6, 3]


@pytest.mark.slow
def test_calibration_serial_or_workers_give_same_records(tmp_path, pilots, monkeypatch):
    study = write_study(
        tmp_path, **SMALL, factors={"s": [1, 2, 3, 4, 5, 6, 7, 8]}, error="normal(0, s)"
    )
    censorsim.run(study, tmp_path / "serial", jobs=1)
    monkeypatch.setattr(plan, "PILOT_SECONDS", 1)  # Makes the pool start workers.
    censorsim.run(study, tmp_path / "workers", jobs=2)
    assert pilots == [4] * 16
    serial, by_workers = (read_manifest(tmp_path / name) for name in ("serial", "workers"))
    assert serial.scenarios == by_workers.scenarios


def test_calibration_later_shard_is_reused(tmp_path, pilots):
    study = read_study(write_study(tmp_path, **SMALL))
    for shard in (1, 2):
        with WorkerPool(1) as workers:
            assert run_shard(study, tmp_path / "out", workers, (shard, 2), False)
    assert pilots == [4]


def test_calibration_slurm_job_is_reused(tmp_path, pilots, monkeypatch):
    monkeypatch.setattr(slurm, "submit_job", lambda *_: ("1", 0))
    path = write_study(tmp_path, **SMALL)
    slurm.submit_study(read_study(path), tmp_path / "out", print, 2, False, False, [])
    [snapshot_path] = tmp_path.glob("out/slurm/study-*.json")
    for shard in (1, 2):
        with WorkerPool(1) as workers:
            assert run_submitted_shard(snapshot_path, path, workers, (shard, 2), False)
    assert pilots == [4]


def test_calibration_numpy_or_kernel_draws_are_identical(tmp_path, monkeypatch):
    design = {"covariates": {"x": {"count": 3, "correlation": "ar1(0.5)"}}, "replicates": 2}
    run_study(tmp_path, "numpy", **design)
    monkeypatch.setattr(calibration, "MIN_COMPILED_DRAWS", 0)
    run_study(tmp_path, "kernel", **design)
    by_numpy, by_kernel = (read_manifest(tmp_path / name).scenarios for name in ("numpy", "kernel"))
    assert by_numpy == by_kernel
