"""From the rows of an annotation table to a selection of stored frames."""

import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framestore.common import text
from framestore.common.shapes import Bools, Floats, Ints
from framestore.errors import FrameStoreWarning, InputError, OptionError
from framestore.format import layout
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot
from framestore.labels import cells, files, match
from framestore.labels import classes as class_lists
from framestore.labels.classes import ClassList, Label
from framestore.labels.keys import KeyFinder, Prefixes
from framestore.labels.match import NO_VIDEO
from framestore.labels.tables import Table
from framestore.sampling import ticks
from framestore.store.selection import Annotations, Selection, by_shard

UNITS = ("seconds", "frames")
_UNQUOTED_LIST = re.compile(r"\[[^][,]*,[^][]*\]")
_FLAGS = {"0", "1", "False", "True"}


class AnnotationColumns(NamedTuple):
    """The columns that the user named, by the argument that named each."""

    video: str | None
    start: str | None
    stop: str | None
    label: str | None


class RowLabels(NamedTuple):
    classes: list[str]
    numbers: Ints  # NO_LABEL for none, and throughout if there are `lists`.
    lists: pa.Array | None
    renumbered: dict[str, int] | None  # As in Annotations.
    warnings: list[str]


def key_finder(snapshot: Snapshot, strict: bool = False) -> KeyFinder:
    prefixes = Prefixes(snapshot.manifest.labelling.get("prefixes", ()))
    return KeyFinder(snapshot.index.keys.to_pylist(), prefixes, snapshot.failures, strict)


def annotated(
    selection: Selection, source: Any, columns: AnnotationColumns, unit: str, classes: Any
) -> Selection:
    named = {option: name for option, name in columns._asdict().items() if name is not None}
    for option, name in named.items():
        if not isinstance(name, str):
            raise OptionError(f"{option} must be the name of a column; got {name!r:.80}.")
    if classes is not None and columns.label is None:
        raise OptionError("classes numbers the names in a column. Pass that column as label=.")
    snapshot, videos = selection.snapshot, selection.whole_videos()
    finder = key_finder(snapshot)
    table = match.read_table(source, finder, "video=", *columns)
    own = {option: _column(table, option, name) for option, name in named.items()}
    start, stop = _stretches(table, own.get("start"), own.get("stop"), unit)
    given = None
    if "label" in own:
        stored = selection.classes, snapshot.manifest.classes
        given = _labels(table, own["label"], _class_list(classes), stored)

    selected = {finder.keys[n] for n in videos.ids.tolist()}
    used = [name for option, name in own.items() if option != "video"]
    [matched] = match.match_rows([table], finder, columns.video, "video=", used)
    matched.keys = [sorted(copies, key=lambda key: key not in selected) for copies in matched.keys]
    ids = matched.positions(finder.keys)
    at = np.flatnonzero(np.isin(ids, videos.ids))
    first, frames, late = _frames(snapshot, ids[at], start[at], stop[at], unit)
    left_out = _left_out(table, np.flatnonzero(ids == NO_VIDEO), at[late])
    meta, doubts = dict(table.columns), []
    for name in table.columns:
        if name not in matched.columns:  # A video's name stays text, even if it spells a number.
            meta[name], doubt = table.typed(name)
            doubts += [] if name in own.values() else doubt
    for warning in (*(given.warnings if given else ()), *doubts, *left_out):
        warnings.warn(warning, FrameStoreWarning, stacklevel=3)  # At the call of `annotate`.
    at, first, frames = at[~late], first[~late], frames[~late]

    of = videos.take(np.searchsorted(videos.ids, ids[at]))
    earlier = of.annotations or Annotations({}, of.classes)
    added = Annotations(meta, [])
    if given:
        added = Annotations(meta, given.classes, given.lists, given.renumbered)
    added = added if len(at) == len(table) else added.take(at)
    labels = given.numbers[at] if given else of.labels
    annotations = replace(added if given else earlier, meta=earlier.meta | added.meta)
    return Selection(snapshot, of.ids, first, frames, labels, annotations)


def _left_out(table: Table, missing: Ints, late: Ints) -> list[str]:
    causes = {"with no video in the store": missing, "with a start past the video's end": late}
    counts = [
        f"{len(at):,} {cause}, such as {table.show(at.item(0))}"
        for cause, at in causes.items()
        if len(at)
    ]
    total = f"{len(missing) + len(late):,} of {text.count(len(table), 'row')}"
    return [f"Left out {total}: {'; '.join(counts)}."] if counts else []


def _column(table: Table, option: str, name: str) -> str:
    """The table's own spelling of it."""
    if not table.spelled(name):
        raise InputError(f"{table.show(0)}: no column is {name!r}. Pass one of these as {option}=.")
    return table.spelled(name)[0]


def _stretches(
    table: Table, starts: str | None, stops: str | None, unit: str
) -> tuple[Floats, Floats]:
    start, stop = _times(table, starts, unit, 0), _times(table, stops, unit, np.inf)
    # A start may be negative, as that of a window around an early moment is.
    backwards = stop < start.clip(0)
    if backwards.any():
        row = int(backwards.argmax())
        raise InputError(
            f"{table.show(row)}: the stop, {stop[row]:.10g}, is before the start, "
            f"{max(start[row], 0):.10g}. Mend the row or leave it out. A blank stop is the "
            "video's end."
        )
    return start, stop


def _times(table: Table, name: str | None, unit: str, blank: float) -> Floats:
    if name is None:
        return np.full(len(table), blank, np.float64)
    values, unread = cells.as_times(table.columns[name], unit, table.separator)
    if unread.any():
        wanted = 'seconds, such as 75.5 or 01:15.5; or, for frame numbers, pass unit="frames"'
        raise InputError(
            f"{table.show(int(unread.argmax()))}: cannot read {name!r} as a time. Give "
            f"{wanted if unit == 'seconds' else 'the whole number of a frame'}."
        )
    return np.where(np.isnan(values), blank, values)


def _class_list(classes: Any) -> ClassList | None:
    if classes is None:
        return None
    if isinstance(classes, str | os.PathLike):
        return class_lists.read(Path(classes).expanduser())
    if not classes or None in map(files.cell, classes):
        raise OptionError(f"classes must name every class; got {classes!r:.80}.")
    return class_lists.listed("classes=", [str(files.cell(name)) for name in classes])


def _labels(
    table: Table, name: str, known: ClassList | None, stored: Iterable[list[str]]
) -> RowLabels:
    """All rows name classes, so that a selection or a failed download does not renumber them."""
    items, rows, are_lists = _label_items(table.columns[name])
    first, of_item = cells.groups(items)
    values = cells.to_python(items.take(first))
    labels = [_label(table, row, name, value, known) for row, value in zip(rows[first], values)]
    classes, distinct = class_lists.number_labels(
        labels,
        lambda at: f"{table.place(rows[first[at]])} ({labels[at]!r:.200})",
        known=known,
        from_table=set(labels),
        option="classes=",
    )
    names = [] if known else [label for label in labels if isinstance(label, str)]
    renumbered = None
    if names and (found := _among(classes, stored)):
        own, (classes, renumbered), names = classes, found, []
        distinct = [None if n is None else renumbered[own[n]] for n in distinct]
    numbers = np.array([NO_LABEL if n is None else n for n in distinct], np.int64)[of_item]
    kept = numbers != NO_LABEL
    doubts = class_lists.doubts(names, int(kept.sum()), "classes=")
    if not are_lists:
        return RowLabels(classes, numbers, None, renumbered, doubts)
    if {str(label) for label in labels if label is not None} <= _FLAGS:
        _refuse_multi_hot(table, name, rows[kept])
    offsets = np.searchsorted(rows[kept], np.arange(len(table) + 1))
    lists = pa.LargeListArray.from_arrays(offsets, numbers[kept])
    return RowLabels(classes, np.full(len(table), NO_LABEL), lists, renumbered, doubts)


def _among(
    names: list[str], stored: Iterable[list[str]]
) -> tuple[list[str], dict[str, int]] | None:
    """The first list of classes that has all these names, and their numbers in it."""
    for classes in stored:
        lookup = ClassList("the store", classes, list(range(len(classes))))
        numbers = {name: n for name in names if (n := lookup.by_name(name)) is not None}
        if len(numbers) == len(names):
            return classes, numbers
    return None


def _label(table: Table, row: int, name: str, value: Any, known: ClassList | None) -> Label | None:
    if isinstance(value, list | dict):
        raise InputError(f"{table.show(row)}: {name!r} must hold names, numbers or flat lists.")
    if (label := files.cell(value)) is None:
        return None
    label = files.utf8(files.class_name(label), f"{table.place(row)}, has the label")
    if not known and _UNQUOTED_LIST.fullmatch(label):
        raise InputError(
            f"{table.show(row)}: {label!r:.80} could be one class or several. Put quotes "
            "around each name in a list, or name the one class in classes=."
        )
    number = files.integer(label)
    if isinstance(value, float) and number is None:
        raise InputError(
            f"{table.show(row)}: the label {label} is no class. Leave label= out, and ask "
            f"the Dataset for fields=[{name!r}]."
        )
    return label if known or number is None else number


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
    values = [cells.as_list(value) for value in cells.to_python(column.take(first))]
    if not any(isinstance(value, list) for value in values):
        return column, rows, False
    lists = [value if isinstance(value, list) else [value] for value in values]
    offsets = np.cumsum([0, *map(len, lists)])
    items = cells.from_python(list(chain.from_iterable(lists)))
    places, lengths = cells.flattened(
        pa.LargeListArray.from_arrays(offsets, np.arange(len(items))).take(of_row)
    )
    return items.take(places), rows.repeat(lengths), True


def _frames(
    snapshot: Snapshot, ids: Ints, start: Floats, stop: Floats, unit: str
) -> tuple[Ints, Ints, Bools]:
    """Each row's first stored frame and number of frames, and whether it starts past the end."""
    index = snapshot.index
    first, frames, late = np.zeros_like(ids), index.frames[ids], np.zeros(len(ids), bool)
    cut = np.flatnonzero((start > 0) | (stop < np.inf))
    for positions in by_shard(snapshot, ids[cut]):
        at = cut[positions]
        shard, _ = snapshot.locate(ids.item(at[0]))
        low = index.start[ids[at]]
        high = low + frames[at]
        if unit == "seconds":
            clock, slack = shard.times(), ticks.TOLERANCE
            ends = index.numbers("duration")[ids[at]] - 1e-6
        else:
            clock, slack = shard.whole(layout.SOURCE_FRAME), 0
            # Under --fps the source's length is not stored. The last frame lasts as others do.
            last = clock.take(high - 1, mode="clip")
            ends = last + np.ceil(last / (high - low - 1).clip(1)).clip(1)
        begin, end = (_search(clock, low, high, t[at] - slack) for t in (start, stop))
        shown = _search(clock, low, high, np.nextafter(start[at] + slack, np.inf)) - 1
        first[at] = np.where(begin < end, begin, shown.clip(low)) - low
        frames[at], late[at] = (end - begin).clip(1), (begin == high) & (start[at] >= ends)
    return first, frames, late


def _search(clock: NDArray[Any], low: Ints, high: Ints, values: Floats) -> Ints:
    """For each row, the first place from `low` where `clock` reaches its value, or else `high`.

    `np.searchsorted` would take a call for each video, since each one's clock starts again.
    """
    while (searching := low < high).any():
        middle = (low + high) // 2
        before = searching & (clock.take(middle, mode="clip") < values)
        low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
    return low
