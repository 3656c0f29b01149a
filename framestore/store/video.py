"""One video of a store."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np

from framestore import checks
from framestore.checks import Floats, Ints, Pixels
from framestore.errors import IndexTypeError, RangeError
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot


class Video:
    """One video, or a segment of one. Indexing it gives uint8 RGB frames."""

    def __init__(self, snapshot: Snapshot, id: int, first: int, frames: int, label: int) -> None:
        self._snapshot, self._first, self._frames = snapshot, first, frames
        self.id = id
        self.label = None if label == NO_LABEL else label

    def _cell(self, column: str) -> Any:
        return self._snapshot.index.table[column][self.id].as_py()

    @property
    def key(self) -> str:
        return str(self._snapshot.index.keys[self.id].as_py())

    @property
    def split(self) -> str | None:
        split: str | None = self._cell("split")
        return split

    @property
    def meta(self) -> dict[str, Any]:
        """The other columns of the video's row in a label file."""
        return dict(json.loads(self._cell("meta") or "{}"))

    @property
    def fps(self) -> float:
        """Frames a second; the mean, where the rate varies."""
        return float(self._cell("fps"))

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(T, H, W, 3)"""
        index = self._snapshot.index
        return self._frames, index.height.item(self.id), index.width.item(self.id), 3

    @property
    def times(self) -> Floats:
        """float64 (T,): each frame's seconds since the first frame of the whole video."""
        shard, start = self._snapshot.locate(self.id)
        return shard.times[start + self._first :][: self._frames].copy()

    @property
    def source_frames(self) -> Ints:
        """int64 (T,): each frame's number in the source file, which differs under `--fps`."""
        shard, start = self._snapshot.locate(self.id)
        return shard.source_frames()[start + self._first :][: self._frames].copy()

    def __len__(self) -> int:
        return self._frames

    def __iter__(self) -> Iterator[Pixels]:
        return (self[frame] for frame in range(self._frames))

    def __getitem__(self, which: SupportsIndex | slice | Sequence[int] | Ints) -> Pixels:
        """(H, W, 3) for an int, else (T, H, W, 3). A raw int or slice is a read-only view."""
        shard, start = self._snapshot.locate(self.id)
        start += self._first
        if isinstance(which, slice):
            return shard.frames(range(start, start + self._frames)[which] or range(0))
        if isinstance(which, tuple):
            raise IndexTypeError(
                f"A video is indexed by frame alone; got {which}. Use video[t][y, x]."
            )
        try:
            frames = start + checks.indices("Frame", which, self._frames, "it")
        except RangeError as error:
            raise RangeError(f"{self.key!r}: {error}") from None
        if frames.ndim == 0:
            pixels: Pixels = shard.frames(range(frames, frames + 1))[0]
            return pixels
        out = np.empty((len(frames), *self.shape[1:]), np.uint8)
        for slot, frame in enumerate(frames.tolist()):
            shard.read_into(range(frame, frame + 1), out[slot : slot + 1])
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Video) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self._snapshot.manifest.index_checksum, self.id, self._first, self._frames

    def __repr__(self) -> str:
        return f"Video(id={self.id}, key={self.key!r}, shape={self.shape}, label={self.label})"
