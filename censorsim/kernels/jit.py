"""Decorators that compile kernels, cache them on disk and check their arguments."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from censorsim.kernels.cache import KernelCache
from censorsim.kernels.compilers import KernelCompiler, LinkOnlyCompiler

Array = NDArray[np.float64]
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]
Unsigned = NDArray[np.uint64]  # Unsigned indices avoid numba's check for a negative index.
DTYPES = {Array: "float64", Flags: "bool", Ints: "int64", Unsigned: "uint64"}
F = TypeVar("F", bound=Callable[..., Any])

# Division by zero gives inf or NaN, as in NumPy.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def check_argument(label: str, numba_type: Any, annotation: Any) -> None:
    """Raise `TypeError` unless an array is C-contiguous and has the dtype of `annotation`.

    Arrays inside a tuple must hold float64.
    """
    if isinstance(numba_type, numba.types.BaseTuple) and annotation not in DTYPES:
        for index, item_type in enumerate(numba_type):
            check_argument(f"{label}[{index}]", item_type, None)
    elif isinstance(numba_type, numba.types.Array) or annotation in DTYPES:
        dtype = DTYPES.get(annotation, "float64")
        if getattr(numba_type, "layout", None) != "C" or str(numba_type.dtype) != dtype:
            raise TypeError(f"{label} must be a C-contiguous array of {dtype}, not {numba_type}")


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it on disk.

    Vector loads ignore strides, so arrays must be C-contiguous and of their annotated dtype. numba
    calls `compile` only for new argument types, so checking there adds no cost to a call.
    """
    dispatcher = numba.njit(
        function, no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **OPTIONS
    )
    compile_unchecked = dispatcher.compile

    def compile_checked(signature: tuple) -> Any:
        parameters = inspect.signature(function).parameters.values()
        for parameter, numba_type in zip(parameters, signature, strict=True):
            check_argument(
                f"{function.__name__}: {parameter.name}", numba_type, parameter.annotation
            )
        return compile_unchecked(signature)

    dispatcher.compile = compile_checked
    dispatcher._cache = KernelCache(function)
    return dispatcher


def create_internal_dispatcher(function: F, **options: bool) -> F:
    """Return the dispatcher of a function that only kernels call.

    It treats a constant argument as a variable. numba would compile a copy for each constant.
    """
    dispatcher = numba.njit(
        function, no_cpython_wrapper=True, pipeline_class=LinkOnlyCompiler, **OPTIONS, **options
    )
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: get_call_template(
        tuple(map(numba.types.unliteral, arguments)), keywords
    )
    return dispatcher


def helper(function: F) -> F:
    """Compile an inlined function that only kernels call. It cannot allocate or return an array.

    This disables reference counting, which is slow in a short loop.
    """
    return create_internal_dispatcher(function, forceinline=True, _nrt=False)


def routine(function: F) -> F:
    """Compile a function like `helper`, but without forced inlining, for long functions."""
    return create_internal_dispatcher(function, forceinline=False, _nrt=False)


def allocating(function: F) -> F:
    """Compile a `routine` that allocates arrays. It may return them only to a kernel."""
    return create_internal_dispatcher(function, forceinline=False, _nrt=True)


def allocate_aligned(*shape: int) -> Array:
    """Return an array of zeros that starts on a 64-byte cache line."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 8)
    start = -buffer.ctypes.data // 8 % 8
    return buffer[start : start + size].reshape(shape)
