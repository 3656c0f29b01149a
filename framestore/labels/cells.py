"""Columns of any values, held by Arrow: a million Python objects would be copied by each worker."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common.shapes import Ints

JSON = pa.large_binary()  # The type of a column whose values have no one type: each is JSON.
TEXT = pa.large_string()
BATCH = 1 << 14  # Rows that are Python objects at one time.
_KINDS = (str, bytes), (bool, np.bool_), (Real,), (list, tuple, np.ndarray)


def from_python(values: Sequence[Any]) -> pa.Array:
    # Arrow would make True a number beside numbers, and give all objects the same members.
    kinds = {
        next((kind for kind in _KINDS if issubclass(type_, kind)), type_)
        for type_ in set(map(type, values)) - {type(None)}
    }
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        if len(kinds) < 2 and "struct" not in str((column := pa.array(values)).type):
            return from_arrow(column)
    return pa.array([json.dumps(value, default=_plain) for value in values], JSON)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def from_arrow(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, with one type for all text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    # Python's own dates cannot hold nanoseconds. Some writers do not mark their text as that.
    if any(word in str(column.type).partition("<")[0] for word in ("string", "binary", "stamp")):
        try:
            column = column.cast(TEXT)
        except pa.ArrowInvalid:
            column = column.cast(pa.binary())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def value(column: pa.Array, row: int) -> Any:
    found = column[row].as_py()
    return json.loads(found) if column.type == JSON else found


def batches(column: pa.Array) -> Iterator[list[Any]]:
    for first in range(0, len(column), BATCH):
        values = column.slice(first, BATCH).to_pylist()
        yield json.loads(b"[%b]" % b",".join(values)) if column.type == JSON else values


def to_python(column: pa.Array) -> list[Any]:
    return [value for batch in batches(column) for value in batch]


def trimmed(column: pa.Array) -> pa.Array:
    """Text without the space around it, and null where it is blank. Other types stay."""
    if column.type != TEXT:
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)


def is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def is_number(column: pa.Array) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    return any(kind(column.type) for kind in kinds)


def flattened(lists: pa.Array) -> tuple[pa.Array, Ints]:
    """All the items of a column of lists, and how many each row has."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    return from_arrow(lists.flatten()), lengths


def codes(column: pa.Array) -> Ints:
    """A number for each row, which rows with the same value share."""
    if pa.types.is_nested(column.type):
        column = pa.array(map(repr, to_python(column)), TEXT)
    found: Ints = column.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)
    return found + 1


def groups(*columns: pa.Array) -> tuple[Ints, Ints]:
    """Of rows that agree in all these columns: each group's first row, and each row's group.

    Groups are in the order of their first rows, so a, b, a, c gives [0, 1, 3] and [0, 1, 0, 2].
    """
    group = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        group = codes(pa.array(group << 32 | codes(column))) - 1
    return np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1)), group
