"""The pointwise band of a spline's curve."""

import numpy as np
import pytest
from support import draw_sample, run_study

from censorsim.analysis.fitting import run_analysis
from censorsim.components.estimator import Estimator
from censorsim.estimators.context import Context
from censorsim.plugins.supervisor import Supervisor


def test_band_on_grid_matches_rows_and_widens_in_gap():
    data = draw_sample(n=300)
    data = data.take_rows(np.abs(data.t[0] - 3) > 1)
    estimator = Estimator.from_keys("bj_ss")
    context = Context(np.array([1]), supervisor=Supervisor())
    analysis = run_analysis(estimator, data, context, lambda: None, jobs=1)
    row_se, se = analysis.fit.band(None)[0], analysis.smooth_effects[0].se
    assert se[[0, -1]] == pytest.approx(row_se[[data.t.argmin(), data.t.argmax()]])
    assert se[50] > 1.3 * se[17]


def run_coverage_study(directory, f, **changes):
    design = {"t": "uniform(0, 6)", "f": f, "n": 200, "replicates": 300}
    design |= {"censoring": {"level": "30%"}, "estimators": ["bj_ss", "ss"]}
    summary = run_study(directory, **design | changes)
    return summary[summary.measure == "f_coverage"].value


@pytest.mark.parametrize("f", ["3 * t * sin(t)", "2 * cos(t)", "1.5 * log(t + 0.3)"])
def test_band_average_coverage_is_nominal(tmp_path, f):
    imputed, synthetic = run_coverage_study(tmp_path, f)
    assert 0.93 <= imputed <= 0.97
    assert 0.93 <= synthetic < 0.99  # Its variance is far from constant, so its band is too wide.


def test_band_changed_confidence_level_is_recomputed(tmp_path):
    run_coverage_study(tmp_path, "2 * cos(t)", replicates=100)
    coverages = run_coverage_study(tmp_path, "2 * cos(t)", replicates=100, confidence="50%")
    assert coverages.between(0.45, 0.6).tolist() == [True, True]
