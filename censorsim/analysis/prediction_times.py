"""The times of `--at`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from censorsim.data.arrays import Array
from censorsim.data.response import Response
from censorsim.errors import InputError

MAX_TIME_COUNT = 100


def format_time(time: float) -> str:
    """Format `time` with the fewest digits that identify it."""
    return repr(float(time)).removesuffix(".0")


def parse_times(arguments: Iterable[str]) -> tuple[float, ...]:
    """Return the distinct numbers in comma-separated `arguments`, in ascending order."""
    times = set()
    for text in (part.strip() for argument in arguments for part in argument.split(",")):
        try:
            time = float(text)
        except ValueError:
            time = math.nan
        if not math.isfinite(time):
            raise InputError(
                f"--at: '{text[:40]}' is not a finite number. Give times in the units of the "
                "data, as in 365,1825."
            )
        times.add(time)
    if len(times) > MAX_TIME_COUNT:
        raise InputError(f"--at: there are {len(times):,} times; the limit is {MAX_TIME_COUNT}.")
    return tuple(sorted(times))


def check_positive_times(times: Sequence[float], response: Response, is_log: bool) -> None:
    """Raise `InputError` if one of the ascending `times` is at most 0 and every z is above 0."""
    if times and times[0] <= 0 and (is_log or response.z.min() > 0):
        raise InputError(
            f"--at: {format_time(times[0])} is not above zero, as every time in the data is."
        )


def convert_times(times: Sequence[float] | Array, is_log: bool) -> Array:
    """Return `times` on the scale of z, where a time of at most 0 has the logarithm −inf."""
    values = np.asarray(times, float)
    with np.errstate(divide="ignore"):
        return np.log(values.clip(min=0)) if is_log else values
