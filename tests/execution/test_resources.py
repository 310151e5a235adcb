"""Detecting the cores and memory that workers may use."""

import psutil
import pytest

from censorsim.execution import memory
from censorsim.execution.backends.pool import CORE_COUNT_VARIABLES, WorkerPool, count_usable_cores


def test_count_usable_cores_slurm_task_sets_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "7")
    assert count_usable_cores() == 7


def test_count_usable_cores_slurm_task_overrides_node(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    for core_count in (1, 37):
        monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(core_count))
        assert count_usable_cores() == core_count
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert count_usable_cores() == 3


@pytest.mark.parametrize("variable", ["NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC"])
def test_count_usable_cores_batch_variable_sets_count(monkeypatch, variable):
    for name in CORE_COUNT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, "37")
    assert count_usable_cores() == 37


@pytest.mark.parametrize("limited_group", ["", "jobs", "jobs/7"])
@pytest.mark.parametrize(
    ("controller", "file_name"), [("", "memory.max"), ("memory", "memory.limit_in_bytes")]
)
def test_memory_limits_nested_cgroup_includes_ancestors(
    tmp_path, monkeypatch, controller, file_name, limited_group
):
    (tmp_path / "cgroup").write_text(f"5:cpu:/other\n0:{controller}:/jobs/7\n")
    (tmp_path / controller / "jobs/7").mkdir(parents=True)
    for group in ("", "jobs", "jobs/7"):
        limit = "1000\n" if group == limited_group else "max\n"
        (tmp_path / controller / group / file_name).write_text(limit)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "PROCESS_CGROUPS", tmp_path / "cgroup")
    assert min(memory.iter_memory_limits()) == 1000


def test_worker_pool_memory_limit_reduces_worker_count(monkeypatch, capsys):
    resident_megabytes = psutil.Process().memory_info().rss >> 20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(resident_megabytes + 600))
    with WorkerPool(64) as workers:
        for _ in range(2):
            workers.scale_to_workload(1000, 1000)
        assert workers.count == 2
    stderr = capsys.readouterr().err
    assert stderr.count("Using 2 workers, not ") == 1 and "GB of memory" in stderr
