"""Comparison of a study's results with published values.

A printed value is *inside* if it lies in the central 99.9% range of the measure over its `runs`
replicates, widened by the study's Monte Carlo error and by the printed rounding. It is *undecided*
if the study has too few replicates to estimate that range.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from censorsim.components.measures import MEAN, MEDIAN, MEDIAN_ABSOLUTE, PROPORTION, ROOT_MEAN, SD
from censorsim.metrics.accumulators import SummaryRow
from censorsim.metrics.moments import Moments
from censorsim.metrics.summary import Summary
from censorsim.storage.columns import Array
from censorsim.storage.manifest import Cell, Manifest, PrintedRecord

TAIL_PROBABILITY = 0.0005
Z = 3.2905267314919255  # The normal quantile at 1 − TAIL_PROBABILITY.
MIN_SHAPE_REPLICATES = 100  # With fewer replicates, the measure is assumed to be normal.
MIN_VERDICT_REPLICATES = 30
# Below MIN_SHAPE_REPLICATES, "outside" needs this multiple of the normal range. With 30 lognormal
# replicates, the true mean is beyond the plain range 4% of the time, and beyond this one 0.01%.
SMALL_SAMPLE_MARGIN = 3
INSIDE, OUTSIDE, UNDECIDED = "inside", "outside", "undecided"
MAX_RESAMPLED_RUNS, RESAMPLE_COUNT = 200, 20_000

Margins = tuple[float, float]  # The distances from a value down and up to the ends of its range.


class PublishedComparison(NamedTuple):
    """A printed value, the matching summary row, and the range that the value should lie in."""

    printed: PrintedRecord
    row: SummaryRow
    low: float  # `low` and `high` are in the unit of the measure.
    high: float
    percentile: float | None  # The rank of the printed value among `single_run_count` replicates.
    single_run_count: int | None

    @property
    def verdict(self) -> str:
        """INSIDE, OUTSIDE, or UNDECIDED if the replicates support neither."""
        half_width = (self.high - self.low) / 2
        if self.row.replicates < MIN_VERDICT_REPLICATES or not math.isfinite(half_width):
            return UNDECIDED
        value = float(self.printed.printed) * self.printed.scale
        if self.low <= value <= self.high:
            return INSIDE
        is_near = abs(value - self.row.value) <= SMALL_SAMPLE_MARGIN * half_width
        return UNDECIDED if self.row.replicates < MIN_SHAPE_REPLICATES and is_near else OUTSIDE


def drop_missing(sample: Array | None) -> Array:
    """Return the values of `sample` that are not NaN. None gives an empty array."""
    return np.empty(0) if sample is None else sample[~np.isnan(sample)]


def compute_central_range(values: Array) -> Array:
    """Return the quantiles that leave `TAIL_PROBABILITY` in each tail."""
    return np.quantile(values, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], method="weibull")


def compute_mean_margins(row: SummaryRow, sample: Array | None, runs: int) -> Margins:
    """Return the margins of a mean of `runs` replicates, whose distribution `sample` shows."""
    sd = row.mcse * math.sqrt(row.replicates / runs)
    sample = drop_missing(sample)
    if len(sample) < MIN_SHAPE_REPLICATES or not sd > 0:
        return Z * sd, Z * sd
    if runs <= MAX_RESAMPLED_RUNS:
        rng, centred = np.random.default_rng(0), sample - sample.mean()
        means = centred if runs == 1 else rng.choice(centred, (runs, RESAMPLE_COUNT)).mean(axis=0)
        low, high = compute_central_range(means)
        return -low, high
    # A gamma distribution with the mean's skewness, by Wilson and Hilferty's approximation.
    moments = Moments.from_values(sample[None], higher=True)
    skewness = float(np.clip(moments.skewness[0] / math.sqrt(runs), -2, 2))

    def compute_quantile(z: float) -> float:
        step = z / 6 - skewness / 36
        return 2 * step * (3 + 3 * skewness * step + (skewness * step) ** 2)

    return -compute_quantile(-Z) * sd, compute_quantile(Z) * sd


def compute_root_mean_margins(row: SummaryRow, squares: Array, runs: int) -> Margins:
    """Return the margins of the square root of a mean of `runs` values like `squares`."""
    squared = row._replace(value=row.value**2, mcse=2 * row.value * row.mcse)
    below, above = compute_mean_margins(squared, squares, runs)
    low, high = math.sqrt(max(squared.value - below, 0)), math.sqrt(max(squared.value + above, 0))
    return row.value - low, high - row.value


def compute_sd_margins(row: SummaryRow, sample: Array, runs: int) -> Margins:
    """Return the margins of a standard deviation of `runs` replicates."""
    if not 1 < runs <= MAX_RESAMPLED_RUNS:
        return compute_root_mean_margins(row, (sample - sample.mean()) ** 2, runs)
    resamples = np.random.default_rng(0).choice(sample, (runs, RESAMPLE_COUNT))
    low, high = compute_central_range(resamples.std(axis=0, ddof=1))
    return sample.std() - low, high - sample.std()


def compute_median_margins(_: SummaryRow, sample: Array, runs: int) -> Margins:
    """Return the margins of a median of `runs` replicates.

    For any continuous distribution F, F(median) is beta with both shapes (runs + 1)/2.
    """
    from scipy.special import betaincinv

    level = betaincinv((runs + 1) / 2, (runs + 1) / 2, TAIL_PROBABILITY)
    low, median, high = np.quantile(sample, [level, 0.5, 1 - level], method="weibull")
    return median - low, high - median


# By statistic. Any other statistic is assumed to be normal.
MARGIN_FUNCTIONS: dict[str, Callable[[SummaryRow, Array, int], Margins]] = {
    MEAN: compute_mean_margins,
    PROPORTION: compute_mean_margins,
    ROOT_MEAN: compute_root_mean_margins,
    SD: compute_sd_margins,
    MEDIAN: compute_median_margins,
    MEDIAN_ABSOLUTE: lambda row, sample, runs: compute_median_margins(row, np.abs(sample), runs),
}


def compute_margins(statistic: str, row: SummaryRow, sample: Array | None, runs: int) -> Margins:
    """Return the margins of the central 99.9% range of a statistic over `runs` replicates.

    Args:
        statistic: The measure's `function`.
        row: The study's value of the measure.
        sample: The values of the measure's formula in individual replicates.
        runs: The number of replicates behind the published value.
    """
    sample = drop_missing(sample)
    if statistic not in MARGIN_FUNCTIONS or len(sample) < MIN_SHAPE_REPLICATES:
        return compute_mean_margins(row, None, runs)
    return MARGIN_FUNCTIONS[statistic](row, sample, runs)


# The value of each statistic for a single replicate. A proportion would be only 0 or 1, and an SD
# or a ratio has none.
SINGLE_RUN_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    MEAN: np.asarray,
    MEDIAN: np.asarray,
    ROOT_MEAN: np.sqrt,
    MEDIAN_ABSOLUTE: np.abs,
}


def rank_among_single_runs(
    statistic: str, sample: Array | None, value: float, rounding: float
) -> tuple[float | None, int | None]:
    """Return the percentage of replicates below `value`, and the number of replicates.

    A replicate within `rounding` of `value` counts a half. Both results are None if the statistic
    has no value for a single replicate.
    """
    sample = drop_missing(sample)
    if statistic not in SINGLE_RUN_TRANSFORMS or not len(sample):
        return None, None
    values = SINGLE_RUN_TRANSFORMS[statistic](sample)
    below_count = int((values < value - rounding).sum())
    below_or_tied_count = int((values <= value + rounding).sum())
    return 50 * (below_count + below_or_tied_count) / len(values), len(values)


def compare_with_published(manifest: Manifest, summary: Summary) -> Iterator[PublishedComparison]:
    """Yield a comparison for each printed value that has a row in `summary`."""
    rows = {(row.cell, row.term, row.measure): row for row in summary.rows}
    scenario_indices = {
        tuple(scenario.factors.values()): index for index, scenario in enumerate(manifest.scenarios)
    }
    estimator_indices = {
        estimator.name: index for index, estimator in enumerate(manifest.estimators)
    }
    for printed in manifest.printed:
        scenario = scenario_indices[tuple(printed.factors.values())]
        key = Cell(scenario, estimator_indices[printed.estimator]), printed.term, printed.measure
        if (row := rows.get(key)) is None:
            continue
        sample, statistic = summary.samples.get(key), manifest.get_measure(row.measure).function
        with np.errstate(all="ignore"):
            margins = compute_margins(statistic, row, sample, printed.runs)
        below, above = (math.hypot(margin, Z * row.mcse) for margin in margins)
        exponent = min(int(Decimal(printed.printed).as_tuple().exponent), 300)
        rounding = 0.5 * 10.0**exponent * printed.scale
        low, high = row.value - below - rounding, row.value + above + rounding
        value = float(printed.printed) * printed.scale
        rank = rank_among_single_runs(statistic, sample, value, rounding)
        yield PublishedComparison(printed, row, low, high, *rank)
