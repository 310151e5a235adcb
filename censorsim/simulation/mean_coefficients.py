"""Detection of plug-ins whose `x @ coef` does not estimate E[y | x], as the fit measures assume."""

import math
from collections.abc import Iterator

import numpy as np

from censorsim.components.kinds import CoefficientScale
from censorsim.config.scenario import Design
from censorsim.config.schema import Config
from censorsim.expressions.study_syntax import find_variables
from censorsim.simulation.population import SimulatedRows
from censorsim.simulation.truth import TruthOverrides, compute_error_mean, evaluate_constant

TOLERANCE = 1e-4  # Allows for a `truth` that is written with rounded constants.


@np.errstate(all="ignore")
def compute_mean_offset(design: Design, rows: SimulatedRows) -> float:
    """Return E[y | x, t] minus the stated predictor, or NaN if the error has no constant mean.

    A data function states no error, so its offset is read from `rows.mean`. One that varies by row
    is a misspecified model, whose `beta` stands for the coefficients of the mean: the offset is 0.
    """
    if not design.generate:
        return compute_error_mean(design)
    if not design.beta or any(find_variables(tree) for _, tree in design.beta):
        return 0.0
    offsets = rows.mean if rows.f is None else rows.mean - rows.f
    for name, tree in design.beta:
        offsets = offsets - evaluate_constant(tree) * rows.variables.get(name, 1.0)
    is_level_stated = "intercept" in dict(design.beta)
    return float(offsets.mean()) if is_level_stated and np.ptp(offsets) < TOLERANCE else 0.0


def find_non_mean_plugins(
    config: Config,
    design: Design,
    rows: SimulatedRows,
    stated_truth: dict[str, float],
    overrides: dict[str, TruthOverrides],
) -> Iterator[str]:
    """Yield the name of each plug-in whose true coefficients are not those of E[y | x, t].

    `stated_truth` is the scenario's `beta`, and `overrides` holds each estimator's changes to it.
    """
    plugins = [e for e in config.estimators if "estimands" in e.model.terms and e.truth != "mean"]
    offset = compute_mean_offset(design, rows) if plugins else 0.0
    for estimator in plugins:
        is_location = estimator.scale == CoefficientScale.LOCATION and design.hazard is None
        if not is_location or estimator.truth == "limit":
            yield estimator.name
            continue
        differences = {"intercept": -offset}  # The estimator's truth minus that of the mean.
        for term, value in overrides.get(estimator.name, {}).items():
            if term not in config.estimands and value is not None:
                default = 0.0 if term == "intercept" and rows.f is None else math.nan
                differences[term] = (
                    differences.get(term, 0.0) + value - stated_truth.get(term, default)
                )
        if not all(abs(difference) < TOLERANCE for difference in differences.values()):
            yield estimator.name
