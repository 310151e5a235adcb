"""Simulation of replicates in fixed-size blocks that each have one random generator.

Creating a generator for each replicate would cost more than a linear fit. The block size depends
only on the design, and a block is always drawn in full, so a data set does not depend on the
process that requests it or on the other replicates in the request.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from censorsim.config.scenario import Calibration, Design, Scenario
from censorsim.data.response import Response
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.censoring import censor
from censorsim.simulation.clusters import renumber_clusters
from censorsim.simulation.entry import draw_seen_rows
from censorsim.simulation.hazard_form import build_time_function, split_hazard
from censorsim.simulation.population import (
    Array,
    SimulatedRows,
    draw_rows,
    limit_row_count,
    validate_randomness,
    validate_time_scale,
)
from censorsim.simulation.sampling import create_generator
from censorsim.simulation.trial import find_enrolled_rows, validate_enrolment

BLOCK_ROWS, GENERATED_BLOCK_ROWS = 1 << 15, 1 << 11
HAZARD_BLOCK_ROWS = 1 << 17  # It divides a block's fixed cost among more replicates.
TRAINING, TESTING = 0, 1  # Random stream identifiers.


@dataclass(frozen=True)
class Block:
    """The simulated rows of one block of replicates, and their censored response."""

    rows: SimulatedRows
    response: Response

    def take(self, index: Any) -> "Block":
        """Apply a NumPy index to every array: of the replicates, or of replicates and rows."""
        return Block(self.rows.take(index), self.response.take(index))


def group_by_row_count(design: Design, block: Block) -> Iterator[tuple[Any, Block]]:
    """Yield the index of the replicates with each number of enrolled rows, and those rows."""
    if (is_enrolled := find_enrolled_rows(design, block.response)) is None:
        yield slice(None), block
        return
    row_counts = is_enrolled.sum(axis=1)
    for row_count in np.unique(row_counts):
        replicates = np.flatnonzero(row_counts == row_count)
        rows = is_enrolled[replicates].nonzero()[1].reshape(len(replicates), row_count)
        group = block.take((replicates[:, None], rows))
        if (cluster := group.response.cluster) is not None:
            group = Block(group.rows, replace(group.response, cluster=renumber_clusters(cluster)))
        yield replicates, group


def get_block_size(design: Design) -> int:
    """Return the number of replicates in a training block."""
    if design.generate:
        return max(1, GENERATED_BLOCK_ROWS // design.n)
    max_rows = BLOCK_ROWS
    if design.hazard is not None:
        _, _, row_parameters = build_time_function(split_hazard(design)[0], False)
        if not row_parameters:  # Otherwise each row may need its own root, which is slow.
            max_rows = HAZARD_BLOCK_ROWS
    return max(1, limit_row_count(design, max_rows) // design.n)


@lru_cache(maxsize=1)
def draw_block(
    scenario: Scenario, block_index: int, supervisor: Supervisor, strict: bool = False
) -> Block:
    """Draw and censor the replicates from `block_index × block size` on, counted from 0.

    With `strict`, invalid values raise `DesignError`, and no compiled kernel is loaded.
    """
    design = scenario.design
    rng = create_generator(scenario.stream, TRAINING, block_index, compiled=not strict)
    rows = draw_seen_rows(design, rng, get_block_size(design), supervisor, strict)
    return Block(rows, censor(scenario, rows, rng, strict))


def get_test_block_size(scenario: Scenario) -> int:
    """Return the number of replicates in a test block.

    It is at most the training block size, so that a batch never holds many times its own rows.
    """
    row_count = 4 * limit_row_count(scenario.design, BLOCK_ROWS)
    return max(1, min(get_block_size(scenario.design), row_count // max(scenario.test_rows, 1)))


@lru_cache(maxsize=1)
def draw_test_block(
    scenario: Scenario, block_index: int, supervisor: Supervisor, strict: bool = False
) -> SimulatedRows:
    """Draw the uncensored, untruncated rows of one test block. `strict` is as in `draw_block`."""
    rng = create_generator(scenario.stream, TESTING, block_index, compiled=not strict)
    shape = get_test_block_size(scenario), scenario.test_rows
    return draw_rows(scenario.design.separate_clusters(), rng, shape, supervisor, strict)


def draw_validated_block(scenario: Scenario, supervisor: Supervisor) -> Block:
    """Validate the scenario's design on its first block, and return that block."""
    if scenario.design.generate:
        validate_randomness(scenario.design, supervisor)
        if scenario.design.log:
            validate_time_scale(scenario.design, supervisor)
    if scenario.test_rows:
        draw_test_block(scenario, 0, supervisor, strict=True)
    block = draw_block(scenario, 0, supervisor, strict=True)
    validate_enrolment(scenario.design, block.response)
    return block


@lru_cache(maxsize=4)
def draw_checksum_weights(shape: tuple[int, ...]) -> Array:
    """Draw the fixed weights of a checksum."""
    return create_generator(0).random(shape) - 0.5


@np.errstate(all="ignore")
def compute_checksum(block: Block) -> str:
    """Return a checksum over all rows of `block`.

    The sums are rounded to float32, so that processors whose elementary functions differ in the
    last bit give the same checksum.
    """
    arrays = [
        *block.rows.variables.values(),
        block.rows.mean,
        block.rows.y,
        *block.response.get_arrays().values(),
    ]
    weights = draw_checksum_weights(block.response.z.shape)
    sums = np.array([np.einsum("ij,ij", array, weights) for array in arrays], "<f4")
    sums[np.isnan(sums)] = 0.0  # NaN has several bit patterns.
    return hashlib.sha256(sums.tobytes()).hexdigest()[:16]


def compute_calibrated_checksum(scenario: Scenario, block: Block) -> str:
    """Return the checksum of one data set censored with a fixed dummy calibration.

    It makes a cache key depend on how a calibration is applied.
    """
    rows, scenario = block.rows.take(slice(1)), replace(scenario, calibration=Calibration(1, 2, 3))
    return compute_checksum(
        Block(rows, censor(scenario, rows, create_generator(0, compiled=False), False))
    )
