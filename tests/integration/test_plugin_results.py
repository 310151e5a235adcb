"""Plug-in results other than the estimates: intervals, named values, estimands and warnings."""

import numpy as np
import pytest
from support import OLS_BODY, PLUGIN_ENTRY, run_study, write_plugin

import censorsim
from censorsim import CensorsimError, InputError


def run_plugin(directory, body, preamble="import warnings\nimport numpy as np", **keys):
    """Run a plug-in with `body`. Return its fits, and the summary's values by term and measure."""
    write_plugin(directory, body, preamble)
    summary = run_study(directory, **({"estimators": [PLUGIN_ENTRY], "replicates": 20} | keys))
    return censorsim.load(directory / "out"), summary.set_index(["term", "measure"]).value


def test_plugin_intervals_flags_and_values_are_stored(tmp_path):
    fits, summary = run_plugin(
        tmp_path,
        'return {"coef": [1, 2, 3], "se": [1, np.nan, None], "lower": {"x1": -np.inf}, '
        '"upper": {"x1": data.confidence}, "p": [0, 0.5, 1], "df": 7, "converged": data.z[0] > 1, '
        '"values": {"first": data.z[0], "n.iter": 3}}',
        confidence="90%",
    )
    x1_fits = fits.query("term == 'x1'")
    assert (
        x1_fits.failure.isna().all() and x1_fits.se.isna().all() and (x1_fits.estimate == 2).all()
    )
    assert x1_fits[["lower", "upper", "p", "t_df"]].iloc[0].tolist() == [-np.inf, 0.9, 0.5, 7]
    assert summary["", "first"] == pytest.approx(x1_fits["first"].mean())
    assert 0 < summary["", "converged"] == pytest.approx((x1_fits["first"] > 1).mean())
    assert summary["", "n.iter"] == 3


def test_plugin_estimands_are_compared_with_their_true_values(tmp_path):
    keys = {
        "estimands": {"median": "exp(k)"},
        "factors": {"k": 2},
        "estimators": ["wls", PLUGIN_ENTRY],
    }
    for coef in ('{"median": 8, "x1": 2}', "[1, 2, 3, 8]"):
        fits, summary = run_plugin(tmp_path, f'return {{"coef": {coef}}}', **keys)
        assert summary["median", "bias"] == pytest.approx(8 - np.exp(2))
        assert set(fits.query("term == 'median'").estimator) == {"mine"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"estimands": {"x1": 1}}, "a term already"),
        ({"estimands": {"m": "x1"}}, "not a number or a numeric factor"),
        ({"estimands": {"m": "log(0)"}}, "not a finite number"),
        ({"estimands": {"m": 1}, "estimators": "wls"}, "only a plug-in"),
        ({"confidence": 95}, "write 0.95 or 95%"),
        ({"confidence": 0.05}, "below 50%"),
    ],
)
def test_study_invalid_estimands_or_confidence_raise_input_error(tmp_path, keys, message):
    with pytest.raises(InputError, match=rf"line \d+: .*{message}"):
        run_plugin(tmp_path, OLS_BODY, **keys)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"p": [0, 1, 2]', "p is not between 0 and 1"),
        ('"values": {"bias": 1}', "'bias', which is"),
    ],
)
def test_plugin_invalid_result_stops_run_with_reason(tmp_path, entry, message):
    with pytest.raises(CensorsimError, match=message):
        run_plugin(tmp_path, f'return {{"coef": [1, 2, 3], {entry}}}')


def test_plugin_warnings_are_counted_per_fit(tmp_path):
    (tmp_path / "noisy.py").write_text("import warnings\nwarnings.warn('at import')")
    fits, summary = run_plugin(
        tmp_path,
        "import noisy\nwarnings.warn('ignored')\nif data.z[0] > 1: np.log(np.zeros(1))\n"
        'return {"coef": [data.z[0]] * 3}',
        "import warnings\nimport numpy as np\nwarnings.filterwarnings('ignore', 'ignored')",
    )
    assert (fits.warned == (fits.estimate > 1)).all() and 0 < summary["", "warned"] < 1
    assert set(fits.warning.dropna()) == {"RuntimeWarning: divide by zero encountered in log"}
