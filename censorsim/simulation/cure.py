"""Validation of a hazard design that has cured rows, whose T is infinite."""

import numpy as np

from censorsim.config.observation import SIDE
from censorsim.config.scenario import DesignError, Scenario
from censorsim.config.schema import Config
from censorsim.simulation.blocks import Block


def validate_cured_rows(config: Config, scenario: Scenario, block: Block) -> None:
    """Raise `DesignError` if a cured row of `block` has no censoring time, or its T is needed."""
    if scenario.design.hazard is None or not (is_cured := np.isinf(block.rows.y)).any():
        return
    cause = f"about {is_cured.mean() * 100:.2g}% of the rows are cured (T is infinite)"
    if scenario.design.is_left_censored:
        raise DesignError(SIDE, f"{cause}, and left censoring does not end their follow-up.")
    if np.isposinf(block.response.z).any():
        raise DesignError(
            ("hazard",),
            f"the cumulative hazard is bounded, so {cause}, and nothing ends their follow-up. "
            "Give `end` or `time` under `censoring`, or a `level` above that proportion.",
        )
    for index, estimator in enumerate(config.estimators):
        if estimator.correction and estimator.correction.uses_true_response:
            raise DesignError(("estimators", index), f"needs the uncensored y, but {cause}.")
