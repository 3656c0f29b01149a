"""The fields that the keys of `video.meta` give."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.labels import cells
from framestore.store.fields import Field, of_video
from framestore.store.selection import Selection


def _stored_meta(selection: Selection, ids: Ints) -> Iterator[dict[str, Any]]:
    for batch in cells.batches(selection.snapshot.index.table["meta"].take(ids)):
        yield from (json.loads(cell) if cell else {} for cell in batch)


def names(selection: Selection) -> list[str]:
    """The keys that the meta of any video of the selection has. It parses all their JSON."""
    metas = _stored_meta(selection, np.unique(selection.ids))
    stored = dict.fromkeys(name for meta in metas for name in meta)
    return list(stored | dict.fromkeys(selection.annotations.meta if selection.annotations else ()))


def columns(selection: Selection, names: list[str]) -> dict[str, tuple[pa.Array, Ints]]:
    """Each name's values, and the row in them of each video. The JSON is parsed once for all."""
    annotated = selection.annotations.meta if selection.annotations else {}
    found = {}
    for name in annotated.keys() & names:
        column = annotated[name]
        if column.type == cells.JSON:  # The rows that are selected may have one type after all.
            column = cells.from_python(cells.to_python(column))
        found[name] = column, np.arange(len(selection.ids))
    stored: dict[str, list[Any]] = {name: [] for name in names if name not in annotated}
    if stored:
        ids, rows = np.unique(selection.ids, return_inverse=True)
        for meta in _stored_meta(selection, ids):
            for name, values in stored.items():
                values.append(meta.get(name))
        found |= {name: (cells.from_python(values), rows) for name, values in stored.items()}
    return found


def field(name: str, column: pa.Array, rows: Ints, per_frame: bool) -> Field:
    """Numbers, and lists of them with one shape, are int64, or floats with NaN where missing.

    The rest stay Python values, with None where missing.
    """
    if (numbers := _as_numbers(column)) is not None:
        kind = "stack" if numbers.ndim > 1 else None
        return of_video(kind, partial(_numbers, numbers, rows), per_frame)
    if per_frame:
        raise OptionError(
            f"In stripes a field has a number for each frame, and {name!r} holds values such as "
            f"{cells.value(column.drop_null(), 0)!r:.60}. Use a ClipDataset or a VideoDataset, or "
            "make it the label with store.annotate."
        )
    # `collate` makes a list of these unasked, so a transform is free to turn them into tokens.
    kind = None if column.type == cells.TEXT or cells.is_list(column) else "list"
    return of_video(kind, partial(_objects, column, rows), per_frame)


def _numbers(table: NDArray[Any], rows: Ints, selection: Selection, video: Ints) -> NDArray[Any]:
    """Of a column of meta. `rows` has the row of each video of the selection."""
    return table[rows[video]]


def _objects(column: pa.Array, rows: Ints, selection: Selection, video: Ints) -> list[Any]:
    """As `_numbers`, for text and all else that makes no tensor."""
    return [cells.value(column, row) for row in rows[video].tolist()]


def _as_numbers(column: pa.Array) -> NDArray[Any] | None:
    """(rows, ...), if the column holds numbers or lists of them that have one shape."""
    if cells.is_number(column) or pa.types.is_boolean(column.type):
        if column.null_count and not _fits_floats(column.drop_null().to_numpy(False)):
            return None
        if column.null_count or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64(), safe=False)
        numbers: NDArray[Any] = column.to_numpy(zero_copy_only=False)
        fits = numbers.dtype.kind in "iu" and numbers.max(initial=0) < 2**63
        return numbers.astype(np.int64, copy=False) if fits else numbers
    if not cells.is_list(column):
        return None
    items, lengths = cells.flattened(column.drop_null())
    if not len(items) or (lengths != lengths[0]).any() or (inner := _as_numbers(items)) is None:
        return None
    inner = inner.reshape(len(lengths), -1, *inner.shape[1:])
    if not column.null_count:
        return inner
    if not _fits_floats(inner):
        return None
    numbers = np.full((len(column), *inner.shape[1:]), np.nan)
    numbers[column.is_valid().to_numpy(zero_copy_only=False)] = inner
    return numbers


def _fits_floats(numbers: NDArray[Any]) -> bool:
    """False for integers, such as ids, that float64 would round."""
    if numbers.dtype.kind not in "iu":
        return True
    return int(numbers.min(initial=0)) >= -(2**53) and int(numbers.max(initial=0)) <= 2**53
