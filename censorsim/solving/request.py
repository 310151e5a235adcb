"""The validated options of `solve`, and the studies that it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from censorsim import limits
from censorsim.components import field_types as v
from censorsim.components.estimator import Estimator
from censorsim.components.measures import MEASURES, PROPORTION, TIMING, build_custom_measure
from censorsim.config.factor_grid import Factors, iter_factor_combinations
from censorsim.config.loader import Study, derive_study
from censorsim.config.table_schema import TableConfig, parse_measure_name
from censorsim.config.validation.measures import describe_unknown_measure
from censorsim.errors import InputError, format_suggestion

DEFAULT_RANGE_RATIO = 4  # Around the only value that a study gives.
MIN_PRECISION, MAX_PRECISION = 0.001, 0.5


def parse_option(name: str, parse: Callable[[Any], Any], value: Any) -> Any:
    """Return `parse(value)`, or raise its `ValueError` as an `InputError` for `name`."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def parse_number(value: Any) -> float:
    """Return a number that may be written as a percentage."""
    return v.parse_percentage(v.parse_text(value))


def parse_range(between: str | Sequence[Any]) -> tuple[float, float]:
    """Return the ends of a range, from a pair or from text such as "50,2000"."""
    ends = between.split(",") if isinstance(between, str) else list(between)
    if len(ends) != 2:
        raise ValueError(f"give two numbers, as in 50,2000, and not {len(ends)}.")
    low, high = sorted(map(parse_number, ends))
    if low == high:
        raise ValueError(f"both ends are {low:g}.")
    return low, high


def choose_range(factor: str, levels: list[float]) -> tuple[float, float]:
    """Return the default range: that of the study's `levels`, or one around a single level."""
    low, high = min(levels), max(levels)
    if low < high:
        return low, high
    if low <= 0 or factor == "censoring":
        raise InputError(f"between: give the range of {factor} to search, as in LOW,HIGH.")
    return low / DEFAULT_RANGE_RATIO, low * DEFAULT_RANGE_RATIO


@dataclass(frozen=True)
class SolveRequest:
    """Find the value of `factor` in `between` at which `measure` equals `target`."""

    study: Study
    factor: str
    measure: str
    term: str | None
    target: float
    between: tuple[float, float]
    precision: float

    @classmethod
    def from_options(
        cls,
        study: Study,
        factor: str,
        measure: str,
        target: Any,
        term: str | None,
        between: str | Sequence[Any] | None,
        precision: Any,
    ) -> "SolveRequest":
        """Parse the options, as text or numbers. Raise `InputError` for an invalid one."""
        numeric_levels = {
            name: levels
            for name, levels in study.config.get_factor_levels().items()
            if not any(isinstance(level, str | None) for level in levels)
        }
        if factor not in numeric_levels:
            hint = format_suggestion(factor, numeric_levels)
            raise InputError(f"for: '{factor}' is not a numeric factor of the study. {hint}")
        measure = parse_option("measure", parse_measure_name, measure)
        if message := describe_unknown_measure(study.config, measure):
            raise InputError(f"measure: {message}")
        if measure == TIMING:
            raise InputError("measure: timings differ between runs, so they have no solution.")
        precision = parse_option("precision", v.parse_proportion, precision)
        if not MIN_PRECISION <= precision <= MAX_PRECISION:
            allowed = f"{MIN_PRECISION:.1%} to {MAX_PRECISION:.0%}"
            raise InputError(f"precision: {100 * precision:g}% is outside {allowed}.")
        if between is None:
            ends = choose_range(factor, numeric_levels[factor])
        else:
            ends = parse_option("between", parse_range, between)
        for end in ends if factor == "censoring" else ():
            parse_option("between", v.parse_proportion, end)
        if factor == "n" and not 1 <= ends[0] < ends[1] <= limits.MAX_ROWS:
            raise InputError(
                f"between: n must be at least 1, and not above the limit of {limits.MAX_ROWS:,}."
            )
        target = parse_option("target", parse_number, target)
        request = cls(study, factor, measure, term, target, ends, precision)
        if request.is_proportion and not 0 < target < 1:
            raise InputError(
                f"target: {measure} is a proportion, and {target:g} is not between 0 and 1. "
                "Write it as in 0.8 or 80%."
            )
        return request

    @property
    def is_proportion(self) -> bool:
        """Whether the measure is the mean of an indicator."""
        formula = self.study.config.measures.get(self.measure)
        measure = build_custom_measure(formula) if formula else MEASURES.get(self.measure)
        return measure is not None and measure.function == PROPORTION

    def list_combinations(self) -> list[Factors]:
        """Return each distinct combination of the other factors."""
        combinations = (
            {name: value for name, value in factors.items() if name != self.factor}
            for factors in iter_factor_combinations(self.study.config)
        )
        return list({tuple(factors.items()): factors for factors in combinations}.values())

    def build_study(
        self, factors: Factors, estimator: Estimator, values: list[float], replicates: int
    ) -> Study:
        """Return the study of `estimator` alone at `values`, with the other `factors` fixed.

        Under a paired measure, the reference estimator comes before it.
        """
        config, estimators = self.study.config, [estimator]
        levels = {name: [value] for name, value in factors.items()} | {self.factor: values}
        if self.measure in MEASURES and MEASURES[self.measure].paired:
            by_name = {each.name: each for each in config.estimators}
            reference = by_name[config.reference or config.estimators[0].name]
            estimators = [estimator] if reference is estimator else [reference, estimator]
        named_levels = {
            name: {factors[name]: labels[factors[name]]}
            for name, labels in config.get_named_levels().items()
        }
        changes = dict.fromkeys(["scenarios", "figures", "published", "reference"]) | {
            "n": levels["n"],
            "factors": {name: named_levels.get(name) or levels[name] for name in config.factors},
            "estimators": estimators,
            "tables": [TableConfig(measures=[self.measure])],
        }
        if config.censoring.level or self.factor == "censoring":
            changes["censoring"] = config.censoring.model_copy(
                update={"level": levels["censoring"]}
            )
        return derive_study(self.study, config.model_copy(update=changes), replicates)

    def requires_integers(self, factors: Factors, estimator: Estimator) -> bool:
        """Return whether the factor takes only whole numbers, as a count does."""
        config = self.study.config
        levels = config.get_factor_levels()[self.factor]
        if self.factor == "n" or not all(isinstance(level, int) for level in levels):
            return self.factor == "n"
        has_whole_ends = all(end.is_integer() for end in map(float, self.between))
        if config.generate or (estimator.target and estimator.factor_references):
            return has_whole_ends  # User code gets the values as they are.
        try:
            self.build_study(factors, estimator, [max(levels) - 0.5], 2)
        except InputError:
            return True
        return False
