"""Notes on the survival probabilities, medians and Brier scores of `--at`."""

from collections.abc import Iterator, Sequence

import numpy as np

from censorsim.analysis.brier_score import UNSCORED_KINDS
from censorsim.analysis.fitting import Analysis
from censorsim.analysis.prediction_times import format_time
from censorsim.analysis.survival_predictions import is_plugin
from censorsim.data.response import Response
from censorsim.errors import format_count, format_list


def describe_unscored_times(response: Response, times: Sequence[float]) -> Iterator[str]:
    """Yield the reason why `times`, in the units of the data, have no Brier score."""
    prefix = "There is no Brier score or calibration plot"
    if times and (kinds := response.kinds & UNSCORED_KINDS):
        yield (
            f"{prefix}, since the censoring weights need right-censored rows that are followed "
            f"from the start, and these data have {min(kinds)}."
        )
    elif times:
        labels = format_list(list(map(format_time, times)))
        yield f"{prefix} at {labels}, since no row is followed for longer than that."


def format_row_counts(is_selected: np.ndarray, times: Sequence[float]) -> str:
    """List the values that a mask selects in any row. Its columns are `times` and the median."""
    labels = [*(f"the probability at {format_time(time)}" for time in times), "the median"]
    counts = zip(labels, is_selected.sum(axis=0).tolist(), strict=True)
    return format_list([f"{label} in {format_count(n, 'row')}" for label, n in counts if n])


def describe_survival_predictions(
    analysis: Analysis, times: Sequence[float], scored_count: int, has_new_rows: bool
) -> Iterator[str]:
    """Yield notes on extrapolated and absent values. `scored_count` of `times` have a score."""
    name, new, held_out = analysis.estimator.name, analysis.new_survival, analysis.held_out
    plugin = is_plugin(analysis.estimator)
    reason = "it does not return `survival`" if plugin else "it has no survival function"
    if has_new_rows and new is None:
        yield f"{name} has no survival probabilities, median or Brier score, since {reason}."
        return
    if scored_count and held_out is None:
        cause = "" if new else f"{reason}, or "
        yield f"{name} has no Brier score, since {cause}a fold cannot be fitted."
    elif held_out and (indices := np.flatnonzero(np.isnan(held_out.survival).any(axis=0))).size:
        labels = format_list([format_time(times[index]) for index in indices.tolist()])
        yield (
            f"{name} has no Brier score at {labels}, since the curve of a held-out row is not "
            "defined there, as in a stratum with too few events in the other folds."
        )
    if new is None:
        return
    if values := format_row_counts(new.is_extrapolated, times):
        yield (
            f"{name} extrapolates past follow-up for {values}. The column extrapolated[{name}] "
            "marks them."
        )
    if values := format_row_counts(np.isnan(np.column_stack([new.survival, new.median])), times):
        cause = (
            "its `survival` is NaN there, or stays above 0.5 throughout follow-up"
            if plugin
            else "its curve has too few events to be completed that far past follow-up"
        )
        yield f"{name} leaves empty {values}, since {cause}."
