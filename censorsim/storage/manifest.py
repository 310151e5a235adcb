"""The schema of `study.json`, which with `fits/` is all that a reader of results needs.

Field names are JSON keys. The schema is independent of the study file's, except for tables, figures
and labels, which are stored as the study declares them. Renaming one of their keys therefore needs
a new `FORMAT` and a migration.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from censorsim.components.estimands import SURVIVAL_ESTIMANDS
from censorsim.components.kinds import CoefficientScale
from censorsim.components.logrank_settings import GROUP
from censorsim.components.measures import (
    MEASURES,
    OVERRIDABLE_MEASURES,
    PREDICTION_MEASURES,
    TIMING,
    Measure,
    build_custom_measure,
)
from censorsim.components.models import is_regression, select_columns, select_terms
from censorsim.config.figure_schema import FigureConfig
from censorsim.config.table_schema import Label, TableConfig
from censorsim.expressions.study_syntax import Tree, find_variables, parse

FORMAT = 2
MANIFEST_NAME = "study.json"
MAX_MAIN_TERMS = 50
ESTIMAND_TRUTH = ""  # The estimands' key in `simulated_truths`. No estimator has this name.


@dataclass(frozen=True)
class TrueCurve:
    """The marginal survival function and hazard of a group of rows in a hazard design."""

    covariate: str  # The binary covariate that defines the group, or "" for all rows.
    value: int  # The covariate's value in the group.
    times: list[float]
    survival: list[float]
    hazard: list[float]


@dataclass(frozen=True)
class TruthRecord:
    """True values that were computed by simulation."""

    key: str  # A digest of everything that they depend on, apart from `dependencies`.
    values: dict[str, float]  # By term.
    se: dict[str, float]  # The Monte Carlo SE of each value.
    dependencies: dict[str, str]  # Fingerprints of what user code read, by dependency.


@dataclass(frozen=True)
class ScenarioRecord:
    """A resolved scenario."""

    factors: dict[str, Any]
    key: str  # A digest of everything that its data depend on.
    stream: str  # A digest of its content and seed.
    checksum: str  # The checksum of its first data sets, before calibration.
    columns: list[str]
    truth: dict[str, float]  # The coefficients that the study states.
    grid: list[float] | None  # The values at which curves are stored: equally many per term.
    # Overrides of `truth`, by estimator name and term. None means that there is no true value.
    truth_changes: dict[str, dict[str, float | None]] = field(default_factory=dict)
    calibration: dict[str, float] = field(default_factory=dict)
    # The names of the plug-ins whose coefficients are not those of E[y | x, t].
    non_mean_plugins: list[str] = field(default_factory=list)
    true_curves: list[TrueCurve] = field(default_factory=list)  # Empty without `hazard`.
    # The time of each `rmst` and `survival` estimand.
    estimand_times: dict[str, float] = field(default_factory=dict)
    # The values of those estimands, and the large-sample limits by estimator name.
    simulated_truths: dict[str, TruthRecord] = field(default_factory=dict)
    # By estimator name: a clause that says why some of its terms have no true value.
    missing_truth_reasons: dict[str, str] = field(default_factory=dict)
    smooth_variables: list[str] = field(default_factory=list)  # An older record omits its one, "t".

    @property
    def smooth_names(self) -> tuple[str, ...]:
        """The names of the smooth variables."""
        return tuple(self.smooth_variables or ["t"]) if self.grid else ()

    def get_simulated_truth(self, name: str) -> dict[str, float]:
        """Return the values under `name` in `simulated_truths`, which may be none."""
        return self.simulated_truths[name].values if name in self.simulated_truths else {}

    def get_common_truth(self) -> dict[str, float]:
        """Return the true values that hold for an estimator unless it has its own."""
        return self.truth | self.get_simulated_truth(ESTIMAND_TRUTH)


@dataclass(frozen=True)
class EstimatorRecord:
    """The properties of an estimator that summaries and reports need."""

    name: str
    key: str  # A digest of its settings and code.
    replicates: int | None  # Overrides the study's replicate count.
    terms: list[str]  # Its kinds of term, as in `Model.terms`.
    sees_answer: bool  # Whether it uses the true response, or inputs that reveal the response.
    searched_units: int  # The maximum units per layer in an architecture search, or 0.
    short_follow_up: str  # A clause that describes the effect of short follow-up on it.
    unconverged: str = "the results are kept"  # What a fit that did not converge reports.
    covariates: list[str] | None = None  # Those that it may fit, or None for all.
    strata: list[str] = field(default_factory=list)  # These variables are never regressors.
    scale: str = "location"  # The `CoefficientScale` of its coefficients.
    group: str | None = None  # The term of a test, or None for the first covariate.

    @property
    def is_plugin(self) -> bool:
        """Whether the estimator is a user's function."""
        return "estimands" in self.terms

    @property
    def is_test(self) -> bool:
        """Whether it gives only a p-value, for the groups of its one term."""
        return GROUP in self.terms

    @property
    def is_regression(self) -> bool:
        """Whether it fits the response to covariates, as opposed to comparing survival curves."""
        return is_regression(self.terms)


@dataclass(frozen=True)
class PrintedRecord:
    """A published value, and the summary row that it is compared with."""

    table: str
    factors: dict[str, Any]
    estimator: str
    term: str
    measure: str
    printed: str  # Text, because its digits give the rounding.
    scale: float  # `printed` × `scale` is in the unit of the measure.
    runs: int  # The number of replicates behind the published value.


@dataclass(frozen=True)
class UnmatchedRecord:
    """Rows of printed values that match no estimator or scenario of the study."""

    reason: str
    row_count: int
    is_other_scenario: bool  # Another study may cover them, so they are left out of the total.


@dataclass(frozen=True)
class PrecisionRecord:
    """The stopping rule: MCSE ≤ `relative_mcse` × |value| for `measure`."""

    measure: str
    relative_mcse: float


class Cell(NamedTuple):
    """One estimator in one scenario, as indices into the manifest's lists."""

    scenario: int
    estimator: int


@dataclass(frozen=True)
class Manifest:
    """The resolved study."""

    name: str
    title: str
    source: str  # The path of the study file, relative to the results directory.
    seed: int
    replicates: int  # The maximum, if `precision` is set.
    precision: PrecisionRecord | None
    levels: dict[str, list[Any]]  # By factor name.
    scenarios: list[ScenarioRecord]
    estimators: list[EstimatorRecord]
    reference: int  # The index of the estimator that the others are compared with.
    tables: list[TableConfig]
    published: str | None  # The path of the printed values, relative to the study file.
    printed: list[PrintedRecord]
    methods: list[str]  # Sentences that describe the design.
    cautions: list[str]
    config: dict[str, Any]  # The keys of the study. Only `replay` and Slurm jobs read them.
    provenance: dict[str, Any]
    estimands: list[str] = field(default_factory=list)
    is_log: bool = False  # Whether y is the logarithm of a time.
    scores_predictions: bool = False  # As in `Scenario`.
    is_left_censored: bool = False
    confidence: float = 0.95
    solved: str = ""  # A sentence that gives the censoring time and its calibrated constants.
    measures: dict[str, str] = field(default_factory=dict)  # Formulas of custom measures, by name.
    labels: dict[str, Label] = field(default_factory=dict)
    figures: list[FigureConfig] = field(default_factory=list)
    source_digest: str = ""  # A digest of the keys in the study file, before `overrides`.
    overrides: dict[str, int] = field(default_factory=dict)
    outdated: list[str] = field(default_factory=list)  # Digests of dependencies that have changed.
    calibrated_with: dict[str, str] = field(default_factory=dict)  # Fingerprints, by dependency.
    # The current generation of stored fits, by the key of an estimator or a data function.
    generations: dict[str, int] = field(default_factory=dict)
    unmatched_printed: list[UnmatchedRecord] = field(default_factory=list)
    resolved_with: str = ""  # A digest of `scenarios` and their inputs, or "" to forbid reuse.
    aims: str = ""
    # The sentences of `methods`, by part of the ADEMP table. It is empty in older results.
    methods_by_part: dict[str, list[str]] = field(default_factory=dict)

    @property
    def factors(self) -> list[str]:
        """The factor names."""
        return list(self.levels)

    @property
    def confidence_label(self) -> str:
        """The confidence level as a percentage, such as "95%"."""
        return f"{100 * self.confidence:.10g}%"

    @property
    def shows_timing(self) -> bool:
        """Whether the study requests the timing measure, or uses it in a custom measure."""
        variables = (find_variables(parse(formula)) for formula in self.measures.values())
        return TIMING in self.get_requested_measures().union(*variables)

    def get_label(self, name: str) -> str:
        """Return the display name of a measure, term, estimator, factor or level."""
        return self.labels[name].text if name in self.labels else name

    def is_built_in(self, name: str) -> bool:
        """Return whether `name` means a built-in measure in this study."""
        if name in PREDICTION_MEASURES:
            return self.scores_predictions and name not in self.measures
        return name in MEASURES and not (name in OVERRIDABLE_MEASURES and name in self.measures)

    def get_measure(self, name: str) -> Measure:
        """Return a built-in measure described for this study, or else a custom measure."""
        if not self.is_built_in(name):
            measure = build_custom_measure(self.measures.get(name, name))
            if name in PREDICTION_MEASURES.keys() - self.measures.keys():
                return replace(measure, missing_reason="it needs `test_rows` and `horizon`")
            return measure
        measure = MEASURES[name]
        description = measure.description.replace("{level}", self.confidence_label)
        if name == "power" and any(estimator.is_test for estimator in self.estimators):
            tests = f"tests that reject at the {100 * (1 - self.confidence):.6g}% level"
            has_intervals = not all(estimator.is_test for estimator in self.estimators)
            description = f"{description}, or of {tests}" if has_intervals else f"share of {tests}"
        elif measure.plugin_description and any(
            estimator.is_plugin for estimator in self.estimators
        ):
            description += measure.plugin_description
        return replace(measure, description=description)

    def get_requested_measures(self) -> set[str]:
        """Return the measures named by tables, figures, printed values or the stopping rule."""
        names = {name for table in self.tables for name in table.measures}
        names |= {figure.measure for figure in self.figures if figure.measure}
        names |= {row.measure for row in self.printed}
        return names | {self.precision.measure} if self.precision else names

    def list_cells(self) -> list[Cell]:
        """Return every cell, ordered by scenario and then by estimator."""
        return [
            Cell(scenario, estimator)
            for scenario in range(len(self.scenarios))
            for estimator in range(len(self.estimators))
        ]

    def get_key(self, cell: Cell) -> str:
        """Return the key that identifies the fits of `cell` in the store."""
        return f"{self.scenarios[cell.scenario].key}-{self.estimators[cell.estimator].key}"

    def get_keys(self) -> set[str]:
        """Return the keys of all cells."""
        return set(map(self.get_key, self.list_cells()))

    def get_terms(self, cell: Cell) -> tuple[str, ...]:
        """Return the terms that are estimated in `cell`."""
        scenario, estimator = self.scenarios[cell.scenario], self.estimators[cell.estimator]
        columns = select_columns(scenario.columns, estimator.covariates, estimator.strata)
        estimands = self.estimands
        if SURVIVAL_ESTIMANDS in estimator.terms:
            estimands = [name for name in estimands if name in scenario.estimand_times]
        return select_terms(
            estimator.terms, columns, scenario.smooth_names, estimands, estimator.group
        )

    def get_reported_terms(self, cell: Cell) -> tuple[str, ...]:
        """Return the estimated terms of `cell`, and its smooth terms if there are several."""
        terms, smooth_names = self.get_terms(cell), self.scenarios[cell.scenario].smooth_names
        if len(smooth_names) < 2 or not self.estimators[cell.estimator].is_regression:
            return terms
        return tuple(dict.fromkeys([*terms, *smooth_names]))

    def get_truth(self, cell: Cell) -> dict[str, float]:
        """Return the true value of each term that has one in `cell`."""
        scenario, estimator = self.scenarios[cell.scenario], self.estimators[cell.estimator]
        truth = scenario.get_common_truth() | scenario.truth_changes.get(estimator.name, {})
        truth |= scenario.get_simulated_truth(estimator.name)
        return {term: value for term, value in truth.items() if value is not None}

    def get_scale(self, estimator_index: int, term: str, formula: Tree = "") -> str:
        """Return the `CoefficientScale` of an estimator's `term`, or "" if it is no coefficient.

        For the `formula` "true_mse", return the scale of what the estimator predicts.
        """
        estimator = self.estimators[estimator_index]
        if formula == "true_mse":
            return CoefficientScale.LOCATION.value if estimator.is_plugin else estimator.scale
        is_coefficient = term and term not in self.estimands and is_regression(estimator.terms)
        return estimator.scale if is_coefficient else ""

    def get_scale_label(self, estimator_index: int, term: str, formula: str = "") -> str:
        """Return the name of that scale, or "" in a study that has only shifts in location."""
        scale = self.get_scale(estimator_index, term, formula) if self.has_hazard_ratios else ""
        if scale != CoefficientScale.LOCATION:
            return scale
        return "log time ratio" if self.is_log else "shift in y"

    @property
    def has_hazard_ratios(self) -> bool:
        """Whether the coefficients of some estimator are log hazard ratios."""
        return any(e.scale == CoefficientScale.LOG_HAZARD_RATIO for e in self.estimators)

    def is_non_mean_plugin(self, cell: Cell) -> bool:
        """Return whether `cell` is a plug-in whose coefficients are not those of E[y | x, t]."""
        name = self.estimators[cell.estimator].name
        return name in self.scenarios[cell.scenario].non_mean_plugins

    def list_all_terms(self) -> list[str]:
        """Return the terms of all scenarios: design columns, smooth variables and estimands."""
        columns = dict.fromkeys(name for scenario in self.scenarios for name in scenario.columns)
        columns |= {e.group: None for e in self.estimators if e.group}
        return [*dict.fromkeys([*columns, *self.list_smooth_names()]), *self.estimands]

    def list_smooth_names(self) -> list[str]:
        """Return the smooth variables of all scenarios."""
        return list(dict.fromkeys(name for s in self.scenarios for name in s.smooth_names))

    def list_tested_terms(self) -> list[str]:
        """Return the variables whose groups some test compares."""
        cells = (cell for cell in self.list_cells() if self.estimators[cell.estimator].is_test)
        return list(dict.fromkeys(term for cell in cells for term in self.get_terms(cell)))

    def list_main_terms(self) -> list[str]:
        """Return up to `MAX_MAIN_TERMS` terms to show by default, preferring non-zero truths."""
        terms = self.list_all_terms()
        non_zero = {
            term for scenario in self.scenarios for term, value in scenario.truth.items() if value
        }
        selected = set(sorted(terms, key=lambda term: term not in non_zero)[:MAX_MAIN_TERMS])
        return [term for term in terms if term in selected]
