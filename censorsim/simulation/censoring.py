"""The censoring mechanisms, which each return z and the event indicator, and `censor`."""

from dataclasses import replace
from typing import Any

import numpy as np

from censorsim.components.kinds import ResponseKind
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.scenario import Design, DesignError, Scenario
from censorsim.config.trial import ACCRUAL
from censorsim.config.yaml_document import KeyPath
from censorsim.data.response import Response
from censorsim.expressions.study_syntax import Tree, find_variables, is_random
from censorsim.simulation.elementary_functions import select_functions
from censorsim.simulation.entry import measure_from_entry, measure_from_origin
from censorsim.simulation.population import Array, SimulatedRows, evaluate_design_expression
from censorsim.simulation.sampling import draw_normal, draw_standard
from censorsim.simulation.shared_draws import get_or_draw
from censorsim.simulation.trial import compute_log_follow_up, round_times_up, stop_at_event_count
from censorsim.simulation.visits import censor_at_visits

TIME, END = ("censoring", "time"), ("censoring", "end")


def evaluate_on_response_scale(
    key_path: KeyPath, tree: Tree, design: Design, rows: SimulatedRows, rng: Any, strict: bool
) -> Array:
    """Evaluate a censoring or end time, and take its logarithm under `log` or from entry."""
    variables = {"y": rows.y} | rows.variables if key_path == TIME else rows.variables
    is_log = design.log or rows.entry is not None
    # Without a hazard, stored results rely on the last bits of NumPy's logarithm.
    log = np.log if design.hazard is None else select_functions(rng).log

    def draw_time() -> Array:
        time = evaluate_design_expression(key_path, tree, variables, rng, rows.y.shape, strict)
        if not is_log:
            return time
        if strict and np.any(time <= 0):
            message = "under `log: true` it is on the scale of T and must be above zero"
            if rows.entry is not None:
                message = "it runs from entry and must be above zero"
            raise DesignError(key_path, f"{message}, but it can be {np.min(time):.4g}.")
        return log(time)

    if is_log and is_random(tree) and not find_variables(tree):  # Share the logarithm too.
        return get_or_draw(rng, ((log, tree), rows.y.shape), draw_time)
    return draw_time()


def draw_censoring_time(
    design: Design, rows: SimulatedRows, rng: Any, strict: bool = False
) -> Array:
    """Draw `censoring.time` on the scale of y, without the calibrated shift."""
    assert design.time is not None
    return evaluate_on_response_scale(TIME, design.time, design, rows, rng, strict)


def draw_enrolment(design: Design, rows: SimulatedRows, rng: Any, strict: bool) -> Array | None:
    """Draw the calendar times of `censoring.accrual`, or return None if the design has none."""
    if design.accrual is None:
        return None
    shape = rows.y.shape
    times = evaluate_design_expression(ACCRUAL, design.accrual, rows.variables, rng, shape, strict)
    if strict and np.any(times < 0):
        message = (
            f"is a calendar time and must be at least zero, but it can be {np.min(times):.4g}."
        )
        raise DesignError(ACCRUAL, message)
    return times


def draw_end_time(
    design: Design, rows: SimulatedRows, rng: Any, strict: bool, enrolment: Array | None = None
) -> Array:
    """Draw `censoring.end` on the scale of y, as a time since `enrolment` if that is given."""
    assert design.end is not None
    if enrolment is None:
        return evaluate_on_response_scale(END, design.end, design, rows, rng, strict)
    end = evaluate_design_expression(END, design.end, rows.variables, rng, rows.y.shape, strict)
    return compute_log_follow_up(end, enrolment)


def censor_independent(
    scenario: Scenario, rows: SimulatedRows, rng: Any, strict: bool
) -> tuple[Array, Array]:
    """Return z = min(y, C) and y ≤ C, where C is the censoring time.

    Under left censoring, return z = max(y, C) and y ≥ C.
    """
    design, calibration = scenario.design, scenario.calibration
    censoring_time: Any = -np.inf if design.is_left_censored else np.inf
    if scenario.level and design.time is None:
        censoring_time = draw_normal(rng, calibration.shift, 2 * calibration.sd, rows.y.shape)
    elif scenario.level != 0 and design.time is not None:
        censoring_time = calibration.shift + draw_censoring_time(design, rows, rng, strict)
    if design.is_left_censored:
        return np.maximum(rows.y, censoring_time), rows.y >= censoring_time
    return np.minimum(rows.y, censoring_time), rows.y <= censoring_time


def censor_flag(
    scenario: Scenario, rows: SimulatedRows, rng: Any, strict: bool
) -> tuple[Array, Array]:
    """Return z = y, with each row marked as censored with probability `scenario.level`."""
    return rows.y, draw_standard(rng, rows.y.shape, normal=False) >= scenario.level


def censor_bernoulli(
    scenario: Scenario, rows: SimulatedRows, rng: Any, strict: bool
) -> tuple[Array, Array]:
    """Censor each row with probability `scenario.level`, at a normal draw truncated above at y."""
    from scipy.special import log_ndtr, ndtri_exp

    y, event = censor_flag(scenario, rows, rng, strict)
    mean, sd = scenario.calibration.mean, scenario.calibration.sd
    log_probability = log_ndtr((y - mean) / sd) + np.log1p(-rng.random(y.shape))
    return np.where(event, y, np.minimum(y, mean + sd * ndtri_exp(log_probability))), event


def apply_mechanism(scenario: Scenario, rows: SimulatedRows, rng: Any, strict: bool) -> Response:
    """Apply the scenario's mechanism, unless the data function has censored the rows itself."""
    if rows.z is not None and rows.event is not None:
        return Response(rows.z, rows.event)
    if scenario.level == 0 or (scenario.level is None and scenario.design.time is None):
        return Response(rows.y, np.ones(rows.y.shape, bool))
    return Response(*MECHANISMS[scenario.mechanism].load()(scenario, rows, rng, strict))


def censor_on_right(scenario: Scenario, rows: SimulatedRows, rng: Any, strict: bool) -> Response:
    """Return the response after the mechanism, `end`, `events` and `round_to`, in that order.

    Under `accrual`, a row that is not enrolled when the study ends has z = `trial.NOT_ENROLLED`.
    """
    design, response = scenario.design, apply_mechanism(scenario, rows, rng, strict)
    enrolment = draw_enrolment(design, rows, rng, strict)
    if design.end is not None:
        end = draw_end_time(design, rows, rng, strict, enrolment)
        response = Response(np.minimum(response.z, end), response.event & (response.z <= end))
    if design.events is not None:
        response = stop_at_event_count(response, enrolment, design.events, select_functions(rng))
    return response if design.round_to is None else round_times_up(response, design.round_to)


@np.errstate(all="ignore")
def censor(scenario: Scenario, rows: SimulatedRows, rng: Any, strict: bool) -> Response:
    """Return the observed response of `rows`, with their entry times and clusters."""
    design = scenario.design
    if rows.lower is not None and rows.upper is not None:
        response = Response.from_bounds(rows.lower, rows.upper, design.log)
    elif design.visits:
        response = censor_at_visits(design, scenario.calibration.shift, rows, rng, strict)
    elif design.is_left_censored:
        response = apply_mechanism(scenario, rows, rng, strict)
        response = replace(response, kind=ResponseKind.LEFT_CENSORED)
    elif rows.entry is not None and rows.z is None:
        follow_up = censor_on_right(scenario, measure_from_entry(design, rows), rng, strict)
        response = measure_from_origin(design, rows, follow_up)
    else:
        response = censor_on_right(scenario, rows, rng, strict)
    if rows.entry is None and rows.cluster is None:
        return response
    return replace(response, entry=rows.entry, cluster=rows.cluster)
