"""A file to read from: one on a disk, or a member of a tar."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import xxhash

from framestore.common.names import digest
from framestore.errors import BadVideoError

_HEAD_BYTES = 1 << 16


class InputFile(NamedTuple):
    path: str
    member: str = ""  # Its name in the tar at `path`, in which it is `size` bytes from `start`.
    start: int = 0
    size: int = 0

    @property
    def name(self) -> str:
        return self.member or self.path

    @contextmanager
    def reading(self) -> Iterator[tuple[BinaryIO, int]]:
        """The open file, and its size."""
        try:
            status = os.stat(self.path)
            if not stat.S_ISREG(status.st_mode):
                raise BadVideoError("not a regular file, but a pipe, a socket or a device")
            with open(self.path, "rb") as whole:
                if self.member:
                    yield io.BufferedReader(_MemberReader(whole.fileno(), self)), self.size
                else:
                    yield whole, status.st_size
        except OSError as error:
            what = "cannot follow the link" if os.path.islink(self.path) else "cannot read the file"
            raise BadVideoError(f"{what}: {error.strerror}") from error

    def head(self, length: int = _HEAD_BYTES) -> bytes:
        with self.reading() as (file, size):
            return file.read(min(length, size))

    def version(self) -> "FileVersion":
        with self.reading() as (_, size):
            return FileVersion(self, size, os.stat(self.path).st_ctime_ns)

    def modified(self) -> int | None:
        with suppress(OSError):  # Reading it will say why.
            return os.stat(self.path).st_mtime_ns
        return None

    def whole_hash(self, salt: bytes = b"", heartbeat: Callable[[], None] = lambda: None) -> str:
        hashed = xxhash.xxh3_64(salt)
        with self.reading() as (file, _):
            while data := file.read(1 << 20):
                heartbeat()
                hashed.update(data)
        return hashed.hexdigest()

    def content_hash(self, heartbeat: Callable[[], None]) -> str | None:
        with suppress(BadVideoError):  # An image that cannot be read is left out of its video.
            return self.whole_hash(heartbeat=heartbeat)
        return None

    def fingerprint(self) -> str:
        """The size and a hash of the two ends. Copying or touching a file does not change it."""
        with self.reading() as (file, size):
            if not size:
                raise BadVideoError("empty file")
            if size <= 2 * _HEAD_BYTES:
                return f"{size}-{digest(file.read(size))}"
            start = file.read(_HEAD_BYTES)
            file.seek(size - _HEAD_BYTES)
            return f"{size}-{digest(start + file.read(_HEAD_BYTES))}"


class FileVersion(NamedTuple):
    """A key for what is cached of a file that holds many videos."""

    file: InputFile
    size: int
    changed: int


class _MemberReader(io.RawIOBase):
    def __init__(self, fd: int, file: InputFile) -> None:
        self._fd, self._start, self._size, self._at = fd, file.start, file.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(self._size - self._at, 0)]
        got = os.preadv(self._fd, [wanted], self._start + self._at) if wanted else 0
        self._at += got
        return got
