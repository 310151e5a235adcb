"""A starting point for your own estimator: ridge regression on the uncensored rows."""

import numpy as np


def fit(data, rng, ridge=0.0):
    # data.x is (n, p), with the names data.terms. data.z is the observed time, and data.event
    # is True where it is not censored. data.t is the smooth covariate, or None.
    x, z = data.x[data.event], data.z[data.event]
    penalty = ridge * np.diag([term != "intercept" for term in data.terms])
    coef = np.linalg.solve(x.T @ x + penalty, x.T @ z)
    # You may also return "se", and "predict": a function of (x, t).
    return {"coef": coef}
