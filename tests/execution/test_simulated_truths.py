"""The true values of `rmst` and `survival` estimands and of `truth: limit`, and their error."""

import json
import math

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from support import (
    OLS_BODY,
    PLUGIN_ENTRY,
    build_study_plan,
    run_cli,
    run_study,
    write_plugin,
    write_study,
)

from censorsim.errors import InputError
from censorsim.metrics.results import open_results

TRIAL = {
    "covariates": {"trt": "i % 2"},
    "beta": {"trt": "log(0.5)"},
    "error": None,
    "hazard": 0.2,
    "censoring": {"end": 10},
    "estimators": ["kaplan_meier"],
}
GENERATOR = """\
def draw(n, rng):
    trt = rng.integers(0, 2, n)
    return {"x": {"trt": trt}, "y": rng.exponential(1 + trt), "mean": 1 + trt}
"""


def get_simulated_truth(directory, name="", **keys):
    scenarios = build_study_plan(write_study(directory, **keys)).manifest.scenarios
    return [scenario.simulated_truths[name] for scenario in scenarios]


def assert_matches(truth, expected, max_se):
    assert truth.values.keys() == expected.keys()
    for term, value in expected.items():
        assert truth.se[term] < max_se
        assert abs(truth.values[term] - value) <= 4 * truth.se[term] + 1e-12


def test_estimands_hazard_design_match_closed_forms(tmp_path):
    estimands = {"gain": {"rmst": "tau", "contrast": "trt"}, "s": {"survival": "tau / 2"}}
    truths = get_simulated_truth(tmp_path, **TRIAL, factors={"tau": [4, 10]}, estimands=estimands)
    for tau, truth in zip((4, 10), truths, strict=True):
        treated, control = (-math.expm1(-rate * tau) / rate for rate in (0.1, 0.2))
        survival = (math.exp(-0.05 * tau) + math.exp(-0.1 * tau)) / 2
        assert_matches(truth, {"gain": treated - control, "s": survival}, 1e-4)


def test_estimand_contrast_recomputes_mediator_and_not_confounder(tmp_path):
    covariates = {"c": "normal()", "trt": "c + normal() > 0", "m": "normal(trt, 1)"}
    keys = TRIAL | {"covariates": covariates, "beta": {"c": 1, "trt": 0.5, "m": 1}, "hazard": None}
    keys |= {"error": "normal()", "estimands": {"d": {"survival": 1, "contrast": "trt"}}}
    (truth,) = get_simulated_truth(tmp_path, **keys)
    # Without `log`, T is y, which is N(1.5 trt, 3) when trt is set.
    treated, control = stats.norm.sf(1, [1.5, 0], math.sqrt(3))
    assert_matches(truth, {"d": treated - control}, 3e-4)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_estimand_contrast_without_effect_is_exactly_zero(tmp_path, is_fixed):
    keys = TRIAL | {"covariates": {"x": {"count": 2}}, "beta": {"x2": 1}}
    write_plugin(tmp_path, OLS_BODY)  # `kaplan_meier` would reject a continuous contrast.
    keys["estimators"] = [PLUGIN_ENTRY]
    estimands = {"d": {"rmst": 5, "contrast": "x1"}}
    (truth,) = get_simulated_truth(tmp_path, **keys, estimands=estimands, fixed_covariates=is_fixed)
    assert (truth.values, truth.se) == ({"d": 0}, {"d": 0})


@pytest.mark.slow
def test_estimands_data_function_has_no_contrast(tmp_path):
    (tmp_path / "draw.py").write_text(GENERATOR)
    keys = dict.fromkeys(["covariates", "beta", "error", "censoring"]) | {
        "n": 4000,
        "replicates": 2,
    }
    keys["estimands"] = {"s": {"survival": 1}, "d": {"survival": 1, "contrast": "trt"}}
    run_study(tmp_path, **keys, generate="draw.py:draw", estimators=["kaplan_meier"])
    truth = open_results(tmp_path / "out").manifest.scenarios[0].simulated_truths[""]
    assert_matches(truth, {"s": (math.exp(-1) + math.exp(-0.5)) / 2}, 1e-3)
    assert "There is no true value for d" in (tmp_path / "out" / "tables.md").read_text()


@pytest.mark.parametrize(
    ("estimand", "message"),
    [
        ({"rmst": 10.5}, "the time 10.5 is past all follow-up"),
        ({"survival": 0}, "must be above zero"),
        ({"rmst": 1, "survival": 1}, "give either `rmst` or `survival`"),
        ({"rmst": "trt"}, "not a number or a numeric factor"),
        ({"rmst": 1, "contrast": "trtt"}, "Did you mean 'trt'"),
        ({"rmst": 1, "contrasts": "trt"}, "Did you mean 'contrast'"),
        (None, "only a plug-in"),
    ],
)
def test_estimand_invalid_gets_one_message_with_line(tmp_path, estimand, message):
    estimands = {"valid": {"rmst": 1}, "e": estimand}
    with pytest.raises(InputError, match=message) as error:
        build_study_plan(write_study(tmp_path, **TRIAL, estimands=estimands))
    assert str(error.value).count(", line ") == 1


def compute_delayed_effect_limit(end):
    """Solve Cox's limiting score equation for a hazard of 0.2, or 0.1 after time 2 if treated."""

    def integrand(time, coefficient):
        hazard = 0.2 if time < 2 else 0.1
        control, treated = math.exp(-0.2 * time), math.exp(-0.1 * (time + min(time, 2)))
        weight = treated / (treated + control * math.exp(-coefficient))
        return treated * hazard * (1 - weight) - control * 0.2 * weight

    return optimize.brentq(lambda b: integrate.quad(integrand, 0, end, (b,), points=[2])[0], -1, 1)


@pytest.mark.slow
def test_limit_delayed_effect_matches_score_equation_for_each_follow_up(tmp_path):
    keys = TRIAL | {"beta": {"trt": "where(time > 2, log(0.5), 0)"}, "factors": {"last": [4, 12]}}
    keys |= {"covariates": {"trt": "i <= n / 2"}, "censoring": {"end": "last"}}
    keys["estimators"] = [{"use": "cox", "truth": "limit"}]
    for end, truth in zip((4, 12), get_simulated_truth(tmp_path, "cox", **keys), strict=True):
        assert_matches(truth, {"trt": compute_delayed_effect_limit(end)}, 5e-4)


@pytest.mark.slow
def test_limit_plugin_is_reused_until_its_inputs_change(tmp_path):
    body = 'return {"coef": {"x1": float(open(PATH).read()) + data.x[:, 1].mean()}}'
    write_plugin(tmp_path, body, f"PATH = {str(tmp_path / 'shift.txt')!r}")
    estimator = {"name": "mine", "use": "mine.py:fit", "truth": "limit", "limit_rows": 400}
    path = write_study(tmp_path, estimators=[estimator], replicates=2)

    def run(*options):
        result = run_cli("run", path, "--out", tmp_path / "out", "--jobs", 1, *options)
        truth = open_results(tmp_path / "out").manifest.scenarios[0].simulated_truths["mine"]
        return round(truth.values["x1"], 1), "16 fits of mine to up to 400 rows" in result.output

    (tmp_path / "shift.txt").write_text("1")
    assert run() == (1, True)
    assert run("--replicates", 3) == (1, False)
    (tmp_path / "shift.txt").write_text("20")
    assert run() == (20, True)


def test_limit_with_accrual_and_strata_matches_constant_hazard_ratio(tmp_path):
    keys = TRIAL | {"censoring": {"accrual": "uniform(0, 20)", "end": 10}}
    keys["estimators"] = [{"use": "cox", "strata": "site", "truth": "limit", "limit_rows": 8000}]
    (truth,) = get_simulated_truth(tmp_path, "cox", **keys, auxiliary={"site": "i % 3"})
    assert_matches(truth, {"trt": math.log(0.5)}, 0.01)


def test_limit_does_not_depend_on_seed_or_replicates(tmp_path):
    estimators = [{"use": "wls", "truth": "limit", "limit_rows": 500}]
    first, second = (
        get_simulated_truth(tmp_path, "wls", estimators=estimators, seed=seed, replicates=seed)[0]
        for seed in (2, 3)
    )
    assert first.values == second.values


def test_limit_failed_fit_gets_message(tmp_path):
    write_plugin(tmp_path, 'raise ValueError("too many rows")')
    path = write_study(tmp_path, estimators=[{"use": "mine.py:fit", "truth": "limit"}])
    with pytest.raises(InputError, match=r"line .*fits to 10,000 rows.*too many rows"):
        build_study_plan(path)


def test_mcse_includes_error_of_simulated_truth(tmp_path):
    estimators = [{"use": "wls", "truth": "limit", "limit_rows": 40}]
    summary = run_study(tmp_path, estimators=estimators, replicates=400).query("term == 'x1'")
    value, mcse = (summary.set_index("measure")[column] for column in ("value", "mcse"))
    record = json.loads((tmp_path / "out" / "study.json").read_text())["scenarios"][0]
    truth, se = (record["simulated_truths"]["wls"][key]["x1"] for key in ("values", "se"))
    assert value["bias"] == pytest.approx(value["mean"] - truth)
    assert mcse["mean"] == pytest.approx(value["emp_se"] / np.sqrt(400))
    assert mcse["bias"] == pytest.approx(math.hypot(mcse["mean"], se))
    assert mcse["bias"] > 1.5 * mcse["mean"]
