"""A store at a URL, read by ranges through fsspec."""

import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from framestore.common.text import quoted
from framestore.errors import MissingExtraError
from framestore.storage import urls
from framestore.storage.cache import Cache
from framestore.storage.storage import Fetched, FetchError, Ranges, StoredFile, wait_for
from framestore.storage.transfers import Piece, Recent, Transfer, merged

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


class RemoteStorage:
    batches_ahead = 32

    def __init__(self, url: str, options: dict[str, Any], cache: Cache | None) -> None:
        self._url, self._options, self._cache = url, options, cache
        self._public = urls.public(url)
        self._sessions: dict[int, _Session] = {}
        self.remedy = "Upload the store again from an intact copy, and open it again."
        if cache:
            self.remedy += f" Empty the cache {quoted(cache.folder)} if the error stays."

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteStorage, (self._url, self._options, self._cache)

    def connect(self) -> _Session:
        """This process's session. To make it checks the URL and the options, with no request."""
        process = os.getpid()
        if process not in self._sessions:
            self._sessions.setdefault(process, _Session(self._url, self._options))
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

    def fetch(self, wanted: Sequence[Ranges]) -> list[Fetched]:
        session = self.connect()
        kept = {"table": session.tables, "recent": session.recent, None: Recent(math.inf)}
        with session.lock:
            assigned = [self._transfers(ranges, kept[ranges.cache]) for ranges in wanted]
            transfers = dict.fromkeys(transfer for each in assigned for transfer in each)
            for transfer in transfers:
                transfer.users += 1
        try:
            for transfer in transfers:
                transfer.start(session.client.get)
            return [_received(n, ranges, assigned[n]) for n, ranges in enumerate(wanted)]
        finally:
            with session.lock:
                for transfer in transfers:
                    transfer.leave()

    def _transfers(self, ranges: Ranges, kept: Recent) -> list[Transfer]:
        """The transfer that brings each range."""
        files = ranges.file.tolist()
        pieces = list(zip(ranges.offsets.tolist(), ranges.lengths.tolist()))
        if ranges.cache == "table":
            tables = [(start, size - start) for _, size, start in ranges.files]
            pieces = [tables[file] for file in files]
        by_file: dict[int, list[Piece]] = {}
        for file, piece in zip(files, pieces):
            by_file.setdefault(file, []).append(piece)
        found = {n: self._of_file(ranges.files[n], each, kept) for n, each in by_file.items()}
        return [found[file][piece] for file, piece in zip(files, pieces)]

    def _of_file(
        self, file: StoredFile, pieces: list[Piece], kept: Recent
    ) -> dict[Piece, Transfer]:
        """For each piece, a transfer that is kept, or else a new one."""
        found = {piece: transfer for piece in pieces if (transfer := kept.find(file.name, piece))}
        for span, inside in merged(piece for piece in pieces if piece not in found):
            transfer = Transfer(self.describe(file.name), file.name, file.size, span, self._cache)
            kept.add(transfer, inside)
            found |= dict.fromkeys(inside, transfer)
        return found


def _received(position: int, ranges: Ranges, transfers: list[Transfer]) -> Fetched:
    """Wait for the transfers, of which there is one for each range."""
    numbers = {transfer: n for n, transfer in enumerate(dict.fromkeys(transfers))}
    buffers = []
    for transfer in numbers:
        try:
            buffers.append(transfer.result())
        except OSError as error:
            file = ranges.file.item(transfers.index(transfer))
            raise FetchError(position, file, error) from None
    buffer = np.array([numbers[transfer] for transfer in transfers], np.int64)
    starts = np.array([transfer.span.start for transfer in numbers], np.int64)
    return Fetched(buffers, buffer, ranges.offsets - starts[buffer])


def _awaited(request: Future[T]) -> T:
    try:
        wait_for(request)
        return request.result()
    finally:
        request.cancel()
