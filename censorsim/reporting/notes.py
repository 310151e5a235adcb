"""Notes on a study's results: published values, true values, failures and missing measures."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from censorsim.components.measures import MEAN_SCORES, MEASURES, parse_formula
from censorsim.config.published_values import describe_unknown_name
from censorsim.errors import format_count, format_list, format_most_common, format_suggestion
from censorsim.expressions.study_syntax import find_variables
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.published import (
    INSIDE,
    MIN_SHAPE_REPLICATES,
    MIN_VERDICT_REPLICATES,
    UNDECIDED,
)
from censorsim.metrics.results import Results
from censorsim.storage.manifest import ESTIMAND_TRUTH, Cell, Manifest, PrintedRecord

MAX_REASONS = 10


def format_range(values: Collection[float], spec: str = ",") -> str:
    """Return "min to max" in the format `spec`, or one number if the two format alike."""
    low, high = format(min(values), spec), format(max(values), spec)
    return low if low == high else f"{low} to {high}"


def get_estimator_label(manifest: Manifest, estimator_index: int) -> str:
    """Return the estimator's label, or its name if the study gives it no label."""
    return manifest.get_label(manifest.estimators[estimator_index].name)


def count_printed_cells(manifest: Manifest) -> int:
    """Count the rows of printed values, except those for other studies' scenarios."""
    unmatched = (rows for rows in manifest.unmatched_printed if not rows.is_other_scenario)
    return len(manifest.printed) + sum(rows.row_count for rows in unmatched)


def describe_missing_value(printed: PrintedRecord, terms: list[str], measures: list[str]) -> str:
    """Explain why the summary has no row for `printed`, given the study's terms and measures."""
    if printed.term and printed.term not in terms:
        return describe_unknown_name("term", printed.term, terms)
    if printed.measure not in measures:
        return describe_unknown_name("values of the measure", printed.measure, measures)
    term = f"for {printed.term}" if printed.term else "without a term"
    return f"{printed.estimator} has no {printed.measure} {term}"


def format_reasons(row_counts: Counter[str]) -> str:
    """List the `MAX_REASONS` most frequent reasons with their row counts."""
    top_reasons = row_counts.most_common(MAX_REASONS)
    parts = [f"{reason}: {format_count(count, 'row')}" for reason, count in top_reasons]
    if len(row_counts) > MAX_REASONS:
        parts.append(f"and {len(row_counts) - MAX_REASONS:,} more")
    return "; ".join(parts)


def describe_verdicts(results: Results) -> Iterator[str]:
    """Yield notes that count the printed cells whose verdict is inside or undecided."""
    verdicts = Counter(comparison.verdict for comparison in results.comparisons)
    total = format_count(count_printed_cells(results.manifest), "printed cell")
    if verdicts.total() > verdicts[UNDECIDED]:
        yield (
            f"{verdicts[INSIDE]} of {total} inside: in the central 99.9% of what the paper's runs "
            "could give, widened by our Monte Carlo error and the rounding."
        )
    if verdicts[UNDECIDED]:
        yield (
            f"{verdicts[UNDECIDED]} of {total} undecided: a verdict needs at least "
            f"{MIN_VERDICT_REPLICATES} of our replicates, "
            f"and a miss may need {MIN_SHAPE_REPLICATES}."
        )


def describe_printed_values(results: Results) -> Iterator[str]:
    """Yield notes that account for every row of the file of printed values."""
    manifest = results.manifest
    yield from describe_verdicts(results)
    compared = {id(comparison.printed) for comparison in results.comparisons}
    terms = manifest.list_all_terms()
    measures = list(results.row_indices)
    unmatched = Counter(
        describe_missing_value(printed, terms, measures)
        for printed in manifest.printed
        if id(printed) not in compared
    )
    other_scenarios: Counter[str] = Counter()
    for rows in manifest.unmatched_printed:
        (other_scenarios if rows.is_other_scenario else unmatched)[rows.reason] += rows.row_count
    if unmatched:
        total = format_count(count_printed_cells(manifest), "printed cell")
        yield f"{unmatched.total():,} of {total} not compared ({format_reasons(unmatched)})."
    if other_scenarios:
        yield (
            "Printed values for scenarios that this study does not have are left out "
            f"({format_reasons(other_scenarios)})."
        )


def describe_differing_truths(manifest: Manifest, rows: list[SummaryRow]) -> Iterator[str]:
    """Yield a note for each term in `rows` whose true value, for some estimator, is not `beta`."""
    if not any(manifest.get_measure(name).needs_truth for name in {row.measure for row in rows}):
        return
    cells_by_term: dict[str, dict[Cell, None]] = {}  # The inner dicts are ordered sets.
    for row in rows:
        cells_by_term.setdefault(row.term, {})[row.cell] = None
    truths = {cell: manifest.get_truth(cell) for cell in {row.cell for row in rows}}
    for term in filter(None, cells_by_term):
        values_by_estimator: dict[int, set[float]] = {}
        differs = False
        for cell in cells_by_term[term]:
            truth = truths[cell].get(term)
            differs |= truth != manifest.scenarios[cell.scenario].get_common_truth().get(term)
            values = values_by_estimator.setdefault(cell.estimator, set())
            if truth is not None:
                values.add(truth)
        if not differs:
            continue
        labels_by_range = defaultdict(list)
        for index, values in values_by_estimator.items():
            value_range = format_range(values, ".4g") if values else "undefined"
            labels_by_range[value_range].append(get_estimator_label(manifest, index))
        clauses = (f"{text} for {format_list(labels)}" for text, labels in labels_by_range.items())
        term_label = manifest.get_label(term)
        note = f"Each estimator has its own truth for {term_label}: {'; '.join(clauses)}."
        explanation = " The coefficients of the mean take in the error's mean."
        yield note + explanation if term == "intercept" else note


def describe_short_follow_up(results: Results, cells: set[Cell]) -> Iterator[str]:
    """Yield a note if follow-up ended before the Kaplan–Meier curve did in any of `cells`."""
    manifest = results.manifest
    rows = results.select_rows(["short_follow_up", "tail_share"])
    values = {(row.cell, row.measure): row.value for row in rows if not row.term}
    affected = sorted(cell for cell in cells if values.get((cell, "short_follow_up"), 0) > 0)
    if not affected:
        return
    max_frequency = max(values[cell, "short_follow_up"] for cell in affected)
    max_tail_mass = max(values[cell, "tail_share"] for cell in affected)
    labels_by_handling = defaultdict(list)
    for index in sorted({cell.estimator for cell in affected}):
        handling = manifest.estimators[index].short_follow_up
        labels_by_handling[handling].append(get_estimator_label(manifest, index))
    sentences = [
        f"There {'each of ' if len(labels) > 1 else ''}{format_list(labels)} {handling}"
        for handling, labels in labels_by_handling.items()
    ]
    yield (
        f"Follow-up ended before the Kaplan–Meier curve did in up to {100 * max_frequency:.3g}% of "
        f"a scenario's data sets; on average up to {max_tail_mass:.1%} of the curve lay past the "
        "last event. " + " ".join(sentences)
    )


def count_flagged_fits(results: Results, measure: str, flag: int) -> Counter[int]:
    """Count, by estimator index, the fits in which the 0/1 `measure` equals `flag`."""
    counts: Counter[int] = Counter()
    for row in results.select_rows([measure]):
        true_count = round(row.value * row.replicates)
        counts[row.cell.estimator] += true_count if flag else row.replicates - true_count
    return +counts  # Unary plus drops the zero counts.


def describe_failures(results: Results) -> Iterator[str]:
    """Yield a note for each estimator with failed fits, with the most frequent reason."""
    for name, reasons in results.count_failures().items():
        yield (
            f"{results.manifest.get_label(name)}: {format_count(reasons.total(), 'fit')} failed. "
            f"Commonest: {format_most_common(reasons)}."
        )


def describe_warnings(results: Results) -> Iterator[str]:
    """Yield a note for each estimator whose fits raised warnings, with the most frequent one."""
    warnings_by_estimator: dict[int, Counter[str]] = defaultdict(Counter)
    for cell, warnings in results.summary.warnings.items():
        warnings_by_estimator[cell.estimator].update(warnings)
    # A plug-in's list of warning messages may be truncated, so its fits are counted by a flag.
    warned_counts = count_flagged_fits(results, "warned", 1)
    for index, warnings in warnings_by_estimator.items():
        if count := warned_counts[index] or warnings.total():
            label = get_estimator_label(results.manifest, index)
            yield (
                f"{label}: {format_count(count, 'fit')} raised a warning; "
                f"the results are kept. Commonest: {format_most_common(warnings)}."
            )


def describe_simulated_truths(manifest: Manifest, rows: list[SummaryRow]) -> Iterator[str]:
    """Yield notes on the true values in `rows` that were simulated, or that could not be."""
    if not any(record.simulated_truths for record in manifest.scenarios):
        return
    measures = {m for m in {row.measure for row in rows} if manifest.get_measure(m).needs_truth}
    errors = []
    subjects: dict[str, None] = {}  # The dicts are ordered sets.
    missing: dict[str, None] = {}
    for cell, term, measure in (row[:3] for row in rows):
        scenario, name = manifest.scenarios[cell.scenario], manifest.estimators[cell.estimator].name
        if term in scenario.estimand_times and term not in manifest.get_truth(cell):
            missing[manifest.get_label(term)] = None
        elif measure not in measures:
            continue
        elif term in scenario.get_simulated_truth(name):
            errors.append(scenario.simulated_truths[name].se[term])
            subjects[f"{manifest.get_label(name)} (its large-sample limit)"] = None
        elif term in scenario.estimand_times and term not in scenario.truth_changes.get(name, ()):
            errors.append(scenario.simulated_truths[ESTIMAND_TRUTH].se[term])
            subjects[manifest.get_label(term)] = None
    if subjects:
        yield (
            f"Simulation gave the true values for {format_list(list(subjects))}, with SEs of at "
            f"most {max(errors):.2g}, which the Monte Carlo SEs include."
        )
    if missing:
        yield (
            f"There is no true value for {format_list(list(missing))}: a data function must return "
            "y for one, and gives none for a contrast. An estimator's `truth` can state it."
        )


def describe_unconverged_fits(results: Results) -> Iterator[str]:
    """Yield a note for each estimator with fits that did not converge."""
    for index, count in count_flagged_fits(results, "converged", 0).items():
        label = get_estimator_label(results.manifest, index)
        handling = results.manifest.estimators[index].unconverged
        yield f"{label}: {format_count(count, 'fit')} did not converge; {handling}."


def describe_masked_scores(results: Results) -> Iterator[str]:
    """Yield a note for each plug-in whose x @ coef is not scored as an estimate of the mean."""
    manifest = results.manifest
    scenario_counts = Counter(cell.estimator for cell in results.summary.masked_cells)
    for index, count in sorted(scenario_counts.items()):
        scope = "" if count == len(manifest.scenarios) else f" in {format_count(count, 'scenario')}"
        yield (
            f"{get_estimator_label(manifest, index)} has no true_mse or other measure "
            f"of fitted values{scope}: its true coefficients are not those of the mean of y. "
            "Return `predict` for the mean, or set `truth: mean` if `coef` estimates those."
        )


def describe_inapplicable_measures(results: Results) -> Iterator[str]:
    """Yield a note for each requested measure that an estimator with successful fits lacks."""
    manifest = results.manifest
    estimators_with_value: dict[str, set[str]] = defaultdict(set)  # By measure.
    for row in results.summary.rows:
        if row.replicates:
            estimators_with_value[row.measure].add(manifest.estimators[row.cell.estimator].name)
    computed_measures = list(estimators_with_value)
    all_names = [estimator.name for estimator in manifest.estimators]
    basic_measures = "fit_mse", "true_mse", "mean", "warned", "power"
    fitted = {name for key in basic_measures for name in estimators_with_value[key]}
    requested = {measure: set(all_names) for measure in manifest.measures}
    if manifest.precision:
        requested[manifest.precision.measure] = set(all_names)
    for table in manifest.tables:
        for measure in table.measures:
            requested.setdefault(measure, set()).update(table.estimators or all_names)
    masked = {manifest.estimators[cell.estimator].name for cell in results.summary.masked_cells}
    for measure, names in requested.items():
        definition = manifest.get_measure(measure)
        missing = (names & fitted) - estimators_with_value[measure]
        if not find_variables(parse_formula(definition.formula)).isdisjoint(MEAN_SCORES):
            missing -= masked  # `describe_masked_scores` gives the reason.
        if missing:
            labels = [manifest.get_label(name) for name in all_names if name in missing]
            reason = definition.missing_reason
            note = f"{measure} does not apply to {format_list(labels)}: {reason}."
            is_known = measure in [*MEASURES, *manifest.measures, *computed_measures]
            yield note if is_known else f"{note} {format_suggestion(measure, computed_measures)}"


def build_closing_notes(results: Results) -> Iterator[str]:
    """Yield the notes on the whole study, which follow the last table."""
    yield from describe_printed_values(results)
    computed_measures = {row.measure for row in results.summary.rows if row.replicates}
    if "fit_mse" in computed_measures and "true_mse" not in computed_measures:
        quantity = "log T" if results.manifest.scenarios[0].true_curves else "the error"
        yield f"There is no true_mse: {quantity} has no mean, or none that can be worked out."
    yield from describe_failures(results)
    yield from results.describe_transient_failures()
    yield from describe_warnings(results)
    yield from describe_unconverged_fits(results)
    yield from describe_masked_scores(results)
    yield from describe_inapplicable_measures(results)
