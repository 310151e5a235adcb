"""A plug-in's x @ coef is scored as a mean only where its coefficients are those of the mean."""

import numpy as np
import pandas as pd
import pytest
from support import DATA, PLUGIN_ENTRY, require_programs, run_study

import censorsim

PLUGINS = """
import numpy as np

def fit(data, rng):
    return {"coef": np.linalg.lstsq(data.x, data.z)[0]}

def predicting(data, rng):
    coef = fit(data, rng)["coef"]
    return {"coef": coef, "predict": lambda x, t: x @ coef}

def partial(data, rng):
    return {"coef": {data.terms[-1]: 2.0}, "se": [0.5]}
"""
DATA_FUNCTION = """
def draw(n, rng, offset):
    x1 = rng.normal(size=n)
    mean = 1 + 2 * x1 + offset
    return {"x": {"x1": x1}, "mean": mean, "y": mean + rng.normal(size=n)}
"""
SCORES = ["true_mse", "test_mse", "test_r2", "fit_mse", "fit_r2"]
STUDY = {"replicates": 3, "test_rows": 5, "factors": {"offset": [0, 1]}}
COLUMNS = {"time": "time", "event": "status", "linear": "x"}


@pytest.fixture(autouse=True)
def write_plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGINS)


def get_scored_offsets(summary):
    """Return the offsets with scores of the mean, which the summary and the export agree on."""
    offsets = {
        tuple(summary.query("measure == @name").offset) for name in [*SCORES, "true_mse_median"]
    }
    fits = censorsim.load("out")
    offsets |= {tuple(fits.dropna(subset=name).offset.unique()) for name in SCORES}
    assert len(offsets) == 1
    return list(offsets.pop())


def test_mean_scores_follow_truth_without_refitting(tmp_path, capsys):
    def run_with(**keys):
        return run_study(
            tmp_path, **STUDY, error="normal(offset, 1)", estimators=[PLUGIN_ENTRY | keys]
        )

    assert get_scored_offsets(run_with()) == [0]
    note = "mine has no true_mse or other measure of fitted values in 1 scenario"
    assert note in (tmp_path / "out/tables.md").read_text().replace("\\_", "_")
    for truth, expected in [
        ("mean", [0, 1]),
        ({"intercept": "1 + offset"}, [0, 1]),
        ({"intercept": 2}, [1]),
        ({"x1": 3}, []),
    ]:
        capsys.readouterr()
        assert get_scored_offsets(run_with(truth=truth)) == expected
        assert "; 0 to compute" in capsys.readouterr().err


def test_mean_scores_with_predict_are_always_reported(tmp_path):
    summary = run_study(
        tmp_path, **STUDY, error="normal(offset, 1)", estimators=["mine.py:predicting"]
    )
    assert get_scored_offsets(summary) == [0, 1]


def test_mean_scores_with_offset_in_data_function_are_masked(tmp_path):
    (tmp_path / "data.py").write_text(DATA_FUNCTION)
    design = {"generate": "data.py:draw", "covariates": None, "error": None, "censoring": None}
    summary = run_study(
        tmp_path, **STUDY, **design, beta={"intercept": 1, "x1": 2}, estimators=[PLUGIN_ENTRY]
    )
    assert get_scored_offsets(summary) == [0]


def test_survreg_beside_weibull_has_same_estimates_and_no_true_mse(tmp_path):
    require_programs("Rscript")
    censorsim.run(DATA / "cases/same_fit.yaml", "out", jobs=1, replicates=10)
    fits = censorsim.load("out").set_index("estimator")
    survreg, weibull = fits.loc["survreg"], fits.loc["weibull"]
    np.testing.assert_allclose(survreg.estimate, weibull.estimate, rtol=1e-4)
    # The built-in SE is a sandwich, but those of x1 and x2 differ by a factor of 20.
    assert (np.abs(np.log(survreg.se.to_numpy() / weibull.se.to_numpy())) < np.log(2)).all()
    assert survreg.true_mse.isna().all() and weibull.true_mse.notna().all()
    assert "does not apply" not in (tmp_path / "out/tables.md").read_text()


def build_frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"time": rng.random(30), "status": 1, "x": rng.random(30)})


def test_fit_predictions_need_predict_or_truth_mean():
    frame = build_frame()
    estimators = [
        PLUGIN_ENTRY,
        PLUGIN_ENTRY | {"name": "declared", "truth": "mean"},
        "mine.py:predicting",
    ]
    result = censorsim.fit(frame, **COLUMNS, estimators=estimators, predict=frame, out="out")
    expected = np.polyval(np.polyfit(frame.x, frame.time, 1), frame.x)
    for table in (result.fitted, result.predictions):
        assert table["mine"].isna().all()
        np.testing.assert_allclose(table.iloc[:, -2:], np.column_stack([expected] * 2))
    assert result.fits.fit_mse.isna().tolist() == [True, False, False]
    assert result.fits.cv_concordance.nunique(dropna=False) == 1
    (note,) = result.notes
    assert note.startswith("mine has no fitted values") and "truth: mean" in note


def test_fit_plugin_with_some_terms_reports_its_coefficients(tmp_path):
    result = censorsim.fit(build_frame(), **COLUMNS, estimators="mine.py:partial", out="out")
    assert result[["term", "estimate", "se"]].to_numpy().tolist() == [["x", 2, 0.5]]
    assert "2.00" in (tmp_path / "out/tables.md").read_text()
    assert "a coefficient for every term" in (tmp_path / "out/report.html").read_text()
