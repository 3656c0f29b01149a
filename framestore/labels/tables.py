"""One kind of table for CSV and its kin, JSON, JSON Lines, Parquet, and tables in memory."""

import csv
import io
import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from framestore.common.names import is_video_name
from framestore.common.shapes import Bools, Ints
from framestore.common.text import printable, quoted, some
from framestore.errors import InputError
from framestore.labels import cells, files

SEPARATORS = ",;\t|"
ROW_FOR_EACH_VIDEO = (
    'Make a list with an object for each video, as in [{"video": name, **its} for name, its in '
    "data.items()]; or, if one member is such a list, give that alone."
)
_TITLE_ROWS = 30


@lru_cache(maxsize=1024)
def plain(column: str) -> str:
    """`file_name` for `File Name`."""
    return re.sub(r"[\s-]+", "_", column.strip("# \t\xa0\ufeff").lower())


@dataclass(frozen=True)
class Table:
    """Arrow columns, without the empty rows, and what errors need to point at a row."""

    name: str
    columns: dict[str, pa.Array]
    unit: str  # Errors call a row by this and its number, as in "line 3".
    numbers: Ints
    separator: str | None = None  # Of a CSV, whose cells are all text.
    folder: Path | None = None  # Of the file.
    has_header: bool = True  # False for a list, whose columns we named.
    absent: dict[str, Bools] = field(default_factory=dict)  # The JSON objects that lack a member.

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.numbers[row]}"

    def show(self, row: int) -> str:
        shown = (
            f"{printable(name)}={cells.value(column, row)!r:.60}"
            for name, column in self.columns.items()
            if self._has(row, name)
        )
        return f"{self.place(row)} ({some(shown, 20)})"

    def _has(self, row: int, name: str) -> bool:
        return name not in self.absent or not self.absent[name][row]

    def spelled(self, *names: str) -> list[str]:
        """The table's own spellings of those of `names` that it has, in their order."""
        return [own for name in names for own in self.columns if plain(own) == plain(name)]

    def typed(self, name: str, rows: Ints | None = None) -> tuple[pa.Array, list[str]]:
        """A column, as numbers if it is a CSV's and holds nothing else; and a warning if unsure."""
        column = self.columns[name] if rows is None else self.columns[name].take(rows)
        if self.separator is None:
            return column, []
        typed = cells.as_numbers(column, self.separator)
        if not (doubt := cells.doubtful_number(column, typed, self.separator)):
            return typed, []
        at, outcome = doubt
        return typed, [
            f"{self.place(at if rows is None else rows.item(at))}: {column[at].as_py()!r:.80} in "
            f"{name!r} {outcome}. If that is wrong, spell numbers as 1234.5, and try again."
        ]

    def first_of(self, names: Sequence[str]) -> pa.Array:
        """Each row's cell in the first of these columns that it has. JSON's objects may differ."""
        if names[0] not in self.absent or len(names) == 1:
            return self.columns[names[0]]
        ours, others = (cells.to_python(self.first_of(part)) for part in (names[:1], names[1:]))
        lacks = self.absent[names[0]]
        return cells.as_json([other if no else own for no, own, other in zip(lacks, ours, others)])

    def texts(self, column: pa.Array, rows: Ints | None = None) -> list[str | None]:
        """Names, labels or splits as text, with None for a blank."""
        column = column if rows is None else column.take(rows)
        if column.type == cells.TEXT:
            return cells.to_python(cells.trimmed(pc.utf8_rtrim(column, "\0")))
        values = cells.to_python(column)
        for at, value in enumerate(values):
            if isinstance(value, list | dict):
                raise InputError(
                    f"{self.show(at if rows is None else rows[at])} has {value!r:.80} for a name. "
                    "Give it one value, or rename the column."
                )
        return [files.cell(value) for value in values]

    def records(self) -> Iterator[dict[str, Any]]:
        values = (chain.from_iterable(cells.batches(column)) for column in self.columns.values())
        for at, row in enumerate(zip(*values)):
            yield {name: value for name, value in zip(self.columns, row) if self._has(at, name)}


def from_file(path: Path, data: bytes, header_words: Set[str], exact: bool = False) -> Table | None:
    """None for text with no header, which is known by holding some of `header_words`.

    With `exact`, each value of JSON keeps its own type, and not that of its column.
    """
    table: Table | None
    if data.startswith(b"PAR1"):
        table = _from_arrow(quoted(path), _read_parquet(path, data), 1)
    elif _is_json(path, content := files.decode(path, data)):
        table = _from_json(path, content, header_words, exact)
    else:
        table = from_csv(quoted(path), content, header_words)
    return None if table is None else replace(table, folder=path.absolute().parent)


def _is_json(path: Path, content: str) -> bool:
    begins_as_json = re.match(r'\s*(\[\s*{|{\s*")', content)
    return path.suffix.lower() in (".json", ".jsonl") or bool(begins_as_json)


def from_memory(table: Any) -> Table:
    """Dicts, a Hugging Face Dataset, or whatever `pyarrow.table` takes. Rows count from 0."""
    if isinstance(table, list | tuple | Iterator):
        return _from_objects("The table", "row", enumerate(table), cells.from_python)
    if isinstance(table, Mapping):
        if hasattr(table, "with_format"):
            raise InputError(f"The table is a DatasetDict. Give one split: {some(table)}.")
        if any(isinstance(column, str | Mapping) for column in table.values()):
            raise InputError(f"The table is a dict, and not of columns. {ROW_FOR_EACH_VIDEO}")
    elif hasattr(table, "with_format") and isinstance(table, Sized):
        # A Dataset's own Arrow table still has the rows that its filter left out.
        dataset: Any = table
        table = dataset.with_format("arrow")[:]
    try:
        made = pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot make a table of this {type(table).__name__} ({error}). Give a file, a list of "
            "dicts, a DataFrame, a Hugging Face Dataset, or what pyarrow.table takes."
        ) from error
    of_pandas = [name for name in made.column_names if name.startswith("__index_level_")]
    return _from_arrow("The table", made.drop_columns(of_pandas), 0)


def class_names(source: Any, column: str) -> list[str] | None:
    """What the numbers in a column stand for, if it is a Hugging Face Dataset's `ClassLabel`."""
    if not hasattr(source, "with_format"):
        return None
    return getattr(getattr(source, "features", {}).get(column), "names", None)


def _check_distinct(name: str, columns: Sequence[str]) -> None:
    if len(set(map(plain, columns))) < len(columns):
        raise InputError(
            f"{name} has two columns of one name: {some(map(repr, columns), 20)}. Rename one."
        )


def _from_arrow(name: str, table: pa.Table, first_number: int) -> Table:
    _check_distinct(name, table.column_names)
    filled = np.zeros(len(table), bool)
    try:
        columns = dict(zip(table.column_names, map(cells.from_arrow, table.columns)))
        for column in columns.values():
            column.validate(full=True)
            filled |= ~np.asarray(pc.is_null(cells.trimmed(column), nan_is_null=True))
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} has text that is not UTF-8. Export it again.") from error
    if not filled.all():
        columns = {own: column.filter(filled) for own, column in columns.items()}
    return Table(name, columns, "row", np.flatnonzero(filled) + first_number)


def _read_parquet(path: Path, data: bytes) -> pa.Table:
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


def _from_json(path: Path, content: str, header_words: Set[str], exact: bool) -> Table:
    name, to_column = quoted(path), cells.as_json if exact else cells.from_python
    if content.lstrip().startswith("["):
        return _from_objects(name, "item", enumerate(files.parse_json(content, name), 1), to_column)
    only = None
    with suppress(ValueError, RecursionError):
        only = json.loads(content)
    if isinstance(only, dict):
        if header_words.isdisjoint(map(plain, only)) and not _could_be_a_row(only):
            members = some(map(repr, only), 3)
            raise InputError(f"{name} is one JSON object, of {members}. {ROW_FOR_EACH_VIDEO}")
        return _from_objects(name, "line", [(1, only)], to_column)
    records = (
        (number, files.parse_json(line, f"{name}, line {number}, read as JSON Lines,"))
        for number, line in files.lines(content)
    )
    return _from_objects(name, "line", records, to_column)


def _could_be_a_row(record: dict[str, Any]) -> bool:
    return len(record) < 100 and not all(isinstance(v, list | dict) for v in record.values())


def _from_objects(
    name: str,
    unit: str,
    numbered: Iterable[tuple[int, Any]],
    to_column: Callable[[list[Any]], pa.Array],
) -> Table:
    numbers, records = array("q"), []
    for number, record in numbered:
        if not isinstance(record, dict | Mapping):
            raise InputError(
                f"{name}, {unit} {number} is not an object: {record!r:.80}. Give each video "
                "an object with an id or a path."
            )
        if any(hasattr(v, "shape") or files.cell(v) is not None for v in record.values()):
            numbers.append(number)
            records.append(record)
    members = dict.fromkeys(chain.from_iterable(records))
    # Objects that each have members of their own would need a table of their number squared.
    if len(members) * len(records) > 1_000_000 + 100 * sum(map(len, records)):
        raise InputError(
            f"{name} has {len(members):,} columns, nearly all empty: {some(map(repr, members))}. "
            "Give all objects the same members."
        )
    columns, absent = {}, {}
    for member in members:
        if not isinstance(member, str):
            raise InputError(f"{name} has a column called {member!r}. Give it a name that is text.")
        columns[member] = to_column([record.get(member) for record in records])
        lacks = np.array([member not in record for record in records])
        if lacks.any():
            absent[member] = lacks
    _check_distinct(name, [member for member in members if member not in absent])
    return Table(name, columns, unit, np.asarray(numbers), absent=absent)


def from_csv(name: str, content: str, header_words: Set[str]) -> Table | None:
    with _cells_of_any_length():
        if (header := _find_header(content, header_words)) is None:
            return None
        separator, title_rows = header
        quotes_are_text = separator == "\t" and not _is_quoted_tsv(content)
        reader = _reader(content, separator, quoting=not quotes_are_text)
        try:
            return _read_csv(name, reader, separator, title_rows)
        except csv.Error as error:
            raise InputError(
                f"{name}, line {reader.line_num}, is not valid CSV ({error}). Check its quotes."
            ) from error


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """The csv module's limit is the whole process's, so it is put back."""
    earlier = csv.field_size_limit(max(files.MAX_BYTES, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(earlier)


def _reader(content: str, separator: str, *, strict: bool = True, quoting: bool = True) -> Any:
    # A StringIO would take four bytes for each character.
    text = io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8", newline="")
    quote = '"' if quoting else None
    return csv.reader(
        text, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict
    )


def _is_quoted_tsv(content: str) -> bool:
    """Most TSVs are cells joined by tabs. There, a caption's quote would swallow the next rows."""
    if '"' not in content:
        return False
    try:
        values = chain.from_iterable(_reader(content, "\t"))
        return not any("\t" in value and ("\n" in value or "\r" in value) for value in values)
    except csv.Error:
        return False


def _find_header(content: str, words: Set[str]) -> tuple[str, int] | None:
    """The separator and the row with the most known column names, above any row of data."""
    best, found = (0, 0), None
    for separator in SEPARATORS:
        with suppress(csv.Error):
            rows = (
                row
                for row in _reader(content[: 1 << 18], separator, strict=False)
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


def _read_csv(name: str, reader: Any, separator: str, title_rows: int) -> Table:
    filled = filter(any, ([value.strip() for value in row] for row in reader))
    header = next(islice(filled, title_rows, None))
    named: dict[int, list[pa.Array]] = {at: [] for at, column in enumerate(header) if column}
    _check_distinct(name, [header[at] for at in named])
    width, lines = max(named) + 1, array("q")

    def body() -> Iterator[list[str]]:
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

    # One flat list of cells: lists of rows would keep the garbage collector busy.
    flat = chain.from_iterable(body())
    while batch := list(islice(flat, cells.BATCH * width)):
        for at, chunks in named.items():
            chunks.append(pc.utf8_trim_whitespace(pa.array(batch[at::width], cells.TEXT)))
    columns = {
        header[at]: pa.chunked_array(chunks, cells.TEXT).combine_chunks()
        for at, chunks in named.items()
    }
    return Table(name, columns, "line", np.asarray(lines), separator)
