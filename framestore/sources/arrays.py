"""Arrays with a row for each of a source's frames, and how the rows follow the stored frames."""

from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common import text
from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError
from framestore.format.contents import ARRAY_TYPES, TEXT, Column
from framestore.format.writer import Frame
from framestore.sources.source import Heartbeat, ProbedVideo, VideoInfo, VideoStreams

Array = NDArray[Any]
NAME_RULE = "up to 100 letters, digits and _.+-, with a letter or a digit first"
_BLOCK = 4 << 20


def column(what: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Column:
    """What a row of such an array is, if a store can hold it."""
    if dtype.kind == "U" and len(shape) == 1:
        return Column(TEXT)
    if not ARRAY_TYPES.fullmatch(dtype.name):
        held = "Python objects, which are never loaded" if dtype.hasobject else f"{dtype}"
        raise BadVideoError(
            f"{what} holds {held}; it must hold numbers, booleans or one str a frame"
        )
    if not shape or 0 in shape:
        raise BadVideoError(f"{what} has the shape {shape}; it needs a row for each frame")
    return Column(dtype.name, shape[1:])


@dataclass(frozen=True, slots=True)
class WithArrays:
    """Any video, and arrays beside it."""

    probed: ProbedVideo
    columns: Mapping[str, Column]
    load: Callable[[str], Array]

    @property
    def info(self) -> VideoInfo:
        return self.probed.info._replace(arrays=self.columns)

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        return self.probed.sample(fraction, count)

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        shown = array("q")

        def noted(frames: Iterator[Frame]) -> Iterator[Frame]:
            for frame in frames:
                shown.append(frame[2])
                yield frame

        def rows(name: str) -> Iterator[Array]:
            values, length = self.load(name), streams.length()
            if len(values) != length:
                raise BadVideoError(
                    f"its array {name!r} has {text.count(len(values), 'row')}, and it has "
                    f"{text.count(length, 'frame')}; give one row for each frame"
                )
            step = max(_BLOCK // self.columns[name].bytes, 1)
            for first in range(0, len(shown), step):
                heartbeat()
                yield values[np.asarray(shown[first : first + step])]

        with self.probed.read(threads, heartbeat) as streams:
            arrays = {name: rows(name) for name in self.columns}
            yield streams._replace(frames=noted(streams.frames), arrays=arrays)
