"""Numbering classes, and the `--classes` file that gives their names, order and numbers."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from pathlib import Path

from framestore.common.text import quoted, some
from framestore.errors import InputError
from framestore.labels import files, tables

MAX_LABEL = 1_000_000
Label = str | int  # A class's name, or a table's integer.
Pairs = list[tuple[int, str]]

_NUMBER, _GAP = r'"?(?P<number>[0-9]{1,18})"?', r"(?:\s*[,;:\t]\s*|\s+)"
_NUMBER_FIRST = re.compile(rf"{_NUMBER}{_GAP}(?P<name>\S.*)")
_NUMBER_LAST = re.compile(rf"(?P<name>.{{0,999}}?\S){_GAP}{_NUMBER}")
_HEADER = re.compile(
    r"(?:[\W_]*(?:id|index|number|class(?:es)?|categor(?:y|ies)|actions|labels?|names?))+\W*", re.I
)
_NUMBER_COLUMNS = ("id", "index", "idx", "number", "class_id", "label_id", "label", "class")
_NAME_COLUMNS = ("name", "class_name", "label_name", "display_name", "label", "class", "key")
_MIN_ROWS_TO_DOUBT = 20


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

    def get(self, label: Label) -> int | None:
        """The class, from 0, of a name or of one of this file's numbers."""
        found = self.by_name(label) if isinstance(label, str) else None
        number = files.integer(label) if isinstance(label, str) else label
        if found is None and number is not None:
            found = self._by_number.get(number, self.by_name(str(number)))
        return found

    def find(self, label: Label, place: str) -> int:
        if (found := self.get(label)) is None:
            numbers = f"{min(self._by_number)} to {max(self._by_number)}"
            raise InputError(
                f"{place} has the class {label!r}, which {self.place} lacks. It has "
                f"{some(map(repr, self.names), 3)}, numbered {numbers}. "
                "Add the class, or mend the label."
            )
        return found


def number_labels(
    labels: Sequence[Label | None],
    place: Callable[[int], str] = "Label {}".format,
    *,
    known: ClassList | None = None,
    kept: Sequence[str] = (),
    absent: Iterable[str] = (),
    from_table: Container[Label | None] = (),
    option: str = "--classes",
) -> tuple[list[str], list[int | None]]:
    """The classes, and each label's number among them.

    `known` decides, if given. Otherwise integers are used as they are, and names follow the `kept`
    classes in sorted order. `absent` are the labels of rows with no video: they name classes too,
    so that numbers do not depend on which downloads failed. A name that is `from_table` may not
    differ from another in letter case alone. `place` says where the nth label is, for errors.
    """
    places: dict[Label, str] = {}
    for at, label in enumerate(labels):
        if label is not None and label not in places:
            places[label] = place(at)
    numbers: dict[Label, int]
    if known:
        classes = known.names
        numbers = {label: known.find(label, where) for label, where in places.items()}
    elif any(isinstance(label, int) for label in places):
        numbers = _as_they_are(places, option)
        classes = [str(n) for n in range(max(len(kept), max(numbers.values()) + 1))]
    else:
        names = {str(label): where for label, where in places.items()}
        _check_letter_case(names, kept, from_table, option)
        folded = {name.casefold() for name in names}
        others = {n for n in absent if files.integer(n) is None and n.casefold() not in folded}
        classes = [*kept, *sorted((names.keys() | others) - set(kept))]
        numbers = {name: n for n, name in enumerate(classes)}
    return classes, [None if label is None else numbers[label] for label in labels]


def _as_they_are(places: dict[Label, str], option: str) -> dict[Label, int]:
    numbers: dict[Label, int] = {label: label for label in places if isinstance(label, int)}
    for label, place in places.items():
        if label not in numbers:
            raise InputError(
                f"{places[next(iter(numbers))]} has an integer label, and {place} the class "
                f"{label!r}.\nPass {option} to say which number is which name."
            )
        if not 0 <= numbers[label] < MAX_LABEL:
            raise InputError(
                f"{place}: an integer label must be from 0 to {MAX_LABEL - 1:,}. "
                f"Leave it empty for none, or pass {option}."
            )
    return numbers


def _check_letter_case(
    places: dict[str, str], kept: Sequence[str], from_table: Container[Label | None], option: str
) -> None:
    stored = dict.fromkeys(kept, "the store")
    spellings = {name.casefold(): name for name in kept}
    for name, place in places.items():
        other = spellings.setdefault(name.casefold(), name)
        if other != name and name not in stored and (name in from_table or other in from_table):
            raise InputError(
                f"{place} has the class {name!r}, and {places.get(other) or stored[other]} "
                f"{other!r}. Spell both one way, or list them in {option}."
            )


def doubts(names: Collection[str], rows: int, option: str) -> list[str]:
    """A warning, if the distinct `names` that so many rows give are unlikely to be classes."""
    if joined := _joined(names):
        return [
            f"The label {joined!r:.80} may be several, but is taken as one class. For several "
            f"labels a video, give annotate a column of lists. If it is one, list it in {option}."
        ]
    spellings: dict[str, str] = {}
    for name in names:
        loose = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFKC", name))
        if (other := spellings.setdefault(loose.rstrip("."), name)) != name:
            return [
                f"{other!r:.80} and {name!r:.80} are taken as two classes. Spell both one way, or "
                f"list them in {option}."
            ]
    if rows >= _MIN_ROWS_TO_DOUBT and len(names) > 0.9 * rows:
        return [
            f"{rows:,} labels make {len(names):,} classes, such as {next(iter(names))!r:.80}. If "
            "they are captions or ids, keep them as meta, in a column that is not the label. If "
            f"they are classes, list them in {option}."
        ]
    return []


def _joined(names: Collection[str]) -> str | None:
    """A name such as `run|jump`; or `run, jump`, if each of its parts is in another name too."""
    parts = {name: {part.strip() for part in re.split("[,;+]", name)} for name in names}
    uses = Counter(part for its in parts.values() for part in its)
    for name, its in parts.items():
        if "|" in name or re.fullmatch(r"[0-9]+([ ,;]+[0-9]+)+", name):
            return name
        if len(its) > 1 and all(uses[part] > 1 for part in its):
            return name
    return None


def read(path: Path) -> ClassList:
    place, content = quoted(path), files.decode(path, files.read_bytes(path))
    is_json = path.suffix.lower() == ".json" or re.match(r'\s*[{[]\s*"', content)
    pairs = _from_json(content, place) if is_json else _from_lines(content, place)
    if not pairs:
        raise InputError(f"{place} names no class. Give one name a line.")
    return _checked(place, pairs)


def listed(place: str, names: list[str]) -> ClassList:
    return _checked(place, _in_order(names))


def _checked(place: str, pairs: Pairs) -> ClassList:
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
    rows = [(n, line.rstrip(",;\t \0")) for n, line in files.lines(content) if line[:2] != "# "]
    if pairs := _from_table(content, [line for _, line in rows], place):
        return pairs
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


def _from_table(content: str, lines: list[str], place: str) -> Pairs:
    """The classes of a file that has more on a line than a name and its number, if this is one."""
    width, separator = max((_usual_width(lines, separator), separator) for separator in ",;\t")
    is_numbered = any(_NUMBER_FIRST.fullmatch(n) or _NUMBER_LAST.fullmatch(n) for n in lines[-2:])
    if width < 2 or (width == 2 and is_numbered):
        return []
    table = tables.from_csv(place, content, {*_NUMBER_COLUMNS, *_NAME_COLUMNS})
    if table is None:
        if f"{separator} " in lines[-1]:  # As in "tench, Tinca tinca".
            return []
    else:
        texts = {name: table.texts(column) for name, column in table.columns.items()}
        whole = {
            n for n, its in texts.items() if all(files.integer(t or "") is not None for t in its)
        }
        numbers = [texts[name] for name in table.spelled(*_NUMBER_COLUMNS) if name in whole]
        names = [texts[name] for name in table.spelled(*_NAME_COLUMNS) if name not in whole]
        if len(names) == 1 and all(names[0]) and len(numbers) == min(len(whole), 1):
            order = (
                [files.integer(str(t)) or 0 for t in numbers[0]] if numbers else range(len(table))
            )
            return sorted(zip(order, map(str, names[0])))
    raise InputError(
        f"{place} has {width} columns, as in {lines[0][:200]!r}, and it is unclear which give the "
        "classes. Call those two `id` and `name` in a header, and no other `label`, `class` or "
        "`key`; or give one name a line, in quotes."
    )


def _usual_width(lines: list[str], separator: str) -> int:
    """How many cells nearly all lines have, or 1 if they differ."""
    unquoted = (re.sub(r'"[^"]*"', "", line) for line in lines)
    widths = Counter(line.count(separator) + 1 for line in unquoted)
    wide = [width for width in widths.elements() if width > 1]
    if len(wide) < max(2, 0.6 * len(lines)):
        return 1
    return Counter(wide).most_common(1)[0][0]


def _in_order(names: list[str]) -> Pairs:
    if all(name.isdecimal() for name in names):
        return [(int(name), name) for name in names]
    return list(enumerate(names))


def _unquoted(text: str) -> str:
    """A spreadsheet puts quotes around a name that holds a comma."""
    return (
        next(csv.reader([text]))[0].strip() if re.fullmatch(r'"(?:[^"]|""){0,999}"', text) else text
    )
