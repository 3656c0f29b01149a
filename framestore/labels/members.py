"""Changing the members of `meta`, which the index holds as one JSON object for each video."""

import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common.names import digest
from framestore.common.shapes import Bools, Ints
from framestore.errors import InputError
from framestore.labels import cells
from framestore.labels.cells import BATCH

UNSET = object()  # In place of a value: leave the member as it is.
TEXT, NUMBER = "text", "a number"
_TYPES = {str: TEXT, int: NUMBER, float: NUMBER, bool: "a boolean", list: "a list", dict: "a dict"}
Members = dict[str, Any]


def decode_all(column: pa.ChunkedArray) -> list[Members]:
    """One call of the parser takes a fifth of the time of one for each cell."""
    return list(json.loads(f"[{','.join(column.fill_null('{}').to_numpy())}]"))


def encode_all(objects: Sequence[Members]) -> pa.Array:
    """As one list, which is then cut at a mark that no value holds."""
    mark = secrets.token_hex(12)
    marked: list[Any] = [mark] * (2 * len(objects) - 1)
    marked[::2] = objects
    encoded = pa.array(json.dumps(marked)[1:-1].split(f', "{mark}", '), pa.string())
    return pc.if_else(pc.equal(encoded, "{}"), None, encoded)


def add(meta: Members, offered: Members, digests: Members, replace: bool) -> list[str]:
    """Add a source's members to one video's. Returns those that the source gives otherwise.

    These stay unless `replace`. `digests` are of what the source gave last time. Where it still
    gives that, a stored value that differs is a correction, and is left alone.
    """
    differing = []
    for name, value in offered.items():
        given = digest(value)
        if name in meta and given == digests.get(name):
            continue
        if name in meta and given != digest(meta[name]):
            differing.append(name)
            if not replace:
                continue
        meta[name], digests[name] = value, given
    return differing


def set_from_table(
    rows: pa.Table, ids: Ints, columns: Mapping[str, Sequence[Any]]
) -> tuple[pa.ChunkedArray, dict[str, Bools]]:
    """The new `meta` of the videos with these ids, and where each column changed it.

    `rows` has every video's `key` and `meta`. A member keeps the type that it has in other videos.
    """
    columns, kept_types = dict(columns), {}
    for name, values in columns.items():
        is_set = np.array([value is not UNSET for value in values], bool)
        offered = {_TYPES[kind] for kind in set(map(type, values)) if kind in _TYPES}
        kept_types[name] = types_elsewhere(rows["meta"], name, ids[is_set], offered)
        if offered == {TEXT} and kept_types[name] == {NUMBER}:  # A CSV has only text.
            spelled = pa.array([v if isinstance(v, str) else None for v in values], cells.TEXT)
            numbers = cells.as_stored(cells.as_numbers(spelled, separator=""))
            columns[name] = [UNSET if number is None else number for number in numbers]
    changed = {name: np.zeros(len(ids), bool) for name in columns}
    old, batches = rows["meta"].take(ids), []
    for first in range(0, len(ids), BATCH):
        metas = decode_all(old.slice(first, BATCH))
        for name, values in columns.items():
            types = kept_types[name]
            for at, meta in enumerate(metas, first):
                value, stored = values[at], meta.get(name, UNSET)
                if types and _TYPES.get(type(value)) not in types and _is_new(value, stored):
                    value = _converted(value, types, name, rows["key"][ids[at]].as_py())
                if _is_new(value, stored):
                    meta[name], changed[name][at] = value, True
        batches.append(encode_all(metas))
    return pa.chunked_array(batches, pa.string()), changed


def _is_new(value: Any, stored: Any) -> bool:
    return value is not UNSET and (value != stored or type(value) is not type(stored))


def types_elsewhere(meta: pa.ChunkedArray, name: str, ids: Ints, enough: set[str]) -> set[str]:
    """A member's types in the videos but those with these ids. It stops once it has `enough`."""
    may_have = np.array(pc.match_substring(meta, json.dumps(name)).fill_null(False))
    may_have[ids] = False
    others, found = meta.filter(may_have), set[str]()
    for first in range(0, len(others), BATCH):
        kinds = {type(each.get(name)) for each in decode_all(others.slice(first, BATCH))}
        found |= {_TYPES[kind] for kind in kinds if kind in _TYPES}
        if found >= enough:
            break
    return found


def _converted(value: Any, types: Collection[str], name: str, key: str) -> Any:
    """Text may spell a value of the right type, as `true` or `[1, 2]` does."""
    if value is None:
        return None
    if isinstance(value, str):
        if not value.strip():
            return UNSET
        with suppress(ValueError, RecursionError):
            spelled = json.loads(value.lower() if value.isalpha() else value)
            if _TYPES.get(type(spelled)) in types:
                return spelled
    raise InputError(
        f"The table gives {key!r} the {name!r} {value!r:.80}, and other videos have {min(types)} "
        "there. Give that type, rename the column, or set it for every video that has it."
    )
