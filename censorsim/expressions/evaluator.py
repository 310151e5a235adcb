"""Evaluation of expression trees on arrays."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from censorsim.expressions.trees import Tree


def evaluate_tree(
    tree: Tree,
    variables: Mapping[str, Any],
    apply_node: Callable[[tuple[Any, ...], list[Any]], Any],
    lazy_operations: Collection[str] = (),
) -> Any:
    """Evaluate `tree` depth first and from left to right, which fixes the order of random draws.

    `apply_node(node, arguments)` computes one operation from the values of its arguments. For an
    operation in `lazy_operations`, `arguments` is empty and nothing below `node` is evaluated.
    """
    if not isinstance(tree, tuple):
        return variables[tree] if isinstance(tree, str) else tree
    children = () if tree[0] in lazy_operations else tree[1:]
    arguments = [evaluate_tree(child, variables, apply_node, lazy_operations) for child in children]
    return apply_node(tree, arguments)


def apply_operation(operation: str, arguments: list[Any]) -> Any:
    """Call the function named `operation` in NumPy, or else in `scipy.special`."""
    if hasattr(np, operation):
        return np.asarray(getattr(np, operation)(*arguments), float)
    from scipy import special

    return getattr(special, operation)(*arguments)


def propagate_nan(result: Any, arguments: Iterable[Any]) -> Any:
    """Return `result` with NaN wherever one of `arguments` is NaN."""
    for argument in arguments:
        if np.isnan(np.sum(argument)):
            result = np.where(np.isnan(argument), np.nan, result)
    return result
