"""Studies with several smooth terms, from the study file to the report."""

import numpy as np
import pandas as pd
import pytest
from support import (
    PLUGIN_ENTRY,
    SMOOTH,
    assert_same_fits,
    build_study_plan,
    load_failures,
    require_programs,
    run_cli,
    run_study,
    write_plugin,
    write_study,
)

import censorsim
from censorsim import InputError
from censorsim.config.smooth_terms import split_into_curves
from censorsim.execution.task_runner import simulate_batches
from censorsim.expressions.study_syntax import bind, parse
from censorsim.metrics.results import open_results
from censorsim.reporting.figures.selection import FigureBuilder
from censorsim.simulation.sampling import evaluate

ADDITIVE = {
    "replicates": 6,
    "beta": {"x1": 2, "x2": -1},
    "t": {"t1": "uniform(0, 1)", "t2": "uniform(-2, 2)"},
    "f": {"t1": "sin(6 * t1)", "t2": "t2^2"},
    "estimators": ["wls"],
}
HAZARD = {"error": None, "hazard": "weibull_hazard(1, 2)"}
GENERATED = dict.fromkeys(["covariates", "t", "f", "error"]) | {"beta": {"x1": 2}}
# The band of t1 always covers the true curve, and that of t2 only where |t2 - mean| <= 1.
PYTHON_CURVES = """\
t1, t2 = data.t.T
f = np.column_stack([np.sin(6 * t1) + 7, t2**2 + t2])
return {"coef": {"x1": 2}, "f": f, "f_lower": f - 1, "f_upper": f + 1}"""
R_CURVES = """fit <- function(data) with(data, list(
  coef = c(x1 = 2), f = cbind(`s(t2)` = t2^2 + t2, `s(t1)` = sin(6 * t1) + 7),
  f_se = matrix(1 / qnorm(0.975), nrow(data), 2)
))"""
PYTHON_DRAW = """\
import numpy as np

def draw(n, rng):
    x1, a, b = rng.normal(size=(3, n))
    mean = 2 * x1 + 3 * b
    return {"x": {"x1": x1}, "t": {"a": a, "b": b}, "f": {"b": 3 * b}, "mean": mean, "y": mean}
"""
R_DRAW = """draw <- function(n) {
  x1 <- rnorm(n); t <- cbind(a = rnorm(n), b = rnorm(n)); mean <- 2 * x1 + 3 * t[, "b"]
  list(x = data.frame(x1), t = t, f = list(b = 3 * t[, "b"]), mean = mean, y = mean)
}"""


def simulate_replicates(directory, **changes):
    scenario = build_study_plan(write_study(directory, **ADDITIVE | changes)).scenarios[0]
    return simulate_batches(scenario, range(1, 7), None)[0]


def load_column(directory, name, terms=("t1", "t2")):
    """The values of the only estimator, as (replicate, term)."""
    fits = censorsim.load(directory / "out")
    return fits.pivot(index="replicate", columns="term", values=name)[list(terms)].to_numpy()


@pytest.mark.parametrize("seed", range(30))
def test_curves_of_random_additive_expression_sum_to_it(seed):
    rng, names = np.random.default_rng(seed), ["a", "b", "c"]

    def draw_expression(depth):
        if not depth:
            return rng.choice(["sin({})", "{}^2", "{}", "1.5"]).format(rng.choice(names))
        form = rng.choice(["({}) + ({})", "({}) - ({})", "2 * ({} + {})", "-({} - {}) / 3"])
        return form.format(draw_expression(depth - 1), draw_expression(rng.integers(depth)))

    tree = bind(parse(draw_expression(4)), {})
    variables = dict(zip(names, rng.normal(size=(3, 9)), strict=True))
    curves = zip(names, split_into_curves(tree, names), strict=True)
    total = sum(evaluate(curve, {name: variables[name]}, None, (9,)) for name, curve in curves)
    assert np.ptp(evaluate(tree, variables, None, (9,)) - total) < 1e-12
    assert split_into_curves(("add", tree, ("multiply", "a", "b")), names) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": {"t3": "t1"}}, "not a variable under `t`"),
        ({"f": {"t1": "t1 * x1"}}, "the curve of t1 cannot use x1"),
        ({"f": {"t1": "t2"}}, "the curve of t1 cannot use t2"),
        ({"f": "sin(t)"}, "'t' is not known here"),
        ({"t": {"x1": "uniform(0, 1)"}, "f": None}, "this name is taken"),
        ({"t": {"z": "uniform(0, 1)"}, "f": None}, "this name is taken"),
        ({"t": {"t1": "t2", "t2": "uniform(0, 1)"}}, "defined later"),
        ({"t": {}}, "at least one entry"),
        ({"t": {f"t{k}": "uniform(0, 1)" for k in range(21)}}, "limit of 20"),
        ({"beta": {"t1": 1}}, "belongs in `f`"),
        ({"figures": [{"kind": "curves", "term": "x1"}]}, "not a smooth term"),
        (
            {"t": {"t1": "uniform(0, 1)", "t2": "bernoulli(0.5)"}, "estimators": ["ss"]},
            "3 distinct values of t2",
        ),
    ],
)
def test_invalid_design_is_rejected(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        build_study_plan(write_study(tmp_path, **ADDITIVE | changes))


def test_mapping_of_t_alone_equals_plain_expression(tmp_path):
    run_study(tmp_path, "plain", **SMOOTH)
    run_study(tmp_path, "named", **SMOOTH | {key: {"t": SMOOTH[key]} for key in ("t", "f")})
    assert_same_fits(tmp_path / "plain", tmp_path / "named")


def test_smooth_variable_and_covariate_have_different_cache_keys(tmp_path):
    covariates, uniform = {"x1": "normal(0, 1)", "x2": "normal(0, 1)"}, "uniform(0, 1)"
    changes = {"t": {"t1": uniform}, "covariates": {"t2": uniform} | covariates, "f": "t1 + t2"}
    both = changes | {"t": {"t1": uniform, "t2": uniform}, "covariates": covariates}
    plans = [build_study_plan(write_study(tmp_path, **ADDITIVE | c)) for c in (changes, both)]
    assert plans[0].manifest.get_keys().isdisjoint(plans[1].manifest.get_keys())


@pytest.mark.parametrize(
    "changes", [{}, {"entry": "normal(-2, 1)", "estimators": ["cox"]}, {"fixed_covariates": True}]
)
def test_true_curves_belong_to_their_variables(tmp_path, changes):
    t = {"t1": "x2 + uniform(0, 1)", "flat": "normal(0, 1)", "t2": "t1 + normal(0, 1)"}
    batch = simulate_replicates(tmp_path, t=t, **changes)
    t1, flat, t2 = batch.data.t.swapaxes(0, 1)
    np.testing.assert_allclose(batch.f, np.stack([np.sin(6 * t1), 0 * flat, t2**2], axis=1))
    linear_part = 2 * batch.data.x[:, 1] - batch.data.x[:, 2]
    np.testing.assert_allclose(batch.mean, linear_part + batch.f.sum(axis=1))


def test_interaction_has_true_mse_and_no_curves(tmp_path):
    measures = set(run_study(tmp_path, **ADDITIVE | {"f": "t1 * t2"}).measure)
    assert "true_mse" in measures
    assert "f_mse" not in measures


@pytest.mark.parametrize("changes", [{}, HAZARD | {"estimators": ["cox"]}])
def test_scores_of_linear_terms_equal_direct_computation(tmp_path, changes):
    batch = simulate_replicates(tmp_path, **changes)
    summary = run_study(tmp_path, **ADDITIVE | changes)
    coef = load_column(tmp_path, "estimate", ["x1", "x2", "t1", "t2"])[:, :, None]
    errors = coef[:, 2:] * batch.data.t - batch.f
    np.testing.assert_allclose(load_column(tmp_path, "f_mse"), errors.var(axis=2))
    rows = summary[summary.measure == "f_mse"]
    assert list(rows.term) == ["t1", "t2"]
    np.testing.assert_allclose(rows.value, errors.var(axis=2).mean(axis=0))
    if changes:
        errors = ((coef[:, :2] - [[2], [-1]]) * batch.data.x[:, 1:] + errors).sum(axis=1)
        np.testing.assert_allclose(load_column(tmp_path, "true_mse")[:, 0], errors.var(axis=1))


def test_risk_score_is_not_compared_with_mean(tmp_path):
    summary = run_study(tmp_path, **ADDITIVE | HAZARD | {"estimators": ["cox", "wls"]})
    measures = set(summary[summary.estimator == "wls"].measure)
    assert "true_mse" in measures
    assert measures.isdisjoint({"true_mse_ratio", "f_mse"})


def test_time_varying_coefficient_leaves_curves_but_no_true_mse(tmp_path):
    changes = HAZARD | {"beta": {"x1": "time > 1"}, "estimators": ["cox"]}
    changes |= {"covariates": {"x1": "bernoulli(0.5)"}}
    measures = set(run_study(tmp_path, **ADDITIVE | changes).dropna(subset="value").measure)
    assert measures & {"true_mse", "f_mse"} == {"f_mse"}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["mine.py:fit", "mine.R:fit"])
def test_plugin_curves_and_bands_are_scored(tmp_path, target):
    if ".R" in target:
        require_programs("Rscript")
    write_plugin(tmp_path, PYTHON_CURVES)
    (tmp_path / "mine.R").write_text(R_CURVES)
    t2 = simulate_replicates(tmp_path).data.t[:, 1]
    run_study(tmp_path, **ADDITIVE | {"estimators": [target]})
    coverage = (np.abs(t2 - t2.mean(axis=1, keepdims=True)) <= 1).mean(axis=1)
    expected = {"f_mse": (np.zeros(6), t2.var(axis=1)), "f_coverage": (np.ones(6), coverage)}
    for name, columns in expected.items():
        np.testing.assert_allclose(load_column(tmp_path, name).T, columns, atol=1e-12)
    assert np.isnan(load_column(tmp_path, "true_mse")).all()


@pytest.mark.slow
def test_invalid_plugin_curves_fail_with_their_reason(tmp_path):
    results = {
        "{'f': data.t.T}": "f has shape (2, 40), but (40, 2) is needed",
        "{'f': {'t3': data.z}}": "unknown smooth term 't3'",
        "{'f': data.t * np.nan}": "f is not finite",
        "{'f_se': data.t}": "a band needs f",
        "{'f': data.t, 'f_lower': data.t}": "both f_lower and f_upper",
        "{'f': data.t, 'f_lower': data.t + 1, 'f_upper': data.t}": "f_lower is above f_upper",
    }
    write_plugin(tmp_path, f"return [{', '.join(results)}, {{'f': data.t}}][rng.integers(7)]")
    run_study(tmp_path, **ADDITIVE | {"replicates": 80, "estimators": [PLUGIN_ENTRY, "wls"]})
    reasons = " ".join(load_failures(tmp_path))
    assert [message for message in results.values() if message not in reasons] == []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "code"), [("data.py", PYTHON_DRAW), ("data.R", R_DRAW)])
def test_generated_curves_are_recovered_without_noise(tmp_path, name, code):
    if ".R" in name:
        require_programs("Rscript")
    (tmp_path / name).write_text(code)
    run_study(tmp_path, **ADDITIVE | GENERATED | {"generate": f"{name}:draw", "censoring": None})
    np.testing.assert_allclose(load_column(tmp_path, "estimate", "ab"), [[0, 3]] * 6, atol=1e-9)
    assert (load_column(tmp_path, "f_mse", "ab") < 1e-18).all()


@pytest.mark.slow
def test_figures_replay_and_methods_name_each_term(tmp_path):
    write_plugin(tmp_path, "return {'f': {'t1': 2 * data.t[:, 0], 't2': 5 - data.t[:, 1]}}")
    changes = {"f": {"t1": "2 * t1", "t2": "-t2"}, "error": "normal(0, 1e-9)", "censoring": None}
    estimators = ["wls", {"use": "wls", "model": "sklearn.linear_model:LinearRegression"}]
    run_study(tmp_path, **ADDITIVE | changes | {"estimators": [*estimators, PLUGIN_ENTRY]})
    results = open_results(tmp_path / "out")
    builder = FigureBuilder(results)
    parts = builder.split_by_term("curves", dict(builder.iter_default_figures())["curves"])
    pages = [task() for part in parts for task in builder.plan_pages(*part)]
    for page, slope in zip(pages, [2, -1], strict=True):
        lines = [line for axes in page.figure.axes for line in axes.lines]
        assert len(lines) == 6
        for t, f in (line.get_data() for line in lines):  # A plug-in's curve is flat past its rows.
            np.testing.assert_allclose(f[10:-10], slope * t[10:-10], atol=1e-6)
    assert "f(t1) + f(t2)" in " ".join(results.manifest.methods)
    data_path = tmp_path / "data.csv"
    run_cli("replay", tmp_path / "out", "--replicate", 2, "--data", data_path)
    data = pd.read_csv(data_path)
    np.testing.assert_allclose(data.y, 2 * data.x1 - data.x2 + 2 * data.t1 - data.t2, atol=1e-6)
