"""The settings of the log-rank test."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from censorsim.components import field_types as v
from censorsim.components.hazard_models import StrataSettings

# The entry of `Model.terms` for a test whose one term is the variable that defines its groups.
GROUP = "group"


def parse_exponent(value: Any) -> float:
    """Return `value` as a float of at least zero."""
    if (number := float(v.parse_decimal(value))) < 0:
        raise ValueError(f"{value} must be at least zero.")
    return number + 0.0


Exponent = Annotated[float, *v.build_annotations(parse_exponent, v.NUMERIC)]


class LogrankSettings(StrataSettings):
    """Settings of the log-rank test."""

    group: v.Text | None = Field(
        default=None,
        description="The covariate or auxiliary variable whose groups are compared. The default is "
        "the first covariate.",
    )
    rho: Exponent = Field(
        default=0.0, description="The Fleming–Harrington exponent that stresses early events."
    )
    gamma: Exponent = Field(
        default=0.0, description="The Fleming–Harrington exponent that stresses late events."
    )
    alternative: Annotated[str, *v.build_choice_annotations("two_sided", "less", "greater")] = (
        Field(
            default="two_sided",
            description="A one-sided test is for a lower or a higher hazard in group 1.",
        )
    )

    def validate_values(self) -> Iterator[tuple[str, str]]:
        if self.group in (self.strata or ()):
            yield "group", f"'{self.group}' is also in `strata`, so no stratum has two groups."

    def describe_values(self) -> Iterator[str]:
        if self.group:
            yield f"groups defined by {self.group}"
        if self.rho or self.gamma:
            yield f"Fleming–Harrington weights (ρ = {self.rho:g}, γ = {self.gamma:g})"
        yield from super().describe_values()
        if self.alternative != "two_sided":
            direction = "lower" if self.alternative == "less" else "higher"
            yield f"the one-sided alternative of a {direction} hazard in group 1"
