"""Weighted least squares by repeated Cholesky QR, for a batch of data sets.

Design matrices have the shape (replicate, column, row). The basis Q = T′X is orthonormal under the
weights, where T = R⁻¹ is `r_inverse`. Weights are given per replicate, or once for all.

A pass applies Gram–Schmidt to the Gram matrix alone, and so reads the rows only twice. This loses
precision when a column is nearly collinear. Such a column is reduced only as far as is accurate,
and is completed in another pass. Most designs need one pass, and those with large offsets need two.
"""

import math

from censorsim.kernels.jit import Array, helper, kernel, routine
from censorsim.kernels.matrix_products import (
    compute_gram,
    compute_products,
    get_weight_index,
    multiply_lower,
    multiply_upper,
    subtract_combination,
)
from censorsim.kernels.simd import load_scalar

# A column is collinear if removing the earlier columns leaves less than these fractions of its
# raw norm, or of its norm after removing the first column, which is usually the intercept.
ROUNDING_TOLERANCE, COLLINEARITY_TOLERANCE = 1e-13, 1e-7
# A sum of squares is accurate if it exceeds this fraction of the terms that cancelled in it.
MIN_RETAINED_FRACTION = 0.01


@helper
def reduce_column(
    gram: Array, is_normalized: Array, transform: Array, j: int
) -> tuple[float, float]:
    """Set `transform[j]` to the combination that orthogonalises column j to the normalised ones.

    Returns the column's squared norm after removing the first column, and after removing all
    earlier columns. Each is 0 if cancellation has made it inaccurate.
    """
    for i in range(len(is_normalized)):
        transform[j, i] = i == j
    centred, remaining = 0.0, gram[j, j]
    for k in range(j):
        if not is_normalized[k]:
            continue
        projection, cancelled = 0.0, gram[j, j]
        for i in range(k + 1):
            projection += transform[k, i] * gram[j, i]
        for i in range(k + 1):
            transform[j, i] -= projection * transform[k, i]
            cancelled += transform[j, i] * transform[j, i] * gram[i, i]
        remaining -= projection * projection
        if not remaining > MIN_RETAINED_FRACTION * cancelled:
            return centred, 0.0
        if k == 0:
            centred = remaining
    return centred, remaining


@helper
def build_transform(
    gram: Array, thresholds: Array, is_normalized: Array, transform: Array
) -> tuple[int, bool]:
    """Set the lower triangular `transform` that one pass applies to the columns.

    `thresholds` holds the squared norm below which each column is collinear, and is rescaled with
    the column. Returns the number of columns before the first collinear one, and whether those are
    orthonormal after the pass.
    """
    is_orthonormal = True
    for j in range(len(is_normalized)):
        centred, remaining = reduce_column(gram, is_normalized, transform, j)
        threshold = max(
            thresholds[j], ROUNDING_TOLERANCE**2 * gram[j, j], COLLINEARITY_TOLERANCE**2 * centred
        )
        if not (remaining or gram[j, j]) > threshold:
            return j, is_orthonormal
        is_normalized[j], is_orthonormal = remaining > 0, is_orthonormal and remaining > 0
        scale = 1.0 / math.sqrt(remaining or 1.0)
        thresholds[j] = threshold * scale * scale
        for i in range(j + 1):
            transform[j, i] *= scale
    return len(is_normalized), is_orthonormal


@helper
def update_r_inverse(r_inverse: Array, transform: Array, size: int) -> None:
    """Replace T by T × transform′, in the first `size` columns."""
    for j in range(size - 1, -1, -1):
        for i in range(j + 1):
            entry = 0.0
            for k in range(i, j + 1):
                entry += load_scalar(r_inverse, (i, k)) * load_scalar(transform, (j, k))
            r_inverse[i, j] = entry


@routine
def factorize_replicate(
    x: Array, weights: Array, scratch: Array, q: Array, r_inverse: Array
) -> None:
    """Set `q` and `r_inverse`, which must start as zeros, for one replicate.

    A collinear column and all later columns become NaN. `scratch` holds three square matrices, each
    with three rows of padding.
    """
    gram = scratch[0]
    transform = scratch[1]
    thresholds = scratch[2, 0]
    is_normalized = scratch[2, 1]
    source, size, is_orthonormal = x, len(r_inverse), False
    for j in range(size):
        r_inverse[j, j], thresholds[j] = 1.0, 0.0
    while not is_orthonormal:
        compute_gram(source, size, weights, gram)
        size, is_orthonormal = build_transform(gram, thresholds, is_normalized[:size], transform)
        multiply_lower(transform, source, size, q)
        update_r_inverse(r_inverse, transform, size)
        source = q
    for j in range(size, len(r_inverse)):
        q[j] = r_inverse[: j + 1, j] = math.nan


@kernel
def factorize_qr(x: Array, weights: Array, scratch: Array, q: Array, r_inverse: Array) -> None:
    """Call `factorize_replicate` for each replicate."""
    for replicate in range(len(x)):
        factorize_replicate(
            x[replicate],
            weights[get_weight_index(replicate, weights)],
            scratch,
            q[replicate],
            r_inverse[replicate],
        )


@routine
def project_replicate(
    q: Array,
    weights: Array,
    r_inverse: Array,
    y: Array,
    as_fitted: bool,
    qty: Array,
    coef: Array,
    out: Array,
) -> None:
    """Add one replicate's least-squares coefficients to `coef`, and set `out` to the residuals.

    With `as_fitted`, `out` receives the fitted values instead. If y is fitted almost exactly, the
    residual is projected a second time. `qty` receives Q′Wy and needs three entries of padding.
    """
    source = y
    for _ in range(2):
        remaining = total = compute_products(q, weights, source, qty)
        subtract_combination(source, qty, q, out)
        source = out
        for j in range(len(q)):
            remaining -= qty[j] * qty[j]
            for i in range(j + 1):
                coef[i] += qty[j] * r_inverse[i, j]
        if remaining > MIN_RETAINED_FRACTION * total:
            break
    if as_fitted:
        for i in range(len(y)):
            out[i] = y[i] - out[i]


@kernel
def project(
    q: Array,
    weights: Array,
    r_inverse: Array,
    y: Array,
    as_fitted: bool,
    qty: Array,
    coef: Array,
    out: Array,
) -> None:
    """Call `project_replicate` for each replicate."""
    for replicate in range(len(q)):
        project_replicate(
            q[replicate],
            weights[get_weight_index(replicate, weights)],
            r_inverse[replicate],
            y[replicate],
            as_fitted,
            qty,
            coef[replicate],
            out[replicate],
        )


@kernel
def compute_cross_products(vectors: Array, weights: Array, out: Array) -> None:
    """Set out[j, k] = Σ weights·vectorⱼ·vectorₖ. `out` needs one row and column of padding."""
    for replicate in range(len(vectors)):
        compute_gram(vectors[replicate], vectors.shape[1], weights[replicate], out[replicate])
        for j in range(vectors.shape[1]):
            for k in range(j):
                out[replicate, k, j] = out[replicate, j, k]


@kernel
def multiply_triangular(
    r_inverse: Array, vectors: Array, weights: Array, out: Array, squares: Array
) -> None:
    """Set out = weights × (T × vectors) and squares = weights × Σ vectors², for each replicate."""
    for replicate in range(len(vectors)):
        multiply_upper(
            r_inverse[replicate],
            vectors[replicate],
            weights[get_weight_index(replicate, weights)],
            out[replicate],
            squares[replicate],
        )
