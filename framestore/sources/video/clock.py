"""From a container's timestamps to the stored picture's times."""

import math
from contextlib import suppress
from typing import NamedTuple

import av
from av.format import Flags

from framestore.sources.file import InputFile
from framestore.sources.timeline import RESTART, without_strays
from framestore.sources.video.probe import opened
from framestore.sources.video.properties import Properties

# The steps back and forward, in seconds, that ffmpeg takes out where a container allows jumps.
_JUMPS = 0.1, 10.0
_SLACK = 1.0  # Seconds by which a part's sound may begin before its picture, or outlast it.
_MOST_SKIPPED = 100  # Parts in a row that have no sound.


class _Part(NamedTuple):
    """Of a file that was joined from several, or whose clock was set while it was recorded."""

    shift: float  # From its timestamps to stored times.
    start: float  # In stored time.
    end: float


class Clock:
    """Ask it for the timestamps of another stream, in that stream's order."""

    def __init__(self, file: InputFile, properties: Properties) -> None:
        self._parts = _parts(file, properties)[::-1]  # The present one is last.
        self._last = -math.inf

    def seconds(self, stamp: float) -> float:
        parts, last, self._last = self._parts, self._last, stamp
        if len(parts) > 1 and (stamp < last or stamp + parts[-1].shift > parts[-1].end + _SLACK):
            for n in range(len(parts) - 2, -1, -1)[:_MOST_SKIPPED]:
                shift, start, end = parts[n]
                if start - _SLACK <= stamp + shift <= end + _SLACK:
                    del parts[n + 1 :]
                    break
        return stamp + parts[-1].shift


def _parts(file: InputFile, properties: Properties) -> list[_Part]:
    """Where the picture's clock jumps, the next frame is stored as following the last."""
    parts, shift, start, last = [], -properties.origin, 0.0, None
    # An MP4 stores durations, so it cannot jump. PyAV raises IndexError for a late stream.
    if properties.container != "mov":
        with suppress(av.FFmpegError, IndexError), opened(file) as container:
            stream = container.streams.video[properties.stream]
            jumps = container.format.flags & Flags.ts_discont.value  # type: ignore[operator]
            back, forward = _JUMPS if jumps else (RESTART, math.inf)
            unit = float(stream.time_base or 0)
            stamps = ((None, p.dts * unit) for p in container.demux(stream) if p.dts is not None)
            for stamp in (s for _, s in without_strays(stamps) if s is not None):
                if last is not None and not -back <= stamp - last <= forward:
                    end = last + 1 / properties.rate + shift
                    parts.append(_Part(shift, start, end))
                    shift, start = end - stamp, end
                last = stamp
    return [*parts, _Part(shift, start, math.inf)]
