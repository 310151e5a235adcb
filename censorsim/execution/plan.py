"""Building a runnable plan from a study: inspect user code, probe the data and compute the keys."""

import itertools
import math
import os
import platform
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from censorsim._utils import forking
from censorsim._utils.files import compute_digest
from censorsim.components.estimands import SURVIVAL_ESTIMANDS
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale, ResponseKind
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.estimator_defaults import attach_variants
from censorsim.config.loader import Study
from censorsim.config.scenario import (
    Calibration,
    Design,
    DesignError,
    Scenario,
    format_scenario_label,
    list_design_columns,
)
from censorsim.config.schema import Config
from censorsim.config.validation import study as checks
from censorsim.config.validation.regressors import validate_variable_names
from censorsim.errors import InputError, format_suggestion
from censorsim.execution import entry_points, generated_censoring
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.manifest_builder import build_manifest
from censorsim.execution.plan_reuse import (
    apply_record,
    compute_resolution_digest,
    has_current_records,
)
from censorsim.execution.simulated_truths import attach_simulated_truths, bind_estimands
from censorsim.execution.task import Task
from censorsim.execution.true_model import validate_true_model
from censorsim.plugins.fingerprints import Dependencies, Fingerprints
from censorsim.plugins.supervisor import PluginProcessError, Supervisor
from censorsim.simulation import blocks
from censorsim.simulation.calibration import (
    PILOT_CALLS,
    calibrate_groups,
    compute_calibration_fingerprint,
    get_pilot_design,
)
from censorsim.simulation.cure import validate_cured_rows
from censorsim.simulation.estimand_truth import validate_estimands
from censorsim.simulation.hazard_curves import compute_true_curves
from censorsim.simulation.mean_coefficients import find_non_mean_plugins
from censorsim.simulation.smooth_terms import build_curve_grid, validate_distinct_values
from censorsim.simulation.truth import (
    compute_error_mean,
    compute_estimand_times,
    compute_estimand_truth,
    compute_stated_truth,
    compute_truth_overrides,
    describe_missing_truths,
)
from censorsim.storage.manifest import Cell, Manifest, ScenarioRecord, UnmatchedRecord
from censorsim.version import VERSION

T = TypeVar("T")

PACKAGES = ("numpy", "scipy", "numba", "pyarrow", "joblib")
DATA_REVISION = 4  # Raise it whenever the same scenario would give other data or scores.
PREDICTION_REVISION = 1  # Likewise, for the survival functions and their scores.
CENSORSIM_DEPENDENCY = "censorsim"  # The package's entry in `Manifest.calibrated_with`.
PILOT_SECONDS = 0.01  # Approximate calibration time per design column.
MAX_FORKED_SECONDS = 60.0  # Longer calibrations use the pool, which may have more processes.
MIN_FORKED_SCENARIOS = 64


@dataclass(frozen=True)
class Plan:
    """A study that is ready to run, with calibrated scenarios and loaded estimators."""

    manifest: Manifest
    scenarios: list[Scenario]
    estimators: list[Estimator]
    dependencies: Dependencies  # Those recorded while importing and probing user code.
    draw_seconds: list[float]  # By scenario: the data function's time per replicate, or 0.
    response_kinds: frozenset[ResponseKind]

    def bind_estimator(self, cell: Cell) -> Estimator:
        """Return the cell's estimator, with the factor values of the cell's scenario."""
        record = self.manifest.scenarios[cell.scenario]
        estimator = self.estimators[cell.estimator].bind_estimand_times(record.estimand_times)
        return estimator.bind_factors(self.scenarios[cell.scenario].factors)

    def build_task(self, cells: list[Cell], replicates: range) -> Task:
        """Return the task that fits `replicates` of `cells`, which must share a scenario."""
        estimators = tuple(map(self.bind_estimator, cells))
        keys = tuple(map(self.manifest.get_key, cells))
        return Task(self.scenarios[cells[0].scenario], estimators, keys, replicates)

    def estimate_cost(self, cell: Cell) -> float:
        """Estimate the seconds for one fit of `cell` from the study alone, without timing."""
        scenario = self.scenarios[cell.scenario]
        return self.bind_estimator(cell).estimate_cost(scenario.design.n, len(scenario.columns))


def validate_variant(config: Config, estimator: Estimator) -> None:
    """Raise InputError if the study conflicts with what the estimator's loaded code can do."""
    if not estimator.variant:
        return
    if message := estimator.describe_unsupported_response(config.response_kinds):
        raise InputError(message)
    is_stated = estimator.name not in config.assumed_scale_names
    if is_stated and "coefficient_scale" in estimator.explicit_keys:
        raise InputError("a survival estimator's scale is detected: remove `coefficient_scale`.")
    if estimator.truth == "mean" and estimator.scale != CoefficientScale.LOCATION:
        raise InputError("`truth: mean` does not apply to coefficients that are log hazard ratios.")


def inspect_user_code(
    study: Study, workers: WorkerPool
) -> tuple[list[Scenario], list[Estimator], Dependencies]:
    """Load the data function and the user estimators of `study`.

    Returns:
        The scenarios and estimators with their code attached, and the dependencies recorded while
        loading the estimators.

    Raises:
        DesignError: If some code cannot be loaded.
    """
    config, scenarios, estimators, dependencies = (
        study.config,
        list(study.scenarios),
        [],
        Dependencies(),
    )
    key_path: tuple[Any, ...] = ("generate",)
    try:
        if generate := scenarios[0].design.generate:
            code = workers.supervisor.inspect(generate.attach_pickled_function(study.functions))
            scenarios = [replace(s, design=replace(s.design, generate=code)) for s in scenarios]
        for index, estimator in enumerate(config.estimators):
            key_path = ("estimators", index, "model" if estimator.correction else "use")
            bound_estimator = estimator.bind_study(config.estimands, config.confidence, config.log)
            if bound_estimator.target:
                job = bound_estimator, study.directory, study.functions
                bound_estimator, new_dependencies = workers.broadcast(
                    entry_points.load_estimator, job
                )
                dependencies |= new_dependencies
                validate_variant(config, bound_estimator)
            estimators.append(bound_estimator)
    except (InputError, PluginProcessError) as error:
        raise DesignError(key_path, str(error)) from None
    return scenarios, estimators, dependencies


def probe_scenario(
    config: Config, scenario: Scenario, supervisor: Supervisor
) -> tuple[Scenario, ScenarioRecord]:
    """Draw and validate the first block of `scenario`.

    Returns:
        The scenario with its columns and curve grid, and its manifest record, whose key does not
        yet cover the calibration.
    """
    design, block = scenario.design, blocks.draw_validated_block(scenario, supervisor)
    rows, smooth_names = block.rows, block.rows.smooth_names
    generated_censoring.validate_generated_rows(config, rows)
    validate_cured_rows(config, scenario, block)
    validate_true_model(config, scenario)
    columns = list_design_columns(
        config, rows.covariates, rows.f is not None or compute_error_mean(design) != 0
    )
    for name in sorted(dict(design.beta).keys() - {*columns, *rows.latent_names}):
        hint = format_suggestion(name, columns)
        raise DesignError(("beta", name), f"not among the covariates drawn. {hint}")
    if design.generate:
        for name_issue in validate_variable_names(config, rows.covariates, rows.auxiliary_names):
            raise DesignError(*name_issue)
    if issue := next(checks.validate_design_columns(config, columns, smooth_names, design.n), None):
        raise DesignError(*issue)
    validate_distinct_values(design, rows, config.estimators)
    grid = build_curve_grid(rows)
    truth = compute_stated_truth(design, columns, rows.f is not None)
    truth |= compute_estimand_truth(config, scenario, (*columns, *smooth_names))
    truth_overrides, reasons = compute_truth_overrides(
        config, scenario, columns, truth, smooth_names
    )
    stream, checksum = f"{scenario.stream:016x}", blocks.compute_checksum(block)
    revisions = DATA_REVISION, MECHANISMS[scenario.mechanism].revision
    source = design.generate and design.generate.fingerprint
    source = design.resampled.digest if design.resampled else source
    key = compute_digest(
        stream, checksum, blocks.compute_calibrated_checksum(scenario, block), source, revisions
    )
    record = ScenarioRecord(
        scenario.factors, key, stream, checksum, list(columns), truth, grid, truth_overrides
    )
    non_mean_plugins = list(find_non_mean_plugins(config, design, rows, truth, truth_overrides))
    times = compute_estimand_times(config, scenario)
    record = replace(record, non_mean_plugins=non_mean_plugins, estimand_times=times)
    record = replace(record, missing_truth_reasons=reasons, smooth_variables=list(smooth_names))
    record = replace(record, true_curves=compute_true_curves(scenario, block, supervisor))
    return apply_record(scenario, record), record


def compute_scenario_key(
    record: ScenarioRecord, calibration: Calibration, scenario: Scenario
) -> str:
    """Return the key of `record`, extended by the calibration and what is scored on test rows.

    The calibration is rounded, since its last digits can differ between processors.
    """
    constants = [f"{value:.6g}" for value in vars(calibration).values()]
    scoring = [(PREDICTION_REVISION, scenario.horizon)] if scenario.scores_predictions else []
    return compute_digest(record.key, constants, scenario.test_rows, *scoring)


def apply_generation(key: str, generation: int) -> str:
    """Return `key` combined with `generation`. Generation 0 leaves the key unchanged."""
    return compute_digest(key, generation) if generation else key


def get_calibration_source(
    previous_manifest: Manifest | None, fingerprints: Fingerprints
) -> Manifest | None:
    """Return `previous_manifest` if no dependency of its calibrations has changed, else None."""
    dependencies = dict(previous_manifest.calibrated_with) if previous_manifest else {}
    is_current = dependencies.pop(CENSORSIM_DEPENDENCY, "") == compute_calibration_fingerprint()
    if is_current and not fingerprints.find_changed(dependencies):
        return previous_manifest
    return None


def split_evenly(items: list[T], count: int) -> list[list[T]]:
    """Split `items` into at most `count` consecutive parts of similar length."""
    size = math.ceil(len(items) / count)
    return [items[start : start + size] for start in range(0, len(items), size)]


def solve_calibrations(
    groups: list[list[Scenario]], workers: WorkerPool, draw_seconds: float
) -> list[tuple[dict[int, Calibration], Dependencies]]:
    """Return the result of `calibrate` for each of `groups`, which have distinct pilot designs."""
    if not groups:
        return []
    seconds = PILOT_SECONDS * sum(len(group[0].columns) + 2 for group in groups)
    if groups[0][0].design.generate:
        workers.scale_to_workload(seconds + PILOT_CALLS * draw_seconds * len(groups), len(groups))
        results = workers.map_unordered(calibrate_groups, [[group] for group in groups])
    elif len(groups) > 1 and seconds < MAX_FORKED_SECONDS and (count := workers.count_forks()) > 1:
        solve = partial(calibrate_groups, supervisor=workers.supervisor)
        tasks = [partial(solve, batch) for batch in split_evenly(groups, count)]
        results = iter(forking.run_tasks(tasks, count))
    else:
        workers.scale_to_workload(seconds, len(groups))
        batches = split_evenly(groups, workers.count if workers.is_local else len(groups))
        results = workers.map_unordered(calibrate_groups, batches)
    return list(itertools.chain.from_iterable(filter(None, results)))


def resolve_calibrations(
    probes: list[tuple[Scenario, ScenarioRecord]],
    previous_manifest: Manifest | None,
    workers: WorkerPool,
    draw_seconds: float,
) -> tuple[dict[int, Calibration], Dependencies]:
    """Reuse the calibrations stored for the same data, and solve the others on `workers`.

    Args:
        probes: The results of `probe_scenario`.
        previous_manifest: The manifest whose calibrations may be reused.
        workers: The pool, which is scaled to the calibrations to be solved.
        draw_seconds: The data function's time per replicate, or 0.
    response_kinds: frozenset[ResponseKind]

    Returns:
        The calibrations by scenario stream, and their dependencies.
    """
    stored = (
        {record.stream: record for record in previous_manifest.scenarios}
        if previous_manifest
        else {}
    )
    dependencies = (
        dict(previous_manifest.calibrated_with)
        if previous_manifest
        else {CENSORSIM_DEPENDENCY: compute_calibration_fingerprint()}
    )
    calibrations, unsolved, groups = {}, [], defaultdict(list)
    # By pilot design and censoring level.
    by_pilot: dict[tuple[Design | None, float | None], Calibration] = {}
    for scenario, record in probes:
        stored_record = stored.get(record.stream, record)
        calibration = Calibration(**stored_record.calibration)
        is_current = stored_record.key == compute_scenario_key(record, calibration, scenario)
        if not (design := get_pilot_design(scenario)) or is_current:
            calibrations[scenario.stream] = by_pilot[design, scenario.level] = calibration
        else:
            unsolved.append((scenario, design))
    for scenario, design in unsolved:
        if (design, scenario.level) in by_pilot:  # As when another n is added to a study.
            calibrations[scenario.stream] = by_pilot[design, scenario.level]
        else:
            groups[design].append(scenario)
    for solved, new_dependencies in solve_calibrations([*groups.values()], workers, draw_seconds):
        calibrations |= solved
        dependencies |= new_dependencies
    return calibrations, dependencies


def collect_provenance() -> dict[str, Any]:
    """Return the package versions and the platform, for the manifest."""
    versions = {"censorsim": VERSION, "python": platform.python_version()}
    versions |= {package: version(package) for package in PACKAGES}
    system = platform.uname()
    return {"versions": versions, "machine": f"{system.system} {system.release} {system.machine}"}


@contextmanager
def name_scenario_in_errors(scenario: Scenario, scenarios: list[Scenario]) -> Iterator[None]:
    """Append the label of `scenario` to a `DesignError`, unless it is the only one."""
    try:
        yield
    except DesignError as error:
        key_path, message = error.args
        suffix = f" (Scenario {format_scenario_label(scenario.factors)}.)"
        raise DesignError(key_path, message.rstrip() + suffix * (len(scenarios) > 1)) from None


def map_scenarios(
    function: Callable[[Scenario], T], scenarios: list[Scenario], workers: WorkerPool
) -> list[T]:
    """Apply `function` to each scenario, in forked processes for a large study of expressions."""
    is_serial = scenarios[0].design.generate or len(scenarios) < MIN_FORKED_SCENARIOS
    count = 1 if is_serial else workers.count_forks()

    def map_part(part: list[Scenario]) -> list[T]:
        return list(map(function, part))

    tasks = [partial(map_part, part) for part in split_evenly(scenarios, count)]
    return list(itertools.chain.from_iterable(forking.run_tasks(tasks, count)))


def resolve_scenarios(
    study: Study,
    scenarios: list[Scenario],
    workers: WorkerPool,
    previous_manifest: Manifest | None,
    generations: Mapping[str, int],
) -> tuple[list[ScenarioRecord], Dependencies, list[float]]:
    """Probe and calibrate `scenarios`, or raise `DesignError`.

    Returns:
        Their records, the dependencies of the calibrations, and `Plan.draw_seconds`.
    """

    def probe(scenario: Scenario) -> tuple[tuple[Scenario, ScenarioRecord], float]:
        start_time = time.perf_counter()
        with name_scenario_in_errors(scenario, scenarios):
            probed, record = probe_scenario(study.config, scenario, workers.supervisor)
        if not (generate := scenario.design.generate):
            return (probed, record), 0.0
        seconds = (time.perf_counter() - start_time) / blocks.get_block_size(scenario.design)
        key = apply_generation(record.key, generations.get(generate.fingerprint, 0))
        return (probed, replace(record, key=key)), seconds

    results = map_scenarios(probe, scenarios, workers)
    probes, draw_seconds = [pair for pair, _ in results], [seconds for _, seconds in results]
    source = get_calibration_source(previous_manifest, Fingerprints(study.directory))
    calibrations, calibrated_with = resolve_calibrations(probes, source, workers, max(draw_seconds))
    records = [
        replace(
            record,
            key=compute_scenario_key(record, calibrations[scenario.stream], scenario),
            calibration=vars(calibrations[scenario.stream]),
        )
        for scenario, record in probes
    ]
    return records, calibrated_with, draw_seconds


def validate_scenario_estimands(
    config: Config, scenarios: list[Scenario], records: list[ScenarioRecord], supervisor: Supervisor
) -> None:
    """Raise `DesignError` unless each calibrated scenario's follow-up reaches its estimands."""
    needs_arms = any(SURVIVAL_ESTIMANDS in e.model.terms for e in config.estimators)
    for scenario, record in zip(scenarios, records, strict=True):
        if record.estimand_times:
            with name_scenario_in_errors(scenario, scenarios):
                validate_estimands(scenario, bind_estimands(config, record), supervisor, needs_arms)


def make_plan(
    study: Study,
    output_directory: Path,
    workers: WorkerPool,
    previous_manifest: Manifest | None = None,
    generations: Mapping[str, int] | None = None,
    simulates_truths: bool = True,
) -> Plan:
    """Build the plan for `study`. Nothing is written.

    Args:
        study: The validated study.
        output_directory: Where the results will be stored.
        workers: The pool that loads user code and solves calibrations.
        previous_manifest: The manifest already in `output_directory`, if any.
        generations: The generation of each code unit. Defaults to those of `previous_manifest`.
        simulates_truths: Whether to compute the estimands' true values and the limits.

    Raises:
        InputError: If user code or the probed data are invalid.
    """
    if generations is None:
        generations = previous_manifest.generations if previous_manifest else {}
    provenance = collect_provenance()
    try:
        scenarios, estimators, dependencies = inspect_user_code(study, workers)
        study = replace(
            study, config=attach_variants(study.config, [e.variant for e in estimators])
        )
        with name_scenario_in_errors(scenarios[0], scenarios):
            returned_keys = generated_censoring.list_generated_keys(
                scenarios[0], workers.supervisor
            )
        if "z" in returned_keys:
            study, scenarios = generated_censoring.remove_censoring_levels(study, scenarios)
        study = generated_censoring.attach_generated_kinds(study, returned_keys)
        if previous_manifest and has_current_records(
            previous_manifest, study, provenance, workers.supervisor
        ):
            records, calibrated_with = (
                previous_manifest.scenarios,
                previous_manifest.calibrated_with,
            )
            draw_seconds = [0.0] * len(scenarios)
        else:
            records, calibrated_with, draw_seconds = resolve_scenarios(
                study, scenarios, workers, previous_manifest, generations
            )
        scenarios = list(map(apply_record, scenarios, records))
        keys = [compute_digest(estimator.get_cache_key_fields()) for estimator in estimators]
        keys = [apply_generation(key, generations.get(key, 0)) for key in keys]
        if simulates_truths:
            validate_scenario_estimands(study.config, scenarios, records, workers.supervisor)
            keyed_estimators = list(zip(estimators, keys, strict=True))
            records = attach_simulated_truths(
                study, scenarios, records, keyed_estimators, workers, previous_manifest
            )
    except DesignError as error:
        key_path, message = error.args
        raise study.document.build_input_error([(key_path, message.rstrip())]) from None
    path = study.document.path
    source = os.path.relpath(path.absolute(), output_directory.resolve())
    manifest = build_manifest(
        study.config, records, keys, study.printed, path.stem, source, provenance
    )
    reasons = [record.missing_truth_reasons for record in records]
    manifest = replace(
        manifest,
        source_digest=study.digest,
        overrides=study.overrides,
        calibrated_with=calibrated_with,
        resolved_with=compute_resolution_digest(study, records, provenance),
        generations={key: number for key, number in generations.items() if number},
        unmatched_printed=[UnmatchedRecord(*rows) for rows in study.unmatched_printed],
        cautions=[*manifest.cautions, *describe_missing_truths(study.config, scenarios, reasons)],
    )
    dependencies |= {
        name: fingerprint
        for name, fingerprint in calibrated_with.items()
        if name != CENSORSIM_DEPENDENCY
    }
    dependencies |= workers.supervisor.get_dependencies(scenarios[0].design.generate)
    if table := study.config.resampled_table:
        dependencies |= table.dependencies
    response_kinds = study.config.response_kinds
    return Plan(manifest, scenarios, estimators, dependencies, draw_seconds, response_kinds)
