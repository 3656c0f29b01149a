"""Reading several cameras at once, with their frames matched by time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError
from framestore.format.index import Row
from framestore.format.writer import Blocks, Frame
from framestore.sampling.ticks import TOLERANCE
from framestore.sources.source import (
    Heartbeat,
    ProbedVideo,
    VideoInfo,
    VideoStreams,
    error_prefix,
)

_MOST_CUT = 1.0  # Seconds that the first camera may lose at its end, with no warning.


@dataclass(frozen=True, slots=True)
class ProbedCameras:
    """The first gives the clock, the sound and the arrays. The others are not resampled."""

    cameras: Mapping[str, ProbedVideo]
    delays: Sequence[float]
    fps: float | None  # The first one's, if it is resampled.
    audio_rate: int | None = None

    @property
    def info(self) -> VideoInfo:
        infos = [camera.info for camera in self.cameras.values()]
        geometries = {name: info.geometry for name, info in zip(self.cameras, infos)}
        return infos[0]._replace(cameras=geometries, work=sum(info.work for info in infos))

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        return [run for camera in self.cameras.values() for run in camera.sample(fraction, count)]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        with ExitStack() as stack:
            threads = max(threads // len(self.cameras), 1)
            streams = {
                name: stack.enter_context(camera.read(threads, heartbeat))
                for name, camera in self.cameras.items()
            }
            first, joined = next(iter(streams.values())), _InStep(streams, self)
            yield first._replace(
                frames=joined.frames(), columns=joined.columns, audio=joined.sound(first.audio)
            )


class _OtherCamera:
    """Its frames, asked for by the first camera's times, which never go back."""

    def __init__(self, name: str, streams: VideoStreams, delay: float) -> None:
        self.frames, self._streams, self._delay = _named(name, streams), streams, delay
        self._nearest, self._next = next(self.frames), next(self.frames, None)

    def picture_at(self, time: float) -> Pixels | None:
        """That of the nearest frame, or of the earlier of two. None once the camera has ended."""
        time -= self._delay
        while self._next and (self._nearest[1] + self._next[1]) / 2 < time - 1e-6:
            self._nearest, self._next = self._next, next(self.frames, None)
        if self._next is None and time > self._streams.columns()["duration"] - TOLERANCE:
            return None
        return self._nearest[0][0]


class _InStep:
    """The first camera's frames while all cameras run, each with the others' pictures."""

    def __init__(self, streams: Mapping[str, VideoStreams], probed: ProbedCameras) -> None:
        self._streams, self._probed = streams, probed
        self._start: float | None = None  # On the first camera's clock.
        self._stop: float | None = None  # None if it is not cut short.

    def frames(self) -> Iterator[Frame]:
        (name, streams), *rest = self._streams.items()
        delays, fps = self._probed.delays, self._probed.fps
        first = _named(name, streams)
        others = [_OtherCamera(*camera, delay) for camera, delay in zip(rest, delays[1:])]
        all_run = max(delays) - self._probed.info.half_a_frame
        for tick, (pictures, time, number) in enumerate(first):
            due = tick / fps if fps else time
            if due < all_run:
                continue
            seen = [picture for c in others if (picture := c.picture_at(time)) is not None]
            if len(seen) < len(others):
                self._stop = due
                break
            if self._start is None:
                self._start = due if tick else 0.0
            yield [*pictures, *seen], max(round(time - self._start, 6), 0.0), number
        if self._start is None:
            raise BadVideoError("its cameras never run at the same time; check --camera-clock")
        # A decoder tells of damage, and of its length, only when it ends.
        for _ in chain(first, *(camera.frames for camera in others)):
            pass

    def sound(self, blocks: Blocks) -> Blocks:
        rate, done = self._probed.audio_rate or 0, 0
        start = round((self._start or 0) * rate)
        stop = None if self._stop is None else round(self._stop * rate)
        for block in map(np.asarray, blocks):
            kept = block[max(start - done, 0) : None if stop is None else max(stop - done, 0)]
            done += len(block)
            if len(kept):
                yield kept

    def columns(self) -> Row:
        rows = {name: camera.columns() for name, camera in self._streams.items()}
        first = next(iter(rows.values()))
        warnings = [f"its camera {n!r}: {r['warning']}" for n, r in rows.items() if r["warning"]]
        stop = first["duration"] if self._stop is None else self._stop
        if (cut := round(first["duration"] - stop, 3)) > _MOST_CUT:
            shortest = min(rows, key=lambda name: rows[name]["duration"])
            warnings.append(
                f"its camera {shortest!r} ends {cut:.1f} s early, and the video with it"
            )
        duration = stop - (self._start or 0)
        return first | {"duration": duration, "warning": "; ".join(warnings) or None}


def _named(name: str, streams: VideoStreams) -> Iterator[Frame]:
    with error_prefix(f"camera {name!r}"):
        yield from streams.frames
