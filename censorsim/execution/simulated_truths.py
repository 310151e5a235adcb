"""The true values that need simulation: `rmst` and `survival` estimands, and `truth: limit`.

Each is computed from fixed random streams, so it does not depend on the study's seed, its replicate
count or the process. It is stored under a key of its inputs, and reused while they are unchanged.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from censorsim._utils import console
from censorsim._utils.files import compute_digest
from censorsim.components.estimands import SurvivalEstimand
from censorsim.components.estimator import Estimator
from censorsim.config.loader import Study
from censorsim.config.scenario import DesignError, Scenario, format_scenario_label
from censorsim.config.schema import Config
from censorsim.data.arrays import Array
from censorsim.errors import InputError, format_count, format_list
from censorsim.execution.backends.pool import WorkerPool
from censorsim.plugins.code import Code
from censorsim.plugins.fingerprints import Fingerprints
from censorsim.plugins.supervisor import PluginProcessError, Supervisor
from censorsim.simulation.estimand_truth import compute_estimand_batches
from censorsim.storage.manifest import ESTIMAND_TRUTH, Manifest, ScenarioRecord, TruthRecord
from censorsim.storage.provenance import SOURCE_DIGEST

LIMIT_SAMPLE_COUNT = 16
LIMIT_ROWS, USER_CODE_LIMIT_ROWS = 1 << 16, 10_000  # The defaults of `limit_rows`.
MAX_LIMIT_VALUES = 1 << 24  # In the design matrix of one data set, unless `limit_rows` is set.
ESTIMAND_SECONDS = 0.05  # Approximate, for one scenario. It only sizes the worker pool.


def build_truth_record(
    key: str, batches: Mapping[str, Array], supervisor: Supervisor, *code: Code | None
) -> TruthRecord:
    """Return the mean of each term's independent values and its SE, if all of them are finite."""
    finite = {term: values for term, values in batches.items() if np.isfinite(values).all()}
    return TruthRecord(
        key,
        {term: float(values.mean()) for term, values in finite.items()},
        {term: float(values.std(ddof=1) / len(values) ** 0.5) for term, values in finite.items()},
        dict(sorted(supervisor.get_dependencies(*code).items())),
    )


@dataclass(frozen=True)
class EstimandJob:
    """The computation of the estimands of one design."""

    key: str
    scenario: Scenario
    estimands: tuple[SurvivalEstimand, ...]

    def estimate_cost(self) -> float:
        """Return the approximate seconds of `compute_truth`."""
        return ESTIMAND_SECONDS

    def compute_truth(self, supervisor: Supervisor) -> TruthRecord:
        """Return the true value of each estimand that has one."""
        design = self.scenario.design
        batches = compute_estimand_batches(design, self.estimands, supervisor)
        return build_truth_record(self.key, batches, supervisor, design.generate)


@dataclass(frozen=True)
class LimitJob:
    """The computation of one estimator's limit in one scenario."""

    key: str
    scenario: Scenario
    estimator: Estimator
    estimator_index: int
    replicate_count: int  # Pooled in each large data set.

    @property
    def row_count(self) -> int:
        """The rows of each large data set."""
        return self.replicate_count * self.scenario.design.n

    def estimate_cost(self) -> float:
        """Return the approximate seconds of `compute_truth`."""
        column_count = len(self.scenario.columns)
        return LIMIT_SAMPLE_COUNT * self.estimator.estimate_cost(self.row_count, column_count)

    def compute_truth(self, supervisor: Supervisor) -> TruthRecord:
        """Return the limit of each term, or raise `DesignError` if there is none."""
        from censorsim.execution.limit_fits import fit_pooled_samples  # It loads numba.

        scenario, estimator = self.scenario, self.estimator
        key_path = ("estimators", self.estimator_index, "truth")
        try:
            estimates = fit_pooled_samples(
                scenario, estimator, self.replicate_count, LIMIT_SAMPLE_COUNT, supervisor
            )
        except (InputError, PluginProcessError) as error:
            message = (
                f"the limit needs fits to {self.row_count:,} rows (`limit_rows`), and one failed "
                f"in the scenario {format_scenario_label(scenario.factors)}: {error}"
            )
            raise DesignError(key_path, message) from None
        code = scenario.design.generate, estimator.code
        record = build_truth_record(self.key, estimates, supervisor, *code)
        if not record.values:
            raise DesignError(key_path, f"{estimator.name} gives no estimate, so it has no limit.")
        return record


TruthJob = EstimandJob | LimitJob


def execute_truth_job(job: TruthJob, supervisor: Supervisor) -> TruthRecord:
    """Run `job` on a worker."""
    return job.compute_truth(supervisor)


def bind_estimands(config: Config, record: ScenarioRecord) -> tuple[SurvivalEstimand, ...]:
    """Return the `rmst` and `survival` estimands with the times of one scenario."""
    definitions = config.get_estimand_definitions().items()
    return tuple(entry.bind_time(name, record.estimand_times[name]) for name, entry in definitions)


def count_pooled_replicates(estimator: Estimator, scenario: Scenario) -> int:
    """Return the replicates in each data set from which the limit of `estimator` is computed."""
    default = USER_CODE_LIMIT_ROWS if estimator.target else LIMIT_ROWS
    default = min(default, MAX_LIMIT_VALUES // max(len(scenario.columns), 1))
    return math.ceil((estimator.explicit_keys.get("limit_rows") or default) / scenario.design.n)


def iter_jobs(
    config: Config,
    scenario: Scenario,
    record: ScenarioRecord,
    estimators: Sequence[tuple[Estimator, str]],
) -> Iterator[tuple[str, TruthJob]]:
    """Yield the jobs of one scenario, each with its name in `ScenarioRecord.simulated_truths`."""
    if estimands := bind_estimands(config, record):
        # Scenarios that differ only in their censoring level have one design, and so one job.
        population = record.key if scenario.design.generate else repr(scenario.design)
        key = compute_digest(population, repr(estimands), SOURCE_DIGEST)
        yield ESTIMAND_TRUTH, EstimandJob(key, scenario, estimands)
    for index, (estimator, estimator_key) in enumerate(estimators):
        if estimator.truth == "limit":
            bound = estimator.bind_estimand_times(record.estimand_times)
            count = count_pooled_replicates(estimator, scenario)
            key = compute_digest(record.key, estimator_key, count, SOURCE_DIGEST)
            job = LimitJob(key, scenario, bound.bind_factors(scenario.factors), index, count)
            yield estimator.name, job


def announce_user_code(jobs: Sequence[TruthJob]) -> None:
    """Print a notice if limits need fits of user code, which may be slow on large data sets."""
    if slow_jobs := [job for job in jobs if isinstance(job, LimitJob) and job.estimator.target]:
        names = format_list(list(dict.fromkeys(job.estimator.name for job in slow_jobs)))
        fit_count = format_count(LIMIT_SAMPLE_COUNT * len(slow_jobs), "fit")
        row_count = max(job.row_count for job in slow_jobs)
        console.print_notice(
            f"`truth: limit` needs {fit_count} of {names} to up to {row_count:,} rows "
            "(`limit_rows`)."
        )


def attach_simulated_truths(
    study: Study,
    scenarios: Sequence[Scenario],
    records: list[ScenarioRecord],
    estimators: Sequence[tuple[Estimator, str]],
    workers: WorkerPool,
    previous_manifest: Manifest | None,
) -> list[ScenarioRecord]:
    """Return `records` with their `simulated_truths`, or raise `DesignError`.

    Args:
        study: The validated study.
        scenarios: Its calibrated scenarios.
        records: Their manifest records.
        estimators: Each loaded estimator with its cache key.
        workers: The pool, which is scaled to the values to be computed.
        previous_manifest: The manifest whose values may be reused.
    """
    jobs_by_scenario = [
        dict(iter_jobs(study.config, scenario, record, estimators))
        for scenario, record in zip(scenarios, records, strict=True)
    ]
    jobs = {job.key: job for by_name in jobs_by_scenario for job in by_name.values()}
    if not jobs:
        return records
    fingerprints = Fingerprints(study.directory)
    truths = {
        truth.key: truth
        for record in (previous_manifest.scenarios if previous_manifest else ())
        for truth in record.simulated_truths.values()
        if truth.key in jobs and not fingerprints.find_changed(truth.dependencies)
    }
    pending = [job for key, job in jobs.items() if key not in truths]
    announce_user_code(pending)
    workers.scale_to_workload(sum(job.estimate_cost() for job in pending), len(pending))
    results = workers.map_unordered(execute_truth_job, pending)
    truths |= {truth.key: truth for truth in results if truth}
    return [
        replace(record, simulated_truths={name: truths[job.key] for name, job in by_name.items()})
        for record, by_name in zip(records, jobs_by_scenario, strict=True)
    ]
