"""The in-process supervisor, with a function that is passed from Python."""

import random

import numpy as np

from censorsim.plugins.code import Code
from censorsim.plugins.in_process import InProcessSupervisor


class MeanRegressor:
    def fit(self, x, y):
        self.mean = y.mean()
        self.draw = np.random.random()

    def predict(self, x):
        return np.full(len(x), self.mean)


def test_in_process_regressor_is_seeded_and_global_generators_are_restored(tmp_path):
    supervisor = InProcessSupervisor(MeanRegressor)
    code = supervisor.inspect(Code("from_python:MeanRegressor", tmp_path))
    assert not supervisor.has_predictions
    states = random.getstate(), np.random.get_state()[1].tolist()
    results = supervisor.send_request(
        code,
        "fit_regressor",
        inputs=[np.ones((1, 1, 3))],
        response=np.array([[1.0, 2.0, 6.0]]),
        weights=np.ones((1, 3)),
        seeds={0: [7, 8]},
        options={},
    )
    assert results.predictions[0][0].tolist() == [3, 3, 3] and supervisor.has_predictions
    assert supervisor.last_result.draw == np.random.RandomState(7).random()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states
