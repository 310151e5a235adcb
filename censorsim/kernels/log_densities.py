"""Each row's log-likelihood and its derivatives, eight rows at a time.

u is a residual divided by the scale. A row's log-likelihood is log f(u) for an event (`event` is 1)
and log(1 − F(u)) if it is censored (0). Its score is minus the first derivative with respect to u,
and its weight is minus the second. The log-likelihood is returned as a + log b, so that a sum over
rows needs few logarithms.
"""

import math

from censorsim.kernels.jit import helper
from censorsim.kernels.simd import Vector, broadcast, clip, compute_exp, select_positive

NORMAL, EXTREME_VALUE, LOGISTIC = range(3)
Terms = tuple[Vector, Vector, Vector, Vector]  # a, b, the score and the weight.
NORMAL_PEAK = 1.0 / math.sqrt(2.0 * math.pi)
# (x + 5) × Mills's ratio, as a polynomial in (x − 5)/(x + 5) through 22 Chebyshev points. These are
# the coefficients of each even power and the next odd one, from the highest down.
MILLS_COEFFICIENTS = (
    (8.519484915516594e-09, 7.688702846115286e-09),
    (-1.2452669166536485e-07, -4.5089770785786875e-08),
    (1.0138752589806572e-06, 1.6012927517294884e-07),
    (-6.868866338746475e-06, -9.148111117114736e-07),
    (4.1768217308592945e-05, 1.0033845951924873e-05),
    (-0.0001488150688169815, -0.00012476338552284844),
    (-0.0019999662938510387, 0.0013658672606073087),
    (0.05212550301441247, -0.007503284232610496),
    (0.4136447156897367, -0.17325473395304317),
    (1.2415470615750683, -0.7859110755523172),
    (1.9280810471531518, -1.6678665951888898),
)


@helper
def compute_mills_ratio(x: Vector) -> Vector:
    """Return (1 − Φ(x))/φ(x) for x ≥ 0, to 13 digits."""
    inverse = 1.0 / (x + 5.0)
    t = (x - 5.0) * inverse
    square, value = t * t, broadcast(0.0)
    for even, odd in MILLS_COEFFICIENTS:
        value = value * square + (even + odd * t)
    return value * inverse


@helper
def compute_censored_normal_terms(u: Vector) -> Terms:
    """Return the terms of the standard normal distribution for censored rows."""
    exponent = -0.5 * u * u
    ratio = compute_mills_ratio(clip(select_positive(u, u, 0.0 - u), 0.0, 1e8))
    density = NORMAL_PEAK * compute_exp(exponent)
    survival = 1.0 - density * ratio  # Where u ≤ 0.
    hazard = select_positive(u, 1.0, density) / select_positive(u, ratio, survival)
    return (
        select_positive(u, exponent, 0.0),
        select_positive(u, NORMAL_PEAK * ratio, survival),
        hazard,
        clip(hazard * (hazard - u), 0.0, 1.0),
    )


@helper
def compute_extreme_value_terms(u: Vector, event: Vector) -> Terms:
    """Return the terms of the minimum extreme value distribution, with 1 − F(u) = exp(−eᵘ)."""
    hazard = compute_exp(u)
    return event * u - hazard, broadcast(1.0), hazard - event, hazard


@helper
def compute_logistic_terms(u: Vector, event: Vector) -> Terms:
    """Return the terms of the standard logistic distribution."""
    odds = compute_exp(select_positive(u, 0.0 - u, u))  # Of the smaller tail.
    larger_tail = 1.0 / (1.0 + odds)
    smaller_tail, multiplier = odds * larger_tail, 1.0 + event
    return (
        select_positive(u, 0.0 - u, event * u),
        select_positive(event, larger_tail * larger_tail, larger_tail),
        multiplier * select_positive(u, larger_tail, smaller_tail) - event,
        multiplier * larger_tail * smaller_tail,
    )


@helper
def compute_row_terms(distribution: int, u: Vector, event: Vector) -> Terms:
    """Return the terms of `distribution`: `NORMAL`, `EXTREME_VALUE` or `LOGISTIC`.

    Under `NORMAL` all rows must be censored. An event's terms are simply −u²/2, `NORMAL_PEAK`, u
    and 1, and callers save time by setting them directly.
    """
    if distribution == NORMAL:
        return compute_censored_normal_terms(u)
    if distribution == EXTREME_VALUE:
        return compute_extreme_value_terms(u, event)
    return compute_logistic_terms(u, event)
