"""Writing and compacting `fits/`, as a few large Parquet files that are each written atomically."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from censorsim import limits
from censorsim._utils.files import UNIQUE_NAME, open_atomic, sync_directory
from censorsim.storage import ranges
from censorsim.storage.arrow import LABEL_COLUMNS, build_arrow_table, build_schema
from censorsim.storage.columns import LIST_COLUMNS, Batch
from censorsim.storage.fit_versions import Segment, parse_stored_key
from censorsim.storage.manifest import FORMAT
from censorsim.storage.reader import (
    INDEX_METADATA_KEY,
    SCHEMA_FILE_NAME,
    Store,
    iter_disjoint_segments,
)

FILE_BYTES, GROUP_BYTES, GROUP_ROWS = 24 << 20, 4 << 20, 1 << 16  # Target sizes.
SAVE_SECONDS = 10.0
MAX_SMALL_FILES = 32
ABANDONED_SECONDS = 24 * 3600  # Compaction deletes partial files that are older than this.


def split_row_groups(batches: Sequence[Batch]) -> Iterator[list[Batch]]:
    """Group consecutive batches until they reach `GROUP_BYTES` or `GROUP_ROWS`."""
    group: list[Batch] = []
    byte_count = row_count = 0
    for batch in batches:
        group.append(batch)
        byte_count += batch.estimate_bytes()
        row_count += len(batch.replicates)
        if byte_count >= GROUP_BYTES or row_count >= GROUP_ROWS:
            yield group
            group, byte_count, row_count = [], 0, 0
    if group:
        yield group


def serialize_index(groups: list[list[Batch]]) -> str:
    """Return the JSON index for a file's footer.

    A segment is [key, scenario, estimator, first replicate, count, row group, offset]. Adjacent
    batches of one key in one row group form a single segment.
    """
    segments: list[list[Any]] = []
    for group_index, group in enumerate(groups):
        offset = 0
        for batch in group:
            start, count = batch.replicates.start, len(batch.replicates)
            previous = segments[-1] if offset else None
            if previous and previous[0] == batch.key and previous[3] + previous[4] == start:
                previous[4] += count
            else:
                labels = [getattr(batch, label) for label in LABEL_COLUMNS]
                segments.append([*labels, start, count, group_index, offset])
            offset += count
    dependencies = {
        parse_stored_key(batch.key).dependency_digest: batch.dependencies
        for group in groups
        for batch in group
        if batch.dependencies
    }
    return json.dumps({"format": FORMAT, "segments": segments, "uses": dependencies})


def make_file_path(directory: Path) -> Path:
    """Return a unique path for a new file of fits."""
    return directory / f"{uuid.uuid4().hex}.parquet"


def get_partial_path(path: Path) -> Path:
    """Return the hidden path that a file has while it is being written."""
    return path.with_name(f".{path.stem}.partial")


def write_file(path: Path, batches: Sequence[Batch]) -> None:
    """Write `batches` and their index, sorted by scenario, key and replicate."""
    scenarios = dict.fromkeys(batch.scenario for batch in batches)
    scenario_order = {name: index for index, name in enumerate(scenarios)}
    sorted_batches = sorted(
        batches,
        key=lambda batch: (scenario_order[batch.scenario], batch.key, batch.replicates.start),
    )
    groups = list(split_row_groups(sorted_batches))
    schema = build_schema(batches)
    string_columns = [field.name for field in schema if field.type == pa.string()]
    # Simulated doubles do not compress, and trying would double the cost of a linear fit.
    options = {
        "use_dictionary": [*LABEL_COLUMNS, *string_columns],
        "compression": "none",
        "write_statistics": False,
    }
    with (
        open_atomic(path, get_partial_path(path)) as stream,
        pq.ParquetWriter(stream, schema, write_page_checksum=True, **options) as writer,
    ):
        for group in groups:
            table = build_arrow_table(group, schema)
            writer.write_table(table, row_group_size=len(table))
        writer.add_key_value_metadata({INDEX_METADATA_KEY: serialize_index(groups)})
    extend_schema_file(path.parent, schema)


def write_schema_file(directory: Path, column_types: dict[str, pa.DataType]) -> None:
    """Write the empty file that declares the standard columns and `column_types`.

    It declares the labels as plain strings, because R cannot group by dictionaries that differ.
    """
    types = dict.fromkeys(LABEL_COLUMNS, pa.string())
    types |= {"replicate": pa.int32(), "failure": pa.string()}
    standard = {*types, *LIST_COLUMNS}
    types |= {name: data_type for name, data_type in column_types.items() if name not in standard}
    schema = pa.schema(types | dict.fromkeys(LIST_COLUMNS, pa.list_(pa.float64())))
    with open_atomic(directory / SCHEMA_FILE_NAME) as stream:
        pq.ParquetWriter(stream, schema).close()


def write_schema(store: Store) -> None:
    """Rewrite the schema file with the columns of all files in `store`."""
    column_types = {
        name: data_type for file in store.files for name, data_type in store.columns[file].items()
    }
    write_schema_file(store.directory, column_types)


def extend_schema_file(directory: Path, schema: pa.Schema) -> None:
    """Declare any new columns of `schema`, so that a running or interrupted run is readable."""
    declared: list[pa.Field] = []
    with suppress(OSError, pa.ArrowException), (directory / SCHEMA_FILE_NAME).open("rb") as stream:
        declared = list(pq.read_schema(stream))
    if set(schema.names) - {field.name for field in declared}:
        write_schema_file(directory, {field.name: field.type for field in (*declared, *schema)})


class Writer:
    """Buffers batches and saves them to `directory`.

    Each save supersedes the writer's previous file, until the buffer reaches `FILE_BYTES`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.batches: list[Batch] = []
        self.byte_count = self.unsaved_count = 0
        self.previous_path: Path | None = None
        self.save_time = time.monotonic()

    def add(self, batch: Batch) -> None:
        """Buffer `batch`, and save if the buffer is full."""
        self.batches.append(batch)
        self.byte_count += batch.estimate_bytes()
        self.unsaved_count += len(batch.replicates)
        if self.byte_count >= FILE_BYTES:
            self.save()

    def save_if_due(self) -> None:
        """Save if `SAVE_SECONDS` have passed since the last save."""
        if time.monotonic() - self.save_time >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        """Write the buffer to a new file if it has unsaved fits, and delete the superseded file."""
        if not self.unsaved_count:
            return
        write_file(path := make_file_path(self.directory), self.batches)
        superseded_path, self.previous_path = self.previous_path, path
        self.unsaved_count, self.save_time = 0, time.monotonic()
        if self.byte_count >= FILE_BYTES:
            self.previous_path, self.batches, self.byte_count = None, [], 0
        if superseded_path:
            remove_files(self.directory, [superseded_path.name])


def remove_files(directory: Path, file_names: Iterable[str]) -> None:
    """Sync `directory` so that the replacements are durable, and then delete the files.

    Errors are ignored, because a file that remains is a harmless duplicate.
    """
    with suppress(OSError):
        sync_directory(directory)
        for name in file_names:
            with suppress(OSError):
                (directory / name).unlink()


def group_by_stored_key(store: Store) -> dict[str, list[Segment]]:
    """Group all segments, current or not, by their stored key."""
    groups = defaultdict(list)
    for segment in store.iter_segments():
        groups[segment.key].append(segment)
    return groups


def find_files_to_compact(store: Store) -> set[str]:
    """Return the files that duplicate a fit, and the small files if they exceed the limit."""
    small_files = {
        name for name in store.files if (store.directory / name).stat().st_size < FILE_BYTES / 4
    }
    selected = small_files if len(small_files) > MAX_SMALL_FILES else set()
    for segments in group_by_stored_key(store).values():
        spans = [segment.replicates for segment in segments]
        if ranges.count_replicates(spans) > ranges.count_replicates(ranges.merge_ranges(spans)):
            selected |= {
                segment.file
                for segment in segments
                if any(
                    other is not segment
                    and ranges.intersect_ranges(segment.replicates, other.replicates)
                    for other in segments
                )
            }
    return selected


def compact(store: Store) -> None:
    """Merge small and overlapping files. They are deleted only after their fits are rewritten."""
    with suppress(FileNotFoundError):  # Another process is compacting the same directory.
        for path in store.directory.glob(f".{UNIQUE_NAME}.partial"):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                remove_files(store.directory, [path.name])
        file_names, writer = find_files_to_compact(store), Writer(store.directory)
        all_replicates = ranges.make_replicate_range(limits.MAX_REPLICATES)
        for key, segments in sorted(group_by_stored_key(store).items()):
            selected = [segment for segment in segments if segment.file in file_names]
            for segment, span in iter_disjoint_segments(selected, all_replicates):
                columns = store.read_segment(segment, span, None)
                dependencies = store.dependencies[segment.version.dependency_digest]
                labels = key, segment.scenario, segment.estimator
                writer.add(Batch(*labels, span, columns, dependencies))
        writer.save()
        remove_files(store.directory, file_names)
    store.refresh()
    write_schema(store)
