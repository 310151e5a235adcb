"""A batch of data sets. Real data are a batch of one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from censorsim.components.kinds import ResponseKind
from censorsim.data.arrays import Array, add_term_axis, gather_values
from censorsim.data.response import Response


class Points(NamedTuple):
    """Covariate values at which to predict."""

    x: Array  # (replicate, column, point)
    t: Array | None  # (replicate, point), or (replicate, smooth term, point) for several terms

    def stack_columns(self) -> Array:
        """Return the columns of x, followed by those of t."""
        if self.t is None:
            return np.ascontiguousarray(self.x)
        return np.ascontiguousarray(np.concatenate([self.x, add_term_axis(self.t)], axis=1))

    def take_columns(self, indices: Array) -> "Points":
        """Return the points with the columns of x that a NumPy index selects."""
        return Points(np.ascontiguousarray(self.x[:, indices]), self.t)

    def drop_intercept(self, has_intercept: bool) -> "Points":
        """Return the points without their first column if `has_intercept`."""
        return Points(self.x[:, 1:] if has_intercept else self.x, self.t)


@dataclass(frozen=True)
class Sample:
    """The covariates and the response of a batch of data sets, as C-contiguous arrays.

    Attributes:
        columns: The names of the columns of x. "intercept" comes first if there is one.
        x: The design matrix, as (replicate, column, row).
        t: The variable of the smooth term, as (replicate, row). With several smooth terms it is
            (replicate, smooth term, row).
        response: The observed response.
        y: The uncensored response, which only the oracle reads.
        auxiliary_names: The names of the variables that an estimator may read but never fits.
        auxiliary: Their values, as (replicate, variable, row).
        smooth_names: The names of the variables in `t`. By default a single one is named "t".
        cache: Values derived from the sample, which estimators share.
    """

    columns: tuple[str, ...]
    x: Array
    t: Array | None
    response: Response
    y: Array | None = None
    auxiliary_names: tuple[str, ...] = ()
    auxiliary: Array | None = None
    smooth_names: tuple[str, ...] = ()
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for name in ("x", "t", "y", "auxiliary"):
            if (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.ascontiguousarray(array, float))
        names = () if self.t is None else self.smooth_names or ("t",)
        object.__setattr__(self, "smooth_names", names)

    @property
    def z(self) -> Array:
        return self.response.z

    @property
    def event(self) -> Array:
        return self.response.event

    @property
    def has_intercept(self) -> bool:
        return self.columns[:1] == ("intercept",)

    @property
    def points(self) -> Points:
        return Points(self.x, self.t)

    def get_arrays(self) -> dict[str, Any]:
        """Return every array that is present, the response's included, by its field name."""
        arrays = {"x": self.x, "t": self.t, **self.response.get_arrays(), "y": self.y}
        arrays["auxiliary"] = self.auxiliary
        return {name: array for name, array in arrays.items() if array is not None}

    def replace_arrays(self, **arrays: Any) -> "Sample":
        """Return a sample with some of the arrays of `get_arrays` replaced, and an empty cache."""
        names = arrays.keys() & self.response.get_arrays().keys()
        response = replace(self.response, **{name: arrays.pop(name) for name in names})
        return replace(self, response=response, **arrays)

    def take(self, replicates: Any) -> "Sample":
        """Return the replicates that a NumPy index selects."""
        arrays = self.get_arrays().items()
        return self.replace_arrays(**{name: array[replicates] for name, array in arrays})

    def take_rows(self, rows: Array) -> "Sample":
        """Return the rows that a NumPy index selects, in every replicate."""
        arrays = self.get_arrays().items()
        return self.replace_arrays(**{name: array[..., rows] for name, array in arrays})

    def gather_rows(self, rows: Array) -> "Sample":
        """Return each replicate's own selection of rows, from indices as (replicate, row)."""
        arrays = {name: gather_values(array, rows) for name, array in self.get_arrays().items()}
        return self.replace_arrays(**arrays)

    def get_variable(self, name: str) -> Array:
        """Return the covariate or auxiliary variable `name`, as (replicate, row)."""
        if name in self.columns:
            return self.x[:, self.columns.index(name)]
        assert self.auxiliary is not None
        return self.auxiliary[:, self.auxiliary_names.index(name)]

    def select_columns(self, columns: tuple[str, ...]) -> "Sample":
        """Return the sample in which only `columns` are regressors, and the others auxiliary."""

        def build_sample() -> Sample:
            is_selected = np.isin(self.columns, columns)
            names = tuple(name for name in self.columns if name not in columns)
            parts = [self.x[:, ~is_selected], *([] if self.auxiliary is None else [self.auxiliary])]
            return replace(
                self,
                columns=columns,
                x=self.x[:, is_selected],
                auxiliary_names=names + self.auxiliary_names,
                auxiliary=np.concatenate(parts, axis=1),
            )

        return self if columns == self.columns else self.get_or_compute(columns, build_sample)

    def keep_response_kinds(self, kinds: frozenset[ResponseKind]) -> "Sample":
        """Return the cached sample whose response has only `kinds`."""
        return self.get_or_compute(
            kinds, lambda: replace(self, response=self.response.keep_kinds(kinds))
        )

    def get_or_compute(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return the cached value for `key`, and call `compute` for it the first time."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    def build_inputs(self, points: Points) -> Array:
        """Return the covariates and t of `points`, without this sample's intercept column."""
        return points.drop_intercept(self.has_intercept).stack_columns()
