"""What a Dataset hands to the reader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from framestore.common.shapes import Bools, Ints

TAILS = ("wrap", "repeat", "pad", "shrink", "drop")


class Walk(NamedTuple):
    """How the samples that follow go on through the videos of this plan."""

    rows: int  # Places that are being read at once.
    span: int  # Frames from a sample's first to its last.
    step: int  # All frames that they will read of a video are a multiple of this apart.
    pace: float = 1  # Where those two count ticks: the frames that pass in one.


@dataclass(frozen=True)
class Plan:
    """Which frame goes into each of T slots of B samples."""

    video: Ints  # (B, T): the video's position in the store.
    frame: Ints  # (B, T): counted from the start of the video or segment; -1 is padding.
    mask: Bools  # (B, T)
    length: Ints  # (B,): the slots that the sample has. The rest are padding.
    reset: Bools | None = None  # (B, T), for stripes.
    walk: Walk | None = None  # Where videos are read in order.

    def part(self, rows: slice) -> "Plan":
        """Some of the samples of clips or videos, without the slots that none of them has."""
        kept = rows, slice(self.length[rows].max())
        columns = self.video[kept], self.frame[kept], self.mask[kept].copy(), self.length[rows]
        return Plan(*columns, walk=self.walk)

    def runs(self) -> Iterator[tuple[int, slice, int, Sequence[int]]]:
        """(sample, slots, video, frames) for each stretch of one video. Padding is in none.

        Frames that are evenly spaced come as a range, which one strided copy reads.
        """
        for sample, (videos, frames) in enumerate(zip(self.video.tolist(), self.frame.tolist())):
            # Padding only ever ends a sample.
            real = frames.index(-1) if frames[-1] < 0 else len(frames)
            first = 0
            for video, stretch in groupby(videos[:real]):
                slots = slice(first, first := first + len(list(stretch)))
                yield sample, slots, video, evenly(frames[slots])


def evenly(frames: list[int]) -> Sequence[int]:
    """[0, 2, 4] as range(0, 5, 2); [0, 2, 2] as it is."""
    step = max(frames[1] - frames[0], 1) if len(frames) > 1 else 1
    even = range(frames[0], frames[-1] + 1, step)
    return even if len(even) == len(frames) and list(even) == frames else frames
