"""Reuse of a large study's tables, which take longer to format than its fits take to summarise.

A hidden file holds the terminal text, with a digest of the results, censorsim's source and the
output files. The tables are written again after any change to one of them.
"""

import hashlib
import io
import json
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from censorsim._utils.files import compute_digest, write_text
from censorsim.metrics.results import Results
from censorsim.plugins.fingerprints import hash_file
from censorsim.storage.directory import list_table_files, serialize_manifest
from censorsim.storage.outputs import OUTPUT_RECORD_NAME
from censorsim.storage.provenance import SOURCE_DIGEST

RECORD_NAME = ".tables.censorsim"
MIN_SUMMARY_ROWS = 20_000  # Smaller tables are formatted in a fraction of a second.


def compute_results_digest(results: Results) -> str:
    """Return a digest of all fields of `results` but its store, and of the formatting code."""
    values = {field.name: getattr(results, field.name) for field in fields(results)}
    values |= {"manifest": json.dumps(serialize_manifest(results.manifest)), "store": None}
    # Plain tuples and bytes are pickled many times faster than named tuples and arrays.
    values["summary"] = vars(results.summary) | {
        "rows": [row.cell + row[1:] for row in results.summary.rows],
        "is_better": {key: pairs.tobytes() for key, pairs in results.summary.is_better.items()},
    }
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True  # The bytes then depend on the values, and not on object identity.
    pickler.dump((values, SOURCE_DIGEST, sys.version))
    return hashlib.sha256(buffer.getbuffer()).hexdigest()


def write_unless_current(directory: Path, results: Results, write: Callable[[], str]) -> str:
    """Return the terminal text of `write()`, which is skipped if its files are current."""
    # The notes on missing fits come from the store, which the digest does not cover.
    if results.missing or len(results.summary.rows) < MIN_SUMMARY_ROWS:
        return write()
    results_digest = compute_results_digest(results)

    def compute_record_digest(text: str) -> str:
        names = [OUTPUT_RECORD_NAME, *list_table_files(results.manifest)]
        return compute_digest(results_digest, text, [hash_file(directory / n) for n in names])

    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((directory / RECORD_NAME).read_bytes())
        if record["digest"] == compute_record_digest(record["text"]):
            return str(record["text"])
    text = write()
    record = {"digest": compute_record_digest(text), "text": text}
    write_text(directory / RECORD_NAME, json.dumps(record))
    return text
