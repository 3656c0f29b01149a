"""The `--classes` file: the classes' names, their order, and the numbers that labels use."""

import csv
import re
from collections import Counter
from pathlib import Path

from framestore.common.text import quoted, some
from framestore.errors import InputError
from framestore.labels import files

_NUMBER, _GAP = r'"?(?P<number>[0-9]{1,18})"?', r"(?:\s*[,;:\t]\s*|\s+)"
_NUMBER_FIRST = re.compile(rf"{_NUMBER}{_GAP}(?P<name>\S.*)")
_NUMBER_LAST = re.compile(rf"(?P<name>.{{0,999}}?\S){_GAP}{_NUMBER}")
_HEADER = re.compile(
    r"(?:[\W_]*(?:id|index|number|class(?:es)?|categor(?:y|ies)|actions|labels?|names?))+\W*", re.I
)
Pairs = list[tuple[int, str]]


def read(path: Path) -> "ClassList":
    place, content = quoted(path), files.decode(path, files.read_bytes(path))
    is_json = path.suffix.lower() == ".json" or re.match(r'\s*[{[]\s*"', content)
    pairs = _from_json(content, place) if is_json else _from_lines(content, place)
    if not pairs:
        raise InputError(f"{place} names no class. Give one name a line.")
    return _checked(place, pairs)


def listed(place: str, names: list[str]) -> "ClassList":
    return _checked(place, _in_order(names))


def _checked(place: str, pairs: Pairs) -> "ClassList":
    numbers = [number for number, _ in pairs]
    names = [files.class_name(files.utf8(name, f"{place} has the class")) for _, name in pairs]
    for what, values in (("number", numbers), ("class", names)):
        if twice := [value for value, n in Counter(values).items() if n > 1]:
            raise InputError(f"{place} has the {what} {twice[0]!r} twice. Keep one.")
    return ClassList(place, names, numbers)


def _from_json(content: str, place: str) -> Pairs:
    value = files.parse_json(content, place, object_pairs_hook=tuple)
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return _in_order(value)
    if isinstance(value, tuple):
        for pairs in (value, [pair[::-1] for pair in value]):  # Name to number, or the reverse.
            found = [(files.integer(str(number)), name) for name, number in pairs]
            if all(n is not None and isinstance(name, str) for n, name in found):
                return sorted((n, name) for n, name in found if n is not None)
    raise InputError(f'{place} must be a JSON object of name to number, like {{"cat": 0}}.')


def _from_lines(content: str, place: str) -> Pairs:
    rows = [(n, line.rstrip(",;\t ")) for n, line in files.lines(content) if line[:2] != "# "]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        numbered = [pattern.fullmatch(_unquoted(line)) for _, line in rows]
        pairs = [(int(m["number"]), _unquoted(m["name"])) for m in numbered if m]
        if pattern is _NUMBER_LAST and len({name for _, name in pairs}) < max(len(pairs), 2):
            continue  # "Level 1" and "Level 2" are names.
        first = next((at for at, found in enumerate(numbered) if found), len(rows))
        # A few names may start with a number, as "3 point shot" does. Most mean a numbered list.
        if 2 * len(pairs) > len(rows) - min(first, 3) + (first > 0):
            for (number, line), found in zip(rows[first:], numbered[first:]):
                if not found:
                    raise InputError(f"{place}, line {number} ({line!r}), needs a number too.")
            return sorted(pairs)
    if len(rows) > 1:
        gaps = [at for at in range(1, len(rows)) if rows[at][0] > rows[at - 1][0] + 1]
        titled = len(gaps) == 1 and gaps[0] <= 2 and len(rows) > gaps[0] + 1
        if titled or _HEADER.fullmatch(rows[0][1]) or rows[0][1].endswith(":"):
            raise InputError(
                f"{place}, line {rows[0][0]} ({rows[0][1]!r}), may be a title or class 0. "
                "Remove it, or number the lines as `0 Name`."
            )
    return _in_order([_unquoted(line) for _, line in rows])


def _in_order(names: list[str]) -> Pairs:
    if all(name.isdecimal() for name in names):
        return [(int(name), name) for name in names]
    return list(enumerate(names))


class ClassList:
    def __init__(self, place: str, names: list[str], numbers: list[int]) -> None:
        self.place, self.names, self.numbers = place, names, numbers
        self._by_number = {number: at for at, number in enumerate(numbers)}
        self._by_name = {name: at for at, name in enumerate(names)}
        folded = Counter(name.casefold() for name in names)
        self._by_folded = {
            n.casefold(): at for n, at in self._by_name.items() if folded[n.casefold()] == 1
        }

    def by_name(self, name: str) -> int | None:
        return self._by_name.get(name, self._by_folded.get(name.casefold()))

    def get(self, label: str | int) -> int | None:
        """The class, from 0, of a name or of one of this file's numbers."""
        found = self.by_name(label) if isinstance(label, str) else None
        number = files.integer(label) if isinstance(label, str) else label
        if found is None and number is not None:
            found = self._by_number.get(number, self.by_name(str(number)))
        return found

    def find(self, label: str | int, place: str) -> int:
        if (found := self.get(label)) is None:
            numbers = f"{min(self._by_number)} to {max(self._by_number)}"
            raise InputError(
                f"{place} has the class {label!r}, which {self.place} lacks. It has "
                f"{some(map(repr, self.names), 3)}, numbered {numbers}. "
                "Add the class, or mend the label."
            )
        return found


def _unquoted(text: str) -> str:
    """A spreadsheet puts quotes around a name that holds a comma."""
    return (
        next(csv.reader([text]))[0].strip() if re.fullmatch(r'"(?:[^"]|""){0,999}"', text) else text
    )
