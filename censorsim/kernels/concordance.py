"""Counts of concordant pairs in O(n log n), by a Fenwick tree over the predictions' ranks."""

from censorsim.kernels.jit import Array, Ints, helper, kernel


@helper
def sum_below(tree: Array, rank: int) -> float:
    """Return the total weight of the ranks below `rank`."""
    total = 0.0
    while rank > 0:
        total, rank = total + tree[rank], rank & (rank - 1)
    return total


@kernel
def count_pairs(
    order: Ints, times: Array, ranks: Ints, earlier: Array, later: Array, tree: Array, out: Array
) -> None:
    """Set `out`, as (2, replicate), to the weight of the concordant and of all comparable pairs.

    Args:
        order: The rows by ascending time. It and the next four are (replicate, row).
        times: Two rows are comparable if their times differ.
        ranks: From 0. A pair is concordant if the earlier row ranks lower, and a tie counts a half.
        earlier: Each row's weight as the earlier row of a pair.
        later: Each row's weight as the later row.
        tree: Scratch, with one more entry than there are rows.
        out: Receives the result.
    """
    for r in range(len(order)):
        for i in range(len(tree)):
            tree[i] = 0.0
        concordant = comparable = total = 0.0
        inserted = order.shape[1]  # The positions from here on are in the tree.
        for position in range(order.shape[1] - 1, -1, -1):
            row = order[r, position]
            while times[r, order[r, inserted - 1]] > times[r, row]:
                inserted -= 1
                index, weight = ranks[r, order[r, inserted]] + 1, later[r, order[r, inserted]]
                total += weight
                while index < len(tree):
                    tree[index] += weight
                    index += index & -index
            below = sum_below(tree, ranks[r, row]) + sum_below(tree, ranks[r, row] + 1)
            concordant += earlier[r, row] * (total - 0.5 * below)
            comparable += earlier[r, row] * total
        out[0, r], out[1, r] = concordant, comparable
