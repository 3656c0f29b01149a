"""Stripes: all videos end to end, cut into equal rows that batches walk along."""

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling import draws
from framestore.sampling.plan import TAILS, Plan, SequentialHint


class Stripes:
    """Sample `t * rows + r` holds stream positions `(r * steps + t) * hop + [0, T)`.

    Ten frames in three rows of single frames take four steps, and wrap at the end:

        row 0   0 1 2 3
        row 1   4 5 6 7
        row 2   8 9 0 1
    """

    def __init__(
        self,
        lengths: Ints,
        rows: int,
        clip_len: int = 1,
        overlap: int = 0,
        stride: int = 1,
        tail: str = "wrap",
        seed: int | None = None,
    ) -> None:
        """With a `seed`, each epoch has its own order of videos."""
        self.rows, self.clip_len, self.seed = rows, clip_len, seed
        self.stride, self.tail = (
            checks.integer("stride", stride),
            checks.one_of("tail", tail, TAILS),
        )
        self.hop = clip_len - checks.integer("overlap", overlap, 0)
        if self.hop < 1:
            raise OptionError(
                f"overlap={overlap} leaves no new frame in a sample of {clip_len}. "
                "Make clip_len larger than overlap."
            )
        self._lengths = -(-lengths // self.stride)
        self.frames = int(self._lengths.sum())
        if tail == "drop":
            self.steps = (self.frames - overlap) // (rows * self.hop)
        else:
            self.steps = -(-self.frames // (rows * self.hop))
        if self.steps < 1:
            raise OptionError(
                f'tail="drop" leaves no step: one takes {rows * self.hop + overlap:,} frames, and '
                f"there are {self.frames:,}. Use another tail, or a smaller batch_size or clip_len."
            )
        self._cached: tuple[int, Ints, Ints] | None = None

    def __len__(self) -> int:
        return self.steps * self.rows

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_cached": None}

    def stream(self, epoch: int) -> tuple[Ints, Ints]:
        """The videos in stream order, and the position at which each starts."""
        epoch = 0 if self.seed is None else epoch
        cached = self._cached
        if cached is None or cached[0] != epoch:
            if self.seed is None:
                order = np.arange(len(self._lengths))
            else:
                order = draws.permutation(len(self._lengths), self.seed, epoch, draws.ORDER)
            lengths = self._lengths[order]
            cached = self._cached = epoch, order, np.cumsum(lengths) - lengths
        return cached[1:]

    def plan(self, indices: Ints, epoch: int = 0) -> Plan:
        step, row = np.divmod(indices, self.rows)
        position = ((row * self.steps + step) * self.hop)[:, None] + np.arange(self.clip_len)
        mask = position < self.frames
        wrap = self.tail == "wrap"
        position = position % self.frames if wrap else np.minimum(position, self.frames - 1)
        order, starts = self.stream(epoch)
        nth = np.searchsorted(starts, position, side="right") - 1
        frame = (position - starts[nth]) * self.stride
        reset = (frame == 0) & (mask | wrap)
        reset[step == 0, 0] = True
        if self.tail in ("pad", "shrink"):
            frame[~mask] = -1
        length = mask.sum(1) if self.tail == "shrink" else np.full(len(indices), self.clip_len)
        cursors = len(indices) if len(indices) > 1 else self.rows
        hint = SequentialHint(cursors, self.clip_len * self.stride, self.stride)
        slots = slice(max(length.max(), 1))  # Those that any sample has.
        return Plan(
            indices,
            order[nth[:, slots]],
            frame[:, slots],
            mask[:, slots],
            length,
            reset=reset[:, slots],
            sequential=hint,
        )
