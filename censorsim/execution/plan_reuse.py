"""Reuse of the stored scenario records, when nothing that determines them has changed.

Without a data function, a record depends only on the study, censorsim's source, the numerical
libraries and the processor. `Manifest.resolved_with` is a digest of those and of the records.
"""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from censorsim._utils.files import compute_digest
from censorsim.config.loader import Study
from censorsim.config.scenario import Calibration, Scenario
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation import blocks
from censorsim.storage.manifest import Manifest, ScenarioRecord
from censorsim.storage.provenance import SOURCE_DIGEST


def compute_resolution_digest(
    study: Study, records: Sequence[ScenarioRecord], provenance: Mapping[str, Any]
) -> str:
    """Return a digest of `records` and of all that determines them, or "" for a data function."""
    if study.config.generate:
        return ""
    # `repr` keeps the order of the keys, which decides the order of the columns.
    keys = repr(study.config.to_dict() | {"replicates": None})
    keys += table.digest if (table := study.config.resampled_table) else ""
    numpy_build = np.show_config(mode="dicts")  # It includes the processor's SIMD extensions.
    environment = SOURCE_DIGEST, provenance, numpy_build, platform.libc_ver()
    streams = [scenario.stream for scenario in study.scenarios]
    return compute_digest(environment, keys, streams, repr(list(map(vars, records))))


def has_current_records(
    manifest: Manifest, study: Study, provenance: Mapping[str, Any], supervisor: Supervisor
) -> bool:
    """Return whether resolving the scenarios of `study` would give those of `manifest`.

    The first scenario is also drawn, to detect a change to NumPy that its version does not show.
    """
    if not manifest.resolved_with:
        return False
    if manifest.resolved_with != compute_resolution_digest(study, manifest.scenarios, provenance):
        return False
    block = blocks.draw_validated_block(study.scenarios[0], supervisor)
    return blocks.compute_checksum(block) == manifest.scenarios[0].checksum


def apply_record(scenario: Scenario, record: ScenarioRecord) -> Scenario:
    """Return `scenario` with the columns, curve grid and calibration of its `record`."""
    return replace(
        scenario,
        columns=tuple(record.columns),
        grid=tuple(record.grid) if record.grid else None,
        smooth_names=record.smooth_names,
        calibration=Calibration(**record.calibration),
    )
