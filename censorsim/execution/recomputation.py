"""Detecting stale fits of user code by recomputing a sample of the stored fits.

File fingerprints cannot cover every dependency, such as an environment variable or a file that
compiled code reads. User code must be deterministic, so any dependency that matters shows in its
results.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from censorsim._utils.files import compute_digest
from censorsim.config.scenario import format_scenario_label
from censorsim.execution import entry_points
from censorsim.execution.backends.pool import WorkerFunction, WorkerPool
from censorsim.execution.compilation import prepare_kernels
from censorsim.execution.plan import Plan
from censorsim.execution.preflight import build_nondeterminism_error
from censorsim.execution.task import PROCESSOR, Task
from censorsim.kernels.catalog import list_kernels
from censorsim.plugins.fingerprints import Dependencies
from censorsim.storage import ranges
from censorsim.storage.columns import LIST_COLUMNS, Array, Columns, split_column_name
from censorsim.storage.fit_versions import Segment
from censorsim.storage.manifest import Cell
from censorsim.storage.reader import Store

# A window is a run of consecutive replicates that one task recomputes.
MAX_WINDOW_SIZE, WINDOW_SECONDS = 16, 0.1
WINDOW_POSITIONS = (0.0, 1.0, 0.5, 0.25, 0.75)  # Within a segment.
SINGLE_WINDOW_SECONDS = 60.0  # A first window that takes longer is the only one.
MAX_ATTEMPTS = 5  # Windows that are tried past the budget, if their fits cannot be compared.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-6, 1e-12
SPREAD_TOLERANCE, SPREAD_SAMPLE_SIZE = 1e-3, 200  # Of a column's IQR over the stored replicates.
PERTURBATION, SENSITIVITY_FACTOR = 2.0**-22, 10  # The first also survives a cast to float32.
# Other columns, such as a plug-in's `values`, may hold timings, which need not be reproducible.
DETERMINISTIC_COLUMNS = {
    *("estimate", "se", "lower", "upper", "p", "t_df"),
    *("fit_mse", "true_mse", "f_mse", "test_mse", "censored", "failure"),
}
MACHINE_DEPENDENT_FAILURE = re.compile(r"^timeout|^crashed|time limit", re.IGNORECASE)


class CodeUnit(NamedTuple):
    """An estimator or a data function, whose stored fits are reused or rejected together."""

    key: str  # In `Manifest.generations`.
    name: str
    cells: list[Cell]  # All that depend on it.
    sampled_cells: list[Cell]  # Those with stored fits that can be recomputed to check it.
    is_data_function: bool = False


class WindowFits(NamedTuple):
    """Numeric columns of a window. `failure` is 1 for a failed fit, and 0 otherwise."""

    columns: Columns
    is_comparable: Array  # False after a timeout, a crash or a transient failure.
    processors: frozenset[str]

    @classmethod
    def from_columns(cls, columns: Columns, count: int, dependencies: Dependencies) -> "WindowFits":
        """Build the window from the result `columns` of `count` replicates."""
        reasons = columns.get("failure", np.full(count, None))
        numeric = {
            name: values
            for name, values in columns.items()
            if values.dtype.kind == "f" and name not in ("seconds", *LIST_COLUMNS)
        }
        numeric["failure"] = np.array([reason is not None for reason in reasons], float)
        is_comparable = [not MACHINE_DEPENDENT_FAILURE.search(reason or "") for reason in reasons]
        processors = frozenset(name for name in dependencies if name.startswith(PROCESSOR))
        return cls(numeric, np.array(is_comparable), processors)

    @property
    def is_success(self) -> Array:
        return self.columns["failure"] == 0

    def get_column(self, name: str) -> Array:
        """Return the column `name`, or NaN for every replicate if it is absent."""
        return self.columns.get(name, np.full(len(self.is_comparable), np.nan))


def list_code_units(plan: Plan, store: Store) -> list[CodeUnit]:
    """Return the units of user code in `plan`.

    The data function comes first, since a change in it also changes the estimators' fits.
    """
    cells = plan.manifest.list_cells()

    def select_stored(estimator_indices: list[int]) -> list[Cell]:
        selected = (cell for cell in cells if cell.estimator in estimator_indices)
        return [cell for cell in selected if store.segments_by_key.get(plan.manifest.get_key(cell))]

    units = [
        CodeUnit(
            compute_digest(estimator.get_cache_key_fields()),
            estimator.name,
            [cell for cell in cells if cell.estimator == index],
            select_stored([index]),
        )
        for index, estimator in enumerate(plan.estimators)
        if estimator.target
    ]
    if not (generate := plan.scenarios[0].design.generate):
        return units
    # The cheapest built-in estimator isolates the data function. Without one, any change may be
    # the data function's.
    indices = list(range(len(plan.estimators)))
    built_in = [i for i in indices if not plan.estimators[i].target and select_stored([i])]
    if not built_in:
        name = f"{generate.target} or an estimator"
        return [CodeUnit(generate.fingerprint, name, cells, select_stored(indices), True)]
    sampled_cells = select_stored(
        [min(built_in, key=lambda index: plan.estimate_cost(Cell(0, index)))]
    )
    return [CodeUnit(generate.fingerprint, generate.target, cells, sampled_cells, True), *units]


def iterate_window_positions(
    plan: Plan, store: Store, cells: list[Cell]
) -> Iterator[tuple[Cell, Segment, float]]:
    """Yield the first and the last stored fit, then positions in each cell and segment in turn."""

    def iterate_cell(cell: Cell) -> Iterator[tuple[Cell, Segment, float]]:
        for position in WINDOW_POSITIONS:
            yield from ((cell, segment, position) for segment in segments[cell])

    stored_segments = {
        cell: store.segments_by_key.get(plan.manifest.get_key(cell), ()) for cell in cells
    }
    segments = {
        cell: sorted(stored, key=lambda segment: segment.replicates.start)
        for cell, stored in stored_segments.items()
        if stored
    }
    if cells := list(segments):
        yield cells[0], segments[cells[0]][0], 0.0
        yield cells[-1], segments[cells[-1]][-1], 1.0
    for positions in itertools.zip_longest(*map(iterate_cell, cells)):
        yield from filter(None, positions)


def select_window(replicates: range, position: float, size: int) -> range:
    """Return up to `size` consecutive `replicates`, at the relative `position` from 0 to 1."""
    offset = round(position * max(len(replicates) - size, 0))
    return replicates[offset : offset + size]


def compute_tolerances(store: Store, key: str) -> dict[str, float]:
    """Return, by column, a difference that is negligible beside the spread between replicates."""
    first = store.get_stored_ranges(key)[0].start
    columns = store.read(key, range(first, first + SPREAD_SAMPLE_SIZE), store.get_column_types(key))
    finite = {name: v[np.isfinite(v)] for name, v in columns.items() if v.dtype.kind == "f"}
    return {
        name: SPREAD_TOLERANCE * float(np.ptp(np.quantile(values, [0.25, 0.75])))
        for name, values in finite.items()
        if values.size
    }


def find_differences(
    expected: WindowFits, actual: WindowFits, rows: Array, tolerances: dict[str, float]
) -> dict[str, Array]:
    """Return, by column, the indices in the mask `rows` where the fits differ beyond rounding."""
    differences = {}
    for name in sorted(expected.columns.keys() | actual.columns.keys()):
        tolerance = ABSOLUTE_TOLERANCE + tolerances.get(name, 0.0)
        values = expected.get_column(name), actual.get_column(name)
        is_close = np.isclose(*values, RELATIVE_TOLERANCE, tolerance, equal_nan=True)
        if (indices := np.flatnonzero(rows & ~is_close)).size:
            differences[name] = indices
    return differences


def is_deterministic(column: str) -> bool:
    """Return whether `column` must be reproducible, unlike one that may hold a timing."""
    return split_column_name(column)[0] in DETERMINISTIC_COLUMNS


@dataclass
class Verifier:
    """Compares one code unit's stored fits with recomputed ones, for about `budget` seconds."""

    plan: Plan
    store: Store
    workers: WorkerPool
    unit: CodeUnit
    budget: float
    compares_failures: bool = True  # Whether a stored success that now fails is a change.
    is_portable: bool = False  # Whether to allow for another CPU even if none is recorded.
    elapsed: float = 0.0
    compared_replicates: set[tuple[Cell, int]] = field(default_factory=set)
    compared: list[bool] = field(default_factory=list)  # By window: whether any fit was comparable.
    window_sizes: dict[Cell, int] = field(default_factory=dict)
    volatile_columns: set[str] = field(default_factory=set)  # They differ between recomputations.
    has_stale_failures: bool = False  # A stored failure now succeeds.

    def run_task(
        self, task: Task, cell: Cell, function: WorkerFunction = entry_points.execute_task
    ) -> WindowFits:
        """Execute `task` with `function`, and update the elapsed time and the window size."""
        result = self.workers.call(function, task)
        batch, count = result.batches[0], len(task.replicates)
        self.elapsed += result.seconds
        size = int(WINDOW_SECONDS * count / result.seconds)
        self.window_sizes[cell] = min(max(size, 1), MAX_WINDOW_SIZE)
        fits = WindowFits.from_columns(batch.columns, count, batch.dependencies)
        fits.is_comparable[
            [number - task.replicates.start for number in batch.transient_failures]
        ] = False
        return fits

    def recompute_window(
        self, cell: Cell, replicates: range, position: float
    ) -> tuple[Task, WindowFits]:
        """Recompute the window at `position` in `replicates`, and return its task and fits.

        A cell's first window is a single fit, which is extended if it was quick.
        """
        is_first = cell not in self.window_sizes
        window = select_window(replicates, position, self.window_sizes.get(cell, 1))
        fits = self.run_task(task := self.plan.build_task([cell], window), cell)
        if is_first and self.window_sizes[cell] > 1:
            return self.recompute_window(cell, replicates, position)
        return task, fits

    def is_sample_complete(self) -> bool:
        """Return whether the budget is spent and two windows, or one slow one, are compared."""
        min_count = 1 if self.elapsed > SINGLE_WINDOW_SECONDS else 2
        has_minimum = sum(self.compared) >= min_count or len(self.compared) >= MAX_ATTEMPTS
        return has_minimum and self.elapsed > self.budget

    def find_change(self) -> str | None:
        """Describe a stored fit that the code no longer reproduces, if the sample has one."""
        cells = self.unit.sampled_cells
        checked: dict[Cell, list[range]] = {cell: [] for cell in cells}
        if cells:  # Loading kernels must not use up the budget.
            estimator, kinds = self.plan.estimators[cells[0].estimator], self.plan.response_kinds
            prepare_kernels(list_kernels([estimator], response_kinds=kinds), self.workers)
        for cell, segment, position in iterate_window_positions(self.plan, self.store, cells):
            if self.is_sample_complete():
                break
            window = select_window(segment.replicates, position, self.window_sizes.get(cell, 1))
            if not ranges.find_missing_ranges(window, checked[cell]):
                continue
            task, fits = self.recompute_window(cell, segment.replicates, position)
            checked[cell].append(task.replicates)
            if change := self.compare_window(task, cell, segment, fits):
                return change
        return None

    def compare_window(
        self, task: Task, cell: Cell, segment: Segment, fits: WindowFits
    ) -> str | None:
        """Describe how the recomputed `fits` differ from the stored ones, or return None.

        Raises:
            CensorsimError: If a second recomputation in a new process gives yet another result.
        """
        key, count = task.keys[0], len(task.replicates)
        columns = self.store.read(key, task.replicates, self.store.get_column_types(key))
        stored = WindowFits.from_columns(
            columns, count, self.store.dependencies[segment.version.dependency_digest]
        )
        rows = stored.is_comparable & fits.is_comparable & columns["stored"]
        self.compared_replicates.update((cell, task.replicates[i]) for i in np.flatnonzero(rows))
        self.has_stale_failures |= bool((rows & ~stored.is_success & fits.is_success).any())
        rows &= stored.is_success & (fits.is_success | self.compares_failures)
        self.compared.append(bool(rows.any()))
        if not self.find_changed_columns(stored, fits, rows, {}):
            return None
        tolerances = compute_tolerances(self.store, key)
        if not self.find_changed_columns(stored, fits, rows, tolerances):
            return None
        repeated = self.run_task(task, cell, entry_points.execute_task_in_new_process)
        rows &= repeated.is_comparable & (repeated.is_success == fits.is_success)
        if self.is_portable or len({stored.processors, fits.processors, repeated.processors}) > 1:
            tolerances = self.widen_tolerances(task, cell, repeated, tolerances)
        self.volatile_columns |= find_differences(fits, repeated, rows, tolerances).keys()
        if any(map(is_deterministic, self.volatile_columns)):
            raise build_nondeterminism_error(self.unit.name)
        changes = self.find_changed_columns(stored, fits, rows, tolerances)
        if not changes:
            return None
        name = min(changes, key=lambda name: (name != "failure", not is_deterministic(name)))
        index = changes[name][0]
        stored_value, new_value = (
            window_fits.get_column(name)[index] for window_fits in (stored, fits)
        )
        effect = (
            "now fails"
            if name == "failure"
            else f"had {name} = {stored_value:.8g}, now {new_value:.8g}"
        )
        label = format_scenario_label(task.scenario.factors)
        return f"replicate {task.replicates[index]} of {label} {effect}"

    def find_changed_columns(
        self, stored: WindowFits, fits: WindowFits, rows: Array, tolerances: dict[str, float]
    ) -> dict[str, Array]:
        """Return the differences between `stored` and `fits` that indicate changed code.

        A column that may be a timing must differ in most rows, since a coarse timer can give equal
        values in two recomputations by chance.
        """
        return {
            name: indices
            for name, indices in find_differences(stored, fits, rows, tolerances).items()
            if name not in self.volatile_columns
            and (is_deterministic(name) or 2 * len(indices) > rows.sum())
        }

    def widen_tolerances(
        self, task: Task, cell: Cell, fits: WindowFits, tolerances: dict[str, float]
    ) -> dict[str, float]:
        """Return `tolerances` widened for code that amplifies another CPU's rounding.

        Network training is such code. The amplification is measured by refitting with z scaled by 1
        + PERTURBATION.
        """
        perturbed = self.run_task(replace(task, perturbation=PERTURBATION), cell)
        widened = {}
        for name, values in fits.columns.items():
            with np.errstate(invalid="ignore"):
                shifts = np.abs(perturbed.get_column(name) - values)
            largest_shift = shifts[np.isfinite(shifts)].max(initial=0.0)
            widened[name] = tolerances.get(name, 0.0) + SENSITIVITY_FACTOR * largest_shift
        return widened
