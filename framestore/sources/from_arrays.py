"""Frames that a program hands over, checked as they come."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from framestore.common import text
from framestore.common.shapes import Floats, Pixels, Size
from framestore.errors import BadVideoError
from framestore.format.contents import ARRAY_NAME, TEXT, Column
from framestore.format.layout import FRAMES
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sources import arrays, cameras
from framestore.sources.geometry import Geometry, check_size, fit, fitted
from framestore.sources.source import Heartbeat, ProbedVideo, VideoInfo, VideoStreams, error_prefix
from framestore.sources.timeline import DEFAULT_RATE, Timeline


def probe(
    frames: Any,
    fps: float | None,
    times: Any,
    beside: Any,
    settings: Settings,
    camera_order: Sequence[str],
) -> ProbedVideo:
    """One of `fps` and `times` is None. It can be read once."""
    if not isinstance(beside, Mapping):
        raise BadVideoError(f"arrays must be a dict of arrays by name; got {beside!r:.60}")
    values, columns = {}, {}
    for name, rows in beside.items():
        if not (isinstance(name, str) and ARRAY_NAME.fullmatch(name)):
            raise BadVideoError(f"an array's name has {arrays.NAME_RULE}; got {name!r}")
        values[name], columns[name] = _rows(f"its array {name!r}", rows)
    seconds = None if times is None else _times(times)
    given = _Given(_cameras(frames, settings), fps, seconds, settings, camera_order)
    return arrays.WithArrays(given, columns, values.__getitem__)


def _cameras(frames: Any, settings: Settings) -> dict[str, Any]:
    by_name = frames if isinstance(frames, Mapping) else {FRAMES: frames}
    if not by_name:
        raise BadVideoError("it has no cameras")
    cameras.check_names(by_name)
    chosen = cameras.choose(settings.camera_names, by_name)
    if extra := [name for name in by_name if name not in chosen]:
        raise BadVideoError(
            f"the store was built with --cameras {settings.cameras}; leave {extra[0]!r} out"
        )
    return {name: by_name[name] for name in chosen}


def _rows(what: str, given: Any) -> tuple[arrays.Array, Column]:
    # NumPy's own strings would pad each to the longest, and turn numbers among them into text.
    is_list = isinstance(given, list | tuple)
    has_text = is_list and any(isinstance(row, str) for row in given)
    rows = np.array(given, object) if has_text else _array(what, given)
    if rows.dtype == object and rows.ndim == 1 and all(isinstance(row, str) for row in rows):
        return rows, Column(TEXT)
    if has_text:
        raise BadVideoError(f"{what} has text among other things; give a str for every frame")
    return rows, arrays.column(what, rows.dtype, rows.shape)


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


def _pictures(frames: Any) -> Iterator[Pixels]:
    if not isinstance(frames, Iterable) or isinstance(frames, str | bytes):
        raise BadVideoError(f"frames must be an array or an iterable; got {frames!r:.60}")
    size = None
    for number, given in enumerate(frames):
        frame = _frame(number, given, size)
        check_size(size := Size(*frame.shape[:2]))
        yield frame
    if size is None:
        raise BadVideoError("it has no frames")


def _stored(name: str, frames: Any, settings: Settings) -> Iterator[tuple[Pixels, Geometry]]:
    with nullcontext() if name == FRAMES else error_prefix(f"camera {name!r}"):
        for frame in _pictures(frames):
            geometry = fit(*frame.shape[:2], settings)
            stored = fitted(frame, geometry)
            # A simulator may draw its next frame, or its next camera, into the same memory.
            yield stored.copy() if np.may_share_memory(stored, frame) else stored, geometry


class _Given:
    """Its cameras are asked for a frame in turn, so they may be views of one simulator."""

    def __init__(
        self,
        frames: Mapping[str, Any],
        fps: float | None,
        times: Floats | None,
        settings: Settings,
        camera_order: Sequence[str],
    ) -> None:
        asked = zip_longest(*(_stored(name, each, settings) for name, each in frames.items()))
        names = cameras.in_order(frames, camera_order)
        places = [list(frames).index(name) for name in names]
        rest = ([step[place] for place in places] for step in asked)
        first = next(rest)
        self._steps, self._times = chain([first], rest), times
        mean = float((len(times) - 1) / times[-1]) if times is not None and times[-1] else None
        self._rate = fps or mean or DEFAULT_RATE
        self._timeline = Timeline(self._rate, settings.fps)
        geometries = {name: geometry for name, (_, geometry) in zip(names, first)}
        self.info = VideoInfo(geometries, 1, settings.fps or self._rate, 1)

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        return []

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        timeline = self._timeline
        frames = timeline.exactly(self._timed())
        yield VideoStreams(frames, lambda: {**timeline.timing(), "warning": None}, timeline.length)

    def _timed(self) -> Iterator[Frame]:
        times, count = self._times, 0
        for number, step in enumerate(self._steps):
            count += 1
            if times is not None and number == len(times):
                raise BadVideoError(f"it has more frames than its {text.count(number, 'time')}")
            if ended := [name for name, seen in zip(self.info.cameras, step) if seen is None]:
                raise BadVideoError(
                    f"its camera {ended[0]!r} has {text.count(number, 'frame')}, and another has "
                    "more; give all cameras one length"
                )
            time = number / self._rate if times is None else times.item(number)
            yield [picture for picture, _ in step], time, number
        if times is not None and count != len(times):
            raise BadVideoError(
                f"it has {text.count(count, 'frame')} and {text.count(len(times), 'time')}"
            )
