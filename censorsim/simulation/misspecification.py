"""The parts of a design's log hazard that a proportional hazards regression cannot represent."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from censorsim.components.estimator import Estimator
from censorsim.config.scenario import Design
from censorsim.expressions.study_syntax import Tree, find_variables, is_random
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.omitted_variables import (
    find_determined_variables,
    find_sources,
    get_definitions,
    list_predictor_terms,
)
from censorsim.simulation.scales import fold_constants

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


class Misspecification(NamedTuple):
    """The differences between a design's log hazard and a fitted linear predictor."""

    variables: set[str]  # Their effect is nonlinear, an interaction, or varies in time.
    absorbing_terms: set[str]  # Fitted terms whose coefficient includes more than their `beta`.


def iter_summands(tree: Tree) -> Iterator[Tree]:
    """Yield terms of which `tree` is a linear combination."""
    match tree:
        case ("add" | "subtract" | "negative", *operands):
            for operand in operands:
                yield from iter_summands(operand)
        case ("multiply", float(), operand) | ("multiply" | "divide", operand, float()):
            yield from iter_summands(operand)
        case ("log", ("multiply" | "divide", left, right)):
            yield from iter_summands(("add", ("log", left), ("log", right)))
        case ("log", ("power", operand, float())):
            yield from iter_summands(("log", operand))
        case ("log", ("exp", operand)) | ("log", ("power", float(), operand)):
            yield from iter_summands(operand)
        case _:
            yield tree


def count_factors(tree: Tree) -> Counter[Tree]:
    """Return the multiplicity of each factor of a product, without the numeric factors."""
    if isinstance(tree, tuple) and tree[0] == "multiply":
        return count_factors(tree[1]) + count_factors(tree[2])
    return Counter(() if isinstance(tree, float) else [tree])


def is_binary(tree: Tree | None) -> bool:
    """Return whether the definition `tree` provably takes at most two values."""
    match tree:
        case ("bernoulli", _) | ("mod", "i", 2.0):
            return True
    return isinstance(tree, tuple) and tree[0] in COMPARISONS


def find_misspecification(
    design: Design, estimator: Estimator, fitted: Collection[str]
) -> Misspecification:
    """Compare the log hazard with a predictor that is linear in `fitted`, plus a baseline."""
    terms = list_predictor_terms(replace(design, hazard=None, error_mean=0.0))
    if design.hazard is not None:
        terms = [*terms, ("log", fold_constants(design.hazard))]
    baseline_variables = {TIME_VARIABLE}
    if estimator.strata:
        baseline_variables |= find_determined_variables(design, estimator.strata)
    definitions = {name: tree for name, tree in get_definitions(design).items() if name in fitted}
    derived = {n: count_factors(tree) for n, tree in definitions.items() if not is_random(tree)}
    result = Misspecification(set(), set())
    for summand in (summand for term in terms for summand in iter_summands(term)):
        names = find_variables(summand)
        if isinstance(summand, str) or names <= baseline_variables:
            continue
        if len(names) == 1 and is_binary(definitions.get(min(names))):
            continue  # Every function of a binary variable is linear in it.
        if len(names) == 1 and min(names) in design.smooth_names and estimator.model.smooths:
            continue
        if matches := {n for n, factors in derived.items() if factors == count_factors(summand)}:
            result.absorbing_terms.update(matches)
        else:
            result.variables.update(names - {TIME_VARIABLE})
    return result


def is_independent_noise(design: Design, name: str) -> bool:
    """Return whether the covariate `name` has no effect, and no other variable depends on it."""
    beta = tuple(
        (term, tree) for term, tree in design.beta if term != name or fold_constants(tree) != 0.0
    )
    if design.generate or name in replace(design, beta=beta).used_variables:
        return False
    sources = find_sources(design)
    return not any(sources[name] & shared for other, shared in sources.items() if other != name)
