"""Arrow columns of any values, and the numbers and times that columns of text spell.

A million Python objects in their place would be copied by each DataLoader worker.
"""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common.shapes import Bools, Floats, Ints

JSON = pa.large_binary()  # The type of a column whose values have no one type: each is JSON.
TEXT = pa.large_string()
BATCH = 1 << 14  # Rows that are Python objects at one time.
_KINDS = (str, bytes), (bool, np.bool_), (Real,), (list, tuple, np.ndarray)

# 007 is an id, and so is a number of more digits than can be held.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_NUMBER = rf"({_WHOLE}(\.\d*)?|[-+]?\.\d+)(e[-+]?\d{{1,3}})?|[-+]?inf"
_MISSING = r"#?n/?a|nan|null|none"
_SECONDS = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf"
_CLOCK = r"(\d+:[0-5]?\d|\d+):[0-5]?\d(\.\d*)?"
_FRAME = r"-?\d+(\.00?)?"  # 1.000 may be a thousand.
_QUOTED = r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*\"?"""
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|[-+\d.e]+)\)?\s*,?")  # Of a list, as printed.


def from_python(values: Sequence[Any]) -> pa.Array:
    # Arrow would make True a number beside numbers, and give all objects the same members.
    kinds = {
        next((kind for kind in _KINDS if issubclass(type_, kind)), type_)
        for type_ in set(map(type, values)) - {type(None)}
    }
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        if len(kinds) < 2 and "struct" not in str((column := pa.array(values)).type):
            return from_arrow(column)
    return as_json(values)


def as_json(values: Sequence[Any]) -> pa.Array:
    """A column that keeps each value's own type: 1 does not become 1.0 beside 0.5."""
    return pa.array(list(map(json.JSONEncoder(default=_for_json).encode, values)), JSON)


def _for_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def from_arrow(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, with one type for all text."""
    if "_view" in str(column.type):
        column = column.cast(_without_views(column.type))
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    # Python's own dates cannot hold nanoseconds. Some writers do not mark their text as that.
    if any(word in str(column.type).partition("<")[0] for word in ("string", "binary", "stamp")):
        try:
            column = column.cast(TEXT)
        except pa.ArrowInvalid:
            column = column.cast(pa.binary())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _without_views(type_: pa.DataType) -> pa.DataType:
    """Polars exports text as `string_view`, from which Arrow cannot take rows."""
    if pa.types.is_dictionary(type_):
        return pa.dictionary(type_.index_type, _without_views(type_.value_type))
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(_without_views(field.type)) for field in type_])
    if pa.types.is_fixed_size_list(type_):
        return pa.list_(_without_views(type_.value_type), type_.list_size)
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return pa.large_list(_without_views(type_.value_type))
    return {pa.string_view(): TEXT, pa.binary_view(): pa.binary()}.get(type_, type_)


def value(column: pa.Array, row: int) -> Any:
    found = column[row].as_py()
    return json.loads(found) if column.type == JSON else found


def batches(column: pa.Array) -> Iterator[list[Any]]:
    for first in range(0, len(column), BATCH):
        values = column.slice(first, BATCH).to_pylist()
        yield json.loads(b"[%b]" % b",".join(values)) if column.type == JSON else values


def to_python(column: pa.Array) -> list[Any]:
    return [value for batch in batches(column) for value in batch]


def as_stored(column: pa.Array) -> list[Any]:
    """The values as JSON would give them back, and None for a blank: null, NaN or only space."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    values = to_python(column)
    if not (is_number(column) or column.type in (TEXT, JSON)):
        values = json.loads(json.dumps(values, default=_for_json))
    return [None if v != v or (isinstance(v, str) and not v.strip()) else v for v in values]


def trimmed(column: pa.Array) -> pa.Array:
    """Text without the space around it, and null where it is blank. Other types stay."""
    if column.type != TEXT:
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)


def is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def is_number(column: pa.Array) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    return any(kind(column.type) for kind in kinds)


def flattened(lists: pa.Array) -> tuple[pa.Array, Ints]:
    """All the items of a column of lists, and how many each row has."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    return from_arrow(lists.flatten()), lengths


def as_list(value: Any) -> Any:
    """A CSV spells a list as Python or JSON does, "[2, 10]"; or as NumPy does, "['a' 'b']"."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(_ITEM.sub(r"\1,", value))  # Python would join 'a' 'b'.
    return value


def _codes(column: pa.Array) -> Ints:
    """A number for each row, which rows with the same value share."""
    if pa.types.is_nested(column.type):
        column = pa.array(map(repr, to_python(column)), TEXT)
    found: Ints = column.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)
    return found + 1


def groups(*columns: pa.Array) -> tuple[Ints, Ints]:
    """Of rows that agree in all these columns: each group's first row, and each row's group.

    Groups are in the order of their first rows, so a, b, a, c gives [0, 1, 3] and [0, 1, 0, 2].
    """
    group = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        group = _codes(pa.array(group << 32 | _codes(column))) - 1
    return np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1)), group


def _matches(column: pa.Array, pattern: str) -> Bools:
    found = pc.match_substring_regex(column, f"^({pattern})$", ignore_case=True)
    return np.asarray(found.fill_null(False))


def _floats(column: pa.Array) -> Floats:
    return np.array(column.cast(pa.float64(), safe=False))


def _standard_numbers(
    column: pa.Array, separator: str | None, commas_may_list: bool = False
) -> pa.Array:
    """1234.5 for 1,234.5 and 1.234,5. A column that leaves open what 1,234 is stays as it is."""
    if not _matches(column, r"[-+\d:.]*\d[,' \xa0\x{202f}]\d.*").any():
        return column
    for group, point in ((r"[,' \xa0\x{202f}]", r"\."), (r"[.' \xa0\x{202f}]", ",")):
        thousands = rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+"
        if _matches(column, rf"{thousands}{point}\d+").any():
            bare = pc.replace_substring_regex(column, group, "")
            column = pc.if_else(_matches(column, rf"{thousands}({point}\d+)?"), bare, column)
            separator = ";" if point == "," else separator
    if commas_may_list or _matches(column, r".*\..*").any():
        return column
    commas, ambiguous = _matches(column, ".*,.*"), _matches(column, r"[-+]?[1-9]\d{0,2}(,\d{3})+")
    sure = separator == ";" or (commas & ~ambiguous).any()
    return pc.replace_substring(column, ",", ".") if sure else column


def as_numbers(column: pa.Array, separator: str) -> pa.Array:
    """A column of a CSV as numbers if all that it holds are, and otherwise as it is."""
    text = trimmed(column)
    # Beside commas, "3,7" is more likely a list.
    text = _standard_numbers(text, separator, commas_may_list=separator == ",")
    numbers, blank = _matches(text, _NUMBER), np.asarray(text.is_null())
    if not numbers.any() or not _matches(text.filter(~numbers & ~blank), _MISSING).all():
        return column
    text = pc.utf8_ltrim(pc.if_else(numbers, text, None), "+")
    return text.cast(pa.int64() if (_matches(text, _WHOLE) == numbers).all() else pa.float64())


def doubtful_number(column: pa.Array, typed: pa.Array, separator: str) -> tuple[int, str] | None:
    """A row, and what became of it, if `as_numbers` may have misjudged this column."""
    if typed.type != TEXT:
        if separator != ";":
            return None
        dotted, grouped = _matches(column, r".*\..*"), _matches(column, r"-?[1-9]\d{0,2}\.\d{3}")
        if not grouped.any() or (dotted & ~grouped).any():
            return None
        return int(grouped.argmax()), "is taken as a fraction, and not as thousands"
    if not (numbers := _matches(column, _NUMBER)).any():
        return None
    filled = ~_matches(column, f"|{_MISSING}")
    odd = filled & ~numbers & ~_matches(column, r"\d+")  # 007 is an id, and meant as text.
    if not odd.any() or 2 * (filled & ~_matches(column, r"\PL+")).sum() > filled.sum():
        return None
    return int(odd.argmax()), "is no plain number, so the whole column is text"


def as_times(column: pa.Array, unit: str, separator: str | None) -> tuple[Floats, Bools]:
    """Seconds or numbers of frames, with NaN for a blank; and which rows hold something else."""
    if unit == "seconds" and (pa.types.is_duration(column.type) or pa.types.is_time(column.type)):
        whole = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return _floats(whole) / per_second, np.zeros(len(column), bool)
    if is_number(column):
        values = _floats(column)
        return values, (np.floor(values) < values) & (unit == "frames")
    if column.type != TEXT:
        spelled = (None if v is None or v != v else ascii(v).strip("'") for v in to_python(column))
        column = pa.array(spelled, TEXT)
    text = _standard_numbers(trimmed(column), separator)
    read = _matches(text, f"{_SECONDS}|{_CLOCK}" if unit == "seconds" else _FRAME)
    parts, counts = flattened(pc.split_pattern(pc.if_else(read, text, None), ":"))
    rows = np.repeat(np.arange(len(text)), counts)
    from_last = np.cumsum(counts)[rows] - 1 - np.arange(len(rows))
    seconds = np.bincount(rows, _floats(parts) * 60**from_last, len(text))
    return np.where(read, seconds, np.nan), ~read & np.asarray(text.is_valid())
