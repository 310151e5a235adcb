"""Latent and auxiliary variables, and what plug-ins see of them."""

import numpy as np
import pandas as pd
import pytest
from support import build_study_plan, require_programs, run_cli, run_study, write_study

import censorsim
from censorsim.errors import InputError
from censorsim.simulation.blocks import draw_block

DESIGN = {
    "latent": {"u": "normal(0, 1)", "v": "normal(0, 1)"},
    "covariates": {"x": "u + normal(0, 1)"},
    "auxiliary": {"site": "i % 4"},
    "beta": {"x": 1, "v": 2},
    "log": True,
}
PLUGINS = {
    "mine.py": """
def fit(data, rng):
    assert data.terms == ["intercept", "x"] and list(data.auxiliary) == ["site"]
    return {"values": {"site_sum": data.auxiliary["site"].sum(), "first": data.time[0]}}
""",
    "mine.R": """
fit <- function(data) {
  stopifnot(identical(names(data), c("x", "site", "z", "event", "time")))
  list(values = c(site_sum = sum(data$site), first = data$time[1]))
}
""",
}
GENERATORS = {
    "data.py": """
def draw(n, rng):
    x = rng.normal(size=n)
    return {"x": {"x": x}, "auxiliary": {"site": x > 0}, "y": x + rng.normal(size=n), "mean": x}
""",
    "data.R": """
draw <- function(n) {
  x <- rnorm(n)
  list(x = data.frame(x), auxiliary = data.frame(site = x > 0), y = x + rnorm(n), mean = x)
}
""",
}


def replay_data(directory):
    run_cli("replay", directory / "out", "--replicate", 1, "--data", directory / "data.csv")
    return pd.read_csv(directory / "data.csv")


def test_latent_variable_enters_response_but_not_columns(tmp_path):
    scenario = build_study_plan(write_study(tmp_path, **DESIGN)).scenarios[0]
    rows = draw_block(scenario, 0, None).rows
    assert scenario.columns == ("intercept", "x")
    np.testing.assert_allclose(rows.mean, rows.variables["x"] + 2 * rows.variables["v"])


def test_fixed_covariates_fixes_only_their_latent_inputs(tmp_path):
    plan = build_study_plan(write_study(tmp_path, **DESIGN, fixed_covariates=True))
    variables = draw_block(plan.scenarios[0], 0, None).rows.variables
    is_fixed = {name: not np.ptp(variables[name], axis=0).any() for name in "uvx"}
    assert is_fixed == {"u": True, "v": False, "x": True}


@pytest.mark.slow
@pytest.mark.parametrize("file_name", PLUGINS)
def test_plugin_gets_auxiliary_variables_and_time(tmp_path, file_name):
    require_programs(*["Rscript"] * file_name.endswith(".R"))
    (tmp_path / file_name).write_text(PLUGINS[file_name])
    run_study(tmp_path, **DESIGN, replicates=2, estimators=[f"{file_name}:fit"])
    fit, data = censorsim.load(tmp_path / "out").iloc[0], replay_data(tmp_path)
    assert list(data) == ["x", "site", "z", "event", "y"]
    assert fit["site_sum"] == data.site.sum() == 60
    assert fit["first"] == pytest.approx(np.exp(data.z[0]))


@pytest.mark.slow
@pytest.mark.parametrize("file_name", GENERATORS)
def test_generate_returns_auxiliary_variables(tmp_path, file_name):
    require_programs(*["Rscript"] * file_name.endswith(".R"))
    (tmp_path / file_name).write_text(GENERATORS[file_name])
    design = dict.fromkeys(["covariates", "beta", "error", "censoring"]) | {"log": True}
    estimators = [{"use": "cox", "strata": "site"}]
    run_study(tmp_path, **design, generate=f"{file_name}:draw", estimators=estimators)
    data = replay_data(tmp_path)
    assert np.array_equal(data.site, data.x > 0)
    assert set(censorsim.load(tmp_path / "out").term.dropna()) == {"x"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"latent": {"u": "x", "v": 1}}, "'x' is not known here. Latent variables are drawn"),
        ({"latent": {"u": "v", "v": 1}}, "'v' is not known here. It is defined later"),
        ({"auxiliary": {"u": 1}}, "this name is taken"),
        ({"beta": {"site": 1}}, "An auxiliary variable has no coefficient"),
        ({"estimators": [{"use": "cox", "strata": "u"}]}, "'u' is latent"),
    ],
)
def test_invalid_variable_is_rejected(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        build_study_plan(write_study(tmp_path, **(DESIGN | changes)))
