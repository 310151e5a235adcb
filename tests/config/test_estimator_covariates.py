"""The estimator keys `covariates` and `strata`."""

import numpy as np
import pytest
from support import SMOOTH, build_study_plan, run_cli, run_study, write_plugin, write_study

import censorsim
from censorsim.errors import InputError
from censorsim.storage.manifest import Cell

HIDDEN = {"latent": {"u": "normal()"}, "auxiliary": {"site": "i % 3"}}


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        ({"use": "wls", "covariates": ["x11"]}, "'x11' is not a covariate. Did you mean 'x1'"),
        ({"use": "wls", "covariates": ["x1", "x1"]}, "listed twice"),
        ({"use": "wls", "covariates": ["t"]}, "fitted whenever the design has it"),
        ({"use": "wls", "covariates": ["u"]}, "is latent"),
        ({"use": "wls", "covariates": ["site"]}, "is auxiliary"),
        ({"use": "cox", "strata": "sites"}, "Did you mean 'site'"),
        ({"use": "cox", "strata": ["x1", "x2"]}, "no term left to fit"),
        ({"use": "cox", "covariates": []}, "no term left to fit"),
        ({"use": "ffnn", "covariates": []}, "no term left to fit"),
        ({"use": "logrank_test", "covariates": []}, "needs a `group`"),
        ({"use": "cox", "truth": "mean"}, "not log hazard ratios"),
        ({"use": "ffnn", "truth": "limit"}, "has no coefficients"),
        ({"use": "wls", "limit_rows": 100}, "needs `truth: limit`"),
        ({"use": "wls", "coefficient_scale": "location"}, "only a plug-in"),
    ],
)
def test_estimator_invalid_key_gets_one_message_with_line(tmp_path, estimator, message):
    with pytest.raises(InputError, match=message) as error:
        build_study_plan(write_study(tmp_path, **HIDDEN, estimators=[estimator]))
    assert str(error.value).count(", line ") == 1


def test_covariates_block_name_selects_members_in_each_scenario(tmp_path):
    covariates = {"trt": "i % 2", "x": {"count": "p"}}
    keys = {"covariates": covariates, "beta": {"trt": 1}, "factors": {"p": [1, 3]}}
    path = write_study(tmp_path, **keys, estimators=[{"use": "wls", "covariates": "x"}])
    manifest = build_study_plan(path).manifest
    assert [manifest.get_terms(Cell(i, 0)) for i in (0, 1)] == [("x1",), ("x1", "x2", "x3")]
    assert "only the covariates x1, x2 and x3" in " ".join(manifest.methods)


def test_covariates_empty_list_fits_intercept_alone(tmp_path):
    run_study(tmp_path, estimators=[{"correction": "none", "model": "linear", "covariates": []}])
    fits = censorsim.load(tmp_path / "out")
    assert set(fits.term) == {"intercept"}
    np.testing.assert_allclose(fits.fit_r2, 0, atol=1e-12)


@pytest.mark.slow
def test_covariates_every_kind_of_estimator_fits_subset_and_replays(tmp_path):
    write_plugin(tmp_path, 'return {"coef": np.linalg.lstsq(data.x, data.z)[0]}')
    entries = {
        "plugin": {"use": "mine.py:fit"},
        "bootstrap": {"use": "wls", "se": "bootstrap", "resamples": 5},
        "spline": {"use": "ss"},
        "network": {"use": "ffnn", "hidden": [2]},
        "regressor": {"correction": "none", "model": "sklearn.linear_model:LinearRegression"},
        "linear": {"correction": "none", "model": "linear"},
    }
    estimators = [entry | {"name": name, "covariates": ["x2"]} for name, entry in entries.items()]
    summary = run_study(tmp_path, **SMOOTH, estimators=estimators, test_rows=20, replicates=3)
    assert not summary.failed.any() and "x1" not in set(summary.term)
    test_mse = summary.query("measure == 'test_mse'").set_index("estimator").value
    assert set(test_mse.index) == set(entries)
    assert test_mse["regressor"] == pytest.approx(test_mse["linear"])
    run_cli("replay", tmp_path / "out", "--replicate", 2)
