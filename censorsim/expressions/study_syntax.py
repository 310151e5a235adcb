"""The expression language of studies: its tokens, its calls, and constant folding.

A call's tree includes its default arguments, so equal expressions have equal trees.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from censorsim.errors import format_count, format_suggestion
from censorsim.expressions.parser import (
    COMPARISONS,
    NUMBER_PATTERN,
    Dialect,
    ExpressionError,
    Node,
    UnexpectedTokenError,
    parse_syntax,
)
from censorsim.expressions.trees import Tree, TreeBuilder, strip_parentheses, walk_tree
from censorsim.expressions.vocabulary import (
    DRAWS,
    FUNCTION_SUGGESTIONS,
    FUNCTIONS,
    HAZARD_PARAMETERS,
    HAZARDS,
    R_DRAWS,
)

STUDY_DIALECT = Dialect(
    re.compile(
        rf"{NUMBER_PATTERN}|(?P<name>[^\W\d]\w*|`[^`]+`)"
        r"|(?P<operator>\*\*|//|[<>=!]=|[-+*/^%<>=(),])|(?P<invalid>\S)"
    ),
    {"**": "^", "×": "*", "·": "*", "–": "-", "and": "and", "or": "or", "not": "not"},
)
SYNTAX_HINT = "Write * to multiply, a point for decimals, and `and` between comparisons."
ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "negative": operator.neg,
}


class StudyTreeBuilder(TreeBuilder):
    """Adds the functions in `FUNCTIONS` and `HAZARDS`, and the random draws in `DRAWS`."""

    def convert_node(self, node: Node) -> Tree:
        node = strip_parentheses(node)
        if node.kind == "name":  # Backticks quote a resampled term, such as `sex[m]`.
            return node.value.strip("`")
        is_arithmetic = node.value in ("+", "-") or set(node.operators) - {"and", "or"}
        for child in node.children if is_arithmetic else ():
            if child.value == "not":
                raise ExpressionError("put `not` and its operand in brackets.", child.start)
        if node.kind == "prefix" and node.value == "+":
            return self.convert_node(node.children[0])
        # A chain evaluates its middle operand twice, so a random draw there would differ.
        is_chain = len(node.operators) > 1 and node.operators[0] in COMPARISONS
        is_invalid_chain = is_chain and (
            len(node.operators) > 2
            or strip_parentheses(node.children[1]).kind not in ("name", "number")
        )
        if node.kind == "list" or is_invalid_chain:
            raise ExpressionError(f"cannot read this. {SYNTAX_HINT}", node.start)
        return super().convert_node(node)

    def build_call(
        self, node: Node, arguments: list[Tree], keywords: list[tuple[str, Tree]]
    ) -> Tree:
        name = node.value.lower()
        if name in FUNCTIONS:
            operation, count = FUNCTIONS[name]
            if len(arguments) != count or keywords:
                message = f"{name} takes {format_count(count, 'unnamed argument')}."
                raise ExpressionError(message, node.start)
            return (operation, *arguments)
        if name not in DRAWS and name not in HAZARDS:
            suggestion = FUNCTION_SUGGESTIONS.get(name)
            hint = (
                f"Did you mean '{suggestion}'?"
                if suggestion
                else format_suggestion(name, [*DRAWS, *FUNCTIONS, *HAZARDS])
            )
            if name in R_DRAWS:
                hint = f"Write {translate_r_draw(name, arguments, keywords)}."
            message = f"'{node.value}' is not a function of the language. {hint}"
            raise ExpressionError(message, node.start)
        parameters = DRAWS[name].parameters if name in DRAWS else HAZARD_PARAMETERS
        bound = dict(zip(parameters, arguments, strict=False)) | dict(keywords)
        values = {key: None if v is None else float(v) for key, v in parameters.items()} | bound
        has_surplus = len(bound) != len(arguments) + len(keywords) or len(values) > len(parameters)
        if has_surplus or None in values.values():
            hint = " The scale is 1/rate." if "rate" in bound and name in DRAWS else ""
            raise ExpressionError(f"write {name}({', '.join(parameters)}).{hint}", node.start)
        if name in HAZARDS:
            formula = self.convert_node(parse_syntax(HAZARDS[name], STUDY_DIALECT))
            return substitute(formula, values)
        return (name, *values.values())


def translate_r_draw(name: str, args: list[Tree], keywords: list[tuple[str, Tree]]) -> str:
    """Return the equivalent of R's generator `name`. A compound argument is shown by its name."""
    defaults, template = R_DRAWS[name]
    if args[:1] == ["n"] or len(args) > len(defaults):
        args = args[1:]
    arguments = dict(zip(defaults, args, strict=False)) | dict(keywords)
    if name == "rgamma" and "scale" in arguments:
        template = "gamma({shape}, {scale})"
    labels = {key: arg if isinstance(arg, str) else key for key, arg in arguments.items()}
    numbers = {key: f"{arg:.15g}" for key, arg in arguments.items() if isinstance(arg, float)}
    return template.format_map(defaults | labels | numbers)


@lru_cache(maxsize=4096)
def parse(text: str) -> Tree:
    """Return the tree of `text`. Raises ValueError with an excerpt that marks the cause."""
    text = " ".join(text.split())
    try:
        tree = StudyTreeBuilder().build_tree(parse_syntax(text, STUDY_DIALECT))
    except ExpressionError as error:
        is_comma = isinstance(error, UnexpectedTokenError) and error.token.value == ","
        hint = f" {SYNTAX_HINT}" if is_comma else ""
        start = max(0, error.offset - 40)
        excerpt, indent = text[start : error.offset + 40], " " * (error.offset - start)
        raise ValueError(f"{error}{hint}\n    {excerpt}\n    {indent}^") from None
    return bind(tree, {})


def substitute(tree: Tree, replacements: Mapping[Any, Any]) -> Tree:
    """Replace each outermost subtree that is a key of `replacements`. Nothing is folded."""
    if tree in replacements:
        return replacements[tree]
    if not isinstance(tree, tuple):
        return tree
    return (tree[0], *(substitute(argument, replacements) for argument in tree[1:]))


def bind(tree: Tree, values: Mapping[str, Any]) -> Tree:
    """Substitute `values` for the variables of `tree`, and fold arithmetic on constants."""
    if isinstance(tree, str):
        return values.get(tree, tree)
    if isinstance(tree, tuple):
        operation, args = tree[0], [bind(arg, values) for arg in tree[1:]]
        if operation not in ARITHMETIC or not all(isinstance(arg, float) for arg in args):
            return (operation, *args)
        try:
            tree = ARITHMETIC[operation](*args)
        except OverflowError:
            tree = math.inf
        except (ZeroDivisionError, ValueError):
            raise ValueError("divides by zero, or takes a root of a negative number.") from None
    if not math.isfinite(tree):
        raise ValueError("gives a number beyond the limit of 1.8e308.")
    return tree + 0.0


def find_variables(tree: Tree) -> set[str]:
    """Return the names of the variables in `tree`."""
    return {subtree for subtree in walk_tree(tree) if isinstance(subtree, str)}


def is_random(tree: Tree) -> bool:
    """Return whether `tree` contains a random draw."""
    return any(isinstance(subtree, tuple) and subtree[0] in DRAWS for subtree in walk_tree(tree))
