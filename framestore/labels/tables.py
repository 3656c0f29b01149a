"""Label tables, which have named columns: CSV and its kin, JSON, JSON Lines and Parquet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from framestore.errors import InputError
from framestore.extensions import is_video_name
from framestore.labels import files
from framestore.labels.files import Entry
from framestore.text import quoted, some

VIDEO = ("file_name", "path", "video", "key", "id")
_ALSO_VIDEO = ("filename", "file", "file_path", "filepath", "video_path", "video_name", "video_id")
_KINETICS = ("youtube_id", "time_start", "time_end")
_LABEL = ("label", "class")
_KNOWN = {*VIDEO, *_ALSO_VIDEO, *_KINETICS, *_LABEL, "split", "template"}
_NAMING = (*VIDEO[:-1], *_ALSO_VIDEO, "id")  # A bare `id` is often only a row number.
_TITLE_ROWS = 30


@lru_cache(maxsize=1024)
def _column(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip("# \t\xa0\ufeff").lower())


def _entry(place: str, record: Any) -> Entry | None:
    if not isinstance(record, dict):
        raise InputError(
            f"{place} is not an object. Give each video an object with an id or a path."
        )
    names = {_column(name): name for name in record}
    if len(names) < len(record):
        raise InputError(
            f"{place} has two columns of one name: {some(map(repr, record))}. Rename one."
        )
    rest = dict(record)

    def take(*columns: str) -> str | None:
        name = next((names[column] for column in columns if column in names), None)
        value = None if name is None else rest.pop(name)
        if isinstance(value, list | dict):
            raise InputError(f"{place}: {name!r} is {value!r}. Give it one value, or rename it.")
        return files.cell(value)

    if all(files.cell(value) is None for value in record.values()):
        return None
    if names.keys() >= set(_KINETICS) and not names.keys() & set(VIDEO[:-1]):
        video = _kinetics_name(place, *(files.cell(record[names[column]]) for column in _KINETICS))
    elif names.keys() & set(_NAMING):
        video = take(*_NAMING)
        if names.keys() & set(_NAMING) == {"id"} and video and video.isdecimal():
            _refuse_row_number(place, video, rest)
    else:
        raise InputError(
            f"{place}: no column names the video, among {some(map(repr, record))}. "
            f"Call that column one of {', '.join(VIDEO)}."
        )
    if "template" in names and "id" in names:  # Something-Something, whose `label` is a caption.
        label = re.sub(r"[][]", "", take("template") or "") or None
    else:
        label = take(*_LABEL)
    split = take("split")
    # A row that names no video is counted with those whose video is missing.
    return Entry(place, video or "", label, split and split.lower(), rest, certain=bool(video))


def _refuse_row_number(place: str, number: str, rest: dict[str, Any]) -> None:
    for name, value in rest.items():
        if isinstance(value, str) and is_video_name(value) and Path(value).stem != number:
            raise InputError(
                f"{place} has the id {number!r} and the {name} {value!r}, and either could be the "
                "video. Call the column that names it path."
            )


def _kinetics_name(place: str, youtube_id: str | None, *times: str | None) -> str | None:
    if not youtube_id:
        return None
    start, end = (files.integer(time or "") for time in times)
    if start is None or end is None:
        raise InputError(f"{place}: time_start and time_end are {times}. Give whole seconds.")
    return f"{youtube_id}_{start:06}_{end:06}.mp4"


def _entries(records: Iterator[tuple[str, Any]]) -> list[Entry]:
    return [entry for place, record in records if (entry := _entry(place, record))]


def read_parquet(path: Path, data: bytes) -> list[Entry]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # Parquet packs a repeated value into nothing, so its cells count too.
        cells = file.metadata.num_rows * file.metadata.num_columns
        files.check_size(path, max(sum(group.total_byte_size for group in groups), 8 * cells))
        table = file.read()
        # Python's own dates cannot hold nanoseconds, and meta is JSON in any case.
        columns = [c.cast("string") if pa.types.is_timestamp(c.type) else c for c in table.columns]
        records = pa.table(columns, table.column_names).to_pylist()
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{quoted(path)} is a damaged Parquet file. Export it again.") from error
    return _entries((f"{quoted(path)}, row {n}", record) for n, record in enumerate(records, 1))


def read_json(path: Path, content: str) -> list[Entry]:
    name = quoted(path)
    if content.lstrip().startswith("["):
        records = enumerate(files.parse_json(content, name), 1)
        return _entries((f"{name}, item {n}", record) for n, record in records)
    places = ((f"{name}, line {n}", line) for n, line in files.lines(content))
    return _entries(
        (place, files.parse_json(line, f"{place}, read as JSON Lines,")) for place, line in places
    )


def _reader(content: str, separator: str, strict: bool) -> Any:
    text = io.StringIO(content, newline="")
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _header(content: str) -> tuple[str, int] | None:
    """The separator and the row with the most known column names, above any row of data."""
    best, found = (0, 0), None
    for separator in ",;\t|":
        with suppress(csv.Error):
            rows = (
                row
                for row in _reader(content[: 1 << 18], separator, False)
                if any(map(str.strip, row))
            )
            for number, row in enumerate(islice(rows, _TITLE_ROWS)):
                if any(is_video_name(value.strip()) for value in row):
                    break
                known = {_column(value) for value in row} & _KNOWN
                # One known word beside a number is a row of a list, such as `17,key`.
                if len(known) == 1 and any(value.strip().isdecimal() for value in row):
                    continue
                if known and (len(known), -number) > best:
                    best, found = (len(known), -number), (separator, number)
    return found


def read_csv(path: Path, content: str) -> list[Entry] | None:
    """None if the text has no header."""
    header = _header(content)
    return None if header is None else _entries(_csv_records(path, content, *header))


def _csv_records(
    path: Path, content: str, separator: str, title_rows: int
) -> Iterator[tuple[str, Any]]:
    reader, name = _reader(content, separator, True), quoted(path)
    rows = ([value.strip() for value in row] for row in reader)
    filled = islice((row for row in rows if any(row)), title_rows, None)
    try:
        columns: Sequence[str] = next(filled)
        named = [column for column in columns if column]
        if len(set(named)) < len(named):
            raise InputError(
                f"{name} has two columns of one name: {some(map(repr, named))}. Rename one."
            )
        width = max(at for at, column in enumerate(columns) if column) + 1
        for row in filled:
            place = f"{name}, line {reader.line_num}"
            if any(row[width:]):
                raise InputError(
                    f"{place}, has more cells than the header's {width}: "
                    f"{separator.join(row)[:200]!r}. Put quotes around a cell with {separator!r}."
                )
            if row != columns:  # Files that were joined repeat their header.
                yield place, {c: v for c, v in zip(columns, row + [""] * width) if c}
    except csv.Error as error:
        raise InputError(
            f"{name}, line {reader.line_num}, is not valid CSV ({error}). Check its quotes."
        ) from error
