"""The `report` command's files, opened in a browser, LaTeX, Markdown and pandas."""

import html
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from support import (
    compile_latex,
    require_programs,
    run_cli,
    run_study,
    write_mixed_study,
)

NAMES = ["<i>a_b&50%</i>", "a|b", "=1+1", "$x^{$ \\bad #~", "[λ] *ğ* 中"]
FIGURES = {
    *("lollipop_mse", "lollipop_bias", "nested_loop", "coefficients_1", "coefficients_2", "zip"),
    *("residual_variances", "curves", "predictions", "search"),
}


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """A report with markup in its names, written after the study and its plug-in are deleted."""
    study_directory = tmp_path_factory.mktemp("study")
    output_directory = tmp_path_factory.mktemp("out")
    entries = [{"use": use} for use in ("wls", "ss", "mine.py:fit", "ffnn", "bj")]
    entries[3]["units"] = 2
    study = write_mixed_study(
        study_directory,
        title="<script>alert(1)</script>",
        estimators=[entry | {"name": name} for entry, name in zip(entries, NAMES, strict=True)],
        replicates=6,
        n=[30, 60],
        censoring={"level": [0.1, 0.4]},
        factors={"k": ["<b>", "=a_b", "c"]},
    )
    run_cli("run", study, "--out", output_directory, "--jobs", 1)
    shutil.rmtree(study_directory)
    run_cli("report", output_directory)
    return output_directory


def test_report_default_figures_writes_every_applicable_kind(report_directory):
    file_names = {path.name for path in (report_directory / "figures").iterdir()}
    assert file_names == {f"{name}.{kind}" for name in FIGURES for kind in ("pdf", "png")}


def test_report_simpler_study_removes_inapplicable_figures(report_directory, tmp_path):
    shutil.copytree(report_directory, tmp_path / "out")
    run_study(tmp_path, estimators=[{"use": "wls", "se": "none"}])
    run_cli("report", tmp_path / "out")
    file_names = {path.stem for path in (tmp_path / "out/figures").iterdir()}
    assert file_names == {
        "lollipop_bias",
        "residual_variances",
        "predictions",
        *(f"coefficients_{k}" for k in (1, 2, 3)),
    }


def test_html_in_chromium_shows_names_as_text(report_directory, tmp_path):
    require_programs("chromium")
    switches = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    switches += "disable-component-update disable-sync"
    flags = [f"--{flag}" for flag in switches.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        (report_directory / "report.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert page.count('src="data:image/png') == page.count("src=") == len(FIGURES)
    assert not re.search(r"<i>|<script|https?:", re.sub(r'(src|alt)="[^"]*"', "", page))
    for name in NAMES:
        assert f"<th>{html.escape(name, quote=False)}</th>" in page
    for part in ("Data followed y =", "ValueError: unlucky", "numpy"):
        assert part in page


def test_latex_markup_in_names_compiles_as_text(report_directory, tmp_path):
    text = compile_latex(report_directory / "tables.tex", tmp_path)
    for name in NAMES[:3]:
        assert name in text


def test_markdown_and_csv_markup_in_names_is_escaped(report_directory, tmp_path):
    page = (
        MarkdownIt("commonmark")
        .enable("table")
        .render((report_directory / "tables.md").read_text())
    )
    assert not re.search("<i>|<b>|<em>|<script", page)
    for name in NAMES:
        assert f"<td>{html.escape(name, quote=False)}</td>" in page
    run_cli("export", report_directory, "--to", tmp_path / "fits.csv")
    for path in (report_directory / "summary.csv", tmp_path / "fits.csv"):
        table = pd.read_csv(path)
        assert set(table.estimator) == {*NAMES} - {"=1+1"} | {"'=1+1"}
        assert "'=a_b" in set(table.k)
