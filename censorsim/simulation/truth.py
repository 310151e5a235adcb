"""The true values against which each estimator's coefficients are compared."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.config.factor_grid import list_covariate_names
from censorsim.config.scenario import Design, DesignError, Scenario, build_bindings
from censorsim.config.schema import Config
from censorsim.config.yaml_document import KeyPath
from censorsim.errors import format_list, format_suggestion
from censorsim.expressions.study_syntax import Tree, bind, find_variables, is_random, parse
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.simulation.coefficient_truth import (
    DefaultTruth,
    allow_for_omitted_variables,
    convert_truth,
    get_design_scale,
)
from censorsim.simulation.sampling import evaluate
from censorsim.simulation.scales import fold_constants

TruthOverrides = dict[str, float | None]  # By term. None removes the term's true value.


@np.errstate(all="ignore")
def evaluate_constant(tree: Tree) -> float:
    """Return the value of an expression that has no variables and no random draws."""
    return float(evaluate(tree, {}, None, ()))


def evaluate_mean(tree: Tree) -> float:
    """Return the value of a mean's expression, or NaN if it varies by row or does not exist."""
    mean = math.nan if find_variables(tree) else evaluate_constant(tree)
    return 0.0 if abs(mean) < 1e-14 else mean  # As for gumbel() minus Euler's constant.


def compute_error_mean(design: Design) -> float:
    """Return the error's mean, or NaN if it varies by row or does not exist."""
    return evaluate_mean(design.error_mean)


def fold_zero_products(tree: Tree) -> Tree:
    """Replace each product with a zero factor by 0, as in `effect * x` where `effect` is 0."""
    if not isinstance(tree, tuple) or not find_variables(tree):
        return tree
    operation, arguments = tree[0], [fold_zero_products(argument) for argument in tree[1:]]
    factors = {"multiply": arguments, "divide": arguments[:1]}.get(operation, [])
    return 0.0 if 0.0 in map(evaluate_mean, factors) else (operation, *arguments)


def find_confounded_terms(design: Design) -> set[str]:
    """Return the terms whose `beta` is not their effect, since the error's mean varies by row.

    They are the intercept, the variables of that mean, and deterministic functions of them. In a
    hazard design the baseline hazard takes the place of that mean, and there is no intercept.
    """
    if design.hazard is None:
        variables = find_variables(fold_zero_products(design.error_mean))
    else:
        variables = find_variables(fold_constants(design.hazard)) - {TIME_VARIABLE}
    if table := design.resampled:
        variables |= {term for name in variables for term in table.find_related_terms(name)}
    for name, tree in design.variables:
        if (
            name not in dict(design.blocks)
            and find_variables(tree) & variables
            and not is_random(tree)
        ):
            variables.add(name)
    return variables | {"intercept"} if variables and design.hazard is None else variables


def compute_stated_truth(design: Design, columns: tuple[str, ...], has_f: bool) -> dict[str, float]:
    """Return `beta` as written, for the terms that have a single true value."""
    # A covariate that `beta` omits has no effect, unless a data function has no `beta` at all.
    slopes = [name for name in columns if name != "intercept"]
    stated: dict[str, Tree] = dict.fromkeys(
        slopes if design.beta or not design.generate else (), 0.0
    )
    beta = {name: tree for name, tree in design.beta if name in columns}
    trees = [tree for _, tree in design.beta]
    if design.hazard is not None:  # The baseline absorbs the intercept.
        beta = {name: fold_constants(tree) for name, tree in beta.items() if name != "intercept"}
        trees = list(map(fold_constants, trees))
    stated |= beta
    varying_terms = find_confounded_terms(design) | {
        name for name, tree in beta.items() if find_variables(tree)
    }
    varying_terms |= {name for tree in trees for name in find_variables(tree)}
    if has_f:
        varying_terms |= {"intercept", *find_variables(design.f or 0.0)}
    return {
        name: evaluate_constant(tree) for name, tree in stated.items() if name not in varying_terms
    }


def compute_mean_overrides(
    design: Design, columns: tuple[str, ...], stated_truth: dict[str, float]
) -> TruthOverrides:
    """Return the coefficients of E[y | x, t] that differ from `stated_truth`."""
    shift = evaluate_mean(fold_zero_products(design.error_mean))
    if "intercept" in stated_truth:
        if not math.isfinite(shift):
            return {"intercept": None}
        return {"intercept": stated_truth["intercept"] + shift} if shift else {}
    # Without an intercept in `beta` or an f, the intercept of the mean is the error's mean.
    has_other_level = design.generate or design.f is not None or "intercept" in dict(design.beta)
    is_known = "intercept" in columns and not has_other_level and math.isfinite(shift)
    return {"intercept": shift} if is_known else {}


def find_time_varying_terms(design: Design) -> set[str]:
    """Return the terms of a hazard design whose coefficient varies in time."""
    beta = () if design.hazard is None else design.beta
    return {name for name, tree in beta if TIME_VARIABLE in find_variables(fold_constants(tree))}


def describe_missing_truths(
    config: Config, scenarios: Sequence[Scenario], reasons: Sequence[Mapping[str, str]]
) -> Iterator[str]:
    """Yield the table notes that say why terms have no true value.

    `reasons` has the second result of `compute_truth_overrides` for each scenario.
    """
    confounding = "error's mean can differ between rows"
    if config.hazard:
        confounding = "baseline hazard depends on covariates"
    for find_terms, cause in (
        (find_confounded_terms, confounding),
        (find_time_varying_terms, "hazard ratio varies in time"),
    ):
        affected = [
            [term for term in scenario.columns if term in terms]
            for scenario, terms in ((s, find_terms(s.design)) for s in scenarios)
        ]
        terms = dict.fromkeys(term for terms in affected for term in terms)
        if terms and any(e.model.is_regression and e.truth != "limit" for e in config.estimators):
            condition = "The" if all(affected) else "In some scenarios the"
            labels = format_list([*map(config.get_display_name, terms)])
            yield (
                f"{condition} {cause}, so there is no true value for "
                f"{labels} unless an estimator's `truth` gives one."
            )
    counts = Counter(pair for by_name in reasons for pair in by_name.items())
    names_by_clause = defaultdict(list)
    for (name, reason), count in counts.items():
        scope = "" if count == len(scenarios) else " in some scenarios"
        names_by_clause[f"{scope}: {reason}"].append(config.get_display_name(name))
    for clause, names in names_by_clause.items():
        yield (
            f"True values are missing for {format_list(names)}{clause}. `truth: limit` gives an "
            "estimator's large-sample limit, and `truth` can also list values."
        )


def evaluate_true_value(
    key_path: KeyPath, expression: str, config: Config, scenario: Scenario
) -> float:
    """Evaluate a true value in a scenario, and raise `DesignError` unless it is finite."""
    try:
        value = evaluate_constant(bind(parse(expression), build_bindings(config, scenario.factors)))
    except ValueError as error:
        raise DesignError(key_path, str(error)) from None
    if not math.isfinite(value):
        raise DesignError(key_path, "is not a finite number.")
    return value


def compute_estimand_truth(
    config: Config, scenario: Scenario, columns: tuple[str, ...]
) -> dict[str, float]:
    """Return the true value of each of the study's `estimands` in a scenario."""
    for name in config.estimands.keys() & set(columns):
        raise DesignError(("estimands", name), f"'{name}' is already the name of a covariate.")
    estimands = config.estimands.items()
    return {
        name: evaluate_true_value(("estimands", name), expression, config, scenario)
        for name, expression in estimands
        if isinstance(expression, str)
    }


def compute_estimand_times(config: Config, scenario: Scenario) -> dict[str, float]:
    """Return the time of each `rmst` and `survival` estimand in a scenario."""
    times = {}
    for name, definition in config.get_estimand_definitions().items():
        key_path = ("estimands", name, definition.kind)
        times[name] = evaluate_true_value(key_path, definition.time, config, scenario)
        if config.log and times[name] <= 0:
            raise DesignError(key_path, f"the time is {times[name]:g}, but must be above zero.")
    return times


def compute_level(design: Design) -> float:
    """Return the constant of a hazard design's predictor, or NaN if f or a variable changes it."""
    if design.f is not None:
        return math.nan
    return evaluate_mean(fold_constants(dict(design.beta).get("intercept", 0.0)))


def compute_default_truth(
    design: Design,
    estimator: Estimator,
    columns: tuple[str, ...],
    stated_truth: dict[str, float],
    smooth_names: tuple[str, ...],
) -> DefaultTruth:
    """Return the true coefficients of a regression, before any values that its `truth` lists."""
    is_stated = estimator.truth == "stated"
    truth = DefaultTruth(stated_truth)
    if estimator.scale != get_design_scale(design) and not (is_stated and design.generate):
        truth = convert_truth(design, stated_truth, compute_level(design), estimator)
    elif design.hazard is None and estimator.estimates_mean:
        values = stated_truth | compute_mean_overrides(design, columns, stated_truth)
        truth = DefaultTruth({term: value for term, value in values.items() if value is not None})
    if is_stated:
        return truth
    fitted = (*estimator.select_columns(columns), *smooth_names)
    return allow_for_omitted_variables(design, truth, estimator, fitted)


def evaluate_listed_truth(
    config: Config,
    scenario: Scenario,
    index: int,
    columns: tuple[str, ...],
    smooth_names: tuple[str, ...],
) -> dict[str, float]:
    """Return the values that the `truth` of the estimator at `index` lists, by term."""
    estimator, values = config.estimators[index], {}
    for term, expression in estimator.truth.items() if isinstance(estimator.truth, dict) else ():
        key_path = ("estimators", index, "truth", term)
        configured_estimator = estimator.bind_study(config.estimands, config.confidence, config.log)
        if term not in (terms := configured_estimator.list_terms(columns, smooth_names)):
            if term not in columns and term in list_covariate_names(config):
                continue  # The covariate exists only in other scenarios.
            raise DesignError(key_path, f"not one of its terms. {format_suggestion(term, terms)}")
        values[term] = evaluate_true_value(key_path, expression, config, scenario)
    return values


def compute_truth_overrides(
    config: Config,
    scenario: Scenario,
    columns: tuple[str, ...],
    stated_truth: dict[str, float],
    smooth_names: tuple[str, ...],
) -> tuple[dict[str, TruthOverrides], dict[str, str]]:
    """Compare each estimator's truth with `stated_truth`.

    Returns:
        By estimator name: the overrides where they differ, and the reason where a term has a stated
        value but no true value. A limit is added later, by `attach_simulated_truths`.
    """
    stated = {term: value for term, value in stated_truth.items() if term not in config.estimands}
    overrides_by_estimator, reasons = {}, {}
    for index, estimator in enumerate(config.estimators):
        truth = DefaultTruth({} if estimator.truth == "limit" else stated)
        if estimator.model.is_regression and estimator.truth != "limit":
            truth = compute_default_truth(scenario.design, estimator, columns, stated, smooth_names)
        listed = evaluate_listed_truth(config, scenario, index, columns, smooth_names)
        overrides: TruthOverrides = {
            term: truth.values.get(term)
            for term in stated | truth.values
            if truth.values.get(term) != stated.get(term)
        }
        if overrides := overrides | listed:
            overrides_by_estimator[estimator.name] = overrides
        terms = estimator.list_terms(columns, smooth_names) if truth.reason else ()
        if any(term not in truth.values | listed for term in terms if term not in smooth_names):
            reasons[estimator.name] = truth.reason
    return overrides_by_estimator, reasons
