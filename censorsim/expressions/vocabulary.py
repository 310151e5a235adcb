"""The vocabulary of expressions: constants, functions and random draws."""

import math
from typing import NamedTuple

CONSTANTS = {"pi": math.pi, "e": math.e}

# A function's operation has the name of the NumPy or SciPy function that computes it.
UNARY = (
    "abs sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh "
    "floor ceil round sign expit logit"
)
FUNCTIONS: dict[str, tuple[str, int]] = {name: (name, 1) for name in UNARY.split()} | {
    "normal_cdf": ("ndtr", 1),
    "normal_quantile": ("ndtri", 1),
    "log_gamma": ("gammaln", 1),
    "min": ("minimum", 2),
    "max": ("maximum", 2),
    "where": ("where", 3),
    "centred": ("centred", 1),
}

TIME_VARIABLE = "time"  # The argument of a hazard.
# Each call is replaced by its formula in `HAZARD_PARAMETERS`.
HAZARDS = {
    "weibull_hazard": "rate * shape * time^(shape - 1)",
    "gompertz_hazard": "rate * exp(shape * time)",
}
HAZARD_PARAMETERS = {"rate": None, "shape": None}


class Draw(NamedTuple):
    """A distribution that an expression can draw from."""

    method: str  # Of numpy.random.Generator, which takes the same arguments in the same order.
    parameters: dict[str, float | None]  # With their defaults.
    mean: str  # As an expression in the parameters.
    linear: tuple[str, ...] = ()  # Parameters that may be random while `mean` stays valid.


DRAWS = {
    "normal": Draw("normal", {"mean": 0, "sd": 1}, "mean", ("mean", "sd")),
    "uniform": Draw("uniform", {"low": 0, "high": 1}, "(low + high) / 2", ("low", "high")),
    "student_t": Draw("standard_t", {"df": None}, "0", ("df",)),
    "cauchy": Draw("standard_cauchy", {}, "0"),
    "logistic": Draw("logistic", {"loc": 0, "scale": 1}, "loc", ("loc", "scale")),
    "laplace": Draw("laplace", {"loc": 0, "scale": 1}, "loc", ("loc", "scale")),
    "gumbel": Draw(
        "gumbel", {"loc": 0, "scale": 1}, "loc + 0.5772156649015329 * scale", ("loc", "scale")
    ),
    "exponential": Draw("exponential", {"scale": 1}, "scale", ("scale",)),
    "weibull": Draw("weibull", {"shape": None}, "exp(log_gamma(1 + 1 / shape))"),
    "lognormal": Draw("lognormal", {"mean": 0, "sigma": 1}, "exp(mean + sigma^2 / 2)"),
    "gamma": Draw("gamma", {"shape": None, "scale": 1}, "shape * scale", ("shape", "scale")),
    "chisquare": Draw("chisquare", {"df": None}, "df", ("df",)),
    "beta": Draw("beta", {"a": None, "b": None}, "a / (a + b)"),
    "bernoulli": Draw("binomial", {"p": None}, "p", ("p",)),
    "binomial": Draw("binomial", {"trials": None, "p": None}, "trials * p", ("trials", "p")),
    "poisson": Draw("poisson", {"lam": 1}, "lam", ("lam",)),
}

# The mean of a draw's logarithm, which is the error of an accelerated failure time model.
LOG_MEANS = {
    "exponential": "log(scale) - 0.5772156649015329",
    "weibull": "-0.5772156649015329 / shape",
    "lognormal": "mean",
}

# Names from R or from mathematical notation, and the function to suggest for each.
FUNCTION_SUGGESTIONS = {
    "ln": "log",
    "ifelse": "where",
    "pmin": "min",
    "pmax": "max",
    "t": "student_t",
    "pnorm": "normal_cdf",
    "qnorm": "normal_quantile",
    "plogis": "expit",
    "centered": "centred",
}
# R's generators: their parameters after n, with R's defaults, and the equivalent expression.
R_DRAWS: dict[str, tuple[dict[str, str], str]] = {
    "rnorm": ({"mean": "0", "sd": "1"}, "normal({mean}, {sd})"),
    "runif": ({"min": "0", "max": "1"}, "uniform({min}, {max})"),
    "rt": ({"df": "df"}, "student_t({df})"),
    "rexp": ({"rate": "1"}, "exponential(1/{rate})"),
    "rgamma": ({"shape": "shape", "rate": "1"}, "gamma({shape}, 1/{rate})"),
    "rweibull": ({"shape": "shape", "scale": "1"}, "{scale} * weibull({shape})"),
    "rlnorm": ({"meanlog": "0", "sdlog": "1"}, "lognormal({meanlog}, {sdlog})"),
    "rlogis": ({"location": "0", "scale": "1"}, "logistic({location}, {scale})"),
    "rcauchy": ({"location": "0", "scale": "1"}, "{location} + {scale} * cauchy()"),
    "rchisq": ({"df": "df"}, "chisquare({df})"),
    "rbeta": ({"shape1": "shape1", "shape2": "shape2"}, "beta({shape1}, {shape2})"),
    "rbinom": ({"size": "size", "prob": "prob"}, "binomial({size}, {prob})"),
    "rpois": ({"lambda": "lambda"}, "poisson({lambda})"),
}
