"""A store on a file system, read through memory maps."""

import errno
import os
import resource
import stat
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from framestore.storage.mapping import Mapping, Maps
from framestore.storage.storage import FetchError, Pieces, Ranges, wrong_length

_PATIENCE = 64  # Fetches. A pause that proves wrong costs one slow batch, so it must be rare.
_REQUEST = 128 << 10  # Linux may cut a request to read ahead at this many bytes.


class LocalStorage:
    batches_ahead = 0
    remedy = "`framestore build SOURCE STORE --repair` decodes just the damaged videos again."

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._maps = Maps()
        self._disk_reads = self._quiet_fetches = 0
        weakref.finalize(self, self._maps.close)

    def __reduce__(self) -> tuple[object, ...]:
        return LocalStorage, (self.root,)

    def describe(self, name: str = "") -> str:
        return str(self.root / name)

    @contextmanager
    def _naming(self, name: str) -> Iterator[str]:
        try:
            yield f"{self.root}/{name}"
        except OSError as error:
            code = errno.ENOENT if error.errno == errno.ENOTDIR else error.errno
            raise OSError(code, error.strerror, name) from error

    def size(self, name: str) -> int:
        with self._naming(name) as path:
            return os.stat(path).st_size

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """With no map, so that a bad sector is only an error."""
        with self._naming(name) as path:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise OSError(errno.ENOENT, "it is not a file")
            with open(path, "rb") as file:
                file.seek(offset)
                data = file.read(length)
        if length is not None and len(data) < length:
            raise OSError(0, "a file ends early", name)
        return data

    def fetch(self, wanted: Sequence[Ranges]) -> list[Pieces]:
        announce = self._announcing_pays()
        checked: dict[str, Mapping] = {}
        fetched: list[Pieces] = []
        for name, size, offsets, lengths, often, _ in wanted:
            try:
                mapping = checked.get(name) or checked.setdefault(name, self._checked(name, size))
            except OSError as error:
                raise FetchError(
                    len(fetched), OSError(error.errno, error.strerror, name)
                ) from error
            if not often:
                self._maps.touch(mapping, abs(offsets[-1] - offsets[0]) + lengths[-1])
                # The whole batch is asked for before any is copied, so that the disk has a queue.
                for offset, length in _requests(offsets, lengths) if announce else ():
                    mapping.will_need(offset, length)
            data = mapping.bytes
            if isinstance(offsets, range):
                shape = len(offsets), lengths[0]
                fetched.append(np.ndarray(shape, np.uint8, data, offsets.start, (offsets.step, 1)))
            else:
                fetched.append([data[at : at + length] for at, length in zip(offsets, lengths)])
        return fetched

    def _checked(self, name: str, size: int) -> Mapping:
        """The length is checked for each batch, since to touch a map past its file's end kills."""
        mapping = self._maps.get(name)
        status = os.stat(mapping.path if mapping else f"{self.root}/{name}")
        if status.st_size != size:
            raise wrong_length(name, status.st_size, size)
        if mapping is None or mapping.identity != (status.st_ino, size):
            mapping = self._maps.open(name, f"{self.root}/{name}", size)
        return mapping

    def _announcing_pays(self) -> bool:
        """False while this process has long read nothing from disk.

        With an empty page cache, announcing triples the speed, since the system's own readahead
        would also fetch the frames that a stride skips. With a full one it only costs time.
        """
        usage = resource.getrusage(resource.RUSAGE_SELF)
        reads = usage.ru_majflt + usage.ru_inblock
        self._quiet_fetches = self._quiet_fetches + 1 if reads == self._disk_reads else 0
        self._disk_reads = reads
        return self._quiet_fetches < _PATIENCE


def _requests(offsets: Sequence[int], lengths: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Small pieces that adjoin are asked for together."""
    start = end = offsets[0]
    for offset, length in zip(offsets, lengths):
        if end > start and (offset != end or end + length - start > _REQUEST):
            yield start, end - start
            start = offset
        end = offset + length
    yield start, end - start
