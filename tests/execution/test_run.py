"""Topping up, sharding and resuming a study give the numbers of a single serial run."""

import json
import os
import re
import stat
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from support import LINEAR, assert_same_fits, run_cli, run_study, write_mixed_study, write_study

import censorsim
from censorsim._utils.blas import ONE_BLAS_THREAD, get_thread_pools
from censorsim.execution.collector import ResultCollector
from censorsim.metrics.results import open_results
from censorsim.reporting.overview import format_fit_counts
from censorsim.storage import writer
from censorsim.storage.reader import SCHEMA_FILE_NAME


@pytest.mark.slow
def test_run_shards_in_any_order_match_serial_run(mixed, tmp_path):
    assert (
        run_cli("run", mixed.config, "--out", tmp_path, "--shard", "3/3", "--jobs", 1).stdout == ""
    )
    assert "PARTIAL" in run_cli("status", tmp_path, status=3).stdout
    assert "(partial)" in run_cli("report", tmp_path, status=3).stdout
    for name in ("tables.md", "tables.tex", "report.html"):
        assert "PARTIAL" in (tmp_path / name).read_text()
    for shard in ("1/3", "2/3"):
        assert (
            "Reusing 0 "
            in run_cli("run", mixed.config, "--out", tmp_path, "--shard", shard, "--jobs", 1).stderr
        )
    assert "Complete" in run_cli("status", tmp_path).stdout
    assert "; 0 to compute" in run_cli("run", mixed.config, "--out", tmp_path, "--jobs", 1).stderr
    assert_same_fits(tmp_path, mixed.serial)


@pytest.mark.slow
def test_run_top_up_matches_serial_run(mixed, tmp_path):
    output_directory = tmp_path / "out"
    censorsim.run(
        write_mixed_study(tmp_path, n=[3000], replicates=7, estimators=["bj_ss", "wls"]),
        output_directory,
        jobs=1,
    )
    assert (
        "Reusing 14 stored fits"
        in run_cli(
            "run", write_mixed_study(tmp_path), "--out", output_directory, "--jobs", 1
        ).stderr
    )
    assert_same_fits(output_directory, mixed.serial)
    fewer = censorsim.run(write_mixed_study(tmp_path), output_directory, replicates=3, jobs=1)
    assert fewer.replicates.max() == 3
    assert (
        "; 0 to compute"
        in run_cli(
            "run", write_mixed_study(tmp_path), "--out", output_directory, "--jobs", 1
        ).stderr
    )


def test_run_changed_design_keeps_both_sets_of_fits(tmp_path, capsys):
    first = run_study(tmp_path)
    changed = run_study(tmp_path, error="normal(0, 2)")
    assert "60 fits of other designs" in capsys.readouterr().err
    pd.testing.assert_frame_equal(changed, run_study(tmp_path, "fresh", error="normal(0, 2)"))
    pd.testing.assert_frame_equal(first, run_study(tmp_path))
    assert "Reusing 60 stored fits; 0 to" in capsys.readouterr().err


def test_run_changed_random_streams_reuses_nothing(tmp_path, capsys, monkeypatch):
    run_study(tmp_path)
    original_generator = np.random.SFC64
    monkeypatch.setattr(np.random, "SFC64", lambda stream: original_generator((*stream, 1)))
    run_study(tmp_path, replicates=31)
    assert re.search(
        "random streams.* changed.*\nReusing 0 stored", capsys.readouterr().err, re.DOTALL
    )


def test_run_identical_estimators_store_fits_once(tmp_path):
    summary = run_study(
        tmp_path,
        estimators=[
            "wls",
            {"name": "again", "use": "wls", "replicates": 50},
            {"name": "third", "use": "wls"},
        ],
    )
    assert summary.query("measure == 'true_mse'").replicates.tolist() == [30, 50, 30]
    assert len(pd.read_parquet(tmp_path / "out/fits")) == 50


@pytest.mark.slow
def test_run_precision_target_ignores_extra_stored_fits(tmp_path):
    precision = {"max": 5000, "measure": "true_mse", "relative_mcse": 0.03}
    design = {"censoring": {"level": [0.1, 0.5]}, "n": 30}
    summary = run_study(tmp_path, replicates=precision, **design).query("measure == 'true_mse'")
    counts = summary.groupby("censoring").replicates.max()
    assert (summary.mcse <= 0.03 * summary.value).tolist() == [True] * 4
    assert set(counts) <= {500, 800, 1200, 1800, 2700, 4100}
    shorter_run = run_study(tmp_path, "fixed", replicates=int(counts.min() * 0.6), **design).query(
        "measure == 'true_mse'"
    )
    assert (shorter_run.mcse > 0.03 * shorter_run.value).any()
    run_study(tmp_path, "full", replicates=5000, **design)  # Having more stored changes nothing.
    config = write_study(tmp_path, replicates=precision, **design)
    run_cli("run", config, "--out", tmp_path / "full", "--jobs", 2)
    assert_same_fits(tmp_path / "full", tmp_path / "out")
    run_cli("status", tmp_path / "out")
    assert (
        "precision"
        in run_cli("run", config, "--shard", "1/2", "--out", tmp_path / "s", status=2).stderr
    )


@pytest.mark.slow
def test_run_many_top_ups_merges_files_without_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_SMALL_FILES", 4)
    for count in range(1, 9):
        run_study(tmp_path, replicates=count)
    assert len(list((tmp_path / "out/fits").iterdir())) <= 5  # With the schema file.
    run_study(tmp_path, "once", replicates=8)
    assert_same_fits(tmp_path / "out", tmp_path / "once")
    assert pd.read_parquet(tmp_path / "out/fits").fitted.notna().sum() == 2


def test_run_newer_format_is_rejected(tmp_path):
    run_study(tmp_path)
    path = tmp_path / "out/study.json"
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "format 99" in run_cli("status", tmp_path / "out", status=2).stderr
    assert (
        "format 99"
        in run_cli("run", tmp_path / "study.yaml", "--out", tmp_path / "out", status=2).stderr
    )
    assert path.read_text() == newer


@pytest.mark.slow
def test_plan_valid_study_predicts_disk_and_writes_nothing(tmp_path):
    config = write_study(tmp_path, censoring={"level": [0.1, 0.4]}, replicates=20_000)
    text = run_cli("plan", config, cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == [config]
    assert "2 scenarios" in text and "CPU time" in text
    censorsim.run(config, tmp_path / "out", jobs=1)
    size = sum(path.stat().st_size for path in (tmp_path / "out/fits").iterdir()) / 1e6
    assert float(re.search(r"([\d.]+) MB of disk", text)[1]) == pytest.approx(size, rel=0.2)


def test_blas_limit_overlapping_tasks_lasts_until_both_end():
    def get_thread_counts():
        return {pool["num_threads"] for pool in get_thread_pools().info()}

    with get_thread_pools().limit(limits=2), ExitStack() as first, ExitStack() as second:
        first.enter_context(ONE_BLAS_THREAD)
        second.enter_context(ONE_BLAS_THREAD)
        first.close()
        assert get_thread_counts() == {1}
        second.close()
        assert get_thread_counts() == {2}


@pytest.mark.parametrize("corruption", ["truncate", "empty", "flip"])
def test_run_corrupt_file_is_reported_and_recomputed(tmp_path, corruption):
    for name in ("out", "fresh"):
        run_study(tmp_path, name, replicates=3000)
    path = max((tmp_path / "out/fits").iterdir())
    raw, half = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(
        {"truncate": raw[:half], "empty": b"", "flip": raw[:half] + b"?" * 8 + raw[half + 8 :]}[
            corruption
        ]
    )
    assert path.name in run_cli("status", tmp_path / "out", status=3).stderr
    run_cli("run", tmp_path / "study.yaml", "--out", tmp_path / "out", "--jobs", 1)
    assert path.with_name(f"_{path.name}.damaged").exists()
    assert path.name not in run_cli("status", tmp_path / "out").stderr
    assert_same_fits(tmp_path / "out", tmp_path / "fresh")


def test_run_invalid_output_directory_reports_error(tmp_path):
    config = write_study(tmp_path)
    error = run_cli("run", config, "--out", config / "out", status=1).stderr
    assert "Cannot write" in error and "Traceback" not in error


LONG_STUDY = {"n": 20, "replicates": 30_000, "censoring": {"level": [0.1, 0.7]}}


@pytest.mark.slow
def test_run_fits_stored_by_workers_match_collected_fits(tmp_path, monkeypatch):
    expected = run_study(tmp_path, "by_run", **LONG_STUDY)
    assert expected.failed.any()
    monkeypatch.setattr(writer, "FILE_BYTES", 1 << 20)
    collected, add_batch = [], ResultCollector.add_batch
    monkeypatch.setattr(
        ResultCollector, "add_batch", lambda *args: (collected.append(args[1]), add_batch(*args))
    )
    pd.testing.assert_frame_equal(run_study(tmp_path, **LONG_STUDY), expected, check_exact=True)
    assert sum(len(batch.replicates) for batch in collected) < 0.2 * 120_000
    assert_same_fits(tmp_path / "out", tmp_path / "by_run")
    assert len(pd.read_parquet(tmp_path / "out/fits")) == 120_000


def test_run_merged_files_are_deleted_after_directory_sync(tmp_path, monkeypatch):
    state, deletions = {"synced": True}, []
    fsync, replace, unlink = os.fsync, Path.replace, Path.unlink

    def record_fsync(descriptor):
        state["synced"] |= stat.S_ISDIR(os.fstat(descriptor).st_mode)
        fsync(descriptor)

    def record_replace(path, target):
        state["synced"] = False
        return replace(path, target)

    def record_unlink(path, **options):
        if path.suffix == ".parquet":
            deletions.append(state["synced"])
        unlink(path, **options)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(Path, "replace", record_replace)
    monkeypatch.setattr(Path, "unlink", record_unlink)
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0)
    run_study(tmp_path, n=[20, 30])
    by_writer = len(deletions)
    monkeypatch.setattr(writer, "MAX_SMALL_FILES", 0)
    run_study(tmp_path, n=[20, 30])
    assert 0 < by_writer < len(deletions) and all(deletions)


@pytest.mark.parametrize("skips_compaction", [False, True])
def test_run_added_covariate_keeps_fits_readable_as_one_table(
    tmp_path, monkeypatch, skips_compaction
):
    run_study(tmp_path)
    if skips_compaction:
        monkeypatch.setattr("censorsim.execution.run.compact", lambda store: None)
    run_study(tmp_path, covariates=LINEAR["covariates"] | {"x3": "normal(0, 1)"})
    fits = pd.read_parquet(directory := tmp_path / "out" / "fits")
    assert len(fits) == 120 and fits["key"].nunique() == 4
    current = censorsim.load(tmp_path / "out").query("term == 'x3'")
    assert sorted(fits["estimate[x3]"].dropna()) == sorted(current["estimate"])
    dataset = pyarrow.dataset.dataset(directory)
    assert (
        dataset.files[0].endswith(SCHEMA_FILE_NAME)
        and dataset.schema.field("key").type == pa.string()
    )
    counts = dataset.to_table().group_by("key").aggregate([("replicate", "count")])
    assert counts["replicate_count"].to_pylist() == [30] * 4


def test_open_results_without_measures_counts_fits(tmp_path):
    run_study(tmp_path, n=[6, 40], censoring={"level": 0.6})
    full, bare = (open_results(tmp_path / "out", measures=include) for include in (True, False))
    assert full.count_failures() and full.summary.rows and not bare.summary.rows
    assert format_fit_counts(bare) == format_fit_counts(full)
