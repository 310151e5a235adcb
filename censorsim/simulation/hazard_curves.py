"""The true survival and hazard curves of a scenario, which the manifest stores for a figure."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from censorsim.config.scenario import Scenario
from censorsim.data.arrays import Array
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.blocks import Block
from censorsim.simulation.fixed_covariates import draw_training_rows
from censorsim.simulation.hazard import compute_cumulative_hazard, compute_hazard
from censorsim.simulation.population import SimulatedRows, limit_row_count
from censorsim.simulation.quasi_random import QuasiRandomGenerator
from censorsim.storage.manifest import TrueCurve

TIME_COUNT, MAX_ROWS = 100, 4096
CURVE_STREAM = 13  # The random stream identifier.


def round_values(values: Array) -> list[float]:
    """Return `values` with five significant digits."""
    return [float(f"{value:.5g}") for value in values]


def iter_groups(rows: SimulatedRows, covariates: list[str]) -> Iterator[tuple[str, int, Array]]:
    """Yield the first 0/1 covariate, each value and its flat row indices, or else one group."""
    for name in covariates:
        groups = [np.flatnonzero(rows.variables[name] == value) for value in (0, 1)]
        if all(map(len, groups)) and sum(map(len, groups)) == rows.y.size:
            yield from ((name, value, indices) for value, indices in enumerate(groups))
            return
    yield "", 0, np.arange(rows.y.size)


def select_last_log_time(scenario: Scenario, block: Block) -> Any:
    """Return the log time at which the curves end: about the end of follow-up, or of most events.

    The censoring of `block` is not calibrated, so it is used only if there is no level.
    """
    z, y = block.response.z, block.rows.y
    if scenario.level is None or not np.isfinite(y).any():
        return np.quantile(z[np.isfinite(z)], 0.99)
    return np.quantile(y[np.isfinite(y)], 0.9)


@np.errstate(all="ignore")
def compute_true_curves(
    scenario: Scenario, block: Block, supervisor: Supervisor
) -> list[TrueCurve]:
    """Return the marginal curves of each group of quasi-random rows, or [] without `hazard`.

    The marginal hazard weights each row's hazard by its probability of being at risk.
    """
    design, curves = scenario.design, []
    if design.hazard is None:
        return []
    times = np.linspace(0, np.exp(select_last_log_time(scenario, block)), TIME_COUNT + 1)[1:]
    design, row_count = design.separate_clusters(), limit_row_count(design, MAX_ROWS)
    if not design.depends_on_n:
        design = replace(design, n=row_count)
    rng = QuasiRandomGenerator(CURVE_STREAM)
    population = draw_training_rows(design, rng, max(1, row_count // design.n), supervisor)
    used_variables = design.used_variables & population.variables.keys()
    for covariate, value, rows in iter_groups(population, design.covariates):
        rows = np.random.default_rng(0).permutation(rows)[:MAX_ROWS]
        variables = {
            name: population.variables[name].flat[rows][:, None] for name in used_variables
        }
        survival = np.exp(-np.atleast_2d(compute_cumulative_hazard(design, variables, times)))
        density = np.where(survival > 0, survival * compute_hazard(design, variables, times), 0)
        hazard = density.sum(axis=0) / survival.sum(axis=0)
        columns = np.array([times, survival.mean(axis=0), hazard])
        columns = columns[:, np.isfinite(columns).all(axis=0)]
        curves.append(TrueCurve(covariate, value, *map(round_values, columns)))
    return curves
