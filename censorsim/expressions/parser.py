"""Precedence-climbing parser from text to a syntax tree. It never executes the text."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from censorsim import limits

NUMBER_PATTERN = r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
DEPTH_MESSAGE = f"nested deeper than the limit of {limits.MAX_EXPRESSION_DEPTH} operations."
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "in", "not in")
# From the loosest binding to the tightest. Operators that only R has take R's precedence.
PRECEDENCE_LEVELS = (
    ("or",),
    ("and",),
    ("prefix not",),
    COMPARISONS,
    ("+", "-"),
    ("*", "/", "//", "%"),
    ("%%", "%/%", "%in%"),
    (":",),
    ("prefix +", "prefix -"),
    ("^",),
)
PRECEDENCE = {
    operator: level for level, operators in enumerate(PRECEDENCE_LEVELS) for operator in operators
}
BRACKETS = {"(": ")", "[": "]"}


class Dialect(NamedTuple):
    """The tokens of one expression language.

    `token_pattern` has the groups `number`, `name`, `operator` and `invalid`, and may have
    `string`. `operator_aliases` maps words and other spellings to keys of `PRECEDENCE`.
    """

    token_pattern: re.Pattern[str]
    operator_aliases: Mapping[str, str]


class Node(NamedTuple):
    """A token or a node of the syntax tree, which spans `text[start:end]`.

    Leaves have the kind `number`, `name` or `string`. The other kinds are `group` (parentheses),
    `list`, `call` and `keyword` (whose `value` is the function's or the argument's name), `prefix`,
    and `infix`: a run of operators of equal precedence, with one more child than `operators`.
    """

    kind: str
    value: str
    start: int
    end: int
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()


class ExpressionError(ValueError):
    """An invalid expression. `offset` is the index in its text of the cause."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class UnexpectedTokenError(ExpressionError):
    """A token that the grammar does not allow at its position."""

    def __init__(self, token: Node) -> None:
        messages = {
            "end": "cannot read this: it ends too soon.",
            "operator": f"cannot read this: '{token.value}' is not expected here.",
        }
        hint = "Write * to multiply, and brackets after a function, as in 3 * t * sin(t)."
        is_operand = token.kind not in messages or token.value == "("
        message = f"an operator is missing. {hint}" if is_operand else messages[token.kind]
        super().__init__(message, token.start)
        self.token = token


def tokenize(text: str, dialect: Dialect) -> list[Node]:
    """Return the tokens of `text` and a final `end` token, after checking its brackets."""
    tokens: list[Node] = []
    open_brackets: list[Node] = []
    for match in dialect.token_pattern.finditer(text):
        kind = "operator" if match[0] in dialect.operator_aliases else str(match.lastgroup)
        token = Node(kind, dialect.operator_aliases.get(match[0], match[0]), *match.span())
        if kind == "invalid":
            raise ExpressionError(f"'{token.value}' is not part of the language.", token.start)
        if token.value in BRACKETS:
            open_brackets.append(token)
            if len(open_brackets) > limits.MAX_EXPRESSION_DEPTH:
                raise ExpressionError(DEPTH_MESSAGE, token.start)
        elif token.value in BRACKETS.values():
            if not open_brackets or BRACKETS[open_brackets.pop().value] != token.value:
                raise ExpressionError(f"unmatched '{token.value}'.", token.start)
        elif (kind, token.value) == ("operator", "in") and tokens and tokens[-1].value == "not":
            token = token._replace(value="not in", start=tokens.pop().start)
        tokens.append(token)
    if open_brackets:
        bracket = open_brackets[-1]
        raise ExpressionError(f"'{bracket.value}' was never closed.", bracket.start)
    return [*tokens, Node("end", "", len(text), len(text))]


class ExpressionParser:
    """Consumes a list of tokens from left to right."""

    def __init__(self, tokens: list[Node]) -> None:
        self.stack = tokens[::-1]

    def get_next_precedence(self) -> int:
        """Return the next token's precedence, or -1 if it is not an infix operator."""
        token = self.stack[-1]
        return PRECEDENCE.get(token.value, -1) if token.kind == "operator" else -1

    def parse_expression(self, min_precedence: int = 0) -> Node:
        if (prefix := f"prefix {self.stack[-1].value}") in PRECEDENCE:
            token = self.stack.pop()
            operand = self.parse_expression(PRECEDENCE[prefix])
            node = Node("prefix", token.value, token.start, operand.end, (operand,))
        else:
            node = self.parse_operand()
        while (precedence := self.get_next_precedence()) >= min_precedence:
            operands, operators = [node], []
            while self.get_next_precedence() == precedence:
                operators.append(self.stack.pop().value)
                is_right_associative = operators[-1] == "^"
                operands.append(self.parse_expression(precedence + (not is_right_associative)))
            node = Node("infix", "", node.start, operands[-1].end, (*operands,), (*operators,))
        return node

    def parse_operand(self) -> Node:
        token = self.stack.pop()
        if token.kind == "name" and self.stack[-1].value == "(":
            arguments, end = self.parse_items(self.stack.pop(), allow_keywords=True)
            return Node("call", token.value, token.start, end, arguments)
        if token.kind in ("number", "name", "string"):
            return token
        if token.value in BRACKETS:
            items, end = self.parse_items(token, allow_keywords=False)
            kind = "group" if token.value == "(" and len(items) == 1 else "list"
            return Node(kind, "", token.start, end, items)
        raise UnexpectedTokenError(token)

    def parse_items(self, bracket: Node, allow_keywords: bool) -> tuple[tuple[Node, ...], int]:
        """Return the comma-separated items after `bracket`, and the end of its closing bracket."""
        items: list[Node] = []
        while self.stack[-1].value != BRACKETS[bracket.value]:
            item = self.parse_expression()
            if allow_keywords and item.kind == "name" and self.stack[-1].value == "=":
                self.stack.pop()
                value = self.parse_expression()
                item = Node("keyword", item.value, item.start, value.end, (value,))
            elif items and items[-1].kind == "keyword":
                raise ExpressionError("unnamed arguments must precede named ones.", item.start)
            items.append(item)
            if self.stack[-1].value == ",":
                self.stack.pop()
            elif self.stack[-1].value != BRACKETS[bracket.value]:
                raise UnexpectedTokenError(self.stack[-1])
        return tuple(items), self.stack.pop().end


def parse_syntax(text: str, dialect: Dialect) -> Node:
    """Return the syntax tree of `text`. Raises `ExpressionError` if it is invalid."""
    if len(text) > limits.MAX_EXPRESSION_CHARACTERS:
        message = f"longer than the limit of {limits.MAX_EXPRESSION_CHARACTERS:,} characters."
        raise ExpressionError(message, limits.MAX_EXPRESSION_CHARACTERS)
    parser = ExpressionParser(tokenize(text, dialect))
    try:
        node = parser.parse_expression()
    except RecursionError:
        raise ExpressionError(DEPTH_MESSAGE, 0) from None
    if parser.stack[-1].kind != "end":
        raise UnexpectedTokenError(parser.stack[-1])
    return node
