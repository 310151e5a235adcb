"""The footnotes of one table, which let it be read without the rest of the report."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from censorsim.config.scenario import format_factor_value
from censorsim.errors import format_list
from censorsim.reporting.notes import (
    describe_differing_truths,
    describe_short_follow_up,
    describe_simulated_truths,
    format_range,
    get_estimator_label,
)
from censorsim.reporting.tables.content import TableContent
from censorsim.reporting.tables.digits import format_with_mcse
from censorsim.reporting.tables.grid import BOLD_NOTE, Entry, join_text


def define_measures(content: TableContent, measures: list[str]) -> Iterator[str]:
    """Yield the fragments of a note that defines each of `measures`."""
    manifest = content.manifest
    reference = get_estimator_label(manifest, manifest.reference)
    get_heading = content.get_label if content.comparisons else content.get_measure_label
    for measure in measures:
        description = manifest.get_measure(measure).description
        description = description.replace("the reference estimator", reference)
        if (scale := content.scales.get(measure, 1)) != 1:
            description += f", in the paper's unit (÷ {scale:g})"
        heading = get_heading(measure)
        # A study's label is meant for readers, who do not need censorsim's name for the measure.
        omits_name = heading.replace(" ", "_") == measure or measure in manifest.labels
        suffix = "" if omits_name else f" ({measure})"
        yield from (" " if measure != measures[0] else "", heading, f"{suffix}: {description}.")


def describe_largest_mcses(content: TableContent, measures: list[str]) -> Iterator[str]:
    """Yield the fragments of a sentence that gives each measure's largest Monte Carlo SE."""
    largest: dict[str, float] = {}
    for row in content.rows:
        if math.isfinite(row.mcse):
            mcse = row.mcse / content.scales.get(row.measure, 1)
            largest[row.measure] = max(largest.get(row.measure, 0), mcse)
    for index, measure in enumerate(name for name in measures if name in largest):
        text = format_with_mcse(largest[measure], largest[measure])[1].strip("()")
        prefix = ", " if index else " Largest Monte Carlo SEs: "
        yield from (prefix, content.get_measure_label(measure), f" {text}")
    yield "." if largest else ""


def describe_achieved_censoring(content: TableContent) -> str:
    """Return a sentence that bounds |achieved censoring − level|, or "" if that is zero."""
    deviations = [
        abs(content.manifest.scenarios[index].factors["censoring"] - achieved)
        for index, achieved in content.achieved_censoring.items()
    ]
    bound = math.ceil(round(1000 * max(deviations, default=0), 6)) / 10  # In percentage points.
    return f" The censoring achieved was within {bound:g} points of its level." if bound else ""


def describe_notation(
    content: TableContent,
    column_dimensions: list[str],
    body: list[list[Entry]],
    measures: list[str],
) -> Iterator[str]:
    """Yield the fragments of a note on the replicates, the fixed factors and the annotations."""
    counts = {content.results.get_target_count(row.cell) for row in content.rows}
    replicates = f"{format_range(counts)} {'replicates' if max(counts) > 1 else 'replicate'}."
    shows_mcse = content.layout.mcse == "beside"
    yield f"Value (Monte Carlo SE), from {replicates}" if shows_mcse else f"From {replicates}"
    if not shows_mcse:
        yield from describe_largest_mcses(content, measures)
    fixed_factors = content.find_fixed_factors()
    for factor in fixed_factors:
        level = content.get_label(format_factor_value(factor, content.dimension_values[factor][0]))
        punctuation = "." if factor == fixed_factors[-1] else ","
        yield from (" ", content.get_label(factor), " = ", level, punctuation)
    if not content.shows_achieved:
        yield describe_achieved_censoring(content)
    elif "censoring" in column_dimensions and content.has_censoring_levels:
        yield " Headings give the censoring level (and the share achieved)."
    has_failures = any(row.failed for row in content.rows)
    yield " [k]: k fits failed and are left out." if has_failures else " No fit failed."
    if value_counts := [row.replicates for row in content.rows if content.has_missing_values(row)]:
        yield " K=: only that many" if shows_mcse else f" †: only {format_range(value_counts)}"
        yield " fits gave this value."
    if any(entry.bold for row in body for entry in row):
        yield f" {BOLD_NOTE}"


def describe_blank_cells(content: TableContent) -> Iterator[str]:
    """Yield a note that names the estimators with a dash, and the measures that they lack."""
    measures_by_estimator = defaultdict(set)
    for row in content.rows:
        measures_by_estimator[row.cell.estimator].add(row.measure)
    measure_indices = content.dimension_indices["measure"]
    missing_by_estimator: dict[int, dict[str, None]] = defaultdict(dict)  # Ordered sets.
    for row in sorted(content.blank_rows, key=lambda row: measure_indices[row.measure]):
        has_measure = row.measure in measures_by_estimator[row.cell.estimator]
        text = "value in some rows" if has_measure else content.get_measure_label(row.measure)
        missing_by_estimator[row.cell.estimator][text] = None
    labels_by_missing = defaultdict(list)
    for index, missing in sorted(missing_by_estimator.items()):
        text = " or ".join(missing) if measures_by_estimator[index] else "such values"
        labels_by_missing[text].append(get_estimator_label(content.manifest, index))
    if clauses := [
        f"{format_list(labels)} {'have' if len(labels) > 1 else 'has'} no {text}"
        for text, labels in labels_by_missing.items()
    ]:
        yield f"A dash: {'; '.join(clauses)}."


def describe_scenarios(content: TableContent) -> Iterator[str]:
    """Yield one note with the n, censoring and other settings behind each scenario's name."""
    scenarios_by_name: dict[str, list[int]] = defaultdict(list)
    for index, scenario in enumerate(content.manifest.scenarios):
        scenarios_by_name[scenario.factors.get("scenario", "")].append(index)

    def get_levels(factor: str, indices: list[int]) -> list[Any]:
        used = {content.manifest.scenarios[index].factors[factor] for index in indices}
        return [level for level in content.dimension_values[factor] if level in used]

    factors = [
        factor
        for factor in content.manifest.factors
        if factor != "scenario"
        and any(
            get_levels(factor, indices) != content.dimension_values[factor]
            for indices in scenarios_by_name.values()
        )
    ]
    if not factors:  # The names do not select among the levels.
        return
    factors = list(dict.fromkeys(["n", "censoring", *factors]))
    achieved = content.achieved_censoring
    parts: list[str] = []
    for name, indices in scenarios_by_name.items():
        parts += [" " if parts else "", "Scenario ", content.get_label(str(name)), ": "]
        proportions = [achieved[index] for index in indices if index in achieved]
        for factor in factors:
            levels = [level for level in get_levels(factor, indices) if level is not None]
            labels = [content.get_label(format_factor_value(factor, level)) for level in levels]
            if labels:
                alternatives = [part for label in labels for part in (" or ", label)][1:]
                separator = "" if factor == "n" else ", "
                parts += [separator, content.get_label(factor), " = ", *alternatives]
            if factor == "censoring" and proportions and levels != [0]:
                text = format_range(proportions, ".1%")
                parts.append(f" ({text} achieved)" if labels else f", {text} censored")
        parts.append(".")
    yield join_text(*parts)


def describe_scales(content: TableContent) -> Iterator[str]:
    """Yield a note on the scale of the coefficients, in a study with log hazard ratios."""
    labels = set(content.scale_labels.values())
    if len(labels) == 1:
        manifest, terms = content.manifest, dict.fromkeys(row.term for row in content.rows)
        names = [manifest.get_label(term) for term in terms if term in manifest.estimands]
        exception = f", except {format_list(names)}" if names else ""
        subject = "Each term" if names else "Each coefficient"
        yield f"{subject} is a {labels.pop()}{exception}."
    elif labels:
        yield "Each estimator's coefficients are on the scale beside its name."


def build_footnotes(
    content: TableContent, column_dimensions: list[str], body: list[list[Entry]]
) -> Iterator[str]:
    """Yield every footnote of the table whose formatted entries are `body`."""
    results, manifest = content.results, content.manifest
    if partial_notice := results.format_partial_notice():
        yield partial_notice
    present = {row.measure for row in content.rows}
    measures = [measure for measure in content.layout.measures if measure in present]
    yield join_text(*define_measures(content, measures))
    yield join_text(*describe_notation(content, column_dimensions, body, measures))
    yield from describe_scenarios(content)
    yield from describe_blank_cells(content)
    if manifest.solved:
        yield manifest.solved
    yield from describe_scales(content)
    yield from describe_differing_truths(manifest, content.rows)
    yield from describe_simulated_truths(manifest, content.rows)
    yield from describe_short_follow_up(results, {row.cell for row in content.rows})
    yield from manifest.cautions
