"""Validation of a study's custom measures, and of the measures that it requests."""

from collections.abc import Iterator
from contextlib import suppress

from censorsim import limits
from censorsim.components.field_types import parse_choice
from censorsim.components.measures import (
    FIT_NUMBERS,
    LIKELIHOOD_NUMBERS,
    MEASURES,
    NOT_AVERAGED,
    OVERRIDABLE_MEASURES,
    PREDICTION_MEASURES,
    TIMING,
    VALUE_NAME,
)
from censorsim.config.schema import Config
from censorsim.config.yaml_document import KeyPath, ValidationIssue
from censorsim.errors import format_suggestion
from censorsim.expressions.study_syntax import Tree, find_variables, is_random, parse
from censorsim.expressions.trees import walk_tree
from censorsim.expressions.vocabulary import CONSTANTS

ORDERING_OPERATORS = ("less", "less_equal", "greater", "greater_equal")


def has_plugin(config: Config) -> bool:
    """Return whether any estimator is a plug-in, which can return estimands and `values`."""
    return any("estimands" in estimator.model.terms for estimator in config.estimators)


def describe_unknown_measure(config: Config, name: str) -> str:
    """Return an error message, or an empty string if `name` can be a measure of the study.

    With a plug-in any valid name passes, because its `values` are known only after it has run.
    """
    known_names = [*MEASURES, *LIKELIHOOD_NUMBERS, *config.measures]
    if name in known_names:
        return ""
    if has_plugin(config) and VALUE_NAME.fullmatch(name) and name not in NOT_AVERAGED:
        return ""
    return f"'{name[:60]}' is not known. {format_suggestion(name, known_names)}"


def describe_invalid_name(config: Config, name: str) -> str:
    """Return an error message, or an empty string if a custom measure may have this `name`."""
    if not name.isidentifier() or len(name) > 100:
        return "a name holds up to 100 letters, digits and _, and starts with a letter."
    available = {*OVERRIDABLE_MEASURES, *(() if config.horizon else PREDICTION_MEASURES)}
    with suppress(ValueError):
        parse_choice(name, [*(MEASURES.keys() - available), *NOT_AVERAGED])
        return "this name is taken. Choose another."
    return ""


def has_p_value_comparison(tree: Tree) -> bool:
    """Return whether `tree` compares p with a number between 0 and 1, as in `p < 0.05`."""
    operand_pairs = (
        node[1:]
        for node in walk_tree(tree)
        if isinstance(node, tuple) and node[0] in ORDERING_OPERATORS
    )
    operands = (operand for pair in operand_pairs if "p" in pair for operand in pair)
    return any(isinstance(operand, float) and 0 < operand < 1 for operand in operands)


def describe_invalid_formula(config: Config, tree: Tree) -> str:
    """Return an error message, or an empty string if `tree` is a valid per-fit formula."""
    levels, used_names = config.get_factor_levels(), find_variables(tree)
    constant_names = {*levels, *CONSTANTS, "truth"}
    fit_names = [f"fit_{name}" if name in levels else name for name in FIT_NUMBERS]
    known_names = [*sorted(constant_names), *fit_names]
    is_centred = any(isinstance(node, tuple) and node[0] == "centred" for node in walk_tree(tree))
    if is_random(tree) or is_centred:
        return "a measure is computed from stored fits, so it cannot draw numbers or use centred()."
    for name in sorted(used_names - set(known_names)):
        if has_plugin(config) and name in OVERRIDABLE_MEASURES:
            continue
        if name in MEASURES or (name in config.measures and not has_plugin(config)):
            return f"'{name}' summarises all the fits, and is not a number of one fit."
        if not has_plugin(config):
            return f"'{name[:60]}' is not known here. {format_suggestion(name, known_names)}"
    for name in sorted(used_names & levels.keys()):
        if text_values := [value for value in levels[name] if isinstance(value, str)]:
            return f"the factor {name} has the value '{text_values[0]}', which is not a number."
    if "p" in levels and has_p_value_comparison(tree):
        return "`p` is the factor here. Write fit_p for the p-value, or rename the factor."
    if used_names <= (constant_names - {"e"} if has_plugin(config) else constant_names):
        return "it uses no number of a fit, such as `estimate`."
    return ""


def get_requested_measures(config: Config) -> dict[KeyPath, list[str]]:
    """Return the measure names of each table, figure and precision target, by key path."""
    requested: dict[KeyPath, list[str]] = {}
    for index, table in enumerate(config.tables or ()):
        requested["tables", index, "measures"] = table.measures
    for index, figure in enumerate(config.figures or ()):
        if figure.measure:
            requested["figures", index, "measure"] = [figure.measure]
    if not isinstance(config.replicates, int):
        requested["replicates", "measure"] = [config.replicates.measure]
    return requested


def scores_predictions(config: Config) -> bool:
    """Return whether the study asks for the measures of risk scores and survival functions."""
    names = {name for names in get_requested_measures(config).values() for name in names}
    names = names.union(*(find_variables(parse(text)) for text in config.measures.values()))
    is_named = "concordance" in names - config.measures.keys()
    return bool(config.test_rows and (config.horizon or is_named))


def validate_measure_requirements(config: Config) -> Iterator[ValidationIssue]:
    """Find each table, figure or precision target whose measures can never have a value."""
    required_values = {"test_rows": config.test_rows, "f": config.f or config.generate}
    required_values |= {"entry": config.entry, "horizon": config.horizon}
    if config.horizon and not config.test_rows:
        yield ("horizon",), "needs `test_rows`, the number of fresh rows to score predictions on."
    overridable_names = PREDICTION_MEASURES if has_plugin(config) else config.measures
    missing_keys = [key for key, value in required_values.items() if not value]
    for key_path, names in get_requested_measures(config).items():
        for key in missing_keys:
            measures = (None if name in overridable_names else MEASURES.get(name) for name in names)
            if all(measure and measure.required_key == key for measure in measures):
                yield key_path, f"{names[0]} needs `{key}`."


def validate_custom_measures(config: Config) -> Iterator[ValidationIssue]:
    """Check the definitions under `measures`, and that every requested measure exists."""
    if len(config.measures) > limits.MAX_MEASURES:
        yield ("measures",), f"there are more than the limit of {limits.MAX_MEASURES:,}."
        return
    for name, formula in config.measures.items():
        message = describe_invalid_name(config, name) or describe_invalid_formula(
            config, parse(formula)
        )
        if message:
            yield ("measures", name), message
    if not isinstance(config.replicates, int):
        name = config.replicates.measure
        if name == TIMING or TIMING in find_variables(parse(config.measures.get(name, "0"))):
            yield ("replicates", "measure"), "timings differ between runs, so they cannot stop one."
    for key_path, names in get_requested_measures(config).items():
        for index, name in enumerate(names):
            if message := describe_unknown_measure(config, name):
                yield (*key_path, index) if key_path[0] == "tables" else key_path, message
