"""Slow reference implementations of the kernels, written directly from the equations.

Each function takes one data set, with design matrices as (row, column) unless it says otherwise.
"""

import itertools

import numpy as np
from scipy.stats import norm


def estimate_survival(z, is_jump, is_at_risk, case_weights):
    """Return the product-limit estimates S(s−) and S(s) at each z, with ties grouped."""
    before, after, survival = np.empty(len(z)), np.empty(len(z)), 1.0
    for s in np.unique(z):
        before[z == s] = survival
        if (count := case_weights[(z == s) & is_jump].sum()) > 0:
            survival *= 1 - count / case_weights[is_at_risk(s)].sum()
        after[z == s] = survival
    return before, after


def set_largest_to_event(z, event):
    """Return the event indicator with the rows at the largest z counted as events."""
    return event | (z == z.max())


def compute_weights(z, event, case_weights=None):
    """Return each event's part of the Kaplan–Meier jump at its time."""
    case_weights = np.ones(len(z)) if case_weights is None else case_weights
    before, after = estimate_survival(z, event, lambda s: z >= s, case_weights)
    tied_weight = np.array([case_weights[(z == s) & event].sum() for s in z])
    return np.where(event, (before - after) * case_weights / np.where(event, tied_weight, 1), 0.0)


def estimate_censoring_survival(z, event, case_weights):
    """Return Ĝ(z−). At a tie, events leave the risk set before the censored rows."""
    return estimate_survival(z, ~event, lambda s: (z > s) | ((z == s) & ~event), case_weights)[0]


def compute_leurgans_response(z, event, case_weights):
    """Return z + ∫ from −∞ to z of (1/Ĝ(s−) − 1) ds."""
    times, first_indices = np.unique(z, return_index=True)
    survival = estimate_censoring_survival(z, event, case_weights)[first_indices]
    areas = np.diff(times) * (1 / survival[1:] - 1)
    return z + np.array([areas[times[1:] <= value].sum() for value in z])


def solve_least_squares(x, y, w):
    """Return the weighted least squares coefficients, from the normal equations."""
    return np.linalg.solve(x.T @ (w[:, None] * x), x.T @ (w * y))


def impute_tail_means(residual, event, case_weights):
    """Replace each censored residual by the Kaplan–Meier mean of the larger residuals."""
    event = set_largest_to_event(residual, event)
    weights, imputed = compute_weights(residual, event, case_weights), residual.copy()
    for row in np.flatnonzero(~event):
        is_larger = residual > residual[row]
        imputed[row] = np.average(residual[is_larger], weights=weights[is_larger])
    return imputed


def compute_tobit_loglik(parameters, x, z, event):
    """Return each row's log-likelihood. `parameters` holds the coefficients and log(scale)."""
    u = (z - x @ parameters[:-1]) / np.exp(parameters[-1])
    return np.where(event, norm.logpdf(u) - parameters[-1], norm.logsf(u))


def build_penalty_matrix(knots):
    """Return K = Q′R⁻¹Q (2022, below eq. 2.9)."""
    h, knot_count = np.diff(knots), len(knots)
    q, r = np.zeros((knot_count - 2, knot_count)), np.zeros((knot_count - 2, knot_count - 2))
    for i in range(knot_count - 2):
        q[i, i : i + 3] = 1 / h[i], -1 / h[i] - 1 / h[i + 1], 1 / h[i + 1]
        r[i, i] = (h[i] + h[i + 1]) / 3
        if i:
            r[i, i - 1] = r[i - 1, i] = h[i] / 6
    return q.T @ np.linalg.solve(r, q)


def fit_spline(x, t, y, w, penalty):
    """Return the minimiser of 2022, eq. 2.9, with weights, and the criteria for selecting λ."""
    knots, knot_indices = np.unique((t - t.min()) / np.ptp(t), return_inverse=True)
    w, p, n = w / w.mean(), x.shape[1], (w > 0).sum()
    design = np.hstack([x, np.eye(len(knots))[knot_indices]])
    roughness = np.zeros((design.shape[1],) * 2)
    roughness[p:, p:] = penalty * build_penalty_matrix(knots)
    system = design.T @ (w[:, None] * design) + roughness
    operator = np.linalg.solve(system, design.T * w)
    hat, theta = design @ operator, operator @ y
    rss, df = w @ (y - hat @ y) ** 2, np.trace(hat)
    log_determinant = np.linalg.slogdet(system)[1] - (len(knots) - 2) * np.log(penalty)
    return {
        "coef": theta[:p],
        "f": theta[p:],
        "operator": operator[:p],
        "hat": hat,
        "gcv": rss / (n - df) ** 2,
        "inflated_gcv": rss / max(n - 1.4 * df, 1e-9) ** 2,
        "aicc": np.log(rss) + 2 * (df + 1) / max(n - df - 2, 1e-9),
        "bic": np.log(rss) + np.log(n) * df / n,
        "posterior": np.linalg.inv(system),
        "reml": (n - p - 2) * np.log(rss + theta @ roughness @ theta) + log_determinant,
    }


def propagate_forward(sizes, theta, x):
    """Return each layer's weights (biases first), and the activations from x to the output."""
    blocks, activations, offset = [], [x], 0
    for layer, (input_count, unit_count) in enumerate(itertools.pairwise(sizes)):
        block = theta[offset : offset + (input_count + 1) * unit_count].reshape(-1, unit_count)
        values, offset = block[0][:, None] + block[1:].T @ activations[-1], offset + block.size
        blocks.append(block)
        activations.append(np.tanh(values) if layer < len(sizes) - 2 else values)
    return blocks, activations


def evaluate_network(sizes, theta, x):
    """Return the output of 2022, eq. 2.28, for x as (input, row)."""
    return propagate_forward(sizes, theta, x)[1][-1][0]


def compute_jacobian(sizes, theta, x):
    """Return the network's Jacobian as (row, weight), by the chain rule."""
    blocks, activations = propagate_forward(sizes, theta, x)
    delta = ones = np.ones((1, x.shape[1]))
    derivatives = []
    for block, inputs in zip(blocks[::-1], activations[-2::-1], strict=True):
        derivatives.insert(0, (np.vstack([ones, inputs])[:, None] * delta).reshape(block.size, -1))
        delta = (block[1:] @ delta) * (1 - inputs**2)
    return np.vstack(derivatives).T


def compute_finite_differences(function, point, step=1e-6):
    """Return the central differences of `function` by each element of `point`, as rows."""
    offsets = step * np.eye(len(point))
    differences = [function(point + offset) - function(point - offset) for offset in offsets]
    return np.array(differences) / (2 * step)


def train_levenberg_marquardt(sizes, theta, x, y, w, epochs):
    """Return the initial weights, followed by the weights after each epoch."""

    def compute_error(weights):
        return w @ (y - evaluate_network(sizes, weights, x)) ** 2

    path, damping = [theta], 1e-3
    for _ in range(epochs):
        jacobian = compute_jacobian(sizes, theta, x)
        gradient = jacobian.T @ (w * (y - evaluate_network(sizes, theta, x)))
        gram = jacobian.T @ (w[:, None] * jacobian)
        while compute_error(
            trial := theta + np.linalg.solve(gram + damping * np.eye(len(theta)), gradient)
        ) >= compute_error(theta):
            damping *= 10
        theta, damping = trial, damping / 10
        path.append(theta)
    return path
