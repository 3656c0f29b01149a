"""A store at a URL, read by ranges through fsspec."""

import math
import os
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import count
from typing import Any, TypeVar

from framestore.common.text import quoted
from framestore.errors import MissingExtraError
from framestore.storage import urls
from framestore.storage.cache import Cache
from framestore.storage.storage import FetchError, Pieces, Ranges
from framestore.storage.transfers import Piece, Recent, Transfer, merged
from framestore.storage.waiting import WAITER

MOST_TABLES = 1 << 30  # Bytes. At 8.5 a frame of H.264, they serve over 100 million frames.
MOST_RECENT = 256 << 20
T = TypeVar("T")


class _Session:
    """All that belongs to one process."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        try:
            from framestore.storage.client import Client
        except ImportError:
            raise MissingExtraError("Reading a URL", "remote") from None
        self.client, self.lock = Client(url, options), threading.Lock()
        self.tables, self.recent = Recent(MOST_TABLES), Recent(MOST_RECENT)


# A forked child must never let go of its parent's sessions. To close them would wait for a thread
# that it does not have, and take their sockets out of the poll that it shares with the parent.
_sessions: dict[int, set[_Session]] = {}


def _close(sessions: dict[int, _Session]) -> None:
    if own := sessions.get(os.getpid()):
        _sessions[os.getpid()].discard(own)


class RemoteStorage:
    batches_ahead = 32

    def __init__(self, url: str, options: dict[str, Any], cache: Cache | None) -> None:
        self._url, self._options, self._cache = url, options, cache
        self._public = urls.public(url)
        self._sessions: dict[int, _Session] = {}
        weakref.finalize(self, _close, self._sessions).atexit = False
        self.remedy = "Upload the store again from an intact copy, and open it again."
        if cache:
            self.remedy += f" Empty the cache {quoted(cache.folder)} if the error stays."

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteStorage, (self._url, self._options, self._cache)

    def connect(self) -> _Session:
        """This process's session. To make it checks the URL and the options, with no request."""
        process = os.getpid()
        if process not in self._sessions:
            session = self._sessions.setdefault(process, _Session(self._url, self._options))
            _sessions.setdefault(process, set()).add(session)
        return self._sessions[process]

    def describe(self, name: str = "") -> str:
        return f"{self._public}/{name}" if name else self._public

    def size(self, name: str) -> int:
        return _awaited(self.connect().client.size(name))

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        if length is None:
            return _awaited(self.connect().client.get(name))[offset:]
        span = range(offset, offset + length)
        return _awaited(self.connect().client.get(name, span)) if span else b""

    def fetch(self, wanted: Sequence[Ranges]) -> list[Pieces]:
        session, of_call = self.connect(), Recent(math.inf)
        pieces = [list(zip(ranges.offsets, ranges.lengths)) for ranges in wanted]
        # Before any transfer is shared: a batch that waits for room must hold up no other.
        spans = (span for r, each in zip(wanted, pieces) if not r.often for span, _ in merged(each))
        WAITER.get().reserve(sum(map(len, spans)))
        with session.lock:
            holders = []
            for ranges, each in zip(wanted, pieces):
                kept = session.recent if ranges.again else of_call
                holders.append(
                    self._holders(ranges, each, session.tables if ranges.often else kept)
                )
            transfers = dict.fromkeys(t for found in holders for t in found.values())
            for transfer in transfers:
                transfer.users += 1
        try:
            for transfer in transfers:
                transfer.start(session.client)
            return list(map(_collected, count(), pieces, holders))
        finally:
            with session.lock:
                for transfer in transfers:
                    transfer.leave()

    def _holders(self, ranges: Ranges, pieces: list[Piece], kept: Recent) -> dict[Piece, Transfer]:
        """The transfer that brings each piece: one that is kept, or a new one."""
        name = ranges.name
        found = {piece: holder for piece in pieces if (holder := kept.find(name, piece))}
        for span, inside in merged(piece for piece in pieces if piece not in found):
            transfer = Transfer(self.describe(name), name, ranges.size, span, self._cache)
            kept.add(transfer, inside)
            found |= dict.fromkeys(inside, transfer)
        return found


def _collected(position: int, pieces: list[Piece], holders: dict[Piece, Transfer]) -> Pieces:
    try:
        return [holders[piece].piece(*piece) for piece in pieces]
    except OSError as error:
        raise FetchError(position, error) from None


def _awaited(request: Future[T]) -> T:
    try:
        WAITER.get().wait(request)
        return request.result()
    finally:
        request.cancel()
