"""One term's local polynomial smoother S = LΦ′W, for one data set.

`kernels/smoother_rows.py` defines the banded L and Φ. Where events are sparse, a local fit would
interpolate a row, and a censored one would have no upper bound. There the curve blends into that
of a wider bandwidth, so Φ has a group of columns for each bandwidth that is used.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from censorsim.data.arrays import Array
from censorsim.estimators.smoothers.matrices import BandedRows, Runs, join_columns
from censorsim.kernels import smoother_rows
from censorsim.kernels.smoother_rows import GAUSSIAN_WIDTH, NODE_SPACING

NODE_INDICES = np.arange(float(GAUSSIAN_WIDTH))
KERNEL_PEAK = np.sqrt(np.pi / 2) / NODE_SPACING  # The diagonal of ΦΦ′.
# In events, each counted as exp(−distance²/2). Between these counts, two bandwidths are blended.
SPARSE_COUNT, DENSE_COUNT = 1.0, 2.0
WIDENING = 3.0  # The ratio of one bandwidth to the previous one.
CHORD_LENGTH = 0.2  # Beyond the data, a local linear curve extends the chord over this much of t.


class Gaussians(NamedTuple):
    """The matrix Φ, and its points' positions in node spacings, as (replicate, row)."""

    positions: Array
    rows: BandedRows

    @classmethod
    def from_points(cls, t: Array, bandwidths: Array | float) -> "Gaussians":
        """Evaluate Φ at `t`, as (row,) in [0, 1]. Each of `bandwidths` acts as a replicate."""
        spacings = NODE_SPACING * np.reshape(bandwidths, (-1, 1))
        positions, size = t / spacings, int(1 / spacings.min()) + GAUSSIAN_WIDTH
        values = np.empty((*positions.shape, GAUSSIAN_WIDTH))
        smoother_rows.evaluate_gaussians(positions, NODE_INDICES, values)
        return cls(positions, BandedRows([Runs(positions.astype(np.int64), values)], size))

    def build_local_rows(self, masses: Array, degree: int) -> BandedRows:
        """Return L at these points. `masses` is Φ′w for the fitted rows."""
        (starts, gaussians), masses = self.rows.parts[0], np.ascontiguousarray(masses)
        values = np.empty(gaussians.shape)
        smoother_rows.compute_local_rows(
            self.positions, NODE_INDICES, gaussians, masses, degree, values
        )
        return BandedRows([Runs(starts, values)], self.rows.size)


class Level(NamedTuple):
    """The sums of one bandwidth, each as (1, node)."""

    bandwidth: float
    masses: Array  # Φ′w
    event_masses: Array  # Φ′δ

    def compute_reliability(self, gaussians: Gaussians) -> Array:
        """Return how far the fit at each point, from 0 to 1, needs no wider bandwidth."""
        counts = gaussians.rows.multiply(self.event_masses)[0] / KERNEL_PEAK
        return ((counts - SPARSE_COUNT) / (DENSE_COUNT - SPARSE_COUNT)).clip(0, 1)


def compute_kernel_diagonal(local: BandedRows, gaussians: BandedRows) -> Array:
    """Return the diagonal of LΦ′ at the fitted rows, where their runs coincide."""
    pairs = zip(local.parts, gaussians.parts, strict=True)
    return np.sum([np.einsum("brk,brk->br", a.values, b.values) for a, b in pairs], axis=0)


def scale_rows(matrix: BandedRows, factors: Array) -> BandedRows:
    """Return `matrix` with its rows multiplied by `factors`. A zero factor also clears NaN."""
    if (factors == 1).all():
        return matrix
    column = factors[:, None]
    parts = [Runs(starts, np.where(column == 0, 0, v * column)) for starts, v in matrix.parts]
    return BandedRows(parts, matrix.size)


@dataclass(frozen=True)
class LocalTerm:
    """Evaluates one term's L anywhere. The last of `levels` serves the points that remain."""

    levels: list[Level]
    degree: int

    @classmethod
    def from_rows(
        cls, t: Array, weights: Array, event: Array, bandwidth: float, degree: int
    ) -> tuple["LocalTerm", list[Gaussians]]:
        """Return the term for arrays as (row,), and each level's Φ at those rows."""
        levels, matrices, vectors = [], [], np.array([[weights, event & (weights > 0)]])
        while True:
            gaussians = Gaussians.from_points(t, bandwidth)
            level = Level(bandwidth, *gaussians.rows.project(vectors).swapaxes(0, 1))
            grid = Gaussians.from_points(np.linspace(0, 1, int(4 / bandwidth) + 2), bandwidth)
            reliability = np.concatenate([*map(level.compute_reliability, (gaussians, grid))])
            is_last = bandwidth >= 1 or reliability.min() == 1
            if is_last or reliability.any():
                levels.append(level)
                matrices.append(gaussians)
            if is_last:
                return cls(levels, degree), matrices
            bandwidth *= WIDENING

    @property
    def masses(self) -> Array:
        """Φ′w as (1, column), which L maps to the constant 1."""
        return np.hstack([level.masses for level in self.levels])

    def build_rows(self, matrices: list[Gaussians]) -> BandedRows:
        """Return L at the points of `matrices`, which has each level's Φ."""
        remaining, results = np.ones(matrices[0].positions.shape[1]), []
        for level, gaussians in zip(self.levels, matrices, strict=True):
            reliability = 1.0 if level is self.levels[-1] else level.compute_reliability(gaussians)
            rows = gaussians.build_local_rows(level.masses, self.degree)
            results.append(scale_rows(rows, remaining * reliability))
            remaining = remaining * (1 - reliability)
        return join_columns(results)

    def evaluate(self, t: Array) -> BandedRows:
        """Return L at `t`, as (1, point). A point that is NaN gives NaN."""
        inside = np.nan_to_num(t[0]).clip(0, 1)
        excess = (t[0] - inside) * self.degree / CHORD_LENGTH
        inner = inside - np.sign(np.nan_to_num(excess)) * CHORD_LENGTH
        parts: list[Runs] = []
        for points, factors in ((inside, 1 + np.abs(excess)), (inner, -np.abs(excess))):
            if not parts or factors.any():
                matrices = [Gaussians.from_points(points, level.bandwidth) for level in self.levels]
                parts += scale_rows(self.build_rows(matrices), factors).parts
        return BandedRows(parts, self.masses.shape[1])
