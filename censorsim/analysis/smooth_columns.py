"""The smooth columns of a real data set, as the variables `t` of a sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from censorsim import limits
from censorsim.data.arrays import Array, add_term_axis, drop_term_axis
from censorsim.errors import InputError, format_count


def stack_smooth_columns(columns: Sequence[Any]) -> Array | None:
    """Copy `columns` into the `t` of one replicate, which is None if there are none."""
    return drop_term_axis(np.array([columns], float)) if columns else None


def check_distinct_values(t: Array | None, names: Sequence[str]) -> None:
    """Raise `InputError` if a variable of `t` has too few distinct values to be smoothed."""
    for name, values in zip(names, () if t is None else add_term_axis(t)[0], strict=True):
        if (count := len(np.unique(values))) < limits.MIN_DISTINCT_SMOOTH_VALUES:
            raise InputError(
                f"'{name}' has {format_count(count, 'distinct value')}, and a smooth effect needs "
                f"at least {limits.MIN_DISTINCT_SMOOTH_VALUES}. Fit it as a linear term."
            )


def get_sample_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return the `Sample.smooth_names` of these columns. A plug-in knows a single one as `t`."""
    return ("t",) if len(names) == 1 else tuple(names)
