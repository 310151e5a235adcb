"""Expansion of `vary`: an estimator entry becomes one entry for each combination of values.

The expansion rewrites the document, so each variant is validated like any other entry, and an
error keeps its line number.
"""

import itertools
import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

from censorsim import limits
from censorsim.components.estimator import BINDABLE_KEYS, Estimator
from censorsim.components.field_types import as_list, parse_option
from censorsim.config.factor_grid import DesignError
from censorsim.config.yaml_document import Document, KeyPath, ValidationIssue
from censorsim.errors import format_suggestion

COMPONENT_KEYS = ("correction", "model")
NON_VARIABLE_KEYS = {"name", "use", "options", "vary"}


class Variant(NamedTuple):
    """An estimator entry after expansion."""

    entry: Any
    source_paths: dict[KeyPath, KeyPath]  # From each varied value's path to its path in the file.


def parse_value_lists(vary: Any) -> dict[str, list[Any]]:
    """Validate the `vary` mapping, and return the list of values for each key."""
    if not isinstance(vary, dict) or not vary:
        raise DesignError((), "expected keys with lists of values, as in {lam: [0.1, 0.3]}.")
    for key, values in vary.items():
        if values is None or values == []:
            raise DesignError((key,), "give a list of values.")
    value_lists = {key: list(as_list(values)) for key, values in vary.items()}
    if math.prod(map(len, value_lists.values())) > limits.MAX_ESTIMATORS:
        message = f"it expands to more than the limit of {limits.MAX_ESTIMATORS} estimators."
        raise DesignError((), message)
    return value_lists


def resolve_key_path(key: str, entry: dict[str, Any], estimator: Estimator) -> KeyPath:
    """Return the path in `entry` that a varied `key` sets: an estimator key, or else an option."""
    variable_keys = sorted(estimator.applicable_keys - NON_VARIABLE_KEYS)
    options = entry.get("options") or {}
    if not isinstance(options, dict):
        raise DesignError((), "`options` must be keys and values, as in {lam: 0.1}.")
    if key in options or (estimator.target and key not in variable_keys):
        return ("options", key)
    if key not in variable_keys:
        suggestion = format_suggestion(key, variable_keys)
        raise DesignError((key,), f"not a key that {estimator.name} can vary. {suggestion}")
    if entry.get(key) is not None:
        raise DesignError((key,), "it is also set outside `vary`. Keep one.")
    return (key,)


def format_setting(key: str, value: Any) -> str:
    """Return "key=value" for the name of a variant."""
    try:
        return f"{key}={parse_option(value)}"
    except ValueError as error:
        raise DesignError((key,), str(error)) from None


def substitute_varied_keys(expression: Any, values: dict[str, Any]) -> Any:
    """Replace each varied key in a `truth` expression by its value: a number or a factor name."""
    if not isinstance(expression, str):
        return expression
    replacements = {key: f"({value})" for key, value in values.items() if key.isidentifier()}
    return re.sub(r"[\w.]+", lambda token: replacements.get(token[0], token[0]), expression)


def build_variants(entry: dict[str, Any], vary: Any) -> list[Variant]:
    """Return a copy of `entry` for each combination of the values in `vary`.

    Raises:
        DesignError: If `vary` is invalid. The error's key path is relative to `vary`.
    """
    value_lists = parse_value_lists(vary)
    is_plugin = ":" in str(entry.get("use"))
    components = {
        key: value_lists[key][0] for key in COMPONENT_KEYS if key in value_lists and not is_plugin
    }
    # Settings may still contain factor names, which are resolved after this expansion.
    settings = {key: entry[key] for key in BINDABLE_KEYS if entry.get(key) not in (None, [])}
    identity = {key: value for key, value in entry.items() if key not in settings}
    try:
        prototype = Estimator.from_keys(identity | components, typed=False).replace_keys(**settings)
    except ValueError:  # Schema validation reports this error together with the others.
        return [Variant(entry | components, {(key,): ("vary", key) for key in components})]
    name = prototype.name
    if components:  # The default name would describe only the first combination.
        name_keys = ("name", "use", *COMPONENT_KEYS)
        name = next((entry[key] for key in name_keys if entry.get(key)), "estimator")
    key_paths = {key: resolve_key_path(key, entry, prototype) for key in value_lists}
    source_paths: dict[KeyPath, KeyPath] = {path: ("vary", key) for key, path in key_paths.items()}
    variants = []
    for combination in itertools.product(*value_lists.values()):
        values = dict(zip(value_lists, combination, strict=True))
        suffix = ",".join(format_setting(key, value) for key, value in values.items())
        expanded: dict[str, Any] = entry | {"name": f"{name}[{suffix}]"}
        for key, value in values.items():
            if len(key_paths[key]) > 1:
                expanded["options"] = (expanded.get("options") or {}) | {key: value}
            else:
                expanded[key] = value
        if isinstance(truth := entry.get("truth"), dict):
            expanded["truth"] = {
                term: substitute_varied_keys(truth[term], values) for term in truth
            }
        variants.append(Variant(expanded, source_paths))
    return variants


def expand_varied_estimators(document: Document, issues: list[ValidationIssue]) -> Document:
    """Return `document` with every `vary` expanded. Errors in `vary` are appended to `issues`."""
    estimators = document.data.get("estimators") if isinstance(document.data, dict) else None
    entries = estimators if isinstance(estimators, list) else [estimators]
    if not any(isinstance(entry, dict) and "vary" in entry for entry in entries):
        return document
    if issues:  # Renumbering the entries would invalidate their key paths.
        raise document.build_input_error(issues)
    expanded: list[Any] = []
    lines = {
        path: line
        for path, line in document.lines.items()
        if path[:1] != ("estimators",) or len(path) == 1
    }
    for index, entry in enumerate(entries):
        prefix: KeyPath = ("estimators", index) if entries is estimators else ("estimators",)
        entry_lines = {
            path[len(prefix) :]: line
            for path, line in document.lines.items()
            if path[: len(prefix)] == prefix
        }
        variants = [Variant(entry, {})]
        if isinstance(entry, dict):
            base_entry = {key: value for key, value in entry.items() if key != "vary"}
            variants = [Variant(base_entry, {})]
            try:
                if entry.get("vary") is not None:
                    variants = build_variants(base_entry, entry["vary"])
            except DesignError as error:
                key_path, message = error.args
                issues.append((("estimators", len(expanded), "vary", *key_path), message))
        for variant in variants:
            varied_lines = {
                path: entry_lines[source_path]
                for path, source_path in variant.source_paths.items()
                if source_path in entry_lines
            }
            for path, line in (entry_lines | varied_lines).items():
                lines["estimators", len(expanded), *path] = line
            expanded.append(variant.entry)
        if len(expanded) > limits.MAX_ESTIMATORS:
            message = f"there are more than the limit of {limits.MAX_ESTIMATORS} estimators."
            raise document.build_input_error([(("estimators",), message)])
    return replace(document, data=document.data | {"estimators": expanded}, lines=lines)
