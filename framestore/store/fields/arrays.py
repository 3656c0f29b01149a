"""The fields that a key of `video.arrays` gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.errors import InputError
from framestore.format import contents, layout
from framestore.format.contents import Column
from framestore.storage.storage import Pieces, Ranges
from framestore.store.fields.field import Field
from framestore.store.located import Located, Run
from framestore.store.selection import Selection


@dataclass(frozen=True)
class Array(Field):
    folder: str
    column: Column
    timed = True

    def ranges(self, batch: Located, run: Run) -> Ranges:
        return run.shard.locate_rows(self.folder, run.frames)

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        values = np.zeros((*batch.plan.frame.shape, *self.column.shape), self.column.dtype)
        for run, pieces in fetched:
            values[run.row, run.slots] = run.shard.rows(self.folder, pieces)
        return values


def names(selection: Selection) -> list[str]:
    """The arrays that any video of the selection has."""
    return sorted({name for held in _held(selection).values() for name in held})


def field(selection: Selection, name: str, crosses_videos: bool) -> Field:
    """For one of `names`. Where videos differ in its type, it has one that holds them all."""
    columns = {video: held.get(name) for video, held in _held(selection).items()}
    shapes = {column and column.shape: video for video, column in columns.items()}
    if None in shapes:
        raise InputError(
            f"{selection.key(shapes[None])!r} has no array {name!r}. Select the videos that do: "
            f"store[[{name!r} in video.arrays for video in store]]."
        )
    if len(shapes) > 1:
        (shape, one), (other_shape, other), *_ = shapes.items()
        raise InputError(
            f"The rows of the array {name!r} have the shape {shape} in {selection.key(one)!r} and "
            f"{other_shape} in {selection.key(other)!r}. Select the videos with one shape, or read "
            "video.arrays in a transform."
        )
    found = {column for column in columns.values() if column}
    dtype = np.result_type(*(column.dtype for column in found))
    return Array(f"{layout.ARRAYS}/{name}", Column(dtype.name, found.pop().shape))


def _held(selection: Selection) -> dict[int, dict[str, Column]]:
    """The arrays of one video of each shard, by its position. The shard's others have the same."""
    index = selection.snapshot.index
    shards, positions = np.unique(index.shard[selection.ids], return_index=True)
    return {
        position: contents.decode_arrays(index.shard_row(shard)["arrays"])
        for shard, position in zip(shards.tolist(), positions.tolist())
    }
