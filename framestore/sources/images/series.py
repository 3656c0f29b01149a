"""From the names of a folder's images to their order and their frame numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from framestore.common import text
from framestore.sources.source import BadVideoError

_DIGITS = re.compile(r"([0-9]+)")
# Seconds or less since 1970, or a date. They give an order, but no frame numbers.
_CLOCK = re.compile(
    r"(?<![0-9])([1-9][0-9]{9}|(19|20)[0-9]{2}[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3][0-9])"
)
_NO_FRAME_NUMBER = 10**9


class Series(NamedTuple):
    names: list[str]  # In order.
    numbers: Sequence[int]  # From 0, with any gaps.
    warning: str | None


class _Name(NamedTuple):
    """img_12.jpg is ("img_", 12, ""), which sorts before img_100.jpg."""

    parts: tuple[str | int, ...]
    name: str

    @classmethod
    def of(cls, name: str) -> "_Name":
        parts = _DIGITS.split((name.rpartition(".")[0] or name).lower())
        return cls(tuple(int(part) if at % 2 else part for at, part in enumerate(parts)), name)


def series(names: Sequence[str]) -> Series:
    ordered = sorted(map(_Name.of, names))
    alike: dict[tuple[str | int, ...], list[_Name]] = defaultdict(list)
    for name in ordered:
        alike[name.parts[::2]].append(name)
    numbered = [group for words, group in alike.items() if len(words) > 1]
    long = [group for group in numbered if len(group) > 1]
    if len(long) > 1 or (len(numbered) > 1 and len({g[0].parts[1::2] for g in numbered}) == 1):
        raise _several(*(group[0].name for group in (long or numbered)[:2]))
    if not long:
        return Series([name.name for name in ordered], range(len(ordered)), None)
    [group] = long
    taken, numbers, warnings = [name.name for name in group], _numbers(group), []
    if gaps := [at for at, (a, b) in enumerate(pairwise(numbers)) if b - a > 1]:
        warnings.append(
            f"a gap in the numbers: {text.count(numbers[-1] + 1 - len(numbers), 'image')} "
            f"missing, the first after {taken[gaps[0]]!r}"
        )
    if strays := sorted(set(names).difference(taken)):
        warnings.append(f"left out {text.some(map(repr, strays), 3)}, not named as {taken[0]!r} is")
    return Series(taken, numbers, "; ".join(warnings) or None)


def _numbers(group: list[_Name]) -> Sequence[int]:
    """Of names that differ only in their numbers."""
    fields = [list(map(int, field)) for field in zip(*(name.parts[1::2] for name in group))]
    rising = [field for field in fields if all(a < b for a, b in pairwise(field))]
    if counters := [field for field in rising if field[-1] < _NO_FRAME_NUMBER]:
        counter = min(counters, key=lambda field: field[-1] - field[0])
        return [number - counter[0] for number in counter]
    for one, other in pairwise(group):
        before = [_CLOCK.split(name.name, 1) for name in (one, other)]
        clocked = min(map(len, before)) > 1 and before[0][0] == before[1][0]
        # Where one series ends, a number starts again.
        restarts = any(int(a) > int(b) for a, b in zip(one.parts[1::2], other.parts[1::2]))
        if one.parts == other.parts or (restarts and not clocked):
            raise _several(one.name, other.name)
    return range(len(group))


def _several(one: str, other: str) -> BadVideoError:
    start = _DIGITS.split(one)[0]
    glob = f"*{start}*" if start and not other.startswith(start) else "GLOB"
    return BadVideoError(
        f"its images are more than one numbered series, such as {one!r} and {other!r}; "
        f"choose one with --include {glob!r}"
    )
