"""Base classes for the registries of corrections, models, censoring mechanisms and measures."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from censorsim.components.field_types import Record
from censorsim.components.kinds import CoefficientScale, ResponseKind

resolve = cache(pkgutil.resolve_name)


@dataclass(frozen=True)
class Component:
    """A registry entry, which describes an implementation without importing it.

    Attributes:
        function: The implementation, as "module:name" relative to the censorsim package.
        description: A phrase for the methods text and the table notes.
        revision: Increment it whenever the results change, so that stored fits are not reused.
        needs_event_per_group: Whether a group without events has no finite coefficient estimate.
        response_kinds: The supported kinds of response.
        adapted_kinds: Those that it supports only through `estimators/adapters.py`.
        scale: The scale of an estimator's coefficients.
    """

    function: str
    description: str
    revision: int = 1
    needs_event_per_group: bool = False
    response_kinds: frozenset[ResponseKind] = frozenset({ResponseKind.RIGHT_CENSORED})
    adapted_kinds: frozenset[ResponseKind] = frozenset()
    scale: CoefficientScale = CoefficientScale.LOCATION

    def load(self) -> Any:
        """Import and return `function`."""
        return resolve(f"censorsim.{self.function}")


class Settings(Record):
    """The keys that a correction or a model adds to an estimator. The base class has none."""

    @property
    def uses_true_response(self) -> bool:
        """Whether these settings give the model inputs that reveal the response."""
        return False

    def validate_values(self) -> Iterator[tuple[str, str]]:
        """Yield (key, message) for each value that conflicts with another."""
        yield from ()

    def describe_values(self) -> Iterator[str]:
        """Yield phrases for the methods text."""
        yield from ()

    def describe_caveats(self, name: str) -> Iterator[str]:
        """Yield caveats about the results of the estimator called `name`."""
        yield from ()
