"""The storage seam: what a reader needs of the place where a store lies."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Pieces = Sequence[Bytes] | Bytes  # Pieces of one length may come as the rows of one array.


class Ranges(NamedTuple):
    """Pieces of one file, none of them empty."""

    name: str
    size: int  # Of the whole file. With any other, it is not the file that is meant.
    offsets: Sequence[int]  # A `range` promises that all lengths are the same.
    lengths: Sequence[int]
    often: bool = False  # A table, of which each batch looks up a little: worth keeping at hand.


class Storage(Protocol):
    """Names are relative, with `/`. A failure is an OSError whose `filename` is the name.

    It pickles without what it has open, and any thread may call it.
    """

    def describe(self, name: str = "") -> str:
        """The path of a file or of the store, for a message."""

    def size(self, name: str) -> int: ...

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Straight from the file as it is now: all of it, or exactly `length` bytes."""

    def fetch(self, wanted: Sequence[Ranges]) -> list[Pieces]:
        """All that a batch needs of files that never change, as read-only arrays."""


def exists(storage: Storage, name: str) -> bool:
    try:
        storage.size(name)
    except FileNotFoundError:
        return False
    return True


def wrong_length(name: str, found: int, expected: int) -> OSError:
    return OSError(0, f"a file has a length of {found:,}, not {expected:,}", name)
