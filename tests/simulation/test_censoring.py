"""Times on the scale of T, the end of follow-up, dependent censoring and fixed covariates."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from support import build_study_plan, run_cli_process, run_study, write_study

import censorsim
from censorsim import InputError
from censorsim.config.loader import read_study
from censorsim.execution.pilot import describe_censoring_time
from censorsim.reporting.methods_text.censoring_constants import format_solved_values
from censorsim.simulation.blocks import draw_block, draw_test_block

SKEWED = "log(exponential(1))"
EXPONENTIAL = {"log": True, "covariates": None, "beta": {"intercept": 0}, "error": SKEWED}


def draw_blocks(directory, **changes):
    """Return the study's plan, and the first eight blocks of its first scenario."""
    plan = build_study_plan(write_study(directory, **changes))
    return plan, [draw_block(plan.scenarios[0], block_index, None) for block_index in range(8)]


@pytest.mark.parametrize(
    ("censoring", "changes"),
    [
        ({"time": "uniform(0, 1)"}, {"log": True, "error": SKEWED}),
        ({"time": "exponential(1)", "end": 30}, {"log": True, "error": "exponential(1)"}),
        ({"end": 20}, {"log": True, "error": SKEWED}),
        ({"end": "4 - uniform(0, 1)"}, {"error": "lognormal(0, 1)"}),
        ({"time": "0.5 * y + normal(0, 1)", "end": 4}, {"error": SKEWED}),
        ({"time": "exp(y / 2) * exponential(1)"}, {"log": True, "error": "cauchy() / 1e6"}),
        ({"time": "1 + poisson(3)"}, {"log": True}),
        ({"end": 6}, EXPONENTIAL | {"error": "log(1 + poisson(4))"}),
        ({}, {"fixed_covariates": True, "n": 8}),
        ({"time": "exponential(exp(x1))"}, {"fixed_covariates": True, "n": 8, "log": True}),
    ],
)
def test_calibration_any_design_achieves_level(tmp_path, censoring, changes):
    _, blocks = draw_blocks(tmp_path, censoring={"level": 0.4} | censoring, **changes)
    assert 1 - np.mean([block.response.event for block in blocks]) == pytest.approx(0.4, abs=0.004)
    for block in blocks:
        assert np.array_equal(block.response.z == block.rows.y, block.response.event)
        assert (block.response.z <= block.rows.y).all()


def test_calibration_exponential_times_reports_exact_multiplier(tmp_path):
    """The multiplier has a closed-form equation for exponential T and C = min(τU, 2)."""
    expected_tau = brentq(
        lambda tau: (1 - np.exp(-2)) / tau + np.exp(-2) * (1 - 2 / tau) - 0.3, 2, 50
    )
    censoring = {"level": 0.3, "time": "uniform(0, 1)", "end": 2}
    plan, blocks = draw_blocks(tmp_path, censoring=censoring, **EXPONENTIAL)
    tau = np.exp(plan.scenarios[0].calibration.shift)
    assert tau == pytest.approx(expected_tau, rel=0.01)
    assert blocks[0].response.z.max() == np.log(2)
    config = read_study(tmp_path / "study.yaml").config
    assert (
        describe_censoring_time(config, plan.scenarios[0]) == f"min({tau:.4g} × uniform(0, 1), 2)"
    )
    run_study(tmp_path, censoring=censoring, **EXPONENTIAL)
    sentence = f"C = min(τ × uniform(0, 1), 2), with τ = {tau:.4g}."
    assert sentence in " ".join(plan.manifest.methods)
    assert f"τ = {tau:.4g}" in (tmp_path / "out" / "tables.md").read_text()


def test_format_solved_values_many_constants_gives_ranges():
    def format_values(count):
        rows = [(n, c, a) for n in (9, 99) for c in (0.1, 0.2) for a in range(count)]
        return format_solved_values([({"n": n, "censoring": c, "a": a}, a + c) for n, c, a in rows])

    assert format_values(1) == "0.1 (level 10%) and 0.2 (level 20%)"
    assert "1.2 (level 20%, a 1)" in format_values(2)
    assert format_values(9) == "0.1 to 8.1 (level 10%) and 0.2 to 8.2 (level 20%)"


def test_censor_end_only_censors_at_end(tmp_path):
    plan, blocks = draw_blocks(
        tmp_path, censoring={"end": "2 * a"}, factors={"a": 1}, **EXPONENTIAL
    )
    assert plan.scenarios[0].level is None
    assert np.array_equal(blocks[0].response.z, np.minimum(blocks[0].rows.y, np.log(2)))


@pytest.mark.slow
def test_calibration_tied_times_suggests_attainable_levels(tmp_path):
    design = EXPONENTIAL | {"error": "log(1 + poisson(2))"}
    with pytest.raises(InputError, match="so many ties") as error:
        draw_blocks(tmp_path, censoring={"level": 0.5, "time": "1 + poisson(2)"}, **design)
    for level in re.search(r"nearest are (\S+)% and (\S+)%", str(error.value)).groups():
        censoring = {"level": f"{level}%", "time": "1 + poisson(2)"}
        _, blocks = draw_blocks(tmp_path, censoring=censoring, **design)
        proportion = 1 - np.mean([block.response.event for block in blocks])
        assert proportion == pytest.approx(float(level) / 100, abs=0.004)


def test_fixed_covariates_across_blocks_differ_only_in_test_rows(tmp_path):
    design = {"fixed_covariates": True, "t": "uniform(0, 1)", "test_rows": 40}
    plan, blocks = draw_blocks(tmp_path, censoring={"level": [0.2, 0.4]}, **design)
    blocks.append(draw_block(plan.scenarios[1], 0, None))
    test_rows = draw_test_block(plan.scenarios[0], 0, None)
    other_seed_blocks = draw_blocks(tmp_path, seed=6, **design)[1]
    for name in ("x1", "x2", "t"):
        first = blocks[0].rows.variables[name][0]
        assert len(set(first)) == 40
        assert all((block.rows.variables[name] == first).all() for block in blocks)
        assert not np.isin(
            first, [test_rows.variables[name][0], other_seed_blocks[0].rows.variables[name][0]]
        ).any()
    assert len(set(blocks[0].rows.y[:, 0])) == len(blocks[0].response.z)


@pytest.mark.slow
def test_fixed_covariates_two_jobs_give_same_fits(tmp_path):
    run_study(
        tmp_path, fixed_covariates=True, n=3000, log=True, censoring={"level": 0.3, "end": 99}
    )
    censorsim.run(tmp_path / "study.yaml", tmp_path / "two", jobs=2)
    serial, parallel = (censorsim.load(tmp_path / name) for name in ("out", "two"))
    columns = [name for name in serial if name != "seconds"]
    assert serial[columns].equals(parallel[columns])


DATA_FUNCTION = """\
import numpy as np

def draw(n, rng):
    x = rng.normal(size=n)
    y = 1 + 2 * x + rng.normal(size=n)
    last = np.sort(y)[n * 3 // 4 - 1]
    z, event = np.minimum(y, last), y <= last
    return {"x": {"x": x}, %s}
"""
OBSERVED = '"z": z, "event": event'


def write_censoring_function(directory, returned=OBSERVED):
    """Write a data function that censors its rows, and return the study keys that use it."""
    (directory / "own.py").write_text(DATA_FUNCTION % returned)
    omitted_keys = dict.fromkeys(["covariates", "error", "censoring"])
    beta = {"intercept": 1, "x": 2}
    return omitted_keys | {"generate": "own.py:draw", "beta": beta, "estimators": ["tobit"]}


@pytest.mark.parametrize("extra_entries", ["", ', "y": y, "mean": 1 + 2 * x'])
def test_generate_censored_rows_are_fitted(tmp_path, extra_entries):
    summary = run_study(tmp_path, **write_censoring_function(tmp_path, OBSERVED + extra_entries))
    values = summary.dropna(subset="value").groupby("measure").value.max()
    assert values["censored"] == 0.25
    assert abs(values["bias"]) < 0.15
    assert ("true_mse" in values) == bool(extra_entries)
    assert re.search(r"\| 25.0% +\| tobit", (tmp_path / "out" / "tables.md").read_text())
    if not extra_entries:
        run_cli_process(
            "replay", tmp_path / "out", "--estimator", "tobit", "--replicate", 2, cwd=tmp_path
        )


@pytest.mark.parametrize(
    ("returned", "changes", "message"),
    [
        (OBSERVED, {"censoring": {"level": 0.3}}, r"line \d+: censoring: .*its own"),
        (OBSERVED, {"estimators": [{"use": "wls", "correction": "oracle"}]}, 'uncensored "y"'),
        (OBSERVED, {"test_rows": 5}, 'test_rows: .*uncensored "y"'),
        (OBSERVED, {"fixed_covariates": True}, "fixed_covariates: .*constant seed"),
        ('"z": z', {}, 'both "z" and "event"'),
        ('"z": z, "event": event + 1', {}, "'event' must be 1"),
        ('"z": z, "event": ~event, "y": y', {}, "'z' must equal 'y'"),
    ],
)
def test_generate_invalid_censoring_is_rejected(tmp_path, returned, changes, message):
    with pytest.raises(InputError, match=message):
        build_study_plan(
            write_study(tmp_path, **(write_censoring_function(tmp_path, returned) | changes))
        )


def compute_cache_keys(directory, text):
    """Return the cache keys and the replicate counts of the study in `text`."""
    (directory / "study.yaml").write_text(text)
    manifest = build_study_plan(directory / "study.yaml").manifest
    return manifest.get_keys(), manifest.replicates


TOKENS = [
    *"()+-*/^%<>=,.t1 0",
    *("x1", "**", " and ", "not ", "1e308", "sd="),
    *("normal(", "log(", "where(", "gamma(", "centred(", "rexp(", "binomial("),
]
EXPRESSIONS = st.text(max_size=30) | st.lists(st.sampled_from(TOKENS), max_size=14).map("".join)
YAML_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-5, 99)
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["x1", "10%", "a:b"]),
    lambda values: (
        st.lists(values, max_size=3)
        | st.dictionaries(
            st.text(max_size=4) | st.sampled_from(["level", "time"]), values, max_size=3
        )
    ),
    max_leaves=6,
)
BASE_STUDY = """\
seed: 1
replicates: 1000
n: 50
covariates:
  x1: uniform(0, 1)
beta: {x1: -0.5}
t: uniform(0, 6)
f: t**2
error: normal(0, 1)
censoring:
  level: [0.1, 0.25]
estimators:
  - wls
  - {use: ss, smoothing: 0.001}
"""
LOG_STUDY = BASE_STUDY.replace("  level: [0.1, 0.25]", "  time: uniform(0, 1)\n  end: 1e9")
LOG_STUDY += "log: true\nfixed_covariates: true\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("time: uniform(0, 1)", "time: normal(1, 1)", "line 11: censoring.time: .*above zero"),
        ("time: uniform(0, 1)", "time: poisson(3)", "line 11: .*it can be 0"),
        ("time: uniform(0, 1)", "time: normal(4.4, 1)\n  level: 70%", "line 11: .*above zero"),
        ("1e9", "0", "line 12: censoring.end: .*above zero"),
        ("1e9", "y", "line 12: .*'y' is not known"),
        ("1e9", "[5, 6]", "line 12: .*found a list"),
        ("1e9", "1e9\n  level: 1%", r"line 13: .*1% cannot be reached: `end` alone censors \d"),
        ("1e9", "1e9\n  level: 0", "line 13: .*0% cannot be reached: `end` alone"),
        ("time: uniform(0, 1)", "mechanism: flag\n  level: 5%", "line 13: .*no follow-up"),
        ("  end", "end", "belongs under `censoring`"),
        ("log: true", "log: 10", "line 16: log: '10' is not known"),
    ],
)
def test_censoring_invalid_value_reports_line_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        compute_cache_keys(tmp_path, LOG_STUDY.replace(old, new))


def test_cache_keys_censoring_edits_change_only_with_meaning(tmp_path):
    expected = compute_cache_keys(tmp_path, LOG_STUDY)
    assert (
        compute_cache_keys(tmp_path, LOG_STUDY.replace("true", "Yes").replace("1e9", "10^9"))
        == expected
    )
    assert compute_cache_keys(
        tmp_path, BASE_STUDY + "log: no\nfixed_covariates: false"
    ) == compute_cache_keys(tmp_path, BASE_STUDY)
    for old, new in [("1e9", "2e9"), ("log: true", ""), ("fixed_covariates: true", "")]:
        assert not compute_cache_keys(tmp_path, LOG_STUDY.replace(old, new))[0] & expected[0]


@pytest.mark.slow
@settings(max_examples=100)
@given(
    st.sampled_from(["time", "end", "log", "fixed_covariates"]),
    YAML_VALUES | EXPRESSIONS | st.sampled_from(["y", "exp(y)", "-1", "1e-320", "i", "1/0"]),
)
def test_censoring_arbitrary_value_gives_plan_or_input_error(tmp_path, key, value):
    text = re.sub(f"{key}: .*", lambda _: f"{key}: {json.dumps(value)}", LOG_STUDY)
    try:
        assert compute_cache_keys(tmp_path, text)[0]
    except InputError as error:
        assert "study.yaml" in str(error)


def test_calibration_fixed_covariate_block_achieves_level(tmp_path):
    design = {"covariates": {"x": {"count": 6}}, "beta": {"x5": 3}, "fixed_covariates": True}
    scenarios = {"scenarios": [{"name": "A", "censoring": 0.4}], "censoring": None}
    summary = run_study(tmp_path, n=12, replicates=3000, estimators="sdt", **design, **scenarios)
    assert summary.set_index("measure").value["censored"] == pytest.approx(0.4, abs=0.01)
