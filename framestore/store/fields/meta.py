"""The fields that a key of `video.meta` gives."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.labels import cells
from framestore.storage.storage import Pieces
from framestore.store.fields.built_in import of_each_video
from framestore.store.fields.field import Field
from framestore.store.located import Located, Run
from framestore.store.selection import Selection


@dataclass(frozen=True)
class Numbers(Field):
    timed: bool
    numbers: NDArray[Any]
    rows: Ints  # For each video of the selection, its row of `numbers`.

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        return of_each_video(batch.plan, self.timed, lambda at: self.numbers[self.rows[at]])


@dataclass(frozen=True)
class Objects(Field):
    """Text, and all else that makes no tensor. It becomes Python objects a batch at a time."""

    column: pa.Array
    rows: Ints
    timed = False

    def values(self, batch: Located, fetched: Sequence[tuple[Run, Pieces]]) -> NDArray[Any]:
        rows = self.rows[batch.plan.video[:, 0]].tolist()
        return np.fromiter((cells.value(self.column, row) for row in rows), object, len(rows))


def names(selection: Selection) -> list[str]:
    """The keys that the meta of any video of the selection has. It parses all their JSON."""
    stored = {name: None for meta in _stored(selection, np.unique(selection.ids)) for name in meta}
    return list(stored | dict.fromkeys(selection.annotations.meta if selection.annotations else ()))


def field(selection: Selection, name: str, crosses_videos: bool) -> Field:
    """For one of `names`. Numbers, and lists of them with one shape, are int64 or floats with NaN
    where missing. The rest is an array of objects, with None where missing."""
    if selection.annotations and name in selection.annotations.meta:
        column, rows = selection.annotations.meta[name], np.arange(len(selection.ids))
        if column.type == cells.JSON:  # The rows that are selected may have one type after all.
            column = cells.from_python(cells.to_python(column))
    else:
        ids, rows = np.unique(selection.ids, return_inverse=True)
        column = cells.from_python([meta.get(name) for meta in _stored(selection, ids)])
    if (numbers := _numbers(column)) is not None:
        return Numbers(crosses_videos, numbers, rows)
    if crosses_videos:
        raise OptionError(
            f"In stripes a field has a number for each frame, and {name!r} holds values such as "
            f"{cells.value(column.drop_null(), 0)!r:.60}. Use a ClipDataset or a VideoDataset, or "
            "make it the label with store.annotate."
        )
    return Objects(column, rows)


def _stored(selection: Selection, ids: Ints) -> Iterator[dict[str, Any]]:
    for batch in cells.batches(selection.snapshot.index.table["meta"].take(ids)):
        yield from (json.loads(text) if text else {} for text in batch)


def _numbers(column: pa.Array) -> NDArray[Any] | None:
    """(rows, ...), if the column holds numbers or lists of them that have one shape."""
    if cells.is_number(column) or pa.types.is_boolean(column.type):
        if column.null_count or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64(), safe=False)
        numbers: NDArray[Any] = column.to_numpy(zero_copy_only=False)
        fits = numbers.dtype.kind in "iu" and numbers.max(initial=0) < 2**63
        return numbers.astype(np.int64, copy=False) if fits else numbers
    if not cells.is_list(column):
        return None
    items, lengths = cells.flattened(column.drop_null())
    if not len(items) or (lengths != lengths[0]).any() or (inner := _numbers(items)) is None:
        return None
    inner = inner.reshape(len(lengths), -1, *inner.shape[1:])
    if not column.null_count:
        return inner
    numbers = np.full((len(column), *inner.shape[1:]), np.nan)
    numbers[column.is_valid().to_numpy(zero_copy_only=False)] = inner
    return numbers
