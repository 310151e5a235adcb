"""Which kernels each estimator calls, and with which argument types.

numba would find this out one call at a time. Knowing it beforehand lets several processes compile
at once. `tests/kernels/test_catalog.py` records catalog.json. A call that it lacks still works,
and is compiled when it happens. A kernel's name is "module:function".
"""

import inspect
import json
import pkgutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind

CATALOG_FILE = Path(__file__).with_suffix(".json")
# The callers that are not estimators.
SIMULATION, REAL_DATA, SCORING = "simulation", "real data", "scoring"


@cache
def read_catalog() -> dict[str, dict[str, list[str]]]:
    """Return the kernels of each caller under "callers", and their types under "signatures"."""
    return json.loads(CATALOG_FILE.read_bytes())


def format_caller(estimator: Estimator) -> str:
    """Return the key of `estimator` in the catalog, such as "stute linear with se"."""
    suffix = "without se" if estimator.se in ("none", "bootstrap") else "with se"
    tail = "and fitted tail" if estimator.settings.get("tail") == "fitted" else ""
    return " ".join(filter(None, (estimator.correction_name, estimator.model_name, suffix, tail)))


def format_variant(caller: str, kind: ResponseKind) -> str:
    """Return the key of the further kernels that `caller` needs for a response of `kind`."""
    return f"{caller} under {kind}"


def list_kernels(
    estimators: Iterable[Estimator],
    is_simulated: bool = True,
    response_kinds: frozenset[ResponseKind] = frozenset(),
) -> list[str]:
    """Return the kernels that fit `estimators`, score the fits, and draw or prepare the data."""
    callers = {SCORING, SIMULATION if is_simulated else REAL_DATA}
    for estimator in estimators:
        caller, kinds = format_caller(estimator), estimator.select_response_kinds(response_kinds)
        callers |= {caller, *(format_variant(caller, kind) for kind in kinds)}
    return sorted({name for key in callers for name in read_catalog()["callers"].get(key, ())})


def import_kernel(name: str) -> Any:
    """Return the dispatcher of the kernel `name`."""
    return pkgutil.resolve_name(f"censorsim.kernels.{name}")


def load_kernel(name: str) -> None:
    """Load each signature of the kernel `name` from the cache, or else compile it."""
    from numba.core import types

    dispatcher = import_kernel(name)
    namespace = dispatcher.py_func.__globals__ | vars(types)  # The former has the named tuples.
    for signature in read_catalog()["signatures"][name]:
        dispatcher.compile(eval(signature, namespace))


def is_compiled(name: str) -> bool:
    """Return whether the kernel `name` is loaded in this process or is in the cache."""
    dispatcher = import_kernel(name)
    return bool(dispatcher.overloads or dispatcher._cache.list_files())


def count_source_lines(names: Iterable[str]) -> int:
    """Count the lines of these kernels and of the functions they call, to predict compile time."""
    functions = [import_kernel(name).py_func for name in names]
    for function in functions:  # The list grows as callees are found.
        namespaces = [function.__globals__]
        namespaces += [vars(value) for value in namespaces[0].values() if inspect.ismodule(value)]
        for namespace in namespaces:
            callees = (namespace.get(name) for name in function.__code__.co_names)
            functions += {callee.py_func for callee in callees if hasattr(callee, "py_func")} - {
                *functions
            }
    return sum(len(inspect.getsourcelines(function)[0]) for function in functions)
