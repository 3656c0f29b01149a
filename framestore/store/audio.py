"""The sound that goes with a batch's frames."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Floats, Ints
from framestore.format import layout
from framestore.sampling.plan import Plan
from framestore.store import timing
from framestore.store.reader import Rows
from framestore.store.selection import Selection

# In samples of sound: all that a sample has, those that go with real frames, and those of a slot.
Extent = tuple[int, int, float]


class Audio(NamedTuple):
    """For samples that lie within one video. Their slots are `stride` frames or ticks apart."""

    stride: int
    fps: float | None
    whole: bool  # Or they are spread over the whole video, and take all of its sound.

    def _bounds(self, selection: Selection, plan: Plan) -> Ints:
        """(2, B): where each sample's sound begins, and where its video or segment ends."""
        video = plan.first_video
        ids, first = selection.ids[video], selection.first[video]
        begins = first if self.whole else first + plan.frame[:, 0]
        frames = np.stack([begins, first + selection.frames[video]])
        return timing.sound_at(selection.snapshot, np.stack([ids, ids]), frames)

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        snapshot, ids = selection.snapshot, selection.ids[plan.first_video]
        start, stop = self._bounds(selection, plan)
        if not self.whole:
            if plan.first_tick is not None:  # The frame on screen may have come long before.
                start = timing.to_samples(plan.first_tick, snapshot.manifest.settings)
            real = np.rint(plan.real_frames * self._per_slot(selection, ids)).astype(np.int64)
            stop = np.minimum(start + real, stop)
        return Rows(layout.AUDIO, ids, start, self._stored(selection, ids, start, stop))

    def _per_slot(self, selection: Selection, ids: Ints) -> Floats:
        rate, _ = timing.sound_format(selection.snapshot.manifest.settings)
        fps = selection.snapshot.index.numbers("fps")[ids]
        return self.stride * rate / (np.full_like(fps, self.fps) if self.fps else fps)

    def _stored(self, selection: Selection, ids: Ints, start: Ints, stop: Ints) -> Ints:
        """How many samples from `start` to `stop` there are. Sound may end before its video."""
        stored = np.nan_to_num(selection.snapshot.index.numbers("audio_samples")[ids])
        return np.maximum(np.minimum(stop, stored.astype(np.int64)) - start, 0)

    def extents(self, selection: Selection, plan: Plan) -> list[Extent]:
        ids, real = selection.ids[plan.first_video], plan.real_frames.tolist()
        if self.whole:
            start, stop = self._bounds(selection, plan)
            lengths = np.maximum(stop - start, 0).tolist()
            return [(n, n, n / slots) for n, slots in zip(lengths, real)]
        each = zip(plan.length.tolist(), real, self._per_slot(selection, ids).tolist())
        return [(round(n * rate), round(r * rate), rate) for n, r, rate in each]

    def values(
        self, selection: Selection, plan: Plan, data: list[NDArray[np.int16]]
    ) -> NDArray[np.float32]:
        """(B, channels, the longest)"""
        longest = max(length for length, _, _ in self.extents(selection, plan))
        values = np.empty((len(data), data[0].shape[1], longest), np.float32)
        # Row by row, so that each is converted and scaled while it is in the core's cache.
        for out, samples in zip(values, data):
            out[:, : len(samples)], out[:, len(samples) :] = samples.T, 0
            out *= 1 / timing.FULL_SCALE
        return values
