"""Sentences on how the response was observed, for the account, the cautions and the methods."""

import re
from collections.abc import Iterator

import numpy as np

from censorsim.analysis.request import FitRequest
from censorsim.analysis.response_columns import count_rows
from censorsim.components.kinds import ResponseKind
from censorsim.data.response import Response
from censorsim.errors import format_count
from censorsim.io.raw_table import RawTable, find_column_indices, normalize_text

COUNT_NAME = re.compile(
    r"counts?|freq|frequency|n|qty|quantity|f?weights|fweight|case[ _.]?weights?"
    r"|(?:n|no|num|number)[ _.]*(?:of[ _.]*)?(?:units|cases|failures|items|obs|rows)",
    re.IGNORECASE,
)


def describe_intervals(response: Response) -> str:
    """Return the numbers of rows that are exact, in an interval, and censored on each side."""
    lower, upper = response.get_bounds()
    masks = {
        "exact": lower == upper,
        "interval-censored": np.isfinite(upper - lower) & (lower < upper),
        "left-censored": np.isinf(lower),
        "right-censored": np.isinf(upper),
    }
    return ", ".join(f"{count_rows(response, mask):,} {label}" for label, mask in masks.items())


def count_clusters(response: Response) -> int:
    """Return the number of clusters, which is 0 if the response has none."""
    return 0 if response.cluster is None else int(response.cluster.max()) + 1


def describe_counts(response: Response, request: FitRequest, censored_as: str) -> Iterator[str]:
    """Yield the account's lines on the weights, the censoring, the entry times and the clusters."""
    row_count, event_count = count_rows(response), count_rows(response, response.event)
    if request.weights:
        yield (
            f"With the weights in {request.weights}, they represent "
            f"{format_count(row_count, 'observation')}, which the counts below refer to."
        )
    if request.upper:
        yield f"By {request.time} and {request.upper}: {describe_intervals(response)}."
    else:
        is_left = response.kind == ResponseKind.LEFT_CENSORED
        noun, label = ("exact value", "left-censored") if is_left else ("event", "censored")
        detail = f" ({censored_as})" if censored_as else ""
        yield (
            f"{format_count(event_count, noun)}, {row_count - event_count:,} {label}{detail}: "
            f"{1 - event_count / row_count:.1%} censored."
        )
    if request.entry:
        yield f"Each row is at risk only after its time in {request.entry}."
    if request.cluster:
        yield f"{request.cluster} defines {format_count(count_clusters(response), 'cluster')}."


def describe_unused_counts(table: RawTable, request: FitRequest) -> Iterator[str]:
    """Yield a caution for each unused column whose name suggests that it counts rows."""
    if request.weights:
        return
    for name in map(normalize_text, table.header):
        if COUNT_NAME.fullmatch(name) and not find_column_indices(request.input_columns, name):
            yield (
                f"The column '{name}' is not used, and each row counts once. If it holds the "
                "number of identical observations, the fit is wrong without it: give it as the "
                "weights (--weights)."
            )


def describe_sampling(response: Response, request: FitRequest, selection: str) -> Iterator[str]:
    """Yield the methods' sentences on the data. `selection` describes the rows that were used."""
    rows = format_count(response.z.size, "row") + selection
    if request.weights:
        rows += f", with frequency weights for {format_count(count_rows(response), 'observation')}"
    event_count = count_rows(response, response.event)
    if request.upper:
        yield f"The data were {rows}: {describe_intervals(response)}."
    elif request.censoring == "none":
        yield f"The data were {rows}, with no censoring."
    elif request.censoring == "left":
        yield f"The data were {rows}, of which {event_count:,} were not left-censored."
    else:
        yield f"The data were {rows}, of which {event_count:,} were events."
    if request.censoring != "none":
        yield "Censoring was assumed to be independent of the time, given the covariates."
    if request.entry:
        yield (
            f"Times were left-truncated at {request.entry}, which was assumed to be independent of "
            "the time, given the covariates."
        )
    if request.cluster:
        yield (
            f"The rows formed {format_count(count_clusters(response), 'cluster')} by "
            f"{request.cluster}, which were assumed to be independent of each other."
        )
