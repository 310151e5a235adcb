"""Reading fits without the scores that mistake a plug-in's `x @ coef` for the mean.

The scores are always stored, and masked when read, so changing `truth` refits nothing.
"""

from collections.abc import Iterable

import numpy as np

from censorsim.components.measures import FROM_COEF, MEAN_SCORES
from censorsim.storage.columns import Columns, make_null_column, split_column_name
from censorsim.storage.manifest import Cell, Manifest
from censorsim.storage.reader import Store


def mask_mean_scores(manifest: Manifest, cell: Cell, columns: Columns) -> Columns:
    """Mask `MEAN_SCORES` in the fits without `predict`, if `coef` is not that of the mean."""
    if FROM_COEF not in columns or not manifest.is_non_mean_plugin(cell):
        return columns
    is_masked, result = columns[FROM_COEF] == 1, dict(columns)
    for name in (name for name in columns if split_column_name(name)[0] in MEAN_SCORES):
        values = columns[name]
        unmasked = values[~is_masked[: len(values)]]
        if (
            all(value is None for value in unmasked)
            if values.dtype.hasobject
            else np.isnan(unmasked).all()
        ):
            del result[name]  # The store also omits a column with no value.
        else:
            result[name] = np.where(
                is_masked[: len(values)], make_null_column(len(values), values), values
            )
    return result


def read_fits(
    manifest: Manifest, store: Store, cell: Cell, window: range, column_names: Iterable[str]
) -> Columns:
    """Read the fits of `cell` with `Store.read`, and apply `mask_mean_scores`."""
    if manifest.is_non_mean_plugin(cell):
        column_names = dict.fromkeys([*column_names, FROM_COEF])
    return mask_mean_scores(
        manifest, cell, store.read(manifest.get_key(cell), window, column_names)
    )
