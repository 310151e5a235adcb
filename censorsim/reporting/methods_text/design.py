"""Sentences on a study's design: the data model, the scenarios and the censoring."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import PurePath
from typing import Any

from censorsim.components.field_types import NUMBER
from censorsim.components.kinds import ResponseKind
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.factor_grid import find_referenced_names
from censorsim.config.resampling import Resample
from censorsim.config.scenario import format_factor_value
from censorsim.config.schema import Config, CovariateBlock, Visits
from censorsim.errors import format_count, format_list
from censorsim.expressions.study_syntax import find_variables, parse
from censorsim.expressions.vocabulary import HAZARD_PARAMETERS, HAZARDS
from censorsim.reporting.methods_text.censoring_constants import (
    format_censoring_time,
    is_log_calibrated,
)
from censorsim.reporting.methods_text.distributions import (
    describe_distribution,
    describe_expression,
    format_expression,
)

CORRELATIONS = {
    "none": "independent standard normal",
    "ar1": "standard normal with AR(1) correlation {}",
    "exchangeable": "standard normal with a common correlation of {}",
}


def join_alternatives(choices: list[str]) -> str:
    """Join `choices` as "a, b or c"."""
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def join_clauses(parts: list[str]) -> str:
    """Join `parts` as a list, with semicolons if they contain commas or "and"."""
    if not any(", " in part or " and " in part for part in parts):
        return format_list(parts)
    last_separator = "; and " if len(parts) > 2 or any(", " in part for part in parts) else ", and "
    return last_separator.join(filter(None, ["; ".join(parts[:-1]), parts[-1]]))


def get_curve_definitions(config: Config) -> dict[str, str]:
    """Return the expression of f, or of each curve in it, by its symbol in the model's equation."""
    if isinstance(config.f, dict):
        return {f"f({name})": expression for name, expression in config.f.items()}
    return {"f": config.f} if config.f else {}


def format_model_equation(config: Config) -> str:
    """Return Xβ + f, and ε if the study has an error. The result is "" if it has no term."""
    terms = []
    for name, value in config.beta.items():
        coefficient = value if NUMBER.fullmatch(value) else f"({format_expression(value)})"
        prefix = {"1": "", "-1": "-"}.get(coefficient, f"{coefficient}·")
        terms.append(coefficient if name == "intercept" else prefix + name)
    terms += [*get_curve_definitions(config), *(["ε"] if config.error else [])]
    equation = " + ".join(terms).replace("+ -", "− ")
    return f"−{equation[1:]}" if equation.startswith("-") else equation


def describe_levels(config: Config, factor: str) -> str:
    """List the named levels of `factor`, each with the expression that it stands for."""
    levels = config.get_named_levels()[factor].items()
    return join_alternatives(
        [
            f"{describe_expression(text)} ({config.get_display_name(label)})"
            for label, text in levels
        ]
    )


def describe_definition(config: Config, expression: str) -> str:
    """Describe a variable's `expression`, as a phrase that follows "x was"."""
    if expression in config.get_named_levels():
        factor = config.get_display_name(expression)
        return f"{describe_levels(config, expression)}, according to the factor {factor}"
    return describe_expression(expression) + (
        " in row i" if "i" in find_variables(parse(expression)) else ""
    )


def describe_covariate_block(name: str, block: CovariateBlock) -> str:
    """Return a clause on the size and the correlation of a block of covariates."""
    structure, r = block.split_correlation()
    distribution = CORRELATIONS[structure].format(format_expression(r))
    count = format_expression(block.count)
    return f"the {count} covariates {name}1, {name}2, … were {distribution}"


def describe_variables(config: Config) -> Iterator[str]:
    """Yield clauses on the covariates, t, f and ε, merging consecutive identical definitions."""
    others = config.smooth_variables | get_curve_definitions(config) | {"ε": config.error}
    variables = config.latent_variables | config.covariates | config.auxiliary | others
    for definition, group in groupby(variables, key=variables.get):
        names = list(group)
        if isinstance(definition, Resample):
            if terms := [term for terms in config.resampled_groups.values() for term in terms]:
                yield f"{format_list(terms)} came from a resampled row"
        elif isinstance(definition, CovariateBlock):
            yield from (describe_covariate_block(name, definition) for name in names)
        elif definition and len(names) > 1:
            tree = parse(definition)
            qualifier = (
                "independent and"
                if describe_distribution(tree) and not find_variables(tree)
                else "each"
            )
            yield f"{format_list(names)} were {qualifier} {describe_definition(config, definition)}"
        elif definition:
            yield f"{names[0]} was {describe_definition(config, definition)}"


def describe_hazard(config: Config, hazard: str) -> str:
    """Return a sentence on the model of a hazard design, whose baseline is `hazard`."""
    predictor = format_model_equation(config)
    formula = f"h₀(time)·exp({predictor})" if predictor else "h₀(time)"
    if hazard in config.get_named_levels():
        baseline = describe_definition(config, hazard)
    else:
        baseline = format_expression(hazard)
    definitions = join_clauses([f"h₀ was {baseline}", *describe_variables(config)])
    return f"The survival time T had the hazard {formula}, where {definitions}."


def iter_hazard_definitions(config: Config) -> Iterator[str]:
    """Yield a sentence that defines each named hazard function that the study calls."""
    levels = [text for texts in config.get_named_levels().values() for text in texts.values()]
    source = " ".join([*config.get_expressions().values(), *levels]).lower()
    for name, formula in HAZARDS.items():
        if name in source:
            call = f"{name}({', '.join(HAZARD_PARAMETERS)})"
            yield f"Here {call} is {format_expression(formula)}."


def describe_data(config: Config) -> Iterator[str]:
    """Yield sentences on how the uncensored data were generated."""
    if config.generate:
        yield f"Data were drawn by the function {config.generate}."
        if config.log:
            yield "The response y was log T, for the survival time T."
    elif config.hazard:
        yield describe_hazard(config, config.hazard)
        yield from iter_hazard_definitions(config)
    else:
        start = "The survival time T followed y = log T" if config.log else "Data followed y"
        definitions = join_clauses(list(describe_variables(config)))
        yield f"{start} = {format_model_equation(config)}, where {definitions}."
    yield from describe_resampling(config)
    yield from describe_clusters(config)
    if config.latent_variables:
        yield f"No estimator observed {join_alternatives(list(config.latent_variables))}."
    if config.auxiliary:
        verb = "was an auxiliary variable" if len(config.auxiliary) == 1 else "were auxiliary"
        yield f"Here {format_list(list(config.auxiliary))} {verb}, and never a regressor."
    if config.fixed_covariates:
        yield "The covariates were drawn once, and kept for all of a scenario's replicates."
    yield from describe_entry(config)


def describe_resampling(config: Config) -> Iterator[str]:
    """Yield a sentence on the resampled file, if there is one. It omits the file's directory."""
    if (resample := config.resample) and (table := config.resampled_table):
        condition = f" with {resample.where}" if resample.where else ""
        yield (
            f"Rows were resampled with replacement from the {table.row_count:,} complete rows of "
            f"{PurePath(resample.file).name}{condition}, using the formula {resample.formula}."
        )


def describe_clusters(config: Config) -> Iterator[str]:
    """Yield a sentence on the clusters, if the rows have any."""
    if config.clusters:
        text = f"The rows were drawn in clusters of {format_expression(config.clusters.size)}"
        if not config.entry:
            text += " (the last took any remainder)"
        if names := list(config.shared_variables):
            text += f", with one value of {format_list(names)} for each cluster"
        yield f"{text}."
    elif ResponseKind.CLUSTERED in config.generated_kinds:
        yield "The function assigned the rows to clusters."


def describe_entry(config: Config) -> Iterator[str]:
    """Yield sentences on delayed entry, if the rows have entry times."""
    if config.entry:
        yield f"Entry was delayed: the entry time was {describe_definition(config, config.entry)}."
        yield (
            f"A row was seen only if {'T' if config.log else 'y'} exceeded its entry time, and n "
            "and any censored share count only the rows seen."
        )
    elif config.has_entry:
        yield "Entry was delayed: the function returned the rows seen, with their entry times."


def describe_factor_values(config: Config, factor: str, values: list[Any]) -> str:
    """Return a noun phrase for `factor` taking any of `values`."""
    choices = join_alternatives(
        [config.get_display_name(format_factor_value(factor, value)) for value in values]
    )
    if factor in config.get_named_levels() or factor in ("censoring", "scenario"):
        is_unlabelled_censoring = factor == "censoring" and factor not in config.labels
        return (
            f"{choices} censoring"
            if is_unlabelled_censoring
            else f"{config.get_display_name(factor)} ({choices})"
        )
    setting = f"{factor} = {choices}"
    return f"{config.get_display_name(factor)} ({setting})" if factor in config.labels else setting


def describe_factor_grid(config: Config, scenario_count: int) -> Iterator[str]:
    """Yield sentences on the crossed factors, the chosen scenarios and the named levels."""
    chosen_scenarios = {
        scenario.name: scenario.get_factor_values() for scenario in config.scenarios or ()
    }
    scenario_factors = {name for levels in chosen_scenarios.values() for name in levels}
    crossed: list[str] = []
    fixed: list[str] = []
    for name, values in config.get_factor_levels().items():
        if name not in scenario_factors and (name != "censoring" or values not in ([None], [0])):
            (crossed if len(values) > 1 else fixed).append(
                describe_factor_values(config, name, values)
            )
    if crossed:
        noun = "combination" if len(crossed) > 1 else "choice"
        quantifier = "both" if scenario_count == 2 else "all"
        suffix = f", {quantifier} with {format_list(fixed)}" if fixed else ""
        yield (
            f"There were {scenario_count:,} scenarios, "
            f"one for each {noun} of {format_list(crossed)}{suffix}."
        )
    elif fixed:
        scenarios = format_count(scenario_count, "scenario")
        yield f"The study had {scenarios}, with {format_list(fixed)}."
    for name, levels in chosen_scenarios.items():
        if settings := [
            describe_factor_values(config, factor, levels[factor]) for factor in levels
        ]:
            yield f"Scenario {config.get_display_name(name)} had {format_list(settings)}."
    already_described = {
        text for key_path, text in config.get_expressions().items() if key_path[0] != "beta"
    }
    if any(config.get_factor_levels()["censoring"]) or config.censoring.end:
        already_described -= {config.censoring.time, config.censoring.end}
    for name in config.get_named_levels():
        if name not in already_described:
            label = f" ({config.get_display_name(name)})" if name in config.labels else ""
            yield f"The factor {name}{label} was {describe_levels(config, name)}."


def describe_mechanism(config: Config) -> str:
    """Describe a mechanism that has no censoring time. Return "" for any other."""
    mechanism = MECHANISMS[name := config.censoring.mechanism]
    return "" if mechanism.has_censoring_time else f"{mechanism.description} (mechanism: {name})"


def describe_censoring_time(config: Config, is_solved: bool) -> str:
    """Return a sentence, without its full stop, on the censoring time C."""
    formula = format_censoring_time(config, is_solved)
    with suppress(ValueError):  # Adding the constants may exceed the parser's size limits.
        if formula in config.get_named_levels() or describe_distribution(parse(formula)):
            return f"The censoring time C was {describe_definition(config, formula)}"
    return f"The censoring time was C = {format_expression(formula)}"


def describe_calibration(config: Config) -> str:
    """Return a sentence on how the censoring time was calibrated to its level."""
    purpose = "solved for in each scenario, to give its share of censored rows"
    if config.censoring.time or config.censoring.visits:
        return f"The {'multiplier τ' if is_log_calibrated(config) else 'shift'} was {purpose}."
    quantity = "the log time from entry to the event" if config.has_entry else "y"
    return f"Here σ was twice the SD of {quantity}, and μ was {purpose}."


def describe_visits(config: Config, visits: Visits, constants: str) -> Iterator[str]:
    """Yield sentences on interval censoring by `visits`, with its calibrated `constants`."""
    yield (
        f"Each row had {format_expression(visits.count)} visit{'s' * (visits.count != '1')}, and "
        f"each gap, from time 0 on, was {describe_definition(config, visits.gap)}."
    )
    if constants:
        change = "multiplied by τ" if config.log else "shifted"
        yield f"The visit times were then {change}, with {constants}."
        yield describe_calibration(config)
    yield (
        f"We observed only the interval between visits that held {'T' if config.log else 'y'}, "
        "and a row counts as censored if it outlived the last visit."
    )


def describe_censoring(config: Config, constants: str) -> Iterator[str]:
    """Yield sentences on the censoring. `constants` is from `format_censoring_constants`."""
    censoring, is_solved = config.censoring, any(config.get_factor_levels()["censoring"])
    if text := describe_mechanism(config):
        yield f"In place of independent censoring, {text}."
    elif censoring.by_function:
        has_bounds = ResponseKind.INTERVAL_CENSORED in config.generated_kinds
        yield f"That function also {'interval-' * has_bounds}censored the rows."
    elif censoring.visits:
        yield from describe_visits(config, censoring.visits, constants)
    elif not is_solved and censoring.default_level == 0:
        yield "No row was censored."
    elif not (is_solved or censoring.time or censoring.end):
        yield "We observed z, the log of the time followed, and whether the row was censored."
    else:
        observed = (
            "z = log min(T, C)" if config.log else MECHANISMS[censoring.mechanism].description
        )
        if censoring.is_left:
            observed = f"the left-censored z = {'log max(T, C)' if config.log else 'max(y, C)'}"
        yield f"We observed {observed}, and whether the row was censored."
        yield describe_censoring_time(config, is_solved) + (
            f", with {constants}." if constants else "."
        )
        if is_solved:
            yield describe_calibration(config)
        if censoring.time and "y" in find_referenced_names(config, censoring.time):
            yield "C depended on y, so censoring was not independent."
    yield from describe_trial(config)


def describe_trial(config: Config) -> Iterator[str]:
    """Yield sentences on `accrual`, `events` and `round_to`."""
    censoring = config.censoring
    if censoring.accrual:
        definition = describe_definition(config, censoring.accrual)
        yield f"The calendar time of enrolment was {definition}."
    end = censoring.end and f"at calendar time {format_expression(censoring.end)}"
    if censoring.events:
        fallback = f"{end} if that came first" if end else "once no further event could occur"
        event = f"event number {format_expression(censoring.events)}"
        yield f"The study ended at {event}, or {fallback}, and all remaining rows were censored."
    elif censoring.accrual:
        yield f"The study ended {end}."
    if censoring.accrual:
        yield "Rows that were not enrolled by then were left out."
    if censoring.round_to:
        unit = format_expression(censoring.round_to)
        yield f"Observed times were rounded up to a multiple of {unit}."
