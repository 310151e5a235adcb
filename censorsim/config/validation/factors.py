"""Validation of named levels, chosen scenarios and covariate blocks."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from censorsim import limits
from censorsim.config import factor_grid
from censorsim.config.schema import Config
from censorsim.config.yaml_document import ValidationIssue
from censorsim.errors import format_suggestion
from censorsim.expressions.study_syntax import Tree, find_variables, parse
from censorsim.expressions.trees import walk_tree
from censorsim.expressions.vocabulary import CONSTANTS, TIME_VARIABLE


def list_expressions(config: Config) -> list[str]:
    """Return the expressions of the design, the estimands, the truths and the blocks."""
    groups: list[dict[Any, str]] = [config.get_expressions(), config.get_estimand_expressions()]
    groups += [entry.truth for entry in config.estimators if isinstance(entry.truth, dict)]
    expressions = [expression for group in groups for expression in group.values()]
    for block in config.get_blocks().values():
        expressions += [block.count, block.split_correlation()[1]]
    return expressions


def list_level_expressions(config: Config) -> list[str]:
    """Return the expression of every named level."""
    return [text for levels in config.get_named_levels().values() for text in levels.values()]


def validate_scenario_specs(config: Config) -> Iterator[ValidationIssue]:
    """Check `scenarios` as written, before `fill_scenario_defaults`, and that n is set."""
    declared, specs = factor_grid.get_declared_factors(config), config.scenarios or []
    scenario_factors = dict.fromkeys(name for spec in specs for name in spec.get_factor_values())
    if "n" not in declared and "n" not in scenario_factors:
        yield ("n",), "is missing."
    if not specs:
        return
    if len(scenario_factors) > (limit := limits.MAX_SCENARIO_FACTORS):
        yield ("scenarios",), f"they set more than the limit of {limit} factors."
        return
    if "scenario" in config.factors:
        yield ("factors", "scenario"), "this name is taken by `scenarios`. Choose another."
    known_names = {"n", "censoring", *config.factors}
    expressions = list_expressions(config) + list_level_expressions(config)
    used_names = known_names | {
        name for text in expressions for name in find_variables(parse(text))
    }
    used_names |= {name for entry in config.estimators for _, name in entry.factor_references}
    unused_names = {
        name
        for name in scenario_factors
        if name == "scenario" or not (name in used_names or config.generate)
    }
    hints = {name: format_suggestion(name, sorted(known_names)) for name in unused_names}
    seen_names, named_levels = set(), config.get_named_levels()
    for index, spec in enumerate(specs):
        key_path, values = ("scenarios", index), spec.get_factor_values()
        if spec.name in seen_names:
            yield (*key_path, "name"), f"two scenarios are named '{spec.name[:60]}'."
        seen_names.add(spec.name)
        for name in values.keys() & unused_names:
            yield (*key_path, name), f"not a factor, and no expression uses it. {hints[name]}"
        missing_names = scenario_factors.keys() - values.keys() - declared.keys() - unused_names
        for name in sorted(missing_names):
            yield key_path, f"`{name}` is missing. Set it in every scenario, or outside them too."
        for name in values.keys() & named_levels.keys():
            if unknown := [label for label in values[name] if label not in named_levels[name]]:
                hint = format_suggestion(unknown[0], named_levels[name])
                yield (*key_path, name), f"'{unknown[0][:60]}' is not one of its levels. {hint}"


def compute_depth(tree: Tree, variable_depths: dict[str, int]) -> int:
    """Return the depth of `tree`, counting each variable as its entry in `variable_depths`."""
    if isinstance(tree, tuple):
        return 1 + max((compute_depth(child, variable_depths) for child in tree[1:]), default=0)
    return variable_depths.get(tree, 0) if isinstance(tree, str) else 0


def validate_expanded_expressions(config: Config) -> Iterator[ValidationIssue]:
    """Check the limits on expression depth and length with the named levels substituted."""
    lengths, depths = {}, {}
    for name, levels in config.get_named_levels().items():
        lengths[name] = max(map(len, levels.values()))
        depths[name] = max(compute_depth(parse(text), {}) for text in levels.values())
    total_length = sum(lengths.values())
    for text in list_expressions(config):
        variables = [node for node in walk_tree(parse(text)) if isinstance(node, str)]
        total_length += len(text) + sum(lengths.get(name, 0) for name in variables)
        if compute_depth(parse(text), depths) > limits.MAX_EXPRESSION_DEPTH:
            reason = f"nested deeper than the limit of {limits.MAX_EXPRESSION_DEPTH} operations"
            yield ("factors",), f"with named levels substituted, '{text[:40]}' is {reason}."
    if total_length * factor_grid.count_scenarios(config) > (limit := limits.MAX_DESIGN_CHARACTERS):
        yield ("factors",), f"scenarios × expression length is above the limit of {limit:,}."


def validate_distinct_scenarios(config: Config) -> Iterator[ValidationIssue]:
    """Check that no two entries of `scenarios` contain the same factor combination."""
    index_by_name = {spec.name: index for index, spec in enumerate(config.scenarios or ())}
    name_by_values: dict[tuple[object, ...], str] = {}
    for factors in factor_grid.iter_factor_combinations(config) if index_by_name else ():
        name = factors.pop("scenario")
        if (values := tuple(factors.values())) in name_by_values:
            earlier_name = name_by_values[values]
            message = f"'{name[:60]}' repeats a combination that '{earlier_name[:60]}' has."
            yield ("scenarios", index_by_name[name]), message
        name_by_values[values] = name


def validate_blocks(config: Config) -> Iterator[ValidationIssue]:
    """Check the size limits with blocks expanded, and that the members' names are unique."""
    total_count = 0
    for factors in factor_grid.iter_factor_combinations(config) if config.get_blocks() else ():
        block_sizes = factor_grid.compute_block_sizes(config, factors)
        covariate_count = (
            sum(block_sizes.values()) + len(config.covariate_entries) - len(block_sizes)
        )
        total_count += covariate_count
        row_count = max(factors["n"], config.test_rows)
        for description, size, limit in (
            ("the number of covariates", covariate_count, limits.MAX_BLOCK_COVARIATES),
            ("rows × columns", row_count * (covariate_count + 1), limits.MAX_CELLS),
            ("scenarios × covariates", total_count, limits.MAX_SCENARIOS * limits.MAX_COVARIATES),
        ):
            if size > limit:
                yield ("covariates",), f"{description} is above the limit of {limit:,}."
                return
    max_sizes = factor_grid.compute_max_block_sizes(config)
    covariates = factor_grid.expand_blocks(config.covariate_entries, max_sizes)
    name_counts = Counter([*covariates, *config.factors])
    for name, size in max_sizes.items():
        members = factor_grid.list_block_members(name, size)
        if duplicates := [member for member in members if name_counts[member] > 1]:
            yield ("covariates", name), f"its covariate {duplicates[0]} has a name that is taken."


def validate_named_levels(config: Config) -> Iterator[ValidationIssue]:
    """Check that a factor's named levels differ and use only variables and numeric factors."""
    variables = [
        "n",
        "i",
        "t",
        "y",
        *config.smooth_names,
        *factor_grid.list_covariate_names(config),
    ]
    variables += [TIME_VARIABLE] if config.hazard else []
    known_names = dict.fromkeys([*variables, *config.factors, *CONSTANTS])
    text_factors = {
        name
        for name, values in config.factors.items()
        if any(isinstance(value, str) for value in values)
    }
    for factor, levels in config.get_named_levels().items():
        label_by_tree: dict[Tree, str] = {}
        for label, text in levels.items():
            key_path, tree = ("factors", factor, label), parse(text)
            if label_by_tree.setdefault(tree, label) != label and not config.generate:
                yield key_path, f"it is the same as '{label_by_tree[tree][:60]}'."
            used_names = find_variables(tree)
            for name in sorted(used_names & text_factors):
                yield key_path, f"a level may use only numeric factors, and {name} is not one."
            if not config.generate and (unknown := used_names - known_names.keys()):
                hint = format_suggestion(min(unknown), known_names)
                yield key_path, f"'{min(unknown)}' is not known here. {hint}"


def validate_factor_grid(config: Config) -> list[ValidationIssue]:
    """Return the issues of the first validator that has any, since each relies on those before.

    `config` comes from `fill_scenario_defaults`.
    """
    if not (config.scenarios or config.get_named_levels() or config.get_blocks()):
        return []
    try:
        for validator in (
            validate_expanded_expressions,
            validate_distinct_scenarios,
            validate_blocks,
            validate_named_levels,
        ):
            if issues := list(islice(validator(config), 100)):
                return issues
    except factor_grid.DesignError as error:
        return [error.args]
    return []
