"""The lasso with Kaplan–Meier (Stute) weights, by accelerated proximal gradient steps."""

import numpy as np


def stute_weights(z, event):
    """Each event's jump in the Kaplan–Meier curve, scaled to sum to 1."""
    order = np.lexsort((~event, z))
    hazard = event[order] / np.arange(len(z), 0, -1)
    weights = np.empty(len(z))
    weights[order] = hazard * np.cumprod(np.r_[1, 1 - hazard[:-1]])
    return weights / weights.sum()


def lasso(x, y, lam):
    """Minimises ½‖y − xb‖² + lam ‖b‖₁. Returns b, and whether it converged."""
    step = 1 / np.linalg.eigvalsh(x @ x.T)[-1]
    b = ahead = np.zeros(x.shape[1])
    since_restart = 0
    for _ in range(5000):
        moved = ahead + step * ((y - x @ ahead) @ x)
        new = moved - moved.clip(-step * lam, step * lam)
        if np.abs(new - ahead).max() < 1e-4 * step * lam:
            return new, True
        # Momentum starts again whenever it points uphill.
        since_restart = 0 if (ahead - new) @ (new - b) > 0 else since_restart + 1
        b, ahead = new, new + since_restart / (since_restart + 3) * (new - b)
    return b, False


def fit(data, rng, lam):
    # The first column of data.x is the intercept, which is not penalised.
    weights = stute_weights(data.z, data.event)[data.event]
    x, z = data.x[data.event, 1:], data.z[data.event]
    x_mean, z_mean, root = weights @ x, weights @ z, np.sqrt(weights)
    slopes, converged = lasso(root[:, None] * (x - x_mean), root * (z - z_mean), lam)
    return {"coef": np.r_[z_mean - x_mean @ slopes, slopes], "converged": converged}
