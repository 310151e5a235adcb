"""censorsim changes only files that it wrote, and a directory holds the outputs of one design."""

import json
import shutil

import pandas as pd
import pytest
from support import DATA, SMOOTH, build_study_plan, run_cli, run_study, write_study

import censorsim
from censorsim import InputError
from censorsim.components.corrections import CORRECTIONS

pytestmark = pytest.mark.usefixtures("skip_rasterization")


def write_user_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text("user content")


def list_outputs(directory):
    paths = (path for path in directory.rglob("*.*") if "fits" not in path.parts)
    return {str(path.relative_to(directory)) for path in paths}


@pytest.mark.slow
def test_run_and_report_user_files_in_directory_are_preserved(tmp_path):
    names = ["published.csv", "figures/curves.pdf", "fits/mine.parquet", "fits/.mine.partial"]
    write_user_files(tmp_path, *names)
    run_cli("run", write_study(tmp_path), "--out", ".", "--jobs", 1, cwd=tmp_path)
    run_cli("report", ".", "--compact", cwd=tmp_path)
    run_cli("run", write_study(tmp_path, **SMOOTH), "--out", ".", "--jobs", 1, cwd=tmp_path)
    assert "curves.pdf was not written by" in run_cli("report", ".", cwd=tmp_path, status=2).stderr
    assert [(tmp_path / name).read_text() for name in names] == ["user content"] * 4


@pytest.mark.parametrize("name", ["summary.csv", "tables.tex", "study.json", "outputs.json"])
def test_run_user_file_at_output_path_stops_before_fitting(tmp_path, name):
    write_user_files(tmp_path / "out", name)
    with pytest.raises(InputError, match=f"{name} was not written by censorsim"):
        run_study(tmp_path)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["user content"]


def test_run_edited_table_or_input_is_not_replaced(tmp_path):
    run_study(tmp_path)
    write_user_files(tmp_path / "out", "tables.tex")
    with pytest.raises(InputError, match="has been edited"):
        run_study(tmp_path, n=41)
    (tmp_path / "published.csv").write_text("estimator,term,measure,printed,runs\nwls,x1,mean,2,9")
    with pytest.raises(InputError, match=r"published\.csv is an input"):
        run_study(tmp_path, ".", published="published.csv")


@pytest.mark.slow
def test_run_changed_design_deletes_previous_outputs(tmp_path):
    run_study(tmp_path)
    run_cli("report", directory := tmp_path / "out")
    reported = list_outputs(directory)
    run_study(tmp_path)
    assert list_outputs(directory) == reported > {"report.html"}
    run_study(tmp_path, n=41)
    records = {"study.json", "outputs.json"}
    assert list_outputs(directory) == records | {"summary.csv", "tables.md", "tables.tex"}
    run_cli("run", write_study(tmp_path, n=42), "--out", directory, "--shard", "1/2", "--jobs", 1)
    assert list_outputs(directory) == records
    run_cli("report", directory, status=3)
    run_study(tmp_path, n=42)
    assert "report.html" not in list_outputs(directory)  # It showed partial results.


def test_run_other_study_with_same_name_is_announced_and_recorded(tmp_path):
    for name, n in (("a", 40), ("b", 50)):
        (tmp_path / name).mkdir()
        stderr = run_cli("run", write_study(tmp_path / name, n=n), "--jobs", 1, cwd=tmp_path).stderr
    assert "Replacing the outputs in results/study" in stderr and "a/study.yaml" in stderr
    record = json.loads((tmp_path / "results/study/outputs.json").read_text())
    assert "b/study.yaml" in record["made_by"]["command"]


def test_run_format_1_directory_deletes_only_its_outputs(tmp_path):
    directory = shutil.copytree(DATA / "format1_centred", tmp_path / "out")
    write_user_files(directory, "figures/mine.pdf")
    run_study(tmp_path)
    outputs = list_outputs(directory)
    assert "published.csv" not in outputs and "figures/mine.pdf" in outputs


@pytest.mark.slow
def test_load_unknown_study_key_still_gives_summary(tmp_path):
    summary = run_study(tmp_path)
    content = json.loads((path := tmp_path / "out/study.json").read_text())
    content["config"]["a key since renamed"] = content["config"].pop("n")
    path.write_text(json.dumps(content))
    pd.testing.assert_frame_equal(censorsim.load(tmp_path / "out", "summary"), summary)
    run_cli("report", tmp_path / "out")


def test_estimator_key_changed_default_differs(tmp_path, monkeypatch):
    study_path = write_study(tmp_path, estimators=["ss"], **SMOOTH)
    original_key = build_study_plan(study_path).manifest.estimators[0].key
    monkeypatch.setitem(CORRECTIONS["koul"].defaults, "smoothing", "reml")
    assert build_study_plan(study_path).manifest.estimators[0].key != original_key
