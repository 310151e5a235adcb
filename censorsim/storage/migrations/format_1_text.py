"""The methods sentences and cautions of a format 1 study, which that format did not store.

They describe the estimators as they were in format 1, so they do not use the current registries.
"""

from collections.abc import Iterator

from censorsim.errors import format_count, format_list
from censorsim.expressions.study_syntax import is_random, parse
from censorsim.storage.migrations.format_1_schema import (
    Format1Config,
    Format1Estimator,
    Format1Manifest,
)

CORRECTION_DESCRIPTIONS = {
    "koul": "Koul's synthetic response",
    "stute": "z with Kaplan–Meier weights",
    "leurgans": "Leurgans's synthetic response",
    "buckley_james": "Buckley–James imputations",
    "tobit": "imputations under normal errors (tobit)",
    "none": "z, ignoring censoring",
    "complete_case": "the uncensored rows",
    "oracle": "the true y",
}
KAPLAN_MEIER_CORRECTIONS = ("koul", "stute", "leurgans")
MECHANISM_DESCRIPTIONS = {
    "bernoulli": "the censoring indicator is a coin, and a censored row gets a normal draw below "
    "its y (mechanism: bernoulli)",
    "flag": "the censoring indicator is a coin and z = y (mechanism: flag)",
}
SE_DESCRIPTIONS = {
    "robust": "influence functions",
    "formula": "the papers' formulas",
    "bootstrap": "the bootstrap",
}


def format_term(name: str, coefficient: str) -> str:
    """Return a term of the model equation, with a compound `coefficient` in parentheses."""
    if not coefficient.replace(".", "").isalnum():
        coefficient = f"({coefficient})"
    return coefficient if name == "intercept" else f"{coefficient}·{name}"


def describe_data(manifest: Format1Manifest) -> Iterator[str]:
    """Yield sentences on the data-generating model and the scenarios."""
    config = manifest.config
    if config.generate:
        yield f"Data were drawn by the function {config.generate}."
    else:
        terms = [format_term(name, coefficient) for name, coefficient in config.beta.items()]
        equation = " + ".join([*terms, "f + ε" if config.f else "ε"])
        variables = config.covariates | {"t": config.t, "f": config.f, "ε": config.error}
        definitions = [
            f"{name} {'~' if is_random(parse(expression)) else '='} {expression}"
            for name, expression in variables.items()
            if expression
        ]
        yield f"Data followed y = {equation}, with {format_list(definitions)}."
    if manifest.is_centred:
        yield "The error was centred by subtracting its mean."
    factors = []
    for name, values in config.levels.items():
        if values != [None]:
            labels = (f"{x * 100:.6g}%" if name == "censoring" else str(x) for x in values)
            factors.append(f"{name} ({', '.join(labels)})")
    scenario_count = format_count(len(manifest.scenarios), "scenario")
    yield f"Crossing {format_list(factors)} gave {scenario_count}."


def describe_censoring(config: Format1Config) -> str:
    """Return a sentence on the censoring mechanism."""
    censoring = config.censoring
    if description := MECHANISM_DESCRIPTIONS.get(censoring.mechanism):
        return f"In place of independent censoring, {description}."
    if not any(censoring.level or ()) and not censoring.time:
        return "No row was censored."
    time = censoring.time or "normal with twice the SD of y"
    shift = ", shifted in each scenario to achieve its censoring level" if censoring.level else ""
    return f"We observed z = min(y, C), where the censoring time C was {time}{shift}."


def describe_model(estimator: Format1Estimator) -> str:
    """Return a noun phrase for the model that a correction fitted."""
    if estimator.kind == "spline":
        rule = estimator.smoothing
        smoothing = f"by {rule.upper()}" if isinstance(rule, str) else f"= {rule:g}"
        return f"a partially linear cubic smoothing spline (λ {smoothing})"
    if estimator.kind == "network":
        architecture = f"the best of {estimator.units**2} two-layer architectures"
        if estimator.hidden:
            architecture = f"layers of {format_list([*map(str, estimator.hidden)])} units"
        return f"a tanh network trained by Levenberg–Marquardt ({architecture})"
    return "a linear model" if estimator.kind == "linear" else f"the regressor {estimator.model}"


def describe_estimator(estimator: Format1Estimator) -> str:
    """Return a sentence on one estimator and its settings."""
    if estimator.kind == "plugin":
        method = f"used the function {estimator.use}"
    else:
        response = CORRECTION_DESCRIPTIONS[str(estimator.correction)]
        method = f"fitted {describe_model(estimator)} to {response}"
    details = [f"{key} = {value}" for key, value in estimator.options.items()]
    if uses_row_order(estimator):
        details.append("Kaplan–Meier weights in the order of the rows")
    if estimator.extra_inputs:
        details.append(f"{format_list([*estimator.extra_inputs])} as further inputs")
    settings = f", with {format_list(details)}" if details else ""
    return f"The estimator {estimator.name} {method}{settings}."


def uses_row_order(estimator: Format1Estimator) -> bool:
    """Return whether `order: rows` applies to the estimator's correction or inputs."""
    uses_curve = estimator.correction in KAPLAN_MEIER_CORRECTIONS or bool(estimator.extra_inputs)
    return estimator.order == "rows" and uses_curve


def describe_methods(manifest: Format1Manifest) -> Iterator[str]:
    """Yield the sentences of `Manifest.methods`."""
    config = manifest.config
    yield from describe_data(manifest)
    yield describe_censoring(config)
    yield from map(describe_estimator, config.estimators)
    sources = []
    for se, description in SE_DESCRIPTIONS.items():
        if names := [
            estimator.name
            for estimator in config.estimators
            if estimator.se == se and (estimator.kind in ("linear", "spline") or se == "bootstrap")
        ]:
            sources.append(f"{description} for {format_list(names)}")
    if sources:
        yield f"Standard errors came from {'; '.join(sources)}."
    if config.test_rows:
        yield f"Predictions were scored on {config.test_rows:,} fresh rows per replicate."


def describe_cautions(config: Format1Config) -> Iterator[str]:
    """Yield a caution for each setting that reproduces the printed tables' protocol."""
    clauses = []
    if description := MECHANISM_DESCRIPTIONS.get(config.censoring.mechanism):
        clauses.append(description)
    if names := [estimator.name for estimator in config.estimators if uses_row_order(estimator)]:
        weights = f"the Kaplan–Meier weights of {format_list(names)}"
        clauses.append(f"{weights} run over the rows as drawn, not sorted by z (order: rows)")
    if clauses:
        yield (
            f"Protocol: {'; '.join(clauses)}. This is not independent right censoring "
            "with a real Kaplan–Meier curve, so these numbers say little about censored data."
        )
    for estimator in config.estimators:
        name = estimator.name
        if "synthetic" in estimator.extra_inputs:
            inputs = "the synthetic response, and so its answer, among its inputs"
            yield f"{name} has {inputs}. It cannot predict a new row."
        elif estimator.extra_inputs:
            yield f"{name} has the event indicator among its inputs, and cannot predict."
        if estimator.select == "all_rows" and not estimator.hidden:
            yield f"{name}'s architecture is chosen on all rows, training rows included."


def describe_tail_handling(estimator: Format1Estimator) -> str:
    """Return the clause for `EstimatorRecord.short_follow_up`."""
    handling = "moves that share to the largest time, as if those rows had their events there"
    if estimator.largest == "censored":
        handling = "cannot place that share"
    return f"{handling}, so it is biased, can even change sign, and has no standard errors."


def describe_unconverged_fit(estimator: Format1Estimator) -> str:
    """Return the clause for `EstimatorRecord.unconverged`."""
    if estimator.kind == "plugin":
        return "the results are kept"
    if estimator.correction == "buckley_james" and estimator.kind != "network":
        return "the last iterations are averaged"
    return "the values at the last iteration are kept"
