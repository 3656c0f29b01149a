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
from framestore.storage.storage import Fetched, FetchError, Ranges

_QUIET_FETCHES = 64  # Before hints stop. To stop wrongly costs a slow batch, so it must be rare.
_REQUEST = 128 << 10  # Linux may cut a request to read ahead at this many bytes.
_PAGE_TABLE = 2 << 20  # The bytes that one page table maps.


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

    def fetch(self, wanted: Sequence[Ranges]) -> list[Fetched]:
        """No byte is copied: the buffers are the files' maps."""
        is_cold = self._reads_from_disk()
        self._maps.drop_changed(file.name for ranges in wanted for file in ranges.files)
        fetched = []
        for position, ranges in enumerate(wanted):
            mappings: list[Mapping] = []
            try:
                for name, size, _ in ranges.files:
                    mappings.append(self._mapping(name, size))
            except OSError as error:
                named = OSError(error.errno, error.strerror, name)
                raise FetchError(position, len(mappings), named) from error
            if ranges.cache != "table":
                self._maps.touch(mappings, _mapped_bytes(ranges))
                if is_cold:  # All is asked for before any is copied, so that the disk has a queue.
                    for file, offset, length in _requests(ranges):
                        mappings[file].will_need(offset, length)
            fetched.append(Fetched([each.bytes for each in mappings], ranges.file, ranges.offsets))
        return fetched

    def _mapping(self, name: str, size: int) -> Mapping:
        mapping = self._maps.get(name)
        if mapping is None or mapping.size != size:
            mapping = self._maps.open(name, f"{self.root}/{name}", size)
        return mapping

    def _reads_from_disk(self) -> bool:
        """False while this process has long read nothing from disk.

        With an empty page cache, hints triple the speed, since the system's own readahead would
        also fetch the frames that a stride skips. With a full one they only cost time.
        """
        usage = resource.getrusage(resource.RUSAGE_SELF)
        reads = usage.ru_majflt + usage.ru_inblock
        self._quiet_fetches = self._quiet_fetches + 1 if reads == self._disk_reads else 0
        self._disk_reads = reads
        return self._quiet_fetches < _QUIET_FETCHES


def _mapped_bytes(ranges: Ranges) -> list[float]:
    """For each file, about how many bytes the page tables of these ranges cover."""
    covered = ranges.lengths.copy()
    distances = np.minimum(abs(ranges.offsets[1:] - ranges.offsets[:-1]), _PAGE_TABLE)
    np.maximum(covered[:-1], distances, out=covered[:-1])
    return list(np.bincount(ranges.file, covered, len(ranges.files)).tolist())


def _requests(ranges: Ranges) -> list[list[int]]:
    """[file, offset, length]. Small ranges that adjoin are asked for together."""
    requests: list[list[int]] = []
    end = None
    for file, offset, length in zip(
        ranges.file.tolist(), ranges.offsets.tolist(), ranges.lengths.tolist()
    ):
        if (file, offset) == end and requests[-1][2] + length <= _REQUEST:
            requests[-1][2] += length
        else:
            requests.append([file, offset, length])
        end = file, offset + length
    return requests
