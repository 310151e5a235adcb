"""Validation across the keys of a study: sizes, names, design, estimators and presentation."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from censorsim import limits
from censorsim.components.estimands import SURVIVAL_ESTIMANDS
from censorsim.components.estimator import NAIVE_KEYS
from censorsim.components.measures import MEASURES, PER_FIT, PREDICTION_MEASURES
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config import factor_grid
from censorsim.config.figure_schema import validate_figures
from censorsim.config.observation import SHARED
from censorsim.config.resampling import RESAMPLE
from censorsim.config.scenario import format_factor_value
from censorsim.config.schema import Config
from censorsim.config.validation.factors import validate_factor_grid
from censorsim.config.validation.hazard import (
    MISPLACED_TIME_HINT,
    has_time_in_scope,
    validate_hazard,
)
from censorsim.config.validation.measures import (
    has_plugin,
    validate_custom_measures,
    validate_measure_requirements,
)
from censorsim.config.validation.observation import validate_observation
from censorsim.config.validation.regressors import describe_missing_regressors, validate_regressors
from censorsim.config.validation.smooth_terms import validate_curve_figures, validate_curves
from censorsim.config.validation.trial import validate_trial
from censorsim.config.yaml_document import KeyPath, ValidationIssue
from censorsim.errors import format_list, format_suggestion
from censorsim.expressions.study_syntax import is_random
from censorsim.expressions.vocabulary import CONSTANTS, TIME_VARIABLE
from censorsim.plugins.code import SOURCE_SUFFIXES

RESERVED_VARIABLE_NAMES = ("i", "n", "t", "y", "z", "event", "intercept", "pi", "and", "or", "not")
RESERVED_COLUMN_NAMES = (
    *("censoring", "estimator", "term", "measure", "value", "mcse", "replicates", "failed"),
    *("replicate", "estimate", "se", "ols_se", "truth", "failure", "smoothing", "iterations"),
    *("architecture", "table", "printed", "runs", "low", "high", "verdict", "rng"),
    *("achieved", "fit_df", "printed_scale"),
)
# A factor may have one of these names. The per-fit column is then called fit_NAME.
SHADOWABLE_COLUMN_NAMES = {
    "df",
    "true_positives",
    "false_positives",
    "f_coverage",
    "warned",
    "seconds",
    "truncated",
    *PREDICTION_MEASURES,
}
AUXILIARY_HINT = "An auxiliary variable has no coefficient. Move it to `latent` or `covariates`."
LATE_LATENT_HINT = (
    "Latent variables are drawn first. Move this one to `auxiliary`, which is drawn after the "
    "covariates and is not fitted."
)
INVALID_NAME_MESSAGE = "a name holds letters, digits and _, and starts with a letter."


def validate_study(config: Config, directory: Path) -> list[ValidationIssue]:
    """Return the issues of a config from `fill_scenario_defaults`, whose files are in `directory`.

    The sizes and the factor grid are checked first, because the other validators rely on them.
    """
    if issues := list(validate_size_limits(config)) or validate_factor_grid(config):
        return issues
    return [
        *validate_names(config),
        *validate_resampled_terms(config),
        *validate_design(config),
        *validate_curves(config),
        *validate_hazard(config),
        *validate_censoring(config),
        *validate_trial(config),
        *validate_observation(config),
        *validate_expressions(config),
        *validate_generate(config, directory),
        *validate_estimators(config, directory),
        *validate_regressors(config),
        *validate_estimator_references(config),
        *validate_estimands(config),
        *validate_tables_and_figures(config),
        *validate_labels(config),
        *validate_measure_requirements(config),
        *validate_custom_measures(config),
    ]


def validate_size_limits(config: Config) -> Iterator[ValidationIssue]:
    """Check the limits that can be computed without enumerating the scenarios."""
    scenario_count = factor_grid.count_scenarios(config)
    column_count = len(config.list_variable_names()) + 1
    for key, count, limit, unit in (
        ("factors" if config.factors else "n", scenario_count, limits.MAX_SCENARIOS, "scenarios"),
        ("covariates", len(config.covariate_entries), limits.MAX_COVARIATES, "covariates"),
        ("latent", len(config.latent), limits.MAX_COVARIATES, "variables"),
        ("clusters", len(config.shared_variables), limits.MAX_COVARIATES, "variables"),
        ("auxiliary", len(config.auxiliary), limits.MAX_COVARIATES, "variables"),
        ("estimators", len(config.estimators), limits.MAX_ESTIMATORS, "estimators"),
        ("test_rows", config.test_rows * column_count, limits.MAX_CELLS, "test values"),
    ):
        if count > limit:
            count_text = f"{count:,}" if count < 10**18 else "too many"
            yield (key,), f"{count_text} {unit} is above the limit of {limit:,}."
    if max(config.n) * column_count > limits.MAX_CELLS:
        yield ("n",), f"rows × columns is above the limit of {limits.MAX_CELLS:,}."
    length, limit = sum(map(len, config.get_expressions().values())), limits.MAX_DESIGN_CHARACTERS
    if length * scenario_count > limit and scenario_count <= limits.MAX_SCENARIOS:
        yield ("n",), f"scenarios × expression length is above the limit of {limit:,}."


def find_duplicates(values: Iterable[Any]) -> list[Any]:
    """Return the values that occur more than once, in order of first occurrence."""
    return [value for value, count in Counter(values).items() if count > 1]


def validate_names(config: Config) -> Iterator[ValidationIssue]:
    """Check for duplicate factor values, and invalid or reserved covariate and factor names."""
    builtin_paths = {"n": ("n",), "censoring": ("censoring", "level")}
    for name, values in config.get_factor_levels().items():
        for value in find_duplicates(values):
            yield builtin_paths.get(name, ("factors", name)), f"{value} is listed twice."
    per_fit_columns = (MEASURES[name].formula for name in PER_FIT)
    columns = {*RESERVED_COLUMN_NAMES, *per_fit_columns} - SHADOWABLE_COLUMN_NAMES
    covariates = {*config.factors, *config.covariates, *factor_grid.list_covariate_names(config)}
    for key_path, names, reserved_names in (
        (("covariates",), config.covariates, config.factors),
        (("factors",), config.factors, columns),
        (SHARED, config.shared_variables, {*covariates, *config.latent}),
        (("latent",), config.latent, covariates),
        (("auxiliary",), config.auxiliary, {*covariates, *config.latent_variables}),
        (
            ("t",),
            [name for name in config.smooth_names if name != "t"],
            {*covariates, *config.latent_variables, *config.auxiliary},
        ),
    ):
        for name in names:
            if not name.isidentifier():
                yield (*key_path, name), INVALID_NAME_MESSAGE
            elif name in RESERVED_VARIABLE_NAMES or name in reserved_names:
                yield (*key_path, name), "this name is taken. Choose another."


def validate_resampled_terms(config: Config) -> Iterator[ValidationIssue]:
    """Check that the resampled terms have unused names, and that a contrast can set its term."""
    if not (table := config.resampled_table):
        return
    taken_names = {*RESERVED_VARIABLE_NAMES, *config.factors, *config.covariates} - {"resample"}
    taken_names |= {TIME_VARIABLE} if config.hazard else set()
    for name in dict.fromkeys([*table.terms, *table.groups]):
        if name in taken_names:
            yield (
                (*RESAMPLE, "formula"),
                f"the name '{name}' is reserved, or is that of a factor or a drawn covariate. "
                f"Remove one of them, or write I({name}) to keep both.",
            )
    for name, definition in config.get_estimand_definitions().items():
        if related := table.find_related_terms(definition.contrast or ""):
            message = f"cannot be set alone, because '{related[0]}' comes from the same column."
            yield ("estimands", name, "contrast"), message


def validate_design(config: Config) -> Iterator[ValidationIssue]:
    """Check that either `generate` or a complete set of expressions defines the data."""
    if config.generate:
        for key in ("latent", "covariates", "auxiliary", "t", "f", "error", "hazard"):
            if getattr(config, key):
                yield (key,), "`generate` replaces this key. Keep one of them."
        if config.fixed_covariates:
            message = (
                "`generate` draws its own covariates. To fix them, draw them there from a "
                "generator with a constant seed, and the rest from `rng`."
            )
            yield ("fixed_covariates",), message
        return
    if not (config.error or config.hazard):
        yield (), "`error` is missing, as in `error: normal(0, 1)`. Or give `hazard`."
    if config.f and not config.t:
        yield ("f",), "needs `t`, the variable that it is a function of."
    if not (config.covariates or config.t or config.beta or config.hazard):
        yield (), "the design is empty: give `covariates` and `beta`, or `t` and `f`."
    elif config.covariates and not (config.beta or config.f or config.hazard):
        yield ("covariates",), "`beta` is missing: give the true coefficients."
    terms = ["intercept", *factor_grid.list_covariate_names(config), *config.latent_variables]
    for name in config.beta.keys() - terms:
        hint = AUXILIARY_HINT if name in config.auxiliary else format_suggestion(name, terms)
        if name in config.smooth_names:
            hint = "The effect of a smooth variable belongs in `f`."
        elif column_terms := find_terms_of_column(config, name):
            hint = f"That column gives {format_list(column_terms)}."
        yield ("beta", name), f"not a covariate. {hint}"


def validate_censoring(config: Config) -> Iterator[ValidationIssue]:
    """Check that `censoring` specifies an amount, using only keys that its mechanism supports."""
    censoring, mechanism = config.censoring, config.censoring.mechanism
    has_censoring_time = MECHANISMS[mechanism].has_censoring_time
    if censoring.time and not has_censoring_time:
        yield ("censoring", "time"), f"`mechanism: {mechanism}` has no censoring time."
    is_specified = censoring.level or censoring.default_level != 0 or censoring.round_to
    if "censoring" in config.model_fields_set and not is_specified:
        yield ("censoring",), "give `level`, the proportion of rows to censor, or `time` or `end`."
    if censoring.end and not has_censoring_time:
        yield ("censoring", "end"), f"`mechanism: {mechanism}` has no follow-up to end."


def is_random_expression(config: Config, expression: str) -> bool:
    """Return whether `expression`, or a named level that it references, contains a draw."""
    return any(map(is_random, factor_grid.parse_with_levels(config, expression)))


def suggest_draw_fix(key_path: KeyPath, expression: str) -> str:
    """Return a hint for a random draw in the `expression` of `beta`, `f` or `hazard`."""
    if key_path != ("hazard",):
        return "Put the draw among the covariates."
    if "weibull(" in expression.replace(" ", ""):
        return "`weibull` draws a time. For a Weibull hazard, write `weibull_hazard(rate, shape)`."
    return "For a frailty or a cure indicator, name the draw under `latent` and use that name here."


def find_terms_of_column(config: Config, column: str) -> list[str]:
    """Return the resampled terms that are computed from the file's `column`."""
    sources = config.resampled_table.source_columns if config.resampled_table else {}
    return [term for term, columns in sources.items() if column in columns]


def validate_expressions(config: Config) -> Iterator[ValidationIssue]:
    """Check that design expressions use only names in scope, and `beta` and `f` have no draws."""
    block_sizes = factor_grid.compute_max_block_sizes(config)
    dependencies = {
        name: factor_grid.find_referenced_names(config, expression)
        for name, expression in config.smooth_variables.items()
    }
    drawing_order = factor_grid.compute_drawing_order(config, dependencies, block_sizes)
    variables = factor_grid.expand_blocks(drawing_order, block_sizes)
    variables = [*config.latent_variables, *variables, *config.auxiliary]
    constants = ["n", *config.factors, *(name for name in CONSTANTS if name not in variables)]
    for key_path, expression in config.get_expressions().items():
        if key_path == ("hazard",) and config.generate:
            continue  # `validate_design` has rejected the key.
        used_names = factor_grid.find_referenced_names(config, expression)
        if key_path[0] in ("beta", "f", "hazard") and is_random_expression(config, expression):
            yield key_path, f"the truth cannot be random. {suggest_draw_fix(key_path, expression)}"
        is_shared = key_path[:2] == SHARED
        is_variable = is_shared or key_path[0] in ("latent", "covariates", "t", "auxiliary")
        drawn = variables[: variables.index(key_path[-1])] if is_variable else variables
        scope = [*constants, *([] if is_shared else ["i"]), *drawn]
        scope += ["y"] if key_path == ("censoring", "time") else []
        scope += [TIME_VARIABLE] if has_time_in_scope(config, key_path) else []
        if config.generate and key_path[0] in ("censoring", "entry"):
            continue  # Its variables are known only after `generate` has run.
        for name in sorted(used_names - set(constants if config.generate else scope)):
            if is_shared and name in ("i", *variables) and name not in config.shared_variables:
                hint = "It differs between the rows of a cluster."
            elif key_path[0] == "latent" and name in variables and name not in config.latent:
                hint = LATE_LATENT_HINT
            elif name in variables:
                hint = "It is defined later: move it up."
            elif name == TIME_VARIABLE:
                hint = MISPLACED_TIME_HINT
            elif terms := find_terms_of_column(config, name):
                hint = f"Write a resampled term in backticks, as in `{terms[0]}`."
            else:
                hint = format_suggestion(name, scope)
            yield key_path, f"'{name}' is not known here. {hint}"
        for name in sorted(used_names & config.factors.keys() - config.get_named_levels().keys()):
            if texts := [value for value in config.factors[name] if isinstance(value, str)]:
                message = f"the factor {name} has the value '{texts[0]}', which is not a number."
                yield key_path, message


def describe_missing_code_file(target: str | None, directory: Path) -> str:
    """Return an error message if `target` names a missing source file, or else an empty string."""
    file_name = (target or "").rpartition(":")[0]
    with suppress(OSError):
        if not file_name.endswith(SOURCE_SUFFIXES) or (directory / file_name).is_file():
            return ""
    return f"there is no file {directory / file_name[:200]}."


def validate_depends(
    parent_path: KeyPath, patterns: list[str] | None, directory: Path
) -> Iterator[ValidationIssue]:
    """Check that each of the `patterns` of the `depends` under `parent_path` matches a file."""
    for index, pattern in enumerate(patterns or ()):
        matches = glob.iglob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
        if not (os.path.exists(directory / pattern) or any(matches)):  # noqa: PTH110
            yield (*parent_path, "depends", index), f"no file matches {directory / pattern[:200]}."


def describe_non_constant_truth(config: Config, expression: str) -> str:
    """Return an error message, or an empty string if `expression` is constant in each scenario."""
    numeric_factors = [
        name
        for name, values in config.factors.items()
        if not any(isinstance(value, str) for value in values)
    ]
    constants = CONSTANTS.keys() - config.list_variable_names()
    scope = ["n", *numeric_factors, *config.get_named_levels(), *constants]
    if unknown := sorted(factor_grid.find_referenced_names(config, expression) - set(scope)):
        hint = format_suggestion(unknown[0], scope)
        return f"'{unknown[0]}' is not a number or a numeric factor. {hint}"
    return "the truth cannot be random." if is_random_expression(config, expression) else ""


def validate_generate(config: Config, directory: Path) -> Iterator[ValidationIssue]:
    """Check that the files named by `generate` and the top-level `depends` exist."""
    if message := describe_missing_code_file(config.generate, directory):
        yield ("generate",), message
    if config.depends and not config.generate:
        yield ("depends",), "here it needs `generate`. For a plug-in, set it in that estimator."
    yield from validate_depends((), config.depends, directory)


def validate_estimators(config: Config, directory: Path) -> Iterator[ValidationIssue]:
    """Check each estimator's name, files, keys and truth, and that it supports the design."""
    seen_names = set()
    for index, estimator in enumerate(config.estimators):
        key_path: KeyPath = ("estimators", index)
        yield from validate_depends(key_path, estimator.settings.get("depends"), directory)
        if estimator.name in seen_names:
            yield key_path, f"two estimators are named '{estimator.name}'. Give one another `name`."
        seen_names.add(estimator.name)
        if message := describe_missing_code_file(estimator.target, directory):
            yield (*key_path, "use"), message
        if estimator.model.smooths and not (config.t or config.generate):
            yield (*key_path, "use"), "a spline needs `t`, the variable to smooth over."
        if message := estimator.describe_unsupported_response(config.response_kinds):
            yield (*key_path, "use"), message
        for kind in () if config.generate else estimator.ignored_kinds - config.response_kinds:
            yield (*key_path, NAIVE_KEYS[kind][0]), f"has no effect in a design without {kind}."
        if estimator.model.needs_log_time and not config.log:
            message = f"{estimator.model_name} needs y to be a log time: set `log: true`."
            yield (*key_path, "use"), message
        for key, message in estimator.validate_keys():
            yield (*key_path, key), message
        for term, text in estimator.truth.items() if isinstance(estimator.truth, dict) else ():
            if message := describe_non_constant_truth(config, text):
                yield (*key_path, "truth", term), message


def validate_estimator_references(config: Config) -> Iterator[ValidationIssue]:
    """Check that `reference`, the tables and the figures name only existing estimators."""
    references: list[tuple[KeyPath, str | None]] = [(("reference",), config.reference)]
    for key in ("tables", "figures"):
        for index, output in enumerate(getattr(config, key) or ()):
            references += [((key, index, "estimators"), name) for name in output.estimators or ()]
    known_names = sorted({estimator.name for estimator in config.estimators})
    for key_path, name in references:
        if name and not config.find_estimator(name):
            hint = format_suggestion(name, known_names)
            yield key_path, f"no estimator is named '{name[:60]}'. {hint}"


def validate_estimands(config: Config) -> Iterator[ValidationIssue]:
    """Check the names and true values of the estimands, and that each can be estimated."""
    if len(config.estimands) > limits.MAX_PLUGIN_VALUES:
        yield ("estimands",), f"there are more than the limit of {limits.MAX_PLUGIN_VALUES:,}."
        return
    for name in config.estimands:
        if not name.isidentifier():
            yield ("estimands", name), INVALID_NAME_MESSAGE
        elif name in ("intercept", "t", *config.smooth_names, *config.covariate_entries):
            yield ("estimands", name), "this is a term already. Change its value with `truth`."
    for key_path, expression in config.get_estimand_expressions().items():
        if message := describe_non_constant_truth(config, expression):
            yield key_path, message
    definitions = config.get_estimand_definitions()
    covariates = factor_grid.list_covariate_names(config)
    for name, definition in definitions.items():
        if not config.generate and definition.contrast not in (None, *covariates):
            hint = format_suggestion(definition.contrast or "", covariates)
            yield ("estimands", name, "contrast"), f"not a covariate. {hint}"
    if has_plugin(config):
        return
    if config.estimands.keys() - definitions.keys():
        yield ("estimands",), "only a plug-in can estimate these, and the study has none."
    elif definitions and not any(SURVIVAL_ESTIMANDS in e.model.terms for e in config.estimators):
        yield ("estimands",), "only `kaplan_meier` or a plug-in can estimate these. Add one."


def validate_design_columns(
    config: Config, columns: tuple[str, ...], smooth_names: tuple[str, ...], n: int
) -> Iterator[ValidationIssue]:
    """Check that each estimator can fit `columns` with `n` rows.

    This is separate from `validate_study`, because the columns of `generate` are known only after
    it has run.
    """
    for index, estimator in enumerate(config.estimators):
        if n <= (count := estimator.count_unknowns(columns, smooth_names)):
            message = f"{n} rows are too few for {count} coefficients. {estimator.name} needs more."
            yield ("n",), message
            return
        if message := describe_missing_regressors(estimator, columns, smooth_names):
            key = "strata" if estimator.covariates is None else "covariates"
            yield ("estimators", index, key), message
        if estimator.model.smooths and not smooth_names and config.generate:
            yield ("estimators", index), 'a spline needs `generate` to return "t".'
        if not estimator.model.terms and not smooth_names and set(columns) <= {"intercept"}:
            yield ("estimators", index), f"a {estimator.model_name} needs a covariate or `t`."


def list_term_names(config: Config) -> list[str]:
    """Return every term that an estimator may report, other than those of `generate`."""
    groups = filter(None, (estimator.settings.get("group") for estimator in config.estimators))
    variables = dict.fromkeys([*factor_grid.list_covariate_names(config), *groups])
    return ["intercept", *variables, *(config.smooth_names or ["t"]), *config.estimands]


def validate_tables_and_figures(config: Config) -> Iterator[ValidationIssue]:
    """Check the factors, dimensions and terms that the tables and figures name."""
    levels, terms = config.get_factor_levels(), list_term_names(config)
    dimensions = [*levels, "estimator", "term", "measure"]
    yield from validate_figures(config.figures or (), levels, None if config.generate else terms)
    if not config.generate:
        yield from validate_curve_figures(config)
    for index, table in enumerate(config.tables or ()):
        key_path = ("tables", index)
        for key in ("rows", "columns"):
            for name in getattr(table, key) or ():
                if name not in dimensions:
                    hint = format_suggestion(name, dimensions)
                    yield (*key_path, key), f"'{name[:60]}' is not known. {hint}"
        for name in table.terms or ():
            if not config.generate and name not in terms:
                hint = format_suggestion(name, terms)
                yield (*key_path, "terms"), f"'{name[:60]}' is not a term. {hint}"
        for name in find_duplicates([*(table.rows or ()), *(table.columns or ())]):
            yield key_path, f"'{name[:60]}' is used twice among rows and columns."


def validate_labels(config: Config) -> Iterator[ValidationIssue]:
    """Check that each label renames something, and display names and table labels are unique."""
    levels, tables = config.get_factor_levels(), config.tables or ()
    groups = [[estimator.name for estimator in config.estimators], list_term_names(config)]
    for factor, values in levels.items():
        groups.append([format_factor_value(factor, value) for value in values])
    known_names = [*levels, "estimator", "term", "measure", *MEASURES, *config.measures]
    known_names += [name for group in groups for name in group]
    table_names = [name for table in tables for name in [*table.measures, *(table.terms or ())]]
    if not config.generate:  # The terms of `generate` are not known yet.
        for name in config.labels.keys() - {*known_names, *table_names}:
            reason = "is not a measure, term, estimator, factor or level."
            yield ("labels", name), f"'{name[:60]}' {reason} {format_suggestion(name, known_names)}"
    for names in [*groups, *(table.measures for table in tables)]:
        for text in find_duplicates(map(config.get_display_name, dict.fromkeys(names))):
            yield ("labels",), f"two rows or columns would both be called '{text[:60]}'."
    for label in find_duplicates(table.label for table in tables if table.label):
        yield ("tables",), f"two tables have the label '{label}'."
