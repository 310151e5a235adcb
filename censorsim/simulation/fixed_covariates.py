"""Training rows, whose covariates and t are drawn only once under `fixed_covariates: true`."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from censorsim.config.scenario import Design
from censorsim.expressions.study_syntax import find_variables
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.population import Array, SimulatedRows, draw_rows
from censorsim.simulation.sampling import create_generator

FIXED_STREAM = 3  # The random stream identifier, after those of training, testing and fitting.


def find_covariate_inputs(design: Design) -> set[str]:
    """Return the variables that the covariates or t use, directly or through latent variables."""
    blocks = dict(design.blocks)
    trees = (tree for name, tree in design.variables if name not in blocks)
    names = set().union(*map(find_variables, trees))
    for name, tree in reversed(design.latent):
        if name in names:
            names |= find_variables(tree)
    return names


@lru_cache(maxsize=1)
def draw_fixed_variables(design: Design, supervisor: Supervisor) -> dict[str, Array]:
    """Draw the fixed covariates and t, and the latent variables on which they depend.

    The seed depends only on the study and n, so that scenarios are compared on the same covariates.
    """
    assert design.fixed_seed is not None
    rng = create_generator(design.fixed_seed, FIXED_STREAM, design.n, compiled=False)
    rows = draw_rows(design, rng, (1, design.n), supervisor, strict=True)
    redrawn = {*rows.latent_names, *rows.auxiliary_names} - find_covariate_inputs(design)
    return {name: values for name, values in rows.variables.items() if name not in redrawn}


def draw_training_rows(
    design: Design, rng: Any, replicate_count: int, supervisor: Supervisor, strict: bool = False
) -> SimulatedRows:
    """Draw `replicate_count` uncensored data sets, reusing any fixed covariates."""
    shape = replicate_count, design.n
    if design.fixed_seed is None:
        return draw_rows(design, rng, shape, supervisor, strict)
    variables = draw_fixed_variables(design, supervisor)
    return draw_rows(replace(design, variables=()), rng, shape, supervisor, strict, variables)
