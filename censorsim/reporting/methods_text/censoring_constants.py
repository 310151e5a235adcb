"""The censoring time as a formula, and the calibrated values of its constants."""

import math
from collections.abc import Callable, Mapping, Sequence

from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.scenario import Factors, format_factor_value
from censorsim.config.schema import Config
from censorsim.errors import format_list

MAX_LISTED_VALUES = 8  # A constant with more values than this is reported as ranges.
Calibrations = Sequence[tuple[Factors, Mapping[str, float]]]
SolvedValues = Sequence[tuple[Factors, float]]


def is_log_calibrated(config: Config) -> bool:
    """Return whether the calibration shifts a log time: under `log`, or a time since entry."""
    return config.log or config.has_entry


def compute_censoring_constants(
    config: Config, calibration: Mapping[str, float]
) -> dict[str, float]:
    """Convert a scenario's `calibration` to the constants in `format_censoring_time`."""
    shift = calibration["shift"]
    if not (config.censoring.time or config.censoring.visits):
        return {"μ": shift, "σ": 2 * calibration["sd"]}
    return {"τ": math.exp(shift)} if is_log_calibrated(config) else {"shift": shift}


def format_censoring_time(
    config: Config, solved: bool, values: Mapping[str, float] | None = None
) -> str:
    """Return the formula for the censoring time C, which is on the scale of T under `log`.

    Under `visits`, C is the time of the last visit.

    Args:
        config: The study.
        solved: Whether C was calibrated to a censoring level, and so has constants.
        values: The constants' values. Without them, the formula shows the constants' names.
    """
    constants = {name: name for name in ("τ", "shift", "μ", "σ")}
    constants |= {name: f"{value:.4g}" for name, value in (values or {}).items()}
    time, end = config.censoring.time, config.censoring.end
    is_log = is_log_calibrated(config)
    if visits := config.censoring.visits:
        time = f"sum(gaps 1 to {visits.count})"
    if end and (accrual := config.censoring.accrual):
        end = f"{end} - {accrual if is_single_term(accrual) else f'({accrual})'}"
    if solved and not time:
        time = f"{'lognormal' if is_log else 'normal'}({constants['μ']}, {constants['σ']})"
    elif solved and time:
        operand = time if is_single_term(time) else f"({time})"
        time = f"{constants['τ']} × {operand}" if is_log else f"{constants['shift']} + {operand}"
    formula = f"min({time}, {end})" if time and end else time or end or ""
    return f"entry + {formula}" if formula and config.has_entry else formula


def is_single_term(text: str) -> bool:
    """Whether `text` is a name or a single call, and so needs no parentheses as an operand."""
    name, _, rest = text.partition("(")
    return name.isidentifier() and rest.find(")") == len(rest) - 1


def find_determining_factors(solved: SolvedValues) -> list[str]:
    """Return a minimal set of factors that determines the value. It seldom includes n."""
    required = list(solved[0][0])
    for factor in sorted(required, key=lambda name: name == "censoring"):
        others = [name for name in required if name != factor]
        groups = {(tuple(levels[name] for name in others), value) for levels, value in solved}
        if len(groups) == len(dict(groups)):
            required = others
    return required


def group_values(
    solved: SolvedValues, factors: list[str], get_label: Callable[[str], str] = str
) -> dict[str, set[float]]:
    """Group the values by a description of their levels of `factors`."""
    groups: dict[str, set[float]] = {}
    for levels, value in solved:
        parts = [
            f"{'level' if name == 'censoring' else get_label(name)} "
            f"{get_label(format_factor_value(name, levels[name]))}"
            for name in factors
        ]
        groups.setdefault(", ".join(parts), set()).add(value)
    return groups


def format_solved_values(solved: SolvedValues, get_label: Callable[[str], str] = str) -> str:
    """List one constant's values by scenario, in at most `MAX_LISTED_VALUES` groups."""
    solved = [(levels, float(f"{value:.4g}")) for levels, value in solved]
    groupings = (
        group_values(solved, factors, get_label)
        for factors in (find_determining_factors(solved), ["censoring"], [])
    )
    groups = next(groups for groups in groupings if len(groups) <= MAX_LISTED_VALUES)
    parts = []
    for levels, values in groups.items():
        value_range = " to ".join(f"{value:g}" for value in sorted({min(values), max(values)}))
        parts.append(f"{value_range} ({levels})" if levels else value_range)
    return format_list(parts)


def format_censoring_constants(config: Config, calibrations: Calibrations) -> str:
    """List the values of every constant, or return "" if no censoring time was calibrated."""
    values_by_name: dict[str, list[tuple[Factors, float]]] = {}
    for factors, calibration in calibrations:
        if factors["censoring"] and calibration:
            for name, value in compute_censoring_constants(config, calibration).items():
                values_by_name.setdefault(name, []).append((factors, value))
    if not values_by_name or not MECHANISMS[config.censoring.mechanism].has_censoring_time:
        return ""
    return "; ".join(
        f"{name} = {format_solved_values(solved, config.get_display_name)}"
        for name, solved in values_by_name.items()
    )


def describe_solved_censoring(config: Config, values: str) -> str:
    """Return a sentence with the `values` from `format_censoring_constants`, or "" if none."""
    if not values:
        return ""
    return (
        f"The censoring time was C = {format_censoring_time(config, solved=True)}, with {values}."
    )
