"""The scale of the times that a data function censors itself, under `log: true`."""

import numpy as np
import pytest
from support import run_study

from censorsim import InputError

DATA_FUNCTION = """
import numpy as np

def draw(n, rng):
    x = rng.random(n)
    y = {intercept} + 2 * x + 0.1 * rng.normal(size=n)
    limit = {intercept} + rng.uniform(1, 4, n)
    z = np.minimum(y, limit)
    return {{"x": {{"x": x}}, "event": y <= limit, {entries}}}
"""


def estimate_slope(directory, entries, intercept=3, log=True):
    (directory / "data.py").write_text(DATA_FUNCTION.format(entries=entries, intercept=intercept))
    design = {"covariates": None, "error": None, "censoring": None, "generate": "data.py:draw"}
    beta = {"intercept": intercept, "x": 2}
    summary = run_study(directory, **design, beta=beta, log=log, estimators=["tobit"])
    return summary.query("term == 'x' and measure == 'mean'").iloc[0]


@pytest.mark.parametrize(
    ("entries", "intercept"),
    [
        ('"time": np.exp(z)', 3),
        ('"time": np.exp(z), "y": y', 3),
        ('"log_time": z', 3),
        ('"z": z, "y": y', 3),
        ('"z": z', -1),
    ],
)
def test_generate_unambiguous_scale_recovers_slope(tmp_path, entries, intercept):
    slope = estimate_slope(tmp_path, entries, intercept)
    assert np.abs(slope.value - 2) < 4 * slope.mcse < 0.1


@pytest.mark.parametrize(
    ("entries", "log", "message"),
    [
        ('"z": np.exp(z)', True, "'time' if it is min.*'log_time' if"),
        ('"time": z - 4', True, "'time' must be above zero"),
        ('"time": z, "y": y', True, "the log of 'time' must equal 'y'"),
        ('"time": np.exp(z), "z": z', True, "Return only one"),
        ('"time": np.exp(z)', False, "'time' needs `log: true`"),
    ],
)
def test_generate_ambiguous_scale_is_rejected(tmp_path, entries, log, message):
    with pytest.raises(InputError, match=message):
        estimate_slope(tmp_path, entries, log=log)
