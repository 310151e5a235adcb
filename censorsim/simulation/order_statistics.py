"""Selection of a few order statistics from a large sample, which is faster than a sort."""

import numpy as np

from censorsim.simulation.population import Array


class OrderStatistics:
    """The order statistics of `values`, which has no NaN and is partitioned in place."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.pivots = {-1, values.size}  # The two ends, and each index that holds its sorted value.

    def find_adjacent_pivots(self, rank: int) -> tuple[int, int]:
        """Return the nearest pivot below `rank` and the nearest above it."""
        below = max(pivot for pivot in self.pivots if pivot < rank)
        return below, min(pivot for pivot in self.pivots if pivot > rank)

    def select(self, rank: int) -> float:
        """Return the value at index `rank` of the sorted values."""
        if rank not in self.pivots:
            below, above = self.find_adjacent_pivots(rank)
            self.values[below + 1 : above].partition(rank - below - 1)
            self.pivots.add(rank)
        return float(self.values[rank])

    def compute_gap(self, rank: int) -> float:
        """Return the distance from the value at `rank` to the nearest other value."""
        value, (below, above) = self.select(rank), self.find_adjacent_pivots(rank)
        previous_value = self.values[max(below, 0) : rank].max(initial=-np.inf)
        next_value = self.values[rank + 1 : above + 1].min(initial=np.inf)
        return float(min(value - previous_value, next_value - value))
