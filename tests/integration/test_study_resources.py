"""Rejecting a study takes bounded time and memory, and imports no numerical library."""

import json
import re
import subprocess
import sys

import pytest
from support import write_study

VALID_STUDY = """\
replicates: 1000
n: 50
t: uniform(0, 6)
f: t**2
error: normal(0, 1)
estimators: [ss]
"""
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1}, ' * 9}]\n" for k in range(1, 15))
OVERSIZED = {
    "n": VALID_STUDY.replace("n: 50", "n: 1e12"),
    "exponent": VALID_STUDY.replace("n: 50", "n: 1e999999999999999999999"),
    "replicates": VALID_STUDY.replace("1000", "1e15"),
    "power": VALID_STUDY.replace("t**2", "9**9**9"),
    "scenarios": VALID_STUDY
    + "factors:\n"
    + "".join(f"  a{k}: {list(range(100))}\n" for k in range(3)),
    "aliases": ALIASES,
    "cycle": "a: &a [*a]",
    "merge cycle": "a: &a {<<: *a}",
    "nesting": "a: " + "[" * 400_000,
    "block nesting": "- " * 400_000,
    "values": "a: [" + "1," * 400_000 + "]",
    "size": "#" * 2_000_000,
    "length": VALID_STUDY.replace("t**2", "t + " * 10_000 + "t"),
    "depth": VALID_STUDY.replace("t**2", "(" * 2000 + "t" + ")" * 2000),
    "signs": VALID_STUDY.replace("t**2", "-" * 4000 + "t"),
}
# Runs each study with at most 10 CPU seconds of its own, in 400 MB of address space.
LIMITED_RUNNER = """\
import json, math, resource, sys, time
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
from click.testing import CliRunner
from censorsim.cli import commands
results = {}
for name in sys.argv[1:]:
    hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CPU, (math.floor(time.process_time()) + 10, hard_limit))
    result = CliRunner().invoke(commands, ["run", f"{name}.yaml"], catch_exceptions=False)
    results[name] = result.exit_code, result.stderr
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def oversized_results(tmp_path_factory):
    """The exit status and stderr of `run` for each oversized study, by name."""
    directory = tmp_path_factory.mktemp("oversized")
    for name, text in OVERSIZED.items():
        (directory / f"{name}.yaml").write_text(text)
    command = [sys.executable, "-c", LIMITED_RUNNER, *OVERSIZED]
    process = subprocess.run(command, capture_output=True, text=True, cwd=directory, timeout=400)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("name", OVERSIZED)
def test_run_oversized_study_reports_limit_within_resource_limits(oversized_results, name):
    status, stderr = oversized_results[name]
    assert status == 2
    assert "limit of" in stderr and "Traceback" not in stderr


@pytest.mark.parametrize(
    "args", [["--help"], ["run", "--help"], ["run", "bad.yaml"], ["plan", "bad.yaml"], ["init"]]
)
def test_cli_help_or_invalid_study_imports_no_numerical_library(tmp_path, args):
    write_study(tmp_path, "bad", estimators=["wsl", {"use": "wls", "name": "valid"}])
    command = [sys.executable, "-X", "importtime", "-m", "censorsim", *args]
    imports = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr
    assert "censorsim.cli" in imports
    assert not re.search(r"\| +(numpy|scipy|numba|pandas|pyarrow|matplotlib)", imports)
