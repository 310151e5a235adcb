"""Calibration of the censoring time to a scenario's censoring level, from a large pilot sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from censorsim._utils.files import compute_digest
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.observation import VISITS
from censorsim.config.scenario import (
    Calibration,
    Design,
    DesignError,
    Scenario,
    format_scenario_label,
)
from censorsim.config.yaml_document import KeyPath
from censorsim.plugins.fingerprints import Dependencies, hash_file
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.censoring import TIME, draw_censoring_time, draw_end_time, draw_enrolment
from censorsim.simulation.entry import attach_entry, measure_from_entry
from censorsim.simulation.fixed_covariates import draw_training_rows
from censorsim.simulation.order_statistics import OrderStatistics
from censorsim.simulation.population import (
    Array,
    SimulatedRows,
    broadcast_to_shape,
    limit_row_count,
)
from censorsim.simulation.sampling import create_generator
from censorsim.simulation.shared_draws import DrawCache
from censorsim.simulation.trial import NOT_ENROLLED
from censorsim.simulation.visits import draw_last_visit

# The Monte Carlo error of the censored proportion is then about 0.0002 with the default time,
# whose distribution is integrated exactly, and 0.00035 with a user-defined time.
PILOT_ROWS, PILOT_ROWS_WITH_TIME = 1 << 20, 1 << 21
PILOT_CHUNK, PILOT_CALLS, BIN_COUNT = 1 << 15, 10_000, 2048
MAX_ENTRY_DRAW_FACTOR = 8  # Under `entry`, up to this many times the rows replace those unseen.
MIN_COMPILED_DRAWS = 1 << 26  # From this many draws on, loading the compiled kernel saves time.
TOLERANCE = 0.002  # Maximum error in the censored proportion when ties prevent an exact level.
MAX_LOG_TIME = 700  # exp() overflows slightly above this value.


@dataclass(frozen=True)
class PilotSample:
    """A large sample of rows on the scale of y, in chunks that fit in the CPU cache.

    `y` and `time` hold the rows within follow-up. They are negated under left censoring, and are
    log times since entry under delayed entry, so that a row is always censored if y > time.
    """

    y: list[Array]
    time: list[Array]  # The unshifted censoring times, or empty if the design has no `time`.
    y_after_end: list[Array]  # The responses of the other rows, which `end` always censors.
    # The number of rows in each chunk whose T is infinite. They are not in the lists above.
    cured_counts: list[int] = field(default_factory=list)

    @cached_property
    def size(self) -> int:
        """The number of rows within follow-up."""
        return sum(chunk.size for chunk in self.y)

    @cached_property
    def end_proportion(self) -> float:
        """The proportion of rows that are cured, or that `end` alone censors."""
        count = sum(chunk.size for chunk in self.y_after_end) + sum(self.cured_counts)
        return count / max(1, count + self.size)

    @cached_property
    def sorted_y(self) -> Array:
        """The responses within follow-up, in ascending order."""
        (y := np.concatenate(self.y)).sort()
        return y

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and SD of finite y, trimmed if a few values dominate it, as for a Cauchy."""
        y = self.sorted_y
        if self.end_proportion:
            y = np.sort(np.concatenate([y, *self.y_after_end]))
        mean = y.mean(keepdims=True)
        sd, trimmed = y.std(mean=mean), y[y.size // 1000 : -(y.size // 1000) or None]
        # A quarter of the rows lies beyond each quartile, so 5 × trimmed.std() > 1.5 × IQR.
        may_be_dominated = not y.size or sd > 1.5 * (y[3 * y.size // 4] - y[y.size // 4])
        if may_be_dominated and sd > 5 * trimmed.std() > 0:
            return float(trimmed.mean()), float(trimmed.std())
        return mean.item(), float(sd)

    @cached_property
    def differences(self) -> OrderStatistics:
        """The order statistics of y − time."""
        values, start = np.empty(self.size), 0
        for y, time in zip(self.y, self.time, strict=True):
            np.subtract(y, time, out=values[start : (start := start + y.size)])
        return OrderStatistics(values)

    @cached_property
    def max_absolute_time(self) -> float:
        """The largest magnitude of a censoring time."""
        return float(max(max(chunk.max(initial=0), -chunk.min(initial=0)) for chunk in self.time))

    def compute_conditional_level(self, level: float) -> float:
        """Return the proportion to censor within follow-up, so that `level` holds over all rows."""
        return (level - self.end_proportion) / (1 - self.end_proportion)

    def compute_censored_proportion(self, shift: float) -> float:
        """Return the overall censored proportion when the censoring time is shifted by `shift`.

        This uses the same comparison as the censoring itself, because rounding decides ties.
        """
        chunks = zip(self.y, self.time, strict=True)
        count = sum(int(np.count_nonzero(y > shift + time)) for y, time in chunks)
        return self.end_proportion + (1 - self.end_proportion) * (count / self.size)


def get_pilot_design(scenario: Scenario) -> Design | None:
    """Return the design of the scenario's pilot sample, or None if it needs no calibration.

    Scenarios that differ only in n get the same design, unless their rows depend on n.
    """
    design = scenario.design
    is_uncalibrated = scenario.level is None or (scenario.level == 0 and design.end is None)
    if is_uncalibrated or not MECHANISMS[scenario.mechanism].calibrated:
        return None
    design = replace(design.separate_clusters(), round_to=None, thinned=design.fixed_seed is None)
    if design.depends_on_n:
        return design
    return replace(design, n=limit_row_count(design, PILOT_CHUNK))


def has_custom_time(design: Design) -> bool:
    """Return whether the calibration shifts a time of the user's: `time` or the last visit."""
    return design.time is not None or design.visits is not None


def iter_pilot_chunks(
    design: Design, rng: Any, row_count: int, supervisor: Supervisor
) -> Iterator[SimulatedRows]:
    """Yield chunks of rows until `row_count` are seen, with y measured from any entry time."""
    replicate_count = max(1, limit_row_count(design, PILOT_CHUNK) // design.n)
    max_row_count = row_count * (1 if design.generate else MAX_ENTRY_DRAW_FACTOR)
    seen_count = drawn_count = 0
    while seen_count < row_count and drawn_count < max_row_count:
        rows = draw_training_rows(design, rng, replicate_count, supervisor)
        if design.entry is not None:
            rows = attach_entry(design, rows, rng, strict=False)
        drawn_count += rows.y.size
        seen_count += rows.y.size if rows.entry is None else int((rows.y > rows.entry).sum())
        yield rows if rows.entry is None else measure_from_entry(design, rows)


def draw_pilot_time(design: Design, rows: SimulatedRows, rng: Any) -> Any:
    """Draw the time that the calibration shifts, or return 0 if it is the default one."""
    if design.visits:
        return draw_last_visit(design, rows, rng)
    return 0.0 if design.time is None else draw_censoring_time(design, rows, rng, design.log)


def draw_pilot(design: Design, supervisor: Supervisor, cache: DrawCache | None) -> PilotSample:
    """Draw the pilot sample in chunks, without rows that are unseen, not enrolled or not finite."""
    row_count = PILOT_ROWS_WITH_TIME if has_custom_time(design) else PILOT_ROWS
    if design.generate:
        row_count = min(row_count, PILOT_CALLS * design.n)
    draw_count = row_count * len(design.used_variables)
    rng = create_generator(0, compiled=draw_count > MIN_COMPILED_DRAWS, cache=cache)
    sample = PilotSample([], [], [])
    for rows in iter_pilot_chunks(design, rng, row_count, supervisor):
        time = draw_pilot_time(design, rows, rng)
        y, is_selected = rows.y.ravel(), np.isfinite(rows.y - time).ravel()
        if design.is_left_censored:
            y, time = -y, -time
        enrolment, is_enrolled = draw_enrolment(design, rows, rng, design.log), np.True_
        if design.end is not None:
            end = draw_end_time(design, rows, rng, design.log, enrolment)
            if enrolment is not None:
                is_enrolled = broadcast_to_shape(end, rows.y.shape).ravel() != NOT_ENROLLED
                is_selected &= is_enrolled
            is_within_follow_up = (rows.y <= end).ravel()
            sample.y_after_end.append(y[is_selected & ~is_within_follow_up])
            is_selected &= is_within_follow_up
        if design.hazard is not None:
            sample.cured_counts.append(int(np.count_nonzero((y == np.inf) & is_enrolled)))
        selection = slice(None) if is_selected.all() else is_selected
        sample.y.append(y[selection])
        if has_custom_time(design):
            sample.time.append(broadcast_to_shape(time, rows.y.shape).ravel()[selection])
    return sample


def calibrate_custom_time(
    sample: PilotSample, level: float, key_path: KeyPath = TIME
) -> Calibration:
    """Return the shift of a user-defined censoring time that gives `level`.

    Raises:
        DesignError: If ties keep the censored proportion more than `TOLERANCE` from `level`.
    """
    index = int((1 - sample.compute_conditional_level(level)) * sample.size)
    quantile = sample.differences.select(rank := min(index, sample.size - 1))
    # If no other difference is within rounding error, the level is attained to within two rows.
    rounding_error = 4 * np.finfo(float).eps * (abs(quantile) + sample.max_absolute_time)
    if sample.differences.compute_gap(rank) > rounding_error and sample.size > 2 / TOLERANCE:
        return Calibration(shift=quantile)
    step, proportions = 1e-9 * (1 + abs(quantile)), []
    # The last two lie on either side of a tie.
    for shift in (quantile, quantile + step, quantile - step):
        proportions.append(sample.compute_censored_proportion(shift))
        if abs(proportions[-1] - level) <= TOLERANCE:
            return Calibration(shift=shift)
    message = f"y and the time have so many ties that {level:.1%} cannot be censored."
    raise DesignError(
        key_path, f"{message} The nearest are {proportions[1]:.1%} and {proportions[2]:.1%}."
    )


def calibrate_normal_time(sample: PilotSample, level: float) -> Calibration:
    """Return the mean and SD of y, and the mean of C ~ N(shift, (2 SD)²) that gives `level`.

    The shift is found by bisection.
    """
    from scipy.special import ndtr

    y_within_follow_up, level = sample.sorted_y, sample.compute_conditional_level(level)
    mean, sd = sample.moments
    if not 0 < sd < np.inf:
        raise DesignError(("censoring",), "the response must vary, and its SD be finite.")
    # Represent bins of equal probability by their medians, which are robust to heavy tails.
    median_ranks = (np.arange(BIN_COUNT) + 0.5) * y_within_follow_up.size / BIN_COUNT
    bin_medians = y_within_follow_up[median_ranks.astype(int)]
    low, high = bin_medians[0] - 20 * sd, bin_medians[-1] + 20 * sd
    for _ in range(50):
        middle = (low + high) / 2
        is_above_level = ndtr((bin_medians - middle) / (2 * sd)).mean() > level
        low, high = (middle, high) if is_above_level else (low, middle)
    return Calibration(mean, sd, float(low))


def calibrate_scenario(scenario: Scenario, sample: PilotSample) -> Calibration:
    """Return the scenario's calibration, or raise `DesignError` if its level is unattainable."""
    design, level = scenario.design, scenario.level or 0.0
    if any(sample.cured_counts) and level <= sample.end_proportion:
        rows = "cured" if design.end is None else "cured or outlive `end`"
        raise DesignError(
            ("censoring", "level"),
            f"{level * 100:.6g}% cannot be reached: {sample.end_proportion * 100:.3g}% of the rows "
            f"are {rows}, and so are always censored. Increase `level`, or omit it.",
        )
    if sample.end_proportion and level <= sample.end_proportion:
        raise DesignError(
            ("censoring", "level"),
            f"{level * 100:.6g}% cannot be reached: `end` alone censors "
            f"{sample.end_proportion * 100:.3g}%. Increase `level` or `end`, or omit `level`.",
        )
    if not level:
        return Calibration()
    if has_custom_time(design):
        calibration = calibrate_custom_time(sample, level, VISITS if design.visits else TIME)
    else:
        calibration = calibrate_normal_time(sample, level)
    if design.is_left_censored:
        calibration = Calibration(0.0 - calibration.mean, calibration.sd, 0.0 - calibration.shift)
    if design.log and abs(calibration.shift) > MAX_LOG_TIME:
        raise DesignError(
            ("log",), f"y is log T, but near {calibration.shift:.4g}: T is out of range."
        )
    return calibration


@np.errstate(all="ignore")
def calibrate(
    scenarios: list[Scenario], supervisor: Supervisor, cache: DrawCache | None
) -> tuple[dict[int, Calibration], Dependencies]:
    """Find, for each scenario, the shift that makes P(y > C) equal its censoring level.

    Args:
        scenarios: Scenarios that have the same pilot design.
        supervisor: Runs the data function, if the design has one.
        cache: The draws to share with other pilot designs.

    Returns:
        The calibrations by random stream, and the dependencies of the data function.
    """
    design = get_pilot_design(scenarios[0])
    assert design
    if cache:
        cache.clear_if_full()
    sample = draw_pilot(design, supervisor, cache)
    by_level = {}
    for level, scenario in {s.level: s for s in reversed(scenarios)}.items():
        try:
            by_level[level] = calibrate_scenario(scenario, sample)
        except DesignError as error:
            key_path, message = error.args
            raise DesignError(
                key_path, f"{message} (Scenario {format_scenario_label(scenario.factors)}.)"
            ) from None
    by_stream = {scenario.stream: by_level[scenario.level] for scenario in scenarios}
    return by_stream, supervisor.get_dependencies(design.generate)


def calibrate_groups(
    groups: list[list[Scenario]], supervisor: Supervisor
) -> list[tuple[dict[int, Calibration], Dependencies]]:
    """Call `calibrate` on each of `groups`, with one cache of draws."""
    cache = DrawCache() if len(groups) > 1 else None
    return [calibrate(group, supervisor, cache) for group in groups]


def compute_calibration_fingerprint() -> str:
    """Return a fingerprint of this package's source, which invalidates stored calibrations."""
    return compute_digest([hash_file(path) for path in sorted(Path(__file__).parent.glob("*.py"))])
