"""A large study's tables are reused only while its results and its output files are unchanged."""

from unittest.mock import patch

import pytest
from support import run_study

from censorsim.metrics.results import open_results
from censorsim.reporting import output, table_reuse
from censorsim.storage.outputs import ForeignFileError


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The results of a study whose tables count as large."""
    monkeypatch.setattr(table_reuse, "MIN_SUMMARY_ROWS", 0)
    run_study(tmp_path, estimators=["wls", "sdt"])
    return tmp_path / "out"


def rewrite_tables(directory, results=None):
    """Call `write_tables`, and return its text and whether it built the tables."""
    with patch.object(output, "build_study_tables", wraps=output.build_study_tables) as build:
        return output.write_tables(directory, results or open_results(directory)), build.called


def test_write_tables_unchanged_results_reuses_text(directory):
    text, is_built = rewrite_tables(directory)
    assert not is_built
    (directory / table_reuse.RECORD_NAME).write_text("[")
    assert rewrite_tables(directory) == (text, True)


@pytest.mark.parametrize("name", ["summary.csv", "tables.md", "tables.tex", "outputs.json"])
def test_write_tables_deleted_file_is_restored(directory, name):
    expected = (directory / name).read_bytes()
    (directory / name).unlink()
    rewrite_tables(directory)
    assert (directory / name).read_bytes() == expected


def test_write_tables_edited_file_raises(directory):
    (directory / "tables.md").write_text("edited")
    with pytest.raises(ForeignFileError, match="has been edited"):
        rewrite_tables(directory)


def test_write_tables_changed_title_warning_or_source_rebuilds(directory, monkeypatch):
    run_study(directory.parent, estimators=["wls", "sdt"], title="Renamed")
    assert (directory / "tables.md").read_text().startswith("# Renamed")
    results = open_results(directory)
    results.summary.warnings[0, 0]["singular"] += 1
    assert "singular" in rewrite_tables(directory, results)[0]
    monkeypatch.setattr(table_reuse, "SOURCE_DIGEST", "edited")
    assert rewrite_tables(directory, results)[1]
