"""Evaluation of a measure's formula on the fits of one estimator."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from censorsim.expressions.evaluator import apply_operation, evaluate_tree, propagate_nan
from censorsim.expressions.study_syntax import Tree, bind, find_variables
from censorsim.expressions.vocabulary import CONSTANTS
from censorsim.metrics import intervals
from censorsim.storage.columns import Array, Columns, format_term_column, split_column_name

# These operations already return NaN for a NaN argument, which excludes that fit.
NAN_PROPAGATING_OPERATIONS = ("add", "subtract", "multiply", "divide", "square", "abs")


def stack_numeric_columns(columns: Columns, terms: tuple[str, ...]) -> dict[str, Array]:
    """Return the float columns by name, as (replicate,) or (term, replicate), NaN if missing."""
    arrays, null_column = {}, np.full(len(columns["stored"]), np.nan)
    for column, values in columns.items():
        name, column_term = split_column_name(column)
        if values.dtype != float or name in arrays:
            continue
        if not column_term:
            arrays[name] = values
        elif column_term in terms:
            rows = [columns.get(format_term_column(name, term), null_column) for term in terms]
            arrays[name] = np.array(rows)
    return arrays


@dataclass
class FitVariables:
    """The variables that a formula can use: the stored values, and those derived from them.

    For several scenarios, `stored` and `truth` have a scenario axis after any term axis.
    """

    stored: dict[str, Array]  # (replicate,) or (term, replicate)
    truth: Array  # (term,), with NaN where there is no true value.
    is_slope: Array  # (term,)
    confidence: float

    @cached_property
    def interval(self) -> tuple[Array, Array] | None:
        """The lower and upper confidence limits, or None if no fit has any."""
        return intervals.compute_interval(self.stored, self.confidence)

    def count_selected(self, term_mask: Array) -> Array | None:
        """Count each fit's non-zero slopes in `term_mask`. It is NaN for a fit with no slopes."""
        if "estimate" not in self.stored or not self.is_slope.any():
            return None
        estimates = self.stored["estimate"]
        slopes = estimates[self.is_slope]
        is_selected = (np.abs(slopes) > 0) & term_mask[self.is_slope][..., None]
        has_no_slope = np.isnan(slopes).all(axis=0)
        return np.where(has_no_slope, np.nan, is_selected.sum(axis=0, dtype=np.int32))

    def get_variable(self, name: str) -> Array | None:
        """Return a stored or derived variable, or None if it is unavailable."""
        match name:
            case "truth":
                return self.truth[..., None]
            case "lower" | "upper":
                return self.interval[name == "upper"] if self.interval else None
            case "p":
                return intervals.compute_p_value(self.stored)
            case "coverage":
                if not self.interval:
                    return None
                return intervals.compute_coverage(*self.interval, self.truth[..., None])
            case "power":
                p_value = self.stored.get("p")
                return intervals.compute_rejection(p_value, self.interval, self.confidence)
            case "true_positives":
                return self.count_selected(np.abs(self.truth) > 0)
            case "false_positives":
                return self.count_selected(self.truth == 0)
        return self.stored.get(name)

    def evaluate(self, tree: Tree) -> Array | None:
        """Return values in the layout of `stored`, or None if a variable is missing."""
        variables = {name: self.get_variable(name) for name in find_variables(tree)}
        if any(values is None for values in variables.values()):
            return None
        if not variables.keys() - {"truth"}:  # The result would not vary from fit to fit.
            return None
        return evaluate_tree(tree, variables, apply_measure_node)


def apply_measure_node(node: tuple[Any, ...], arguments: list[Any]) -> Any:
    """Apply an operation, propagating NaN through comparisons but not from an unused branch."""
    operation = node[0]
    if operation == "power" and node[2] == 2:
        operation, arguments = "square", arguments[:1]
    result = apply_operation(operation, arguments)
    if operation in NAN_PROPAGATING_OPERATIONS:
        return result
    return propagate_nan(result, arguments[:1] if operation == "where" else arguments)


def bind_scenario(tree: Tree, factors: Mapping[str, Any], stored_names: Collection[str]) -> Tree:
    """Resolve the names in a custom measure's formula for one scenario.

    Numeric factors and constants become numbers. The aliases `n_iter` (for `n.iter`) and `fit_NAME`
    (where a factor is called NAME) become the names of stored values.
    """
    numbers = {name: value for name, value in CONSTANTS.items() if name not in stored_names}
    numbers |= {
        name: np.nan if value is None else value
        for name, value in factors.items()
        if not isinstance(value, str)
    }
    bindings: dict[str, Tree] = {name.replace(".", "_"): name for name in stored_names}
    bindings |= {f"fit_{name}": name for name in factors}
    bindings |= {name: name for name in stored_names}
    # `bind` folds plain numbers and would reject a division by zero, so wrap them in an operation.
    bindings |= {name: ("positive", float(value)) for name, value in numbers.items()}
    return bind(tree, bindings)
