"""The schema of the study keys `tables` and `labels`, which do not affect any fit."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from censorsim.components.field_types import (
    BOOLEANS,
    OneOrMore,
    Record,
    Text,
    build_annotations,
    build_choice_annotations,
    build_integer_annotations,
    parse_choice,
    parse_text,
)
from censorsim.components.measures import MEASURES, OVERRIDABLE_MEASURES, PREDICTION_MEASURES

REFERENCE_LABEL = r"[A-Za-z0-9:._-]+"
PRINTED_SCHEMA = {"enum": [True, False, "only"]}


def parse_measure_name(value: Any) -> str:
    """Return the canonical name of a built-in measure. Any other name is returned as written.

    Letter case is significant where a custom measure or a plug-in's value may have the name.
    """
    if (text := parse_text(value)).lower() in (*PREDICTION_MEASURES, *OVERRIDABLE_MEASURES):
        return text
    try:
        return parse_choice(value, MEASURES)
    except ValueError:
        return text


Measure = Annotated[
    str,
    *build_annotations(
        parse_measure_name, {"anyOf": [{"enum": list(MEASURES)}, {"type": "string"}]}
    ),
]
Names = Annotated[list[Text], OneOrMore()]


def parse_reference_label(value: Any) -> str:
    """Return `value` if it is a valid LaTeX label."""
    if not re.fullmatch(REFERENCE_LABEL, text := parse_text(value)):
        raise ValueError(f"'{text[:60]}' may hold only letters, digits and : . _ - as in tab:bias.")
    return text


def parse_latex_source(value: Any) -> str:
    """Return LaTeX source, rejecting control characters that YAML escapes such as \\b produce."""
    if isinstance(value, str) and re.search(r"[\a\b\t\f\v\r\x1b]|\n.", value):
        raise ValueError("a backslash between double quotes is an escape. Use single quotes.")
    return parse_text(value)


def parse_printed(value: Any) -> bool | str:
    """Parse a boolean or `only`."""
    choice = parse_choice(value, [*BOOLEANS, "only"])
    return BOOLEANS.get(choice, choice)


class TableConfig(Record):
    """The layout of one table."""

    title: Text | None = None
    measures: Annotated[list[Measure], OneOrMore()] = Field(
        description="The measures that the table shows."
    )
    rows: Names | None = Field(
        default=None,
        description="From the factors, `estimator`, `term` and `measure`. Any left out are added "
        "to the rows.",
    )
    columns: Names | None = Field(
        default=None, description="From the factors, `estimator`, `term` and `measure`."
    )
    estimators: Names | None = Field(default=None, description="Show only these estimators.")
    terms: Names | None = Field(default=None, description="Show only these terms.")
    label: Annotated[str, *build_annotations(parse_reference_label, {"type": "string"})] | None = (
        Field(default=None, description='The label for LaTeX\'s \\ref, such as "tab:slopes".')
    )
    digits: Annotated[int, *build_integer_annotations(0, 12)] | None = Field(
        default=None,
        description="The number of decimals. By default, it is derived from each measure's "
        "Monte Carlo SEs.",
    )
    mcse: Annotated[str, *build_choice_annotations("beside", "note")] = Field(
        default="beside",
        description="Each value's Monte Carlo SE in brackets, or each measure's largest beneath "
        "the table.",
    )
    printed: Annotated[
        bool | Literal["only"], *build_annotations(parse_printed, PRINTED_SCHEMA)
    ] = Field(
        default=True,
        description="Whether the printed values from `published` are shown beside the results. "
        "`only` also omits the cells that have no printed value.",
    )


class Label(Record):
    """The display name of a measure, term, estimator, factor or level."""

    text: Text = Field(description="The display name.")
    latex: Annotated[str, *build_annotations(parse_latex_source, {"type": "string"})] | None = (
        Field(
            default=None, description="The display name in tables.tex, passed to LaTeX as written."
        )
    )


AnyLabel = Annotated[
    Label,
    BeforeValidator(
        lambda value: value if isinstance(value, dict) else {"text": parse_text(value)},
        json_schema_input_type=Label | str | float,
    ),
]
