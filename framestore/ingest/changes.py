"""The rules by which a stored video's label, split and meta change, and the count of what goes.

There is one rule: what is offered is set, and what is not offered stays, unless the command
asked for it to go.
"""

import json
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import text
from framestore.common.names import digest
from framestore.common.shapes import Bools
from framestore.format.index import Row
from framestore.labels import cells

COLUMNS = ("label", "split", "meta", "sidecar_members", "updated")
META = "meta."
_ABSENT = object()

# A video's values in one dict: "label" (a class's name), "split", and "meta.NAME" for each member.
Values = dict[str, Any]
Losses = dict[str, list[str]]  # The keys of the videos that lose it, by what they lose.


def _decode(cell: str | None) -> dict[str, Any]:
    return dict(json.loads(cell)) if cell else {}


def _encode(members: Mapping[str, Any]) -> str | None:
    return json.dumps(members, default=str) if members else None


def _decode_all(column: pa.ChunkedArray) -> list[dict[str, Any]]:
    """One call of the parser takes a fifth of the time of one for each cell."""
    return list(json.loads(f"[{','.join(column.fill_null('{}').to_numpy())}]"))


def _encode_all(objects: list[dict[str, Any]]) -> pa.Array:
    """As one list, which is then cut at a mark that no value holds."""
    mark = secrets.token_hex(12)
    marked: list[Any] = [mark] * (2 * len(objects) - 1)
    marked[::2] = objects
    encoded = pa.array(json.dumps(marked)[1:-1].split(f', "{mark}", '), pa.string())
    return pc.if_else(pc.equal(encoded, "{}"), None, encoded)


def _digest(value: Any) -> str:
    return "" if value is _ABSENT else digest(value)


def _meta_values(members: Mapping[str, Any]) -> Values:
    return {META + name: value for name, value in members.items()}


def values_of(row: Row, classes: Sequence[str]) -> Values:
    values = _meta_values(_decode(row["meta"]))
    if row["label"] is not None:
        values["label"] = classes[row["label"]]
    if row["split"] is not None:
        values["split"] = row["split"]
    return values


class EditableRow:
    """One video's values and where they came from, with a method for each thing that sets them."""

    def __init__(self, row: Row, classes: Sequence[str]) -> None:
        self._values = values_of(row, classes)
        self._sidecar_members: dict[str, list[str]] = _decode(row["sidecar_members"])
        self._updated: dict[str, str] = _decode(row["updated"])
        self.has_lost = False

    def columns(self, class_numbers: Mapping[str, int]) -> Row:
        values = self._values
        meta = {n.removeprefix(META): v for n, v in values.items() if n.startswith(META)}
        members = {suffix: names for suffix, names in self._sidecar_members.items() if names}
        return {
            "label": class_numbers[values["label"]] if "label" in values else None,
            "split": values.get("split"),
            "meta": _encode(meta),
            "sidecar_members": _encode(dict(sorted(members.items()))),
            "updated": _encode(self._updated),
        }

    def _merge(self, offered: Values, may_go: Iterable[str]) -> None:
        for name in dict.fromkeys([*offered, *may_go]):
            value = offered.get(name, _ABSENT)
            if name in self._updated and self._updated[name] == _digest(value):
                continue  # The source still says what `update` corrected.
            self._updated.pop(name, None)
            if value is not _ABSENT:
                self._values[name] = value
            elif name in self._values:
                del self._values[name]
                self.has_lost = True

    def _from_sidecars(self, suffixes: Iterable[str]) -> set[str]:
        members = self._sidecar_members
        return {META + name for suffix in suffixes for name in members.get(suffix, ())}

    def take_label_files(self, offered: Values) -> None:
        """They replace everything but what sidecars gave."""
        for names in self._sidecar_members.values():
            names[:] = [name for name in names if META + name not in offered]
        kept = self._from_sidecars(self._sidecar_members)
        self._updated = {name: base for name, base in self._updated.items() if name in kept}
        self._merge(offered, self._values.keys() - kept)

    def take_copy(self, offered: Values) -> None:
        """The label follows the store that is copied. A split or meta that it lacks stays."""
        self._merge(offered, ["label"])

    def take_sidecars(self, found: Mapping[str, dict[str, Any]], suffixes: Collection[str]) -> None:
        """`found` has the members of each sidecar that exists, of the `suffixes` looked for."""
        earlier = self._from_sidecars(suffixes)
        offered: Values = {}
        for members in found.values():
            offered |= _meta_values(members)
        for names in self._sidecar_members.values():
            names[:] = [name for name in names if META + name not in offered]
        self._sidecar_members |= {suffix: list(found.get(suffix, ())) for suffix in suffixes}
        self._merge(offered, earlier)


class EditableBatch:
    """Many videos' values, for `update`. It works by columns, since it may change a million."""

    def __init__(self, rows: pa.Table, classes: Sequence[str]) -> None:
        self._rows, self._classes = rows, classes
        self._columns = {name: rows[name] for name in ("label", "split")}
        self._updated = _decode_all(rows["updated"])
        self._meta: list[dict[str, Any]] | None = None

    def take_update(self, name: str, column: pa.Array) -> Bools:
        """Each value remembers the one it replaced, so that a build can tell a changed source."""
        take = self._take_member if name.startswith(META) else self._take_column
        changed, replaced = take(name, column)
        for at, value in zip(np.flatnonzero(changed).tolist(), replaced):
            if name not in self._updated[at]:
                self._updated[at][name] = _digest(value)
        return changed

    def _take_column(self, name: str, column: pa.Array) -> tuple[Bools, list[Any]]:
        old = self._columns[name]
        self._columns[name] = pc.coalesce(column, old)
        changed = differs(old, self._columns[name])
        values = old.filter(changed).to_pylist()
        if name == "label":
            values = [None if number is None else self._classes[number] for number in values]
        return changed, [_ABSENT if value is None else value for value in values]

    def _take_member(self, name: str, column: pa.Array) -> tuple[Bools, list[Any]]:
        if self._meta is None:
            self._meta = _decode_all(self._rows["meta"])
        member, changed, replaced = name.removeprefix(META), [], []
        for meta, value in zip(self._meta, cells.as_stored(column)):
            old = meta.get(member, _ABSENT)
            is_new = value is not None and (value != old or type(value) is not type(old))
            changed.append(is_new)
            if is_new:
                meta[member] = value
                replaced.append(old)
        return np.array(changed), replaced

    def table(self) -> pa.Table:
        meta = self._rows["meta"] if self._meta is None else _encode_all(self._meta)
        return pa.table(self._columns | {"meta": meta, "updated": _encode_all(self._updated)})


def unasked_arrays(stored: Row, fingerprint: str, wanted: Collection[str]) -> list[str]:
    """The arrays of `stored` that would go, unasked, if it were stored again from this source.

    A changed video asks, and so does a missing sidecar of a `wanted` array. A fingerprint is
    the video's own, then `+` and a hash for each array.
    """
    if stored["fingerprint"].partition("+")[0] != fingerprint.partition("+")[0]:
        return []
    return [name for name in _decode(stored["arrays"]) if name not in wanted]


def differs(one: pa.ChunkedArray, other: pa.ChunkedArray) -> Bools:
    """Row by row, with null as a value like any other."""
    either_null = pc.xor(one.is_null(), other.is_null())
    return np.asarray(pc.coalesce(pc.not_equal(one, other), either_null))


def _names(held: dict[str, Any] | list[dict[str, Any]]) -> set[str]:
    """Those of an object's members, or of a list of cameras."""
    return set(held) if isinstance(held, dict) else {camera["name"] for camera in held}


def losses(old: pa.Table, new: pa.Table) -> Losses:
    """What the rows of `old` have that the same rows of `new` lack. Only changed JSON is parsed."""
    found: Losses = {}

    def has_sound(table: pa.Table) -> pa.ChunkedArray:
        return pc.greater(table["audio_samples"].fill_null(0), 0)

    for what, had, has in (
        ("a label", old["label"].is_valid(), new["label"].is_valid()),
        ("a split", old["split"].is_valid(), new["split"].is_valid()),
        ("sound", has_sound(old), has_sound(new)),
    ):
        if keys := old["key"].filter(pc.and_not(had, has)).to_pylist():
            found[what] = keys

    for column in ("meta", "arrays", "cameras"):
        changed = np.flatnonzero(differs(old[column], new[column]) & old[column].is_valid())
        keys, names = [], set[str]()
        for first in range(0, len(changed), cells.BATCH):
            rows = changed[first : first + cells.BATCH]
            before, after = (_decode_all(table[column].take(rows)) for table in (old, new))
            for row, had, has in zip(rows.tolist(), before, after):
                if lost := _names(had) - _names(has):
                    keys.append(old["key"][row].as_py())
                    names |= lost
        if keys:
            found[f"{column} ({text.some(map(repr, sorted(names)), 3)})"] = keys
    return found
