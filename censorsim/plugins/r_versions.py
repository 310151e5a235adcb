"""The versions of R and its packages, from the dependencies that user code recorded."""

import re
from collections.abc import Iterable

from censorsim.plugins.fingerprints import Dependencies

# These are part of R, and have its version.
BASE_PACKAGES = (
    *("compiler", "datasets", "graphics", "grDevices", "grid", "methods", "parallel"),
    *("splines", "stats", "stats4", "tcltk", "tools", "utils"),
)


def extract_r_versions(dependencies: Iterable[Dependencies]) -> dict[str, str]:
    """Return versions under "R" and "R package NAME". The result is empty if no R code ran."""
    versions = {}
    for name, fingerprint in sorted({item for each in dependencies for item in each.items()}):
        kind, _, package = name.partition(" ")
        # The fingerprint of a locally built package has its build date after the version.
        version = re.match(r"[\d.-]+", fingerprint)
        if kind == "R" and version and package not in BASE_PACKAGES:
            versions["R" if package == "base" else f"R package {package}"] = version[0]
    return dict(sorted(versions.items(), key=lambda item: item[0].lower()))
