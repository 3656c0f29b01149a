"""The `--classes` file: the classes' names, their order, and the numbers that labels use."""

import csv
import re
from collections import Counter
from pathlib import Path

from framestore.errors import InputError
from framestore.ingest.labels import files
from framestore.text import quoted, some

_NUMBERED = re.compile(r'"?([0-9]{1,18})"?(?:\s*[,;:\t]\s*|\s+)(\S.*)')
_HEADER = re.compile(r"(?:[\W_]*(?:id|index|number|class(?:es)?|labels?|names?))+\W*", re.I)


class ClassList:
    def __init__(self, path: Path) -> None:
        self.place, self._names_are_numbers = quoted(path), False
        content = files.decode(path, files.read_bytes(path))
        is_json = path.suffix.lower() == ".json" or re.match(r'\s*[{[]\s*"', content)
        pairs = self._from_json(content) if is_json else self._from_lines(content)
        if not pairs:
            raise InputError(f"{self.place} names no class. Give one name a line.")
        pairs.sort(key=lambda pair: pair[0])
        self.names = [files.class_name(name) for _, name in pairs]
        for what, values in (("number", [n for n, _ in pairs]), ("class", self.names)):
            if twice := [value for value, n in Counter(values).items() if n > 1]:
                raise InputError(f"{self.place} has the {what} {twice[0]!r} twice. Keep one.")
        numbers = [int(name) if self._names_are_numbers else number for number, name in pairs]
        self._by_number = {number: at for at, number in enumerate(numbers)}
        self._by_name = {name: at for at, name in enumerate(self.names)}
        folded = Counter(name.casefold() for name in self.names)
        self._by_folded = {
            n.casefold(): at for n, at in self._by_name.items() if folded[n.casefold()] == 1
        }

    def _from_json(self, content: str) -> list[tuple[int, str]]:
        value = files.parse_json(content, self.place, object_pairs_hook=tuple)
        if isinstance(value, list) and all(isinstance(name, str) for name in value):
            return self._in_order(value)
        if isinstance(value, tuple):
            for pairs in (value, [pair[::-1] for pair in value]):  # Name to number, or the reverse.
                found = [(files.integer(str(number)), name) for name, number in pairs]
                if all(n is not None and isinstance(name, str) for n, name in found):
                    return [(n, name) for n, name in found if n is not None]
        raise InputError(
            f'{self.place} must be a JSON object of name to number, like {{"cat": 0}}.'
        )

    def _from_lines(self, content: str) -> list[tuple[int, str]]:
        rows = [(n, line.rstrip(",;\t ")) for n, line in files.lines(content) if line[:2] != "# "]
        numbered = [_NUMBERED.fullmatch(_unquoted(line)) for _, line in rows]
        first = next((at for at, found in enumerate(numbered) if found), len(rows))
        # A few names may start with a number, as "3 point shot" does. Most mean a numbered list.
        if 2 * sum(map(bool, numbered)) > len(rows) - min(first, 3) + (first > 0):
            for (number, line), found in zip(rows[first:], numbered[first:]):
                if not found:
                    raise InputError(f"{self.place}, line {number} ({line!r}), needs a number too.")
            return [(int(found[1]), _unquoted(found[2])) for found in numbered if found]
        if len(rows) > 1:
            gaps = [at for at in range(1, len(rows)) if rows[at][0] > rows[at - 1][0] + 1]
            titled = len(gaps) == 1 and gaps[0] <= 2 and len(rows) > gaps[0] + 1
            if titled or _HEADER.fullmatch(rows[0][1]) or rows[0][1].endswith(":"):
                raise InputError(
                    f"{self.place}, line {rows[0][0]} ({rows[0][1]!r}), may be a title or class 0. "
                    "Remove it, or number the lines as `0 Name`."
                )
        return self._in_order([_unquoted(line) for _, line in rows])

    def _in_order(self, names: list[str]) -> list[tuple[int, str]]:
        self._names_are_numbers = all(name.isdecimal() for name in names)
        return list(enumerate(names))

    def by_name(self, name: str) -> int | None:
        return self._by_name.get(name, self._by_folded.get(name.casefold()))

    def find(self, label: str | int, place: str) -> int:
        """The class, from 0, of a name or of one of this file's numbers."""
        found = self.by_name(label) if isinstance(label, str) else None
        number = files.integer(label) if isinstance(label, str) else label
        if found is None and number is not None:
            found = self._by_number.get(number, self.by_name(str(number)))
        if found is None:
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
