"""Which frames of which stored videos a FrameStore holds, as columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from framestore.checks import Floats, Ints, Size
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Selection:
    """For each video of a FrameStore: its id, its range of stored frames, and its label."""

    snapshot: Snapshot
    ids: Ints
    first: Ints
    frames: Ints
    labels: Ints

    @classmethod
    def whole(cls, snapshot: Snapshot) -> Self:
        index = snapshot.index
        nothing = np.broadcast_to(np.int64(0), len(index))
        return cls(snapshot, np.arange(len(index)), nothing, index.frames, index.label)

    def take(self, which: Ints | slice) -> Self:
        columns = "ids", "first", "frames", "labels"
        return replace(self, **{name: getattr(self, name)[which] for name in columns})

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
        durations = index.duration[self.ids]
        for at in np.flatnonzero(self.frames != index.frames[self.ids]):
            video, first = self.ids.item(at), self.first.item(at)
            shard, start = self.snapshot.locate(video)
            stop = first + self.frames.item(at)
            end = shard.times[start + stop] if stop < index.frames[video] else durations[at]
            durations[at] = end - shard.times[start + first]
        return durations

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
