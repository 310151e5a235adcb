"""The expectation of an expression, conditional on its row's variables. Draws are independent."""

from censorsim.expressions.study_syntax import Tree, bind, find_variables, is_random, parse
from censorsim.expressions.trees import walk_tree
from censorsim.expressions.vocabulary import DRAWS, LOG_MEANS


def compute_expectation(tree: Tree) -> Tree:
    """Return the tree of E[tree]. Subtrees with no closed form go to `build_unresolved_mean`."""
    if not isinstance(tree, tuple) or not is_random(tree):
        return tree
    operation, *args = tree
    if operation == "centred":
        return 0.0
    if operation in DRAWS:
        draw = DRAWS[operation]
        parameters = dict(zip(draw.parameters, args, strict=True))
        if all(key in draw.linear or not is_random(arg) for key, arg in parameters.items()):
            variables = find_variables(mean := parse(draw.mean))
            return bind(mean, {key: compute_expectation(parameters[key]) for key in variables})
    elif operation == "log" and args[0][0] in LOG_MEANS and not any(map(is_random, args[0][1:])):
        name, *values = args[0]
        return bind(parse(LOG_MEANS[name]), dict(zip(DRAWS[name].parameters, values, strict=True)))
    elif operation in ("add", "subtract", "multiply", "negative"):
        means = [compute_expectation(arg) for arg in args]
        return 0.0 if operation == "multiply" and 0.0 in means else bind((operation, *means), {})
    elif operation == "divide":
        numerator, inverse = compute_expectation(args[0]), ("divide", 1.0, args[1])
        return (
            0.0
            if numerator == 0.0
            else bind(("multiply", numerator, build_unresolved_mean(inverse)), {})
        )
    elif operation == "where":
        true_mean, false_mean = compute_expectation(args[1]), compute_expectation(args[2])
        if true_mean == false_mean:
            return true_mean
        is_bernoulli = isinstance(args[0], tuple) and args[0][0] == "bernoulli"
        probability = compute_expectation(args[0] if is_bernoulli else ("not_equal", args[0], 0.0))
        return ("add", false_mean, ("multiply", probability, ("subtract", true_mean, false_mean)))
    return build_unresolved_mean(tree)


def build_unresolved_mean(tree: Tree) -> Tree:
    """Return a placeholder for E[tree], or `tree` itself if it is not random.

    The placeholder is ("unknown_mean", *variables) if `tree` has variables, and otherwise
    ("simulated_mean", tree).
    """
    if not is_random(tree):
        return tree
    if variables := find_variables(tree):
        return ("unknown_mean", *sorted(variables))
    return ("simulated_mean", tree)


def attach_centres(tree: Tree) -> Tree:
    """Return `tree` with the expectation of e as the second argument of each centred(e)."""
    if not isinstance(tree, tuple):
        return tree
    operation, args = tree[0], [attach_centres(arg) for arg in tree[1:]]
    if operation != "centred":
        return (operation, *args)
    mean = compute_expectation(args[0])
    for subtree in walk_tree(mean):
        if isinstance(subtree, tuple) and subtree[0] == "unknown_mean":
            raise ValueError(
                f"its mean given {', '.join(subtree[1:])} has no formula, so it cannot be centred. "
                "Write it as a sum of products, as in exp(x1) * log(exponential(1))."
            )
    return ("centred", args[0], mean)
