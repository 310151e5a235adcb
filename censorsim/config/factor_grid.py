"""The factor combinations of a study, and the bindings and covariates of each combination."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from censorsim import limits
from censorsim.config.schema import Config, CovariateBlock, ScenarioSpec, parse_level
from censorsim.expressions.study_syntax import Tree, bind, find_variables, parse
from censorsim.expressions.vocabulary import CONSTANTS

Factors = dict[str, Any]  # The value of each factor in one scenario.


class DesignError(ValueError):
    """An error that appears only after values are substituted. `args` is (key_path, message)."""


def get_declared_factors(config: Config) -> dict[str, Any]:
    """Return the values of each factor that is declared outside `scenarios`."""
    factors = {"n": config.n, "censoring": config.censoring.level, **config.factors}
    return {name: values for name, values in factors.items() if values}


def parse_scenario_factors(spec: ScenarioSpec, config: Config) -> dict[str, list[Any]]:
    """Return the factor values that `spec` sets, parsed as level labels or as plain values."""
    named_levels = config.get_named_levels()
    return {
        name: [parse_level(value, named_levels.get(name, ())) for value in values]
        if name not in ScenarioSpec.model_fields
        else values
        for name, values in spec.get_factor_values().items()
    }


def fill_scenario_defaults(config: Config) -> Config:
    """Return a config whose `scenarios` all set the same factors.

    A scenario that omits a factor which another one sets gets the declared values. Each factor
    then lists only the values that some scenario uses.
    """
    if not config.scenarios:
        return config
    declared = get_declared_factors(config)
    settings = [parse_scenario_factors(spec, config) for spec in config.scenarios]
    used_values: dict[str, Any] = {}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = dict.fromkeys(value for setting in settings for value in setting.get(name, ()))
        is_set_in_all = all(name in setting for setting in settings)
        retained = [
            value for value in declared.get(name, ()) if value in values or not is_set_in_all
        ]
        used_values[name] = list(dict.fromkeys([*retained, *values]))
    defaults = {name: list(declared[name]) for name in used_values if name in declared}
    specs = [
        spec.model_copy(update=defaults | spec.get_factor_values()) for spec in config.scenarios
    ]
    changes = {"scenarios": specs, "n": used_values.pop("n", config.n)}
    if "censoring" in used_values:
        censoring_levels = used_values.pop("censoring")
        changes["censoring"] = config.censoring.model_copy(update={"level": censoring_levels})
    for name, levels in config.get_named_levels().items():
        used_values[name] = {label: levels[label] for label in used_values.get(name, levels)}
    return config.model_copy(update=changes | {"factors": config.factors | used_values})


def count_scenarios(config: Config) -> int:
    """Count the factor combinations without enumerating them."""
    level_counts = {name: len(values) for name, values in config.get_factor_levels().items()}
    if not config.scenarios:
        return math.prod(level_counts.values())
    settings = [spec.get_factor_values() for spec in config.scenarios]
    crossed_factors = level_counts.keys() - {"scenario", *settings[0]}
    crossed_count = math.prod(level_counts[name] for name in crossed_factors)
    return crossed_count * sum(math.prod(map(len, setting.values())) for setting in settings)


def iter_factor_combinations(config: Config) -> Iterator[Factors]:
    """Yield the factor values of each scenario. `config` comes from `fill_scenario_defaults`."""
    levels = config.get_factor_levels()
    settings = [
        {"scenario": [spec.name]} | parse_scenario_factors(spec, config)
        for spec in config.scenarios or ()
    ]
    for setting in settings or [{}]:
        for values in itertools.product(*(levels | setting).values()):
            yield dict(zip(levels, values, strict=True))


def is_unique_key(combinations: Sequence[Factors], factor_names: Collection[str]) -> bool:
    """Return whether the values of `factor_names` alone identify each of `combinations`."""
    keys = {tuple(factors[name] for name in factor_names) for factors in combinations}
    return len(keys) == len(combinations)


def build_bindings(config: Config, factors: Factors) -> dict[str, Tree]:
    """Map each constant and factor to its number, or its named level's tree, in one scenario."""
    numeric_factors = {
        name: float(value) for name, value in factors.items() if not isinstance(value, str | None)
    }
    variable_names = config.list_variable_names()
    numbers = {
        name: value
        for name, value in (CONSTANTS | numeric_factors).items()
        if name not in variable_names
    }
    bindings: dict[str, Tree] = dict(numbers)
    for name, levels in config.get_named_levels().items():
        try:
            bindings[name] = bind(parse(levels[factors[name]]), numbers)
        except ValueError as error:
            raise DesignError(("factors", name, factors[name]), str(error)) from None
    return bindings


def parse_with_levels(config: Config, expression: str) -> list[Tree]:
    """Return the tree of `expression`, then those of the named levels that it references."""
    trees = [parse(expression)]
    for name in sorted(find_variables(trees[0])):
        if isinstance(levels := config.factors.get(name), dict):
            trees += map(parse, levels.values())
    return trees


def find_referenced_names(config: Config, expression: str) -> set[str]:
    """Return the names that `expression` uses in any scenario, directly or through a level."""
    return {name for tree in parse_with_levels(config, expression) for name in find_variables(tree)}


def build_block_tree(name: str, block: CovariateBlock, bindings: dict[str, Tree]) -> Tree:
    """Return (structure, count, r) for the block `name` in one scenario.

    Raises:
        DesignError: If the count is invalid, or r gives no positive definite correlation matrix.
    """

    def evaluate_constant(key: str, expression: str) -> float:
        try:
            if isinstance(value := bind(parse(expression), bindings), float):
                return value
            message = "may contain only numbers, `n`, numeric factors and + - * / ^."
        except ValueError as error:
            message = str(error)
        raise DesignError(("covariates", name, key), message)

    structure, r_expression = block.split_correlation()
    count = evaluate_constant("count", block.count)
    r = evaluate_constant("correlation", r_expression)
    if not count.is_integer() or not 1 <= count <= limits.MAX_BLOCK_COVARIATES:
        message = f"is not a whole number from 1 to the limit of {limits.MAX_BLOCK_COVARIATES:,}."
        raise DesignError(("covariates", name, "count"), f"{count:g} {message}")
    min_r = -1 / max(count - 1, 1) if structure == "exchangeable" else -1
    if not min_r < r < 1:
        message = f"with {count:g} covariates, r must be above {min_r:.4g} and below 1, not {r:g}."
        raise DesignError(("covariates", name, "correlation"), message)
    return (structure if r else "none", count, r)


def compute_block_sizes(config: Config, factors: Factors) -> dict[str, int]:
    """Return the number of covariates in each block in one scenario."""
    bindings = build_bindings(config, factors)
    return {
        name: int(build_block_tree(name, block, bindings)[1])  # type: ignore[index]
        for name, block in config.get_blocks().items()
    }


def compute_max_block_sizes(config: Config) -> dict[str, int]:
    """Return the largest size of each block over all scenarios."""
    max_sizes = dict.fromkeys(config.get_blocks(), 0)
    for factors in iter_factor_combinations(config) if max_sizes else ():
        sizes = compute_block_sizes(config, factors)
        max_sizes = {name: max(size, max_sizes[name]) for name, size in sizes.items()}
    return max_sizes


def list_block_members(name: str, size: int) -> list[str]:
    """Return the covariate names of a block: x1, x2 and so on for the block x."""
    return [f"{name}{number}" for number in range(1, size + 1)]


def expand_blocks(variables: Iterable[str], block_sizes: dict[str, int]) -> list[str]:
    """Return `variables` with the name of each block replaced by the names of its members."""
    groups = (
        list_block_members(name, block_sizes[name]) if name in block_sizes else [name]
        for name in variables
    )
    return list(itertools.chain.from_iterable(groups))


def list_covariate_names(config: Config) -> list[str]:
    """Return the covariates that exist in at least one scenario."""
    return expand_blocks(config.covariate_entries, compute_max_block_sizes(config))


def compute_drawing_order(
    config: Config, dependencies: dict[str, set[str]], block_sizes: dict[str, int]
) -> list[str]:
    """Return the covariates and the smooth variables, each in declaration order.

    A smooth variable comes as early as its `dependencies`, the names that it uses, allow.
    """
    order, start = config.covariate_entries, 0
    for smooth_name, used_names in dependencies.items():
        positions = (
            index + 1
            for index, name in enumerate(order)
            if used_names.intersection(expand_blocks([name], block_sizes))
        )
        position = max([start, *positions])
        order.insert(position, smooth_name)
        start = position + 1
    return order
