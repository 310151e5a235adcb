"""Consistency checks between the fields of `study.json`, beyond their types."""

import math
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

from pydantic import ValidationError

from censorsim import limits
from censorsim.components.measures import MEASURES, VALUE_NAME, parse_formula
from censorsim.config.figure_schema import validate_figures
from censorsim.config.scenario import Calibration
from censorsim.expressions.study_syntax import is_random
from censorsim.storage.manifest import Manifest


def format_field_path(key_path: Iterable[str | int]) -> str:
    """Format a key path as in `tables[0].digits`."""
    parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path)
    return "".join(parts).removeprefix(".")


def describe_validation_error(error: ValidationError) -> str:
    """Return the field, the value and the reason of pydantic's first error."""
    details = error.errors()[0]
    field = format_field_path(details["loc"])
    if details["type"] == "missing":
        return f"{field} is missing"
    reason = details["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return f"{field}={reprlib.repr(details['input'])}, {reason}"


def require_field(is_valid: bool, field: str, value: Any, expected: str) -> None:
    """Raise a `ValueError` that names `field`, its `value` and what is `expected`, if invalid."""
    if not is_valid:
        raise ValueError(f"{field}={reprlib.repr(value)}, expected {expected}")


def require_choices(field: str, values: Iterable[Any] | None, choices: Collection[Any]) -> None:
    """Raise a `ValueError` for the first of `values` that is not among `choices`."""
    for value in values or ():
        if value not in choices:
            require_field(False, field, value, f"one of {reprlib.repr(list(choices))}")


def validate_manifest(manifest: Manifest) -> None:
    """Raise a `ValueError` that names the first inconsistent field. A run never writes one."""
    validate_design(manifest)
    validate_outputs(manifest)
    validate_measures(manifest)
    for field, path in (("source", manifest.source), ("published", manifest.published)):
        require_field("\0" not in (path or ""), field, path, "a path without null characters")
    for key, expected_type, expected in (("machine", str, "text"), ("versions", dict, "an object")):
        value = manifest.provenance.get(key)
        require_field(isinstance(value, expected_type), f"provenance.{key}", value, expected)


def validate_design(manifest: Manifest) -> None:
    """Check the estimators, the replicate counts and the scenarios."""
    names = [estimator.name for estimator in manifest.estimators]
    require_field(len(set(names)) == len(names), "estimators", names, "distinct names")
    reference, expected = manifest.reference, f"0 <= reference < {len(names)}"
    require_field(0 <= reference < len(names), "reference", reference, expected)
    counts: dict[str, int | None] = {"replicates": manifest.replicates}
    for index, estimator in enumerate(manifest.estimators):
        counts[f"estimators[{index}].replicates"] = estimator.replicates
    for field, count in counts.items():
        is_valid = count is None or 1 <= count <= limits.MAX_REPLICATES
        require_field(is_valid, field, count, f"1 <= replicates <= {limits.MAX_REPLICATES}")
    require_field(bool(manifest.scenarios), "scenarios", [], "at least one scenario")
    constant_names = vars(Calibration())
    for index, scenario in enumerate(manifest.scenarios):
        validate_factor_values(manifest, f"scenarios[{index}].factors", scenario.factors)
        require_choices(f"scenarios[{index}].calibration", scenario.calibration, constant_names)
        if grid := scenario.grid:
            is_valid = len(grid) % len(scenario.smooth_names) == 0
            expected = "equally many values for each smooth variable"
            require_field(is_valid, f"scenarios[{index}].grid", grid, expected)
        for curve in scenario.true_curves:
            lengths = [len(curve.times), len(curve.survival), len(curve.hazard)]
            field = f"scenarios[{index}].true_curves"
            require_field(len(set(lengths)) == 1, field, lengths, "lists of equal length")
            require_choices(f"{field}.value", [curve.value], (0, 1))


def validate_factor_values(manifest: Manifest, field: str, factors: dict[str, Any]) -> None:
    """Check that `factors` gives one of the manifest's levels for each of its factors."""
    has_all_factors = factors.keys() == manifest.levels.keys()
    require_field(has_all_factors, field, factors, f"the keys {manifest.factors}")
    for name, level in factors.items():
        require_choices(f"{field}.{name}", [level], manifest.levels[name])


def validate_outputs(manifest: Manifest) -> None:
    """Check that tables, figures and printed values refer to parts of the study."""
    names = [estimator.name for estimator in manifest.estimators]
    dimensions = [*manifest.levels, "estimator", "term", "measure"]
    for index, table in enumerate(manifest.tables):
        require_choices(f"tables[{index}].estimators", table.estimators, names)
        require_choices(f"tables[{index}].rows", table.rows, dimensions)
        require_choices(f"tables[{index}].columns", table.columns, dimensions)
    for index, figure in enumerate(manifest.figures):
        require_choices(f"figures[{index}].estimators", figure.estimators, names)
    for key_path, message in validate_figures(manifest.figures, manifest.levels, None):
        raise ValueError(f"{format_field_path(key_path)}: {message}")
    for index, row in enumerate(manifest.printed):
        field = f"printed[{index}]"
        validate_factor_values(manifest, f"{field}.factors", row.factors)
        require_choices(f"{field}.estimator", [row.estimator], names)
        is_finite = is_finite_number(row.printed)
        require_field(is_finite, f"{field}.printed", row.printed, "a finite number")
        require_field(row.scale > 0, f"{field}.scale", row.scale, "scale > 0")
        require_field(row.runs > 0, f"{field}.runs", row.runs, "runs > 0")


def validate_measures(manifest: Manifest) -> None:
    """Check the requested and custom measures, the stopping rule and the confidence level."""
    has_plugin = any(estimator.is_plugin for estimator in manifest.estimators)
    for name in manifest.get_requested_measures() - MEASURES.keys() - manifest.measures.keys():
        is_plugin_value = has_plugin and bool(VALUE_NAME.fullmatch(name))
        require_field(is_plugin_value, "measure", name, "a measure or a plug-in's value")
    for name, formula in manifest.measures.items():
        expected = "an expression without random draws"
        require_field(is_measure_formula(formula), f"measures.{name}", formula, expected)
    if manifest.precision:
        tolerance = manifest.precision.relative_mcse
        require_field(tolerance > 0, "precision.relative_mcse", tolerance, "relative_mcse > 0")
    require_field(
        0 < manifest.confidence < 1, "confidence", manifest.confidence, "0 < confidence < 1"
    )


def is_finite_number(text: str) -> bool:
    """Return whether `text` parses as a finite float."""
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def is_measure_formula(formula: str) -> bool:
    """Return whether `formula` parses and contains no random draw."""
    try:
        return not is_random(parse_formula(formula))
    except ValueError:
        return False
