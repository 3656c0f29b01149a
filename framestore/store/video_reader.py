"""A stand-in for decord's VideoReader."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common import checks
from framestore.common.shapes import Ints, Pixels, Size
from framestore.errors import RangeError
from framestore.labels.files import Location
from framestore.store.framestore import FrameStore
from framestore.store.video_file import VideoFile


class SeekError(RangeError, AssertionError):
    """decord asserts that a position is inside the video."""


class Frames(np.ndarray[Any, np.dtype[np.uint8]]):
    """A NumPy array with decord's way of asking for one."""

    def asnumpy(self) -> Pixels:
        return np.asarray(self)

    def __array_wrap__(self, array: Any, *args: Any) -> Any:
        """Without this, `max()` and `mean()` would give arrays of no axes, and not numbers."""
        return super().__array_wrap__(array, *args) if array.ndim else array[()]


class VideoReader:
    """decord's `VideoReader` for a stored video. It needs neither decord nor torch.

    `reader[i]` is uint8 (H, W, 3), and `reader[a:b:k]` (T, H, W, 3). They are NumPy arrays that
    also have `asnumpy()`, and may be written to. Indices, sizes and times are the store's.

    Args:
        uri: The video's file, which is found as `VideoDecoder`'s `source` is.
        ctx: Only the CPU is accepted.
        store: A FrameStore, or a store's path or URL, which each process opens once.
        width, height: Resize to these. With -1, that side is as it is stored.
        num_threads, fault_tol: Ignored.

    Example:
        >>> reader = fs.VideoReader("/data/videos/cats/a.mp4", store="videos.store", width=128)
        >>> len(reader), reader.get_avg_fps(), reader.get_batch([0, 10]).asnumpy().shape
        (40, 10.0, (2, 256, 128, 3))
    """

    def __init__(
        self,
        uri: Location,
        ctx: object = None,
        width: int = -1,
        height: int = -1,
        num_threads: int = 0,
        fault_tol: float = -1,
        *,
        store: Location | FrameStore,
    ) -> None:
        self._file = file = VideoFile(uri, store, ctx)
        file.size = Size(
            file.size.height if height == -1 else checks.integer("height, unless -1,", height),
            file.size.width if width == -1 else checks.integer("width, unless -1,", width),
        )

    def __len__(self) -> int:
        return len(self._file.video)

    def __getitem__(self, idx: int | slice) -> Frames:
        frames = self.get_batch(idx)
        return frames if isinstance(idx, slice) or np.ndim(idx) else frames[0]

    def __iter__(self) -> Iterator[Frames]:
        return (self[frame] for frame in range(len(self)))

    def _frames(self, indices: Any) -> Ints:
        if isinstance(indices, slice):
            return np.arange(len(self))[indices]
        return self._file.checked(np.asarray(indices, np.int64))  # decord cuts fractions off too.

    def get_batch(self, indices: Any) -> Frames:
        """uint8 (T, H, W, 3): the frames with these indices, in any order."""
        return self._file.read(self._frames(indices).reshape(-1)).view(Frames)

    def get_avg_fps(self) -> float:
        """Frames a second; the mean, where the rate varies."""
        return self._file.video.fps

    def get_frame_timestamp(self, idx: Any) -> NDArray[np.float32]:
        """float32 (2,) for an index, or (T, 2) for several: a frame's start and end in seconds."""
        frames, bounds = self._frames(idx), self._file.bounds
        return np.stack([bounds[frames], bounds[frames + 1]], -1).astype(np.float32)

    def next(self) -> Frames:
        """The frame after the last that was read, or the one of `seek`. Raises StopIteration."""
        if self._file.position >= len(self):
            raise StopIteration
        return self[self._file.position]

    def seek(self, pos: int) -> None:
        """Make `next` give this frame. It is always exact, where decord's goes to a keyframe."""
        if not 0 <= pos < len(self):
            raise SeekError(f"Cannot seek to frame {pos}: frames run from 0 to {len(self) - 1}.")
        self._file.position = int(pos)

    def seek_accurate(self, pos: int) -> None:
        """The same as `seek`."""
        self.seek(pos)

    def skip_frames(self, num: int = 1) -> None:
        """Make `next` pass over so many frames."""
        if num < 1:
            raise SeekError(f"Cannot skip {num} frames. Give 1 or more, or use seek.")
        self._file.position += int(num)
