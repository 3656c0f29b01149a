"""The storage seam: what a reader needs of the place where a store lies."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Ints

Bytes = NDArray[np.uint8]

# A Loader completes this future when its pass is over, so that no thread goes on waiting for a
# server. Users' code may lie between it and the storage, so it cannot be an argument.
PASS_ENDED: ContextVar[Future[None] | None] = ContextVar("framestore.pass_ended", default=None)


class StoredFile(NamedTuple):
    name: str
    size: int  # With any other, it is not the file that is meant.
    table_start: int = 0  # Where its lookup table begins, if it has one. That runs to its end.


class Ranges(NamedTuple):
    """N ranges of bytes, none of them empty, in some files that never change.

    `cache` tells a remote storage what to keep in memory. With "table", the ranges are entries of
    the files' lookup tables, which are fetched whole. With "recent", the next batches are likely
    to ask for the same ranges.
    """

    files: list[StoredFile]
    file: Ints  # (N,): which of `files`.
    offsets: Ints
    lengths: Ints
    cache: Literal["table", "recent"] | None = None


class Fetched(NamedTuple):
    """Where the bytes of N ranges are in memory. The buffers are read-only."""

    buffers: list[Bytes]
    buffer: Ints  # (N,): which of `buffers`.
    offsets: Ints


class PassEnded(BaseException):
    """It is no Exception, or a user's wrapper might catch it and try another sample."""


def wait_for(request: Future[Any]) -> None:
    """Return when a request is done, or raise PassEnded."""
    ended = PASS_ENDED.get()
    wait([request, ended] if ended else [request], return_when=FIRST_COMPLETED)
    if not request.done():
        raise PassEnded


class NotFoundError(FileNotFoundError):
    """A server says that there is no such file. Its `strerror` is that answer."""


class UnreachableError(OSError):
    """The bytes could not be had, which says nothing against the file."""


def unreachable(name: str, cause: str, advice: str) -> OSError:
    """`advice` has no full stop, since a message puts one after any `strerror`."""
    return UnreachableError(0, f"{cause}.\n{advice}", name)


class FetchError(OSError):
    """`error` struck `wanted[position].files[file]`."""

    def __init__(self, position: int, file: int, error: OSError) -> None:
        super().__init__(error.errno, error.strerror, error.filename)
        self.position, self.file, self.error = position, file, error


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

    def fetch(self, wanted: Sequence[Ranges]) -> list[Fetched]:
        """All the bytes that a batch needs, at once. Its failure is a FetchError."""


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
