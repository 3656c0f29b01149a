"""Files with named columns, read into tables: CSV and its kin, JSON, JSON Lines and Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from framestore.errors import InputError
from framestore.extensions import is_video_name
from framestore.labels import files
from framestore.text import quoted, some

_TITLE_ROWS = 30
Record = dict[str, Any]
Records = Iterable[tuple[str, Any]]  # Each with its place, for errors.


class Table(NamedTuple):
    place: str
    columns: list[str]
    rows: list[tuple[str, Record]]


@lru_cache(maxsize=1024)
def plain(column: str) -> str:
    """`file_name` for `File Name`."""
    return re.sub(r"[\s-]+", "_", column.strip("# \t\xa0\ufeff").lower())


def read(path: Path, data: bytes, header_words: set[str]) -> Table | None:
    """None for text with no header, which is known by holding some of `header_words`."""
    if data.startswith(b"PAR1"):
        return _table(path, _parquet_records(path, data))
    content = files.decode(path, data)
    if path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*{|{\s*")', content):
        return _table(path, _json_records(path, content))
    header = _header(content, header_words)
    return None if header is None else _table(path, _csv_records(path, content, *header))


def _table(path: Path, records: Records) -> Table:
    rows = []
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"{place} is not an object. Give each video an object with an id or a path."
            )
        if any(files.cell(value) is not None for value in record.values()):
            rows.append((place, record))
    return Table(quoted(path), list({name: None for _, row in rows for name in row}), rows)


def _parquet_records(path: Path, data: bytes) -> Records:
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
    except UnicodeDecodeError as error:
        raise InputError(f"{quoted(path)} has text that is not UTF-8. Export it again.") from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{quoted(path)} is a damaged Parquet file. Export it again.") from error
    return ((f"{quoted(path)}, row {n}", record) for n, record in enumerate(records, 1))


def _json_records(path: Path, content: str) -> Records:
    name = quoted(path)
    if content.lstrip().startswith("["):
        records = enumerate(files.parse_json(content, name), 1)
        return ((f"{name}, item {n}", record) for n, record in records)
    places = ((f"{name}, line {n}", line) for n, line in files.lines(content))
    return (
        (place, files.parse_json(line, f"{place}, read as JSON Lines,")) for place, line in places
    )


def _reader(content: str, separator: str, strict: bool) -> Any:
    text = io.StringIO(content, newline="")
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _header(content: str, words: set[str]) -> tuple[str, int] | None:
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
                known = {plain(value) for value in row} & words
                # One known word beside a number is a row of a list, such as `17,key`.
                if len(known) == 1 and any(value.strip().isdecimal() for value in row):
                    continue
                if known and (len(known), -number) > best:
                    best, found = (len(known), -number), (separator, number)
    return found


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
