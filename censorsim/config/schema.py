"""The pydantic schema of a study file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from censorsim import limits
from censorsim.components.estimands import Estimand, EstimandDefinition
from censorsim.components.estimator import (
    REFERENCES_KEY,
    USES,
    Estimator,
    EstimatorEntry,
    FactorReference,
    Replicates,
)
from censorsim.components.field_types import (
    NUMERIC,
    Expression,
    FactorValue,
    Flag,
    OneOrMore,
    Paths,
    Proportion,
    Record,
    Target,
    Text,
    build_annotations,
    build_choice_annotations,
    build_choice_or_target_annotations,
    build_integer_annotations,
    parse_choice,
    parse_expression_text,
    parse_factor_value,
    parse_proportion,
    parse_text,
)
from censorsim.components.kinds import CoefficientScale, ResponseKind
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.figure_schema import FigureConfig
from censorsim.config.resampling import Resample, ResampledTable
from censorsim.config.table_schema import AnyLabel, Label, Measure, TableConfig

CORRELATION_PATTERN = re.compile(r"(\w+) ?\((.+)\)")
CORRELATION_STRUCTURES = ("ar1", "exchangeable")


class MappingOrPlain:
    """Annotation that validates a dict as `mapping` and any other value as `plain`.

    A union would report the errors of both alternatives.
    """

    def __init__(self, plain: Any, mapping: Any) -> None:
        self.plain, self.mapping = plain, mapping

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return WrapValidator(self.validate).__get_pydantic_core_schema__(source, handler)

    def validate(self, value: Any, handler: Any) -> Any:
        return get_type_adapter(self, isinstance(value, dict)).validate_python(value)


@cache
def get_type_adapter(annotation: MappingOrPlain, is_mapping: bool) -> TypeAdapter[Any]:
    """Return the adapter for one alternative of `annotation`, building it on first use."""
    return TypeAdapter(annotation.mapping if is_mapping else annotation.plain)


def validate_level_labels(levels: dict[Any, Any]) -> dict[Any, Any]:
    """Check that there is at least one named level and that the normalized labels differ."""
    if not levels:
        raise ValueError("give at least one level, as `label: expression`.")
    if len(set(map(parse_text, levels))) < len(levels):
        raise ValueError("two labels differ only in their spacing.")
    return levels


FactorValues = Annotated[list[FactorValue], OneOrMore()]
NamedLevels = Annotated[dict[Text, Expression], BeforeValidator(validate_level_labels)]
Levels = Annotated[FactorValues | dict[str, Expression], MappingOrPlain(FactorValues, NamedLevels)]
SampleSizes = Annotated[
    list[Annotated[int, *build_integer_annotations(2, limits.MAX_ROWS)]], OneOrMore()
]


def parse_level(value: Any, levels: Collection[Any]) -> Any:
    """Parse a factor value. A label in `levels` stays a string, even if it looks numeric."""
    return text if (text := parse_text(value)) in levels else parse_factor_value(text)


def parse_level_text(value: Any) -> str:
    """Validate a factor value and return its text, which `parse_level` parses later."""
    parse_factor_value(value)
    return parse_text(value)


LevelText = Annotated[
    str, *build_annotations(parse_level_text, {"type": ["number", "string", "boolean"]})
]


class ScenarioSpec(Record):
    """An entry of `scenarios`. Any further key sets a factor."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[list[LevelText], OneOrMore()]] = Field(init=False)

    name: Text = Field(description="The label in the output column `scenario`.")
    n: SampleSizes | None = Field(default=None, description="Rows per data set.")
    censoring: Annotated[list[Proportion], OneOrMore()] | None = Field(
        default=None, description="The proportion of rows to censor."
    )

    def get_factor_values(self) -> dict[str, list[Any]]:
        """Return the values of each factor that this scenario sets."""
        return {key: values for key, values in self if values and key != "name"}


def parse_correlation(value: Any) -> str:
    """Return the normalized form of ar1(r), exchangeable(r) or none."""
    if (text := parse_text(value)).lower() == "none":
        return "none"
    if not (match := CORRELATION_PATTERN.fullmatch(text)):
        raise ValueError(f"write '{text[:60]}' as ar1(r), exchangeable(r) or none.")
    return f"{parse_choice(match[1], CORRELATION_STRUCTURES)}({parse_expression_text(match[2])})"


class CovariateBlock(Record):
    """Standard normal covariates, named by the block's name and 1, 2, and so on."""

    count: Expression = Field(description="The number of covariates: an integer or a factor.")
    correlation: Annotated[str, *build_annotations(parse_correlation, {"type": "string"})] = Field(
        default="none", description="ar1(r), exchangeable(r) or none."
    )

    def split_correlation(self) -> tuple[str, str]:
        """Return the name of the correlation structure and the expression for r."""
        match = CORRELATION_PATTERN.fullmatch(self.correlation)
        return (match[1], match[2]) if match else ("none", "0")


def validate_smooth_term_count(terms: dict[Any, Any]) -> dict[Any, Any]:
    """Check that the mapping `t` or `f` has from 1 to `MAX_SMOOTH_TERMS` entries."""
    if not terms:
        raise ValueError("give at least one entry, as `name: expression`.")
    if len(terms) > (limit := limits.MAX_SMOOTH_TERMS):
        raise ValueError(f"{len(terms):,} smooth terms is above the limit of {limit}.")
    return terms


NamedTerms = Annotated[dict[str, Expression], BeforeValidator(validate_smooth_term_count)]
SmoothTerms = Annotated[Expression | dict[str, Expression], MappingOrPlain(Expression, NamedTerms)]


def parse_covariate_mapping(value: dict[str, Any]) -> CovariateBlock | Resample:
    """Parse a `Resample` if `value` has one of its keys and no `count`, and otherwise a block."""
    is_resample = "count" not in value and value.keys() & Resample.model_fields.keys()
    return (Resample if is_resample else CovariateBlock).model_validate(value)


Covariate = Annotated[
    Expression | CovariateBlock | Resample,
    MappingOrPlain(Expression, Annotated[Any, BeforeValidator(parse_covariate_mapping)]),
]


class Visits(Record):
    """The visits at which a row is examined, so that y is known only between two of them."""

    count: Expression = Field(description="The number of visits of each row.")
    gap: Expression = Field(
        description="The time to the next visit, starting from 0. It is drawn anew for each visit."
    )


class Clusters(Record):
    """Groups of consecutive rows that share latent variables."""

    size: Expression = Field(description="The number of rows in a cluster.")
    shared: dict[str, Expression] = Field(
        default={},
        description="Latent variables that are drawn once for each cluster, before all others.",
    )


class Censoring(Record):
    """The censoring mechanism and its amount."""

    level: Annotated[list[Proportion], OneOrMore()] | None = Field(
        default=None,
        description="The proportion of rows to censor, as 0.1 or 10%. A list is a factor.",
    )
    mechanism: Annotated[str, *build_choice_annotations(*MECHANISMS)] = Field(
        default="independent",
        description="`independent` is real censoring. `flag` reproduces the printed tables.",
    )
    time: Expression | None = Field(
        default=None,
        description="The censoring time, before the shift (or under `log` the multiplier) that "
        "gives `level`.",
    )
    end: Expression | None = Field(
        default=None,
        description="The end of follow-up, which `level` does not shift. With `accrual` it is a "
        "calendar time.",
    )
    accrual: Expression | None = Field(
        default=None, description="The calendar time at which a row is enrolled. It needs `log`."
    )
    events: Expression | None = Field(
        default=None, description="The number of events at which the study ends. It needs `log`."
    )
    round_to: Expression | None = Field(
        default=None,
        description="Observed times are rounded up to a multiple of this. It needs `log`.",
    )
    side: Annotated[str, *build_choice_annotations("right", "left")] = Field(
        default="right", description="`left` makes `time` a detection limit: z = max(y, C)."
    )
    visits: Visits | None = Field(
        default=None,
        description="Interval censoring. `level` is then the proportion after the last visit.",
    )
    by_function: ClassVar[bool] = False

    @field_validator("events", mode="before")
    @classmethod
    def reject_percentage(cls, value: Any) -> Any:
        """Raise `ValueError` if `events` is a percentage, with the equivalent count."""
        if match := re.fullmatch(r"(\d+\.?\d*) *%", str(value).strip()):
            proportion = float(match[1]) / 100
            raise ValueError(f"is a count. For {value} of the rows, write `{proportion:g} * n`.")
        return value

    @property
    def is_left(self) -> bool:
        """Whether the censoring time is a lower limit."""
        return self.side == "left"

    @property
    def default_level(self) -> float | None:
        """The level if `level` is not set: 0, or None if the censoring times determine it."""
        has_times = self.time or self.end or self.events or self.visits
        return None if has_times or self.by_function else 0.0


class GeneratedCensoring(Censoring):
    """Censoring by a data function that returns z and event. No study key selects it."""

    by_function: ClassVar[bool] = True


class Precision(Record):
    """A target precision, at which a scenario stops."""

    max: Replicates = Field(description="The maximum number of replicates per scenario.")
    measure: Measure = Field(
        default="true_mse", description="The measure to make precise, for every estimator and term."
    )
    relative_mcse: Annotated[Proportion, Field(gt=0)] = Field(
        description="Stop once Monte Carlo SE ÷ |value| is at most this."
    )


def parse_replicates(value: Any, handler: Any) -> int | Precision:
    """Parse a count or a `Precision`, so that errors are reported for only one of the two."""
    if isinstance(value, dict):
        return Precision.model_validate(value)
    return build_integer_annotations(1, limits.MAX_REPLICATES)[0].func(value)


def validate_entry(value: Any, handler: Any, info: Any) -> Estimator:
    """Validate an estimator entry, and attach its factor references.

    References are accepted only from `resolve_factor_references`, as a tuple, or from study.json.
    """
    references = value.get(REFERENCES_KEY) if isinstance(value, dict) else None
    if not references or not (isinstance(references, tuple) or info.context == "typed"):
        return Estimator.from_entry(handler(value))
    entry = handler({key: item for key, item in value.items() if key != REFERENCES_KEY})
    references = tuple(FactorReference(tuple(key_path), name) for key_path, name in references)
    return replace(Estimator.from_entry(entry), factor_references=references)


def serialize_entry(estimator: Estimator) -> dict[str, Any]:
    """Return the explicit keys of `estimator`, with its factor references if it has any."""
    references = [[list(key_path), name] for key_path, name in estimator.factor_references]
    return estimator.explicit_keys | ({REFERENCES_KEY: references} if references else {})


class EntrySchema:
    """Annotation for an estimator, which is written as a mapping or as its `use` alone."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        serializer = core_schema.plain_serializer_function_ser_schema(serialize_entry)
        entry = handler.generate_schema(EstimatorEntry)
        return core_schema.with_info_wrap_validator_function(
            validate_entry, entry, serialization=serializer
        )

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return {"anyOf": [build_choice_or_target_annotations(USES)[1].json_schema, handler(schema)]}


def parse_confidence(value: Any) -> float:
    """Parse a confidence level. One below 50% is probably a significance level, so it fails."""
    if (level := parse_proportion(value)) < 0.5:
        raise ValueError(f"{value} is below 50%. Give the intervals' level, such as 95%.")
    return level


def require_mapping(value: Any) -> Any:
    """Reject a `censoring` value that is not a mapping, with an example in the message."""
    if not isinstance(value, dict):
        raise ValueError("expected keys such as `level` beneath it, as in {level: 25%}.")
    return value


class Config(Record):
    """A censorsim study."""

    title: Text | None = Field(default=None, description="The heading of the report.")
    aims: Text | None = Field(default=None, description="The study's aims, for the report.")
    seed: Annotated[int, *build_integer_annotations(0, 2**64 - 1)] = Field(
        default=1, description="The seed of all random numbers."
    )
    replicates: Annotated[Replicates | Precision, WrapValidator(parse_replicates)] = Field(
        default=1000, description="Data sets per scenario, or a precision to run to."
    )
    n: SampleSizes = Field(
        default=[],
        description="Rows per data set. A list is a factor. It is needed unless every scenario "
        "sets it.",
    )
    factors: dict[str, Levels] = Field(
        default={},
        description="Further factors, usable in every expression: lists, or `label: expression` "
        "for each level.",
    )
    scenarios: Annotated[list[ScenarioSpec], OneOrMore()] | None = Field(
        default=None,
        description="Chosen combinations of factors. Each is crossed with whatever it does not "
        "set.",
    )
    _assumed_scale_names: tuple[str, ...] = ()  # Set by `resolve_estimators`.
    latent: dict[str, Expression] = Field(
        default={},
        description="Variables that are drawn first. Any expression may use them, and no "
        "estimator sees them.",
    )
    covariates: dict[str, Covariate] = Field(
        default={},
        description="Expressions, blocks or `resample`, in order: a later one may use an earlier "
        "one.",
    )
    auxiliary: dict[str, Expression] = Field(
        default={},
        description="Variables that are drawn last. Plug-ins get them and `strata` may name them, "
        "but they are never regressors.",
    )
    beta: dict[str, Expression] = Field(
        default={}, description="The true coefficients. Name `intercept` for a model with one."
    )
    t: SmoothTerms | None = Field(
        default=None,
        description="The variable of the smooth part, or `name: expression` for each of several.",
    )
    f: SmoothTerms | None = Field(
        default=None,
        description="The smooth part, or `name: expression` for the curve of each variable in `t`.",
    )
    error: Expression | None = Field(
        default=None, description="The error term. `centred(...)` subtracts its mean."
    )
    hazard: Expression | None = Field(
        default=None,
        description="The baseline hazard, a function of `time`, in place of `error`. A row's "
        "hazard is this × exp(Xβ + f).",
    )
    generate: Target | None = Field(
        default=None,
        description='Your own data function, as "file.py:draw", in place of the expressions.',
    )
    depends: Paths | None = Field(
        default=None,
        description="Files, directories or glob patterns that the data function reads and that "
        "cannot be detected automatically.",
    )
    censoring: Annotated[Censoring, BeforeValidator(require_mapping)] = Field(
        default_factory=Censoring,
        description="How rows are censored. By default, no row is censored.",
    )
    entry: Expression | None = Field(
        default=None,
        description="The time of delayed entry. A row whose event comes first is unseen, and the "
        "censoring's `time` and `end` run from entry.",
    )
    clusters: Clusters | None = Field(
        default=None, description="Clusters of dependent rows. By default, rows are independent."
    )
    log: Flag = Field(
        default=False,
        description="y is log T, and the censoring's `time` and `end` are on the scale of T.",
    )
    fixed_covariates: Flag = Field(
        default=False,
        description="Draw the covariates and t once per scenario instead of for each replicate.",
    )
    test_rows: Annotated[int, *build_integer_annotations(0, limits.MAX_ROWS)] = Field(
        default=0,
        description="Independent test rows per replicate, for the measures of prediction.",
    )
    horizon: Expression | None = Field(
        default=None,
        description="The time, on the scale of T, at which the test rows' predicted survival is "
        "scored.",
    )
    estimators: Annotated[list[Annotated[Estimator, EntrySchema()]], OneOrMore()] = Field(
        description="Presets by name, or keys and values."
    )
    estimands: dict[str, Estimand] = Field(
        default={},
        description="Further terms, each with its true value: an expression, a definition such as "
        "{rmst: 12, contrast: trt} or {survival: 24}, or null for none.",
    )
    confidence: Annotated[float, *build_annotations(parse_confidence, NUMERIC)] = Field(
        default=0.95, description="The level of every interval, as 0.9 or 90%."
    )
    measures: dict[str, Expression] = Field(
        default={},
        description="Your own measures: each is the mean of an expression over the stored fits.",
    )
    reference: Text | None = Field(
        default=None,
        description="The estimator that the others are compared with. The default is the first.",
    )
    published: Text | None = Field(
        default=None, description="A CSV file of printed values to compare the results with."
    )
    tables: Annotated[list[TableConfig], OneOrMore()] | None = Field(
        default=None, description="The tables to print, in place of the default ones."
    )
    figures: Annotated[list[FigureConfig], OneOrMore()] | None = Field(
        default=None, description="The figures that `report` draws, in place of the default ones."
    )
    labels: dict[str, AnyLabel] = Field(
        default={},
        description="Display names for measures, terms, estimators, factors and levels.",
    )

    _generated_kinds: frozenset[ResponseKind] = PrivateAttr(default=frozenset())
    _resampled_table: ResampledTable | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def set_log_default(cls, keys: Any) -> Any:
        """Make `log` true by default in a hazard design."""
        return {"log": True} | keys if isinstance(keys, dict) and keys.get("hazard") else keys

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that were set explicitly, as plain data."""
        return self.model_dump(exclude_unset=True, warnings=False)

    @property
    def response_kinds(self) -> frozenset[ResponseKind]:
        """How the study's response is observed."""
        kinds = set(self.generated_kinds)
        if self.censoring.visits or ResponseKind.INTERVAL_CENSORED in kinds:
            kinds.add(ResponseKind.INTERVAL_CENSORED)
        else:
            is_left = self.censoring.is_left
            kinds.add(ResponseKind.LEFT_CENSORED if is_left else ResponseKind.RIGHT_CENSORED)
        if self.entry:
            kinds.add(ResponseKind.DELAYED_ENTRY)
        if self.clusters:
            kinds.add(ResponseKind.CLUSTERED)
        return frozenset(kinds)

    @property
    def generated_kinds(self) -> frozenset[ResponseKind]:
        """The kinds whose arrays the data function returns. They are known once it has run."""
        return self._generated_kinds

    def attach_generated_kinds(self, kinds: frozenset[ResponseKind]) -> "Config":
        """Return a copy whose `generated_kinds` are `kinds`."""
        config = self.model_copy()
        config._generated_kinds = kinds
        return config

    @property
    def resample(self) -> Resample | None:
        """The entry `covariates.resample`, unless it is absent or an ordinary covariate."""
        entry = self.covariates.get("resample")
        return entry if isinstance(entry, Resample) else None

    @property
    def resampled_table(self) -> ResampledTable | None:
        """The rows of the file of `resample`, once the loader has read them."""
        return self._resampled_table if self.resample else None

    def attach_resampled_table(self, table: ResampledTable) -> "Config":
        """Return a copy whose `resampled_table` is `table`."""
        config = self.model_copy()
        config._resampled_table = table
        return config

    @property
    def resampled_groups(self) -> Mapping[str, list[str]]:
        """The resampled terms, by the term of the formula that expands to them."""
        return self.resampled_table.groups if self.resampled_table else {}

    @property
    def covariate_entries(self) -> list[str]:
        """The keys of `covariates`, with the resampled terms in place of `resample`."""
        names = list(self.covariates)
        if table := self.resampled_table:
            index = names.index("resample")
            names[index : index + 1] = table.terms
        return names

    @property
    def has_entry(self) -> bool:
        """Whether rows have entry times, from the key `entry` or from the data function."""
        return ResponseKind.DELAYED_ENTRY in self.response_kinds

    @property
    def shared_variables(self) -> dict[str, str]:
        """The expressions of `clusters.shared`, by name."""
        return self.clusters.shared if self.clusters else {}

    @property
    def assumed_scale_names(self) -> tuple[str, ...]:
        """The names of the plug-ins for which the study file states no coefficient scale."""
        return self._assumed_scale_names

    @property
    def latent_variables(self) -> dict[str, str]:
        """The expressions of the variables that no estimator sees, in drawing order."""
        return self.shared_variables | self.latent

    @property
    def smooth_variables(self) -> dict[str, str]:
        """The expression of each smooth variable. An unnamed one is called "t"."""
        return {"t": self.t} if isinstance(self.t, str) else self.t or {}

    @property
    def smooth_names(self) -> tuple[str, ...]:
        """The names of the smooth variables. A data function's are known only once it has run."""
        return tuple(self.smooth_variables)

    @property
    def scale(self) -> CoefficientScale:
        """The scale of `beta`."""
        return CoefficientScale.LOG_HAZARD_RATIO if self.hazard else CoefficientScale.LOCATION

    def get_factor_levels(self) -> dict[str, list[Any]]:
        """Return each factor's values. `censoring` is [None] if the design determines the level."""
        levels: list[Any] = self.censoring.level or [self.censoring.default_level]
        names = {"scenario": [spec.name for spec in self.scenarios]} if self.scenarios else {}
        factors = {name: list(values) for name, values in self.factors.items()}
        return {**names, "n": self.n, "censoring": levels, **factors}

    def list_variable_names(self) -> list[str]:
        """Return the names of the blocks and of the variables that the study names."""
        smooth_names = (name for name in self.smooth_names if name != "t")
        return [*self.latent_variables, *self.covariate_entries, *smooth_names, *self.auxiliary]

    def get_display_name(self, name: str) -> str:
        """Return the text that `labels` gives for `name`, or else `name`."""
        return self.labels[name].text if name in self.labels else name

    def get_named_levels(self) -> dict[str, dict[str, str]]:
        """Return the expressions by label of each factor that has named levels."""
        return {name: value for name, value in self.factors.items() if isinstance(value, dict)}

    def get_blocks(self) -> dict[str, CovariateBlock]:
        """Return the covariates that are blocks, by name."""
        return {
            name: value
            for name, value in self.covariates.items()
            if isinstance(value, CovariateBlock)
        }

    def get_expressions(self) -> dict[tuple[str, ...], str]:
        """Return the expressions of the design, by key path."""
        expressions: dict[tuple[str, ...], str | None]
        expressions = {
            ("covariates", name): value
            for name, value in self.covariates.items()
            if isinstance(value, str)
        }
        expressions |= {("latent", name): text for name, text in self.latent.items()}
        expressions |= {("auxiliary", name): text for name, text in self.auxiliary.items()}
        expressions |= {("beta", name): text for name, text in self.beta.items()}
        for key, terms in (("t", self.t), ("f", self.f)):
            if isinstance(terms, dict):
                expressions |= {(key, name): text for name, text in terms.items()}
            else:
                expressions[(key,)] = terms
        expressions[("error",)] = self.error
        expressions[("hazard",)] = self.hazard
        for key in ("time", "end", "accrual", "events", "round_to"):
            expressions["censoring", key] = getattr(self.censoring, key)
        expressions[("entry",)] = self.entry
        expressions[("horizon",)] = self.horizon
        expressions |= {("censoring", "visits", k): text for k, text in self.censoring.visits or ()}
        expressions["clusters", "size"] = self.clusters.size if self.clusters else None
        for name, text in self.shared_variables.items():
            expressions["clusters", "shared", name] = text
        return {key_path: text for key_path, text in expressions.items() if text is not None}

    def get_estimand_definitions(self) -> dict[str, EstimandDefinition]:
        """Return the `rmst` and `survival` estimands, by name."""
        estimands = self.estimands.items()
        return {name: value for name, value in estimands if isinstance(value, EstimandDefinition)}

    def get_estimand_expressions(self) -> dict[tuple[str, ...], str]:
        """Return the stated true values and the times of the estimands, by key path."""
        expressions: dict[tuple[str, ...], str] = {}
        for name, value in self.estimands.items():
            if isinstance(value, EstimandDefinition):
                expressions["estimands", name, value.kind] = value.time
            elif value is not None:
                expressions["estimands", name] = value
        return expressions

    def get_estimator_index(self, name: str) -> int:
        """Return the index in `estimators` of the estimator that `find_estimator` finds."""
        return self.estimators.index(self.find_estimator(name))  # type: ignore[arg-type]

    def find_estimator(self, name: str) -> Estimator | None:
        """Return the estimator called `name`, falling back to a case-insensitive match."""
        matches = [entry for entry in self.estimators if entry.name.lower() == name.lower()]
        return max(matches, key=lambda entry: entry.name == name, default=None)


SECTION_MODELS: dict[str, type[Record]] = {
    "censoring": Censoring,
    "clusters": Clusters,
    "covariates": CovariateBlock,
    "estimands": EstimandDefinition,
    "estimators": EstimatorEntry,
    "figures": FigureConfig,
    "labels": Label,
    "replicates": Precision,
    "tables": TableConfig,
}
