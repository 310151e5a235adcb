"""Rounding of values to the precision that their Monte Carlo SEs support."""

import math
from collections.abc import Iterable
from statistics import median_high

MAX_DECIMALS = 7  # Values that need more, and values from 1e7, use scientific notation.


def format_fixed(value: float, decimals: int) -> str:
    """Format `value` without a negative zero. Negative `decimals` round to tens and beyond."""
    return f"{value:z.{decimals}f}" if decimals >= 0 else f"{round(value, decimals):z.0f}"


def choose_decimals(value: float, mcse: float) -> int | None:
    """Return the decimals that reach the first digit of `mcse`, or its second after a 1 or 2.

    Returns None if either number is not finite, or if `mcse` is zero or negligible.
    """
    if not (math.isfinite(value) and 0 < mcse < math.inf) or mcse < 1e-12 * abs(value):
        return None
    return -math.floor(math.log10(mcse / 2.95))


def choose_shared_decimals(values: Iterable[tuple[float, float]]) -> int | None:
    """Return the median of `choose_decimals` over (value, Monte Carlo SE) pairs, or None."""
    candidates = [count for pair in values if (count := choose_decimals(*pair)) is not None]
    return median_high(candidates) if candidates else None


def can_use_decimals(decimals: int, value: float, mcse: float) -> bool:
    """Whether `decimals` neither rounds `value` away nor adds over two digits of noise."""
    preferred = choose_decimals(value, mcse)
    if preferred is None or preferred < decimals:
        return 0 <= decimals <= MAX_DECIMALS and (preferred is None or preferred >= decimals - 2)
    shows_two_digits = abs(value) >= 10.0 ** (1 - decimals)
    return 0 <= decimals <= MAX_DECIMALS and (preferred <= decimals + 1 or shows_two_digits)


def format_with_mcse(value: float, mcse: float, decimals: int | None = None) -> tuple[str, str]:
    """Return the formatted value and its Monte Carlo SE in parentheses.

    If `decimals` is None, the precision comes from `choose_decimals`.
    """
    if not math.isfinite(value):
        return "–", ""
    preferred = choose_decimals(value, mcse)
    if preferred is None:
        text = f"{value:.3f}" if value in (0, 1) else f"{value:.4g}"
        text = text if decimals is None or abs(value) >= 1e7 else format_fixed(value, decimals)
        return text, "(0)" if math.isfinite(mcse) else ""
    magnitude = max(abs(value), mcse)
    if magnitude >= 1e7 or (decimals is None and preferred > MAX_DECIMALS):
        return f"{value:.{max(0, math.floor(math.log10(magnitude)) + preferred)}e}", f"({mcse:.0e})"
    decimals = preferred if decimals is None else decimals
    nonzero_mcse = max(mcse, 0.6 * 10.0**-decimals)  # A positive SE must not round to zero.
    return format_fixed(value, decimals), f"({format_fixed(nonzero_mcse, decimals)})"
