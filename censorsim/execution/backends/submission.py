"""The snapshot that `submit` saves, so that its jobs run exactly that study and code, or stop."""

import glob
import json
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

from censorsim._utils.files import compute_digest
from censorsim.config.loader import load_stored_study
from censorsim.errors import CensorsimError
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.collector import ResultCollector
from censorsim.execution.generations import find_stale_units
from censorsim.execution.plan import Plan, make_plan
from censorsim.execution.run import compute_shard
from censorsim.plugins.fingerprints import Dependencies, Fingerprints, describe_dependency
from censorsim.storage.directory import read_manifest_file, serialize_manifest
from censorsim.storage.reader import Store


def build_changed_error(description: str) -> CensorsimError:
    """Return the error for a dependency, named by `description`, that changed after submission."""
    return CensorsimError(
        f"Changed since this job was submitted: {description}. "
        "Run `submit` again to use the current version."
    )


def freeze_study(output_directory: Path, plan: Plan, store: Store) -> tuple[Path, str]:
    """Return the path and JSON text of a snapshot of the manifest and all known dependencies."""
    known = dict(plan.dependencies)
    for dependencies in store.get_dependencies(plan.manifest).values():
        known |= dependencies
    content = serialize_manifest(plan.manifest) | {"known": known}
    return output_directory / "slurm" / f"study-{compute_digest(content)}.json", json.dumps(content)


class SubmittedFingerprints(Fingerprints):
    """Fingerprints that reject any dependency that has changed since the submission.

    A dependency that is not in the snapshot must be older than it. Age is measured by the status
    change time (ctime), which `mv` and `cp -p` cannot preserve.
    """

    def __init__(self, study_directory: Path, snapshot_path: Path) -> None:
        super().__init__(study_directory)
        self.known: Dependencies = json.loads(snapshot_path.read_bytes())["known"]
        self.submission_time_ns = snapshot_path.stat().st_ctime_ns

    def list_dependency_files(self, name: str, fingerprint: str) -> list[Path]:
        """Return the paths whose ctime stands for the age of dependency `name`."""
        kind, _, target = name.partition(" ")
        if kind == "package":
            spec = PathFinder.find_spec(target, self.import_path)
            return [Path(spec.origin)] if spec and spec.origin else []
        if kind == "pattern":
            matches = glob.glob(target, root_dir=self.study_directory, recursive=True)  # noqa: PTH207
            return [self.study_directory / match for match in matches]
        return self.resolve_paths(name, fingerprint)

    def is_unchanged(self, name: str, fingerprint: str) -> bool:
        """Return whether dependency `name` matches the snapshot, or else is older than it."""
        if name in self.known:
            return self.known[name] == fingerprint
        files = filter(Path.is_file, self.list_dependency_files(name, fingerprint))
        return all(file.stat().st_ctime_ns <= self.submission_time_ns for file in files)

    def find_changed(self, dependencies: Dependencies) -> list[str]:
        """Raise if any of `dependencies` changed after submission, else check them as usual."""
        for name, fingerprint in dependencies.items():
            if not self.is_unchanged(name, fingerprint):
                raise build_changed_error(describe_dependency(name))
        return super().find_changed(dependencies)


def run_submitted_shard(
    snapshot_path: Path,
    study_path: Path,
    workers: WorkerPool,
    shard: tuple[int, int],
    retry_failed: bool,
) -> bool:
    """Run `shard` of the study saved at `snapshot_path`, and return whether it is complete.

    `study_path` only locates the user code, and need not exist.

    Raises:
        CensorsimError: If the code, its dependencies or the data changed after submission.
    """
    manifest, output_directory = read_manifest_file(snapshot_path), snapshot_path.parent.parent
    study = load_stored_study(manifest.config, study_path)
    fingerprints = SubmittedFingerprints(study.directory, snapshot_path)
    for name in fingerprints.find_changed(fingerprints.known):
        raise build_changed_error(describe_dependency(name))
    plan = make_plan(study, output_directory, workers, manifest)
    if plan.manifest.get_keys() != manifest.get_keys():
        raise build_changed_error("censorsim, or the data that it draws on this machine")
    store = Store(output_directory, manifest)
    if retry_failed:
        store.retry_failures(manifest.get_keys())
    plan = replace(plan, manifest=manifest)
    for unit, change in find_stale_units(study, plan, store, workers):
        raise build_changed_error(f"something that {unit.name} depends on ({change})")
    return compute_shard(study, plan, ResultCollector(store, fingerprints, workers), *shard)
