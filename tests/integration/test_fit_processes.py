"""`fit` with other processes: plug-ins, LaTeX and a new interpreter."""

import html
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from support import CONFIGS, compile_latex

import censorsim
from censorsim import CensorsimError

KIDNEY = pd.read_csv(CONFIGS / "kidney.csv")
COLON = pd.read_csv(CONFIGS / "colon.csv")
SPECIAL_NAME = "<i>a_b&5%|$x"


def fit_kidney(data=KIDNEY, **options):
    return censorsim.fit(data, "time", "status", **({"linear": "age"} | options))


PLUGIN_SOURCE = """\
import os
import numpy as np
import plugin_sibling

def fit(data, rng):
    return {"coef": np.linalg.lstsq(data.x, data.z)[0] + np.random.normal()}

def crash(data, rng):
    os._exit(7)

class Mean:
    def fit(self, x, y):
        self.mean = y.mean()

    def predict(self, x):
        return np.full(len(x), self.mean)
"""


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "plugin_sibling.py").touch()
    (tmp_path / "user_plugin.py").write_text(PLUGIN_SOURCE)
    return tmp_path / "user_plugin.py"


def test_fit_plugin_preserves_caller_generators_path_and_modules(plugin_path):
    def get_state():
        _, key, *rest = np.random.get_state()
        return key.tolist(), rest, random.getstate(), list(sys.path), sys.dont_write_bytecode

    before, modules = get_state(), set(sys.modules)
    regressor = {"name": "mean", "correction": "none", "model": f"{plugin_path}:Mean"}
    fits = fit_kidney(estimators=[f"{plugin_path}:fit", regressor]).fits
    assert fits.cv_rank_loss.notna().all()
    assert get_state() == before
    assert not [
        name
        for name in set(sys.modules) - modules
        if name.startswith("plugin_sibling") or "user_plugin" in name
    ]


def test_fit_plugin_crash_raises_with_exit_status(plugin_path):
    with pytest.raises(CensorsimError, match=r"user_plugin.py:crash crashed .* exit status 7"):
        fit_kidney(estimators=[f"{plugin_path}:crash"])


def test_cross_validation_memorising_plugin_scores_chance(tmp_path):
    source = "def fit(data, rng):\n    z_by_t = dict(zip(data.t, data.z))\n"
    (tmp_path / "plugin.py").write_text(
        source + "    return {'predict': lambda x, t: [z_by_t.get(v, 0) for v in t]}"
    )
    data = KIDNEY.assign(u=np.arange(76), status=1)
    fits = fit_kidney(
        data, linear="age,frail,disease", smooth="u", estimators=[f"{tmp_path}/plugin.py:fit"]
    ).fits
    assert fits.fit_mse[0] == 0 and fits.cv_concordance[0] == 0.5


def test_fit_plugin_interval_and_p_value_are_reported(tmp_path):
    returned = "{'coef': [1, 2], 'lower': [0, 1.5], 'upper': [3, 9], 'p': [0.5, 0.25]}"
    (tmp_path / "plugin.py").write_text(f"def fit(data, rng):\n    return {returned}\n")
    result = censorsim.fit(
        COLON, "time", "status", linear="age", estimators=[f"{tmp_path}/plugin.py:fit"]
    )
    assert result.loc[1, ["lower", "upper", "p"]].tolist() == [1.5, 9, 0.25]
    assert "time_ratio" not in result


def test_fit_special_characters_are_escaped_in_every_format(tmp_path):
    data = COLON.rename(columns={"age": SPECIAL_NAME})
    options = {"linear": ["rx", SPECIAL_NAME], "log": True, "estimators": "gehan,bj,weibull,wls"}
    result = censorsim.fit(data, "time", "status", out=tmp_path / "out", **options)
    text = compile_latex(tmp_path / "out/tables.tex", tmp_path)
    assert SPECIAL_NAME in text and "continued" not in text
    markdown = MarkdownIt().enable("table").render((tmp_path / "out/tables.md").read_text())
    for page in (markdown, (tmp_path / "out/report.html").read_text(), result._repr_html_()):
        assert html.escape(SPECIAL_NAME) in page and "<i>" not in page
        assert "time ratio" in page and "Follow-up is short" in page


def test_import_fit_command_does_not_load_formulaic():
    code = "import sys, censorsim.analysis.command; sys.exit('formulaic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
