"""Reuse of random draws between pilot samples, which all start from the same seed.

A draw is determined by its description and the generator's state. Restoring the values and the
state that followed them is therefore indistinguishable from drawing again.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

MAX_CACHE_BYTES = 1 << 27


class DrawCache:
    """Read-only draws, up to `MAX_CACHE_BYTES`."""

    def __init__(self) -> None:
        # The values and the generator's next state, by description and initial state.
        self.entries: dict[Hashable, tuple[Any, Any]] = {}
        self.byte_count = 0

    def clear_if_full(self) -> None:
        """Drop all entries if no more can be added, since they may belong to earlier designs."""
        if self.byte_count >= MAX_CACHE_BYTES:
            self.entries, self.byte_count = {}, 0


class Generator(np.random.Generator):
    """An SFC64 generator, with options that change the speed of its draws but not their values."""

    compiled: bool  # Whether there are enough draws to justify loading the kernel.
    cache: DrawCache | None


def get_or_draw(rng: np.random.Generator, description: Hashable, draw: Callable[[], Any]) -> Any:
    """Return `draw()`, from the cache of `rng` if it has one. The result may be read-only.

    `description` must determine the result, and its shape, for a given state of `rng`.
    """
    if not isinstance(rng, Generator) or not (cache := rng.cache):
        return draw()
    state = rng.bit_generator.state
    key = description, state["state"]["state"].tobytes(), state["has_uint32"], state["uinteger"]
    if entry := cache.entries.get(key):
        values, rng.bit_generator.state = entry
        return values
    values = draw()
    if cache.byte_count < MAX_CACHE_BYTES:
        values.flags.writeable = False
        cache.entries[key] = values, rng.bit_generator.state
        cache.byte_count += values.nbytes
    return values
