"""Random generators, random draws, and the evaluation of study expressions on simulated rows."""

from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from censorsim.components.base import resolve
from censorsim.expressions.evaluator import apply_operation, evaluate_tree
from censorsim.expressions.trees import Tree
from censorsim.expressions.vocabulary import DRAWS
from censorsim.simulation.shared_draws import DrawCache, Generator, get_or_draw

MEAN_DRAWS = 1 << 24


def create_generator(
    *stream: int, compiled: bool = True, cache: DrawCache | None = None
) -> np.random.Generator:
    """Create an SFC64 generator seeded by `stream`. Only a `compiled` one uses the kernel."""
    rng = Generator(np.random.SFC64(stream))
    rng.compiled, rng.cache = compiled, cache
    return rng


def uses_kernel(rng: np.random.Generator) -> bool:
    """Return whether draws from `rng` should use the compiled kernel."""
    return getattr(rng, "compiled", True) and is_kernel_identical_to_numpy()


def draw_standard(rng: np.random.Generator, shape: tuple[int, ...], *, normal: bool) -> Any:
    """Draw standard normal values if `normal` is true, and otherwise uniform values on [0, 1)."""
    if not uses_kernel(rng):
        return rng.standard_normal(shape) if normal else rng.random(shape)
    return draw_with_kernel(rng, shape, normal)


def draw_shared_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Draw standard normal values, which are read-only if they are in the cache of `rng`."""
    return get_or_draw(rng, ("normal", shape), lambda: draw_standard(rng, shape, normal=True))


@cache
def is_kernel_identical_to_numpy() -> bool:
    """Return whether the kernel reproduces NumPy's draws on this machine.

    Cache keys cover the data that NumPy draws, so a fit must never receive different data.
    """
    kernel_rng, numpy_rng, shape = create_generator(0), create_generator(0), (1 << 16,)
    pairs = [
        (draw_with_kernel(kernel_rng, shape, True), numpy_rng.standard_normal(shape)),
        (draw_with_kernel(kernel_rng, shape, False), numpy_rng.random(shape)),
    ]
    return all(np.array_equal(*pair) for pair in pairs)


@cache
def are_transforms_identical_to_numpy() -> bool:
    """Return whether `draw_uniform` and `draw_bernoulli` reproduce NumPy's slower draws."""
    rng, numpy_rng, shape = create_generator(0, compiled=False), create_generator(0), (1 << 16,)
    pairs = [
        (draw_uniform(rng, -0.3, 7.0, shape), numpy_rng.uniform(-0.3, 7.0, shape)),
        *((draw_bernoulli(rng, p, shape), numpy_rng.binomial(1, p, shape)) for p in (0.5, 0.7)),
    ]
    return all(np.array_equal(*pair) for pair in pairs)


def draw_with_kernel(rng: np.random.Generator, shape: tuple[int, ...], normal: bool) -> Any:
    """Draw standard normal or uniform values with the compiled kernel, and advance `rng`."""
    return run_draw_kernel("fill", rng, shape, normal)


def run_draw_kernel(name: str, rng: Any, shape: tuple[int, ...], *options: bool) -> Any:
    """Return the values that the kernel `name` draws with `options`, and advance `rng`."""
    fill = resolve(f"censorsim.kernels.random_draws:{name}")  # Imports numba lazily.
    values, state = np.empty(shape), rng.bit_generator.state
    fill(state["state"]["state"], *options, values.reshape(-1))
    rng.bit_generator.state = state
    return values


@cache
def is_exponential_kernel_identical_to_numpy() -> bool:
    """Return whether the kernel reproduces NumPy's exponential draws on this machine."""
    values = run_draw_kernel("fill_exponentials", create_generator(0), (1 << 16,))
    return np.array_equal(values, create_generator(0).standard_exponential(values.shape))


def draw_exponential(rng: Any, shape: tuple[int, ...]) -> Any:
    """Draw standard exponential values."""
    if getattr(rng, "compiled", False) and is_exponential_kernel_identical_to_numpy():
        return run_draw_kernel("fill_exponentials", rng, shape)
    return rng.standard_exponential(shape)


def draw_uniform(rng: np.random.Generator, low: float, high: float, shape: tuple[int, ...]) -> Any:
    """Draw uniform values on [low, high)."""
    values = draw_standard(rng, shape, normal=False)
    values *= high - low
    values += low
    return values


def draw_bernoulli(rng: np.random.Generator, p: float, shape: tuple[int, ...]) -> Any:
    """Draw Bernoulli values. As in NumPy, the largest uniform values give the rarer outcome."""
    values = draw_standard(rng, shape, normal=False)
    if p <= 0.5:
        return np.greater(values, 1 - p, out=values)
    return np.less_equal(values, p, out=values)


def evaluate(tree: Tree, variables: Mapping[str, Any], rng: Any, shape: tuple[int, ...]) -> Any:
    """Return the value of `tree`: a float or an array that broadcasts to `shape`.

    Each random draw in the expression has the full `shape`.
    """
    apply_node = partial(apply_study_node, rng, shape)
    return evaluate_tree(tree, variables, apply_node, ("simulated_mean", "unknown_mean"))


def apply_study_node(
    rng: Any, shape: tuple[int, ...], node: tuple[Any, ...], arguments: list[Any]
) -> Any:
    """Compute one operation, including random draws and operations on a distribution's mean."""
    operation = node[0]
    if operation == "simulated_mean":
        return simulate_mean(node[1])
    if operation == "unknown_mean":
        return np.nan
    if operation == "centred":
        value, mean = arguments
        if np.ndim(mean) == 0 and not np.isfinite(mean):
            raise ValueError("its mean is infinite or too unstable, so it cannot be centred.")
        return value - mean
    if operation in DRAWS:
        return draw_distribution(operation, arguments, rng, shape)
    return apply_operation(operation, arguments)


def draw_normal(rng: Any, mean: Any, sd: Any, shape: tuple[int, ...]) -> Any:
    """Draw normal values, skipping the scaling and the shift where they have no effect."""
    values = draw_shared_normal(rng, shape)
    if not isinstance(sd, float) or sd != 1:
        values = np.multiply(values, sd, out=values if values.flags.writeable else None)
    if not isinstance(mean, float) or mean != 0:
        values = np.add(values, mean, out=values if values.flags.writeable else None)
    return values


def draw_distribution(name: str, arguments: list[Any], rng: Any, shape: tuple[int, ...]) -> Any:
    """Draw from the distribution `name`, or raise `ValueError` if an argument is invalid."""
    if name == "normal" and not np.count_nonzero(arguments[1] < 0):
        return draw_normal(rng, arguments[0], arguments[1], shape)
    if not all(isinstance(argument, float) for argument in arguments):
        return draw_with_numpy(name, arguments, rng, shape)

    def draw() -> Any:
        is_uniform = name == "uniform" and 0 <= arguments[1] - arguments[0] < np.inf
        if is_uniform and are_transforms_identical_to_numpy():
            return draw_uniform(rng, arguments[0], arguments[1], shape)
        if name == "bernoulli" and 0 < arguments[0] < 1 and are_transforms_identical_to_numpy():
            return draw_bernoulli(rng, arguments[0], shape)
        return draw_with_numpy(name, arguments, rng, shape)

    return get_or_draw(rng, (name, *arguments, shape), draw)


def draw_with_numpy(name: str, arguments: list[Any], rng: Any, shape: tuple[int, ...]) -> Any:
    """Draw with NumPy's method for `name`, or raise `ValueError` if an argument is invalid."""
    if name == "bernoulli":
        arguments = [1.0, *arguments]
    try:
        if DRAWS[name].method == "binomial":
            trials = np.asarray(arguments[0]).astype(np.int64)
            if np.any(trials != arguments[0]):
                raise ValueError("trials must be an integer")
            arguments = [trials, *arguments[1:]]
        return np.asarray(getattr(rng, DRAWS[name].method)(*arguments, size=shape), float)
    except (ValueError, OverflowError) as error:
        parameters = ", ".join(DRAWS[name].parameters)
        raise ValueError(f"{name}({parameters}) got an impossible argument: {error}.") from None


@lru_cache(maxsize=1024)
def simulate_mean(tree: Tree) -> float:
    """Estimate the mean of a random expression by simulation, to about 0.00025 SD.

    Returns:
        0 if the estimate is within four standard errors of 0, and NaN if there is no finite mean.
    """
    rng, shape = create_generator(0), (MEAN_DRAWS // 256,)
    chunks = (evaluate(tree, {}, rng, shape) for _ in range(256))
    summaries = [(chunk.mean(), np.abs(chunk).sum(), np.abs(chunk).max()) for chunk in chunks]
    means, absolute_sums, absolute_maxima = np.transpose(summaries)
    # A single draw dominates the mean.
    if not absolute_maxima.max() <= 1e-3 * absolute_sums.sum() < np.inf:
        return np.nan
    return 0.0 if abs(means.mean()) <= 4 * means.std() / 16 else float(means.mean())
