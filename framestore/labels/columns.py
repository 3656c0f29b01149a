"""Which columns of a table name the video, the label and the split."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from framestore.common.names import is_video_name
from framestore.common.shapes import Ints
from framestore.common.text import some
from framestore.errors import InputError
from framestore.labels import cells, files, kinetics
from framestore.labels.files import Entry
from framestore.labels.tables import Record, Table, plain

_VIDEO = ("file_name", "path", "video", "key")
_ALSO_VIDEO = (
    *("filename", "file", "file_path", "filepath", "video_path", "video_name", "video_id"),
    *("videopath", "videoname", "videoid"),
    "id",  # Last, since it is often only a row number.
)
_LABEL = ("label", "class")
_CLIP = (kinetics.ID, *kinetics.TIMES)
_KNOWN = {*_VIDEO, *_ALSO_VIDEO, *_CLIP, *_LABEL, "split", "template"}
Naming = tuple[str, ...]  # The columns that name a video together: one, or Kinetics' three.


class Chosen(NamedTuple):
    """The columns that the user named, in place of the guess."""

    video: str | None = None
    label: str | None = None

    @property
    def header_words(self) -> set[str]:
        return _KNOWN | {plain(name) for name in self if name}


def _ways(
    table: Table, chosen: str | None, is_known: Callable[[str], bool], option: str
) -> list[Naming]:
    """The ways in which the table may name its videos. The first is the one to take."""
    names = {plain(name) for name in table.columns}
    ways: list[Naming] = [*zip(_VIDEO), _CLIP, *zip(_ALSO_VIDEO), (kinetics.ID,)]
    if chosen is not None:
        ways = [way for way in (_CLIP, (plain(chosen),)) if way[0] == plain(chosen)]
    if not (ways := [way for way in ways if names.issuperset(way)]):
        what = "no column names the video" if chosen is None else f"no column is {chosen!r}"
        raise InputError(f"{table.show(0)}: {what}. Pass one of these as {option}.")

    def finds_videos(way: Naming) -> bool:
        first_rows, _ = cells.groups(*map(table.column, _spelled(table, way)))
        return any(is_known(row.video(way)) for row in _rows(table, first_rows))

    return [next(filter(finds_videos, ways), ways[0]), *ways] if len(ways) > 1 else ways


def _spelled(table: Table, plain_names: Sequence[str]) -> list[str]:
    return [name for name in table.columns if plain(name) in plain_names]


def _label_columns(table: Table, chosen: str | None) -> Sequence[str]:
    names = {plain(name) for name in table.columns}
    if chosen is None:  # Something-Something's `label` is a caption.
        return ("template", *_LABEL) if names >= {"template", "id"} else _LABEL
    if plain(chosen) not in names and names & set(_LABEL):  # A test list may have no labels.
        raise InputError(
            f"{table.name}: no column is {chosen!r}, among {some(map(repr, table.columns), 20)}. "
            "Pass one of them as --label-column."
        )
    return (plain(chosen),)


class _Row:
    """A record, by its columns' plain names."""

    def __init__(self, place: str, record: Record) -> None:
        self.place, self.record = place, record
        self.names = {plain(name): name for name in record}
        if len(self.names) < len(record):
            raise InputError(
                f"{place} has two columns of one name: {some(map(repr, record))}. Rename one."
            )

    def first(self, columns: Iterable[str]) -> str | None:
        return next((column for column in columns if column in self.names), None)

    def cell(self, column: str | None) -> str | None:
        if column is None or (name := self.names.get(column)) is None:
            return None
        if isinstance(value := self.record[name], list | dict):
            raise InputError(
                f"{self.place}: {name!r} is {value!r}. Give it one value, or rename it."
            )
        return files.cell(value)

    def video(self, way: Naming) -> str:
        name, *times = map(self.cell, way)
        return kinetics.file_name(self.place, name, times) if name and times else name or ""


def _rows(table: Table, rows: Ints) -> Iterator[_Row]:
    return map(_Row, map(table.place, rows), table.records(rows))


def _named(row: _Row, ways: list[Naming], chosen: str | None, option: str) -> tuple[Entry, Naming]:
    """An entry with the row's video, and the columns that gave it."""
    # The objects of a JSON file need not all have the same members.
    way = next((way for way in ways if way[0] in row.names), ways[0])
    video = row.video(way)
    if chosen is None and ways == [("id",)] and video.isdecimal():
        for name, value in row.record.items():
            if isinstance(value, str) and is_video_name(value) and Path(value).stem != video:
                raise InputError(
                    f"{row.place} has the id {video!r} and the {name} {value!r}, and either could "
                    f"be the video. Pass {option}."
                )
    # A row that names no video is counted with those whose video is missing.
    return Entry(row.place, video, certain=bool(video), is_clip=way[0] == kinetics.ID), way


def entries(table: Table, chosen: Chosen, is_known: Callable[[str], bool]) -> list[Entry]:
    """The rows of a label file. The columns that say nothing else are their meta."""
    if not len(table):
        return []
    ways = _ways(table, chosen.video, is_known, "--video-column")
    labels, found = _label_columns(table, chosen.label), []
    for row in _rows(table, np.arange(len(table))):
        (entry, way), column = _named(row, ways, chosen.video, "--video-column"), row.first(labels)
        entry.label, split = row.cell(column), row.cell("split")
        if entry.label and column == "template":
            entry.label = re.sub(r"[][]", "", entry.label)
        entry.split, taken = split and split.lower(), {column, "split", entry.is_clip or way[0]}
        entry.meta = {name: row.record[name] for its, name in row.names.items() if its not in taken}
        found.append(entry)
    return found


class Videos(NamedTuple):
    """The videos that a table names, each in many rows."""

    entries: list[Entry]  # Each with the place of its first row.
    of_row: Ints
    columns: list[str]  # Those that hold names.


def videos(table: Table, chosen: str | None, is_known: Callable[[str], bool]) -> Videos:
    ways = _ways(table, chosen, is_known, "video=")
    ways_used = ways[:1] if all(map(table.is_complete, _spelled(table, ways[0]))) else ways
    naming = _spelled(table, [name for way in ways_used for name in way])
    first_rows, of_row = cells.groups(*map(table.column, naming))
    found = [_named(row, ways, chosen, "video=")[0] for row in _rows(table, first_rows)]
    return Videos(found, of_row, _spelled(table, [way[0] for way in ways_used]))
