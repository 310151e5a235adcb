"""Importing of user code."""

import contextlib
import importlib
import importlib.util
import pickle
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from censorsim.errors import InputError, format_suggestion
from censorsim.plugins.code import IN_MEMORY_MODULE, Code
from censorsim.plugins.fingerprints import build_changed_dependency_error, hash_file

PACKAGE = Path(__file__).parent.parent
OPTIONAL_LIBRARIES = {"sklearn": "scikit-learn", "sksurv": "scikit-survival"}  # By module name.


def format_user_traceback(error: BaseException) -> str:
    """Return the traceback of `error`, without leading frames of censorsim and of importlib."""
    internal_prefixes = (
        str(PACKAGE),
        str(Path(importlib.__file__).parent),
        "<frozen",
        contextlib.__file__,
    )
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(internal_prefixes):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def import_file(path: Path) -> ModuleType:
    """Import `path` under its stem if that name is free, so that a process pool can import it."""
    is_taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    name = f"censorsim_user_{path.stem}" if is_taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(code: Code) -> tuple[Any, str]:
    """Import `code`, and return the object that it names and the fingerprint of its source.

    Raises:
        InputError: The import fails, or there is no callable or model of that name.
        CensorsimError: The source no longer matches `code.source_fingerprint`.
    """
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(code.import_directory))
    importlib.invalidate_caches()
    if code.location.partition(".")[0] == IN_MEMORY_MODULE and not code.pickled:
        raise InputError(f"{code.name} was given from Python. Put it in a file to use it here.")
    if code.source_fingerprint and code.file and hash_file(code.file) != code.source_fingerprint:
        raise build_changed_dependency_error(f"file {code.location}")
    try:
        if code.pickled:
            return pickle.loads(code.pickled), code.source_fingerprint
        module = import_file(code.file) if code.file else importlib.import_module(code.location)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_LIBRARIES:
            library = OPTIONAL_LIBRARIES[error.name]
            raise InputError(
                f"cannot import {code.location}: {library} is not installed. "
                f"Install it with `pip install {library}`."
            ) from None
        last_frame = traceback.extract_tb(error.__traceback__)[-1]
        is_user_file = (
            last_frame.filename.startswith(str(code.import_directory))
            and last_frame.filename != __file__
        )
        position = (
            f" ({Path(last_frame.filename).name}, line {last_frame.lineno})" if is_user_file else ""
        )
        reason = f"{type(error).__name__}: {error}"
        raise InputError(f"cannot import {code.location}{position}: {reason}") from None
    target = getattr(module, code.name, None)
    if not (callable(target) or hasattr(target, "fit")):
        callables = [key for key, value in vars(module).items() if callable(value)]
        hint = format_suggestion(code.name, callables)
        raise InputError(f"{code.location} has no function '{code.name}'. {hint}")
    fingerprint = hash_file(Path(getattr(module, "__file__", None) or ""))
    if code.source_fingerprint and fingerprint != code.source_fingerprint:
        raise build_changed_dependency_error(f"file {code.location}")
    return target, fingerprint
