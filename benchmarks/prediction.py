"""A `cox` replicate with the measures of prediction against scikit-survival, in CPU time.

Ours is all that a further replicate costs the command, with all six measures. The peer's is the
fit, the curves and the four measures that it has, on data that are already drawn.
"""

import numpy as np
from common import (
    OUTPUT_DIRECTORY,
    WORK_DIRECTORY,
    draw_rows,
    measure_alternating_microseconds,
    measure_call_seconds,
    print_table,
    require_agreement,
    time_fresh_run,
    write_config,
)
from hazards import COHORT
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import censorsim
from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.config.loader import read_study
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.plan import make_plan
from censorsim.metrics.prediction_scores import build_time_grid
from censorsim.simulation.blocks import draw_test_block

HORIZON, DATA_SET_COUNT, FURTHER_REPLICATES, REPETITIONS = 5.0, 10, 1500, 5
COVARIATES = list(COHORT["covariates"])
MEASURES = ["concordance", "auc", "brier", "integrated_brier"]


def score_with_peer(x: np.ndarray, y: np.ndarray, test_x: np.ndarray, test: np.ndarray) -> list:
    """Return `MEASURES`. scikit-survival scores only times from the first test event on."""
    model = CoxPHSurvivalAnalysis(ties="efron").fit(x, y)
    times = build_time_grid(HORIZON)[1:].clip(test["time"].min())
    curves = model.predict_survival_function(test_x, return_array=True)
    steps = np.searchsorted(model.unique_times_, times, side="right")
    survival = np.hstack([np.ones((len(curves), 1)), curves])[:, steps]
    risk, (times, columns) = model.predict(test_x), np.unique(times, return_index=True)
    return [
        metrics.concordance_index_censored(test["event"], test["time"], risk)[0],
        metrics.cumulative_dynamic_auc(test, test, risk, HORIZON)[0][0],
        metrics.brier_score(test, test, survival[:, -1], HORIZON)[1][0],
        metrics.integrated_brier_score(test, test, survival[:, columns], times),
    ]


@ONE_BLAS_THREAD
def compare_prediction() -> None:
    config = write_config("prediction", COHORT | {"test_rows": 1000, "horizon": HORIZON})
    with WorkerPool(1) as workers:
        (scenario,) = make_plan(read_study(config), WORK_DIRECTORY, workers).scenarios
    test = draw_test_block(scenario, 0, None)
    data_sets = [
        (
            rows[COVARIATES].to_numpy(),
            Surv.from_arrays(rows.event, np.exp(rows.z)),
            np.column_stack([test.variables[name][index] for name in COVARIATES]),
            Surv.from_arrays(np.ones(1000, bool), np.exp(test.y[index])),
        )
        for index, rows in draw_rows(config, DATA_SET_COUNT).groupby("replicate")
    ]

    def run_peer() -> list:
        return [score_with_peer(*arrays) for arrays in data_sets]

    time_fresh_run(config, "--jobs", 1)
    ours = censorsim.load(OUTPUT_DIRECTORY).groupby("replicate")[MEASURES].first()
    # The integrated scores start at different times, so only the others are compared.
    gap = np.abs(ours.to_numpy()[:DATA_SET_COUNT] - run_peer())[:, :3].max()
    require_agreement(gap < 1e-5, f"the scores are {gap:.2g} from scikit-survival's")
    peer_time, our_time = measure_alternating_microseconds(
        lambda: measure_call_seconds(run_peer) / DATA_SET_COUNT,
        config,
        FURTHER_REPLICATES,
        REPETITIONS,
    )
    header = ["scikit-survival, µs", "censorsim, µs", "ratio", "gap"]
    row = [peer_time, our_time, peer_time / our_time, gap]
    print_table("A further replicate of cox, scored on 1,000 rows", header, [row])


if __name__ == "__main__":
    compare_prediction()
