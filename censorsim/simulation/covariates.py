"""Covariates that are drawn jointly: resampled rows, and normal blocks with no p × p matrix."""

import math
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from censorsim.config.factor_grid import list_block_members
from censorsim.simulation.sampling import draw_shared_normal, draw_standard


def draw_row_indices(row_count: int, rng: Any, shape: tuple[int, int]) -> NDArray[Any]:
    """Draw indices below `row_count` with replacement, by inversion so that any `rng` applies."""
    return (draw_standard(rng, shape, normal=False) * row_count).astype(np.intp)


def draw_covariates(
    name: str, block: Any, rng: Any, shape: tuple[int, int], selected_names: Container[str] | None
) -> dict[str, NDArray[Any]]:
    """Draw a block of correlated standard normal covariates.

    Args:
        name: The block's name, from which the members' names are derived.
        block: The correlation structure, the number of members and the correlation.
        rng: The random generator.
        shape: (replicate, row).
        selected_names: The members to draw, or None for all. Their joint distribution is the same
            as in the full block.

    Returns:
        An array of `shape` for each drawn member, by name.
    """
    structure, count, correlation = block
    indexed_members = enumerate(list_block_members(name, int(count)))
    indices = {
        member: index
        for index, member in indexed_members
        if selected_names is None or member in selected_names
    }
    x = draw_shared_normal(rng, (len(indices), *shape))
    if structure in ("ar1", "exchangeable"):
        x = np.require(x, requirements="W")
    if structure == "ar1":
        for index, lag in enumerate(np.diff(list(indices.values())).tolist(), 1):
            x[index] *= math.sqrt(1 - correlation ** (2 * lag))
            x[index] += correlation**lag * x[index - 1]
    elif structure == "exchangeable" and indices:
        # With correlation r, the eigenvalues are 1 + (p − 1)r along the mean and 1 − r across it.
        sd_along_mean = math.sqrt(1 + (len(x) - 1) * correlation)
        sd_across_mean = math.sqrt(1 - correlation)
        common = (sd_along_mean - sd_across_mean) * x.mean(axis=0)
        x *= sd_across_mean
        x += common
    return dict(zip(indices, x, strict=True))
