"""Delayed entry, left censoring, visits and clusters in a study's design."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import build_study_plan, require_programs, run_cli, run_study, write_study

import censorsim
from censorsim.data.response import Response
from censorsim.errors import InputError
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.limit_fits import pool_replicates
from censorsim.execution.task_runner import simulate_batches
from censorsim.simulation.blocks import draw_block, draw_test_block
from censorsim.simulation.clusters import renumber_clusters

STUDY = {
    "n": 50,
    "log": True,
    "covariates": {"x": "normal(0, 1)"},
    "beta": {"intercept": 1, "x": 0.5},
    "error": "normal(0, 1)",
    "estimators": ["tobit"],
}
HAZARD = {"error": None, "hazard": "0.5", "beta": {"x": 0.5}}
GENERATED = {"covariates": None, "error": None, "generate": "data.py:draw"}
CLUSTERS = {"size": 4, "shared": {"b": "normal(0, 1)"}}
VISITS = {"count": 4, "gap": "uniform(0.5, 1.5)"}
GENERATOR = """
import numpy as np
def draw(n, rng):
    x = np.sort(rng.normal(size=n))
    mean = 1 + 0.5 * x
    y = mean + rng.normal(size=n)
    time = np.exp(y)
    return {"x": {"x": x}, "y": y, "mean": mean} | EXTRA
"""
R_GENERATOR = """
draw <- function(n) {
  time <- rexp(n)
  list(x = data.frame(x = rnorm(n)), lower = pmin(floor(time), 2),
       upper = ifelse(time > 2, NA, ceiling(time)), cluster = rep(c(7, 3), length.out = n))
}
"""


def build_plan(directory, extra="{}", **changes):
    (directory / "data.py").write_text(GENERATOR.replace("EXTRA", extra))
    return build_study_plan(write_study(directory, **(STUDY | {"censoring": None} | changes)))


def draw_first_block(directory, extra="{}", **changes):
    scenario = build_plan(directory, extra, **changes).scenarios[0]
    with WorkerPool(1) as workers:
        if scenario.design.generate:
            workers.supervisor.inspect(scenario.design.generate)
        return draw_block(scenario, 0, workers.supervisor)


def assert_censored_proportion(response, expected):
    standard_error = np.sqrt(expected * (1 - expected) / response.z.size)
    assert 1 - response.event.mean() == pytest.approx(expected, abs=4 * standard_error)


@pytest.mark.parametrize("design", [{}, HAZARD, {"log": False}])
@pytest.mark.parametrize("keys", [{}, {"time": "exponential(1)"}, {"time": "x^2 + 1", "end": 6}])
def test_entry_calibrates_among_rows_seen(tmp_path, design, keys):
    block = draw_first_block(
        tmp_path, **design, entry="uniform(0, 2)", censoring={"level": 0.4} | keys
    )
    response, y = block.response, block.rows.y
    assert response.z.shape[1] == 50
    assert (response.entry < response.z).all()
    assert (np.where(response.event, response.z == y, response.z < y)).all()
    assert_censored_proportion(response, 0.4)


def test_entry_censoring_times_run_from_entry(tmp_path):
    response = draw_first_block(tmp_path, entry="uniform(0, 2)", censoring={"time": 1.5}).response
    follow_up = np.exp(response.z) - np.exp(response.entry)
    np.testing.assert_allclose(follow_up[~response.event], 1.5)
    assert follow_up[response.event].max() < 1.5


@pytest.mark.parametrize("covariate", ["bernoulli(0.5)", "i > n / 2"])
def test_entry_selects_rows_as_bayes_rule_does(tmp_path, covariate):
    block = draw_first_block(tmp_path, **HAZARD, covariates={"x": covariate}, entry=2)
    rates = 0.5 * np.exp([0, 0.5])
    seen = np.exp(-2 * rates)
    x, residual = block.rows.variables["x"], np.exp(block.rows.y) - 2
    assert x.mean() == pytest.approx(seen[1] / seen.sum(), abs=4 * 0.5 / np.sqrt(x.size))
    assert stats.kstest((residual * rates[x.astype(int)]).ravel(), "expon").pvalue > 1e-3
    drawn_counts = 50 / (1 - block.rows.truncated)
    standard_error = drawn_counts.std() / np.sqrt(len(drawn_counts))
    assert drawn_counts.mean() == pytest.approx(50 / seen.mean(), abs=4 * standard_error)


def test_entry_leaves_truths_and_test_rows_untruncated(tmp_path):
    keys = HAZARD | {"estimands": {"s": {"survival": 3}}, "test_rows": 50}
    keys["estimators"] = [{"use": "kaplan_meier", "entry": "ignore"}]
    plan = build_plan(tmp_path, **keys, entry=2)
    record = plan.manifest.scenarios[0]

    def compute_survival(time):
        return integrate.quad(
            lambda x: np.exp(-0.5 * np.exp(x / 2) * time) * stats.norm.pdf(x), -9, 9
        )[0]

    (truth,) = record.simulated_truths.values()
    assert truth.values["s"] == pytest.approx(compute_survival(3), abs=1e-3)
    test_times = np.exp(draw_test_block(plan.scenarios[0], 0, None).y)
    assert (test_times > 2).mean() == pytest.approx(compute_survival(2), abs=0.012)
    (curve,) = record.true_curves
    assert curve.survival[20] == pytest.approx(compute_survival(curve.times[20]), abs=0.025)


@pytest.mark.parametrize("keys", [{}, {"time": "normal(0, 1)"}, {"time": 0}])
def test_left_censoring_calibrates_detection_limit(tmp_path, keys):
    censoring = {"side": "left", "level": 0.3} | keys
    block = draw_first_block(tmp_path, log=False, censoring=censoring, estimators=["bj"])
    response, y = block.response, block.rows.y
    assert response.kind == "left censoring"
    assert np.where(response.event, response.z == y, response.z > y).all()
    assert_censored_proportion(response, 0.3)


@pytest.mark.parametrize("is_log", [True, False])
@pytest.mark.parametrize(
    ("count", "gap"), [(4, "0.5"), (70, "0.5"), (4, "0.5 + 0 * x"), (4, "uniform(0.5, 0.5)")]
)
def test_visits_give_enclosing_visit_times(tmp_path, is_log, count, gap):
    censoring = {"visits": {"count": count, "gap": gap}}
    block = draw_first_block(tmp_path, log=is_log, censoring=censoring)
    visits, y = 0.5 * np.arange(1, count + 1), block.rows.y[..., None]
    visits = np.log(visits) if is_log else visits
    np.testing.assert_allclose(block.response.lower, np.where(visits < y, visits, -np.inf).max(2))
    np.testing.assert_allclose(block.response.upper, np.where(visits >= y, visits, np.inf).min(2))
    expected = Response.from_bounds(block.response.lower, block.response.upper, is_log)
    np.testing.assert_allclose(block.response.z, expected.z, atol=1e-12)


@pytest.mark.parametrize("design", [{}, HAZARD, {"log": False}])
@pytest.mark.parametrize("gap", [1, "uniform(0.5, 1.5)"])
def test_visits_calibrate_proportion_after_last_visit(tmp_path, design, gap):
    censoring = {"level": 0.25, "visits": {"count": 4, "gap": gap}}
    block = draw_first_block(tmp_path, **design, censoring=censoring)
    assert ((block.response.lower < block.rows.y) & (block.rows.y <= block.response.upper)).all()
    assert_censored_proportion(block.response, 0.25)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"entry": "uniform(0, 5)"},
        {"entry": "uniform(0, 5) * i / n"},
        {"fixed_covariates": True},
        {"censoring": {"visits": VISITS}},
    ],
)
def test_clusters_share_one_draw(tmp_path, keys):
    block = draw_first_block(tmp_path, clusters=CLUSTERS, error="b + normal(0, 1)", **keys)
    steps, b = np.diff(block.response.cluster), block.rows.variables["b"]
    assert (block.response.cluster[:, 0] == 0).all()
    np.testing.assert_array_equal(steps, np.diff(b) != 0)
    assert len(np.unique(b)) == (block.response.cluster[:, -1] + 1).sum()
    assert max(np.bincount(codes).max() for codes in block.response.cluster) == 4
    assert (b.mean() > 0.1) == ("entry" in keys)  # Truncation selects the longer-lived clusters.


def test_clusters_keep_fixed_covariates_fixed(tmp_path):
    clusters = {"size": 5, "shared": {"u": "normal(0, 1)", "b": "normal(u, 1)"}}
    rows = draw_first_block(
        tmp_path, clusters=clusters, covariates={"x": "u"}, fixed_covariates=True
    ).rows
    assert np.ptp(rows.variables["x"], axis=0).max() == 0
    assert len(np.unique(rows.variables["x"])) == 10
    assert np.ptp(rows.variables["b"], axis=0).min() > 0


def test_shared_variable_is_latent_for_truths(tmp_path):
    keys = HAZARD | {"clusters": CLUSTERS, "beta": {"x": 0.5, "b": 1}}
    keys["estimators"] = [{"use": "cox", "cluster": "ignore"}]
    plan = build_plan(tmp_path, **keys)
    assert "b" not in plan.scenarios[0].columns
    assert plan.manifest.scenarios[0].missing_truth_reasons["cox"].startswith("b affects")


def test_pool_replicates_keeps_clusters_distinct(tmp_path):
    scenario = build_plan(tmp_path, clusters=CLUSTERS).scenarios[0]
    (batch,) = simulate_batches(scenario, range(1, 4), None)
    assert (
        np.bincount(pool_replicates([batch.data]).response.cluster[0]).tolist()
        == ([4] * 12 + [2]) * 3
    )


def test_renumber_clusters_matches_unique():
    labels = np.random.default_rng(0).integers(-5, 30, (20, 15)) / 2
    expected = [np.unique(row, return_inverse=True)[1] for row in labels]
    np.testing.assert_array_equal(renumber_clusters(labels), expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"entry": 1000}, "only 0 of .* outlive their entry"),
        ({"entry": 1000} | GENERATED, "only 0 of .* outlive their entry"),
        ({"entry": "normal(0, 1)"}, "must be at least zero"),
        ({"entry": "y"}, "'y' is not known here"),
        ({"entry": 1, "fixed_covariates": True}, "combined with `fixed_covariates`"),
        ({"entry": 1, "censoring": {"visits": VISITS}}, "combined with `censoring.visits`"),
        ({"entry": 1, "censoring": {"side": "left", "level": 0.2}}, "combined with `side: left`"),
        ({"entry": 1, "censoring": {"events": 9}}, "combined with `censoring.events`"),
        ({"entry": 0, "log": False, "censoring": {"time": "normal(0, 1)"}}, "runs from entry"),
        ({"censoring": {"side": "left", "end": 2}}, "combined with `censoring.end`"),
        ({"censoring": {"visits": VISITS, "time": 2}}, "combined with `censoring.time`"),
        ({"censoring": {"visits": VISITS, "level": 0}}, "must be above 0"),
        ({"censoring": {"visits": VISITS | {"count": 2.5}}}, "must be a whole number"),
        ({"censoring": {"visits": VISITS | {"gap": "x"}}}, "must be above zero"),
        ({"censoring": {"visits": VISITS | {"gaps": 1}}}, "Did you mean 'gap'"),
        ({"clusters": {"size": 50}}, "in one cluster"),
        ({"clusters": {"size": 5, "shared": {"b": "x"}}}, "differs between the rows"),
        ({"clusters": {"size": 5, "shared": {"x": 1}}}, "name is taken"),
        ({"clusters": CLUSTERS} | GENERATED, "cannot reach `generate`"),
        ({"entry": 1, "estimators": ["bj"]}, "bj does not support delayed entry"),
    ],
)
def test_invalid_observation_keys_are_rejected(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        build_plan(tmp_path, **keys)


@pytest.mark.parametrize(
    ("extra", "keys", "message"),
    [
        ("{'entry': time * 2}", {}, "exit is after their 'entry', but row 1 has"),
        ("{'entry': -time}", {}, "on the scale of T"),
        ("{'entry': time / 2}", {"entry": 1}, 'its own "entry"'),
        ("{'entry': time / 2}", {"test_rows": 5}, "needs untruncated rows"),
        ("{'entry': time / 2}", {"estimators": ["bj"]}, "bj does not support delayed entry"),
        ("{'lower': time}", {}, 'both "lower" and "upper"'),
        ("{'lower': time * 2, 'upper': time}", {}, "at most 'upper', but row 1 has"),
        ("{'lower': time * 2, 'upper': time * 3}", {}, "must lie between"),
        ("{'lower': time, 'upper': time}", {"censoring": {"level": 0.2}}, "Remove this key"),
        ("{'cluster': x * np.nan}", {}, "must not be missing"),
        ("{'cluster': x > 0}", {"clusters": {"size": 2}}, 'its own "cluster"'),
    ],
)
def test_invalid_generated_observation_is_rejected(tmp_path, extra, keys, message):
    with pytest.raises(InputError, match=message):
        build_plan(tmp_path, extra, **GENERATED, **keys)


def test_generated_entry_starts_study_censoring(tmp_path):
    extra = "{'entry': time / 2, 'cluster': np.arange(n) % 3 * 10}"
    block = draw_first_block(tmp_path, extra, **GENERATED, censoring={"time": 1})
    response = block.response
    np.testing.assert_allclose(response.entry, block.rows.y - np.log(2))
    np.testing.assert_allclose((np.exp(response.z) - np.exp(response.entry))[~response.event], 1)
    assert response.cluster[0, :4].tolist() == [0, 1, 2, 0]


@pytest.mark.slow
def test_r_bounds_are_replayed_without_scores_against_z(tmp_path):
    require_programs("Rscript")
    (tmp_path / "data.R").write_text(R_GENERATOR)
    keys = STUDY | GENERATED | {"generate": "data.R:draw", "censoring": None, "replicates": 5}
    output_directory = tmp_path / "results"
    run_study(tmp_path, "results", **keys)
    fits = censorsim.load(output_directory)
    assert fits["fit_mse"].isna().all()
    assert fits["estimate"].notna().all()
    run_cli("replay", output_directory, "--replicate", "2", "--data", tmp_path / "data.csv")
    data = pd.read_csv(tmp_path / "data.csv")
    assert data["cluster"][:2].tolist() == [1, 0]
    assert set(np.exp(data["upper"].dropna()).round(9)) == {1, 2}
    assert data["lower"].isna().equals(data["upper"] == 0)


@pytest.mark.parametrize(
    ("keys", "phrases"),
    [
        (
            {"entry": "uniform(0, 2)", "log": False, "censoring": {"level": 0.3, "time": 2}}
            | {"estimators": [{"use": "tobit", "entry": "ignore"}]},
            ["only if y exceeded its entry", "C = entry + τ", "entry times ignored"],
        ),
        (
            {"censoring": {"side": "left", "time": 1}, "estimators": ["bj"]},
            ["left-censored z = log max(T, C)"],
        ),
        (
            {"censoring": {"visits": VISITS, "level": 0.2}},
            ["4 visits", "multiplied by τ, with τ ="],
        ),
        ({"clusters": CLUSTERS}, ["clusters of 4", "No estimator observed b."]),
    ],
)
def test_methods_text_states_observation(tmp_path, keys, phrases):
    text = " ".join(build_plan(tmp_path, **keys).manifest.methods)
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_naive_key_without_its_kind_of_response_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no effect in a design without interval censoring"):
        run_study(tmp_path, estimators=[{"use": "tobit", "impute": "midpoint"}])


@pytest.mark.slow
def test_kaplan_meier_late_first_entry_withholds_bootstrap_se(tmp_path):
    estimators = [{"use": "kaplan_meier", "se": "bootstrap", "resamples": 5}]
    keys = {"entry": 3, "estimands": {"s": {"survival": 5}}, "estimators": estimators}
    summary = run_study(tmp_path, **STUDY | keys | {"n": 200}).dropna(subset="value")
    assert "mean" in set(summary.measure)
    assert "coverage" not in set(summary.measure)


def test_table_may_name_likelihood_scale(tmp_path):
    run_study(tmp_path, estimators=["tobit"], tables=[{"measures": ["scale"]}])
    assert "scale" in (tmp_path / "out" / "tables.md").read_text()
