"""The methods paragraph and the ADEMP table, from the stored sentences and the results."""

import math
from collections.abc import Iterator

from censorsim.components.kinds import CoefficientScale
from censorsim.errors import format_count, format_list
from censorsim.metrics.results import Results
from censorsim.reporting.methods_text.design import join_clauses
from censorsim.reporting.methods_text.study import DATA, ESTIMANDS, METHODS, PERFORMANCE
from censorsim.reporting.notes import format_range, get_estimator_label
from censorsim.reporting.tables.layouts import list_reported_measures
from censorsim.storage.manifest import ESTIMAND_TRUTH, Cell, Manifest

MAX_LISTED_COEFFICIENTS = 12


def format_term(manifest: Manifest, term: str) -> str:
    """Return the term's name, which the model's equation uses, followed by any label."""
    return f"{term} ({manifest.get_label(term)})" if term in manifest.labels else term


def find_terms_with_values(results: Results, measures: set[str]) -> list[str]:
    """Return the terms for which some fit gave one of `measures`."""
    terms = {row.term for row in results.summary.rows if row.measure in measures and row.replicates}
    return [term for term in results.manifest.list_all_terms() if term in terms]


def describe_terms(manifest: Manifest, terms: list[str]) -> list[str]:
    """Return noun phrases for the intercept, the slopes and the estimands among `terms`."""
    not_slopes = ("intercept", *manifest.estimands)
    slopes = [format_term(manifest, term) for term in terms if term not in not_slopes]
    parts = [f"the {format_term(manifest, 'intercept')}"] if "intercept" in terms else []
    if len(slopes) > MAX_LISTED_COEFFICIENTS:
        parts.append(f"the coefficients of {slopes[0]}, …, {slopes[-1]}")
    elif slopes:
        parts.append(f"the coefficient{'s' if len(slopes) > 1 else ''} of {format_list(slopes)}")
    return parts + [format_term(manifest, term) for term in terms if term in manifest.estimands]


def select_truth_format(manifest: Manifest, estimator_index: int, term: str) -> str:
    """Return a format for the true `term`, whose last digit is at least its simulation SE."""
    name, largest_se = manifest.estimators[estimator_index].name, 0.0
    for scenario in manifest.scenarios:
        has_own = term in scenario.get_simulated_truth(name) | scenario.truth_changes.get(name, {})
        if record := scenario.simulated_truths.get(name if has_own else ESTIMAND_TRUTH):
            largest_se = max(largest_se, record.se.get(term, 0.0))
    if not 0 < largest_se < math.inf:
        return ".6g"
    return f".{min(6, max(0, math.floor(-math.log10(largest_se))))}f"


def describe_true_values(manifest: Manifest, terms: list[str]) -> Iterator[str]:
    """Yield the true values that the model's equation does not show: those of the estimands."""
    for term in (term for term in terms if term in manifest.estimands):
        estimators_by_value: dict[str, list[str]] = {}
        for index, estimator in enumerate(manifest.estimators):
            cells = (Cell(scenario, index) for scenario in range(len(manifest.scenarios)))
            truths = [manifest.get_truth(cell).get(term) for cell in cells]
            is_estimated = term in manifest.get_terms(Cell(0, index))
            if is_estimated and (values := [t for t in truths if t is not None]):
                text = format_range(values, select_truth_format(manifest, index, term))
                text = f"from {text}, depending on the scenario" if " to " in text else text
                estimators_by_value.setdefault(text, []).append(manifest.get_label(estimator.name))
        parts = [
            f"{text} for {format_list(names)}" if len(estimators_by_value) > 1 else text
            for text, names in estimators_by_value.items()
        ]
        if parts:
            yield f"The true value of {manifest.get_label(term)} was {join_clauses(parts)}."


def describe_estimands(results: Results, measures: list[str]) -> Iterator[str]:
    """Yield sentences on the quantities that were estimated or tested."""
    manifest = results.manifest
    estimated = find_terms_with_values(results, {"mean", "interval_length"})
    tested = [term for term in find_terms_with_values(results, {"power"}) if term not in estimated]
    parts = describe_terms(manifest, estimated)
    formulas = {manifest.get_measure(name).formula for name in measures}
    smooth_names = manifest.list_smooth_names()
    if "true_mse" in formulas:
        rows = (row for row in results.select_rows(["true_mse"]) if row.replicates)
        scales = {manifest.get_scale(row.cell.estimator, "", "true_mse") for row in rows}
        if scales != {CoefficientScale.LOG_HAZARD_RATIO}:
            parts.append(f"the mean E[y | {', '.join(['x', *smooth_names])}]")
        if CoefficientScale.LOG_HAZARD_RATIO in scales:
            parts.append("the centred linear predictor of the log hazard")
    if formulas & {"f_mse", "f_coverage"}:
        labels = format_list([*map(manifest.get_label, smooth_names)])
        parts.append(f"the curves of {labels}" if len(smooth_names) > 1 else "the curve f")
    if parts:
        yield f"We estimated {join_clauses(parts)}."
    groupings = manifest.list_tested_terms()
    if coefficients := [term for term in tested if term not in groupings]:
        yield f"We tested {join_clauses(describe_terms(manifest, coefficients))}."
    if groupings:
        names = format_list([format_term(manifest, term) for term in groupings])
        yield f"We tested whether the hazard differs between the groups defined by {names}."
    yield from describe_true_values(manifest, estimated + tested)


def describe_replicates(results: Results) -> Iterator[str]:
    """Yield sentences on the replicate counts, the seed, the stopping rule and failed fits."""
    manifest = results.manifest
    labels_by_count: dict[str, list[str]] = {}
    for index, estimator in enumerate(manifest.estimators):
        count = format_range([counts[index] for counts in results.counts.values()])
        labels_by_count.setdefault(count, []).append(manifest.get_label(estimator.name))
    modal_count = max(labels_by_count, key=lambda count: len(labels_by_count[count]))
    exceptions = [
        f"{count} for {format_list(labels)}"
        for count, labels in labels_by_count.items()
        if count != modal_count
    ]
    text = f"Each scenario had {modal_count} replicate{'' if modal_count == '1' else 's'}"
    text += f" ({'; '.join(exceptions)})" if exceptions else ""
    text += f", from seed {manifest.seed}"
    if precision := manifest.precision:
        text += (
            f", stopping at fixed checkpoints once the Monte Carlo SE of "
            f"{manifest.get_label(precision.measure)} was within "
            f"{precision.relative_mcse:.2%} of its value"
        )
    yield f"{text}."
    if len(manifest.estimators) > 1:
        yield "In each replicate the estimators saw the same data."
    if failed_count := sum(reasons.total() for reasons in results.count_failures().values()):
        yield (
            f"The measures leave out {format_count(failed_count, 'fit')} that failed; "
            "no data set was redrawn."
        )
    elif not results.missing:
        yield "No fit failed."


def describe_measures(manifest: Manifest, measures: list[str]) -> Iterator[str]:
    """Yield sentences that define `measures` and name any reference estimator."""
    if parts := [
        f"the {manifest.get_measure(m).description} ({manifest.get_label(m)})" for m in measures
    ]:
        yield f"We report, with Monte Carlo standard errors, {join_clauses(parts)}."
    if any(manifest.get_measure(name).paired for name in measures):
        yield f"The reference estimator was {get_estimator_label(manifest, manifest.reference)}."


def build_methods_paragraph(results: Results) -> str:
    """Return the methods paragraph of a study's report."""
    manifest, measures = results.manifest, list_reported_measures(results)
    sentences = [
        *manifest.methods,
        *describe_replicates(results),
        *describe_estimands(results, measures),
        *describe_measures(manifest, measures),
    ]
    return " ".join(sentences)


def build_ademp_table(results: Results) -> dict[str, str]:
    """Return the text of each row of the ADEMP table (Morris, White and Crowther 2019), by heading.

    Results without `methods_by_part` have one row for the data and the methods.
    """
    manifest, measures = results.manifest, list_reported_measures(results)
    parts, replicates = manifest.methods_by_part, list(describe_replicates(results))
    rows = {"Aims": [manifest.aims or "The study file has no `aims`."]}
    if parts:
        rows["Data-generating mechanism"] = parts.get(DATA, [])
    else:
        rows["Data-generating mechanism and methods"] = manifest.methods
    rows["Estimands"] = [*describe_estimands(results, measures), *parts.get(ESTIMANDS, [])]
    if parts:
        rows["Methods"] = parts.get(METHODS, [])
    rows["Performance measures"] = [
        *describe_measures(manifest, measures),
        *parts.get(PERFORMANCE, []),
        *replicates,
    ]
    if not rows["Estimands"] and manifest.scores_predictions:
        rows["Estimands"] = ["The target was the prediction of the survival times of fresh rows."]
    return {heading: " ".join(sentences) or "–" for heading, sentences in rows.items()}
