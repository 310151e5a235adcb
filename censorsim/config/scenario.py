"""Scenarios: the study's design with one value substituted for every factor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from censorsim._utils.files import compute_digest
from censorsim.config import factor_grid, observation
from censorsim.config.factor_grid import DesignError, Factors, build_bindings
from censorsim.config.resampling import RESAMPLED_TREE, ResampledTable
from censorsim.config.schema import Config
from censorsim.config.smooth_terms import split_into_curves
from censorsim.config.trial import (
    ACCRUAL,
    EVENTS,
    ROUND_TO,
    require_positive_constant,
    resolve_accrual,
    resolve_event_count,
    resolve_rounding_unit,
)
from censorsim.config.validation.measures import scores_predictions
from censorsim.config.yaml_document import KeyPath
from censorsim.expressions.expectation import attach_centres, compute_expectation
from censorsim.expressions.study_syntax import Tree, bind, find_variables, parse
from censorsim.expressions.vocabulary import TIME_VARIABLE
from censorsim.plugins.code import Code

HORIZON = ("horizon",)
# The fields of `Design` that are hashed into `Scenario.stream` only if they are set.
OPTIONAL_STREAM_FIELDS = (
    *("latent", "auxiliary", "accrual", "events"),
    *("entry", "is_left_censored", "visits", "cluster_size", "shared_names"),
)


@dataclass(frozen=True)
class Design:
    """The uncensored population. Scenarios that differ only in censoring level share a design."""

    n: int
    variables: tuple[tuple[str, Tree], ...]  # Covariates and t, in drawing order.
    beta: tuple[tuple[str, Tree], ...]
    f: Tree | None
    error: Tree | None
    error_mean: Tree  # E[error | row]. It evaluates to NaN if it is undefined or has no formula.
    time: Tree | None
    generate: Code | None
    arguments: tuple[tuple[str, Any], ...]  # The factors that are passed to `generate`.
    log: bool = False  # Whether `time` and `end` are on the scale of exp(y).
    end: Tree | None = None
    fixed_seed: int | None = None  # Seeds the covariates and t under `fixed_covariates`.
    # The name and size of each block. Its tree in `variables` is (structure, count, r).
    blocks: tuple[tuple[str, int], ...] = ()
    # The baseline hazard, in place of `error`. It and `beta` may then use the variable `time`.
    hazard: Tree | None = None
    latent: tuple[tuple[str, Tree], ...] = ()  # Drawn before `variables`.
    auxiliary: tuple[tuple[str, Tree], ...] = ()  # Drawn after `variables`.
    accrual: Tree | None = None  # The calendar time of enrolment.
    events: int | None = None  # The number of events at which the study ends.
    round_to: float | None = None  # Observed times are rounded up to a multiple of this.
    entry: Tree | None = None  # The time of delayed entry, on the scale of exp(y) under `log`.
    is_left_censored: bool = False
    visits: observation.VisitSchedule | None = None
    cluster_size: int | None = None
    shared_names: tuple[str, ...] = ()  # The first of `latent`, drawn once for each cluster.
    thinned: bool = False  # Whether blocks draw only the covariates that y or the censoring uses.
    smooth_names: tuple[str, ...] = ()  # Those of `variables` that are under `t`.
    # The time on the scale of T at which predictions are scored. It does not affect the data.
    horizon: float | None = None
    # It is not hashed into `Scenario.stream`, so saving the file in another format changes no data.
    resampled: ResampledTable | None = None

    @property
    def resampled_terms(self) -> Mapping[str, Any]:
        """The values of each resampled term in the rows of its file."""
        return self.resampled.terms if self.resampled else {}

    @property
    def covariates(self) -> list[str]:
        """The covariate names, with blocks expanded."""
        names = (name for name, _ in self.variables if name not in self.smooth_names)
        return factor_grid.expand_blocks(names, dict(self.blocks))

    @cached_property
    def used_variables(self) -> set[str]:
        """The variables that have a coefficient or appear in an expression."""
        trees = [self.f, self.error, self.hazard, self.time, self.end, self.accrual, self.entry]
        trees += [self.visits.gap] if self.visits else []
        trees += [tree for _, tree in self.latent + self.variables + self.auxiliary + self.beta]
        referenced = (name for tree in trees if tree for name in find_variables(tree))
        return {*dict(self.beta), *referenced}

    @cached_property
    def has_true_curve(self) -> bool:
        """Whether f is the whole effect of t on the mean or the log hazard, and nothing else."""
        curve_variables, others = {"i", *self.smooth_names}, [self.error_mean]
        if self.hazard is not None:
            others = [self.hazard, *(tree for _, tree in self.beta)]
        return not (
            find_variables(self.f or 0.0) - curve_variables
            or any(find_variables(tree) & curve_variables for tree in others)
        )

    @cached_property
    def curves(self) -> tuple[Tree, ...] | None:
        """The part of f that belongs to each smooth variable, or None if f is not additive."""
        return split_into_curves(self.f or 0.0, self.smooth_names)

    @cached_property
    def depends_on_n(self) -> bool:
        """Whether the population depends on n other than by its substitution into the trees."""
        is_fixed = self.fixed_seed is not None
        return bool(self.generate or self.events) or is_fixed or "i" in self.used_variables

    def separate_clusters(self) -> "Design":
        """Return a design with the same distribution of a row, and if possible independent rows."""
        is_separable = self.cluster_size and self.fixed_seed is None
        return replace(self, cluster_size=1) if is_separable else self

    @property
    def options(self) -> tuple[Any, ...]:
        """The options that are hashed into `Scenario.stream`. Empty if all have their defaults."""
        options = self.log, self.end, self.fixed_seed is not None
        return () if options == (False, None, False) else options


@dataclass(frozen=True)
class Calibration:
    """The constants that give a scenario its censoring level."""

    mean: float = 0.0  # Mean of the response.
    sd: float = 1.0  # Standard deviation of the response.
    shift: float = 0.0  # Added to the censoring time, or under `log` to its logarithm.


@dataclass(frozen=True)
class Scenario:
    """One combination of factor values, with everything that is needed to draw its data."""

    factors: Factors  # n, censoring and the study's further factors.
    seeding: Factors  # `factors` without labels, so that renaming a label changes no data.
    design: Design
    mechanism: str
    seed: int
    test_rows: int
    scores_predictions: bool = False  # Whether risk scores and survival functions are scored.
    # The remaining fields are set after pilot data have been drawn.
    columns: tuple[str, ...] = ()
    grid: tuple[float, ...] | None = None  # As in `ScenarioRecord`.
    smooth_names: tuple[str, ...] = ()  # Those of a data function included.
    calibration: Calibration = Calibration()

    def __hash__(self) -> int:
        return hash(self.stream)

    @property
    def level(self) -> float | None:
        """The requested proportion of censored rows, or None if the design determines it."""
        return self.factors["censoring"]

    @property
    def horizon(self) -> float | None:
        """The time at which predictions are scored."""
        return self.design.horizon

    @cached_property
    def stream(self) -> int:
        """The seed of the data: a hash of the study's seed and this scenario's content only."""
        design, error = self.design, self.design.error
        function_name = design.generate and design.generate.name
        if isinstance(error, tuple) and error[0] == "centred":
            error = error[1]  # Centring the error shifts y, and must not change the draws.
        trees = (design.variables, design.beta, design.f, error, design.time)
        content = (*trees, function_name, self.mechanism, *design.options)
        if design.hazard is not None:
            content += (("hazard", design.hazard),)
        if design.smooth_names not in ((), ("t",)):
            content += (("smooth_names", design.smooth_names),)
        # `round_to` is omitted, so that it rounds the same draws.
        for name in OPTIONAL_STREAM_FIELDS:
            if value := getattr(design, name):
                content += ((name, value),)
        return int(compute_digest(self.seed, self.seeding, content), 16)


def format_scenario_label(factors: Factors) -> str:
    """Format `factors` in the syntax of `replay --where`, as in "n=50,censoring=0.1"."""
    return ",".join(f"{name}={value}" for name, value in factors.items() if value is not None)


def format_factor_value(factor: str, value: Any) -> str:
    """Format a factor's value for display. A censoring level becomes a percentage."""
    if factor != "censoring":
        return str(value)
    return "by time" if value is None else f"{value * 100:.6g}%"


def build_design(config: Config, factors: Factors, study_directory: Path) -> Design:
    """Substitute `factors` into the study's expressions. Raise `DesignError` if one is invalid."""
    bindings = build_bindings(config, factors)
    trees: dict[KeyPath, Tree] = {}
    key_path: KeyPath = ()
    try:
        for key_path, expression in config.get_expressions().items():
            trees[key_path] = attach_centres(bind(parse(expression), bindings))
        key_path = ("error",)
        error_mean = compute_expectation(trees.get(key_path, 0.0))
    except ValueError as error:
        raise DesignError(key_path, str(error)) from None
    if config.hazard:
        error_mean = ("unknown_mean",)
    block_sizes = factor_grid.compute_block_sizes(config, factors)
    if block_sizes:
        trees = add_block_trees(config, trees, bindings, block_sizes)
    if table := config.resampled_table:
        trees |= {("covariates", name): RESAMPLED_TREE for name in table.terms}
    smooth_trees = {str(path[-1]): tree for path, tree in trees.items() if path[0] == "t"}
    dependencies = {name: find_variables(tree) for name, tree in smooth_trees.items()}
    order = factor_grid.compute_drawing_order(config, dependencies, block_sizes)
    curves = [trees[path] for path in sorted(trees) if path[0] == "f"]
    depends = tuple(config.depends or ())
    return Design(
        n=factors["n"],
        variables=tuple(
            (name, smooth_trees[name] if name in smooth_trees else trees["covariates", name])
            for name in order
        ),
        beta=tuple(
            (name, trees["beta", name]) for name in sorted(config.beta) if ("beta", name) in trees
        ),
        f=reduce(lambda total, curve: ("add", total, curve), curves) if curves else None,
        error=trees.get(("error",)),
        error_mean=error_mean,
        hazard=trees.get(("hazard",)),
        time=trees.get(("censoring", "time")),
        generate=Code(config.generate, study_directory, depends) if config.generate else None,
        arguments=tuple(
            (name, factors[name]) for name in sorted(config.factors) if config.generate
        ),
        log=config.log,
        end=trees.get(("censoring", "end")),
        fixed_seed=config.seed if config.fixed_covariates else None,
        blocks=tuple(block_sizes.items()),
        latent=(
            *((name, trees[*observation.SHARED, name]) for name in config.shared_variables),
            *((name, trees["latent", name]) for name in config.latent),
        ),
        auxiliary=tuple((name, trees["auxiliary", name]) for name in config.auxiliary),
        accrual=resolve_accrual(trees.get(ACCRUAL)),
        events=resolve_event_count(trees.get(EVENTS), factors["n"]),
        round_to=resolve_rounding_unit(trees.get(ROUND_TO)),
        entry=trees.get(observation.ENTRY),
        is_left_censored=config.censoring.is_left,
        visits=observation.resolve_visits(
            trees.get(observation.VISIT_COUNT), trees.get(observation.VISIT_GAP)
        ),
        cluster_size=observation.resolve_cluster_size(
            trees.get(observation.CLUSTER_SIZE), factors["n"]
        ),
        shared_names=tuple(config.shared_variables),
        smooth_names=config.smooth_names,
        horizon=require_positive_constant(HORIZON, trees[HORIZON]) if config.horizon else None,
        resampled=table,
    )


def add_block_trees(
    config: Config,
    trees: dict[KeyPath, Tree],
    bindings: dict[str, Tree],
    block_sizes: dict[str, int],
) -> dict[KeyPath, Tree]:
    """Return `trees` plus the blocks, minus the coefficients of covariates that are absent.

    Raises:
        DesignError: If an expression uses a covariate beyond its block's size in this scenario.
    """
    covariates = factor_grid.expand_blocks(config.covariate_entries, block_sizes)
    available = {
        "intercept",
        "i",
        "y",
        *config.smooth_names,
        *covariates,
        *config.latent_variables,
        *config.auxiliary,
    }
    available |= {TIME_VARIABLE} if config.hazard else set()
    trees = {
        path: tree for path, tree in trees.items() if path[0] != "beta" or path[1] in available
    }
    for key_path, tree in trees.items():
        if missing := find_variables(tree) - available:
            sizes = ", ".join(f"{block} has {size}" for block, size in block_sizes.items())
            message = f"there is no {min(missing)} where the block {sizes} covariates."
            raise DesignError(key_path, message)
    for name, block in config.get_blocks().items():
        trees["covariates", name] = factor_grid.build_block_tree(name, block, bindings)
    return trees


def build_seed_factors(config: Config, factors: Factors) -> Factors:
    """Return `factors` without the scenario's name, and with each label replaced by its tree.

    Under `generate` the labels stay, because the data function receives them.
    """
    named_levels = {} if config.generate else config.get_named_levels()
    trees = {name: parse(levels[factors[name]]) for name, levels in named_levels.items()}
    return {
        name: value
        for name, value in (factors | trees).items()
        if name != "scenario" or not config.scenarios
    }


def build_scenarios(config: Config, study_directory: Path) -> tuple[Scenario, ...]:
    """Return one scenario for each factor combination of `config`."""
    is_scored = scores_predictions(config)
    return tuple(
        Scenario(
            factors,
            build_seed_factors(config, factors),
            build_design(config, factors, study_directory),
            config.censoring.mechanism,
            config.seed,
            config.test_rows,
            is_scored,
        )
        for factors in factor_grid.iter_factor_combinations(config)
    )


def list_design_columns(config: Config, covariates: list[str], has_offset: bool) -> tuple[str, ...]:
    """Return the column names of the design matrix.

    It has an intercept if `beta` names one, or if `has_offset`: f or the error's mean shifts y.
    A hazard, a latent variable in `beta`, or a data function without `beta` may shift y by any
    amount, so it has one too.
    """
    has_unknown_level = config.hazard or (config.generate and not config.beta)
    has_offset = has_offset or bool(config.beta.keys() & config.latent_variables.keys())
    has_intercept = has_offset or "intercept" in config.beta or has_unknown_level
    return ("intercept", *covariates) if has_intercept else tuple(covariates)
