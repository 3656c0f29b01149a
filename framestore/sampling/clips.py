"""Clips and whole videos: which positions of which video each sample holds.

A position is a frame, or a tick where the Dataset has an `fps`.
"""

import math
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling import draws
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import TAILS, Plan, SequentialHint

SAMPLINGS = ("random", "uniform", "sliding", "segments", "spread")
_NEAR = 32  # Workers and ranks take turns, so each skips about this many clips at most.


class _OrderGuess:
    """Whether clips are being read unshuffled. A wrong answer costs only time.

    One or two clips show no order, and wrappers ask for one at a time. Threads also overtake each
    other. So such a batch counts as in order if most of the latest batches looked so.
    """

    def __init__(self, clips: int) -> None:
        self._near = max(clips // 16, _NEAR)
        self._last: int | None = None  # The clip that was last asked for,
        self._last_of_thread: dict[int, int] = {}  # and by each thread.
        self._latest: deque[bool] = deque(maxlen=16)

    def is_in_order(self, indices: Ints) -> bool:
        looks_so = self._looks_in_order(indices)
        self._last = self._last_of_thread[threading.get_ident()] = indices.item(-1)
        self._latest.append(looks_so)
        if len(indices) > 2:
            return looks_so
        return 2 * self._latest.count(True) > len(self._latest)

    def _looks_in_order(self, indices: Ints) -> bool:
        if len(indices) > 2:  # Ranks take turns, and a crop's views share a clip.
            gaps = np.diff(indices)
            return bool(gaps.min() >= 0 and gaps.max() - gaps.min() <= 1)
        last = indices.item(0) if self._last is None else self._last
        # A thread that reads a wrapper's batch follows itself. Otherwise it follows the others.
        own = self._last_of_thread.get(threading.get_ident(), last)
        return any(abs(indices - clip).max() <= self._near for clip in (last, own))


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
        counts = self._counts()
        self._ends = np.cumsum(counts)
        if not counts.any():
            raise OptionError(
                f'tail="drop" leaves no clip: one spans {self.span:,} frames, and the longest '
                f"video has {lengths.max():,}. Use a shorter clip or another tail."
            )
        self._order = _OrderGuess(len(self))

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
        length = self.lengths(indices)
        slots = length.max()  # Those that any sample has.
        videos = video[:, None].repeat(slots, 1)
        return Plan(indices, videos, position[:, :slots], mask[:, :slots], length)

    def hint(self, indices: Ints) -> SequentialHint | None:
        """Call this once for each batch that is read, since it learns their order."""
        if self.sampling == "sliding" and self._order.is_in_order(indices):
            return SequentialHint(2, self.span, math.gcd(self.hop, self.stride))
        return None


class WholeVideos:
    """Each video whole, or some of a longer one: `max_len` frames, or the most of `choices`."""

    def __init__(
        self,
        lengths: Ints,
        stride: int,
        max_len: int | None,
        choices: Any = None,
        sampling: str = "random",
    ) -> None:
        self.stride = checks.integer("stride", stride)
        self.max_len = None if max_len is None else checks.integer("max_len", max_len)
        self.choices = None if choices is None else _checked_choices(choices)
        self.sampling = checks.one_of("sampling", sampling, ("random", "start", "spread"))
        if self.choices and self.max_len:
            raise OptionError("lengths and max_len both limit a video's frames. Leave one out.")
        is_limited = bool(self.choices or self.max_len)
        if sampling != "random" and not is_limited:
            raise OptionError(
                f'sampling="{sampling}" chooses among the frames of a longer video, so it needs '
                "max_len or lengths. Give one, or leave it out."
            )
        self.random = is_limited and sampling == "random"
        self._available = -(-lengths // self.stride)
        self._videos: Ints | None = None  # Those that give a sample, if not all do.
        self.left_out = np.zeros(0, np.int64)
        if self.choices and self._available.min() < self.choices[0]:
            fills = self._available >= self.choices[0]
            if not fills.any():
                raise OptionError(
                    f"No video fills the shortest of lengths, {self.choices[0]:,}: the longest has "
                    f"{self._available.max():,} frames. Add a shorter length."
                )
            self._videos, self.left_out = np.flatnonzero(fills), np.flatnonzero(~fills)
            self._available = self._available[fills]

    def __len__(self) -> int:
        return len(self._available)

    def options(self) -> dict[str, object]:
        """As in `Clips`."""
        options: dict[str, object]
        options = {"stride": self.stride, "max_len": self.max_len, "random": self.random}
        if self.choices or self.sampling != "random":
            options |= {"lengths": self.choices, "sampling": self.sampling}
        return options

    def videos(self, indices: Ints) -> Ints:
        return indices if self._videos is None else self._videos[indices]

    def available(self, indices: Ints) -> Ints:
        """The positions of each sample's video."""
        return self._available[indices]

    def length_range(self) -> tuple[int, int]:
        lengths = self.lengths(np.array([self._available.argmin(), self._available.argmax()]))
        return lengths.item(0), self.max_len or lengths.item(1)

    def lengths(self, indices: Ints) -> Ints:
        available = self._available[indices]
        if self.choices is None:
            return available.clip(0, self.max_len)
        choices = np.array(self.choices)
        return choices[choices.searchsorted(available, "right") - 1]

    def plan(self, indices: Ints, hashes: Hashes) -> Plan:
        length, available = self.lengths(indices), self._available[indices]
        slot = np.arange(length.max())
        if self.sampling == "spread":  # The middle of each of so many equal parts.
            position = (2 * slot + 1) * available[:, None] // (2 * length[:, None])
        elif self.random:
            position = draws.below(hashes, available - length + 1)[:, None] + slot
        else:
            position = slot[None]
        mask = slot < length[:, None]
        videos = self.videos(indices)[:, None].repeat(len(slot), 1)
        return Plan(indices, videos, np.where(mask, position * self.stride, -1), mask, length)


def _checked_choices(lengths: Any) -> list[int]:
    listed = list(lengths) if isinstance(lengths, Iterable) else []
    if not listed:
        raise OptionError(f"lengths must be a list such as [17, 33, 49]; got {lengths!r}.")
    return sorted({checks.integer("Each of lengths", length) for length in listed})
