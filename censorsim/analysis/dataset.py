"""Building a one-replicate `Sample` from a raw table, with an account of what was read."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from censorsim.analysis import missing_values
from censorsim.analysis.design_matrix import DesignSpec
from censorsim.analysis.estimability import check_estimable
from censorsim.analysis.outcome import create_error_builder, parse_labels, read_outcome
from censorsim.analysis.prediction_rows import NewRows, build_new_rows
from censorsim.analysis.prediction_times import check_positive_times
from censorsim.analysis.request import FitRequest
from censorsim.analysis.response_columns import (
    build_response,
    check_log_bounds,
    check_time_order,
    find_unbounded_rows,
    get_row_weights,
)
from censorsim.analysis.response_notes import describe_counts, describe_unused_counts
from censorsim.analysis.smooth_columns import get_sample_names, stack_smooth_columns
from censorsim.analysis.subgroup import drop_zero_weights, format_positive_filter, select_rows
from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.errors import InputError, format_count, format_suggestion
from censorsim.estimators.kaplan_meier import sort_times
from censorsim.io import column_types
from censorsim.io.raw_table import RawTable


@dataclass(frozen=True)
class Dataset:
    """The sample to fit, and the metadata that the outputs need."""

    data: Sample
    row_numbers: Array  # Each row's position beneath the header, from 1.
    account: list[str]  # Lines that describe what was read.
    estimators: tuple[Estimator, ...]  # With `covariates` expanded to columns of `data`.
    term_columns: dict[str, list[str]]  # The columns of `data`, by formula term.
    baseline_notes: tuple[str, ...] = ()  # A sentence for each category.
    new_rows: NewRows | None = None  # To predict.
    cautions: tuple[str, ...] = ()  # On the data, whatever the estimator.


def check_times(table: RawTable, response_frame: pd.DataFrame, request: FitRequest) -> None:
    """Raise `InputError` if a row's times are out of order, or lack a logarithm that is needed."""
    build_error, time = create_error_builder(table, request), response_frame.time
    if cause := request.log_cause:
        check_log_bounds(response_frame, cause, build_error)
    check_time_order(response_frame, build_error)
    if cause and not request.upper and not (nonpositive := time[time <= 0]).empty:
        others = f" ({len(nonpositive) - 1:,} more rows too)" if len(nonpositive) > 1 else ""
        advice = f"To leave such rows out, give {format_positive_filter(request)}."
        if request.censoring == "left":
            advice = "A left-censored row needs its detection limit as its value."
        problem = f"{cause} needs times above zero, not {nonpositive.iloc[0]:g}{others}. {advice}"
        raise table.build_cell_error(nonpositive.index[0], request.time, problem)


def describe_levels(name: str, column: pd.Series, weights: Array) -> str:
    """Return the line of the account that lists the levels of `column` and their total weights."""
    totals = pd.Series(weights, column.index).groupby(column, observed=False).sum()
    counts = ", ".join(f"{level} ({count:,})" for level, count in totals.items())
    return f"{name} has the levels {counts}. The first is the baseline."


def expand_covariates(estimator: Estimator, term_columns: dict[str, list[str]]) -> Estimator:
    """Replace each term in the estimator's `covariates` by its columns, or raise `InputError`."""
    if estimator.covariates is None:
        return estimator
    choices = {name: [name] for names in term_columns.values() for name in names} | term_columns
    for name in (name for name in estimator.covariates if name not in choices):
        raise InputError(
            f"--estimators: {estimator.name}: covariates: '{name}' is not a term of the model. "
            f"{format_suggestion(name, choices)}"
        )
    columns = [column for name in estimator.covariates for column in choices[name]]
    return estimator.replace_keys(covariates=columns)


def build_dataset(
    full_table: RawTable, request: FitRequest, prediction_table: RawTable | None = None
) -> Dataset:
    """Select the rows, parse the columns, drop incomplete rows and build the design matrix.

    Args:
        full_table: The data before `--where` is applied.
        request: The validated options.
        prediction_table: The rows of `--predict`, if any.

    Raises:
        InputError: A cell is invalid, or the model cannot be estimated from the remaining rows.
    """
    table, account = select_rows(full_table, request)
    table, weight_notes = drop_zero_weights(table, request)
    account += weight_notes
    outcome = read_outcome(table, request)
    if request.log_cause and (is_unbounded := find_unbounded_rows(outcome.frame)).any():
        unbounded_rows = format_count(int(is_unbounded.sum()), "row")
        account.append(f"An interval from 0 with no upper bound leaves out {unbounded_rows}.")
        table = replace(table, frame=table.frame[~is_unbounded])
        outcome = replace(outcome, frame=outcome.frame[~is_unbounded])
    columns = {request.time: outcome.frame.time, outcome.event_name: outcome.frame.event}
    columns |= {name: outcome.frame[option] for option, name in request.optional_columns.items()}
    for name in request.covariates:
        columns[name] = column_types.parse_covariate(
            table, name, name in request.categorical_columns
        )
    columns |= {name: column_types.parse_numbers(table, name) for name in request.smooth}
    columns |= {name: parse_labels(table, name) for name in request.strata_columns}
    frame = pd.DataFrame(columns)
    parsed = {
        name: columns.get(
            name, outcome.frame.time if name == request.since else outcome.frame.event
        )
        for name in request.model_columns
    }
    marker_notes = [
        note
        for name in parsed
        for note in missing_values.describe_markers(table, name, parsed[name])
    ]
    missing_values.check_blank_events(table, outcome)
    missing_values.check_class_retention(table, frame, outcome.frame.event, request.time)
    is_complete = (frame.notna().all(axis=1) & outcome.frame.notna().all(axis=1)).to_numpy()
    missing_counts = missing_values.format_missing_counts(frame)
    all_rows, frame = frame, frame[is_complete]
    missing_values.require_complete_row(table, frame, missing_counts)
    check_times(table, response_frame := outcome.frame[is_complete], request)
    with missing_values.append_to_errors(marker_notes):
        spec = DesignSpec.fit(request.terms, request.baseline_levels, table, all_rows)
    values = spec.evaluate_variables(table, frame)
    x, categories = spec.build_matrix(values, len(frame)), spec.get_categories(values)
    response = build_response(response_frame, request.censoring, request.log)
    check_positive_times(request.at, response, request.log)
    t = stack_smooth_columns([frame[name] for name in request.smooth])
    smooth_names = get_sample_names(request.smooth)
    data = Sample(tuple(x), np.array([list(x.values())]), t, response, smooth_names=smooth_names)
    if strata := request.strata_columns:
        codes = [pd.factorize(frame[name], sort=True)[0] for name in strata]
        data = replace(data, auxiliary_names=tuple(strata), auxiliary=np.array([codes]))
    term_columns = spec.group_columns(data.columns)
    estimators = tuple(expand_covariates(each, term_columns) for each in request.estimators)
    if not request.upper:  # Times that differ only by rounding error become exact ties.
        data = data.replace_arrays(z=sort_times(data).z)
    check_estimable(data, request, categories)
    row_count = len(frame)
    reason = f" for missing cells ({missing_counts})" if missing_counts else ""
    account += [
        f"{format_count(row_count, 'row')} used, "
        f"{len(is_complete) - row_count:,} left out{reason}.",
        *marker_notes,
        *describe_counts(response, request, outcome.censored_as),
    ]
    # A range reveals a code for a missing value, such as −99.
    for name, column in frame.drop(columns=outcome.event_name).select_dtypes("number").items():
        column = column[np.isfinite(column)]  # Without open bounds.
        if name not in categories and len(column):
            account.append(f"{name} runs from {column.min():.7g} to {column.max():.7g}.")
    account += [
        *(f"{name} defines {frame[name].nunique():,} strata." for name in strata),
        *table.notes,
        *outcome.notes,
        *(describe_levels(*item, get_row_weights(response)) for item in categories.items()),
    ]
    new_rows = build_new_rows(prediction_table, frame, spec, request) if prediction_table else None
    if new_rows:
        account.append(new_rows.note)
    baseline_notes = tuple(
        f"The baseline of {name} is {column.cat.categories[0]}."
        for name, column in categories.items()
    )
    row_numbers = table.get_row_numbers(frame.index)
    cautions = tuple(describe_unused_counts(table, request))
    return Dataset(
        data, row_numbers, account, estimators, term_columns, baseline_notes, new_rows, cautions
    )
