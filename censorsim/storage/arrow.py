"""Conversions between NumPy and Arrow.

They use buffers directly, because `pyarrow.array` would spend 0.3 s importing pandas.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from censorsim.storage.columns import LIST_COLUMNS, Array, Batch

LABEL_COLUMNS = ("key", "scenario", "estimator")


def get_column_type(name: str, column: Array) -> pa.DataType:
    """Return the Arrow type that stores `column`: a list of floats, a string or a float."""
    if name in LIST_COLUMNS:
        return pa.list_(pa.float64())
    return pa.string() if column.dtype.hasobject else pa.float64()


def build_schema(batches: Sequence[Batch]) -> pa.Schema:
    """Return a schema with the label columns, `replicate`, and every column of `batches`."""
    label_type = pa.dictionary(pa.int32(), pa.string())
    fields = [pa.field(name, label_type, nullable=False) for name in LABEL_COLUMNS]
    fields.append(pa.field("replicate", pa.int32(), nullable=False))
    columns = {name: column for batch in batches for name, column in batch.columns.items()}
    fields += [pa.field(name, get_column_type(name, column)) for name, column in columns.items()]
    return pa.schema(fields)


def build_validity_bitmap(is_valid: Array) -> Any:
    """Return Arrow's validity buffer for a Boolean mask, or None if no value is null."""
    return None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))


def from_numbers(values: Array) -> pa.Array:
    """Convert a numeric array to Arrow, with null for NaN."""
    data_type, values = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    buffers = [build_validity_bitmap(values == values), pa.py_buffer(values)]
    return pa.Array.from_buffers(data_type, len(values), buffers)


def from_objects(items: Any, data_type: pa.DataType) -> pa.Array:
    """Convert a sequence of strings or of float arrays to Arrow, with null for None."""
    is_valid = np.fromiter(map(operator.is_not, items, itertools.repeat(None)), bool, len(items))
    is_string = data_type == pa.string()
    valid_items = [
        item.encode() if is_string else item
        for item in map(items.__getitem__, np.flatnonzero(is_valid).tolist())
    ]
    lengths = np.zeros(len(is_valid) + 1, np.int32)
    lengths[1:][is_valid] = [len(item) for item in valid_items]
    buffers = [build_validity_bitmap(is_valid), pa.py_buffer(lengths.cumsum(dtype=np.int32))]
    if is_string:
        buffers.append(pa.py_buffer(b"".join(valid_items)))
        return pa.Array.from_buffers(data_type, len(is_valid), buffers)
    values = from_numbers(np.concatenate([np.empty(0), *valid_items]))
    return pa.Array.from_buffers(data_type, len(is_valid), buffers, children=[values])


def pad_with_nulls(items: Array | None, row_count: int, data_type: pa.DataType) -> pa.Array:
    """Convert an object array to Arrow, and append nulls up to `row_count` rows."""
    if items is None:
        return pa.nulls(row_count, data_type)
    padding = pa.nulls(row_count - len(items), data_type)
    return pa.concat_arrays([from_objects(items, data_type), padding])


def build_arrow_table(batches: Sequence[Batch], schema: pa.Schema) -> pa.Table:
    """Return a table with one row per fit. A column that a batch omits is null in its rows."""
    row_counts = [len(batch.replicates) for batch in batches]

    def build_column(field: pa.Field) -> Any:
        if field.name in LABEL_COLUMNS:
            labels = [getattr(batch, field.name) for batch in batches]
            codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
            indices = np.repeat(np.array([codes[label] for label in labels], np.int32), row_counts)
            return pa.DictionaryArray.from_arrays(
                from_numbers(indices), from_objects(list(codes), pa.string()), safe=False
            )
        if field.name == "replicate":
            spans = [batch.replicates for batch in batches]
            numbers = [np.arange(span.start, span.stop, dtype=np.int32) for span in spans]
            return from_numbers(np.concatenate(numbers))
        chunks = [batch.columns.get(field.name) for batch in batches]
        if all(chunk is None for chunk in chunks):
            return pa.nulls(sum(row_counts), field.type)
        pairs = zip(chunks, row_counts, strict=True)
        if field.type == pa.float64():
            filled = [np.full(count, np.nan) if chunk is None else chunk for chunk, count in pairs]
            return from_numbers(np.concatenate(filled))
        return pa.concat_arrays(
            [pad_with_nulls(chunk, count, field.type) for chunk, count in pairs]
        )

    return pa.Table.from_arrays([build_column(field) for field in schema], schema=schema)


def to_numpy(column: pa.Array) -> Array:
    """Convert a stored column to floats with NaN for null, or to objects with None for null."""
    if column.type == pa.float64():
        validity_buffer, data_buffer = column.buffers()
        stop = column.offset + len(column)
        numbers = np.frombuffer(data_buffer, count=stop)[column.offset :]
        if not column.null_count:
            return numbers
        bitmap = np.frombuffer(validity_buffer, np.uint8)
        is_valid = np.unpackbits(bitmap, count=stop, bitorder="little")
        return np.where(is_valid[column.offset :], numbers, np.nan)
    objects = np.full(len(column), None)
    if column.type == pa.string():
        objects[:] = column.to_pylist()
        return objects
    values = to_numpy(column.values) if len(column.values) else np.empty(0)
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    for index in np.flatnonzero(np.diff(offsets)):
        objects[index] = values[offsets[index] : offsets[index + 1]]
    return objects
