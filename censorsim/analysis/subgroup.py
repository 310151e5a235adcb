"""Row selection by `--where` and by weights of zero."""

import shlex
from dataclasses import replace
from itertools import chain

import pandas as pd

from censorsim.analysis.column_expression import Expression
from censorsim.analysis.missing_values import append_to_errors, describe_markers
from censorsim.analysis.outcome import create_error_builder, parse_times
from censorsim.analysis.request import CovariateRequest, FitRequest
from censorsim.analysis.response_columns import check_weights
from censorsim.errors import InputError, format_count
from censorsim.io import column_types
from censorsim.io.raw_table import RawTable


def parse_condition_column(
    condition: Expression, table: RawTable, request: CovariateRequest, name: str
) -> pd.Series:
    """Parse column `name` as the type that `condition` uses it as."""
    if name in condition.text_columns:
        return column_types.get_display_text(table, name).astype(object)
    if isinstance(request, FitRequest) and name in (request.time, request.upper, request.entry):
        return parse_times(table, request, name)
    return column_types.parse_covariate(table, name, name in request.categorical_columns)


def select_rows(table: RawTable, request: CovariateRequest) -> tuple[RawTable, list[str]]:
    """Return the rows that satisfy `--where`, and the lines that describe this in the account.

    Only the columns of the condition are parsed.
    """
    if (condition := request.condition) is None:
        return table, []
    frame = pd.DataFrame(
        {
            name: parse_condition_column(condition, table, request, name)
            for name in condition.columns
        }
    )
    markers = {name: describe_markers(table, name, frame[name]) for name in frame}
    with append_to_errors(chain(*markers.values())):
        result = condition.evaluate(frame, {}, as_condition=True)
        if not (result == 1).any():
            raise InputError(f"--where: no row of {table.source} has {condition.text}.")
    # Rows with a missing cell in a model column are retained for the missing-value checks.
    required_columns = [name for name in request.model_columns if name not in request.bound_columns]
    has_missing_model_cell = frame.filter(required_columns).isna().any(axis=1)
    is_selected = (result == 1) | (result.isna() & has_missing_model_cell)
    total = format_count(len(is_selected), "row")
    note = f"--where {condition.text} leaves out {(~is_selected).sum():,} of {total}"
    if (is_undefined := result.isna() & ~is_selected).any():
        incomplete_columns = [name for name in frame if frame[name][is_undefined].isna().any()]
        cause = (
            f"a missing cell in {' or '.join(incomplete_columns)}"
            if incomplete_columns
            else "an undefined value"
        )
        note += f", {is_undefined.sum():,} of them for {cause}"
    # The markers in the model columns are reported with the rows that they exclude.
    markers = {name: notes for name, notes in markers.items() if name not in request.model_columns}
    return replace(table, frame=table.frame[is_selected]), [f"{note}.", *chain(*markers.values())]


def drop_zero_weights(table: RawTable, request: FitRequest) -> tuple[RawTable, list[str]]:
    """Validate the weights. Return the rows whose weight is not 0, and a line for the account."""
    if not request.weights:
        return table, []
    weights = column_types.parse_numbers(table, request.weights)
    check_weights(weights, create_error_builder(table, request))
    if not (zero_count := int((weights == 0).sum())):
        return table, []
    note = f"A weight of 0 leaves out {format_count(zero_count, 'row')}."
    return replace(table, frame=table.frame[weights > 0]), [note]


def format_positive_filter(request: FitRequest) -> str:
    """Return the `--where` option that also excludes times of zero or less."""
    name = request.time if request.time.isidentifier() else f"`{request.time}`"
    existing_filter = f"({request.where}) and " if request.where else ""
    return shlex.join(["--where", f"{existing_filter}{name} > 0"])
