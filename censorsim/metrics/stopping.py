"""The target number of replicates for each scenario and estimator."""

from collections.abc import Iterator, Mapping

from censorsim.metrics.summary import SummariesByScenario, Summary, summarise_scenarios
from censorsim.storage import ranges
from censorsim.storage.manifest import Cell, Manifest, PrecisionRecord
from censorsim.storage.reader import Store

FIRST_CHECKPOINT = 200  # With fewer replicates, the MCSE is too noisy for a stopping decision.


def iter_checkpoints(max_count: int) -> Iterator[int]:
    """Yield 200, 300, 500, 800, 1200, ..., `max_count`: a factor of 1.5, rounded up to 100s."""
    count = FIRST_CHECKPOINT
    while count < max_count:
        yield count
        count = -(-3 * count // 200) * 100
    yield max_count


class ReplicateTargets:
    """Computes target replicate counts from a study and its stored fits.

    With a stopping rule, a scenario's target is the first checkpoint that is precise enough or
    incomplete. That depends only on the stored fits, and not on how they were computed.
    """

    def __init__(self, manifest: Manifest, store: Store) -> None:
        self.manifest, self.store = manifest, store
        self.precision_checks: dict[tuple[int, int], bool] = {}  # By (scenario, checkpoint).
        self.latest_summaries: SummariesByScenario = {}

    def get_estimator_counts(self, default_count: int) -> list[int]:
        """Return each estimator's `replicates`, or `default_count` if it sets none."""
        return [estimator.replicates or default_count for estimator in self.manifest.estimators]

    def find_missing_in_scenario(self, scenario: int, counts: list[int]) -> dict[Cell, list[range]]:
        """Return the missing replicates of each incomplete cell, for `counts` by estimator."""
        missing = {}
        for estimator, count in enumerate(counts):
            key = self.manifest.get_key(cell := Cell(scenario, estimator))
            if gaps := self.store.find_missing_ranges(key, ranges.make_replicate_range(count)):
                missing[cell] = gaps
        return missing

    def get_summaries(self, counts_by_scenario: Mapping[int, list[int]]) -> dict[int, Summary]:
        """Return summaries by scenario. They are cached, so call this only after the last fit."""
        latest = self.latest_summaries
        outdated = {
            scenario: counts
            for scenario, counts in counts_by_scenario.items()
            if scenario not in latest or latest[scenario][0] != counts
        }
        latest |= summarise_scenarios(self.manifest, self.store, outdated)
        return {scenario: latest[scenario][1] for scenario in counts_by_scenario}

    def is_precise(self, scenario: int, count: int, precision: PrecisionRecord) -> bool:
        """Return whether `count` replicates meet `precision`, ignoring fixed-count estimators."""
        if (scenario, count) not in self.precision_checks:
            summaries = self.get_summaries({scenario: self.get_estimator_counts(count)})
            rows = [
                row
                for row in summaries[scenario].rows
                if row.measure == precision.measure
                and not self.manifest.estimators[row.cell.estimator].replicates
            ]
            is_met = all(row.mcse <= precision.relative_mcse * abs(row.value) for row in rows)
            self.precision_checks[scenario, count] = bool(rows) and is_met
        return self.precision_checks[scenario, count]

    def compute_target_count(self, scenario: int) -> int:
        """Return the current target of one scenario."""
        if not (precision := self.manifest.precision):
            return self.manifest.replicates
        for count in iter_checkpoints(self.manifest.replicates):
            missing = self.find_missing_in_scenario(scenario, self.get_estimator_counts(count))
            if missing or self.is_precise(scenario, count, precision):
                break
        return count

    def compute_target_counts(self) -> dict[int, list[int]]:
        """Return the current targets, by scenario and estimator index."""
        return {
            scenario: self.get_estimator_counts(self.compute_target_count(scenario))
            for scenario in range(len(self.manifest.scenarios))
        }

    def find_missing_ranges(self) -> dict[Cell, list[range]]:
        """Return the replicates that each incomplete cell needs to reach its current target."""
        return {
            cell: gaps
            for scenario, counts in self.compute_target_counts().items()
            for cell, gaps in self.find_missing_in_scenario(scenario, counts).items()
        }

    def find_imprecise_scenarios(self) -> list[int]:
        """Return the scenarios that reached the maximum count without the requested precision."""
        return [
            scenario
            for scenario in self.compute_target_counts()
            if self.precision_checks.get((scenario, self.manifest.replicates)) is False
        ]
