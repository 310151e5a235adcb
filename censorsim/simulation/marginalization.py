"""Quadrature over the random draws that have no closed form, such as those of latent variables."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from censorsim.data.arrays import Array
from censorsim.expressions.study_syntax import Tree, find_variables, is_random
from censorsim.expressions.trees import walk_tree
from censorsim.expressions.vocabulary import DRAWS
from censorsim.simulation.exceedance import (
    BINARY_OPERATIONS,
    DISCRETE_DRAWS,
    UNARY_OPERATIONS,
    compute_exceedance,
    get_distribution,
)
from censorsim.simulation.sampling import evaluate

MIN_WEIGHT = 1e-10  # Nodes with less probability are omitted.
Definitions = tuple[tuple[str, Any], ...]  # Names and trees, each a draw or not random, in order.


def count_continuous_draws(tree: Tree) -> int:
    """Return the number of draws in `tree` that are not in `DISCRETE_DRAWS`."""
    operations = (node[0] for node in walk_tree(tree) if isinstance(node, tuple))
    return sum(name in DRAWS and name not in DISCRETE_DRAWS for name in operations)


class DrawExtractor:
    """Replaces draws in standardised trees by new variables, and lists them in `definitions`."""

    def __init__(self) -> None:
        self.definitions: list[tuple[str, Any]] = []

    def define_variable(self, tree: Tree) -> str:
        """Return the name of a new variable with the definition `tree`."""
        self.definitions.append((name := f"draw {len(self.definitions)}", tree))
        return name

    def extract_draws(self, tree: Any) -> Tree:
        """Return `tree` without draws. A random comparison becomes one Bernoulli variable."""
        if not is_random(tree):
            return tree
        operation, *operands = tree
        if operation in ("greater", "greater_equal", "less", "less_equal"):
            high, low = operands if operation.startswith("greater") else operands[::-1]
            difference = self.reduce_to_closed_form(("subtract", high, low))
            return self.define_variable(("exceeds_zero", difference, operation.endswith("equal")))
        tree = (operation, *map(self.extract_draws, operands))
        return self.define_variable(tree) if operation in DRAWS else tree

    def reduce_to_closed_form(self, tree: Any) -> Tree:
        """Return `tree` with only the draws that `compute_exceedance` can handle.

        A subtree without variables that would need quadrature is tabulated instead.
        """
        if not is_random(tree):
            return tree
        start = len(self.definitions)
        reduced = self.reduce_operands(tree)
        needs_quadrature = any(
            draw[0] in DRAWS and draw[0] not in DISCRETE_DRAWS
            for _, draw in self.definitions[start:]
        )
        if needs_quadrature and not find_variables(tree):
            del self.definitions[start:]
            return ("tabulated", tree)
        return reduced

    def reduce_operands(self, tree: tuple[Any, ...]) -> Tree:
        """Reduce the operand of `tree` that can be inverted, and extract the others' draws."""
        reduce, extract = self.reduce_to_closed_form, self.extract_draws
        match tree:
            case (operation, *operands) if operation in DRAWS:
                return (operation, *map(extract, operands))
            case ("where", condition, if_true, if_false):
                return ("where", extract(condition), reduce(if_true), reduce(if_false))
            case ("power", base, float(exponent)) if exponent > 0:
                return ("power", reduce(base), exponent)
            case (operation, operand) if operation in UNARY_OPERATIONS:
                return (operation, reduce(operand))
            case (operation, left, right) if operation in BINARY_OPERATIONS:
                if is_random(right) and (
                    count_continuous_draws(right) or not count_continuous_draws(left)
                ):
                    return (operation, extract(left), reduce(right))
                return (operation, reduce(left), extract(right))
        return extract(tree)


@cache
def build_normal_rule(node_count: int) -> tuple[Array, Array]:
    """Return the Gauss–Hermite nodes and weights of a standard normal variable."""
    from scipy.special import roots_hermitenorm

    nodes, weights = roots_hermitenorm(node_count)
    is_kept = weights > MIN_WEIGHT
    return nodes[is_kept], weights[is_kept] / weights[is_kept].sum()


def list_nodes(tree: Any, variables: Mapping[str, Any], node_count: int) -> list[tuple[Any, Any]]:
    """Return the values of one definition and their weights, which may both vary by row."""
    from scipy.special import ndtr

    if not is_random(tree) and not (isinstance(tree, tuple) and tree[0] == "exceeds_zero"):
        return [(evaluate(tree, variables, None, ()), 1.0)]
    if tree[0] == "exceeds_zero":
        probability = compute_exceedance(tree[1], variables, np.float64(0), tree[2])
        return [(0.0, 1 - probability), (1.0, probability)]
    if tree[0] == "normal":
        return list(zip(*build_normal_rule(node_count), strict=True))
    distribution, shapes = get_distribution(tree, variables)
    if tree[0] in DISCRETE_DRAWS:
        values = np.arange(np.max(distribution.isf(MIN_WEIGHT, *shapes)) + 1)
        return [(value, distribution.pmf(value, *shapes)) for value in values]
    rule = zip(*build_normal_rule(node_count), strict=True)
    return [(distribution.ppf(ndtr(node), *shapes), weight) for node, weight in rule]


def iter_nodes(
    definitions: Definitions, variables: dict[str, Any], node_count: int, weight: Any = 1.0
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield `variables` with each combination of values of `definitions`, and its weight.

    A discrete draw takes all its values. A continuous one takes its quantiles at the probabilities
    of a Gauss–Hermite rule with `node_count` nodes.
    """
    if not definitions:
        yield variables, weight
        return
    name, tree = definitions[0]
    for value, probability in list_nodes(tree, variables, node_count):
        if np.max(joint_weight := weight * probability) > MIN_WEIGHT:
            extended = variables | {name: value}
            yield from iter_nodes(definitions[1:], extended, node_count, joint_weight)
