"""A `study.json` that is valid JSON, but not a valid manifest, gives an error message."""

import json
import re
import shutil

import pytest
from support import DATA, run_cli, run_study

import censorsim
from censorsim.metrics.results import open_results
from censorsim.reporting.output import write_tables
from censorsim.reporting.overview import format_status
from censorsim.storage.directory import read_manifest

REPLACEMENT_VALUES = [None, -1, "x", [], ["x"], {}]


@pytest.fixture(params=[1, 2])
def results_directory(request, tmp_path):
    """A results directory in each format."""
    if request.param == 1:
        return shutil.copytree(DATA / "format1_centred", tmp_path / "out")
    (tmp_path / "printed.csv").write_text(
        "table,n,estimator,term,measure,printed,scale,runs\n1,20,wls,x1,bias,0.1,1,100\n"
    )
    table = {"measures": ["bias"], "rows": ["n"], "columns": ["estimator"], "terms": ["x1"]}
    precision = {"measure": "mse", "relative_mcse": 0.5, "max": 100}
    run_study(tmp_path, n=[20, 30], tables=[table], published="printed.csv", replicates=precision)
    return tmp_path / "out"


def iter_mutations(value, key_path=(), skipped_keys=()):
    """Yield (key path, copy of `value` with that part replaced). Lists mutate their first item."""
    yield from ((key_path, replacement) for replacement in REPLACEMENT_VALUES)
    if isinstance(value, dict):
        for key in sorted(value.keys() - set(skipped_keys)):
            for path, part in iter_mutations(value[key], (*key_path, key)):
                yield path, value | {key: part}
    elif isinstance(value, list) and value:
        for path, part in iter_mutations(value[0], (*key_path, 0)):
            yield path, [part, *value[1:]]


@pytest.mark.slow
def test_manifest_any_mutated_field_is_rejected_or_harmless(results_directory, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # Hundreds of tables are written.
    path = results_directory / "study.json"
    original = json.loads(path.read_text())
    skipped_keys = ["config"] if original["format"] == 2 else []  # Format 2 does not parse it.
    crashes, rejected_count = {}, 0
    for key_path, content in iter_mutations(original, skipped_keys=skipped_keys):
        path.write_text(json.dumps(content))
        try:
            results = open_results(results_directory)
            format_status({results_directory: results}, {results_directory: []})
            write_tables(results_directory, results)
        except censorsim.CensorsimError:
            rejected_count += 1
        except Exception as error:
            crashes[key_path] = repr(error)[:80]
    assert not crashes and rejected_count > 100, "\n".join(map(str, crashes.items()))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reference": 7}, "reference=7, expected 0 <= reference < "),
        ({"format": 0}, "format=0, expected an integer >= 1"),
        ({"seed": "x"}, "seed='x', expected a valid integer"),
        ({"precision": {}}, "precision.measure is missing"),
        ({"tables": [{"measures": ["bias"], "digits": 13}]}, "tables[0].digits=13"),
        ({"tables": [{"measures": ["bias"], "rows": ["k"]}]}, "tables[0].rows='k', expected one"),
        ({"figures": [{"kind": "box", "panels": ["k"]}]}, "figures[0].panels[0]: 'k' is not"),
        ({"measures": {"a": "1 +"}}, "measures.a='1 +', expected an expression"),
    ],
)
def test_read_manifest_invalid_field_is_named(tmp_path, changes, message):
    content = json.loads((DATA / "format2/study.json").read_text())
    (tmp_path / "study.json").write_text(json.dumps(content | changes))
    with pytest.raises(censorsim.InputError, match=re.escape(f"study.json: {message}")):
        read_manifest(tmp_path)


def test_commands_invalid_manifest_is_reported_and_run_rewrites_it(tmp_path):
    run_study(tmp_path)
    path = (directory := tmp_path / "out") / "study.json"
    original = json.loads(path.read_text())
    for content, command, *options in (
        ([], "status"),
        (original | {"reference": 2}, "report"),
        (original | {"scenarios": []}, "export", "--to", tmp_path / "fits.csv"),
        (original | {"format": 1}, "replay", "--replicate", 1),
    ):
        path.write_text(json.dumps(content))
        assert f"Invalid {path}: " in run_cli(command, directory, *options, status=2).stderr
    result = run_cli("run", tmp_path / "study.yaml", "--out", directory, "--jobs", 1)
    assert "Reusing 60 stored" in result.stderr
