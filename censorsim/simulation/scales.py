"""The exact conversion between shifts in y and log hazard ratios.

It exists if y = location + Xβ + spread × log E for a standard exponential E. The hazards are then
proportional, with log hazard ratios −β / spread.
"""

import math
from typing import NamedTuple

import numpy as np

from censorsim.config.scenario import Design
from censorsim.expressions.study_syntax import Tree, is_random
from censorsim.simulation.hazard_form import find_weibull_form, simplify


class ExtremeValueForm(NamedTuple):
    """The distribution of location + spread × log E, for a standard exponential E."""

    location: float
    spread: float

    def transform(self, multiplier: float = 1.0, shift: float = 0.0) -> "ExtremeValueForm":
        """Return the form of multiplier × this variable + shift."""
        return ExtremeValueForm(multiplier * self.location + shift, multiplier * self.spread)


def fold_constants(tree: Tree) -> Tree:
    """Apply `simplify` to the subtrees without draws, and drop the products with a zero factor."""
    if not isinstance(tree, tuple) or tree[0] in ("simulated_mean", "unknown_mean"):
        return tree
    folded = (tree[0], *map(fold_constants, tree[1:]))
    if 0.0 in {"multiply": folded[1:], "divide": folded[1:2]}.get(tree[0], ()):
        return 0.0
    return folded if is_random(folded) else simplify(folded)


def match_logarithm(tree: Tree) -> ExtremeValueForm | None:
    """Return the form of log(tree), or None unless `tree` is a scaled power of a Weibull draw."""
    match tree:
        case ("exponential", float(scale)) if scale > 0:
            return ExtremeValueForm(math.log(scale), 1.0)
        case ("weibull", float(shape)) if shape > 0:
            return ExtremeValueForm(0.0, 1 / shape)
        case ("negative", ("log", ("uniform", 0.0, 1.0))):
            return ExtremeValueForm(0.0, 1.0)
        case ("multiply", float(factor), operand) | ("multiply", operand, float(factor)):
            form = match_logarithm(operand) if factor > 0 else None
            return form and form.transform(shift=math.log(factor))
        case ("divide", operand, float(divisor)) if divisor > 0:
            return match_logarithm(("multiply", operand, 1 / divisor))
        case ("power", operand, float(exponent)):
            return (form := match_logarithm(operand)) and form.transform(exponent)
    return None


def match_error(tree: Tree) -> ExtremeValueForm | None:
    """Return the form of an error with folded constants. Its `spread` may be negative."""
    match tree:
        case ("gumbel", float(location), float(scale)):
            return ExtremeValueForm(location, -scale)
        case ("log", operand):
            return match_logarithm(operand)
        case ("negative", operand):
            multiplier, shift = -1.0, 0.0
        case ("multiply", float(multiplier), operand) | ("multiply", operand, float(multiplier)):
            shift = 0.0
        case ("divide", operand, float(divisor)) if divisor:
            multiplier, shift = 1 / divisor, 0.0
        case ("add", float(shift), operand) | ("add", operand, float(shift)):
            multiplier = 1.0
        case ("centred", operand, _):
            form = match_error(operand)
            return form and form._replace(location=np.euler_gamma * form.spread)
        case ("subtract", operand, float(subtrahend)):
            multiplier, shift = 1.0, -subtrahend
        case ("subtract", float(shift), operand):
            multiplier = -1.0
        case _:
            return None
    return (form := match_error(operand)) and form.transform(multiplier, shift)


def find_extreme_value_form(design: Design) -> ExtremeValueForm | None:
    """Return the distribution of y where Xβ + f = 0, or None if the scales do not convert."""
    if design.hazard is not None:
        baseline = find_weibull_form(design)
        return baseline and ExtremeValueForm(-math.log(baseline.rate), 1.0).transform(
            1 / baseline.shape
        )
    form = None if design.error is None else match_error(fold_constants(design.error))
    return form if form and form.spread > 0 else None
