"""The rows of `--predict`, encoded in the same way as the fitted rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from censorsim.analysis.design_matrix import DesignSpec, map_to_levels
from censorsim.analysis.missing_values import describe_markers
from censorsim.analysis.request import FitRequest
from censorsim.analysis.smooth_columns import stack_smooth_columns
from censorsim.analysis.transforms import is_categorical
from censorsim.data.arrays import Array
from censorsim.data.sample import Points
from censorsim.errors import InputError, format_count
from censorsim.io import column_types
from censorsim.io.raw_table import RawTable
from censorsim.io.readers import read_raw_table


@dataclass(frozen=True)
class NewRows:
    """The parsed rows of `--predict`."""

    points: Points  # Of the complete rows.
    is_complete: Array  # For each row beneath the header, including blank ones.
    covariates: pd.DataFrame  # Parsed, for the same rows.
    marker_notes: list[str]  # Sentences on the cells that were read as missing.
    strata: dict[str, Array]  # The codes of the complete rows, as (1, row), by column.

    @property
    def note(self) -> str:
        """The line of the account that describes these rows."""
        incomplete_count = int((~self.is_complete).sum())
        detail = (
            f", of which {incomplete_count:,} with a missing cell will stay empty"
            if incomplete_count
            else ""
        )
        summary = f"{format_count(len(self.is_complete), 'new row')} to predict{detail}."
        return " ".join([summary, *self.marker_notes])

    def expand_predictions(self, predictions: Array | None) -> Array:
        """Expand predictions of shape (1, complete rows) to all rows, with NaN elsewhere."""
        values = np.full(len(self.is_complete), np.nan)
        if predictions is not None:
            values[self.is_complete] = predictions[0]
        return values


def read_prediction_table(request: FitRequest) -> RawTable | None:
    """Read the covariates from the source of `--predict`, or return None without that option."""
    if request.predict is None:
        return None
    columns = [*request.predictors, *request.prediction_strata]
    return read_raw_table(
        request.predict, columns, request.read_options, "The data frame to predict"
    )


def parse_like_fitted(table: RawTable, name: str, fitted: pd.Series) -> pd.Series:
    """Parse column `name` with the type and the levels of the `fitted` column."""
    if is_categorical(fitted):
        levels = list(fitted.cat.remove_unused_categories().cat.categories)
        return map_to_levels(table, name, column_types.get_display_text(table, name), levels)
    text = column_types.get_display_text(table, name).dropna()
    is_boolean = text.str.lower().isin(column_types.BOOLEAN_CODES).all()
    parse = column_types.parse_covariate if is_boolean else column_types.parse_numbers
    return parse(table, name).astype(float)


def build_new_rows(
    table: RawTable, fitted: pd.DataFrame, spec: DesignSpec, request: FitRequest
) -> NewRows:
    """Parse `table` like the `fitted` frame, and build its design matrix from `spec`."""
    if table.frame.empty:
        raise InputError(f"{table.source}: there are no rows.")
    fitted = fitted.astype(dict.fromkeys(request.prediction_strata, "category"))
    frame = pd.DataFrame(
        {name: parse_like_fitted(table, name, fitted[name]) for name in table.frame}
    )
    marker_notes = [note for name in frame for note in describe_markers(table, name, frame[name])]
    row_numbers = table.get_row_numbers(frame.index)
    covariates = frame.set_axis(row_numbers).reindex(range(1, row_numbers[-1] + 1))
    is_complete = covariates.notna().all(axis=1).to_numpy()
    if (frame := frame.dropna()).empty:
        incomplete_columns = [
            name for name in frame if column_types.get_display_text(table, name).isna().any()
        ]
        raise table.build_cell_error(
            table.frame.index[0], incomplete_columns[0], "no row to predict is complete."
        )
    x = spec.build_matrix(spec.evaluate_variables(table, frame), len(frame))
    t = stack_smooth_columns([frame[name] for name in request.smooth])
    strata = {name: np.array([frame[name].cat.codes], float) for name in request.prediction_strata}
    points = Points(np.array([list(x.values())]), t)
    return NewRows(points, is_complete, covariates, marker_notes, strata)
