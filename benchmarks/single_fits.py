"""Single fits and steps against Python peers, in one process on one core."""

import itertools

import numpy as np
import torch
import torch_levenberg_marquardt as tlm
from common import measure_best_time, print_table, require_agreement, run_parts
from numba import njit
from scipy.interpolate import make_smoothing_spline
from sksurv.linear_model import IPCRidge
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

from censorsim.components.estimator import Estimator
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.fitting import estimate
from censorsim.kernels import levenberg_marquardt, network_layers, simd, tiles
from censorsim.kernels.jit import kernel

SHAPES = [(3, 4), (5, 15), (10, 10), (15, 5), (18, 18)]
STARTS, STEPS = 5, 20

# Python cannot call a routine, so these two are compiled as kernels.
train = kernel(levenberg_marquardt.train.py_func)
initialize_nguyen_widrow = kernel(network_layers.initialize_nguyen_widrow.py_func)


@njit
def multiply_adds(values: np.ndarray, rounds: int) -> None:
    first, second = tiles.load_tile(values, (0, 0)), tiles.load_tile(values, (8, 0))
    for _ in range(rounds):
        first += first * first
        second += second * second
    tiles.store_tile(values, (0, 0), first + second)


def measure_peak_flops() -> float:
    """Floating-point operations a second, from multiply-adds that never leave the registers."""
    rounds = 20_000_000
    count = 4 * tiles.HEIGHT * simd.LANES * rounds
    return count / measure_best_time(3, lambda: multiply_adds(np.zeros((16, 8)), rounds))


def count_operations(sizes: np.ndarray, rows: int, steps: int, tried: int) -> float:
    """The multiply-adds that the algorithm needs, twice over: no padding, and no tanh."""
    weights, widths = ((sizes[:-1] + 1) * sizes[1:]).sum(), (sizes[:-1] + 1 + sizes[1:]).sum()
    system = rows * rows * widths / 2 if rows < weights else rows * weights * weights / 2
    size = min(rows, weights)
    solve = size**3 / 6 + size**2 + rows * weights * (1 + (rows < weights))
    return 2 * (steps * (system + 2 * rows * weights) + tried * solve)


def time_torch_steps(
    sizes: np.ndarray, start: np.ndarray, x: np.ndarray, y: np.ndarray, steps: int
) -> tuple[float, float]:
    """Seconds, and the sum of squares reached, from the same weights and the same damping."""
    parts, offset = [], 0
    for inputs, units in itertools.pairwise(sizes):
        block = torch.tensor(
            start[offset : (offset := offset + (inputs + 1) * units)].reshape(-1, units)
        )
        layer = torch.nn.Linear(inputs, units, dtype=torch.float64)
        layer.bias.data, layer.weight.data = block[0].clone(), block[1:].T.contiguous()
        parts += [layer, torch.nn.Tanh()]
    model = torch.nn.Sequential(*parts[:-1])
    damping = tlm.damping.StandardDampingStrategy(
        1e-3 / len(y), min_value=1e-20
    )  # It divides J′J by n.
    module = tlm.training.LevenbergMarquardtModule(
        model, tlm.loss.MSELoss(), damping, solve_method="cholesky"
    )
    inputs, target = torch.tensor(x.T.copy()), torch.tensor(y[:, None])
    seconds = measure_best_time(
        1, lambda: [module.training_step(inputs, target) for _ in range(steps)]
    )
    return seconds, float(((model(inputs) - target) ** 2).sum().detach())


def compare_shape(
    shape: tuple[int, int], rows: int, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Their seconds a step, ours, and our operations a second."""
    sizes = np.array([5, *shape, 1])
    count = int(((sizes[:-1] + 1) * sizes[1:]).sum())
    x = rng.uniform(-1, 1, (5, rows))
    y = 0.5 * np.sin(3 * x[0]) * x[1] + 0.2 * rng.normal(size=rows)
    work = levenberg_marquardt.allocate_workspace(4, 20, count, rows)
    work.values[:, 0, 1:6, :rows], work.columns[0, :rows], work.columns[1, :rows] = x, y, 1
    totals = np.zeros(4)
    for _ in range(STARTS):
        initialize_nguyen_widrow(sizes, start := rng.uniform(-1, 1, count))

        def train_network(
            max_steps: int = STEPS, start: np.ndarray = start
        ) -> tuple[float, float, int, int]:
            return train(sizes, start.copy(), rows, 0, max_steps, False, tuple(work))

        reached = time_torch_steps(sizes, start, x, y, 3)[1]
        require_agreement(
            np.isclose(train_network(3)[0], reached, rtol=1e-4),
            f"{train_network(3)[0]} against {reached}",
        )
        _, _, steps, tried = train_network()
        peer_seconds = min(time_torch_steps(sizes, start, x, y, steps)[0] for _ in range(3))
        totals += (
            steps,
            peer_seconds,
            measure_best_time(3, train_network),
            count_operations(sizes, rows, steps, tried),
        )
    return totals[1] / totals[0], totals[2] / totals[0], totals[3] / totals[2]


def compare_training_steps() -> None:
    rng, top, table = np.random.default_rng(0), measure_peak_flops(), []
    for rows in (42, 170):
        peer_seconds, ours, rates = np.transpose(
            [compare_shape(shape, rows, rng) for shape in SHAPES]
        )
        utilization = f"{rates @ ours / ours.sum() / top:.0%} (best shape {rates.max() / top:.0%})"
        table.append(
            [
                rows,
                round(1e6 * peer_seconds.mean()),
                1e6 * ours.mean(),
                peer_seconds.mean() / ours.mean(),
                utilization,
            ]
        )
    header = [
        "rows",
        "torch-levenberg-marquardt, µs",
        "censorsim, µs",
        "ratio",
        f"share of {top / 1e9:.0f} GFLOP/s",
    ]
    print_table("One Levenberg–Marquardt step", header, table)


def fit_batch(
    settings: dict[str, object],
    x: np.ndarray,
    t: np.ndarray | None,
    z: np.ndarray,
    event: np.ndarray,
) -> object:
    columns = ("intercept", *map(str, range(x.shape[1] - 1)))
    return estimate(
        Estimator.from_keys(settings),
        Sample(columns, x, t, Response(z, event), None),
    )[0]


def compare_wls_and_spline() -> None:
    rng, count, n = np.random.default_rng(1), 200, 200
    x = rng.normal(size=(count, 4, n))
    x[:, 0] = 1
    y, limit = x.sum(axis=1) + rng.normal(size=(count, n)), rng.normal(3, 4, (count, n))
    z, event = np.minimum(y, limit), y <= limit

    def fit_ridge() -> list[np.ndarray]:
        sets = zip(x, z, event, strict=True)
        return [
            IPCRidge(alpha=1e-10).fit(a[1:].T, Surv.from_arrays(e, np.exp(b))).coef_
            for a, b, e in sets
        ]

    def fit_wls() -> np.ndarray:
        return fit_batch({"use": "wls", "largest": "censored"}, x, None, z, event).coef[:, 1:]

    require_agreement(np.allclose(fit_ridge(), fit_wls(), atol=1e-7), "IPCRidge against wls")
    t = np.tile(np.linspace(0, 1, n), (count, 1))
    curve = np.sin(6 * t) + rng.normal(0, 0.3, t.shape)

    def fit_spline() -> object:
        return fit_batch({"use": "ss"}, x[:, :1].copy(), t, curve, t == t)

    fit = fit_spline()
    same = make_smoothing_spline(t[0], curve[0], lam=fit.extras["smoothing"][0])(t[0])
    require_agreement(
        np.allclose(same, fit.fitted[0], atol=1e-7), "SciPy's spline against ss, at one λ"
    )
    times = {
        "IPCRidge against wls": (measure_best_time(3, fit_ridge), measure_best_time(5, fit_wls)),
        "make_smoothing_spline against ss, λ by GCV": (
            measure_best_time(
                1, lambda: [make_smoothing_spline(*pair) for pair in zip(t, curve, strict=True)]
            ),
            measure_best_time(5, fit_spline),
        ),
    }
    rows = [
        [name, round(1e6 * a / count), 1e6 * b / count, round(a / b)]
        for name, (a, b) in times.items()
    ]
    print_table(
        f"One fit at n = {n}, in a batch of {count}",
        ["work", "peer, µs", "censorsim, µs", "ratio"],
        rows,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        run_parts([compare_training_steps, compare_wls_and_spline])
