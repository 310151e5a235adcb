"""The manual's examples run, and what it lists is what the code has."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, require_programs, run_cli

from censorsim.cli import commands
from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimator import USES, EstimatorEntry
from censorsim.components.measures import MEASURES
from censorsim.config import schema
from censorsim.expressions import vocabulary

PAGES = {
    path.name: path.read_text()
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
}
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", sorted(n for n, text in PAGES.items() if BLOCK.search(text)))
def test_examples_in_empty_directory_succeed(page, tmp_path):
    """A block that starts with a file's name is saved. Any other is run."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for kind, text in BLOCK.findall(PAGES[page]):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            (tmp_path / named[1]).write_text(text)
            continue
        command = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[kind]
        options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
        result = subprocess.run([*command, text], capture_output=True, **options)
        assert result.returncode == 0, text + result.stderr


def test_reference_pages_list_every_name():
    keys = [*schema.Config.model_fields, *schema.Censoring.model_fields]
    expected = {
        "tables.md": [*schema.TableConfig.model_fields, *schema.FigureConfig.model_fields],
        "config.md": [*keys, *vocabulary.DRAWS, *vocabulary.FUNCTIONS],
        "estimators.md": [*EstimatorEntry.model_fields, *CORRECTIONS, *USES],
        "measures.md": MEASURES,
    }
    for page, names in expected.items():
        code = " ".join(re.findall("`([^`\n]+)`", PAGES[page]))
        assert not set(names) - set(re.findall(r"\w+", code)), page


def test_links_have_targets():
    for page, text in PAGES.items():
        directory = ROOT if (ROOT / page).exists() else ROOT / "docs"
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            assert (directory / file).exists(), (page, file)
            headings = re.findall("^#+ (.*)", PAGES.get(Path(file).name or page, ""), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in ["", *slugs], (page, anchor)


@pytest.mark.parametrize("table", [0, 1], ids=["built-in", "own estimators"])
def test_readme_table_equals_study_output(tmp_path, table):
    """Words must match, and numbers to one unit of their last digit."""
    readme = PAGES["README.md"]
    files = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", readme, re.DOTALL))
    if table:
        require_programs("Rscript")
        estimators_line = re.search(r"```yml\n(.*?)```", readme, re.DOTALL)[1]
        files["slope.yaml"] = re.sub("estimators: .*\n", estimators_line, files["slope.yaml"])
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    printed = run_cli("run", "slope.yaml", cwd=tmp_path).stdout
    shown = re.findall(r"```text\n(.*?)```", readme, re.DOTALL)[table]
    printed = printed[printed.index(shown.splitlines()[0]) :][: len(shown)]
    number = re.compile(r"-?\d+\.\d+")
    assert number.search(shown)
    assert number.sub("#", printed).split() == number.sub("#", shown).split()
    for actual, documented in zip(number.findall(printed), number.findall(shown), strict=True):
        assert abs(float(actual) - float(documented)) < 1.5 * 10 ** -len(documented.split(".")[1])


@pytest.mark.parametrize("command", ["", *commands.commands])
def test_help_contains_example(command):
    assert re.search(f"Example:\n +censorsim {command}", run_cli(*command.split(), "--help").stdout)


def test_site_builds_with_api_reference_and_search(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-q", "-c", "docs", ".", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "retry_failed" in (tmp_path / "docs/api.html").read_text()
    assert "gehan" in (tmp_path / "searchindex.js").read_text()
