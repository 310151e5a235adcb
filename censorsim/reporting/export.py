"""Export of a study's fits, with one row per scenario, replicate, estimator and term."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from censorsim._utils.files import escape_spreadsheet_formula
from censorsim.components.measures import FROM_COEF, TIMING
from censorsim.errors import InputError
from censorsim.metrics.mean_scores import read_fits
from censorsim.metrics.results import SCALE_COLUMN, Results
from censorsim.storage import ranges
from censorsim.storage.columns import format_term_column, split_column_name
from censorsim.storage.manifest import Cell
from censorsim.storage.outputs import open_output_file

WINDOW_ROWS = 1 << 16  # The maximum number of rows in memory at once.
MAX_MERGED_TABLES = 256
# Every export has these columns, and then any others that its fits hold.
ERROR_COLUMNS = ("true_mse", "f_mse", "test_mse", "test_r2", "fit_mse", "fit_r2")
DIAGNOSTIC_COLUMNS = ("df", "converged", "censored", "smoothing", "iterations")
NUMERIC_COLUMNS = ("estimate", "se", "ols_se", *ERROR_COLUMNS, *DIAGNOSTIC_COLUMNS)
TEXT_COLUMNS = ("failure", "architecture")


def infer_factor_type(values: list[object]) -> pa.DataType:
    """Return the narrowest Arrow type that holds all of a factor's `values`."""
    types = {type(value) for value in values}
    if types <= {int} or types <= {bool}:
        return pa.bool_() if bool in types else pa.int64()
    return pa.float64() if types <= {int, float, type(None)} else pa.string()


def get_stored_types(results: Results) -> dict[str, pa.DataType]:
    """Return the Arrow type of each exported per-fit column, by its stored name."""
    manifest = results.manifest
    types = dict.fromkeys(NUMERIC_COLUMNS, pa.float64()) | dict.fromkeys(TEXT_COLUMNS, pa.string())
    for key in map(manifest.get_key, manifest.list_cells()):
        types |= {
            split_column_name(column)[0]: dtype
            for column, dtype in sorted(results.store.get_column_types(key).items())
        }
    types.pop(FROM_COEF, None)
    return {name: dtype for name, dtype in types.items() if name != TIMING or manifest.shows_timing}


def build_column_names(results: Results) -> dict[str, str]:
    """Map each stored name to its exported name.

    If a factor has the same name, such as `df` or `p`, the fit's column gets the prefix `fit_`.
    """
    names, factors = {name: name for name in get_stored_types(results)}, results.manifest.factors
    for name in sorted(names.keys() & factors):
        used_names = {*factors, *names.values()}
        while names[name] in used_names:
            names[name] = f"fit_{names[name]}"
    return names


def build_schema(results: Results) -> pa.Schema:
    """Return the export's schema: the factors, the row's key, the truth and the fit's columns."""
    manifest = results.manifest
    types, column_names = get_stored_types(results), build_column_names(results)
    fields = [(name, infer_factor_type(values)) for name, values in manifest.levels.items()]
    fields += [("replicate", pa.int64()), ("estimator", pa.string()), ("term", pa.string())]
    fields += [("truth", pa.float64()), *((column_names[name], types[name]) for name in types)]
    fields += [(SCALE_COLUMN, pa.string())] if manifest.has_hazard_ratios else []
    return pa.schema(fields)


def build_fit_table(
    results: Results, cell: Cell, window: range, schema: pa.Schema, column_names: dict[str, str]
) -> pa.Table:
    """Return the stored fits of `cell` for the replicates in `window`, with a row per term."""
    manifest, terms = results.manifest, results.manifest.get_reported_terms(cell) or ("",)
    key, truth = manifest.get_key(cell), manifest.get_truth(cell)
    stored = read_fits(manifest, results.store, cell, window, results.store.get_column_types(key))
    is_stored, nan_column = stored.pop("stored"), np.full(len(window), np.nan)
    scenario, fit_count = manifest.scenarios[cell.scenario], int(is_stored.sum())
    columns = {
        "replicate": np.repeat(np.arange(window.start, window.stop)[is_stored], len(terms)),
        "term": np.tile(np.array([term or None for term in terms], object), fit_count),
        "truth": np.tile([truth.get(term, np.nan) for term in terms], fit_count),
    }
    if manifest.has_hazard_ratios:
        scales = [manifest.get_scale_label(cell.estimator, term) or None for term in terms]
        columns[SCALE_COLUMN] = np.tile(np.array(scales, object), fit_count)
    for name in {split_column_name(column)[0] for column in stored} & column_names.keys():
        parts = [
            stored.get(format_term_column(name, t), stored.get(name, nan_column))[is_stored]
            for t in terms
        ]
        columns[column_names[name]] = np.stack(parts, axis=1).ravel()
    constants = scenario.factors | {"estimator": manifest.estimators[cell.estimator].name}

    def build_column(field: pa.Field) -> pa.Array:
        if field.name in columns:
            return pa.array(columns[field.name], field.type, from_pandas=True)
        value = constants.get(field.name)
        value = str(value) if field.type == pa.string() and value is not None else value
        return pa.repeat(pa.scalar(value, field.type), fit_count * len(terms))

    return pa.Table.from_arrays([build_column(field) for field in schema], schema=schema)


def iter_fit_tables(results: Results) -> Iterator[pa.Table]:
    """Yield all the fits, in tables of at most `WINDOW_ROWS` rows."""
    schema, column_names = build_schema(results), build_column_names(results)
    for cell in results.manifest.list_cells():
        window_size = WINDOW_ROWS // max(len(results.manifest.get_reported_terms(cell)), 1)
        replicates = ranges.make_replicate_range(results.get_target_count(cell))
        for window in ranges.split_range(replicates, window_size):
            yield build_fit_table(results, cell, window, schema, column_names)


def merge_small_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate consecutive `tables` up to `WINDOW_ROWS` rows, which are faster to write."""
    pending: list[pa.Table] = []
    row_count = 0
    for table in tables:
        if pending and (row_count + len(table) > WINDOW_ROWS or len(pending) == MAX_MERGED_TABLES):
            yield pa.concat_tables(pending).combine_chunks()
            pending, row_count = [], 0
        pending.append(table)
        row_count += len(table)
    if pending:
        yield pa.concat_tables(pending).combine_chunks()


def escape_spreadsheet_formulas(table: pa.Table) -> pa.Table:
    """Escape the strings in `table` that a spreadsheet would evaluate as formulas."""
    for index, field in enumerate(table.schema):
        if field.type == pa.string():
            encoded = table.column(index).combine_chunks().dictionary_encode()
            escaped = pa.array(
                map(escape_spreadsheet_formula, encoded.dictionary.to_pylist()), pa.string()
            )
            table = table.set_column(index, field, escaped.take(encoded.indices))
    return table


def export_fits(results: Results, path: Path) -> None:
    """Write all the fits to `path`, as CSV or Parquet according to its suffix.

    Raises:
        InputError: If the suffix is neither, or `path` is in the directory of the stored fits.
    """
    writers = {".csv": pyarrow.csv.CSVWriter, ".parquet": pq.ParquetWriter}
    if (suffix := path.suffix.lower()) not in writers:
        raise InputError(f"--to {path}: the name must end in .csv or .parquet.")
    if path.resolve().parent == results.store.directory.resolve():
        raise InputError(f"--to {path}: that directory holds the stored fits. Choose another.")
    with open_output_file(path) as stream, writers[suffix](stream, build_schema(results)) as writer:
        for table in merge_small_tables(iter_fit_tables(results)):
            writer.write_table(escape_spreadsheet_formulas(table) if suffix == ".csv" else table)
