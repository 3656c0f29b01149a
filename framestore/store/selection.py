"""Which frames of which stored videos a FrameStore holds, as columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import text
from framestore.common.names import digest
from framestore.common.shapes import Floats, Ints, Size
from framestore.errors import InputError, UnknownNameError
from framestore.format import contents, layout
from framestore.format.contents import Column
from framestore.format.index import GEOMETRY, NO_LABEL
from framestore.format.shard import camera_stream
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
    # If the table's classes took the store's numbers: those, by name, in the table's order.
    renumbered: dict[str, int] | None = None

    def take(self, rows: Ints) -> "Annotations":
        at = pa.array(rows)
        meta = {name: column.take(at) for name, column in self.meta.items()}
        return replace(self, meta=meta, lists=None if self.lists is None else self.lists.take(at))

    def row(self, position: int) -> dict[str, Any]:
        return {name: cells.value(column, position) for name, column in self.meta.items()}

    def digest(self) -> str:
        """Of the table's own values, so the same whichever way it was saved. States hold it."""

        def of(column: pa.Array) -> list[str]:
            return [digest(ascii(batch).encode()) for batch in cells.batches(column)]

        meta = {name: of(column) for name, column in self.meta.items()}
        classes, lists = self.classes, self.lists
        if self.renumbered:
            classes, numbers = list(self.renumbered), pa.array(self.renumbered.values())
            lists = lists and type(lists).from_arrays(
                lists.offsets, pc.index_in(lists.values, numbers)
            )
        return digest([meta, classes, lists and of(lists)])


class Selection:
    """For each video of a FrameStore: its id, its range of stored frames, and its label."""

    annotations: Annotations | None = None
    camera: str | None = None  # The one that is its videos' frames, if not their first.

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

    @staticmethod
    def of(snapshot: Snapshot, ids: Ints) -> "Selection":
        """Whole videos, as they are stored."""
        index = snapshot.index
        return Selection(snapshot, ids, np.zeros_like(ids), index.frames[ids], index.label[ids])

    def take(self, which: Ints | slice) -> "Selection":
        ids, first, frames, labels = self.ids, self.first, self.frames, self.labels
        rows = np.arange(*which.indices(len(ids))) if isinstance(which, slice) else which
        annotations = self.annotations and self.annotations.take(rows % max(len(ids), 1))
        taken = Selection(
            self.snapshot, ids[rows], first[rows], frames[rows], labels[rows], annotations
        )
        taken.camera = self.camera
        return taken

    def with_camera(self, camera: str | None) -> "Selection":
        if camera == self.camera:
            return self
        other = self.take(slice(None))
        other.camera = camera
        return other

    def stream(self, camera: str | None = None) -> str:
        """The name of a camera's stream; by default, of that of its frames."""
        camera = camera or self.camera
        return camera_stream(camera) if camera else layout.FRAMES

    def camera_names(self) -> list[str]:
        """Those that any of its videos has, in their order."""
        index = self.snapshot.index
        shards = np.unique(index.shard[self.ids]).tolist()
        return list(dict.fromkeys(name for shard in shards for name in index.cameras[shard]))

    def require_camera(self, camera: str) -> None:
        lacking = self.frame_sizes(slice(None), camera)[:, 0] == 0
        if lacking.all():
            have = text.some(map(repr, self.camera_names()), 20)
            raise UnknownNameError(f"There is no camera {camera!r}. These videos have {have}.")
        if lacking.any():
            raise InputError(
                f"{self.key(int(lacking.argmax()))!r} has no camera {camera!r}. Select the videos "
                f"that do: store[[{camera!r} in video.cameras for video in store]]."
            )

    def arrays(self) -> dict[int, dict[str, Column]]:
        """The arrays of one video of each shard, by its position. Its others have the same."""
        index = self.snapshot.index
        shards, positions = np.unique(index.shard[self.ids], return_index=True)
        encoded = [index.shard_row(shard)["arrays"] for shard in shards.tolist()]
        decoded = {cell: contents.decode_arrays(cell) for cell in set(encoded)}
        return {position: decoded[cell] for position, cell in zip(positions.tolist(), encoded)}

    def array_column(self, name: str, arrays: dict[int, dict[str, Column]]) -> Column:
        """An array's rows, with a type that holds those of every video. `arrays` is `arrays()`."""
        kinds: dict[str, int] = {}
        for video, held in arrays.items():
            if name not in held:
                raise InputError(
                    f"{self.key(video)!r} has no array {name!r}. Select the videos that do: "
                    f"store[[{name!r} in video.arrays for video in store]]."
                )
            dtype, shape = held[name]
            kinds["text" if dtype == contents.TEXT else f"the shape {shape}"] = video
        if len(kinds) > 1:
            (kind, one), (other_kind, other), *_ = kinds.items()
            raise InputError(
                f"The rows of the array {name!r} have {kind} in {self.key(one)!r} and {other_kind} "
                f"in {self.key(other)!r}. Select the videos with one shape, or read video.arrays "
                "in a transform."
            )
        dtypes = {held[name].dtype for held in arrays.values()}
        return Column(dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes).name, shape)

    def frame_sizes(self, positions: Ints | slice, camera: str | None = None) -> Ints:
        """(N, 2): the height and width of a camera; by default, of its frames."""
        return self.snapshot.index.frame_sizes(self.ids[positions], camera or self.camera)

    def whole_videos(self) -> "Selection":
        """Its videos, each whole and once, in the order of their ids.

        They keep what it says of them, unless it has segments or repeats, which may each differ.
        """
        order, ids = self.by_id
        if np.diff(ids).all() and (self.frames == self.snapshot.index.frames[self.ids]).all():
            return self.take(order)
        return Selection.of(self.snapshot, np.unique(ids)).with_camera(self.camera)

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
        if self.camera:
            own["height"], own["width"] = map(pa.array, self.frame_sizes(slice(None)).T.copy())
            for name, values in zip(GEOMETRY, index.geometry(self.ids, self.camera).T):
                own[name] = pa.array(values, from_pandas=True).cast(table[name].type)
        schema = table.schema
        if (lists := self.label_lists) is not None:
            own["label"] = lists
            schema = schema.set(schema.get_field_index("label"), pa.field("label", lists.type))
        return pa.table([own.get(name, table[name]) for name in schema.names], schema)

    def durations(self) -> Floats:
        """How long each video is on screen. A segment ends when the frame after it is due."""
        index = self.snapshot.index
        durations = index.numbers("duration")[self.ids]
        is_cut = self.frames != index.frames[self.ids]
        if fps := self.snapshot.manifest.settings.fps:
            return np.where(is_cut, self.frames / fps, durations)
        cut = np.flatnonzero(is_cut)
        for positions in by_shard(self.snapshot, self.ids[cut]):
            at = cut[positions]
            ids, times = self.ids[at], self.snapshot.locate(self.ids.item(at[0]))[0].times()
            first, stop = index.start[ids] + self.first[at], self.first[at] + self.frames[at]
            following = times.take(first + self.frames[at], mode="clip")
            ends = np.where(stop < index.frames[ids], following, durations[at])
            durations[at] = ends - times.take(first, mode="clip")
        return durations

    def start_times(self, positions: Ints | int, first_times: Floats) -> Floats:
        """When videos begin, given the times of their first frames.

        Under --fps a frame stands for its tick. Its own time is earlier, by seconds in a still.
        """
        fps = self.snapshot.manifest.settings.fps
        return np.maximum(first_times, self.first[positions] / fps) if fps else first_times

    def by_shard(self) -> list[Ints]:
        """The positions, in a group for each shard."""
        return by_shard(self.snapshot, self.ids)

    def key(self, position: int) -> str:
        return str(self.snapshot.index.keys[self.ids.item(position)].as_py())

    def sizes(self, camera: str | None = None) -> dict[Size, int]:
        """How many videos have each frame size, the commonest first."""
        height, width = self.frame_sizes(slice(None), camera).T
        sizes, counts = np.unique(height << 32 | width, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return {Size(*divmod(sizes.item(i), 1 << 32)): counts.item(i) for i in order}

    @cached_property
    def by_id(self) -> tuple[Ints, Ints]:
        """The positions in the order of their ids, and those ids."""
        order = np.argsort(self.ids, kind="stable")
        return order, self.ids[order]


class AllVideos(Selection):
    """Every video that is not removed. Its columns are the index's, so no pickle holds them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def __reduce__(self) -> tuple[object, ...]:
        return AllVideos, (self.snapshot,)

    def __getattr__(self, name: str) -> Ints:
        """The columns are made at first use: the start of a worker cannot report errors."""
        if name not in ("ids", "first", "frames", "labels"):
            raise AttributeError(name)
        index = self.snapshot.index
        ids = np.flatnonzero(~index.removed)
        rows = ids if len(ids) < len(index) else slice(None)  # A slice copies nothing.
        nothing = np.broadcast_to(np.int64(0), len(ids))
        super().__init__(self.snapshot, ids, nothing, index.frames[rows], index.label[rows])
        column: Ints = getattr(self, name)
        return column

    def table(self) -> pa.Table:
        table = self.snapshot.index.table
        return table.take(self.ids) if len(self.ids) < len(table) else table
