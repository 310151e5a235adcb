"""Normal, exponential and uniform draws from SFC64 that are identical to NumPy's, but faster.

The first two use the ziggurat method (Marsaglia and Tsang 2000). The speed comes from keeping the
generator's state in registers, and from applying a normal value's sign without a branch.
"""

import math

import numpy as np
from numba.np.random import _constants as ziggurat

from censorsim.kernels.jit import Array, Unsigned, helper, kernel

# A word's lowest eight bits give the layer, the ninth the sign, and the next 52 the magnitude.
ACCEPTANCE_LIMITS = np.tile(ziggurat.ki_double, 2).astype(np.int64)
WIDTHS = np.concatenate([ziggurat.wi_double, -ziggurat.wi_double])
HEIGHTS = ziggurat.fi_double
EDGE, INVERSE_EDGE = ziggurat.ziggurat_nor_r, ziggurat.ziggurat_nor_inv_r
EXPONENTIAL_LIMITS = ziggurat.ke_double.astype(np.int64)
EXPONENTIAL_WIDTHS, EXPONENTIAL_HEIGHTS = ziggurat.we_double, ziggurat.fe_double
EXPONENTIAL_EDGE = ziggurat.ziggurat_exp_r
U = np.uint64
State = tuple[U, U, U, U]


@helper
def draw_word(state: State) -> tuple[U, State]:
    """Return the next 64-bit word of SFC64, and the new state."""
    a, b, c, counter = state
    word = a + b + counter
    return word, (b ^ (b >> U(11)), c * U(9), (c << U(24) | c >> U(40)) + word, counter + U(1))


@helper
def draw_uniform(state: State) -> tuple[float, State]:
    """Return a uniform value on [0, 1), and the new state."""
    word, state = draw_word(state)
    return float(np.int64(word >> U(11))) * 2.0**-53, state


@helper
def draw_normal_tail(state: State) -> tuple[float, State]:
    """Return a normal value conditional on exceeding `EDGE`, and the new state."""
    while True:
        u, state = draw_uniform(state)
        v, state = draw_uniform(state)
        excess = -INVERSE_EDGE * math.log1p(-u)
        if excess * excess < -2.0 * math.log1p(-v):
            return EDGE + excess, state


@helper
def fill_normals(state: State, out: Array) -> State:
    """Fill `out` with standard normal values, and return the new state."""
    i, end = U(0), U(out.size)
    while True:
        # 98.5% of words are accepted at once. Their loop has no call, and so no register spills.
        while True:
            if i == end:
                return state
            word, state = draw_word(state)
            signed_layer, magnitude = word & U(511), np.int64(word << U(3) >> U(12))
            out[i] = x = magnitude * WIDTHS[signed_layer]
            if magnitude >= ACCEPTANCE_LIMITS[signed_layer]:
                break
            i += U(1)
        layer = np.int64(word & U(255))
        if layer == 0:
            x, state = draw_normal_tail(state)
            out[i] = x * (1.0 - 2.0 * (magnitude >> 8 & 1))
            i += U(1)
        else:
            u, state = draw_uniform(state)
            height = HEIGHTS[layer] + u * (HEIGHTS[layer - 1] - HEIGHTS[layer])
            i += U(height < math.exp(-0.5 * x * x))


@kernel
def fill_exponentials(state_array: Unsigned, out: Array) -> None:
    """Fill `out` with standard exponential values, and advance the SFC64 `state_array`."""
    state = state_array[0], state_array[1], state_array[2], state_array[3]
    i, end, layer, x = U(0), U(out.size), U(0), 0.0
    while True:
        while i < end:  # As in `fill_normals`, the loop over accepted words has no call.
            word, state = draw_word(state)
            layer, magnitude = word >> U(3) & U(255), np.int64(word >> U(11))
            out[i] = x = magnitude * EXPONENTIAL_WIDTHS[layer]
            if magnitude >= EXPONENTIAL_LIMITS[layer]:
                break
            i += U(1)
        if i == end:
            break
        u, state = draw_uniform(state)
        if layer:
            low, high = EXPONENTIAL_HEIGHTS[layer], EXPONENTIAL_HEIGHTS[layer - U(1)]
            i += U(low + u * (high - low) < math.exp(-x))
        else:
            out[i] = EXPONENTIAL_EDGE - math.log1p(-u)
            i += U(1)
    state_array[0], state_array[1], state_array[2], state_array[3] = state


@kernel
def fill(state_array: Unsigned, normal: bool, out: Array) -> None:
    """Fill `out` with standard normal or uniform values, and advance the SFC64 `state_array`."""
    state = state_array[0], state_array[1], state_array[2], state_array[3]
    if normal:
        state = fill_normals(state, out)
    else:
        for i in range(out.size):
            out[i], state = draw_uniform(state)
    state_array[0], state_array[1], state_array[2], state_array[3] = state
