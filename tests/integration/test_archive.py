"""`archive` and `verify`, on a study with a Python plug-in, an R plug-in and a resampled file."""

import hashlib
import json
import shlex
import shutil
import stat
import struct
import zipfile
from types import SimpleNamespace

import pytest
from support import require_programs, run_cli, run_cli_process

from censorsim import limits
from censorsim.storage.columns import Batch
from censorsim.storage.reader import Store
from censorsim.storage.writer import write_file

STUDY = """\
n: 40
replicates: 6
covariates: {x1: "normal(0, 1)"}
beta: {intercept: 1, x1: 1}
error: normal(0, 1)
censoring: {level: 0.2}
estimators:
  - {name: builtin, use: wls}
  - {name: mine, use: "mine.py:fit"}
"""
RESAMPLED_STUDY = STUDY.replace(
    '{x1: "normal(0, 1)"}', "{resample: {file: cohort.csv, formula: x1}}"
)
COHORT = [index / 7 + 0.01 for index in range(30)]
R_ENTRY = '  - {name: in_r, use: "mine.R:fit"}\n'
PYTHON_PLUGIN = """\
import contextlib
from pathlib import Path

import numpy as np
from helper import SCALE

with contextlib.suppress(OSError):
    (Path(__file__).parent.parent / "absent.cfg").read_text()


def fit(data, rng):
    if data.z[0] > data.z[1]:
        raise ValueError(f"rejected by {__file__}")
    return {"coef": np.linalg.lstsq(data.x, data.z)[0] * SCALE + np.loadtxt("prior.csv")}
"""
R_PLUGIN = "fit <- function(data) list(coef = coef(lm(z ~ x1, data)))\n"


def write_sources(directory, study=STUDY):
    directory.mkdir()
    files = {"study.yaml": study, "mine.py": PYTHON_PLUGIN, "mine.R": R_PLUGIN}
    files |= {"helper.py": "SCALE = 1.0\n", "prior.csv": "0.125\n", "unrelated.txt": "notes\n"}
    files["cohort.csv"] = "\n".join(["x1", *map(str, COHORT)]) + "\n"
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def extract_archive(path, directory):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(directory)
    return directory


def rewrite_checksums(directory):
    index = json.loads((directory / "archive.json").read_text())
    for name in index["files"]:
        index["files"][name] = hashlib.sha256((directory / name).read_bytes()).hexdigest()
    (directory / "archive.json").write_text(json.dumps(index))


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    """A study that was run with --out and --seed, and its archive."""
    root = tmp_path_factory.mktemp("archive")
    directory = write_sources(root / "private project")
    run_cli("run", "study.yaml", "--out", root / "out", "--seed", 7, "--jobs", 1, cwd=directory)
    run_cli("archive", root / "out", "--to", root / "a.zip", "--include-data", "*", cwd=directory)
    return SimpleNamespace(root=root, directory=directory, path=root / "a.zip")


@pytest.fixture
def unpacked(archived, tmp_path):
    return extract_archive(archived.path, tmp_path / "unpacked")


@pytest.fixture
def project(archived, tmp_path):
    """A copy of the study's directory, whose results are in ../out."""
    shutil.copytree(archived.root, tmp_path / "copy")
    return tmp_path / "copy" / archived.directory.name


def test_archive_without_originals_runs_replays_and_verifies(tmp_path):
    require_programs("Rscript")
    original = write_sources(tmp_path / "original", RESAMPLED_STUDY + R_ENTRY)
    target = tmp_path / "supplement.zip"
    run_cli_process("run", "study.yaml", "--jobs", 1, cwd=original)
    listing = run_cli_process(
        "archive", "study.yaml", "--to", target, "--include-data", "*.csv", cwd=original
    ).stdout
    shutil.rmtree(original)
    with zipfile.ZipFile(target) as archive:
        assert [line.split()[-1] for line in listing.splitlines()] == archive.namelist()
        assert "unrelated.txt" not in archive.namelist()
    directory = extract_archive(target, tmp_path / "elsewhere")
    assert "| R | " in (directory / "README.md").read_text()
    assert "numpy==" in (directory / "requirements.txt").read_text()
    assert "; 0 to compute" in run_cli_process("run", "study.yaml", cwd=directory).stderr
    replay = run_cli_process("replay", "study.yaml", "--replicate", 1, cwd=directory)
    assert replay.stdout.count(" recur") == 3
    result = run_cli_process("verify", target, cwd=tmp_path)
    assert result.stderr.startswith("verify runs the code")
    assert "in_r: 6 recomputed fits of 6 agreed" in result.stdout
    assert "PASSED" in run_cli("verify", directory, "--seconds", 0).stdout


def test_archive_has_no_local_path(archived):
    original = b"".join(path.read_bytes() for path in archived.root.glob("out/fits/*"))
    assert str(archived.directory / "mine.py").encode() in original
    assert str(archived.root / "absent.cfg").encode() in original
    with zipfile.ZipFile(archived.path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"rejected by .../mine.py" in content
    assert str(archived.root).encode() not in content
    assert b"private project" not in content


def test_readme_commands_reuse_fits_and_replay_redacted_failure(unpacked):
    lines = (unpacked / "README.md").read_text().splitlines()
    commands = [shlex.split(line, True)[1:] for line in lines if line.startswith("censorsim ")]
    assert "; 0 to compute" in run_cli(*commands[1], cwd=unpacked).stderr
    outputs = [run_cli(*commands[3][:-1], number, cwd=unpacked).stdout for number in range(1, 7)]
    assert any("The stored failure recurs" in output for output in outputs)


@pytest.mark.parametrize("name", ["mine.py", "helper.py", "prior.csv", "study.yaml"])
def test_changed_input_fails_by_name(unpacked, name):
    with (unpacked / name).open("a") as file:
        file.write("confidence: 0.9\n" if name == "study.yaml" else "# edited\n")
    assert f"{name} does not match" in run_cli("verify", unpacked, status=1).stdout
    rewrite_checksums(unpacked)
    assert f"{name} differs from" in run_cli("verify", unpacked, status=1).stdout


@pytest.mark.parametrize(
    ("estimator", "factor", "status"),
    [("builtin", 1.1, 1), ("mine", 1.1, 1), ("mine", 1 + 1e-13, 0)],
)
def test_changed_fit_fails_by_name_unless_rounding(unpacked, estimator, factor, status):
    store, batches = Store(unpacked / "results/study"), []
    for segment in store.iter_segments():
        columns = store.read_segment(segment, segment.replicates, None)
        if segment.estimator == estimator:
            columns["estimate[x1]"] = columns["estimate[x1]"] * factor
        labels = segment.key, segment.scenario, segment.estimator
        dependencies = store.dependencies[segment.version.dependency_digest]
        batches.append(Batch(*labels, segment.replicates, columns, dependencies))
    (file_name,) = store.files
    write_file(store.directory / file_name, batches)
    assert f"{file_name} does not match" in run_cli("verify", unpacked, status=1).stdout
    rewrite_checksums(unpacked)
    output = run_cli("verify", unpacked, status=status).stdout
    assert (f"FAILED: {estimator}: replicate" in output) == bool(status)
    assert ("but the fits give" in output) == bool(status)


def test_omitted_data_is_named_and_can_be_supplied(project, tmp_path):
    arguments = "archive", "../out", "--to", "b.zip"
    assert (
        "may quote its rows: ValueError: rejected"
        in run_cli(*arguments, status=2, cwd=project).stderr
    )
    assert not (project / "b.zip").exists()
    assert "Not packed: prior.csv" in run_cli(*arguments, "--include-messages", cwd=project).stdout
    assert "omits prior.csv" in run_cli("verify", project / "b.zip", status=3).stdout
    directory = extract_archive(project / "b.zip", tmp_path / "unpacked")
    assert "`prior.csv`" in (directory / "README.md").read_text()
    assert not (directory / "prior.csv").exists()
    (directory / "prior.csv").write_text("0.5\n")
    assert "prior.csv does not match" in run_cli("verify", directory, status=1).stdout
    shutil.copy(project / "prior.csv", directory)
    run_cli("verify", directory, "--seconds", 0)


def test_omitted_resampled_file_leaves_no_row_in_archive(tmp_path):
    directory = write_sources(tmp_path / "study", RESAMPLED_STUDY)
    run_cli("run", "study.yaml", "--jobs", 1, cwd=directory)
    run_cli("report", "study.yaml", "--jobs", 1, cwd=directory)
    run_cli("archive", "study.yaml", "--to", "a.zip", "--include-messages", cwd=directory)
    original = b"".join(path.read_bytes() for path in directory.glob("results/study/fits/*"))
    with zipfile.ZipFile(directory / "a.zip") as archive:
        assert "results/study/report.html" in archive.namelist()
        content = b"".join(map(archive.read, archive.namelist()))
    values = [struct.pack("<d", value) for value in COHORT]
    assert any(value in original for value in values)
    assert not any(value in content for value in values)
    assert str(tmp_path).encode() not in content
    output = run_cli("verify", directory / "a.zip", status=3).stdout
    assert "omits cohort.csv and prior.csv" in output
    unpacked = extract_archive(directory / "a.zip", tmp_path / "unpacked")
    for name in ("cohort.csv", "prior.csv"):
        shutil.copy(directory / name, unpacked)
    assert "; 0 to compute" in run_cli("run", "study.yaml", cwd=unpacked).stderr
    run_cli("verify", unpacked, "--seconds", 0)


def test_archive_replaces_only_its_own_target(project):
    for _ in range(2):
        run_cli("archive", "../out", "--to", "b.zip", "--include-messages", cwd=project)
    (project / "c.zip").write_text("notes")
    result = run_cli(
        "archive", "../out", "--to", "c.zip", "--include-messages", cwd=project, status=2
    )
    assert "left as it is" in result.stderr
    assert (project / "c.zip").read_text() == "notes"


def replace_with_link(path):
    path.symlink_to(path.rename(path.with_name("target.py")))


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda path: (path / "helper.py").write_text("SCALE = 2\n"), "is outdated"),
        (lambda path: shutil.rmtree(path / "../out/fits"), "is incomplete"),
        (lambda path: (path / "study.yaml").unlink(), "has no study file"),
        (lambda path: replace_with_link(path / "helper.py"), "symbolic link"),
        (lambda path: (path / "study.yaml").write_text(f"{STUDY}# {path}\n"), "absolute path"),
        (lambda path: None, "matches no data file"),
    ],
)
def test_unarchivable_study_is_rejected(project, modify, message):
    modify(project)
    pattern = "other.csv" if message == "matches no data file" else "*"
    arguments = "archive", "../out", "--to", "b.zip", "--include-data", pattern
    assert message in run_cli(*arguments, cwd=project, status=2).stderr
    assert not (project / "b.zip").exists()


def test_file_outside_study_directory_is_rejected(tmp_path):
    directory = write_sources(tmp_path / "study")
    (tmp_path / "absent.cfg").write_text("present\n")
    run_cli("run", "study.yaml", "--jobs", 1, cwd=directory)
    result = run_cli("archive", "study.yaml", "--to", "a.zip", cwd=directory, status=2)
    assert "uses ../absent.cfg" in result.stderr


@pytest.mark.parametrize(
    ("name", "mode", "message"),
    [
        ("../escaped", stat.S_IFREG, "not a relative path"),
        ("{}/escaped", stat.S_IFREG, "not a relative path"),
        ("escaped", stat.S_IFLNK, "is a link"),
    ],
)
def test_unsafe_entry_is_rejected(archived, tmp_path, monkeypatch, name, mode, message):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    path = shutil.copy(archived.path, tmp_path)
    entry = zipfile.ZipInfo(name.format(tmp_path))
    entry.external_attr = mode << 16
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(entry, "target")
    assert message in run_cli("verify", path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_invalid_archive_is_rejected(archived, unpacked, monkeypatch):
    assert "cannot be unpacked" in run_cli("verify", unpacked / "mine.py", status=2).stderr
    assert "has no archive.json" in run_cli("verify", archived.directory, status=2).stderr
    replace_with_link(unpacked / "helper.py")
    assert "symbolic link" in run_cli("verify", unpacked, status=2).stderr
    index_path = unpacked / "archive.json"
    index_path.write_text(index_path.read_text().replace('"mine.py"', '"../mine.py"'))
    assert "not a relative path" in run_cli("verify", unpacked, status=2).stderr
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 1000)
    assert "limits are 1,000 bytes" in run_cli("verify", archived.path, status=2).stderr
