"""Writing a shard: frames are appended as they come, and the folder is renamed when whole."""

import errno
import json
import os
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from framestore.checks import Pixels
from framestore.format import arrays, disk, layout
from framestore.format.codecs import Codec
from framestore.format.index import Row

Frame = tuple[Pixels, float, int]  # Pixels, time, and number in the source.
_Encoded = tuple[bytes | memoryview, float, int]
_WRITE_BACK = 8 << 20


class ShardWriter:
    """Whole videos of one frame size, back to back, in the new folder `folder`."""

    def __init__(self, folder: Path, height: int, width: int, codec: Codec, threads: int = 1):
        self._folder, self._height, self._width = folder, height, width
        self._codec, self._threads = codec, threads
        self._lengths, self._times, self._sources = array("q"), array("d"), array("q")
        self._end = self._written_back = 0
        folder.mkdir()
        for name in layout.CHUNKS:
            (folder / name).mkdir()
        self._fd = disk.create(folder / layout.CHUNKS["frames"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._fd)

    def add(self, frames: Iterable[Frame]) -> Row:
        """Append one video and return its place. If `frames` raises, nothing of it is kept."""
        start, offset, hashed = len(self._lengths), self._end, xxhash.xxh3_64()
        try:
            for data, time, source in self._encoded(frames):
                self._lengths.append(self._append(data))
                self._times.append(time)
                self._sources.append(source)
                hashed.update(data)
        except Exception:
            del self._lengths[start:], self._times[start:], self._sources[start:]
            self._end = self._written_back = os.lseek(self._fd, offset, os.SEEK_SET)
            os.ftruncate(self._fd, offset)
            raise
        count = len(self._lengths) - start
        times, sources = np.asarray(self._times[start:]), np.asarray(self._sources[start:])
        return {
            "start": start,
            "frames": count,
            "height": self._height,
            "width": self._width,
            "bytes": self._end - offset + count * arrays.BYTES_BESIDE_A_FRAME,
            "checksum": arrays.checksum(hashed, times, sources),
        }

    def _encoded(self, frames: Iterable[Frame]) -> Iterator[_Encoded]:
        def encode(frame: Frame) -> _Encoded:
            return self._codec.encode(frame[0]), frame[1], frame[2]

        # With one thread's share of the machine, encoding still overlaps ffmpeg's decoding.
        if self._threads == 1 or not self._codec.compressed:
            yield from map(encode, frames)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            pending: deque[Future[_Encoded]] = deque()
            for frame in frames:
                pending.append(pool.submit(encode, frame))
                if len(pending) > 2 * self._threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _append(self, data: bytes | memoryview) -> int:
        disk.append(self._fd, data)
        length = memoryview(data).nbytes
        self._end += length
        waiting = self._end - self._written_back
        if waiting >= _WRITE_BACK and hasattr(os, "posix_fadvise"):
            # On dirty pages this only starts the write to disk, so that the last sync is short.
            os.posix_fadvise(self._fd, self._written_back, waiting, os.POSIX_FADV_DONTNEED)
            self._written_back = self._end
        return length

    def finish(self, final: Path, attributes: dict[str, Any]) -> None:
        """Sync the shard and rename it to `final`. If another task got there first, that wins."""
        folder = self._folder
        disk.append(self._fd, arrays.table(np.asarray(self._lengths)))
        os.fsync(self._fd)
        disk.write(folder / layout.CHUNKS["time"], np.asarray(self._times, "<f8").data)
        disk.write(folder / layout.CHUNKS["source_frame"], np.asarray(self._sources, "<i8").data)
        documents = arrays.metadata(len(self._lengths), self._height, self._width, self._codec)
        for name, document in {**documents, ".": arrays.group(attributes)}.items():
            disk.write(folder / name / layout.METADATA, json.dumps(document).encode())
            disk.sync_folder(folder / name)
        try:
            disk.rename(folder, final)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
