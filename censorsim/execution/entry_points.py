"""Worker functions that depend on numba, each called as `function(item, supervisor)`.

That code is imported inside the function bodies, so a process that only submits these functions to
a `WorkerPool` never loads numba.
"""

from dataclasses import replace
from typing import Any

from censorsim.components.estimator import Estimator
from censorsim.execution.task import Task, TaskResult
from censorsim.plugins.fingerprints import Dependencies
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation import blocks
from censorsim.storage.fit_versions import format_stored_key
from censorsim.storage.writer import write_file


def load_estimator(job: Any, supervisor: Supervisor) -> tuple[Estimator, Dependencies]:
    """Load the user code of `job`, which is (estimator, study directory, pickled functions)."""
    from censorsim.estimators import user_code

    return user_code.load(job, supervisor)


def execute_task(task: Task, supervisor: Supervisor) -> TaskResult:
    """Simulate, fit and score the replicates of `task`."""
    from censorsim.execution import task_runner

    return task_runner.compute_task_result(task, supervisor)


def execute_task_twice(task: Task, supervisor: Supervisor) -> tuple[TaskResult, TaskResult]:
    """Execute `task` twice in one process, to expose state that user code keeps between calls.

    If the first execution has a failure, its result is returned twice.
    """
    first = execute_task(task, supervisor)
    return first, first if first.first_failure else execute_task(task, supervisor)


def execute_task_in_new_process(task: Task, supervisor: Supervisor) -> TaskResult:
    """Execute `task` with user code reloaded, so that no state or per-process seed carries over."""
    supervisor.close_idle_processes()
    blocks.draw_block.cache_clear()
    blocks.draw_test_block.cache_clear()
    return execute_task(task, supervisor)


def execute_and_store_task(task: Task, supervisor: Supervisor) -> TaskResult:
    """Execute `task`, and write its fits to `task.output_file` if they reach its `min_bytes`."""
    result, file = execute_task(task, supervisor), task.output_file
    if not file or result.byte_count < file.min_bytes:
        return result
    keyed_batches = [
        replace(batch, key=format_stored_key(batch.key, {}, file.attempt))
        for batch in result.batches
    ]
    write_file(file.path, keyed_batches)
    empty_batches = [replace(batch, columns={}) for batch in result.batches]
    return replace(result, batches=empty_batches, is_stored=True)
