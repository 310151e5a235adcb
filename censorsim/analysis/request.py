"""The options of `fit`, validated before any data are read."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from censorsim.analysis.column_expression import Expression
from censorsim.analysis.formula import Term, build_linear_terms, parse_formula
from censorsim.analysis.formula_response import split_formula
from censorsim.analysis.hazards import has_hazard_scale
from censorsim.analysis.prediction_times import format_time, parse_times
from censorsim.analysis.response_columns import get_response_kinds
from censorsim.components import field_types
from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimator import USES, Estimator, EstimatorEntry
from censorsim.components.kinds import ResponseKind
from censorsim.config.validation.study import describe_missing_code_file, find_duplicates
from censorsim.config.yaml_document import parse_document
from censorsim.errors import InputError, format_suggestion
from censorsim.io.raw_table import ReadOptions, find_column_indices

SIMULATION_ONLY_KEYS = ("replicates", "timeout")
CENSORING_CHOICES = ("right", "left", "none")
OPTIONAL_COLUMNS = ("upper", "entry", "cluster", "weights")


@dataclass(frozen=True)
class CovariateRequest:
    """The options that select rows and turn columns into terms, without a response."""

    linear: tuple[str, ...]
    formula: str | None  # The covariates only.
    baselines: tuple[str, ...]  # Each is "column=level".
    where: str | None
    missing: tuple[str, ...]
    keep_level: tuple[str, ...]  # Each is "column=level".
    encoding: str | None

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of `--formula` or `--linear`."""
        return parse_formula(self.formula) if self.formula else build_linear_terms(self.linear)

    @cached_property
    def condition(self) -> Expression | None:
        """The parsed `--where`, or None."""
        if not isinstance(self.where, str | None):
            raise InputError("where: expected text, such as 'age > 60'.")
        return Expression.parse("--where", self.where) if self.where else None

    @property
    def baseline_levels(self) -> dict[str, str]:
        """The levels of `--baseline`, by column."""
        pairs = [[part.strip() for part in text.split("=", 1)] for text in self.baselines]
        for name, *_ in (pair for pair in pairs if len(pair) == 1):
            raise InputError(f"--baseline: write column=level, as in rx=Obs, not '{name}'.")
        for name in find_duplicates(name.casefold() for name, _ in pairs):
            raise InputError(f"--baseline: '{name}' is given twice.")
        return dict(pairs)

    @cached_property
    def kept_levels(self) -> dict[str, list[str]]:
        """The levels of --keep-level in lower case, by column."""
        levels: dict[str, list[str]] = {}
        for pair in self.keep_level:
            column, _, level = (part.strip() for part in pair.partition("="))
            if not level:
                problem = f"write column=level, as in region=NA, not '{pair}'."
                raise InputError(f"--keep-level: {problem}")
            if not (indices := find_column_indices(self.input_columns, column)):
                hint = format_suggestion(column, self.input_columns)
                raise InputError(f"--keep-level: the fit uses no column '{column}'. {hint}")
            levels.setdefault(self.input_columns[indices[0]], []).append(level.lower())
        return levels

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.encoding, self.missing, self.kept_levels)

    @property
    def covariates(self) -> list[str]:
        """The columns that the terms use."""
        used = (name for term in self.terms for variable in term for name in variable.columns)
        return list(self.linear or dict.fromkeys(used))

    @cached_property
    def categorical_columns(self) -> set[str]:
        """The columns that the formula declares to be categories."""
        variables = {variable for term in self.terms for variable in term}
        return {name for variable in variables for name in variable.categorical_columns}

    @property
    def model_columns(self) -> list[str]:
        """The columns in which a row must have no missing cell."""
        return self.covariates

    @property
    def bound_columns(self) -> tuple[str, ...]:
        """Those of `model_columns` in which an empty cell is an open bound."""
        return ()

    @property
    def input_columns(self) -> list[str]:
        """The columns to read. Those of --where may have another role too."""
        model, condition_columns = (
            self.model_columns,
            self.condition.columns if self.condition else [],
        )
        return [*model, *(name for name in condition_columns if name not in model)]


@dataclass(frozen=True)
class FitRequest(CovariateRequest):
    """The validated options of `fit`. Build one with `from_options`."""

    time: str  # With `upper`, the lower bound.
    event: str | None  # None if another option or a mark, as in 6+, identifies the events.
    event_condition: Expression | None  # From `Surv`, such as status > 0.
    censoring: str  # One of `CENSORING_CHOICES`.
    upper: str | None
    entry: str | None
    cluster: str | None
    weights: str | None
    response_kinds: frozenset[ResponseKind]
    event_values: tuple[str, ...]
    smooth: tuple[str, ...]
    smooth_arguments: tuple[str, ...]  # Each is one column, or several joined by commas.
    strata: tuple[str, ...]  # Of --strata. An estimator may have its own instead.
    log: bool
    largest: str
    estimators: tuple[Estimator, ...]
    estimators_text: str  # As --estimators takes them.
    full_formula: str | None  # With any left side, `strata()` and `cluster()`.
    formula_options: frozenset[str]  # The options that `full_formula` sets.
    since: str | None
    predict: Any  # New rows: a path, a data frame or None.
    at: tuple[float, ...]  # Ascending times in the units of the data.

    def __post_init__(self) -> None:
        if self.linear and self.formula:
            raise InputError("Give --linear or --formula, not both. A formula can hold every term.")
        if not isinstance(self.predict, pd.DataFrame | str | PathLike | None):
            kind = type(self.predict).__name__
            raise InputError(f"predict: expected a data frame or a path, not {kind}.")
        if self.predict is not None and not self.predictors:
            raise InputError("--predict needs a covariate: give --linear, --formula or --smooth.")
        has_event = self.event or self.event_condition or self.event_values
        if self.upper and (has_event or self.censoring != "right"):
            raise InputError(
                "--upper: the bounds determine each row's censoring, so leave out --event, "
                "--event-value and --censoring."
            )
        if self.censoring == "none" and has_event:
            raise InputError(
                "--censoring: data with no censoring take no --event or --event-value."
            )
        if self.event_condition and (self.event or self.event_values):
            raise InputError("--formula defines the event, so leave out --event and --event-value.")

    @property
    def optional_columns(self) -> dict[str, str]:
        """The columns of those of `OPTIONAL_COLUMNS` that are set, by option."""
        return {option: name for option in OPTIONAL_COLUMNS if (name := getattr(self, option))}

    @property
    def log_cause(self) -> str | None:
        """The first estimator or option that needs the logarithm of the time, or None."""
        names = (each.name for each in self.estimators if each.model.needs_log_time)
        return next(names, "--log" if self.log else None)

    @property
    def bound_columns(self) -> tuple[str, ...]:
        return (self.time, self.upper) if self.upper else ()

    @property
    def predictors(self) -> list[str]:
        """The columns that a row needs for a prediction."""
        return [*self.covariates, *self.smooth]

    @property
    def prediction_strata(self) -> list[str]:
        """The stratifying columns that a new row needs: only a survival function uses them."""
        return self.strata_columns if self.at else []

    @property
    def strata_columns(self) -> list[str]:
        """The columns that stratify any estimator."""
        return list(dict.fromkeys(name for each in self.estimators for name in each.strata))

    @property
    def model_columns(self) -> list[str]:
        """The columns of the outcome, the predictors and the strata."""
        outcome = filter(None, [self.time, self.event, self.since, self.upper, self.weights])
        names = [*outcome, *self.predictors, *self.strata_columns]
        # An entry time may also be a covariate, and a cluster a covariate or a stratum.
        reusable = {*self.predictors, *self.strata_columns}
        names += [name for name in (self.entry, self.cluster) if name and name not in reusable]
        event_columns = self.event_condition.columns if self.event_condition else []
        return names + [name for name in event_columns if name not in names]

    @property
    def response(self) -> str:
        """The label of the response: the time column, or its logarithm."""
        return f"log({self.time_label})" if self.log else self.time_label

    @property
    def time_label(self) -> str:
        """The label of the time: its column, or those of its bounds."""
        return f"{self.time} to {self.upper}" if self.upper else self.time

    def format_command(self, data_path: str) -> str:
        """Return the equivalent command line, with the defaults written out."""
        predict = (
            self.predict if isinstance(self.predict, str | PathLike | None) else "<data frame>"
        )
        options = [
            ("time", self.time),
            ("since", self.since),
            ("event", self.event),
            *(("event-value", value) for value in self.event_values),
            *self.optional_columns.items(),
            ("censoring", self.censoring != "right" and self.censoring),
            ("where", self.where),
            *(("missing", marker) for marker in self.missing),
            *(("keep-level", pair) for pair in self.keep_level),
            ("encoding", self.encoding),
            ("linear", ",".join(self.linear)),
            ("formula", self.full_formula),
            *(("baseline", pair) for pair in self.baselines),
            *(("smooth", argument) for argument in self.smooth_arguments),
            ("strata", ",".join(self.strata)),
            ("log", self.log),
            ("predict", predict),
            ("at", ",".join(map(format_time, self.at))),
            ("estimators", self.estimators_text),
            ("largest", self.largest),
        ]
        arguments = ["censorsim", "fit", data_path]
        for name, value in options:
            if value and name.replace("-", "_") not in self.formula_options:
                arguments += [f"--{name}"] if value is True else [f"--{name}", str(value)]
        return shlex.join(arguments)

    @classmethod
    def from_options(cls, *, formula: str | None, **options: Any) -> "FitRequest":
        """Validate and normalize the arguments of `censorsim.fit` or of the command.

        Raises:
            InputError: An option is invalid, or an estimator does not apply to these data.
        """
        covariates, formula_options = split_formula(formula) if formula else (None, {})
        for name, value in formula_options.items():
            if convert_to_strings(options.get(name)) not in ((), convert_to_strings(value)):
                option = name.replace("_", "-")
                raise InputError(f"--{option} conflicts with --formula. Give only one of them.")
        request = cls._from_merged_options(formula=covariates, **options | formula_options)
        return replace(request, full_formula=formula, formula_options=frozenset(formula_options))

    @classmethod
    def _from_merged_options(
        cls,
        *,
        time: str | None,
        event: str | None,
        event_value: Any,
        linear: str | Sequence[str],
        smooth: Any,
        log: bool,
        estimators: str | Sequence[Any] | None,
        largest: str,
        formula: str | None,
        baseline: Any,
        where: str | None,
        since: str | None,
        missing: Any,
        keep_level: Any,
        encoding: str | None,
        predict: Any,
        at: Any = None,
        strata: Any = (),
        censoring: str | None = None,
        event_condition: str | None = None,
        **optional_columns: Any,
    ) -> "FitRequest":
        """Build the request from options that include those of the formula."""
        if time is None:
            raise InputError(
                "Name the time column with --time, or give --formula a left side, as in "
                "'Surv(time, status) ~ age'."
            )
        largest = parse_choice_option("--largest", largest, ("event", "censored"))
        censoring = parse_choice_option("--censoring", censoring or "right", CENSORING_CHOICES)
        names_by_option = {k: str(name) for k, name in optional_columns.items() if name is not None}
        for option, name in names_by_option.items():
            if not (isinstance(optional_columns[option], str | int) and name.strip()):
                raise InputError(f"--{option}: expected the name of a column.")
        kinds = get_response_kinds(names_by_option, censoring)
        names = (name.strip() for text in convert_to_strings(strata) for name in text.split(","))
        strata = tuple(filter(None, names))
        smooth_arguments = tuple(filter(None, convert_to_strings(smooth)))
        smooth = split_column_lists(smooth_arguments)
        default = "cox" if strata else choose_default_estimator(kinds, bool(smooth), log)
        entries: Any = estimators or default
        text = entries if isinstance(entries, str) else ", ".join(map(format_entry, entries))
        if from_text := isinstance(entries, str):
            entries = parse_document(f"[{entries}]", Path("--estimators"))[0].data
        parsed_estimators = tuple(
            parse_estimator(entry, bool(smooth), from_text) for entry in entries
        )
        for name in find_duplicates(estimator.name for estimator in parsed_estimators):
            raise InputError(f"--estimators: two are named '{name}'. Give one another `name`.")
        parts = linear.split(",") if isinstance(linear, str) else linear
        columns = tuple(filter(None, (str(part).strip() for part in parts)))
        parsed_estimators = tuple(apply_strata(each, strata) for each in parsed_estimators)
        for estimator in parsed_estimators:
            for problem in validate_estimator(estimator, bool(columns or formula), bool(smooth)):
                raise InputError(f"--estimators: {estimator.name}: {problem}")
            if problem := estimator.describe_unsupported_response(kinds):
                raise InputError(f"--estimators: {problem}")
        parsed_estimators = tuple(
            estimator.replace_keys(largest=largest)
            if "largest" in estimator.settings.keys() - estimator.explicit_keys
            else estimator
            for estimator in parsed_estimators
        )
        # A hazard model does not depend on --log, which would only exclude times of zero.
        log = validate_log(log) and not all(map(has_hazard_scale, parsed_estimators))
        return cls(
            time=str(time),
            event=None if event is None else str(event),
            event_condition=(
                Expression.parse("--formula", event_condition) if event_condition else None
            ),
            censoring=censoring,
            **{option: names_by_option.get(option) for option in OPTIONAL_COLUMNS},
            response_kinds=kinds,
            event_values=convert_to_strings(event_value),
            linear=columns,
            smooth=smooth,
            smooth_arguments=smooth_arguments,
            strata=strata,
            log=log,
            largest=largest,
            estimators=tuple(
                replace(each, is_log=log) if each.target else each for each in parsed_estimators
            ),
            estimators_text=text,
            formula=formula,
            full_formula=formula,
            formula_options=frozenset(),
            baselines=format_level_pairs(baseline),
            where=where,
            since=since,
            missing=convert_to_strings(missing),
            keep_level=format_level_pairs(keep_level),
            encoding=encoding,
            predict=predict,
            at=parse_times(convert_to_strings(at)),
        )


def split_column_lists(arguments: Sequence[str], header: Sequence[Any] = ()) -> tuple[str, ...]:
    """Split each of `arguments` at its commas, unless it is the name of a column in `header`."""
    names: list[str] = []
    for argument in arguments:
        is_one_name = "," not in argument or find_column_indices(header, argument)
        names += [argument] if is_one_name else filter(None, map(str.strip, argument.split(",")))
    return tuple(names)


def parse_choice_option(option: str, value: Any, choices: tuple[str, ...]) -> str:
    """Return the one of `choices` that `value` names, or raise `InputError` for `option`."""
    try:
        return field_types.parse_choice(value, choices)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def choose_default_estimator(kinds: frozenset[ResponseKind], has_smooth: bool, log: Any) -> str:
    """Return the preset for a response of `kinds`: Buckley–James, or else a likelihood."""
    if kinds.isdisjoint({ResponseKind.DELAYED_ENTRY, ResponseKind.INTERVAL_CENSORED}):
        return "bj_ss" if has_smooth else "bj"
    if has_smooth:
        return "tobit_ss"
    return "weibull" if validate_log(log) else "tobit"


def apply_strata(estimator: Estimator, strata: Sequence[str]) -> Estimator:
    """Return `estimator` stratified by the columns of `--strata`, or raise `InputError`."""
    if not strata:
        return estimator
    if "strata" not in estimator.settings:
        raise InputError(
            f"--strata: {estimator.name} cannot be stratified. Use cox alone, or stratify one "
            f"estimator of several with {{use: cox, strata: [{', '.join(strata)}]}}."
        )
    if estimator.strata:
        raise InputError(f"--strata: {estimator.name} has its own `strata`. Give only one of them.")
    return estimator.replace_keys(strata=list(strata))


def format_entry(entry: Any) -> str:
    """Format an estimator entry as `--estimators` accepts it."""
    return entry if isinstance(entry, str) else json.dumps(entry, default=str, ensure_ascii=False)


def convert_to_strings(values: Any) -> tuple[str, ...]:
    """Convert None, one value or an iterable of values to a tuple of strings."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(map(str, values))
    return () if values is None else (str(values),)


def format_level_pairs(pairs: Any) -> tuple[str, ...]:
    """Convert a mapping from columns to levels into "column=level" strings. Strings pass."""
    if isinstance(pairs, Mapping):
        return tuple(f"{key}={level}" for key in pairs for level in convert_to_strings(pairs[key]))
    return convert_to_strings(pairs)


def validate_estimator(estimator: Estimator, has_linear: bool, has_smooth: bool) -> Iterator[str]:
    """Yield each reason why `estimator` cannot fit real data with these kinds of covariate."""
    yield from (f"{key}: {problem}" for key, problem in estimator.validate_keys())
    yield from (
        f"{key} is for simulations only."
        for key in SIMULATION_ONLY_KEYS
        if key in estimator.explicit_keys
    )
    if estimator.truth and not (estimator.truth == "mean" and estimator.model_name == "plugin"):
        yield "truth is for simulations only, except for `truth: mean` on a plug-in."
    if estimator.model_name in ("logrank_test", "kaplan_meier"):
        yield f"{estimator.model_name} is for simulations only. To compare groups, use cox."
    if estimator.model.needs_design:
        yield f"{estimator.model_name} is for simulations only: real data have no known design."
    if has_hazard_scale(estimator):
        if estimator.target:
            yield "`coefficient_scale: log_hazard_ratio` is for simulations only."
        if not (has_smooth or (has_linear and estimator.covariates != [])):
            yield "a hazard ratio needs a covariate: give --linear or --formula."
    if estimator.model.smooths and not has_smooth:
        yield "a spline needs --smooth, the column to smooth over."
    if not (estimator.model.terms or has_linear or has_smooth):
        yield "it needs a covariate: give --linear or --smooth."
    if estimator.correction and estimator.correction.uses_true_response:
        yield "it needs the true y, which real data lack."
    if estimator.settings.get("order") == "rows":
        yield "`order: rows` ignores the order of times, so it is for simulations only."
    if problem := describe_missing_code_file(estimator.target, Path()):
        yield problem


def parse_estimator(entry: Any, has_smooth: bool, from_text: bool) -> Estimator:
    """Build an estimator from one entry of `--estimators`.

    Args:
        entry: A preset, a correction, a "file:function" target or a mapping of keys.
        has_smooth: Whether there is a smooth covariate. A correction alone is then combined with a
            spline, and otherwise with a linear model.
        from_text: Whether the entry was parsed from text, so that its values are untyped.
    """
    if isinstance(entry, str) and ":" not in entry:
        name = entry.strip().lower().replace("-", "_")
        if name not in USES and name not in CORRECTIONS:
            usable = [key for key, each in CORRECTIONS.items() if not each.uses_true_response]
            hint = format_suggestion(name, dict.fromkeys([*USES, *usable]))
            raise InputError(f"--estimators: '{entry}' is not known. {hint}")
        if name not in USES:
            entry = {
                "name": name,
                "correction": name,
                "model": "spline" if has_smooth else "linear",
            }
    try:
        estimator = Estimator.from_keys(entry, typed=not from_text)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(first_error["loc"][0]) if first_error["loc"] else "entry"
        is_unknown_key = first_error["type"] == "extra_forbidden"
        problem = (
            f"not a key. {format_suggestion(key, EstimatorEntry.model_fields)}"
            if is_unknown_key
            else field_types.format_pydantic_error(first_error)
        )
        raise InputError(f"--estimators: {key}: {problem}") from None
    except ValueError as error:
        raise InputError(f"--estimators: {error}") from None
    has_default_tail = "tail" in estimator.settings.keys() - estimator.explicit_keys
    return estimator.replace_keys(tail="fitted") if has_default_tail else estimator


def validate_log(value: Any) -> bool:
    """Return the `log` option as a bool. Text such as "false" would otherwise count as true."""
    if value not in (True, False):
        raise InputError(f"log: {value!r} is not True or False.")
    return bool(value)
