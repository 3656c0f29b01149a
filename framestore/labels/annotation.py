"""An annotation table, whose rows each have a video, a stretch of it, and labels."""

import ast
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from framestore.common.shapes import Floats, Ints
from framestore.common.text import quoted
from framestore.errors import InputError, OptionError
from framestore.labels import cells, columns, files, listing, numbering, numerals, tables
from framestore.labels import classes as class_lists
from framestore.labels.classes import ClassList
from framestore.labels.files import Entry, VideoLabels
from framestore.labels.match import Matcher
from framestore.labels.tables import Table, plain

UNITS = ("seconds", "frames")
NONE = -1  # For a video or a label.
_QUOTED = r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*\"?"""
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|[-+\d.e]+)\)?\s*,?")  # Of a list, as printed.
_UNQUOTED_LIST = re.compile(r"\[[^][,]*,[^][]*\]")
_FLAGS = {"0", "1", "False", "True"}


class Asked(NamedTuple):
    """The columns that the user named, and the unit of `start` and `stop`."""

    video: str | None
    start: str | None
    stop: str | None
    unit: str
    label: str | None


class Labels(NamedTuple):
    classes: list[str]
    numbers: Ints  # NONE for none, and throughout if there are `lists`.
    lists: pa.Array | None


@dataclass(frozen=True)
class Rows:
    table: Table
    video: Ints  # Its position among the keys, or NONE.
    start: Floats  # 0 for a blank.
    stop: Floats  # Infinite for a blank.
    labels: Labels | None
    meta: dict[str, pa.Array]


def read(
    source: Any,
    asked: Asked,
    classes: Any,
    matcher: Matcher,
    choose: Callable[[Sequence[str]], str],
) -> Rows:
    """`choose` takes one of the copies of a Kinetics clip."""
    named = {k: v for k, v in asked._asdict().items() if v is not None and k != "unit"}
    for option, name in named.items():
        if not isinstance(name, str):
            raise OptionError(f"{option} must be the name of a column; got {name!r:.80}.")
    if classes is not None and asked.label is None:
        raise OptionError("classes numbers the names in a column. Pass that column as label=.")
    table = _table(source, {*columns.Chosen().header_words, *map(plain, named.values())})
    found = {option: _column(table, option, name) for option, name in named.items()}
    start, stop = _stretches(table, found.get("start"), found.get("stop"), asked.unit)
    labels = _labels(table, found["label"], _class_list(classes)) if "label" in found else None

    videos = columns.videos(table, asked.video, matcher.is_known)
    matched, _ = listing.match([videos.entries], matcher, lambda copies: [choose(copies)])
    position = {key: at for at, key in enumerate(matcher.keys)}
    video = np.array([position[its[0]] if its else NONE for its in matched])[videos.of_row]
    meta = {
        name: table.column(name) if name in videos.columns else numerals.typed(table, name)
        for name in table.columns
    }
    return Rows(table, video, start, stop, labels, meta)


def _table(source: Any, header_words: set[str]) -> Table:
    if not isinstance(source, str | os.PathLike):
        table = tables.from_memory(source)
    else:
        path = Path(source).expanduser()
        data = files.read_bytes(path)
        if (found := tables.read(path, data, header_words)) is None:
            first = next((line for _, line in files.lines(files.decode(path, data))), "")
            raise InputError(
                f"{quoted(path)} has no header that names the video's column: it begins "
                f"{first[:200]!r}. Pass that column as video=, or add a header."
            )
        table = found
    if not len(table):
        raise InputError(f"{table.name} has no rows. Give a table that lists videos.")
    return table


def _column(table: Table, option: str, name: str) -> str:
    """The table's own spelling of it."""
    for column in table.columns:
        if plain(column) == plain(name):
            return column
    raise InputError(f"{table.show(0)}: no column is {name!r}. Pass one of these as {option}=.")


def _stretches(
    table: Table, starts: str | None, stops: str | None, unit: str
) -> tuple[Floats, Floats]:
    start, stop = (
        np.full(len(table), np.nan) if name is None else numerals.times(table, name, unit)
        for name in (starts, stops)
    )
    start, stop = np.where(np.isnan(start), 0, start), np.where(np.isnan(stop), np.inf, stop)
    # A start may be negative, as that of a window around an early moment is.
    for row in np.flatnonzero(stop < start.clip(0))[:1].tolist():
        raise InputError(
            f"{table.show(row)}: the stop, {stop[row]:.10g}, is before the start, "
            f"{max(start[row], 0):.10g}. Mend the row or leave it out. A blank stop is the "
            "video's end."
        )
    return start, stop


def _class_list(classes: Any) -> ClassList | None:
    if classes is None:
        return None
    if isinstance(classes, str | os.PathLike):
        return class_lists.read(Path(classes).expanduser())
    if not classes or None in map(files.cell, classes):
        raise OptionError(f"classes must name every class; got {classes!r:.80}.")
    return class_lists.listed("classes=", [str(files.cell(name)) for name in classes])


def _labels(table: Table, name: str, known: ClassList | None) -> Labels:
    """All rows name classes, so that a selection or a failed download does not renumber them."""
    items, rows, are_lists = _label_items(table.column(name))
    first, of_item = cells.groups(items)
    said = {}
    for at, (row, value) in enumerate(zip(rows[first], cells.to_python(items.take(first)))):
        if isinstance(value, list | dict):
            raise InputError(f"{table.show(row)}: {name!r} must hold names, numbers or flat lists.")
        if label := files.cell(value):
            label = files.utf8(files.class_name(label), f"{table.place(row)}, has the label")
            if not known and _UNQUOTED_LIST.fullmatch(label):
                raise InputError(
                    f"{table.show(row)}: {label!r:.80} could be one class or several. Put quotes "
                    "around each name in a list, or name the one class in classes=."
                )
            if isinstance(value, float) and files.integer(label) is None:
                raise InputError(
                    f"{table.show(row)}: the label {label} is no class. Leave label= out, and ask "
                    f"the Dataset for fields=[{name!r}]."
                )
            number = None if known else files.integer(label)
            said[str(at)] = VideoLabels(
                label if number is None else number, None, row=Entry(table.place(row), label)
            )
    if known:
        classes = known.names
        number_of = {at: known.find(str(s.label), str(s.row)) for at, s in said.items()}
    elif any(isinstance(s.label, int) for s in said.values()):
        classes, number_of = numbering.as_they_are(said, 0, "classes=")
    else:
        classes, number_of = numbering.by_name(said, [], [], "classes=")
    distinct = [number_of.get(str(at), NONE) for at in range(len(first))]
    numbers = np.array(distinct, np.int64)[of_item]
    if not are_lists:
        return Labels(classes, numbers, None)
    kept = numbers != NONE
    if {str(s.label) for s in said.values()} <= _FLAGS:
        _refuse_multi_hot(table, name, rows[kept])
    offsets = np.searchsorted(rows[kept], np.arange(len(table) + 1))
    lists = pa.LargeListArray.from_arrays(offsets, numbers[kept])
    return Labels(classes, np.full(len(table), NONE), lists)


def _refuse_multi_hot(table: Table, name: str, rows: Ints) -> None:
    """Lists of 0 and 1, all of one length that two classes cannot fill, would be misread."""
    _, lengths = np.unique(rows, return_counts=True)
    if len(lengths) and lengths.max() == lengths.min() > 2:
        raise InputError(
            f"{table.show(rows.item(0))}: {name!r} has a 0 or a 1 for each class. List the classes "
            f"that apply; or leave label= out, and ask the Dataset for fields=[{name!r}]."
        )


def _label_items(column: pa.Array) -> tuple[pa.Array, Ints, bool]:
    """Every label of a column, the row of each, and whether the rows hold lists."""
    rows = np.arange(len(column))
    if cells.is_list(column):
        items, lengths = cells.flattened(column)
        return items, rows.repeat(lengths), True
    first, of_row = cells.groups(column)
    values = [_as_list(value) for value in cells.to_python(column.take(first))]
    if not any(isinstance(value, list) for value in values):
        return column, rows, False
    lists = [value if isinstance(value, list) else [value] for value in values]
    offsets = np.cumsum([0, *map(len, lists)])
    items = cells.from_python(list(chain.from_iterable(lists)))
    places, lengths = cells.flattened(
        pa.LargeListArray.from_arrays(offsets, np.arange(len(items))).take(of_row)
    )
    return items.take(places), rows.repeat(lengths), True


def _as_list(value: Any) -> Any:
    """A CSV spells a list as Python or JSON does, "[2, 10]"; or as NumPy does, "['a' 'b']"."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(_ITEM.sub(r"\1,", value))  # Python would join 'a' 'b'.
    return value
