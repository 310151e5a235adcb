"""Enrolment, event-driven stopping and rounded times."""

import numpy as np
import pandas as pd
import pytest
from support import assert_same_fits, build_study_plan, run_cli, run_study, write_study

import censorsim
from censorsim.data.response import Response
from censorsim.errors import InputError
from censorsim.simulation.blocks import draw_block
from censorsim.simulation.trial import round_times_up, stop_at_event_count

TRIAL = {
    "n": 40,
    "covariates": {"trt": "i % 2"},
    "error": None,
    "hazard": "0.5",
    "beta": {"trt": -0.5},
    "censoring": {"accrual": "uniform(0, 10)", "events": 15},
    "estimators": ["cox"],
}
GENERATOR = """
import numpy as np
def draw(n, rng):
    x, y = rng.normal(size=n), np.log(rng.exponential(size=n))
    if CENSORS:
        return {"x": {"x": x}, "log_time": np.minimum(y, 1), "event": y <= 1}
    return {"x": {"x": x}, "y": y, "mean": np.full(n, -np.euler_gamma)}
"""


def draw_trial_block(directory, **changes):
    scenario = build_study_plan(write_study(directory, **(TRIAL | changes))).scenarios[0]
    return draw_block(scenario, 0, None)


def follow_trial(times, event, enrolment, event_count):
    """Return each row's follow-up and event, by going through the exits in calendar order."""
    observed_count = 0
    for end, is_event in sorted(zip(times + enrolment, event, strict=True)):  # noqa: B007
        if (observed_count := observed_count + is_event) == event_count:
            break
    return np.clip(end - enrolment, 0, times), event & (times + enrolment <= end)


@pytest.mark.parametrize("seed", range(20))
def test_stop_at_event_count_matches_reference(seed):
    rng = np.random.default_rng(seed)
    shape = 5, int(rng.integers(2, 30))
    z, event = rng.normal(size=shape), rng.random(shape) < 0.7
    enrolment = rng.uniform(0, 5, shape) * (seed % 2)
    event_count = int(rng.integers(1, shape[1] + 1))
    with np.errstate(all="ignore"):
        actual = stop_at_event_count(
            Response(z, event), enrolment if seed % 2 else None, event_count
        )
    for index in range(shape[0]):
        expected = follow_trial(np.exp(z[index]), event[index], enrolment[index], event_count)
        np.testing.assert_allclose(np.exp(actual.z[index]), expected[0], atol=1e-12)
        assert np.array_equal(actual.event[index], expected[1])
    assert np.array_equal(actual.event_counts, np.minimum(event.sum(axis=1), event_count))
    assert np.array_equal(actual.z[actual.event], z[actual.event])


def test_round_times_up_keeps_multiples():
    multiples = np.arange(1.0, 500)
    times = np.array([multiples, multiples - 0.999]) * 0.1
    rounded = round_times_up(Response(np.log(times), times > 0), 0.1)
    assert np.array_equal(rounded.z, np.log([multiples * 0.1] * 2))


def test_round_to_keeps_the_draws(tmp_path):
    exact = draw_trial_block(tmp_path).response
    rounded = draw_trial_block(tmp_path, censoring=TRIAL["censoring"] | {"round_to": 0.5}).response
    np.testing.assert_allclose(np.exp(rounded.z), np.ceil(np.exp(exact.z) * 2) / 2)
    assert np.array_equal(rounded.event, exact.event)


def test_end_with_accrual_is_calendar_time(tmp_path):
    block = draw_trial_block(tmp_path, censoring={"accrual": "i / 4", "end": 5})
    expected = np.clip(5 - np.arange(1, 41) / 4, 0, np.exp(block.rows.y))
    np.testing.assert_allclose(np.exp(block.response.z), expected)


def test_level_with_accrual_counts_enrolled_rows(tmp_path):
    censoring = {"accrual": "uniform(0, 20)", "end": 10, "time": "uniform(0, 1)", "level": 0.5}
    response = draw_trial_block(tmp_path, censoring=censoring).response
    event = response.event[np.isfinite(response.z)]
    assert event.mean() == pytest.approx(0.5, abs=4 * 0.5 / event.size**0.5)


@pytest.mark.slow
def test_unreached_event_count_warns_and_censors_cured_rows(tmp_path):
    design = {"latent": {"u": "bernoulli(0.5)"}, "hazard": "u", "censoring": {"events": 20}}
    run_study(tmp_path, **(TRIAL | design))
    fits = censorsim.load(tmp_path / "out").dropna(subset="term")
    is_unreached = fits.censored > 0.5
    assert 0 < is_unreached.sum() < len(fits) == 30
    assert np.array_equal(fits.warning.notna(), is_unreached)


@pytest.mark.slow
def test_fits_with_unequal_row_counts_do_not_depend_on_batch(tmp_path):
    design = TRIAL | {"estimators": ["cox", "wls"], "test_rows": 5}
    run_study(tmp_path, "whole", **design)
    run_study(tmp_path, "parts", **design, replicates=7)
    run_study(tmp_path, "parts", **design)
    assert_same_fits(tmp_path / "whole", tmp_path / "parts")
    fits = censorsim.load(tmp_path / "whole").query("estimator == 'cox'").set_index("replicate")
    for replicate in (1, 2, 30):
        options = "--replicate", replicate, "--data", tmp_path / f"{replicate}.csv"
        assert "recur exactly" in run_cli("replay", tmp_path / "whole", *options).stdout
        data = pd.read_csv(tmp_path / f"{replicate}.csv")
        assert data.event.sum() == 15 < len(data) < 40
        assert fits.censored[replicate] == pytest.approx(1 - 15 / len(data))


@pytest.mark.slow
def test_too_few_enrolled_rows_is_a_counted_failure(tmp_path):
    censoring = {"accrual": "uniform(0, 200)", "end": 10}
    run_study(tmp_path, **(TRIAL | {"censoring": censoring}))
    reasons = set(censorsim.load(tmp_path / "out").failure.dropna())
    assert "too few rows were enrolled before the study ended" in reasons


@pytest.mark.slow
@pytest.mark.parametrize("censors", [False, True])
def test_generate_stops_at_event_count(tmp_path, censors):
    (tmp_path / "data.py").write_text(GENERATOR.replace("CENSORS", str(censors)))
    design = dict.fromkeys(["hazard", "covariates", "beta"]) | {"generate": "data.py:draw"}
    run_study(tmp_path, **(TRIAL | design), log=True)
    run_cli("replay", tmp_path / "out", "--replicate", 2, "--data", tmp_path / "data.csv")
    data = pd.read_csv(tmp_path / "data.csv")
    assert data.event.sum() == 15 < len(data) < 40


@pytest.mark.parametrize(
    ("censoring", "message"),
    [
        ({"events": 41}, "41 events are more than the n = 40 rows"),
        ({"events": 0.75}, r"write `0.75 \* n`"),
        ({"events": "poisson(5)"}, "may contain only numbers"),
        ({"events": 10, "level": 0.3}, "`level` cannot be calibrated"),
        ({"events": 10, "mechanism": "flag"}, "has no follow-up to end"),
        ({"accrual": 1, "time": 3}, "give `end` or `events`"),
        ({"accrual": "normal(0, 1)", "end": 3}, "must be at least zero"),
        ({"accrual": 6, "end": 8}, r"write `uniform\(0, 6\)`"),
        ({"events": "70%"}, r"write `0.7 \* n`"),
        ({"accrual": "uniform(5, 6)", "end": 3}, "fewer than 2 rows are enrolled"),
        ({"round_to": 0}, "above zero"),
    ],
)
def test_invalid_trial_key_is_reported_with_its_line(tmp_path, censoring, message):
    with pytest.raises(InputError, match=rf"study.yaml\D+\d+.*{message}") as error:
        draw_trial_block(tmp_path, censoring=censoring)
    assert str(error.value).count("study.yaml") == 1


def test_events_without_log_is_rejected(tmp_path):
    with pytest.raises(InputError, match="set `log: true`"):
        build_study_plan(write_study(tmp_path, censoring={"events": 10}))
