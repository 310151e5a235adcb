"""Tables, notes and the methods text describe what the study did."""

import re

import pytest
from support import run_study

from censorsim.metrics.results import open_results
from censorsim.reporting.methods_text.results import build_methods_paragraph
from censorsim.reporting.output import write_tables

PLUGINS = """\
import numpy as np

def median(data, rng):
    return {"coef": {"middle": np.median(data.z)}}

def reject(data, rng):
    return {"p": {"x1": rng.random()}}
"""
SCENARIOS = [
    {"name": "A", "n": 200, "censoring": "50%", "sigma": 2},
    {"name": "B", "n": 50, "censoring": "25%", "sigma": 1},
    {"name": "C", "n": 100, "censoring": "25%", "sigma": 1},
    {"name": "D", "n": 50, "censoring": "10%", "sigma": 3},
]
CHOSEN_SCENARIOS = {
    "n": None,
    "censoring": None,
    "scenarios": SCENARIOS,
    "error": "normal(0, sigma)",
}


@pytest.fixture(autouse=True)
def write_plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)


def read_tables(directory):
    return (directory / "out/tables.md").read_text()


def parse_first_table(markdown):
    lines = [line for line in markdown.split("## ")[1].splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return header, rows


def test_methods_single_estimand_names_it_with_true_value(tmp_path):
    estimands = {"middle": "1 / 2", "unused": 3}
    run_study(tmp_path, estimators=["mine.py:median"], estimands=estimands)
    text = build_methods_paragraph(open_results(tmp_path / "out"))
    assert "We estimated middle. The true value of middle was 0.5. We report" in text
    assert "unused" not in text and "true_mse" not in text


def test_methods_test_only_estimator_reports_no_estimates(tmp_path):
    run_study(tmp_path, estimators=["mine.py:reject"])
    text = build_methods_paragraph(open_results(tmp_path / "out"))
    assert "We tested the coefficient of x1." in text and "We estimated" not in text
    assert parse_first_table(read_tables(tmp_path))[0][-1] == "power"


def test_tables_test_only_estimator_has_no_zero_counts(tmp_path):
    tables = [{"measures": ["bias", "power"], "terms": "x1"}]
    run_study(
        tmp_path, estimators=["wls", {"name": "test", "use": "mine.py:reject"}], tables=tables
    )
    assert parse_first_table(read_tables(tmp_path))[1][1][-2] == "–"
    assert "K=0" not in read_tables(tmp_path) and "test has no bias" in read_tables(tmp_path)


def test_convergence_note_describes_each_estimator(tmp_path):
    run_study(tmp_path, estimators=[{"use": use, "iterations": 2} for use in ("tobit", "bj")])
    notes = dict(re.findall(r"(\w+): \d+ fits did not converge; (.*)\.", read_tables(tmp_path)))
    assert notes == {
        "tobit": "the values at the last iteration are kept",
        "bj": "the last iterations are averaged",
    }


def test_default_table_named_scenarios_has_every_scenario_and_no_blank_cell(tmp_path):
    run_study(tmp_path, **CHOSEN_SCENARIOS)
    header, rows = parse_first_table(read_tables(tmp_path))
    assert header == ["term", "scenario", "estimator", "bias", "SD", "mean SE", "coverage"]
    assert len(rows) == 3 * 4 * 2 and all(cell for row in rows for cell in row[2:])
    terminal_text = write_tables(tmp_path / "out", open_results(tmp_path / "out"))
    assert re.findall(r"(?m)^\w* +([A-D]) +wls", terminal_text)[:12] == list("ABCD") * 3
    note = r"Scenario B: n = 50, censoring = 25% \(2\d\.\d% achieved\), sigma = 1\."
    assert re.search(note, " ".join(terminal_text.split()))


def test_table_named_scenarios_sorts_sample_sizes(tmp_path):
    tables = [{"measures": "bias", "terms": "x1", "rows": ["n", "scenario"], "estimators": "wls"}]
    run_study(tmp_path, **CHOSEN_SCENARIOS, tables=tables)
    rows = parse_first_table(read_tables(tmp_path))[1]
    assert [row[:2] for row in rows] == [["50", "B"], ["", "D"], ["100", "C"], ["200", "A"]]


@pytest.mark.parametrize("layout", [{}, {"columns": ["censoring", "measure"]}])
def test_table_censoring_without_level_shows_only_proportion(tmp_path, layout):
    run_study(tmp_path, censoring={"time": "normal(2, 2)"}, tables=[{"measures": "bias"} | layout])
    header, rows = parse_first_table(read_tables(tmp_path))
    assert "by time" not in read_tables(tmp_path) and "censoring" not in header
    assert "censored" in " ".join(header) and re.search(r"\d\d\.\d%", " ".join(header + rows[0]))
