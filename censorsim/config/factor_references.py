"""Factor names in an estimator's keys and options, which stand for the factors' values.

Each name in the document is replaced by the factor's first value, so that the entry is validated
like any other, and its key path is recorded. `Estimator.bind_factors` substitutes the values of
one scenario.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from censorsim.components.estimator import (
    BINDABLE_KEYS,
    REFERENCES_KEY,
    EstimatorEntry,
    FactorReference,
    replace_nested_value,
)
from censorsim.components.field_types import Quoted, format_pydantic_error
from censorsim.config.factor_grid import get_declared_factors, parse_scenario_factors
from censorsim.config.scenario import Scenario
from censorsim.config.schema import Config
from censorsim.config.yaml_document import Document, KeyPath, ValidationIssue

NON_REFERENCEABLE_FACTORS = {"scenario", "censoring"}


def iter_strings(
    value: Any, key_path: KeyPath, allow_quoted: bool
) -> Iterator[tuple[KeyPath, str]]:
    """Yield the key path and text of each string in a nested `value`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_strings(item, (*key_path, key), allow_quoted)
    elif isinstance(value, str) and (allow_quoted or not isinstance(value, Quoted)):
        yield key_path, str(value)


def is_keyword_value(key: str, value: Any) -> bool:
    """Whether `key` accepts `value` as written, as in `order: time` beside a factor `time`."""
    try:
        EstimatorEntry.model_validate({key: value})
    except ValidationError:
        return False
    return True


def find_references(
    entry: dict[str, Any], factor_names: Collection[str], allow_quoted: bool
) -> Iterator[FactorReference]:
    """Yield each string under a bindable key of `entry` that is one of `factor_names`."""
    for key in BINDABLE_KEYS:
        for key_path, name in iter_strings(entry.get(key), (key,), allow_quoted):
            if name in factor_names and (key == "options" or not is_keyword_value(key, entry[key])):
                yield FactorReference(key_path, name)


def read_factors(data: dict[str, Any]) -> Config | None:
    """Validate the factor keys alone. Return None on errors, which full validation reports."""
    keys = {key: data[key] for key in ("n", "factors", "scenarios") if key in data}
    try:
        return Config.model_validate(keys | {"estimators": "wls"})
    except ValidationError:
        return None


def describe_unsupported_reference(reference: FactorReference, config: Config) -> str:
    """Return an error message, or an empty string if `reference` can be bound."""
    if reference.factor in config.get_named_levels():
        return (
            f"the factor {reference.factor} has named levels, which are expressions. Use a factor "
            f'with a list of values, or write "{reference.factor}" in quotes to pass that text.'
        )
    if reference.key_path == ("units",):
        return (
            "the search size must be equal in all scenarios. Use `vary`, or a factor in `hidden`."
        )
    return ""


def resolve_factor_references(document: Document, issues: list[ValidationIssue]) -> Document:
    """Return `document` with its references recorded. Errors are appended to `issues`."""
    estimators = document.data.get("estimators") if isinstance(document.data, dict) else None
    entries = list(estimators) if isinstance(estimators, list) else [estimators]
    mappings = {index: entry for index, entry in enumerate(entries) if isinstance(entry, dict)}
    if not mappings or not (config := read_factors(document.data)):
        return document
    levels = get_declared_factors(config) | (
        parse_scenario_factors(config.scenarios[0], config) if config.scenarios else {}
    )
    factor_names = levels.keys() - NON_REFERENCEABLE_FACTORS
    is_from_python = not document.lines  # A Python string has no unquoted form.
    for index, entry in mappings.items():
        references = tuple(find_references(entry, factor_names, allow_quoted=is_from_python))
        for reference in references:
            if error := describe_unsupported_reference(reference, config):
                issues.append((("estimators", index, *reference.key_path), error))
            value = next(iter(levels[reference.factor]))
            value = Quoted(value) if isinstance(value, str) else value
            entry = replace_nested_value(entry, reference.key_path, value)
        if references:
            entries[index] = entry | {REFERENCES_KEY: references}
    resolved = entries if isinstance(estimators, list) else entries[0]
    return replace(document, data=document.data | {"estimators": resolved})


def validate_bound_estimators(
    config: Config, scenarios: Sequence[Scenario]
) -> Iterator[ValidationIssue]:
    """Validate each estimator with every combination of the factor values that it references."""
    for index, estimator in enumerate(config.estimators):
        names = sorted({reference.factor for reference in estimator.factor_references})
        combinations = (tuple(scenario.factors[name] for name in names) for scenario in scenarios)
        for values in dict.fromkeys(combinations) if names else ():
            factors = dict(zip(names, values, strict=True))
            try:
                errors = list(estimator.bind_factors(factors).validate_keys())
            except ValidationError as error:
                errors = [
                    (str(detail["loc"][0]), format_pydantic_error(detail))
                    for detail in error.errors()
                ]
            setting = ", ".join(f"{name} = {value}" for name, value in factors.items())
            for key, text in errors:
                yield ("estimators", index, key), f"with {setting}: {text}"
