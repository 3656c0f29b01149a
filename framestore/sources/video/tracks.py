"""Which of a file's video streams is the video."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

import av
from av.container import InputContainer
from av.stream import Disposition

from framestore.errors import BadVideoError

_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
_SENSOR = re.compile(r"\b(depth|ir|infrared)\b", re.I)


def choose(
    container: InputContainer, reopen: Callable[[], AbstractContextManager[InputContainer]]
) -> av.VideoStream:
    """No packet of `container` is read."""
    moving = [s for s in container.streams.video if not s.disposition & _STILLS]
    if not moving:
        raise BadVideoError("no video stream")
    colour = [s for s in moving if _area(s) and not _is_colourless(s)]
    if colour and len(colour) < len(moving):
        with reopen() as again:
            several = _with_several_pictures(again, [s.index for s in colour])
        moving = [s for s in colour if s.index in several] or moving
    largest = max(map(_area, moving))
    moving = [s for s in moving if _area(s) == largest or not _is_thumbnail(s)]
    defaults = [s for s in moving if s.disposition & Disposition.default]
    return max(defaults, key=_area, default=moving[0])


def is_grey(pixels: av.VideoFormat) -> bool:
    return pixels.name.startswith(("gray", "ya"))


def _is_colourless(stream: av.VideoStream) -> bool:
    """Depth is often packed into a colour format, and then only its track's name tells."""
    pixels = stream.codec_context.format
    names = (stream.metadata.get(tag, "") for tag in ("title", "name", "handler_name"))
    return (pixels is not None and is_grey(pixels)) or any(map(_SENSOR.search, names))


def _with_several_pictures(container: InputContainer, streams: list[int]) -> set[int]:
    pictures: Counter[int] = Counter()
    for packet in container.demux(streams):
        pictures[packet.stream.index] += bool(packet.size)
        if all(pictures[index] > 1 for index in streams):
            break
    return {index for index in streams if pictures[index] > 1}


def _area(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0


def _is_thumbnail(stream: av.VideoStream) -> bool:
    """Of a stream that is not the largest. Some muxers do not mark their cover art as such."""
    return stream.frames == 1 or not _area(stream) or stream.codec_context.name in ("mjpeg", "png")
