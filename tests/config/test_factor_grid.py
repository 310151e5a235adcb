"""Named levels, chosen scenarios, covariate blocks and `vary`."""

import json
import random
import re
import runpy
from contextlib import suppress
from types import SimpleNamespace

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml
from support import CONFIGS, run_study, write_study

import censorsim
from censorsim.config.loader import read_study
from censorsim.config.schema import Config
from censorsim.errors import InputError
from censorsim.execution.replay import replay_replicate
from censorsim.simulation.covariates import draw_covariates
from censorsim.simulation.sampling import create_generator

STUDY = """\
replicates: 20
factors:
  law:
    Normal: normal(0, sigma)
    10%: x1 * student_t(5)
scenarios:
  - {name: A, n: 40, censoring: 25%, sigma: 2, p: 3}
  - {name: B, n: 60, censoring: 10%, sigma: 1, p: 5, law: Normal}
covariates:
  x: {count: p, correlation: ar1(0.5)}
beta: {intercept: 1, x1: 2, x5: 1}
error: law
estimators:
  - use: wls
    vary: {correction: [koul, stute]}
  - tobit
tables:
  - {measures: true_mse, rows: estimator, columns: scenario}
"""


def read_study_text(directory, text):
    (directory / "study.yaml").write_text(text)
    return read_study(directory / "study.yaml")


def compute_streams(directory, text):
    return {scenario.stream for scenario in read_study_text(directory, text).scenarios}


@pytest.mark.slow
def test_study_with_all_grid_keys_runs_and_replays(tmp_path):
    (tmp_path / "printed.csv").write_text(
        "scenario,law,estimator,measure,printed,runs\n"
        "A,10%,tobit,true_mse,0.3,100\nB,10%,tobit,true_mse,0.3,100\n"
    )
    (printed,) = read_study_text(tmp_path, STUDY + "published: printed.csv").printed
    assert printed.factors["n"] == 40
    output_directory = tmp_path / "out"
    censorsim.run(tmp_path / "study.yaml", output_directory, jobs=1)
    summary = pd.read_csv(output_directory / "summary.csv")
    pairs = set(zip(summary.scenario, summary.law, strict=True))
    assert pairs == {("A", "Normal"), ("A", "10%"), ("B", "Normal")}
    assert set(summary.estimator) == {"wls[correction=koul]", "wls[correction=stute]", "tobit"}
    assert set(summary.scenario[summary.term == "x5"]) == {"B"}
    assert set(censorsim.load(output_directory).scenario) == {"A", "B"}
    for where in ("scenario=B", "scenario=A,law=10%"):
        output_lines = []
        assert replay_replicate(
            output_directory, where, 3, "wls[correction=stute]", None, output_lines.append
        )
        assert output_lines[-1] == "The stored numbers recur exactly."
    for where, message in [("scenario=A", "must give law"), ("scenario=B,n=40", "no scenario")]:
        with pytest.raises(InputError, match=message):
            replay_replicate(output_directory, where, 3, None, None, print)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("name: A", "name: First"),
        ("Normal", "Gaussian"),
        ("normal(0, sigma)", "Normal(0.0, sd=sigma)"),
        ("ar1(0.5)", "AR1( 1/2 )"),
        ("25%, sigma: 2", "0.25, sigma: 2.0"),
    ],
)
def test_streams_equivalent_spelling_or_new_label_are_unchanged(tmp_path, old, new):
    assert compute_streams(tmp_path, STUDY.replace(old, new)) == compute_streams(tmp_path, STUDY)


def test_streams_chosen_scenarios_are_subset_of_full_grid(tmp_path):
    crossing = "  sigma: [1, 2]\n  p: [3, 5]\nn: [40, 60]\ncensoring: {level: [10%, 25%]}\n"
    full = re.sub("scenarios:\n.*\n.*\n", crossing, STUDY).partition("tables")[0]
    assert compute_streams(tmp_path, STUDY) < compute_streams(tmp_path, full)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x1 * student", "x9 * student", "line 5: .*'x9' is not known"),
        ("x1 * student", "x4 * student", "line 12: .*no x4 where the block x has 3"),
        ("x1 * student", "law * student", "line 5: .*only numeric factors"),
        ("x1 * student_t(5)", "normal(0,sigma)", "line 5: .*the same as 'Normal'"),
        ("x1 * student_t(5)", "2 x1", "line 5: .*operator is missing"),
        ("x5: 1", "x5: law", "line 11: .*cannot be random"),
        ("x5: 1", "x6: 1", "line 11: .*not a covariate"),
        ("name: B", "name: A", "line 8: .*two scenarios"),
        ("n: 60, ", "", "line 8: .*`n` is missing"),
        ("sigma: 1", "sigma: 1, level: 2", "line 8: .*not a factor"),
        ("law: Normal", "law: Norml", "line 8: .*Did you mean 'Normal'"),
        ("60, censoring: 10%, sigma: 1, p: 5", "40, censoring: 25%, sigma: 2, p: 3", "repeats"),
        ("p: 5", "p: 2.5", "line 10: .*not a whole number"),
        ("p: 5", "p: 1e9", "line 10: .*limit of 5,000"),
        ("p: 5", "p: 70", "60 rows are too few for 71"),
        ("ar1(0.5)", "exchangeable(-0.3)", "line 10: .*above -0.25"),
        ("ar1(0.5)", "0.5", r"line 10: .*as ar1\(r\)"),
        ("count:", "cont:", "line 10: .*Did you mean 'count'"),
        ("beta:", "  x2: 1\nbeta:", "line 10: .*x2 has a name that is taken"),
        ("stute]", "stuet]", "line 15: .*Did you mean 'stute'"),
        ("correction: [", "lam: [", "line 15: .*not a key that wls can vary"),
        ("- tobit", "- tobbit", "line 16: .*Did you mean 'tobit'"),
        ("[koul, stute]", str(["koul"] * 201), "line 15: .*limit of 200"),
    ],
)
def test_read_study_invalid_grid_reports_line_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_study_text(tmp_path, STUDY.replace(old, new))


@pytest.mark.slow
def test_read_study_random_mutation_loads_or_raises_input_error(tmp_path):
    rng, texts = random.Random(1), ["law", "p", "x", "x1", "n", "scenario", "name", "count", "vary"]
    values = [*texts, None, [], {}, 0, -1, "1e999", "1/0", [[1]], [1, "a"], {"a": "p"}, {"a": {}}]

    def apply_mutation(node):
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if node[key] and isinstance(node[key], dict | list) and rng.random() < 0.8:
            apply_mutation(node[key])
        elif isinstance(node, dict) and rng.random() < 0.3:
            node[rng.choice(texts)] = node.pop(key)
        else:
            node[key] = rng.choice(values)

    valid_count = 0
    for _ in range(150):
        apply_mutation(content := yaml.safe_load(STUDY))
        with suppress(InputError):
            valid_count += bool(read_study_text(tmp_path, json.dumps(content)))
    assert 0 < valid_count < 150


def test_json_schema_grid_keys_are_accepted():
    jsonschema.validate(yaml.safe_load(STUDY), Config.model_json_schema())


@pytest.mark.parametrize("indices", [[0, 1, 2, 3, 4], [0, 3, 4]])
@pytest.mark.parametrize(
    ("structure", "r"), [("ar1", -0.7), ("exchangeable", 0.6), ("exchangeable", -0.2), ("none", 0)]
)
def test_draw_covariates_block_has_requested_covariance(structure, r, indices):
    names, rng = [f"x{index + 1}" for index in indices], create_generator(1, compiled=False)
    drawn = draw_covariates("x", (structure, 5.0, r), rng, (1, 50_000), names)
    lags = np.abs(np.subtract.outer(indices, indices))
    expected = r**lags if structure == "ar1" else np.where(lags, r, 1)
    assert np.cov([drawn[name][0] for name in names]) == pytest.approx(expected, abs=0.025)


@pytest.mark.slow
def test_plugin_with_2000_covariates_runs_at_requested_level(tmp_path):
    (tmp_path / "flat.py").write_text(
        "def fit(data, rng, value):\n    return {'coef': [value] * len(data.terms)}"
    )
    estimator = {"name": "flat", "use": "flat.py:fit", "vary": {"value": [0.5]}}
    block = {"x": {"count": 2000, "correlation": "ar1(0.9)"}}
    run_study(tmp_path, n=200, covariates=block, beta={"x1": 2, "x9": -2}, estimators=[estimator])
    summary = pd.read_csv(tmp_path / "out" / "summary.csv").set_index(["measure", "term"]).value
    assert summary["bias"][["x9", "x2000"]].tolist() == [2.5, 0.5]
    assert summary["censored"].item() == pytest.approx(0.3, abs=0.02)


def test_beta_named_level_is_substituted(tmp_path):
    factors = {"size": {"small": "1 / n", "large": "2"}}
    path = write_study(tmp_path, factors=factors, beta={"x1": "2 * size"})
    assert [dict(scenario.design.beta)["x1"] for scenario in read_study(path).scenarios] == [
        0.05,
        4,
    ]


def test_shipped_lasso_solution_meets_optimality_conditions():
    code, rng = runpy.run_path(str(CONFIGS / "lasso.py")), np.random.default_rng(0)
    x = np.c_[np.ones(40), rng.normal(size=(40, 90))]
    z, event = 2 * x[:, 1] + rng.normal(size=40), rng.random(40) < 0.8
    coef = code["fit"](SimpleNamespace(x=x, z=z, event=event), rng, 0.2)["coef"]
    gradient = (code["stute_weights"](z, event) * (z - x @ coef)) @ x
    selected = np.flatnonzero(coef[1:]) + 1
    assert gradient[selected] == pytest.approx(0.2 * np.sign(coef[selected]), abs=1e-3)
    assert abs(gradient[0]) < 1e-9
    assert np.abs(gradient).max() < 0.201
