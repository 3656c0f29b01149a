"""A stand-in for torchcodec's VideoDecoder."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framestore.common import checks
from framestore.common.shapes import Floats, Ints
from framestore.errors import IndexTypeError, OptionError, RangeError
from framestore.labels.files import Location
from framestore.store.framestore import FrameStore
from framestore.store.video_file import VideoFile


class PlaybackError(RangeError, RuntimeError, ValueError):
    """A time or a range is outside the video. torchcodec's methods differ in what they raise."""


@dataclass
class Frame:
    data: Tensor
    pts_seconds: float
    duration_seconds: float

    def __iter__(self) -> Iterator[Tensor | float]:
        return iter((self.data, self.pts_seconds, self.duration_seconds))


@dataclass
class FrameBatch:
    data: Tensor
    pts_seconds: Tensor
    duration_seconds: Tensor

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, key: Any) -> "FrameBatch":
        return FrameBatch(self.data[key], self.pts_seconds[key], self.duration_seconds[key])


@dataclass
class Metadata:
    """What a store does not keep of the file is None."""

    num_frames: int
    height: int
    width: int
    average_fps: float
    duration_seconds: float
    begin_stream_seconds: float
    end_stream_seconds: float
    stream_index = codec = bit_rate = pixel_format = pixel_aspect_ratio = rotation = None
    color_primaries = color_space = color_transfer_characteristic = None

    def __getattr__(self, name: str) -> Any:
        """A store has one value, where torchcodec has one from the header and one from a scan."""
        return object.__getattribute__(
            self, name.removesuffix("_from_header").removesuffix("_from_content")
        )


class VideoDecoder:
    """torchcodec's `VideoDecoder` for a stored video. It does not need torchcodec.

    `decoder[i]` and `decoder[a:b:k]` are uint8 tensors. The methods return `data`, `pts_seconds`
    and `duration_seconds`, which all may be written to. torchcodec's clip samplers take it.
    Indices, sizes and times are the store's, so the first frame is at 0 seconds.

    Args:
        source: The video's file, which is never opened. It means the video whose key is its
            longest ending, in whole parts, and the camera that it names. A bare file name means
            the only video of that name. A file that failed to build raises a RuntimeError, and one
            of another size than the stored one's is refused.
        store: A FrameStore, or a store's path or URL, which each process opens once.
        dimension_order: `"NCHW"` or `"NHWC"`.
        device: Only the CPU is accepted.
        stream_index: Refused. A store keeps a file's main video track, and not its number.
        transforms: Refused. Apply them to the frames.
        num_ffmpeg_threads, seek_mode, custom_frame_mappings: Ignored.

    Example:
        >>> decoder = fs.VideoDecoder("/data/videos/cats/a.mp4", store="videos.store")
        >>> frames = decoder.get_frames_played_at([0.25, 3])
        >>> len(decoder), frames.data.shape, frames.pts_seconds.tolist()
        (40, torch.Size([2, 3, 256, 256]), [0.2, 3.0])
    """

    def __init__(
        self,
        source: Location,
        *,
        stream_index: int | None = None,
        dimension_order: str = "NCHW",
        num_ffmpeg_threads: int = 1,
        device: object = None,
        seek_mode: str = "exact",
        transforms: object = None,
        custom_frame_mappings: object = None,
        store: Location | FrameStore,
    ) -> None:
        if transforms:
            raise OptionError(
                "VideoDecoder takes no transforms. Apply them to the frames, or build the store "
                "at the size that you need."
            )
        if stream_index is not None:
            raise OptionError(
                "A store keeps a file's main video track, and does not know its number; got "
                f"stream_index={stream_index!r}. Leave it out."
            )
        self._order = checks.one_of("dimension_order", dimension_order, ("NCHW", "NHWC"))
        self._file = VideoFile(source, store, device)
        self.stream_index = None

    @cached_property
    def metadata(self) -> Metadata:
        """`num_frames`, `height`, `width`, `average_fps`, `duration_seconds`,
        `begin_stream_seconds` and `end_stream_seconds`. `codec` and its like are None."""
        begin, end = self._file.bounds[[0, -1]].tolist()
        duration = end - begin
        return Metadata(len(self), *self._file.size, len(self) / duration, duration, begin, end)

    def __len__(self) -> int:
        return len(self._file.video)

    def __getitem__(self, key: int | slice) -> Tensor:
        if isinstance(key, slice):
            return self._pixels(self._range(key))
        return self._pixels(self._one(key))[0]

    def get_frame_at(self, index: int) -> Frame:
        """The frame with an index. A negative one counts from the end."""
        batch = self._batch(self._one(index))
        return Frame(batch.data[0], batch.pts_seconds.item(), batch.duration_seconds.item())

    def get_frames_at(self, indices: Any) -> FrameBatch:
        """The frames with these indices: a list, an array or a tensor, in any order."""
        if isinstance(indices, Tensor):
            indices = indices.long()  # torchcodec cuts a tensor's fractions off too.
        return self._batch(self._file.checked(indices).reshape(-1))

    def get_frames_in_range(self, start: int, stop: int, step: int = 1) -> FrameBatch:
        """The frames of the slice `start:stop:step`."""
        return self._batch(self._range(slice(start, stop, step)))

    def get_frame_played_at(self, seconds: float) -> Frame:
        """The frame that is on screen at a time."""
        return self.get_frame_at(self._played_at(seconds).item())

    def get_frames_played_at(self, seconds: Any) -> FrameBatch:
        """The frames that are on screen at these times."""
        return self._batch(self._played_at(seconds))

    def get_frames_played_in_range(
        self, start_seconds: float, stop_seconds: float, fps: float | None = None
    ) -> FrameBatch:
        """The frames that are on screen from the start until just before the stop.

        With `fps`, the one on screen every 1 / fps seconds, with those times as `pts_seconds`.
        """
        start, stop, bounds = float(start_seconds), float(stop_seconds), self._file.bounds
        first = self._played_at(start).item()
        if not start <= stop <= bounds[-1]:
            raise PlaybackError(
                f"stop_seconds must be from {start:g} to {bounds[-1]:g}; got {stop:g}."
            )
        if fps is None:
            after = np.searchsorted(bounds, stop) if start < stop else first
            return self._batch(np.arange(first, after))
        if not fps > 0:
            raise PlaybackError(f"fps must be above 0; got {fps!r}.")
        ticks = start + np.arange(math.floor((stop - start) * fps + 0.5)) * (1 / fps)
        durations = np.full_like(ticks, 1 / fps)
        pixels = self._pixels(self._played_at(ticks))
        return FrameBatch(pixels, torch.from_numpy(ticks), torch.from_numpy(durations))

    def get_all_frames(self, fps: float | None = None) -> FrameBatch:
        """All frames; or, with `fps`, the whole video at that rate."""
        begin, end = self._file.bounds[[0, -1]].tolist()
        return self.get_frames_played_in_range(begin, end, fps)

    def _one(self, index: Any) -> Ints:
        if np.ndim(index):
            raise IndexTypeError(f"This takes one index; got {index!r:.60}. Use get_frames_at.")
        return self._file.checked(index).reshape(1)

    def _range(self, which: slice) -> Ints:
        start, stop, step = which.indices(len(self))
        if step < 0 or stop < start:
            raise PlaybackError(
                f"A range of frames must run forwards; got {start}:{stop}:{step}. "
                "Use get_frames_at for any other order."
            )
        return np.arange(start, stop, step)

    def _played_at(self, seconds: Any) -> Ints:
        """torchcodec compares exactly, so this lacks the millisecond of `Video.frame_at`."""
        bounds = self._file.bounds
        asked: Floats = np.asarray(seconds, np.float64).reshape(-1)
        frames = np.searchsorted(bounds, asked, side="right") - 1
        outside = asked[(frames < 0) | (frames >= len(self))]
        if len(outside):
            raise PlaybackError(
                f"{self._file.video.key!r} has no frame at {outside[0]:g} s. A time must be at "
                f"least {bounds[0]:g}, and less than {bounds[-1]:g}."
            )
        return frames

    def _pixels(self, frames: Ints) -> Tensor:
        pixels = torch.from_numpy(self._file.read(frames))
        return pixels.permute(0, 3, 1, 2) if self._order == "NCHW" else pixels

    def _batch(self, frames: Ints) -> FrameBatch:
        starts, ends = self._file.bounds[frames], self._file.bounds[frames + 1]
        return FrameBatch(
            self._pixels(frames), torch.from_numpy(starts), torch.from_numpy(ends - starts)
        )
