"""Invalidating the fits of user code whose files or packages have changed."""

from dataclasses import replace
from pathlib import Path

from censorsim._utils import console
from censorsim.config.loader import read_study
from censorsim.errors import CensorsimError, format_list
from censorsim.plugins.fingerprints import (
    Dependencies,
    Fingerprints,
    build_changed_dependency_error,
    describe_dependency,
)
from censorsim.storage.manifest import Manifest
from censorsim.storage.reader import Store

MAX_LISTED_CHANGES = 5


def describe_changes(
    dependencies_by_digest: dict[str, Dependencies], fingerprints: Fingerprints
) -> str:
    """List the dependencies that no longer match `fingerprints`, or return "" if none."""
    names = sorted(
        {
            describe_dependency(name)
            for dependencies in dependencies_by_digest.values()
            for name in fingerprints.find_changed(dependencies)
        }
    )
    remainder = (
        [f"{len(names) - MAX_LISTED_CHANGES:,} more"] if len(names) > MAX_LISTED_CHANGES else []
    )
    return format_list(names[:MAX_LISTED_CHANGES] + remainder)


def exclude_outdated_fits(
    manifest: Manifest, previous_manifest: Manifest | None, store: Store, fingerprints: Fingerprints
) -> Manifest:
    """Return `manifest` with `outdated` set to the digests of changed dependency sets.

    Prints what has changed since the fits of `previous_manifest` were stored.
    """
    if previous_manifest and (
        changes := describe_changes(store.get_dependencies(previous_manifest), fingerprints)
    ):
        console.print_notice(
            f"Changed since the fits were stored: {changes}. The affected fits are recomputed."
        )
    stored = store.get_dependencies(manifest)
    return replace(
        manifest, outdated=sorted(key for key in stored if fingerprints.find_changed(stored[key]))
    )


class DependencyVersionChecker:
    """Checks that all fits of a run used the same version of each file and package."""

    def __init__(self, fingerprints: Fingerprints) -> None:
        self.fingerprints, self.verified = fingerprints, Dependencies()

    def check(self, dependencies: Dependencies) -> None:
        """Raise if `dependencies` conflict with earlier batches or with the current files."""
        if dependencies.items() <= self.verified.items():
            return
        conflicting_names = [
            name
            for name, fingerprint in dependencies.items()
            if self.verified.get(name, fingerprint) != fingerprint
        ]
        for name in conflicting_names + self.fingerprints.find_changed(dependencies):
            raise build_changed_dependency_error(name)
        self.verified |= dependencies


def describe_study_differences(
    output_directory: Path, manifest: Manifest, store: Store
) -> list[str]:
    """Return notes on how the stored results differ from the current study file.

    Command-line overrides are always reported, and edits only if the study file exists.
    """
    path, notes = (output_directory.resolve() / manifest.source).resolve(), []
    if manifest.overrides:
        options = " ".join(f"--{key} {value}" for key, value in manifest.overrides.items())
        notes.append(f"These results were run with {options}, which overrides the study file.")
    if not (manifest.source_digest and path.is_file()):
        return notes
    changes = describe_changes(store.get_dependencies(manifest), Fingerprints(path.parent))
    try:
        if read_study(path).digest != manifest.source_digest:
            changes = path.name
    except CensorsimError:  # A changed or deleted dependency can also make the study invalid.
        changes = changes or path.name
    if changes:
        notes.append(
            f"Changed or deleted since these results were run: {changes}. "
            "`run` brings them up to date."
        )
    return notes
