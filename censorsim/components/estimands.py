"""The estimands that are defined by the distribution of T: its restricted mean and its survival."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, model_validator

from censorsim.components import field_types as v

# The entry of `Model.terms` for a model that estimates every `SurvivalEstimand` of the study.
SURVIVAL_ESTIMANDS = "survival_estimands"


@dataclass(frozen=True)
class SurvivalEstimand:
    """E min(T, time) or P(T > time) in one scenario. T is exp(y) under `log`, and otherwise y."""

    name: str
    kind: Literal["rmst", "survival"]
    time: float  # On the scale of T.
    contrast: str | None  # The estimand is its value with this variable at 1, less that at 0.


class EstimandDefinition(v.Record):
    """A restricted mean or a survival probability, whose true value is computed."""

    rmst: v.Expression | None = Field(
        default=None, description="The time to which the mean of T is restricted."
    )
    survival: v.Expression | None = Field(
        default=None, description="The time at which the survival probability is taken."
    )
    contrast: v.Text | None = Field(
        default=None,
        description="A covariate. The estimand is then its value with that covariate set to 1, "
        "less its value with the covariate set to 0.",
    )

    @model_validator(mode="after")
    def require_one_kind(self) -> Self:
        """Check that exactly one of `rmst` and `survival` is set."""
        if (self.rmst is None) == (self.survival is None):
            raise ValueError("give either `rmst` or `survival`, as in {rmst: 12, contrast: trt}.")
        return self

    @property
    def kind(self) -> Literal["rmst", "survival"]:
        """The key that holds the time."""
        return "survival" if self.rmst is None else "rmst"

    @property
    def time(self) -> str:
        """The expression of the time."""
        return getattr(self, self.kind)

    def bind_time(self, name: str, time: float) -> SurvivalEstimand:
        """Return the estimand called `name` in a scenario where its time has the value `time`."""
        return SurvivalEstimand(name, self.kind, time, self.contrast)


def parse_estimand(value: Any, handler: Any) -> EstimandDefinition | str | None:
    """Parse a definition, an expression or null. A union would report each error three times."""
    if isinstance(value, dict):
        return EstimandDefinition.model_validate(value)
    return None if value is None else v.parse_expression_text(value)


Estimand = Annotated[v.Expression | EstimandDefinition | None, WrapValidator(parse_estimand)]
