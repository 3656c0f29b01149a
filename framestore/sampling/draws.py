"""Random numbers as pure functions of their coordinates, such as (seed, epoch, index).

The hash is SplitMix64's. Unlike a library's generator, it cannot change between releases.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Floats, Ints

Hashes = NDArray[np.uint64]

# What a draw is for, so that two uses of one seed are independent.
ORDER, CROP, SPLIT, TIES, BATCHES, REPEAT = range(6)


def mix(*coordinates: int | NDArray[np.integer[Any]]) -> Hashes:
    """One hash for each element of the coordinates, which broadcast."""
    state: Any = 0  # An int until the first array: NumPy is slow at single numbers.
    for coordinate in coordinates:
        state = state ^ (coordinate if isinstance(coordinate, int) else coordinate.astype("u8"))
        state = _wrapped(state + 0x9E3779B97F4A7C15)
        state = _wrapped((state ^ state >> 30) * 0xBF58476D1CE4E5B9)
        state = _wrapped((state ^ state >> 27) * 0x94D049BB133111EB)
        state ^= state >> 31
    return np.array([state], np.uint64) if isinstance(state, int) else np.asarray(state)


def _wrapped(state: Any) -> Any:
    return state % 2**64 if isinstance(state, int) else state


def uniform(hashes: Hashes) -> Floats:
    """In [0, 1)."""
    return (hashes >> np.uint64(11)).astype(np.float64) * 2.0**-53


def below(hashes: Hashes, bounds: Ints) -> Ints:
    """In [0, bound)."""
    return (hashes % bounds.astype(np.uint64)).astype(np.int64)


def permutation(n: int, *coordinates: int) -> Ints:
    return np.argsort(mix(*coordinates, np.arange(n)))  # The hash is one-to-one: no ties.
