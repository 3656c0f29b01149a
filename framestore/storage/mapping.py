"""Read-only memory maps that hold no file descriptor, and the process's bound on them.

Python's own mmap keeps one open for each map, so `ulimit -n` would bound how many shards a
process can have at hand. It also holds the GIL while it asks the disk to read ahead.
"""

import ctypes
import mmap
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable

import numpy as np
from pyarrow.fs import LocalFileSystem

from framestore.storage.storage import Bytes, wrong_length

# A process gets about 65,000 maps. Page tables take 1/512 of the stretches that were read through
# a map, until it is unmapped: bytes that are mapped and never read cost nothing.
MOST_MAPS = 32_768
MOST_TOUCHED = 256 << 30

_libc = ctypes.CDLL(None, use_errno=True)
_ADDRESS, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.mmap.argtypes = [_ADDRESS, _SIZE, _INT, _INT, _INT, ctypes.c_int64]
_libc.mmap.restype = _ADDRESS
_libc.munmap.argtypes = [_ADDRESS, _SIZE]
_libc.madvise.argtypes = [_ADDRESS, _SIZE, _INT]
_FAILED = _ADDRESS(-1).value
_files = LocalFileSystem()


class _Pages:
    """They are unmapped when the last view of them is gone."""

    def __init__(self, fd: int, size: int) -> None:
        # Nothing is written, so private is as good as shared, which FUSE's direct_io refuses.
        self.address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, fd, 0)
        if self.address == _FAILED:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code))
        # At exit, other threads may still be reading.
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, True),
        }


class Mapping:
    """A whole file of `size` bytes."""

    def __init__(self, path: str, size: int) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(fd)
            if status.st_size != size:
                raise wrong_length(path, status.st_size, size)
            self._pages = _Pages(fd, size)
        finally:
            os.close(fd)
        self.path, self.size, self.mtime_ns = os.fsencode(path), size, status.st_mtime_ns
        self.bytes: Bytes = np.asarray(self._pages)
        self.touched = 0

    def will_need(self, offset: int, length: int) -> None:
        """Start reading just these bytes from disk, unless they are in memory."""
        slack = offset % mmap.PAGESIZE
        _libc.madvise(self._pages.address + offset - slack, length + slack, mmap.MADV_WILLNEED)


class _Budget:
    """All maps of the process, the oldest first, since the limits are the process's."""

    def __init__(self) -> None:
        self.owners: OrderedDict[Mapping, tuple[dict[str, Mapping], str]] = OrderedDict()
        self.touched = 0
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self.lock = threading.RLock()  # A garbage collection under it may close a store.

    def drop(self, mapping: Mapping | None) -> None:
        if mapping and (owner := self.owners.pop(mapping, None)):
            self.touched -= mapping.touched
            del owner[0][owner[1]]

    def trim(self) -> None:
        while len(self.owners) > MOST_MAPS or self.touched > MOST_TOUCHED:
            self.drop(next(iter(self.owners)))


_budget = _Budget()


class Maps:
    """One store's maps by name. Any may be dropped to make room, and is then opened again."""

    def __init__(self) -> None:
        self._open: dict[str, Mapping] = {}
        self.get = self._open.get

    def open(self, name: str, path: str, size: int) -> Mapping:
        mapping = Mapping(path, size)
        with _budget.lock:
            _budget.drop(self.get(name))
            self._open[name], _budget.owners[mapping] = mapping, (self._open, name)
            _budget.trim()
        return mapping

    def drop_changed(self, names: Iterable[str]) -> None:
        """Drop those whose files are not as they were: to touch a map past the end is a crash.

        PyArrow looks at all the files in one call. With `os.stat`, threads would pass the GIL to
        and fro for each.
        """
        mappings = [mapping for mapping in map(self.get, names) if mapping]
        try:
            files = _files.get_file_info([mapping.path for mapping in mappings])
            found = [(file.size, file.mtime_ns) for file in files]
        except OSError:  # To open them again will tell which, and why.
            found = [(None, None)] * len(mappings)
        for mapping, now in zip(mappings, found):
            if now != (mapping.size, mapping.mtime_ns):
                with _budget.lock:
                    _budget.drop(mapping)

    def touch(self, mappings: list[Mapping], lengths: list[float]) -> None:
        """Count the bytes that are about to be read. No map counts for more than its size."""
        with _budget.lock:
            for mapping, length in zip(mappings, lengths):
                if mapping.touched < mapping.size and mapping in _budget.owners:
                    more = min(int(length), mapping.size - mapping.touched)
                    mapping.touched += more
                    _budget.touched += more
            _budget.trim()

    def close(self) -> None:
        with _budget.lock:
            for mapping in list(self._open.values()):
                _budget.drop(mapping)
