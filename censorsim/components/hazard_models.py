"""The settings and the cost of the proportional hazards models."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from censorsim.components import field_types as v
from censorsim.components.base import Settings
from censorsim.errors import format_list


class StrataSettings(Settings):
    """Settings of an estimator that compares rows only within their strata."""

    strata: Annotated[list[v.Text], v.OneOrMore()] | None = Field(
        default=None,
        description="Covariates or auxiliary variables. Each combination of their values has its "
        "own baseline hazard, and they are not regressors.",
    )

    def describe_values(self) -> Iterator[str]:
        if self.strata:
            yield f"strata defined by {format_list(self.strata)}"


class CoxSettings(StrataSettings):
    """Settings of Cox's model."""

    ties: Annotated[str, *v.build_choice_annotations("efron", "breslow")] = Field(
        default="efron", description="The approximation of the partial likelihood at tied events."
    )

    def describe_values(self) -> Iterator[str]:
        yield f"{self.ties.capitalize()}'s method for ties"
        yield from super().describe_values()


def estimate_hazard_cost(_: Settings, n: int, columns: int, fit_count: int) -> float:
    """Return the seconds for `fit_count` fits of a proportional hazards model."""
    return fit_count * (2e-6 + n * (6e-8 + 2e-8 * columns + 1e-9 * columns**2))
