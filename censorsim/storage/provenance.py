"""Provenance beyond package versions: censorsim's source, and the R versions that fits used."""

from dataclasses import replace
from pathlib import Path

from censorsim._utils.files import compute_digest
from censorsim.plugins.fingerprints import hash_file
from censorsim.plugins.r_versions import extract_r_versions
from censorsim.storage.directory import read_manifest, write_manifest
from censorsim.storage.manifest import Manifest
from censorsim.storage.reader import Store

# Read at import, so that it describes the code that runs even if a file is edited later.
SOURCE_DIGEST = compute_digest(*map(hash_file, sorted(Path(__file__).parents[1].rglob("*.py"))))


def add_r_versions(manifest: Manifest, store: Store) -> Manifest:
    """Return `manifest` with the versions of R and of the R packages that its stored fits used."""
    if not (r_versions := extract_r_versions(store.get_dependencies(manifest).values())):
        return manifest
    versions = manifest.provenance["versions"] | r_versions
    return replace(manifest, provenance=manifest.provenance | {"versions": versions})


def record_r_versions(store: Store) -> None:
    """Add those versions to the `study.json` beside `store`, if any are new."""
    if extract_r_versions(store.dependencies.values()):
        manifest = read_manifest(output_directory := store.directory.parent)
        if (updated := add_r_versions(manifest, store)) != manifest:
            write_manifest(output_directory, updated)
