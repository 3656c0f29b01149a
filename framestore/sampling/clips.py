"""Clips and whole videos: which positions of which video each sample holds.

A position is a frame, or a tick where the Dataset has an `fps`.
"""

import math
import threading

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling import draws
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import TAILS, Plan, SequentialHint

SAMPLINGS = ("random", "uniform", "sliding", "segments", "spread")
_NEAR = 32  # Threads, workers and ranks take turns, so each skips about this many clips at most.


class Clips:
    """Clips are numbered video by video, and cost no memory of their own."""

    def __init__(
        self,
        lengths: Ints,
        clip_len: int,
        stride: int,
        sampling: str,
        clips_per_video: int,
        hop: int | None,
        tail: str,
    ) -> None:
        self._lengths = lengths
        self.clip_len = checks.integer("clip_len", clip_len)
        self.stride = checks.integer("stride", stride)
        self.sampling = checks.one_of("sampling", sampling, SAMPLINGS)
        self.per_video = checks.integer("clips_per_video", clips_per_video)
        self.hop = self.clip_len * self.stride if hop is None else checks.integer("hop", hop)
        self.tail = checks.one_of("tail", tail, TAILS)
        self.random = sampling in ("random", "segments")
        for name, value, used in (
            ("hop", hop, hop is None or sampling == "sliding"),
            ("stride", stride, stride == 1 or sampling not in ("segments", "spread")),
            (
                "clips_per_video",
                clips_per_video,
                clips_per_video == 1 or sampling not in ("sliding", "spread"),
            ),
        ):
            if not used:
                raise OptionError(
                    f'{name}={value} has no meaning with sampling="{sampling}". '
                    "Leave it out, or choose another sampling."
                )
        self.span = (self.clip_len - 1) * self.stride + 1
        self._last: dict[int, int] = {}  # The clip that each thread last asked for.
        counts = self._counts()
        self._ends = np.cumsum(counts)
        if not counts.any():
            raise OptionError(
                f'tail="drop" leaves no clip: one spans {self.span:,} frames, and the longest '
                f"video has {lengths.max():,}. Use a shorter clip or another tail."
            )

    def _counts(self) -> Ints:
        room: Ints = self._lengths - self.span  # The last start at which a clip fits.
        if self.sampling != "sliding":
            return self.per_video * ((room >= 0) | (self.tail != "drop")).astype(np.int64)
        if self.tail == "drop":
            return np.maximum(room // self.hop + 1, 0)
        covering: Ints = -(-room.clip(0) // self.hop) + 1
        return np.minimum(covering, -(-self._lengths // self.hop))  # None starts past the end.

    def __len__(self) -> int:
        return int(self._ends[-1])

    def options(self) -> dict[str, object]:
        """Saved Loader states hold this, so its names and their order must never change."""
        return {
            "clip_len": self.clip_len,
            "stride": self.stride,
            "sampling": self.sampling,
            "per_video": self.per_video,
            "hop": self.hop,
            "tail": self.tail,
            "random": self.random,
            "span": self.span,
        }

    def videos(self, indices: Ints) -> Ints:
        return self._ends.searchsorted(indices, "right")

    def _starts(self, indices: Ints, video: Ints, hashes: Hashes) -> Ints:
        room: Ints = np.maximum(self._lengths[video] - self.span, 0)
        if self.sampling == "random":
            return draws.below(hashes, room + 1)
        nth: Ints = indices - np.where(video > 0, self._ends[video - 1], 0)
        if self.sampling == "sliding":
            return nth * self.hop
        if self.per_video == 1:
            return room // 2
        gaps = self.per_video - 1
        return (2 * nth * room + gaps) // (2 * gaps)  # Rounded to the nearest.

    def _one_a_part(self, n: Ints, hashes: Hashes) -> Ints:
        """Ten frames in four parts are 0-1, 2-4, 5-6 and 7-9, and their middles 1, 3, 6 and 8."""
        part, parts = np.arange(self.clip_len), self.clip_len
        position = (2 * part + 1) * n // (2 * parts)
        if self.sampling == "segments":
            low, high = part * n // parts, (part + 1) * n // parts
            drawn = low + draws.below(draws.mix(hashes[:, None], part), (high - low).clip(1))
            position = np.where(n >= parts, drawn, position)
        # A short video has its frames repeated evenly, unless another tail is asked for.
        return position if self.tail == "repeat" else np.where(n >= parts, position, part)

    def length_range(self) -> tuple[int, int]:
        return 1 if self.tail == "shrink" else self.clip_len, self.clip_len

    def lengths(self, indices: Ints) -> Ints:
        """The slots of each sample. No draw can change them: a random start leaves room."""
        if self.tail != "shrink":
            return np.full(len(indices), self.clip_len)
        video = self.videos(indices)
        start = self._starts(indices, video, np.zeros(len(indices), np.uint64))
        return np.minimum(-(-(self._lengths[video] - start) // self.stride), self.clip_len)

    def plan(self, indices: Ints, hashes: Hashes) -> Plan:
        """Four frames at stride 2 from a video of five: 0 2 4, then 4 (repeat) or 0 (wrap)."""
        video, slot = self.videos(indices), np.arange(self.clip_len)
        n = self._lengths[video][:, None]
        if self.sampling in ("segments", "spread"):
            position = self._one_a_part(n, hashes)
        else:
            position = self._starts(indices, video, hashes)[:, None] + slot * self.stride
        mask = position < n
        if not mask.all():
            real = mask.sum(1, keepdims=True)
            if self.tail == "repeat":
                filler = np.take_along_axis(position, real - 1, axis=1)
            elif self.tail == "wrap":
                filler = (slot - real) % -(-n // self.stride) * self.stride
            else:
                filler = np.array(-1)
            position = np.where(mask, position, filler)
        hint = None
        if self.sampling == "sliding" and self._in_order(indices):
            hint = SequentialHint(2, self.span, math.gcd(self.hop, self.stride))
        length = self.lengths(indices)
        slots = length.max()  # Those that any sample has.
        videos = video[:, None].repeat(slots, 1)
        return Plan(indices, videos, position[:, :slots], mask[:, :slots], length, sequential=hint)

    def _in_order(self, indices: Ints) -> bool:
        """Whether a batch looks unshuffled. Ranks take turns, and a crop's views share a clip.

        One or two clips show no order, and wrappers ask for one at a time. Those are judged by how
        far they lie from the last. A wrong answer costs only time.
        """
        thread, gaps = threading.get_ident(), np.diff(indices)
        last, self._last[thread] = self._last.get(thread, indices.item(0)), indices.item(-1)
        if len(gaps) > 1:
            rises, is_even = gaps.min() >= 0, gaps.max() - gaps.min() <= 1
            return bool(rises and is_even)
        return bool(abs(indices - last).max() <= max(len(self) // 16, _NEAR))


class WholeVideos:
    """Each video whole, or a random window of `max_len` of a longer one."""

    def __init__(self, lengths: Ints, stride: int, max_len: int | None) -> None:
        self.stride = checks.integer("stride", stride)
        self.max_len = None if max_len is None else checks.integer("max_len", max_len)
        self._lengths = -(-lengths // self.stride)
        self.random = max_len is not None

    def __len__(self) -> int:
        return len(self._lengths)

    def options(self) -> dict[str, object]:
        """As in `Clips`."""
        return {"stride": self.stride, "max_len": self.max_len, "random": self.random}

    def videos(self, indices: Ints) -> Ints:
        return indices

    def length_range(self) -> tuple[int, int]:
        longest = self.max_len or int(self._lengths.max())
        return min(int(self._lengths.min()), longest), longest

    def lengths(self, indices: Ints) -> Ints:
        return self._lengths[indices].clip(0, self.max_len)

    def plan(self, indices: Ints, hashes: Hashes) -> Plan:
        length = self.lengths(indices)
        start = draws.below(hashes, self._lengths[indices] - length + 1)
        slot = np.arange(length.max())
        mask = slot < length[:, None]
        position = np.where(mask, (start[:, None] + slot) * self.stride, -1)
        return Plan(indices, indices[:, None].repeat(len(slot), 1), position, mask, length)
