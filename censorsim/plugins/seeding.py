"""Seeding of the random generators that user code draws from."""

import random
from collections.abc import Iterable

import numpy as np


def seed_globals(seed: int) -> None:
    """Seed the global generators, so that code that ignores its `rng` is reproducible too."""
    np.random.seed(seed)
    random.seed(seed)


def build_seed_sequences(
    stream: tuple[int, ...], replicates: Iterable[int]
) -> list[np.random.SeedSequence]:
    """Return one sequence for each replicate, which seeds all randomness in a plug-in's fit."""
    # SeedSequence converts Python integers slowly, so it is given 32-bit words.
    stream_state = np.random.SeedSequence(stream).generate_state(4).tolist()
    entropies = np.array([[*stream_state, replicate] for replicate in replicates], np.uint32)
    return [np.random.SeedSequence(entropy) for entropy in entropies]


def build_generator(sequence: np.random.SeedSequence) -> tuple[np.random.Generator, int]:
    """Return a plug-in's `rng`, and a 32-bit seed for the global generators from its first draw."""
    bit_generator = np.random.PCG64(sequence)
    return np.random.Generator(bit_generator), bit_generator.random_raw() >> 32
