"""Accumulation of the measures of one estimator in similar scenarios, one window at a time."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from censorsim.components.measures import (
    FROM_COEF,
    MEASURES,
    NOT_AVERAGED,
    TIMING,
    TUNING,
    parse_formula,
)
from censorsim.expressions.study_syntax import Tree, find_variables
from censorsim.metrics.formulas import FitVariables, bind_scenario, stack_numeric_columns
from censorsim.metrics.mean_scores import read_fits
from censorsim.metrics.moments import Moments
from censorsim.metrics.statistics import ALL_TERMS, MeasureSeries
from censorsim.storage.columns import Array, Columns, split_column_name
from censorsim.storage.manifest import Cell, Manifest
from censorsim.storage.reader import Store

INTERVAL_VARIABLES = ("estimate", "se", "lower", "upper", "t_df")
SECOND_PASS_VARIABLES = set(INTERVAL_VARIABLES).union(
    *(
        find_variables(parse_formula(measure.formula))
        for measure in MEASURES.values()
        if measure.is_median
    )
)
MAX_DISTINCT_WARNINGS = 10_000  # Warnings that contain numbers may all be distinct.


class SummaryRow(NamedTuple):
    """One measure of one term in one cell. The term is "" for a measure of the whole fit."""

    cell: Cell
    term: str
    measure: str
    value: float
    mcse: float
    replicates: int  # The number of fits that the value uses.
    failed: int


class TermValues(NamedTuple):
    """A formula's values in one window. The term is "" for a value of the whole fit."""

    terms: tuple[str, ...]
    values: Array  # (term, scenario, replicate)

    def align_to(self, other: "TermValues") -> Array:
        """Return the values for the terms and replicates of `other`, with NaN where missing."""
        if self.terms == other.terms and self.values.shape == other.values.shape:
            return self.values
        aligned = np.full(other.values.shape, np.nan)
        term_indices = {term: index for index, term in enumerate(self.terms)}
        for row, term in zip(aligned, other.terms, strict=True):
            if term in term_indices:
                row[:, : self.values.shape[2]] = self.values[term_indices[term], :, : row.shape[1]]
        return aligned


def flatten_series(values: Array) -> Array:
    """Reshape values to (series, replicate), with the series ordered by term and then scenario."""
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


def stack_cells(parts: list[dict[str, Array]]) -> dict[str, Array]:
    """Stack the numbers of several cells on a new scenario axis, before the replicate axis."""
    if len(parts) == 1:  # Avoids a copy.
        return {name: values[..., None, :] for name, values in parts[0].items()}
    return {name: np.stack([part[name] for part in parts], axis=-2) for name in parts[0]}


class CellReader:
    """Reads the fits of `cell` in `windows` of replicates, and counts failures and warnings."""

    def __init__(self, manifest: Manifest, store: Store, cell: Cell, windows: list[range]) -> None:
        self.manifest, self.store, self.cell, self.windows = manifest, store, cell, windows
        self.scenario = manifest.scenarios[cell.scenario]
        self.terms, self.truth = manifest.get_reported_terms(cell), manifest.get_truth(cell)
        self.columns = [
            column
            for column in store.get_column_types(manifest.get_key(cell))
            if column != TIMING or manifest.shows_timing
        ]
        self.has_masked_scores = False
        self.failures: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        self.prefetched: dict[int, dict[str, Array]] = {}  # By window index.

    @cached_property
    def stored_names(self) -> set[str]:
        """The names of the stored values, without their terms."""
        return {split_column_name(column)[0] for column in self.columns}

    @cached_property
    def custom_trees(self) -> dict[str, Tree]:
        """The formula of each custom measure, with this scenario's factors."""
        return {
            name: bind_scenario(parse_formula(formula), self.scenario.factors, self.stored_names)
            for name, formula in self.manifest.measures.items()
        }

    def read_columns(self, window: range, column_names: list[str]) -> Columns:
        """Read the named columns of `window`."""
        return read_fits(self.manifest, self.store, self.cell, window, column_names)

    def read_window(self, index: int) -> dict[str, Array]:
        """Return the numbers of window `index` by name. Call it once for each window."""
        if index in self.prefetched:
            return self.prefetched.pop(index)
        columns = self.read_columns(self.windows[index], self.columns)
        if FROM_COEF in columns and self.manifest.is_non_mean_plugin(self.cell):
            self.has_masked_scores = True
        for name, counter in (("failure", self.failures), ("warning", self.warnings)):
            if name in columns:
                counter.update(filter(None, columns[name]))
        if len(self.warnings) > MAX_DISTINCT_WARNINGS:
            self.warnings = Counter(dict(self.warnings.most_common(MAX_DISTINCT_WARNINGS // 2)))
        return stack_numeric_columns(columns, self.terms)

    def read_layout(self) -> Hashable:
        """Return a key that is equal for single-window cells that can share an accumulator."""
        self.prefetched[0] = stored = self.read_window(0)
        shapes = frozenset((name, values.shape) for name, values in stored.items())
        terms = self.terms, tuple(self.scenario.columns)
        return shapes, terms, frozenset(self.columns), tuple(self.custom_trees.values())


class MeasureAccumulator:
    """Accumulates the moments of every measure, for one cell or for cells with the same layout.

    Measures with the same formula use the same moments.
    """

    def __init__(self, readers: list[CellReader]) -> None:
        self.readers, first = readers, readers[0]
        self.manifest = manifest = first.manifest
        self.estimator, self.terms, self.windows = first.cell.estimator, first.terms, first.windows
        truths = [reader.truth.get(term, np.nan) for term in self.terms for reader in readers]
        self.truth = np.reshape(truths, (len(self.terms), len(readers)))
        slopes = set(first.scenario.columns) - {"intercept"}
        self.is_slope = np.array([term in slopes for term in self.terms], bool)
        tuning_names = () if manifest.estimators[self.estimator].is_plugin else TUNING
        excluded = {*NOT_AVERAGED, *tuning_names, "failure", "warning", FROM_COEF}
        names = [*MEASURES, *manifest.measures, *sorted(first.stored_names - excluded)]
        self.measures = {
            name: MEASURES[name] if manifest.is_built_in(name) else manifest.get_measure(name)
            for name in names
        }
        if TIMING not in manifest.get_requested_measures():
            del self.measures[TIMING]
        self.trees = {
            name: parse_formula(measure.formula) for name, measure in self.measures.items()
        } | first.custom_trees
        self.moments: dict[tuple[Tree, bool], Moments] = {}  # By (formula, is paired).
        self.terms_by_tree: dict[Tree, tuple[str, ...]] = {}
        self.cached_windows: list[FitVariables] = []  # All windows, or none if they are too large.

    def build_variables(self, stored: dict[str, Array], terms: slice = ALL_TERMS) -> FitVariables:
        """Combine the `stored` values of some `terms` with their truth and the confidence level."""
        confidence = self.manifest.confidence
        return FitVariables(stored, self.truth[terms], self.is_slope[terms], confidence)

    def read_window(self, index: int) -> FitVariables:
        """Read window `index` of every cell."""
        return self.build_variables(stack_cells([r.read_window(index) for r in self.readers]))

    def evaluate_formula(self, fits: FitVariables, tree: Tree) -> TermValues | None:
        """Return the values of a formula by term, or None if it does not apply to `fits`."""
        if (values := fits.evaluate(tree)) is None:
            return None
        if values.ndim == 3:
            return TermValues(self.terms, values)
        return TermValues(("",), values[None])

    def add_moments(self, tree: Tree, is_paired: bool, moments: Moments) -> None:
        """Merge one window's `moments` into the totals of a formula."""
        key = tree, is_paired
        self.moments[key] = self.moments[key] + moments if key in self.moments else moments

    def add_window(
        self, fits: FitVariables, reference: dict[Tree, TermValues] | None
    ) -> dict[Tree, TermValues]:
        """Accumulate one window of fits.

        Args:
            fits: The result of `read_window`.
            reference: What this method returned for the reference estimator in the same window, or
                None if this is the reference estimator.

        Returns:
            The values of the formulas on which estimators are compared.
        """
        compared = {}
        measures = [(self.trees[name], measure) for name, measure in self.measures.items()]
        kurtosis_trees = {tree for tree, measure in measures if measure.needs_kurtosis}
        paired_trees = {tree for tree, measure in measures if measure.paired}
        ranked_trees = {tree for tree, measure in measures if measure.is_ranked}
        for tree in dict.fromkeys(self.trees.values()):
            if (result := self.evaluate_formula(fits, tree)) is None:
                continue
            self.terms_by_tree[tree] = result.terms
            values = flatten_series(result.values)
            moments = Moments.from_values(values, tree in kurtosis_trees)
            self.add_moments(tree, False, moments)
            if tree in paired_trees or tree in ranked_trees:
                compared[tree] = result
            baseline = result if reference is None else reference.get(tree)
            if tree in paired_trees and baseline:
                aligned = values if reference is None else flatten_series(baseline.align_to(result))
                self.add_moments(tree, True, moments.compute_paired(values, aligned))
        return compared

    def cache_window(self, fits: FitVariables) -> None:
        """Reduce `fits` in place to the variables that a second pass needs, and cache it."""
        fits.stored = {
            name: values for name, values in fits.stored.items() if name in SECOND_PASS_VARIABLES
        }
        self.cached_windows.append(fits)

    def iter_window_values(self, trees: list[Tree], terms: slice) -> Iterator[list[Array]]:
        """Make a second pass: yield the values of `trees` for `terms` in each window with all.

        Several cells are accumulated together only if they are small enough to need no slicing.
        """
        is_cached = bool(self.cached_windows)
        for fits in self.iter_cached(terms) if is_cached else self.iter_stored(trees, terms):
            results = [fits.evaluate(tree) for tree in trees]
            arrays = [flatten_series(values) for values in results if values is not None]
            if len(arrays) == len(trees):
                yield arrays

    def iter_cached(self, terms: slice) -> Iterator[FitVariables]:
        """Yield the cached windows, restricted to `terms`."""
        for fits in self.cached_windows:
            stored = {
                name: values[terms] if values.ndim == 3 else values
                for name, values in fits.stored.items()
            }
            yield fits if terms == ALL_TERMS else self.build_variables(stored, terms)

    def iter_stored(self, trees: list[Tree], terms: slice) -> Iterator[FitVariables]:
        """Read each window again, with only the columns that `trees` need for `terms`."""
        variables, term_names = set().union(*map(find_variables, trees)), self.terms[terms]
        variables |= set(INTERVAL_VARIABLES if "lower" in variables else ())
        required = {(name, term) for name in variables for term in ("", *term_names)}
        names = [name for name in self.readers[0].columns if split_column_name(name) in required]
        for window in self.windows:
            parts = (reader.read_columns(window, names) for reader in self.readers)
            stored = stack_cells([stack_numeric_columns(part, term_names) for part in parts])
            yield self.build_variables(stored, terms)

    def is_always_listed(self, name: str) -> bool:
        """Return whether the measure `name` has a row even if no fit succeeded."""
        estimator, measure = self.manifest.estimators[self.estimator], self.measures[name]
        if estimator.is_test:
            return name == "power"
        return measure.always_listed and (estimator.is_regression or not measure.prediction)

    def add_empty_moments(self) -> None:
        """Register the measures that are listed even if no fit succeeded."""
        fits = self.build_variables(
            dict.fromkeys(("estimate", "p"), np.empty((*self.truth.shape, 0)))
        )
        whole_fit = TermValues(("",), np.empty((1, len(self.readers), 0)))
        for name in self.measures:
            if self.is_always_listed(name):
                tree = self.trees[name]
                self.terms_by_tree[tree], values = self.evaluate_formula(fits, tree) or whole_fit
                moments = Moments.from_values(flatten_series(values), higher=True)
                self.add_moments(tree, False, moments)

    def build_rows(self) -> list[list[SummaryRow]]:
        """Return each cell's rows, ordered by term, for the measures and terms that apply."""
        if has_no_fit := not self.terms_by_tree.keys() & {
            "fit_mse",
            "true_mse",
            "f_mse",
            "estimate",
            "power",
        }:
            self.add_empty_moments()
        truth, estimates = self.truth.ravel(), self.moments.get(("estimate", False))
        # By term: each measure, with its (value, MCSE, count) in each cell.
        results: dict[str, list[tuple[str, Any]]] = {term: [] for term in ("", *self.terms)}
        for name, measure in self.measures.items():
            tree = self.trees[name]
            if (moments := self.moments.get((tree, measure.paired))) is None:
                continue
            series = MeasureSeries(moments, tree, self.iter_window_values, truth, estimates)
            counts = moments.count[0] if measure.paired else moments.count
            if measure.divides_by_truth:
                counts = np.where(truth == 0, 0, counts)
            arrays = *measure.load()(series), counts.astype(int)
            by_term = (array.reshape(-1, len(self.readers)).tolist() for array in arrays)
            for term, *numbers in zip(self.terms_by_tree[tree], *by_term, strict=True):
                results[term].append((name, zip(*numbers, strict=True)))
        rows: list[list[SummaryRow]] = [[] for _ in self.readers]
        failed_counts = [reader.failures.total() for reader in self.readers]
        cells = list(zip(self.readers, rows, failed_counts, strict=True))
        listed_terms = {"", *self.manifest.get_terms(self.readers[0].cell)} if has_no_fit else ()
        for term, term_results in results.items():
            for name, numbers in term_results:
                measure = self.measures[name]
                is_listed = term in listed_terms and self.is_always_listed(name)
                for (reader, cell_rows, failed), (value, mcse, count) in zip(
                    cells, numbers, strict=True
                ):
                    if count or (is_listed and (term in reader.truth or not measure.needs_truth)):
                        cell_rows.append(
                            SummaryRow(reader.cell, term, name, value, mcse, count, failed)
                        )
        return rows
