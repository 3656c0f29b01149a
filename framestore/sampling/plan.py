"""A batch as a Dataset plans it: which frame of which video goes into each slot."""

from typing import NamedTuple

import numpy as np

from framestore.common.shapes import Bools, Floats, Ints
from framestore.sampling.draws import Hashes

TAILS = ("wrap", "repeat", "pad", "shrink", "drop")


class SequentialHint(NamedTuple):
    """The next batches go on through the same videos, so decoded chunks are worth keeping."""

    cursors: int  # Places that are being read at once.
    span: int  # Frames from a sample's first to its last.
    step: int  # All frames that will be read of a video are a multiple of this apart.
    frames_per_tick: float = 1  # Where those two count ticks.


class Plan(NamedTuple):
    """B samples of T slots. Where samples have no time axis, (B, T) is (B,).

    All random choices are already made.
    """

    indices: Ints  # (B,): the samples' numbers in their Dataset.
    video: Ints  # (B, T): the video's position in the selection.
    frame: Ints  # (B, T): counted from the start of the video or segment; -1 is padding.
    mask: Bools  # (B, T): False on filler and padding.
    length: Ints  # (B,): the slots that the sample has. The rest are padding.
    draws: Hashes = np.zeros(1, np.uint64)  # (B, T), (B, 1) or (1,): what decides random crops.
    reset: Bools | None = None  # (B, T), for stripes.
    sequential: SequentialHint | None = None
    # One rate or (B, 1). With it, `frame` counts ticks, until the reader has resolved them.
    fps: float | Floats | None = None
    first_tick: Floats | None = None  # (B,): then, the time of each sample's first tick.

    @property
    def first_video(self) -> Ints:
        """(B,): each sample's video, or the first of several."""
        return self.video if self.video.ndim == 1 else self.video[:, 0]

    @property
    def real_frames(self) -> Ints:
        """(B,): each sample's frames that are no filler."""
        counts: Ints = self.mask.reshape(len(self.mask), -1).sum(1)
        return counts


def runs(video: Ints) -> tuple[Ints, Ints]:
    """Cut samples where their video changes: each run's first slot, and each slot's run.

    Slots are counted through the batch. [[7, 7, 8], [8, 8, 8]] gives [0, 2, 3], and
    [[0, 0, 1], [2, 2, 2]].
    """
    rows = video.reshape(len(video), -1)
    is_first = np.ones(rows.shape, bool)
    is_first[:, 1:] = rows[:, 1:] != rows[:, :-1]
    return np.flatnonzero(is_first), is_first.cumsum().reshape(video.shape) - 1
