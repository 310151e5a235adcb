"""Sentences on a study and its estimators, for the methods paragraph and the footnotes."""

import re
from collections.abc import Callable, Iterator, Sequence

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import CoefficientScale, ResponseKind
from censorsim.config.schema import Config
from censorsim.errors import format_list
from censorsim.reporting.methods_text import design
from censorsim.reporting.methods_text.design import describe_mechanism, join_clauses

LabelFunction = Callable[[str], str]  # Maps a name to its label.
NUMBER_NAMES = {
    2: "Two",
    3: "Three",
    4: "Four",
    5: "Five",
    6: "Six",
    7: "Seven",
    8: "Eight",
    9: "Nine",
}
MAX_LISTED_COVARIATES = 6
# The keys of `Manifest.methods_by_part`.
DATA, ESTIMANDS, METHODS, PERFORMANCE = "data", "estimands", "methods", "performance"
SE_SOURCES = {
    "robust": "a sandwich of influence functions (bounded by the model-based variance for terms "
    "with few events)",
    "sandwich": "a sandwich of influence functions, with no small-sample correction",
    "formula": "the papers' formulas",
    "information": "the observed information",
    "adjusted": "the observed information, inflated for terms that rest on fewer than 30 events",
    "bootstrap": "the bootstrap",
}
NAIVE_FIT_PHRASES = {
    ResponseKind.DELAYED_ENTRY: "entry times ignored",
    ResponseKind.CLUSTERED: "clusters ignored",
    ResponseKind.INTERVAL_CENSORED: "each event imputed at its interval's midpoint",
}
GREENWOOD_SOURCE = "Greenwood's formula (with Wilson's and Newcombe's score intervals)"
CLUSTER_SE_SOURCES = {
    "robust": "a sandwich of influence functions summed within clusters, corrected for few "
    "clusters",
    "sandwich": "a sandwich of influence functions summed within clusters",
    "bootstrap": "the bootstrap of whole clusters",
}


def get_se_source(estimator: Estimator, is_clustered: bool = False) -> str | None:
    """Return a noun phrase for the source of the estimator's standard errors, if it has any."""
    uses_clusters = is_clustered and ResponseKind.CLUSTERED not in estimator.ignored_kinds
    if uses_clusters and estimator.se in SE_SOURCES:
        return CLUSTER_SE_SOURCES.get(estimator.se, CLUSTER_SE_SOURCES["robust"])
    if estimator.se == "robust" and not estimator.model.is_regression:
        return GREENWOOD_SOURCE
    return SE_SOURCES.get(estimator.se)


def describe_model(estimator: Estimator) -> str:
    """Return a noun phrase for the estimator's model and its target."""
    return " ".join(filter(None, [estimator.model.description, estimator.target]))


def describe_covariates(estimator: Estimator) -> Iterator[str]:
    """Yield a noun phrase for the estimator's `covariates`, if it has that key."""
    if (names := estimator.covariates) is None:
        return
    if len(names) > MAX_LISTED_COVARIATES:
        yield f"only {len(names)} covariates ({names[0]}, …, {names[-1]})"
    elif names:
        yield f"only the covariate{'s' if len(names) > 1 else ''} {format_list(names)}"
    else:
        yield "no covariates"


def describe_truths(config: Config) -> Iterator[str]:
    """Yield the sentences that define the `rmst` and `survival` estimands, and the limits."""
    for name, definition in config.get_estimand_definitions().items():
        quantity = f"the probability of survival beyond time {definition.time}"
        if definition.kind == "rmst":
            quantity = f"the mean survival time restricted to {definition.time}"
        if definition.contrast:
            quantity += f" with {definition.contrast} set to 1, less that with it set to 0"
        yield f"The estimand {config.get_display_name(name)} was {quantity}."
    if names := [config.get_display_name(e.name) for e in config.estimators if e.truth == "limit"]:
        yield (
            f"For {format_list(names)}, the true value was the estimator's own large-sample limit "
            "in each scenario, censoring included, computed from fits to pooled replicates."
        )


def describe_fitting(estimator: Estimator, name: str) -> str:
    """Describe the correction, and the settings that `name` does not already show.

    The result follows `describe_model`, so it starts with a space unless it is "".
    """
    estimator = estimator.bind_placeholders()
    details = [
        *describe_covariates(estimator),
        *estimator.model_settings.describe_values(),
        *estimator.correction_settings.describe_values(),
        *(NAIVE_FIT_PHRASES[kind] for kind in sorted(estimator.ignored_kinds)),
    ]
    settings_in_name = re.split(r"[\[\],]", name.replace(" ", ""))[1:]  # As in lasso[lam=0.1].
    details = [detail for detail in details if detail.replace(" ", "") not in settings_in_name]
    text = f" with {format_list(details)}" if details else ""
    if correction := estimator.correction:
        preposition = "by" if correction.error_distribution else "to"
        return f" {preposition} {correction.description}{text and ','}{text}"
    return text


def describe_estimators(
    estimators: Sequence[Estimator], get_label: LabelFunction = str
) -> Iterator[str]:
    """Yield a sentence for each model with several estimators, and one for all the others."""
    groups: dict[tuple[str, str], list[Estimator]] = {}
    for estimator in estimators:
        verb = "fitted" if estimator.correction else "used"
        groups.setdefault((verb, describe_model(estimator)), []).append(estimator)
    remaining = []
    for (verb, model), group in groups.items():
        labels = [get_label(estimator.name) for estimator in group]
        if len(group) > 1:
            count = NUMBER_NAMES.get(len(group), "Several")
            pairs = zip(group, labels, strict=True)
            clauses = [label + describe_fitting(estimator, label) for estimator, label in pairs]
            yield f"{count} estimators {verb} {model}: {join_clauses(clauses)}."
        else:
            remaining.append(f"{labels[0]} {verb} {model}{describe_fitting(group[0], labels[0])}")
    if len(remaining) == 1:
        yield f"The estimator {remaining[0]}."
    elif remaining:
        noun = "others" if len(remaining) < len(groups) else "estimators"
        yield f"Of the {noun}, {join_clauses(remaining)}."


def describe_standard_errors(
    estimators: Sequence[Estimator], get_label: LabelFunction = str, is_clustered: bool = False
) -> Iterator[str]:
    """Yield a sentence on the estimators' standard errors, unless none has any."""
    with_se = [e for e in estimators if e.model.terms and (not e.target or e.se == "bootstrap")]
    sources = []
    for source in (*CLUSTER_SE_SOURCES.values(), *SE_SOURCES.values(), GREENWOOD_SOURCE):
        if labels := [
            get_label(e.name) for e in with_se if get_se_source(e, is_clustered) == source
        ]:
            sources.append(
                source if len(labels) == len(estimators) else f"{source} for {format_list(labels)}"
            )
    if sources:
        yield f"Standard errors came from {'; '.join(sources)}."


def describe_tail_handling(estimator: Estimator) -> str:
    """Describe how the estimator handles the Kaplan–Meier mass beyond the last event.

    The result is a predicate for a note that has already given the size of that mass.
    """
    handling = "moves that share to the largest time, as if those rows had their events there"
    if estimator.settings.get("largest") == "censored":
        handling = "cannot place that share"
    return f"{handling}, so it is biased, can even change sign, and has no standard errors."


def describe_unconverged_fit(estimator: Estimator) -> str:
    """Describe what a fit that did not converge reports, as a clause of a note."""
    if not estimator.correction:
        return "the results are kept"
    if estimator.correction_name == "buckley_james" and not estimator.model.censored_function:
        return "the last iterations are averaged"
    return "the values at the last iteration are kept"


def describe_study(
    config: Config, scenario_count: int, constants: str = ""
) -> dict[str, list[str]]:
    """Return the sentences of the methods paragraph that do not depend on the fits, by ADEMP part.

    `constants` is the text from `format_censoring_constants`.
    """
    is_clustered = ResponseKind.CLUSTERED in config.response_kinds
    return {
        DATA: [
            *design.describe_data(config),
            *design.describe_factor_grid(config, scenario_count),
            *design.describe_censoring(config, constants),
        ],
        METHODS: [
            *describe_estimators(config.estimators, config.get_display_name),
            *describe_standard_errors(config.estimators, config.get_display_name, is_clustered),
        ],
        PERFORMANCE: list(describe_prediction_scoring(config)),
        ESTIMANDS: [*describe_truths(config), *describe_population(config)],
    }


def describe_prediction_scoring(config: Config) -> Iterator[str]:
    """Yield sentences on the test rows and the horizon."""
    if config.test_rows:
        yield f"Predictions were scored on {config.test_rows:,} fresh rows per replicate."
    if config.horizon:
        horizon = design.format_expression(config.horizon)
        yield f"Survival functions were scored against the uncensored times, up to {horizon}."


def describe_population(config: Config) -> Iterator[str]:
    """Yield a sentence on the population that the true values refer to, under delayed entry."""
    if config.entry:
        subject = "True values and test rows" if config.test_rows else "True values"
        exception = ", other than limits," * any(e.truth == "limit" for e in config.estimators)
        yield f"{subject}{exception} were those of the population before truncation."


def describe_assumed_scales(config: Config) -> Iterator[str]:
    """Yield a note on the plug-ins without `coefficient_scale`, if either scale is plausible."""
    scales = {estimator.scale for estimator in config.estimators}
    is_ambiguous = config.hazard or CoefficientScale.LOG_HAZARD_RATIO in scales
    if is_ambiguous and (names := config.assumed_scale_names):
        assumed, alternative = "shifts in y", "log_hazard_ratio"
        if config.hazard:
            assumed, alternative = "log hazard ratios, with no intercept", "location"
        yield (
            f"Any coefficients of {format_list([*map(config.get_display_name, names)])} are "
            f"assumed to be {assumed}. If they are not, set `coefficient_scale: {alternative}`."
        )


def describe_cautions(config: Config) -> Iterator[str]:
    """Yield warnings on non-standard settings, and on assumptions behind the true values."""
    unsorted = [
        e.name
        for e in config.estimators
        if e.settings.get("order") == "rows"
        and (
            (e.correction and e.correction.uses_censoring_curve)
            or e.model_settings.uses_true_response
        )
    ]
    parts = [describe_mechanism(config)]
    if unsorted:
        weights = f"the Kaplan–Meier weights of {format_list(unsorted)}"
        parts.append(f"{weights} run over the rows as drawn, not sorted by z (order: rows)")
    if any(parts):
        yield (
            f"Protocol: {'; '.join(filter(None, parts))}. This is not independent right censoring "
            "with a real Kaplan–Meier curve, so these numbers say little about censored data."
        )
    for estimator in config.estimators:
        yield from estimator.model_settings.describe_caveats(estimator.name)
    if config.censoring.round_to and (names := config.get_estimand_definitions()):
        yield (
            f"The true value of {format_list([*map(config.get_display_name, names)])} is that of "
            "the unrounded time, so the bias and coverage include any effect of `round_to`."
        )
    yield from describe_assumed_scales(config)
