"""The corrections for censoring, and their settings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from censorsim.components import field_types as v
from censorsim.components.base import Component, Settings
from censorsim.components.kinds import ADAPTABLE_KINDS, ADAPTED_FIELDS, ALL_KINDS, ResponseKind


class CurveSettings(Settings):
    """Settings of the Kaplan–Meier curve of the censoring time."""

    order: Annotated[str, *v.build_choice_annotations("time", "rows")] = Field(
        default="time",
        description="`rows` runs the Kaplan–Meier product over the rows as drawn: the printed "
        "tables' variant.",
    )
    largest: Annotated[str, *v.build_choice_annotations("event", "censored")] = Field(
        default="event", description="What censored rows at the largest time count as."
    )

    def describe_values(self) -> Iterator[str]:
        if self.order == "rows":
            yield "Kaplan–Meier weights in the order of the rows"


class IterationSettings(Settings):
    """Settings of an iterative correction."""

    iterations: Annotated[int, *v.build_integer_annotations(1, 100_000)] = Field(
        default=1000,
        description="The maximum number of iterations. For a regressor the default is 20.",
    )


class NeighbourSettings(Settings):
    """Settings of the nearest-neighbour imputation."""

    neighbours: Annotated[int, *v.build_integer_annotations(1, 1000)] = Field(
        default=5, description="The number of nearest events that `knn` averages."
    )

    def describe_values(self) -> Iterator[str]:
        yield f"k = {self.neighbours}"


class ResidualCurveSettings(Settings):
    """Settings of the Kaplan–Meier curve of the residuals."""

    tail: Annotated[str, *v.build_choice_annotations("event", "fitted")] = Field(
        default="event",
        description="Where the residuals' Kaplan–Meier curve stops far above zero, `event` puts "
        "the rest at the largest residual, and `fitted` (the default in `fit`) extrapolates it.",
    )
    rounding: Annotated[str, *v.build_choice_annotations("spread", "ignore")] = Field(
        default="spread",
        description="`spread` takes many tied event times to be spread over their rounding "
        "intervals. `ignore` gives the textbook estimate.",
    )

    def describe_values(self) -> Iterator[str]:
        if self.tail == "fitted":
            yield "any long tail of the residuals' Kaplan–Meier curve extrapolated"


class BuckleyJamesSettings(IterationSettings, ResidualCurveSettings):
    """Settings of the Buckley–James correction."""

    def describe_values(self) -> Iterator[str]:
        if self.rounding == "spread":
            yield "any row censored among heavily tied events moved above their rounding interval"
        yield from super().describe_values()


@dataclass(frozen=True, kw_only=True)
class Correction(Component):
    """A correction for censoring. `function(estimator, sample, context)` returns a `Fit`."""

    # The default lets a baseline accept the same keys as the estimators that it is compared with.
    settings: type[Settings] = CurveSettings
    defaults: dict[str, Any] = field(default_factory=dict)  # Defaults for the model's settings.
    cost: int = 1  # The typical number of fits of the model.
    standard_errors: tuple[str, ...] = ("robust", "formula")
    needs_events: bool = True
    needs_event_per_term: bool = True
    estimates_mean: bool = True  # Its coefficients are those of E[y | x, t].
    uses_weights: bool = False  # It gives a regressor weights other than 0 and 1.
    fits_events_only: bool = False  # Some step fits only the events, so they need full rank.
    uses_censoring_curve: bool = False  # The Kaplan–Meier curve of the censoring time.
    uses_true_response: bool = False
    error_distribution: str = ""  # Empty if it assumes none.
    caveat: str = ""  # Shown with the results for real data.


def build_likelihood_correction(
    name: str, distribution: str, common_name: str, **fields: Any
) -> Correction:
    """Return the maximum-likelihood correction `name` for errors from `distribution`."""
    return Correction(
        f"estimators.likelihood:{name}",
        f"maximum likelihood with {distribution} errors ({common_name})",
        error_distribution=distribution,
        settings=IterationSettings,
        revision=3,
        cost=8,
        standard_errors=("robust", "information", "sandwich"),
        response_kinds=ALL_KINDS,
        needs_event_per_term=False,
        needs_event_per_group=True,
        **fields,
    )


CORRECTIONS = {
    "koul": Correction(
        "estimators.corrections:fit_koul",
        "Koul's synthetic response",
        revision=2,
        defaults={"smoothing": "gcv"},  # The 2022 paper's rule.
        uses_censoring_curve=True,
        caveat="Koul's synthetic response changes with the origin of the response, and so with "
        "the unit of a log time. Its coefficients can even change sign.",
        **ADAPTED_FIELDS,
    ),
    "stute": Correction(
        "estimators.corrections:fit_stute",
        "z with Kaplan–Meier weights",
        revision=2,
        uses_weights=True,
        fits_events_only=True,
        uses_censoring_curve=True,
        **ADAPTED_FIELDS,
    ),
    "leurgans": Correction(
        "estimators.corrections:fit_leurgans",
        "Leurgans's synthetic response",
        revision=2,
        uses_censoring_curve=True,
        **ADAPTED_FIELDS,
    ),
    "knn": Correction(
        "estimators.nearest_events:fit_knn",
        "z with censored values raised to the mean of the k nearest events",
        settings=NeighbourSettings,
        cost=10,
        standard_errors=("robust",),
        caveat="Nearest-neighbour imputation is biased, even in large samples, because the events "
        "are the less extreme values. Its intervals do not allow for that bias.",
        **ADAPTED_FIELDS,
    ),
    "buckley_james": Correction(
        "estimators.buckley_james:fit_buckley_james",
        "Buckley–James imputations",
        revision=8,
        settings=BuckleyJamesSettings,
        cost=20,
        standard_errors=("robust",),
        fits_events_only=True,
        **ADAPTED_FIELDS,
    ),
    "tobit": build_likelihood_correction("tobit", "normal", "tobit"),
    "weibull": build_likelihood_correction(
        "weibull", "extreme-value", "Weibull", uses_weights=True, estimates_mean=False
    ),
    "loglogistic": build_likelihood_correction(
        "loglogistic", "logistic", "log-logistic", uses_weights=True
    ),
    "none": Correction(
        "estimators.corrections:fit_uncorrected",
        "z, ignoring censoring",
        needs_events=False,
        **ADAPTED_FIELDS,
    ),
    "complete_case": Correction(
        "estimators.corrections:fit_complete_case",
        "the uncensored rows",
        fits_events_only=True,
        **ADAPTED_FIELDS,
    ),
    "oracle": Correction(
        "estimators.corrections:fit_oracle",
        "the true y",
        needs_events=False,
        uses_true_response=True,
        response_kinds=ALL_KINDS - {ResponseKind.DELAYED_ENTRY},
        adapted_kinds=ADAPTABLE_KINDS,
    ),
}
