"""Read-only memory maps that hold no file descriptor.

Python's own mmap keeps one open for each map, so `ulimit -n` would bound how many shards a
process can have at hand. It also holds the GIL while it asks the disk to read ahead.
"""

import ctypes
import mmap
import os
import weakref

import numpy as np

from framestore.checks import Pixels

_libc = ctypes.CDLL(None, use_errno=True)
_ADDRESS, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.mmap.argtypes = [_ADDRESS, _SIZE, _INT, _INT, _INT, ctypes.c_int64]
_libc.mmap.restype = _ADDRESS
_libc.munmap.argtypes = [_ADDRESS, _SIZE]
_libc.madvise.argtypes = [_ADDRESS, _SIZE, _INT]
_FAILED = _ADDRESS(-1).value


class Mapping:
    """A whole file. It is unmapped when this object and the last view of it are gone."""

    def __init__(self, path: str) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self.size = os.fstat(fd).st_size
            self._address = _libc.mmap(None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
            if self._address == _FAILED:
                code = ctypes.get_errno()
                raise OSError(code, os.strerror(code) if self.size else "the file is empty", path)
        finally:
            os.close(fd)
        # At exit, other threads may still be reading.
        weakref.finalize(self, _libc.munmap, self._address, self.size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self._address, True),
        }

    def bytes(self) -> Pixels:
        return np.asarray(self)

    def will_need(self, offset: int, length: int) -> None:
        """Start reading just these bytes from disk, unless they are in memory."""
        slack = offset % mmap.PAGESIZE
        _libc.madvise(self._address + offset - slack, length + slack, mmap.MADV_WILLNEED)
