"""Random numbers as pure functions of their coordinates, such as (seed, epoch, index).

The hash is SplitMix64's. Unlike a library's generator, it cannot change between releases.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.checks import Floats, Ints

Hashes = NDArray[np.uint64]

# What a draw is for, so that two uses of one seed are independent.
ORDER, START, CROP, SPLIT, TIES, BATCHES = range(6)


def mix(*coordinates: int | NDArray[np.integer[Any]]) -> Hashes:
    """One hash for each element of the coordinates, which broadcast."""
    state: Hashes = np.zeros(1, np.uint64)
    for coordinate in coordinates:
        if isinstance(coordinate, int):
            coordinate = np.array(coordinate, np.uint64)
        state = (state ^ coordinate.astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def uniform(hashes: Hashes) -> Floats:
    """In [0, 1)."""
    return (hashes >> np.uint64(11)).astype(np.float64) * 2.0**-53


def below(hashes: Hashes, bounds: Ints) -> Ints:
    """In [0, bound)."""
    return (hashes % bounds.astype(np.uint64)).astype(np.int64)


def permutation(n: int, *coordinates: int) -> Ints:
    return np.argsort(mix(*coordinates, np.arange(n)))  # The hash is one-to-one: no ties.
