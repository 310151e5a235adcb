"""Results that earlier versions stored still open, with the same values."""

import json
import shutil

import pandas as pd
import pytest
from support import DATA, run_cli, run_study

import censorsim
from censorsim.config.loader import load_stored_study
from censorsim.storage.directory import read_manifest, serialize_manifest
from censorsim.storage.manifest import PrecisionRecord


def read_changed_format_1(directory, **keys):
    """Read the manifest of tests/data/format1, with some of its study's keys replaced."""
    content = json.loads((DATA / "format1/study.json").read_text())
    content["config"] |= keys
    content["estimator_keys"] = [entry["name"] for entry in content["config"]["estimators"]]
    (directory / "study.json").write_text(json.dumps(content))
    return read_manifest(directory)


@pytest.mark.slow
@pytest.mark.usefixtures("skip_rasterization")
@pytest.mark.parametrize("name", ["format1", "format1_centred"])
def test_report_format_1_gives_stored_values(tmp_path, name):
    directory = shutil.copytree(DATA / name, tmp_path / "old")
    run_cli("report", directory)
    actual, expected = (pd.read_csv(path / "summary.csv") for path in (directory, DATA / name))
    actual = actual[actual.measure.isin(expected.measure)].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        actual.drop(columns="mcse"), expected.drop(columns="mcse"), rtol=1e-9
    )
    # Format 1 had no small-sample adjustment in the Monte Carlo SEs of SDs and proportions.
    is_same = ~expected.measure.str.contains("emp_se|coverage|power|converged")
    pd.testing.assert_series_equal(actual.mcse[is_same], expected.mcse[is_same], rtol=1e-9)
    exported = pd.read_parquet(DATA / f"{name}_export.parquet")
    pd.testing.assert_frame_equal(censorsim.load(directory)[list(exported)], exported)
    assert (directory / "figures/predictions.png").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("skip_rasterization")
def test_report_format_2_gives_stored_values(tmp_path):
    directory = shutil.copytree(DATA / "format2", tmp_path / "old")
    exported = pd.read_parquet(DATA / "format2_export.parquet")
    pd.testing.assert_frame_equal(censorsim.load(directory), exported)
    run_cli("report", directory)
    actual, expected = (pd.read_csv(path / "summary.csv") for path in (directory, DATA / "format2"))
    actual = actual[actual.measure != "variance_ratio"].reset_index(drop=True)  # New in 0.3.0.
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


def test_serialize_manifest_table_keys_keep_format_2_order(tmp_path):
    manifest = read_changed_format_1(tmp_path, tables=[{"title": "T", "measures": ["bias"]}])
    expected = "measures title rows columns estimators terms label digits mcse printed"
    assert list(serialize_manifest(manifest)["tables"][0]) == expected.split()


def test_compact_format_1_files_preserves_every_fit(tmp_path):
    directory = shutil.copytree(DATA / "format1", tmp_path / "out")
    (old_path,) = (directory / "fits").iterdir()
    shutil.copy(old_path, old_path.with_stem("f" * 32))  # A duplicate triggers compaction.
    run_study(tmp_path)
    assert not old_path.exists()
    shutil.copy(DATA / "format1/study.json", directory)
    exported = pd.read_parquet(DATA / "format1_export.parquet")
    pd.testing.assert_frame_equal(censorsim.load(directory)[list(exported)], exported)


def test_format_1_implicit_defaults_are_stated_for_replay():
    manifest = read_manifest(DATA / "format1_centred")
    assert manifest.config["error"] == "centred(s * log(exponential(1)))"
    assert "The error was centred by subtracting its mean." in manifest.methods
    study = load_stored_study(read_manifest(DATA / "format1").config, DATA / "format1.yaml")
    assert study.config.estimators[1].settings["smoothing"] == "gcv"


def test_format_1_printed_protocol_gets_cautions_and_methods(tmp_path):
    network = {"correction": "koul", "model": "network"}
    estimators = [
        {"name": "Rows", "correction": "koul", "model": "linear", "order": "rows", "se": "formula"},
        {"name": "oracle", "correction": "oracle", "model": "spline", "order": "rows"},
        {"name": "paper", **network, "extra_inputs": ["synthetic"], "select": "all_rows"},
        {"name": "fixed", **network, "extra_inputs": ["event"], "hidden": [2, 3]},
        {"name": "imputed", "correction": "buckley_james", "model": "network"},
        {"name": "svr", "correction": "stute", "model": "sklearn.svm:SVR", "largest": "censored"},
    ]
    manifest = read_changed_format_1(
        tmp_path, estimators=estimators, censoring={"level": [0.2, 0.7], "mechanism": "flag"}
    )
    protocol, synthetic, selection, event = manifest.cautions
    assert "(mechanism: flag); the Kaplan–Meier weights of Rows run over the rows" in protocol
    assert synthetic.startswith("paper has the synthetic response")
    assert selection.startswith("paper's architecture is chosen on all rows")
    assert event.startswith("fixed has the event indicator")
    records = manifest.estimators
    assert [record.name for record in records if record.sees_answer] == ["oracle", "paper", "fixed"]
    assert [record.searched_units for record in records] == [0, 0, 20, 0, 20, 0]
    assert records[-1].short_follow_up.startswith("cannot place")
    methods = " ".join(manifest.methods)
    for expected in (
        "In place of independent censoring",
        "(layers of 2 and 3 units)",
        "(the best of 400 two-layer architectures) to Buckley–James imputations",
        "svr fitted the regressor sklearn.svm:SVR to z with Kaplan–Meier weights",
        "influence functions for oracle; the papers' formulas for Rows.",
    ):
        assert expected in methods


def test_format_1_precision_and_estimator_names_are_resolved(tmp_path):
    manifest = read_changed_format_1(
        tmp_path,
        generate="data.py:draw",
        replicates={"max": 500, "relative_mcse": 0.1},
        reference="FFNN",
        tables=[{"measures": ["bias"], "estimators": ["WLS"]}],
    )
    assert (manifest.replicates, manifest.precision) == (500, PrecisionRecord("true_mse", 0.1))
    assert (manifest.reference, manifest.tables[0].estimators) == (2, ["wls"])
    assert manifest.methods[0] == "Data were drawn by the function data.py:draw."
