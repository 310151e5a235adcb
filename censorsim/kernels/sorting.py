"""Re-sorting of values that have changed, starting from their previous order.

Every algorithm here is stable, so the choice among them changes no result.
"""

import numpy as np

from censorsim.kernels.jit import Array, Unsigned, allocating, helper, routine

ONE = np.uintp(1)


@allocating
def merge_sort(values: Array, rows: Unsigned) -> None:
    """Sort `values` and `rows` by value, with a bottom-up merge sort that buffers the left run."""
    row_count, width = len(values), 1
    left_values, left_rows = np.empty(row_count), np.empty(row_count, np.uintp)
    while width < row_count:
        for start in range(0, row_count - width, 2 * width):
            for k in range(width):
                left_values[k], left_rows[k] = values[start + k], rows[start + k]
            left, right, stop = 0, start + width, min(start + 2 * width, row_count)
            while left < width:
                index = left + right - width
                if right < stop and values[right] < left_values[left]:
                    values[index], rows[index], right = values[right], rows[right], right + 1
                else:
                    values[index], rows[index], left = left_values[left], left_rows[left], left + 1
        width *= 2


@helper
def try_insertion_sort(values: Array, rows: Unsigned) -> bool:
    """Sort `values` and `rows` by value, or return False once the moves exceed 64 per value."""
    move_count = 0
    for rank in range(1, len(values)):
        value = values[rank]
        if value < values[rank - 1]:
            row, index = rows[rank], np.uintp(rank)
            while index and value < values[index - ONE]:
                values[index], rows[index] = values[index - ONE], rows[index - ONE]
                index -= ONE
            values[index], rows[index] = value, row
            move_count += rank - int(np.intp(index))
            if move_count > 64 * rank:
                return False
    return True


@allocating
def group_by_bin(by_row: Array, values: Array, rows: Unsigned) -> None:
    """Approximately sort `values` and `rows` by a branch-free counting sort into fine bins."""
    row_count, bin_count = len(values), 4 * len(values)
    low = high = values[0]
    for rank in range(row_count):
        value = values[rank]
        low, high = value if value < low else low, value if value > high else high
    buffer = np.zeros(2 * row_count + bin_count + 1, np.uint32)
    previous_rows = buffer[:row_count]
    bin_indices = buffer[row_count : 2 * row_count]
    starts = buffer[2 * row_count :]
    bins_per_unit = (bin_count - 1) / (high - low)
    for rank in range(row_count):
        position = (values[rank] - low) * bins_per_unit
        bin_indices[rank] = np.int32(position if (position > 0.0) & (position < bin_count) else 0.0)
    for rank in range(row_count):
        previous_rows[rank] = rows[rank]
    for rank in range(row_count):
        starts[bin_indices[rank] + ONE] += ONE
    cumulative_count = np.uintp(0)
    for k in range(bin_count):
        cumulative_count += starts[k]
        starts[k] = cumulative_count
    for rank in range(row_count):
        # All loads come first, since the compiler would repeat them after each store.
        bin_index, row = bin_indices[rank], previous_rows[rank]
        index, value = starts[bin_index], by_row[row]
        starts[bin_index], values[index], rows[index] = index + ONE, value, row


@routine
def update_sort_order(by_row: Array, ascending: Array, order: Unsigned) -> None:
    """Update `order` so that it sorts `by_row`, and set `ascending`, in O(n log n) at worst."""
    for rank in range(len(order)):
        ascending[rank] = by_row[order[rank]]
    descent_count = 0
    for rank in range(len(order) - 1):
        descent_count += ascending[rank + 1] < ascending[rank]
    if 5 * descent_count > len(order):
        group_by_bin(by_row, ascending, order)
    if descent_count and not try_insertion_sort(ascending, order):
        merge_sort(ascending, order)


@helper
def has_ties(ascending: Array, tolerance: float) -> bool:
    """Return whether any adjacent values differ by at most `tolerance`."""
    tie_count = 0
    for rank in range(len(ascending) - 1):
        tie_count += ascending[rank + 1] - ascending[rank] <= tolerance
    return tie_count > 0


@routine
def join_ties(by_row: Array, ascending: Array, order: Unsigned, tolerance: float) -> None:
    """Make values within `tolerance` equal, so that rounding does not decide their order."""
    for rank in range(1, len(order)):
        if ascending[rank] - ascending[rank - 1] <= tolerance:
            ascending[rank] = by_row[order[rank]] = ascending[rank - 1]
