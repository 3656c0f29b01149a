"""Reading a shard. Every length is checked first: to touch a map past its file's end is fatal."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from framestore.checks import Floats, Ints, Pixels
from framestore.errors import StoreError
from framestore.format import arrays, layout
from framestore.format.codecs import Codec, Jpeg
from framestore.format.mapping import Mapping
from framestore.text import quoted


class DamageError(StoreError):
    """A shard is not as it was written. Its `cause` is one clause."""

    cause = ""


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except DamageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damage(folder, error) from error


def _damage(folder: Path, error: Exception) -> DamageError:
    cause = str(error)
    if isinstance(error, FileNotFoundError):
        cause = "a file is missing, perhaps because the store was overwritten since it was opened"
    elif isinstance(error, OSError):
        cause = error.strerror or cause
    damage = DamageError(
        f"Cannot read shard {quoted(folder)}: {cause}.\n"
        "Run `framestore verify STORE`, then `framestore build SOURCE STORE --repair`."
    )
    damage.cause = cause
    return damage


def _document(path: Path) -> Any:
    try:
        return json.loads(Mapping(str(path)).bytes().tobytes())
    except ValueError:
        raise ValueError(f"its {layout.METADATA} is not JSON") from None


def attributes(folder: Path) -> dict[str, Any]:
    """What the shard says of itself: its build, its index rows and its failures."""
    with _reading(folder):
        return dict(_document(folder / layout.METADATA)["attributes"])


class Shard:
    """A mapped shard of raw frames."""

    gives_views = True  # Whether `frames` is free.

    def __init__(self, folder: Path, codec: Codec) -> None:
        self._folder, self._codec = folder, codec
        self._path = str(folder / layout.CHUNKS["frames"])
        with _reading(folder):
            self.count, self.height, self.width = self._read_shape()
            self._map = Mapping(self._path)
            self._bytes = self._map.bytes()
            self.size = self._map.size
            self._check_size()
            self.times: Floats = self._column("time").view("<f8")

    def _read_shape(self) -> tuple[int, int, int]:
        document = _document(self._folder / "frames" / layout.METADATA)
        count, height, width = (int(n) for n in document["shape"][:3])
        expected = arrays.metadata(count, height, width, self._codec)["frames"]
        if document != expected or min(count, height, width) < 1:
            raise ValueError(f"its {layout.METADATA} was changed")
        return count, height, width

    def _check_size(self) -> None:
        self._step = self.height * self.width * 3
        expected = self.count * self._step + arrays.table_size(self.count)
        if self.size != expected:
            raise ValueError(f"its frames file has a length of {self.size:,}, not {expected:,}")
        self._frames = self._bytes[: self.count * self._step].reshape(
            self.count, self.height, self.width, 3
        )

    def _column(self, name: str) -> Pixels:
        column = Mapping(str(self._folder / layout.CHUNKS[name]))
        if column.size != 8 * self.count:
            raise ValueError(f"its {name} file has the wrong length")
        return column.bytes()

    def source_frames(self) -> Ints:
        with _reading(self._folder):
            return self._column("source_frame").view("<i8")

    def expect(self, stop: int, height: int, width: int) -> None:
        """Check that a video of this size can end at frame `stop`, and that the file is whole."""
        try:
            if stop > self.count or height != self.height or width != self.width:
                raise ValueError("it does not hold what the index says")
            if os.stat(self._path).st_size != self.size:
                raise ValueError("its frames file changed length while it was open")
        except (OSError, ValueError) as error:
            raise _damage(self._folder, error) from error

    def _extent(self, first: int, last: int) -> tuple[int, int]:
        """The offset and length of frames `first` to `last`, inclusive."""
        return first * self._step, (last + 1 - first) * self._step

    def will_need(self, frames: range) -> None:
        # Frames that adjoin are asked for together, but Linux may cut a request at 128 KiB.
        together = max((128 << 10) * self.count // self.size, 1) if frames.step == 1 else 1
        for first in frames[::together]:
            self._map.will_need(*self._extent(first, min(first + together - 1, frames[-1])))

    def frames(self, frames: range) -> Pixels:
        """(T, H, W, 3), not to be written to."""
        return self._frames[frames.start : frames.stop if frames.stop >= 0 else None : frames.step]

    def read_into(self, frames: range, out: Pixels) -> None:
        """Fill `out`, which is (T, H, W, 3) and contiguous."""
        np.copyto(out, self.frames(frames))

    def check_metadata(self) -> None:
        """Check the parts that belong to no one video, some of which only zarr's readers need."""
        with _reading(self._folder):
            attributes(self._folder)
            documents = arrays.metadata(self.count, self.height, self.width, self._codec)
            for name, expected in documents.items():
                if _document(self._folder / name / layout.METADATA) != expected:
                    raise ValueError(f"its {layout.METADATA} was changed")
            self._check_table()

    def _check_table(self) -> None:
        table = self._bytes[-arrays.table_size(self.count) :].tobytes()
        if table != arrays.table(self._lengths()):
            raise ValueError("its frames file has the wrong length or a damaged table of offsets")

    def _lengths(self) -> Ints:
        return np.full(self.count, self._step)

    def checksum(self, start: int, stop: int, advance: Callable[[int], None]) -> str:
        """Of frames `start` to `stop`, read with no map: a bad sector is then only an error."""
        hashed, at_once = xxhash.xxh3_64(), max(1, (4 << 20) * self.count // self.size)
        with _reading(self._folder), open(self._path, "rb") as file:
            for first in range(start, stop, at_once):
                last = min(first + at_once, stop) - 1
                offset, length = self._extent(first, last)
                hashed.update(os.pread(file.fileno(), length, offset))
                advance(last + 1 - first)
        return arrays.checksum(hashed, self.times[start:stop], self.source_frames()[start:stop])


class JpegShard(Shard):
    """The same, where each frame must be looked up in the table and decoded."""

    gives_views = False

    def _check_size(self) -> None:
        end = self.size - arrays.table_size(self.count)
        if end <= 0:
            raise ValueError(f"its frames file has a length of only {self.size:,}")
        self._map.will_need(end, self.size - end)
        self._table = self._bytes[end:-4].view("<i8").reshape(self.count, 2)
        self._check_table()
        if self._lengths().min() < 1 or self._lengths().sum() != end:
            raise ValueError("its frames file has the wrong length")

    def _lengths(self) -> Ints:
        return self._table[:, 1]

    def _extent(self, first: int, last: int) -> tuple[int, int]:
        offset = self._table.item(first, 0)
        return offset, self._table.item(last, 0) + self._table.item(last, 1) - offset

    def frames(self, frames: range) -> Pixels:
        out = np.empty((len(frames), self.height, self.width, 3), np.uint8)
        self.read_into(frames, out)
        return out

    def read_into(self, frames: range, out: Pixels) -> None:
        with _reading(self._folder):
            for frame, target in zip(frames, out):
                offset, length = self._extent(frame, frame)
                Jpeg.decode(self._bytes[offset : offset + length], target)


def load(folder: Path, codec: Codec) -> Shard:
    return (JpegShard if codec.compressed else Shard)(folder, codec)
