"""What `remove` and `update` read: a list of stored videos, and a table of values for them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from framestore.common.shapes import Ints
from framestore.common.text import count
from framestore.errors import InputError
from framestore.labels import cells, files, listing, match, members, tables
from framestore.labels import classes as class_lists
from framestore.labels.assign import Labelling
from framestore.labels.classes import Label
from framestore.labels.keys import KeyFinder
from framestore.labels.match import NO_VIDEO
from framestore.labels.tables import Table

_VIDEO_OPTION = "--video-column (video= in Python)"
_CLASS_OPTION = "a build's --classes"


class Corrections(NamedTuple):
    """Each column has a row for each id, and null or UNSET where it changes nothing."""

    ids: Ints
    values: dict[str, pa.Array]  # "label", as numbers, and "split", if the table has them.
    meta: dict[str, list[Any]]
    classes: list[str]  # The store's, and then the new ones.
    numbered: bool  # As in Labelling.
    warnings: list[str]


def listed_videos(path: Path, finder: KeyFinder) -> Ints:
    """The ids of the videos that a file lists. A row with no video is refused."""
    data = files.read_bytes(path)
    table = tables.from_file(path, data, match.header_words(), exact=True)
    if table is None:
        content = files.decode(path, data)
        lines = [line for _, line in files.lines(content)]
        if (ids := finder.positions(lines)) is not None:
            return ids
        table = listing.read_list(path, content, finder)
    if not len(table):
        return np.zeros(0, np.int64)
    option = "`video` in the header"
    _, ids = match.match_stored(table, finder, None, option, match.LABEL_COLUMNS)
    if len(missing := np.flatnonzero(ids == NO_VIDEO)):
        raise InputError(
            f"The store has no video for {count(len(missing), 'row')}, such as "
            f"{table.show(missing.item(0))}, so nothing was changed. Mend or delete those rows."
        )
    return ids


def read(
    source: Any,
    finder: KeyFinder,
    video: str | None,
    classes: list[str],
    state: Labelling,
    stored_meta: pa.ChunkedArray,
) -> Corrections:
    """`classes`, `state` and `stored_meta` are the store's."""
    table = match.read_table(source, finder, _VIDEO_OPTION, video)
    matched, ids = match.match_stored(table, finder, video, _VIDEO_OPTION, ("label", "split"))
    rows, warnings = np.flatnonzero(ids != NO_VIDEO), []
    _refuse_repeats(table, rows, ids[rows])
    if len(rows) < len(table):
        warnings.append(
            f"Left out {len(table) - len(rows):,} of {count(len(table), 'row')} with no video in "
            f"the store, such as {table.show(int(ids.argmin()))}."
        )
    others = [name for name in table.columns if name not in matched.columns]
    if not others:
        raise InputError(f"{table.name} only names videos. Add a column of values to set.")

    values, meta, numbered = {}, {}, state.numbered
    for name in others:
        if tables.plain(name) == "label":
            # A Dataset numbers its classes in an order of its own.
            legend = None if state.numbered else tables.class_names(source, name)
            names, places, of_row = _distinct(table, name, rows, legend)
            labels = _labels([n and files.class_name(n) for n in names], places, classes, state)
            known, numbered = classes, numbered or any(isinstance(n, int) for n in labels)
            classes, numbers = class_lists.number_labels(
                labels, places.__getitem__, kept=known, from_table=set(labels), option=_CLASS_OPTION
            )
            if not numbered:
                warnings += class_lists.doubts(classes[len(known) :], len(rows), _CLASS_OPTION)
            values["label"] = pa.array(numbers, pa.int64()).take(of_row)
        elif tables.plain(name) == "split":
            names, _, of_row = _distinct(table, name, rows, tables.class_names(source, name))
            values["split"] = pa.array([n and n.lower() for n in names], pa.string()).take(of_row)
        else:
            column, doubts = table.typed(name, rows)
            if table.separator and cells.is_number(column):
                is_set, wanted = np.asarray(column.is_valid()), {members.NUMBER}
                types = members.types_elsewhere(stored_meta, name, ids[rows][is_set], wanted)
                if types == {members.TEXT}:  # As they are spelled.
                    column, doubts = table.columns[name].take(rows), []
            meta[name] = [members.UNSET if v is None else v for v in cells.as_stored(column)]
            warnings += doubts
    return Corrections(ids[rows], values, meta, classes, numbered, warnings)


def _refuse_repeats(table: Table, rows: Ints, ids: Ints) -> None:
    repeated = np.flatnonzero(np.bincount(ids)[ids] > 1)
    if len(repeated):
        first, second = rows[ids == ids[repeated[0]]][:2].tolist()
        raise InputError(
            f"{table.show(first)} and {table.show(second)} are for one video. Keep one of the "
            "rows; for several a video, use store.annotate."
        )


def _distinct(
    table: Table, name: str, rows: Ints, legend: list[str] | None
) -> tuple[list[str | None], list[str], Ints]:
    """A column's distinct texts, where each first stands, and which of them each row has."""
    first, of_row = cells.groups(table.columns[name].take(rows))
    texts = table.texts(table.columns[name], rows[first])
    if legend:  # Its -1 is no label.
        by_number = {str(number): files.cell(meaning) for number, meaning in enumerate(legend)}
        texts = [by_number.get(t or "") for t in texts]
    places = [table.place(row) for row in rows[first].tolist()]
    checked = [t and files.utf8(t, f"{place}, has the {name}") for t, place in zip(texts, places)]
    return checked, places, of_row


def _labels(
    names: Sequence[str | None], places: Sequence[str], classes: list[str], state: Labelling
) -> list[Label | None]:
    """Integers if the store's classes are bare numbers, or are to be; and otherwise names."""
    integers = {name: files.integer(name) for name in names if name}
    numbered = state.numbered or not (classes or None in integers.values())
    digits_are_names = not classes or any(files.integer(name) is not None for name in classes)
    counts_from_0 = (own := state.class_numbers or []) == list(range(len(own)))

    def label(name: str, place: str) -> Label:
        number = integers[name]
        if numbered and number is None:
            raise InputError(
                f"{place}, has the label {name!r}, and the store's are numbers. Give one."
            )
        if number is None:
            if name not in classes and re.fullmatch(r"[-+]?\d*[.,]\d+", name):
                raise InputError(
                    f"{place}: the label {name} is no class. Rename the column, and it joins meta."
                )
            return name
        if numbered:
            return number
        if digits_are_names:
            return name if name in classes else str(number)
        if not counts_from_0:
            raise InputError(
                f"{place}: the label {number} could count from 0, or as the store's --classes "
                "file did. Give the class's name."
            )
        if not 0 <= number < len(classes):
            raise InputError(f"{place}: the store has no class {number}. Give a new one's name.")
        return classes[number]

    return [label(name, place) if name else None for name, place in zip(names, places)]
