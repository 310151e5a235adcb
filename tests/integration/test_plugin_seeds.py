"""A plug-in's generators are seeded from NumPy's SeedSequence."""

import subprocess

import numpy as np
import pytest
from support import build_study_plan, require_programs, write_study

import censorsim
from censorsim.execution.task_runner import FITTING_STREAM


def run_first_replicate(directory, target):
    """Return replicate 1's estimates, and the seed sequence that it must have used."""
    path = write_study(directory, estimators=[target], replicates=1)
    censorsim.run(path, directory / "out", jobs=1)
    parent = np.random.SeedSequence((build_study_plan(path).scenarios[0].stream, FITTING_STREAM))
    sequence = np.random.SeedSequence([*parent.generate_state(4).tolist(), 1])
    return censorsim.load(directory / "out").estimate.tolist(), sequence


def test_python_plugin_generators_follow_seed_sequence(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def fit(data, rng): return {'coef': [*rng.random(2), np.random.random()]}\n"
    )
    estimates, sequence = run_first_replicate(tmp_path, "mine.py:fit")
    rng = np.random.default_rng(sequence)
    global_draw = np.random.RandomState(rng.bit_generator.random_raw() >> 32).random()
    assert estimates == [*rng.random(2), global_draw]


def test_r_plugin_generator_follows_seed_sequence(tmp_path):
    require_programs("Rscript")
    (tmp_path / "mine.R").write_text("fit <- function(data) list(coef = runif(3))\n")
    estimates, sequence = run_first_replicate(tmp_path, "mine.R:fit")
    script = f"set.seed({sequence.generate_state(1)[0] % (2**31 - 1)}); cat(runif(3))"
    output = subprocess.check_output(["Rscript", "-e", script], text=True)
    assert estimates == pytest.approx([*map(float, output.split())], rel=1e-6)
