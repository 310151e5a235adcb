"""The variables that affect the response but that an estimator does not fit, and their effects.

The analysis is symbolic. Two variables count as dependent if they share a source of variation: a
random draw, a correlated block, a resampled row or the row number.
"""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from censorsim.config.factor_grid import list_block_members
from censorsim.config.scenario import Design
from censorsim.data.arrays import Array
from censorsim.expressions.expectation import compute_expectation
from censorsim.expressions.study_syntax import Tree, bind, find_variables, is_random
from censorsim.expressions.trees import walk_tree
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.sampling import evaluate
from censorsim.simulation.scales import find_extreme_value_form, fold_constants


class OmittedPart(NamedTuple):
    """The terms of a design's predictor that use a variable that the estimator does not fit."""

    names: list[str]  # Those variables.
    terms: list[Tree]


def get_definitions(design: Design) -> dict[str, Tree]:
    """Return the tree of each variable that is not in a block or resampled, in drawing order."""
    excluded = {*dict(design.blocks), *design.resampled_terms}
    variables = (*design.latent, *design.variables, *design.auxiliary)
    return {name: fold_constants(tree) for name, tree in variables if name not in excluded}


@lru_cache(maxsize=16)
def find_sources(design: Design) -> dict[str, set[str]]:
    """Return the independent sources of variation on which each variable depends."""
    sources = {"i": {"i"}} | {name: {"resampled row"} for name in design.resampled_terms}
    for name, size in design.blocks:
        is_independent = dict(design.variables)[name][0] == "none"  # type: ignore[index]
        members = list_block_members(name, size)
        sources |= {member: {member if is_independent else name} for member in members}
    for name, tree in get_definitions(design).items():
        inherited = (sources[parent] for parent in find_variables(tree))
        sources[name] = ({name} if is_random(tree) else set()).union(*inherited)
    return sources


def find_determined_variables(design: Design, known: Collection[str]) -> set[str]:
    """Return `known`, the variables that they copy, and the deterministic functions of those."""
    definitions, determined = get_definitions(design), set(known)
    for name, tree in reversed(definitions.items()):
        if name in determined and isinstance(tree, str):
            determined.add(tree)
    for name, tree in definitions.items():
        if not is_random(tree) and find_variables(tree) <= determined:
            determined.add(name)
    return determined


@lru_cache(maxsize=16)
def list_predictor_terms(design: Design) -> list[Tree]:
    """Return the terms through which variables affect the mean of y, or its hazard."""
    terms = [
        tree if name == "intercept" else ("multiply", tree, name) for name, tree in design.beta
    ]
    terms += [design.f or 0.0, design.error_mean if design.hazard is None else design.hazard]
    return [term for term in map(fold_constants, terms) if find_variables(term)]


def find_omitted_part(
    design: Design, fitted: Collection[str], strata: Collection[str]
) -> OmittedPart:
    """Return the part of the predictor that neither `fitted` nor `strata` accounts for."""
    visible = {TIME_VARIABLE, *fitted}
    if strata:
        visible |= find_determined_variables(design, strata)
    terms = [term for term in list_predictor_terms(design) if find_variables(term) - visible]
    return OmittedPart(sorted(set().union(*map(find_variables, terms)) - visible), terms)


def find_dependent_terms(design: Design, fitted: Collection[str], omitted: OmittedPart) -> set[str]:
    """Return the `fitted` variables that a chain of dependence connects with the omitted part.

    The others are independent of all of these, so their coefficients in the mean are unchanged.
    """
    if design.generate:  # The dependence among its variables is unknown.
        return set(fitted)
    sources = find_sources(design)
    names = set().union(*map(find_variables, omitted.terms)) - {TIME_VARIABLE}
    shared, dependent = set().union(*(sources[name] for name in names)), set[str]()
    while added := {name for name in fitted if name not in dependent and sources[name] & shared}:
        dependent |= added
        shared = shared.union(*(sources[name] for name in added))
    return dependent


def compute_variable_mean(design: Design, name: str) -> float:
    """Return the mean of a variable, or NaN unless it has a formula that uses no other variable."""
    if name in design.resampled_terms:
        return float(design.resampled_terms[name].mean())
    if (tree := get_definitions(design).get(name)) is None:
        return math.nan if name == "i" or design.generate else 0.0  # A block is standard normal.
    mean = compute_expectation(tree)
    if any(isinstance(node, tuple) and node[0] == "simulated_mean" for node in walk_tree(mean)):
        return math.nan
    return value if isinstance(value := fold_constants(bind(mean, {})), float) else math.nan


def compute_omitted_mean(design: Design, omitted: OmittedPart) -> float:
    """Return the mean of the omitted part, or NaN unless each term is a constant × a variable."""
    total = 0.0
    for term in omitted.terms:
        match term:
            case str(name):
                total += compute_variable_mean(design, name)
            case ("multiply", float(coefficient), str(name)):
                total += coefficient * compute_variable_mean(design, name)
            case _:
                return math.nan
    return total


def get_location_slope(design: Design) -> float:
    """Return the change in y for a unit change in the predictor, or NaN if it is not constant."""
    if design.hazard is None:
        return 1.0
    return -form.spread if (form := find_extreme_value_form(design)) else math.nan


@lru_cache(maxsize=16)
def find_latent_part(design: Design) -> tuple[list[Tree], float]:
    """Return the predictor's terms that use latent variables, and their mean given x and t.

    The mean is NaN if it has no formula, as when a covariate depends on those variables.
    """
    observed = [*design.covariates, *design.smooth_names]
    latent = find_omitted_part(design, [*observed, "i"], ())
    is_dependent = bool(find_dependent_terms(design, observed, latent))
    return latent.terms, math.nan if is_dependent else compute_omitted_mean(design, latent)


def average_over_latent(design: Design, mean: Array, variables: Mapping[str, Any]) -> Array:
    """Turn the mean of y given all `variables` into E[y | x, t], or NaN if that is unknown."""
    terms, latent_mean = find_latent_part(design) if design.latent else ([], 0.0)
    if not terms:
        return mean
    if math.isnan(latent_mean + (slope := get_location_slope(design))):
        return np.full(mean.shape, np.nan)
    values = sum(evaluate(term, variables, None, mean.shape) for term in terms)
    return mean + slope * (latent_mean - values)
