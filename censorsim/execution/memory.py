"""Estimating the memory that a worker needs, and the memory that is available."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from censorsim.components.estimator import Estimator
from censorsim.config.scenario import Scenario
from censorsim.plugins.supervisor import MAX_IDLE_PROCESSES

WORKER_BYTES, CHILD_BYTES = 250e6, 100e6  # Baselines of a worker and a plug-in process.
# A spline fit holds this many copies of the design's columns, plus this many columns for each term.
COLUMN_COPY_COUNT, EXTRA_COLUMN_COUNT = 11, 6
CGROUPS, PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def estimate_worker_bytes(scenarios: Sequence[Scenario], estimators: Sequence[Estimator]) -> float:
    """Estimate the peak memory of one worker and its plug-in processes."""
    value_count = max(
        (s.design.n + s.test_rows)
        * (len(s.columns) + EXTRA_COLUMN_COUNT * max(len(s.smooth_names), 1))
        for s in scenarios
    )
    child_count = sum(bool(e.target) for e in estimators) + bool(scenarios[0].design.generate)
    return (
        WORKER_BYTES
        + 8 * COLUMN_COPY_COUNT * value_count
        + CHILD_BYTES * min(child_count, MAX_IDLE_PROCESSES + 1)
    )


def list_cgroup_limit_files() -> Iterator[Path]:
    """Yield the memory limit files of this process's cgroups (v2 and v1) and their ancestors."""
    with suppress(OSError):
        for line in PROCESS_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            group_path = Path(group.lstrip("/"))
            for directory in (group_path, *group_path.parents):
                if not controllers:
                    yield CGROUPS / directory / "memory.max"
                elif "memory" in controllers.split(","):
                    yield CGROUPS / "memory" / directory / "memory.limit_in_bytes"


def iter_memory_limits() -> Iterator[float]:
    """Yield the limits of cgroups and Slurm in bytes, which system-wide figures do not show."""
    for path in list_cgroup_limit_files():
        with suppress(OSError, ValueError):
            yield float(path.read_text())
    cpu_count = os.environ.get("SLURM_CPUS_ON_NODE", "")
    for name, count in (("SLURM_MEM_PER_NODE", "1"), ("SLURM_MEM_PER_CPU", cpu_count)):
        with suppress(ValueError):
            if megabytes := int(os.environ.get(name, "")) * int(count):  # 0 is the whole node.
                yield megabytes * 2.0**20


def get_free_bytes() -> float:
    """Return the memory available for workers, within all limits."""
    import psutil

    resident_bytes = psutil.Process().memory_info().rss
    return min(
        [
            psutil.virtual_memory().available,
            *(limit - resident_bytes for limit in iter_memory_limits()),
        ]
    )
