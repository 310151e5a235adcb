"""The import graph, and the types that separate the layers."""

import graphlib
from dataclasses import replace

import grimp
import numpy as np
import pytest
from support import draw_sample, fit_sample, run_study

from censorsim import InputError
from censorsim.components import base
from censorsim.components.corrections import CORRECTIONS
from censorsim.components.kinds import CoefficientScale
from censorsim.components.models import ALL_MODELS
from censorsim.data.fit import Fit
from censorsim.data.prediction import Prediction


def test_import_graph_has_no_cycle():
    graph = grimp.build_graph("censorsim", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("censorsim.errors") < order.index("censorsim.cli")


def test_unsupported_response_kind_is_rejected_before_run(tmp_path, monkeypatch):
    correction = replace(CORRECTIONS["stute"], response_kinds=frozenset())
    monkeypatch.setitem(CORRECTIONS, "stute", correction)
    with pytest.raises(InputError, match=r"line \d+.*wls does not support right censoring"):
        run_study(tmp_path)
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="wls does not support"):
        fit_sample(draw_sample(), use="wls")


def test_coefficient_on_other_scale_has_only_explicit_truth(tmp_path, monkeypatch):
    correction = replace(CORRECTIONS["stute"], scale=CoefficientScale.LOG_HAZARD_RATIO)
    monkeypatch.setitem(CORRECTIONS, "stute", correction)
    summary = run_study(tmp_path, estimators=[{"use": "wls", "truth": {"x1": 2}}, "sdt"])
    terms = summary.query("measure == 'bias'").groupby("estimator").term.agg(list)
    assert terms.to_dict() == {"wls": ["x1"], "sdt": ["intercept", "x1", "x2"]}


def test_fit_with_risk_score_only_has_no_mean_scores(tmp_path, monkeypatch):
    def fit_risk(estimator, data, context):
        return Fit(Prediction(risk=data.x[:, -1]), coef=np.ones(data.x.shape[:2]))

    resolve, function = base.resolve, f"censorsim.{ALL_MODELS['gehan'].function}"
    monkeypatch.setattr(
        base, "resolve", lambda name: fit_risk if name == function else resolve(name)
    )
    summary = run_study(tmp_path, estimators=[{"use": "gehan", "se": "none"}])
    measures = set(summary.query("replicates > 0").measure)
    assert "bias" in measures
    assert not measures & {"true_mse", "fit_mse", "fit_r2"}
