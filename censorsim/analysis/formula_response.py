"""Translation of a formula's left side, `strata()` and `cluster()` into options of `fit`."""

import re
from typing import Any

from censorsim.analysis.column_expression import COLUMN_DIALECT, report_syntax_errors
from censorsim.analysis.formula import SYNTAX_HINTS, check_formula_length
from censorsim.errors import InputError
from censorsim.expressions.parser import Node, parse_syntax, tokenize
from censorsim.expressions.trees import strip_parentheses

SURV_PARAMETERS = ("time", "time2", "event", "type")
# By `type` and the number of columns: the option of each column, and the value of --censoring.
SURV_FORMS = {
    (None, 1): (("time",), "none"),
    (None, 2): (("time", "event"), "right"),
    (None, 3): (("entry", "time", "event"), "right"),
    ("right", 1): (("time",), "none"),
    ("right", 2): (("time", "event"), "right"),
    ("left", 2): (("time", "event"), "left"),
    ("counting", 3): (("entry", "time", "event"), "right"),
    ("interval2", 2): (("time", "upper"), None),
}
SURV_HINT = (
    'Write Surv(time, status), Surv(entry, time, status), Surv(time, status, type = "left"), '
    'Surv(lower, upper, type = "interval2") or Surv(time).'
)


def get_column_name(node: Node, text: str) -> str:
    """Return the column that `node` of `text` names, or raise `InputError`."""
    if (node := strip_parentheses(node)).kind != "name":
        hint = "To model a logarithm, give --log." if node.value.startswith("log") else ""
        source = text[node.start : node.end][:200]
        raise InputError(f"--formula: expected a column name, not '{source}'. {hint}".strip())
    return node.value.strip("`")


def parse_event_argument(node: Node, text: str) -> dict[str, Any]:
    """Return the options for the event argument of `Surv`: a column, or a condition."""
    node = strip_parentheses(node)
    if node.kind == "name":
        return {"event": get_column_name(node, text)}
    if node.operators == ("==",):
        column, value = node.children
        if column.kind == "name" and value.kind in ("number", "string"):
            # As --event-value, it may be a code or a value label, and must occur in the column.
            literal = value.value[1:-1] if value.kind == "string" else value.value
            return {"event": get_column_name(column, text), "event_value": literal}
    return {"event_condition": text[node.start : node.end]}


def parse_left_side(text: str) -> dict[str, Any]:
    """Return the options for `text`, which is a column or a call of `Surv`."""
    call = strip_parentheses(parse_syntax(text, COLUMN_DIALECT))
    if (call.kind, call.value) != ("call", "Surv"):
        return {"time": get_column_name(call, text)}
    error = InputError(f"--formula: cannot read '{text[:200]}'. {SURV_HINT}")
    keywords = {node.value: node.children[0] for node in call.children if node.kind == "keyword"}
    positional = [node for node in call.children if node.kind != "keyword"]
    unbound_names = [name for name in SURV_PARAMETERS if name not in keywords]
    bound = dict(zip(unbound_names, positional, strict=False)) | keywords
    if len(bound.keys() & SURV_PARAMETERS) != len(call.children):
        raise error
    surv_type = bound.pop("type").value.strip("'\"") if "type" in bound else None
    if (surv_type, len(bound)) not in SURV_FORMS or "time" not in bound:
        raise error
    names, censoring = SURV_FORMS[surv_type, len(bound)]
    options: dict[str, Any] = {"censoring": censoring} if censoring else {}
    arguments = (bound[name] for name in SURV_PARAMETERS if name in bound)
    for name, node in zip(names, arguments, strict=True):
        is_event = name == "event"
        options |= (
            parse_event_argument(node, text) if is_event else {name: get_column_name(node, text)}
        )
    return options


def extract_special_terms(text: str) -> tuple[str, dict[str, Any]]:
    """Return the right side `text` without `strata()` and `cluster()`, and their options."""
    root = parse_syntax(text, COLUMN_DIALECT)
    is_sum = root.operators and set(root.operators) <= {"+", "-"}
    summands = zip(("+", *root.operators), root.children, strict=True) if is_sum else [("+", root)]
    remaining, options = "", dict[str, Any]()
    for operator, node in summands:
        if operator == "+" and node.kind == "call" and node.value in ("strata", "cluster"):
            if not node.children:
                raise InputError(f"--formula: {node.value}() needs a column.")
            columns = [get_column_name(child, text) for child in node.children]
            options.setdefault(node.value, []).extend(columns)
        else:
            remaining += f" {operator} {text[node.start : node.end]}"
    if "cluster" in options:
        options["cluster"], *surplus = options["cluster"]
        if surplus:
            raise InputError("--formula: give one cluster() term, with one column.")
    return (remaining.removeprefix(" + ") if options else text).strip(), options


def split_formula(formula: str) -> tuple[str | None, dict[str, Any]]:
    """Separate the covariates of `formula` from its response, strata and cluster.

    Returns:
        The covariates' formula, or None if there is no covariate, and the other parts as arguments
        of `FitRequest.from_options`. An event that is not one column is under `event_condition`.
    """
    check_formula_length(formula)
    text = re.sub(r"\bsurvival::(?=(?:Surv|strata|cluster)\()", "", formula)
    left_side, right_side, depth = "", text, 0
    with report_syntax_errors("--formula", formula, SYNTAX_HINTS):
        for token in tokenize(text, COLUMN_DIALECT):
            depth += (token.value == "(") - (token.value == ")")
            if not depth and text[token.start : token.end] == "~":
                left_side, right_side = text[: token.start].strip(), text[token.end :]
                break
        options = parse_left_side(left_side) if left_side else {}
        covariates, special_options = extract_special_terms(right_side)
    if not (options := options | special_options):
        return formula, {}
    return None if covariates in ("", "1") else covariates, options
