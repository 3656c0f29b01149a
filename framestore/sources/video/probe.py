"""Looking at a video with PyAV, which takes milliseconds where starting ffprobe takes a hundred."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from framestore.checks import Size
from framestore.sources.geometry import check_size
from framestore.sources.source import BadVideoError
from framestore.sources.video import files
from framestore.sources.video.properties import Properties
from framestore.sources.video.truncation import ends_early

_PACKETS_TO_A_PICTURE = 5_000
_TRANSFERS = {16: "smpte2084", 18: "arib-std-b67"}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
# PyAV 18, the last for Python 3.11, must be told to bear tags that are not UTF-8. 19 always does.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__[:3] == "18." else {}


@contextmanager
def opened(path: str) -> Iterator[InputContainer]:
    try:
        container = av.open(f"file:{path}", container_options=files.OPEN_OPTIONS, **_ANY_TAGS)
    except av.FFmpegError as error:
        if files.is_mp4(path):
            raise BadVideoError(
                "truncated: no index (the MP4 'moov' box), or a damaged one"
            ) from error
        raise BadVideoError("not a video, or its header is damaged or truncated") from error
    with container:
        yield container


def probe(path: str) -> Properties:
    try:
        with opened(path) as container:
            return _properties(path, container)
    except (av.FFmpegError, ValueError, IndexError) as error:  # PyAV raises builtins too.
        raise BadVideoError(f"damaged: {getattr(error, 'strerror', error)}") from error


def _properties(path: str, container: InputContainer) -> Properties:
    moving = [s for s in container.streams.video if not s.disposition & _STILLS]
    if not moving:
        raise BadVideoError("no video stream")
    largest = max(map(_area, moving))
    moving = [s for s in moving if _area(s) == largest or not _is_thumbnail(s)]
    stream = next((s for s in moving if s.disposition & Disposition.default), moving[0])
    if stream.codec_context is None:
        raise BadVideoError("its video codec is unknown or encrypted")
    check_size(Size(stream.codec_context.height, stream.codec_context.width))
    stream.codec_context.thread_count = 1
    name = container.format.name.split(",")[0]
    truncated = ends_early(path, name)
    if name == "mov":
        size = os.path.getsize(path)
        truncated |= any(entry.pos + entry.size > size for entry in stream.index_entries)

    packets = _Packets(container, stream)
    frame = _first_frame(stream, packets)
    if frame is None:
        cause = "truncated" if truncated else "damaged or truncated"
        raise BadVideoError(f"{cause}: no picture can be decoded")
    check_size(Size(frame.height, frame.width))
    rate = float(stream.guessed_rate or stream.average_rate or 25)
    frames, seconds = packets.measure(name, rate)
    transposed, flip_x, flip_y = _orientation(frame)
    aspect = stream.sample_aspect_ratio or Fraction(1)  # PyAV 19 has a rational type of its own.
    others = {s.codec_context.name for s in container.streams if s.codec_context}
    return Properties(
        container=name,
        stream=container.streams.video.index(stream),
        width=frame.width,
        height=frame.height,
        pixel_aspect=Fraction(aspect.numerator, aspect.denominator),
        transposed=transposed,
        flip_x=flip_x,
        flip_y=flip_y,
        # Broadcasts switch between progressive and interlaced pictures midway.
        interlaced=bool(frame.interlaced_frame)
        or stream.codec_context.field_order > 1
        or name in ("mpeg", "mpegts"),
        hdr_transfer=_TRANSFERS.get(frame.color_trc),
        bt709_primaries=frame.color_primaries == 1,
        tagged=frame.colorspace != 2,
        rate=rate,
        frames=frames,
        seconds=seconds,
        late_keyframe=packets.first_keyframe not in (0, None),
        truncated=truncated,
        other_codecs=frozenset(others - {stream.codec_context.name}),
    )


def _area(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0


def _is_thumbnail(stream: av.VideoStream) -> bool:
    """Of a stream that is not the largest. Some muxers do not mark their cover art as such."""
    return stream.frames == 1 or not _area(stream) or stream.codec_context.name in ("mjpeg", "png")


class _Packets:
    """One pass over a stream's packets, which counts them and ends where the file does."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._stream, self._count = stream, 0
        self._stamps: tuple[int, int] | None = None
        self.first_keyframe: int | None = None
        self.rest = self._read(container)

    def _read(self, container: InputContainer) -> Iterator[Any]:
        # PyAV raises IndexError when a stream turns up midway.
        with suppress(av.FFmpegError, IndexError):
            for packet in container.demux(self._stream):
                if not packet.size:
                    continue
                if self.first_keyframe is None and packet.is_keyframe:
                    self.first_keyframe = self._count
                self._count += 1
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    low, high = self._stamps or (stamp, stamp)
                    self._stamps = min(low, stamp), max(high, stamp)
                yield packet

    def measure(self, container: str, rate: float) -> tuple[int, float]:
        """Frames and seconds. Headers often lie about them, so only an MP4's index is believed."""
        stream, unit = self._stream, float(self._stream.time_base or 0)
        if container == "mov" and self.first_keyframe == 0 and stream.duration:
            shown = sum(not entry.is_discard for entry in stream.index_entries)
            return max(shown, 1), stream.duration * unit
        for _ in self.rest:
            pass
        low, high = self._stamps or (0, 0)
        if high == low or container in ("mpeg", "mpegts"):  # Their clocks may jump.
            return self._count, self._count / rate
        return self._count, (high - low) * unit + 1 / rate


def _first_frame(stream: av.VideoStream, packets: _Packets) -> av.VideoFrame | None:
    for packet in islice(packets.rest, _PACKETS_TO_A_PICTURE):
        with suppress(av.FFmpegError):
            for frame in stream.decode(packet):
                return frame
    with suppress(av.FFmpegError):
        for frame in stream.decode(None):
            return frame
    return None


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, then to mirror left-right and top-bottom: the nearest of the eight."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    # A stored pixel (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
