"""The stored video that stands in for a file: what `VideoDecoder` and `VideoReader` share."""

import os
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Floats, Ints, Pixels, Size
from framestore.errors import OptionError, warn_at_caller
from framestore.format import layout
from framestore.labels.files import Location
from framestore.storage.urls import is_url
from framestore.store import by_path
from framestore.store.framestore import FrameStore
from framestore.store.groups import GroupCache
from framestore.store.video import read_frames


class VideoFile:
    """Finds the video of a path, and reads its frames into new arrays."""

    def __init__(self, path: Location, store: Location | FrameStore, device: object) -> None:
        if device is not None and not str(device).startswith("cpu"):
            raise OptionError(
                f"A store is read on the CPU; got the device {device}. Leave it out, and move the "
                "frames there."
            )
        if not isinstance(path, str | os.PathLike):
            raise OptionError(
                f"A stored video is found by its path; got a {type(path).__name__}. Pass the path."
            )
        opened = store if isinstance(store, FrameStore) else _open(store)
        snapshot = opened.selection.snapshot
        video, camera = by_path.find(snapshot, os.fsdecode(path), opened.selection.camera)
        chosen = opened.select(keys=[snapshot.index.keys[video].as_py()], camera=camera)
        if len(chosen) > 1:
            raise OptionError(
                f"store has {len(chosen)} segments of this video. Pass the whole store."
            )
        self._selection, self.video = chosen.selection, chosen[0]
        self.size = Size(*self.video.shape[1:3])  # Frames are resized to it.
        self.position = 0  # The frame after the last that was read.
        self._cache = GroupCache()
        if fps := snapshot.manifest.settings.fps:
            warn_at_caller(
                f"This store was built with --fps {fps:g}, so its frame numbers are not those of "
                "the files. Choose frames by time or from len(), or build a store without --fps."
            )

    @cached_property
    def bounds(self) -> Floats:
        """(T + 1,): frame t is on screen from bounds[t] to bounds[t + 1] seconds."""
        times = self.video.times
        end = self._selection.start_times(0, times[:1]) + self._selection.durations()
        stored = np.append(times, end)
        # The store rounds to microseconds. A script that asks for frame n at n / fps seconds
        # compares exactly, so times that fall on the rate's ticks get their last digits back.
        rate = Fraction(self.video.fps).limit_denominator(100_000)
        ticks = np.round(stored * float(rate)) * rate.denominator / rate.numerator
        return np.where(np.abs(ticks - stored) < 1e-6, ticks, stored)

    def checked(self, indices: Any) -> Ints:
        """As frame numbers from 0. Negative ones count from the end. Whole floats will do."""
        array = np.asarray(indices)
        if array.dtype.kind == "f" and np.isfinite(array).all() and not (array % 1).any():
            indices = array.astype(np.int64)
        return checks.indices("Frame", indices, len(self.video), repr(self.video.key))

    def read(self, frames: Ints) -> Pixels:
        """uint8 (T, H, W, 3), for checked frames."""
        # A script that walks frame by frame would otherwise decode each group again and again.
        is_next = len(frames) == 1 and 0 < frames[0] == self.position
        if len(frames):
            self.position = frames.item(-1) + 1
        return read_frames(self._selection, 0, frames, self.size, self._cache if is_next else None)


def _open(store: Location) -> FrameStore:
    """A process opens a store once, and one on a disk again after each commit."""
    if is_url(store):
        return _opened(os.fspath(store), None)
    path = os.path.abspath(os.path.expanduser(store))
    try:
        status = os.stat(os.path.join(path, layout.MANIFEST))
    except OSError:
        return FrameStore(store)  # It says what is wrong.
    return _opened(path, (status.st_ino, status.st_mtime_ns))


@lru_cache(maxsize=16)
def _opened(location: str, commit: object) -> FrameStore:
    return FrameStore(location)
