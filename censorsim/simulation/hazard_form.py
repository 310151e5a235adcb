"""Symbolic analysis of a hazard design: its factors in time and row, and its closed forms."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from censorsim.config.scenario import Design
from censorsim.expressions.study_syntax import Tree, find_variables, substitute
from censorsim.expressions.trees import walk_tree
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.sampling import evaluate

# Operations that switch where their two operands are equal.
SWITCHES = ("less", "less_equal", "greater", "greater_equal", "minimum", "maximum")
# Comparisons whose value is the same at every positive time.
CONSTANT_COMPARISONS: dict[Tree, float] = {
    ("greater", TIME_VARIABLE, 0.0): 1.0,
    ("greater_equal", TIME_VARIABLE, 0.0): 1.0,
    ("less", TIME_VARIABLE, 0.0): 0.0,
    ("less_equal", TIME_VARIABLE, 0.0): 0.0,
}


class HazardFactors(NamedTuple):
    """The product scale × time^power × exp(growth × time) × residual.

    Only `residual` uses time. Each field may use the variables of a row.
    """

    scale: Tree = 1.0
    power: Tree = 0.0
    growth: Tree = 0.0
    residual: Tree = 1.0


class WeibullForm(NamedTuple):
    """The baseline whose cumulative hazard is rate × time^shape."""

    rate: float
    shape: float


def uses_time(tree: Tree) -> bool:
    """Return whether `tree` references the variable `time`."""
    return TIME_VARIABLE in find_variables(tree)


@np.errstate(all="ignore")
def simplify(tree: Tree) -> Tree:
    """Fold the constants, neutral operands and decided conditions of a tree without draws."""
    if not isinstance(tree, tuple):
        return tree
    tree = (tree[0], *map(simplify, tree[1:]))
    if all(isinstance(argument, float) for argument in tree[1:]):
        return float(evaluate(tree, {}, None, ()))
    match tree:
        case ("multiply", 0.0, _) | ("multiply", _, 0.0):
            return 0.0
        case ("multiply", 1.0, operand) | ("add", 0.0, operand):
            return operand
        case ("multiply" | "divide" | "power", operand, 1.0) | ("add" | "subtract", operand, 0.0):
            return operand
        case ("power", _, 0.0):
            return 1.0
        case ("where", float(condition), if_true, if_false):
            return if_true if condition else if_false
        case ("where", _, if_true, if_false) if if_true == if_false:
            return if_true
    return CONSTANT_COMPARISONS.get(tree, tree)


def split_sum(tree: Tree, weight: Tree = 1.0) -> list[tuple[Tree, Tree]]:
    """Return weight × tree as a sum of (coefficient, basis) products.

    No coefficient uses time. A basis is 1, or a tree that uses time.
    """
    if not uses_time(tree):
        return [(("multiply", weight, tree), 1.0)]
    match tree:
        case ("add", left, right):
            return split_sum(left, weight) + split_sum(right, weight)
        case ("subtract", left, right):
            return split_sum(left, weight) + split_sum(right, ("negative", weight))
        case ("negative", operand):
            return split_sum(operand, ("negative", weight))
        case ("multiply", left, right) if not uses_time(left):
            return split_sum(right, ("multiply", weight, left))
        case ("multiply" | "divide" as operation, left, right) if not uses_time(right):
            return split_sum(left, (operation, weight, right))
    return [(weight, tree)]


def add_terms(terms: Iterable[tuple[Tree, Tree]]) -> Tree:
    """Return the simplified sum of (coefficient, basis) products."""
    total: Tree = 0.0
    for term in terms:
        total = ("add", total, ("multiply", *term))
    return simplify(total)


def multiply_factors(*products: HazardFactors) -> HazardFactors:
    """Return the factors of the product of `products`."""
    result = HazardFactors()
    for product in products:
        fields = zip(("multiply", "add", "add", "multiply"), result, product, strict=True)
        result = HazardFactors(*map(simplify, fields))
    return result


def raise_factors(base: HazardFactors, exponent: Tree) -> HazardFactors:
    """Return the factors of base^exponent, for an `exponent` that does not use time."""
    operations = ("power", "multiply", "multiply", "power")
    fields = zip(operations, base, [exponent] * 4, strict=True)
    result = HazardFactors(*map(simplify, fields))
    return result._replace(residual=1.0) if base.residual == 1.0 else result


def factorize_exponential(coefficient: Tree, basis: Tree) -> HazardFactors:
    """Return the factors of exp(coefficient × basis), for one term from `split_sum`."""
    match basis:
        case 1.0:
            return HazardFactors(scale=("exp", coefficient))
        case str():
            return HazardFactors(growth=coefficient)
        case ("log", operand) if (factors := factorize(operand)).residual == 1.0:
            return raise_factors(factors, coefficient)
    return HazardFactors(residual=("exp", ("multiply", coefficient, basis)))


def factorize(tree: Tree) -> HazardFactors:
    """Return the factors of a simplified `tree`."""
    if not uses_time(tree):
        return HazardFactors(scale=tree)
    match tree:
        case str():
            return HazardFactors(power=1.0)
        case ("multiply", left, right):
            return multiply_factors(factorize(left), factorize(right))
        case ("divide", left, right):
            return multiply_factors(factorize(left), raise_factors(factorize(right), -1.0))
        case ("exp", exponent):
            terms = split_sum(exponent)
            factors = multiply_factors(*(factorize_exponential(*term) for term in terms))
            if factors.residual == 1.0:
                return factors
            # One exponential does not overflow where those of its terms would.
            constant = add_terms(term for term in terms if term[1] == 1.0)
            varying = add_terms(term for term in terms if term[1] != 1.0)
            return HazardFactors(simplify(("exp", constant)), residual=("exp", varying))
        case ("sqrt", base):
            return factorize(("power", base, 0.5))
        case ("power", base, exponent) if not uses_time(exponent):
            if (factors := factorize(base)).residual == 1.0:
                return raise_factors(factors, exponent)
        case ("where", condition, *branches) if not uses_time(condition):
            if_true, if_false = map(factorize, branches)
            if if_true.residual == if_false.residual:
                pairs = zip(if_true, if_false, strict=True)
                return HazardFactors(*(simplify(("where", condition, *pair)) for pair in pairs))
    return HazardFactors(residual=tree)


@lru_cache(maxsize=64)
def split_hazard(design: Design) -> tuple[HazardFactors, tuple[tuple[str, Tree], ...]]:
    """Return the factors of `hazard` and of the terms of `beta` that use time, and the other terms.

    A row's hazard is the product of those factors and exp(f + the other terms).
    """
    assert design.hazard is not None
    products, constant_terms = [factorize(simplify(design.hazard))], []
    for name, tree in design.beta:
        if uses_time(coefficient := simplify(tree)):
            term = coefficient if name == "intercept" else ("multiply", name, coefficient)
            products.append(factorize(("exp", term)))
        else:
            constant_terms.append((name, coefficient))
    return multiply_factors(*products), tuple(constant_terms)


def iter_row_subtrees(tree: Tree) -> Iterator[Tree]:
    """Yield the largest subtrees of `tree` that vary by row but not in time."""
    if not uses_time(tree):
        yield from [tree] if find_variables(tree) else []
    elif isinstance(tree, tuple):
        for argument in tree[1:]:
            yield from iter_row_subtrees(argument)


def iter_breakpoints(tree: Tree) -> Iterator[Tree]:
    """Yield the time at which each comparison in `tree` switches, if it is linear in time."""
    for node in walk_tree(tree):
        if isinstance(node, tuple) and node[0] in SWITCHES and uses_time(node):
            terms = split_sum(("subtract", *node[1:]))
            if all(basis in (1.0, TIME_VARIABLE) for _, basis in terms):
                offset, slope = (
                    add_terms((coefficient, 1.0) for coefficient, basis in terms if basis == key)
                    for key in (1.0, TIME_VARIABLE)
                )
                yield simplify(("negative", ("divide", offset, slope)))


@lru_cache(maxsize=64)
def build_time_function(
    factors: HazardFactors, is_signed: bool
) -> tuple[Tree, tuple[Tree, ...], tuple[tuple[str, Tree], ...]]:
    """Return the product of `factors` without its scale, or with its sign if `is_signed`.

    Returns:
        Its tree and its breakpoints, in which parameters stand for all that varies by row, and the
        name and the tree of each parameter.
    """
    tree: Tree = factors.residual
    for factor in (
        ("power", TIME_VARIABLE, factors.power),
        ("exp", ("multiply", factors.growth, TIME_VARIABLE)),
        ("where", ("less", factors.scale, 0.0), -1.0, 1.0) if is_signed else 1.0,
    ):
        tree = simplify(("multiply", factor, tree))
    subtrees = dict.fromkeys(iter_row_subtrees(tree))
    names = {subtree: f"parameter {index}" for index, subtree in enumerate(subtrees)}
    tree = substitute(tree, names)
    parameters = tuple((name, subtree) for subtree, name in names.items())
    return tree, tuple(dict.fromkeys(iter_breakpoints(tree))), parameters


def find_weibull_form(design: Design) -> WeibullForm | None:
    """Return the rate and shape of a Weibull or exponential baseline that all rows share.

    The cumulative hazard is then rate × time^shape × exp(Xβ + f), where Xβ includes any intercept.
    The result is None for any other baseline, if `beta` varies in time, or without `hazard`.
    """
    if design.hazard is None or any(uses_time(simplify(tree)) for _, tree in design.beta):
        return None
    match split_hazard(design)[0]:
        case (float(scale), float(power), 0.0, 1.0) if 0 < scale < math.inf and power > -1:
            return WeibullForm(scale / (power + 1), power + 1)
    return None
