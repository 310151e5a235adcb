"""Every kernel rejects an array whose layout or dtype it would misread, and leaks no array."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest
from support import list_jitted_functions

from censorsim.kernels import least_squares, network_layers
from censorsim.kernels.jit import DTYPES, Array, kernel
from censorsim.kernels.smoothing_criteria import GCV, SelectionRule

COMPILED = {
    f"{function.__module__.rpartition('.')[2]}.{function.__name__}": function
    for function in list_jitted_functions()
}
KERNELS = {
    name: function
    for name, function in COMPILED.items()
    if not function.targetoptions.get("no_cpython_wrapper")
}
EXAMPLES = {annotation: np.zeros((4, 4), dtype) for annotation, dtype in DTYPES.items()}
EXAMPLES |= {
    bool: True,
    int: 1,
    float: 1.0,
    SelectionRule: SelectionRule(GCV, GCV),
    tuple: (EXAMPLES[Array],) * 2,
}
FAULTS = {
    "strided": lambda array: array[:, ::2],
    "reversed": lambda array: array[0, ::-1],
    "transposed": lambda array: array.T,
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "float32": lambda array: array.astype(np.float32),
    "integers for floats, or floats for others": lambda array: array.astype(
        np.int64 if array.dtype == float else float
    ),
}


def test_kernel_discovery_includes_kernels_and_excludes_helpers():
    assert {
        "random_draws.fill",
        "levenberg_marquardt.evaluate",
        "rank.solve_slopes",
    } <= KERNELS.keys()
    assert "network_layers.propagate_forward" in COMPILED.keys() - KERNELS.keys()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_invalid_array_argument_raises_type_error(name, fault):
    parameters = inspect.signature(KERNELS[name].py_func).parameters
    valid_arguments = {key: EXAMPLES[parameter.annotation] for key, parameter in parameters.items()}
    arrays = [key for key, parameter in parameters.items() if parameter.annotation in DTYPES]
    tuples = [key for key, parameter in parameters.items() if parameter.annotation is tuple]
    assert arrays or tuples
    for key in arrays:
        with pytest.raises(TypeError, match=f": {key} must be a C-contiguous array of"):
            KERNELS[name](*(valid_arguments | {key: FAULTS[fault](valid_arguments[key])}).values())
    for key in tuples:
        first, second = valid_arguments[key]
        with pytest.raises(TypeError, match=rf": {key}\[1\] must be a C-contiguous array of"):
            KERNELS[name](*(valid_arguments | {key: (first, FAULTS[fault](second))}).values())


def test_kernel_invalid_array_after_valid_call_raises_type_error():
    r_inverse = np.ones((1, 1, 1))
    vectors = np.arange(6.0).reshape(1, 1, 6)
    weights = np.ones((1, 3))
    out, squares = np.empty((1, 1, 3)), np.empty((1, 3))
    least_squares.multiply_triangular(r_inverse, vectors[..., ::2].copy(), weights, out, squares)
    assert out.ravel().tolist() == [0, 2, 4]
    for invalid_vectors in (vectors[..., ::2], vectors[..., ::2].astype(int)):
        with pytest.raises(
            TypeError, match=r"multiply_triangular: \w+ must be a C-contiguous array of float64"
        ):
            least_squares.multiply_triangular(r_inverse, invalid_vectors, weights, out, squares)


def test_kernel_array_parameter_accepts_read_only_array_and_rejects_tuple():
    sizes, weights = np.array([1, 1, 1]), np.full(4, 0.5)
    sizes.flags.writeable = False
    initialize_weights = kernel(network_layers.initialize_nguyen_widrow.py_func)
    initialize_weights(sizes, weights)
    assert weights[1] == pytest.approx(1.4)
    with pytest.raises(TypeError, match="sizes must be a C-contiguous array of int64"):
        initialize_weights((1, 1, 1), weights)


def test_helper_without_reference_counting_returns_no_array():
    functions_without_runtime = [
        member for member in COMPILED.values() if member.targetoptions.get("_nrt") is False
    ]
    assert network_layers.propagate_forward in functions_without_runtime
    for member in functions_without_runtime:
        assert "ndarray" not in str(inspect.signature(member.py_func).return_annotation), member


LEAK_CHECK = """
from numba.core.runtime import rtsys
from support import fit_tiny_sample
from censorsim.components.estimator import USES, Estimator

for use in USES:
    if (estimator := Estimator.from_keys(use)).model.needs_design:
        continue
    fit_tiny_sample(estimator)
    counts = rtsys.get_allocation_stats()
    assert 0 < counts.mi_alloc == counts.mi_free, (use, counts)
"""


@pytest.mark.slow
def test_kernels_every_estimator_frees_all_arrays():
    environment = os.environ | {"NUMBA_NRT_STATS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-c", LEAK_CHECK], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
