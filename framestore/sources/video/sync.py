"""Keeping sound in sync: from its timestamps in the container to the stored frames' times."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import av
from av.format import Flags

from framestore.sources.file import InputFile
from framestore.sources.timeline import RESTART, without_strays
from framestore.sources.video.probe import opened
from framestore.sources.video.properties import Properties

# The steps back and forward, in seconds, that ffmpeg takes out where a container allows jumps.
_JUMPS = 0.1, 10.0
_SLACK = 1.0  # Seconds by which a segment's sound may begin before its picture, or outlast it.
_MAX_SKIPPED = 100  # Segments in a row that have no sound.
MAX_DRIFT = 0.0005  # Seconds by which the sound may stray from its timestamps.
_LOOKAHEAD = 8  # Audio frames that must agree on a drift, since timestamps are rounded, and jitter.


class _Segment(NamedTuple):
    """A part of a file in which the video's clock does not jump, as it does at a join."""

    shift: float  # From its timestamps to stored times.
    start: float  # In stored time.
    end: float


class Clock:
    """Turns the sound's timestamps into stored times. They must come in the file's order."""

    def __init__(self, file: InputFile, properties: Properties) -> None:
        self._segments = _segments(file, properties)[::-1]  # The present one is last.
        self._last = -math.inf

    def seconds(self, stamp: float) -> float:
        segments, last, self._last = self._segments, self._last, stamp
        is_past_the_end = stamp + segments[-1].shift > segments[-1].end + _SLACK
        if stamp < last or is_past_the_end:
            for n in range(len(segments) - 2, -1, -1)[:_MAX_SKIPPED]:
                shift, start, end = segments[n]
                if start - _SLACK <= stamp + shift <= end + _SLACK:
                    del segments[n + 1 :]
                    break
        return stamp + segments[-1].shift


def _segments(file: InputFile, properties: Properties) -> list[_Segment]:
    """Where the picture's clock jumps, the next frame is stored as following the last."""
    segments, shift, start, last = [], -properties.origin, 0.0, None
    if properties.container == "mov":  # It stores durations, so its clock cannot jump.
        shift -= _trimmed_lead(file, properties)
    else:
        # PyAV raises IndexError when a stream turns up midway.
        with suppress(av.FFmpegError, IndexError), opened(file) as container:
            stream = container.streams.video[properties.stream]
            jumps = container.format.flags & Flags.ts_discont.value  # type: ignore[operator]
            back, forward = _JUMPS if jumps else (RESTART, math.inf)
            unit = float(stream.time_base or 0)
            stamps = ((None, p.dts * unit) for p in container.demux(stream) if p.dts is not None)
            for stamp in (s for _, s in without_strays(stamps) if s is not None):
                if last is not None and not -back <= stamp - last <= forward:
                    end = last + 1 / properties.rate + shift
                    segments.append(_Segment(shift, start, end))
                    shift, start = end - stamp, end
                last = stamp
    return [*segments, _Segment(shift, start, math.inf)]


def _trimmed_lead(file: InputFile, properties: Properties) -> float:
    """Seconds from the start of an MP4's edit list to the first frame that it shows.

    `ffmpeg -ss T -c copy` leaves a list that starts at T, between two frames. The demuxer moves
    the next frame back to T, and leaves the sound where it is. With `advanced_editlist` off it
    moves nothing, so one packet's timestamps in the two modes differ by the lead.
    """
    with suppress(av.FFmpegError, IndexError):
        with opened(file) as container:
            first = next(container.demux(video=properties.stream))
            position, moved_pts, is_trimmed = first.pos, first.pts, first.is_discard
        if not is_trimmed or moved_pts is None:
            return 0.0
        with opened(file, advanced_editlist="0") as container:
            for packet in container.demux(video=properties.stream):
                if packet.pos == position and packet.pts is not None:
                    return float((packet.pts - moved_pts) * packet.time_base)
    return 0.0


class AudioRun(NamedTuple):
    """Audio frames of one format that follow each other with no gap or overlap."""

    start: float  # In stored time.
    format: tuple[str, str, int]  # Of the samples, their layout and their rate.


def with_runs(
    frames: Iterator[Any], clock: Clock, time_base: float
) -> Iterator[tuple[AudioRun, Any]]:
    """Each audio frame, with the run that it belongs to."""
    max_drift = time_base if time_base > 0.001 else MAX_DRIFT

    def with_lag() -> Iterator[tuple[Any, float, float]]:
        """Each frame, the seconds of sound before it, and how much later than that it is due."""
        played, lag = 0.0, 0.0
        for frame in frames:
            if frame.pts is not None:
                lag = clock.seconds(frame.pts * time_base) - played
            yield frame, played, lag
            played += frame.samples / frame.sample_rate

    upcoming, run = with_lag(), None
    window = deque(islice(upcoming, _LOOKAHEAD))
    run_lag = window[0][2] if window else 0.0
    while window:
        lags = [lag for _, _, lag in window]
        frame, played, _ = window.popleft()
        window += islice(upcoming, 1)
        nearest = min(max(run_lag, min(lags)), max(lags))
        drifted = abs(nearest - run_lag) > max_drift
        if drifted:
            run_lag = nearest
        audio_format = frame.format.name, frame.layout.name, frame.sample_rate
        if run is None or drifted or audio_format != run.format:
            run = AudioRun(played + run_lag, audio_format)
        yield run, frame
