"""A few frames from the middle of a video, from which to estimate its stored size."""

from collections import deque
from contextlib import suppress
from itertools import islice

import av
import numpy as np

from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError
from framestore.sources.file import InputFile
from framestore.sources.geometry import Geometry
from framestore.sources.video.colour import UNTAGGED
from framestore.sources.video.probe import opened
from framestore.sources.video.properties import Properties

_FRAMES_PAST_A_KEYFRAME = 30


def sample(
    file: InputFile, properties: Properties, geometry: Geometry, fraction: float, count: int
) -> list[Pixels]:
    frames: deque[av.VideoFrame] = deque(maxlen=count)
    with suppress(av.FFmpegError, BadVideoError, IndexError), opened(file) as container:
        stream = container.streams.video[properties.stream]
        goal = (stream.start_time or 0) + int(
            fraction * properties.seconds / (stream.time_base or 1)
        )
        with suppress(av.FFmpegError):  # Bare streams cannot seek.
            container.seek(goal, stream=stream)
        for frame in islice(container.decode(stream), _FRAMES_PAST_A_KEYFRAME + count - 1):
            frames.append(frame)
            if len(frames) == count and (frames[0].pts or 0) >= goal:
                break
    return [_fitted(frame, geometry, properties.transposed) for frame in frames]


def _fitted(frame: av.VideoFrame, geometry: Geometry, transposed: bool) -> Pixels:
    _, scaled, (down, across) = geometry
    height, width = scaled[::-1] if transposed else scaled
    # PyAV refuses rare tags, and true colours do not matter to an estimate of bytes.
    frame.colorspace = UNTAGGED
    with suppress(AttributeError):  # An older PyAV neither has nor heeds these two.
        frame.color_trc = frame.color_primaries = UNTAGGED
    pixels = frame.reformat(width, height, "rgb24", interpolation="BICUBIC").to_ndarray()
    pixels = pixels.swapaxes(0, 1) if transposed else pixels
    top, left = max(scaled.height - down, 0) // 2, max(scaled.width - across, 0) // 2
    pixels = pixels[top : top + down, left : left + across]
    stored = np.zeros((down, across, 3), np.uint8)
    stored[: pixels.shape[0], : pixels.shape[1]] = pixels
    return stored
