"""Which columns of a table name the video, the label and the split."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from framestore.errors import InputError
from framestore.extensions import is_video_name
from framestore.labels import files, kinetics
from framestore.labels.files import Entry
from framestore.labels.tables import Record, Table, plain
from framestore.text import some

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


def video_columns(
    table: Table, chosen: str | None, finds_videos: Callable[[Naming], bool]
) -> list[Naming]:
    """The ways in which the table may name its videos. The first is the one to take."""
    names = {plain(name) for name in table.columns}
    ways: list[Naming] = [*zip(_VIDEO), _CLIP, *zip(_ALSO_VIDEO), (kinetics.ID,)]
    if chosen is not None:
        ways = [way for way in (_CLIP, (plain(chosen),)) if way[0] == plain(chosen)]
    if not (ways := [way for way in ways if names.issuperset(way)]):
        what = "no column names the video" if chosen is None else f"no column is {chosen!r}"
        raise InputError(
            f"{table.place}: {what}, among {some(map(repr, table.columns), 20)}. "
            "Pass one of them as --video-column."
        )
    return [next(filter(finds_videos, ways), ways[0]), *ways] if len(ways) > 1 else ways


def _label_columns(table: Table, chosen: str | None) -> Sequence[str]:
    names = {plain(name) for name in table.columns}
    if chosen is None:  # Something-Something's `label` is a caption.
        return ("template", *_LABEL) if names >= {"template", "id"} else _LABEL
    if plain(chosen) not in names and names & set(_LABEL):  # A test list may have no labels.
        raise InputError(
            f"{table.place}: no column is {chosen!r}, among {some(map(repr, table.columns), 20)}. "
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


def entries(table: Table, chosen: Chosen, is_known: Callable[[str], bool]) -> list[Entry]:
    """The table's rows. The columns that say nothing else are their meta."""
    if not table.rows:
        return []

    def finds_videos(way: Naming) -> bool:
        return any(is_known(_Row(*row).video(way)) for row in table.rows)

    ways = video_columns(table, chosen.video, finds_videos)
    labels, found = _label_columns(table, chosen.label), []
    for row in (_Row(*row) for row in table.rows):
        # The objects of a JSON file need not all have the same members.
        way = next((way for way in ways if way[0] in row.names), ways[0])
        column, video, is_clip = row.first(labels), row.video(way), way[0] == kinetics.ID
        label, split = row.cell(column), row.cell("split")
        if label and column == "template":
            label = re.sub(r"[][]", "", label)
        taken = {column, "split", None if is_clip else way[0]}
        meta = {name: row.record[name] for its, name in row.names.items() if its not in taken}
        if chosen.video is None and ways == [("id",)] and video.isdecimal():
            _refuse_row_number(row.place, video, meta)
        # A row that names no video is counted with those whose video is missing.
        found.append(
            Entry(row.place, video, label, split and split.lower(), meta, bool(video), is_clip)
        )
    return found


def _refuse_row_number(place: str, number: str, meta: Record) -> None:
    for name, value in meta.items():
        if isinstance(value, str) and is_video_name(value) and Path(value).stem != number:
            raise InputError(
                f"{place} has the id {number!r} and the {name} {value!r}, and either could be the "
                "video. Pass --video-column."
            )
