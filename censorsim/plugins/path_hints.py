"""Hints for user code that opens a file by a relative path from another working directory.

The path is taken from the error message, so the hint covers any library, in Python and in R.
"""

import os
import re
from pathlib import Path
from typing import Any

from censorsim.plugins.code import Code
from censorsim.plugins.validation import PluginResults

QUOTES = "'\"`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
QUOTED_TEXT = re.compile(rf"(?<=[{QUOTES}])[^{QUOTES}]+(?=[{QUOTES}])")
BARE_FILE_NAME = re.compile(r"[\w./-]+\.\w+")
MAX_MESSAGE_LENGTH = 2000


def append_path_hint(message: str, code: Code) -> str:
    """Extend `message` if it names a file that exists beside the study or the code, but not in
    the working directory. Only its last line is searched, since a traceback quotes source code.
    """
    last_line = message.rstrip().rpartition("\n")[2][:MAX_MESSAGE_LENGTH]
    for name in QUOTED_TEXT.findall(last_line) + BARE_FILE_NAME.findall(last_line):
        name = name.strip().removeprefix(f"{code.working_directory}/")
        if not name or name == code.location or name.endswith(".py") or os.path.exists(name):  # noqa: PTH110
            continue
        for directory in (code.study_directory.resolve(), code.import_directory):
            if os.path.exists(path := directory / name):  # noqa: PTH110
                return (
                    f"{message.rstrip()} ({name} is not in the working directory, {Path.cwd()}, "
                    f"but {path} exists. Run the command from {directory}, or use the full path.)"
                )
    return message


def add_path_hints(result: Any, code: Code) -> None:
    """Apply `append_path_hint` to each transient failure in `result`, in place."""
    for index, failure in result.failures.items() if isinstance(result, PluginResults) else ():
        if failure.is_transient:
            reason = append_path_hint(failure.reason, code)
            traceback = failure.traceback.rstrip() + reason.removeprefix(failure.reason) + "\n"
            result.failures[index] = failure._replace(reason=reason, traceback=traceback)
