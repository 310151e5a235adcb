"""Batches of banded design matrices."""

import itertools
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array, take_replicates
from censorsim.kernels import banded_rows


class Runs(NamedTuple):
    """One short run of entries in each row of a matrix."""

    starts: Array  # (replicate, row): the first column of each run
    values: Array  # (replicate, row, width)


class BandedRows(NamedTuple):
    """A matrix B for each replicate, which is the sum of a few `Runs`."""

    parts: list[Runs]
    size: int  # The number of columns.

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of replicates and of rows."""
        return self.parts[0].starts.shape

    def take(self, indices: Array) -> "BandedRows":
        """Return the replicates at the ascending `indices`."""
        parts = [Runs(*(take_replicates(array, indices) for array in part)) for part in self.parts]
        return BandedRows(parts, self.size)

    def project(self, vectors: Array) -> Array:
        """Return B′v for each v in `vectors`, which is (replicate, vector, row)."""
        result = np.zeros((*vectors.shape[:2], self.size))
        for part in self.parts:
            banded_rows.add_projections(*part, np.ascontiguousarray(vectors), result)
        return result

    def combine(self, coef: Array, out: Array | None = None) -> Array:
        """Return `out`, or zero, plus Bθ for each θ in `coef`, (replicate, vector, column)."""
        out = np.zeros((*coef.shape[:2], self.shape[1])) if out is None else out
        for part in self.parts:
            banded_rows.add_combinations(*part, np.ascontiguousarray(coef), out)
        return out

    def multiply(self, coef: Array) -> Array:
        """Return Bθ as (replicate, row), for θ as (replicate, column)."""
        return self.combine(coef[:, None])[:, 0]

    def compute_cross_products(self, right: "BandedRows", weights: Array) -> Array:
        """Return B′WR, for `weights` as (replicate, row)."""
        result = np.zeros((self.shape[0], self.size, right.size))
        for part, right_part in itertools.product(self.parts, right.parts):
            banded_rows.add_cross_products(*part, *right_part, weights, result)
        return result

    def add_upper_gram(self, weights: Array, out: Array) -> None:
        """Add the upper triangle of B′WB to `out`, if each part's columns precede the next's."""
        for part, right_part in itertools.combinations_with_replacement(self.parts, 2):
            banded_rows.add_cross_products(*part, *right_part, weights, out)

    def compute_forms(self, matrix: Array, right: "BandedRows") -> Array:
        """Return the diagonal of B·matrix·R′, as (replicate, row)."""
        result, matrix = np.zeros(self.shape), np.ascontiguousarray(matrix)
        for part, right_part in itertools.product(self.parts, right.parts):
            banded_rows.add_bilinear_forms(*part, *right_part, matrix, result)
        return result

    def compute_column_means(self) -> Array:
        """Return the mean of the rows, as (replicate, column)."""
        count, row_count = self.shape
        return self.project(np.full((count, 1, row_count), 1 / row_count))[:, 0]


def join_columns(matrices: list[BandedRows]) -> BandedRows:
    """Return the matrices side by side."""
    parts, size = [], 0
    for matrix in matrices:
        parts += [Runs(starts + size, values) for starts, values in matrix.parts]
        size += matrix.size
    return BandedRows(parts, size)
