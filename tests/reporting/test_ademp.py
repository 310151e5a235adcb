"""The ADEMP table of a report."""

import json

import pytest
from support import run_cli, run_study

from censorsim.metrics.results import open_results
from censorsim.reporting.methods_text.results import build_ademp_table, build_methods_paragraph


def test_ademp_table_partitions_sentences_of_methods_paragraph(tmp_path):
    run_study(tmp_path, aims="To compare two corrections.", test_rows=10)
    table = build_ademp_table(results := open_results(tmp_path / "out"))
    assert table.pop("Aims") == "To compare two corrections."
    assert table["Data-generating mechanism"].startswith("Data followed y = 1 + 2·x1")
    assert table["Estimands"].startswith("We estimated the intercept")
    assert table["Methods"].startswith("Two estimators fitted")
    assert "10 fresh rows" in table["Performance measures"]
    paragraph = build_methods_paragraph(results)
    assert sorted(" ".join(table.values()).split()) == sorted(paragraph.split())


def test_ademp_table_older_manifest_combines_data_and_methods(tmp_path):
    run_study(tmp_path)
    path = tmp_path / "out" / "study.json"
    manifest = json.loads(path.read_text())
    del manifest["aims"], manifest["methods_by_part"]
    path.write_text(json.dumps(manifest))
    table = build_ademp_table(open_results(tmp_path / "out"))
    assert table["Data-generating mechanism and methods"] == " ".join(manifest["methods"])
    assert table["Aims"] == "The study file has no `aims`."


@pytest.mark.slow
def test_report_aims_with_markup_are_escaped(tmp_path):
    figure = {"kind": "lollipop", "measure": "variance_ratio"}
    run_study(tmp_path, aims="Is <b>wls</b> & {{ 1 + 1 }} better?", figures=[figure])
    run_cli("report", tmp_path / "out", "--jobs", 1)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<td>Is &lt;b&gt;wls&lt;/b&gt; &amp; {{ 1 + 1 }} better?</td>" in page
