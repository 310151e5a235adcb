"""The true values of the `rmst` and `survival` estimands, as means over uncensored rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from censorsim.components.estimands import SurvivalEstimand
from censorsim.config.factor_grid import list_block_members
from censorsim.config.scenario import Design, DesignError, Scenario
from censorsim.data.arrays import Array
from censorsim.errors import format_suggestion
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation import blocks
from censorsim.simulation.fixed_covariates import draw_training_rows
from censorsim.simulation.population import limit_row_count
from censorsim.simulation.quasi_random import QuasiRandomGenerator

BATCH_COUNT, BATCH_ROWS = 32, 1 << 15
GENERATED_BATCH_CALLS = 300  # The maximum calls of a data function in one batch.
ESTIMAND_STREAM = 10  # The random stream identifier.
TIME_TOLERANCE = 1e-9  # Relative. It allows for the rounding in exp(log(end)).


def set_variable(design: Design, name: str, value: float) -> Design:
    """Return `design` with the covariate `name` set to `value` before anything else uses it.

    The covariate is still drawn first, so every other draw gets the same random numbers.
    """
    sizes, variables = dict(design.blocks), []
    for entry, tree in design.variables:
        variables.append((entry, tree))
        if name in (list_block_members(entry, sizes[entry]) if entry in sizes else [entry]):
            variables.append((name, value))
    return replace(design, variables=tuple(variables))


def to_time_scale(design: Design, y: Array) -> Array:
    """Return T for values of the response."""
    return np.exp(y) if design.log else y


def compute_batch_means(
    design: Design, estimands: Sequence[SurvivalEstimand], supervisor: Supervisor
) -> Array:
    """Return the mean of each estimand, without its contrast, as (estimand, batch)."""
    replicate_count = max(1, limit_row_count(design, BATCH_ROWS) // design.n)
    if design.generate:
        replicate_count = min(replicate_count, GENERATED_BATCH_CALLS)
    means = np.empty((len(estimands), BATCH_COUNT))
    for batch in range(BATCH_COUNT):
        rng = QuasiRandomGenerator(ESTIMAND_STREAM, batch)
        rows = draw_training_rows(design, rng, replicate_count, supervisor)
        if rows.entry is not None:
            return np.full(means.shape, np.nan)
        time = to_time_scale(design, rows.y)
        for index, estimand in enumerate(estimands):
            if estimand.kind == "rmst":
                means[index, batch] = np.minimum(time, estimand.time).mean()
            else:  # Unlike a comparison, this function keeps NaN.
                means[index, batch] = np.heaviside(time - estimand.time, 0).mean()
    return means


@np.errstate(all="ignore")
def compute_estimand_batches(
    design: Design, estimands: Sequence[SurvivalEstimand], supervisor: Supervisor
) -> dict[str, Array]:
    """Return `BATCH_COUNT` independent, unbiased values of each estimand, by name.

    A data function cannot have a variable set, so its contrasts are omitted. Its other values are
    NaN unless it returns y, and no entry times: the estimands are of the untruncated population.
    """
    design = replace(design.separate_clusters(), thinned=design.fixed_seed is None)
    batches: dict[str, Array] = {}
    for contrast in dict.fromkeys(estimand.contrast for estimand in estimands):
        selected = [estimand for estimand in estimands if estimand.contrast == contrast]
        if contrast is None:
            means = compute_batch_means(design, selected, supervisor)
        elif design.generate:
            continue
        else:
            treated, control = (set_variable(design, contrast, value) for value in (1.0, 0.0))
            means = compute_batch_means(treated, selected, supervisor)
            means -= compute_batch_means(control, selected, supervisor)
        batches |= {estimand.name: row for estimand, row in zip(selected, means, strict=True)}
    return batches


def validate_arms(estimand: SurvivalEstimand, values: Array) -> None:
    """Raise `DesignError` if the contrast's `values` are not coded with the arms 0 and 1."""
    if np.isin(values, (0, 1)).all() or np.isin((0, 1), values).all():
        return
    raise DesignError(
        ("estimands", estimand.name, "contrast"),
        f"`kaplan_meier` compares the rows where {estimand.contrast} is 1 with those where it is "
        f"0, but its values run from {values.min():.3g} to {values.max():.3g} and do not include "
        "both. Use a covariate that is coded 0 and 1.",
    )


@np.errstate(all="ignore")
def validate_estimands(
    scenario: Scenario,
    estimands: Sequence[SurvivalEstimand],
    supervisor: Supervisor,
    needs_arms: bool,
) -> None:
    """Raise `DesignError` for an unknown contrast, or for a time past all follow-up.

    Follow-up is that of the first block of the calibrated `scenario`. A time that no uncensored T
    reaches is valid, since the survival function is then known to be zero. With
    `needs_arms`, an estimator compares the rows where a contrast is 1 with those where it is 0.
    """
    block = blocks.draw_block(scenario, 0, supervisor, strict=True)
    z, y = block.response.z, block.rows.y
    longest = float(to_time_scale(scenario.design, np.nanmax(z)))
    # Without y, which a data function may omit, any censored row may be the longest.
    ends_in_event = block.response.event.flat[np.nanargmax(z)]
    latest_event = float(to_time_scale(scenario.design, np.max(y)))
    if math.isnan(latest_event):
        latest_event = longest if ends_in_event else math.inf
    for estimand in estimands:
        key_path = ("estimands", estimand.name)
        if estimand.contrast not in (None, *block.rows.covariates):
            hint = format_suggestion(estimand.contrast or "", block.rows.covariates)
            raise DesignError((*key_path, "contrast"), f"not among the covariates drawn. {hint}")
        if needs_arms and estimand.contrast:
            validate_arms(estimand, block.rows.variables[estimand.contrast])
        if longest + TIME_TOLERANCE * abs(longest) < estimand.time < latest_event:
            raise DesignError(
                (*key_path, estimand.kind),
                f"the time {estimand.time:g} is past all follow-up: the longest of {z.size:,} "
                f"simulated rows is {longest:.4g}. Choose an earlier time, or follow up longer.",
            )
