"""Expressions over data columns, for `--where` and a formula's variables.

They accept R's spelling and Python's, and are never executed as code. A logical value is 1.0 or
0.0, and a missing value is NaN.
"""

import operator
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from censorsim.analysis import transforms
from censorsim.errors import InputError, format_suggestion
from censorsim.expressions.evaluator import apply_operation, evaluate_tree, propagate_nan
from censorsim.expressions.parser import (
    NUMBER_PATTERN,
    Dialect,
    ExpressionError,
    Node,
    UnexpectedTokenError,
    parse_syntax,
)
from censorsim.expressions.trees import Tree, TreeBuilder, strip_parentheses, walk_tree
from censorsim.io.raw_table import normalize_text

COLUMN_DIALECT = Dialect(
    re.compile(
        rf"""(?P<string>"[^"]*"|'[^']*')|(?P<name>`[^`]+`|(?:splines::)?[^\W\d][\w.]*)"""
        rf"|{NUMBER_PATTERN}|(?P<operator>%in%|%/?%|&&|\|\||\*\*|//|[<>=!]=|[-+*/^%<>=(),:.\[\]])"
        r"|(?P<invalid>\S)"
    ),
    {
        **{"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not", "**": "^"},
        **{word: word.lower() for word in ("and", "or", "not", "in", "AND", "OR", "NOT", "IN")},
    },
)
BOOLEAN_LITERALS = {
    **dict.fromkeys(("TRUE", "True", "true"), 1.0),
    **dict.fromkeys(("FALSE", "False", "false"), 0.0),
}
ORDERING_OPERATIONS = ("less", "less_equal", "greater", "greater_equal")
EQUALITIES = {"equal": True, "isin": True, "not_equal": False, "not_isin": False}
CONNECTIVES = ("logical_and", "logical_or", "logical_not")


@dataclass(frozen=True)
class StringLiteral:
    """Quoted text in a tree, where a plain `str` is a column name."""

    text: str


class ColumnTreeBuilder(TreeBuilder):
    """Adds strings, lists, booleans, backticks and the functions of `transforms.FUNCTIONS`."""

    def convert_node(self, node: Node) -> Tree:
        node = strip_parentheses(node)
        if node.kind == "string":
            return ("string", StringLiteral(normalize_text(node.value[1:-1])))
        if node.kind == "name":
            if node.value in ("NA", "NaN", "None"):
                raise ExpressionError("to ask for missing cells, write is.na(column).", node.start)
            return BOOLEAN_LITERALS.get(node.value, node.value.strip("`"))
        if node.kind == "list":
            node = node._replace(kind="call", value="c")
        if ":" in node.operators:
            raise ExpressionError("write a range such as 1:3 as c(1, 2, 3).", node.start)
        if node.kind == "call":
            node = node._replace(value=node.value.removeprefix("np.").removeprefix("splines::"))
            if (name := node.value) not in transforms.FUNCTIONS:
                hint = transforms.FUNCTION_HINTS.get(name) or format_suggestion(
                    name, transforms.FUNCTIONS
                )
                raise ExpressionError(f"there is no function '{name}'. {hint}", node.start)
        return super().convert_node(node)

    def build_call(
        self, node: Node, arguments: list[Tree], keywords: list[tuple[str, Tree]]
    ) -> Tree:
        try:
            return (node.value, *transforms.bind_arguments(node.value, arguments, keywords))
        except ValueError as error:
            raise ExpressionError(str(error), node.start) from None


@contextmanager
def report_syntax_errors(option: str, text: str, hints: dict[str, str]) -> Iterator[None]:
    """Convert an `ExpressionError` to an `InputError`. `hints` has advice by unexpected token."""
    try:
        yield
    except ExpressionError as error:
        problem = str(error).removeprefix("cannot read this: ")
        if isinstance(error, UnexpectedTokenError):
            hint = hints.get(error.token.value, "Put a name with spaces or signs in `backticks`.")
            problem = f"{problem.partition(' Write *')[0]} {hint}"
        raise InputError(f"{option}: cannot read '{text[:200]}': {problem}") from None


def is_text(value: Any) -> bool:
    """Whether `value` is a string, a non-numeric column, or a list that contains one."""
    if isinstance(value, list):
        return any(map(is_text, value))
    return isinstance(value, str) or (isinstance(value, pd.Series) and value.dtype != float)


def require_numeric(value: Any) -> Any:
    """Return `value` as numbers. Raises ValueError if it is text."""
    if isinstance(value, pd.Series) and is_text(value):
        if transforms.has_numeric_levels(value):
            return value.astype(float)
        example = "".join(f", such as '{cell}'," for cell in value.dropna()[:1])
        raise ValueError(f"'{value.name}' holds text{example} where numbers are needed")
    if is_text(value):
        raise ValueError(f"{value!r} is text, where a number is needed")
    return value


def require_logical(value: Any) -> Any:
    """Return `value`. Raises ValueError unless it consists of 0, 1 and NaN."""
    if is_text(value) or not np.all(np.isin(value, (0, 1)) | pd.isna(value)):
        raise ValueError("a condition is needed, such as age > 60 or sex == 'male'")
    return value


def apply_connective(operation: str, arguments: list[Any]) -> Any:
    """Three-valued logic: a false operand decides `and`, and a true one `or`, even beside NaN."""
    result = propagate_nan(apply_operation(operation, arguments), arguments)
    if operation == "logical_not":
        return result
    deciding_value = float(operation == "logical_or")
    is_decided = np.equal(arguments[0], deciding_value) | np.equal(arguments[1], deciding_value)
    return np.where(is_decided, deciding_value, result)


def compare_equality(operation: str, left: Any, right: Any, validate_levels: bool) -> pd.Series:
    """Compare a column with a value, a list or a column. The result is NaN where either is."""
    if operation.endswith("isin") and isinstance(right, pd.Series):
        raise ValueError("`in` and %in% need a list of values on the right, such as c(1, 2)")
    if not isinstance(left, pd.Series):
        left, right = right, left
    if not isinstance(left, pd.Series):
        raise ValueError("a comparison needs a column. Put a name with spaces in `backticks`")
    choices = right if isinstance(right, list) else [right]
    if is_text(right):
        if not is_text(left):
            raise ValueError("numbers are compared with text. Write a number without quotes")
        left = left.astype(object).map(normalize_text, na_action="ignore")
        levels = list(left.dropna().unique())
        for choice in choices:
            if validate_levels and isinstance(choice, str) and choice not in levels:
                raise ValueError(
                    f"no row has {left.name} '{choice}'. {format_suggestion(choice, levels)}"
                )
    else:
        left = require_numeric(left)
    choices = [
        choice.astype(object) if isinstance(choice, pd.Series) else choice for choice in choices
    ]
    is_equal = reduce(operator.or_, (left == choice for choice in choices))
    is_missing = reduce(operator.or_, map(pd.isna, [left, *choices]))
    return (is_equal == EQUALITIES[operation]).astype(float).mask(is_missing)


def apply_column_node(
    index: pd.Index, state: dict[Tree, Any], node: tuple[Any, ...], arguments: list[Any]
) -> Any:
    """Compute one operation on the rows `index`. `state` holds each node's fitted parameters."""
    operation = node[0]
    if operation == "string":
        return arguments[0].text
    if operation != "I" and any(isinstance(argument, pd.DataFrame) for argument in arguments):
        raise ValueError("poly, ns and bs give several columns, so they must be whole variables")
    if operation in EQUALITIES:
        is_first_evaluation, state[node] = node not in state, True
        return compare_equality(operation, arguments[0], arguments[1], is_first_evaluation)
    if operation not in transforms.TEXT_FUNCTIONS:
        check = require_logical if operation in CONNECTIVES else require_numeric
        arguments = [check(argument) for argument in arguments]
    if operation in transforms.FUNCTIONS:
        return transforms.call_function(operation, arguments, state.setdefault(node, {}))
    has_column = any(isinstance(argument, pd.Series) for argument in arguments)
    if has_column and any(isinstance(argument, list) for argument in arguments):
        raise ValueError("a list such as c(1, 2) cannot be combined with a column, except by `in`")
    arrays = [np.asarray(argument, float) for argument in arguments]
    result = (apply_connective if operation in CONNECTIVES else apply_operation)(operation, arrays)
    if operation in ORDERING_OPERATIONS:
        result = propagate_nan(result, arrays)
    return pd.Series(result, index) if has_column else result.tolist()


@dataclass(frozen=True)
class Expression:
    """A parsed expression. `option` and `text` name it in error messages."""

    option: str
    text: str
    tree: Tree

    @classmethod
    def parse(cls, option: str, text: str) -> "Expression":
        """Parse `text`, the value of `option`. Raises `InputError` for invalid syntax."""
        with report_syntax_errors(option, text, {"=": "To compare, write ==."}):
            tree = ColumnTreeBuilder().build_tree(parse_syntax(text, COLUMN_DIALECT))
        return cls(option, text, tree)

    @property
    def columns(self) -> list[str]:
        """The names of the columns used, from left to right."""
        names = [node for node in walk_tree(self.tree) if isinstance(node, str)]
        return list(dict.fromkeys(reversed(names)))

    @property
    def text_columns(self) -> set[str]:
        """The columns that are compared with quoted text."""
        names: set[str] = set()
        for node in self.find_operations(EQUALITIES):
            leaves = list(walk_tree(node))
            if any(isinstance(leaf, StringLiteral) for leaf in leaves):
                names.update(leaf for leaf in leaves if isinstance(leaf, str))
        return names

    @property
    def categorical_columns(self) -> set[str]:
        """The columns that are the argument of `C()`, or are compared with quoted text."""
        calls = self.find_operations(transforms.CATEGORICAL_FUNCTIONS)
        return self.text_columns | {call[1] for call in calls if isinstance(call[1], str)}

    def find_operations(self, operations: Collection[str]) -> list[tuple[Any, ...]]:
        """Return the nodes of the tree whose operation is one of `operations`."""
        nodes = walk_tree(self.tree)
        return [node for node in nodes if isinstance(node, tuple) and node[0] in operations]

    def is_logical(self, logical_columns: Collection[str]) -> bool:
        """Whether R would give the value the type `logical`."""
        tree = self.tree
        while isinstance(tree, tuple) and tree[0] == "I":
            tree = tree[1]
        if isinstance(tree, tuple):
            return tree[0] in (*ORDERING_OPERATIONS, *EQUALITIES, *CONNECTIVES)
        return tree in logical_columns

    def evaluate(
        self, frame: pd.DataFrame, state: dict[Tree, Any], as_condition: bool = False
    ) -> Any:
        """Return a Series, or a DataFrame for a basis. `as_condition` requires a logical Series.

        The first call stores fitted parameters, such as knots, in `state`. Later calls reuse them.
        """
        try:
            with np.errstate(all="ignore"):
                apply_node = partial(apply_column_node, frame.index, state)
                value = evaluate_tree(self.tree, frame, apply_node)
            if not isinstance(value, pd.Series | pd.DataFrame):
                raise ValueError("it needs a column. Put a name with spaces in `backticks`")
            return require_logical(value) if as_condition else value
        except (ValueError, TypeError, ArithmeticError) as error:
            problem = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise InputError(f"{self.option}: {self.text[:200]}: {problem}") from None
