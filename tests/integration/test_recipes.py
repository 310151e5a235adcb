"""The recipes of docs/architecture.md, applied to a copy of the package."""

import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support import ROOT, SMOOTH, run_cli_process, write_study

# The first line of a block names a file, and the registry that the block goes into, if any.
STEP_PATTERN = re.compile(r"^```py\n# (\S+?)(?:, in (\w+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEPS = STEP_PATTERN.findall((ROOT / "docs/architecture.md").read_text())
CONTRACT_CASES = (
    "capped-linear",
    "stute-constant",
    "tobit-cubic",
    "buckley_james-cubic",
    "type_two",
)


def apply_recipes(directory, transform=lambda code: code):
    """Copy the package into `directory`, apply the recipes, and return the subprocess options.

    `transform` is applied to the code of each step that is not a registry entry.
    """
    package = directory / "censorsim"
    shutil.copytree(
        ROOT / "censorsim", package, ignore=shutil.ignore_patterns("__pycache__", "kernels")
    )
    # numba's cache depends on the source's path, so copied kernels would be compiled again.
    (package / "kernels").mkdir()
    (package / "kernels/__init__.py").write_text(f"__path__ = {[str(ROOT / 'censorsim/kernels')]}")
    for name, registry, code in STEPS:
        path = package / name
        text = path.read_text() if path.exists() else ""
        if registry:
            opening = re.search(f"(?m)^{registry}\\b.*= {{\n", text)
            assert opening, f"{name} has no registry {registry}"
            path.write_text(text[: opening.end()] + code + text[opening.end() :])
        else:
            path.write_text(f"{text}\n\n{transform(code)}")
    return {"cwd": directory, "env": os.environ | {"PYTHONPATH": str(directory)}}


def replace_bodies_with_raise(code):
    return re.sub(r"(?m)^(def .*\n)", r"\1    raise NotImplementedError\n", code)


def test_recipes_in_study_reach_summary_and_export(tmp_path):
    options = apply_recipes(tmp_path)
    estimators = [
        {"correction": "capped", "model": "constant"},
        {"name": "cubic", "correction": "tobit", "model": "cubic"},
        "bj",
    ]
    design = SMOOTH | {
        "f": "t * (t - 3) * (t - 6) / 4",
        "n": 200,
        "censoring": {"level": 0.25, "mechanism": "type_two"},
    }
    tables = [{"measures": "mean_abs_error"}]
    config = write_study(tmp_path, estimators=estimators, tables=tables, **design)
    result = run_cli_process("run", config, "--out", "out", "--jobs", 1, **options)
    assert "mean_abs_error" in result.stdout
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    values = summary.groupby("measure").value.first()
    run_cli_process("export", "out", "--to", "fits.csv", **options)
    assert values["censored"] == 0.25
    assert values["constant"] == pytest.approx(pd.read_csv(tmp_path / "fits.csv").constant.mean())
    # The cubic is the true model. Without censoring its MSE would be 6 coefficients/200 rows.
    assert summary.query("estimator == 'cubic' and measure == 'true_mse'").value.item() < 0.1


@pytest.mark.parametrize("is_broken", [False, True])
def test_contract_new_records_pass_unless_broken(tmp_path, is_broken):
    options = (
        apply_recipes(tmp_path, replace_bodies_with_raise) if is_broken else apply_recipes(tmp_path)
    )
    command = [sys.executable, "-m", "pytest", ROOT / "tests/estimators/test_contract.py"]
    command += ["-k", " or ".join(CONTRACT_CASES), "-rA", "--tb=line", "-p", "no:cacheprovider"]
    output = subprocess.run(command, capture_output=True, text=True, **options).stdout
    for name in CONTRACT_CASES:
        assert re.search(f"(?m)^{'FAILED' if is_broken else 'PASSED'} .*{name}", output), output
    assert is_broken or "FAILED" not in output, output
