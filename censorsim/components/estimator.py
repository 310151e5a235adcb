"""An estimator: a correction for censoring × a model, or a standalone method."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, WrapValidator, create_model, model_validator

from censorsim import limits
from censorsim.components import field_types as v
from censorsim.components.base import Settings
from censorsim.components.corrections import CORRECTIONS, Correction
from censorsim.components.estimands import (
    SURVIVAL_ESTIMANDS,
    EstimandDefinition,
    SurvivalEstimand,
)
from censorsim.components.inspected_models import INSPECTED_MODELS
from censorsim.components.kinds import CoefficientScale, ResponseKind
from censorsim.components.logrank_settings import GROUP
from censorsim.components.models import (
    ALL_MODELS,
    MODELS,
    STANDALONE,
    Model,
    select_columns,
    select_terms,
)
from censorsim.plugins.code import Code

PRESETS = {
    "sdt": ("koul", "linear"),
    "wls": ("stute", "linear"),
    "ss": ("koul", "spline"),
    "ffnn": ("koul", "network"),
    "bj": ("buckley_james", "linear"),
    "bj_ss": ("buckley_james", "spline"),
    "tobit": ("tobit", "linear"),
    "tobit_net": ("tobit", "regularised_network"),
    "bj_net": ("buckley_james", "regularised_network"),
    "tobit_ss": ("tobit", "spline"),
    "weibull": ("weibull", "linear"),
    "loglogistic": ("loglogistic", "linear"),
}
USES = (*PRESETS, *STANDALONE)
Replicates = Annotated[int, *v.build_integer_annotations(1, limits.MAX_REPLICATES)]
# One name, or a list that may be empty.
Names = Annotated[
    list[v.Text],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]


# The key and value that fit a response as if it did not have that kind.
NAIVE_KEYS = {
    ResponseKind.DELAYED_ENTRY: ("entry", "ignore"),
    ResponseKind.CLUSTERED: ("cluster", "ignore"),
    ResponseKind.INTERVAL_CENSORED: ("impute", "midpoint"),
}


def parse_truth(value: Any, handler: Any) -> Any:
    """Parse `truth` as a mapping or a choice. A pydantic union would report each error twice."""
    if isinstance(value, dict):
        return {term: v.parse_expression_text(text) for term, text in value.items()}
    return v.parse_choice(value, ("stated", "mean", "limit"))


Truth = Annotated[
    Literal["stated", "mean", "limit"] | dict[str, v.Expression], WrapValidator(parse_truth)
]


class CommonKeys(v.Record):
    # The keys that every estimator accepts.
    name: v.Text = Field(default="", description="The name in tables. The default is `use`.")
    use: Annotated[str, *v.build_choice_or_target_annotations(USES)] | None = Field(
        default=None, description='A preset, or your own function as "file.py:fit".'
    )
    correction: Annotated[str, *v.build_choice_annotations(*CORRECTIONS)] | None = Field(
        default=None, description="How censored rows are handled."
    )
    model: Annotated[str, *v.build_choice_or_target_annotations(MODELS)] | None = Field(
        default=None,
        description='What is fitted: a built-in model, or a regressor as "package.module:Class".',
    )
    covariates: Names | None = Field(
        default=None, description="The covariates that it fits. The default is all of them."
    )
    entry: Annotated[str, *v.build_choice_annotations("use", "ignore")] = Field(
        default="use", description="`ignore` fits as if every row were followed from the start."
    )
    cluster: Annotated[str, *v.build_choice_annotations("use", "ignore")] = Field(
        default="use", description="`ignore` fits as if the rows were independent."
    )
    impute: Annotated[str, *v.build_choice_annotations("none", "midpoint")] = Field(
        default="none",
        description="`midpoint` fits as if each event were at its interval's middle.",
    )
    replicates: Replicates | None = Field(
        default=None, description="The number of replicates for this estimator."
    )
    truth: Truth | None = Field(
        default=None,
        description="The true values of the coefficients: `beta` as stated, the coefficients "
        "of the mean, the estimator's large-sample limit, or a value for some terms.",
    )
    limit_rows: Annotated[int, *v.build_integer_annotations(2, limits.MAX_ROWS)] | None = Field(
        default=None, description="The rows of each data set from which `truth: limit` is computed."
    )
    coefficient_scale: (
        Annotated[str, *v.build_choice_annotations("location", "log_hazard_ratio")] | None
    ) = Field(
        default=None,
        description="What a plug-in's coefficients measure. The default is the scale of `beta`.",
    )
    se: Annotated[
        str,
        *v.build_choice_annotations(
            "robust", "formula", "information", "adjusted", "sandwich", "bootstrap", "none"
        ),
    ] = Field(
        default="robust",
        description="How standard errors are computed. For a proportional hazards model the "
        "default is `information`, or `adjusted` for `weibull_ph` and `cox_ss`.",
    )
    resamples: Annotated[int, *v.build_integer_annotations(2, limits.MAX_RESAMPLES)] = Field(
        default=200, description="Bootstrap resamples."
    )
    vary: dict[str, Any] | None = Field(
        default=None,
        description="Lists of values for its keys or options. Each combination is one estimator.",
    )

    @model_validator(mode="before")
    @classmethod
    def expand_short_form(cls, data: Any) -> Any:
        """Expand a bare name to `{use: name}`, and drop an empty `extra_inputs`."""
        data = data if isinstance(data, dict) else {"use": v.parse_text(data)}
        if (use := str(data.get("use") or "").lower()) in CORRECTIONS.keys() - USES:
            raise ValueError(f"{use} is a correction: write {{correction: {use}, model: linear}}.")
        return {key: value for key, value in data.items() if (key, value) != ("extra_inputs", [])}


# An estimator's entry is one flat mapping. `Estimator.from_entry` splits its keys by component.
SETTING_KEYS: dict[str, Any] = {
    key: (field.annotation, field)
    for component in (*CORRECTIONS.values(), *ALL_MODELS.values())
    for key, field in component.settings.model_fields.items()  # type: ignore[attr-defined]
}
EstimatorEntry: Any = create_model("Estimator", __base__=CommonKeys, **SETTING_KEYS)
BINDABLE_KEYS = (*SETTING_KEYS, "resamples")  # Their values may name a factor.


def resolve_model_name(correction: str, name: str, keys: Iterable[str]) -> str:
    """Return the model that `name` selects under `correction`, given the explicit `keys`."""
    model = MODELS[name]
    is_iterative = "iterations" in CORRECTIONS[correction].settings.model_fields
    has_no_settings = model.settings.model_fields.keys().isdisjoint(keys)
    return model.replaced_by if model.replaced_by and is_iterative and has_no_settings else name


REFERENCES_KEY = "factor_references"  # Stored with an estimator's keys. A study cannot write it.


class FactorReference(NamedTuple):
    """A value among an estimator's keys that each scenario takes from a factor."""

    key_path: tuple[str | int, ...]
    factor: str


class FactorPlaceholder:
    """Replaces a factor's value in the methods text, which covers every scenario."""

    def __init__(self, factor: str) -> None:
        self.factor = factor

    def __repr__(self) -> str:
        return f"the factor {self.factor}"

    def __format__(self, format_spec: str) -> str:
        return repr(self)


def replace_nested_value(container: Any, key_path: tuple[str | int, ...], value: Any) -> Any:
    """Return a copy of nested dicts and lists that has `value` at `key_path`."""
    if not key_path:
        return value
    copy = container.copy()
    copy[key_path[0]] = replace_nested_value(container[key_path[0]], key_path[1:], value)
    return copy


@dataclass(frozen=True)
class Estimator:
    """An estimator with its components and settings resolved."""

    name: str
    correction_name: str | None  # None for a standalone method or a plug-in.
    model_name: str
    correction_settings: Any
    model_settings: Any
    se: str
    resamples: int
    replicates: int | None
    truth: str | dict[str, str] | None
    target: str | None  # The user code that it runs, such as "file.py:fit".
    explicit_keys: dict[str, Any]  # The keys that the user set, without defaults.
    code: Code | None = None  # The target, after `Supervisor.inspect`.
    variant: str = ""  # The key in `INSPECTED_MODELS` that describes the loaded code, if any.
    # From the study, for a plug-in and for a spline's band:
    estimands: tuple[str, ...] = ()
    confidence: float = 0.95
    # For a model of `SURVIVAL_ESTIMANDS`: their definitions, and their times in one scenario.
    estimand_definitions: tuple[tuple[str, EstimandDefinition], ...] = ()
    estimand_times: tuple[float, ...] = ()
    is_log: bool = False  # Whether z is a log time: those times, and a plug-in's, are exp(z).
    # `explicit_keys` and the settings hold each referenced factor's first value.
    factor_references: tuple[FactorReference, ...] = ()

    @classmethod
    def from_keys(cls, entry: Any, typed: bool = True) -> "Estimator":
        """Validate a mapping or a name. If `typed` is false, `options` are parsed from text."""
        return cls.from_entry(
            EstimatorEntry.model_validate(entry, context="typed" if typed else None)
        )

    @classmethod
    def from_entry(cls, entry: CommonKeys) -> "Estimator":
        """Resolve the preset, the components and the defaults of a validated `entry`."""
        explicit_keys = entry.model_dump(exclude_unset=True, warnings=False)
        if entry.use and entry.use not in PRESETS:
            correction, model, name, defaults = None, entry.use, entry.use, {}
            kind = model if model in STANDALONE else "plugin"
        else:
            preset = PRESETS.get(entry.use or "", ("", ""))
            correction, model = entry.correction or preset[0], entry.model or preset[1]
            if not (correction and model):
                raise ValueError("give `use`, or both `correction` and `model`.")
            kind = model if model in MODELS else "regressor"
            defaults = CORRECTIONS[correction].defaults
            # A preset's name is kept only where the correction and the model are the preset's.
            matching_presets = [
                use for use, parts in PRESETS.items() if parts == (correction, model)
            ]
            name = (
                matching_presets[0] if matching_presets and entry.use else f"{correction}_{model}"
            )
            if kind in MODELS:
                kind = model = resolve_model_name(correction, kind, explicit_keys)
        effective_keys = defaults | ALL_MODELS[kind].defaults | explicit_keys

        def build_settings(settings: type[Settings]) -> Settings:
            keys = settings.model_fields.keys() & effective_keys.keys()
            return settings.model_construct(**{key: effective_keys[key] for key in keys})

        return cls(
            name=entry.name or name,
            correction_name=correction,
            model_name=kind,
            correction_settings=build_settings(
                CORRECTIONS[correction].settings if correction else Settings
            ),
            model_settings=build_settings(ALL_MODELS[kind].settings),
            se=explicit_keys.get("se", ALL_MODELS[kind].standard_errors[0]),
            resamples=entry.resamples,
            replicates=entry.replicates,
            truth=entry.truth,
            target=None if kind == model else model,
            explicit_keys=explicit_keys,
        )

    def replace_keys(self, **keys: Any) -> "Estimator":
        """Return a copy with new values for `keys`, ignoring those that do not apply."""
        entry = EstimatorEntry.model_construct(**(self.explicit_keys | {"name": self.name} | keys))
        return self.replace_entry(entry)

    def replace_entry(self, entry: CommonKeys) -> "Estimator":
        """Build the estimator for `entry`, keeping the fields that come from the study."""
        fields = ["code", "estimands", "confidence", "factor_references"]
        fields += ["estimand_definitions", "estimand_times", "is_log"]
        kept = {name: getattr(self, name) for name in fields}
        return replace(Estimator.from_entry(entry), **kept).bind_variant(self.variant)

    def bind_variant(self, variant: str) -> "Estimator":
        """Return a copy for loaded code of this `variant`. Its only SEs are the bootstrap's."""
        if not variant:
            return self
        se = self.se if self.se == "bootstrap" else "none"
        return replace(self, variant=variant, se=se, estimands=())

    def substitute_factors(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the explicit keys, with `values[factor]` at each factor reference."""
        keys = self.explicit_keys | {"name": self.name}
        for key_path, factor in self.factor_references:
            keys = replace_nested_value(keys, key_path, values[factor])
        return keys

    def bind_factors(self, factors: Mapping[str, Any]) -> "Estimator":
        """Return the estimator that is fitted in the scenario with these factor values."""
        if not self.factor_references:
            return self
        entry = EstimatorEntry.model_validate(self.substitute_factors(factors), context="typed")
        return self.replace_entry(entry)

    def bind_placeholders(self, build: Callable[[str], Any] = FactorPlaceholder) -> "Estimator":
        """Return a copy with `build(factor)` at each factor reference. It cannot be fitted."""
        if not self.factor_references:
            return self
        placeholders = {name: build(name) for _, name in self.factor_references}
        return self.replace_keys(**self.substitute_factors(placeholders))

    def bind_study(
        self, estimands: Mapping[str, Any], confidence: float, is_log: bool = False
    ) -> "Estimator":
        """Return a copy with those of the study's `estimands`, `confidence` and `log` it uses."""
        if SURVIVAL_ESTIMANDS in self.model.terms:
            defined = {k: e for k, e in estimands.items() if isinstance(e, EstimandDefinition)}
            return replace(
                self,
                estimands=tuple(defined),
                estimand_definitions=tuple(defined.items()),
                confidence=confidence,
                is_log=is_log,
            )
        names = tuple(estimands) if "estimands" in self.model.terms else ()
        uses_level = "estimands" in self.model.terms or self.model.smooths
        if not uses_level:
            return self
        is_log = is_log and "estimands" in self.model.terms  # A plug-in then gets `data.time`.
        return replace(self, estimands=names, confidence=confidence, is_log=is_log)

    def bind_estimand_times(self, times: Mapping[str, float]) -> "Estimator":
        """Return a copy with one scenario's `times`, by estimand, if the model uses them."""
        if not self.estimand_definitions:
            return self
        return replace(self, estimand_times=tuple(times[name] for name in self.estimands))

    @property
    def survival_estimands(self) -> tuple[SurvivalEstimand, ...]:
        """The `rmst` and `survival` estimands in term order, after `bind_estimand_times`."""
        pairs = zip(self.estimand_definitions, self.estimand_times, strict=True)
        return tuple(definition.bind_time(name, time) for (name, definition), time in pairs)

    @property
    def correction(self) -> Correction | None:
        return CORRECTIONS[self.correction_name] if self.correction_name else None

    @property
    def model(self) -> Model:
        return INSPECTED_MODELS[self.variant] if self.variant else ALL_MODELS[self.model_name]

    @property
    def scale(self) -> CoefficientScale:
        """The scale of its coefficients."""
        if not self.variant and (stated := self.explicit_keys.get("coefficient_scale")):
            return CoefficientScale[stated.upper()]
        return (self.correction or self.model).scale

    @property
    def ignored_kinds(self) -> frozenset[ResponseKind]:
        """The kinds of response for which its keys request the naive fit."""
        keys = self.explicit_keys
        return frozenset(k for k, (key, value) in NAIVE_KEYS.items() if keys.get(key) == value)

    @property
    def adapted_kinds(self) -> frozenset[ResponseKind]:
        """The kinds of response that it fits through `estimators/adapters.py`."""
        return self.model.adapted_kinds | (self.correction or self.model).adapted_kinds

    def select_response_kinds(self, kinds: frozenset[ResponseKind]) -> frozenset[ResponseKind]:
        """Return the kinds that it must allow for in a response of `kinds`."""
        if ResponseKind.INTERVAL_CENSORED in kinds & self.ignored_kinds:
            kinds |= {ResponseKind.RIGHT_CENSORED}
        return kinds - self.ignored_kinds

    def describe_unsupported_response(self, kinds: frozenset[ResponseKind]) -> str:
        """Return an error message if it cannot fit a response of `kinds`, and otherwise ""."""
        components = [component for component in (self.correction, self.model) if component]
        # A reflection would turn skewed errors into another distribution.
        is_skewed = self.correction is not None and not self.correction.estimates_mean
        excluded = self.adapted_kinds & {ResponseKind.LEFT_CENSORED} if is_skewed else frozenset()
        for kind in sorted(self.select_response_kinds(kinds)):
            if kind in excluded or any(kind not in part.response_kinds for part in components):
                message = f"{self.name} does not support {kind}."
                if kind in NAIVE_KEYS:
                    message += f" For the naive fit, give it `{': '.join(NAIVE_KEYS[kind])}`."
                return message
        return ""

    def describe_smoothing_mismatch(self, smooth_names: Sequence[str]) -> str:
        """Return an error message unless a list under `smoothing` has a value for each term."""
        values = self.settings.get("smoothing")
        if not isinstance(values, list) or len(values) == len(smooth_names):
            return ""
        names = ", ".join(smooth_names)
        return f"{self.name} lists {len(values)} values, but needs one for each of: {names}."

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings of the correction and the model, including defaults."""
        return dict(self.correction_settings) | dict(self.model_settings)

    @property
    def covariates(self) -> list[str] | None:
        """The covariates that it may fit, or None for all."""
        return self.explicit_keys.get("covariates")

    @property
    def strata(self) -> list[str]:
        """The variables that define its strata, which are never regressors."""
        return self.settings.get("strata") or []

    def select_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """Return those of a design's `columns` that it is given as regressors."""
        return select_columns(columns, self.covariates, self.strata)

    @property
    def uses_true_response(self) -> bool:
        """Whether it uses the true y, the design, or inputs that reveal the response."""
        by_correction = self.correction is not None and self.correction.uses_true_response
        return by_correction or self.model_settings.uses_true_response or self.model.needs_design

    @property
    def is_slow(self) -> bool:
        """Whether it fits one data set at a time, and so gains nothing from batching."""
        return self.model.slow or self.se == "bootstrap"

    @property
    def estimates_mean(self) -> bool:
        """Whether its true coefficients are those of E[y | x, t], apart from any in `truth`."""
        by_default = self.correction.estimates_mean if self.correction else not self.target
        return self.truth == "mean" or (self.truth != "stated" and by_default)

    def get_cache_key_fields(self) -> dict[str, Any]:
        """Return the values that must be unchanged for stored fits to be reused."""
        # The scenario's key covers the factors' values, so this one has only their names.
        unbound, references = self.bind_placeholders(str), sorted(self.factor_references, key=str)
        definitions = [(name, e.kind, e.time, e.contrast) for name, e in self.estimand_definitions]
        return unbound.settings | {
            **({"estimands": (definitions, self.confidence, self.is_log)} if definitions else {}),
            **({REFERENCES_KEY: references} if references else {}),
            **({} if self.covariates is None else {"covariates": sorted(self.covariates)}),
            **dict(NAIVE_KEYS[kind] for kind in sorted(self.ignored_kinds)),
            "correction": self.correction and (self.correction_name, self.correction.revision),
            "model": (self.variant or self.model_name, self.model.revision),
            "se": (self.se, unbound.resamples) if self.se == "bootstrap" else self.se,
            **({"confidence": self.confidence} if self.model.smooths else {}),
            "code": self.code and (self.code.fingerprint, self.estimands, self.confidence),
        }

    def estimate_cost(self, n: int, columns: int) -> float:
        """Return the seconds for one data set of `n` rows, within a factor of about three."""
        fit_count = self.correction.cost if self.correction else 1
        seconds = self.model.cost(self.model_settings, n, columns, fit_count)
        is_resampled = self.se == "bootstrap" and not self.target
        return seconds * (1 + self.resamples) if is_resampled else seconds

    def list_terms(self, columns: tuple[str, ...], smooth_names: Sequence[str]) -> tuple[str, ...]:
        """Return the names of the terms that it estimates in a design with `columns`."""
        columns, group = self.select_columns(columns), self.settings.get("group")
        return select_terms(self.model.terms, columns, smooth_names, self.estimands, group)

    def count_unknowns(self, columns: tuple[str, ...], smooth_names: Sequence[str]) -> int:
        """Count the coefficients that the data must identify. A smooth term counts as a line."""
        if not self.model.needs_rows:
            return 0
        line_count = 1 + max(len(smooth_names), 1) if self.model.smooths else 0
        return len(self.list_terms(columns, smooth_names)) + line_count

    @property
    def applicable_keys(self) -> set[str]:
        """The keys that are valid for this estimator."""
        if self.model.needs_design:
            return {"name", "use", "replicates"}
        common = set(CommonKeys.model_fields)
        return {*self.settings, *(common if self.correction else common - {"correction", "model"})}

    def validate_keys(self) -> Iterator[tuple[str, str]]:
        """Yield (key, message) for each key that does not apply, or conflicts with another."""
        label = f"{self.correction_name} × {self.model_name}"
        if not self.correction:
            label = "a plug-in" if self.target else self.model_name
        if "vary" in self.explicit_keys:  # In a study, the loader has already expanded it.
            yield "vary", "is for studies only. List each estimator."
        for key in sorted(self.explicit_keys.keys() - self.applicable_keys):
            yield key, f"does not apply to {label}."
        if "resamples" in self.explicit_keys and self.se != "bootstrap":
            yield "resamples", "needs `se: bootstrap`."
        supported_se = (self.correction or self.model).standard_errors if self.model.terms else ()
        if self.se == "formula" and "formula" not in supported_se:
            yield "se", f"the papers give no formula for {label}."
        if self.se == "adjusted" and "adjusted" not in supported_se:
            yield "se", f"`adjusted` applies to weibull_ph and cox_ss, not to {label}."
        if self.se == "sandwich" and "sandwich" not in supported_se:
            yield "se", f"{label} has no uncorrected `sandwich`. Use `robust`."
        if self.se == "information" and "information" not in supported_se:
            likelihoods = [
                name
                for name, component in (CORRECTIONS | STANDALONE).items()
                if "information" in component.standard_errors
            ]
            requirement = f"a likelihood ({', '.join(likelihoods)}) and a model with coefficients"
            yield "se", f"`information` needs {requirement}, which {label} is not."
        if self.se != "none" and GROUP in self.model.terms:
            yield "se", f"{label} gives only a p-value, so it has no standard errors."
        if self.truth and GROUP in self.model.terms:
            yield "truth", f"{label} gives only a p-value, so it has no true value."
        if self.se == "bootstrap" and not (self.model.terms or self.target):  # See `attach_code`.
            yield "se", f"a {self.model_name} has no coefficients to give standard errors for."
        yield from self.correction_settings.validate_values()
        yield from self.model_settings.validate_values()
