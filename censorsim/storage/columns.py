"""The in-memory form of stored fits: named columns, with `name[term]` for a value of one term."""

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Float columns use NaN for a missing value. String and list columns are objects, and use None.
Columns = dict[str, Array]

DETAILED_REPLICATE_COUNT = 200  # Replicates up to this number also store DETAIL_COLUMNS.
DETAIL_COLUMNS = ("curve", "search", "risk_deciles")
FIRST_REPLICATE_COLUMNS = ("x", "t", "z", "event", "y", "mean", "f", "fitted")
LIST_COLUMNS = (*DETAIL_COLUMNS, *FIRST_REPLICATE_COLUMNS)


def make_null_column(row_count: int, like: Array) -> Array:
    """Return `row_count` missing values of the same type and trailing shape as `like`."""
    return np.full((row_count, *like.shape[1:]), None if like.dtype.hasobject else np.nan)


def concatenate_columns(
    parts: Sequence[Columns], row_counts: Sequence[int], unpadded_names: Container[str] = ()
) -> Columns:
    """Concatenate `parts` by row, with missing values where a part omits a column.

    Args:
        parts: The columns of consecutive groups of rows.
        row_counts: The number of rows in each part.
        unpadded_names: Columns that end at their last value, without trailing missing values.
    """
    *starts, total_rows = itertools.accumulate(row_counts, initial=0)
    chunks_by_name: dict[str, dict[int, Array]] = defaultdict(dict)
    for start, part in zip(starts, parts, strict=True):
        for name, chunk in part.items():
            chunks_by_name[name][start] = chunk

    def build_column(name: str, chunks: dict[int, Array]) -> Array:
        last_start = max(chunks)
        length = last_start + len(chunks[last_start]) if name in unpadded_names else total_rows
        if sum(map(len, chunks.values())) == length:
            return np.concatenate(list(chunks.values()))
        column = make_null_column(length, chunks[last_start])
        for start, chunk in chunks.items():
            column[start : start + len(chunk)] = chunk
        return column

    return {name: build_column(name, chunks) for name, chunks in chunks_by_name.items()}


def format_term_column(name: str, term: str) -> str:
    """Return the name of a per-term column, such as `estimate[x1]`."""
    return f"{name}[{term}]"


def split_column_name(column: str) -> tuple[str, str]:
    """Split `name[term]` into (name, term). The term is "" for a value of the whole fit."""
    name, _, term = column.partition("[")
    return name, term[:-1]


@dataclass(frozen=True)
class Batch:
    """The fits of one estimator to consecutive replicates of one scenario.

    A column with no value is omitted, and a list column may end after its last value.
    """

    key: str
    scenario: str
    estimator: str
    replicates: range
    columns: Columns
    # Fingerprints of the files and packages that user code used, by name.
    dependencies: dict[str, str] = field(default_factory=dict)
    transient_failures: frozenset[int] = frozenset()  # Replicate numbers.

    def select_replicates(self, span: range) -> "Batch":
        """Return the fits of `span`, which must lie within `replicates`."""
        if span == self.replicates:
            return self
        rows = slice(span.start - self.replicates.start, span.stop - self.replicates.start)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, replicates=span, columns=columns)

    def estimate_bytes(self) -> int:
        """Return the approximate memory use, including each array's overhead."""
        list_columns = [self.columns[name] for name in LIST_COLUMNS if name in self.columns]
        lists = [
            item
            for column in list_columns
            for item in column[:DETAILED_REPLICATE_COUNT]
            if item is not None
        ]
        return sum(array.nbytes + 150 for array in [*self.columns.values(), *lists])
