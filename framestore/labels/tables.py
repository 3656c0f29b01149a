"""Tables with named columns: CSV and its kin, JSON, JSON Lines, Parquet, and those in memory."""

import csv
import io
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from framestore.common.names import is_video_name
from framestore.common.shapes import Ints
from framestore.common.text import printable, quoted, some
from framestore.errors import InputError
from framestore.labels import cells, files

_TITLE_ROWS = 30
Record = Mapping[str, Any]


@lru_cache(maxsize=1024)
def plain(column: str) -> str:
    """`file_name` for `File Name`."""
    return re.sub(r"[\s-]+", "_", column.strip("# \t\xa0\ufeff").lower())


class Table(ABC):
    """Its rows that are not empty, by column or one by one."""

    separator: str | None = None  # Of a CSV, whose cells are all text.

    def __init__(self, name: str, unit: str, numbers: Ints, columns: Iterable[str]) -> None:
        """Errors call a row by its `unit` and its number, as in "line 3"."""
        self.name, self._unit, self._numbers, self.columns = name, unit, numbers, list(columns)

    def __len__(self) -> int:
        return len(self._numbers)

    def place(self, row: int) -> str:
        return f"{self.name}, {self._unit} {self._numbers[row]}"

    def show(self, row: int) -> str:
        [record] = self.records(np.array([row]))
        shown = (f"{printable(name)}={value!r:.60}" for name, value in record.items())
        return f"{self.place(row)} ({some(shown, 20)})"

    @abstractmethod
    def column(self, name: str) -> pa.Array: ...

    @abstractmethod
    def records(self, rows: Ints) -> Iterator[Record]: ...

    def is_complete(self, name: str) -> bool:
        """Whether every row has this column, if only as a blank."""
        return True


class _Columns(Table):
    def __init__(self, name: str, unit: str, numbers: Ints, table: pa.Table) -> None:
        super().__init__(name, unit, numbers, table.column_names)
        if len(set(self.columns)) < len(self.columns):
            raise InputError(
                f"{name} has two columns of one name: {some(map(repr, self.columns))}. Rename one."
            )
        self._columns = dict(zip(self.columns, map(cells.from_arrow, table.columns)))

    def column(self, name: str) -> pa.Array:
        return self._columns[name]

    def records(self, rows: Ints) -> Iterator[Record]:
        for first in range(0, len(rows), cells.BATCH):
            at = rows[first : first + cells.BATCH]
            values = (column.take(at).to_pylist() for column in self._columns.values())
            yield from (dict(zip(self.columns, row)) for row in zip(*values))


class _Objects(Table):
    """The objects of JSON, which need not all have the same members."""

    def __init__(self, name: str, unit: str, numbered: Iterable[tuple[int, Any]]) -> None:
        numbers, self._records = array("q"), list[Record]()
        for number, record in numbered:
            if not isinstance(record, dict | Mapping):
                raise InputError(
                    f"{name}, {unit} {number} is not an object: {record!r:.80}. Give each video "
                    "an object with an id or a path."
                )
            if any(hasattr(v, "shape") or files.cell(v) is not None for v in record.values()):
                numbers.append(number)
                self._records.append(record)
        columns = dict.fromkeys(chain.from_iterable(self._records))
        for odd in (column for column in columns if not isinstance(column, str)):
            raise InputError(f"{name} has a column called {odd!r}. Give it a name that is text.")
        super().__init__(name, unit, np.asarray(numbers), columns)

    def column(self, name: str) -> pa.Array:
        return cells.from_python([record.get(name) for record in self._records])

    def records(self, rows: Ints) -> Iterator[Record]:
        return (self._records[row] for row in rows)

    def is_complete(self, name: str) -> bool:
        return all(name in record for record in self._records)


def read(path: Path, data: bytes, header_words: set[str]) -> Table | None:
    """None for text with no header, which is known by holding some of `header_words`."""
    if data.startswith(b"PAR1"):
        return _from_arrow(quoted(path), _parquet(path, data), 1)
    content = files.decode(path, data)
    if path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*{|{\s*")', content):
        return _json(quoted(path), content)
    header = _header(content, header_words)
    return None if header is None else _csv(quoted(path), content, *header)


def from_memory(table: Any) -> Table:
    """Dicts, or whatever `pyarrow.table` takes. Their rows count from 0, as Python's do."""
    if isinstance(table, list | tuple | Iterator):
        return _Objects("The table", "row", enumerate(table))
    try:
        made = pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot make a table of this {type(table).__name__} ({error}). Give a file, a list of "
            "dicts, or what pyarrow.table takes."
        ) from error
    of_pandas = [name for name in made.column_names if name.startswith("__index_level_")]
    return _from_arrow("The table", made.drop_columns(of_pandas), 0)


def _from_arrow(name: str, table: pa.Table, first_number: int) -> Table:
    filled = np.zeros(len(table), bool)
    try:
        for column in map(cells.from_arrow, table.columns):
            column.validate(full=True)
            filled |= ~np.asarray(pc.is_null(cells.trimmed(column), nan_is_null=True))
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} has text that is not UTF-8. Export it again.") from error
    if not filled.all():
        table = pa.table([cells.from_arrow(c).filter(filled) for c in table], table.column_names)
    return _Columns(name, "row", np.flatnonzero(filled) + first_number, table)


def _parquet(path: Path, data: bytes) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # Parquet packs a repeated value into nothing, so its cells count too.
        count = file.metadata.num_rows * file.metadata.num_columns
        files.check_size(path, max(sum(group.total_byte_size for group in groups), 8 * count))
        return file.read()
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{quoted(path)} is a damaged Parquet file. Export it again.") from error


def _json(name: str, content: str) -> Table:
    if content.lstrip().startswith("["):
        return _Objects(name, "item", enumerate(files.parse_json(content, name), 1))
    records = (
        (n, files.parse_json(line, f"{name}, line {n}, read as JSON Lines,"))
        for n, line in files.lines(content)
    )
    return _Objects(name, "line", records)


def _reader(content: str, separator: str, strict: bool) -> Any:
    # A StringIO would take four bytes for each character.
    text = io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8", newline="")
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


def _csv(name: str, content: str, separator: str, title_rows: int) -> Table:
    reader, lines = _reader(content, separator, True), array("q")

    def body(header: list[str], width: int) -> Iterator[list[str]]:
        for row in reader:
            if len(row) != width or row[0].strip() in ("", header[0]):
                row = [value.strip() for value in row]
                if not any(row) or row == header:  # Files that were joined repeat their header.
                    continue
                if any(row[width:]):
                    raise InputError(
                        f"{name}, line {reader.line_num}, has more cells than the header's "
                        f"{width}: {separator.join(row)[:200]!r}. Put quotes around a cell with "
                        f"{separator!r}."
                    )
                row = (row + [""] * width)[:width]
            lines.append(reader.line_num)
            yield row

    try:
        filled = filter(any, ([value.strip() for value in row] for row in reader))
        header = next(islice(filled, title_rows, None))
        named: dict[int, list[pa.Array]] = {at: [] for at, column in enumerate(header) if column}
        width = max(named) + 1
        # One flat list of cells: lists of rows would keep the garbage collector busy.
        flat = chain.from_iterable(body(header, width))
        while batch := list(islice(flat, cells.BATCH * width)):
            for at, chunks in named.items():
                chunks.append(pc.utf8_trim_whitespace(pa.array(batch[at::width], cells.TEXT)))
    except csv.Error as error:
        raise InputError(
            f"{name}, line {reader.line_num}, is not valid CSV ({error}). Check its quotes."
        ) from error
    whole = [pa.chunked_array(chunks, cells.TEXT) for chunks in named.values()]
    table = _Columns(name, "line", np.asarray(lines), pa.table(whole, [header[at] for at in named]))
    table.separator = separator
    return table
