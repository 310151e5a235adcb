"""Dividing fits among shards and tasks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CONFIGS, build_study_plan, write_study

from censorsim.execution.scheduler import Scheduler
from censorsim.execution.shards import assign_shards
from censorsim.execution.task import TaskResult
from censorsim.storage import ranges
from censorsim.storage.columns import Batch


@pytest.mark.parametrize("shard_count", [1, 2, 7, 40, 1000])
def test_assign_shards_any_count_covers_fits_once_and_balances_cost(tmp_path, shard_count):
    plan = build_study_plan(CONFIGS / "plm_censored.yaml")
    assignments, cells = assign_shards(plan, shard_count), plan.manifest.list_cells()
    for cell in cells:
        spans = [span for assignment in assignments for span in assignment.get(cell, ())]
        assert ranges.merge_ranges(spans) == [
            ranges.make_replicate_range(ranges.count_replicates(spans))
        ]
        assert ranges.count_replicates(spans) == (
            plan.estimators[cell.estimator].replicates or 1000
        )
    loads = [
        sum(plan.estimate_cost(c) * ranges.count_replicates(s) for c, s in assignment.items())
        for assignment in assignments
    ]
    assert max(loads) <= sum(loads) / shard_count + 1.5 * max(map(plan.estimate_cost, cells))


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 9))), st.integers(1, 30))
def test_find_missing_ranges_any_input_matches_set_difference(pairs, count):
    stored = [range(first, first + size) for first, size in pairs]
    missing = [
        number
        for gap in ranges.find_missing_ranges(ranges.make_replicate_range(count), stored)
        for number in gap
    ]
    assert missing == sorted(set(ranges.make_replicate_range(count)).difference(*stored))


def test_scheduler_inaccurate_costs_progress_tracks_time_and_fits(tmp_path):
    """Uses a simulated clock, on which fit times differ widely from the cost estimates."""
    estimators = ["wls", {"use": "ffnn", "replicates": 100}, {"use": "bj", "se": "bootstrap"}]
    plan = build_study_plan(write_study(tmp_path, n=[50, 500], estimators=estimators))
    counts, time_ratios = [20_000, 100, 1000], [30, 0.2, 40]
    requested = {
        cell: [ranges.make_replicate_range(counts[cell.estimator])]
        for cell in plan.manifest.list_cells()
    }
    cells = {plan.manifest.get_key(cell): cell for cell in requested}
    scheduler, clock, history = Scheduler(plan, requested, {}, True), 0, []
    for task in scheduler.iter_tasks(2):
        cell = cells[task.keys[0]]
        seconds = len(task.replicates) * plan.estimate_cost(cell) * time_ratios[cell.estimator]
        batch = Batch(task.keys[0], "", "", task.replicates, {})
        scheduler.record_result(TaskResult([batch], seconds, None, 100 * len(task.replicates)))
        clock += seconds
        history.append((clock, scheduler.get_progress()[0], scheduler.finished_fit_count))
    assert len(history) > 10 and history[-1][2] == 2 * sum(counts)
    for elapsed, proportion, fits in history[10:]:
        assert proportion == pytest.approx(elapsed / clock, abs=0.02)
        assert proportion == pytest.approx(fits / history[-1][2], abs=0.1)
