"""Which frames of which stored videos a FrameStore holds, as columns."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from framestore.checks import Floats, Ints, Size
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot


class Selection:
    """For each video of a FrameStore: its id, its range of stored frames, and its label."""

    def __init__(
        self, snapshot: Snapshot, ids: Ints, first: Ints, frames: Ints, labels: Ints
    ) -> None:
        self.snapshot = snapshot
        self.ids, self.first, self.frames, self.labels = ids, first, frames, labels

    def take(self, which: Ints | slice) -> "Selection":
        columns = "ids", "first", "frames", "labels"
        return Selection(self.snapshot, *(getattr(self, name)[which] for name in columns))

    def table(self) -> pa.Table:
        """The index's rows, with each segment's own place, length and label."""
        index = self.snapshot.index
        table = index.table.take(self.ids)
        own = {
            "start": pa.array(index.start[self.ids] + self.first),
            "frames": pa.array(self.frames),
            "duration": pa.array(self.durations()),
            "label": pa.array(self.labels, mask=self.labels == NO_LABEL),
        }
        return pa.table([own.get(name, table[name]) for name in table.column_names], table.schema)

    def durations(self) -> Floats:
        """How long each video is on screen. A segment ends when the frame after it is due."""
        index = self.snapshot.index
        durations = index.numbers("duration")[self.ids]
        cut = np.flatnonzero(self.frames != index.frames[self.ids])
        for positions in self.take(cut).by_shard():
            at = cut[positions]
            ids, times = self.ids[at], self.snapshot.locate(self.ids.item(at[0]))[0].times()
            first, stop = index.start[ids] + self.first[at], self.first[at] + self.frames[at]
            following = times.take(first + self.frames[at], mode="clip")
            ends = np.where(stop < index.frames[ids], following, durations[at])
            durations[at] = ends - times.take(first, mode="clip")
        return durations

    def by_shard(self) -> list[Ints]:
        """The positions, in a group for each shard."""
        shards = self.snapshot.index.shard[self.ids]
        order = np.argsort(shards, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(order) else []

    def key(self, position: int) -> str:
        return str(self.snapshot.index.keys[self.ids.item(position)].as_py())

    def sizes(self) -> dict[Size, int]:
        """How many videos have each frame size, the commonest first."""
        index, ids = self.snapshot.index, self.ids
        sizes, counts = np.unique(index.height[ids] << 32 | index.width[ids], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return {Size(*divmod(sizes.item(i), 1 << 32)): counts.item(i) for i in order}

    @cached_property
    def by_id(self) -> tuple[Ints, Ints]:
        """The positions in the order of their ids, and those ids."""
        order = np.argsort(self.ids, kind="stable")
        return order, self.ids[order]


class Whole(Selection):
    """Every video. Its columns are the index's, so they stay out of a pickle."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def __reduce__(self) -> tuple[object, ...]:
        return Whole, (self.snapshot,)

    def __getattr__(self, name: str) -> Ints:
        """The columns are made at first use: the start of a worker cannot report errors."""
        if name not in ("ids", "first", "frames", "labels"):
            raise AttributeError(name)
        index = self.snapshot.index
        nothing = np.broadcast_to(np.int64(0), len(index))
        super().__init__(self.snapshot, np.arange(len(index)), nothing, index.frames, index.label)
        column: Ints = getattr(self, name)
        return column

    def table(self) -> pa.Table:
        return self.snapshot.index.table
