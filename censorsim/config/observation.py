"""The values of `censoring.visits` and `clusters.size` in one scenario."""

from typing import NamedTuple

from censorsim.config.factor_grid import DesignError
from censorsim.config.trial import COUNT_DECIMALS, require_positive_constant
from censorsim.config.yaml_document import KeyPath
from censorsim.expressions.study_syntax import Tree

ENTRY, SIDE, VISITS = ("entry",), ("censoring", "side"), ("censoring", "visits")
VISIT_COUNT, VISIT_GAP = (*VISITS, "count"), (*VISITS, "gap")
CLUSTER_SIZE, SHARED = ("clusters", "size"), ("clusters", "shared")
MAX_VISITS = 1000


class VisitSchedule(NamedTuple):
    """The visits of each row, at the cumulative sums of `visit_count` draws of `gap`."""

    visit_count: int
    gap: Tree


def require_positive_integer(key_path: KeyPath, tree: Tree) -> int:
    """Return `tree` if it is a positive integer, and raise `DesignError` otherwise."""
    value = require_positive_constant(key_path, tree)
    if value < 1 or not round(value, COUNT_DECIMALS).is_integer():
        raise DesignError(key_path, f"must be a whole number, not {value:g}.")
    return round(value)


def resolve_visits(count: Tree | None, gap: Tree | None) -> VisitSchedule | None:
    """Return the schedule of `censoring.visits`, or raise `DesignError` if `count` is invalid."""
    if count is None or gap is None:
        return None
    if (visit_count := require_positive_integer(VISIT_COUNT, count)) > MAX_VISITS:
        raise DesignError(VISIT_COUNT, f"{visit_count:,} is above the limit of {MAX_VISITS:,}.")
    return VisitSchedule(visit_count, gap)


def resolve_cluster_size(tree: Tree | None, row_count: int) -> int | None:
    """Return `clusters.size`. Raise `DesignError` unless `row_count` rows give two clusters."""
    if tree is None:
        return None
    if (size := require_positive_integer(CLUSTER_SIZE, tree)) >= row_count:
        message = f"{size:,} puts all n = {row_count:,} rows in one cluster. At least 2 are needed."
        raise DesignError(CLUSTER_SIZE, message)
    return size
