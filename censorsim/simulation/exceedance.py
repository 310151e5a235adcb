"""The probability that a random expression exceeds a threshold, given its variables.

It has a closed form where one draw is transformed by invertible operations, or by `where`.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from censorsim.data.arrays import Array
from censorsim.expressions.study_syntax import Tree, is_random
from censorsim.expressions.vocabulary import DRAWS
from censorsim.simulation.quasi_random import QuasiRandomGenerator
from censorsim.simulation.sampling import evaluate, simulate_mean

TABLE_DRAWS, TABLE_STREAM = 1 << 20, 17
# The name in scipy.stats of each draw, whose arguments are those that `standardize_draws` leaves.
DISTRIBUTIONS = {
    **{"normal": "norm", "uniform": "uniform", "student_t": "t", "cauchy": "cauchy"},
    **{"logistic": "logistic", "laplace": "laplace", "gumbel": "gumbel_r", "gamma": "gamma"},
    **{"weibull": "weibull_min", "chisquare": "chi2", "beta": "beta", "exponential": "expon"},
    **{"bernoulli": "bernoulli", "binomial": "binom", "poisson": "poisson"},
}
DISCRETE_DRAWS = ("bernoulli", "binomial", "poisson")
# The inverse of each increasing function. A threshold outside its range gives an infinite value.
INVERSES: dict[str, Any] = {
    "exp": lambda value: np.log(np.maximum(value, 0)),
    "expm1": lambda value: np.log1p(np.maximum(value, -1)),
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda value: 10.0**value,
    "sqrt": lambda value: np.where(value < 0, -np.inf, value**2),
    "sinh": np.arcsinh,
}
UNARY_OPERATIONS = (*INVERSES, "negative", "abs")
BINARY_OPERATIONS = ("add", "subtract", "multiply", "minimum", "maximum")


def standardize_draws(tree: Tree) -> Tree:
    """Return an equivalent tree without centring, whose draws have location 0 and scale 1."""
    if not isinstance(tree, tuple):
        return tree
    if tree[0] == "simulated_mean":
        return simulate_mean(tree[1])
    match tree := (tree[0], *map(standardize_draws, tree[1:])):
        case ("centred", operand, mean):
            return ("subtract", operand, mean)
        case ("normal" | "logistic" | "laplace" | "gumbel" as name, location, scale):
            return ("add", location, ("multiply", scale, (name, 0.0, 1.0)))
        case ("lognormal", mean, sigma):
            return ("exp", ("add", mean, ("multiply", sigma, ("normal", 0.0, 1.0))))
        case ("uniform", low, high) if not is_random(low):
            return ("add", low, ("multiply", ("subtract", high, low), ("uniform", 0.0, 1.0)))
        case ("exponential", scale):
            return ("multiply", scale, ("exponential", 1.0))
        case ("gamma", shape, scale):
            return ("multiply", scale, ("gamma", shape, 1.0))
        case ("divide", numerator, denominator) if is_random(numerator):
            return ("multiply", ("divide", 1.0, denominator), numerator)
    return tree


def get_distribution(draw: tuple[Any, ...], variables: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """Return the scipy.stats distribution of a standardised `draw`, and its arguments."""
    from scipy import stats

    distribution = getattr(stats, DISTRIBUTIONS[draw[0]])
    arguments = draw[1 : 1 + distribution.numargs]
    if draw[0] == "uniform":  # A random `low` is not standardised, since it would be drawn twice.
        arguments = (draw[1], ("subtract", draw[2], draw[1]))
    return distribution, [evaluate(tree, variables, None, ()) for tree in arguments]


@lru_cache(maxsize=4)
def draw_sorted_table(tree: Tree) -> Array:
    """Return `TABLE_DRAWS` quasi-random values of a tree without variables, in ascending order."""
    return np.sort(evaluate(tree, {}, QuasiRandomGenerator(TABLE_STREAM), (TABLE_DRAWS,)))


def compute_exceedance(
    tree: Any, variables: Mapping[str, Any], threshold: Any, inclusive: bool = False
) -> Any:
    """Return P(`tree` > `threshold`), or P(`tree` ≥ `threshold`) if `inclusive`.

    `tree` comes from `DrawExtractor.reduce_to_closed_form`, so each of its operations has at most
    one random operand, apart from the branches of `where`.
    """

    def compute_value(operand: Tree) -> Any:
        return evaluate(operand, variables, None, ())

    def compute_above(operand: Tree, limit: Any) -> Any:
        return compute_exceedance(operand, variables, limit, inclusive)

    def compute_below(operand: Tree, limit: Any) -> Any:
        return 1 - compute_exceedance(operand, variables, limit, not inclusive)

    if not is_random(tree):
        return (np.greater_equal if inclusive else np.greater)(compute_value(tree), threshold) * 1.0
    operation, *operands = tree
    if operation == "normal":  # Several times as fast as scipy.stats.
        from scipy.special import ndtr

        return ndtr(-threshold)
    if operation in DRAWS:
        distribution, shapes = get_distribution(tree, variables)
        if inclusive and operation in DISCRETE_DRAWS:
            threshold = np.ceil(threshold) - 1
        return distribution.sf(threshold, *shapes)
    match tree:
        case ("tabulated", operand):
            side: Any = "left" if inclusive else "right"
            return 1 - draw_sorted_table(operand).searchsorted(threshold, side) / TABLE_DRAWS
        case ("where", condition, *branches):
            probabilities = (compute_above(branch, threshold) for branch in branches)
            return np.where(compute_value(condition), *probabilities)
        case ("negative", operand):
            return compute_below(operand, -threshold)
        case ("abs", operand):
            both_tails = compute_above(operand, threshold) + compute_below(operand, -threshold)
            return np.minimum(both_tails, 1)
        case (_, operand):
            return compute_above(operand, INVERSES[operation](threshold))
        case ("power", base, exponent):
            root = np.sign(threshold) * np.abs(threshold) ** (1 / exponent)
            return compute_above(base if math.fmod(exponent, 2) else ("abs", base), root)
        case ("subtract", left, right):
            return compute_above(("add", left, ("negative", right)), threshold)
    fixed, random = sorted(operands, key=is_random)
    value = compute_value(fixed)
    if operation == "add":
        return compute_above(random, threshold - value)
    if operation == "multiply":
        if np.all(value > 0):
            return compute_above(random, threshold / value)
        tails = compute_above(random, threshold / value), compute_below(random, threshold / value)
        return np.where(value == 0, compute_above(0.0, threshold), np.where(value > 0, *tails))
    return getattr(np, operation)(compute_above(fixed, threshold), compute_above(random, threshold))
