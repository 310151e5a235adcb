"""Building a study from a dict, in which `use`, `model` and `generate` may be functions."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from censorsim.components.field_types import Quoted
from censorsim.config.loader import Study, build_study
from censorsim.config.yaml_document import Document, KeyPath, describe_exceeded_limit
from censorsim.plugins.code import IN_MEMORY_MODULE
from censorsim.plugins.pickled import PickledFunction, pickle_function

# Names the study and its results. Relative paths resolve against the working directory.
VIRTUAL_STUDY_PATH = Path("study")
FUNCTION_KEYS = (("generate",), ("estimators", "use"), ("estimators", "model"))


def is_code(value: Any) -> bool:
    """Return whether `value` is a function, a class, or an instance of a model."""
    return callable(value) or hasattr(value, "fit")


def get_function_name(function: Any) -> str:
    """Return the name of a function, a partial or a model's class, or else "function"."""
    default = type(function).__name__ if hasattr(function, "fit") else ""
    name = getattr(getattr(function, "func", function), "__name__", default)
    return name if name.isidentifier() else "function"


def build_value_error(key_path: KeyPath, message: str) -> Exception:
    """Return an `InputError` for the value at `key_path`."""
    return Document(VIRTUAL_STUDY_PATH, None, {}).build_input_error([(key_path, message)])


class DictConverter:
    """Converts Python values to the plain data of a study file, and collects the functions."""

    def __init__(self) -> None:
        self.value_count = 0
        self.functions: dict[str, PickledFunction] = {}

    def register_function(self, function: Any, key_path: KeyPath) -> str:
        """Pickle `function`, and return the unique "module:name" target that refers to it."""
        try:
            pickled = pickle_function(function)
        except Exception as error:
            message = f"cannot be sent to another process: {error}"
            raise build_value_error(key_path, message) from None
        name = get_function_name(function)
        target = f"{IN_MEMORY_MODULE}:{name}"
        if self.functions.get(target, pickled).fingerprint != pickled.fingerprint:
            target = f"{IN_MEMORY_MODULE}.{len(self.functions) + 1}:{name}"
        self.functions[target] = pickled
        return target

    def convert(self, value: Any, key_path: KeyPath) -> Any:
        """Convert `value` recursively to dicts, lists, quoted strings, numbers and None."""
        self.value_count += 1
        if message := describe_exceeded_limit(len(key_path), self.value_count):
            raise build_value_error(key_path[:3], f"{message}.")
        keys = tuple(part for part in key_path if isinstance(part, str))
        if keys == ("estimators",) and is_code(value):
            value = {"use": value}
        if keys in FUNCTION_KEYS and is_code(value):
            return self.register_function(value, key_path)
        if isinstance(value, Mapping):
            if keys == ("estimators",) and is_code(value.get("use")):
                value = {"name": get_function_name(value["use"]), **value}
            return {
                str(key): self.convert(item, (*key_path, str(key))) for key, item in value.items()
            }
        if isinstance(value, str | os.PathLike):
            return Quoted(os.fspath(value))
        if hasattr(value, "tolist"):  # NumPy and pandas values.
            return self.convert(value.tolist(), key_path)
        if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
            return [self.convert(item, (*key_path, index)) for index, item in enumerate(value)]
        if value is None or isinstance(value, int | float):
            return value
        message = f"a {type(value).__name__} is not a number, a string, a list or a dict."
        raise build_value_error(key_path, message)


def build_study_from_dict(
    keys: Mapping[str, Any], replicates: int | None, seed: int | None
) -> Study:
    """Validate the study `keys`. `replicates` and `seed` override them unless they are None."""
    converter = DictConverter()
    document = Document(VIRTUAL_STUDY_PATH, converter.convert(keys, ()), {})
    study = build_study(document, [], replicates, seed)
    return replace(study, digest="", functions=converter.functions)
