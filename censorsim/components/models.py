"""The models that a correction fits, the standalone estimators, and their settings."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import Field

from censorsim import limits
from censorsim.components import field_types as v
from censorsim.components.base import Component, Settings, resolve
from censorsim.components.corrections import CurveSettings, ResidualCurveSettings
from censorsim.components.estimands import SURVIVAL_ESTIMANDS
from censorsim.components.hazard_models import CoxSettings, estimate_hazard_cost
from censorsim.components.kinds import ADAPTED_FIELDS, ALL_KINDS, CoefficientScale, ResponseKind
from censorsim.components.logrank_settings import GROUP, LogrankSettings
from censorsim.errors import format_list

SMOOTHING_RULES = {
    "auto": "",  # It depends on the model.
    "gcv": "GCV",
    "reml": "REML",
    "aicc": "the corrected AIC",
    "bic": "BIC",
    "cp": "Mallows' Cp",
}
SMOOTHING_SCHEMA = {
    "anyOf": [{"enum": list(SMOOTHING_RULES)}, v.NUMERIC, {"type": "array", "items": v.NUMERIC}]
}
MAX_DEFAULT_KNOTS = 40
RISK_SET_KINDS = frozenset(ResponseKind) - {
    ResponseKind.LEFT_CENSORED,
    ResponseKind.INTERVAL_CENSORED,
}
Units = Annotated[int, *v.build_integer_annotations(1, limits.MAX_UNITS)]
ExtraInput = Annotated[str, *v.build_choice_annotations("event", "synthetic")]


def parse_smoothing(value: Any) -> str | float | list[float]:
    """Return the name of a smoothing rule, a positive number, or a list of several."""
    if isinstance(value, list | tuple) and value:
        numbers = [v.parse_positive(item) for item in value]
        return numbers if len(numbers) > 1 else numbers[0]
    return (
        v.parse_choice(value, SMOOTHING_RULES)
        if v.parse_text(value)[0].isalpha()
        else v.parse_positive(value)
    )


def choose_knot_count(row_count: int) -> int:
    """Return the default number of knots of a smooth term, which grows as n^(1/5)."""
    return min(round(8 * row_count**0.2), MAX_DEFAULT_KNOTS)


class SplineSettings(Settings):
    """Settings of the smoothing spline."""

    label: ClassVar[str] = "λ"
    auto_description: ClassVar[str] = "GCV, guarded against interpolation"

    smoothing: Annotated[
        str | float | list[float], *v.build_annotations(parse_smoothing, SMOOTHING_SCHEMA)
    ] = Field(
        default="auto",
        description="A rule, a number, or a number for each smooth term. It is λ for t scaled to "
        "[0, 1], or a bandwidth in the units of t. For `spline` under `koul` the default is gcv.",
    )

    def describe_values(self) -> Iterator[str]:
        rule = self.smoothing
        if isinstance(rule, str):
            yield f"{self.label} by {SMOOTHING_RULES[rule] or self.auto_description}"
        else:
            values = rule if isinstance(rule, list) else [rule]
            yield f"{self.label} = {format_list([f'{value:g}' for value in values])}"


class PSplineSettings(SplineSettings):
    """Settings of the penalised B-splines."""

    auto_description: ClassVar[str] = "REML"

    knots: Annotated[int, *v.build_integer_annotations(2, limits.MAX_KNOTS)] | None = Field(
        default=None,
        description="The equally spaced knots of each smooth term, counting both ends. The default "
        "grows with n, from 17 at n = 50 to 40.",
    )

    def describe_values(self) -> Iterator[str]:
        if self.knots:
            yield f"{self.knots} knots"
        yield from super().describe_values()


class BandwidthSettings(SplineSettings):
    """Settings of the kernel smoothers."""

    label: ClassVar[str] = "bandwidth"


class SmoothCoxSettings(CoxSettings, SplineSettings):
    """Settings of Cox's model with smooth terms."""

    auto_description: ClassVar[str] = "REML"

    def describe_values(self) -> Iterator[str]:
        yield from CoxSettings.describe_values(self)
        yield from SplineSettings.describe_values(self)


class NetworkSettings(CurveSettings):
    """Settings of the network. The inherited ones apply to the extra input `synthetic`."""

    units: Units = Field(
        default=20, description="The search tries 1 to this many units in each of two layers."
    )
    hidden: Annotated[list[Units], v.OneOrMore()] | None = Field(
        default=None,
        description="One architecture instead of the search: the units in up to three layers.",
    )
    epochs: Annotated[int, *v.build_integer_annotations(1, 1_000_000)] = Field(
        default=1000, description="The maximum number of epochs for one network."
    )
    holdout: v.Proportion = Field(
        default=0.15, description="The proportion of rows excluded from training."
    )
    early_stopping: v.Flag = Field(
        default=True, description="Stop after 6 epochs without a gain on the held-out rows."
    )
    select: Annotated[str, *v.build_choice_annotations("holdout", "all_rows")] = Field(
        default="holdout", description="The rows whose error picks the architecture."
    )
    extra_inputs: Annotated[list[ExtraInput], v.OneOrMore()] | None = Field(
        default=None,
        description="Inputs that reveal the response, as in the 2022 paper. Such a network cannot"
        " predict.",
    )

    @property
    def uses_true_response(self) -> bool:
        return bool(self.extra_inputs)

    def validate_values(self) -> Iterator[tuple[str, str]]:
        if self.hidden and len(self.hidden) > 3:
            yield "hidden", "the limit is 3 layers."
        chooses_by_holdout = self.select == "holdout" and not self.hidden
        if self.holdout == 0 and (self.early_stopping or chooses_by_holdout):
            yield "holdout", "0 needs `early_stopping: false` and `select: all_rows`."

    def describe_values(self) -> Iterator[str]:
        if self.hidden:
            yield f"layers of {format_list([*map(str, self.hidden)])} units"
        else:
            yield f"the best of {self.units**2} two-layer architectures"
        if self.extra_inputs:
            yield f"{format_list(self.extra_inputs)} as further inputs"

    def describe_caveats(self, name: str) -> Iterator[str]:
        if "synthetic" in (self.extra_inputs or ()):
            inputs = "the synthetic response, and so its answer, among its inputs"
            yield f"{name} has {inputs}. It cannot predict a new row."
        elif self.extra_inputs:
            yield f"{name} has the event indicator among its inputs, and cannot predict."
        if self.select == "all_rows" and not self.hidden:
            yield f"{name}'s architecture is chosen on all rows, training rows included."


class RankSettings(ResidualCurveSettings):
    """Settings of the rank estimators."""

    def describe_values(self) -> Iterator[str]:
        if self.rounding == "spread":
            yield "any heavily tied event times spread over their rounding intervals"
        yield from super().describe_values()


class CodeSettings(Settings):
    """Settings of a plug-in or a regressor."""

    options: v.Options = Field(
        default={}, description="Keyword arguments for your function or regressor."
    )
    timeout: v.Positive | None = Field(
        default=None,
        description="Seconds that your function or regressor may take on one data set.",
    )
    depends: v.Paths | None = Field(
        default=None,
        description="Files, directories or patterns that the code uses but censorsim cannot "
        "detect, such as those that compiled code reads.",
    )

    def describe_values(self) -> Iterator[str]:
        yield from (f"{key} = {value}" for key, value in self.options.items())


def estimate_linear_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds for `fit_count` least-squares fits."""
    return fit_count * (1e-6 + n * (2e-8 + 2e-9 * columns + 2e-10 * columns**2))


def estimate_rank_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds for `fit_count` fits of Gehan's estimator."""
    step_count = 10 + 5 * columns
    return fit_count * step_count * (n * (1.5e-8 + 5e-10 * columns) + 5e-10 * columns**3)


def estimate_network_cost(settings: NetworkSettings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds for the architecture search, and one refit if the correction iterates."""
    shape = settings.hidden or [settings.units * 3 // 5 + 1] * 2
    weight_count = sum((a + 1) * b for a, b in zip([columns + 1, *shape], [*shape, 1], strict=True))
    epoch_seconds = 5e-6 + 1.5e-11 * n * min(n, weight_count) ** 2
    epochs = min(settings.epochs, 15 if settings.early_stopping else 600)
    architecture_count = 1 if settings.hidden else settings.units**2
    return epochs * epoch_seconds * architecture_count + (fit_count > 1) * estimate_training_cost(
        n, weight_count
    )


def estimate_training_cost(n: int, weight_count: int) -> float:
    """Return the seconds to train one network with weight decay, which takes about 100 steps."""
    return 100 * (4e-5 + n * (6e-8 + 3e-11 * weight_count * min(n, weight_count)))


def estimate_regularised_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds to train the ensemble of regularised networks."""
    return 8 * estimate_training_cost(n, 7 * columns + 30)


def select_columns(
    columns: Sequence[str], covariates: Collection[str] | None, excluded: Collection[str]
) -> tuple[str, ...]:
    """Return the intercept and `covariates` (None for all) among `columns`, less `excluded`."""
    if covariates is None and not excluded:
        return tuple(columns)
    selected = {"intercept", *(columns if covariates is None else covariates)}.difference(excluded)
    return tuple(name for name in columns if name in selected)


def select_terms(
    kinds: Collection[str],
    columns: Sequence[str],
    smooth_names: Sequence[str],
    estimands: Sequence[str],
    group: str | None,
) -> tuple[str, ...]:
    """Return the names of the terms of `kinds` (see `Model.terms`) in a design with `columns`."""
    if GROUP in kinds:
        return (group,) if group else tuple(name for name in columns if name != "intercept")[:1]
    terms = [c for c in columns if ("intercept" if c == "intercept" else "covariates") in kinds]
    terms += smooth_names if "t" in kinds else ()
    has_estimands = "estimands" in kinds or SURVIVAL_ESTIMANDS in kinds
    return (*terms, *estimands) if has_estimands else tuple(terms)


def is_regression(kinds: Collection[str]) -> bool:
    """Return whether a model whose terms are of `kinds` fits the response to covariates."""
    return GROUP not in kinds and SURVIVAL_ESTIMANDS not in kinds


def estimate_risk_table_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds to sort `n` rows and tabulate their risk sets, `fit_count` times."""
    return fit_count * (5e-7 + 1.5e-8 * n)


@dataclass(frozen=True, kw_only=True)
class Model(Component):
    """A regression model. `function(estimator, sample, weights, context)` returns a `Fitter`."""

    settings: type[Settings] = Settings
    defaults: dict[str, Any] = field(default_factory=dict)  # They override the correction's.
    # Seconds, within a factor of about three, from (settings, n, columns, number of fits).
    cost: Callable[[Any, int, int, int], float] = estimate_linear_cost
    # Its kinds of term: "intercept", "covariates", "t", "estimands", SURVIVAL_ESTIMANDS or GROUP.
    terms: tuple[str, ...] = ()
    smoother: str | None = None  # Its `Smoother` class, as "module:name" within censorsim.
    slow: bool = False  # It fits one data set at a time, and gains nothing from a batch.
    has_ols_se: bool = False
    # The analytic values of `se` without a correction. The first is the default.
    standard_errors: tuple[str, ...] = ("robust",)
    needs_log_time: bool = False  # It is a model of the time, and needs z = log time.
    needs_rows: bool = True  # It needs more rows than it has coefficients.
    # It fits nothing. Its function takes (design, test rows, times), and returns a Prediction.
    needs_design: bool = False
    # A correction that iterates calls this in place of refitting the model. It takes (estimator,
    # sample, context, the error distribution or None for Buckley–James), and returns a Fit.
    censored_function: str | None = None
    # The model that replaces it under an iterative correction, if none of its keys is set.
    replaced_by: str | None = None

    @property
    def smooths(self) -> bool:
        """Whether it has smooth terms, which absorb the intercept."""
        return self.smoother is not None or "smoothing" in self.settings.model_fields

    @property
    def has_bandwidth(self) -> bool:
        """Whether its smoothing parameter is a bandwidth, as opposed to a penalty's λ."""
        return self.settings is BandwidthSettings

    @property
    def smoothing_label(self) -> str:
        """The name of its smoothing parameter."""
        return (BandwidthSettings if self.has_bandwidth else SplineSettings).label

    @property
    def is_regression(self) -> bool:
        """Whether it fits the response to covariates, as opposed to comparing survival curves."""
        return is_regression(self.terms)

    def load_smoother(self) -> Any:
        """Import and return the `smoother` class."""
        return resolve(f"censorsim.{self.smoother}")

    def load_censored_function(self) -> Any:
        """Import and return `censored_function`."""
        return resolve(f"censorsim.{self.censored_function}")


def build_hazard_model(function: str, description: str, **fields: Any) -> Model:
    """Return a proportional hazards model, whose coefficients are log hazard ratios."""
    fields.setdefault("standard_errors", ("information", "robust", "sandwich"))
    fields.setdefault("response_kinds", ALL_KINDS)
    fields.setdefault("cost", estimate_hazard_cost)
    fields.setdefault("terms", ("covariates", "t"))
    return Model(
        function,
        description,
        revision=2,
        needs_event_per_group=True,
        scale=CoefficientScale.LOG_HAZARD_RATIO,
        **fields,
    )


def build_smooth_model(function: str, description: str, **fields: Any) -> Model:
    """Return a model with smooth terms. `function` is relative to `estimators.smoothers`."""
    fields.setdefault("defaults", {"smoothing": "auto"})
    return Model(
        f"estimators.smoothers.{function}",
        description,
        terms=("covariates",),
        adapted_kinds=frozenset({ResponseKind.WEIGHTED}),  # λ is selected for the expanded rows.
        response_kinds=ALL_KINDS,  # The correction's kinds decide.
        **fields,
    )


def estimate_pspline_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds for `fit_count` fits of penalised B-splines."""
    return 2e-4 + fit_count * (5e-5 + n * (1e-7 + 1e-8 * columns))


def estimate_kernel_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds for `fit_count` fits of a kernel smoother."""
    return (3 + fit_count) * (1e-3 + 4e-6 * n)


MODELS = {
    "linear": Model(
        "estimators.linear:prepare_linear",
        "a linear model",
        revision=3,
        terms=("intercept", "covariates", "t"),
        has_ols_se=True,
        response_kinds=ALL_KINDS,  # The correction's kinds decide.
    ),
    "spline": build_smooth_model(
        "spline:prepare_spline",
        "a partially linear cubic smoothing spline",
        revision=7,
        settings=SplineSettings,
        defaults={},  # Under `koul`, it has the 2022 paper's rule.
        cost=lambda settings, n, columns, fit_count: (
            8 * estimate_linear_cost(settings, n, columns + 3, fit_count)
        ),
        smoother="estimators.smoothers.spline:create_spline_smoother",
    ),
    "pspline": build_smooth_model(
        "penalised:prepare_penalised",
        "a partially linear model of cubic B-splines with a second-difference penalty",
        settings=PSplineSettings,
        cost=estimate_pspline_cost,
        smoother="estimators.smoothers.penalised:PenalisedSmoother",
    ),
    "kernel": build_smooth_model(
        "local_polynomial:prepare_kernel",
        "a Nadaraya–Watson smoother with a Gaussian kernel and Speckman's slopes",
        settings=BandwidthSettings,
        cost=estimate_kernel_cost,
        smoother="estimators.smoothers.local_polynomial:create_kernel_smoother",
    ),
    "local_linear": build_smooth_model(
        "local_polynomial:prepare_local_linear",
        "a local linear smoother with a Gaussian kernel and Speckman's slopes",
        settings=BandwidthSettings,
        cost=estimate_kernel_cost,
        smoother="estimators.smoothers.local_polynomial:create_local_linear_smoother",
    ),
    "network": Model(
        "estimators.networks.search:prepare_network",
        "a tanh network trained by Levenberg–Marquardt",
        settings=NetworkSettings,
        cost=estimate_network_cost,
        revision=2,
        slow=True,
        censored_function="estimators.networks.regularised:fit_censored_from_search",
        replaced_by="regularised_network",
        **ADAPTED_FIELDS,
    ),
    "regularised_network": Model(
        "estimators.networks.regularised:prepare_regularised_network",
        "an average of tanh networks with weight decay set by MacKay's evidence rule",
        cost=estimate_regularised_cost,
        slow=True,
        censored_function="estimators.networks.regularised:fit_censored",
        **ADAPTED_FIELDS,
    ),
}
# Estimators that `use` names, and that are not a correction × a model. The function of each takes
# (estimator, sample, context), and returns a Fit.
STANDALONE = {
    "gehan": Model(
        "estimators.rank:fit_gehan",
        "Gehan's rank estimator",
        revision=4,
        settings=RankSettings,
        cost=estimate_rank_cost,
        needs_event_per_group=True,
        terms=("intercept", "covariates", "t"),
        **ADAPTED_FIELDS,
    ),
    "logrank": Model(
        "estimators.rank:fit_logrank",
        "the log-rank estimator",
        revision=4,
        settings=RankSettings,
        cost=lambda settings, n, columns, fit_count: estimate_rank_cost(
            settings, n, columns, 4 * fit_count
        ),
        needs_event_per_group=True,
        terms=("intercept", "covariates", "t"),
        **ADAPTED_FIELDS,
    ),
    "cox": build_hazard_model(
        "estimators.cox:fit_cox",
        "Cox's proportional hazards model",
        settings=CoxSettings,
        response_kinds=RISK_SET_KINDS,
    ),
    "cox_ss": build_hazard_model(
        "estimators.smooth_cox:fit_smooth_cox",
        "Cox's proportional hazards model with penalised cubic splines",
        settings=SmoothCoxSettings,
        standard_errors=("adjusted", "information", "robust", "sandwich"),
        cost=lambda settings, n, columns, fit_count: fit_count * (1e-3 + 1e-5 * n),
        terms=("covariates",),
        response_kinds=RISK_SET_KINDS,
    ),
    "weibull_ph": build_hazard_model(
        "estimators.parametric_hazards:fit_weibull_ph",
        "the Weibull proportional hazards model",
        standard_errors=("adjusted", "information", "robust", "sandwich"),
        needs_log_time=True,
    ),
    "exponential_ph": build_hazard_model(
        "estimators.parametric_hazards:fit_exponential_ph",
        "the exponential proportional hazards model",
        needs_log_time=True,
    ),
    "logrank_test": Model(
        "estimators.logrank_test:fit_logrank_test",
        "the log-rank test",
        revision=2,
        settings=LogrankSettings,
        cost=estimate_risk_table_cost,
        terms=(GROUP,),
        response_kinds=RISK_SET_KINDS,
        standard_errors=("none",),
        needs_rows=False,
    ),
    "kaplan_meier": Model(
        "estimators.survival_estimands:fit_kaplan_meier",
        "the Kaplan–Meier curve",
        cost=estimate_risk_table_cost,
        terms=(SURVIVAL_ESTIMANDS,),
        response_kinds=RISK_SET_KINDS,
        standard_errors=("robust", "sandwich"),
        needs_rows=False,
    ),
    "true_model": Model(
        "simulation.true_prediction:compute_true_prediction",
        "the design's own distribution of the response given the covariates",
        cost=lambda *_: 1e-3,
        response_kinds=ALL_KINDS,
        standard_errors=("none",),
        needs_rows=False,
        needs_design=True,
    ),
}
# User code is selected by its target. Its cost is taken as one second until it has been timed.
USER_CODE_MODELS = {
    "regressor": Model(
        "estimators.user_code:prepare_regressor",
        "the regressor",
        settings=CodeSettings,
        defaults={"iterations": 20},
        cost=lambda *_: 1.0,
        slow=True,
        **ADAPTED_FIELDS,
    ),
    "plugin": Model(
        "estimators.user_code:fit_plugin",
        "the function",
        revision=4,
        settings=CodeSettings,
        cost=lambda *_: 1.0,
        terms=("intercept", "covariates", "estimands"),
        needs_rows=False,
        slow=True,
        response_kinds=ALL_KINDS,
    ),
}
ALL_MODELS = MODELS | STANDALONE | USER_CODE_MODELS
