"""Expression trees, and their construction from syntax trees.

A tree is a float, a variable's name, or a tuple of an operation and its arguments. It does not
record spelling (spaces, parentheses, 1 or 1.0, ^ or **). A study's seeds and cache keys are hashes
of its trees, so the operation names and the nesting must never change.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from censorsim import limits
from censorsim.expressions.parser import COMPARISONS, DEPTH_MESSAGE, ExpressionError, Node

Tree = float | str | tuple[Any, ...]

# An operation has the name of the NumPy function that computes it.
PREFIX_OPERATIONS = {"+": "positive", "-": "negative", "not": "logical_not"}
INFIX_OPERATIONS = {
    **{"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "^": "power"},
    **{"//": "floor_divide", "%/%": "floor_divide", "%": "mod", "%%": "mod"},
    **{"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
    **{"==": "equal", "!=": "not_equal", "in": "isin", "%in%": "isin", "not in": "not_isin"},
    **{"and": "logical_and", "or": "logical_or"},
}


class TreeBuilder(ABC):
    """Converts a syntax tree to a `Tree`. Each language supplies its functions and literals."""

    def build_tree(self, node: Node) -> Tree:
        """Raises `ExpressionError` if the tree is invalid or deeper than `EXPRESSION_DEPTH`."""
        try:
            tree = self.convert_node(node)
        except RecursionError:
            raise ExpressionError(DEPTH_MESSAGE, node.start) from None
        level = [tree]
        for _ in range(limits.MAX_EXPRESSION_DEPTH + 1):
            level = [child for parent in level if isinstance(parent, tuple) for child in parent[1:]]
            if not level:
                return tree
        raise ExpressionError(DEPTH_MESSAGE, node.start)

    def convert_node(self, node: Node) -> Tree:
        node = strip_parentheses(node)
        if node.kind == "number":
            return float(node.value)
        if node.kind == "name":
            return node.value
        arguments, keywords = [], []
        for child in node.children:
            if child.kind == "keyword":
                keywords.append((child.value, self.convert_node(child.children[0])))
            else:
                arguments.append(self.convert_node(child))
        if node.kind == "prefix":
            return (PREFIX_OPERATIONS[node.value], *arguments)
        if node.kind == "infix":
            return build_infix_tree(node.operators, arguments)
        return self.build_call(node, arguments, keywords)

    @abstractmethod
    def build_call(
        self, node: Node, arguments: list[Tree], keywords: list[tuple[str, Tree]]
    ) -> Tree:
        """Return the tree of the call `node`, given the trees of its arguments."""


def strip_parentheses(node: Node) -> Node:
    while node.kind == "group":
        node = node.children[0]
    return node


def build_infix_tree(operators: tuple[str, ...], operands: list[Tree]) -> Tree:
    """Nest arithmetic to the left, and `and` and `or` to the right. Comparisons are chained."""
    operations = [INFIX_OPERATIONS[operator] for operator in operators]
    if operators[0] in COMPARISONS:
        operands = list(zip(operations, operands, operands[1:], strict=False))
        operations = ["logical_and"]
    if operations[0] in ("logical_and", "logical_or"):
        tree = operands[-1]
        for operand in reversed(operands[:-1]):
            tree = (operations[0], operand, tree)
        return tree
    tree = operands[0]
    for operation, operand in zip(operations, operands[1:], strict=True):
        tree = (operation, tree, operand)
    return tree


def walk_tree(tree: Tree) -> Iterator[Tree]:
    """Yield `tree` and all its subtrees, with the last argument of each operation first."""
    stack = [tree]
    while stack:
        yield (subtree := stack.pop())
        if isinstance(subtree, tuple):
            stack += subtree[1:]
