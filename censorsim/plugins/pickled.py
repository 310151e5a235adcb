"""Serialization of functions that are passed from Python and have no file, as in a notebook."""

import hashlib
import io
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle


class PickledFunction(NamedTuple):
    """A serialized function, and the fingerprint that enters its cache key."""

    content: bytes  # The function, with the values and other functions that it refers to.
    fingerprint: str


class FingerprintPickler(cloudpickle.Pickler):
    """Omits file names and line numbers, so that moving code does not change its fingerprint."""

    def persistent_id(self, item: Any) -> Any:
        """Return a location-independent substitute for `item`, or None to pickle it normally."""
        if isinstance(item, CodeType):
            names = item.co_names, item.co_varnames, item.co_freevars, item.co_cellvars
            shape = item.co_argcount, item.co_posonlyargcount, item.co_kwonlyargcount, item.co_flags
            return [item.co_code, item.co_exceptiontable, *item.co_consts, repr((names, shape))]
        if type(item) is frozenset and all(type(element) is str for element in item):
            return sorted(item)
        if type(item) is dict and item.get("__name__") == "__main__" and "__file__" in item:
            return [{key: value for key, value in item.items() if key != "__file__"}]
        return None


def pickle_function(function: Any) -> PickledFunction:
    """Serialize `function` with everything that it refers to, and fingerprint it."""
    FingerprintPickler(stream := io.BytesIO()).dump(function)
    return PickledFunction(
        cloudpickle.dumps(function), hashlib.sha256(stream.getvalue()).hexdigest()[:16]
    )
