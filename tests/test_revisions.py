"""Numbers may change only together with a revision, or stored fits would be reused in error.

After raising a revision, or adding a record, run: python tests/test_revisions.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import (
    DATA,
    SMOOTH,
    build_context,
    build_study_plan,
    draw_sample,
    get_predicted_values,
    write_study,
)

import censorsim
from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimands import EstimandDefinition
from censorsim.components.estimator import Estimator
from censorsim.components.measures import MEASURES
from censorsim.components.mechanisms import MECHANISMS
from censorsim.components.models import MODELS, STANDALONE, USER_CODE_MODELS
from censorsim.estimators.fitting import estimate
from censorsim.execution.plan import DATA_REVISION
from censorsim.simulation.blocks import draw_block

PATH = DATA / "revisions.json"
PLUGIN = """\
import numpy as np

def fit(data, rng):
    coef = np.linalg.lstsq(data.x, data.z)[0] + rng.normal() + np.random.normal()
    return {"coef": coef, "se": rng.uniform(1, 2, 3)}
"""


def iter_estimator_numbers():
    entries = [{"correction": c, "model": m} for c in CORRECTIONS for m in MODELS]
    names = [k for k, model in STANDALONE.items() if model.is_regression and not model.needs_design]
    for entry in [*entries, *names]:
        estimator = Estimator.from_keys(entry).replace_keys(units=2, epochs=3)
        data = draw_sample(n=50)
        fit = estimate(estimator, data, build_context(data))[0]
        parts = [
            get_predicted_values(fit.prediction)[0, :2],
            *([] if fit.se is None else [fit.se[0, -1:]]),
        ]
        revisions = [part.revision for part in (estimator.correction, estimator.model) if part]
        yield estimator.name, revisions, np.concatenate(parts)


def iter_survival_curve_numbers():
    data = draw_sample(n=50)
    data.x[:, 1] = np.arange(50) % 2
    estimands = {"gain": EstimandDefinition(rmst=1, contrast="a")}
    for name in (name for name, model in STANDALONE.items() if not model.is_regression):
        estimator = Estimator.from_keys(name).bind_study(estimands, 0.95)
        fit = estimate(estimator.bind_estimand_times({"gain": np.median(data.z)}), data)[0]
        parts = [part[0] for part in (fit.coef, fit.se, *fit.extras.values()) if part is not None]
        yield name, [estimator.model.revision], np.concatenate(parts)


def iter_data_numbers(directory):
    for name, mechanism in MECHANISMS.items():
        config = write_study(directory, censoring={"level": 0.3, "mechanism": name}, **SMOOTH)
        block = draw_block(build_study_plan(config).scenarios[0], 1, None)
        yield (
            name,
            [DATA_REVISION, mechanism.revision],
            [block.response.z.mean(), block.response.event.mean()],
        )


def iter_measure_numbers(directory):
    (directory / "mine.py").write_text(PLUGIN)
    regressor = {"use": "bj", "model": "sklearn.linear_model:Ridge", "name": "regressor"}
    estimators = ["wls", "bj_ss", {"use": "mine.py:fit", "name": "plugin"}, regressor]
    tables = [{"measures": list(MEASURES)}]
    config = write_study(directory, estimators=estimators, test_rows=9, tables=tables, **SMOOTH)
    summary = censorsim.run(config, directory / "out", jobs=1, replicates=12)
    for name, model in USER_CODE_MODELS.items():
        rows = summary[(summary.estimator == name) & (summary.measure == "true_mse")]
        yield name, [DATA_REVISION, model.revision], rows.value
    parts = [MODELS["linear"], MODELS["spline"], *map(CORRECTIONS.get, ("stute", "buckley_james"))]
    others = [DATA_REVISION, *(part.revision for part in [*parts, USER_CODE_MODELS["plugin"]])]
    for name, measure in MEASURES.items():
        rows = summary[summary.measure == name].iloc[:1]
        if name != "seconds":
            numbers = rows[["value", "mcse"]].to_numpy().ravel()
            if numbers.size:
                yield f"measure {name}", [measure.revision, *others], numbers


def compute_numbers(directory):
    records = [
        *iter_estimator_numbers(),
        *iter_survival_curve_numbers(),
        *iter_data_numbers(directory),
        *iter_measure_numbers(directory),
    ]
    return {f"{name} {revisions}": [*map(float, values)] for name, revisions, values in records}


def find_differences(actual, recorded):
    same = {
        key
        for key in actual.keys() & recorded.keys()
        if actual[key] == pytest.approx(recorded[key])
    }
    return sorted(actual.keys() - same)


@pytest.mark.slow
def test_numbers_at_current_revisions_equal_recorded_values(tmp_path):
    assert not find_differences(compute_numbers(tmp_path), json.loads(PATH.read_text())), __doc__


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        actual, recorded = compute_numbers(Path(scratch)), json.loads(PATH.read_text())
    if changed := [key for key in find_differences(actual, recorded) if key in recorded]:
        raise SystemExit(f"These changed, so raise their revisions first: {changed}")
    lines = [f"{json.dumps(key)}: {json.dumps(recorded.get(key, actual[key]))}" for key in actual]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
