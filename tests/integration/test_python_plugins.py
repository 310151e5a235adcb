"""Plug-ins and data functions in Python, run in real child processes."""

import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats
from support import (
    OLS_BODY,
    PLUGIN_ENTRY,
    SMOOTH,
    load_failures,
    run_cli,
    run_cli_process,
    run_study,
    write_plugin,
    write_study,
)

import censorsim
from censorsim import CensorsimError, InputError


def test_replay_plugin_failure_from_two_workers_shows_traceback(tmp_path):
    (tmp_path / "helper.py").write_text(
        "def check(z):\n    if z[0] > 3:\n        raise ArithmeticError('too big')\n"
    )
    write_plugin(
        tmp_path,
        f"print('progress message')\ncheck(data.z)\n{OLS_BODY}",
        "import numpy as np\nfrom helper import check",
    )
    process = run_cli_process(
        "run",
        write_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=100),
        "--jobs",
        2,
        "--out",
        "out",
        cwd=tmp_path,
    )
    failed = load_failures(tmp_path)
    assert (
        f"ArithmeticError: too big ({len(failed)})" in process.stdout
        and "progress message" not in process.stdout
    )
    text = run_cli_process(
        "replay", tmp_path / "out", "--where", "n=40,censoring=30%", "--replicate", failed.index[0]
    ).stdout
    assert 'helper.py", line 3, in check' in text and "The stored failure recurs" in text
    (tmp_path / "helper.py").write_text("def check(z): pass")
    assert (
        "does NOT recur"
        in run_cli_process(
            "replay", tmp_path / "out", "--replicate", failed.index[0], status=1
        ).stdout
    )


def test_plugin_modifying_its_data_does_not_affect_other_estimators(tmp_path):
    write_plugin(
        tmp_path,
        'assert not hasattr(data, "y") and data.terms == ["intercept", "x1", "x2"]\n'
        "coef = np.linalg.lstsq(data.x, data.z)[0]\ndata.x[:] = data.z[:] = 0\n"
        'data.terms.clear()\nreturn {"coef": coef}',
    )
    naive = {"name": "naive", "use": "wls", "correction": "none"}
    summary = (
        run_study(tmp_path, estimators=[PLUGIN_ENTRY, naive], test_rows=10)
        .pivot(index=["term", "measure"], columns="estimator", values="value")
        .dropna()
    )
    assert len(summary) > 15
    np.testing.assert_allclose(summary.mine, summary.naive)


def test_plugin_draws_are_independent_and_reused_arrays_are_copied(tmp_path):
    write_plugin(
        tmp_path,
        "child = pickle.loads(pickle.dumps(rng)).spawn(1)[0]\n"
        "COEF[:] = rng.random(), child.random(), np.random.random()\n"
        'return {"coef": COEF, "predict": lambda x, t: FITTED.fill(data.z.mean()) or FITTED}',
        "import pickle\nimport numpy as np\nCOEF, FITTED = np.empty(3), np.empty(40)",
    )
    run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=2000)
    fits = censorsim.load(tmp_path / "out")
    draws = fits.pivot(index="replicate", columns="term", values="estimate").to_numpy()
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-4
    correlations = np.corrcoef(np.c_[draws[1:], draws[:-1]].T)
    np.testing.assert_allclose(correlations, np.eye(6), atol=4 / np.sqrt(2000))
    np.testing.assert_allclose(fits.fit_r2, 0, atol=1e-12)


def test_plugin_options_keep_types_and_predict_is_scored(tmp_path):
    expected = {"a": 0.001, "b": 50, "c": False, "d": "050", "e": [1, "x"], "f": None}
    write_plugin(
        tmp_path,
        f"assert options == {expected}\n"
        f'return {{"predict": lambda x, t: 2 * x[:, 1] - x[:, 2] + 2 * np.sin(t)}}',
    )
    config = write_study(tmp_path, estimators=[PLUGIN_ENTRY | {"options": "HERE"}], **SMOOTH)
    config.write_text(
        config.read_text().replace("HERE", "{a: 1e-3, b: 050, c: no, d: '050', e: [1, x], f: null}")
    )
    summary = censorsim.run(config, tmp_path / "out", jobs=1).set_index("measure").value
    assert summary["true_mse"] < 1e-20 and summary["f_mse"] < 1e-20 and "mean" not in summary
    assert "recur exactly" in run_cli_process("replay", tmp_path / "out", "--replicate", 1).stdout


def test_plugin_fault_fails_only_its_replicate(tmp_path):
    faults = [
        ('return {"coef": [1, np.nan, 2]}', "coef is not finite"),
        ('return {"predict": lambda x, t: x[:, 0] * np.inf}', "not finite"),
        ('return {"coef": [1, 2]}', "3 values are needed"),
        ('return {"coefs": [1, 2, 3]}', "Did you mean 'coef'"),
        ('return {"coef": [1, 2, 3], "se": [1, -1, 1]}', "se is negative"),
        ('return {"coef": {"X1": 1}}', "Did you mean 'x1'"),
        ("return None", "not a dict"),
        ("raise SystemExit(3)", "SystemExit"),
        ("os._exit(7)", "crashed its worker process: exit status 7"),
        ("os.kill(os.getpid(), 11)", "crashed its worker process: Segmentation"),
        ("sum(range(10**15))", "timeout"),
    ]

    def run_plugin(statements):
        write_plugin(tmp_path, f'draw = rng.random()\n{statements}return {{"coef": [draw] * 3}}')
        run_study(tmp_path, estimators=[PLUGIN_ENTRY | {"timeout": 2}], replicates=25)
        return censorsim.load(tmp_path / "out").query("term == 'x1'").set_index("replicate")

    # A run without faults gives each replicate's draw, by which the plug-in can identify it.
    draws = run_plugin("").estimate
    faults = {2 * number: fault for number, fault in enumerate(faults, 1)}
    fits = run_plugin(
        "".join(
            f"if draw == {draws[replicate]}: {statement}\n"
            for replicate, (statement, _) in faults.items()
        )
    )
    assert fits.failure.dropna().index.tolist() == list(faults)
    for replicate, (_, reason) in faults.items():
        assert reason in fits.failure[replicate]
    assert fits.estimate.drop(faults).equals(draws.drop(faults))


def test_plugin_failing_every_fit_stops_run_early(tmp_path):
    write_plugin(tmp_path, "return 1 / 0")
    error = run_cli(
        "run",
        write_study(tmp_path, estimators=["wls", PLUGIN_ENTRY], replicates=10**7),
        "--jobs",
        1,
        cwd=tmp_path,
        status=1,
    ).stderr
    assert 'mine.py", line 5, in fit' in error and "ZeroDivisionError" in error
    assert not list(tmp_path.glob("results/study/fits/*"))


def test_plugin_partial_terms_and_missing_se_are_summarised(tmp_path):
    write_plugin(tmp_path, 'return {"coef": {"x1": 3}, "se": {"x1": 1} if data.z[0] > 0 else None}')
    summary = run_study(tmp_path, estimators=[PLUGIN_ENTRY], **SMOOTH).set_index("measure")
    assert set(summary.term) == {"", "x1"} and "true_mse" not in summary.index
    assert (summary.value["bias"], summary.failed["bias"]) == (1, 0)
    assert f"†: only {summary.replicates['coverage']} fits gave" in " ".join(
        run_cli("report", tmp_path / "out").stdout.split()
    )


def test_replay_moved_results_need_study_directory(tmp_path):
    write_plugin(tmp_path, OLS_BODY)
    run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=2)
    (deeper := tmp_path / "a/b").mkdir(parents=True)
    args = "replay", (tmp_path / "out").rename(deeper / "out"), "--replicate", 1, "--data", "d.csv"
    assert "study's directory" in run_cli_process(*args, cwd=deeper, status=2).stderr
    assert (deeper / "d.csv").exists()
    assert "recur exactly" in run_cli_process(*args, cwd=tmp_path).stdout


def test_plugin_failing_in_one_scenario_does_not_stop_run(tmp_path):
    write_plugin(tmp_path, f"assert len(data.z) > 20\n{OLS_BODY}")
    assert run_study(tmp_path, estimators=[PLUGIN_ENTRY], n=[20, 40]).groupby(
        "n"
    ).failed.max().tolist() == [
        30,
        0,
    ]


@pytest.mark.parametrize(
    "import_statement",
    ["from tools.inner import K", "K = __import__('tools.inner').inner.K", "inside fit"],
)
def test_plugin_edited_import_refits_only_that_estimator(tmp_path, capsys, import_statement):
    (tmp_path / "tools").mkdir()
    local_import = "from tools.inner import K\n" * (import_statement == "inside fit")
    write_plugin(
        tmp_path,
        local_import + 'return {"coef": [K] * 3}',
        "" if local_import else import_statement,
    )
    for value, reused_count in ((1, 0), (1, 60), (2, 30)):
        (tmp_path / "tools/inner.py").write_text(f"K = {value}")
        (tmp_path / "unrelated.py").write_text(f"K = {reused_count}")
        summary = run_study(tmp_path, estimators=["wls", PLUGIN_ENTRY])
        assert f"Reusing {reused_count} stored" in capsys.readouterr().err
        assert (
            summary.query("estimator == 'mine' and measure == 'mean'").value.tolist() == [value] * 3
        )


def test_plugin_functions_with_same_name_are_distinct(tmp_path):
    (package := tmp_path / "pack").mkdir()
    (package / "__init__.py").write_text("from . import one, two")
    for name, value in (("one", 1), ("two", 2)):
        (package / f"{name}.py").write_text(f"def fit(data, rng): return dict(coef=[{value}] * 3)")
    summary = run_study(tmp_path, estimators=["pack.one:fit", "pack.two:fit"])
    assert summary.query("measure == 'mean' and term == 'x1'").value.tolist() == [1, 2]


def test_plugin_edited_during_run_raises_error(tmp_path):
    write_plugin(tmp_path, f"open(__file__, 'a').write('#')\nos._exit(1)\n{OLS_BODY}")
    with pytest.raises(CensorsimError, match="changed during the run"):
        run_study(tmp_path, estimators=[PLUGIN_ENTRY])


@pytest.mark.parametrize(
    ("estimator", "preamble", "message"),
    [
        (
            PLUGIN_ENTRY,
            "import absent_thing",
            r"line \d+: estimators.use: .*mine.py, line 1.*absent_thing",
        ),
        (PLUGIN_ENTRY, "def (:", "SyntaxError"),
        ({"use": "mine.py:fti"}, "", "Did you mean 'fit'"),
        ({"use": "sklearn.svm:SVR"}, "", "goes under `model`"),
        ({"use": "wls", "model": "sklearn.neighbors:KNeighborsRegressor"}, "", "sample_weight"),
        ({"use": "sdt", "model": "sklearn.svm:SVR", "options": {"gama": 1}}, "", "gama"),
    ],
)
def test_plugin_unusable_code_raises_input_error(tmp_path, estimator, preamble, message):
    write_plugin(tmp_path, OLS_BODY, preamble)
    with pytest.raises(InputError, match=message):
        run_study(tmp_path, estimators=[estimator])


def test_user_code_added_replicates_match_single_run(tmp_path):
    write_plugin(tmp_path, OLS_BODY)
    forest = {
        "use": "wls",
        "model": "sklearn.ensemble:RandomForestRegressor",
        "options": {"n_estimators": 3},
    }
    estimators = [forest, {"name": "mine", "use": "mine:fit", "se": "bootstrap", "resamples": 20}]
    run_study(tmp_path, "a", estimators=estimators, replicates=3)
    extended, single_run = (
        run_study(tmp_path, out, estimators=estimators, replicates=8) for out in "ab"
    )
    pd.testing.assert_frame_equal(extended, single_run, check_exact=True)
    assert single_run.query("measure == 'model_se'").value.between(0.05, 3).tolist() == [True] * 3


GENERATOR = """\
def draw(n, rng, shape):
    a, t = rng.normal(size=n), rng.uniform(size=n)
    f = t * 0 if shape == "flat" else {}
    mean = 2 * a + f
    return {{"x": {{"a": a}}, "t": t, "f": f, "mean": mean, "y": mean + rng.normal(size=n)}}
"""
GENERATED = {
    "generate": "data.py:draw",
    "covariates": None,
    "error": None,
    "beta": {"a": 2},
    "factors": {"shape": ["flat", "bent"]},
}


def test_data_function_is_unbiased_and_refitted_after_edit(tmp_path, capsys):
    for curve, reused_count in (("9 * t**2", 0), ("9 * t**2", 400), ("8 * t**2", 0)):
        (tmp_path / "data.py").write_text(GENERATOR.format(curve))
        summary = run_study(
            tmp_path, n=100, replicates=200, test_rows=150, estimators=["bj_ss"], **GENERATED
        )
        assert f"Reusing {reused_count} stored" in capsys.readouterr().err
    for name, expected in (("bias", 0), ("censored", 0.3)):
        rows = summary[summary.measure == name]
        assert len(rows) == 2 and ((rows.value - expected).abs() < 4 * rows.mcse).all()
    assert summary.query("measure == 'test_mse'").value.between(1, 1.2).tolist() == [True] * 2


def test_data_function_wrong_length_raises_input_error(tmp_path):
    (tmp_path / "data.py").write_text(
        "def draw(n, rng, shape):\n    return {'x': {'a': [1]}, 'y': 1, 'mean': 1}"
    )
    with pytest.raises(InputError, match=r"generate: 'x.a' must be 40 numbers"):
        run_study(tmp_path, **GENERATED)


@pytest.mark.parametrize(("seed", "message"), [("1", "same y every time"), ("", "be repeated")])
def test_data_function_ignoring_rng_raises_input_error(tmp_path, seed, message):
    replacement = f"    import numpy\n    rng = numpy.random.default_rng({seed})\n    a, t"
    (tmp_path / "data.py").write_text(GENERATOR.format("t").replace("    a, t", replacement))
    with pytest.raises(InputError, match=message):
        run_study(tmp_path, **GENERATED)


def test_plugin_series_result_is_matched_by_name(tmp_path):
    preamble = "import pandas as pd"
    write_plugin(
        tmp_path, 'return {"coef": pd.Series({"x1": 5, "intercept": 7, "x2": 9})}', preamble
    )
    summary = run_study(tmp_path, estimators=[PLUGIN_ENTRY], replicates=2)
    assert summary.query("measure == 'mean'").value.tolist() == [7, 5, 9]
    write_plugin(
        tmp_path, 'return {"coef": pd.Series({"x1": 5, "Intercept": 7, "x2": 9})}', preamble
    )
    with pytest.raises(
        CensorsimError, match=r"unknown term 'Intercept'\. Did you mean 'intercept'"
    ):
        run_study(tmp_path, estimators=[PLUGIN_ENTRY])


def test_run_with_user_code_leaves_no_state_or_child_process(tmp_path, monkeypatch):
    # An earlier test's `replay` imports its user code into this process.
    for name in [name for name in sys.modules if name.startswith("censorsim_user")]:
        monkeypatch.delitem(sys.modules, name)
    (tmp_path / "data.py").write_text(GENERATOR.format("t"))
    write_plugin(tmp_path, OLS_BODY)
    before = list(sys.path), np.random.get_state()[1].tolist(), set(psutil.Process().children())
    censorsim.run(
        write_study(tmp_path, estimators=[PLUGIN_ENTRY], **GENERATED), tmp_path / "out", jobs=2
    )
    children = {c for c in psutil.Process().children() if "tracker" not in " ".join(c.cmdline())}
    assert (sys.path, np.random.get_state()[1].tolist()) == before[:2] and children <= before[2]
    assert not [name for name in sys.modules if name.startswith("censorsim_user")]
