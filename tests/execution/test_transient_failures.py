"""Transient failures are retried, and broken user code stops the run."""

import pandas as pd
import pytest
from support import (
    OLS_BODY,
    PLUGIN_ENTRY,
    load_failures,
    run_cli,
    run_study,
    write_plugin,
    write_study,
)

import censorsim
from censorsim import CensorsimError

INTERMITTENT_FAILURE = "if 'BROKEN' in os.environ and rng.random() < 0.3:\n    %s\n" + OLS_BODY


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["open('absent')", "import absent", "np.empty(1 << 45)", "os.kill(os.getpid(), 9)"]
)
def test_run_transient_failures_are_retried_by_next_run(tmp_path, monkeypatch, fault):
    write_plugin(tmp_path, INTERMITTENT_FAILURE % fault)
    study = write_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=12)
    with monkeypatch.context() as patch:
        patch.setenv("BROKEN", "1")
        options = {"cwd": tmp_path, "status": 3}
        assert "PARTIAL" in run_cli("run", study, "--out", "out", "--jobs", 1, **options).stdout
        assert "transient" in run_cli("status", "out", **options).stdout
    retried = run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=12)
    assert retried.equals(run_study(tmp_path, "fresh", estimators=[PLUGIN_ENTRY], replicates=12))


@pytest.mark.slow
def test_run_estimator_failures_are_kept_until_retry_failed(tmp_path, monkeypatch, capsys):
    write_plugin(tmp_path, INTERMITTENT_FAILURE % "raise ValueError")
    study, output_directory = write_study(tmp_path, estimators=[PLUGIN_ENTRY]), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setenv("BROKEN", "1")
        censorsim.run(study, output_directory, jobs=1)
        censorsim.run(study, output_directory, retry_failed=True, jobs=1)
        assert (
            (count := len(load_failures(tmp_path)))
            == censorsim.run(study, output_directory, jobs=1).failed.max()
            > 0
        )
    assert (
        f"; {count} to compute"
        in run_cli("run", study, "--out", output_directory, "--retry-failed", "--jobs", 1).stderr
    )
    run_cli("report", output_directory, "--compact")
    pd.testing.assert_frame_equal(
        censorsim.run(study, output_directory, jobs=1),
        censorsim.run(study, tmp_path / "new", jobs=1),
    )


@pytest.mark.slow
def test_run_failure_streak_stops_without_counting_failures(tmp_path, monkeypatch, capsys):
    """BROKEN is the number of calls that still succeed."""
    condition = "next(CALLS) < float(os.environ.get('BROKEN', 'inf'))"
    header = "import itertools, os\nimport numpy as np\nCALLS = itertools.count()"
    write_plugin(tmp_path, f"assert {condition}, 'no licence'\n{OLS_BODY}", header)
    run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=5)
    for calls, message in (("0", "failed on all of its first"), ("30", "begun to fail")):
        with monkeypatch.context() as patch, pytest.raises(CensorsimError, match=message):
            patch.setenv("BROKEN", calls)
            censorsim.run(tmp_path / "study.yaml", tmp_path / "out", jobs=1, replicates=10**7)
    assert "Reusing 5 stored" in capsys.readouterr().err
    assert run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=50).failed.max() == 0


def test_preflight_global_generator_is_rejected(tmp_path):
    header = "import numpy as np\nGLOBAL_RNG = np.random.default_rng(1)"
    write_plugin(tmp_path, 'return {"coef": GLOBAL_RNG.normal(size=3)}', header)
    with pytest.raises(CensorsimError, match=r"two different results.*`rng` argument"):
        run_study(tmp_path, estimators=[PLUGIN_ENTRY])
