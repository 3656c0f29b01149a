"""Matching the rows of tables to videos, and finding the column that names them."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common.names import is_video_name
from framestore.common.shapes import Ints
from framestore.common.text import quoted, some
from framestore.errors import InputError
from framestore.labels import cells, files
from framestore.labels.keys import KeyFinder, Match, clean, kinetics_clip, stem, tails
from framestore.labels.tables import ROW_FOR_EACH_VIDEO, Table, from_file, from_memory, plain

NO_VIDEO = -1
LABEL_COLUMNS = ("label", "class")
YOUTUBE_ID = "youtube_id"
_KINETICS_TIMES = ("time_start", "time_end")
_USUAL_COLUMNS = ("file_name", "path", "video", "key")
_OTHER_COLUMNS = (
    *("filename", "file", "file_path", "filepath", "video_path", "video_name", "video_id"),
    *("videopath", "videoname", "videoid"),
    "id",  # Last, since it is often only a row number.
)
_SAMPLE_ROWS = 1000
_PRINTED_LIST = re.compile(r"""^\s*\[\s*['"\]]""")  # With no quotes, [123] may be a name.
# What a spreadsheet makes of an id that looks like a formula or a long number.
_MANGLED = re.compile(r"#NAME\?.*|[0-9][.,][0-9]+E\+[0-9]+(_.*)?")


@dataclass
class Matched:
    """The videos of one table. Many rows may give one name, which is looked up once."""

    columns: list[str]  # A row's name is in the first of these that it has.
    names: list[str]  # Distinct, and "" for a blank.
    first_rows: Ints  # Of each name.
    of_row: Ints  # Each row's place in `names`.
    keys: list[Sequence[str]] = field(default_factory=list)  # Of each name: none, one, or copies.

    @property
    def is_kinetics(self) -> bool:
        return plain(self.columns[0]) == YOUTUBE_ID

    def positions(self, keys: Sequence[str]) -> Ints:
        """The place of each row's video among `keys`, or NO_VIDEO."""
        position = {key: at for at, key in enumerate(keys)}
        return np.array([position[its[0]] if its else NO_VIDEO for its in self.keys])[self.of_row]


def header_words(*chosen: str | None) -> set[str]:
    """The names by which a header is known, with those that the user gave."""
    usual = *_USUAL_COLUMNS, *_OTHER_COLUMNS, YOUTUBE_ID, *_KINETICS_TIMES, *LABEL_COLUMNS
    return {*usual, "split", "template", *(plain(name) for name in chosen if name)}


def read_table(
    source: Any, finder: KeyFinder, option: str, video: str | None, *others: str | None
) -> Table:
    """A file with a header, or a table in memory. `video` and `others` are the columns that the
    user named, and `option` is how they would name the first."""
    if not isinstance(source, str | os.PathLike):
        table = from_memory(source)
    else:
        path = Path(source).expanduser()
        data = files.read_bytes(path)
        if (found := from_file(path, data, header_words(video, *others))) is None:
            first = next((line for _, line in files.lines(files.decode(path, data))), "")
            words = re.split(r"[,;\t|\s]+", first[:1000])
            if any(finder.is_known(word) or is_video_name(word) for word in words):
                fix = "Add a first line that names the columns, such as video,start,stop."
            else:
                fix = f"Pass that column as {option}, or add a header."
            raise InputError(
                f"{quoted(path)} has no header that names the video's column: it begins "
                f"{first[:200]!r}. {fix}"
            )
        table = found
    if not len(table):
        raise InputError(f"{table.name} has no rows. Give a table that lists videos.")
    return table


def match_rows(
    tables: Sequence[Table],
    finder: KeyFinder,
    column: str | None,
    option: str,
    used: Collection[str] = (),
) -> list[Matched]:
    """Find the videos of each table's rows. A row with no video is no error.

    `column` is the one that the user gave as `option`, if any. `used` are the columns that have
    another purpose.
    """
    matches = [_read_names(table, finder, column, option, used) for table in tables]
    found = [_look_up(m.names, table.folder, finder) for table, m in zip(tables, matches)]
    sure = {f.keys[0] for of in found for f in of.values() if len(f.keys) == 1 and not f.is_loose}
    for table, matched, by_name in zip(tables, matches, found):
        for name, row in zip(matched.names, matched.first_rows.tolist()):
            keys, _, _, is_loose = by_name.get(name, Match(()))
            if is_loose and len(keys) == 1 and keys[0] in sure:  # Another row has it by its path.
                keys = ()
            elif len(keys) > 1:
                _check_are_copies(keys, matched.is_kinetics, table.show(row))
            matched.keys.append([key for key in keys if key not in finder.failed])
        if not any(matched.keys):
            raise InputError(
                f"No row matches a video: the first is {table.show(0)}. "
                f"{_advice(table, finder, option, [*used, *matched.columns])}"
            )
    listed = {key for matched in matches for keys in matched.keys for key in keys}
    _refuse_mangled(tables, matches, set(finder.keys) - listed)
    return matches


def match_stored(
    table: Table, finder: KeyFinder, column: str | None, option: str, used: Collection[str]
) -> tuple[Matched, Ints]:
    """As `match_rows`, with each row's id or NO_VIDEO. A table of whole keys needs no search."""
    matched = _read_names(table, finder, column, option, used)
    if (ids := finder.positions(matched.names)) is not None:
        return matched, ids[matched.of_row]
    [matched] = match_rows([table], finder, column, option, used)
    return matched, matched.positions(finder.keys)


def _read_names(
    table: Table, finder: KeyFinder, chosen: str | None, option: str, used: Collection[str]
) -> Matched:
    """From the chosen column, or else from the first usual one that finds videos."""
    if not table.has_header:
        return _names_in(table, ["video"])
    # Beside its times, a YouTube id names one file. Alone, it is the last resort.
    has_times = all(map(table.spelled, _KINETICS_TIMES))
    order = [*_USUAL_COLUMNS, *[YOUTUBE_ID] * has_times, *_OTHER_COLUMNS, YOUTUBE_ID]
    columns = list(
        dict.fromkeys(table.spelled(*order) if chosen is None else table.spelled(chosen))
    )
    if not columns:
        what = "no column names the video" if chosen is None else f"no column is {chosen!r}"
        raise InputError(f"{table.show(0)}: {what}. {_advice(table, finder, option, used)}")

    def finds_videos(column: str) -> bool:
        return any(map(finder.is_known, _names_in(table, [column]).names))

    best = next(filter(finds_videos, columns), columns[0]) if len(columns) > 1 else columns[0]
    fallbacks = [column for column in columns if column != best and best in table.absent]
    matched = _names_in(table, [best, *fallbacks])
    if chosen is None and plain(best) in ("id", "key"):
        _refuse_row_numbers(table, best, columns, finder, option, used)
    return matched


def _names_in(table: Table, columns: list[str]) -> Matched:
    column = _paths(table, table.first_of(columns))
    times = [table.spelled(name) for name in _KINETICS_TIMES]
    is_clip = plain(columns[0]) == YOUTUBE_ID and all(times)
    parts = [column, *map(table.first_of, times)] if is_clip else [column]
    first_rows, of_row = cells.groups(*parts)
    texts, *time_texts = (table.texts(part, first_rows) for part in parts)
    names = [name or "" for name in texts]
    for at, its_times in enumerate(map(list, zip(*time_texts))):
        if names[at]:
            start, end = (files.integer(time or "") for time in its_times)
            if start is None or end is None:
                raise InputError(
                    f"{table.place(first_rows[at])}: time_start and time_end are {its_times}. "
                    "Give whole seconds."
                )
            names[at] += f"_{start:06}_{end:06}"
    return Matched(columns, names, first_rows, of_row)


def _paths(table: Table, column: pa.Array) -> pa.Array:
    """A cell may be a list of one video, or Hugging Face's Video feature, which has a `path`."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0:
        return pc.struct_field(column, "path")
    if column.type == cells.TEXT:
        if not pc.any(pc.match_substring_regex(column, _PRINTED_LIST.pattern)).as_py():
            return column
    elif not (cells.is_list(column) or column.type == cells.JSON):
        return column
    paths = list(map(_path, cells.to_python(column)))
    for row, path in enumerate(paths):
        if isinstance(path, list):
            raise InputError(
                f"{table.show(row)} names {len(path)} videos. Give each a row of its own."
            )
    return cells.from_python(paths)


def _path(cell: Any) -> Any:
    if isinstance(cell, str) and _PRINTED_LIST.match(cell):
        cell = cells.as_list(cell.strip())
    if isinstance(cell, list) and len(cell) < 2:
        cell = cell[0] if cell else None
    return cell.get("path", cell) if isinstance(cell, dict) else cell


def _other_columns(table: Table, used: Collection[str]) -> list[str]:
    taken = table.spelled(*used)
    return [column for column in table.columns if column not in taken]


def _sample(table: Table, column: str) -> list[str]:
    values = map(_path, cells.to_python(table.columns[column][:_SAMPLE_ROWS]))
    return ["" if isinstance(value, list | dict) else files.cell(value) or "" for value in values]


def _advice(table: Table, finder: KeyFinder, option: str, used: Collection[str]) -> str:
    """What to do about a table whose videos were not found."""
    if table.has_header:
        others = _other_columns(table, used)
        naming = [column for column in others if any(map(finder.is_known, _sample(table, column)))]
        if naming:
            return f"Pass the video's column as {option}: perhaps {some(map(repr, naming))}."
        if any(map(finder.is_known, table.columns)):
            return f"Its columns are named after videos. {ROW_FOR_EACH_VIDEO}"
    return (
        f"Videos have keys like {some(map(repr, finder.keys), 1)}. Check that the rows are for "
        f"these videos{f', and that {option} is the right column' if table.has_header else ''}."
    )


def _refuse_row_numbers(
    table: Table,
    column: str,
    usual: list[str],
    finder: KeyFinder,
    option: str,
    used: Collection[str],
) -> None:
    """Refuse if the `column` that was guessed may only number the rows.

    `usual` are the table's columns whose names suggest a video, the likeliest first.
    """
    ids = _sample(table, column)
    if not all(re.fullmatch(r"[0-9]{0,18}", id_) for id_ in ids):
        return
    numbers = [int(id_) for id_ in ids if id_]
    counts_up = len(numbers) > 1 and all(one < after for one, after in pairwise(numbers))
    for other in _other_columns(table, [column, *used]):
        values = _sample(table, other)
        rows = [row for row, value in enumerate(values) if value and Path(value).stem != ids[row]]
        has_paths = plain(column) == "id" and any(is_video_name(values[row]) for row in rows)
        is_likelier = other in usual[: usual.index(column)]
        finds_videos = 2 * sum(map(finder.is_known, values)) > len(values)
        is_named_so = re.search("vid|clip|movie", plain(other))
        if rows and (
            (has_paths and usual == [column])
            or (finds_videos and (counts_up or is_named_so))
            or (counts_up and is_likelier)
        ):
            raise InputError(
                f"{table.place(rows[0])} has the {column} {ids[rows[0]]!r}, which may only number "
                f"the rows, and the {other} {values[rows[0]]!r}: either could be the video. "
                f"Pass the right column as {option}."
            )


def _look_up(names: Sequence[str], folder: Path | None, finder: KeyFinder) -> dict[str, Match]:
    """A name is first tried in the table's own `folder`, as in Hugging Face's video folders."""
    anywhere = finder.find(names)
    for tail in tails(clean(str(folder or ""))):
        # With data/data/ on disk, keys that begin with `data/` are not beside data/table.csv.
        if not all(map(finder.is_folder, tail.split("/"))) or Path(folder or "", tail).is_dir():
            continue
        found = finder.find([f"{tail}/{name}" for name in names if name])
        beside = {path[len(tail) + 1 :]: f for path, f in found.items() if not f.dropped}
        # Where names repeat from folder to folder, one that is missing here means no other video.
        if any(len(anywhere.get(name, f).keys) > len(f.keys) for name, f in beside.items()):
            anywhere = {name: f for name, f in anywhere.items() if f.shares_a_folder}
        if beside:
            return anywhere | beside
    return anywhere


def _check_are_copies(keys: Sequence[str], has_youtube_id: bool, row: str) -> None:
    clips = {kinetics_clip(key, has_youtube_id) for key in keys}
    if len(clips) > 1 or None in clips:
        raise InputError(
            f"{row} is ambiguous: it could mean {some(map(repr, keys))}. "
            "Give the path below SOURCE."
        )


def _refuse_mangled(
    tables: Sequence[Table], matches: Sequence[Matched], unlisted: Collection[str]
) -> None:
    """A row with no video is normal, unless a video with no row is plainly the one it meant."""

    def loose(path: str) -> str:
        folder, _, name = stem(path).casefold().rpartition("/")
        return f"{folder}/{name.lstrip('0')}"

    missing = [
        (table, row, name)
        for table, matched in zip(tables, matches)
        for name, row, keys in zip(matched.names, matched.first_rows, matched.keys)
        if name and not keys
    ]
    if not missing or not unlisted:
        return
    near = {loose(tail): key for key in sorted(unlisted) for tail in tails(clean(key))}
    for table, row, name in missing:
        if _MANGLED.fullmatch(name):
            raise InputError(
                f"{table.show(row)} has an id that a spreadsheet turned into a formula or a "
                "number. Use the original file, or import that column as text."
            )
        key = near.get(loose(clean(name)))
        # One that is spelled right belongs to another folder.
        if key and stem(clean(name)) not in tails(stem(clean(key))):
            raise InputError(
                f"{table.show(row)} differs from {key!r} only in letter case or in leading zeros, "
                "which spreadsheets drop. Spell it as the file is named."
            )
