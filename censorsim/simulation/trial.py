"""The calendar of a trial: staggered enrolment, an end at an event count, and rounded times.

Responses are log times since enrolment. A row that is not enrolled when the study ends has a
follow-up of zero, so its z is `NOT_ENROLLED`. Such rows are removed before any fit.
"""

import numpy as np

from censorsim.config.scenario import Design, DesignError
from censorsim.config.trial import ACCRUAL
from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.simulation.elementary_functions import NUMPY_FUNCTIONS, ElementaryFunctions

NOT_ENROLLED = -np.inf
# exp(log t) can exceed t by a rounding error, which must not add a unit to a multiple of the unit.
ROUNDING_TOLERANCE = 1e-12


def compute_log_follow_up(
    end: Array, enrolment: Array, functions: ElementaryFunctions = NUMPY_FUNCTIONS
) -> Array:
    """Return log(end − enrolment) for calendar times, or `NOT_ENROLLED` unless it is positive."""
    return functions.log(np.maximum(end - enrolment, 0.0))


def find_stopping_times(exit_times: Array, event: Array, event_count: int) -> Array:
    """Return the time of event number `event_count` in each replicate, as (replicate, 1).

    A replicate with fewer events stops at its last finite exit time, so only cured rows that would
    never leave are censored by it.
    """
    event_times = exit_times.copy() if event.all() else np.where(event, exit_times, np.inf)
    event_times.partition(event_count - 1, axis=1)
    stopping_times = event_times[:, event_count - 1].copy()
    if (is_unreached := stopping_times == np.inf).any():
        times = exit_times[is_unreached]
        stopping_times[is_unreached] = times.max(axis=1, where=times < np.inf, initial=-np.inf)
    return stopping_times[:, None]


def stop_at_event_count(
    response: Response,
    enrolment: Array | None,
    event_count: int,
    functions: ElementaryFunctions = NUMPY_FUNCTIONS,
) -> Response:
    """Censor the rows that are still followed at the calendar time of event `event_count`.

    Events that are tied with that one are all observed.
    """
    z, event = response.z, response.event & (response.z < np.inf)
    exit_times = z
    if enrolment is not None:
        exit_times = functions.exp(z)
        exit_times += enrolment
    stopping_times = find_stopping_times(exit_times, event, event_count)
    has_left = exit_times <= stopping_times
    if enrolment is None:
        return Response(np.minimum(z, stopping_times), event & has_left)
    # Only the rows that are still followed need a logarithm.
    followed, observed = np.flatnonzero(~has_left), z.copy()
    starts = np.broadcast_to(enrolment, z.shape).take(followed)
    limits = compute_log_follow_up(stopping_times.take(followed // z.shape[1]), starts, functions)
    observed.ravel()[followed] = np.minimum(z.take(followed), limits)
    return Response(observed, event & has_left)


def round_times_up(response: Response, unit: float) -> Response:
    """Round each time exp(z) up to a positive multiple of `unit`."""
    multiples = np.maximum(np.ceil(np.exp(response.z) * ((1 - ROUNDING_TOLERANCE) / unit)), 1.0)
    z = np.where(response.z == NOT_ENROLLED, NOT_ENROLLED, np.log(multiples * unit))
    return Response(z, response.event)


def find_enrolled_rows(design: Design, response: Response) -> Array | None:
    """Return whether each row is enrolled, as (replicate, row), or None if all rows are."""
    if design.accrual is None or response.z.min() > NOT_ENROLLED:
        return None
    return response.z != NOT_ENROLLED


def validate_enrolment(design: Design, response: Response) -> None:
    """Raise `DesignError` if no replicate of `response` has two enrolled rows."""
    is_enrolled = find_enrolled_rows(design, response)
    if is_enrolled is not None and is_enrolled.sum(axis=1).max() < 2:
        message = (
            "fewer than 2 rows are enrolled before the study ends. Increase `end` or `events`."
        )
        raise DesignError(ACCRUAL, message)
