"""The `run` command: compute the missing fits, store them, and summarise the study."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from censorsim._utils import console
from censorsim.config.loader import Study
from censorsim.config.scenario import DesignError, format_scenario_label
from censorsim.errors import format_count
from censorsim.execution import entry_points
from censorsim.execution.backends.pool import WorkerLostError, WorkerPool
from censorsim.execution.collector import ResultCollector
from censorsim.execution.compilation import prepare_kernels
from censorsim.execution.generations import (
    build_verified_plan,
    require_unmixed_fits,
    verify_finished_fits,
)
from censorsim.execution.memory import estimate_worker_bytes
from censorsim.execution.plan import Plan
from censorsim.execution.preflight import run_preflight
from censorsim.execution.scheduler import RangesByCell, Scheduler
from censorsim.execution.shards import assign_shards
from censorsim.kernels.catalog import list_kernels
from censorsim.metrics.results import Results, compute_results
from censorsim.metrics.stopping import ReplicateTargets
from censorsim.metrics.summary import summarise_in_worker
from censorsim.plugins.fingerprints import Fingerprints
from censorsim.storage import ranges
from censorsim.storage.directory import read_previous_manifest, record_study
from censorsim.storage.manifest import Cell
from censorsim.storage.provenance import record_r_versions
from censorsim.storage.reader import CorruptFileError, Store
from censorsim.storage.writer import compact, write_schema

MAX_WORKER_LOSSES = 3
MIN_TIMED_SECONDS = 2.0  # After this much serial work, its timings decide whether workers start.


def require_fixed_replicates(study: Study, option: str) -> None:
    """Raise InputError if `study` has a precision target, which `option` cannot split."""
    if not isinstance(study.config.replicates, int):
        message = f"a precision cannot be split by {option}. Give --replicates N."
        raise study.document.build_input_error([(("replicates",), message)])


def open_output_directory(
    study: Study,
    output_directory: Path,
    workers: WorkerPool,
    retry_failed: bool = False,
    record: bool = True,
) -> tuple[Plan, Store]:
    """Plan `study` against the stored fits, and print why any of them cannot be reused.

    Args:
        study: The validated study.
        output_directory: The results directory, which need not exist.
        workers: The pool for planning and verification.
        retry_failed: Whether stored failures count as missing.
        record: Whether to write the manifest.

    Returns:
        The plan, and the store with the reusable fits selected.
    """
    previous_manifest = read_previous_manifest(output_directory)
    store = Store(output_directory)
    table = study.config.resampled_table
    for notice in table.notices if table else ():
        console.print_notice(notice)
    plan = build_verified_plan(study, store, workers, previous_manifest, retry_failed)
    checksums = (
        {s.stream: s.checksum for s in previous_manifest.scenarios} if previous_manifest else {}
    )
    is_explained = table and plan.manifest.outdated  # The changed file has been named.
    if not is_explained and any(
        checksums.get(s.stream, s.checksum) != s.checksum for s in plan.manifest.scenarios
    ):
        console.print_notice(
            "The same seed now gives other data: NumPy's random streams, "
            f"{'`resample`' if table else 'the data function'} or censorsim changed. "
            "Earlier fits are kept, but not used."
        )
    if record:
        record_study(output_directory, plan.manifest, previous_manifest)
    return plan, store


def subtract_work(
    requested: RangesByCell, get_excluded_ranges: Callable[[Cell], list[range]]
) -> RangesByCell:
    """Return `requested` without each cell's excluded ranges, dropping cells left empty."""
    gaps = {
        cell: [
            gap
            for span in spans
            for gap in ranges.find_missing_ranges(span, get_excluded_ranges(cell))
        ]
        for cell, spans in requested.items()
    }
    return {cell: spans for cell, spans in gaps.items() if spans}


def find_missing_work(plan: Plan, store: Store, requested: RangesByCell) -> RangesByCell:
    """Return the part of `requested` that `store` does not contain."""
    return subtract_work(
        requested, lambda cell: store.get_stored_ranges(plan.manifest.get_key(cell))
    )


def print_reuse_notice(
    plan: Plan, store: Store, requested_count: int, missing: RangesByCell
) -> None:
    """Print how many fits are reused, to be computed, and stored but unused."""
    missing_count = sum(map(ranges.count_replicates, missing.values()))
    console.print_notice(
        f"Reusing {format_count(requested_count - missing_count, 'stored fit')}; "
        f"{missing_count:,} to compute."
    )
    current_keys, outdated = plan.manifest.get_keys(), set(plan.manifest.outdated)
    versions = ((segment.version, len(segment.replicates)) for segment in store.iter_segments())
    if unused_count := sum(
        count
        for version, count in versions
        if version.key not in current_keys or version.dependency_digest in outdated
    ):
        console.print_notice(
            f"{format_count(unused_count, 'fit')} of other designs, settings or code: "
            "kept, not used."
        )


def run_tasks(
    plan: Plan, missing: RangesByCell, collector: ResultCollector, fit_seconds: dict[int, float]
) -> None:
    """Schedule and execute the `missing` fits, and pass their results to `collector`.

    `fit_seconds` gives the measured time per fit by estimator index, where it is known.
    """
    workers = collector.workers
    scheduler = Scheduler(plan, missing, fit_seconds, workers.is_local)
    workers.bytes_per_worker = estimate_worker_bytes(plan.scenarios, plan.estimators)
    workers.scale_to_workload(scheduler.estimate_remaining_seconds(), scheduler.fit_count)
    estimators = [plan.estimators[index] for index in {cell.estimator for cell in missing}]
    prepare_kernels(list_kernels(estimators, response_kinds=plan.response_kinds), workers)
    tasks = map(collector.assign_output_file, scheduler.iter_tasks(workers.count))
    with console.show_progress() as update_progress:
        for result in workers.map_unordered(entry_points.execute_and_store_task, tasks):
            if result:
                scheduler.record_result(result)
                collector.collect_result(result)
                if not workers.executor and scheduler.spent_seconds > MIN_TIMED_SECONDS:
                    workers.scale_to_workload(
                        scheduler.estimate_remaining_seconds(),
                        scheduler.fit_count - scheduler.finished_fit_count,
                    )
            collector.writer.save_if_due()
            update_progress(*scheduler.get_progress())
    collector.finish()


def compute_missing_fits(
    study: Study, plan: Plan, collector: ResultCollector, find_missing: Callable[[], RangesByCell]
) -> None:
    """Compute fits in rounds until `find_missing` returns only this run's transient failures.

    A precision target or a lost worker needs more than one round.

    Raises:
        WorkerLostError: After MAX_WORKER_LOSSES losses with no result between them.
    """
    store, workers, writer, loss_count = collector.store, collector.workers, collector.writer, 0
    collector.version_checker.check(plan.dependencies)
    start_time = time.monotonic()
    while True:
        store.rename_corrupt_files(*store.corrupt_files)
        store.refresh()
        require_unmixed_fits(plan, store)
        missing = subtract_work(
            find_missing(), lambda cell: collector.transient_failures[plan.manifest.get_key(cell)]
        )
        if not missing:
            break
        initial_result_count, fit_seconds = collector.result_count, {}
        try:
            with suppress(CorruptFileError):
                for index, success in run_preflight(plan, store, missing, workers).items():
                    collector.successful_tasks[plan.estimators[index].name], fit_seconds[index] = (
                        success
                    )
            run_tasks(plan, missing, collector, fit_seconds)
        except DesignError as error:
            raise study.document.build_input_error([error.args]) from None
        except WorkerLostError as error:
            loss_count = 1 if collector.result_count > initial_result_count else loss_count + 1
            if loss_count == MAX_WORKER_LOSSES:
                raise
            console.print_notice(f"{error} Its work is being redone.")
        finally:
            writer.save()
    if collector.result_count:
        verify_finished_fits(study, plan, store, workers, time.monotonic() - start_time)


def compute_shard(
    study: Study, plan: Plan, collector: ResultCollector, shard: int, shard_count: int
) -> bool:
    """Compute the missing fits of `shard`, counted from 1, and return whether it is complete."""
    requested, store = assign_shards(plan, shard_count)[shard - 1], collector.store
    print_reuse_notice(
        plan,
        store,
        sum(map(ranges.count_replicates, requested.values())),
        find_missing_work(plan, store, requested),
    )
    compute_missing_fits(study, plan, collector, lambda: find_missing_work(plan, store, requested))
    write_schema(store)
    record_r_versions(store)
    if missing_count := sum(
        map(ranges.count_replicates, find_missing_work(plan, store, requested).values())
    ):
        console.print_notice(
            f"{format_count(missing_count, 'fit')} failed with transient errors. "
            "`censorsim status` lists them, and the next run retries them."
        )
    else:
        console.print_notice(
            f"Shard {shard} of {shard_count} is stored in {store.directory.parent}."
        )
    return not missing_count


def run_shard(
    study: Study,
    output_directory: Path,
    workers: WorkerPool,
    shard: tuple[int, int],
    retry_failed: bool,
) -> bool:
    """Run `shard`, which is (number, shard count), and return whether it is complete."""
    require_fixed_replicates(study, "--shard")
    plan, store = open_output_directory(study, output_directory, workers, retry_failed)
    return compute_shard(
        study, plan, ResultCollector(store, Fingerprints(study.directory), workers), *shard
    )


def summarise_on_workers(workers: WorkerPool, targets: ReplicateTargets) -> None:
    """Update `targets.latest_summaries`, dividing the scenarios among the local workers."""
    counts, step = list(targets.compute_target_counts().items()), workers.count
    jobs = [
        (targets.manifest, targets.store.directory.parent, dict(counts[index::step]))
        for index in range(step)
    ]
    for summaries in workers.map_unordered(summarise_in_worker, jobs):
        targets.latest_summaries |= summaries or {}


def run_study(
    study: Study, output_directory: Path, workers: WorkerPool, retry_failed: bool = False
) -> Results:
    """Compute the fits of `study` that `output_directory` lacks, and return the results.

    With `retry_failed`, stored failures are computed again.
    """
    if not output_directory.exists() and any(
        estimator.target for estimator in study.config.estimators
    ):
        # User code can take seconds to load, so start the workers now and load it in parallel.
        count = study.config.replicates
        max_replicates = count if isinstance(count, int) else count.max
        workers.bytes_per_worker = estimate_worker_bytes(study.scenarios, study.config.estimators)
        workers.scale_to_workload(math.inf, len(study.scenarios) * max_replicates)
    plan, store = open_output_directory(study, output_directory, workers, retry_failed)
    while True:
        # The store drops a corrupt file, so the next iteration finds its fits missing.
        with suppress(CorruptFileError):
            targets = ReplicateTargets(plan.manifest, store)
            print_reuse_notice(
                plan,
                store,
                sum(map(sum, targets.compute_target_counts().values())),
                targets.find_missing_ranges(),
            )
            compute_missing_fits(
                study,
                plan,
                ResultCollector(store, Fingerprints(study.directory), workers),
                targets.find_missing_ranges,
            )
            compact(store)
            record_r_versions(store)
            if workers.is_local and workers.executor and not targets.find_missing_ranges():
                summarise_on_workers(workers, targets)
            results = compute_results(targets)
            break
    for scenario in targets.find_imprecise_scenarios():
        label = format_scenario_label(plan.scenarios[scenario].factors)
        console.print_notice(f"{label}: reached `max` before the precision.")
    return results
