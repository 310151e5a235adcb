"""The README and the pinned requirements of an archive."""

import re
import shlex
from contextlib import suppress
from importlib import metadata

from censorsim.archiving.index import INDEX_NAME, REQUIREMENTS_NAME, get_results_path
from censorsim.archiving.inputs import split_dependency_name
from censorsim.config.scenario import format_scenario_label
from censorsim.execution.plan import PACKAGES
from censorsim.plugins.fingerprints import Dependencies
from censorsim.storage.manifest import Manifest


def format_requirements(manifest: Manifest, dependencies: Dependencies) -> str:
    """Pin censorsim's requirements and the packages that user code imported.

    A version that the manifest records takes precedence over the installed one.
    """
    names, versions = set(), {}
    with suppress(metadata.PackageNotFoundError):
        required = (line for line in metadata.requires("censorsim") or () if "extra ==" not in line)
        names = {re.split(r"[^\w.-]", line)[0] for line in required}
    distributions = metadata.packages_distributions()
    for kind, package in map(split_dependency_name, dependencies):
        if kind == "package":
            names.update(distributions.get(package, ()))
    for name in names - {"censorsim"}:
        with suppress(metadata.PackageNotFoundError):  # It is required on another platform.
            versions[name.lower()] = metadata.version(name)
    recorded = manifest.provenance["versions"]
    versions |= {name: recorded[name] for name in PACKAGES if name in recorded}
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))


def format_readme(manifest: Manifest, study_name: str, omitted_data: dict[str, str]) -> str:
    """Return the archive's README. `omitted_data` has the checksums of data files, by name."""
    study = shlex.quote(f"./{study_name}" if study_name.startswith("-") else study_name)
    overrides = "".join(f" --{key} {value}" for key, value in manifest.overrides.items())
    factors = manifest.scenarios[0].factors
    where = f" --where {shlex.quote(format_scenario_label(factors))}" if factors else ""
    versions, results_path = manifest.provenance["versions"], get_results_path(study_name)
    lines = [
        f"# {manifest.title}",
        "",
        f"This archive holds the simulation study `{study_name}` and its code. The fits are in",
        f"`{results_path}/fits`, beside the summary and the tables. `{INDEX_NAME}` has the SHA-256",
        "checksum of every other file.",
        "",
        "## Commands",
        "",
        f"Install censorsim {versions['censorsim']} and the versions below, and run these commands",
        "in this directory. `verify`, `run` and `replay` execute the code in this archive.",
        "",
        "```sh",
        f"python -m pip install -r {REQUIREMENTS_NAME}",
        "censorsim verify .  # Check the files, and recompute a sample of the fits.",
        f"censorsim run {study}{overrides}  # Print the tables from the stored fits.",
        f"censorsim report {study}  # Write the figures and report.html.",
        f"censorsim replay {study}{where} --replicate 1  # Refit one data set.",
        f"censorsim run {study}{overrides} --out recomputed  # Compute every fit again.",
        "```",
        "",
        "## Versions",
        "",
        "| Software | Version |",
        "|---|---|",
        *(f"| {name} | {version} |" for name, version in versions.items()),
    ]
    if omitted_data:
        lines += [
            "",
            "## Data files that are not included",
            "",
            "The commands need these files. Obtain them from the authors, and put each at its",
            "path below, relative to this directory.",
            "",
            "| Path | SHA-256 |",
            "|---|---|",
            *(f"| `{name}` | `{checksum}` |" for name, checksum in omitted_data.items()),
        ]
    return "\n".join(lines) + "\n"
