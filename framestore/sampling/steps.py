"""Steps: a sample for every frame of every video."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan

TAILS = ("repeat", "pad", "drop")
MOST_OFFSETS = 1 << 20


class Steps:
    """Steps are numbered video by video, and cost no memory of their own.

    With offsets -1 to 2 and stride 2, a video of eight frames has the steps 0 2 4 6, of which
    tail="drop" keeps 2 and 4.
    """

    random = False

    def __init__(
        self, lengths: Ints, offsets: Mapping[str, Any] | None, stride: int, tail: str
    ) -> None:
        self.offsets = _checked({} if offsets is None else offsets)
        self.stride, self.tail = (
            checks.integer("stride", stride),
            checks.one_of("tail", tail, TAILS),
        )
        reach = [0, *(int(f(each)) for each in self.offsets.values() for f in (np.min, np.max))]
        before, after = (-min(reach), max(reach)) if tail == "drop" else (0, 0)
        self._first = -(-before // self.stride) * self.stride
        counts = ((lengths - 1 - after - self._first) // self.stride + 1).clip(0)
        self._ends = np.cumsum(counts)
        if not counts.any():
            raise OptionError(
                f'tail="drop" leaves no step: one spans {before + after + 1:,} frames, and the '
                f"longest video has {lengths.max():,}. Use smaller offsets or another tail."
            )

    def __len__(self) -> int:
        return int(self._ends[-1])

    def options(self) -> dict[str, object]:
        """Saved Loader states hold this, so its names and their order must never change."""
        offsets = {name: self.offsets[name].tolist() for name in sorted(self.offsets)}
        return {"offsets": offsets, "stride": self.stride, "tail": self.tail}

    def videos(self, indices: Ints) -> Ints:
        return self._ends.searchsorted(indices, "right")

    def length_range(self) -> tuple[int, int]:
        return 1, 1

    def lengths(self, indices: Ints) -> Ints:
        return np.ones(len(indices), np.int64)

    def plan(self, indices: Ints, hashes: Hashes) -> Plan:
        video = self.videos(indices)
        nth = indices - np.where(video > 0, self._ends[video - 1], 0)
        frame = self._first + nth * self.stride
        return Plan(indices, video, frame, np.ones(len(indices), bool), self.lengths(indices))


def _checked(offsets: Any) -> dict[str, Ints]:
    example = '{"action": range(50)}'
    if not isinstance(offsets, Mapping):
        raise OptionError(f"offsets must be a dict such as {example}; got {offsets!r:.80}.")
    found = {}
    for name, given in offsets.items():
        if isinstance(given, range) and len(given[: MOST_OFFSETS + 1]) > MOST_OFFSETS:
            raise OptionError(f"{name!r} may have at most {MOST_OFFSETS:,} offsets; got {given}.")
        listed = given.tolist() if hasattr(given, "tolist") else given
        listed = list(listed) if isinstance(listed, Iterable) else []
        if not listed:
            raise OptionError(
                f"The offsets of {name!r} must be a list of frames, as in {example}; got "
                f"{given!r:.80}."
            )
        what = f"An offset of {name!r}, counted in frames,"
        found[name] = np.array([checks.integer(what, n, -(2**40), 2**40) for n in listed], np.int64)
    return found
