"""Part of a video file, found by its time: ffmpeg seeks there, and decodes only that."""

from dataclasses import replace
from functools import lru_cache

import av
import numpy as np

from framestore.common.shapes import Floats
from framestore.errors import BadVideoError
from framestore.sources.file import FileVersion, InputFile
from framestore.sources.video.probe import opened, probe
from framestore.sources.video.properties import Properties, Span


def probe_span(file: InputFile, start: float | None, count: int, fps: float) -> Properties:
    """`count` frames, `1 / fps` apart, from `start` seconds on. With no `start`, the whole file."""
    properties, times = _indexed(file.version())
    if start is None:
        if len(times) != count:
            raise BadVideoError(f"it has {len(times):,} frames, for {count:,} rows")
        return properties
    # `start` may have drifted by milliseconds, so take the nearest frame.
    half = 0.5 / fps
    first = int(times.searchsorted(times[0] + start - half))
    found = times[first : first + count]
    if len(found) < count:
        raise BadVideoError(
            f"its {count:,} frames from {start:,.3f} s on go past the end of the file, which has "
            f"{len(times):,}"
        )
    is_even = np.abs(found - found[0] - np.arange(count) / fps).max() < half
    if not is_even or found[0] > times[0] + start + half:
        raise BadVideoError(f"its frames from {start:,.3f} s on are not {fps:g} a second")
    span = Span(found.item(0) - half, count)
    ranges = tuple((number - first, levels) for number, levels in properties.colour.ranges)
    colour = replace(properties.colour, ranges=ranges)
    return replace(properties, span=span, colour=colour, truncated=False)


@lru_cache(32)
def _indexed(version: FileVersion) -> tuple[Properties, Floats]:
    """With each frame's timestamp in seconds, which takes reading the file but no decoding."""
    properties = probe(version.file)
    with opened(version.file) as container:
        stream = container.streams.video[properties.stream]
        try:
            stamps = [
                packet.pts
                for packet in container.demux(stream)
                if packet.pts is not None and not (packet.is_discard or packet.is_corrupt)
            ]
        except av.FFmpegError as error:
            raise BadVideoError(f"damaged: {error.strerror}") from error
        if not stamps:
            raise BadVideoError("its frames have no timestamps")
        return properties, np.sort(stamps) * float(stream.time_base or 0)
