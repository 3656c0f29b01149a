"""A local folder that keeps blocks of remote files, for any number of processes.

Each remote file has one file here: a table with an entry for each block, and then the blocks in
the order of their arrival. An entry is the block's place and a checksum, which also covers whose
block it is. Only what matches its checksum is served, so nothing is synced or renamed, readers take
no lock, and whatever a crash or a full disk leaves behind counts as missing.
"""

import fcntl
import os
import re
import shutil
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Self

import xxhash

from framestore.common.text import quoted
from framestore.errors import OptionError
from framestore.storage import urls

BLOCK = 16 << 10
_ENTRY = struct.Struct("<QQ")
_NAME = re.compile(r"[0-9a-f]{32}\.blocks")
_LEDGER = "bytes-used"  # Writers lock it.
LOCK_TIMEOUT = 2.0  # Seconds. A writer holds the lock for milliseconds, unless it is stopped.

Blocks = dict[int, memoryview]  # By their numbers.


class _BlockFile:
    """The layout of one remote file's blocks in the cache."""

    def __init__(self, url: str, size: int) -> None:
        identity = xxhash.xxh3_128(f"{BLOCK} {size} {url}".encode(errors="surrogatepass"))
        self.name, self._seed = f"{identity.hexdigest()}.blocks", identity.intdigest() >> 65
        self._size, self.table_bytes = size, -(-size // BLOCK) * _ENTRY.size

    def _checksum(self, number: int, block: memoryview) -> int:
        return xxhash.xxh3_64_intdigest(block, self._seed + number)

    def read(self, fd: int, numbers: range) -> Blocks:
        length, found = len(numbers) * _ENTRY.size, {}
        table = os.pread(fd, length, numbers.start * _ENTRY.size).ljust(length, b"\0")
        entries = [(n, *entry) for n, entry in zip(numbers, _ENTRY.iter_unpack(table)) if entry[0]]
        for _, adjacent in groupby(entries, lambda entry: entry[1] - entry[0] * BLOCK):
            run = list(adjacent)
            (first, place, _), last = run[0], run[-1][0]
            data = memoryview(
                os.pread(fd, min((last + 1) * BLOCK, self._size) - first * BLOCK, place)
            )
            for number, _, checksum in run:
                block = data[(number - first) * BLOCK :][:BLOCK]
                if self._checksum(number, block) == checksum:
                    found[number] = block
        return found

    def append(self, fd: int, place: int, blocks: Blocks) -> None:
        for _, adjacent in groupby(enumerate(blocks), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in adjacent]
            entries = [
                _ENTRY.pack(place + nth * BLOCK, self._checksum(number, blocks[number]))
                for nth, number in enumerate(numbers)
            ]
            place += os.pwrite(fd, b"".join(blocks[number] for number in numbers), place)
            os.pwrite(fd, b"".join(entries), numbers[0] * _ENTRY.size)


class Cache:
    """If its disk fails or its lock stays taken, reading goes on without it."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        self.folder, self._limit = folder, limit
        self._has_counted = False
        self._lock_timed_out = False

    @classmethod
    def at(cls, folder: str | os.PathLike[str], limit: int | None) -> Self:
        if not isinstance(folder, str | os.PathLike) or not folder or urls.is_url(folder):
            raise OptionError('cache must be the path of a local folder, such as "/tmp/frames".')
        path = Path(folder).expanduser().absolute()
        try:
            path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise OptionError(
                f"Cannot make the cache {quoted(path)}: {error.strerror}. Choose another folder."
            ) from error
        except OSError:
            pass  # A full disk may have room later.
        return cls(path, limit)

    def get(self, url: str, size: int, numbers: range) -> Blocks:
        """The cached blocks among `numbers`, of the file at `url`, which has `size` bytes."""
        file = _BlockFile(url, size)
        with suppress(OSError, OverflowError), _opened(self.folder / file.name, os.O_RDONLY) as fd:
            return file.read(fd, numbers)
        return {}

    def put(self, url: str, size: int, blocks: Mapping[int, memoryview]) -> None:
        """Keep these blocks, which are in order, if there is room for them."""
        file = _BlockFile(url, size)
        path = self.folder / file.name
        with suppress(OSError), self._locked() as ledger:
            # Another process may have been quicker.
            cached = self.get(url, size, range(min(blocks), max(blocks) + 1))
            new = {number: block for number, block in blocks.items() if number not in cached}
            used, before = self._used(ledger), path.stat().st_size if path.exists() else 0
            place = max(before, file.table_bytes)
            if not new or not self._has_room(used, place - before + sum(map(len, new.values()))):
                return
            with _opened(path, os.O_WRONLY | os.O_CREAT) as fd:
                try:
                    file.append(fd, place, new)
                finally:
                    _record(ledger, used + os.fstat(fd).st_size - before)

    @contextmanager
    def _locked(self) -> Iterator[int]:
        self.folder.mkdir(parents=True, exist_ok=True)  # It may be deleted at any time.
        with _opened(self.folder / _LEDGER, os.O_RDWR | os.O_CREAT) as ledger:
            self._lock(ledger)
            try:
                yield ledger
            finally:
                fcntl.flock(ledger, fcntl.LOCK_UN)  # Closing would leave it to a forked child.

    def _lock(self, ledger: int) -> None:
        """Raise BlockingIOError if the lock stays taken. Then wait no more, until it is free."""
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if self._lock_timed_out or time.monotonic() > deadline:
                    self._lock_timed_out = True
                    raise
                time.sleep(0.001)
            else:
                self._lock_timed_out = False
                return

    def _used(self, ledger: int) -> int:
        """The bytes in the folder. Count them once, since a killed writer leaves a wrong ledger."""
        if self._has_counted and (used := int.from_bytes(os.pread(ledger, 8, 0), "little")):
            return used
        with os.scandir(self.folder) as entries:
            used = 8 + sum(e.stat().st_size for e in entries if _NAME.fullmatch(e.name))
        _record(ledger, used)
        self._has_counted = True
        return used

    def _has_room(self, used: int, more: int) -> bool:
        if self._limit is not None:
            return used + more <= self._limit
        disk = shutil.disk_usage(self.folder)
        return disk.free - more >= disk.total / 10


def _record(ledger: int, used: int) -> None:
    os.pwrite(ledger, used.to_bytes(8, "little"), 0)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags, 0o666)
    try:
        yield fd
    finally:
        os.close(fd)
