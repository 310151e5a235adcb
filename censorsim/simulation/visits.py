"""Interval censoring by visits: y is known only to lie after one visit and at or before the next.

Visit times are the cumulative sums of the gaps, on the scale of T under `log`. The calibrated shift
is added to them on the scale of y.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from censorsim.config.observation import VISIT_GAP
from censorsim.config.scenario import Design, DesignError
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.expressions.study_syntax import is_random
from censorsim.simulation.population import SimulatedRows, evaluate_design_expression

MAX_COMPARED_VISITS = 64  # Up to this many, a comparison with each is faster than a binary search.


def iter_gaps(design: Design, rows: SimulatedRows, rng: Any, strict: bool) -> Iterator[Any]:
    """Yield the gap before each visit, as a float or as an array that broadcasts to the rows."""
    assert design.visits
    (visit_count, tree), shape, gap = design.visits, rows.y.shape, None
    has_draws = is_random(tree)
    for _ in range(visit_count):
        if gap is None or has_draws:
            gap = evaluate_design_expression(VISIT_GAP, tree, rows.variables, rng, shape, strict)
            if strict and np.any(gap <= 0):
                raise DesignError(VISIT_GAP, f"must be above zero, but can be {np.min(gap):.4g}.")
        yield gap


def draw_last_visit(design: Design, rows: SimulatedRows, rng: Any) -> Any:
    """Draw the time of each row's last visit on the scale of y, without the calibrated shift."""
    time = sum(iter_gaps(design, rows, rng, strict=False))
    return np.log(time) if design.log else time


def censor_at_common_visits(y: Array, visits: Array, is_log: bool) -> Response:
    """Return the intervals of `y` among ascending `visits`, which are on the scale of y."""
    bounds = np.concatenate([[-np.inf], visits, [np.inf]])
    intervals = Response.from_bounds(bounds[:-1], bounds[1:], is_log)
    if len(visits) > MAX_COMPARED_VISITS:
        return intervals.take(visits.searchsorted(y))
    indices = np.zeros(y.shape, np.uint8)
    for visit in visits:
        indices += (y > visit).view(np.uint8)
    return intervals.take(indices.astype(np.intp))


def censor_at_visits(
    design: Design, shift: float, rows: SimulatedRows, rng: Any, strict: bool
) -> Response:
    """Draw each row's visits, and return the interval that contains its y."""
    assert design.visits
    gaps = iter_gaps(design, rows, rng, strict)
    if isinstance(design.visits.gap, float):
        visits = np.cumsum(list(gaps))
        visits = shift + (np.log(visits) if design.log else visits)
        return censor_at_common_visits(rows.y, visits, design.log)
    time = np.exp(rows.y - shift) if design.log else rows.y - shift
    lower, upper, step = np.zeros(time.shape), np.zeros(time.shape), np.empty(time.shape)
    # Products with the mask avoid branches, which would be mispredicted for random rows.
    is_after = np.ones(time.shape, bool)
    for gap in gaps:
        upper += np.multiply(gap, is_after, out=step)
        np.less(upper, time, out=is_after)
        lower += np.multiply(step, is_after, out=step)
    upper[is_after] = np.inf
    if not design.log:
        lower[lower == 0] = -np.inf
    response = Response.from_bounds(lower, upper, is_log=False)
    z, lower, upper = (shift + (np.log(a) if design.log else a) for a in (response.z, lower, upper))
    return replace(response, z=z, lower=lower, upper=upper)
