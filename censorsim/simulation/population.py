"""Simulation of uncensored rows from a design's expressions or from a user's data function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from censorsim.config.observation import SHARED
from censorsim.config.resampling import RESAMPLED_TREE
from censorsim.config.scenario import Design, DesignError
from censorsim.config.validation.study import RESERVED_VARIABLE_NAMES
from censorsim.config.yaml_document import KeyPath
from censorsim.errors import InputError, format_suggestion
from censorsim.expressions.study_syntax import Tree, find_variables
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.clusters import build_cluster_codes
from censorsim.simulation.covariates import draw_covariates, draw_row_indices
from censorsim.simulation.generated_observation import convert_observation_columns
from censorsim.simulation.hazard import draw_log_times
from censorsim.simulation.hazard_form import split_hazard
from censorsim.simulation.sampling import create_generator, evaluate

Array = NDArray[Any]
GENERATE = ("generate",)
MAX_BLOCK_VALUES = 1 << 21
SCALE_CHECK_ROWS = 1 << 11
ROW_FIELDS = ("f", "mean", "y", "z", "event", "lower", "upper", "entry", "cluster")


@dataclass(frozen=True)
class SimulatedRows:
    """Simulated rows. Every array but `truncated` has the shape (replicate, row)."""

    variables: dict[str, Array]  # The covariates, t, i, and the latent and auxiliary variables.
    f: Array | None
    mean: Array  # E[y | x, t], or NaN if the error's mean is unknown or does not exist.
    y: Array  # NaN if a data function censors its rows and returns no y.
    z: Array | None = None  # Set, with `event`, only if a data function censors its rows.
    event: Array | None = None
    latent_names: tuple[str, ...] = ()
    auxiliary_names: tuple[str, ...] = ()
    lower: Array | None = None  # Set, with `upper`, only if a data function returns bounds.
    upper: Array | None = None
    entry: Array | None = None  # On the scale of y, as the bounds are.
    cluster: Array | None = None
    truncated: Array | None = None  # (replicate,): the proportion of the rows drawn but unseen.
    smooth_names: tuple[str, ...] = ()
    curves: dict[str, Array] = field(default_factory=dict)  # A data function's summands of f.

    def get_field_arrays(self) -> dict[str, Array]:
        """Return the per-row arrays that are present, other than `variables`, by field name."""
        return {name: array for name in ROW_FIELDS if (array := getattr(self, name)) is not None}

    def list_arrays(self) -> list[Array]:
        """Return every per-row array: the variables in the order of their names, then the rest."""
        variables = map(self.variables.__getitem__, sorted(self.variables))
        return [*variables, *self.curves.values(), *self.get_field_arrays().values()]

    def map_arrays(self, function: Callable[[Array], Any]) -> "SimulatedRows":
        """Return the rows with `function` applied to every per-row array."""
        variables = {name: function(column) for name, column in self.variables.items()}
        fields = {name: function(array) for name, array in self.get_field_arrays().items()}
        curves = {name: function(curve) for name, curve in self.curves.items()}
        return replace(self, variables=variables, curves=curves, **fields)

    def take(self, replicates: Any) -> "SimulatedRows":
        """Apply a NumPy index to every array: of the replicates, or of replicates and rows."""
        rows = self.map_arrays(lambda array: array[replicates])
        if self.truncated is None:
            return rows
        index = replicates[0].ravel() if isinstance(replicates, tuple) else replicates
        return replace(rows, truncated=self.truncated[index])

    @property
    def covariates(self) -> list[str]:
        """The names of the variables other than i and the smooth, latent and auxiliary ones."""
        excluded = {"i", *self.smooth_names, *self.latent_names, *self.auxiliary_names}
        return [name for name in self.variables if name not in excluded]


def evaluate_design_expression(
    key_path: KeyPath, tree: Tree, variables: Mapping[str, Any], rng: Any, shape: Any, strict: bool
) -> Any:
    """Evaluate `tree`, and report any error as a `DesignError` for `key_path`.

    With `strict`, a value that is not finite is also an error.
    """
    try:
        result = evaluate(tree, variables, rng, shape)
    except ValueError as error:
        raise DesignError(key_path, str(error)) from None
    except KeyError as error:
        hint = format_suggestion(error.args[0], variables)
        raise DesignError(key_path, f"'{error.args[0]}' is not known here. {hint}") from None
    if strict and not np.isfinite(result).all():
        index = tuple(np.argwhere(~np.isfinite(np.broadcast_to(result, shape)))[0])
        assignments = [
            f"{name} = {np.broadcast_to(variables[name], shape)[index]:g}"
            for name in sorted(find_variables(tree))
        ]
        example = f", as at {', '.join(assignments[:5])}" if assignments else ""
        raise DesignError(key_path, f"is not a finite number for some rows{example}.")
    return result


@lru_cache(maxsize=4)
def get_row_numbers(n: int, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the variable `i`, as one vector and broadcast to `shape`.

    For n rows it is 1 to n. Any other number of rows is spaced evenly over (0.5, n + 0.5).
    """
    row_numbers = np.broadcast_to(0.5 + (np.arange(shape[1]) + 0.5) * (n / shape[1]), shape)
    return row_numbers[0], row_numbers


def draw_shared_variables(
    design: Design, variables: Mapping[str, Array], rng: Any, shape: tuple[int, int], strict: bool
) -> dict[str, Array]:
    """Draw the shared variables that `variables` lacks, and repeat them over a cluster's rows."""
    size = design.cluster_size or 1
    cluster_shape = shape[0], -(-shape[1] // size)
    by_cluster, by_row = {}, {}
    for name, tree in design.latent[: len(design.shared_names)]:
        if name in variables:
            by_cluster[name] = variables[name][:, ::size]
            continue
        values = evaluate_design_expression(
            (*SHARED, name), tree, by_cluster, rng, cluster_shape, strict
        )
        by_cluster[name] = broadcast_to_shape(values, cluster_shape)
        by_row[name] = by_cluster[name].repeat(size, axis=1)[:, : shape[1]]
    return by_row


@np.errstate(all="ignore")
def draw_rows(
    design: Design,
    rng: Any,
    shape: tuple[int, int],
    supervisor: Supervisor,
    strict: bool = False,
    fixed_variables: Mapping[str, Array] | None = None,
) -> SimulatedRows:
    """Draw uncensored rows from `design`.

    Args:
        design: The data-generating model.
        rng: The random generator.
        shape: (replicate, row).
        supervisor: Runs the data function, if the design has one.
        strict: Whether a value that is not finite raises `DesignError`.
        fixed_variables: Variables that have been drawn already.
    """
    i, broadcast_i = get_row_numbers(design.n, shape)
    variables = {"i": i, **(fixed_variables or {})}
    cluster = build_cluster_codes(design.cluster_size, shape) if design.cluster_size else None
    if design.generate:
        rows = draw_generated_rows(design, rng, shape, broadcast_i, supervisor)
        return rows if cluster is None else replace(rows, cluster=cluster)
    variables |= draw_shared_variables(design, variables, rng, shape, strict)

    def evaluate_key(key_path: KeyPath, tree: Tree) -> Any:
        return evaluate_design_expression(key_path, tree, variables, rng, shape, strict)

    blocks, selected_names = dict(design.blocks), design.used_variables if design.thinned else None
    for name, tree in design.latent:
        if name not in variables:
            variables[name] = evaluate_key(("latent", name), tree)
    row_indices = None
    for name, tree in design.variables:
        if name in blocks:
            variables |= draw_covariates(name, tree, rng, shape, selected_names)
        elif design.resampled and tree == RESAMPLED_TREE:
            if row_indices is None:
                row_indices = draw_row_indices(design.resampled.row_count, rng, shape)
            variables[name] = design.resampled.terms[name].take(row_indices)
        else:
            key = "t" if name in design.smooth_names else "covariates"
            variables[name] = evaluate_key(("t",) if name == "t" else (key, name), tree)
    for name, tree in design.auxiliary:
        if name not in variables:
            variables[name] = evaluate_key(("auxiliary", name), tree)
    f = None if design.f is None else evaluate_key(("f",), design.f)
    beta = design.beta if design.hazard is None else split_hazard(design)[1]
    terms = (evaluate_key(("beta", name), tree) * variables.get(name, 1.0) for name, tree in beta)
    mean: Any = sum(terms, 0.0 if f is None else f + 0.0)
    mean = mean if np.shape(mean) == shape else np.full(shape, mean)
    if design.error is None:
        y, mean = draw_log_times(design, variables, mean, rng, strict)
    else:
        y = mean + evaluate_key(("error",), design.error)
        if design.error_mean != 0.0:
            mean += evaluate_design_expression(
                ("error",), design.error_mean, variables, rng, shape, strict=False
            )
        if strict and not np.isfinite(y).all():
            message = "the response exceeds the floating-point limit of 1.8e308."
            raise DesignError(("beta",), message)
    columns = {
        name: broadcast_to_shape(column, shape)
        for name, column in (variables | {"i": broadcast_i}).items()
    }
    return SimulatedRows(
        columns,
        None if f is None else broadcast_to_shape(f, shape),
        mean,
        y,
        latent_names=tuple(dict(design.latent)),
        auxiliary_names=tuple(dict(design.auxiliary)),
        cluster=cluster,
        smooth_names=design.smooth_names,
    )


def limit_row_count(design: Design, max_rows: int) -> int:
    """Return at most `max_rows`, and fewer for wide covariate blocks, to bound memory use."""
    width = sum(count for _, count in design.blocks)
    if design.thinned:
        width = min(width, len(design.used_variables))
    return min(max_rows, MAX_BLOCK_VALUES // max(width, 1))


def broadcast_to_shape(values: Any, shape: tuple[int, int]) -> Array:
    """Broadcast `values` to `shape`, skipping the slow NumPy call if the shape matches."""
    return values if getattr(values, "shape", ()) == shape else np.broadcast_to(values, shape)


def select_group(columns: dict[str, Array], group: str) -> dict[str, Array]:
    """Return the data function's columns whose key is "`group`.NAME", by name."""
    prefix = f"{group}."
    return {key[len(prefix) :]: array for key, array in columns.items() if key.startswith(prefix)}


def draw_generated_rows(
    design: Design, rng: Any, shape: tuple[int, int], i: Array, supervisor: Supervisor
) -> SimulatedRows:
    """Draw rows from the data function. Each call returns n rows, so more take several calls."""
    calls_per_replicate = -(-shape[1] // design.n)
    outputs = call_data_function(design, rng, shape[0] * calls_per_replicate, supervisor)
    row_indices = np.sort(rng.permutation(calls_per_replicate * design.n)[: shape[1]])
    columns = {
        key: values.reshape(shape[0], -1).take(row_indices, axis=1)
        for key, values in outputs.items()
    }
    variables, auxiliary, smooth, curves = (
        select_group(columns, key) for key in ("x", "auxiliary", "t", "f")
    )
    for kind, names in (
        ("covariate", variables),
        ("auxiliary variable", auxiliary),
        ("smooth variable", [name for name in smooth if name != "t"]),
    ):
        for name in filter(RESERVED_VARIABLE_NAMES.__contains__, names):
            raise DesignError(GENERATE, f"the {kind} name '{name}' is reserved. Rename the {kind}.")
    groups = {"x": variables, "auxiliary": auxiliary, "t": smooth}
    for first, second in combinations(groups, 2):
        for name in sorted(groups[first].keys() & groups[second].keys()):
            message = f"'{name}' is in both '{first}' and '{second}'. Keep one of them."
            raise DesignError(GENERATE, message)
    variables |= auxiliary
    variables["i"] = i
    if "t" in columns:
        smooth = {"t": columns["t"]}
    variables |= smooth
    z, event = (columns["z"], columns["event"] == 1) if "z" in columns else (None, None)
    return SimulatedRows(
        variables,
        np.sum(list(curves.values()), axis=0) if curves else columns.get("f"),
        columns["mean"],
        columns["y"],
        z,
        event,
        auxiliary_names=tuple(auxiliary),
        lower=columns.get("lower"),
        upper=columns.get("upper"),
        entry=columns.get("entry"),
        cluster=columns.get("cluster"),
        smooth_names=tuple(smooth),
        curves=curves,
    )


def validate_randomness(design: Design, supervisor: Supervisor) -> None:
    """Raise `DesignError` if the data function is not reproducible or ignores the seed."""
    assert design.generate
    outputs = (
        call_data_function(design, create_generator(seed), 1, supervisor) for seed in (0, 0, 1)
    )
    first_response, same_seed_response, other_seed_response = (
        columns.get("z", columns["y"]) for columns in outputs
    )
    is_r, name = design.generate.is_r, design.generate.name
    if not np.array_equal(first_response, same_seed_response, equal_nan=True):
        advice = (
            f"Draw from R's generator as censorsim seeds it: `{name}` must not call set.seed() "
            "with the time or NULL, or keep state between calls."
            if is_r
            else "Draw from its `rng` argument alone."
        )
        raise DesignError(GENERATE, f"cannot be repeated. {advice}")
    if np.array_equal(first_response, other_seed_response):
        advice = (
            f"Remove set.seed() from `{name}`: censorsim seeds R's generator for each data set, "
            "from the study's `seed`."
            if is_r
            else "Draw from its `rng` argument."
        )
        raise DesignError(GENERATE, f"gives the same y every time. {advice}")


def validate_time_scale(design: Design, supervisor: Supervisor) -> None:
    """Under `log`, reject a data function whose "z" could be the time as well as its logarithm.

    "z" is the logarithm if it has a negative value, or if there is a "y", which it must equal.
    """
    for call_count in (1, -(-SCALE_CHECK_ROWS // design.n)):
        columns = call_data_function(design, create_generator(0), call_count, supervisor)
        is_explicit = "z" not in columns or columns.keys() & {"time", "log_time", "lower"}
        if is_explicit or np.isfinite(columns["y"]).any() or (columns["z"] < 0).any():
            return
    raise DesignError(
        GENERATE,
        "under `log: true`, 'z' could be the observed time or its logarithm. Return it as "
        "'time' if it is min(T, C), or as 'log_time' if it is log min(T, C).",
    )


def call_data_function(
    design: Design, rng: Any, call_count: int, supervisor: Supervisor
) -> dict[str, Array]:
    """Call the data function `call_count` times, and advance `rng` past its draws.

    Returns:
        Its columns as (call, row) arrays, with each covariate under the key "x.NAME". The members
        of the mappings "auxiliary", "t" and "f" have such keys too.
    """
    assert design.generate
    arguments: dict[str, Any] = {
        "n": design.n,
        "count": call_count,
        "factors": dict(design.arguments),
    }
    try:
        result = supervisor.send_request(
            design.generate, "draw", state=rng.bit_generator.state, **arguments
        )
    except InputError as error:
        raise DesignError(GENERATE, str(error)) from None
    columns, rng.bit_generator.state = result
    for key in () if design.log else columns.keys() & {"time", "log_time"}:
        raise DesignError(GENERATE, f"'{key}' needs `log: true`. Without it, return 'z'.")
    try:
        return columns | convert_observation_columns(columns, design.log)
    except InputError as error:
        raise DesignError(GENERATE, str(error)) from None
