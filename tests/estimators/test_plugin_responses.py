"""Plug-ins receive the bounds, entry times, clusters and weights of a response."""

import shutil

import numpy as np
import pytest

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import estimate
from censorsim.estimators.user_code import attach_code
from censorsim.plugins.supervisor import Supervisor

SOURCES = {
    "plugin.py": """
def fit(data, rng):
    values = [data.lower[0], data.upper[1], data.entry[2], data.cluster[2], data.weights[1]]
    return {"coef": [sum(values), data.x[0, 1]], "values": {"is_open": float(data.lower[1] < -1e9)}}
""",
    "plugin.R": """
fit <- function(data) with(data, list(
  coef = c(lower[1] + upper[2] + entry[3] + cluster[3] + weights[2], entry.1[1]),
  values = list(is_open = as.numeric(lower[2] == -Inf))
))
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("file_name", SOURCES)
def test_plugin_receives_response_arrays(file_name, tmp_path):
    if file_name.endswith(".R") and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    (tmp_path / file_name).write_text(SOURCES[file_name])
    arrays = {"entry": [[0, 0, 300]], "cluster": [[0, 1, 2]], "weights": [[1, 4000, 1]]}
    response = Response([[1, 20, 500]], [[1, 0, 1]], ResponseKind.LEFT_CENSORED, **arrays)
    data = Sample(("intercept", "entry"), [[[1, 1, 1], [7, 8, 9]]], None, response)
    supervisor = Supervisor()
    try:
        estimator = attach_code(Estimator.from_keys(f"{file_name}:fit"), tmp_path, supervisor)
        fit, failures = estimate(estimator, data, Context(np.array([1]), supervisor=supervisor))
    finally:
        supervisor.close()
    assert not failures
    assert fit.coef.tolist() == [[4323, 7]] and fit.extras["is_open"].tolist() == [1]
