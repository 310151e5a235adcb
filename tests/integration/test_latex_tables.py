"""The division of tables into LaTeX floats, and their compilation within an article's margins."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st
from support import CONFIGS, compile_latex, run_cli, run_study

from censorsim.reporting.tables.grid import Entry, Table
from censorsim.reporting.writers.latex import format_latex
from censorsim.reporting.writers.latex_floats import split_into_floats


def make_table(row_count, group_count, group_size, entry):
    """Return a table of `entry` with `group_count` column groups of `group_size` columns each."""
    rows = [(f"law {i // 10}", f"{i // 5}", f"Method {i}") for i in range(row_count)]
    columns = [(f"n = {group}", f"m{i}") for group in range(group_count) for i in range(group_size)]
    body = [[entry] * len(columns)] * row_count
    return Table("Title", ("a", "b", "c"), rows, columns, body, ["Some words. " * 40])


def test_latex_aft_table_is_one_float_with_labels(tmp_path):
    options = ["--replicates", 40, "--out", tmp_path / "out", "--jobs", 1]
    run_cli("run", CONFIGS / "aft.yaml", *options)
    source = (tmp_path / "out/tables.tex").read_text()
    assert source.count(r"\begin{table}") == 2 and "continued" not in source
    assert r"{$\beta_1$}" in source and r"\label{tab:slope}" in source
    first_table = compile_latex(tmp_path / "out/tables.tex", tmp_path).split("Table 2")[0]
    assert len(re.findall(r"Gehan( +−?\d\.\d{3}){8}\n", first_table)) == 6
    assert "Largest Monte Carlo SEs" in first_table and "emp_se" not in first_table


def test_latex_typical_table_is_one_float_with_term_in_caption(tmp_path):
    layout = {
        "title": "Mine",
        "measures": ["bias", "emp_se", "mean_se", "coverage"],
        "terms": "x1",
        "rows": "estimator",
        "columns": ["n", "measure"],
    }
    design = {"n": [30, 60], "censoring": {"level": [0.1, 0.4]}, "replicates": 200}
    run_study(tmp_path, estimators=["bj", "wls", "tobit"], tables=[layout], **design)
    assert (tmp_path / "out/tables.tex").read_text().count(r"\begin{table}") == 1
    assert "Mine: x1" in compile_latex(tmp_path / "out/tables.tex", tmp_path)


def test_latex_every_table_shape_stays_within_margins(tmp_path):
    entries = Entry("-0.123"), Entry("-0.123", "(0.004)", bold=True), Entry("12.34", "(0.05) [3]")
    shapes = [(rows, groups) for rows in (3, 18, 33, 48, 70) for groups in (1, 2, 3, 4)]
    tables = [make_table(*shape, 4, entry) for shape in shapes for entry in entries]
    for option in ("folded", "stacked", "sideways"):
        assert any(getattr(split_into_floats(table)[0], option) for table in tables)
    (tmp_path / "tables.tex").write_text(format_latex(tables))
    compile_latex(tmp_path / "tables.tex", tmp_path)


@settings(max_examples=30)
@given(st.integers(1, 90), st.integers(1, 6), st.integers(1, 6))
def test_split_into_floats_preserves_entries_and_column_groups(row_count, group_count, group_size):
    table = make_table(row_count, group_count, group_size, Entry("-0.123", "(0.004)"))
    _, parts = split_into_floats(table)
    assert all(span == group_size for part in parts for _, span in part.get_header_spans(0))
    values = [entry.value for part in parts for row in part.body for entry in row]
    assert values.count("-0.123") == row_count * group_count * group_size


def test_labels_with_markup_are_escaped_and_reuse_fits(tmp_path, capsys):
    run_study(tmp_path, estimators=["bj"])
    labels = {"bj": r"<b>\input{x}", "x1": {"text": "$a_b", "latex": r"$\gamma$"}, "bias": "B|%"}
    summary = run_study(tmp_path, estimators=["bj"], labels=labels)
    assert "; 0 to compute" in capsys.readouterr().err and set(summary.estimator) == {"bj"}
    markdown = (tmp_path / "out/tables.md").read_text()
    assert r"&lt;b&gt;\\input{x}" in markdown and r"\$a_b" in markdown
    text = compile_latex(tmp_path / "out/tables.tex", tmp_path)
    assert r"<b>\input{x}" in text and "B|%" in text and "γ" in text
