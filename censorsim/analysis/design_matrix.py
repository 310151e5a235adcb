"""The design matrix of a list of terms, for the fitted rows and then for new ones.

formulaic encodes the variables, multiplies them and replays the encoding. It receives only computed
values under generated names, never the user's text, so it executes no code.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from censorsim import limits
from censorsim.analysis.column_expression import Expression
from censorsim.analysis.formula import Term
from censorsim.analysis.transforms import (
    CATEGORICAL_FUNCTIONS,
    convert_to_categorical,
    is_categorical,
)
from censorsim.data.arrays import Array
from censorsim.errors import InputError, format_suggestion
from censorsim.expressions.trees import Tree
from censorsim.io import column_types
from censorsim.io.raw_table import RawTable, normalize_text

LOGICAL_LEVELS = ["FALSE", "TRUE"]
# Groups in formulaic's column names: variable index, contrast prefix and column index.
ENCODED_NAME_PATTERN = re.compile(r"v(\d+)(?:\[(T\.)?(\d+)\])?")
Values = dict[Expression, Any]  # A Series for each variable, or a DataFrame for a basis.


def format_variable(variable: Expression) -> str:
    """Return the variable as it was written, but with `stage` for `C(stage)`."""
    match variable.tree:
        case str(column):
            return column
        case (function, str(column)) if function in CATEGORICAL_FUNCTIONS:
            return column
    return normalize_text(variable.text.replace("`", ""))


def find_levels(names: Iterable[Any], levels: Iterable[Any]) -> list[Any]:
    """Return the level equal to each name, if need be ignoring case and number format, or None."""
    exact = {normalize_text(level): level for level in levels}
    normalized = {column_types.normalize_code(text): level for text, level in exact.items()}
    texts = map(normalize_text, names)
    return [exact.get(text, normalized.get(column_types.normalize_code(text))) for text in texts]


def map_to_levels(
    table: RawTable, name: str, column: pd.Series, levels: Sequence[Any]
) -> pd.Series:
    """Return `column` as a categorical of `levels`. Raises `InputError` for any other value."""
    column = column.astype(object)
    cells = column.dropna().unique()
    matches = dict(zip(cells, find_levels(cells, levels), strict=True))
    for cell in (cell for cell, level in matches.items() if level is None):
        hint = format_suggestion(str(cell), map(str, levels))
        problem = f"no fitted row has the level '{str(cell)[:40]}'. {hint}"
        raise table.build_cell_error((column == cell).idxmax(), name, problem)
    return column.map(matches).astype(pd.CategoricalDtype(levels))


def evaluate_variable(
    variable: Expression, table: RawTable, frame: pd.DataFrame, state: Any
) -> Any:
    """Evaluate `variable` on complete rows. Raises `InputError` if a value is not finite."""
    value = variable.evaluate(frame, state)
    is_valid = value.notna() if is_categorical(value) else value.abs() <= 1e150
    if len(rows := frame.index[~pd.DataFrame(is_valid).all(axis=1)]):
        inputs = ", ".join(f"{name} is {frame[name][rows[0]]}" for name in variable.columns)
        others = f" ({len(rows) - 1:,} more rows too)" if len(rows) > 1 else ""
        problem = (
            f"{format_variable(variable)} is not a finite number where "
            f"{inputs.removesuffix('.0')}{others}. Change the term, or leave those rows out."
        )
        raise table.build_cell_error(rows[0], variable.columns[0], problem)
    return value


def collect_levels(variable: Expression, value: pd.Series, frame: pd.DataFrame) -> list[Any]:
    """Return the levels that occur in `value`, after checking their number."""
    name = format_variable(variable)
    levels = list(value.cat.remove_unused_categories().cat.categories)
    if len(levels) == 1:
        raise InputError(f"'{name}' is constant: every row used has '{levels[0]}'. Leave it out.")
    if len(levels) > limits.MAX_LEVELS and not is_categorical(frame.get(name)):
        problem = f"has {len(levels):,} levels; the limit is {limits.MAX_LEVELS}."
        raise InputError(f"--formula: {variable.text} {problem}")
    return levels


def apply_baselines(
    baselines: dict[str, str], levels: dict[Expression, list[Any]], columns: Collection[str]
) -> None:
    """Move each requested baseline to the front of its list in `levels`."""
    by_label = {format_variable(variable): levels[variable] for variable in levels}
    for name, requested in baselines.items():
        if (label := find_levels([name], by_label)[0]) is None:
            hint = format_suggestion(name, by_label) if by_label else "It has none."
            if name in columns:
                hint = f"For numbers as categories, write C({name}) in --formula."
            raise InputError(f"--baseline: '{name}' is not a category of the model. {hint}")
        if (baseline := find_levels([requested], by_label[label])[0]) is None:
            hint = format_suggestion(requested, map(str, by_label[label]))
            raise InputError(f"--baseline: no row used has {label} '{requested}'. {hint}")
        by_label[label].sort(key=lambda level: level != baseline)


def find_contrasts(terms: Sequence[Term], factors: set[Expression]) -> list[set[Expression]]:
    """Return, for each term, those of `factors` that are coded without their baseline.

    R drops a factor's baseline if the rest of the term is a subset of an earlier term. formulaic
    drops it if the earlier terms span the rest. The two differ only where R's matrix has a
    redundant column or lacks one, and such a formula raises `InputError`.
    """
    earlier: list[set[Expression]] = [set()]

    def is_spanned(variables: set[Expression]) -> bool:
        return any(variables <= other and other - variables <= factors for other in earlier)

    def format_term(term: Term, excluded: Collection[Expression] = (), joiner: str = ":") -> str:
        return joiner.join(variable.text for variable in term if variable not in excluded)

    contrasts = []
    for term in terms:
        variables = set(term)
        term_factors = [variable for variable in term if variable in factors]
        reduced = [
            factor
            for factor in term_factors
            if any(variables - {factor} <= other for other in earlier)
        ]
        for factor in reduced:
            if not is_spanned(variables - {factor}):
                margin = format_term(term, [factor])
                raise InputError(
                    f"--formula: in '{format_term(term)}', R would fix the effect of '{margin}' at "
                    f"0 for the baseline of '{factor.text}'. Add the term '{margin}'."
                )
        if term_factors and is_spanned((variables - factors).union(reduced)):
            raise InputError(
                f"--formula: the interaction '{format_term(term)}' lacks its lower-order terms, so "
                f"one of its columns is redundant. Write '{format_term(term, joiner=' * ')}'."
            )
        contrasts.append(set(reduced))
        earlier.append(variables)
    return contrasts


@dataclass
class DesignSpec:
    """The terms, and the parameters fitted to the data that turn columns into a design matrix."""

    terms: tuple[Term, ...]
    state: dict[Tree, Any] = field(default_factory=dict)  # Knots, means and the like.
    levels: dict[Expression, list[Any]] = field(default_factory=dict)  # The baseline is first.
    logicals: set[Expression] = field(default_factory=set)  # In interactions, they are factors.
    model_spec: Any = None  # formulaic's record of the first matrix built.

    @classmethod
    def fit(
        cls,
        terms: tuple[Term, ...],
        baselines: dict[str, str],
        table: RawTable,
        frame: pd.DataFrame,
    ) -> "DesignSpec":
        """Fit the parameters of `terms` to `frame`, with `baselines` as the first levels.

        As in R, knots and means use all of `frame`, and levels use only its complete rows.
        """
        spec, complete = cls(terms), frame.dropna()
        for variable in spec.variables:
            if len(complete) < len(frame):
                variable.evaluate(frame, spec.state)
            if is_categorical(value := evaluate_variable(variable, table, complete, spec.state)):
                spec.levels[variable] = collect_levels(variable, value, frame)
        apply_baselines(baselines, spec.levels, frame.columns)
        interacting = {variable for term in terms if len(term) > 1 for variable in term}
        columns = {name for variable in interacting for name in variable.columns}
        logical_columns = {
            name for name in columns if column_types.is_logical(table, name, frame[name])
        }
        spec.logicals = {
            variable for variable in interacting if variable.is_logical(logical_columns)
        }
        return spec

    @property
    def variables(self) -> list[Expression]:
        return list(dict.fromkeys(variable for term in self.terms for variable in term))

    def evaluate_variables(self, table: RawTable, frame: pd.DataFrame) -> Values:
        """Return the value of each variable on `frame`, which must have no missing cell."""
        values = {}
        for variable in self.variables:
            value = evaluate_variable(variable, table, frame, self.state)
            if variable in self.logicals:
                value, levels = convert_to_categorical(value), LOGICAL_LEVELS
            else:
                levels = self.levels.get(variable, [])
            if levels:
                value = map_to_levels(table, format_variable(variable), value, levels)
            values[variable] = value
        return values

    def get_categories(self, values: Values) -> dict[str, pd.Series]:
        """Return the categorical variables among `values`, by name."""
        return {format_variable(variable): values[variable] for variable in self.levels}

    def group_columns(self, columns: Sequence[str]) -> dict[str, list[str]]:
        """Return the names among `columns`, the keys of `build_matrix`, by their term's label."""
        groups = [[index + 1] for index in range(len(self.terms))]
        if self.model_spec is not None:
            groups = list(self.model_spec.term_indices.values())[1:]
        return {
            ":".join(map(format_variable, term)): [columns[index] for index in indices]
            for term, indices in zip(self.terms, groups, strict=True)
        }

    def validate_size(self, values: Values, row_count: int) -> None:
        """Raise `InputError` if the design matrix would exceed the limit on columns or cells."""
        widths = {variable: math.prod(value.shape[1:]) for variable, value in values.items()}
        factors = {variable for variable, value in values.items() if is_categorical(value)}
        widths |= {factor: len(values[factor].cat.categories) for factor in factors}
        column_count = sum(
            math.prod(widths[variable] - (variable in reduced) for variable in term)
            for term, reduced in zip(self.terms, find_contrasts(self.terms, factors), strict=True)
        )
        if (
            column_count > limits.MAX_COVARIATES
            or (column_count + 1) * row_count > limits.MAX_CELLS
        ):
            raise InputError(
                f"The limits are {limits.MAX_COVARIATES} terms and "
                f"{limits.MAX_CELLS:,} rows × terms."
            )

    def build_matrix(self, values: Values, row_count: int) -> dict[str, Array]:
        """Return the columns by name, with the intercept first."""
        self.validate_size(values, row_count)
        is_numeric = all(value.ndim == 1 and not is_categorical(value) for value in values.values())
        if is_numeric and all(len(term) == 1 for term in self.terms):  # Saves importing formulaic.
            columns = [
                (format_variable(variable), value.to_numpy(float))
                for variable, value in values.items()
            ]
        else:
            columns = self.encode_terms(values, row_count)
        matrix = {"intercept": np.ones(row_count)}
        for name, column in columns:
            if name in matrix:
                raise InputError(f"Two terms would be named '{name}'. Rename the column.")
            matrix[name] = column
        return matrix

    def encode_terms(self, values: Values, row_count: int) -> list[tuple[str, Array]]:
        """Return the name and the values of each column after the intercept."""
        from formulaic import Formula, ModelSpec

        variables = self.variables
        names = {variable: f"v{index}" for index, variable in enumerate(variables)}
        if self.model_spec is None:
            terms = [":".join(names[variable] for variable in term) for term in self.terms]
            formula = Formula(["1", *terms], _ordering="none")
            self.model_spec = ModelSpec(formula, output="numpy", na_action="ignore")
        context = {names[variable]: strip_labels(value) for variable, value in values.items()}
        matrix = self.model_spec.get_model_matrix(pd.DataFrame(index=range(row_count)), context)
        self.model_spec = matrix.model_spec
        labels = [
            ":".join(
                self.format_column(variables[int(index)], bool(contrast_prefix), column_index)
                for index, contrast_prefix, column_index in ENCODED_NAME_PATTERN.findall(name)
            )
            for name in self.model_spec.column_names
        ]
        return list(zip(labels, np.asarray(matrix, float).T, strict=True))[1:]

    def format_column(self, variable: Expression, is_contrast: bool, column_index: str) -> str:
        """Name one of a variable's columns. `column_index` is empty for a numeric Series."""
        name = format_variable(variable)
        if variable in self.logicals:
            return name if is_contrast else f"{name}[{LOGICAL_LEVELS[int(column_index)]}]"
        if variable in self.levels:
            return f"{name}[{self.levels[variable][int(column_index)]}]"
        return f"{name}[{int(column_index) + 1}]" if column_index else name


def strip_labels(value: Any) -> Any:
    """Replace levels and column labels by their indices, and drop the row labels."""
    if is_categorical(value):
        return pd.Series(pd.Categorical(value.cat.codes, range(len(value.cat.categories))))
    return value.to_numpy(float)
