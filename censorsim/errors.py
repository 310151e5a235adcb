"""Exceptions with their exit statuses, the record of a failed fit, and message formatting."""

from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

MAX_LISTED_CHOICES = 40


class Failure(NamedTuple):
    """The reason why one fit gave no result. It is stored as data and does not stop the run."""

    reason: str
    traceback: str = ""
    is_transient: bool = False  # An I/O, import or memory error, or a kill. The next run retries.


class CensorsimError(Exception):
    """An expected error, which the command reports by its message, without a traceback."""

    status = 1


class InputError(CensorsimError, ValueError):
    """An invalid study, data file or option."""

    status = 2


class Interrupted(KeyboardInterrupt):
    """The command received `signal`. Its exit status is 128 + `signal`, as in a shell."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.status = 128 + signal


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `name`, or else lists the choices."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    name = name.lower()[:100]
    anagrams = [choice for choice in by_lowercase if sorted(choice) == sorted(name)]
    if matches := anagrams or get_close_matches(name, by_lowercase, n=1):
        return f"Did you mean '{by_lowercase[matches[0]]}'?"
    names = list(by_lowercase.values())
    ellipsis = ", ..." if len(names) > MAX_LISTED_CHOICES else ""
    return f"Choose from: {', '.join(names[:MAX_LISTED_CHOICES])}{ellipsis}."


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`, as in "1,200 fits"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: list[str]) -> str:
    """Join `names` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_most_common(reasons: Counter[str]) -> str:
    """List the three most frequent `reasons` with their counts."""
    return "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(3))
