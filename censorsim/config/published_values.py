"""Reading the `published` file: printed values to compare a study's results with."""

from collections import Counter
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, ValidationError

from censorsim import limits
from censorsim._utils.delimited import parse_delimited
from censorsim._utils.files import read_text
from censorsim.components.estimator import Replicates
from censorsim.components.field_types import (
    NUMBER,
    Positive,
    Record,
    Text,
    format_pydantic_error,
    parse_decimal,
    parse_proportion,
)
from censorsim.config.factor_grid import Factors, is_unique_key, iter_factor_combinations
from censorsim.config.scenario import format_factor_value
from censorsim.config.schema import Config, Measure, parse_level
from censorsim.config.validation.measures import describe_unknown_measure
from censorsim.config.yaml_document import TYPOGRAPHY_TO_ASCII
from censorsim.errors import InputError


def validate_number_text(printed: str) -> str:
    """Check that `printed` is a number, and return it unchanged."""
    parse_decimal(printed)
    return printed


class Printed(Record):
    """One row of the `published` file."""

    table: Text = ""
    factors: dict[str, Any]
    estimator: Text
    term: Text = ""
    measure: Measure
    printed: Annotated[Text, AfterValidator(validate_number_text)] = Field(
        description="The value as text, because its digits determine the rounding."
    )
    scale: Positive = Field(default=1.0, description="printed × scale is in the measure's unit.")
    runs: Replicates = Field(description="The number of replicates behind the printed value.")


class Mismatch(NamedTuple):
    """Why a row matches no cell of the study."""

    reason: str
    is_other_scenario: bool = False  # As opposed to a likely misspelling.


class UnmatchedRows(NamedTuple):
    """The number of rows that have the same `Mismatch`."""

    reason: str
    row_count: int
    is_other_scenario: bool


def describe_unknown_name(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Name a value that the study lacks, and the closest of `known_names` if any is close."""
    names = {known.lower(): known for known in known_names}
    matches = get_close_matches(name[:60].lower(), names, n=1)
    return f"no {kind} '{name[:60]}'" + (f" (closest: '{names[matches[0]]}')" if matches else "")


def find_scenario_mismatch(values: Factors, levels: dict[str, list[Any]]) -> Mismatch:
    """Explain why no scenario has these factor `values`."""
    unknown = {name: value for name, value in values.items() if value not in levels[name]}
    for name, value in unknown.items():
        labels = [level for level in levels[name] if isinstance(level, str)]
        lowercase_labels = [label.lower() for label in labels]
        if get_close_matches(str(value)[:60].lower(), lowercase_labels, n=1):
            return Mismatch(describe_unknown_name(name, str(value), labels))
    settings = [
        f"{name} = {format_factor_value(name, value)[:60]}"
        for name, value in (unknown or values).items()
    ]
    return Mismatch(", ".join(settings), is_other_scenario=True)


def count_known_columns(header: list[str]) -> int:
    """Count the names in `header` that are fields of `Printed`."""
    return len({name.strip().lower() for name in header} & Printed.model_fields.keys())


def parse_header(path: Path, header: list[str], factor_names: Collection[str]) -> list[str]:
    """Return the column names, with an empty string for each column that is ignored.

    Raises:
        InputError: If an unknown name is close to the name of a column that is absent.
    """
    known_names = {*factor_names, "printed_scale", *(Printed.model_fields.keys() - {"factors"})}
    names = [name if name in factor_names else name.lower() for name in header]
    absent_names = known_names - set(names)
    for name in names:
        if name not in known_names and (matches := get_close_matches(name, absent_names, 1, 0.75)):
            raise InputError(f"{path}: '{name[:60]}' is not a column. Did you mean '{matches[0]}'?")
    return [name if name in known_names else "" for name in names]


def read_printed(
    path: Path, config: Config
) -> tuple[tuple[Printed, ...], tuple[UnmatchedRows, ...]]:
    """Return the rows that match a scenario and an estimator, and counts of the other rows."""
    text = read_text(path, limits.MAX_PUBLISHED_BYTES).translate(TYPOGRAPHY_TO_ASCII)
    records, delimiter, _ = parse_delimited(str(path), text, count_known_columns)
    header = [name.strip() for name in next(records)[1]]
    if not count_known_columns(header):
        raise InputError(f"{path}: no header with estimator, term, measure, printed and runs.")
    rows = [(line, row) for line, row in records if "".join(row).strip()]
    levels = config.get_factor_levels()
    header = parse_header(path, header, levels)
    scenarios = list(iter_factor_combinations(config))
    column_levels = {name: values for name, values in levels.items() if name in header}
    if not is_unique_key(scenarios, column_levels):
        missing = next(name for name in levels if name not in header and len(levels[name]) > 1)
        raise InputError(f"{path}: a column for the factor {missing} is missing.")
    scenario_by_values = {
        tuple(factors[name] for name in column_levels): factors for factors in scenarios
    }
    printed_by_cell: dict[object, Printed] = {}
    mismatches: Counter[Mismatch] = Counter()
    for line, row in rows:
        location, row = f"{path}, line {line}", [cell.strip() for cell in row]
        if any(row[len(header) :]):
            raise InputError(f"{location}: more cells than the header has names.")
        cells = {name: cell for name, cell in zip(header, row, strict=False) if name and cell}
        if delimiter != ",":  # A comma in a number is then its decimal separator.
            normalized = {name: cell.replace(",", ".") for name, cell in cells.items()}
            cells |= {name: cell for name, cell in normalized.items() if NUMBER.fullmatch(cell)}
        printed = match_row(cells, config, column_levels, scenario_by_values, location)
        if isinstance(printed, Mismatch):
            mismatches[printed] += 1
        else:
            cell = (*printed.factors.values(), printed.estimator, printed.term, printed.measure)
            if printed_by_cell.setdefault(cell, printed) is not printed:
                raise InputError(f"{location}: an earlier line gives the same cell.")
    unmatched = (
        UnmatchedRows(mismatch.reason, row_count, mismatch.is_other_scenario)
        for mismatch, row_count in mismatches.items()
    )
    return tuple(printed_by_cell.values()), tuple(unmatched)


def match_row(
    cells: dict[str, Any],
    config: Config,
    column_levels: dict[str, list[Any]],
    scenario_by_values: dict[tuple[Any, ...], Factors],
    location: str,
) -> Printed | Mismatch:
    """Validate one row, and match it to a scenario and an estimator.

    Args:
        cells: The row's non-empty cells, by column name. The factor cells are removed from it.
        config: The study.
        column_levels: The levels of each factor for which the file has a column.
        scenario_by_values: Each scenario's factors, keyed by its values for those columns.
        location: The file and line, for error messages.
    """

    def pop_factor_value(name: str, levels: list[Any]) -> Any:
        if name not in cells and len(levels) == 1:
            return levels[0]
        cell = cells.pop(name, None)
        return parse_proportion(cell) if name == "censoring" else parse_level(cell, levels)

    try:
        values = {name: pop_factor_value(name, levels) for name, levels in column_levels.items()}
        if "printed_scale" in cells:  # The column's name if a factor is called `scale`.
            cells["scale"] = cells.pop("printed_scale")
        printed = Printed.model_validate(cells | {"factors": {}})
    except ValidationError as error:
        detail = error.errors()[0]
        message = format_pydantic_error(detail)
        raise InputError(f"{location}: {detail['loc'][0]}: {message}") from None
    except ValueError as error:
        raise InputError(f"{location}: a factor: {error}") from None
    if message := describe_unknown_measure(config, printed.measure):
        raise InputError(f"{location}: measure: {message}")
    if (factors := scenario_by_values.get(tuple(values.values()))) is None:
        return find_scenario_mismatch(values, column_levels)
    if (estimator := config.find_estimator(printed.estimator)) is None:
        names = (known.name for known in config.estimators)
        return Mismatch(describe_unknown_name("estimator", printed.estimator, names))
    return printed.model_copy(update={"estimator": estimator.name, "factors": factors})
