"""Studies given as dicts, with functions as estimators and data generators."""

import functools
import threading

import numpy as np
import pytest
from support import LINEAR, run_cli_process, run_study

import censorsim
from censorsim import InputError


def build_constant_estimator(value):
    return lambda data, rng, offset=0: {"coef": [value + offset] * len(data.terms)}


def test_run_dict_study_equals_file_study(tmp_path):
    keys = LINEAR | {"n": np.array([40]), "seed": np.int64(5), "estimators": ("wls", "sdt")}
    assert censorsim.run(keys, tmp_path / "dict", jobs=1).equals(run_study(tmp_path))


@pytest.mark.slow
def test_run_function_with_changed_closure_alone_is_refitted(tmp_path, capsys):
    def draw(n, rng):
        return {"x": {"a": (a := rng.normal(size=n))}, "mean": a, "y": a + rng.normal(size=n)}

    for value, reused_count in ((2, 0), (2, 9), (3, 6)):
        partial = {"name": "c", "use": functools.partial(build_constant_estimator(1), offset=4)}
        estimators = [
            build_constant_estimator(1),
            {"name": "b", "use": build_constant_estimator(value)},
            partial,
        ]
        keys = {"n": 9, "generate": draw, "beta": {"a": 1}, "estimators": estimators}
        summary = censorsim.run(keys, tmp_path / "out", replicates=3, jobs=1)
        assert summary.query("measure == 'mean'").value.tolist() == [1, value, 5]
        assert f"Reusing {reused_count} stored" in capsys.readouterr().err
    assert (
        "given from Python"
        in run_cli_process("replay", tmp_path / "out", "--replicate", 1, status=2).stderr
    )


def test_run_invalid_dict_reports_key(tmp_path):
    lock, cyclic_list = threading.Lock(), []
    cyclic_list.append(cyclic_list)
    for keys, message in (
        ({"replicats": 3}, "study: replicats: not a key. Did you mean 'replicates'"),
        ({"n": {20, 30}}, "n: a set is not"),
        ({"n": cyclic_list}, "nested deeper than the limit"),
        ({"error": np.random.normal}, "error: a .* is not a number"),
        ({"estimators": lambda data, rng: lock}, "cannot be sent to another process"),
    ):
        with pytest.raises(InputError, match=message):
            censorsim.run(LINEAR | keys, tmp_path)
