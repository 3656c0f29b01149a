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
    again: bool = False  # The next batches may well ask for the same pieces.


class NotFoundError(FileNotFoundError):
    """A server says that there is no such file. Its `strerror` is that answer."""


class UnreachableError(OSError):
    """The bytes could not be had, which says nothing against the file."""


def unreachable(name: str, cause: str, advice: str) -> OSError:
    """`advice` has no full stop, since a message puts one after any `strerror`."""
    return UnreachableError(0, f"{cause}.\n{advice}", name)


class FetchError(OSError):
    """`error` struck the ranges at this `position` of those that were wanted."""

    def __init__(self, position: int, error: OSError) -> None:
        super().__init__(error.errno, error.strerror, error.filename)
        self.position, self.error = position, error


class Storage(Protocol):
    """Names are relative, with `/`. A failure is an OSError whose `filename` is the name.

    It pickles without what it has open, and any thread may call it.
    """

    batches_ahead: int  # How many to fetch at once to hide its delay; 0 if it has none to hide.
    remedy: str  # What to do about damage, as a sentence.

    def describe(self, name: str = "") -> str:
        """The path or URL of a file or of the store, for a message. It holds no secret."""

    def size(self, name: str) -> int: ...

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Straight from the file as it is now: all of it, or exactly `length` bytes."""

    def fetch(self, wanted: Sequence[Ranges]) -> list[Pieces]:
        """All that a batch needs of files that never change, as read-only arrays.

        Its failure is a FetchError.
        """


def exists(storage: Storage, name: str) -> bool:
    try:
        storage.size(name)
    except FileNotFoundError:
        return False
    return True


def answer(error: FileNotFoundError) -> str:
    """What a server said of a missing file, in brackets, to end a clause with."""
    return f" ({error.strerror})" if isinstance(error, NotFoundError) else ""


def wrong_length(name: str, found: int, expected: int) -> OSError:
    return OSError(0, f"a file has a length of {found:,}, not {expected:,}", name)
