"""Helpers for writing studies and running the real command."""

import contextlib
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import censorsim
from censorsim import kernels
from censorsim.cli import commands
from censorsim.components.estimands import EstimandDefinition
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.config.loader import read_study
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import estimate
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.plan import make_plan

ROOT = Path(__file__).parent.parent
CONFIGS, DATA = ROOT / "configs", ROOT / "tests" / "data"
COMMAND = [sys.executable, "-m", "censorsim"]

LINEAR = {
    "seed": 5,
    "replicates": 30,
    "n": 40,
    "covariates": {"x1": "normal(0, 1)", "x2": "uniform(0, 1)"},
    "beta": {"intercept": 1, "x1": 2, "x2": -1},
    "error": "normal(0, 1)",
    "censoring": {"level": 0.3},
    "estimators": ["wls", "sdt"],
}
SMOOTH = {"t": "uniform(0, 6)", "f": "2 * sin(t)", "beta": {"x1": 2, "x2": -1}}


def write_study(directory, name="study", **changes):
    """LINEAR with some keys replaced, or dropped where the value is None."""
    path = Path(directory) / f"{name}.yaml"
    content = {key: value for key, value in (LINEAR | changes).items() if value is not None}
    path.write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    return path


def write_shipped_study(directory, name, **changes):
    content = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    if "published" in content:
        content["published"] = str(CONFIGS / content["published"])
    return write_study(directory, name, **(dict.fromkeys(LINEAR) | content | changes))


def run_study(directory, out="out", **changes):
    """Run a study in this process, and return its summary."""
    return censorsim.run(write_study(directory, **changes), Path(directory) / out, jobs=1)


def run_cli(*args, status=0, cwd="."):
    """Run the command in this process, check its exit status, and return `stdout` and `stderr`."""
    with contextlib.chdir(cwd):
        result = CliRunner().invoke(
            commands, [*map(str, args)], prog_name="censorsim", catch_exceptions=False
        )
    assert result.exit_code == status, result.output
    return result


def run_cli_process(*args, status=0, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=400, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert status != 2 or "Traceback" not in result.stderr, result.stderr
    return result


def start_cli_process(*args):
    command = [*COMMAND, *map(str, args)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.05)


def assert_same_fits(a, b):
    """Bit for bit, in the fits and in the summary."""
    pd.testing.assert_frame_equal(censorsim.load(a), censorsim.load(b), check_exact=True)
    assert (Path(a) / "summary.csv").read_bytes() == (Path(b) / "summary.csv").read_bytes()


def require_programs(*programs, latex=()):
    """Skip without these programs and packages, except in CI, where every test must run."""
    path = os.environ["PATH"] + ":/usr/sbin"
    missing = [program for program in programs if not shutil.which(program, path=path)]
    for package in () if missing else latex:
        if subprocess.run(["kpsewhich", f"{package}.sty"], capture_output=True).returncode:
            missing.append(f"{package}.sty")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {missing}")


def draw_sample(seed=0, count=1, n=60, smooth=True, limit=3.0):
    """A batch of censored data sets with two covariates."""
    rng = np.random.default_rng(seed)
    x = np.concatenate([np.ones((count, 1, n)), rng.normal(size=(count, 2, n))], axis=1)
    t = rng.uniform(0, 6, (count, n))
    y = 1 + x[:, 1] - 0.5 * x[:, 2] + smooth * 2 * np.sin(t) + rng.normal(size=(count, n))
    c = rng.normal(limit, 3, (count, n))
    arrays = x, t if smooth else None, Response(np.minimum(y, c), y <= c), y
    return Sample(("intercept", "a", "b"), *arrays)


def build_context(data, points=(), supervisor=None):
    """Predictions are keyed by their index among the points."""
    return Context(np.arange(1, len(data.z) + 1), (1,), dict(enumerate(points)), supervisor)


def get_predicted_values(prediction):
    """The predicted mean, or else the risk score."""
    return prediction.risk if prediction.mean is None else prediction.mean


def build_fitter(data, weights, **settings):
    estimator = Estimator.from_keys({"correction": "none"} | settings)
    return estimator.model.load()(estimator, data, weights, build_context(data))


def build_study_plan(path):
    with WorkerPool(1) as workers:
        return make_plan(read_study(path), Path(path).parent, workers)


def fit_sample(data, points=(), **settings):
    result, failures = estimate(Estimator.from_keys(settings), data, build_context(data, points))
    assert not failures, failures
    return result


MIXED_PLUGIN = """\
import os, time
import numpy as np

def fit(data, rng):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    if rng.random() < 0.1:
        raise ValueError("unlucky")
    return {"coef": np.linalg.lstsq(data.x, data.z)[0] + np.random.normal()}
"""


def write_mixed_study(directory, **changes):
    """Every kind of estimator, with failures, over several blocks of replicates."""
    (Path(directory) / "mine.py").write_text(MIXED_PLUGIN)
    network = {"use": "ffnn", "units": 2, "replicates": 5}
    estimators = ["wls", "bj_ss", network, {"name": "mine", "use": "mine.py:fit"}]
    design = {"n": [30, 3000], "replicates": 25, "test_rows": 9, "estimators": estimators}
    return write_study(directory, **(SMOOTH | design | changes))


def compile_latex(tables, directory):
    """The text of tables.tex in an article, whose margins it must keep."""
    require_programs("pdflatex", "pdftotext", "kpsewhich", latex=["lmodern", "booktabs"])
    shutil.copy(tables, directory / "input.tex")
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern}"
    preamble += tables.read_text().splitlines()[0].removeprefix("% Needs ")
    (directory / "paper.tex").write_text(preamble + r"\begin{document}\input{input}\end{document}")
    for _ in range(2):
        command = ["pdflatex", "-halt-on-error", "paper"]
        log = subprocess.run(command, cwd=directory, capture_output=True, stdin=subprocess.DEVNULL)
    assert log.returncode == 0, log.stdout
    assert not re.search(rb"Overfull|too large", log.stdout), log.stdout
    command = ["pdftotext", "-layout", directory / "paper.pdf", "-"]
    return subprocess.run(command, capture_output=True, text=True).stdout


OLS_BODY = 'return {"coef": np.linalg.lstsq(data.x, data.z)[0]}'
PLUGIN_ENTRY = {"name": "mine", "use": "mine.py:fit"}


def write_plugin(directory, body, top="import os, time\nimport numpy as np"):
    (directory / "mine.py").write_text(
        f"{top}\n\ndef fit(data, rng, **options):\n{textwrap.indent(body, '    ')}\n"
    )


def load_failures(directory):
    return (
        censorsim.load(directory / "out")
        .query("term == 'x1'")
        .set_index("replicate")
        .failure.dropna()
    )


def build_tiny_response(y, end, kind):
    """Return a response of `kind` for the values `y`, which lie between 0 and 1."""
    z, event = np.minimum(y, end), y < end
    if kind == ResponseKind.LEFT_CENSORED:
        return Response(np.maximum(y, 1 - end), y > 1 - end, kind)
    if kind == ResponseKind.INTERVAL_CENSORED:
        return Response.from_bounds(z - 0.1, np.where(event, z, np.inf), is_log=False)
    arrays = {"entry": z / 2, "cluster": np.arange(y.size)[None] // 2, "weights": 1.0 + event}
    return Response(z, event, **arrays).keep_kinds(frozenset({kind}))


def fit_tiny_sample(estimator, row_count=16, end=0.8, kind=ResponseKind.RIGHT_CENSORED):
    """Fit a few rows, two of them tied, so that each kernel of `estimator` is called."""
    x, t, z = np.random.default_rng(0).random((3, 1, row_count))
    z[0, 0] = z[0, 1]
    if not estimator.model.is_regression:
        x, estimands = x.round(), {"mean": EstimandDefinition(rmst="0.5")}
        estimator = estimator.bind_study(estimands, 0.95).bind_estimand_times({"mean": 0.5})
    data = Sample(("x",), x[:, None], t, build_tiny_response(z, end, kind), z)
    estimator = estimator.replace_keys(hidden=[1], epochs=1, iterations=2)
    estimate(estimator, data, Context(np.array([1]), prediction_points={"test": data.points}))


def list_jitted_functions():
    """Return every function that numba compiles, once each."""
    modules = (
        importlib.import_module(f"{kernels.__name__}.{module.name}")
        for module in pkgutil.iter_modules(kernels.__path__)
    )
    members = (member for module in modules for member in vars(module).values())
    return list(dict.fromkeys(member for member in members if hasattr(member, "py_func")))
