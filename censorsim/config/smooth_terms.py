"""The decomposition of a design's `f` into one curve for each smooth variable."""

from collections.abc import Sequence

from censorsim.expressions.study_syntax import Tree, find_variables


def extract_curve(tree: Tree, name: str) -> Tree | None:
    """Return the summands of `tree` that use the variable `name`, or None if one uses another."""
    variables = find_variables(tree)
    if name not in variables:
        return 0.0
    if variables == {name}:
        return tree
    match tree:
        case ("add" | "subtract" | "negative" as operation, *operands):
            curves = [extract_curve(operand, name) for operand in operands]
            return None if None in curves else (operation, *curves)
        case ("multiply", float(factor), operand):
            curve = extract_curve(operand, name)
            return None if curve is None else ("multiply", factor, curve)
        case ("multiply" | "divide" as operation, operand, float(factor)):
            curve = extract_curve(operand, name)
            return None if curve is None else (operation, curve, factor)
    return None


def split_into_curves(f: Tree, smooth_names: Sequence[str]) -> tuple[Tree, ...] | None:
    """Return each variable's curve up to a constant, or None if `f` is not a sum of such curves."""
    if find_variables(f) - set(smooth_names):
        return None
    curves = [extract_curve(f, name) for name in smooth_names]
    return None if None in curves else tuple(curve or 0.0 for curve in curves)
