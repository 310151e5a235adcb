"""The values of the censoring keys `accrual`, `events` and `round_to` in one scenario."""

import math

from censorsim.config.factor_grid import DesignError
from censorsim.config.yaml_document import KeyPath
from censorsim.expressions.study_syntax import Tree

ACCRUAL, EVENTS, ROUND_TO = (("censoring", key) for key in ("accrual", "events", "round_to"))
COUNT_DECIMALS = 6  # 0.07 * 100 is 7.000000000000001, which must not be rounded up to 8.


def require_positive_constant(key_path: KeyPath, tree: Tree) -> float:
    """Return `tree` if it is a positive number, and raise `DesignError` otherwise."""
    if not isinstance(tree, float):
        raise DesignError(key_path, "may contain only numbers, `n`, numeric factors and + - * / ^.")
    if not 0 < tree < math.inf:
        raise DesignError(key_path, f"must be a finite number above zero, not {tree:g}.")
    return tree


def resolve_event_count(tree: Tree | None, row_count: int) -> int | None:
    """Return `events`, rounded up to an integer. Raise `DesignError` if it exceeds `row_count`."""
    if tree is None:
        return None
    count = require_positive_constant(EVENTS, tree)
    if count < 1:
        message = f"{count:g} is below 1. For a proportion of the rows, write `{count:g} * n`."
        raise DesignError(EVENTS, message)
    if (event_count := math.ceil(round(count, COUNT_DECIMALS))) > row_count:
        raise DesignError(EVENTS, f"{count:g} events are more than the n = {row_count} rows.")
    return event_count


def resolve_accrual(tree: Tree | None) -> Tree | None:
    """Return `accrual`. Raise `DesignError` if it is a positive constant."""
    if isinstance(tree, float) and tree > 0:
        raise DesignError(
            ACCRUAL,
            f"a constant enrols every row at time {tree:g}. For enrolment over a period of that "
            f"length, write `uniform(0, {tree:g})`.",
        )
    return tree


def resolve_rounding_unit(tree: Tree | None) -> float | None:
    """Return `round_to`. Raise `DesignError` unless it is a positive constant."""
    return None if tree is None else require_positive_constant(ROUND_TO, tree)
