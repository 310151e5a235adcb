"""XGBoost's accelerated failure time model, tuned on a holdout and then refitted to all rows."""

import itertools

import numpy as np
import xgboost

FIXED = {
    "objective": "survival:aft",
    "aft_loss_distribution": "normal",
    "learning_rate": 0.05,
    "subsample": 0.5,
    "max_bin": 32,  # At n = 200 it beats the default of 256, in a third of the time.
    "base_score": 1.0,
    "nthread": 1,
}
DEPTHS, SCALES = (2, 3, 5), (0.15, 0.3, 0.6)  # The scales are in SDs of the events' z.
HOLDOUT, MAX_TREES, EARLY_STOPPING_ROUNDS = 0.2, 2000, 50


def fit(data, rng):
    centre, sd = data.z[data.event].mean(), data.z[data.event].std()
    inputs, time = np.column_stack([data.x, data.t]), np.exp((data.z - centre) / sd)

    def build_matrix(rows):
        upper = np.where(data.event, time, np.inf)
        bounds = {"label_lower_bound": time[rows], "label_upper_bound": upper[rows]}
        return xgboost.DMatrix(inputs[rows], nthread=1, **bounds)

    validation, training = map(
        build_matrix, np.split(rng.permutation(len(time)), [int(HOLDOUT * len(time))])
    )
    early_stopping = {
        "evals": [(validation, "held")],
        "early_stopping_rounds": EARLY_STOPPING_ROUNDS,
        "verbose_eval": False,
    }
    trials = []
    for depth, scale in itertools.product(DEPTHS, SCALES):
        settings = FIXED | {"max_depth": depth, "aft_loss_distribution_scale": scale}
        trial = xgboost.train(settings, training, MAX_TREES, **early_stopping)
        trials.append((trial.best_score, trial.best_iteration + 1, settings))
    _, trees, settings = min(trials, key=lambda trial: trial[0])
    model = xgboost.train(settings, build_matrix(slice(None)), trees)

    def predict(x, t):
        return centre + sd * model.inplace_predict(np.column_stack([x, t]), predict_type="margin")

    return {"predict": predict}
