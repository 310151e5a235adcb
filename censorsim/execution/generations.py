"""Separating fits that user code produced before and after a change that no fingerprint shows.

Each code unit has a generation number, which is part of its fits' keys. When recomputation rejects
a generation, the unit moves to the first one whose fits it reproduces, or that has no fits.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from censorsim._utils import console
from censorsim.config.loader import Study
from censorsim.config.scenario import DesignError
from censorsim.errors import CensorsimError
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.invalidation import exclude_outdated_fits
from censorsim.execution.plan import Plan, make_plan
from censorsim.execution.recomputation import CodeUnit, Verifier, list_code_units
from censorsim.plugins.fingerprints import Fingerprints
from censorsim.storage.manifest import Manifest
from censorsim.storage.reader import CorruptFileError, Store

# Seconds of recomputation for each code unit. After a run, also at most this proportion of it.
BUDGET_SECONDS, FINAL_BUDGET_PROPORTION = 2.0, 0.02
MIXED_VERSIONS = "an earlier check found fits of two versions among them"


def find_change(study: Study, verifier: Verifier) -> str | None:
    """Describe how the verifier's code unit differs from its stored fits, if it does."""
    try:
        return verifier.find_change()
    except DesignError as error:
        raise study.document.build_input_error([error.args]) from None
    except CorruptFileError:  # The store has dropped that file, so its fits are now missing.
        return find_change(study, replace(verifier, elapsed=0.0, compared=[]))


def find_stale_units(
    study: Study, plan: Plan, store: Store, workers: WorkerPool
) -> Iterator[tuple[CodeUnit, str]]:
    """Yield each code unit whose stored fits must not be reused, and the reason.

    If the only difference is that a stored failure now succeeds, `store` is made to count that
    unit's failures as missing.
    """
    for unit in list_code_units(plan, store):
        keys = set(map(plan.manifest.get_key, unit.cells))
        verifier = Verifier(plan, store, workers, unit, BUDGET_SECONDS)
        if change := MIXED_VERSIONS if keys & store.mixed_keys else find_change(study, verifier):
            yield unit, change
            if unit.is_data_function:  # All estimators' fits are stale with it.
                return
        elif verifier.has_stale_failures:
            console.print_notice(
                f"A stored failure of {unit.name} now succeeds. Its failures are retried."
            )
            store.retry_failures(keys)


def build_verified_plan(
    study: Study,
    store: Store,
    workers: WorkerPool,
    previous_manifest: Manifest | None,
    retry_failed: bool,
) -> Plan:
    """Plan the study so that its keys select no stale fit, and apply that selection to `store`."""
    generations = dict(previous_manifest.generations) if previous_manifest else {}
    rejected: dict[str, set[int]] = defaultdict(set)
    fingerprints = Fingerprints(study.directory)
    for attempt in itertools.count():
        plan = make_plan(study, store.directory.parent, workers, previous_manifest, generations)
        manifest = exclude_outdated_fits(
            plan.manifest, None if attempt else previous_manifest, store, fingerprints
        )
        plan, store.manifest = replace(plan, manifest=manifest), manifest
        store.select_current_segments()
        # A run that stopped before its first fit leaves an empty generation, so retry older ones.
        units = () if attempt else list_code_units(plan, store)
        if empty := {unit.key for unit in units if not unit.sampled_cells} & generations.keys():
            generations = {key: number for key, number in generations.items() if key not in empty}
            continue
        if retry_failed:
            store.retry_failures(manifest.get_keys())
        if not (stale := list(find_stale_units(study, plan, store, workers))):
            break
        for unit, change in stale:
            if not rejected[unit.key]:
                console.print_notice(
                    f"{unit.name} does not reproduce its stored fits: {change}. Something that it "
                    "depends on has changed, so those fits are not used."
                )
            rejected[unit.key].add(manifest.generations.get(unit.key, 0))
            generations[unit.key] = next(
                n for n in itertools.count() if n not in rejected[unit.key]
            )
    return plan


def build_mixed_versions_error(name: str, reason: str) -> CensorsimError:
    """Return the error for code `name`, whose stored fits come from more than one version."""
    return CensorsimError(
        f"{name} changed during the run, or differs between machines: {reason}. Its stored fits "
        "are not used. Run or submit the study again to refit them."
    )


def require_unmixed_fits(plan: Plan, store: Store) -> None:
    """Stop if another process has marked any of this plan's fits as mixed."""
    if store.mixed_keys and plan.manifest.get_keys() & store.mixed_keys:
        raise build_mixed_versions_error("The study's code", MIXED_VERSIONS)


def verify_finished_fits(
    study: Study, plan: Plan, store: Store, workers: WorkerPool, run_seconds: float
) -> None:
    """Detect a change during a run, or between concurrent shards, and mark the fits as mixed."""
    budget = min(BUDGET_SECONDS, FINAL_BUDGET_PROPORTION * run_seconds)
    for unit in list_code_units(plan, store):
        verifier = Verifier(plan, store, workers, unit, budget, compares_failures=False)
        if change := find_change(study, verifier):
            store.exclude_mixed_keys(map(plan.manifest.get_key, unit.cells))
            raise build_mixed_versions_error(unit.name, change)
