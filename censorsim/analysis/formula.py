"""Expansion of `--formula` or `--linear` into terms, by the rules of R's `terms.formula`.

formulaic's parser is not used: it orders terms and variables differently from R, and it expands
products and powers in full before their size can be checked.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain
from operator import or_

from censorsim import limits
from censorsim.analysis.column_expression import (
    COLUMN_DIALECT,
    ColumnTreeBuilder,
    Expression,
    report_syntax_errors,
)
from censorsim.errors import InputError
from censorsim.expressions.parser import DEPTH_MESSAGE, Node, parse_syntax
from censorsim.expressions.trees import Tree, strip_parentheses

Term = tuple[Expression, ...]  # A product of variables.
TERM_OPERATORS = ("+", "-", "*", ":", "/", "%in%")
SYNTAX_HINTS = {",": "Join terms with +.", ".": "Name each column."}
INTERCEPT_MESSAGE = "--formula: every model has an intercept. Take out the '- 1' or the '0'."


def build_linear_terms(columns: Sequence[str]) -> tuple[Term, ...]:
    """Return one term for each column of `--linear`."""
    return tuple((Expression("--linear", column, column),) for column in columns)


def collect_terms(masks: Iterable[int]) -> list[int]:
    """Return the distinct `masks` in order, and stop as soon as there are too many."""
    distinct: dict[int, None] = {}
    for mask in masks:
        distinct[mask] = None
        if len(distinct) > limits.MAX_COVARIATES:
            raise InputError(
                f"--formula: it expands to over {limits.MAX_COVARIATES} terms, the limit."
            )
    return list(distinct)


def combine_terms(operator: str, left: list[int], right: list[int]) -> list[int]:
    """Apply one of `TERM_OPERATORS` to two lists of terms."""
    products = (first | second for first in left for second in right)
    match operator:
        case "+":
            return collect_terms(left + right)
        case "-":
            return [mask for mask in left if mask not in right]
        case ":":
            return collect_terms(products)
        case "*":
            return collect_terms(chain(left, right, products))
        case "/":
            return collect_terms(left + combine_terms("%in%", right, left))
    return combine_terms(":", left, [reduce(or_, right)])


class FormulaExpander:
    """Expands a syntax tree into bit masks, in which bit i stands for the i-th variable seen."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self.variables: dict[Tree, Expression] = {}

    def get_source(self, node: Node) -> str:
        return self.formula[node.start : node.end]

    def build_error(self, node: Node, problem: str) -> InputError:
        return InputError(f"--formula: '{self.get_source(node)[:200]}' {problem}")

    def expand_node(self, node: Node) -> list[int]:
        """Return the terms of `node` as bit masks."""
        node = strip_parentheses(node)
        if node.kind in ("name", "call"):
            return [self.register_variable(node)]
        if node.kind == "number" and float(node.value) in (0, 1):
            if float(node.value) == 0:
                raise InputError(INTERCEPT_MESSAGE)
            return []
        if node.kind == "prefix" and node.value in TERM_OPERATORS:
            return self.apply_operator(node.value, [], node.children[0], node)
        if node.operators == ("^",):
            return self.expand_power(*node.children)
        if node.operators and all(operator in TERM_OPERATORS for operator in node.operators):
            terms = self.expand_node(node.children[0])
            for operator, operand in zip(node.operators, node.children[1:], strict=True):
                terms = self.apply_operator(operator, terms, operand, node)
            return terms
        hint = "Put arithmetic and comparisons inside I(), and a name with signs in `backticks`."
        if "or" in node.operators:
            hint = "`fit` has no random effects. Put a condition inside I()."
        raise self.build_error(node, f"is not a term. {hint}")

    def register_variable(self, node: Node) -> int:
        """Record the variable `node` if it is new, and return its bit mask."""
        tree = ColumnTreeBuilder().build_tree(node)
        variable = Expression("--formula", self.get_source(node), tree)
        if variable.find_operations(["is.na"]):
            raise self.build_error(node, "cannot use is.na: rows with a missing cell are left out.")
        self.variables.setdefault(tree, variable)
        return 1 << list(self.variables).index(tree)

    def apply_operator(
        self, operator: str, left: list[int], operand: Node, node: Node
    ) -> list[int]:
        """Expand `operand` and combine it with the terms `left`. Errors quote `node`."""
        right = self.expand_node(operand)
        if operator == "-" and (not right or has_intercept(operand)):
            raise InputError(INTERCEPT_MESSAGE)
        if operator not in ("+", "-") and not (left and right):
            raise self.build_error(node, f"needs a variable on each side of '{operator}'.")
        return combine_terms(operator, left, right)

    def expand_power(self, base: Node, exponent: Node) -> list[int]:
        """Expand `base^exponent` into all interactions up to the order `exponent`."""
        terms = factors = self.expand_node(base)
        if len(factors) < 2:  # R would ignore the power without a warning.
            raise InputError("--formula: write a power as I(x^2), or as poly(x, 2).")
        power = float(exponent.value) if exponent.kind == "number" else 0.0
        if power < 1 or not power.is_integer():
            raise self.build_error(exponent, "is not a power of terms: write 2, 3 or more after ^.")
        for _ in range(min(int(power), limits.MAX_COVARIATES) - 1):
            previous, terms = terms, combine_terms(":", factors, terms)
            if terms == previous:
                break
        return terms


def has_intercept(node: Node) -> bool:
    """Whether `node` is a number, or a sum that contains one."""
    node = strip_parentheses(node)
    return node.kind == "number" or (
        "+" in node.operators and any(map(has_intercept, node.children))
    )


def check_formula_length(formula: str) -> None:
    """Raise `InputError` unless `formula` is text within the length limit."""
    if not isinstance(formula, str) or len(formula) > limits.MAX_EXPRESSION_CHARACTERS:
        limit = f"{limits.MAX_EXPRESSION_CHARACTERS:,} characters"
        raise InputError(f"--formula: expected text of at most {limit}, such as 'age + log(bili)'.")


def parse_formula(formula: str) -> tuple[Term, ...]:
    """Return the terms by ascending degree, each with its variables in order of first use."""
    with report_syntax_errors("--formula", formula, SYNTAX_HINTS):
        expander = FormulaExpander(formula.strip().removeprefix("~"))
        try:
            masks = expander.expand_node(parse_syntax(expander.formula, COLUMN_DIALECT))
        except RecursionError:
            raise InputError(f"--formula: {DEPTH_MESSAGE}") from None
    variables, used_mask = list(expander.variables.values()), reduce(or_, masks, 0)
    for index, variable in enumerate(variables):
        if not used_mask >> index & 1:
            raise InputError(
                f"--formula: a minus sign takes '{variable.text}' out of the model. Leave it out, "
                "write a difference as I(a - b), or put a name with a hyphen in `backticks`."
            )
    return tuple(
        tuple(variable for index, variable in enumerate(variables) if mask >> index & 1)
        for mask in sorted(masks, key=int.bit_count)
    )
