"""The schema and validation of the study key `figures`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from censorsim import limits
from censorsim.components.field_types import Record, Text, build_choice_annotations
from censorsim.components.measures import PER_CURVE, PER_FIT
from censorsim.config.table_schema import Measure, Names
from censorsim.config.yaml_document import ValidationIssue
from censorsim.errors import format_list, format_suggestion


class FigureKindSpec(NamedTuple):
    """The keys and the default measure of one kind of figure."""

    keys: tuple[str, ...]  # The keys that it accepts besides `kind`, `title` and `estimators`.
    measure: str = ""  # The default measure. An estimator without it is not drawn.


FIGURE_KINDS = {
    "line": FigureKindSpec(("measure", "term", "x", "panels")),
    "lollipop": FigureKindSpec(("measure", "term", "panels")),
    "nested_loop": FigureKindSpec(("measure", "term"), "true_mse"),
    "box": FigureKindSpec(("term", "panels"), "mean"),
    "zip": FigureKindSpec(("term", "panels"), "coverage"),
    "residual_variances": FigureKindSpec(("panels",), "fit_mse"),
    "curves": FigureKindSpec(("term", "panels"), "f_mse"),
    "predictions": FigureKindSpec(("panels",), "fit_mse"),
    "search": FigureKindSpec(("panels",), "fit_mse"),
    "hazards": FigureKindSpec(("panels",)),
    "calibration": FigureKindSpec(("panels",), "brier"),
}


class FigureConfig(Record):
    """A figure that `report` draws."""

    kind: Annotated[str, *build_choice_annotations(*FIGURE_KINDS)] = Field(
        description="The kind of figure."
    )
    title: Text | None = Field(default=None, description="The start of the caption.")
    measure: Measure | None = Field(
        default=None, description="The measure that a `line`, `lollipop` or `nested_loop` shows."
    )
    term: Text | None = Field(
        default=None,
        description="The coefficient. The default is the first slope that has the measure.",
    )
    x: Text | None = Field(
        default=None, description="The numeric factor on the x axis of a `line`."
    )
    panels: Names | None = Field(
        default=None,
        description="The factors that define the panels. The last runs across the page. Factors "
        "that are not listed get panels too.",
    )
    estimators: Names | None = Field(default=None, description="Show only these estimators.")


def is_numeric(levels: Sequence[Any]) -> bool:
    """Return whether all `levels` are numbers. Booleans do not count as numbers."""
    return all(type(level) in (int, float) for level in levels)


def validate_figure_keys(figure: Any) -> Iterator[ValidationIssue]:
    """Check that a `FigureConfig`, or its record in study.json, has the keys of its kind."""
    kind = FIGURE_KINDS[figure.kind]
    for key in ("measure", "term", "x", "panels"):
        if getattr(figure, key) and key not in kind.keys:
            accepted = format_list([f"`{name}`" for name in (*kind.keys, "estimators", "title")])
            yield (key,), f"`kind: {figure.kind}` does not use this key. It takes {accepted}."
    if "measure" in kind.keys and not (figure.measure or kind.measure):
        yield (), f"`kind: {figure.kind}` needs `measure`, as in `measure: coverage`."
    if "x" in kind.keys and not figure.x:
        yield (), f"`kind: {figure.kind}` needs `x`, a numeric factor, as in `x: n`."
    name = figure.measure or kind.measure
    if figure.term and "term" in kind.keys and name in PER_FIT and name not in PER_CURVE:
        yield ("term",), f"{name} is a measure of the whole fit, so it has no term."


def validate_figure_factors(
    figure: Any, levels: Mapping[str, Sequence[Any]]
) -> Iterator[ValidationIssue]:
    """Check the `x` and `panels` of `figure` against the study's factor `levels`."""
    if (x := figure.x) and "x" in FIGURE_KINDS[figure.kind].keys:
        axis_factors = [
            name for name, values in levels.items() if is_numeric(values) and len(values) > 1
        ]
        hint = (
            format_suggestion(x, axis_factors)
            if axis_factors
            else "No numeric factor has two values."
        )
        if x not in levels:
            yield ("x",), f"'{x[:60]}' is not a factor. {hint}"
        elif not is_numeric(levels[x]):
            yield ("x",), f"{x} is not numeric, so it belongs in `panels`. {hint}"
        elif x not in axis_factors:
            yield ("x",), f"{x} has one value, and a line needs two. {hint}"
    used_factors = {figure.x}
    for index, name in enumerate(figure.panels or ()):
        if name not in levels:
            hint = format_suggestion(name, levels)
            yield ("panels", index), f"'{name[:60]}' is not a factor. {hint}"
        elif name in used_factors:
            yield ("panels", index), f"{name} is used twice in this figure."
        used_factors.add(name)


def validate_figures(
    figures: Sequence[Any], levels: Mapping[str, Sequence[Any]], terms: Collection[str] | None
) -> Iterator[ValidationIssue]:
    """Check the keys, factors and term of each figure. `terms` is None if they are not known yet.

    Measures and estimators are validated together with those of the tables.
    """
    if len(figures) > limits.MAX_FIGURES:
        yield ("figures",), f"there are more than the limit of {limits.MAX_FIGURES:,}."
        return
    for index, figure in enumerate(figures):
        for key_path, message in (
            *validate_figure_keys(figure),
            *validate_figure_factors(figure, levels),
        ):
            yield ("figures", index, *key_path), message
        if (term := figure.term) and terms is not None and term not in terms:
            hint = format_suggestion(term, terms)
            yield ("figures", index, "term"), f"'{term[:60]}' is not a term. {hint}"
