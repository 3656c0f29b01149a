"""One pass over a stream's packets, and what it learns without decoding them all."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

_MAX_PACKETS_BEFORE_A_FRAME = 5_000
_MAX_RANGES = 64  # They go into one of ffmpeg's expressions.
_SPS = re.compile(rb"\x00\x00\x01[\x27\x47\x67].*?(?=\x00\x00[\x00\x01])", re.S)


class Packets:
    """Decode the first few `frames()`, then call `finish()` to count the other packets."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._stream, self._rest = stream, self._read(container)
        self._ranges = _ColourRanges(stream) if stream.codec_context.name == "h264" else None
        self._stamps: tuple[int, int] | None = None
        self.count = 0
        self.first_keyframe: int | None = None
        self.keyframe_dts: int | None = None  # Of the first keyframe.
        self.keyframe_pts: int | None = None
        self.keyframe_head = b""  # Its first bytes.
        self.parameters_in_band = False  # As in an MP4 that was joined from several.
        self.error: str | None = None  # The first that the decoder raised.

    def _read(self, container: InputContainer) -> Iterator[Any]:
        shown = 0
        # PyAV raises IndexError when a stream turns up midway.
        with suppress(av.FFmpegError, IndexError):
            for packet in container.demux(self._stream):
                if not packet.size:
                    continue
                if self.first_keyframe is None and packet.is_keyframe:
                    self.first_keyframe, self.keyframe_dts = self.count, packet.dts
                    self.keyframe_pts, self.keyframe_head = packet.pts, bytes(packet)[:4096]
                    # An MP4's header has H.264's parameters from its ninth byte on.
                    header = self._stream.codec_context.extradata or b""
                    self.parameters_in_band = header[8:12] in self.keyframe_head
                self.count += 1
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    low, high = self._stamps or (stamp, stamp)
                    self._stamps = min(low, stamp), max(high, stamp)
                yield packet
                number = shown
                shown += self.first_keyframe is not None and not packet.is_discard
                if self._ranges and packet.is_keyframe:
                    self._ranges.add(number, packet)

    def frames(self) -> Iterator[av.VideoFrame]:
        for packet in chain(islice(self._rest, _MAX_PACKETS_BEFORE_A_FRAME), [None]):
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError as error:
                self.error = self.error or error.strerror

    def finish(self) -> None:
        for _ in self._rest:
            pass

    @property
    def span(self) -> float:
        """Seconds from the earliest packet to the latest."""
        low, high = self._stamps or (0, 0)
        return (high - low) * float(self._stream.time_base or 0)

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """Frame numbers, and the colour range from each on. Empty unless it may have changed."""
        return self._ranges.found if self._ranges else []


class _ColourRanges:
    """H.264's colour ranges. Keyframes are decoded only if the stream's parameters change."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._to_annex_b: BitStreamFilterContext | None = None
        self._parameters = b""
        self._first = b""
        self.found: list[tuple[int, int]] = []

    def add(self, number: int, keyframe: Any) -> None:
        """Record the range at frame `number`. The bitstream filter empties the packet."""
        with suppress(av.FFmpegError):
            self._to_annex_b = self._to_annex_b or BitStreamFilterContext(
                "h264_mp4toannexb", self._stream
            )
            for data in map(bytes, self._to_annex_b.filter(keyframe)):
                before = self._parameters
                if parameters := _SPS.findall(data[:4096]):
                    self._parameters = parameters[-1]
                if not before:
                    self._first = data
                elif before != self._parameters and len(self.found) < _MAX_RANGES:
                    self.found = self.found or [(0, _range(self._first))]
                    if (levels := _range(data)) != self.found[-1][1]:
                        self.found.append((number, levels))


def _range(keyframe: bytes) -> int:
    """A keyframe's range, from a new decoder: a used one keeps its last if none is tagged."""
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    decoder.decode(av.Packet(keyframe))
    return decoder.color_range
