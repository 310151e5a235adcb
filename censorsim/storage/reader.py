"""Reading the Parquet files in `fits/`.

A file is immutable, and is deleted only after a newer file holds all its fits. A reader therefore
needs no lock: if a file disappears, it lists the directory again. A duplicated fit is read once.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from censorsim._utils.console import print_notice
from censorsim._utils.files import UNIQUE_NAME, write_text
from censorsim.errors import CensorsimError
from censorsim.plugins.fingerprints import Dependencies
from censorsim.storage import ranges
from censorsim.storage.arrow import LABEL_COLUMNS, to_numpy
from censorsim.storage.columns import LIST_COLUMNS, Columns, concatenate_columns
from censorsim.storage.directory import check_format
from censorsim.storage.fit_versions import (
    FIRST_ATTEMPT,
    TRANSIENT_ATTEMPT,
    Segment,
    exclude_replicates,
    find_conflicting_digests,
    select_latest_attempts,
)
from censorsim.storage.manifest import Manifest

INDEX_METADATA_KEY = b"censorsim"
# This file has every column and no rows, because pandas and R take the schema from the first file.
SCHEMA_FILE_NAME = f"{0:032}.parquet"
IDENTIFIER_COLUMNS = (*LABEL_COLUMNS, "replicate")


class CorruptFileError(CensorsimError):
    """A file has a valid index but corrupt data. The store has already excluded it."""


class Store:
    """The stored fits of a results directory.

    Args:
        results_directory: The directory that contains `fits/`.
        manifest: The study that decides which fits are outdated. Without it, none is.
    """

    def __init__(self, results_directory: Path, manifest: Manifest | None = None) -> None:
        self.directory, self.manifest = results_directory / "fits", manifest
        self.dependencies: dict[str, Dependencies] = {"": {}}  # By digest.
        self.attempt = FIRST_ATTEMPT  # The attempt number of new fits.
        self.retried: dict[str, list[range]] = {}  # Failed fits that count as missing, by key.
        self.transient_failures: dict[str, list[Segment]] = {}  # By key.
        self.files: dict[str, list[Segment]] = {}  # By file name.
        self.columns: dict[str, dict[str, pa.DataType]] = {}  # Scalar columns, by file name.
        self.corrupt_files: set[str] = set()
        self.mixed_keys: set[str] = set()  # Their fits mix two code versions, and are excluded.
        self.segments_by_key: dict[str, list[Segment]] = {}  # The current fits only.
        self.get_row_group = lru_cache(maxsize=6)(self.read_row_group)
        self.get_footer = lru_cache(maxsize=16)(self.read_footer)
        self.refresh()

    def open(self, file_name: str, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
        """Open a file with page checksums enabled, reusing its `footer` if that is known."""
        path = self.directory / file_name
        path.open("rb").close()  # Python's error for a missing file includes its name.
        source = pa.OSFile(str(path))  # Arrow would interpret a plain path as a URI.
        return pq.ParquetFile(
            source, metadata=footer, pre_buffer=False, page_checksum_verification=True
        )

    def read_footer(self, file_name: str) -> pq.FileMetaData:
        """Read a file's Parquet metadata. `get_footer` is the cached form."""
        with self.open(file_name) as file:
            return file.metadata

    def read_index(self, file_name: str) -> list[Segment]:
        """Return a file's segments, and register its dependencies and scalar columns."""
        footer = self.get_footer(file_name)
        index = json.loads(footer.metadata[INDEX_METADATA_KEY])
        check_format(self.directory / file_name, index["format"])
        self.dependencies |= index.get("uses", {})
        excluded = {*IDENTIFIER_COLUMNS, *LIST_COLUMNS}
        self.columns[file_name] = {
            field.name: field.type
            for field in footer.schema.to_arrow_schema()
            if field.name not in excluded
        }
        return [
            Segment(key, scenario, estimator, range(start, start + count), file_name, group, offset)
            for key, scenario, estimator, start, count, group, offset in index["segments"]
        ]

    def record_corrupt_file(self, file_name: str, error: Exception) -> None:
        """Report and exclude a file. An operating system error is raised instead."""
        path = self.directory / file_name
        if isinstance(error, OSError) and error.errno:  # The file itself may be intact.
            raise CensorsimError(f"Cannot read {path}: {error.strerror}.") from None
        print_notice(f"{path} is truncated or damaged. Its fits count as missing.")
        self.corrupt_files.add(file_name)

    def refresh(self) -> None:
        """List the directory again, index new files, and select the current fits."""
        names = {path.name for path in self.directory.glob(f"{UNIQUE_NAME}.parquet")}
        names -= {SCHEMA_FILE_NAME, *self.corrupt_files}
        self.files = {name: segments for name, segments in self.files.items() if name in names}
        for name in sorted(names - self.files.keys()):
            try:
                self.files[name] = self.read_index(name)
            except CensorsimError:
                raise
            except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
                if self.is_deleted(name):
                    self.refresh()
                    return
                self.record_corrupt_file(name, error)
        for path in self.directory.glob(f"_{UNIQUE_NAME}.mixed"):
            self.mixed_keys.update(path.read_text(errors="replace").split())
        self.select_current_segments()

    def exclude_mixed_keys(self, keys: Iterable[str]) -> None:
        """Exclude these keys' fits for every reader, including fits that are stored later."""
        write_text(self.directory / f"_{uuid.uuid4().hex}.mixed", "\n".join(keys) + "\n")
        self.refresh()

    def iter_segments(self) -> Iterator[Segment]:
        """Yield every segment, current or not, in order of file name."""
        return (segment for name in sorted(self.files) for segment in self.files[name])

    def get_dependencies(self, manifest: Manifest) -> dict[str, Dependencies]:
        """Return the dependencies of a study's fits by digest, except the outdated ones."""
        if len(self.dependencies) == 1:
            return {}
        keys, versions = manifest.get_keys(), {segment.version for segment in self.iter_segments()}
        digests = {
            version.dependency_digest
            for version in versions
            if version.key in keys and version.attempt != TRANSIENT_ATTEMPT
        }
        return {digest: self.dependencies[digest] for digest in digests - set(manifest.outdated)}

    def select_current_segments(self) -> None:
        """Rebuild `segments_by_key` and `transient_failures` from the indexed files."""
        excluded_digests = set()
        if self.manifest:
            conflicting = find_conflicting_digests(self.get_dependencies(self.manifest))
            excluded_digests = {*self.manifest.outdated, *conflicting}
        candidates: dict[str, list[Segment]] = defaultdict(list)
        self.transient_failures = defaultdict(list)
        for segment in self.iter_segments():
            key, digest, attempt = segment.version
            if attempt == TRANSIENT_ATTEMPT:
                self.transient_failures[key].append(segment)
            elif digest not in excluded_digests and key not in self.mixed_keys:
                retried = self.retried.get(key) if attempt < self.attempt else None
                candidates[key] += exclude_replicates([segment], retried) if retried else [segment]
        self.segments_by_key = {
            key: select_latest_attempts(segments) for key, segments in candidates.items()
        }

    def retry_failures(self, keys: Iterable[str]) -> None:
        """Treat the failed fits of `keys` as missing, and start an attempt that replaces them."""
        for key in keys:
            failed = (range(number, number + 1) for number in self.iter_failed_replicates(key))
            self.retried[key] = ranges.merge_ranges(failed)
        attempts = (segment.version.attempt for segment in self.iter_segments())
        self.attempt = 1 + max(attempts, default=0)
        self.select_current_segments()

    def iter_failed_replicates(self, key: str) -> Iterator[int]:
        """Yield the replicate number of each stored fit of `key` that failed."""
        for span in self.get_stored_ranges(key):
            for window in ranges.split_range(span, 1 << 16):
                reasons = self.read(key, window, ["failure"]).get("failure", ())
                pairs = zip(window, reasons, strict=False)
                yield from (number for number, reason in pairs if reason)

    def iter_transient_reasons(self, key: str, missing: Iterable[range]) -> Iterator[str]:
        """Yield the failure reason of each `missing` replicate that had a transient failure."""
        for gap in missing if key in self.transient_failures else ():
            for segment, span in iter_disjoint_segments(self.transient_failures[key], gap):
                with suppress(FileNotFoundError):
                    yield from self.read_segment(segment, span, ("failure",))["failure"]

    def is_deleted(self, file_name: str) -> bool:
        """Return whether a new listing of the directory omits the file."""
        return file_name not in {path.name for path in self.directory.iterdir()}

    def rename_corrupt_files(self, *file_names: str) -> None:
        """Rename files to `_NAME.damaged`, so that neither censorsim nor pandas opens them."""
        for name in file_names:
            with suppress(OSError):
                (self.directory / name).rename(self.directory / f"_{name}.damaged")

    def get_column_types(self, key: str) -> dict[str, pa.DataType]:
        """Return the scalar columns of the files that hold the current fits of `key`."""
        files = dict.fromkeys(segment.file for segment in self.segments_by_key.get(key, ()))
        return {name: data_type for file in files for name, data_type in self.columns[file].items()}

    def get_stored_ranges(self, key: str) -> list[range]:
        """Return the replicates of `key` that have a current fit."""
        segments = self.segments_by_key.get(key, ())
        return ranges.merge_ranges(segment.replicates for segment in segments)

    def find_missing_ranges(self, key: str, requested: range) -> list[range]:
        """Return the `requested` replicates of `key` that have no current fit."""
        return ranges.find_missing_ranges(requested, self.get_stored_ranges(key))

    def read_row_group(
        self, file_name: str, row_group: int, column_names: tuple[str, ...] | None
    ) -> pa.Table:
        """Read the named columns that exist, or all if None. `get_row_group` is the cached form."""
        with self.open(file_name, self.get_footer(file_name)) as file:
            if column_names is None:
                return file.read_row_group(row_group)
            available = set(file.schema_arrow.names)
            columns = [name for name in column_names if name in available]
            return file.read_row_group(row_group, columns)

    def read_segment(
        self, segment: Segment, span: range, column_names: tuple[str, ...] | None
    ) -> Columns:
        """Read the replicates `span` of a segment, omitting columns that are null in all of them.

        Raises:
            FileNotFoundError: Another process has deleted the file.
            CorruptFileError: The data are corrupt, and the file has been renamed.
        """
        try:
            table = self.get_row_group(segment.file, segment.row_group, column_names)
        except (OSError, pa.ArrowException) as error:
            if self.is_deleted(segment.file):
                raise FileNotFoundError from None
            self.record_corrupt_file(segment.file, error)
            self.rename_corrupt_files(segment.file)  # Its index is valid, so `run` might reuse it.
            self.refresh()
            raise CorruptFileError(
                f"{self.directory / segment.file} has corrupt data and was excluded. "
                "`run` recomputes its fits."
            ) from None
        table = table.slice(segment.offset + span.start - segment.replicates.start, len(span))
        return {
            name: to_numpy(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
            for name, column in zip(table.column_names, table.columns, strict=True)
            if column.null_count < len(span) and name not in IDENTIFIER_COLUMNS
        }

    def read(self, key: str, requested: range, column_names: Iterable[str]) -> Columns:
        """Read the current fits of `key`, with one row per `requested` replicate.

        Returns:
            The named columns that have a value, and a Boolean column `stored` that is false where
            a replicate has no fit.
        """
        column_names = tuple(column_names)
        is_stored = np.zeros(len(requested), bool)
        parts: list[Columns] = []  # Gaps alternate with segments.
        boundaries = [requested.start]
        segments = self.segments_by_key.get(key, ())
        try:
            for segment, span in iter_disjoint_segments(segments, requested):
                is_stored[span.start - requested.start : span.stop - requested.start] = True
                parts += [{}, self.read_segment(segment, span, column_names)]
                boundaries += [span.start, span.stop]
        except FileNotFoundError:
            self.refresh()
            return self.read(key, requested, column_names)
        row_counts = np.diff([*boundaries, requested.stop]).tolist()
        return {"stored": is_stored} | concatenate_columns([*parts, {}], row_counts)


def iter_disjoint_segments(
    segments: Iterable[Segment], requested: range
) -> Iterator[tuple[Segment, range]]:
    """Yield (segment, span) in order, so that each stored `requested` replicate occurs once."""
    start = requested.start
    for segment in sorted(segments, key=lambda segment: segment.replicates.start):
        if span := ranges.intersect_ranges(segment.replicates, range(start, requested.stop)):
            start = span.stop
            yield segment, span
