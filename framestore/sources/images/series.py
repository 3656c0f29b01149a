"""From the names of a folder's images to their order and their frame numbers.

A name is words and numbers. Each number is a field of the series, and orders it. Only a field that
counts frames also gives frame numbers, and so shows gaps. A date or a time never does.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from framestore.common import text
from framestore.errors import BadVideoError

_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+(?!\.?[0-9]))?)")  # With the digits after its last dot.
_YEAR, _MONTH, _DAY = "(?:19|20)[0-9]{2}", "(?:0[1-9]|1[0-2])", "(?:0[1-9]|[12][0-9]|3[01])"
_HOUR, _MINUTE = "(?:[01][0-9]|2[0-3])", "[0-5][0-9]"
_YEAR_LAST = f"(?:{_DAY}[-_.]{_MONTH}|{_MONTH}[-_.]{_DAY})[-_.]{_YEAR}"
_DATE = f"(?:{_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY}|{_YEAR_LAST})"
_TIME_AFTER_DATE = f"[^0-9]{{0,4}}{_HOUR}[-_.:h]?{_MINUTE}(?:[-_.:m]?{_MINUTE}[0-9]*)?"
_TIME = f"{_HOUR}[-.:h]{_MINUTE}[-.:m]{_MINUTE}"
_UNIX_TIME = "[1-9][0-9]{9,}"  # In seconds, or any smaller unit.
_CLOCK = re.compile(f"(?<![0-9])(?:{_UNIX_TIME}|{_DATE}(?:{_TIME_AFTER_DATE})?|{_TIME})(?![0-9])")
_TIME_UNIT = re.compile(r"([mun]?s|secs?|seconds?)(?![a-z])")


class Series(NamedTuple):
    names: list[str]  # In order.
    numbers: Sequence[int]  # From 0, with any gaps.
    warning: str | None
    first: int | None = None  # The counter in the first name, if there is one.


class _Field(NamedTuple):
    """One number of each name."""

    values: list[int]
    is_time: bool


def series(names: Sequence[str]) -> Series:
    ordered = sorted(names, key=_natural_order)
    by_words: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in ordered:
        by_words[tuple(_parts(name)[::2])].append(name)
    numbered = [group for words, group in by_words.items() if len(words) > 1]
    long = [group for group in numbered if len(group) > 1]
    first_numbers = {tuple(map(Decimal, _parts(group[0])[1::2])) for group in numbered}
    one_frame_each = len(numbered) > 1 and len(first_numbers) == 1  # img_1.jpg and flow_1.jpg
    if len(long) > 1 or one_frame_each:
        raise _several_series(*(group[0] for group in (long or numbered)[:2]))
    if not long:
        return Series(ordered, range(len(ordered)), None)

    taken, counter = _ordered_and_numbered(long[0])
    numbers = [number - counter[0] for number in counter] or range(len(taken))
    warnings = []
    if gaps := [at for at, (a, b) in enumerate(pairwise(numbers)) if b - a > 1]:
        warnings.append(
            f"a gap in the numbers: {text.count(numbers[-1] + 1 - len(numbers), 'image')} "
            f"missing, the first after {taken[gaps[0]]!r}"
        )
    if strays := sorted(set(names).difference(taken)):
        warnings.append(f"left out {text.some(map(repr, strays), 3)}, not named as {taken[0]!r} is")
    return Series(taken, numbers, "; ".join(warnings) or None, counter[0] if counter else None)


def _stem(name: str) -> str:
    return (name.rpartition(".")[0] or name).lower()


def _parts(name: str) -> list[str]:
    """Words and numbers in turn: img_1.5s.jpg is ["img_", "1.5", "s"]."""
    return _NUMBER.split(_stem(name))


def _natural_order(name: str) -> tuple[tuple[str | int, ...], str]:
    """A key by which img_12.jpg comes before img_100.jpg."""
    parts = re.split("([0-9]+)", _stem(name))
    return tuple(int(part) if at % 2 else part for at, part in enumerate(parts)), name


def _ordered_and_numbered(names: list[str]) -> tuple[list[str], Sequence[int]]:
    """Names that differ only in their numbers, in order, and their counter, if they have one."""
    _check_dates_sort(names)
    fields = _fields(names)
    # shot010.jpg is no frame of shot010.0001.jpg and shot010.0002.jpg.
    rows = sorted(
        (row, name) for row, name in zip(zip(*(f.values for f in fields)), names) if -1 not in row
    )
    if not rows:
        raise _several_series(*names[:2])
    names = [name for _, name in rows]
    columns = zip(*(row for row, _ in rows))
    counters = [
        column
        for column, field in zip(columns, fields)
        if not field.is_time and column[-1] < 10**9 and all(a < b for a, b in pairwise(column))
    ]
    if counters:
        return names, min(counters, key=lambda column: column[-1] - column[0])

    first_time = next((at for at, field in enumerate(fields) if field.is_time), len(fields))
    for (one, one_name), (other, other_name) in pairwise(rows):
        # A number starts again where one series ends, unless a clock before it has moved on.
        restarts = any(a > b for a, b in zip(one, other))
        if one == other or (restarts and one[:first_time] != other[:first_time]):
            raise _several_series(one_name, other_name)
    return names, ()


def _fields(names: list[str]) -> list[_Field]:
    """A number with a dot is one field if it is a decimal, and otherwise two.

    The second of the two is -1 in a name that lacks it.
    """
    parts = list(zip(*map(_parts, names)))
    in_clock = _clock_numbers(names)
    fields = []
    for at, (numbers, (following, *_)) in enumerate(zip(parts[1::2], parts[2::2])):
        before, _, after = zip(*(number.partition(".") for number in numbers))
        wholes = list(map(int, before))
        has_unit = _TIME_UNIT.match(following) is not None
        is_time = has_unit or (at in in_clock and not _is_short_counter(before))
        if not any(after):
            fields.append(_Field(wholes, is_time))
            continue
        decimals = [int(digits or -1) for digits in after]
        if has_unit or _is_fraction(wholes, after, is_time):
            width = max(map(len, after))
            values = [int(whole + digits.ljust(width, "0")) for whole, digits in zip(before, after)]
            fields.append(_Field(values, True))
        else:
            fields += _Field(wholes, is_time), _Field(decimals, False)
    return fields


def _clock_numbers(names: list[str]) -> set[int]:
    """The places, among a name's numbers, of those that are part of a date or time in all names."""
    places = set(range(len(_parts(names[0])) // 2))
    for stem in map(_stem, names):
        clocks = [clock.span() for clock in _CLOCK.finditer(stem)]
        starts = [number.start() for number in _NUMBER.finditer(stem)]
        places = {at for at in places if any(a <= starts[at] < b for a, b in clocks)}
        if not places:
            break
    return places


def _is_short_counter(numbers: Sequence[str]) -> bool:
    """After a date, 0001, 0002 and so on up to 0059 could also be times of day."""
    return len(numbers[0]) > 2 and int(numbers[1]) - int(numbers[0]) == 1 and int(numbers[-1]) < 60


def _is_fraction(wholes: list[int], after: Sequence[str], in_clock: bool) -> bool:
    """Whether the digits after a dot are a fraction, as in 412.317, and not as in take1.10."""
    if min(wholes) >= 10**9:  # A Unix time.
        return True
    decimals = [int(digits or 0) for digits in after]
    steps = [b - a for (one, a), (other, b) in pairwise(zip(wholes, decimals)) if one == other]
    counts_up = 1 in steps and 2 * steps.count(1) >= len(steps)
    if len(set(wholes)) == 1:
        return in_clock and not counts_up
    # cam1.0001, cam1.0002, cam2.0001 are two series, but 1.998, 1.999, 2.000 are times.
    width = min(map(len, after))
    return width < 3 or not counts_up or max(decimals) == 10**width - 1


def _check_dates_sort(names: list[str]) -> None:
    """31-03-2024 sorts after 01-04-2024, and 03-04-2024 may be in March or in April."""
    year_last = re.compile(f"(?<![0-9]){_YEAR_LAST}(?![0-9])")
    found = [year_last.search(name) for name in names]
    dates = [re.split("[-_.]", date[0]) for date in found if date]
    varying = sum(len(set(field)) > 1 for field in zip(*dates))
    if len(dates) == len(names) and varying > 1:
        raise BadVideoError(
            f"the dates in names such as {names[0]!r} end in the year, so their order is unsure; "
            "rename the images with the year first, as in 2024-03-31"
        )


def _several_series(one: str, other: str) -> BadVideoError:
    start = _NUMBER.split(one)[0]
    glob = f"*{start}*" if start and not other.startswith(start) else "GLOB"
    return BadVideoError(
        f"its images are more than one numbered series, such as {one!r} and {other!r}; "
        f"choose one with --include {glob!r}"
    )
