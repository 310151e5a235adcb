"""A summary does not depend on the processes and threads that compute it."""

import os
from unittest.mock import patch

import pandas as pd
from support import assert_same_fits, run_cli_process, write_study

import censorsim
from censorsim.execution.backends import pool
from censorsim.metrics.summary import MAX_WINDOW_SIZE
from censorsim.storage.reader import Store


def test_summary_computed_by_workers_equals_summary_of_stored_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "WORKER_START_SECONDS", 1e-3)
    design = {
        "n": [4, 12],
        "censoring": {"level": [0.5, 0.99]},
        "replicates": MAX_WINDOW_SIZE + 100,
    }
    estimators = ["wls", {"name": "fewer", "use": "wls", "replicates": 70}, "sdt"]
    study = write_study(tmp_path, estimators=estimators, **design)
    with patch.object(Store, "read", autospec=True, side_effect=Store.read) as read:
        summary = censorsim.run(study, tmp_path / "out", jobs=2)
    assert not read.called
    assert (summary.replicates == 0).any() and summary.failed.between(1, MAX_WINDOW_SIZE // 2).any()
    stored = censorsim.load(tmp_path / "out", "summary")
    pd.testing.assert_frame_equal(summary, stored, check_exact=True)


def test_summary_blas_thread_count_changes_no_digit(tmp_path):
    config = write_study(tmp_path, n=10, replicates=MAX_WINDOW_SIZE, estimators=["wls"])
    for threads in "12":
        environment = os.environ | {"OPENBLAS_NUM_THREADS": threads}
        run_cli_process("run", config, "--out", tmp_path / threads, env=environment)
    assert_same_fits(tmp_path / "1", tmp_path / "2")
