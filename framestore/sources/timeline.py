"""From timestamps to stored frames: times from zero that never go back, then `--fps`."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise, repeat
from typing import TypeVar

import numpy as np

from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError
from framestore.format.writer import Frame
from framestore.sampling import ticks

DEFAULT_RATE = 25.0  # Of frames that have no clock.
RESTART = 0.5  # A step back of more seconds than this is a clock that starts again.
_MAX_REPEATS = 1_000_000
_T = TypeVar("_T")
Stamped = tuple[Pixels, float | None]


def without_strays(decoded: Iterable[tuple[_T, float | None]]) -> Iterator[tuple[_T, float | None]]:
    """A timestamp far from both its neighbours, which agree with each other, counts as missing."""
    before: float | None = None
    for this, following in pairwise(chain(decoded, [None])):
        assert this is not None
        (pixels, stamp), after = this, following[1] if following else None
        if before is not None and stamp is not None and after is not None and before <= after:
            stamp = stamp if before - RESTART <= stamp <= after + RESTART else None
        yield pixels, stamp
        before = stamp


class Timeline:
    def __init__(
        self, nominal_rate: float, fps: float | None, seconds: float | None = None
    ) -> None:
        """`seconds` is the source's length, if that is known and its rate is the nominal one."""
        self._nominal, self._fps, self._seconds = nominal_rate, fps, seconds
        self._times = array("d")
        self._ticks = 0

    def frames(self, decoded: Iterable[Stamped]) -> Iterator[Frame]:
        return self.exactly(self._timed(without_strays(decoded)))

    def exactly(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """For frames whose times and numbers are right as they are."""
        timed = map(self._recorded, frames)
        return timed if self._fps is None else self._resampled(timed, self._fps)

    def _recorded(self, frame: Frame) -> Frame:
        pixels, time, number = frame
        self._times.append(time := round(time, 6))
        return pixels, time, number

    def length(self) -> int:
        """The source's frames so far."""
        return len(self._times)

    def _timed(self, decoded: Iterable[Stamped]) -> Iterator[Frame]:
        origin = None
        for number, (pixels, stamp) in enumerate(decoded):
            last = self._times[-1] if number else 0.0
            time = last + 1 / self._nominal if number else 0.0  # Where the stamp cannot say.
            if stamp is not None:
                if origin is None or stamp - origin < last - RESTART:
                    origin = stamp - time
                time = max(stamp - origin, last)
            yield [pixels], time, number

    def _resampled(self, timed: Iterator[Frame], fps: float) -> Iterator[Frame]:
        """A frame is shown at each tick that passes before the next one is due."""
        shown = next(timed, None)
        while shown is not None:
            following = next(timed, None)
            until = following[1] if following else self._source_timing()[1]
            passed = max(int(ticks.count(until, fps)), self._ticks, following is None)
            if passed - self._ticks > _MAX_REPEATS:
                raise BadVideoError(
                    f"damaged timestamps: one frame lasts {until - shown[1]:,.0f} s"
                )
            yield from repeat(shown, passed - self._ticks)
            shown, self._ticks = following, passed

    def _source_timing(self) -> tuple[float, float]:
        if self._seconds:
            return self._nominal, self._seconds
        span, gaps = self._times[-1], np.diff(self._times)
        # Containers round times to the millisecond, so where they agree the header is more exact.
        if not span or abs(len(gaps) / self._nominal - span) < 0.0015:
            return self._nominal, span + 1 / self._nominal
        return len(gaps) / span, span + float(np.median(gaps[gaps > 0]))

    def timing(self) -> dict[str, float]:
        """The stored video's rate, and the seconds until its last frame leaves the screen."""
        fps, duration = (self._fps, self._ticks / self._fps) if self._fps else self._source_timing()
        return {"fps": fps, "duration": duration}
