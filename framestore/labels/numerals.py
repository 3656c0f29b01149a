"""Numbers and times, from columns that spell them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common.shapes import Bools, Floats
from framestore.errors import InputError
from framestore.labels import cells
from framestore.labels.tables import Table

# 007 is an id, and so is a number of more digits than can be held.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_NUMBER = rf"({_WHOLE}(\.\d*)?|[-+]?\.\d+)(e[-+]?\d{{1,3}})?|[-+]?inf"
_MISSING = r"#?n/?a|nan|null|none"
_SECONDS = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf"
_CLOCK = r"(\d+:[0-5]?\d|\d+):[0-5]?\d(\.\d*)?"
_FRAME = r"-?\d+(\.00?)?"  # 1.000 may be a thousand.


def _is(column: pa.Array, pattern: str) -> Bools:
    found = pc.match_substring_regex(column, f"^({pattern})$", ignore_case=True)
    return np.asarray(found.fill_null(False))


def _floats(column: pa.Array) -> Floats:
    return np.array(column.cast(pa.float64(), safe=False))


def _plain(column: pa.Array, separator: str | None, commas_may_list: bool = False) -> pa.Array:
    """1234.5 for 1,234.5 and 1.234,5. A column that leaves open what 1,234 is stays as it is."""
    if not _is(column, r"[-+\d:.]*\d[,' \xa0\x{202f}]\d.*").any():
        return column
    for group, point in ((r"[,' \xa0\x{202f}]", r"\."), (r"[.' \xa0\x{202f}]", ",")):
        thousands = rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+"
        if _is(column, rf"{thousands}{point}\d+").any():
            bare = pc.replace_substring_regex(column, group, "")
            column = pc.if_else(_is(column, rf"{thousands}({point}\d+)?"), bare, column)
            separator = ";" if point == "," else separator
    if commas_may_list or _is(column, r".*\..*").any():
        return column
    commas, open_ = _is(column, ".*,.*"), _is(column, r"[-+]?[1-9]\d{0,2}(,\d{3})+")
    sure = separator == ";" or (commas & ~open_).any()
    return pc.replace_substring(column, ",", ".") if sure else column


def typed(table: Table, name: str) -> pa.Array:
    """A column of a CSV as numbers, if all that it holds are. Other tables have their own types."""
    column = table.column(name)
    if table.separator is None:
        return column
    text = cells.trimmed(column)
    # Beside commas, "3,7" is more likely a list.
    text = _plain(text, table.separator, commas_may_list=table.separator == ",")
    numbers, blank = _is(text, _NUMBER), np.asarray(text.is_null())
    if not numbers.any() or not _is(text.filter(~numbers & ~blank), _MISSING).all():
        return column
    text = pc.utf8_ltrim(pc.if_else(numbers, text, None), "+")
    return text.cast(pa.int64() if (_is(text, _WHOLE) == numbers).all() else pa.float64())


def times(table: Table, name: str, unit: str) -> Floats:
    """Seconds, or numbers of frames. A blank is NaN."""
    column = table.column(name)
    if unit == "seconds" and (pa.types.is_duration(column.type) or pa.types.is_time(column.type)):
        whole = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return _floats(whole) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    if cells.is_number(column):
        values = _floats(column)
        unread = (np.floor(values) < values) & (unit == "frames")
    else:
        if column.type != cells.TEXT:
            spelled = (
                None if v is None or v != v else ascii(v).strip("'")
                for v in cells.to_python(column)
            )
            column = pa.array(spelled, cells.TEXT)
        values, unread = _spelled_times(_plain(cells.trimmed(column), table.separator), unit)
    if unread.any():
        wanted = 'seconds, such as 75.5 or 01:15.5; or, for frame numbers, pass unit="frames"'
        raise InputError(
            f"{table.show(int(unread.argmax()))}: cannot read {name!r} as a time. Give "
            f"{wanted if unit == 'seconds' else 'the whole number of a frame'}."
        )
    return values


def _spelled_times(text: pa.Array, unit: str) -> tuple[Floats, Bools]:
    """The times, and which rows hold something else."""
    read = _is(text, f"{_SECONDS}|{_CLOCK}" if unit == "seconds" else _FRAME)
    parts, counts = cells.flattened(pc.split_pattern(pc.if_else(read, text, None), ":"))
    rows = np.repeat(np.arange(len(text)), counts)
    from_last = np.cumsum(counts)[rows] - 1 - np.arange(len(rows))
    values = np.bincount(rows, _floats(parts) * 60**from_last, len(text))
    return np.where(read, values, np.nan), ~read & np.asarray(text.is_valid())
