"""A factor's name in an estimator's keys, options and truth stands for the factor's value."""

import pytest
import yaml
from support import LINEAR, SMOOTH, build_study_plan, run_cli_process, run_study, write_study

import censorsim
from censorsim.storage.directory import read_manifest

PLUGIN = """\
def fit(data, rng, tau):
    value = tau["grid"][1] if isinstance(tau, dict) else tau
    return {"coef": {"x1": len(value) if isinstance(value, str) else value}}
"""
ENTRY = {"name": "echo", "use": "echo.py:fit", "options": {"tau": "tau"}}
DESIGN = {"replicates": 2, "censoring": None, "factors": {"tau": [0.25, 0.5]}}


@pytest.fixture(autouse=True)
def write_plugin(tmp_path):
    (tmp_path / "echo.py").write_text(PLUGIN)


def get_means(summary):
    return summary.query("measure == 'mean' and term == 'x1'").value.tolist()


@pytest.mark.slow
def test_options_factor_name_gives_value_in_run_and_replay(tmp_path, capfd):
    assert get_means(run_study(tmp_path, **DESIGN, estimators=[ENTRY])) == [0.25, 0.5]
    assert "tau = the factor tau" in " ".join(read_manifest(tmp_path / "out").methods)
    replayed = run_cli_process("replay", tmp_path / "out", "--where", "tau=0.5", "--replicate", 1)
    assert "The stored numbers recur exactly." in replayed.stdout
    extended = DESIGN | {"factors": {"tau": [0.1, 0.25, 0.5]}}
    assert get_means(run_study(tmp_path, **extended, estimators=[ENTRY])) == [0.1, 0.25, 0.5]
    assert "Reusing 4 stored fits; 2 to compute" in capfd.readouterr().err


def test_options_quoted_factor_name_stays_text_and_is_refitted(tmp_path):
    path = write_study(tmp_path, **DESIGN, estimators=[ENTRY])
    unquoted = path.read_text()
    path.write_text(unquoted.replace("tau: tau", 'tau: "tau"'))
    assert get_means(censorsim.run(path, tmp_path / "out", jobs=1)) == [len("tau")] * 2
    path.write_text(unquoted)
    assert get_means(censorsim.run(path, tmp_path / "out", jobs=1)) == [0.25, 0.5]


def test_options_nested_reference_in_python_study_gives_scenario_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenarios = [{"name": "A", "k": 7}, {"name": "B", "k": 3}]
    entry = ENTRY | {"options": {"tau": {"grid": [0, "k"]}}}
    study = LINEAR | {"replicates": 2, "scenarios": scenarios, "estimators": [entry]}
    assert get_means(censorsim.run(study, tmp_path / "out", jobs=1)) == [7, 3]


def test_estimator_key_factor_name_equals_literal_value(tmp_path):
    estimators = [
        {"name": "bound", "use": "ss", "smoothing": "lam", "vary": {"correction": "stute"}},
        {"name": "literal", "use": "ss", "smoothing": 1, "correction": "stute"},
    ]
    summary = run_study(tmp_path, **SMOOTH, factors={"lam": [0.001, 1]}, estimators=estimators)
    bound_small, literal_small, bound, literal = summary.query("measure == 'df'").value
    assert bound == literal and bound_small > literal_small + 1


def test_estimator_key_keyword_equal_to_factor_name_keeps_cache_key(tmp_path):
    estimators = [{"use": "wls", "order": "time"}]
    plain, with_factor = (
        build_study_plan(
            write_study(tmp_path, estimators=estimators, censoring=None, factors=factors)
        )
        for factors in (None, {"time": [1, 2]})
    )
    assert plain.manifest.estimators[0].key == with_factor.manifest.estimators[0].key


def test_truth_varied_key_gives_its_value(tmp_path):
    entry = {"use": "echo.py:fit", "vary": {"tau": [-1, 3]}, "truth": {"x1": "tau^2"}}
    summary = run_study(tmp_path, replicates=2, estimators=[entry])
    assert summary.query("measure == 'bias' and term == 'x1'").value.tolist() == [-2, -6]


@pytest.mark.parametrize(
    ("levels", "entry", "message"),
    [
        ("[2, 0.5]", "{use: bj, iterations: k}", r"line \d+: .*with k = 0.5: 0.5 is not a whole"),
        ("[0.2, 0]", "{use: ffnn, holdout: k}", "with k = 0: 0 needs `early_stopping"),
        ("[2, 3]", "{use: ffnn, units: k}", "units: the search size"),
        ("{Low: 1}", "{use: 'echo.py:fit', options: {tau: k}}", "k has named levels"),
        ("[2]", "{use: bj, factor_references: [1]}", "factor_references: not a key"),
    ],
)
def test_factor_reference_invalid_value_is_rejected(tmp_path, levels, entry, message):
    with pytest.raises(censorsim.InputError, match=message):
        run_study(
            tmp_path, factors={"k": yaml.safe_load(levels)}, estimators=[yaml.safe_load(entry)]
        )
