"""Rewrites the command-line options in an error message as parameters of `censorsim.fit`."""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from censorsim.errors import InputError

OPTION_PATTERN = re.compile(r"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)\b")
# A suggested option with its value, which is quoted for a shell and ends a sentence.
SUGGESTION_PATTERN = re.compile(
    r"""(?<=give )--(where|missing|keep-level) ((?:'[^']*'|"'")+|[^\s'"\\]+)(?=\.(?:\s|$))"""
)


def replace_options(message: str, parameters: Collection[str]) -> str:
    """Return `message` with each option that matches one of `parameters` in Python syntax."""

    def format_argument(match: re.Match[str]) -> str:
        return f"{match[1].replace('-', '_')}={shlex.split(match[2])[0]!r}"

    def format_parameter(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        return f"`{name}`" if name in parameters else match[0]

    return OPTION_PATTERN.sub(format_parameter, SUGGESTION_PATTERN.sub(format_argument, message))


@contextmanager
def name_parameters_in_errors(parameters: Collection[str]) -> Iterator[None]:
    """Apply `replace_options` to the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        error.args = (replace_options(str(error), parameters),)
        raise
