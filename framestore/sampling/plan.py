"""What a Dataset hands to the read path."""

from collections.abc import Iterator
from dataclasses import dataclass

from framestore.checks import Bools, Ints

TAILS = ("wrap", "repeat", "pad", "shrink", "drop")


@dataclass(frozen=True)
class Plan:
    """Which frame goes into each of T slots of B samples."""

    video: Ints  # (B, T): the video's position in the store.
    frame: Ints  # (B, T): counted from the start of the video or segment; -1 is padding.
    mask: Bools  # (B, T)
    length: Ints  # (B,): the slots that the sample has. The rest are padding.
    reset: Bools | None = None  # (B, T), for stripes.

    def part(self, rows: slice) -> "Plan":
        """Some of the samples of clips or videos, without the slots that none of them has."""
        kept = rows, slice(self.length[rows].max())
        return Plan(self.video[kept], self.frame[kept], self.mask[kept].copy(), self.length[rows])

    def runs(self) -> Iterator[tuple[int, slice, int, range | None]]:
        """(sample, slots, video, frames) for evenly spaced frames, which one strided copy reads.

        Frames 0 2 4 4 -1 are the runs range(0, 6, 2), range(4, 5) and None.
        """
        for sample, (videos, frames) in enumerate(zip(self.video.tolist(), self.frame.tolist())):
            first, slots = 0, len(frames)
            while first < slots:
                if frames[first] < 0:  # Padding only ever ends a sample.
                    yield sample, slice(first, slots), -1, None
                    break
                video, start, stop = videos[first], frames[first], first + 1
                step = max(frames[stop] - start, 1) if stop < slots else 1
                rest = range(start, start + step * (slots - first), step)
                if not first and frames == list(rest) and videos.count(video) == slots:
                    stop = slots  # Most samples are one run.
                while stop < slots and frames[stop] == rest[stop - first] and videos[stop] == video:
                    stop += 1
                yield sample, slice(first, stop), video, rest[: stop - first]
                first = stop
