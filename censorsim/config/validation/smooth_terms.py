"""Validation of the mappings `t` and `f`, which name a design's smooth terms."""

from collections.abc import Iterator

from censorsim.components.measures import PER_CURVE
from censorsim.config import factor_grid
from censorsim.config.figure_schema import FIGURE_KINDS
from censorsim.config.schema import Config
from censorsim.config.yaml_document import ValidationIssue
from censorsim.errors import format_suggestion


def validate_curves(config: Config) -> Iterator[ValidationIssue]:
    """Check that each entry of `f` belongs to a smooth variable, and uses no other variable."""
    if not isinstance(config.f, dict) or not config.t or config.generate:
        return
    variables = {"i", *config.smooth_names, *config.list_variable_names()}
    variables.update(factor_grid.list_covariate_names(config))
    for name, expression in config.f.items():
        if name not in config.smooth_names:
            hint = format_suggestion(name, config.smooth_names)
            yield ("f", name), f"not a variable under `t`. {hint}"
        elif others := factor_grid.find_referenced_names(config, expression) & variables - {name}:
            message = (
                f"the curve of {name} cannot use {min(others)}. For a truth that is not additive, "
                "write `f` as one expression."
            )
            yield ("f", name), message


def validate_curve_figures(config: Config) -> Iterator[ValidationIssue]:
    """Check that a figure of a curve's measure names a term only among several smooth terms."""
    for index, figure in enumerate(config.figures or ()):
        measure = figure.measure or FIGURE_KINDS[figure.kind].measure
        if not figure.term or measure not in PER_CURVE:
            continue
        if len(config.smooth_names) < 2:
            message = f"{measure} has a term only in a design with several smooth terms."
            yield ("figures", index, "term"), message
        elif figure.term in factor_grid.list_covariate_names(config):
            hint = format_suggestion(figure.term, config.smooth_names)
            yield ("figures", index, "term"), f"'{figure.term}' is not a smooth term. {hint}"
