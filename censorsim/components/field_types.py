"""Pydantic field types for studies, and the parsers behind them.

A parser accepts the common spellings of a value, and raises ValueError if it is invalid.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from censorsim.errors import format_suggestion
from censorsim.expressions.study_syntax import parse

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]{3})*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
SPLIT_THOUSANDS = re.compile(r"[0-9]{1,3}[.,][0-9]{3}")
TARGET = re.compile(r"([^\0]+\.py|\w+(\.\w+)*):\w+|[^\0]+\.[Rr]:[\w.]+")
NUMERIC: dict[str, Any] = {"type": ["number", "string"]}


class Quoted(str):
    """Text that was written in quotes, and so never stands for a number or a boolean."""


class Record(BaseModel):
    """A frozen part of a study. A key with no value is the same as no key."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def drop_empty(cls, data: Any) -> Any:
        """Remove known keys whose value is None, so that their defaults apply."""
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        return data


def build_annotations(convert: Callable[[Any], Any], schema: dict[str, Any]) -> tuple[Any, Any]:
    """Return `Annotated` metadata that parses with `convert` and has the JSON schema `schema`."""
    return BeforeValidator(convert), WithJsonSchema(schema)


def parse_text(value: Any) -> str:
    """Return a scalar as printable NFC text, with whitespace collapsed."""
    if isinstance(value, dict | list) or value is None or not str(value).strip():
        actual = {"dict": "keys and values", "list": "a list"}.get(type(value).__name__, "nothing")
        raise ValueError(f"expected one value, but found {actual}.")
    text = unicodedata.normalize("NFC", " ".join(str(value).split()))
    if not text.replace("\u200d", "").isprintable():  # Some scripts and emoji need the joiner.
        raise ValueError(f"{text[:60]!a} contains an invisible character.")
    return text


def parse_decimal(value: Any) -> Decimal:
    """Return `value` as an exact decimal number within the range of a float."""
    text = parse_text(value)
    if not NUMBER.fullmatch(text):
        hint = " Write decimals with a point, thousands with no comma, and lists as [a, b]."
        raise ValueError(f"'{text[:60]}' is not a number.{hint if ',' in text else ''}")
    with suppress(InvalidOperation):
        if math.isfinite(float(exact := Decimal(text))):
            return exact
    raise ValueError(f"{text[:60]} is beyond the limit of 1.8e308.")


def build_integer_annotations(low: int, high: int) -> tuple[Any, Any]:
    """Return the `Annotated` metadata of an integer from `low` to `high`, inclusive."""

    def convert(value: Any) -> int:
        if isinstance(value, str) and SPLIT_THOUSANDS.fullmatch(value):
            raise ValueError(f"'{value}' is ambiguous. Write a whole number with no separator.")
        exact = parse_decimal(value)
        if exact > high:
            raise ValueError(f"{parse_text(value)[:60]} is above the limit of {high:,}.")
        if exact < low or exact != exact.to_integral_value():
            raise ValueError(f"{parse_text(value)[:60]} is not a whole number of at least {low}.")
        return int(exact)

    return build_annotations(convert, NUMERIC | {"minimum": low, "maximum": high})


def parse_positive(value: Any) -> float:
    """Return `value` as a float above zero."""
    if not (number := float(parse_decimal(value))) > 0:
        raise ValueError(f"{value} must be above zero.")
    return number


def parse_percentage(text: str) -> float:
    """Return the number in `text`, divided by 100 if it has a percent sign."""
    exact = parse_decimal(text.rstrip("% "))
    return float(exact.scaleb(-2) if "%" in text else exact) + 0.0


def parse_proportion(value: Any) -> float:
    """Return a number in [0, 1), which may be written as a percentage."""
    number = parse_percentage(text := parse_text(value))
    if 1 < number < 100 and "%" not in text:
        raise ValueError(f"{text} is not a proportion: write {number / 100:g} or {text}%.")
    if not 0 <= number < 1:
        raise ValueError(f"{text} must be at least 0 and below 1 (100%).")
    return number


def parse_choice(value: Any, choices: Iterable[str]) -> str:
    """Return the matching choice. Case is ignored, and a dash or a space matches `_`."""
    text = re.sub("[- –]", "_", parse_text(value).lower())
    if text not in choices:
        raise ValueError(
            f"'{parse_text(value)[:60]}' is not known. {format_suggestion(text, choices)}"
        )
    return text


def build_choice_annotations(*choices: str) -> tuple[Any, Any]:
    """Return the `Annotated` metadata of a string that must be one of `choices`."""
    return build_annotations(lambda value: parse_choice(value, choices), {"enum": list(choices)})


def build_choice_or_target_annotations(choices: Iterable[str]) -> tuple[Any, Any]:
    """Return the `Annotated` metadata of one of `choices`, or a reference to user code."""

    def convert(value: Any) -> str:
        return (
            parse_target(value)
            if re.search("[:.]", parse_text(value))
            else parse_choice(value, choices)
        )

    return build_annotations(
        convert, {"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": ":"}]}
    )


def parse_target(value: Any) -> str:
    """Return a reference to user code, such as "file.py:name", after checking its form."""
    text = str(value).strip() if isinstance(value, str) else parse_text(value)
    if not TARGET.fullmatch(text):
        forms = '"file.py:name", "file.R:name" or "package.module:name"'
        raise ValueError(f"write '{text[:60]}' as {forms}.")
    return text


def parse_path(value: Any) -> str:
    """Return a path without collapsing its whitespace, which is part of a file name."""
    parse_text(value)
    return str(value).strip()


def parse_expression_text(value: Any) -> str:
    """Return the text of an expression, after checking its syntax."""
    parse(text := parse_text(value))
    return text


def parse_option(value: Any) -> Any:
    """Convert YAML text to a number, a boolean or None, recursively. Quoted text stays text."""
    if isinstance(value, dict):
        return {key: parse_option(item) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_option(item) for item in value]
    if type(value) is not str:
        return str(value) if isinstance(value, Quoted) else value
    if NUMBER.fullmatch(value):
        return (
            float(parse_decimal(value)) if re.search("[.eE]", value) else int(parse_decimal(value))
        )
    return None if value == "None" else BOOLEANS.get(value.lower(), value)


def parse_options(value: Any, info: ValidationInfo) -> Any:
    """Apply `parse_option`, unless the values come from JSON or Python and so have types."""
    return value if info.context == "typed" else parse_option(value)


def parse_factor_value(value: Any) -> float | int | str:
    """Return `value` as the first type that represents it: int, float, bool or str."""
    text = parse_text(value)
    if not NUMBER.fullmatch(text.rstrip("% ")):
        return {"true": True, "false": False}.get(text.lower(), text)
    number = parse_percentage(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def as_list(value: Any) -> Any:
    """Wrap a single value in a list. An empty list is an error."""
    if value == []:
        raise ValueError("the list is empty.")
    return value if isinstance(value, list | tuple) else [value]


class OneOrMore:
    """Marks a list that may be written as its single value."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(as_list).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        list_schema = handler(schema)
        return {"anyOf": [list_schema["items"], list_schema]}


Text = Annotated[str, *build_annotations(parse_text, NUMERIC)]
Proportion = Annotated[float, *build_annotations(parse_proportion, NUMERIC)]
Positive = Annotated[float, *build_annotations(parse_positive, NUMERIC)]
Expression = Annotated[str, *build_annotations(parse_expression_text, NUMERIC)]
Target = Annotated[str, *build_annotations(parse_target, {"type": "string"})]
Paths = Annotated[
    list[Annotated[str, *build_annotations(parse_path, {"type": "string"})]], OneOrMore()
]
Flag = Annotated[
    bool,
    *build_annotations(lambda value: BOOLEANS[parse_choice(value, BOOLEANS)], {"type": "boolean"}),
]
Options = Annotated[dict[str, Any], BeforeValidator(parse_options)]
FactorValue = Annotated[
    Any, *build_annotations(parse_factor_value, {"type": ["number", "string", "boolean"]})
]


def format_pydantic_error(error: Any) -> str:
    """Return the user-facing message for one entry of `ValidationError.errors()`."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] in ("dict_type", "model_type"):
        actual = "a list" if isinstance(error["input"], list) else f"'{str(error['input'])[:60]}'"
        return f"expected keys and values, as in `key: value`, but found {actual}."
    return "is missing." if error["type"] == "missing" else f"{error['msg'].lower()}."
