"""Computation of every measure of each scenario.

Replicates are read in fixed windows and accumulated in order, so a summary does not depend on how
the fits were computed or divided among files. Small scenarios with the same layout are stacked into
one array, which changes no number.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.components.measures import MEASURES, OVERRIDABLE_MEASURES, parse_formula
from censorsim.expressions.study_syntax import Tree
from censorsim.metrics.accumulators import CellReader, MeasureAccumulator, SummaryRow, TermValues
from censorsim.metrics.formulas import FitVariables
from censorsim.metrics.paired_comparison import PairedComparison
from censorsim.metrics.statistics import MAX_ARRAY_VALUES
from censorsim.metrics.truth_error import add_truth_error, shift_truths
from censorsim.storage import ranges
from censorsim.storage.columns import Array, split_column_name
from censorsim.storage.manifest import Cell, Manifest
from censorsim.storage.reader import Store

MAX_WINDOW_SIZE = 1 << 14
MAX_STACKED_VALUES = 1 << 16  # In the (term, scenario, replicate) arrays of all estimators.
RANKED_FORMULAS = {
    name: parse_formula(measure.formula) for name, measure in MEASURES.items() if measure.is_ranked
}


@dataclass
class Summary:
    """The measures, failures and warnings of one or more scenarios."""

    rows: list[SummaryRow] = field(default_factory=list)
    failures: dict[Cell, Counter[str]] = field(default_factory=dict)
    warnings: dict[Cell, Counter[str]] = field(default_factory=dict)
    # By (scenario, term, measure): [a, b] is whether a paired test finds estimator a better than b.
    is_better: dict[tuple[int, str, str], Array] = field(default_factory=dict)
    # By (cell, term, printed measure): the formula's first window, which shows its distribution.
    samples: dict[tuple[Cell, str, str], Array] = field(default_factory=dict)
    # The cells with a fit whose scores of the mean were masked.
    masked_cells: set[Cell] = field(default_factory=set)

    def merge(self, other: "Summary") -> None:
        """Add the summary of other scenarios in place."""
        self.rows += other.rows
        self.failures |= other.failures
        self.warnings |= other.warnings
        self.is_better |= other.is_better
        self.samples |= other.samples
        self.masked_cells |= other.masked_cells

    def add_cell(self, reader: CellReader, rows: list[SummaryRow]) -> None:
        """Add a completed cell's `rows`, failures and warnings."""
        self.rows += rows
        self.failures[reader.cell], self.warnings[reader.cell] = reader.failures, reader.warnings
        if reader.has_masked_scores:
            self.masked_cells.add(reader.cell)


SummariesByScenario = dict[int, tuple[list[int], Summary]]  # With the replicate counts used.


def compute_window_size(term_count: int) -> int:
    """Return the replicates per window that keep a (term, replicate) array within the limit."""
    return min(MAX_WINDOW_SIZE, MAX_ARRAY_VALUES // max(term_count, 1))


def group_by_term(
    compared: dict[int, dict[Tree, TermValues]],
) -> dict[tuple[str, Tree], dict[int, Array]]:
    """Regroup values by estimator and formula into values by (term, formula) and estimator."""
    groups: dict[tuple[str, Tree], dict[int, Array]] = {}
    for estimator, results in compared.items():
        for tree, result in results.items():
            for term, values in zip(*result, strict=True):
                groups.setdefault((term, tree), {})[estimator] = values
    return groups


def mask_other_scales(
    manifest: Manifest, reference: dict[Tree, TermValues], estimator: int
) -> dict[Tree, TermValues]:
    """Return the reference's values, with NaN for terms that `estimator` has on another scale."""
    masked = {}
    for tree, (terms, values) in reference.items():
        is_comparable = np.array(
            [
                manifest.get_scale(estimator, t, tree)
                == manifest.get_scale(manifest.reference, t, tree)
                for t in terms
            ]
        )
        masked[tree] = TermValues(terms, np.where(is_comparable[:, None, None], values, np.nan))
    return masked


def add_samples(
    summaries: list[Summary], accumulator: MeasureAccumulator, fits: FitVariables
) -> None:
    """Add the per-replicate values of each scenario's printed measures to its `samples`."""
    for index, reader in enumerate(accumulator.readers):
        printed = accumulator.manifest.printed
        names = {row.measure for row in printed if row.factors == reader.scenario.factors}
        for name in names & accumulator.trees.keys():
            result = accumulator.evaluate_formula(fits, accumulator.trees[name])
            for term, values in zip(*result or (), strict=True):
                summaries[index].samples[reader.cell, term, name] = values[index]


def count_values(readers: list[CellReader]) -> int:
    """Return an upper bound on the (term, replicate) pairs in the cells of one scenario."""
    term_count = max(1, *(len(reader.terms) for reader in readers))
    return term_count * sum(ranges.count_replicates(reader.windows) for reader in readers)


def summarise_stack(manifest: Manifest, stack: list[list[CellReader]]) -> dict[int, Summary]:
    """Summarise the scenarios of `stack`, which has a reader by scenario and estimator."""
    accumulators = [MeasureAccumulator(list(readers)) for readers in zip(*stack, strict=True)]
    scenarios, summaries = [row[0].cell.scenario for row in stack], [Summary() for _ in stack]
    windows = max((reader.windows for reader in stack[0]), key=lambda spans: spans[-1].stop)
    can_cache = len(windows) == 1 or count_values(stack[0]) <= MAX_ARRAY_VALUES // 2
    reference = accumulators[manifest.reference]
    reference_first = sorted(accumulators, key=lambda accumulator: accumulator is not reference)
    comparisons: dict[tuple[str, Tree], PairedComparison] = defaultdict(
        lambda: PairedComparison(len(stack), len(accumulators))
    )
    for index, window in enumerate(windows):
        compared: dict[int, dict[Tree, TermValues]] = {}
        for accumulator in reference_first:
            if index >= len(accumulator.windows):
                continue
            fits = accumulator.read_window(index)
            baseline = None if accumulator is reference else compared.get(manifest.reference, {})
            if baseline and manifest.has_hazard_ratios:
                baseline = mask_other_scales(manifest, baseline, accumulator.estimator)
            compared[accumulator.estimator] = accumulator.add_window(fits, baseline)
            if index == 0:
                add_samples(summaries, accumulator, fits)
            if can_cache:
                accumulator.cache_window(fits)
        for key, values in group_by_term(compared).items():
            if key[1] in RANKED_FORMULAS.values():
                comparisons[key].add(values, len(window))
    for (term, tree), comparison in comparisons.items():
        names = [name for name, formula in RANKED_FORMULAS.items() if formula == tree]
        scales = np.array([manifest.get_scale(i, term, tree) for i in range(len(accumulators))])
        matrices = comparison.test_pairs() & (scales[:, None] == scales)
        for scenario, summary, is_better in zip(scenarios, summaries, matrices, strict=True):
            for name in names:
                is_reversed = MEASURES[name].higher_is_better
                summary.is_better[scenario, term, name] = is_better.T if is_reversed else is_better
    for accumulator in accumulators:
        cells = zip(summaries, accumulator.readers, accumulator.build_rows(), strict=True)
        for summary, reader, rows in cells:
            summary.add_cell(reader, rows)
    return dict(zip(scenarios, summaries, strict=True))


def iter_stacks(
    manifest: Manifest, store: Store, counts_by_scenario: Mapping[int, list[int]]
) -> Iterator[list[list[CellReader]]]:
    """Yield the readers of scenarios to summarise together. A large scenario is yielded alone."""
    stacks: dict[Hashable, list[list[CellReader]]] = defaultdict(list)
    stacked_count = 0
    for scenario, counts in counts_by_scenario.items():
        cells = [Cell(scenario, estimator) for estimator in range(len(counts))]
        size = compute_window_size(max(len(manifest.get_reported_terms(cell)) for cell in cells))
        windows = [ranges.split_range(ranges.make_replicate_range(n), size) for n in counts]
        readers = [CellReader(manifest, store, cell, windows[cell.estimator]) for cell in cells]
        if max(counts) > size or (value_count := count_values(readers)) > MAX_STACKED_VALUES:
            yield [readers]
            continue
        if (stacked_count := stacked_count + value_count) > MAX_STACKED_VALUES:
            yield from stacks.values()
            stacks, stacked_count = defaultdict(list), value_count
        stacks[tuple(reader.read_layout() for reader in readers)].append(readers)
    yield from stacks.values()


def has_stored_value(store: Store, key: str, name: str) -> bool:
    """Return whether a fit of `key` has the value `name`. Its files may hold other keys too."""
    columns = [c for c in store.get_column_types(key) if split_column_name(c)[0] == name]
    spans = store.get_stored_ranges(key) if columns else []
    windows = (store.read(key, span, columns) for span in spans)
    return any(not np.isnan(fits[c]).all() for fits in windows for c in columns if c in fits)


def apply_measure_overrides(manifest: Manifest, store: Store) -> Manifest:
    """Return `manifest` with a custom measure for each plug-in value in `OVERRIDABLE_MEASURES`."""
    if not any(estimator.is_plugin for estimator in manifest.estimators):
        return manifest
    stored_names = {split_column_name(c)[0] for c in set().union(*store.columns.values())}
    overrides = {
        name: name
        for name in stored_names.intersection(OVERRIDABLE_MEASURES)
        if any(has_stored_value(store, key, name) for key in manifest.get_keys())
    }
    return replace(manifest, measures=overrides | manifest.measures) if overrides else manifest


@ONE_BLAS_THREAD
@np.errstate(all="ignore")
def summarise_scenarios(
    manifest: Manifest, store: Store, counts_by_scenario: Mapping[int, list[int]]
) -> SummariesByScenario:
    """Summarise the scenarios whose replicate counts, by estimator, are in `counts_by_scenario`."""

    def summarise(manifest: Manifest, counts: Mapping[int, list[int]]) -> dict[int, Summary]:
        stacks = iter_stacks(manifest, store, counts)
        return dict(item for stack in stacks for item in summarise_stack(manifest, stack).items())

    manifest = apply_measure_overrides(manifest, store)
    summaries = summarise(manifest, counts_by_scenario)
    if inexact := {
        scenario: counts
        for scenario, counts in counts_by_scenario.items()
        if manifest.scenarios[scenario].simulated_truths
    }:
        shifted = [summarise(shift_truths(manifest, inexact, sign), inexact) for sign in (-1, 1)]
        for scenario in inexact:
            shifted_rows = [by_scenario[scenario].rows for by_scenario in shifted]
            summaries[scenario].rows = add_truth_error(summaries[scenario].rows, shifted_rows)
    return {index: (counts_by_scenario[index], summary) for index, summary in summaries.items()}


def summarise_failures(
    manifest: Manifest, store: Store, scenario: int, counts: list[int]
) -> Summary:
    """Count a scenario's failures only. All scalar columns are read, to detect corrupt files."""
    summary = Summary()
    for estimator, count in enumerate(counts):
        key = manifest.get_key(cell := Cell(scenario, estimator))
        summary.failures[cell], column_names = Counter(), store.get_column_types(key)
        window_size = compute_window_size(len(manifest.get_reported_terms(cell)))
        for window in ranges.split_range(ranges.make_replicate_range(count), window_size):
            reasons = store.read(key, window, column_names).get("failure", ())
            summary.failures[cell].update(filter(None, reasons))
    return summary


def summarise_in_worker(
    job: tuple[Manifest, Path, dict[int, list[int]]], _: object
) -> SummariesByScenario:
    """Call `summarise_scenarios` on `job`, which has the results directory in place of a store."""
    manifest, directory, counts_by_scenario = job
    return summarise_scenarios(manifest, Store(directory, manifest), counts_by_scenario)
