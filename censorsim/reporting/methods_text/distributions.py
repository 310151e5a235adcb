"""Descriptions of distributions and expressions for the methods paragraph."""

import re

from censorsim.expressions.study_syntax import Tree, parse

STANDARD_DISTRIBUTIONS: dict[Tree, str] = {
    ("normal", 0, 1): "standard normal",
    ("logistic", 0, 1): "standard logistic",
    ("laplace", 0, 1): "standard Laplace",
    ("gumbel", 0, 1): "standard Gumbel for maxima",
    ("lognormal", 0, 1): "standard lognormal",
}
# Each template has one replacement field per parameter of the distribution.
DISTRIBUTION_TEMPLATES = {
    "normal": "normal with mean {} and SD {}",
    "uniform": "uniform on ({}, {})",
    "student_t": "Student's t with {} degrees of freedom",
    "cauchy": "standard Cauchy",
    "logistic": "logistic with location {} and scale {}",
    "laplace": "Laplace with location {} and scale {}",
    "gumbel": "Gumbel for maxima with location {} and scale {}",
    "exponential": "exponential with mean {}",
    "weibull": "Weibull with shape {} and scale 1",
    "lognormal": "lognormal with mean {} and SD {} on the log scale",
    "gamma": "gamma with shape {} and scale {}",
    "chisquare": "chi-squared with {} degrees of freedom",
    "beta": "beta with shapes {} and {}",
    "bernoulli": "Bernoulli with probability {}",
    "binomial": "binomial with {} trials and probability {}",
    "poisson": "Poisson with mean {}",
}


def describe_distribution(tree: Tree) -> str:
    """Describe a single draw whose arguments are numbers or names. Return "" for other trees."""
    match tree:
        case ("multiply", "τ", ("uniform", 0, 1)):
            return "uniform on (0, τ)"
        case ("centred", draw) if description := describe_distribution(draw):
            return f"{description}, less its mean"
        case (name, *arguments) if name in DISTRIBUTION_TEMPLATES and tuple not in map(
            type, arguments
        ):
            parameters = [
                argument if isinstance(argument, str) else f"{argument:.7g}"
                for argument in arguments
            ]
            return STANDARD_DISTRIBUTIONS.get(tree) or DISTRIBUTION_TEMPLATES[name].format(
                *parameters
            )
    return ""


def format_expression(expression: str) -> str:
    """Rewrite `expression` in mathematical notation."""
    text = re.sub(r"\bnormal\(0, ?1\)", "N(0, 1)", expression.replace("**", "^"))
    text = text.replace("`", "")
    return re.sub(r" ?\* ?", "·", text).replace(" - ", " − ")


def describe_expression(expression: str) -> str:
    """Describe `expression` as a named distribution if it is one, and else as a formula."""
    return describe_distribution(parse(expression)) or format_expression(expression)
