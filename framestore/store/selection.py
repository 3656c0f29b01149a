"""Which frames of which stored videos a FrameStore holds, as columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from framestore.common.names import digest
from framestore.common.shapes import Floats, Ints, Size
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot
from framestore.labels import cells


def by_shard(snapshot: Snapshot, ids: Ints) -> list[Ints]:
    """The positions of `ids`, in a group for each shard."""
    shards = snapshot.index.shard[ids]
    order = np.argsort(shards, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(order) else []


@dataclass(frozen=True)
class Annotations:
    """What a table adds to the videos of a selection. Each column has a row for each."""

    meta: dict[str, pa.Array]
    classes: list[str]
    lists: pa.Array | None = None  # The classes' numbers, where labels are lists.

    def take(self, rows: Ints) -> "Annotations":
        at = pa.array(rows)
        meta = {name: column.take(at) for name, column in self.meta.items()}
        return Annotations(meta, self.classes, None if self.lists is None else self.lists.take(at))

    def row(self, position: int) -> dict[str, Any]:
        return {name: cells.value(column, position) for name, column in self.meta.items()}

    def digest(self) -> str:
        """Of the values alone, so the same whichever way the table was saved."""

        def of(column: pa.Array) -> list[str]:
            return [digest(ascii(batch).encode()) for batch in cells.batches(column)]

        meta = {name: of(column) for name, column in self.meta.items()}
        return digest([meta, self.classes, self.lists and of(self.lists)])


class Selection:
    """For each video of a FrameStore: its id, its range of stored frames, and its label."""

    annotations: Annotations | None = None

    def __init__(
        self,
        snapshot: Snapshot,
        ids: Ints,
        first: Ints,
        frames: Ints,
        labels: Ints,
        annotations: Annotations | None = None,
    ) -> None:
        self.snapshot, self.annotations = snapshot, annotations
        self.ids, self.first, self.frames, self.labels = ids, first, frames, labels

    def take(self, which: Ints | slice) -> "Selection":
        ids, first, frames, labels = self.ids, self.first, self.frames, self.labels
        rows = np.arange(*which.indices(len(ids))) if isinstance(which, slice) else which
        annotations = self.annotations and self.annotations.take(rows % max(len(ids), 1))
        return Selection(
            self.snapshot, ids[rows], first[rows], frames[rows], labels[rows], annotations
        )

    def whole_videos(self) -> "Selection":
        """Its videos, each whole and once, in the order of their ids.

        They keep what it says of them, unless it has segments or repeats, which may each differ.
        """
        order, ids = self.by_id
        if np.diff(ids).all() and (self.frames == self.snapshot.index.frames[self.ids]).all():
            return self.take(order)
        return AllVideos(self.snapshot).take(np.unique(ids))

    @property
    def classes(self) -> list[str]:
        return (self.annotations or self.snapshot.manifest).classes

    @property
    def label_lists(self) -> pa.Array | None:
        """Each video's list of labels, where labels are lists. `labels` then has none."""
        return self.annotations and self.annotations.lists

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
        schema = table.schema
        if (lists := self.label_lists) is not None:
            own["label"] = lists
            schema = schema.set(schema.get_field_index("label"), pa.field("label", lists.type))
        return pa.table([own.get(name, table[name]) for name in schema.names], schema)

    def durations(self) -> Floats:
        """How long each video is on screen. A segment ends when the frame after it is due."""
        index = self.snapshot.index
        durations = index.numbers("duration")[self.ids]
        cut = np.flatnonzero(self.frames != index.frames[self.ids])
        for positions in by_shard(self.snapshot, self.ids[cut]):
            at = cut[positions]
            ids, times = self.ids[at], self.snapshot.locate(self.ids.item(at[0]))[0].times()
            first, stop = index.start[ids] + self.first[at], self.first[at] + self.frames[at]
            following = times.take(first + self.frames[at], mode="clip")
            ends = np.where(stop < index.frames[ids], following, durations[at])
            durations[at] = ends - times.take(first, mode="clip")
        return durations

    def by_shard(self) -> list[Ints]:
        """The positions, in a group for each shard."""
        return by_shard(self.snapshot, self.ids)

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


class AllVideos(Selection):
    """Every video. Its columns are the index's, so they stay out of a pickle."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def __reduce__(self) -> tuple[object, ...]:
        return AllVideos, (self.snapshot,)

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
