"""A stored fit is reused if and only if all of its dependencies are unchanged."""

import shutil
import sys
import textwrap

import pytest
from support import PLUGIN_ENTRY, run_cli, run_study, write_study

import censorsim
from censorsim import CensorsimError, InputError

PREAMBLE = """\
import importlib, os, sqlite3, subprocess, sys, tempfile
from pathlib import Path
import numpy as np
HERE = Path(__file__).parent
"""


@pytest.fixture
def study_directory(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    return tmp_path / "study"


def write_plugin(study_directory, body, preamble=""):
    """Write mine.py. `body` must set k, which becomes every coefficient."""
    body = textwrap.indent(f'{body}\nreturn {{"coef": [float(k)] * 3}}', "    ")
    (study_directory / "mine.py").write_text(
        f"{PREAMBLE}{preamble}\n\ndef fit(data, rng):\n{body}\n"
    )


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def compute_mean_estimate(study_directory, replicates=3, **keys):
    """Run `wls` and the plug-in, and return the plug-in's mean estimate."""
    summary = run_study(
        study_directory, estimators=["wls", PLUGIN_ENTRY | keys], replicates=replicates
    )
    return summary.query("estimator == 'mine' and measure == 'mean'").value.iloc[0]


DEPENDENCY_CASES = {
    "at import": ("k.txt", "{}", "k = K", "K = np.loadtxt(HERE / 'k.txt')"),
    "in a fit": ("k.txt", "{}", "k = open('k.txt').read()", ""),
    "by importlib": ("late.py", "K = {}", "k = importlib.import_module('late').K", ""),
    "from ../lib": ("../lib/far.py", "K = {}", "from far import K as k", "sys.path += ['../lib']"),
}


@pytest.mark.parametrize("access", DEPENDENCY_CASES)
def test_dependency_edit_refits_estimator_and_revert_reuses_fits(study_directory, capsys, access):
    name, text, body, preamble = DEPENDENCY_CASES[access]
    write_plugin(study_directory, body, preamble)
    for value, replicates, reused_count in ((1, 3, 0), (2, 4, 3), (1, 4, 7)):
        write_file(study_directory / name, text.format(value))
        assert compute_mean_estimate(study_directory, replicates) == value
        stderr = capsys.readouterr().err
        assert f"Reusing {reused_count} stored" in stderr
        assert (f"were stored: {name}." in stderr) == bool(reused_count)


def test_dependency_created_later_refits(study_directory, capsys):
    write_plugin(study_directory, "try: k = len(open('extra.txt').read())\nexcept OSError: k = 1")
    assert compute_mean_estimate(study_directory) == 1
    write_file(study_directory / "extra.txt", "\n\n")
    assert compute_mean_estimate(study_directory) == 2
    assert "were stored: extra.txt." in capsys.readouterr().err


def test_depends_file_read_by_subprocess_is_tracked(study_directory):
    write_file(study_directory / "outer.sh", "cat lib/*.txt")
    write_plugin(study_directory, "k = subprocess.check_output(['sh', 'outer.sh'])")
    for name, text, expected in (("a", "1", 1), ("a", "2", 2), ("b", "5", 25)):
        write_file(study_directory / f"lib/{name}.txt", text)
        assert compute_mean_estimate(study_directory, depends="lib/*.txt") == expected
    with pytest.raises(InputError, match=r"line \d+: .*depends.*no file matches"):
        compute_mean_estimate(study_directory, depends="lob/*.txt")


def test_package_upgrade_refits_and_relocation_does_not(study_directory, monkeypatch, capsys):
    write_plugin(study_directory, "from mypackage import K as k")
    path = list(sys.path)
    for node, version, reused_count in (("a", 1, 0), ("b", 1, 6), ("c", 2, 3)):
        site = study_directory.parent / node
        write_file(site / "mypackage/__init__.py", f"K = {version}")
        write_file(
            site / f"mypackage-{version}.dist-info/METADATA", f"Name: mypackage\nVersion: {version}"
        )
        write_file(site / f"mypackage-{version}.dist-info/RECORD", "mypackage/__init__.py,,")
        monkeypatch.setattr(sys, "path", [str(site), *path])
        assert compute_mean_estimate(study_directory) == version
        stderr = capsys.readouterr().err
        assert f"Reusing {reused_count} stored" in stderr
        shutil.rmtree(site)
    assert "the package mypackage" in stderr


def test_outputs_temporary_files_and_moved_study_refit_nothing(
    study_directory, capsys, monkeypatch
):
    write_file(study_directory / "../shared/k.txt", "4")
    write_file(study_directory.parent.parent / f"{study_directory.parent.name}-fixed.txt", "0")
    write_plugin(
        study_directory,
        "print(rng.random(), file=open('log.txt', 'a'))\n"
        "os.system(f'echo {rng.random()} >> shell.log; echo {rng.random()} > out.txt')\n"
        "open('out.txt').read()\n"
        "with sqlite3.connect('log.db') as db: db.execute('create table if not exists a (b)')\n"
        "with tempfile.TemporaryDirectory() as scratch:\n"
        "    subprocess.run(['cp', HERE / '../shared/k.txt', scratch])\n"
        "    k = np.loadtxt(f'{scratch}/k.txt') + np.loadtxt(FIXED)",
        f"import scipy.special\nFIXED = '{study_directory.parent}-fixed.txt'",
    )
    assert compute_mean_estimate(study_directory) == compute_mean_estimate(study_directory, 6) == 4
    moved = study_directory.parent.with_name(f"{study_directory.parent.name}-moved") / "deeper"
    shutil.copytree(study_directory.parent, moved)
    monkeypatch.chdir(moved)
    shutil.rmtree(study_directory.parent)
    assert compute_mean_estimate(moved / "study", 6) == 4
    stderr = capsys.readouterr().err
    assert (
        "Reusing 6 stored" in stderr and "Reusing 12 stored" in stderr and "Changed" not in stderr
    )


def test_identical_plugins_with_different_imports_are_distinct(study_directory):
    for value, name in enumerate("ab"):
        write_file(study_directory / name / "helper.py", f"K = {value}")
        write_plugin(study_directory / name, "from helper import K as k")
    summary = run_study(
        study_directory, estimators=["a/mine.py:fit", "b/mine.py:fit"], replicates=2
    )
    assert summary.query("measure == 'mean' and term == 'x1'").value.tolist() == [0, 1]


# Simulates an external editor: the write raises no audit event in the plug-in's process.
EDITOR = """\
import ctypes
def edit(name, text):
    ctypes.CDLL(None).system(f'echo "{text}" > {name}'.encode())
CALLS = []
"""


def test_module_edited_before_import_is_recorded_as_read(study_directory):
    write_file(study_directory / "late.py", "K = 1")
    body = "if not os.path.exists('done'): edit('late.py', 'K = 2'); edit('done', '')"
    write_plugin(study_directory, f"{body}\nfrom late import K as k", EDITOR)
    assert compute_mean_estimate(study_directory) == 2
    write_file(study_directory / "late.py", "K = 1")
    assert compute_mean_estimate(study_directory) == 1


def test_dependency_edited_between_fits_stops_run(study_directory):
    write_file(study_directory / "k.txt", "1")
    body = "CALLS.append(1)\nif len(CALLS) == 15: edit('k.txt', 2)\nk = open('k.txt').read()"
    write_plugin(study_directory, body, EDITOR)
    with pytest.raises(CensorsimError, match=r"k\.txt changed during the run"):
        compute_mean_estimate(study_directory, 30)
    assert compute_mean_estimate(study_directory, 30) == 2


def test_data_function_dependency_edit_changes_scenario_key(study_directory):
    write_file(
        study_directory / "data.py",
        "import numpy as np\nLEVELS = np.loadtxt('levels.txt')\n"
        "def draw(n, rng):\n    a = rng.normal(size=n)\n"
        "    return {'x': {'a': a}, 'mean': a, 'y': a + rng.normal(size=n) + LEVELS[1] * (a > 4)}",
    )
    design = {"generate": "data.py:draw", "covariates": None, "error": None, "beta": {"a": 1}}
    keys = []
    for text in ("0\n0", "0\n30"):  # No row of the first data sets shows the difference.
        write_file(study_directory / "levels.txt", text)
        run_study(study_directory, n=500, replicates=2, **design)
        keys.append((study_directory / "out/study.json").read_text().split('"key": ')[1][:18])
    assert keys[0] != keys[1]


def test_status_and_report_name_changes_since_run(study_directory):
    write_file(study_directory / "k.txt", "1")
    write_plugin(study_directory, "k = open('k.txt').read()")
    study = write_study(study_directory, estimators=[PLUGIN_ENTRY], replicates=3)
    censorsim.run(study, "out", seed=9, replicates=2)
    assert "run with --seed 9 --replicates 2" in run_cli("status", "out").stdout
    censorsim.run(study, "out", seed=5)
    study.write_text(study.read_text() + "# A comment.\n")
    assert run_cli("status", "out").stdout.endswith("Complete.\n")
    write_file(study_directory / "k.txt", "2")
    assert "were run: k.txt" in run_cli("status", "out").stdout
    write_study(study_directory, estimators=[PLUGIN_ENTRY], replicates=3, n=50)
    assert "were run: study.yaml" in run_cli("report", "out").stderr


def test_scenario_key_changes_with_calibration_but_not_with_sampler(tmp_path, monkeypatch, capsys):
    from censorsim.execution import plan, plan_reuse
    from censorsim.simulation import calibration, sampling

    before = run_study(tmp_path, "a")
    with monkeypatch.context() as patch:
        patch.setattr(sampling, "draw_with_kernel", lambda rng, shape, normal: rng.random(shape))
        sampling.is_kernel_identical_to_numpy.cache_clear()
        assert run_study(tmp_path, "b").equals(before)
    sampling.is_kernel_identical_to_numpy.cache_clear()
    monkeypatch.setattr(calibration, "BIN_COUNT", 16)
    monkeypatch.setattr(plan, "compute_calibration_fingerprint", lambda: "edited")
    monkeypatch.setattr(plan_reuse, "SOURCE_DIGEST", "edited")
    capsys.readouterr()
    run_study(tmp_path, "a")
    assert "Reusing 0 stored" in capsys.readouterr().err
