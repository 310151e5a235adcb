"""A study that is defined in a script, with functions from its `__main__` module."""

import subprocess
import sys

SCRIPT = """\
import sys, censorsim, numpy as np
SHIFT = np.array([{}])
def compute_median(z, kind="a"):
    return np.median(z) + SHIFT if kind in {{"a", "b", "c"}} else None
def fit_median(data, rng):
    return {{"coef": compute_median(data.z)}}
study = {{"n": 9, "beta": {{"intercept": 1}}, "error": "normal()", "estimators": fit_median}}
censorsim.run(study, replicates=4, jobs=int(sys.argv[1]))
"""


def test_script_without_main_guard_reuses_fits_in_new_process(tmp_path):
    for name, prefix, shift, jobs, reused_count in (
        ("a", "", 0, 2, 0),
        ("b", "\n\n", 0, 1, 4),
        ("b", "", 1, 1, 0),
    ):
        (tmp_path / f"{name}.py").write_text(prefix + SCRIPT.format(shift))
        command = [sys.executable, f"{name}.py", str(jobs)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        assert f"Reusing {reused_count} stored" in process.stderr
