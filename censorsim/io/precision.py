"""Numbers stored in single or half precision, converted to the decimals that were entered."""

import numpy as np
import pandas as pd
import pyarrow as pa


def convert_to_float64(column: pd.Series) -> pd.Series:
    """Convert float32 or float16 to float64 by the shortest decimal that identifies each value.

    A plain cast turns 0.2 into 0.20000000298, for which `dose <= 0.2` is false. A column of any
    other type is returned unchanged.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(
            list(convert_to_float64(pd.Series(column.cat.categories)))
        )
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.kind != "f" or column.dtype.itemsize >= 8:
        return column
    values = column.to_numpy(f"f{column.dtype.itemsize}", na_value=np.nan)
    # Arrow formats float32 many times faster than NumPy, but has no shortest form for float16.
    text = pa.array(values if values.itemsize == 4 else values.astype(str)).cast(pa.string())
    return pd.Series(text.cast(pa.float64()).to_numpy(), column.index, name=column.name, copy=True)
