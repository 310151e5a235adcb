"""Trial fits before the main run, which detect a broken plug-in early."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from censorsim.config.scenario import format_scenario_label
from censorsim.errors import CensorsimError, format_count
from censorsim.execution import entry_points
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.plan import Plan
from censorsim.execution.scheduler import RangesByCell
from censorsim.execution.task import Task, TaskResult
from censorsim.storage.columns import split_column_name
from censorsim.storage.manifest import Cell
from censorsim.storage.reader import Store

PREFLIGHT_FIT_COUNT = 10
ENGINE_SECONDS, TASK_OVERHEAD = 5e-5, 0.01  # Overhead in seconds per fit, and per task.
REPRODUCIBLE_COLUMNS = ("estimate", "se", "fitted", "fit_mse")


class SuccessfulFit(NamedTuple):
    """A single-replicate task that is known to succeed."""

    task: Task
    seconds: float  # Approximate time per fit.


def find_stored_success(plan: Plan, store: Store, cells: list[Cell]) -> SuccessfulFit | None:
    """Return a stored successful fit from the first replicates of `cells`, if there is one."""
    for cell in cells:
        for span in store.get_stored_ranges(key := plan.manifest.get_key(cell))[:1]:
            columns = store.read(key, span[:1000], ["failure", "seconds"])
            failures = columns.get("failure", [None])
            for replicate in (n for n, failure in zip(span, failures, strict=False) if not failure):
                seconds = float(np.nanmean(columns.get("seconds", 1.0))) + ENGINE_SECONDS
                return SuccessfulFit(
                    plan.build_task([cell], range(replicate, replicate + 1)), seconds
                )
    return None


def is_reproduced(first: TaskResult, second: TaskResult) -> bool:
    """Return whether two results of one task agree in REPRODUCIBLE_COLUMNS, up to rounding."""
    expected, actual = first.batches[0].columns, second.batches[0].columns
    names = (name for name in expected if split_column_name(name)[0] in REPRODUCIBLE_COLUMNS)
    return all(
        name in actual
        and np.allclose(expected[name][0], actual[name][0], rtol=1e-6, atol=1e-12, equal_nan=True)
        for name in names
    )


def build_nondeterminism_error(name: str) -> CensorsimError:
    """Return the error for user code `name`, whose results are not reproducible."""
    return CensorsimError(
        f"{name} gave two different results for one data set, so its results would depend "
        "on the workers. It keeps state between calls, or draws from a separate random "
        "generator. Draw from the `rng` argument, or seed the other generator from it."
    )


def compute_first_success(plan: Plan, cells: list[Cell], workers: WorkerPool) -> SuccessfulFit:
    """Fit the first data sets of `cells`, each twice, and return the first success.

    Raises:
        CensorsimError: If all PREFLIGHT_FIT_COUNT fits fail, or two fits of one data set differ.
    """
    name = plan.estimators[cells[0].estimator].name
    cells = cells[:: math.ceil(len(cells) / PREFLIGHT_FIT_COUNT)]
    candidates = ((replicate, cell) for replicate in itertools.count(1) for cell in cells)
    failures = []
    for replicate, cell in itertools.islice(candidates, PREFLIGHT_FIT_COUNT):
        task = plan.build_task([cell], range(replicate, replicate + 1))
        first, second = workers.call(entry_points.execute_task_twice, task)
        if first.first_failure:
            failures.append(first.first_failure[1])
        elif second.first_failure or is_reproduced(first, second):
            fit_seconds = float(np.nansum(second.batches[0].columns.get("seconds", 0.0)))
            return SuccessfulFit(
                task, max(fit_seconds, second.seconds - TASK_OVERHEAD) + ENGINE_SECONDS
            )
        else:
            raise build_nondeterminism_error(name)
    replicate_count = plan.estimators[cells[0].estimator].replicates or plan.manifest.replicates
    study_count = min(len(failures), replicate_count * len(cells))
    extra_count = len(failures) - study_count
    extra = f", and on {extra_count} more beyond the study's replicates" if extra_count else ""
    raise CensorsimError(
        f"{name} failed on all of its first {format_count(study_count, 'data set')}{extra}. "
        f"On {format_scenario_label(plan.scenarios[0].factors)}, replicate 1:\n"
        f"{failures[0].traceback.rstrip() or failures[0].reason}"
    )


def run_preflight(
    plan: Plan, store: Store, missing: RangesByCell, workers: WorkerPool
) -> dict[int, SuccessfulFit]:
    """Return a successful fit for each user estimator with `missing` fits, by estimator index."""
    successes = {}
    for estimator_index in sorted(
        {cell.estimator for cell in missing if plan.estimators[cell.estimator].code}
    ):
        cells = [Cell(scenario, estimator_index) for scenario in range(len(plan.scenarios))]
        successes[estimator_index] = find_stored_success(
            plan, store, cells
        ) or compute_first_success(plan, cells, workers)
    return successes
