"""The part of a Monte Carlo SE that comes from the error of a simulated true value.

A scenario with such values is summarised twice more, with each one moved up and down by its SE.
The mean squared change in a measure is added to its Monte Carlo variance. This is the delta method
for any measure, a custom one included, and it keeps the second-order term where the slope is zero.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from censorsim.metrics.accumulators import SummaryRow
from censorsim.storage.manifest import Manifest, TruthRecord


def shift_values(record: TruthRecord, direction: float) -> TruthRecord:
    """Return `record` with each value moved by `direction` times its SE."""
    values = {term: value + direction * record.se[term] for term, value in record.values.items()}
    return replace(record, values=values)


def shift_truths(manifest: Manifest, scenarios: Collection[int], direction: float) -> Manifest:
    """Return `manifest` with the simulated true values of `scenarios` moved by `direction` SEs."""
    records = list(manifest.scenarios)
    for index in scenarios:
        truths = records[index].simulated_truths.items()
        shifted = {name: shift_values(truth, direction) for name, truth in truths}
        records[index] = replace(records[index], simulated_truths=shifted)
    return replace(manifest, scenarios=records)


def add_truth_error(
    rows: list[SummaryRow], shifted_summaries: Sequence[list[SummaryRow]]
) -> list[SummaryRow]:
    """Return `rows` with MCSEs that include their changes in each of `shifted_summaries`."""
    shifted_values = [{row[:3]: row.value for row in shifted} for shifted in shifted_summaries]
    result = []
    for row in rows:
        changes = [values.get(row[:3], math.nan) - row.value for values in shifted_values]
        error = math.hypot(*filter(math.isfinite, changes)) / math.sqrt(len(changes))
        result.append(row._replace(mcse=math.hypot(row.mcse, error)) if error else row)
    return result
