"""Part of a video file, found by its time: ffmpeg seeks there, and decodes only that."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np
import xxhash
from numpy.typing import NDArray

from framestore.common.names import digest
from framestore.common.shapes import Floats
from framestore.errors import BadVideoError
from framestore.sources.file import FileVersion, InputFile
from framestore.sources.video.probe import opened, probe
from framestore.sources.video.properties import Properties, Span

_H264_SLICES = range(1, 6)  # Types of NAL units.


class Picked(NamedTuple):
    properties: Properties  # With the span that holds the frames.
    frames: Sequence[int]  # Counted from the span's first.
    content_hash: str  # Of the span's packets, so the same wherever in a file they lie.


def pick(file: InputFile, seconds: Floats, fps: float) -> Picked:
    """The frames nearest to these times, which count from the file's first frame."""
    properties, times, hashes = _indexed(file.version())
    due = times[0] + seconds
    numbers = ((times[1:] + times[:-1]) / 2).searchsorted(due)
    is_near = np.abs(times[numbers] - due) <= 0.5 / min(fps, properties.rate) + 1e-4
    if not is_near.all():
        row = int(is_near.argmin())
        raise BadVideoError(
            f"it has no frame at {seconds[row]:,.3f} s, for row {row:,}; its {len(times):,} frames "
            f"end at {times[-1] - times[0]:,.3f} s"
        )
    first, last = int(numbers.min()), int(numbers.max())
    before = times[first - 1] if first else times[0] - 1 / properties.rate
    span = Span(float(before + times[first]) / 2, last + 1 - first, times.item(last))
    ranges = tuple((number - first, levels) for number, levels in properties.colour.ranges)
    colour = replace(properties.colour, ranges=ranges)
    is_run = np.array_equal(numbers, np.arange(first, last + 1))
    return Picked(
        replace(properties, span=span, colour=colour, truncated=False),
        range(span.frames) if is_run else array("i", numbers - first),
        digest([digest(hashes[first : last + 1].tobytes()), (numbers - first).tolist()]),
    )


@lru_cache(32)
def _indexed(version: FileVersion) -> tuple[Properties, Floats, NDArray[np.uint64]]:
    """With each frame's timestamp in seconds and its packet's hash. Nothing is decoded."""
    properties = probe(version.file)
    with opened(version.file) as container:
        stream = container.streams.video[properties.stream]
        try:
            packets = sorted(
                (packet.pts, _picture_hash(bytes(packet), properties.codec))
                for packet in container.demux(stream)
                if packet.pts is not None and not (packet.is_discard or packet.is_corrupt)
            )
        except av.FFmpegError as error:
            raise BadVideoError(f"damaged: {error.strerror}") from error
        if not packets:
            raise BadVideoError("its frames have no timestamps")
        stamps, hashes = zip(*packets)
        seconds = np.array(stamps) * float(stream.time_base or 0)
        return properties, seconds, np.array(hashes, np.uint64)


def _picture_hash(packet: bytes, codec: str) -> int:
    """Joining files of H.264 puts parameters into their packets, so only its slices count."""
    slices, at = [], 0
    while codec == "h264" and at + 4 < len(packet):
        end = at + 4 + int.from_bytes(packet[at : at + 4])
        if (packet[at + 4] & 0x1F) in _H264_SLICES:
            slices.append(packet[at + 4 : end])
        at = end
    return xxhash.xxh3_64_intdigest(b"".join(slices) or packet)
