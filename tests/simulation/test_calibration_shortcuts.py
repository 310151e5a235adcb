"""Shared draws and partial sorting give exactly the constants of the direct computation."""

import numpy as np
import pytest
from support import write_study

from censorsim.config.loader import read_study
from censorsim.simulation import calibration, shared_draws
from censorsim.simulation.order_statistics import OrderStatistics

DESIGNS = [
    {"error": "normal(s, s)", "log": True, "censoring": {"level": 0.3, "time": "uniform(0, 1)"}},
    {"error": "student_t(2 + s)", "censoring": {"level": 0.3, "time": "normal(0, s)"}},
    {"covariates": {"x": {"count": 3, "correlation": "ar1(s / 4)"}}},
    {"error": "gamma(s + abs(x1))", "censoring": {"level": 0.6, "end": "9 + binomial(s, 0.5)"}},
]


@pytest.mark.parametrize("max_bytes", [1 << 20, 1 << 30])
@pytest.mark.parametrize("design", DESIGNS)
def test_draw_pilot_with_cache_gives_same_rows(tmp_path, monkeypatch, design, max_bytes):
    monkeypatch.setattr(shared_draws, "MAX_CACHE_BYTES", max_bytes)
    for name in ("PILOT_ROWS", "PILOT_ROWS_WITH_TIME"):
        monkeypatch.setattr(calibration, name, 3 * calibration.PILOT_CHUNK)
    keys = {"n": 20, "factors": {"s": [1, 2]}, "censoring": {"level": 0.3}} | design
    scenarios = read_study(write_study(tmp_path, **keys)).scenarios
    cache = shared_draws.DrawCache()
    for pilot_design in map(calibration.get_pilot_design, scenarios * 2):
        actual = calibration.draw_pilot(pilot_design, None, cache)
        np.testing.assert_equal(
            vars(actual), vars(calibration.draw_pilot(pilot_design, None, None))
        )
    assert 0 < cache.byte_count < 2 * max_bytes


@pytest.mark.parametrize("distinct_count", [30, 10**9])
def test_order_statistics_any_rank_order_matches_sort(distinct_count):
    rng = np.random.default_rng(0)
    values = rng.integers(distinct_count, size=100).astype(float)
    expected = np.sort(values)
    gaps, statistics = np.diff([-np.inf, *expected, np.inf]), OrderStatistics(values)
    for rank in rng.permutation(100).tolist():
        assert statistics.select(rank) == expected[rank]
        assert statistics.compute_gap(rank) == min(gaps[rank : rank + 2])


def test_calibrate_custom_time_distinct_differences_level_is_attained():
    y, time = np.random.default_rng(0).normal(size=(2, 10_000))
    sample = calibration.PilotSample(np.split(y, 4), np.split(time, 4), [])
    for level in (0.5, 0.125, 0.75):
        shift = calibration.calibrate_custom_time(sample, level).shift
        assert shift == np.sort(y - time)[int((1 - level) * y.size)]
        assert sample.compute_censored_proportion(shift) == pytest.approx(level, abs=2 / y.size)


@pytest.mark.parametrize("df", [1, 1.5, 3, 100])
def test_pilot_moments_heavy_tails_match_definition(df):
    y = np.sort(np.random.default_rng(0).standard_t(df, 100_000))
    expected = y[100:-100] if y.std() > 5 * y[100:-100].std() else y
    assert calibration.PilotSample([y], [], []).moments == (expected.mean(), expected.std())
