"""The warning that counts what a commit takes from stored videos."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import text
from framestore.common.shapes import Bools
from framestore.labels import cells, members

_OVERWRITE = "Overwriting replaces the whole store."
_LABEL_FILES = "Label files replace these. --add-labels keeps what they do not list."
_REPLACED = "A video that is replaced is stored as it is now."


def warning(old: pa.Table, new: pa.Table, overwrite: bool) -> str:
    """Empty if the index `new` has all that `old` has."""
    if overwrite:
        same_key = pc.index_in(old["key"], value_set=new["key"])
        new = new.take(same_key)
        comes_back = pc.and_(same_key.is_valid(), new["removed"].is_null())
        lost = {"the mark of `remove`, and come back": pc.and_(old["removed"], comes_back)}
    else:
        new, lost = new[: len(old)], {}  # Ids never change.
    labels = {f"a {name}": _lacking(old[name], new[name]) for name in ("label", "split")}
    sound = {"sound": pc.and_not(_has_sound(old), _has_sound(new))}
    named = dict(_lost_names(old, new, ["meta"] * overwrite + ["arrays", "cameras"]))
    lines, causes = [], set()
    for what, loses in (labels | sound | named | lost).items():
        if keys := old["key"].filter(loses).to_pylist():
            shown = text.some(map(repr, keys), 3)
            lines.append(f"{text.count(len(keys), 'video')} will lose {what}: {shown}.")
            causes.add(_OVERWRITE if overwrite else _LABEL_FILES if what in labels else _REPLACED)
    return " ".join([*lines, *sorted(causes)])


def _lacking(old: pa.ChunkedArray, new: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.and_(old.is_valid(), new.is_null())


def _has_sound(table: pa.Table) -> pa.ChunkedArray:
    return pc.greater(table["audio_samples"].fill_null(0), 0)


def _lost_names(old: pa.Table, new: pa.Table, columns: list[str]) -> Iterator[tuple[str, Bools]]:
    """What goes from these columns of JSON, and from which videos."""
    for column in columns:
        differs = pc.not_equal(old[column], new[column].fill_null("")).fill_null(False)
        changed, loses, names = np.flatnonzero(differs), np.zeros(len(old), bool), set[str]()
        for first in range(0, len(changed), cells.BATCH):
            rows = changed[first : first + cells.BATCH]
            before, after = (members.decode_all(table[column].take(rows)) for table in (old, new))
            for row, had, has in zip(rows.tolist(), before, after):
                names |= (lost := _names(had) - _names(has))
                loses[row] = bool(lost)
        yield f"{column} ({text.some(map(repr, sorted(names)), 3)})", loses


def _names(held: dict[str, Any] | list[dict[str, Any]]) -> set[str]:
    """Those of an object's members, or of a list of cameras."""
    return set(held) if isinstance(held, dict) else {camera["name"] for camera in held}
