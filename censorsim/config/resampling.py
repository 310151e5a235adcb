"""The entry `covariates.resample`, which draws rows of a data file with replacement."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from censorsim.components.field_types import OneOrMore, Record, Text, build_annotations, parse_path
from censorsim.expressions.trees import Tree

RESAMPLE = ("covariates", "resample")
RESAMPLED_TREE: Tree = ("resampled",)  # The tree of each resampled term in `Design.variables`.
# The reader is in a higher layer and needs pandas. It is loaded only for a study that resamples.
TABLE_READER = "censorsim.analysis.resampled_table:read_resampled_table"

Texts = Annotated[list[Text], OneOrMore()]


class Resample(Record):
    """Covariates from the rows of a data file. The keys are the options of `censorsim fit`."""

    file: Annotated[str, *build_annotations(parse_path, {"type": "string"})] = Field(
        description="The data file, relative to the study file."
    )
    formula: Text = Field(description='The terms, as in "age + log(bili) + sex".')
    where: Text | None = Field(default=None, description="A condition that selects the rows.")
    baseline: dict[str, Text] = Field(default={}, description="The baseline level, by column.")
    missing: Texts = Field(default=[], description="Further markers of a missing cell.")
    keep_level: dict[str, Texts] = Field(
        default={}, description="By column: markers, such as NA, that are levels."
    )
    encoding: Text | None = Field(default=None, description="The encoding, if it is not UTF-8.")


@dataclass(frozen=True)
class ResampledTable:
    """The terms of the usable rows of a data file. The values may be private: never store them."""

    digest: str  # Of the file's content and the options, but not of its path.
    # The values of each term, as (row,).
    terms: Mapping[str, Any] = field(compare=False, repr=False)
    # The terms that each term of the formula expands to, such as the indicators of a category.
    groups: Mapping[str, list[str]] = field(compare=False, repr=False)
    # The columns of the file from which each term is computed.
    source_columns: Mapping[str, set[str]] = field(compare=False, repr=False)
    dependencies: Mapping[str, str] = field(compare=False, repr=False)  # The file's fingerprint.
    notices: tuple[str, ...] = field(compare=False, repr=False)  # On the rows that are left out.

    @property
    def row_count(self) -> int:
        """The number of rows to draw from."""
        return len(next(iter(self.terms.values())))

    def find_related_terms(self, name: str) -> list[str]:
        """Return the other terms that use a column of the file that the term `name` uses."""
        columns = self.source_columns.get(name, set())
        return [term for term in self.terms if term != name and columns & self.source_columns[term]]
