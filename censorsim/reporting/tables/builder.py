"""Arrangement of a table's content into row headers, column headers and formatted entries."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from statistics import fmean

from censorsim.config.scenario import format_factor_value
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.published import INSIDE, PublishedComparison
from censorsim.reporting.tables.content import TableContent, get_unit
from censorsim.reporting.tables.digits import can_use_decimals, format_with_mcse
from censorsim.reporting.tables.footnotes import build_footnotes
from censorsim.reporting.tables.grid import (
    DAGGER,
    TERMINAL_WIDTH,
    Entry,
    Table,
    join_text,
    split_into_panels,
)

HeaderKey = tuple[int, ...]  # For each dimension, an index into its values.
Headers = dict[HeaderKey, tuple[str, ...]]


def choose_dimensions(content: TableContent) -> tuple[list[str], list[str]]:
    """Return the row dimensions and the column dimensions, without the redundant ones."""
    layout = content.layout
    requested_rows = layout.rows or []
    columns = layout.columns or ([] if "measure" in requested_rows else ["measure"])
    requested = requested_rows + columns
    rows = requested_rows + [name for name in content.dimension_values if name not in requested]
    omitted = content.find_fixed_factors() + content.find_implied_factors(requested)
    terms = {row.term for row in content.rows}
    if terms == {""} or (len(terms) == 1 and layout.terms):
        omitted.append("term")
    if len(layout.measures) == 1 and "measure" not in columns:
        omitted.append("measure")
    return [d for d in rows if d not in omitted], [d for d in columns if d not in omitted]


def build_header_keys(
    content: TableContent, rows: list[SummaryRow], dimensions: list[str]
) -> list[HeaderKey]:
    """Return, for each of `rows`, its index along each of `dimensions`."""

    def get_indices(dimension: str) -> list[int]:
        indices, manifest = content.dimension_indices[dimension], content.manifest
        if dimension in ("term", "measure"):
            return [indices[getattr(row, dimension)] for row in rows]
        if dimension == "estimator":
            return [indices[manifest.estimators[row.cell.estimator].name] for row in rows]
        by_scenario = [indices[scenario.factors[dimension]] for scenario in manifest.scenarios]
        return [by_scenario[row.cell.scenario] for row in rows]

    return list(zip(*map(get_indices, dimensions), strict=True)) or [()] * len(rows)


def build_headers(
    content: TableContent,
    dimensions: list[str],
    rows: list[SummaryRow],
    keys: list[HeaderKey],
    for_columns: bool,
) -> Headers:
    """Return the labels of each row, or of each column if `for_columns`, sorted by key.

    `keys` is the result of `build_header_keys` for `rows` and `dimensions`.

    The achieved censoring follows the censoring level in a column header, where it is averaged
    over the scenarios beneath. In a row header it follows the last factor, so that each row shows
    its scenario's proportion and not one pooled over its group.
    """
    factors, has_levels = content.manifest.factors, content.has_censoring_levels
    if for_columns:
        depth = dimensions.index("censoring") + 1 if "censoring" in dimensions else 0
    else:
        depth = max((i + 1 for i, name in enumerate(dimensions) if name in factors), default=0)
    adds_achieved = not for_columns and "censoring" in dimensions and content.shows_achieved
    achieved_by_prefix: dict[HeaderKey, dict[int, float]] = defaultdict(dict)
    for row, key in zip(rows, keys, strict=True) if content.shows_achieved else ():
        if (scenario := row.cell.scenario) in content.achieved_censoring:
            achieved_by_prefix[key[:depth]][scenario] = content.achieved_censoring[scenario]

    @cache
    def get_text(dimension: str, index: int) -> str:
        name = format_factor_value(dimension, content.dimension_values[dimension][index])
        if dimension == "estimator":
            return content.get_estimator_heading(name)
        return (content.get_measure_label if dimension == "measure" else content.get_label)(name)

    def iter_labels(key: HeaderKey) -> Iterator[str]:
        proportions = achieved_by_prefix[key[:depth]].values()
        achieved = f"{fmean(proportions):.1%}" if proportions else ""
        for level, (dimension, index) in enumerate(zip(dimensions, key, strict=True), 1):
            text = get_text(dimension, index)
            if for_columns and dimension == "censoring" and not has_levels:
                text = f"{achieved} censored" if achieved else ""
            elif for_columns and dimension == "censoring":
                text = f"{text} ({achieved})".strip() if achieved else text
            elif for_columns and dimension in factors:
                text = join_text(content.get_label(dimension), " = ", text)
            if for_columns or dimension != "censoring" or has_levels:
                yield text
            if adds_achieved and level == depth:
                yield achieved

    return {key: tuple(iter_labels(key)) for key in sorted(set(keys))}


def build_stub(content: TableContent, row_dimensions: list[str]) -> list[str]:
    """Return the headings of the columns that hold the row labels."""
    stub = list(map(content.get_label, row_dimensions))
    if "censoring" in row_dimensions and content.shows_achieved:
        factors = content.manifest.factors
        last_factor = max(index for index, name in enumerate(row_dimensions) if name in factors)
        stub.insert(last_factor + 1, "achieved" if content.has_censoring_levels else "censored")
    if "censoring" in row_dimensions and not content.has_censoring_levels:
        del stub[row_dimensions.index("censoring")]
    return stub


def build_entry(content: TableContent, row: SummaryRow) -> Entry:
    """Format the value of `row`, annotated with its Monte Carlo SE and its fit counts."""
    scale = content.scales.get(row.measure, 1)
    numbers, decimals = (row.value / scale, row.mcse / scale), content.layout.digits
    shared = content.decimals[get_unit(row)]
    if decimals is None and shared is not None and can_use_decimals(shared, *numbers):
        decimals = shared
    value, mcse = format_with_mcse(*numbers, decimals)
    shows_mcse = content.layout.mcse == "beside"
    annotation = mcse if shows_mcse else ""
    if row.failed:
        annotation += f" [{row.failed:,}]"
    if content.has_missing_values(row):
        annotation += f" K={row.replicates:,}" if shows_mcse else f" {DAGGER}"
    return Entry(value, annotation.lstrip(), content.is_best(row))


def build_printed_entry(content: TableContent, comparison: PublishedComparison) -> Entry:
    """Format a printed value in the table's unit, with its verdict unless that is inside."""
    printed, scale = comparison.printed, content.scales[comparison.row.measure]
    text = printed.printed
    if printed.scale != scale:
        text = f"{float(text) * printed.scale / scale:g}"
    return Entry(text, "" if comparison.verdict == INSIDE else comparison.verdict)


def build_title(content: TableContent, shows_terms: bool) -> str:
    """Return the caption, which names the term unless the headers do (`shows_terms`)."""
    labels = map(content.get_measure_label, content.layout.measures)
    parts = [part for label in labels for part in (", ", label)][1:]
    title = content.layout.title or join_text(*parts)
    if not shows_terms and (term := content.rows[0].term):
        names = (re.escape(name) for name in (term, content.get_label(term)))
        if not re.search(rf"(?<!\w)({'|'.join(names)})(?!\w)", title):
            title = join_text(title, ": ", content.get_label(term))
    return join_text(title, " (partial)") if content.results.missing else title


def get_header_labels(keys: list[HeaderKey], headers: Headers) -> list[tuple[str, ...]]:
    """Look up `keys`, whose last index is 0 for our value and 1 for a printed value."""
    sources = ("ours", "printed") if any(key[-1] for key in keys) else ()
    return [headers[key[:-1]] + sources[key[-1] : key[-1] + 1] for key in keys]


def assemble_table(content: TableContent, printed_beside: bool) -> Table:
    """Build the table, with printed values beside ours if `printed_beside` and else beneath."""
    row_dimensions, column_dimensions = choose_dimensions(content)

    summary_rows = [*content.blank_rows, *content.rows]
    row_keys = build_header_keys(content, summary_rows, row_dimensions)
    column_keys = build_header_keys(content, summary_rows, column_dimensions)
    row_headers = build_headers(content, row_dimensions, summary_rows, row_keys, False)
    column_headers = build_headers(content, column_dimensions, summary_rows, column_keys, True)

    # The source of a value is one more dimension, innermost in the rows or in the columns.
    entries: dict[HeaderKey, dict[HeaderKey, Entry]] = defaultdict(dict)  # By row and column.
    for index, (row, row_key, column_key) in enumerate(
        zip(summary_rows, row_keys, column_keys, strict=True)
    ):
        entry = Entry("–") if index < len(content.blank_rows) else build_entry(content, row)
        entries[*row_key, False][*column_key, False] = entry
        if content.comparisons and (comparison := content.comparisons.get(row[:3])):
            entry = build_printed_entry(content, comparison)
            entries[*row_key, not printed_beside][*column_key, printed_beside] = entry
    row_keys, column_keys, empty = sorted(entries), sorted(set().union(*entries.values())), Entry()
    body = [[entries[row].get(column, empty) for column in column_keys] for row in row_keys]

    rows = get_header_labels(row_keys, row_headers)
    stub = build_stub(content, row_dimensions)
    stub += [""] * (len(rows[0]) - len(stub))
    default_header = (content.get_measure_label(content.layout.measures[0]),)
    return Table(
        build_title(content, "term" in row_dimensions + column_dimensions),
        tuple(stub),
        rows,
        [labels or default_header for labels in get_header_labels(column_keys, column_headers)],
        body,
        list(build_footnotes(content, column_dimensions, body)),
        content.layout.label,
        has_printed_values=bool(content.comparisons),
    )


def build_table(content: TableContent) -> Table:
    """Build the table. Printed values go beside ours, or beneath if that needs fewer panels."""
    if not content.comparisons:
        return assemble_table(content, printed_beside=True)
    candidates = [assemble_table(content, printed_beside) for printed_beside in (True, False)]
    return min(candidates, key=lambda table: len(split_into_panels(table, TERMINAL_WIDTH)))
