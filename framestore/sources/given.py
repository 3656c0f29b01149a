"""Frames that a program hands over, checked as they come."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from framestore.common import text
from framestore.common.shapes import Floats, Pixels, Size
from framestore.format.contents import ARRAY_NAME
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sources import arrays
from framestore.sources.geometry import check_size, fit, fitted
from framestore.sources.source import BadVideoError, Heartbeat, ProbedVideo, VideoInfo, VideoStreams
from framestore.sources.timeline import Timeline

# Such a video has its first checksum as its fingerprint, which no other source's looks like.
FINGERPRINT = re.compile(r"[0-9a-f]{16}")
_NO_CLOCK = 25.0  # The rate of frames that are all at one time.


def probe(
    frames: Any, fps: float | None, times: Any, beside: Any, settings: Settings
) -> ProbedVideo:
    """One of `fps` and `times` is None. It can be read once."""
    if not isinstance(beside, Mapping):
        raise BadVideoError(f"arrays must be a dict of arrays by name; got {beside!r:.60}")
    values = {name: _array(f"its array {name!r}", rows) for name, rows in beside.items()}
    columns = {}
    for name, rows in values.items():
        if not (isinstance(name, str) and ARRAY_NAME.fullmatch(name)):
            raise BadVideoError(f"an array's name has {arrays.NAME_RULE}; got {name!r}")
        columns[name] = arrays.column(f"its array {name!r}", rows.dtype, rows.shape)
    given = _Given(frames, fps, None if times is None else _times(times), settings)
    return arrays.WithArrays(given, columns, values.__getitem__)


def _array(what: str, values: Any) -> arrays.Array:
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # Ragged lists, tensors on a GPU.
        raise BadVideoError(f"{what} is no array ({str(error).rstrip('.')})") from error


def _times(given: Any) -> Floats:
    times = _array("times", given)
    if times.ndim != 1 or not len(times) or times.dtype.kind not in "iuf":
        raise BadVideoError(
            f"times must be seconds, one for each frame; got {times.dtype} of shape {times.shape}"
        )
    if not np.isfinite(times).all() or (times[1:] < times[:-1]).any():
        raise BadVideoError("times must be finite, and never go back")
    seconds: Floats = (times - times[0]).astype(np.float64)
    return seconds


def _frame(number: int, given: Any, size: Size | None) -> Pixels:
    frame = _array(f"frame {number}", given)
    if frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise BadVideoError(
            f"frame {number} has the shape {frame.shape}; frames must be (T, H, W, 3), or an "
            "iterable of (H, W, 3), in RGB"
        )
    if frame.dtype != np.uint8:
        raise BadVideoError(
            f"frame {number} is {frame.dtype}; it must be uint8, and is never scaled by guess. "
            "From 0 to 1, for example: (255 * frame).round().astype('uint8')"
        )
    if size and frame.shape[:2] != size:
        raise BadVideoError(
            f"frame {number} is {Size(*frame.shape[:2])}, and the first is {size}; give one size"
        )
    return frame


class _Given:
    def __init__(
        self, frames: Any, fps: float | None, times: Floats | None, settings: Settings
    ) -> None:
        if not isinstance(frames, Iterable) or isinstance(frames, str | bytes):
            raise BadVideoError(f"frames must be an array or an iterable; got {frames!r:.60}")
        rest = iter(frames)
        try:
            first = _frame(0, next(rest), None)
        except StopIteration:
            raise BadVideoError("it has no frames") from None
        self._frames, self._times = chain([first], rest), times
        check_size(size := Size(*first.shape[:2]))
        mean = float((len(times) - 1) / times[-1]) if times is not None and times[-1] else None
        self._rate = fps or mean or _NO_CLOCK
        self._timeline = Timeline(self._rate, settings.fps)
        self.info = VideoInfo(fit(*size, settings), 1, settings.fps or self._rate, 1)

    def sample(self, fraction: float, count: int) -> list[Pixels]:
        return []

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        timeline = self._timeline
        frames = timeline.exactly(self._timed())
        yield VideoStreams(frames, lambda: {**timeline.timing(), "warning": None}, timeline.length)

    def _timed(self) -> Iterator[Frame]:
        geometry, times, count = self.info.geometry, self._times, 0
        for number, given in enumerate(self._frames):
            count += 1
            if times is not None and number == len(times):
                raise BadVideoError(f"it has more frames than its {text.count(number, 'time')}")
            frame = _frame(number, given, geometry.displayed)
            stored = fitted(frame, geometry)
            # A simulator may draw its next frame into the same memory.
            stored = stored.copy() if np.may_share_memory(stored, frame) else stored
            yield stored, number / self._rate if times is None else times.item(number), number
        if times is not None and count != len(times):
            raise BadVideoError(
                f"it has {text.count(count, 'frame')} and {text.count(len(times), 'time')}"
            )
