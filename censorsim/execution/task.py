"""The messages between the main process and its workers. This module loads no compiled code."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from censorsim.components.estimator import Estimator
from censorsim.config.scenario import Scenario
from censorsim.errors import Failure
from censorsim.simulation import blocks
from censorsim.storage.columns import DETAILED_REPLICATE_COUNT, Batch

PROCESSOR = "processor"  # Prefix of the entry in `Batch.dependencies` that names the CPU model.


class TaskOutputFile(NamedTuple):
    """The file in which a worker stores a task's fits, if their size reaches `min_bytes`."""

    path: Path
    attempt: int
    min_bytes: int


@dataclass(frozen=True)
class Task:
    """A range of replicates to simulate and fit, with one fit key for each estimator."""

    scenario: Scenario
    estimators: tuple[Estimator, ...]
    keys: tuple[str, ...]
    replicates: range
    output_file: TaskOutputFile | None = None
    perturbation: float = 0.0  # z is scaled by 1 + this, to measure a fit's sensitivity.


@dataclass(frozen=True)
class TaskResult:
    """The fits that a task produced, and its wall-clock time."""

    batches: list[Batch]  # One for each estimator.
    seconds: float
    first_failure: tuple[int, Failure] | None  # The replicate number and its failure.
    byte_count: int  # Size of the fits.
    is_stored: bool = False  # If the worker stored the fits, the batches have no columns.


def runs_user_code(scenario: Scenario, estimator: Estimator) -> bool:
    """Return whether fitting `estimator` in `scenario` calls a data function or a plug-in."""
    return bool(scenario.design.generate or estimator.target)


def find_block_end(scenario: Scenario, start: int) -> int:
    """Return the exclusive end of the replicates that can be drawn together with `start`."""
    sizes = (blocks.get_block_size(scenario.design), blocks.get_test_block_size(scenario))
    end = min((start - 1) // size * size + size + 1 for size in sizes)
    # Detailed replicates need extra predictions, whose failure must not affect other replicates.
    return min(end, DETAILED_REPLICATE_COUNT + 1) if start <= DETAILED_REPLICATE_COUNT else end
