"""Selection of the current fits, where a key has several code versions or several attempts.

The stored key of a fit is `SCENARIO-ESTIMATOR` or `SCENARIO-ESTIMATOR-DEPENDENCIES-ATTEMPT`.
DEPENDENCIES is a digest of the files and packages that user code used, and ATTEMPT increases with
each `--retry-failed`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from censorsim._utils.files import compute_digest
from censorsim.plugins.fingerprints import Dependencies
from censorsim.storage import ranges

TRANSIENT_ATTEMPT = 0  # The attempt number of a transient failure, which never counts as a fit.
FIRST_ATTEMPT = 1


class FitVersion(NamedTuple):
    """The parts of a stored key."""

    key: str  # As `Manifest.get_key` returns it.
    dependency_digest: str
    attempt: int


class Segment(NamedTuple):
    """Consecutive replicates with one stored key, and their location in a Parquet file."""

    key: str
    scenario: str
    estimator: str
    replicates: range
    file: str
    row_group: int
    offset: int  # The index of the first row within the row group.

    @property
    def version(self) -> FitVersion:
        """The parsed stored key."""
        return parse_stored_key(self.key)

    def select_replicates(self, span: range) -> "Segment":
        """Return the segment of `span`, which must lie within `replicates`."""
        offset = self.offset + span.start - self.replicates.start
        return self._replace(replicates=span, offset=offset)


def format_stored_key(key: str, dependencies: Dependencies, attempt: int) -> str:
    """Return the stored key. It equals `key` for a first attempt without dependencies."""
    if not dependencies and attempt == FIRST_ATTEMPT:
        return key
    return f"{key}-{compute_digest(dependencies) if dependencies else ''}-{attempt}"


def parse_stored_key(stored_key: str) -> FitVersion:
    """Split a key that `format_stored_key` returned."""
    if stored_key.count("-") < 3:
        return FitVersion(stored_key, "", FIRST_ATTEMPT)
    key, dependency_digest, attempt = stored_key.rsplit("-", 2)
    return FitVersion(key, dependency_digest, int(attempt))


def find_conflicting_digests(dependencies_by_digest: Mapping[str, Dependencies]) -> set[str]:
    """Return the digests that disagree on the fingerprint of a file or package.

    That happens when some shards run before an edit and others after it.
    """
    fingerprints = defaultdict(set)
    for dependencies in dependencies_by_digest.values():
        for name, fingerprint in dependencies.items():
            fingerprints[name].add(fingerprint)
    return {
        digest
        for digest, dependencies in dependencies_by_digest.items()
        if any(len(fingerprints[name]) > 1 for name in dependencies)
    }


def exclude_replicates(segments: Iterable[Segment], excluded: list[range]) -> list[Segment]:
    """Return the parts of `segments` that are outside the `excluded` ranges."""
    return [
        segment.select_replicates(span)
        for segment in segments
        for span in ranges.find_missing_ranges(segment.replicates, excluded)
    ]


def select_latest_attempts(segments: list[Segment]) -> list[Segment]:
    """Return the parts of one key's segments that no later attempt covers."""
    selected: list[Segment] = []
    for attempt in sorted({segment.version.attempt for segment in segments}, reverse=True):
        candidates = [segment for segment in segments if segment.version.attempt == attempt]
        covered = ranges.merge_ranges(segment.replicates for segment in selected)
        selected += exclude_replicates(candidates, covered) if selected else candidates
    return selected
