"""Stretches of remote files that are on their way or have arrived, shared between batches."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

import numpy as np

from framestore.storage.cache import BLOCK, Blocks, Cache
from framestore.storage.storage import Bytes, wait_for

# A request costs as much as some hundred kilobytes do, so smaller gaps are fetched too.
_LARGEST_GAP = 128 << 10
_LARGEST_REQUEST = 8 << 20  # Several connections are faster than one.

Piece = tuple[int, int]  # An offset and a length.


def merged(pieces: Iterable[Piece]) -> Iterator[tuple[range, list[Piece]]]:
    """The stretches to ask for, each with the pieces that lie in it."""
    span, inside = range(0), list[Piece]()
    for offset, length in sorted(set(pieces)):
        stop = max(span.stop, offset + length)
        if inside and (offset - span.stop > _LARGEST_GAP or stop - span.start > _LARGEST_REQUEST):
            yield span, inside
            inside = []
        span = range(span.start, stop) if inside else range(offset, offset + length)
        inside.append((offset, length))
    if inside:
        yield span, inside


class Transfer:
    """One stretch. Any thread that needs it may start it and finish it, since any may give up."""

    def __init__(self, url: str, name: str, size: int, span: range, cache: Cache | None) -> None:
        self.name, self.users = name, 0
        self._url, self._size, self._cache = url, size, cache
        self._numbers = range(span.start // BLOCK, (span.stop - 1) // BLOCK + 1)
        self.span = self._bytes_of(self._numbers) if cache else span
        self._lock = threading.Lock()
        self._blocks: Blocks = {}
        self._request: Future[bytes] | None = None
        self._data: Bytes | None = None

    def _bytes_of(self, numbers: range) -> range:
        return range(numbers.start * BLOCK, min(numbers.stop * BLOCK, self._size))

    def start(self, get: Callable[[str, range, int], Future[bytes]]) -> None:
        """`get` requests a span of a file, by its name and its size."""
        with self._lock:
            if self._request or self._data is not None:
                return
            asked = self.span
            if self._cache:
                self._blocks = self._cache.get(self._url, self._size, self._numbers)
                if not (lacking := [n for n in self._numbers if n not in self._blocks]):
                    self._assemble()
                    return
                self._lacking = range(lacking[0], lacking[-1] + 1)
                asked = self._bytes_of(self._lacking)
            self._request = get(self.name, asked, self._size)

    def _assemble(self) -> None:
        self._data = np.frombuffer(b"".join(map(self._blocks.pop, self._numbers)), np.uint8)

    def result(self) -> Bytes:
        """The bytes of `span`, once they have arrived."""
        if request := self._request:
            wait_for(request)
            with self._lock:
                if self._request:
                    self._receive(memoryview(request.result()))
                    self._request = None
        assert self._data is not None
        return self._data

    def _receive(self, data: memoryview) -> None:
        if self._cache:
            new = {n: data[nth * BLOCK :][:BLOCK] for nth, n in enumerate(self._lacking)}
            self._cache.put(self._url, self._size, new)
            self._blocks |= new
            self._assemble()
        else:
            self._data = np.frombuffer(data, np.uint8)

    @property
    def has_failed(self) -> bool:
        request = self._request
        return bool(request and request.done() and (request.cancelled() or request.exception()))

    def leave(self) -> None:
        """The last user calls off what is still under way."""
        self.users -= 1
        if not self.users and (request := self._request):
            request.cancel()


class Recent:
    """Transfers by the pieces that they were made for, up to `most` bytes of the latest."""

    def __init__(self, most: float) -> None:
        self._most, self._bytes = most, 0
        self._holders: dict[tuple[str, Piece], Transfer] = {}
        self._pieces: OrderedDict[Transfer, list[Piece]] = OrderedDict()

    def find(self, name: str, piece: Piece) -> Transfer | None:
        if (transfer := self._holders.get((name, piece))) is None:
            return None
        if transfer.has_failed:
            self._drop(transfer)
            return None
        self._pieces.move_to_end(transfer)
        return transfer

    def add(self, transfer: Transfer, pieces: list[Piece]) -> None:
        self._holders |= {(transfer.name, piece): transfer for piece in pieces}
        self._pieces[transfer] = pieces
        self._bytes += _cost(transfer, pieces)
        while self._bytes > self._most:
            self._drop(next(iter(self._pieces)))

    def _drop(self, transfer: Transfer) -> None:
        pieces = self._pieces.pop(transfer)
        self._bytes -= _cost(transfer, pieces)
        for piece in pieces:
            del self._holders[transfer.name, piece]


def _cost(transfer: Transfer, pieces: list[Piece]) -> int:
    return len(transfer.span) + 1024 + 256 * len(pieces)  # With Python's own objects.
