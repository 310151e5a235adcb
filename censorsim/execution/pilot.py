"""The `plan` command: list the scenarios, and predict CPU time and disk use from a pilot."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np

from censorsim._utils.console import format_duration, format_listing
from censorsim.components.estimator import Estimator
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.loader import Study
from censorsim.config.scenario import DesignError, Scenario, format_factor_value
from censorsim.config.schema import Config
from censorsim.errors import format_count
from censorsim.execution.backends.pool import WorkerPool, count_usable_cores
from censorsim.execution.compilation import compile_missing_kernels, load_kernels
from censorsim.execution.entry_points import execute_task
from censorsim.execution.plan import Plan, make_plan, map_scenarios
from censorsim.execution.task import Task, TaskResult, find_block_end
from censorsim.kernels.catalog import list_kernels
from censorsim.plugins.supervisor import Supervisor
from censorsim.reporting.methods_text.censoring_constants import (
    compute_censoring_constants,
    format_censoring_time,
)
from censorsim.simulation.blocks import draw_block
from censorsim.simulation.trial import find_enrolled_rows
from censorsim.storage.columns import DETAIL_COLUMNS, DETAILED_REPLICATE_COUNT
from censorsim.storage.manifest import Cell

PILOT_SECONDS = 0.1
SEARCH_SAMPLE = (0.125, 0.375, 0.625, 0.875)  # Proportions of the largest layer size.


def describe_censoring_time(config: Config, scenario: Scenario) -> str:
    """Return the formula of the scenario's censoring time, or "" if it has none."""
    if scenario.design.generate and scenario.level is None and config.censoring.default_level == 0:
        return "from generate"
    if scenario.level == 0 or not MECHANISMS[scenario.mechanism].has_censoring_time:
        return ""
    constants = compute_censoring_constants(config, vars(scenario.calibration))
    formula = format_censoring_time(config, scenario.level is not None, constants)
    if scenario.design.is_left_censored:
        return f"{formula}, from the left"
    event_count = scenario.design.events
    return ", ".join(filter(None, [formula, f"until event {event_count:,}" if event_count else ""]))


def describe_pilot_censoring(scenario: Scenario, supervisor: Supervisor) -> str:
    """Return the censored proportion of the first block, and any rows unseen or unenrolled."""
    block = draw_block(scenario, 0, supervisor)
    response = block.response
    if (truncated := block.rows.truncated) is not None:
        return f"{1 - response.event.mean():.1%} ({truncated.mean():.1%} truncated)"
    if (is_enrolled := find_enrolled_rows(scenario.design, response)) is None:
        return f"{1 - response.event.mean():.1%}"
    row_count = is_enrolled.sum(axis=1).mean()
    return f"{1 - response.event[is_enrolled].mean():.1%} of {row_count:,.1f} enrolled"


def build_scenario_row(config: Config, scenario: Scenario, supervisor: Supervisor) -> list[str]:
    """Return the factor values, censoring time and pilot censoring proportion as text."""
    censoring_time = describe_censoring_time(config, scenario)
    factors = [
        format_factor_value(name, value)
        for name, value in scenario.factors.items()
        if value is not None
    ]
    return [
        *factors,
        censoring_time,
        describe_pilot_censoring(scenario, supervisor),
    ]


def time_fits(
    scenario: Scenario, estimator: Estimator, supervisor: Supervisor
) -> tuple[float, TaskResult]:
    """Execute tasks of growing size until one is long enough to time.

    Returns:
        The seconds per fit, and the result of the last task.
    """
    start, count = find_block_end(scenario, DETAILED_REPLICATE_COUNT), 1
    for attempt in itertools.count():
        result = execute_task(
            Task(scenario, (estimator,), ("",), range(start, start + count)), supervisor
        )
        if result.seconds > (PILOT_SECONDS if attempt else 50 * PILOT_SECONDS) / 2:
            break
        count = max(count, min(8 * count, int(count * PILOT_SECONDS / result.seconds)))
    return result.seconds / count, result


def estimate_seconds_per_fit(
    plan: Plan, cell: Cell, supervisor: Supervisor
) -> tuple[float, TaskResult]:
    """Return the seconds per fit of `cell`, and the result of a pilot task.

    An architecture search without early stopping is extrapolated from 16 of its architectures.
    """
    scenario, estimator = plan.scenarios[cell.scenario], plan.bind_estimator(cell)
    units = plan.manifest.estimators[cell.estimator].searched_units
    if not units or estimator.settings["early_stopping"]:
        return time_fits(scenario, estimator, supervisor)
    shapes = itertools.product(
        [int(proportion * units) + 1 for proportion in SEARCH_SAMPLE], repeat=2
    )
    pilots = [
        time_fits(scenario, estimator.replace_keys(hidden=[*shape]), supervisor) for shape in shapes
    ]
    return float(np.mean([seconds for seconds, _ in pilots])) * units**2, pilots[0][1]


def estimate_resources(
    plan: Plan, estimator_index: int, replicate_count: int, supervisor: Supervisor
) -> tuple[float, float, str]:
    """Estimate one estimator's resource use in all scenarios, from up to three sample sizes.

    Returns:
        The CPU seconds, the bytes on disk, and the reason of a pilot failure or "".
    """
    sample_sizes, first_scenario = (
        np.array([scenario.design.n for scenario in plan.scenarios]),
        plan.scenarios[0],
    )
    pilot_sizes = np.unique(np.quantile(sample_sizes, [0, 0.5, 1], method="nearest"))
    time_ratios, failure = [], ""
    for n in pilot_sizes:
        scenario_indices = np.flatnonzero(sample_sizes == n)
        cell = Cell(int(scenario_indices[len(scenario_indices) // 2]), estimator_index)
        seconds, result = estimate_seconds_per_fit(plan, cell, supervisor)
        time_ratios.append(seconds / plan.estimate_cost(cell))
        failure = result.first_failure[1].reason if result.first_failure else failure
    costs = [
        plan.estimate_cost(Cell(scenario, estimator_index)) for scenario in range(len(sample_sizes))
    ]
    seconds = replicate_count * float(
        np.exp(np.interp(np.log(sample_sizes), np.log(pilot_sizes), np.log(time_ratios))) @ costs
    )
    scalar_count = sum(name not in DETAIL_COLUMNS for name in result.batches[0].columns) + 0.5
    detail_count = (
        len(first_scenario.grid or ())
        + plan.manifest.estimators[estimator_index].searched_units ** 2
    )
    value_count = len(sample_sizes) * (
        replicate_count * scalar_count
        + min(replicate_count, DETAILED_REPLICATE_COUNT) * detail_count
    )
    return (
        seconds,
        8 * (value_count + sample_sizes.sum() * (len(first_scenario.columns) + 6)),
        failure,
    )


def format_plan(study: Study, workers: WorkerPool) -> str:
    """Run the pilots for `study`, and return the output of the `plan` command."""
    plan, supervisor = make_plan(study, Path(), workers), workers.supervisor
    kernel_names = list_kernels(plan.estimators, response_kinds=plan.response_kinds)
    compile_missing_kernels(kernel_names, workers)
    load_kernels(kernel_names)
    estimator_rows, total_seconds, total_bytes, notes = [], 0.0, 0.0, []
    try:
        build_row = partial(build_scenario_row, study.config, supervisor=supervisor)
        scenario_rows = map_scenarios(build_row, plan.scenarios, workers)
        for index, estimator in enumerate(plan.estimators):
            replicate_count = estimator.replicates or plan.manifest.replicates
            seconds, byte_count, failure = estimate_resources(
                plan, index, replicate_count, supervisor
            )
            total_seconds, total_bytes = total_seconds + seconds, total_bytes + byte_count
            fit_count = f"{replicate_count * len(scenario_rows):,}"
            estimator_rows.append(
                [estimator.name, fit_count, format_duration(seconds), f"{byte_count / 1e6:,.1f} MB"]
            )
            if failure:
                notes.append(f"{estimator.name} failed in the pilot: {failure}")
    except DesignError as error:
        raise study.document.build_input_error([error.args]) from None
    factors = [name for name, levels in plan.manifest.levels.items() if levels != [None]]
    core_count, qualifier = (
        count_usable_cores(),
        "At most about" if plan.manifest.precision else "About",
    )
    return "\n\n".join(
        [
            f"{study.document.path} is valid: {format_count(len(scenario_rows), 'scenario')}, "
            f"mechanism {study.config.censoring.mechanism}.",
            format_listing([*factors, "censoring time", "censored in pilot"], scenario_rows),
            format_listing(["estimator", "fits", "CPU time", "disk"], estimator_rows, right=3),
            *notes,
            f"{qualifier} {format_duration(total_seconds)} of CPU time "
            f"({format_duration(total_seconds / core_count)} on "
            f"{format_count(core_count, 'core')}) and {total_bytes / 1e6:,.1f} MB of disk.",
        ]
    )
