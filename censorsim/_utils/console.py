"""Plain listings, and notices and progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

LOG_INTERVAL = 15.0  # Seconds until the first line in a log; later gaps grow to ten times that.

SILENT = ContextVar("silent", default=False)

ProgressCallback = Callable[[float, str], None]


@contextmanager
def suppress_output(enabled: bool = True) -> Iterator[None]:
    """Suppress this thread's notices and progress, if `enabled`."""
    token = SILENT.set(enabled)
    try:
        yield
    finally:
        SILENT.reset(token)


def print_notice(text: str) -> None:
    """Print to standard error. On a terminal, first clear any progress bar from the line."""
    if not SILENT.get():
        print(f"\r\x1b[K{text}" if sys.stderr.isatty() else text, file=sys.stderr, flush=True)


def format_listing(header: Iterable[str], rows: Iterable[Iterable[Any]], right: int = 0) -> str:
    """Return a plain table whose last `right` columns are right-aligned."""
    from tabulate import tabulate

    header = list(header)
    align = ["left"] * (len(header) - right) + ["right"] * right
    return tabulate(rows, header, disable_numparse=True, colalign=align)


def format_duration(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 10 else str(timedelta(seconds=round(seconds)))


@contextmanager
def show_progress(log_interval: float | None = None) -> Iterator[ProgressCallback]:
    """Yield update(proportion, text), which draws a bar on a terminal or logs occasional lines.

    `log_interval` is the time in seconds until the first line, and defaults to LOG_INTERVAL.
    """
    start_time = time.monotonic()

    def format_remaining_time(proportion: float) -> str:
        seconds_left = (
            (time.monotonic() - start_time) * (1 - proportion) / proportion
            if proportion > 0
            else None
        )
        return "" if seconds_left is None else f"about {format_duration(seconds_left)} left"

    if sys.stderr.isatty() and not SILENT.get():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(), TaskProgressColumn(), text
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=1)
            yield lambda proportion, text: bar.update(
                task,
                completed=proportion,
                description=f"{text}  {format_remaining_time(proportion)}",
            )
        return

    next_log_time = log_interval or LOG_INTERVAL

    def log_progress(proportion: float, text: str) -> None:
        nonlocal next_log_time
        if (elapsed := time.monotonic() - start_time) >= next_log_time:
            next_log_time = elapsed + min(elapsed, 10 * LOG_INTERVAL)
            print_notice(f"{proportion:.0%}  {text}  {format_remaining_time(proportion)}".rstrip())

    yield log_progress
